//! A broker gives up its claim to replicas that are damaged, so that it can fetch them again.
//!
//! It asks before it drops anything. The last replica that is known to have every record is
//! never given up, however many brokers ask at once.

use serde::{Deserialize, Serialize};

use super::reviser::Reviser;
use super::revision::Loss;
use super::{Draft, Request, brokers};
use crate::model::{BrokerEpoch, ErrorCode, NodeId, PartitionId, Refusal};

/// All of the partitions, or none.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ForfeitReplicas {
    pub broker: NodeId,
    pub epoch: BrokerEpoch,
    pub partitions: Vec<PartitionId>,
    pub loss: Loss,
}

impl Request for ForfeitReplicas {
    type Reply = ();

    fn decide(self, draft: &mut Draft) -> Result<(), Refusal> {
        brokers::current(&draft.image, self.broker, self.epoch)?;
        let mut reviser = Reviser::new(draft);
        for &id in &self.partitions {
            reviser.one(id, |revision| {
                if !revision.partition.has_candidate_besides(self.broker) {
                    let topic = revision.image.topic_by_id(id.topic);
                    let name = &topic.expect("its partition is being revised").name;
                    let message = format!("no other replica of {name}-{} is in sync", id.index);
                    return Err(Refusal::new(ErrorCode::NotEnoughReplicas, message));
                }
                revision.forfeit(self.broker, self.loss);
                Ok(())
            })?;
        }
        Ok(())
    }
}

//! A leader's changes to the in-sync sets of its partitions. Each succeeds or fails by itself.
//!
//! A change may arrive arbitrarily late. It counts only if the partition is as the leader last
//! saw it, and if no replica that it adds has restarted since it was seen to catch up (KIP-903).

use serde::{Deserialize, Serialize};

use super::reviser::Reviser;
use super::revision::Revision;
use super::{Draft, Request, brokers};
use crate::model::{
    BrokerEpoch, ErrorCode, LeaderEpoch, NodeId, PartitionEpoch, PartitionId, Refusal,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AlterInSync {
    pub broker: NodeId,
    pub broker_epoch: BrokerEpoch,
    pub changes: Vec<InSyncChange>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct InSyncChange {
    pub partition: PartitionId,
    pub leader_epoch: LeaderEpoch,
    pub partition_epoch: PartitionEpoch,
    /// The whole new set. The epoch of a broker that is already in it is not looked at.
    pub in_sync: Vec<(NodeId, BrokerEpoch)>,
}

impl Request for AlterInSync {
    /// Each partition's new epoch, in the order asked.
    type Reply = Vec<Result<PartitionEpoch, Refusal>>;

    fn decide(self, draft: &mut Draft) -> Result<Self::Reply, Refusal> {
        brokers::current(&draft.image, self.broker, self.broker_epoch)?;
        let mut reviser = Reviser::new(draft);
        let alter = |change: &InSyncChange| {
            let altered = reviser.one(change.partition, |revision| {
                change.check(self.broker, revision)?;
                change.apply(revision);
                Ok(())
            });
            altered.map(|partition| partition.epoch)
        };
        Ok(self.changes.iter().map(alter).collect())
    }
}

impl InSyncChange {
    fn check(&self, sender: NodeId, revision: &Revision) -> Result<(), Refusal> {
        let partition = &revision.partition;
        if self.leader_epoch != partition.leader_epoch || partition.leader != Some(sender) {
            let message = "The partition has had an election since.";
            return Err(Refusal::new(ErrorCode::FencedLeaderEpoch, message));
        }
        if self.partition_epoch != partition.epoch {
            let message = "The partition has changed since.";
            return Err(Refusal::new(ErrorCode::InvalidUpdateVersion, message));
        }
        let named = partition.replicas.iter().filter(|it| self.names(**it));
        if named.count() != self.in_sync.len() || !self.names(sender) {
            let message = "An in-sync set holds the leader and other replicas, each once.";
            return Err(Refusal::new(ErrorCode::InvalidRequest, message));
        }
        for &(replica, epoch) in &self.in_sync {
            let broker = revision.image.broker(replica);
            let may_join = broker.is_some_and(|it| it.is_active() && it.epoch == epoch);
            if !may_join && !partition.in_sync.contains(&replica) {
                let message = format!("Broker {replica} is not active with epoch {epoch}.");
                return Err(Refusal::new(ErrorCode::IneligibleReplica, message));
            }
        }
        Ok(())
    }

    fn apply(&self, revision: &mut Revision) {
        for replica in revision.partition.in_sync.clone() {
            if !self.names(replica) {
                revision.step_down(replica);
            }
        }
        revision.partition.in_sync = self.in_sync.iter().map(|(id, _)| *id).collect();
        // Even if the set is the same, so that no earlier change can still take effect.
        revision.partition.epoch.0 += 1;
    }

    fn names(&self, replica: NodeId) -> bool {
        self.in_sync.iter().any(|(id, _)| *id == replica)
    }
}

//! Moving partitions to other brokers. Each move succeeds or fails by itself.
//!
//! A partition has both its old and its new replicas until the new ones are in sync. The
//! change that makes them so also removes the old ones.

use serde::{Deserialize, Serialize};

use super::placement::{self, invalid_assignment};
use super::reviser::Reviser;
use super::revision::Revision;
use super::{Draft, Request};
use crate::metadata::Partition;
use crate::model::{ErrorCode, NodeId, PartitionId, Refusal};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reassign {
    pub topics: Vec<(String, Vec<Move>)>,
    pub may_change_replication_factor: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Move {
    pub index: i32,
    /// It replaces the target of a move that is under way. `None` cancels that move.
    pub target: Option<Vec<NodeId>>,
}

impl Request for Reassign {
    /// In the order asked.
    type Reply = Vec<Vec<Result<(), Refusal>>>;

    fn decide(self, draft: &mut Draft) -> Result<Self::Reply, Refusal> {
        placement::check_named(self.topics.iter().map(|(_, moves)| moves.len()).sum())?;
        let mut reviser = Reviser::new(draft);
        let each_topic = self.topics.iter().map(|(name, moves)| {
            let outcomes = moves.iter().map(|it| self.make(&mut reviser, name, it));
            outcomes.collect()
        });
        Ok(each_topic.collect())
    }
}

impl Reassign {
    fn make(&self, reviser: &mut Reviser, name: &str, asked: &Move) -> Result<(), Refusal> {
        let topic = reviser.image().topic_by_name(name);
        let id = PartitionId {
            topic: topic.ok_or_else(super::unknown_topic)?.id,
            index: asked.index,
        };
        let edit = |revision: &mut Revision| {
            let Some(target) = &asked.target else {
                return cancel(revision);
            };
            placement::check_replicas(revision.image, target)?;
            let (from, to) = (revision.partition.target().len(), target.len());
            if from != to && !self.may_change_replication_factor {
                let message = format!("The replication factor is changed from {from} to {to}");
                return Err(Refusal::new(ErrorCode::InvalidReplicationFactor, message));
            }
            aim(&mut revision.partition, target);
            Ok(())
        };
        reviser.one(id, edit).map(drop)
    }
}

/// Starts a move, or turns one that is under way. A cancellation still leads back to the
/// replicas from before the first.
pub(super) fn aim(partition: &mut Partition, target: &[NodeId]) {
    let new = without(target, &partition.replicas);
    partition.removed.retain(|broker| !new.contains(broker));
    partition.refilling.extend(&new);
    partition.adding.extend(new);
    partition.removing = without(&partition.replicas, target);
    partition.replicas = [target, &partition.removing].concat();
}

fn cancel(revision: &mut Revision) -> Result<(), Refusal> {
    let partition = &revision.partition;
    if !partition.is_being_reassigned() {
        let message = "No partition reassignment is in progress.";
        return Err(Refusal::new(ErrorCode::NoReassignmentInProgress, message));
    }
    let mut best = [partition.in_sync.as_slice(), &partition.eligible].concat();
    if best.is_empty() {
        best.clone_from(&partition.last_known);
    }
    let loses_records = !best.is_empty() && without(&best, &partition.adding).is_empty();
    if loses_records && !revision.policy.unclean {
        return Err(invalid_assignment(
            "Only the new replicas have every record, so cancelling would require an unclean \
             leader election.",
        ));
    }
    revision.end_reassignment(&partition.adding.clone());
    Ok(())
}

fn without(brokers: &[NodeId], others: &[NodeId]) -> Vec<NodeId> {
    let kept = brokers.iter().filter(|broker| !others.contains(broker));
    kept.copied().collect()
}

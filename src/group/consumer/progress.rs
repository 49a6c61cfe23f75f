//! How far one member has come toward its target, and its next step.
//!
//! A member first gives up what is no longer its own, keeping its epoch. Then it takes the
//! target's epoch, and receives each new partition as soon as the old owner has let it go.

use std::collections::BTreeMap;

use super::Partitions;
use crate::model::PartitionId;

/// Partitions, each with the member's epoch when it was granted.
pub(super) type Grants = BTreeMap<PartitionId, i32>;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Progress {
    pub epoch: i32,
    /// Still accepted, because the answer that ended it may have been lost.
    pub previous_epoch: i32,
    pub stage: Stage,
    pub assigned: Grants,
    pub revoking: Grants,
}

/// The numbers are those of Kafka's records.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Stage {
    #[default]
    Settled = 0,
    /// The member must confirm that it gave up some partitions.
    Revoking = 1,
    /// Another member still holds a part of this one's target.
    Waiting = 2,
}

impl Progress {
    pub fn held(&self) -> impl Iterator<Item = &PartitionId> {
        self.assigned.keys().chain(self.revoking.keys())
    }

    pub fn held_since(&self, partition: PartitionId) -> Option<i32> {
        let assigned = self.assigned.get(&partition);
        assigned.or(self.revoking.get(&partition)).copied()
    }

    pub fn has_reached(&self, target_epoch: i32) -> bool {
        self.stage == Stage::Settled && self.epoch == target_epoch
    }

    /// `owned` is what the member says it has; if it says nothing, it may have anything.
    pub fn step(
        &self,
        target: &Partitions,
        target_epoch: i32,
        owned: Option<&Partitions>,
        is_held: impl Fn(&PartitionId) -> bool,
    ) -> Self {
        let owns_any = |grants: &Grants| {
            let mut partitions = grants.keys();
            partitions.any(|partition| owned.is_none_or(|owned| owned.contains(partition)))
        };
        if owns_any(&self.revoking) {
            return self.clone();
        }
        let grants = self.assigned.iter();
        let (kept, surplus) = grants.partition(|(partition, _)| target.contains(partition));
        let mut next = Self {
            epoch: target_epoch,
            previous_epoch: self.epoch,
            stage: Stage::Settled,
            assigned: kept,
            revoking: Grants::new(),
        };
        if owns_any(&surplus) {
            (next.epoch, next.stage, next.revoking) = (self.epoch, Stage::Revoking, surplus);
            return next;
        }
        for partition in target {
            if self.held_since(*partition).is_none() && is_held(partition) {
                next.stage = Stage::Waiting;
            } else {
                next.assigned.entry(*partition).or_insert(target_epoch);
            }
        }
        next
    }
}

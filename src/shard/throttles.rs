//! Applies the node's two replication throttles, at the rates that are set now.

use std::time::Instant;

use super::Shard;
use crate::partition::Partition;
use crate::replication::Throttle;
use crate::runtime;

/// Shared by all shards.
pub struct Throttles {
    leader: Throttle,
    follower: Throttle,
}

impl Default for Throttles {
    fn default() -> Self {
        Self {
            leader: Throttle::new(runtime::now()),
            follower: Throttle::new(runtime::now()),
        }
    }
}

impl Shard {
    /// How many bytes of throttled partitions may be sent now. `None` without a rate.
    pub fn allowance_as_leader(&self) -> Option<usize> {
        let rate = self.view().config.leader_replication_throttled_rate?;
        Some(self.node.throttles.leader.allowance(rate, runtime::now()))
    }

    pub fn charge_as_leader(&self, bytes: usize) {
        if let Some(rate) = self.view().config.leader_replication_throttled_rate {
            (self.node.throttles.leader).charge(bytes, rate, runtime::now());
        }
    }

    /// How many bytes of throttled partitions may be fetched now. `None` without a rate.
    pub(super) fn allowance_as_follower(&self, now: Instant) -> Option<usize> {
        let rate = self.view().config.follower_replication_throttled_rate?;
        Some(self.node.throttles.follower.allowance(rate, now))
    }

    pub(super) fn charge_as_follower(&self, partition: &Partition, bytes: usize) {
        let rate = self.view().config.follower_replication_throttled_rate;
        if let Some(rate) = rate.filter(|_| partition.is_throttled()) {
            (self.node.throttles.follower).charge(bytes, rate, runtime::now());
        }
    }
}

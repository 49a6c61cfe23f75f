//! Keeps the in-sync sets of the partitions that a shard leads up to date.
//!
//! Followers are reviewed four times in `replica.lag.time.max.ms`, so a fetch of a quiet
//! partition need not be noted. Whatever is to change goes to the controller in one request.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use rustc_hash::FxHashSet;

use super::Shard;
use crate::controller::{AlterInSync, InSyncChange};
use crate::metadata::Image;
use crate::model::{BrokerEpoch, NodeId, PartitionId};
use crate::partition::{Partition, Role};
use crate::runtime::{self, Signal};

const REVIEWS_PER_LAG: u32 = 4;

const CHANGES_PER_REQUEST: usize = 4096;

/// The pause before asking again for what the controller has not granted.
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// The partitions whose in-sync sets are to change.
#[derive(Default)]
pub(super) struct Proposals {
    partitions: RefCell<FxHashSet<PartitionId>>,
    added: Signal,
}

impl Shard {
    /// Starts the tasks, which run for as long as the process does.
    pub fn start_leading(self: &Rc<Self>) {
        runtime::spawn(self.clone().review_followers());
        runtime::spawn(self.clone().send_proposals());
    }

    /// Has the controller asked for the change that a partition wants.
    pub fn propose(&self, partition: PartitionId) {
        self.proposals.partitions.borrow_mut().insert(partition);
        self.proposals.added.raise();
    }

    async fn review_followers(self: Rc<Self>) {
        let lag_max = Duration::from_millis(self.node.config.replica_lag_time_max_ms);
        let standings = || active_brokers(&self.view().image);
        loop {
            let reviewed = standings();
            for partition in self.partitions_with_followers() {
                if partition.review(&self.view().image, lag_max, runtime::now()) {
                    self.propose(partition.id());
                }
                runtime::yield_if_needed().await;
            }
            let changed = async {
                while standings() == reviewed {
                    self.view_changed().await;
                }
            };
            runtime::until(runtime::now() + lag_max / REVIEWS_PER_LAG, changed).await;
        }
    }

    fn partitions_with_followers(&self) -> Vec<Rc<Partition>> {
        let partitions = self.partitions.borrow();
        let led = partitions.values().filter(|it| it.role() == Role::Leader);
        led.cloned().collect()
    }

    async fn send_proposals(self: Rc<Self>) {
        loop {
            self.proposals.added.take().await;
            let partitions = Vec::from_iter(self.proposals.partitions.take());
            for partitions in partitions.chunks(CHANGES_PER_REQUEST) {
                self.alter_in_sync(self.changes(partitions)).await;
            }
            let ungranted = self.changes(&partitions);
            if !ungranted.is_empty() {
                runtime::sleep_until(runtime::now() + RETRY_PAUSE).await;
            }
            for change in ungranted {
                self.propose(change.partition);
            }
        }
    }

    fn changes(&self, partitions: &[PartitionId]) -> Vec<InSyncChange> {
        let (view, replicas) = (self.view(), self.partitions.borrow());
        let change = |id| replicas.get(id)?.proposal(&view.image);
        partitions.iter().filter_map(change).collect()
    }

    /// The outcome is read from the metadata that follows.
    async fn alter_in_sync(&self, changes: Vec<InSyncChange>) {
        if changes.is_empty() {
            return;
        }
        let request = AlterInSync {
            broker: self.node.config.node_id,
            broker_epoch: self.quorum().broker_epoch(),
            changes,
        };
        if let Err(refusal) = self.ask_controller(request).await {
            tracing::debug!("cannot change in-sync sets: {refusal}");
        }
    }
}

pub(super) fn active_brokers(image: &Image) -> Vec<(NodeId, BrokerEpoch)> {
    let active = image.brokers().filter(|broker| broker.is_active());
    active.map(|broker| (broker.id, broker.epoch)).collect()
}

//! Opens, updates and removes a shard's replicas, as [`super::Placement`] orders.
//!
//! A follower may be cutting its log meanwhile. Only a replica whose leader changes waits for
//! that, and then not for the reading, so that no log's size holds up the metadata.

use std::rc::Rc;
use std::sync::Arc;

use futures::{FutureExt, StreamExt, TryStreamExt};

use super::{Route, Shard, fail};
use crate::metadata::Image;
use crate::model::PartitionId;
use crate::partition::{Mandate, Partition};
use crate::storage::LogState;

/// How many partitions' folders are moved away at once.
const PARALLEL_DELETIONS: usize = 16;

/// Tells a shard to open a replica, or to bring it up to date.
pub(super) struct Assignment {
    pub id: PartitionId,
    pub route: Arc<Route>,
    pub log_dir: usize,
    pub recovered: Option<LogState>,
    /// Whether a reassignment has taken the replica away, so that its files are to go.
    pub removed: bool,
}

impl Assignment {
    fn mandate<'a>(&'a self, image: &'a Image) -> Mandate<'a> {
        Mandate {
            topic: &self.route.topic.name,
            config: &self.route.config,
            state: &self.route.topic.partitions[self.id.index as usize],
            image,
        }
    }
}

impl Shard {
    pub(super) async fn assign(self: &Rc<Self>, assignments: Vec<Assignment>, image: &Image) {
        let mut removals = Vec::new();
        for mut assignment in assignments {
            let recovered = assignment.recovered.take();
            let mandate = assignment.mandate(image);
            let mut partition = self.find_or_open(&assignment, mandate, recovered);
            if assignment.removed || partition.loses_source_by(mandate) {
                self.stop_following(&partition).await;
            }
            if assignment.removed {
                removals.push(self.remove(&partition));
                continue;
            }
            if partition.is_outdated_by(mandate) {
                self.remove(&partition).await;
                partition = self.find_or_open(&assignment, mandate, None);
            }
            self.change_role(&partition, |partition| partition.update(mandate));
            self.refetch_if_due(&partition);
            if partition.proposal(image).is_some() {
                self.propose(assignment.id);
            }
        }
        self.end_idle_fetchers();
        futures::future::join_all(removals).await;
    }

    /// Resolves once nothing that its leader said can still change the partition.
    async fn stop_following(self: &Rc<Self>, partition: &Partition) {
        if let Some((leader, _)) = partition.source() {
            self.fetcher(leader).remove(partition.id());
        }
        partition.abandon_repair().await;
    }

    fn find_or_open(
        &self,
        assignment: &Assignment,
        mandate: Mandate,
        recovered: Option<LogState>,
    ) -> Rc<Partition> {
        let open = || {
            let store = self.stores[assignment.log_dir].clone();
            let replica = (self.node.config.node_id, assignment.id);
            Rc::new(Partition::open(store, replica, mandate, recovered))
        };
        let mut partitions = self.partitions.borrow_mut();
        partitions.entry(assignment.id).or_insert_with(open).clone()
    }

    /// Storage refuses only while the broker stops, and the next start then removes the replica.
    fn remove(self: &Rc<Self>, partition: &Rc<Partition>) -> impl Future<Output = ()> + use<> {
        self.partitions.borrow_mut().remove(&partition.id());
        self.change_role(partition, Partition::remove).map(drop)
    }

    /// For the partitions of deleted topics.
    pub(super) async fn delete(self: &Rc<Self>, ids: Vec<PartitionId>) {
        let mut deletions = Vec::new();
        for id in ids {
            let removed = self.partitions.borrow_mut().remove(&id);
            if let Some(partition) = removed {
                self.stop_following(&partition).await;
                deletions.push(self.change_role(&partition, Partition::delete));
            }
        }
        self.end_idle_fetchers();
        let deleted = futures::stream::iter(deletions)
            .buffer_unordered(PARALLEL_DELETIONS)
            .try_collect::<()>();
        deleted.await.unwrap_or_else(|error| fail(&error));
    }

    /// For recovered logs of deleted topics, each with its log dir, that were never opened.
    pub(super) async fn discard(&self, logs: Vec<(PartitionId, (usize, LogState))>) {
        for (id, (log_dir, state)) in logs {
            let deleted = self.stores[log_dir].delete_recovered(id, state).await;
            deleted.unwrap_or_else(|error| fail(&error));
        }
    }

    /// Makes a change, and has the partition fetched from the leader that it has afterwards.
    pub(super) fn change_role<T>(
        self: &Rc<Self>,
        partition: &Rc<Partition>,
        change: impl FnOnce(&Partition) -> T,
    ) -> T {
        let before = partition.source();
        let outcome = change(partition);
        let after = partition.source();
        if before != after {
            if let Some((leader, _)) = before {
                self.fetcher(leader).remove(partition.id());
            }
            if let Some((leader, _)) = after {
                self.fetcher(leader).add(partition.clone());
            }
        }
        outcome
    }
}

//! Opens, updates and removes a shard's replicas, as [`super::Placement`] orders.

use std::rc::Rc;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};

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

impl Shard {
    pub(super) async fn assign(self: &Rc<Self>, assignments: Vec<Assignment>, image: &Image) {
        let roles = self.roles.write().await;
        let mut removals = Vec::new();
        for assignment in assignments {
            let Assignment {
                id,
                route,
                log_dir,
                recovered,
                removed,
            } = assignment;
            let mandate = Mandate {
                topic: &route.topic.name,
                config: &route.config,
                state: &route.topic.partitions[id.index as usize],
                image,
            };
            let open = || {
                let store = self.stores[log_dir].clone();
                let replica = (self.node.config.node_id, id);
                Rc::new(Partition::open(store, replica, mandate, recovered))
            };
            let partition = (self.partitions.borrow_mut().entry(id))
                .or_insert_with(open)
                .clone();
            if removed {
                self.partitions.borrow_mut().remove(&id);
                removals.push(self.change_role(&partition, Partition::remove));
            } else {
                self.change_role(&partition, |partition| partition.update(mandate));
                if partition.proposal(image).is_some() {
                    self.propose(id);
                }
            }
        }
        self.end_idle_fetchers();
        drop(roles);
        // One is refused only while the broker stops, and the next start removes that replica.
        futures::future::join_all(removals).await;
    }

    /// For the partitions of deleted topics.
    pub(super) async fn delete(self: &Rc<Self>, ids: Vec<PartitionId>) {
        let roles = self.roles.write().await;
        let removed = ids
            .iter()
            .filter_map(|id| self.partitions.borrow_mut().remove(id));
        let deletions = Vec::from_iter(removed.map(|it| self.change_role(&it, Partition::delete)));
        self.end_idle_fetchers();
        drop(roles);
        let deleted = futures::stream::iter(deletions)
            .buffer_unordered(PARALLEL_DELETIONS)
            .try_collect::<()>();
        deleted.await.unwrap_or_else(|error| fail(&error));
    }

    /// Makes a change, and has the partition fetched from the leader that it has afterwards.
    fn change_role<T>(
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

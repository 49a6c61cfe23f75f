//! Takes a reading of the node, with one message to each shard.
//!
//! Nothing is kept up to date for it but the counters. A shard goes through its partitions when
//! it is asked, and lets other work run in between.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use futures::future::join_all;
use nix::sys::statvfs::statvfs;
use rustc_hash::FxHashMap;

use super::{Node, Shard};
use crate::metrics::{Counts, LogDirStatus, MemoryShare, NodeStatus, Replicas, ShardStatus};
use crate::model::TopicId;
use crate::partition::Partition;
use crate::runtime::{self, Budget};

/// How many partitions are looked at between two readings of the clock.
const PARTITIONS_PER_STEP: usize = 256;

impl Node {
    /// For any thread but a shard's.
    pub async fn status(&self) -> NodeStatus {
        let shards = self.run_on_all(async |shard| shard.status().await);
        let log_dirs = join_all(self.config.log_dirs.iter().cloned().map(log_dir_status)).await;
        NodeStatus {
            shards: shards.await,
            log_dirs: log_dirs.into_iter().flatten().collect(),
        }
    }

    /// The bytes of this node's replicas, by topic.
    pub async fn topic_sizes(&self) -> Vec<(Arc<str>, u64)> {
        let mut sizes = BTreeMap::<Arc<str>, u64>::new();
        let (image, shards) = (self.quorum.image(), self.run_on_all(Shard::topic_sizes));
        for (id, size) in shards.await.into_iter().flatten() {
            if let Some(topic) = image.topic_by_id(id) {
                *sizes.entry(topic.name.clone()).or_default() += size;
            }
        }
        sizes.into_iter().collect()
    }
}

/// Asks the file system on a thread that may block.
pub async fn log_dir_status(path: PathBuf) -> io::Result<LogDirStatus> {
    let measure = move || {
        let space = statvfs(&path)?;
        Ok(LogDirStatus {
            path,
            total_bytes: space.blocks() * space.fragment_size(),
            free_bytes: space.blocks_available() * space.fragment_size(),
        })
    };
    blocking::unblock(measure).await
}

impl Shard {
    async fn status(&self) -> ShardStatus {
        ShardStatus {
            counts: Counts::of_this_thread(),
            memory: self.memory_shares(),
            damaged_segments: self.stores.iter().map(|it| it.damaged_segments()).sum(),
            replicas: self.count_replicas().await,
        }
    }

    fn memory_shares(&self) -> Vec<MemoryShare> {
        let stores = || self.stores.iter();
        vec![
            share("tails", stores().map(|store| store.tails_budget())),
            share("read_ahead", stores().map(|store| store.cold_budget())),
            share("requests", [self.intake.budget()]),
            share("decoded", [&self.budgets.decoded]),
            share("responses", [&self.budgets.responses]),
            share("sessions", [&self.budgets.sessions]),
            share("producers", [&self.budgets.producers]),
            share("groups", [&self.budgets.groups]),
            share("transactions", [&self.budgets.transactions]),
            share("followers", [self.followers_intake.budget()]),
        ]
    }

    async fn count_replicas(&self) -> Replicas {
        let mut replicas = Replicas::default();
        let count = |partition: &Partition| {
            replicas.all += 1;
            replicas.bytes += partition.log().size();
            if partition.is_leader() {
                replicas.led += 1;
                replicas.under_replicated += usize::from(partition.is_under_replicated());
                replicas.under_min_in_sync += usize::from(partition.check_in_sync().is_err());
            }
        };
        self.look_at_each(count).await;
        replicas
    }

    async fn topic_sizes(self: Rc<Self>) -> FxHashMap<TopicId, u64> {
        let mut sizes = FxHashMap::default();
        let add = |it: &Partition| *sizes.entry(it.id().topic).or_default() += it.log().size();
        self.look_at_each(add).await;
        sizes
    }

    async fn look_at_each(&self, mut look: impl FnMut(&Partition)) {
        for step in self.partitions().chunks(PARTITIONS_PER_STEP) {
            step.iter().for_each(|partition| look(partition));
            runtime::yield_if_needed().await;
        }
    }
}

/// A share may be split into several budgets, as among log dirs.
fn share<'a>(name: &'static str, budgets: impl IntoIterator<Item = &'a Budget>) -> MemoryShare {
    let add = |(used, limit), it: &Budget| (used + it.used(), limit + it.limit());
    let (used, limit) = budgets.into_iter().fold((0, 0), add);
    MemoryShare { name, used, limit }
}

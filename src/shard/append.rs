//! Appends one request's batches on the shard that owns their partitions.
//!
//! Requests are admitted in the order in which they arrive, also while memory is short.

use smallvec::SmallVec;

use super::Shard;
use crate::metrics::Moment;
use crate::model::{ErrorCode, Offset, PartitionId, Refusal, Timestamp};
use crate::partition::Partition;
use crate::record::Batch;
use crate::storage::{self, Appended, CommitTimes, Committed, WARMING_RUN};

pub struct AppendOutcome {
    pub result: Result<Appended, Refusal>,
    /// The log's start, unless the partition is gone.
    pub start_offset: Option<Offset>,
}

#[derive(Clone, Copy)]
pub struct AppendTimes {
    pub appended: Moment,
    pub commit: Option<CommitTimes>,
}

/// Batches that are in their logs, and not yet known to be durable.
pub struct Appends {
    outcomes: Vec<AppendOutcome>,
    commits: SmallVec<[Committed; 1]>,
    appended: Moment,
}

impl Shard {
    pub async fn append(&self, batches: Vec<(PartitionId, Batch)>, now: Timestamp) -> Appends {
        if !(self.stores.iter().all(|store| store.has_room()) && self.admission.try_lock().is_ok())
        {
            let _turn = self.admission.lock().await;
            for store in &self.stores {
                store.wait_for_room().await;
            }
        }
        let mut appends = Appends {
            outcomes: Vec::with_capacity(batches.len()),
            commits: SmallVec::new(),
            appended: Moment::now(),
        };
        let partitions = self.partitions.borrow();
        for run in batches.chunks(WARMING_RUN) {
            let found: SmallVec<[_; WARMING_RUN]> = run
                .iter()
                .map(|(id, batch)| (partitions.get(id), batch))
                .collect();
            if run.len() > 1 {
                storage::warm(found.iter().filter_map(|(partition, batch)| {
                    Some((&**(*partition)?.log(), &batch.header))
                }));
            }
            for (partition, batch) in found {
                appends.add(partition.map(|partition| &**partition), batch, now);
            }
        }
        appends
    }
}

impl Appends {
    fn add(&mut self, partition: Option<&Partition>, batch: &Batch, now: Timestamp) {
        let gone = || {
            Err(Refusal::new(
                ErrorCode::UnknownTopicOrPartition,
                "the topic was deleted",
            ))
        };
        let result = partition.map_or_else(gone, |partition| partition.enqueue_at(batch, now));
        if let Some(partition) = partition.filter(|_| result.is_ok())
            && !self
                .commits
                .iter_mut()
                .any(|commit| commit.include(partition.store(), partition.log()))
        {
            self.commits.push(partition.committed());
        }
        self.outcomes.push(AppendOutcome {
            result,
            start_offset: partition.map(Partition::start_offset),
        });
    }

    /// The outcome of each batch, in order, once all that succeeded are durable.
    pub async fn durable(self) -> (Vec<AppendOutcome>, AppendTimes) {
        let mut times = AppendTimes {
            appended: self.appended,
            commit: None,
        };
        for commit in self.commits {
            times.commit = Some(commit.await);
        }
        (self.outcomes, times)
    }
}

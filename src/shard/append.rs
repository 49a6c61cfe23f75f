//! Appends one request's batches on the shard that owns their partitions.
//!
//! Requests are admitted in the order in which they arrive, also while memory is short.

use smallvec::SmallVec;

use super::Shard;
use crate::metrics::Moment;
use crate::model::{ErrorCode, Offset, PartitionId, Refusal, Timestamp};
use crate::record::Batch;
use crate::storage::{Appended, CommitTimes, Committed};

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
        let partitions = self.partitions.borrow();
        let mut commits = SmallVec::<[Committed; 1]>::new();
        let append = |(id, batch): &(PartitionId, Batch)| {
            let Some(partition) = partitions.get(id) else {
                let gone =
                    Refusal::new(ErrorCode::UnknownTopicOrPartition, "the topic was deleted");
                return AppendOutcome {
                    result: Err(gone),
                    start_offset: None,
                };
            };
            let result = partition.enqueue_at(batch, now);
            if result.is_ok()
                && !commits
                    .iter_mut()
                    .any(|commit| commit.include(partition.store(), partition.log()))
            {
                commits.push(partition.committed());
            }
            AppendOutcome {
                result,
                start_offset: Some(partition.start_offset()),
            }
        };
        let outcomes = batches.iter().map(append).collect();
        Appends {
            outcomes,
            commits,
            appended: Moment::now(),
        }
    }
}

impl Appends {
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

//! Runs compaction passes over a store's logs. [`crate::compaction`] decides what they keep.
//!
//! # Limits
//! A swap costs a checkpoint, so several logs share one. It is made once about
//! [`STAGED_FILES_MAX`] journal files' worth is staged, which bounds the extra disk space.
//!
//! # Failure
//! A pass that cannot read or stage changes nothing. It is logged, and its log rests for
//! [`RETRY_MS`]. Only a swap that cannot be finished is an error.

use std::io;
use std::ops::{ControlFlow, Range};
use std::rc::Rc;

use bytes::Bytes;

use super::cleaning::{CompactionPolicy, Progress};
use super::layout;
use super::log::{AppendError, Log};
use super::read::ReadError;
use super::staging::{Source, Staging};
use super::store::Store;
use super::swap::Swap;
use crate::compaction::{Filter, OffsetMap, Retention};
use crate::model::{Offset, Timestamp};
use crate::record::{Batch, BatchError};

const STAGED_FILES_MAX: u64 = 64;
const STAGED_LOGS_MAX: usize = 256;
const RETRY_MS: i64 = 60_000;

/// Checking and copying this much does not hold up the shard noticeably.
const READ_SIZE: u64 = 512 << 10;

/// Why a pass stopped early.
#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("the segments were deleted meanwhile")]
    Overtaken,
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error(transparent)]
    Batch(#[from] BatchError),
    #[error(transparent)]
    Space(#[from] AppendError),
    #[error(transparent)]
    Staging(#[from] io::Error),
    #[error(transparent)]
    Swap(io::Error),
}

/// One round over a store's logs. Only one may run at a time, and it must be [`Self::finish`]ed.
pub struct Cleaner<'a, Pause> {
    store: &'a Store,
    map_size: usize,
    pause: Pause,
    /// The logs whose swaps wait for a checkpoint.
    staged: Vec<Rc<Log>>,
    staged_bytes: u64,
}

impl<'a, Pause: AsyncFn()> Cleaner<'a, Pause> {
    /// Keys get `map_size` bytes. `pause` is awaited between batches, to let other work run.
    pub fn new(store: &'a Store, map_size: usize, pause: Pause) -> Self {
        Self {
            store,
            map_size,
            pause,
            staged: Vec::new(),
            staged_bytes: 0,
        }
    }

    /// Makes one pass over `log` if it is due, and tells whether it did.
    pub async fn clean(
        &mut self,
        log: &Rc<Log>,
        policy: &CompactionPolicy,
        now: Timestamp,
    ) -> io::Result<bool> {
        let cleanable_end = {
            let state = &mut *log.state.borrow_mut();
            if state.is_active_overdue(policy, now) {
                self.store.roll_early(log, state);
            }
            state.cleanable_end(policy, now)
        };
        let Some(end) = cleanable_end else {
            return Ok(false);
        };
        match self.pass(log, end, policy, now).await {
            Ok(()) => return Ok(true),
            Err(Failure::Swap(error)) => return Err(error),
            Err(Failure::Overtaken) => {}
            Err(failure) => {
                tracing::warn!("cannot compact {:?} for now: {failure}", log.path());
                log.state.borrow_mut().cleaning.retry_at = Some(Timestamp(now.0 + RETRY_MS));
            }
        }
        Ok(false)
    }

    /// Makes the swaps that are still waiting.
    pub async fn finish(mut self) -> io::Result<()> {
        self.swap().await
    }

    async fn pass(
        &mut self,
        log: &Rc<Log>,
        cleanable_end: Offset,
        policy: &CompactionPolicy,
        now: Timestamp,
    ) -> Result<(), Failure> {
        let map = self.map(log, cleanable_end).await?;
        let clean_end = map.end();
        let (sources, latest_batches) = {
            let state = log.state.borrow();
            let spans = state
                .spans()
                .take_while(|(segment, _)| segment.base() < clean_end);
            let sources = spans.map(|(segment, end)| Source {
                summary: segment.summary,
                end,
            });
            (
                Vec::from_iter(sources),
                state.producers.latest_batches().collect(),
            )
        };
        let retention = Retention {
            now,
            tombstone_ms: policy.tombstone_ms,
            latest_batches,
        };
        let mut filter = Filter::new(map, retention);

        let mut sources = sources.as_slice();
        while !sources.is_empty() {
            let mut swap = self.stage(log, &mut sources, &mut filter, policy).await?;
            if sources.is_empty() {
                swap.progress = Progress {
                    clean_end,
                    tombstones_due: filter.tombstones_due(),
                };
            }
            self.submit(log, swap).await.map_err(Failure::Swap)?;
        }
        Ok(())
    }

    async fn map(&self, log: &Log, end: Offset) -> Result<OffsetMap, Failure> {
        let start = log.state.borrow().dirty_start();
        let mut map = OffsetMap::new(start, self.map_size, self.store.salt);
        let mut unread = start..end;
        while let Some(bytes) = read(log, &mut unread).await? {
            for batch in Batch::split(bytes) {
                let batch = batch?;
                if map.add(&batch)? == ControlFlow::Break(()) {
                    return Ok(map);
                }
                unread.start = batch.header.next_offset();
                (self.pause)().await;
            }
        }
        Ok(map)
    }

    /// Compacts the first of `sources`, and more until a swap is due.
    async fn stage(
        &mut self,
        log: &Log,
        sources: &mut &[Source],
        filter: &mut Filter,
        policy: &CompactionPolicy,
    ) -> Result<Swap, Failure> {
        let store = self.store;
        let name = layout::staging_name(&store.trash.unique_name());
        let mut staging = Staging::new(log, name, sources[0].summary.base);
        let staged = async {
            while let Some(&source) = sources.split_off_first() {
                staging.begin(source, policy.expires);
                self.copy(log, source, filter, &staging).await?;
                if self.staged_bytes + staging.size() >= self.staged_bytes_max() {
                    break;
                }
            }
            let progress = log.state.borrow().cleaning.progress;
            Ok(staging.seal(progress).await?)
        };
        let staged = staged.await;
        match staged {
            Ok(_) => self.staged_bytes += staging.size(),
            Err(_) => staging.discard(&store.trash).await?,
        }
        staged
    }

    /// Stages what `filter` leaves of one segment.
    async fn copy(
        &self,
        log: &Log,
        source: Source,
        filter: &mut Filter,
        staging: &Staging,
    ) -> Result<(), Failure> {
        let write_size = self.store.journal.file_size / 16;
        let mut unread = source.summary.base.max(log.start_offset())..source.end;
        while let Some(bytes) = read(log, &mut unread).await? {
            for batch in Batch::split(bytes) {
                let batch = batch?;
                unread.start = batch.header.next_offset();
                if let Some(left) = filter.apply(batch)? {
                    self.store.claim_disk_space(left.header.size() as u64)?;
                    staging.append(&left, write_size).await?;
                }
                (self.pause)().await;
            }
        }
        Ok(())
    }

    fn staged_bytes_max(&self) -> u64 {
        STAGED_FILES_MAX * self.store.journal.file_size
    }

    async fn submit(&mut self, log: &Rc<Log>, swap: Swap) -> io::Result<()> {
        log.state.borrow_mut().cleaning.swap = Some(swap.into());
        self.store.note_tidying(log, &mut log.state.borrow_mut());
        self.staged.push(log.clone());
        if self.staged_bytes >= self.staged_bytes_max() || self.staged.len() >= STAGED_LOGS_MAX {
            self.swap().await?;
        }
        Ok(())
    }

    async fn swap(&mut self) -> io::Result<()> {
        if !self.staged.is_empty() {
            self.store.checkpoint().await;
        }
        for log in self.staged.drain(..) {
            log.finish_swap(&self.store.trash).await?;
            self.store.note_tidying(&log, &mut log.state.borrow_mut());
        }
        self.staged_bytes = 0;
        Ok(())
    }
}

/// The first batches in `unread`, which must end where a segment does. They come from the disk
/// even if cached, since reading the cache would make the log keep its pages for this reader.
async fn read(log: &Log, unread: &mut Range<Offset>) -> Result<Option<Bytes>, Failure> {
    while unread.start < unread.end {
        let records = log.read_cold(unread.start, READ_SIZE, true).await;
        let state = log.state.borrow();
        if state.closed || unread.start < state.segments[0].base() {
            return Err(Failure::Overtaken);
        }
        match records? {
            Some(records) => return Ok(Some(records.to_bytes())),
            None => unread.start = state.segments[state.segment_index(unread.start) + 1].base(),
        }
    }
    Ok(None)
}

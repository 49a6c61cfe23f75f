//! Runs compaction passes over a store's logs. [`crate::compaction`] decides what they keep.
//!
//! # Limits
//! A swap costs a checkpoint, so several logs share one. It is made once about
//! [`STAGED_FILES_MAX`] journal files' worth is staged, which bounds the extra disk space. On a
//! full disk it is made after each segment.
//!
//! # Failure
//! A pass that cannot read, or finds no space, changes nothing. It is logged, and its log rests
//! for [`RETRY_MS`]. A swap that cannot be finished is an error.

use std::io;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;

use super::append::AppendError;
use super::cleaning::CompactionPolicy;
use super::layout;
use super::log::Log;
use super::read::{BULK_READ_SIZE, ReadError};
use super::space::Need;
use super::staging::{Source, Staging};
use super::store::Store;
use super::swap::Swap;
use crate::compaction::{Aborts, Filter, OffsetMap, Retention};
use crate::model::{Offset, Timestamp};
use crate::record::{Batch, BatchError};

const STAGED_FILES_MAX: u64 = 64;
const STAGED_LOGS_MAX: usize = 256;
const RETRY_MS: i64 = 60_000;
const SPACE_PATIENCE: Duration = Duration::from_secs(2);

/// Why a pass stopped early.
#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("the segments were deleted or cut meanwhile")]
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
        let cuts_made = log.state.borrow().cuts_made;
        let (map, clean_end) = self.map(log, cleanable_end).await?;
        let (sources, retention) = {
            let state = log.state.borrow();
            let spans = state
                .spans()
                .take_while(|(segment, _)| segment.base() < clean_end);
            let sources = spans.map(|(segment, end)| Source {
                summary: segment.summary,
                end,
            });
            let retention = Retention {
                now,
                tombstone_ms: policy.tombstone_ms,
                landmarks: state.landmarks().collect(),
                cleaning_bound: state.cleaning.bound,
            };
            (Vec::from_iter(sources), retention)
        };
        let mut filter = Filter::new(map, retention);

        let rewritten_end = sources.last().map_or(clean_end, |last| last.end);
        let mut sources = sources.as_slice();
        while !sources.is_empty() {
            let staged = self.stage(log, &mut sources, &mut filter, policy, cuts_made);
            let mut swap = staged.await?;
            let progress = &mut swap.progress;
            progress.rewritten_end = progress.rewritten_end.max(rewritten_end);
            if sources.is_empty() {
                progress.clean_end = clean_end;
                progress.tombstones_due = filter.tombstones_due();
                progress.held_end = filter.held_end();
            }
            self.submit(log, swap);
            // A log holds one swap at a time, so this one must be made before the rest is staged.
            if !sources.is_empty() || self.is_swap_due() {
                self.swap().await.map_err(Failure::Swap)?;
            }
        }
        Ok(())
    }

    /// The keys before `end`, as many as fit, and the offset up to which they do.
    async fn map(&self, log: &Log, end: Offset) -> Result<(OffsetMap, Offset), Failure> {
        let mut offset = log.state.borrow().dirty_start();
        let mut map = OffsetMap::new(offset, self.map_size, self.store.salt);
        while let Some((bytes, aborts)) = read(log, offset..end).await? {
            for batch in Batch::split(bytes) {
                let batch = batch?;
                if map
                    .add(&batch, aborts.of(&batch.header).is_some())?
                    .is_break()
                {
                    let end = map.end();
                    return Ok((map, end));
                }
                offset = batch.header.next_offset();
                (self.pause)().await;
            }
        }
        Ok((map, end))
    }

    /// Compacts the first of `sources`, and more until a swap is due.
    async fn stage(
        &mut self,
        log: &Log,
        sources: &mut &[Source],
        filter: &mut Filter,
        policy: &CompactionPolicy,
        cuts_made: u32,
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
            let swap = staging.seal(progress).await?;
            let state = log.state.borrow();
            let is_current = state.is_writable() && state.cuts_made == cuts_made;
            is_current.then_some(swap).ok_or(Failure::Overtaken)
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
        let mut offset = source.summary.base.max(log.start_offset());
        while let Some((bytes, aborts)) = read(log, offset..source.end).await? {
            for batch in Batch::split(bytes) {
                let batch = batch?;
                offset = batch.header.next_offset();
                let aborted = aborts.of(&batch.header);
                if let Some(left) = filter.apply(batch, aborted.is_some())? {
                    self.claim_space(left.header.size() as u64).await?;
                    staging.append(&left, aborted, write_size).await?;
                }
                (self.pause)().await;
            }
        }
        Ok(())
    }

    /// What earlier swaps have freed counts only once it has been deleted and measured.
    async fn claim_space(&self, bytes: u64) -> Result<(), AppendError> {
        let claim = || self.store.claim_space(bytes, Need::Compaction);
        if claim().is_ok() {
            return Ok(());
        }
        self.store.volume.disk.pause(SPACE_PATIENCE).await;
        claim()
    }

    fn staged_bytes_max(&self) -> u64 {
        let affordable = self.store.volume.space_for(Need::Records) / 2;
        affordable.min(STAGED_FILES_MAX * self.store.journal.file_size)
    }

    fn submit(&mut self, log: &Rc<Log>, swap: Swap) {
        let state = &mut *log.state.borrow_mut();
        (state.cleaning.swap, state.cleaning.has_gaps) = (Some(swap.into()), true);
        self.store.note_tidying(log, state);
        self.staged.push(log.clone());
    }

    fn is_swap_due(&self) -> bool {
        self.staged_bytes >= self.staged_bytes_max() || self.staged.len() >= STAGED_LOGS_MAX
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

/// The first batches in `unread`, and which of them are aborted.
async fn read(log: &Log, unread: Range<Offset>) -> Result<Option<(Bytes, Aborts)>, Failure> {
    let _files = log.share_files().await.map_err(|_| Failure::Overtaken)?;
    if unread.start < log.state.borrow().segments[0].base() {
        return Err(Failure::Overtaken);
    }
    let (records, past) = log
        .read_within(unread.clone(), BULK_READ_SIZE, true)
        .await?;
    if records.size == 0 {
        return Ok(None);
    }
    let aborted = log.aborted_in(unread.start..past).await?;
    Ok(Some((records.to_bytes(), Aborts::new(aborted))))
}

//! Deletes a log's oldest records: by age, by size, or on request.
//!
//! Raising the start offset deletes records at once, as far as readers can tell. The segments
//! that lie wholly before it go only once a checkpoint holds that offset.
//!
//! # Invariants
//! - A segment stays in the log's state until its files are durably gone. So after any crash
//!   the state lists every file, and a listed segment with files missing is before the start.

use std::io;
use std::rc::Rc;

use futures::{StreamExt, TryStreamExt};

use super::log::{Log, State};
use super::store::Store;
use crate::model::{Offset, Timestamp};

/// How many logs have their segments moved away at once.
const PARALLEL_LOGS: usize = 4;

/// How much of a log is kept. `None` is no limit.
#[derive(Clone, Copy, Debug, Default)]
pub struct RetentionLimits {
    pub bytes: Option<u64>,
    pub age_ms: Option<i64>,
}

/// A log's segments that hold nothing but deleted records.
pub struct Expired {
    log: Rc<Log>,
    /// The base offset of the first segment that stays.
    end: Offset,
    cuts_made: u32,
}

impl State {
    /// Where the log starts once the segments beyond `limits` are gone, by Kafka's rules:
    /// whole segments go, oldest first, and never so many that less than the limit remains.
    fn retained_from(&self, limits: RetentionLimits, now: Timestamp) -> Offset {
        let size: u64 = self.spans().map(|(segment, _)| segment.size()).sum();
        let mut excess = limits.bytes.map_or(0, |limit| size.saturating_sub(limit));
        let expired = self.spans().take_while(|&(segment, end)| {
            let age = now.millis_since(segment.summary.newest());
            let beyond = segment.size() <= excess || limits.age_ms.is_some_and(|max| age > max);
            excess = excess.saturating_sub(segment.size());
            beyond && end <= self.high_watermark
        });
        expired.last().map_or(self.start_offset, |(_, end)| end)
    }
}

impl Store {
    /// Deletes the records before `offset`, or before the high watermark if that is lower.
    /// It is durable after the next [`Self::checkpoint`].
    pub fn raise_start(&self, log: &Rc<Log>, offset: Offset) {
        let state = &mut *log.state.borrow_mut();
        let start = offset.min(state.high_watermark);
        if start > state.start_offset && state.is_writable() {
            state.start_offset = start;
            state.epochs_changed |= state.epochs.start_at(start);
            state.notify_all();
            self.note_tidying(log, state);
        }
    }

    /// Deletes the records that are beyond `limits`, and tells which segments that frees.
    pub fn expire(
        &self,
        log: &Rc<Log>,
        limits: RetentionLimits,
        now: Timestamp,
    ) -> Option<Expired> {
        let start = log.state.borrow().retained_from(limits, now);
        self.raise_start(log, start);
        let state = &mut *log.state.borrow_mut();
        if state.start_offset == state.end_offset {
            self.roll_early(log, state);
        }
        let end = state.segment(state.start_offset).base();
        (state.segments[0].base() < end).then(|| Expired {
            log: log.clone(),
            end,
            cuts_made: state.cuts_made,
        })
    }

    /// Frees the space of expired segments, at the cost of one checkpoint for all.
    pub async fn free(&self, expired: Vec<Expired>) -> io::Result<()> {
        if expired.is_empty() {
            return Ok(());
        }
        self.checkpoint().await;
        let removals = futures::stream::iter(expired).map(|expired| self.remove_segments(expired));
        removals.buffer_unordered(PARALLEL_LOGS).try_collect().await
    }

    async fn remove_segments(
        &self,
        Expired {
            log,
            end,
            cuts_made,
        }: Expired,
    ) -> io::Result<()> {
        let _files = log.files.write().await;
        if log.is_closed() || log.state.borrow().cuts_made != cuts_made {
            return Ok(());
        }
        // Counted only now, because compaction may have merged segments meanwhile.
        let count = log.state.borrow().segment_index(end);
        for index in 0..count {
            let base = log.state.borrow().segments[index].base();
            for path in log.segment_paths(base) {
                self.trash.put_if_present(&self.volume, &path).await?;
            }
        }
        self.volume.disk.sync(&log.path()).await?;
        self.volume.streams.borrow_mut().forget(log.id);
        let state = &mut *log.state.borrow_mut();
        state.segments.drain(..count);
        self.note_tidying(&log, state);
        Ok(())
    }

    /// Seals the active segment without waiting for an append to do so, unless it is empty.
    pub(super) fn roll_early(&self, log: &Rc<Log>, state: &mut State) {
        if state.active().size() > 0 && state.is_writable() && !self.stopping.get() {
            state.roll(state.end_offset);
            self.note_tidying(log, state);
        }
    }

    /// Notes a change that no append made, and so must wake the store itself.
    pub(super) fn note_tidying(&self, log: &Rc<Log>, state: &mut State) {
        self.note_change(log, state);
        self.volume.activity.raise();
    }
}

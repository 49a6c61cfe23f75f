//! How far a log is compacted, and when it is due again.
//!
//! The rules are Kafka's, with two additions that let a quiet log keep its promises: the active
//! segment is sealed when it reaches the greatest lag, and expired tombstones make a log due.

use serde::{Deserialize, Serialize};

use super::bounds::Bound;
use super::log::State;
use super::swap::Swap;
use crate::model::{Offset, Timestamp};

/// A topic's settings for compaction.
#[derive(Clone, Copy, Debug)]
pub struct CompactionPolicy {
    /// `min.cleanable.dirty.ratio`.
    pub dirty_ratio: f64,
    /// `min.compaction.lag.ms`.
    pub min_lag_ms: i64,
    /// `max.compaction.lag.ms`.
    pub max_lag_ms: i64,
    /// `delete.retention.ms`.
    pub tombstone_ms: i64,
    /// Whether segments also expire by age. Merging then respects `segment.ms`, because
    /// one segment that took in ever newer records would never expire.
    pub expires: bool,
}

/// What the passes so far have achieved.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Progress {
    /// Before this offset, no key occurs twice. The log is dirty from here on.
    pub clean_end: Offset,
    /// Records before this offset may be gone, or may have replaced others. A segment starts here.
    pub rewritten_end: Offset,
    pub tombstones_due: Option<Timestamp>,
    /// Tombstones or markers up to here wait for the cleaning bound.
    pub held_end: Option<Offset>,
}

/// What a log knows of its compaction.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Cleaning {
    pub progress: Progress,
    /// Rewritten segments that are yet to take their places.
    pub swap: Option<Box<Swap>>,
    /// Whether a batch may start after the end of the one before it, because this replica or its
    /// leader has compacted the log. Until then that is damage, which no CRC would show.
    pub has_gaps: bool,
    /// No pass starts before this time, since the last one failed.
    #[serde(skip)]
    pub retry_at: Option<Timestamp>,
    /// See [`super::Log::cleaning_bound`].
    #[serde(skip)]
    pub bound: Option<Offset>,
    /// In this run.
    #[serde(skip)]
    pub swaps_made: u32,
}

impl Cleaning {
    /// [`Progress::rewritten_end`], once a waiting swap is made.
    pub fn rewritten_end(&self) -> Offset {
        let swap = self.swap.as_ref();
        swap.map_or(self.progress, |swap| swap.progress)
            .rewritten_end
    }
}

impl State {
    pub fn dirty_start(&self) -> Offset {
        self.cleaning.progress.clean_end.max(self.start_offset)
    }

    /// The batches that tell a follower who copies the compacted log what it must know: each
    /// producer's latest, and the first of each epoch that some replica has yet to reach. Without
    /// the latter it could, as leader, let that replica keep what an earlier epoch never committed.
    pub fn landmarks(&self) -> impl Iterator<Item = Offset> {
        let is_unreached = |start: &Offset| self.cleaning.bound.is_some_and(|it| it <= *start);
        let epochs = self.epochs.changes().filter(is_unreached);
        self.producers.latest_batches().chain(epochs)
    }

    /// Whether the active segment holds a record that should have been compacted by now.
    pub fn is_active_overdue(&self, policy: &CompactionPolicy, now: Timestamp) -> bool {
        now.millis_since(self.active().summary.oldest()) > policy.max_lag_ms
    }

    /// If a pass is due, the offset up to which it may map keys.
    pub fn cleanable_end(&self, policy: &CompactionPolicy, now: Timestamp) -> Option<Offset> {
        let cleaning = &self.cleaning;
        if !self.is_writable() || cleaning.swap.is_some() || Some(now) < cleaning.retry_at {
            return None;
        }
        let (mut clean, mut dirty, mut overdue) = (0, 0, false);
        let mut cleanable_end = self.dirty_start();
        let sealed = self
            .spans()
            .filter(|(segment, _)| segment.base() < self.active().base());
        for (segment, end) in sealed {
            if end <= self.dirty_start() {
                clean += segment.size();
                continue;
            }
            let age = now.millis_since(segment.summary.newest());
            let young = policy.min_lag_ms > 0 && age < policy.min_lag_ms;
            if young || end > self.bound(Bound::Stable) || !segment.is_settled() {
                break;
            }
            dirty += segment.size();
            overdue |= now.millis_since(segment.summary.oldest()) > policy.max_lag_ms;
            cleanable_end = end;
        }
        let Progress {
            clean_end,
            tombstones_due,
            held_end,
            ..
        } = cleaning.progress;
        let released = held_end.is_some_and(|end| cleaning.bound.is_none_or(|bound| end <= bound));
        let tombstones_expired = clean_end > self.start_offset
            && (released || tombstones_due.is_some_and(|due| due <= now));
        let too_dirty = dirty as f64 > policy.dirty_ratio * (clean + dirty) as f64;
        (too_dirty || overdue || tombstones_expired).then_some(cleanable_end)
    }
}

//! Works out what a log was before some offset. [`super::cut`] makes that durable.
//!
//! The usual truncation reads a few blocks: from the last index entries before the offset, and
//! from the producers' savepoint. Only one below the high watermark reads the whole log.

use std::ops::Range;

use super::aborts::RecentAborts;
use super::cleaning::Progress;
use super::epochs::Epochs;
use super::index::{OffsetEntry, TimeEntry};
use super::log::{Log, State};
use super::read::ReadError;
use super::segment::{Prefix, Segment};
use super::swap::Swap;
use crate::model::{Offset, Timestamp};
use crate::producer::Producers;
use crate::record::Header;

/// What a cut leaves of a log.
pub enum Remainder {
    Nothing {
        start: Offset,
    },
    Before {
        end: Offset,
        active: Box<Segment>,
        producers: Producers,
    },
}

/// What a log no longer lists, and so must be deleted.
pub struct Dropped {
    pub segments: Vec<Offset>,
    pub swap: Option<Box<Swap>>,
}

/// What a scan found in the last batches that stay.
struct Scanned {
    size: u64,
    end: Offset,
    first: Option<Header>,
    greatest_time: Option<TimeEntry>,
}

impl Log {
    /// What stays of the log without the batches that reach `to`, which is before its end.
    ///
    /// Its files must be settled, and the caller hold [`Log::files`] alone.
    pub(super) async fn remainder(&self, to: Offset) -> Result<Remainder, ReadError> {
        let (start, intact, base) = {
            let state = self.state.borrow();
            let intact = state.cleaning.rewritten_end().max(state.start_offset);
            (state.start_offset, intact, state.segment(to).base())
        };
        let nothing = Remainder::Nothing {
            start: start.min(to),
        };
        if to < intact {
            return Ok(nothing);
        }
        let (prefix, end) = self.prefix(base, to).await?;
        if end < start {
            return Ok(nothing);
        }
        // Compaction goes by committed markers, and may leave no trace of their transactions.
        let may_drop_outcome =
            end < self.high_watermark() && self.producers(Producers::use_transactions);
        if start < intact && may_drop_outcome {
            return Ok(nothing);
        }
        let (mut producers, from) = self.producers(|all| all.rewound(end, start, intact));
        let (committed, now) = {
            let state = self.state.borrow();
            (state.high_watermark.min(end), state.last_append_time())
        };
        self.for_each_batch(from..end, |batch| {
            let next = batch.header.next_offset();
            producers.record(&batch.header, &batch.body, now);
            producers.advance(committed.min(next), next);
        })
        .await?;
        producers.advance(committed, end);
        // So it did here, although a lost checkpoint has since lowered the high watermark.
        if (producers.first_unstable()).is_some_and(|first| first.max(start) < intact) {
            return Ok(nothing);
        }
        Ok(Remainder::Before {
            end,
            active: Box::new(self.state.borrow().segment(base).cut(prefix)),
            producers,
        })
    }

    /// The batches of the segment at `base` that lie before `to`, and the offset they end at.
    async fn prefix(&self, base: Offset, to: Offset) -> Result<(Prefix, Offset), ReadError> {
        let greatest = self.state.borrow().segment(base).summary.greatest_time();
        let stays_greatest = greatest.offset < to;
        // A scan must meet the last batch that stays, and the one with the greatest time.
        let (from, time) = if stays_greatest {
            let is_before = |entry: OffsetEntry| entry.last_offset < to;
            let found = self.search_index(base, is_before).await.ok().flatten();
            (found.map(|last| last.entry.last_offset), None)
        } else {
            let is_before = |entry: TimeEntry| entry.offset < to;
            let found = self.search_index(base, is_before).await.ok().flatten();
            found
                .map(|last| (last.entry.offset, last.entry.timestamp))
                .unzip()
        };
        let mut scanned = self.scan_before(base, from.unwrap_or(base)..to).await?;
        let is_as_indexed = |first: Header| {
            Some(first.last_offset()) == from
                && time.is_none_or(|time| time == first.max_timestamp())
        };
        let indexes_fit = from.is_none() || scanned.first.is_some_and(is_as_indexed);
        if !indexes_fit {
            scanned = self.scan_before(base, base..to).await?;
        }

        let Scanned { size, end, .. } = scanned;
        let stays =
            |entry: OffsetEntry| indexes_fit && entry.last_offset < end && entry.position < size;
        let offset_entry = self.search_index(base, stays).await.ok().flatten();
        let stays = |entry: TimeEntry| indexes_fit && entry.offset < end;
        let time_entry = self.search_index(base, stays).await.ok().flatten();
        let prefix = Prefix {
            size,
            greatest_time: stays_greatest.then_some(greatest).or(scanned.greatest_time),
            offset_entry,
            time_entry,
            aborts: self.aborts_before(base, end).await?,
        };
        Ok((prefix, end))
    }

    async fn scan_before(
        &self,
        base: Offset,
        offsets: Range<Offset>,
    ) -> Result<Scanned, ReadError> {
        let (mut end, mut first, mut greatest_time) = (base, None, None::<TimeEntry>);
        let visit = |header: &Header| {
            let (timestamp, offset) = (header.max_timestamp(), header.last_offset());
            if offset >= offsets.end {
                return false;
            }
            if timestamp > greatest_time.map_or(Timestamp::NONE, |entry| entry.timestamp) {
                greatest_time = Some(TimeEntry { timestamp, offset });
            }
            first.get_or_insert(*header);
            end = header.next_offset();
            true
        };
        let size = self.scan(base, offsets.clone(), visit).await?;
        Ok(Scanned {
            size,
            end,
            first,
            greatest_time,
        })
    }
}

impl State {
    /// Forgets all but `remainder`. The new active segment has no pages, so those that readers
    /// still hold are never written again.
    pub fn shorten(&mut self, remainder: Remainder) -> Dropped {
        let (end, active, kept, swap) = match remainder {
            Remainder::Nothing { start } => {
                (self.start_offset, self.high_watermark) = (start, start);
                (self.epochs, self.producers) = (Epochs::default(), Producers::default());
                self.recent_aborts = RecentAborts::starting_at(start);
                self.cleaning.progress = Progress::default();
                (start, Segment::new(start), 0, self.cleaning.swap.take())
            }
            Remainder::Before {
                end,
                active,
                producers,
            } => {
                self.high_watermark = self.high_watermark.min(end);
                self.epochs.end_at(end);
                self.producers = producers;
                self.recent_aborts.end_at(end);
                let kept = self.segment_index(active.base());
                (end, *active, kept, None)
            }
        };
        let dropped = self.segments.drain(kept..).map(|segment| segment.base());
        let segments = dropped.filter(|&base| base != active.base()).collect();
        self.segments.push_back(active);
        (self.synced_offset, self.end_offset) = (end, end);
        // What the other replicas had of the dropped records says nothing of their successors.
        self.ceiling = self.ceiling.map(|ceiling| ceiling.min(end));
        self.cleaning.bound = self.cleaning.bound.map(|bound| bound.min(end));
        self.producers.set_replicated(self.ceiling.is_some(), end);
        (self.epochs_changed, self.named, self.last_read) = (true, true, None);
        self.refetch_from.take_if(|from| *from >= end);
        self.cuts_made += 1;
        self.notify_all();
        Dropped { segments, swap }
    }

    /// By the broker's clock. Producers that are read back count as active then.
    fn last_append_time(&self) -> Timestamp {
        let times = self.segments.iter().map(|each| each.summary.last_append);
        times.max().expect("a log has a segment")
    }
}

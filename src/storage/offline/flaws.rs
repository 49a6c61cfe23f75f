//! What a repair puts in the place of a hole.
//!
//! A batch that is damaged only where no CRC covers it is set right. Other offsets are covered by
//! batches without records, so that consumers pass them and no new record is given them. A marker
//! that aborted a transaction is written again, or its records would be taken for committed.

use std::io;
use std::ops::{Range, RangeInclusive};

use super::contents::{Reader, StoredLog};
use crate::model::{LeaderEpoch, Offset, Timestamp};
use crate::producer::Aborted;
use crate::record::{Batch, EXPANDED_SIZE_MAX, Header, Marker};
use crate::storage::walk::{NO_END, Source, Span};

/// The fewest bytes that a record takes before compression.
const RECORD_SIZE_MIN: u64 = 7;

pub struct Flaw {
    pub hole: Span,
    /// Whether the replacement is the batch that was there.
    pub is_restored: bool,
    pub replacement: Vec<Batch>,
}

/// What is known around a hole.
pub struct Surroundings<'a> {
    pub log: &'a StoredLog,
    pub reader: &'a Reader<'a>,
    pub segment: Offset,
    pub aborts: &'a [Aborted],
    /// That of the batch before it.
    pub epoch: LeaderEpoch,
}

impl Surroundings<'_> {
    pub fn flaw(&self, mut hole: Span) -> io::Result<Flaw> {
        let start = hole.bytes.start;
        let held =
            (self.reader).bytes(start..hole.bytes.end.min(start + EXPANDED_SIZE_MAX as u64))?;
        let is_all = held.len() as u64 == hole.bytes.end - start;
        if let Some(batch) = self.restored(&hole, &held).filter(|_| is_all) {
            hole.offsets.end = batch.header.next_offset();
            return Ok(Flaw {
                hole,
                is_restored: true,
                replacement: vec![batch],
            });
        }
        if hole.offsets.end == NO_END {
            let claimed = hole
                .offsets
                .start
                .after(count_offsets(&held, hole.bytes.end - start));
            // Indexes hold offsets as 31 bits above the base.
            let widest = self.segment.after(i32::MAX.into());
            hole.offsets.end = claimed.max(self.log.least_end).min(widest);
        }
        Ok(Flaw {
            replacement: self.cover(hole.offsets.clone()),
            is_restored: false,
            hole,
        })
    }

    fn restored(&self, hole: &Span, bytes: &[u8]) -> Option<Batch> {
        let offsets = &hole.offsets;
        let mut batch = Batch::reframed(bytes)?;
        let (base, next) = (batch.header.base_offset(), batch.header.next_offset());
        let width = next.0.wrapping_sub(base.0);
        let has_gaps = self.log.outline().cleaning.has_gaps;
        let is_within = offsets.contains(&base) && next <= offsets.end;
        // Otherwise the batch before it may be missing, with nothing to show for it.
        let is_only_one = !has_gaps && hole.bytes.end == self.log.segments[&self.segment].size;
        let base = match offsets.end {
            end if end == offsets.start.after(width) => offsets.start,
            NO_END => (base == offsets.start || is_only_one).then_some(offsets.start)?,
            // Compaction has left a gap, so nothing but the batch itself tells its offsets.
            _ => (has_gaps && is_within).then_some(base)?,
        };
        let (own, epochs) = (
            batch.header.leader_epoch(),
            self.epochs_at(base.after(width - 1)),
        );
        batch.header.place(base, own);
        let is_epoch_the_fault = bytes.starts_with(batch.header.as_bytes());
        if is_epoch_the_fault || !epochs.contains(&own) {
            batch.header.place(base, *epochs.start());
        }
        Some(batch)
    }

    fn epochs_at(&self, offset: Offset) -> RangeInclusive<LeaderEpoch> {
        let (least, most) = self.reader.epochs_at(offset).into_inner();
        least.max(self.epoch).min(most)..=most
    }

    fn cover(&self, offsets: Range<Offset>) -> Vec<Batch> {
        let (mut batches, mut next) = (Vec::new(), offsets.start);
        let mut place = |mut batch: Batch, offsets: Range<Offset>| {
            let epoch = *self.epochs_at(offsets.end.after(-1)).start();
            batch.header.place(offsets.start, epoch);
            batches.extend((!offsets.is_empty()).then_some(batch));
        };
        let empty = |offsets: &Range<Offset>| {
            Batch::without_records(
                (offsets.end.0 - offsets.start.0)
                    .try_into()
                    .unwrap_or(i32::MAX),
            )
        };
        for aborted in self
            .aborts
            .iter()
            .filter(|it| offsets.contains(&it.marker_offset))
        {
            let (before, at) = (next..aborted.marker_offset, aborted.marker_offset);
            place(empty(&before), before);
            next = at.after(1);
            place(self.marker(aborted), at..next);
        }
        place(empty(&(next..offsets.end)), next..offsets.end);
        batches
    }

    fn marker(&self, aborted: &Aborted) -> Batch {
        let known = self.log.state.producers.row(aborted.producer);
        let marker = Marker {
            producer: aborted.producer,
            epoch: known.map(|it| it.epoch).unwrap_or_default(),
            commit: false,
            coordinator_epoch: known
                .and_then(|it| it.coordinator_epoch)
                .unwrap_or_default(),
        };
        marker.to_batch(Timestamp::NONE)
    }
}

/// How many offsets the last `size` bytes of a log may have had: what their headers claim while
/// those agree with themselves, and then as many as would fit.
fn count_offsets(mut held: &[u8], mut size: u64) -> i64 {
    let mut count = 0;
    while let Ok(header) = Header::parse(held) {
        let width = header.next_offset().0.wrapping_sub(header.base_offset().0);
        if width != i64::from(header.record_count()) || width <= 0 {
            break;
        }
        count += width;
        held = held.get(header.size()..).unwrap_or_default();
        size = size.saturating_sub(header.size() as u64);
    }
    count + size.div_ceil(RECORD_SIZE_MIN) as i64
}

//! One segment as memory knows it: its summary, its indexes and its tail pages.
//!
//! # Invariants
//! - The tail holds every byte that is unwritten or uncommitted.
//! - Every batch before the tail's first mark is wholly in the file.

use std::collections::VecDeque;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::aborts::{AbortIndex, StoredAborts};
use super::chain::{Chain, block_floor};
use super::index::{Entry, Found, Index, OffsetEntry, TimeEntry};
use super::layout::{Kind, PerKind};
use super::volume::Volume;
use super::walk::Span;
use crate::model::{Offset, Timestamp};
use crate::record::Header;
use crate::runtime::prefetch;

/// The most bytes of the tail that a look-up by offset walks.
const MARK_INTERVAL: u64 = 4096;

/// The settings that shape a log's segments.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct SegmentLimits {
    pub bytes: u64,
    pub age_ms: i64,
    pub index_interval: u64,
}

/// What a checkpoint keeps of a segment.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Summary {
    pub base: Offset,
    pub size: u64,
    /// The first batch's time, from which the segment's age counts.
    pub first_timestamp: Timestamp,
    pub max_timestamp: Timestamp,
    offset_of_max_timestamp: Offset,
    /// By the broker's clock, which stands in where records carry no time.
    pub first_append: Timestamp,
    pub last_append: Timestamp,
    indexed_position: u64,
    indexed_timestamp: Timestamp,
}

impl Summary {
    /// The time of the first batch, or of its append if it has none.
    pub fn oldest(&self) -> Timestamp {
        Timestamp::from_wire(self.first_timestamp.0).unwrap_or(self.first_append)
    }

    /// The greatest time of any record, and the last offset of the first batch to reach it.
    pub fn greatest_time(&self) -> TimeEntry {
        TimeEntry {
            timestamp: self.max_timestamp,
            offset: self.offset_of_max_timestamp,
        }
    }

    /// The greatest time of any record, or that of the last append if none has one.
    pub fn newest(&self) -> Timestamp {
        Timestamp::from_wire(self.max_timestamp.0).unwrap_or(self.last_append)
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct StoredSegment {
    pub summary: Summary,
    pub offset_index_size: u64,
    pub time_index_size: u64,
    pub aborts: StoredAborts,
}

/// A segment's first batches, and the last entry that each index has for them.
pub struct Prefix {
    pub size: u64,
    pub greatest_time: Option<TimeEntry>,
    pub offset_entry: Option<Found<OffsetEntry>>,
    pub time_entry: Option<Found<TimeEntry>>,
    pub aborts: StoredAborts,
}

/// A batch in the tail: no earlier one holds `offset`.
#[derive(Clone, Copy)]
struct Mark {
    offset: Offset,
    position: u64,
}

pub struct Segment {
    pub summary: Summary,
    pub tail: Chain,
    marks: VecDeque<Mark>,
    /// Bytes that are durable, in the journal or here.
    pub committed: u64,
    /// Bytes that the file holds, synced or not.
    pub written: u64,
    pub offset_index: Index,
    pub time_index: Index,
    pub aborts: AbortIndex,
    /// Whether this run has tried to rebuild the indexes.
    pub reindexed: bool,
    /// The lengths of the files by [`Kind`], padding included. `None` until they are made.
    pub lengths: Option<PerKind<u64>>,
}

impl Segment {
    pub fn new(base: Offset) -> Self {
        let summary = Summary {
            base,
            size: 0,
            first_timestamp: Timestamp::NONE,
            max_timestamp: Timestamp::NONE,
            offset_of_max_timestamp: base,
            first_append: Timestamp::NONE,
            last_append: Timestamp::NONE,
            indexed_position: 0,
            indexed_timestamp: Timestamp::NONE,
        };
        let stored = StoredSegment {
            summary,
            offset_index_size: 0,
            time_index_size: 0,
            aborts: StoredAborts::default(),
        };
        Self {
            lengths: None,
            ..Self::restore(stored)
        }
    }

    pub fn restore(stored: StoredSegment) -> Self {
        let size = stored.summary.size;
        Self {
            summary: stored.summary,
            tail: Chain::starting_at(size),
            marks: VecDeque::new(),
            committed: size,
            written: size,
            offset_index: Index::stored(stored.offset_index_size),
            time_index: Index::stored(stored.time_index_size),
            aborts: AbortIndex::restore(stored.aborts),
            reindexed: false,
            lengths: Some([
                size,
                stored.offset_index_size,
                stored.time_index_size,
                stored.aborts.size,
            ]),
        }
    }

    /// The segment once its files reach `ends`, by [`Kind`].
    pub fn stored(&self, [_, offset_index, time_index, _]: PerKind<u64>) -> StoredSegment {
        let mut summary = self.summary;
        if time_index < self.time_index.size() {
            // A crash would lose the entry for the greatest time, so it must be made again.
            summary.indexed_timestamp = Timestamp::NONE;
        }
        StoredSegment {
            summary,
            offset_index_size: offset_index - offset_index % OffsetEntry::SIZE,
            time_index_size: time_index - time_index % TimeEntry::SIZE,
            aborts: self.aborts.stored(),
        }
    }

    /// The segment once it is cut down to `prefix`.
    pub fn cut(&self, prefix: Prefix) -> Self {
        if prefix.size == 0 {
            return Self::new(self.base());
        }
        let (offsets, times, greatest) =
            (prefix.offset_entry, prefix.time_entry, prefix.greatest_time);
        let summary = Summary {
            size: prefix.size,
            max_timestamp: greatest.map_or(Timestamp::NONE, |entry| entry.timestamp),
            offset_of_max_timestamp: greatest.map_or(self.base(), |entry| entry.offset),
            indexed_position: offsets.map_or(0, |last| last.entry.position),
            indexed_timestamp: times.map_or(Timestamp::NONE, |last| last.entry.timestamp),
            ..self.summary
        };
        let stored = StoredSegment {
            summary,
            offset_index_size: offsets.map_or(0, |last| last.count * OffsetEntry::SIZE),
            time_index_size: times.map_or(0, |last| last.count * TimeEntry::SIZE),
            aborts: prefix.aborts,
        };
        Self {
            lengths: None,
            ..Self::restore(stored)
        }
    }

    pub fn base(&self) -> Offset {
        self.summary.base
    }

    pub fn size(&self) -> u64 {
        self.summary.size
    }

    /// Bytes that are committed and in the file.
    pub fn readable(&self) -> u64 {
        self.written.min(self.committed)
    }

    /// The sizes that the files will have, by [`Kind`].
    pub fn sizes(&self) -> PerKind<u64> {
        [
            self.size(),
            self.offset_index.size(),
            self.time_index.size(),
            self.aborts.index.size(),
        ]
    }

    /// How far the files are written, by [`Kind`].
    pub fn written_ends(&self) -> PerKind<u64> {
        [
            self.written,
            self.offset_index.written,
            self.time_index.written,
            self.aborts.index.written,
        ]
    }

    /// How far the files of a quiet log are written, by [`Kind`].
    pub fn quiet_ends(&self) -> PerKind<u64> {
        [
            self.size(),
            self.offset_index.due_when_quiet::<OffsetEntry>(),
            self.time_index.due_when_quiet::<TimeEntry>(),
            self.aborts.index.size(),
        ]
    }

    /// Whether the files hold every record, and no padding.
    pub fn is_at_rest(&self) -> bool {
        self.written_ends() == self.quiet_ends() && self.lengths == Some(self.written_ends())
    }

    /// Whether the files hold everything, and nothing more.
    pub fn is_settled(&self) -> bool {
        self.written_ends() == self.sizes() && self.lengths == Some(self.sizes())
    }

    pub fn index_mut(&mut self, kind: Kind) -> Option<&mut Index> {
        match kind {
            Kind::Log => None,
            Kind::OffsetIndex => Some(&mut self.offset_index),
            Kind::TimeIndex => Some(&mut self.time_index),
            Kind::AbortIndex => Some(&mut self.aborts.index),
        }
    }

    /// Whether the batch belongs in a new segment, by Kafka's rules.
    pub fn is_full_for(&self, header: &Header, limits: &SegmentLimits, now: Timestamp) -> bool {
        let summary = &self.summary;
        let age = if summary.first_timestamp.0 >= 0 {
            header.max_timestamp().millis_since(summary.first_timestamp)
        } else {
            now.millis_since(summary.first_append)
        };
        let too_large = summary.size + header.size() as u64 > limits.bytes;
        // After a gap, that can be so even of an empty segment.
        let too_wide = header.last_offset().0 - summary.base.0 > i64::from(i32::MAX);
        too_wide || (summary.size > 0 && (too_large || age > limits.age_ms))
    }

    /// Adds a batch to a segment whose records end at `after`.
    pub fn append(
        &mut self,
        after: Offset,
        header: &Header,
        body: &[u8],
        index_interval: u64,
        now: Timestamp,
        volume: &Volume,
    ) {
        let position = self.size();
        if self
            .marks
            .back()
            .is_none_or(|mark| position - mark.position >= MARK_INTERVAL)
        {
            self.marks.push_back(Mark {
                offset: after,
                position,
            });
        }
        // Pages grow with the traffic, so a slow partition holds little.
        let page_size = ((position - self.written) as usize / 2)
            .min(volume.page_size_max.get())
            .max(header.size());
        for bytes in [&header.as_bytes()[..], body] {
            self.tail
                .append(bytes, page_size, &volume.pages, &volume.tails);
        }
        self.summarise(header, index_interval, now);
    }

    pub fn summarise(&mut self, header: &Header, index_interval: u64, now: Timestamp) {
        let summary = &mut self.summary;
        let position = summary.size;
        if position == 0 {
            (summary.first_timestamp, summary.first_append) = (header.max_timestamp(), now);
        }
        if header.max_timestamp() > summary.max_timestamp {
            summary.max_timestamp = header.max_timestamp();
            summary.offset_of_max_timestamp = header.last_offset();
        }
        summary.last_append = now;
        summary.size += header.size() as u64;
        if position.saturating_sub(summary.indexed_position) > index_interval {
            summary.indexed_position = position;
            let entry = OffsetEntry {
                last_offset: header.last_offset(),
                position,
            };
            self.offset_index.push(entry, summary.base, position);
            self.index_time();
        }
    }

    /// Adds the greatest time so far to the time index, which a sealed segment must end with.
    pub fn index_time(&mut self) {
        let summary = &mut self.summary;
        if summary.max_timestamp > summary.indexed_timestamp {
            summary.indexed_timestamp = summary.max_timestamp;
            self.time_index
                .push(summary.greatest_time(), summary.base, summary.size);
        }
    }

    /// Takes the indexes of `scanned`, which has summarised this segment's first batches.
    pub fn adopt_indexes(&mut self, scanned: Self) {
        (self.offset_index, self.time_index) = (scanned.offset_index, scanned.time_index);
        self.summary.indexed_position = scanned.summary.indexed_position;
        self.summary.indexed_timestamp = scanned.summary.indexed_timestamp;
    }

    /// Starts loading what the next append adds to.
    pub fn prefetch_ends(&self) {
        self.tail.last_page().into_iter().for_each(prefetch);
        self.marks.back().into_iter().for_each(prefetch);
    }

    /// The position of the first batch that reaches `offset`, or else the size. `None` if that
    /// may lie before the tail.
    pub fn find_cached(&self, offset: Offset) -> Option<u64> {
        let mut position = self.mark_before(|mark| mark.offset <= offset)?.position;
        while position < self.size() {
            let header = self.cached_header(position);
            if header.last_offset() >= offset {
                break;
            }
            position += header.size() as u64;
        }
        Some(position)
    }

    /// An offset above those of all batches before `position`, if the tail shows a close one.
    pub fn offset_past(&self, position: u64) -> Option<Offset> {
        let later = self.marks.partition_point(|mark| mark.position < position);
        self.marks.get(later).map(|mark| mark.offset)
    }

    /// The batches that only the file has, in a segment whose offsets reach `end`.
    pub fn uncached(&self, end: Offset) -> Span {
        let first_cached = self.marks.front();
        Span {
            bytes: 0..first_cached.map_or(self.size(), |mark| mark.position),
            offsets: self.base()..first_cached.map_or(end, |mark| mark.offset),
        }
    }

    /// Where those of the cached `batches` end that fit in `max_bytes`.
    pub fn cached_end(&self, batches: Range<u64>, max_bytes: u64) -> u64 {
        let (start, limit) = (batches.start, batches.start + max_bytes);
        if batches.end <= limit {
            return batches.end;
        }
        let mut end = self
            .mark_before(|mark| mark.position <= limit)
            .map_or(start, |mark| mark.position.max(start));
        loop {
            let next = end + self.cached_header(end).size() as u64;
            if next > limit {
                return end;
            }
            end = next;
        }
    }

    pub fn cached_header(&self, position: u64) -> Header {
        self.tail
            .header_at(position)
            .expect("the tail holds valid batches")
    }

    fn mark_before(&self, is_before: impl Fn(&Mark) -> bool) -> Option<Mark> {
        let count = self.marks.partition_point(is_before);
        count.checked_sub(1).map(|last| self.marks[last])
    }

    pub fn discard_tail(&mut self) {
        self.tail.release_before(self.size());
        self.marks = VecDeque::new();
    }

    /// Drops the pages that the file makes needless, except those from the offset `wanted`.
    ///
    /// The last page stays unless `entirely`, because the next write would have to read its
    /// partial block back. Returns whether `wanted` kept any page.
    pub fn evict(&mut self, wanted: Option<Offset>, entirely: bool) -> bool {
        let safe = self.readable();
        if entirely && safe == self.size() && wanted.is_none() {
            self.discard_tail();
            return false;
        }
        let Some(limit) = self.mark_before(|mark| mark.position <= safe) else {
            return false;
        };
        let kept = self.mark_before(|mark| {
            mark.position <= safe && wanted.is_none_or(|wanted| mark.offset <= wanted)
        });
        let keep_from = kept.map_or(0, |mark| mark.position);
        self.tail.release_before(block_floor(keep_from));
        let dropped = self
            .marks
            .partition_point(|mark| mark.position < self.tail.start());
        self.marks.drain(..dropped);
        keep_from < limit.position
    }
}

//! Reads a log's batches up to a bound, as slices of pages that are never copied.
//!
//! A read gives whole batches of one segment, starting with the first that reaches the offset.

use std::io;
use std::ops::Range;
use std::path::PathBuf;

use bytes::Bytes;
use smallvec::SmallVec;
use tokio::sync::RwLockReadGuard;

use super::bounds::Bound;
use super::log::{Log, State};
use super::segment::Segment;
use crate::model::Offset;
use crate::producer::Aborted;
use crate::record::{Batch, BatchError};
use crate::runtime::PageSlice;

/// Checking and copying this much does not hold up the shard noticeably.
pub(super) const BULK_READ_SIZE: usize = 512 << 10;

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("the offset is not in the log")]
    OutOfRange,
    #[error("the partition is closed")]
    Closed,
    #[error("the log was truncated during the read")]
    Truncated,
    #[error("{} is damaged at byte {position}", path.display())]
    Damaged { path: PathBuf, position: u64 },
    #[error(transparent)]
    Undecodable(#[from] BatchError),
    #[error(transparent)]
    Disk(#[from] io::Error),
}

/// A byte of a segment.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Location {
    pub(super) segment: Offset,
    pub(super) position: u64,
}

/// Whole batches, for any thread.
#[derive(Clone, Default)]
pub struct Records {
    pub slices: SmallVec<[PageSlice; 2]>,
    pub size: usize,
    /// How many offsets they cover.
    pub span: usize,
    /// Where they start.
    pub location: Option<Location>,
    /// Under [`Bound::Stable`], every aborted transaction that overlaps them, and perhaps a few
    /// later ones. It is found together with the bytes, so compaction cannot come between.
    pub aborted: Vec<Aborted>,
}

impl Records {
    pub fn to_bytes(&self) -> Bytes {
        match &self.slices[..] {
            [slice] => Bytes::from_owner(slice.clone()),
            slices => slices
                .iter()
                .map(|slice| &slice[..])
                .collect::<Vec<_>>()
                .concat()
                .into(),
        }
    }
}

impl State {
    /// Whether there is anything to read at `offset`.
    fn check_offset(&self, offset: Offset, bound: Bound) -> Result<bool, ReadError> {
        if self.closed {
            return Err(ReadError::Closed);
        }
        if offset < self.start_offset || offset > self.end_offset {
            return Err(ReadError::OutOfRange);
        }
        Ok(offset < self.bound(bound))
    }

    /// The place of the first batch that reaches `offset`, if the tail pages have it. Where
    /// there is none, that is the end of the log.
    fn find_cached(&self, offset: Offset) -> Option<(&Segment, u64)> {
        let mut segments = self.segments.range(self.segment_index(offset)..).peekable();
        loop {
            let segment = segments.next()?;
            let position = match segment.size() {
                0 => 0,
                _ => segment.find_cached(offset.max(segment.base()))?,
            };
            // Compaction on the leader may have left a gap at a segment's end.
            if position < segment.size() || segments.peek().is_none() {
                return Some((segment, position));
            }
        }
    }

    /// How many of a segment's bytes lie before `end`, if that is known without the disk.
    fn extent(&self, segment: &Segment, end: Offset) -> Option<u64> {
        if end == self.synced_offset {
            Some(segment.committed)
        } else if end == self.end_offset {
            Some(segment.size())
        } else if end <= segment.base() {
            Some(0)
        } else {
            segment.find_cached(end)
        }
    }

    /// How many offsets some cached `batches` cover, given that `end` is at the byte `extent`.
    fn span(&self, segment: &Segment, batches: Range<u64>, extent: u64, end: Offset) -> usize {
        let offset_at = |position| match position < extent {
            true => segment.cached_header(position).base_offset(),
            false => end.min(self.segment_end(segment.base())),
        };
        (offset_at(batches.end).0 - offset_at(batches.start).0) as usize
    }

    /// The first batches within `offsets`, at least one, if the tail pages have them.
    fn read_tail(&self, offsets: Range<Offset>, max_bytes: usize) -> Option<Records> {
        let (segment, start) = self.find_cached(offsets.start)?;
        let extent = self
            .extent(segment, offsets.end)
            .unwrap_or(start)
            .max(start);
        let mut end = segment.cached_end(start..extent, max_bytes as u64);
        if end == start && start < extent {
            end += segment.cached_header(start).size() as u64;
        }
        Some(Records {
            slices: segment.tail.slices(start..end).collect(),
            size: (end - start) as usize,
            span: self.span(segment, start..end, extent, offsets.end),
            location: Some(Location {
                segment: segment.base(),
                position: start,
            }),
            aborted: Vec::new(),
        })
    }

    /// Carries a read from disk on into the tail pages, so that it does not end short there.
    fn extend_from_tail(&self, records: &mut Records, end: Offset, max_bytes: usize) -> bool {
        let (segment, start) = self.end_of(records);
        let extent = self.extent(segment, end).unwrap_or(0);
        let reaches_tail = (segment.tail.start()..extent).contains(&start);
        if reaches_tail {
            let room = max_bytes.saturating_sub(records.size) as u64;
            let batches = start..segment.cached_end(start..extent, room);
            records.slices.extend(segment.tail.slices(batches.clone()));
            records.size += (batches.end - start) as usize;
            records.span += self.span(segment, batches, extent, end);
        }
        reaches_tail
    }

    fn end_of(&self, records: &Records) -> (&Segment, u64) {
        let Location { segment, position } = records.location.expect("the records were found");
        (self.segment(segment), position + records.size as u64)
    }

    /// An offset a little above those of records that end in the tail pages, and at most `end`.
    fn offset_past(&self, records: &Records, end: Offset) -> Offset {
        let (segment, position) = self.end_of(records);
        let past = segment.offset_past(position);
        end.min(past.unwrap_or_else(|| self.segment_end(segment.base())))
    }
}

impl Log {
    /// Keeps the files as they are. Those of a closed log must not be opened again, since
    /// their names will pass to the next topic of that name.
    pub(super) async fn share_files(&self) -> Result<RwLockReadGuard<'_, ()>, ReadError> {
        let files = self.files.read().await;
        (!self.is_closed())
            .then_some(files)
            .ok_or(ReadError::Closed)
    }

    pub fn has_records_at(&self, offset: Offset, bound: Bound) -> Result<bool, ReadError> {
        self.state.borrow().check_offset(offset, bound)
    }

    /// Where the batch of an offset starts, and its size, if the tail pages have it.
    pub fn locate_cached(&self, offset: Offset) -> Option<(Location, usize)> {
        let state = self.state.borrow();
        let (segment, position) = state.find_cached(offset)?;
        let location = Location {
            segment: segment.base(),
            position,
        };
        (position < segment.size()).then(|| (location, segment.cached_header(position).size()))
    }

    /// Reads from memory alone. `None` means that the disk is needed.
    ///
    /// The first batch is given even if it is larger than `max_bytes`.
    pub fn read_cached(
        &self,
        offset: Offset,
        max_bytes: usize,
        bound: Bound,
    ) -> Result<Option<Records>, ReadError> {
        let state = &mut *self.state.borrow_mut();
        if !state.check_offset(offset, bound)? {
            return Ok(Some(Records::default()));
        }
        state.last_read = Some((offset, self.volume.ticks.get()));
        let (end, aborts) = (state.bound(bound), &state.recent_aborts);
        let records = state.read_tail(offset..end, max_bytes);
        if bound != Bound::Stable || aborts.end() <= offset {
            return Ok(records);
        }
        let records = records.filter(|_| aborts.covers(offset));
        Ok(records.map(|records| Records {
            aborted: aborts.overlapping(offset..state.offset_past(&records, end)),
            ..records
        }))
    }

    /// Reads up to `max_bytes`. With `at_least_one`, a first batch that is larger is given too.
    pub async fn read(
        &self,
        offset: Offset,
        max_bytes: usize,
        at_least_one: bool,
        bound: Bound,
    ) -> Result<Records, ReadError> {
        let records = match self.read_cached(offset, max_bytes, bound)? {
            Some(records) => records,
            None => {
                self.read_uncached(offset, max_bytes, at_least_one, bound)
                    .await?
            }
        };
        Ok(if at_least_one || records.size <= max_bytes {
            records
        } else {
            Records {
                location: records.location,
                ..Records::default()
            }
        })
    }

    async fn read_uncached(
        &self,
        offset: Offset,
        max_bytes: usize,
        at_least_one: bool,
        bound: Bound,
    ) -> Result<Records, ReadError> {
        let cuts_made = self.state.borrow().cuts_made;
        let _files = self.share_files().await?;
        if self.state.borrow().cuts_made != cuts_made {
            return Err(ReadError::Truncated);
        }
        self.has_records_at(offset, bound)?;
        let read = async {
            let offsets = offset..self.bound(bound);
            let (mut records, past) = self.read_within(offsets, max_bytes, at_least_one).await?;
            if bound == Bound::Stable && records.size > 0 {
                records.aborted = self.aborted_in(offset..past).await?;
            }
            Ok(records)
        };
        let read = read.await;
        // The records may have been deleted meanwhile.
        self.has_records_at(offset, bound).and(read)
    }

    /// The first batches within `offsets`, and an offset at or a little after their end.
    ///
    /// The caller holds [`Log::files`]. The log keeps no pages for such a reader.
    pub(super) async fn read_within(
        &self,
        offsets: Range<Offset>,
        max_bytes: usize,
        at_least_one: bool,
    ) -> Result<(Records, Offset), ReadError> {
        let (mut offset, end) = (offsets.start, offsets.end.min(self.end_offset()));
        while offset < end {
            let cached = self.state.borrow().read_tail(offset..end, max_bytes);
            if let Some(records) = cached {
                let past = self.state.borrow().offset_past(&records, end);
                return Ok((records, past));
            }
            let read = self.read_cold(offset..end, max_bytes as u64, at_least_one);
            let read = read.await?;
            let state = self.state.borrow();
            match read {
                Some((mut records, mut past)) => {
                    if state.extend_from_tail(&mut records, end, max_bytes) {
                        past = state.offset_past(&records, end);
                    }
                    return Ok((records, past));
                }
                None => offset = state.segment_end(offset),
            }
        }
        Ok((Records::default(), end))
    }

    /// Shows `visit` each batch within `offsets`. The caller holds [`Log::files`].
    pub(super) async fn for_each_batch(
        &self,
        mut offsets: Range<Offset>,
        mut visit: impl FnMut(&Batch),
    ) -> Result<(), ReadError> {
        loop {
            let (records, _) = self
                .read_within(offsets.clone(), BULK_READ_SIZE, true)
                .await?;
            if records.size == 0 {
                return Ok(());
            }
            for batch in Batch::split(records.to_bytes()) {
                let batch = batch?;
                visit(&batch);
                offsets.start = batch.header.next_offset();
            }
        }
    }

    /// The bytes from `offset` up to the bound, counted up to `enough`.
    ///
    /// Without the offset's `location`, its whole segment is counted. So is the bound's, if the
    /// tail pages do not have that.
    pub fn bytes_from(
        &self,
        offset: Offset,
        location: Option<Location>,
        enough: usize,
        bound: Bound,
    ) -> usize {
        let state = self.state.borrow();
        let Location { segment, position } = location.unwrap_or(Location {
            segment: offset,
            position: 0,
        });
        let (mut bytes, end) = (0, state.bound(bound));
        let segments = state.segments.range(state.segment_index(segment)..);
        for segment in segments.take_while(|segment| segment.base() < end) {
            bytes += state.extent(segment, end).unwrap_or(segment.committed);
            if bytes >= position + enough as u64 {
                return enough;
            }
        }
        bytes.saturating_sub(position) as usize
    }
}

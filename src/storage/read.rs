//! Reads a log's committed batches, as slices of pages that are never copied.
//!
//! A read gives whole batches of one segment, starting with the one that holds the offset.

use std::io;
use std::ops::ControlFlow;
use std::path::PathBuf;

use bytes::Bytes;
use smallvec::SmallVec;
use tokio::sync::RwLockReadGuard;

use super::index::TimeEntry;
use super::log::{Log, State};
use crate::model::{Offset, Timestamp};
use crate::record::{Batch, BatchError, Header};
use crate::runtime::PageSlice;

/// How much a search by time reads at once.
const SEARCH_READ_SIZE: usize = 64 << 10;

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("the offset is not in the log")]
    OutOfRange,
    #[error("the partition is closed")]
    Closed,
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
    /// Where they start.
    pub location: Option<Location>,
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

    /// Carries a read from disk on into the tail pages, so that it does not end short there.
    fn extend_from_tail(&mut self, state: &State, max_bytes: usize) {
        let Some(location) = self.location else {
            return;
        };
        let segment = state.segment(location.segment);
        let start = location.position + self.size as u64;
        if (segment.tail.start()..segment.committed).contains(&start) {
            let end = segment.cached_end(start, max_bytes.saturating_sub(self.size) as u64);
            self.slices.extend(segment.tail.slices(start..end));
            self.size += (end - start) as usize;
        }
    }
}

impl State {
    /// Whether there is anything to read at `offset`.
    pub(super) fn check_offset(&self, offset: Offset) -> Result<bool, ReadError> {
        if self.closed {
            return Err(ReadError::Closed);
        }
        if offset < self.start_offset || offset > self.end_offset {
            return Err(ReadError::OutOfRange);
        }
        Ok(offset < self.high_watermark)
    }

    /// The first segment, from that of `offset`, with a record as late as `target`.
    fn segment_reaching(&self, target: Timestamp, offset: Offset) -> Option<Offset> {
        let mut later = self.segments.range(self.segment_index(offset)..);
        let found = later.find(|segment| segment.summary.max_timestamp >= target);
        found.map(|segment| segment.base())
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

    pub fn has_records_at(&self, offset: Offset) -> Result<bool, ReadError> {
        self.state.borrow().check_offset(offset)
    }

    /// Where the batch of a committed offset starts, and its size, if the tail pages have it.
    pub fn locate_cached(&self, offset: Offset) -> Option<(Location, usize)> {
        let state = self.state.borrow();
        let segment = state.segment(offset);
        let position = segment.find_cached(offset)?;
        Some((
            Location {
                segment: segment.base(),
                position,
            },
            segment.cached_header(position).size(),
        ))
    }

    /// Reads from the tail pages alone. `None` means that the disk is needed.
    ///
    /// The first batch is given even if it is larger than `max_bytes`.
    pub fn read_cached(
        &self,
        offset: Offset,
        max_bytes: usize,
    ) -> Result<Option<Records>, ReadError> {
        let state = &mut *self.state.borrow_mut();
        if !state.check_offset(offset)? {
            return Ok(Some(Records::default()));
        }
        state.last_read = Some((offset, self.volume.ticks.get()));
        let segment = state.segment(offset);
        let Some(start) = segment.find_cached(offset) else {
            return Ok(None);
        };
        let mut end = segment.cached_end(start, max_bytes as u64);
        if end == start {
            end += segment.cached_header(start).size() as u64;
        }
        Ok(Some(Records {
            slices: segment.tail.slices(start..end).collect(),
            size: (end - start) as usize,
            location: Some(Location {
                segment: segment.base(),
                position: start,
            }),
        }))
    }

    /// Reads up to `max_bytes`. With `at_least_one`, a first batch that is larger is given too.
    pub async fn read(
        &self,
        offset: Offset,
        max_bytes: usize,
        at_least_one: bool,
    ) -> Result<Records, ReadError> {
        let mut offset = offset;
        loop {
            if let Some(records) = self.read_cached(offset, max_bytes)? {
                let fits = at_least_one || records.size <= max_bytes;
                return Ok(if fits {
                    records
                } else {
                    Records {
                        location: records.location,
                        ..Records::default()
                    }
                });
            }
            let read = self.read_cold(offset, max_bytes as u64, at_least_one).await;
            // The files may have been deleted under the read.
            let state = self.state.borrow();
            state.check_offset(offset)?;
            if let Some(mut records) = read? {
                records.extend_from_tail(&state, max_bytes);
                return Ok(records);
            }
            // The segment has nothing from this offset on.
            let next = state.segments.get(state.segment_index(offset) + 1);
            offset = next.map_or(state.high_watermark, |segment| segment.base());
        }
    }

    /// The committed bytes from `offset` on, counted up to `enough`.
    ///
    /// Without the offset's `location`, its whole segment is counted.
    pub fn bytes_from(&self, offset: Offset, location: Option<Location>, enough: usize) -> usize {
        let state = self.state.borrow();
        let Location { segment, position } = location.unwrap_or(Location {
            segment: offset,
            position: 0,
        });
        let mut bytes = 0;
        for segment in state.segments.range(state.segment_index(segment)..) {
            bytes += segment.committed;
            if bytes >= position + enough as u64 {
                return enough;
            }
        }
        bytes.saturating_sub(position) as usize
    }

    /// The first committed record whose time is `target` or later.
    pub async fn find_time(
        &self,
        target: Timestamp,
    ) -> Result<Option<(Offset, Timestamp)>, ReadError> {
        let mut offset = self.start_offset();
        let mut searched = None;
        loop {
            let Some(base) = self.state.borrow().segment_reaching(target, offset) else {
                return Ok(None);
            };
            if searched.replace(base) != Some(base) {
                let skipped = self.skip_by_time_index(base, target).await;
                offset = offset.max(skipped.unwrap_or(base));
            }
            offset = offset.max(self.start_offset());
            let records = self.read(offset, SEARCH_READ_SIZE, true).await?;
            if records.size == 0 {
                return Ok(None);
            }
            for batch in Batch::split(records.to_bytes()) {
                let batch = batch?;
                if let Some(found) = batch.first_at_or_after(target, offset)? {
                    return Ok(Some(found));
                }
                offset = batch.header.next_offset();
            }
        }
    }

    /// The first record with the greatest time. That is `claimed`, an earlier value of
    /// [`Self::max_timestamp`] that is now committed, unless its record has been deleted.
    pub async fn find_greatest_time(
        &self,
        claimed: Timestamp,
    ) -> Result<Option<(Offset, Timestamp)>, ReadError> {
        if let Some(found) = self.find_time(claimed).await? {
            return Ok(Some(found));
        }
        // Only the segment in which the log starts can hold both deleted records and others.
        let (end, later) = {
            let state = self.state.borrow();
            let later = state
                .segments
                .range(state.segment_index(state.start_offset) + 1..);
            let end = later
                .clone()
                .next()
                .map_or(state.high_watermark, |next| next.base());
            (
                end,
                later.map(|segment| segment.summary.max_timestamp).max(),
            )
        };
        let first = self.scan_for_greatest_time(end).await?;
        match later.filter(|&later| later > first.map_or(Timestamp::NONE, |(_, time)| time)) {
            Some(later) => Ok(self.find_time(later).await?.or(first)),
            None => Ok(first),
        }
    }

    async fn scan_for_greatest_time(
        &self,
        end: Offset,
    ) -> Result<Option<(Offset, Timestamp)>, ReadError> {
        let (mut offset, mut best) = (self.start_offset(), None);
        while offset < end {
            let records = self.read(offset, SEARCH_READ_SIZE, true).await?;
            if records.size == 0 {
                break;
            }
            for batch in Batch::split(records.to_bytes()) {
                let batch = batch?;
                batch.for_each_record(|record| {
                    if record.offset >= offset
                        && record.timestamp > best.map_or(Timestamp::NONE, |(_, time)| time)
                    {
                        best = Some((record.offset, record.timestamp));
                    }
                    ControlFlow::Continue(())
                })?;
                offset = batch.header.next_offset();
            }
        }
        Ok(best)
    }

    /// An offset up to which the segment at `base` has no record as late as `target`.
    async fn skip_by_time_index(&self, base: Offset, target: Timestamp) -> Option<Offset> {
        let found = {
            let _files = self.share_files().await.ok()?;
            let index = self.state.borrow().segment(base).time_index.clone();
            let end = self.high_watermark();
            let is_before = |entry: TimeEntry| entry.timestamp < target && entry.offset < end;
            index
                .search(&self.volume, &self.path(), base, is_before)
                .await
        };
        if let Ok(entry) = found.transpose()? {
            let records = self.read(entry.offset, 0, true).await.ok()?;
            let header = Header::parse(&records.to_bytes()).ok()?;
            if (header.last_offset(), header.max_timestamp()) == (entry.offset, entry.timestamp) {
                return Some(entry.offset);
            }
        }
        let _files = self.share_files().await.ok()?;
        self.reindex(base).await;
        None
    }
}

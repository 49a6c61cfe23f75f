//! Finds records by their times, below the high watermark.

use std::ops::ControlFlow;

use super::bounds::Bound;
use super::index::{Found, TimeEntry};
use super::log::{Log, State};
use super::read::ReadError;
use crate::model::{Offset, Timestamp};
use crate::record::{Batch, Header};

/// How much a search reads at once.
const SEARCH_READ_SIZE: usize = 64 << 10;

impl State {
    /// The first segment, from that of `offset`, with a record as late as `target`.
    fn segment_reaching(&self, target: Timestamp, offset: Offset) -> Option<Offset> {
        let mut later = self.segments.range(self.segment_index(offset)..);
        let found = later.find(|segment| segment.summary.max_timestamp >= target);
        found.map(|segment| segment.base())
    }
}

impl Log {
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
            let records = self
                .read(offset, SEARCH_READ_SIZE, true, Bound::HighWatermark)
                .await?;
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
            let records = self
                .read(offset, SEARCH_READ_SIZE, true, Bound::HighWatermark)
                .await?;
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

    /// An offset below which the segment at `base` has no record as late as `target`.
    async fn skip_by_time_index(&self, base: Offset, target: Timestamp) -> Option<Offset> {
        let _files = self.share_files().await.ok()?;
        let end = self.high_watermark();
        let is_before = |entry: TimeEntry| entry.timestamp < target && entry.offset < end;
        if let Ok(Found { entry, .. }) = self.search_index(base, is_before).await.transpose()? {
            let header = self.header_reaching(base, entry.offset).await.ok()?;
            let found = header.map(|it| (it.last_offset(), it.max_timestamp()));
            if found == Some((entry.offset, entry.timestamp)) {
                return Some(entry.offset.after(1));
            }
        }
        self.reindex(base).await;
        None
    }

    /// The header of the first batch that reaches `offset`, without reading its records.
    async fn header_reaching(
        &self,
        base: Offset,
        offset: Offset,
    ) -> Result<Option<Header>, ReadError> {
        {
            let state = self.state.borrow();
            let segment = state.segment(base);
            if let Some(position) = segment.find_cached(offset) {
                return Ok((position < segment.size()).then(|| segment.cached_header(position)));
            }
        }
        let mut found = None;
        let take_first = |header: &Header| {
            found = Some(*header);
            false
        };
        self.scan(base, offset..offset.after(1), take_first).await?;
        Ok(found)
    }
}

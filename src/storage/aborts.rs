//! Which transactions in a range of offsets were aborted, for `read_committed` and compaction.
//!
//! Each segment lists those whose markers it holds, in Kafka's `.txnindex` format. Like the
//! other indexes, the file is never on the acknowledgement path: a checkpoint writes it, and
//! replay adds the rest. Unlike them it must be whole, so it is checked against the
//! checkpoint's checksum when a run first needs it, and rebuilt from the log if it differs.
//!
//! # Limits
//! Memory holds a log's last [`RECENT_MAX`] aborts, for readers near the end, and unwritten ones.

use std::collections::VecDeque;
use std::io;
use std::ops::{ControlFlow, Range};

use bytes::{Buf, BufMut};
use serde::{Deserialize, Serialize};

use super::index::{Entry, Index};
use super::layout::Kind;
use super::log::{Log, State};
use super::read::ReadError;
use crate::model::{Offset, ProducerId, Timestamp};
use crate::producer::{Aborted, Producers};
use crate::record::checksum;

const RECENT_MAX: usize = 128;
const ENTRY_VERSION: i16 = 0;

impl Entry for Aborted {
    const KIND: Kind = Kind::AbortIndex;
    const SIZE: u64 = 34;

    fn encode(self, _: Offset, index: &mut Vec<u8>) {
        index.put_i16(ENTRY_VERSION);
        index.put_i64(self.producer.0);
        for offset in [self.first_offset, self.marker_offset, self.stable_offset] {
            index.put_i64(offset.0);
        }
    }

    fn decode(mut bytes: &[u8], _: Offset) -> Self {
        let _version = bytes.get_i16();
        Self {
            producer: ProducerId(bytes.get_i64()),
            first_offset: Offset(bytes.get_i64()),
            marker_offset: Offset(bytes.get_i64()),
            stable_offset: Offset(bytes.get_i64()),
        }
    }
}

/// What a checkpoint keeps of a segment's aborted transactions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StoredAborts {
    pub size: u64,
    /// The sum of the entries' CRCs.
    checksum: u32,
}

impl StoredAborts {
    pub fn add(&mut self, aborted: Aborted) {
        let mut entry = Vec::with_capacity(Aborted::SIZE as usize);
        aborted.encode(Offset(0), &mut entry);
        self.size += Aborted::SIZE;
        self.checksum = self.checksum.wrapping_add(checksum(&entry));
    }
}

/// One segment's aborted transactions, in the order of their markers.
pub struct AbortIndex {
    pub index: Index,
    stored: StoredAborts,
    /// Whether the file is known to hold what it should.
    verified: bool,
}

impl AbortIndex {
    pub fn restore(stored: StoredAborts) -> Self {
        Self {
            index: Index::stored(stored.size),
            stored,
            verified: stored.size == 0,
        }
    }

    pub fn stored(&self) -> StoredAborts {
        self.stored
    }

    pub fn push(&mut self, aborted: Aborted) {
        self.index.push(aborted, Offset(0), 0);
        self.stored.add(aborted);
    }
}

/// Every aborted transaction of a log whose marker is at `start` or later.
pub struct RecentAborts {
    start: Offset,
    list: VecDeque<Aborted>,
}

impl RecentAborts {
    pub fn starting_at(start: Offset) -> Self {
        let list = VecDeque::new();
        Self { start, list }
    }

    /// The offset from which the log has no marker that aborts a transaction.
    pub fn end(&self) -> Offset {
        let last = self.list.back();
        last.map_or(self.start, |last| last.marker_offset.after(1))
    }

    pub fn covers(&self, offset: Offset) -> bool {
        offset >= self.start
    }

    pub fn push(&mut self, aborted: Aborted) {
        if self.list.len() == RECENT_MAX {
            self.forget_before(self.list[1].marker_offset);
        }
        self.list.push_back(aborted);
    }

    pub fn forget_before(&mut self, offset: Offset) {
        while let Some(first) = self.list.pop_front_if(|first| first.marker_offset < offset) {
            self.start = first.marker_offset.after(1);
        }
    }

    pub fn end_at(&mut self, end: Offset) {
        self.list.retain(|aborted| aborted.marker_offset < end);
        self.start = self.start.min(end);
    }

    /// Those that overlap `offsets`, whose start it must cover.
    pub fn overlapping(&self, offsets: Range<Offset>) -> Vec<Aborted> {
        let mut found = Vec::new();
        let mut later = self.ending_from(offsets.start);
        let _ = later.try_for_each(|aborted| gather(&mut found, aborted, offsets.end));
        found
    }

    fn ending_from(&self, offset: Offset) -> impl Iterator<Item = Aborted> {
        let is_earlier = |aborted: &Aborted| aborted.marker_offset < offset;
        let later = self.list.range(self.list.partition_point(is_earlier)..);
        later.copied()
    }
}

/// Takes `aborted` if it begins before `end`, and breaks if no later one can.
fn gather(found: &mut Vec<Aborted>, aborted: Aborted, end: Offset) -> ControlFlow<()> {
    if aborted.first_offset < end {
        found.push(aborted);
    }
    if aborted.stable_offset < end {
        ControlFlow::Continue(())
    } else {
        ControlFlow::Break(())
    }
}

impl State {
    /// The base of the first segment, from that of `offset`, that lists an aborted transaction.
    fn segment_with_aborts(&self, offset: Offset) -> Option<Offset> {
        let mut later = self.segments.range(self.segment_index(offset)..);
        let found = later.find(|segment| segment.aborts.stored.size > 0);
        found.map(|segment| segment.base())
    }
}

/// For all of these, the caller holds [`Log::files`].
impl Log {
    /// The aborted transactions that overlap `offsets`, in the order of their markers.
    pub(super) async fn aborted_in(
        &self,
        offsets: Range<Offset>,
    ) -> Result<Vec<Aborted>, ReadError> {
        let (mut found, mut from) = (Vec::new(), offsets.start);
        loop {
            let base = {
                let state = self.state.borrow();
                if state.recent_aborts.covers(from) {
                    found.extend(state.recent_aborts.overlapping(from..offsets.end));
                    return Ok(found);
                }
                match state.segment_with_aborts(from) {
                    Some(base) => base,
                    None => return Ok(found),
                }
            };
            let index = self.verified_aborts(base).await?;
            let next = self.state.borrow().segment_end(base);
            let (volume, folder) = (&*self.volume, self.path());
            let is_earlier = |aborted: Aborted| aborted.marker_offset < from;
            let earlier = index.search(volume, &folder, base, is_earlier).await?;
            let skipped = earlier.map_or(0, |last| last.count);
            let visit = |aborted| gather(&mut found, aborted, offsets.end);
            if index
                .walk(volume, &folder, base, skipped, visit)
                .await?
                .is_break()
            {
                return Ok(found);
            }
            from = next;
        }
    }

    /// What the segment at `base` lists before `end`.
    pub(super) async fn aborts_before(
        &self,
        base: Offset,
        end: Offset,
    ) -> Result<StoredAborts, ReadError> {
        let index = self.verified_aborts(base).await?;
        self.sum_aborts(&index, base, Some(end)).await
    }

    async fn sum_aborts(
        &self,
        index: &Index,
        base: Offset,
        end: Option<Offset>,
    ) -> Result<StoredAborts, ReadError> {
        let mut sum = StoredAborts::default();
        let visit = |aborted: Aborted| {
            if end.is_some_and(|end| aborted.marker_offset >= end) {
                return ControlFlow::Break(());
            }
            sum.add(aborted);
            ControlFlow::Continue(())
        };
        let _ = index
            .walk(&self.volume, &self.path(), base, 0, visit)
            .await?;
        Ok(sum)
    }

    pub(super) async fn verified_aborts(&self, base: Offset) -> Result<Index, ReadError> {
        let (index, stored, verified) = {
            let state = self.state.borrow();
            let aborts = &state.segment(base).aborts;
            (aborts.index.clone(), aborts.stored, aborts.verified)
        };
        if verified {
            return Ok(index);
        }
        if self.sum_aborts(&index, base, None).await.ok() != Some(stored) {
            self.rebuild_aborts(base).await?;
        }
        let state = &mut *self.state.borrow_mut();
        let aborts = &mut state.segment_mut(base).aborts;
        aborts.verified = true;
        Ok(aborts.index.clone())
    }

    /// A transaction may begin anywhere before its marker, so this reads from the log's start.
    async fn rebuild_aborts(&self, base: Offset) -> Result<(), ReadError> {
        let read_end = self.state.borrow().segment_end(base);
        let mut rebuilt = AbortIndex::restore(StoredAborts::default());
        let mut producers = Producers::default();
        self.for_each_batch(self.start_offset()..read_end, |batch| {
            let (header, next) = (&batch.header, batch.header.next_offset());
            let aborted = producers.record(header, &batch.body, Timestamp::NONE);
            producers.advance(next, next);
            if let Some(aborted) = aborted.filter(|_| header.base_offset() >= base) {
                rebuilt.push(aborted);
            }
        })
        .await?;

        let mut folder = self.folder.lock().await;
        let path = self.path().join(Kind::AbortIndex.file_name(base));
        {
            let state = &mut *self.state.borrow_mut();
            let end = state.segment_end(base);
            // Another reader may have rebuilt it meanwhile.
            if state.segment(base).aborts.verified {
                return Ok(());
            }
            if end > read_end && !state.recent_aborts.covers(read_end) {
                let cause = format!("{path:?} outgrew its rebuilding");
                return Err(io::Error::other(cause).into());
            }
            let appended = state.recent_aborts.ending_from(read_end);
            (appended.take_while(|aborted| aborted.marker_offset < end))
                .for_each(|aborted| rebuilt.push(aborted));
            state.segment_mut(base).aborts = rebuilt;
        }
        tracing::warn!("rebuilt the missing or damaged {path:?}");
        folder.unsynced.insert(self.path());
        let replaced = self.replace_index_file(base, Kind::AbortIndex, &mut folder);
        Ok(replaced.await?)
    }
}

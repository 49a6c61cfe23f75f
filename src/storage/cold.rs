//! Reads batches that are no longer in the tail pages, by large direct reads.
//!
//! A read leaves a stream behind it, filed under the offset where it stopped, with the next
//! bytes already on their way. A consumer that goes on from there needs neither the index
//! nor a wait. Every batch's CRC is checked before it is served.

use std::cell::Cell;
use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::ops::Range;
use std::path::PathBuf;

use super::chain::{BLOCK, Chain, block_ceiling, block_floor};
use super::index::OffsetEntry;
use super::layout::Kind;
use super::log::Log;
use super::read::{Location, ReadError, Records};
use super::recent_reads::RecentReads;
use super::volume::Volume;
use crate::model::{Offset, PartitionId};
use crate::record::{HEADER_SIZE, Header};
use crate::runtime::{Charge, File, Io, Page, Presence};

const READ_SIZE_MIN: u64 = 2 * BLOCK;
/// A commit may wait behind a read, and larger ones are no faster.
const READ_SIZE_MAX: u64 = 256 << 10;
const READ_AHEAD_MAX: u64 = 4 << 20;
/// Rather than scan more than this, a seek spends a read on trying the next index entry.
const SCAN_SIZE_MAX: u64 = 64 << 10;

/// A stream that nobody continues is dropped after this many ticks.
const STREAM_TICKS: u64 = 20;

#[derive(Default)]
pub struct Streams {
    by_offset: BTreeMap<(PartitionId, Offset), Stream>,
    /// What is left of those that reached their segment's end.
    ended: RecentReads,
}

impl Streams {
    pub fn expire(&mut self, tick: u64) {
        (self.by_offset).retain(|_, stream| tick - stream.used_tick < STREAM_TICKS);
        self.ended.expire(tick);
    }

    /// Drops a log's streams, as must be done when its segments are removed or rewritten.
    pub fn forget(&mut self, log: PartitionId) {
        self.by_offset
            .extract_if((log, Offset(0))..=(log, Offset(i64::MAX)), |_, _| true)
            .for_each(drop);
        self.ended.forget(log);
    }
}

struct Stream {
    segment: Offset,
    path: PathBuf,
    /// Where the next batch starts.
    position: u64,
    /// The lowest offset that the next batch may start with. No CRC covers a base offset.
    next_offset: Offset,
    /// Whether it may start with a higher one.
    has_gaps: bool,
    /// How much of the file may be read. A batch may straddle it.
    limit: u64,
    bytes: Chain,
    /// Reads in flight, in order.
    ahead: VecDeque<Read>,
    /// How many times it has been continued.
    uses: u32,
    used_tick: u64,
}

/// How far a read has come.
struct Taken {
    end: u64,
    next_offset: Offset,
}

struct Read {
    start: u64,
    end: u64,
    page: Io<Page>,
    charge: Charge,
}

impl Stream {
    fn new(segment: Offset, path: PathBuf, position: u64, limit: u64, has_gaps: bool) -> Self {
        let bytes = Chain::starting_at(position);
        Self {
            segment,
            path,
            position,
            next_offset: segment,
            has_gaps,
            limit,
            bytes,
            ahead: VecDeque::new(),
            uses: 0,
            used_tick: 0,
        }
    }

    fn requested(&self) -> u64 {
        self.ahead.back().map_or(self.bytes.end(), |read| read.end)
    }

    /// Starts reads that reach `end`, or the limit.
    fn request(&mut self, file: &dyn File, end: u64, volume: &Volume) {
        while self.requested() < end.min(self.limit) {
            let start = block_floor(self.requested());
            // A response pins whole pages, so a small budget takes small ones.
            let size = (end - start)
                .min(volume.cold.limit() as u64 / 32)
                .next_power_of_two()
                .clamp(READ_SIZE_MIN, READ_SIZE_MAX);
            let end = self.limit.min(start + size);
            let len = (block_ceiling(end) - start) as usize;
            let page = volume.pages.take(len);
            let charge = volume.cold.charge(page.capacity());
            self.ahead.push_back(Read {
                start,
                end,
                page: file.read(start, page, len),
                charge,
            });
        }
    }

    /// Whether the bytes up to `end` are within the limit, and so are now in memory.
    async fn fill(
        &mut self,
        file: &dyn File,
        end: u64,
        volume: &Volume,
    ) -> Result<bool, ReadError> {
        if end > self.limit {
            return Ok(false);
        }
        self.request(file, end, volume);
        while self.bytes.end() < end {
            let read = self.ahead.pop_front().expect("a read reaches the end");
            let page = read.page.await?;
            let reached = read.end.min(read.start + page.len() as u64);
            if reached < read.end {
                // The file is too short. The batches that it still has are sound.
                self.ahead.clear();
                if reached < end {
                    return Err(self.damaged());
                }
            }
            self.bytes.attach(read.start, page, reached, read.charge);
        }
        Ok(true)
    }

    /// The header at the stream's position, unless that is at the limit.
    async fn peek(
        &mut self,
        file: &dyn File,
        volume: &Volume,
    ) -> Result<Option<Header>, ReadError> {
        if !self
            .fill(file, self.position + HEADER_SIZE as u64, volume)
            .await?
        {
            return Ok(None);
        }
        match self.bytes.header_at(self.position) {
            Ok(header) if header.base_offset() == self.next_offset => Ok(Some(header)),
            Ok(header) if self.has_gaps && header.base_offset() > self.next_offset => {
                Ok(Some(header))
            }
            _ => Err(self.damaged()),
        }
    }

    /// Checks the batch at the stream's position and moves past it, unless it is cut off.
    async fn pass(
        &mut self,
        header: &Header,
        file: &dyn File,
        volume: &Volume,
    ) -> Result<bool, ReadError> {
        let end = self.position + header.size() as u64;
        if !self.fill(file, end, volume).await? {
            return Ok(false);
        }
        if !header.verifies(self.bytes.pieces(self.position + HEADER_SIZE as u64..end)) {
            return Err(self.damaged());
        }
        (self.position, self.next_offset) = (end, header.next_offset());
        Ok(true)
    }

    /// Moves to the batch that an index entry names, unless the entry is wrong or the batch
    /// starts after `offset`.
    async fn jump(
        &mut self,
        entry: OffsetEntry,
        offset: Offset,
        file: &dyn File,
        volume: &Volume,
    ) -> bool {
        let path = self.path.clone();
        let mut there = Self::new(self.segment, path, entry.position, self.limit, true);
        let header = there.peek(file, volume).await.ok().flatten();
        // The first batch is never indexed, so a position of zero is a hole in the file.
        let is_right = |it: &Header| entry.position > 0 && it.last_offset() == entry.last_offset;
        let Some(header) = header.filter(|it| is_right(it) && it.base_offset() <= offset) else {
            return false;
        };
        (there.next_offset, there.has_gaps) = (header.base_offset(), self.has_gaps);
        *self = there;
        true
    }

    /// Reads nothing from the offset `end` on, which may be damaged.
    async fn skip_while(
        &mut self,
        end: Offset,
        mut is_skipped: impl FnMut(&Header) -> bool,
        file: &dyn File,
        volume: &Volume,
    ) -> Result<(), ReadError> {
        let began = self.position;
        while self.next_offset < end
            && let Some(header) = self.peek(file, volume).await?.filter(&mut is_skipped)
        {
            // The longer a scan has run, the larger its reads.
            let ahead = (self.position - began).min(READ_AHEAD_MAX);
            self.request(file, self.position + ahead, volume);
            if !self.pass(&header, file, volume).await? {
                break;
            }
            self.bytes.release_before(self.position);
        }
        Ok(())
    }

    fn damaged(&self) -> ReadError {
        ReadError::Damaged {
            path: self.path.clone(),
            position: self.position,
        }
    }
}

impl Log {
    /// The first batches within `offsets`, and the offset after them. `None` if the first
    /// offset's segment has no batch at or after it. The caller holds [`Log::files`].
    pub(super) async fn read_cold(
        &self,
        offsets: Range<Offset>,
        max_bytes: u64,
        at_least_one: bool,
    ) -> Result<Option<(Records, Offset)>, ReadError> {
        let (volume, offset) = (&*self.volume, offsets.start);
        volume.activity.raise();
        let end = {
            let state = self.state.borrow();
            let segment = state.segment(offset);
            Location {
                segment: segment.base(),
                position: segment.readable(),
            }
        };
        // Its file may be yet to be made.
        if end.position == 0 {
            return Ok(None);
        }
        let recent = volume.streams.borrow().ended.get(self.id, offset, end);
        let fits = |(records, next): &(Records, Offset)| {
            records.size as u64 <= max_bytes && *next <= offsets.end
        };
        if let Some(read) = recent.filter(fits) {
            return Ok(Some(read));
        }
        let read = self.read_file(offsets, end, max_bytes, at_least_one).await;
        read.map_err(|error| self.note_failure(end.segment, error))
    }

    /// `end` is how far the segment may be read.
    async fn read_file(
        &self,
        offsets: Range<Offset>,
        end: Location,
        max_bytes: u64,
        at_least_one: bool,
    ) -> Result<Option<(Records, Offset)>, ReadError> {
        let (volume, offset) = (&*self.volume, offsets.start);
        let (base, limit) = (end.segment, end.position);
        let path = self.path().join(Kind::Log.file_name(base));
        let file = &*volume.open(&path, Presence::Required).await?;
        let continued = volume
            .streams
            .borrow_mut()
            .by_offset
            .remove(&(self.id, offset));
        let mut stream = match continued.filter(|stream| stream.segment == base) {
            Some(stream) => Stream {
                limit: limit.max(stream.limit),
                has_gaps: self.has_gaps(),
                uses: stream.uses + 1,
                ..stream
            },
            None => {
                let stream = Stream::new(base, path, 0, limit, self.has_gaps());
                self.seek(file, stream, offset).await?
            }
        };
        let start = stream.position;
        if start >= stream.limit {
            return Ok(None);
        }

        stream.request(file, start + max_bytes, volume);
        let fits = |header: &Header, position: u64| {
            let within = position + header.size() as u64 <= start + max_bytes;
            header.last_offset() < offsets.end && (within || (position == start && at_least_one))
        };
        let mut taken = Taken {
            end: start,
            next_offset: offset,
        };
        let outcome = self.take_while(&mut stream, file, fits, &mut taken).await;
        let records = Records {
            slices: stream.bytes.slices(start..taken.end).collect(),
            size: (taken.end - start) as usize,
            span: (taken.next_offset.0 - offset.0) as usize,
            location: Some(Location {
                segment: base,
                position: start,
            }),
            aborted: Vec::new(),
        };
        match outcome {
            Ok(()) if taken.end == limit => {
                let ended = &mut volume.streams.borrow_mut().ended;
                ended.keep(self.id, offset, &records, volume);
            }
            Ok(()) => self.leave(stream, file, taken.next_offset, max_bytes),
            // The batches before a damaged one are served. The next read then fails.
            Err(ReadError::Damaged { .. }) if records.size > 0 => {}
            Err(error) => return Err(error),
        }
        Ok(Some((records, taken.next_offset)))
    }

    /// Checks the batches that `fit`, and moves `taken` past those that are sound. One that
    /// follows a gap is sound only once the next header shows that its offsets were not raised.
    async fn take_while(
        &self,
        stream: &mut Stream,
        file: &dyn File,
        fits: impl Fn(&Header, u64) -> bool,
        taken: &mut Taken,
    ) -> Result<(), ReadError> {
        let (volume, start) = (&*self.volume, stream.position);
        let mut next_offset = taken.next_offset;
        loop {
            let header = stream.peek(file, volume).await?;
            let end = stream.position;
            *taken = Taken { end, next_offset };
            let Some(header) = header else {
                return Ok(());
            };
            if header.last_offset() < next_offset || !self.is_in_place(&header, stream.segment) {
                return Err(stream.damaged());
            }
            if !fits(&header, end) {
                return Ok(());
            }
            let is_contiguous = header.base_offset() == stream.next_offset;
            match stream.pass(&header, file, volume).await? {
                true => next_offset = header.next_offset(),
                false if end == start => return Err(stream.damaged()),
                false => return Ok(()),
            }
            if is_contiguous {
                (taken.end, taken.next_offset) = (stream.position, next_offset);
            }
        }
    }

    /// Checks what no CRC covers against what the log knows: the offsets and the leader epoch.
    fn is_in_place(&self, header: &Header, segment: Offset) -> bool {
        let state = self.state.borrow();
        let epoch = state.epochs.at(header.last_offset());
        header.next_offset() <= state.segment_end(segment)
            && epoch.is_none_or(|epoch| epoch == header.leader_epoch())
    }

    /// Moves a new stream to the batch that holds `offset`.
    async fn seek(
        &self,
        file: &dyn File,
        mut stream: Stream,
        offset: Offset,
    ) -> Result<Stream, ReadError> {
        let (volume, base) = (&*self.volume, stream.segment);
        if offset > base {
            match self.entries_near(base, offset).await {
                Ok((_, Some(next))) if stream.jump(next, offset, file, volume).await => {}
                Ok((None, _)) => {}
                Ok((Some(last), _)) if stream.jump(last, offset, file, volume).await => {}
                _ => self.reindex(base).await,
            }
        }
        let is_before = |header: &Header| header.last_offset() < offset;
        stream.skip_while(offset, is_before, file, volume).await?;
        Ok(stream)
    }

    /// The last index entry up to `offset`, and the next if a long scan would lie between.
    /// Where batches are large each has an entry, so the next is that of the batch wanted.
    async fn entries_near(
        &self,
        base: Offset,
        offset: Offset,
    ) -> io::Result<(Option<OffsetEntry>, Option<OffsetEntry>)> {
        // The search closes in, so the last entry that it is refused is the next.
        let next = Cell::new(None);
        let is_before = |entry: OffsetEntry| {
            if entry.last_offset > offset {
                next.set(Some(entry));
            }
            entry.last_offset <= offset
        };
        let last = self.search_index(base, is_before).await?.map(|it| it.entry);
        let is_exact = last.is_some_and(|last| last.last_offset == offset);
        let far = last.map_or(0, |last| last.position) + SCAN_SIZE_MAX;
        let next = next.get().filter(|next| !is_exact && next.position > far);
        Ok((last, next))
    }

    /// Shows `visit` the header of each committed batch in a segment's file, from the one that
    /// reaches `offsets` until they end or it says false. Gives the position where that is.
    pub(super) async fn scan(
        &self,
        base: Offset,
        offsets: Range<Offset>,
        visit: impl FnMut(&Header) -> bool,
    ) -> Result<u64, ReadError> {
        let limit = self.state.borrow().segment(base).readable();
        if limit == 0 || offsets.end <= base {
            return Ok(0);
        }
        let (volume, path) = (&*self.volume, self.path().join(Kind::Log.file_name(base)));
        let scan = async {
            let file = &*volume.open(&path, Presence::Required).await?;
            let stream = Stream::new(base, path, 0, limit, self.has_gaps());
            // Boxed, because a seek may rebuild the indexes, which scans.
            let mut stream = Box::pin(self.seek(file, stream, offsets.start)).await?;
            stream.skip_while(offsets.end, visit, file, volume).await?;
            Ok(stream.position)
        };
        scan.await.map_err(|error| self.note_failure(base, error))
    }

    /// Files the stream for the next read, reading ahead as far as the budget allows.
    fn leave(&self, mut stream: Stream, file: &dyn File, next_offset: Offset, max_bytes: u64) {
        let volume = &*self.volume;
        stream.bytes.release_before(stream.position);
        if stream.position >= stream.limit || volume.cold.room() == 0 {
            return;
        }
        let plenty = volume.cold.room() > volume.cold.limit() / 2;
        // One read may be a look-up. A second shows a consumer.
        let reads = u64::from(stream.uses.min(if plenty { 2 } else { 1 }));
        let ahead = (reads * max_bytes)
            .min(READ_AHEAD_MAX)
            .min(volume.cold.room() as u64);
        stream.request(file, stream.position + ahead, volume);
        stream.used_tick = volume.ticks.get();
        volume
            .streams
            .borrow_mut()
            .by_offset
            .insert((self.id, next_offset), stream);
    }
}

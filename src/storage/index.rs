//! Kafka's sparse offset and time indexes.
//!
//! An index only shortens a scan, so it may have gaps: a crash loses the entries that were
//! not yet written, and later ones follow on. Entries wait in memory until they fill a block.

use std::io;
use std::ops::ControlFlow;
use std::path::Path;

use bytes::Buf;

use super::chain::block_floor;
use super::layout::Kind;
use super::log::Log;
use super::volume::Volume;
use crate::model::{Offset, Timestamp};
use crate::runtime::BLOCK_SIZE;

/// A checkpoint writes a partial block once its oldest entry is this far behind in the
/// segment, which bounds the gap that a crash can leave.
const GAP_MAX: u64 = 16 << 20;

/// A search reads this many entries at once.
const ENTRIES_PER_READ: u64 = 2048;

pub trait Entry: Copy {
    const KIND: Kind;
    const SIZE: u64;
    fn encode(self, base: Offset, index: &mut Vec<u8>);
    fn decode(bytes: &[u8], base: Offset) -> Self;
}

/// The batch that ends with `last_offset` starts at `position`.
#[derive(Clone, Copy)]
pub struct OffsetEntry {
    pub last_offset: Offset,
    pub position: u64,
}

/// No record up to `offset` is later than `timestamp`, and the batch of `offset` reaches it.
#[derive(Clone, Copy)]
pub struct TimeEntry {
    pub timestamp: Timestamp,
    pub offset: Offset,
}

impl Entry for OffsetEntry {
    const KIND: Kind = Kind::OffsetIndex;
    const SIZE: u64 = 8;

    fn encode(self, base: Offset, index: &mut Vec<u8>) {
        index.extend(((self.last_offset.0 - base.0) as u32).to_be_bytes());
        index.extend((self.position as u32).to_be_bytes());
    }

    fn decode(mut bytes: &[u8], base: Offset) -> Self {
        Self {
            last_offset: base.after(bytes.get_u32().into()),
            position: bytes.get_u32().into(),
        }
    }
}

impl Entry for TimeEntry {
    const KIND: Kind = Kind::TimeIndex;
    const SIZE: u64 = 12;

    fn encode(self, base: Offset, index: &mut Vec<u8>) {
        index.extend(self.timestamp.0.to_be_bytes());
        index.extend(((self.offset.0 - base.0) as u32).to_be_bytes());
    }

    fn decode(mut bytes: &[u8], base: Offset) -> Self {
        Self {
            timestamp: Timestamp(bytes.get_i64()),
            offset: base.after(bytes.get_u32().into()),
        }
    }
}

/// An entry, and how many the index has up to and including it.
#[derive(Clone, Copy)]
pub struct Found<E> {
    pub entry: E,
    pub count: u64,
}

#[derive(Clone, Default)]
pub struct Index {
    /// How many bytes the file holds. The last entry there may be incomplete.
    pub written: u64,
    pub unwritten: Vec<u8>,
    /// The size of the segment when `unwritten` was last empty or written from.
    waiting_since: u64,
}

impl Index {
    pub fn stored(written: u64) -> Self {
        Self {
            written,
            ..Self::default()
        }
    }

    pub fn size(&self) -> u64 {
        self.written + self.unwritten.len() as u64
    }

    pub fn push(&mut self, entry: impl Entry, base: Offset, segment_size: u64) {
        if self.unwritten.is_empty() {
            self.waiting_since = segment_size;
        }
        entry.encode(base, &mut self.unwritten);
    }

    /// How far a checkpoint should write.
    pub fn due(&self, segment_size: u64) -> u64 {
        if segment_size - self.waiting_since > GAP_MAX {
            self.size()
        } else {
            block_floor(self.size())
        }
    }

    /// How far to write once the log is quiet. Less than a block of entries is not worth a
    /// write, unless the file would end within an entry.
    pub fn due_when_quiet<E: Entry>(&self) -> u64 {
        let can_wait = self.unwritten.len() < BLOCK_SIZE && self.written.is_multiple_of(E::SIZE);
        if can_wait { self.written } else { self.size() }
    }

    pub fn mark_written(&mut self, end: u64) {
        self.unwritten = self.unwritten.split_off((end - self.written) as usize);
        self.written = end;
    }

    /// The last entry that `is_before` accepts. Those that it accepts must come first.
    pub async fn search<E: Entry>(
        &self,
        volume: &Volume,
        folder: &Path,
        base: Offset,
        is_before: impl Fn(E) -> bool,
    ) -> io::Result<Option<Found<E>>> {
        let path = folder.join(E::KIND.file_name(base));
        let (mut low, mut high) = (0, self.size() / E::SIZE);
        let mut found = None;
        while low < high {
            let first = low + (high - low).saturating_sub(ENTRIES_PER_READ) / 2;
            let end = high.min(first + ENTRIES_PER_READ);
            let bytes = self
                .bytes(volume, &path, first * E::SIZE, end * E::SIZE)
                .await?;
            let entries = bytes
                .chunks_exact(E::SIZE as usize)
                .map(|entry| E::decode(entry, base));
            let before = entries
                .take_while(|&entry| is_before(entry))
                .zip(first + 1..)
                .last()
                .map(|(entry, count)| Found { entry, count });
            match before {
                None => high = first,
                Some(last) if last.count == end => (found, low) = (before, end),
                Some(_) => return Ok(before),
            }
        }
        Ok(found)
    }

    /// Shows `visit` the entries after the first `skipped`, until it breaks.
    pub async fn walk<E: Entry>(
        &self,
        volume: &Volume,
        folder: &Path,
        base: Offset,
        skipped: u64,
        mut visit: impl FnMut(E) -> ControlFlow<()>,
    ) -> io::Result<ControlFlow<()>> {
        let path = folder.join(E::KIND.file_name(base));
        let read_size = ENTRIES_PER_READ * E::SIZE;
        for from in (skipped * E::SIZE..self.size()).step_by(read_size as usize) {
            let to = self.size().min(from + read_size);
            let bytes = self.bytes(volume, &path, from, to).await?;
            let mut entries = bytes.chunks_exact(E::SIZE as usize);
            if entries.any(|entry| visit(E::decode(entry, base)).is_break()) {
                return Ok(ControlFlow::Break(()));
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    async fn bytes(&self, volume: &Volume, path: &Path, from: u64, to: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        if from < self.written {
            volume
                .read_into(path, from..to.min(self.written), &mut bytes)
                .await?;
        }
        let in_memory = |position: u64| position.saturating_sub(self.written) as usize;
        bytes.extend(&self.unwritten[in_memory(from)..in_memory(to)]);
        Ok(bytes)
    }
}

impl Log {
    /// Searches one of the indexes of the segment at `base`, as [`Index::search`] does.
    pub(super) async fn search_index<E: Entry>(
        &self,
        base: Offset,
        is_before: impl Fn(E) -> bool,
    ) -> io::Result<Option<Found<E>>> {
        let index = (self.state.borrow_mut().segment_mut(base))
            .index_mut(E::KIND)
            .expect("an entry is of an index")
            .clone();
        index
            .search(&self.volume, &self.path(), base, is_before)
            .await
    }
}

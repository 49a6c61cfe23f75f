//! Which record is the latest of its key, over as much of a log as fits in memory.
//!
//! Besides each key's latest offset it keeps the set of those offsets. So a record inside
//! the mapped range is judged without hashing its key again, and a batch that is wholly
//! replaced or wholly current without being decompressed again.
//!
//! # Limits
//! Memory is taken as keys arrive and stays within the limit, with one exception: the first
//! record is always mapped, even if its key alone is larger.

use std::ops::ControlFlow;

use super::keys::{Full, Keys};
use super::offset_set::OffsetSet;
use crate::model::Offset;
use crate::record::{Batch, BatchError, Header, Record};

/// The keys of the records from some offset up to [`OffsetMap::end`].
pub struct OffsetMap {
    size_max: usize,
    keys: Keys,
    /// The offsets in `keys`. It starts at the first mapped record, once there is one.
    latest: Option<OffsetSet>,
    end: Offset,
    has_tombstones: bool,
}

impl OffsetMap {
    /// An empty map for the records at `start` and after. `size_max` is
    /// `log.cleaner.dedupe.buffer.size`, and `seed` should be unknown to producers.
    pub fn new(start: Offset, size_max: usize, seed: u64) -> Self {
        Self {
            size_max,
            keys: Keys::new(size_max, seed),
            latest: None,
            end: start,
            has_tombstones: false,
        }
    }

    /// The first offset that is not mapped. It can lie inside a batch.
    pub fn end(&self) -> Offset {
        self.end
    }

    /// The bytes of memory held.
    #[cfg(test)]
    pub(super) fn size(&self) -> usize {
        self.keys.size() + self.latest.as_ref().map_or(0, OffsetSet::size)
    }

    /// Maps the log's next batch. Breaks if it did not all fit; add no more then.
    pub fn add(&mut self, batch: &Batch, aborted: bool) -> Result<ControlFlow<()>, BatchError> {
        let mut progress = ControlFlow::Continue(());
        if batch.header.next_offset() <= self.end {
            return Ok(progress);
        }
        if !batch.header.is_control() && !aborted {
            batch.for_each_record(|record| {
                if record.offset >= self.end && self.add_record(&record).is_err() {
                    progress = ControlFlow::Break(());
                }
                progress
            })?;
        }
        if progress.is_continue() {
            self.end = batch.header.next_offset();
        }
        Ok(progress)
    }

    fn add_record(&mut self, record: &Record<'_>) -> Result<(), Full> {
        let size_max = match self.latest {
            Some(_) => self.size_max,
            None => usize::MAX,
        };
        let latest = &mut self.latest;
        let latest = latest.get_or_insert_with(|| OffsetSet::starting_at(record.offset));
        if let Some(key) = record.key {
            let spare = |set: &OffsetSet| size_max.saturating_sub(self.keys.size() + set.size());
            latest.reserve(record.offset, spare(latest))?;
            let spare = spare(latest);
            if let Some(replaced) = self.keys.set(key, record.offset, spare)? {
                latest.remove(replaced);
            }
            latest.insert(record.offset);
            self.has_tombstones |= record.value.is_none();
        }
        self.end = record.offset.after(1);
        Ok(())
    }

    /// Whether a mapped record replaces the one with `key` at `offset`, which is below the end.
    pub(super) fn replaces(&self, key: &[u8], offset: Offset) -> bool {
        match &self.latest {
            Some(latest) if offset >= latest.base() => !latest.contains(offset),
            _ => self.keys.get(key).is_some(),
        }
    }

    /// How many of a batch's records are the latest of their keys, if all of it is mapped.
    pub(super) fn count_latest(&self, header: &Header) -> Option<usize> {
        let latest = self.latest.as_ref()?;
        let offsets = header.base_offset()..header.next_offset();
        let mapped = offsets.start >= latest.base() && offsets.end <= self.end;
        mapped.then(|| latest.count(offsets))
    }

    pub(super) fn has_tombstones(&self) -> bool {
        self.has_tombstones
    }
}

//! The model of one partition: the batches it was given, and how many it has promised to keep.

use super::replication::PendingCut;
use crate::model::{LeaderEpoch, Offset, ProducerId, Timestamp};
use crate::record::Batch;
use crate::storage::Records;

#[derive(Default)]
pub struct History {
    /// With their offsets.
    pub batches: Vec<Batch>,
    /// Where the log ends, unless a batch reaches further.
    pub floor: Offset,
    /// That of the next batch.
    pub epoch: LeaderEpoch,
    /// Everything below this was acknowledged or visible to readers.
    pub promised: Offset,
    /// Everything below this outlasts a power loss, even where commits are not synced.
    pub checkpointed: Offset,
    /// The log must start at or after `deleted`, and at or before `deletable`.
    pub deleted: Offset,
    pub deletable: Offset,
    /// Tombstones and markers from here on must stay, and have no delete horizon.
    pub uncleanable: Option<Offset>,
    /// As it was when the process ended.
    pub high_watermark: Offset,
    pub cut: Option<PendingCut>,
    /// Counts the cuts, so that work which overlaps one promises nothing.
    pub cuts: usize,
    /// Whether the log may have forgotten producers whose batches were deleted or compacted.
    pub forgetful: bool,
}

impl History {
    pub fn end(&self) -> Offset {
        let last = self.batches.last();
        last.map_or(self.floor, |batch| {
            batch.header.next_offset().max(self.floor)
        })
    }

    /// Where the log would start if nothing had been deleted.
    pub fn first_base(&self) -> Offset {
        let first = self.batches.first();
        first.map_or(self.floor, |batch| batch.header.base_offset())
    }

    pub fn push(&mut self, mut batch: Batch) {
        batch.header.place(self.end(), self.epoch);
        self.batches.push(batch);
    }

    /// The batches that end at or before `offset`.
    pub fn before(&self, offset: Offset) -> &[Batch] {
        &self.batches[..self.batches.len() - self.from(offset).len()]
    }

    /// The first batch from `offset` on, if it ends at or before `end`.
    pub fn first_within(&self, offset: Offset, end: Offset) -> Option<&Batch> {
        let first = self.from(offset).first();
        first.filter(|batch| batch.header.last_offset() < end)
    }

    /// The batches from the one that holds `offset`.
    pub fn from(&self, offset: Offset) -> &[Batch] {
        let is_before = |batch: &Batch| batch.header.last_offset() < offset;
        &self.batches[self.batches.partition_point(is_before)..]
    }

    /// A producer's batches, newest first.
    pub fn sent_by(&self, producer: ProducerId) -> impl Iterator<Item = &Batch> {
        let is_own = move |batch: &&Batch| {
            let stamp = batch.header.producer();
            stamp.is_some_and(|stamp| stamp.id == producer)
        };
        self.batches.iter().rev().filter(is_own)
    }

    /// No part of a batch is searched while `end` lies within it.
    pub fn find_time(&self, target: Timestamp, end: Offset) -> Option<(Offset, Timestamp)> {
        let search = |batch: &Batch| batch.first_at_or_after(target, Offset(0)).unwrap();
        self.before(end).iter().find_map(search)
    }

    /// Takes the end that recovery found, which may drop only whole batches, never promised.
    pub fn recover_to(&mut self, end: Offset) {
        let promised = self.promised;
        assert!(end >= promised, "lost offsets {end} to {promised}");
        self.batches.truncate(self.before(end).len());
        assert_eq!(self.end(), end, "recovery invented or split a batch");
        (self.promised, self.checkpointed) = (end, end);
    }

    /// Checks what a read at `offset` gave, and returns the offset after it.
    pub fn check_read(&self, offset: Offset, records: &Records) -> Offset {
        let bytes = records.to_bytes();
        assert_eq!(bytes.len(), records.size);
        self.check_bytes(offset, &bytes)
    }

    /// Checks that `bytes` are whole batches from `offset`, and returns the offset after them.
    pub fn check_bytes(&self, mut offset: Offset, mut bytes: &[u8]) -> Offset {
        let mut expected = self.from(offset).iter();
        while !bytes.is_empty() {
            let batch = expected.next().expect("bytes follow the last batch");
            let found = bytes.split_off(..batch.header.size());
            assert!(
                found == Some(&batch.to_bytes()),
                "the batch at offset {offset} is not the one appended"
            );
            offset = batch.header.next_offset();
        }
        offset
    }
}

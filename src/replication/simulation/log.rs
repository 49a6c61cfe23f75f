//! One replica's records, and how much of them survives a loss of power.

use std::ops::RangeInclusive;

use crate::model::{LeaderEpoch, Offset};
use crate::replication::{Ends, EpochEnd};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    pub epoch: LeaderEpoch,
    pub value: u64,
}

#[derive(Default)]
pub struct Log {
    entries: Vec<Entry>,
    /// How many count as synced. Without `corelog.sync` that is more than are `durable`.
    synced: usize,
    durable: usize,
    high_watermark: usize,
    checkpointed_high_watermark: usize,
}

fn offset(count: usize) -> Offset {
    Offset(count as i64)
}

impl Log {
    pub fn ends(&self) -> Ends {
        Ends {
            high_watermark: offset(self.high_watermark),
            end: offset(self.entries.len()),
        }
    }

    pub fn read(&self, from: Offset) -> &[Entry] {
        &self.entries[from.0 as usize..]
    }

    pub fn synced(&self) -> &[Entry] {
        &self.entries[..self.synced]
    }

    pub fn committed(&self) -> &[Entry] {
        &self.entries[..self.high_watermark]
    }

    pub fn is_synced(&self) -> bool {
        self.synced == self.entries.len()
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        self.entries == other.entries && self.high_watermark == other.high_watermark
    }

    pub fn latest_epoch(&self) -> Option<LeaderEpoch> {
        self.entries.last().map(|entry| entry.epoch)
    }

    pub fn end_of_epoch(&self, epoch: LeaderEpoch) -> EpochEnd {
        let end = self.entries.partition_point(|entry| entry.epoch <= epoch);
        let found = self.entries[..end].last();
        (found.map_or(epoch, |entry| entry.epoch), offset(end))
    }

    pub fn append(&mut self, entries: &[Entry]) {
        self.entries.extend(entries);
    }

    pub fn sync(&mut self, flush: bool) {
        self.synced = self.entries.len();
        if flush {
            self.durable = self.synced;
        }
    }

    pub fn checkpoint(&mut self) {
        self.durable = self.synced;
        self.checkpointed_high_watermark = self.high_watermark;
    }

    pub fn raise_high_watermark(&mut self, ceiling: Option<Offset>) {
        let bound = ceiling.map_or(self.synced, |it| self.synced.min(it.0 as usize));
        self.high_watermark = self.high_watermark.max(bound);
    }

    pub fn truncate(&mut self, end: Offset) {
        self.entries.truncate(end.0 as usize);
        for mark in [
            &mut self.synced,
            &mut self.durable,
            &mut self.high_watermark,
            &mut self.checkpointed_high_watermark,
        ] {
            *mark = self.entries.len().min(*mark);
        }
    }

    /// `survivors` chooses how many of the entries reached the device.
    pub fn cut_power(&mut self, survivors: impl FnOnce(RangeInclusive<usize>) -> usize) {
        self.truncate(offset(survivors(self.durable..=self.entries.len())));
        self.sync(true);
        self.high_watermark = self.checkpointed_high_watermark;
    }
}

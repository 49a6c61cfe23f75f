//! Keeps small reads from the disk for a while, because each costs far more than its bytes.
//!
//! A request that names thousands of quiet partitions would otherwise wait for the disk in each,
//! every time. Only reads that reached the end of their segment are kept, packed into pages.
//!
//! # Limits
//! They take up to a quarter of the budget for reading ahead. All are dropped together, when that
//! is full or the oldest is [`AGE_TICKS_MAX`] old.

use std::collections::BTreeMap;

use super::read::{Location, Records};
use super::volume::Volume;
use crate::model::{Offset, PartitionId};
use crate::runtime::{Charge, Page, PageSlice};

const READ_SIZE_MAX: usize = 8 << 10;
const PAGE_SIZE: usize = 2 * READ_SIZE_MAX;
const AGE_TICKS_MAX: u64 = 120;

/// With its part of a half-filled node of the map.
const ENTRY_SIZE: usize = 2 * size_of::<((PartitionId, Offset), Read)>();

#[derive(Default)]
pub struct RecentReads {
    by_offset: BTreeMap<(PartitionId, Offset), Read>,
    page: Option<Page>,
    charges: Vec<Charge>,
    size: usize,
    first_tick: u64,
}

struct Read {
    batches: PageSlice,
    location: Location,
    next_offset: Offset,
}

impl RecentReads {
    /// The batches from `offset` on and the offset after them, if they still reach `end`.
    pub fn get(
        &self,
        log: PartitionId,
        offset: Offset,
        end: Location,
    ) -> Option<(Records, Offset)> {
        let read = self.by_offset.get(&(log, offset))?;
        let Location { segment, position } = read.location;
        let size = read.batches.len();
        let records = || Records {
            slices: [read.batches.clone()].into_iter().collect(),
            size,
            span: (read.next_offset.0 - offset.0) as usize,
            location: Some(read.location),
            aborted: Vec::new(),
        };
        let is_current = (segment, position + size as u64) == (end.segment, end.position);
        is_current.then(|| (records(), read.next_offset))
    }

    /// `records` were read from `offset` to the end of their segment.
    pub fn keep(&mut self, log: PartitionId, offset: Offset, records: &Records, volume: &Volume) {
        let (Some(location), 1..=READ_SIZE_MAX) = (records.location, records.size) else {
            return;
        };
        let size_max = volume.cold.limit() / 4;
        if size_max < PAGE_SIZE {
            return;
        }
        if self.size >= size_max || self.size == 0 {
            *self = Self::default();
            self.first_tick = volume.ticks.get();
        }
        self.page.take_if(|page| page.room() < records.size);
        let size = ENTRY_SIZE + self.page.as_ref().map_or(PAGE_SIZE, |_| 0);
        self.charges.push(volume.cold.charge(size));
        self.size += size;

        let page = (self.page).get_or_insert_with(|| volume.pages.take(PAGE_SIZE));
        let start = page.len();
        records.slices.iter().for_each(|slice| page.push(slice));
        let read = Read {
            batches: page.slice(start..page.len()),
            location,
            next_offset: offset.after(records.span as i64),
        };
        self.by_offset.insert((log, offset), read);
    }

    pub fn expire(&mut self, tick: u64) {
        if tick - self.first_tick >= AGE_TICKS_MAX {
            *self = Self::default();
        }
    }

    pub fn forget(&mut self, log: PartitionId) {
        let offsets = (log, Offset(0))..=(log, Offset(i64::MAX));
        (self.by_offset.extract_if(offsets, |_, _| true)).for_each(drop);
    }
}

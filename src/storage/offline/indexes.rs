//! Checks a segment's indexes against its batches and its checkpoint.
//!
//! An offset or time index may lack entries, but each one that it has must name a batch.

use std::collections::VecDeque;
use std::io;

use super::contents::StoredLog;
use super::read;
use crate::model::Offset;
use crate::producer::Aborted;
use crate::record::Header;
use crate::storage::aborts::StoredAborts;
use crate::storage::index::{Entry, OffsetEntry, TimeEntry};
use crate::storage::layout::Kind;

/// The entries that no batch has matched yet. `None` for a file that is missing or short.
pub struct IndexCheck {
    offsets: Option<VecDeque<OffsetEntry>>,
    times: Option<VecDeque<TimeEntry>>,
}

impl IndexCheck {
    /// `None` if the checkpoint promises no index.
    pub fn begin(log: &StoredLog, base: Offset) -> io::Result<Option<Self>> {
        let Some(stored) = log.segments[&base].stored.filter(|it| it.summary.size > 0) else {
            return Ok(None);
        };
        Ok(Some(Self {
            offsets: entries(log, base, stored.offset_index_size)?.map(VecDeque::from),
            times: entries(log, base, stored.time_index_size)?.map(VecDeque::from),
        }))
    }

    pub fn see(&mut self, position: u64, header: &Header) {
        let offset = header.last_offset();
        if let Some(entries) = &mut self.offsets {
            entries.pop_front_if(|it| (it.last_offset, it.position) == (offset, position));
        }
        // After a crash, the greatest time may have been entered twice.
        let is_seen =
            |it: &mut TimeEntry| (it.offset, it.timestamp) == (offset, header.max_timestamp());
        while self
            .times
            .as_mut()
            .and_then(|it| it.pop_front_if(is_seen))
            .is_some()
        {}
    }

    pub fn failures(self) -> impl Iterator<Item = Kind> {
        let offsets = self.offsets.is_none_or(|left| !left.is_empty());
        let times = self.times.is_none_or(|left| !left.is_empty());
        let failures = [
            offsets.then_some(Kind::OffsetIndex),
            times.then_some(Kind::TimeIndex),
        ];
        failures.into_iter().flatten()
    }
}

/// The aborted transactions that the checkpoint covers, unless their file is damaged.
pub fn stored_aborts(log: &StoredLog, base: Offset) -> io::Result<Option<Vec<Aborted>>> {
    let stored = log.segments[&base].stored.map(|it| it.aborts);
    let Some(stored) = stored.filter(|it| it.size > 0) else {
        return Ok(Some(Vec::new()));
    };
    let is_whole = |aborts: &Vec<Aborted>| {
        let mut sum = StoredAborts::default();
        aborts.iter().for_each(|&aborted| sum.add(aborted));
        sum == stored
    };
    Ok(entries(log, base, stored.size)?.filter(is_whole))
}

fn entries<E: Entry>(log: &StoredLog, base: Offset, size: u64) -> io::Result<Option<Vec<E>>> {
    let bytes = read(&log.path(base, E::KIND))?;
    let bytes = bytes.as_ref().and_then(|bytes| bytes.get(..size as usize));
    let entries = bytes.map(|bytes| bytes.chunks_exact(E::SIZE as usize));
    Ok(entries.map(|entries| entries.map(|entry| E::decode(entry, base)).collect()))
}

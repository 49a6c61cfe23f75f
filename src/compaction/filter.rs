//! Decides what a pass leaves of each batch.
//!
//! Tombstones go in two steps, as in Kafka. The first pass that keeps one stamps its batch
//! with a delete horizon, `delete.retention.ms` ahead. A pass from that time on drops it. So
//! does a marker go, once its transaction has no batch left. Unlike in Kafka, neither step is
//! taken before every replica has the batch, or one that was away would never learn of it.

use std::collections::HashSet;

use super::OffsetMap;
use crate::model::{Offset, ProducerId, Timestamp};
use crate::record::{Batch, BatchError, Fate, Header, Record};

/// What a pass must keep besides the latest record of each key.
#[derive(Clone, Debug)]
pub struct Retention {
    pub now: Timestamp,
    /// `delete.retention.ms`.
    pub tombstone_ms: i64,
    /// The base offsets of the batches that stay even when empty, because a replica learns from
    /// their headers: a producer's sequence number, or where a leader epoch begins.
    pub landmarks: HashSet<Offset>,
    /// Some replica may lack the batches from here on.
    pub cleaning_bound: Option<Offset>,
}

/// One pass over a log, from its start to at least the map's end.
pub struct Filter {
    map: OffsetMap,
    retention: Retention,
    tombstones_due: Option<Timestamp>,
    held_end: Option<Offset>,
    /// The producers with a transactional batch that stays, until their next markers.
    awaiting_markers: HashSet<ProducerId>,
}

impl Filter {
    pub fn new(map: OffsetMap, retention: Retention) -> Self {
        Self {
            map,
            retention,
            tombstones_due: None,
            held_end: None,
            awaiting_markers: HashSet::new(),
        }
    }

    /// What is left of `batch`, if anything. One that loses nothing is not compressed again.
    ///
    /// The last mapped batch stays even when empty. It may be the log's last, and without
    /// it a consumer's position would never reach the end.
    pub fn apply(&mut self, batch: Batch, aborted: bool) -> Result<Option<Batch>, BatchError> {
        let header = batch.header;
        if header.base_offset() >= self.map.end() {
            return Ok(Some(batch));
        }
        let needed = header.next_offset() >= self.map.end()
            || self.retention.landmarks.contains(&header.base_offset());
        let transactor = header.producer().filter(|_| header.is_transactional());
        let rewritten = if header.is_control() {
            let awaited = transactor.is_some_and(|stamp| self.awaiting_markers.remove(&stamp.id));
            if awaited || needed {
                return Ok(Some(batch));
            }
            batch.rewrite(|_| self.expiry(&header))?
        } else if aborted || self.map.count_latest(&header) == Some(0) {
            if !needed {
                return Ok(None);
            }
            Some(batch.emptied())
        } else {
            self.thinned(&batch)?
        };
        let left = rewritten.unwrap_or(batch);
        let stays = needed || left.header.record_count() > 0;
        if let Some(stamp) = transactor.filter(|_| stays && !header.is_control()) {
            self.awaiting_markers.insert(stamp.id);
        }
        Ok(stays.then_some(left))
    }

    /// When another pass could first drop a tombstone or marker that this one has kept.
    pub fn tombstones_due(&self) -> Option<Timestamp> {
        self.tombstones_due
    }

    /// The end of the last batch whose tombstone or marker waits for the cleaning bound.
    pub fn held_end(&self) -> Option<Offset> {
        self.held_end
    }

    /// The batch with only its records that stay, if that changes it.
    fn thinned(&mut self, batch: &Batch) -> Result<Option<Batch>, BatchError> {
        let header = &batch.header;
        let all = header.record_count() as usize;
        if !self.map.has_tombstones() && self.map.count_latest(header) == Some(all) {
            return Ok(None);
        }
        batch.rewrite(|record| self.fate(header, record))
    }

    fn fate(&mut self, header: &Header, record: &Record<'_>) -> Fate {
        if record.offset >= self.map.end() {
            return Fate::Keep;
        }
        // Records without a key date from before the topic was compacted. Kafka drops them too.
        if record
            .key
            .is_none_or(|key| self.map.replaces(key, record.offset))
        {
            return Fate::Drop;
        }
        // A horizon holds for a whole batch, so it waits until the whole batch is mapped.
        if record.value.is_some() || header.next_offset() > self.map.end() {
            return Fate::Keep;
        }
        self.expiry(header)
    }

    /// The fate of a tombstone or marker that has nothing left to hide in this log.
    fn expiry(&mut self, header: &Header) -> Fate {
        let (now, end) = (self.retention.now, header.next_offset());
        if self
            .retention
            .cleaning_bound
            .is_some_and(|bound| end > bound)
        {
            self.held_end = Some(end);
            return Fate::Keep;
        }
        let horizon = match header.delete_horizon() {
            Some(horizon) if now >= horizon => return Fate::Drop,
            Some(horizon) => horizon,
            None => Timestamp(now.0.saturating_add(self.retention.tombstone_ms)),
        };
        self.tombstones_due = Some(self.tombstones_due.map_or(horizon, |due| due.min(horizon)));
        Fate::KeepUntil(horizon)
    }
}

//! Decides what a pass leaves of each batch.
//!
//! Tombstones go in two steps, as in Kafka. The first pass that keeps one stamps its batch
//! with a delete horizon, `delete.retention.ms` ahead. A pass from that time on drops it.

use std::collections::HashSet;

use super::OffsetMap;
use crate::model::{Offset, Timestamp};
use crate::record::{Batch, BatchError, Fate, Header, Record};

/// What a pass must keep besides the latest record of each key.
#[derive(Clone, Debug)]
pub struct Retention {
    pub now: Timestamp,
    /// `delete.retention.ms`.
    pub tombstone_ms: i64,
    /// The base offset of each idempotent producer's latest batch. Such a batch stays even
    /// when empty, so that a replica can learn the producer's sequence number from the log.
    pub latest_batches: HashSet<Offset>,
}

/// One pass over a log, from its start to at least the map's end.
pub struct Filter {
    map: OffsetMap,
    retention: Retention,
    tombstones_due: Option<Timestamp>,
}

impl Filter {
    pub fn new(map: OffsetMap, retention: Retention) -> Self {
        Self {
            map,
            retention,
            tombstones_due: None,
        }
    }

    /// What is left of `batch`, if anything. One that loses nothing is not compressed again.
    ///
    /// The last mapped batch stays even when empty. It may be the log's last, and without
    /// it a consumer's position would never reach the end.
    pub fn apply(&mut self, batch: Batch) -> Result<Option<Batch>, BatchError> {
        let header = batch.header;
        if header.is_control() || header.base_offset() >= self.map.end() {
            return Ok(Some(batch));
        }
        let needed = header.next_offset() >= self.map.end()
            || self
                .retention
                .latest_batches
                .contains(&header.base_offset());
        let all = header.record_count() as usize;
        let left = match self.map.count_latest(&header) {
            Some(0) => return Ok(needed.then(|| batch.emptied())),
            Some(latest) if latest == all && !self.map.has_tombstones() => batch,
            _ => {
                let rewritten = batch.rewrite(|record| self.fate(&header, record))?;
                rewritten.unwrap_or(batch)
            }
        };
        Ok((needed || left.header.record_count() > 0).then_some(left))
    }

    /// When another pass could first drop a tombstone that this one has kept.
    pub fn tombstones_due(&self) -> Option<Timestamp> {
        self.tombstones_due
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
        let now = self.retention.now;
        let horizon = match header.delete_horizon() {
            Some(horizon) if now >= horizon => return Fate::Drop,
            Some(horizon) => horizon,
            None => Timestamp(now.0.saturating_add(self.retention.tombstone_ms)),
        };
        self.tombstones_due = Some(self.tombstones_due.map_or(horizon, |due| due.min(horizon)));
        Fate::KeepUntil(horizon)
    }
}

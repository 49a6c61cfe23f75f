//! All that one partition has ever committed, against which its replicas are judged.
//!
//! Leaders tell it each batch that they append. It learns from a replica's high watermark and
//! epochs which of them were committed, and forgets nothing to retention or compaction.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use crate::model::{LeaderEpoch, Offset, ProducerEpoch, ProducerId};
use crate::partition::Partition;
use crate::record::{Batch, NO_SEQUENCE};
use crate::storage::Log;

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    key: Vec<u8>,
    value: Option<Vec<u8>>,
}

impl Entry {
    /// The value, if it is one that a client sent.
    pub fn number(&self) -> Option<u64> {
        Some(u64::from_be_bytes(self.value.as_deref()?.try_into().ok()?))
    }
}

pub fn entries(batch: &Batch) -> Vec<(Offset, Entry)> {
    let mut entries = Vec::new();
    let read = batch.for_each_record(|record| {
        let (key, value) = (record.key.unwrap().into(), record.value.map(Vec::from));
        entries.push((record.offset, Entry { key, value }));
        ControlFlow::Continue(())
    });
    read.map(|()| entries).unwrap()
}

/// Whether a log has, or once had, the record that `epoch` wrote at `offset`.
pub fn reaches(log: &Log, epoch: LeaderEpoch, offset: Offset) -> bool {
    offset < log.start_offset() || offset < log.end_offset() && log.epoch_at(offset) == Some(epoch)
}

/// What a replica would answer to ListOffsets for the latest offset, and under which epoch.
pub fn latest_offset(replica: &Partition) -> Option<(LeaderEpoch, Offset)> {
    let answers = replica.is_leader() && replica.knows_its_end();
    answers.then(|| (replica.leader_epoch(), replica.high_watermark()))
}

#[derive(Debug, Default, PartialEq)]
pub struct Ledger {
    /// Every batch that a leader appended, by its epoch and base offset.
    pub written: BTreeMap<(LeaderEpoch, Offset), Batch>,
    /// The highest high watermark.
    pub end: Offset,
    /// The records that a `read_committed` consumer was ever to get.
    pub visible: BTreeMap<Offset, Entry>,
    /// How many tombstones replicas were seen to have dropped.
    pub tombstones_dropped: usize,
    /// The highest start.
    start: Offset,
    /// Of the committed batches, by base offset.
    epochs: BTreeMap<Offset, LeaderEpoch>,
    sequences: BTreeMap<(ProducerId, ProducerEpoch, i32), Offset>,
    open: BTreeMap<ProducerId, Vec<(Offset, Entry)>>,
    latest_of_key: BTreeMap<Vec<u8>, Offset>,
    latest_offset: (LeaderEpoch, Offset),
}

impl Ledger {
    pub fn observe(&mut self, replica: &Partition) {
        let (log, high_watermark) = (replica.log(), replica.high_watermark());
        self.start = self.start.max(log.start_offset());
        while self.end < high_watermark {
            let epoch = log.epoch_at(self.end).expect("it is in the log");
            self.commit(&self.written[&(epoch, self.end)].clone());
        }
        assert!(
            self.is_shared_by(log, high_watermark),
            "a replica of {} differs from the committed records before {high_watermark}",
            log.topic()
        );
        if let Some(latest) = latest_offset(replica).filter(|it| it.0 >= self.latest_offset.0) {
            let before = std::mem::replace(&mut self.latest_offset, latest);
            assert!(before.1 <= latest.1, "{before:?} fell to {latest:?}");
        }
    }

    /// Whether a log has all committed batches before `end`. One epoch has one leader, so the
    /// last of them tells.
    pub fn is_shared_by(&self, log: &Log, end: Offset) -> bool {
        let last = self.epochs.range(..end).next_back();
        last.is_none_or(|(&base, &epoch)| {
            reaches(log, epoch, end.after(-1))
                || self.is_gap_in(log, base) && self.is_shared_by(log, base)
        })
    }

    /// A replica that is filled after compaction has dropped an epoch's first batches counts their
    /// offsets to the epoch before, which wrote nothing there.
    fn is_gap_in(&self, log: &Log, offset: Offset) -> bool {
        let wrote_nothing = |epoch| !self.written.contains_key(&(epoch, offset));
        offset < log.end_offset() && log.epoch_at(offset).is_some_and(wrote_nothing)
    }

    /// The committed batch that starts here.
    pub fn batch_at(&self, offset: Offset) -> Option<&Batch> {
        self.written.get(&(*self.epochs.get(&offset)?, offset))
    }

    fn commit(&mut self, batch: &Batch) {
        let (header, offset) = (&batch.header, self.end);
        self.epochs.insert(offset, header.leader_epoch());
        self.end = header.next_offset();
        if let Some(stamp) = header
            .producer()
            .filter(|it| it.first_sequence != NO_SEQUENCE)
        {
            let sequence = (stamp.id, stamp.epoch, stamp.first_sequence);
            let earlier = self.sequences.insert(sequence, offset);
            // As in Kafka, a replica cannot know what was deleted before it came.
            let earlier = earlier.filter(|&earlier| earlier >= self.start);
            assert_eq!(earlier, None, "a batch is repeated at {offset}");
        }
        let shown = match (batch.marker(), header.producer()) {
            (Some(marker), _) => {
                let ended = self.open.remove(&marker.producer);
                ended.filter(|_| marker.commit).unwrap_or_default()
            }
            (None, Some(stamp)) if header.is_transactional() => {
                return self
                    .open
                    .entry(stamp.id)
                    .or_default()
                    .extend(entries(batch));
            }
            (None, _) => entries(batch),
        };
        for (offset, entry) in shown {
            let latest = self.latest_of_key.entry(entry.key.clone()).or_default();
            *latest = offset.max(*latest);
            self.visible.insert(offset, entry);
        }
    }

    /// Judges what a `read_committed` consumer got from a replica's start to at least `end`.
    pub fn check_served(
        &mut self,
        replica: &Partition,
        end: Offset,
        served: &BTreeMap<Offset, Entry>,
    ) {
        let (topic, start) = (replica.log().topic(), replica.start_offset());
        for (offset, entry) in served {
            let visible = self.visible.get(offset);
            assert_eq!(Some(entry), visible, "what {topic} serves at {offset}");
        }
        let owed = self.visible.range(start.min(end)..end);
        for (&offset, entry) in owed.filter(|(offset, _)| !served.contains_key(offset)) {
            let is_replaced = self.latest_of_key[&entry.key] > offset;
            let may_go = replica.is_compacted() && (is_replaced || entry.value.is_none());
            assert!(may_go, "{topic} has lost the record at {offset}");
            if !is_replaced {
                let is_revived = served.values().any(|it| it.key == entry.key);
                assert!(
                    !is_revived,
                    "{topic} has revived the key deleted at {offset}"
                );
                self.tombstones_dropped += 1;
            }
        }
    }
}

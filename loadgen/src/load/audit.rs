//! Finds lost, duplicated and reordered records, at a cost for each batch, not each record.
//!
//! The [`Ledger`] holds acknowledgements against the log's end offsets, so it needs no
//! consumer. A [`Reading`] follows the offsets and each producer's sequence in what is read.
//! Both keep a [`Digest`] of committed records, and the two must agree.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use corelog::model::{Offset, ProducerEpoch, ProducerId};
use corelog::record::{Header, sequence_after};
use rustc_hash::FxHashMap;

use super::tally::Faults;

/// Stands for a set of offsets, in whatever pieces and order they were added.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Digest {
    records: u64,
    /// The sum of `mark(end) - mark(start)` over the pieces. Only pieces that join up without
    /// overlap reduce to the marks of their two ends.
    seams: u64,
}

impl Digest {
    fn of(offsets: Range<Offset>) -> Self {
        let mark = |offset: Offset| fastrand::Rng::with_seed(offset.0 as u64).u64(..);
        Self {
            records: (offsets.end.0 - offsets.start.0) as u64,
            seams: mark(offsets.end).wrapping_sub(mark(offsets.start)),
        }
    }

    pub fn add(&mut self, offsets: Range<Offset>) {
        let piece = Self::of(offsets);
        self.records += piece.records;
        self.seams = self.seams.wrapping_add(piece.seams);
    }
}

/// A [`Digest`] that many threads add to.
#[derive(Default)]
struct SharedDigest {
    records: AtomicU64,
    seams: AtomicU64,
}

impl SharedDigest {
    fn add(&self, digest: Digest) {
        self.records.fetch_add(digest.records, Relaxed);
        self.seams.fetch_add(digest.seams, Relaxed);
    }

    fn get(&self) -> Digest {
        Digest {
            records: self.records.load(Relaxed),
            seams: self.seams.load(Relaxed),
        }
    }
}

#[derive(Default)]
struct Account {
    start: Offset,
    /// With the markers of transactions.
    written: SharedDigest,
    /// Refused, but perhaps stored.
    doubtful: AtomicU64,
    committed: SharedDigest,
}

/// What each partition should hold. Shared by all threads.
pub struct Ledger(Vec<Account>);

impl Ledger {
    /// Starts with the records that are taken to be there.
    pub fn new(stored: impl IntoIterator<Item = Range<Offset>>) -> Self {
        let account = |stored: Range<Offset>| {
            let account = Account {
                start: stored.start,
                ..Account::default()
            };
            account.written.add(Digest::of(stored));
            account
        };
        Self(stored.into_iter().map(account).collect())
    }

    /// Notes a write, and where the broker put it, if it says.
    pub fn note_written(&self, partition: usize, records: u32, base: Option<Offset>) {
        let base = base.unwrap_or_default();
        let written = Digest::of(base..base.after(records.into()));
        self.0[partition].written.add(written);
    }

    /// Notes the end of a transaction, which takes an offset, and what it `committed`.
    pub fn note_marker(&self, partition: usize, committed: Option<Digest>) {
        self.note_written(partition, 1, None);
        let committed = committed.unwrap_or_default();
        self.0[partition].committed.add(committed);
    }

    /// Unknown after a refusal, which leaves it open how far a consumer must read.
    pub fn committed(&self, partition: usize) -> Option<Digest> {
        let account = &self.0[partition];
        (account.doubtful.load(Relaxed) == 0).then(|| account.committed.get())
    }

    pub fn note_refused(&self, partition: usize, records: u32) {
        self.0[partition]
            .doubtful
            .fetch_add(records.into(), Relaxed);
    }

    /// The offsets that must be readable.
    pub fn expected(&self, partition: usize) -> Range<Offset> {
        let account = &self.0[partition];
        account.start..account.start.after(account.written.get().records as i64)
    }

    /// Compares all writes so far with the log's `ends`, while none is in flight.
    pub fn audit(&self, ends: &[Offset], offsets_known: bool) -> Faults {
        let mut faults = Faults::default();
        for (partition, (account, end)) in self.0.iter().zip(ends).enumerate() {
            let surplus = end.0 - self.expected(partition).end.0;
            let doubtful = account.doubtful.load(Relaxed);
            let joins_up = account.written.get() == Digest::of(account.start..*end);
            if surplus < 0 {
                faults.lost += surplus.unsigned_abs();
            } else if surplus > 0 {
                faults.duplicated += surplus.unsigned_abs().saturating_sub(doubtful);
            } else if offsets_known && doubtful == 0 && !joins_up {
                // Some offset was promised twice, so a record is not where it was said to be.
                faults.lost += 1;
            }
        }
        faults
    }
}

/// One consumer's way through one partition.
pub struct Reading {
    position: Offset,
    /// In each producer's latest epoch.
    next_sequences: FxHashMap<ProducerId, (ProducerEpoch, i32)>,
    /// Sequence numbers that were skipped. They are lost unless they come later.
    holes: Vec<(ProducerId, Range<i64>)>,
    skipped_offsets: u64,
    /// The records of transactions that were not hidden.
    shown: Digest,
    faults: Faults,
}

impl Reading {
    pub fn new(position: Offset) -> Self {
        Self {
            position,
            next_sequences: FxHashMap::default(),
            holes: Vec::new(),
            skipped_offsets: 0,
            shown: Digest::default(),
            faults: Faults::default(),
        }
    }

    pub fn position(&self) -> Offset {
        self.position
    }

    /// A batch `is_hidden` if an application would not get its records.
    pub fn read(&mut self, batch: &Header, is_hidden: bool) {
        let records = batch.record_count() as u64;
        if batch.next_offset() <= self.position {
            self.faults.duplicated += records;
            return;
        }
        self.skipped_offsets += (batch.base_offset().0 - self.position.0).max(0) as u64;
        self.position = batch.next_offset();
        if batch.is_transactional() && !is_hidden {
            self.shown.add(batch.base_offset()..batch.next_offset());
        }

        let Some(producer) = batch.producer().filter(|_| !batch.is_control()) else {
            return;
        };
        let first = producer.first_sequence;
        let (epoch, next) =
            (self.next_sequences.entry(producer.id)).or_insert((producer.epoch, first));
        if producer.epoch < *epoch {
            self.faults.reordered += records;
            return;
        }
        if producer.epoch > *epoch {
            (*epoch, *next) = (producer.epoch, first);
        }
        let ahead = sequence_after(first, -*next);
        if ahead < i32::MAX / 2 {
            if ahead > 0 {
                let hole = i64::from(*next)..i64::from(*next) + i64::from(ahead);
                self.holes.push((producer.id, hole));
            }
            *next = sequence_after(producer.last_sequence, 1);
        } else if self.fill_hole(producer.id, first.into(), records as i64) {
            self.faults.reordered += records;
        } else {
            self.faults.duplicated += records;
        }
    }

    fn fill_hole(&mut self, producer: ProducerId, first: i64, records: i64) -> bool {
        let fits = |(id, hole): &(_, Range<i64>)| *id == producer && hole.contains(&first);
        let Some(found) = self.holes.iter().rposition(fits) else {
            return false;
        };
        let (_, hole) = self.holes.swap_remove(found);
        let rests = [hole.start..first, first + records..hole.end];
        let rests = rests.into_iter().filter(|rest| !rest.is_empty());
        self.holes.extend(rests.map(|rest| (producer, rest)));
        true
    }

    /// The faults since the last call. Offsets below `end` that were not reached are lost. If
    /// it is known what was `committed`, exactly that must have been shown.
    pub fn take_faults(
        &mut self,
        end: Offset,
        committed: Option<Digest>,
        allow_gaps: bool,
    ) -> Faults {
        let holes = self.holes.drain(..).map(|(_, hole)| hole.end - hole.start);
        // A missing batch leaves a gap in both offsets and sequences; it counts once.
        let gaps = (holes.sum::<i64>() as u64).max(std::mem::take(&mut self.skipped_offsets));
        let unread = (end.0 - self.position.0).max(0) as u64;
        let mut faults = std::mem::take(&mut self.faults);
        faults.lost = unread + if allow_gaps { 0 } else { gaps };
        if let Some(committed) = committed {
            let shown = std::mem::replace(&mut self.shown, committed);
            faults.uncommitted = shown.records.saturating_sub(committed.records);
            if faults.lost == 0 && faults.uncommitted == 0 && shown != committed && !allow_gaps {
                // As many records, but other ones, hide one at least.
                faults.lost = (committed.records - shown.records).max(1);
            }
        }
        faults
    }
}

#[cfg(test)]
mod tests {
    use corelog::model::{LeaderEpoch, Timestamp};
    use corelog::record::{BatchBuilder, Codec};

    use super::*;

    fn faults(lost: u64, duplicated: u64, reordered: u64) -> Faults {
        Faults {
            lost,
            duplicated,
            reordered,
            ..Faults::default()
        }
    }

    /// Reads batches of two records, given as (offset, sequence), from a log that ends at 6.
    fn read(batches: &[(i64, i32)], allow_gaps: bool) -> Faults {
        let mut builder = BatchBuilder::new(Codec::None);
        builder.push(Timestamp(0), None, None);
        builder.push(Timestamp(0), None, None);
        let batch = builder.finish();
        let mut reading = Reading::new(Offset(0));
        for (offset, sequence) in batches {
            let mut header = batch
                .clone()
                .stamped(ProducerId(1), ProducerEpoch(0), *sequence)
                .header;
            header.place(Offset(*offset), LeaderEpoch(0));
            reading.read(&header, false);
        }
        reading.take_faults(Offset(6), None, allow_gaps)
    }

    #[test]
    fn a_faithful_log_has_no_faults_even_where_sequences_wrap() {
        assert_eq!(read(&[(0, 0), (2, 2), (4, 4)], false), faults(0, 0, 0));
        assert_eq!(
            read(&[(0, i32::MAX - 2), (2, i32::MAX), (4, 1)], false),
            faults(0, 0, 0)
        );
    }

    #[test]
    fn a_missing_batch_is_lost_once_wherever_it_was() {
        assert_eq!(read(&[(0, 0), (4, 4)], false), faults(2, 0, 0));
        assert_eq!(read(&[(0, 0), (2, 4), (4, 6)], false), faults(2, 0, 0));
        assert_eq!(read(&[(0, 0), (2, 2)], false), faults(2, 0, 0));
    }

    #[test]
    fn compaction_may_leave_gaps() {
        assert_eq!(read(&[(0, 0), (4, 4)], true), faults(0, 0, 0));
    }

    #[test]
    fn a_batch_stored_twice_or_served_twice_is_duplicated() {
        assert_eq!(read(&[(0, 0), (2, 0), (4, 2)], false), faults(0, 2, 0));
        assert_eq!(
            read(&[(0, 0), (0, 0), (2, 2), (4, 4)], false),
            faults(0, 2, 0)
        );
    }

    #[test]
    fn a_batch_that_comes_late_is_reordered_and_not_lost() {
        assert_eq!(read(&[(0, 0), (2, 4), (4, 2)], false), faults(0, 0, 2));
    }

    /// Reads three transactions of one record, each in a new epoch. The first two committed.
    fn read_committed(hidden: [bool; 3]) -> Faults {
        let (mut reading, mut committed) = (Reading::new(Offset(0)), Digest::default());
        committed.add(Offset(0)..Offset(2));
        for (number, is_hidden) in (0..).zip(hidden) {
            let mut builder = BatchBuilder::new(Codec::None);
            builder.push(Timestamp(0), None, None);
            let batch = (builder.finish()).transactional(ProducerId(1), ProducerEpoch(number), 0);
            let mut header = batch.header;
            header.place(Offset(number.into()), LeaderEpoch(0));
            reading.read(&header, is_hidden);
        }
        reading.take_faults(Offset(3), Some(committed), false)
    }

    #[test]
    fn exactly_the_committed_records_must_be_shown() {
        assert_eq!(read_committed([false, false, true]), faults(0, 0, 0));
        assert_eq!(read_committed([true, true, true]), faults(2, 0, 0));
        assert_eq!(read_committed([false, true, false]), faults(1, 0, 0));
        assert_eq!(read_committed([false, false, false]).uncommitted, 1);
    }

    /// Acknowledges batches of two records at `bases`, in a log that began at 10.
    fn audit(bases: &[i64], refused: u32, end: i64) -> Faults {
        let ledger = Ledger::new([Offset(10)..Offset(10)]);
        for base in bases {
            ledger.note_written(0, 2, Some(Offset(*base)));
        }
        ledger.note_refused(0, refused);
        ledger.audit(&[Offset(end)], true)
    }

    #[test]
    fn acknowledgements_must_add_up_to_the_log() {
        assert_eq!(audit(&[12, 10, 14], 0, 16), faults(0, 0, 0));
        assert_eq!(audit(&[10, 12, 14], 0, 14), faults(2, 0, 0));
        assert_eq!(audit(&[10, 14], 0, 16), faults(0, 2, 0));
    }

    #[test]
    fn an_offset_acknowledged_twice_is_a_loss() {
        assert_eq!(audit(&[10, 10, 14], 0, 16), faults(1, 0, 0));
    }

    #[test]
    fn a_refused_batch_may_be_stored() {
        assert_eq!(audit(&[10, 14], 2, 16), faults(0, 0, 0));
    }
}

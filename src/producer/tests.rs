//! One partition's producers, without a log.

use super::TransactionVersion::{Classic, V2};
use super::*;
use crate::model::{ErrorCode, LeaderEpoch};
use crate::record::{Batch, BatchBuilder, Codec, NO_SEQUENCE};

const NOW: Timestamp = Timestamp(1_000_000);
/// The records' own time: long before `NOW`.
const CREATED: Timestamp = Timestamp(5);

#[derive(Default)]
struct Log {
    producers: Producers,
    end: Offset,
}

const PRODUCER: ProducerId = ProducerId(7);

fn batch(count: i32) -> Batch {
    let mut builder = BatchBuilder::new(Codec::None);
    (0..count).for_each(|_| builder.push(CREATED, None, None));
    builder.finish()
}

fn marker(epoch: i16, commit: bool) -> Marker {
    Marker {
        producer: PRODUCER,
        epoch: ProducerEpoch(epoch),
        commit,
        coordinator_epoch: 3,
    }
}

/// Each append gives the offset that its sender is told.
impl Log {
    fn send(&mut self, epoch: i16, sequence: i32, count: i32) -> Result<i64, ErrorCode> {
        self.append(batch(count).stamped(PRODUCER, ProducerEpoch(epoch), sequence))
    }

    fn send_transactional(&mut self, epoch: i16, sequence: i32) -> Result<i64, ErrorCode> {
        self.append(batch(1).transactional(PRODUCER, ProducerEpoch(epoch), sequence))
    }

    fn begin(
        &mut self,
        epoch: i16,
        sequence: i32,
        version: TransactionVersion,
    ) -> Result<Option<Guard>, ErrorCode> {
        let guard = (self.producers).begin_verification(
            PRODUCER,
            ProducerEpoch(epoch),
            sequence,
            version,
            NOW,
        );
        guard.map_err(|error| error.code())
    }

    /// Sends a transactional batch that the coordinator vouches for.
    fn transact(
        &mut self,
        epoch: i16,
        sequence: i32,
        version: TransactionVersion,
    ) -> Result<i64, ErrorCode> {
        if let Some(guard) = self.begin(epoch, sequence, version)? {
            assert!(self.producers.confirm_verification(guard));
        }
        self.send_transactional(epoch, sequence)
    }

    fn mark(&mut self, marker: Marker, version: TransactionVersion) -> Result<i64, ErrorCode> {
        let checked = self.producers.check_marker(&marker, version);
        checked.map_err(|error| error.code())?;
        Ok(self.store(marker.to_batch(NOW)))
    }

    fn append(&mut self, batch: Batch) -> Result<i64, ErrorCode> {
        match self.producers.check(&batch.header) {
            Ok(Verdict::New) => Ok(self.store(batch)),
            Ok(Verdict::Duplicate { base_offset, .. }) => Ok(base_offset.0),
            Err(error) => Err(error.code()),
        }
    }

    fn store(&mut self, Batch { mut header, body }: Batch) -> i64 {
        header.place(self.end, LeaderEpoch(0));
        self.producers.record(&header, &body, NOW);
        self.end = header.next_offset();
        header.base_offset().0
    }
}

const INVALID_STATE: Result<i64, ErrorCode> = Err(ErrorCode::InvalidTxnState);
const FENCED: Result<i64, ErrorCode> = Err(ErrorCode::InvalidProducerEpoch);
const OUT_OF_ORDER: Result<i64, ErrorCode> = Err(ErrorCode::OutOfOrderSequenceNumber);

#[test]
fn the_last_five_batches_are_recognised_after_a_restart() {
    let mut log = Log::default();
    for sequence in (0..14).step_by(2) {
        assert_eq!(log.send(0, sequence, 2), Ok(sequence.into()));
    }
    let saved = postcard::to_stdvec(&log.producers).unwrap();
    log.producers = postcard::from_bytes(&saved).unwrap();

    for sequence in (4..14).step_by(2) {
        assert_eq!(log.send(0, sequence, 2), Ok(sequence.into()));
    }
    assert_eq!(log.send(0, 2, 2), OUT_OF_ORDER);
    assert_eq!(log.end, Offset(14));
    assert!(log.producers.latest_batches().eq([Offset(12)]));
}

#[test]
fn a_gap_or_a_partial_overlap_is_out_of_order() {
    let mut log = Log::default();
    log.send(0, 0, 3).unwrap();
    assert_eq!(log.send(0, 4, 1), OUT_OF_ORDER);
    assert_eq!(log.send(0, 0, 2), OUT_OF_ORDER);
    assert_eq!(log.send(0, 1, 2), OUT_OF_ORDER);
    assert_eq!(log.send(0, 3, 1), Ok(3));
}

#[test]
fn a_new_epoch_starts_at_zero_and_fences_the_old() {
    let mut log = Log::default();
    log.send(0, 0, 1).unwrap();
    log.send(0, 1, 1).unwrap();
    assert_eq!(log.send(1, 1, 1), OUT_OF_ORDER);
    assert_eq!(log.send(1, 2, 1), OUT_OF_ORDER);
    assert_eq!(log.send(1, 0, 1), Ok(2));
    assert_eq!(log.send(1, 1, 1), Ok(3));
    assert_eq!(log.send(0, 2, 1), Err(ErrorCode::InvalidProducerEpoch));
}

#[test]
fn sequence_numbers_wrap_between_and_inside_batches() {
    for (first, next) in [(i32::MAX - 2, 0), (i32::MAX, 2)] {
        let mut log = Log::default();
        assert_eq!(log.send(0, first, 3), Ok(0));
        assert_eq!(log.send(0, next, 1), Ok(3));
        assert_eq!(log.send(0, first, 3), Ok(0));
    }
}

#[test]
fn a_producer_expires_by_the_brokers_clock_and_may_then_resume_anywhere() {
    let mut log = Log::default();
    log.send(0, 0, 1).unwrap();
    log.producers.expire(NOW);
    assert_eq!(log.send(0, 0, 1), Ok(0));

    log.producers.expire(Timestamp(NOW.0 + 1));
    assert!(log.producers.is_empty());
    assert_eq!(log.send(0, 40, 1), Ok(1));
}

#[test]
fn a_batch_without_a_producer_leaves_no_state() {
    let mut builder = BatchBuilder::new(Codec::None);
    builder.push(CREATED, None, None);
    let header = builder.finish().header;
    let mut producers = Producers::default();
    producers.record(&header, &[], NOW);
    assert_eq!(producers.check(&header), Ok(Verdict::New));
    assert!(producers.is_empty());
}

#[test]
fn a_batch_opens_a_transaction_only_once_the_coordinator_has_confirmed_it() {
    let mut log = Log::default();
    assert_eq!(log.send_transactional(0, 0), INVALID_STATE);
    let guard = log.begin(0, 0, Classic).unwrap().unwrap();
    assert_eq!(log.send_transactional(0, 0), INVALID_STATE);
    assert!(log.producers.confirm_verification(guard));
    assert_eq!(log.send_transactional(0, 0), Ok(0));

    assert_eq!(log.begin(0, 1, Classic), Ok(None));
    assert!(log.producers.confirm_verification(guard));
    assert_eq!(log.send_transactional(0, 1), Ok(1));
}

#[test]
fn an_abort_that_overtakes_the_coordinators_answer_keeps_the_batch_out() {
    let mut log = Log::default();
    let stale = log.begin(0, 0, Classic).unwrap().unwrap();
    log.mark(marker(0, false), Classic).unwrap();
    let fresh = log.begin(0, 0, Classic).unwrap().unwrap();
    assert!(!log.producers.confirm_verification(stale));
    assert_eq!(log.send_transactional(0, 0), INVALID_STATE);

    assert!(log.producers.confirm_verification(fresh));
    log.mark(marker(0, false), Classic).unwrap();
    assert_eq!(log.send_transactional(0, 0), INVALID_STATE);
    assert_eq!(log.producers.first_unstable(), None);
}

#[test]
fn a_question_that_is_withdrawn_is_forgotten_unless_it_was_confirmed() {
    let mut log = Log::default();
    let refused = log.begin(0, 0, Classic).unwrap().unwrap();
    log.producers.withdraw_verification(refused);
    assert!(!log.producers.confirm_verification(refused));

    let shared = log.begin(0, 0, Classic).unwrap().unwrap();
    assert!(log.producers.confirm_verification(shared));
    log.producers.withdraw_verification(shared);
    assert_eq!(log.send_transactional(0, 0), Ok(0));
}

#[test]
fn a_batch_cannot_overtake_an_earlier_one_that_is_still_being_verified() {
    let mut log = Log::default();
    log.begin(0, 5, Classic).unwrap();
    assert_eq!(log.transact(0, 6, Classic), OUT_OF_ORDER);
    assert_eq!(log.send_transactional(0, 5), Ok(0));
}

#[test]
fn under_version_2_an_unknown_producer_starts_at_zero_unless_it_is_a_coordinator() {
    assert_eq!(Log::default().transact(4, 1, V2), OUT_OF_ORDER);
    let mut log = Log::default();
    assert_eq!(log.transact(4, NO_SEQUENCE, V2), Ok(0));
    assert_eq!(log.transact(4, NO_SEQUENCE, V2), Ok(1));
    assert_eq!(log.transact(3, NO_SEQUENCE, V2), FENCED);
}

#[test]
fn under_version_2_a_marker_may_be_repeated_but_never_ends_the_next_transaction() {
    let mut log = Log::default();
    log.transact(0, 0, V2).unwrap();
    assert_eq!(
        log.transact(1, 0, V2),
        Err(ErrorCode::ConcurrentTransactions)
    );
    assert_eq!(log.mark(marker(1, true), V2), Ok(1));
    assert_eq!(log.send_transactional(0, 1), FENCED);

    let guard = log.begin(1, 0, V2).unwrap().unwrap();
    assert_eq!(log.mark(marker(1, true), V2), Ok(2));
    assert!(log.producers.confirm_verification(guard));
    assert_eq!(log.send_transactional(1, 0), Ok(3));
    assert_eq!(log.mark(marker(1, true), V2), FENCED);
    assert_eq!(
        log.producers.row(PRODUCER).unwrap().transaction_start,
        Some(Offset(3))
    );
}

#[test]
fn a_marker_of_an_older_producer_epoch_or_coordinator_is_refused() {
    let mut log = Log::default();
    log.mark(marker(2, false), Classic).unwrap();
    assert_eq!(log.mark(marker(1, false), Classic), FENCED);
    assert_eq!(log.send(1, 0, 1), FENCED);
    let deposed = Marker {
        coordinator_epoch: 2,
        ..marker(2, false)
    };
    assert_eq!(
        log.mark(deposed, Classic),
        Err(ErrorCode::TransactionCoordinatorFenced)
    );
}

#[test]
fn a_plain_batch_is_refused_inside_a_transaction() {
    let mut log = Log::default();
    log.transact(0, 0, Classic).unwrap();
    assert_eq!(log.send(0, 1, 1), INVALID_STATE);
    log.mark(marker(0, true), Classic).unwrap();
    assert_eq!(log.send(0, 1, 1), Ok(2));
}

#[test]
fn a_reused_sequence_number_is_never_answered_with_an_aborted_offset() {
    for (commit, answer) in [(true, Ok(0)), (false, OUT_OF_ORDER)] {
        let mut log = Log::default();
        log.transact(0, 0, Classic).unwrap();
        log.mark(marker(0, commit), Classic).unwrap();
        assert_eq!(log.transact(0, 0, Classic), answer);
    }
}

#[test]
fn a_transaction_is_decided_once_its_marker_is_below_the_high_watermark() {
    let mut log = Log::default();
    log.transact(0, 0, Classic).unwrap();
    log.mark(marker(0, true), Classic).unwrap();
    log.transact(0, 1, Classic).unwrap();
    for (high_watermark, unstable) in [(1, 0), (2, 2)] {
        log.producers.advance(Offset(high_watermark), log.end);
        assert_eq!(log.producers.first_unstable(), Some(Offset(unstable)));
    }
}

#[test]
fn a_producer_with_an_open_transaction_does_not_expire() {
    let (mut log, later) = (Log::default(), Timestamp(NOW.0 + 1));
    log.transact(0, 0, Classic).unwrap();
    log.producers.expire(later);
    assert_eq!(log.send_transactional(0, 1), Ok(1));
    log.mark(marker(0, true), Classic).unwrap();
    log.producers.expire(later);
    assert!(log.producers.is_empty());
}

#[test]
fn eviction_takes_the_longest_idle_and_spares_those_that_may_retry_or_are_in_a_transaction() {
    let mut producers = Producers::default();
    for (id, idle_seconds) in [(0, 900), (1, 400), (2, 500), (3, 301), (4, 300), (5, 0)] {
        let stamp = [Batch::transactional, Batch::stamped][usize::from(id > 0)];
        let sent = stamp(batch(1), ProducerId(id), ProducerEpoch(0), 0);
        producers.record(&sent.header, &[], Timestamp(NOW.0 - idle_seconds * 1_000));
    }
    let mut evict = |count| {
        let idle_since = cutoff(producers.evictable(Timestamp(0), NOW).collect(), count)?;
        producers.expire(idle_since);
        let mut left = Vec::from_iter(producers.describe().map(|row| row.id.0));
        left.sort_unstable();
        Some(left)
    };
    assert_eq!(evict(1), Some(vec![0, 1, 3, 4, 5]));
    assert_eq!(evict(100), Some(vec![0, 4, 5]));
    assert_eq!(evict(100), None);
}

#[test]
fn eviction_spares_a_producer_that_was_silent_because_the_node_was_down() {
    let mut producers = Producers::default();
    let sent = batch(1).stamped(ProducerId(1), ProducerEpoch(0), 0);
    producers.record(&sent.header, &[], NOW);
    let started = Timestamp(NOW.0 + 3_600_000);
    let evictable = |millis| producers.evictable(started, Timestamp(started.0 + millis));
    assert_eq!(evictable(300_000).count(), 0);
    assert_eq!(evictable(300_001).count(), 1);
}

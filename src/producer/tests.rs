//! One partition's producers, without a log.

use super::*;
use crate::model::{ErrorCode, LeaderEpoch};
use crate::record::{BatchBuilder, Codec};

const NOW: Timestamp = Timestamp(1_000_000);
/// The records' own time: long before `NOW`.
const CREATED: Timestamp = Timestamp(5);

#[derive(Default)]
struct Log {
    producers: Producers,
    end: Offset,
}

impl Log {
    /// Sends `count` records as producer 7, and gives the offset that it is told.
    fn send(&mut self, epoch: i16, sequence: i32, count: i32) -> Result<i64, ErrorCode> {
        let mut builder = BatchBuilder::new(Codec::None);
        (0..count).for_each(|_| builder.push(CREATED, None, None));
        let batch = builder.finish();
        let batch = batch.stamped(ProducerId(7), ProducerEpoch(epoch), sequence);
        let mut header = batch.header;
        let verdict = self.producers.check(&header).map_err(|error| error.code());
        if let Verdict::Duplicate { base_offset, .. } = verdict? {
            return Ok(base_offset.0);
        }
        header.place(self.end, LeaderEpoch(0));
        self.producers.record(&header, &[], NOW);
        self.end = header.next_offset();
        Ok(header.base_offset().0)
    }
}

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

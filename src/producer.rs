//! What a partition remembers of its idempotent producers, so that a retried batch
//! is stored once and none is skipped.
//!
//! # Promises
//! - A producer's last [`REMEMBERED_BATCHES`] batches are recognised, also after the
//!   state was serialized and read back.
//! - Idleness is measured by the broker's clock. Records' timestamps play no part, since
//!   a producer with a slow clock would be forgotten between a batch and its retry.
//!
//! Entries lie inside the table, so the usual batch follows no pointer and allocates nothing.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::model::{ErrorCode, Offset, ProducerEpoch, ProducerId, Refusal, Timestamp};
use crate::record::{Header, ProducerStamp, sequence_after};

/// As many as a producer may have in flight.
const REMEMBERED_BATCHES: usize = 5;

/// The producers of one partition.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Producers(FxHashMap<ProducerId, Producer>);

/// Laid out in order, so that what the usual check reads lies beside the key.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[repr(C)]
struct Producer {
    epoch: ProducerEpoch,
    /// Where in `batches` the latest is. The oldest comes after it.
    latest: u8,
    last_sequence: i32,
    last_active: Timestamp,
    batches: [Stored; REMEMBERED_BATCHES],
}

/// One batch that is in the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Stored {
    first_sequence: i32,
    last_sequence: i32,
    base_offset: Offset,
    timestamp: Timestamp,
}

/// What to do with a batch that is not refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Append it.
    New,
    /// It is in the log already: answer with the original's place and max timestamp.
    Duplicate {
        base_offset: Offset,
        timestamp: Timestamp,
    },
}

/// Why a partition refused a producer's batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProducerError {
    #[error("producer epoch {sent} was replaced by {current}")]
    Fenced {
        sent: ProducerEpoch,
        current: ProducerEpoch,
    },
    #[error("expected sequence number {expected} but got {sent}")]
    OutOfOrder { sent: i32, expected: i32 },
}

impl ProducerError {
    /// The code for a Produce response.
    pub fn code(&self) -> ErrorCode {
        match self {
            Self::Fenced { .. } => ErrorCode::InvalidProducerEpoch,
            Self::OutOfOrder { .. } => ErrorCode::OutOfOrderSequenceNumber,
        }
    }
}

impl From<ProducerError> for Refusal {
    fn from(error: ProducerError) -> Self {
        Self::new(error.code(), error.to_string())
    }
}

impl Producers {
    /// Judges a validated batch. An unknown producer may start at any sequence number,
    /// because it may have been forgotten while idle.
    #[inline]
    pub fn check(&self, header: &Header) -> Result<Verdict, ProducerError> {
        let Some(stamp) = header.producer() else {
            return Ok(Verdict::New);
        };
        match self.0.get(&stamp.id) {
            Some(producer) => producer.check(&stamp),
            None => Ok(Verdict::New),
        }
    }

    /// The memory that checking and recording a batch will use, for prefetching.
    #[inline]
    pub fn entry_of(&self, header: &Header) -> Option<&impl Sized> {
        self.0.get(&header.producer()?.id)
    }

    /// Remembers a batch that has its place in the log.
    #[inline]
    pub fn record(&mut self, header: &Header, now: Timestamp) {
        let Some(stamp) = header.producer() else {
            return;
        };
        let batch = Stored {
            first_sequence: stamp.first_sequence,
            last_sequence: stamp.last_sequence,
            base_offset: header.base_offset(),
            timestamp: header.max_timestamp(),
        };
        match self.0.get_mut(&stamp.id) {
            Some(producer) if producer.epoch == stamp.epoch => producer.push(batch, now),
            _ => {
                let producer = Producer::starting_with(stamp.epoch, batch, now);
                self.0.insert(stamp.id, producer);
            }
        }
    }

    /// Forgets the producers whose last batch came before `idle_since`.
    pub fn expire(&mut self, idle_since: Timestamp) {
        let producers = &mut self.0;
        producers.retain(|_, producer| producer.last_active >= idle_since);
        producers.shrink_to(2 * producers.len());
    }

    /// The base offset of each producer's latest batch, in no order.
    pub fn latest_batches(&self) -> impl Iterator<Item = Offset> {
        let latest = |producer: &Producer| producer.batches[usize::from(producer.latest)];
        self.0.values().map(latest).map(|batch| batch.base_offset)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Producer {
    /// Copies of the first batch fill the places that later ones will take.
    fn starting_with(epoch: ProducerEpoch, batch: Stored, now: Timestamp) -> Self {
        Self {
            epoch,
            latest: 0,
            last_sequence: batch.last_sequence,
            last_active: now,
            batches: [batch; REMEMBERED_BATCHES],
        }
    }

    #[inline]
    fn check(&self, stamp: &ProducerStamp) -> Result<Verdict, ProducerError> {
        if stamp.epoch < self.epoch {
            return Err(ProducerError::Fenced {
                sent: stamp.epoch,
                current: self.epoch,
            });
        }
        let same_epoch = stamp.epoch == self.epoch;
        let sent = stamp.first_sequence;
        let expected = if same_epoch {
            sequence_after(self.last_sequence, 1)
        } else {
            0
        };
        if sent == expected {
            return Ok(Verdict::New);
        }
        let original = self.batches.iter().find(|batch| {
            same_epoch && batch.first_sequence == sent && batch.last_sequence == stamp.last_sequence
        });
        let original = original.ok_or(ProducerError::OutOfOrder { sent, expected })?;
        Ok(Verdict::Duplicate {
            base_offset: original.base_offset,
            timestamp: original.timestamp,
        })
    }

    #[inline]
    fn push(&mut self, batch: Stored, now: Timestamp) {
        let place = (usize::from(self.latest) + 1) % REMEMBERED_BATCHES;
        self.batches[place] = batch;
        self.latest = place as u8;
        self.last_sequence = batch.last_sequence;
        self.last_active = now;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::LeaderEpoch;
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
            self.producers.record(&header, NOW);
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
        assert_eq!(log.producers.0.capacity(), 0);
        assert_eq!(log.send(0, 40, 1), Ok(1));
    }

    #[test]
    fn a_batch_without_a_producer_leaves_no_state() {
        let mut builder = BatchBuilder::new(Codec::None);
        builder.push(CREATED, None, None);
        let header = builder.finish().header;
        let mut producers = Producers::default();
        producers.record(&header, NOW);
        assert_eq!(producers.check(&header), Ok(Verdict::New));
        assert!(producers.is_empty());
    }
}

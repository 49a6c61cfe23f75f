//! One producer's epoch and last batches in one partition.

use serde::{Deserialize, Serialize};

use super::{ProducerError, Verdict};
use crate::model::{Offset, ProducerEpoch, ProducerId, Timestamp};
use crate::record::{Header, NO_SEQUENCE, ProducerStamp, sequence_after};

/// As many as a producer may have in flight.
const REMEMBERED_BATCHES: usize = 5;

/// Laid out in order, so that what the usual check reads lies beside the id.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[repr(C)]
pub struct Producer {
    pub id: ProducerId,
    pub epoch: ProducerEpoch,
    /// Where in `batches` the latest is. The oldest comes after it.
    latest: u8,
    pub last_sequence: i32,
    pub last_active: Timestamp,
    batches: [Stored; REMEMBERED_BATCHES],
}

/// One batch that is in the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stored {
    first_sequence: i32,
    last_sequence: i32,
    pub base_offset: Offset,
    pub timestamp: Timestamp,
}

impl Stored {
    #[inline]
    pub fn new(stamp: &ProducerStamp, header: &Header) -> Self {
        Self {
            first_sequence: stamp.first_sequence,
            last_sequence: stamp.last_sequence,
            base_offset: header.base_offset(),
            timestamp: header.max_timestamp(),
        }
    }
}

impl Producer {
    /// Copies of the first batch fill the places that later ones will take.
    pub fn starting_with(stamp: &ProducerStamp, batch: Stored, now: Timestamp) -> Self {
        Self {
            id: stamp.id,
            epoch: stamp.epoch,
            latest: 0,
            last_sequence: batch.last_sequence,
            last_active: now,
            batches: [batch; REMEMBERED_BATCHES],
        }
    }

    pub fn is_coherent(&self) -> bool {
        usize::from(self.latest) < REMEMBERED_BATCHES
    }

    /// The last batch of records, or the marker that began the epoch if there is none yet.
    pub fn latest(&self) -> Stored {
        self.batches[usize::from(self.latest)]
    }

    #[inline]
    pub fn check_epoch(&self, sent: ProducerEpoch) -> Result<(), ProducerError> {
        let current = self.epoch;
        if sent < current {
            return Err(ProducerError::Fenced { sent, current });
        }
        Ok(())
    }

    #[inline]
    pub fn check(&self, stamp: &ProducerStamp) -> Result<Verdict, ProducerError> {
        self.check_epoch(stamp.epoch)?;
        let same_epoch = stamp.epoch == self.epoch;
        let sent = stamp.first_sequence;
        let expected = if same_epoch {
            sequence_after(self.last_sequence, 1)
        } else {
            0
        };
        if sent == expected || sent == NO_SEQUENCE {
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
    pub fn push(&mut self, batch: Stored, now: Timestamp) {
        let place = (usize::from(self.latest) + 1) % REMEMBERED_BATCHES;
        self.batches[place] = batch;
        self.latest = place as u8;
        self.last_sequence = batch.last_sequence;
        self.last_active = now;
    }

    /// Takes no later batch for a retry of an earlier one. Sequence numbers carry on.
    pub fn forget_batches(&mut self) {
        for batch in &mut self.batches {
            batch.first_sequence = NO_SEQUENCE;
        }
    }
}

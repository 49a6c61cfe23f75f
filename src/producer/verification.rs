//! Lets a batch open a transaction only if the coordinator will end that transaction here.
//!
//! The leader takes a [`Guard`], asks the coordinator whether the partition is in the
//! transaction, and confirms the guard. A marker voids the guard. So an abort that overtakes
//! the coordinator's answer cannot leave a transaction open for ever.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::atomic::{AtomicU64, Ordering};

use super::{ProducerError, Producers, TransactionVersion};
use crate::model::{ProducerEpoch, ProducerId, Timestamp};
use crate::record::{NO_SEQUENCE, ProducerStamp};

/// No two guards share a number, even if a partition's state is made anew between them.
static NEXT_GUARD: AtomicU64 = AtomicU64::new(0);

/// Stands for one question to the coordinator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Guard {
    producer: ProducerId,
    epoch: ProducerEpoch,
    number: u64,
}

#[derive(Clone, Debug)]
struct Verification {
    guard: Guard,
    version: TransactionVersion,
    confirmed: bool,
    /// No later batch may go first, or a retry of this one would be out of order.
    lowest_sequence: i32,
    began: Timestamp,
}

#[derive(Clone, Debug, Default)]
pub struct Verifications(BTreeMap<(ProducerId, ProducerEpoch), Verification>);

impl Verifications {
    /// Judges a batch that would open a transaction.
    pub fn check(&self, stamp: &ProducerStamp, is_known: bool) -> Result<(), ProducerError> {
        let verification = (self.0.get(&(stamp.id, stamp.epoch)))
            .filter(|verification| verification.confirmed)
            .ok_or(ProducerError::NotInTransaction)?;
        // Under version 2 each transaction has its own epoch, so it starts at zero.
        let expected = match verification.version {
            TransactionVersion::V2 if !is_known => 0,
            _ => verification.lowest_sequence,
        };
        let sent = stamp.first_sequence;
        if sent > expected && sent != NO_SEQUENCE {
            return Err(ProducerError::OutOfOrder { sent, expected });
        }
        Ok(())
    }

    /// Voids a producer's guards. Under version 2, the epoch of a `marker` is that of the next
    /// transaction, whose guard stays.
    pub fn void(&mut self, id: ProducerId, marker: Option<ProducerEpoch>) {
        let own = (id, ProducerEpoch(i16::MIN))..=(id, ProducerEpoch(i16::MAX));
        let voided = self.0.extract_if(own, |&(_, epoch), verification| {
            verification.version == TransactionVersion::Classic || marker != Some(epoch)
        });
        voided.for_each(drop);
    }

    /// When each was last asked for.
    pub fn times(&self) -> impl ExactSizeIterator<Item = Timestamp> {
        self.0.values().map(|verification| verification.began)
    }

    pub fn expire(&mut self, idle_since: Timestamp) {
        self.0
            .retain(|_, verification| verification.began >= idle_since);
    }
}

impl Producers {
    /// The guard for a transactional batch, or `None` if its transaction is open here already.
    pub fn begin_verification(
        &mut self,
        producer: ProducerId,
        epoch: ProducerEpoch,
        first_sequence: i32,
        version: TransactionVersion,
        now: Timestamp,
    ) -> Result<Option<Guard>, ProducerError> {
        if self.is_in_transaction(producer, epoch)? {
            return Ok(None);
        }
        let verifications = &mut self.transactions.get_or_insert_default().verifications;
        let verification = verifications.0.entry((producer, epoch));
        let verification = verification.or_insert_with(|| Verification {
            guard: Guard {
                producer,
                epoch,
                number: NEXT_GUARD.fetch_add(1, Ordering::Relaxed),
            },
            version,
            confirmed: false,
            lowest_sequence: first_sequence,
            began: now,
        });
        verification.lowest_sequence = verification.lowest_sequence.min(first_sequence);
        verification.began = now;
        Ok(Some(verification.guard))
    }

    /// Notes that the coordinator has the partition in the transaction. False if that is out of
    /// date, because a marker has come since the guard was taken.
    pub fn confirm_verification(&mut self, guard: Guard) -> bool {
        let verifications = &mut self.transactions.get_or_insert_default().verifications;
        match verifications.0.get_mut(&(guard.producer, guard.epoch)) {
            Some(verification) if verification.guard == guard => {
                verification.confirmed = true;
                true
            }
            // Another batch may have opened the transaction meanwhile.
            _ => self.is_in_transaction(guard.producer, guard.epoch) == Ok(true),
        }
    }

    /// Forgets a question about a producer that its coordinator does not know, so that made-up
    /// ones take no memory.
    pub fn withdraw_verification(&mut self, guard: Guard) {
        let verifications = &mut self.transactions.get_or_insert_default().verifications;
        if let Entry::Occupied(entry) = verifications.0.entry((guard.producer, guard.epoch))
            && !entry.get().confirmed
        {
            entry.remove();
        }
    }
}

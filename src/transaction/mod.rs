//! Transactional ids and their transactions: the state of one partition of
//! `__transaction_state`, without I/O.
//!
//! A transaction ends in two steps. The decision is stored, and yields an [`Ending`]. Once
//! that decision is committed, the driver writes a marker to each partition and calls
//! [`Transactions::finish`]. Loading yields the endings that an earlier coordinator left.
//!
//! # Invariants
//! - A stored decision never changes.
//! - An id starts no transaction until its last one has finished.
//! - A refused request changes nothing.

mod describe;
mod requests;
mod stored;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use futures::channel::oneshot;

pub use self::describe::Filter;
pub use self::requests::check_id;
use self::stored::{Enrolled, State, Transaction};
use crate::metadata::Image;
use crate::model::{
    ErrorCode, PartitionId, ProducerId, ProducerIdentity, TRANSACTIONS_TOPIC, TopicId,
};
use crate::producer::TransactionVersion;
use crate::state_machine::{Deadlines, StateMachine, Turn, Unreadable, Waiter, enlist};

/// A kept copy of a transactional id.
type Name = Arc<str>;

/// About what an id takes besides its name, and what a topic in a transaction adds.
const ID_SIZE: usize = 320;
const TOPIC_SIZE: usize = 256;
const PARTITION_SIZE: usize = 10;

/// Why a request has no answer yet, or none but an error.
#[derive(Debug)]
pub enum Obstacle {
    Refused(ErrorCode),
    /// The id's last transaction is ending. Ask again when this resolves.
    Ending(oneshot::Receiver<()>),
    /// Ask again after [`Transactions::supply`].
    NoProducerId,
}

/// A decision that the transaction's partitions have yet to hear of.
#[derive(Clone, Debug, PartialEq)]
pub struct Ending {
    pub id: Name,
    /// With the epoch that the markers carry.
    pub producer: ProducerIdentity,
    pub commit: bool,
    pub version: TransactionVersion,
    pub partitions: Vec<PartitionId>,
}

/// The transactional ids that hash to one partition of the transactions topic.
#[derive(Default)]
pub struct Transactions {
    by_id: BTreeMap<Name, Transaction>,
    /// Of the ongoing transactions.
    timeouts: Deadlines<Name>,
    /// Unset while there is no id, so that an unused partition costs no timer.
    next_expiry_check: Option<Instant>,
    endings: Vec<Ending>,
    /// Dropping these wakes the requests that wait for a transaction to finish.
    held: BTreeMap<Name, Vec<Waiter<()>>>,
    spare_producer_id: Option<ProducerId>,
}

impl From<ErrorCode> for Obstacle {
    fn from(code: ErrorCode) -> Self {
        Self::Refused(code)
    }
}

impl Transactions {
    /// Hands over a producer id that was never used.
    pub fn supply(&mut self, id: ProducerId) {
        self.spare_producer_id = Some(id);
    }

    /// Each is given once. Its markers must wait until the turns so far are committed.
    pub fn take_endings(&mut self) -> Vec<Ending> {
        std::mem::take(&mut self.endings)
    }

    /// Says that every marker of an [`Ending`] is committed, or will be before this turn is.
    pub fn finish(&mut self, id: &str, turn: &mut Turn) {
        let transaction = self.by_id.get_mut(id);
        let transaction = transaction.expect("an id does not expire while it is ending");
        transaction.complete();
        transaction.store(id, turn);
        self.held.remove(id);
    }

    /// Stores the decision for which the transaction was just prepared, and acts on it.
    fn decide(&mut self, id: &Name, turn: &mut Turn) {
        let transaction = self.by_id.get_mut(id).expect("the id was just prepared");
        transaction.store(id, turn);
        self.timeouts.cancel(id);
        self.endings.extend(transaction.ending(id));
    }

    fn hold(&mut self, id: Name) -> Obstacle {
        Obstacle::Ending(enlist(self.held.entry(id).or_default()))
    }

    fn schedule_expiry_check(&mut self, turn: &Turn) {
        let interval = turn.config.transactional_id_expiration_check_interval_ms;
        self.next_expiry_check = (!self.by_id.is_empty()).then(|| turn.after(interval));
    }

    /// Forgets the ids that have had no transaction for `transactional.id.expiration.ms`.
    fn expire(&mut self, turn: &mut Turn) {
        self.by_id.retain(|id, transaction| {
            let idle_ms = turn.wall_clock.millis_since(transaction.updated);
            let is_gone = matches!(transaction.state, State::Empty | State::Complete { .. })
                && idle_ms >= turn.config.transactional_id_expiration_ms;
            if is_gone {
                stored::erase(id, turn);
                turn.log.allow_split();
            }
            !is_gone
        });
    }
}

impl StateMachine for Transactions {
    const TOPIC: &'static str = TRANSACTIONS_TOPIC;

    fn replay(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), Unreadable> {
        let id = stored::read_key(key)?;
        match value {
            Some(value) => self.by_id.insert(id.into(), Transaction::read(value)?),
            None => self.by_id.remove(id),
        };
        Ok(())
    }

    fn resume(&mut self, turn: &mut Turn) {
        for (id, transaction) in &self.by_id {
            if transaction.state == State::Ongoing {
                // The last coordinator's clock may have been ahead of this one.
                let age = turn.wall_clock.millis_since(transaction.started).max(0);
                let left = i64::from(transaction.timeout_ms).saturating_sub(age);
                self.timeouts.set(id.clone(), turn.after(left));
            }
            self.endings.extend(transaction.ending(id));
        }
        self.schedule_expiry_check(turn);
    }

    /// A deleted topic stays in its transactions, and is passed over when they end.
    fn follow(&mut self, _: &Image, _: &mut Turn) {}

    fn deadline(&self) -> Option<Instant> {
        let deadlines = [self.timeouts.earliest(), self.next_expiry_check];
        deadlines.into_iter().flatten().min()
    }

    fn wake(&mut self, turn: &mut Turn) {
        while let Some(id) = self.timeouts.pop_due(turn.now) {
            let transaction = self.by_id.get_mut(&id).expect("an ongoing id is kept");
            transaction.prepare(false, TransactionVersion::V2);
            self.decide(&id, turn);
            turn.log.allow_split();
        }
        if self.next_expiry_check.is_some_and(|due| due <= turn.now) {
            self.expire(turn);
            self.schedule_expiry_check(turn);
        }
    }

    fn size(&self) -> usize {
        let all = self.by_id.iter();
        all.map(|(id, it)| ID_SIZE + id.len() + size_of_topics(&it.topics))
            .sum()
    }
}

fn size_of_topics(topics: &BTreeMap<TopicId, Enrolled>) -> usize {
    let size = |topic: &Enrolled| TOPIC_SIZE + PARTITION_SIZE * topic.indexes.len();
    topics.values().map(size).sum()
}

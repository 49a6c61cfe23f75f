//! What a producer asks of its coordinator: an identity, partitions, and an end.
//!
//! # Limits
//! Each record of a transaction lists all its partitions, and may take [`TOPICS_SIZE_MAX`].

use std::collections::BTreeSet;
use std::ops::Bound::Included;

use super::stored::{Enrolled, FENCING_EPOCH, State, Transaction};
use super::{ID_SIZE, Name, Obstacle, Transactions, size_of_topics};
use crate::model::{ErrorCode, PartitionId, ProducerId, ProducerIdentity};
use crate::producer::TransactionVersion;
use crate::state_machine::{STRING_LENGTH_MAX, Turn};

/// Enough for 250,000 partitions, or 3,000 topics with the longest of names.
const TOPICS_SIZE_MAX: usize = 1 << 20;

/// More than a topic takes in a record, apart from its name and partitions.
const TOPIC_OVERHEAD: usize = 32;

/// A transaction's topics may take this much without a claim, so that known ids can always go on.
const UNCLAIMED_SIZE: usize = 4 << 10;

impl Transactions {
    /// InitProducerId. A client that says who it `was` goes on; any other takes the id over.
    pub fn initialize(
        &mut self,
        id: &str,
        timeout_ms: i32,
        was: Option<ProducerIdentity>,
        turn: &mut Turn,
    ) -> Result<ProducerIdentity, Obstacle> {
        check_id(id)?;
        if !(1..=turn.config.transaction_max_timeout_ms).contains(&timeout_ms) {
            return Err(ErrorCode::InvalidTransactionTimeout.into());
        }
        let producer = match self.by_id.contains_key(id) {
            true => self.succeed(id, was, turn)?,
            false => {
                let producer = ProducerIdentity::first(self.take_producer_id()?);
                turn.claim_for_new_key(ID_SIZE + id.len())?;
                producer
            }
        };
        let mut transaction = Transaction::empty(producer, timeout_ms);
        transaction.previous = was;
        transaction.store(id, turn);
        self.by_id.insert(id.into(), transaction);
        if self.next_expiry_check.is_none() {
            self.schedule_expiry_check(turn);
        }
        Ok(producer)
    }

    /// The next identity of an id that has one. An ongoing transaction is aborted first.
    fn succeed(
        &mut self,
        id: &str,
        was: Option<ProducerIdentity>,
        turn: &mut Turn,
    ) -> Result<ProducerIdentity, Obstacle> {
        let (id, transaction) = self.find(id)?;
        let is_retry = was.is_some() && was == transaction.previous;
        if was.is_some_and(|was| !is_retry && transaction.check(was).is_err()) {
            return Err(ErrorCode::ProducerFenced.into());
        }
        let next = match transaction.state {
            State::Ongoing => {
                transaction.prepare(false, TransactionVersion::V2);
                transaction.previous = was;
                self.decide(&id, turn);
                return Err(self.hold(id));
            }
            State::Prepared { .. } => return Err(self.hold(id)),
            _ if is_retry => transaction.producer,
            _ => transaction.producer.bumped(),
        };
        match next.epoch {
            FENCING_EPOCH => self.take_producer_id().map(ProducerIdentity::first),
            _ => Ok(next),
        }
    }

    /// AddPartitionsToTxn: all of them or none. The first begins a transaction.
    pub fn add(
        &mut self,
        id: &str,
        sender: ProducerIdentity,
        partitions: &[PartitionId],
        version: TransactionVersion,
        turn: &mut Turn,
    ) -> Result<(), Obstacle> {
        let (id, transaction) = self.find(id)?;
        transaction.check(sender)?;
        let begins = match transaction.state {
            State::Prepared { .. } => return Err(self.hold(id)),
            State::Ongoing if partitions.iter().all(|it| transaction.contains(*it)) => {
                return Ok(());
            }
            state => state != State::Ongoing,
        };
        let mut topics = transaction.topics.clone();
        for partition in partitions {
            let topic = turn.image.topic_by_id(partition.topic);
            let topic = topic.ok_or(ErrorCode::UnknownTopicOrPartition)?;
            let enrolled = topics.entry(topic.id).or_insert_with(|| Enrolled {
                name: topic.name.clone(),
                indexes: BTreeSet::new(),
            });
            enrolled.indexes.insert(partition.index);
        }
        let size = |it: &Enrolled| TOPIC_OVERHEAD + it.name.len() + 4 * it.indexes.len();
        if topics.values().map(size).sum::<usize>() > TOPICS_SIZE_MAX {
            return Err(ErrorCode::InvalidRequest.into());
        }
        let claimed = size_of_topics(&transaction.topics).max(UNCLAIMED_SIZE);
        turn.claim(size_of_topics(&topics).saturating_sub(claimed))?;
        (transaction.topics, transaction.state, transaction.version) =
            (topics, State::Ongoing, version);
        if begins {
            // The client has evidently had its last answer, so a late retry is nobody's.
            (transaction.started, transaction.previous) = (turn.wall_clock, None);
        }
        transaction.store(&id, turn);
        if begins {
            let due = turn.after(transaction.timeout_ms);
            self.timeouts.set(id, due);
        }
        Ok(())
    }

    /// Whether each of `partitions` is in the sender's ongoing transaction.
    pub fn verify(
        &mut self,
        id: &str,
        sender: ProducerIdentity,
        partitions: &[PartitionId],
    ) -> Result<Vec<bool>, Obstacle> {
        let (id, transaction) = self.find(id)?;
        transaction.check(sender)?;
        if let State::Prepared { .. } = transaction.state {
            return Err(self.hold(id));
        }
        let found = partitions.iter().map(|it| transaction.contains(*it));
        Ok(found.collect())
    }

    /// EndTxn. It gives the identity for the next transaction.
    pub fn end(
        &mut self,
        id: &str,
        sender: ProducerIdentity,
        commit: bool,
        version: TransactionVersion,
        turn: &mut Turn,
    ) -> Result<ProducerIdentity, Obstacle> {
        let (id, transaction) = self.find(id)?;
        let decided = match transaction.state {
            State::Prepared { commit } | State::Complete { commit } => Some(commit),
            State::Empty | State::Ongoing => None,
        };
        let is_retry = decided.is_some()
            && match version {
                TransactionVersion::Classic => transaction.check(sender).is_ok(),
                TransactionVersion::V2 => transaction.previous == Some(sender),
            };
        if is_retry {
            if decided != Some(commit) {
                return Err(ErrorCode::InvalidTxnState.into());
            }
            return self.repeat_end(&id, turn);
        }
        transaction.check(sender)?;
        match transaction.state {
            State::Ongoing => {}
            State::Prepared { .. } => return Err(self.hold(id)),
            // The client cannot know whether a produce that failed has begun a transaction.
            _ if version == TransactionVersion::V2 && !commit => {}
            _ => return Err(ErrorCode::InvalidTxnState.into()),
        }
        let uses_up_epochs =
            version == TransactionVersion::V2 && sender.bumped().epoch == FENCING_EPOCH;
        let next_id = uses_up_epochs.then(|| self.take_producer_id());
        let next_id = next_id.transpose()?;
        let (_, transaction) = self.find(&id)?;
        if transaction.state != State::Ongoing {
            transaction.started = turn.wall_clock;
        }
        transaction.prepare(commit, version);
        transaction.next_id = next_id;
        let next = transaction.client();
        self.decide(&id, turn);
        Ok(next)
    }

    /// A timeout that used up the epochs has left the change of producer id for now.
    fn repeat_end(&mut self, id: &str, turn: &mut Turn) -> Result<ProducerIdentity, Obstacle> {
        let (id, transaction) = self.find(id)?;
        if transaction.client().epoch != FENCING_EPOCH {
            return Ok(transaction.client());
        }
        if let State::Prepared { .. } = transaction.state {
            return Err(self.hold(id));
        }
        let next = ProducerIdentity::first(self.take_producer_id()?);
        let (_, transaction) = self.find(&id)?;
        transaction.producer = next;
        transaction.store(&id, turn);
        Ok(next)
    }

    fn find(&mut self, id: &str) -> Result<(Name, &mut Transaction), ErrorCode> {
        let mut found = self.by_id.range_mut::<str, _>((Included(id), Included(id)));
        let (known, transaction) = found.next().ok_or(ErrorCode::InvalidProducerIdMapping)?;
        Ok((known.clone(), transaction))
    }

    fn take_producer_id(&mut self) -> Result<ProducerId, Obstacle> {
        self.spare_producer_id.take().ok_or(Obstacle::NoProducerId)
    }
}

impl Transaction {
    fn check(&self, sender: ProducerIdentity) -> Result<(), ErrorCode> {
        let client = self.client();
        if sender.id != client.id {
            Err(ErrorCode::InvalidProducerIdMapping)
        } else if sender.epoch != client.epoch || sender.epoch == FENCING_EPOCH {
            Err(ErrorCode::ProducerFenced)
        } else {
            Ok(())
        }
    }
}

/// Refuses a transactional id that is empty, or too long to be stored.
pub fn check_id(id: &str) -> Result<(), ErrorCode> {
    match id.len() {
        1..=STRING_LENGTH_MAX => Ok(()),
        _ => Err(ErrorCode::InvalidRequest),
    }
}

//! The transaction coordinator under test, with the little that its driver does for it.

mod rules;
mod simulation;

use super::stored::Transaction;
use super::{Ending, Obstacle, Transactions};
use crate::model::{ErrorCode, PartitionId, ProducerId, ProducerIdentity};
use crate::producer::TransactionVersion::{self, Classic, V2};
use crate::state_machine::{Bench, Turn};

const TOPIC: &str = "topic";
const PARTITIONS: i32 = 3;
const TIMEOUT_MS: i32 = 10_000;

/// What a driver answers when it has held a request for too long.
const HELD: ErrorCode = ErrorCode::ConcurrentTransactions;

type Fixture = Bench<Transactions>;

impl Fixture {
    fn new(settings: &[&str]) -> Self {
        let mut fixture = Self::with_settings(settings);
        fixture.create_topic(TOPIC, PARTITIONS as usize);
        fixture
    }

    fn partition(&self, index: i32) -> PartitionId {
        let topic = self.topic_id(TOPIC);
        PartitionId { topic, index }
    }

    fn ask<T>(
        &mut self,
        decide: impl Fn(&mut Transactions, &mut Turn) -> Result<T, Obstacle>,
    ) -> Result<T, ErrorCode> {
        match self.turn(&decide) {
            Ok(reply) => Ok(reply),
            Err(Obstacle::Refused(code)) => Err(code),
            Err(Obstacle::Ending(_)) => Err(HELD),
            Err(Obstacle::NoProducerId) => {
                self.machine.supply(ProducerId(self.random.i64(0..)));
                self.ask(decide)
            }
        }
    }

    fn initialize(
        &mut self,
        id: &str,
        was: Option<ProducerIdentity>,
    ) -> Result<ProducerIdentity, ErrorCode> {
        self.ask(|machine, turn| machine.initialize(id, TIMEOUT_MS, was, turn))
    }

    /// Gives the id a producer that has used all epochs before this one.
    fn initialize_at(&mut self, id: &str, epoch: i16) -> ProducerIdentity {
        let producer = ProducerIdentity::new(self.random.i64(0..), epoch);
        self.turn(|_, turn| Transaction::empty(producer, TIMEOUT_MS).store(id, turn));
        self.restart();
        producer
    }

    fn add(
        &mut self,
        id: &str,
        sender: ProducerIdentity,
        index: i32,
        version: TransactionVersion,
    ) -> Result<(), ErrorCode> {
        let partitions = [self.partition(index)];
        self.ask(|machine, turn| machine.add(id, sender, &partitions, version, turn))
    }

    fn verify(
        &mut self,
        id: &str,
        sender: ProducerIdentity,
        index: i32,
    ) -> Result<bool, ErrorCode> {
        let partitions = [self.partition(index)];
        Ok(self.ask(|machine, _| machine.verify(id, sender, &partitions))?[0])
    }

    fn end(
        &mut self,
        id: &str,
        sender: ProducerIdentity,
        commit: bool,
        version: TransactionVersion,
    ) -> Result<ProducerIdentity, ErrorCode> {
        self.ask(|machine, turn| machine.end(id, sender, commit, version, turn))
    }

    /// Finishes the one transaction that is ending.
    #[track_caller]
    fn finish(&mut self) -> Ending {
        let [ending] = <[Ending; 1]>::try_from(self.machine.take_endings()).unwrap();
        self.turn(|machine, turn| machine.finish(&ending.id, turn));
        ending
    }
}

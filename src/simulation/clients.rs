//! Idempotent and transactional producers, which retry as real ones do.
//!
//! Each stays with a leader until that fails it, so deposed leaders are asked too.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;

use super::checker::Story;
use super::coordinators::TRANSACTION_TIMEOUT_MS;
use super::network::CLIENTS;
use super::node::Node;
use super::serving::Claim;
use super::surroundings::{Late, Surroundings};
use super::{EVENTS, TICK, Topic};
use crate::model::{ErrorCode, NodeId, OFFSETS_TOPIC, ProducerIdentity, TRANSACTIONS_TOPIC};
use crate::producer::TransactionVersion;
use crate::record::{Batch, BatchBuilder, Codec};

pub const TABLE: Topic = "table";

/// Keys are drawn from a few that move on with time, so that mistakes are not all overwritten.
const KEYS_IN_USE: u64 = 3;
const VALUES_PER_KEY: u64 = 8;

const RETRIABLE: [ErrorCode; 7] = [
    ErrorCode::RequestTimedOut,
    ErrorCode::NotLeaderOrFollower,
    ErrorCode::NotCoordinator,
    ErrorCode::NotEnoughReplicas,
    ErrorCode::NotEnoughReplicasAfterAppend,
    ErrorCode::ConcurrentTransactions,
    ErrorCode::UnstableOffsetCommit,
];

/// One record. Without a value it is a tombstone.
pub fn batch(surroundings: &Surroundings, key: u64, value: Option<u64>) -> Batch {
    let (mut builder, value) = (BatchBuilder::new(Codec::None), value.map(u64::to_be_bytes));
    let value = value.as_ref().map(|bytes| &bytes[..]);
    builder.push(surroundings.wall_clock(), Some(&key.to_be_bytes()), value);
    builder.finish()
}

pub struct Client {
    surroundings: Rc<Surroundings>,
    is_dismissed: Rc<Cell<bool>>,
    random: Rng,
    leaders: BTreeMap<Topic, NodeId>,
    sequences: BTreeMap<Topic, i32>,
}

impl Client {
    pub fn new(surroundings: Rc<Surroundings>, is_dismissed: Rc<Cell<bool>>) -> Self {
        Self {
            random: surroundings.fork(),
            surroundings,
            is_dismissed,
            leaders: BTreeMap::new(),
            sequences: BTreeMap::new(),
        }
    }

    /// Asks a partition's leader until it gives an answer that a retry would not change.
    async fn insist<T: 'static>(
        &mut self,
        topic: Topic,
        late: Late,
        serve: impl AsyncFnOnce(Rc<Node>) -> Result<T, ErrorCode> + Clone + 'static,
    ) -> Result<T, ErrorCode> {
        loop {
            let current = super::partition(&self.surroundings.image.borrow(), topic).cloned();
            if let Some(leader) = self.leaders.remove(topic).or(current.unwrap().leader) {
                let route = (CLIENTS, leader);
                let outcome = self.surroundings.call(route, late, serve.clone()).await;
                if !matches!(outcome, Err(code) if RETRIABLE.contains(&code)) {
                    self.leaders.insert(topic, leader);
                    return outcome;
                }
            }
            self.surroundings.sleep(2 * TICK).await;
        }
    }

    fn any_key(&mut self, value: u64) -> u64 {
        value / VALUES_PER_KEY + self.random.u64(..KEYS_IN_USE)
    }

    fn next_sequence(&mut self, topic: Topic) -> i32 {
        let next = self.sequences.entry(topic).or_default();
        std::mem::replace(next, *next + 1)
    }

    pub async fn write_idempotently(mut self, topic: Topic) {
        while !self.is_dismissed.get() {
            let ask = async |node: Rc<Node>| node.surroundings.new_producer_id(node.id).await;
            let id = self.insist(topic, Late::Served, ask).await.unwrap();
            self.sequences.clear();
            if let Err(code) = self.write_as(ProducerIdentity::first(id), topic).await {
                // A replica that never had a producer's deleted batches may take a late one anew.
                assert_eq!((topic, code), (EVENTS, ErrorCode::OutOfOrderSequenceNumber));
            }
        }
    }

    async fn write_as(&mut self, me: ProducerIdentity, topic: Topic) -> Result<(), ErrorCode> {
        while !self.is_dismissed.get() && self.random.u8(..32) > 0 {
            let value = self.surroundings.new_value();
            let (key, value) = (
                self.any_key(value),
                (self.random.u8(..3) > 0).then_some(value),
            );
            let sequence = self.next_sequence(topic);
            let batch = batch(&self.surroundings, key, value).stamped(me.id, me.epoch, sequence);
            let produce = async move |node: Rc<Node>| node.produce(topic, &batch, None).await;
            self.insist(topic, Late::Served, produce).await?;
        }
        Ok(())
    }

    /// Each transaction writes its number to both topics, and commits it as the offset of the
    /// group `id`. After any refusal the client starts again as a new process.
    pub async fn transact(mut self, id: &'static str, version: TransactionVersion) {
        loop {
            let initialize = async move |node: Rc<Node>| node.initialize(id).await;
            let producer = self.insist(TRANSACTIONS_TOPIC, version.into(), initialize);
            let mut claim = Claim {
                id,
                producer: producer.await.unwrap(),
                version,
            };
            self.sequences.clear();
            self.read_offset(id).await;
            if self.is_dismissed.get() {
                return;
            }
            while !self.is_dismissed.get()
                && let Ok(next) = self.run_transaction(claim).await
            {
                if std::mem::replace(&mut claim.producer, next) != next {
                    self.sequences.clear();
                }
                match self.random.u8(..4) {
                    0 => self.commit_plainly(id).await,
                    1 => self.read_offset(id).await,
                    _ => {}
                }
            }
        }
    }

    /// Gives the identity for the next.
    async fn run_transaction(&mut self, claim: Claim) -> Result<ProducerIdentity, ErrorCode> {
        let (number, late) = (self.surroundings.new_value(), claim.version.into());
        self.tell(claim.id, number, Story::Uncommitted);
        let mut topics = [EVENTS, TABLE, OFFSETS_TOPIC];
        self.random.shuffle(&mut topics);
        for topic in topics {
            self.write_in_transaction(claim, topic, number).await?;
        }
        let commit = match self.random.u8(..12) {
            0 => {
                // It walks away, and may stay away until the transaction has timed out.
                let absence_ms = self.random.u64(..2 * TRANSACTION_TIMEOUT_MS as u64);
                (self.surroundings.sleep(Duration::from_millis(absence_ms))).await;
                return Err(ErrorCode::RequestTimedOut);
            }
            choice => choice > 3,
        };
        if commit {
            self.tell(claim.id, number, Story::CommitAsked);
        }
        let end = async move |node: Rc<Node>| node.end(claim, commit).await;
        let outcome = self.insist(TRANSACTIONS_TOPIC, late, end).await;
        match outcome {
            Ok(_) if commit => self.tell(claim.id, number, Story::Committed),
            Err(ErrorCode::InvalidTxnState) if claim.version == TransactionVersion::Classic => {
                self.tell(claim.id, number, Story::Uncommitted)
            }
            _ => {}
        }
        outcome
    }

    async fn write_in_transaction(
        &mut self,
        claim: Claim,
        topic: Topic,
        number: u64,
    ) -> Result<(), ErrorCode> {
        let late = claim.version.into();
        if claim.version == TransactionVersion::Classic {
            let add = async move |node: Rc<Node>| node.add_partition(claim, topic).await;
            self.insist(TRANSACTIONS_TOPIC, late, add).await?;
        }
        if topic == OFFSETS_TOPIC {
            let commit = async move |node: Rc<Node>| {
                (node.commit_offset(claim.id, number as i64, Some(claim))).await
            };
            return self.insist(topic, late, commit).await;
        }
        let (key, sequence) = (self.any_key(number), self.next_sequence(topic));
        let batch = batch(&self.surroundings, key, Some(number));
        let batch = batch.transactional(claim.producer.id, claim.producer.epoch, sequence);
        let produce = async move |node: Rc<Node>| node.produce(topic, &batch, Some(claim)).await;
        self.insist(topic, late, produce).await
    }

    /// The markers of the last transaction may still be on their way.
    async fn commit_plainly(&mut self, group: &'static str) {
        let number = self.surroundings.new_value();
        let commit = async move |it: Rc<Node>| it.commit_offset(group, number as i64, None).await;
        let committed = self.insist(OFFSETS_TOPIC, Late::Dropped, commit);
        committed.await.unwrap();
        self.tell(group, number, Story::OffsetCommitted);
    }

    /// A deposed coordinator may answer from the past, as in Kafka, so its word does not count.
    async fn read_offset(&mut self, group: &'static str) {
        loop {
            let fetch = async move |node: Rc<Node>| node.fetch_offset(group).await;
            let fetched = self.insist(OFFSETS_TOPIC, Late::Dropped, fetch);
            let (offset, epoch) = fetched.await.unwrap();
            let image = self.surroundings.image.borrow().clone();
            if super::partition(&image, OFFSETS_TOPIC)
                .unwrap()
                .leader_epoch
                == epoch
            {
                let number = self.surroundings.new_value();
                return self.tell(group, number, Story::OffsetRead(offset));
            }
            self.leaders.remove(OFFSETS_TOPIC);
        }
    }

    fn tell(&self, id: &'static str, number: u64, story: Story) {
        let mut checker = self.surroundings.checker.borrow_mut();
        checker.note_story(id, number, story);
    }
}

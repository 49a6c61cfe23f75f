//! What is known of one transactional id, and its record, which is in Kafka's format.
//!
//! Two tagged fields are added, which Kafka's readers pass over: each topic's id, so that a
//! topic made again is no part of an older transaction, and the producer's previous epoch,
//! so that a retry is recognised by the next coordinator too.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{Ending, Name};
use crate::model::{PartitionId, ProducerEpoch, ProducerId, ProducerIdentity, Timestamp, TopicId};
use crate::producer::TransactionVersion;
use crate::state_machine::{Reader, Turn, Unreadable, Writer};

const KEY_VERSION: i16 = 0;
const VALUE_VERSION: i16 = 1;
const FLEXIBLE_FROM: i16 = 1;

const PREVIOUS_ID_TAG: usize = 0;
const NEXT_ID_TAG: usize = 1;
const VERSION_TAG: usize = 2;
/// Ours, far above any that Kafka will use.
const PREVIOUS_EPOCH_TAG: usize = 10_000;
const TOPIC_ID_TAG: usize = 10_000;

/// Markers may carry it but no client gets it, so that any client can be fenced.
pub(super) const FENCING_EPOCH: ProducerEpoch = ProducerEpoch(i16::MAX);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum State {
    Empty,
    Ongoing,
    Prepared { commit: bool },
    Complete { commit: bool },
}

/// With Kafka's names, and in the order of its numbers.
pub(super) const STATES: [(State, &str); 6] = [
    (State::Empty, "Empty"),
    (State::Ongoing, "Ongoing"),
    (State::Prepared { commit: true }, "PrepareCommit"),
    (State::Prepared { commit: false }, "PrepareAbort"),
    (State::Complete { commit: true }, "CompleteCommit"),
    (State::Complete { commit: false }, "CompleteAbort"),
];

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Transaction {
    pub producer: ProducerIdentity,
    /// What the same client was before, and still is if it missed the answer.
    pub previous: Option<ProducerIdentity>,
    /// Takes over when the transaction that used up the epochs has finished.
    pub next_id: Option<ProducerId>,
    pub timeout_ms: i32,
    pub state: State,
    pub version: TransactionVersion,
    pub topics: BTreeMap<TopicId, Enrolled>,
    pub updated: Timestamp,
    pub started: Timestamp,
}

/// One topic's part in a transaction.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Enrolled {
    pub name: Arc<str>,
    pub indexes: BTreeSet<i32>,
}

impl State {
    fn number(self) -> usize {
        let number = STATES.iter().position(|(state, _)| *state == self);
        number.expect("every state is listed")
    }

    pub fn name(self) -> &'static str {
        STATES[self.number()].1
    }
}

impl Transaction {
    pub fn empty(producer: ProducerIdentity, timeout_ms: i32) -> Self {
        Self {
            producer,
            previous: None,
            next_id: None,
            timeout_ms,
            state: State::Empty,
            version: TransactionVersion::Classic,
            topics: BTreeMap::new(),
            updated: Timestamp::NONE,
            started: Timestamp::NONE,
        }
    }

    /// Who the client is, which is ahead of the markers while the producer id changes.
    pub fn client(&self) -> ProducerIdentity {
        self.next_id.map_or(self.producer, ProducerIdentity::first)
    }

    pub fn contains(&self, partition: PartitionId) -> bool {
        let topic = self.topics.get(&partition.topic);
        topic.is_some_and(|topic| topic.indexes.contains(&partition.index))
    }

    pub fn prepare(&mut self, commit: bool, version: TransactionVersion) {
        if version == TransactionVersion::V2 {
            self.previous = Some(self.producer);
            self.producer = self.producer.bumped();
        }
        (self.state, self.version) = (State::Prepared { commit }, version);
    }

    pub fn ending(&self, id: &Name) -> Option<Ending> {
        let State::Prepared { commit } = self.state else {
            return None;
        };
        let partitions = self.topics.iter().flat_map(|(&topic, enrolled)| {
            let indexes = enrolled.indexes.iter();
            indexes.map(move |&index| PartitionId { topic, index })
        });
        Some(Ending {
            id: id.clone(),
            producer: self.producer,
            commit,
            version: self.version,
            partitions: partitions.collect(),
        })
    }

    pub fn complete(&mut self) {
        let State::Prepared { commit } = self.state else {
            panic!("a transaction finishes once, after its decision");
        };
        (self.producer, self.next_id) = (self.client(), None);
        self.state = State::Complete { commit };
        self.topics.clear();
    }

    pub fn store(&mut self, id: &str, turn: &mut Turn) {
        self.updated = turn.wall_clock;
        turn.write(key(id), Some(&*self), Self::write);
    }

    fn write(&self, writer: &mut Writer) {
        writer.version(VALUE_VERSION, FLEXIBLE_FROM);
        writer.int64(self.producer.id.0);
        writer.int16(self.producer.epoch.0);
        writer.int32(self.timeout_ms);
        writer.int8(self.state.number() as i8);
        writer.array(&self.topics, |writer, (id, topic)| {
            writer.string(&topic.name);
            writer.array(&topic.indexes, |writer, index| writer.int32(*index));
            writer.end_with(|fields| fields.add(TOPIC_ID_TAG, |it| it.uuid(id.0)));
        });
        writer.int64(self.updated.0);
        writer.int64(self.started.0);
        writer.end_with(|fields| {
            if let Some(previous) = self.previous {
                fields.add(PREVIOUS_ID_TAG, |it| it.int64(previous.id.0));
            }
            if let Some(next) = self.next_id {
                fields.add(NEXT_ID_TAG, |it| it.int64(next.0));
            }
            fields.add(VERSION_TAG, |it| it.int16(self.version.level()));
            if let Some(previous) = self.previous {
                fields.add(PREVIOUS_EPOCH_TAG, |it| it.int16(previous.epoch.0));
            }
        });
    }

    pub fn read(value: &[u8]) -> Result<Self, Unreadable> {
        let mut reader = Reader::new(value);
        reader.version(VALUE_VERSION, FLEXIBLE_FROM)?;
        let producer = ProducerIdentity::new(reader.int64()?, reader.int16()?);
        let mut transaction = Self::empty(producer, reader.int32()?);
        let state = STATES.get(reader.int8()? as usize);
        transaction.state = state.ok_or(Unreadable::Invalid("state"))?.0;
        transaction.topics = reader.array(read_topic)?;
        transaction.updated = Timestamp(reader.int64()?);
        transaction.started = Timestamp(reader.int64()?);
        let (mut id, mut epoch) = (None, None);
        reader.end_with(|tag, mut field| {
            match tag {
                PREVIOUS_ID_TAG => id = Some(field.int64()?),
                PREVIOUS_EPOCH_TAG => epoch = Some(field.int16()?),
                NEXT_ID_TAG => transaction.next_id = Some(ProducerId(field.int64()?)),
                VERSION_TAG => transaction.version = TransactionVersion::at_level(field.int16()?),
                _ => {}
            }
            Ok(())
        })?;
        transaction.previous = id.zip(epoch).map(|(id, it)| ProducerIdentity::new(id, it));
        Ok(transaction)
    }
}

fn read_topic(reader: &mut Reader) -> Result<(TopicId, Enrolled), Unreadable> {
    let enrolled = Enrolled {
        name: reader.string()?.into(),
        indexes: reader.array(Reader::int32)?,
    };
    let field = reader.end_with_tag(TOPIC_ID_TAG)?;
    let id = field.ok_or(Unreadable::Invalid("topic id"))?.uuid()?;
    Ok((TopicId(id), enrolled))
}

fn key(id: &str) -> impl FnOnce(&mut Writer) {
    move |writer| {
        writer.int16(KEY_VERSION);
        writer.string(id);
    }
}

pub(super) fn read_key(key: &[u8]) -> Result<&str, Unreadable> {
    let mut reader = Reader::new(key);
    reader.version(KEY_VERSION, i16::MAX)?;
    reader.string()
}

pub(super) fn erase(id: &str, turn: &mut Turn) {
    turn.write(key(id), None, Transaction::write);
}

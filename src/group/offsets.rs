//! One group's committed offsets, and their records.
//!
//! Each offset remembers its topic's id, so a topic that is deleted and made again never
//! inherits it, even if the broker stopped before it could remove it. Only a record of
//! [`EXPIRING_VERSION`] has no place for the id.

use std::collections::{BTreeMap, BTreeSet};

use super::Name;
use super::key::Key;
use super::pending::{Pending, Whereabouts};
use crate::metadata::Image;
use crate::model::{LeaderEpoch, Offset, ProducerId, Timestamp, TopicId};
use crate::state_machine::{Reader, Turn, Unreadable, Writer};

/// The only version with an expiry time. It has no leader epoch and no topic id.
const EXPIRING_VERSION: i16 = 1;
const NEWEST_VERSION: i16 = 4;
const FLEXIBLE_FROM: i16 = 4;

/// About the memory of a topic's collection, and of an offset apart from its metadata.
const TOPIC_SIZE: usize = 640;
const OFFSET_SIZE: usize = 160;
const PENDING_SIZE: usize = 640;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Committed {
    pub offset: Offset,
    /// Means nothing to us, and goes back as it came.
    pub leader_epoch: i32,
    pub metadata: Box<str>,
    pub time: Timestamp,
    /// Set only by old clients, which may choose their own retention.
    pub expiry: Option<Timestamp>,
    /// Missing from records of older versions, until the group is loaded.
    pub topic: Option<TopicId>,
}

impl Committed {
    /// More than a record takes, apart from its three strings.
    pub const RECORD_OVERHEAD: usize = 72;

    /// Whether its topic is gone, even if another has taken the name.
    pub fn is_orphaned(&self, image: &Image) -> bool {
        self.topic.is_none_or(|topic| image.was_deleted(topic))
    }

    pub fn write(&self, writer: &mut Writer) {
        let version = self.expiry.map_or(NEWEST_VERSION, |_| EXPIRING_VERSION);
        writer.version(version, FLEXIBLE_FROM);
        writer.int64(self.offset.0);
        if version == NEWEST_VERSION {
            writer.int32(self.leader_epoch);
        }
        writer.string(&self.metadata);
        writer.int64(self.time.0);
        match (self.expiry, self.topic) {
            (Some(expiry), _) => writer.int64(expiry.0),
            (None, Some(topic)) => writer.end_with_tagged(|writer| writer.uuid(topic.0)),
            (None, None) => writer.end(),
        }
    }

    pub fn read(value: &[u8]) -> Result<Self, Unreadable> {
        let mut reader = Reader::new(value);
        let version = reader.version(NEWEST_VERSION, FLEXIBLE_FROM)?;
        Ok(Self {
            offset: Offset(reader.int64()?),
            leader_epoch: match version {
                3.. => reader.int32()?,
                _ => LeaderEpoch::to_wire(None),
            },
            metadata: reader.string()?.into(),
            time: Timestamp(reader.int64()?),
            expiry: match version {
                EXPIRING_VERSION => Some(Timestamp(reader.int64()?)),
                _ => None,
            },
            topic: reader
                .end()?
                .map(|mut tagged| tagged.uuid().map(TopicId))
                .transpose()?,
        })
    }
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct Offsets {
    /// By topic name, then by partition. No topic is without an offset.
    in_force: BTreeMap<Name, BTreeMap<i32, Committed>>,
    pub pending: Pending,
}

impl Offsets {
    pub fn is_empty(&self) -> bool {
        self.in_force.is_empty() && self.pending.is_empty()
    }

    pub fn topics(&self) -> impl Iterator<Item = (&Name, &BTreeMap<i32, Committed>)> {
        self.in_force.iter()
    }

    pub fn get(&self, topic: &str, partition: i32) -> Option<&Committed> {
        self.in_force.get(topic)?.get(&partition)
    }

    /// About the memory that they take.
    pub fn size(&self) -> usize {
        let in_force = self.in_force.iter().map(|(topic, partitions)| {
            let offsets = partitions
                .values()
                .map(|it| OFFSET_SIZE + it.metadata.len());
            TOPIC_SIZE + topic.len() + offsets.sum::<usize>()
        });
        let pending = (self.pending.iter()).map(|(.., it)| PENDING_SIZE + it.metadata.len());
        in_force.chain(pending).sum()
    }

    /// What committing these topics, partitions and metadata must claim.
    ///
    /// A partition's first pending offset counts as the one that it will become, so that a group's
    /// transactions go on when memory is short. Those of further producers count in full.
    pub fn growth<'a>(
        &self,
        commits: impl Iterator<Item = (&'a Name, i32, &'a str)>,
        producer: Option<ProducerId>,
    ) -> usize {
        let (mut growth, mut new_topic) = (0, None);
        for (topic, partition, metadata) in commits {
            let partitions = self.in_force.get(topic);
            if partitions.is_none() && new_topic.replace(topic) != Some(topic) {
                growth += TOPIC_SIZE + topic.len();
            }
            let has_rival = producer.is_some_and(|it| self.pending.has_rival(it, topic, partition));
            growth += match partitions.and_then(|all| all.get(&partition)) {
                _ if has_rival => PENDING_SIZE + metadata.len(),
                Some(old) => metadata.len().saturating_sub(old.metadata.len()),
                None => OFFSET_SIZE + metadata.len(),
            };
        }
        growth
    }

    /// Takes in a record that is outside any transaction.
    pub fn apply(&mut self, topic: &str, partition: i32, value: Option<Committed>) {
        self.pending.overtake(topic, partition, value.is_none());
        self.put(topic, partition, value);
    }

    pub fn end_transaction(&mut self, producer: ProducerId, at: &Whereabouts, commit: bool) {
        if let Some(value) = self.pending.end(producer, at, commit) {
            self.put(&at.topic, at.partition, Some(value));
        }
    }

    fn put(&mut self, topic: &str, partition: i32, value: Option<Committed>) {
        match (self.in_force.get_mut(topic), value) {
            (Some(partitions), Some(committed)) => {
                partitions.insert(partition, committed);
            }
            (None, Some(committed)) => {
                self.in_force
                    .insert(topic.into(), [(partition, committed)].into());
            }
            (Some(partitions), None) => {
                partitions.remove(&partition);
                if partitions.is_empty() {
                    self.in_force.remove(topic);
                }
            }
            (None, None) => {}
        }
    }

    /// Commits an offset, or with no value deletes one.
    pub fn write(
        &mut self,
        group: &str,
        topic: &str,
        partition: i32,
        value: Option<Committed>,
        turn: &mut Turn,
    ) {
        let key = Key::Offset { topic, partition };
        turn.write(key.of(group), value.as_ref(), Committed::write);
        self.apply(topic, partition, value);
    }

    /// Deletes the doomed offsets, pending ones too, of the topics that `concerns` picks.
    pub fn delete_where(
        &mut self,
        group: &str,
        turn: &mut Turn,
        concerns: impl Fn(&str) -> bool,
        is_doomed: impl Fn(&Committed) -> bool,
    ) {
        let topics = self.in_force.iter().filter(|(topic, _)| concerns(topic));
        let in_force = topics.flat_map(|(topic, partitions)| {
            let partitions = partitions.iter();
            partitions.map(move |(partition, it)| (topic, *partition, it))
        });
        let pending = self.pending.iter().filter(|(topic, ..)| concerns(topic));
        let doomed: BTreeSet<_> = (in_force.chain(pending))
            .filter(|(.., committed)| is_doomed(committed))
            .map(|(topic, partition, _)| (topic.clone(), partition))
            .collect();
        for (topic, partition) in doomed {
            self.write(group, &topic, partition, None, turn);
            turn.log.allow_split();
        }
    }

    /// Takes an offset that was stored without a topic id to be for today's topic.
    pub fn identify_topics(&mut self, image: &Image) {
        for (name, partitions) in &mut self.in_force {
            let id = image.topic_by_name(name).map(|topic| topic.id);
            for committed in partitions.values_mut() {
                committed.topic = committed.topic.or(id);
            }
        }
    }
}

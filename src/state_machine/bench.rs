//! A machine under test, with a clock that jumps and a log in memory.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use uuid::Uuid;

use super::{Log, StateMachine, Turn};
use crate::config::BrokerConfig;
use crate::metadata::{Image, Partition, Record, Topic};
use crate::model::{NodeId, ProducerId, Timestamp, TopicId};

pub struct Bench<M> {
    pub machine: M,
    pub image: Image,
    pub config: BrokerConfig,
    start: Instant,
    pub now: Instant,
    pub random: fastrand::Rng,
    /// What each turn may add to the machine.
    pub room: usize,
    pub stored: Vec<Stored>,
}

#[derive(Clone)]
pub enum Stored {
    Record {
        key: Vec<u8>,
        value: Option<Vec<u8>>,
        producer: Option<ProducerId>,
    },
    Marker {
        producer: ProducerId,
        commit: bool,
    },
}

impl<M: StateMachine> Bench<M> {
    pub fn with_settings(settings: &[&str]) -> Self {
        let start = Instant::now();
        Self {
            machine: M::default(),
            image: Image::default(),
            config: BrokerConfig::from_overrides(settings).unwrap(),
            start,
            now: start,
            random: fastrand::Rng::with_seed(0),
            room: usize::MAX,
            stored: Vec::new(),
        }
    }

    pub fn turn<T>(&mut self, decide: impl FnOnce(&mut M, &mut Turn) -> T) -> T {
        let mut log = Log::default();
        let elapsed = (self.now - self.start).as_millis() as i64;
        let mut turn = Turn {
            now: self.now,
            wall_clock: Timestamp(1_800_000_000_000 + elapsed),
            image: &self.image,
            config: &self.config,
            random: &mut self.random,
            log: &mut log,
            room: self.room,
            reserve: 0,
        };
        let reply = decide(&mut self.machine, &mut turn);
        for batch in log.take_batches() {
            let read = batch.for_each_record(|record| {
                self.stored.push(Stored::Record {
                    key: record.key.unwrap().to_vec(),
                    value: record.value.map(<[u8]>::to_vec),
                    producer: batch.header.producer().map(|stamp| stamp.id),
                });
                ControlFlow::Continue(())
            });
            read.unwrap();
        }
        reply
    }

    pub fn write_marker(&mut self, producer: ProducerId, commit: bool) {
        self.stored.push(Stored::Marker { producer, commit });
        self.machine.end_transaction(producer, commit);
    }

    pub fn pass(&mut self, millis: i32) {
        let end = self.now + Duration::from_millis(millis as u64);
        while let Some(due) = self.machine.deadline().filter(|due| *due <= end) {
            self.now = self.now.max(due);
            self.turn(M::wake);
        }
        self.now = end;
    }

    /// Compacts the log up to a random point, and loads a new machine from it.
    pub fn restart(&mut self) {
        self.compact();
        self.machine = M::default();
        for stored in &self.stored {
            match stored {
                Stored::Record {
                    key,
                    value: Some(value),
                    producer: Some(producer),
                } => self.machine.replay_pending(*producer, key, value).unwrap(),
                Stored::Record { key, value, .. } => {
                    self.machine.replay(key, value.as_deref()).unwrap()
                }
                Stored::Marker { producer, commit } => {
                    self.machine.end_transaction(*producer, *commit)
                }
            }
        }
        self.turn(M::resume);
    }

    /// Keeps the last record of each key that was not aborted, and stops at an open transaction.
    fn compact(&mut self) {
        let (mut verdicts, mut counts) = (BTreeMap::new(), Vec::new());
        for stored in self.stored.iter().rev() {
            counts.push(match stored {
                Stored::Marker { producer, commit } => {
                    verdicts.insert(*producer, *commit);
                    Some(true)
                }
                Stored::Record { producer, .. } => {
                    producer.map_or(Some(true), |it| verdicts.get(&it).copied())
                }
            });
        }
        let counts = Vec::from_iter(counts.into_iter().rev().map_while(|it| it));
        let uncleaned = self.stored.split_off(self.random.usize(..=counts.len()));
        let mut latest = BTreeMap::new();
        for (position, stored) in self.stored.iter().enumerate() {
            if let (Stored::Record { key, .. }, true) = (stored, counts[position]) {
                latest.insert(key.clone(), position);
            }
        }
        let (keeps_tombstones, mut positions) = (self.random.bool(), 0..);
        self.stored
            .retain(|stored| match (stored, positions.next()) {
                (Stored::Record { key, value, .. }, position) => {
                    latest.get(key).copied() == position && (keeps_tombstones || value.is_some())
                }
                (Stored::Marker { .. }, _) => true,
            });
        self.stored.extend(uncleaned);
    }

    pub fn change_metadata(&mut self, record: Record) {
        let older = self.image.clone();
        self.image.apply(&record);
        self.turn(|machine, turn| machine.follow(&older, turn));
    }

    pub fn create_topic(&mut self, name: &str, partitions: usize) {
        let id = TopicId(Uuid::from_u128(self.random.u128(..)));
        self.change_metadata(Record::TopicCreated(Arc::new(Topic {
            id,
            name: name.into(),
            overrides: Arc::default(),
            partitions: std::iter::repeat_n(Partition::new(vec![NodeId(0)]), partitions).collect(),
        })));
    }

    pub fn topic_id(&self, name: &str) -> TopicId {
        self.image.topic_by_name(name).unwrap().id
    }

    /// Requires that no stored value can be read once it is cut short.
    pub fn check_truncated_values(&self) {
        for stored in &self.stored {
            let Stored::Record { key, value, .. } = stored else {
                continue;
            };
            let value = value.as_ref().unwrap();
            for length in 0..value.len() {
                assert!(M::default().replay(key, Some(&value[..length])).is_err());
            }
        }
    }
}

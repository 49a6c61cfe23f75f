//! Groups under test: one machine with a clock that jumps and a log in memory.

mod arbitrary;
mod classic;
mod consumer;
mod offsets;
mod simulation;

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::channel::oneshot::{self, Receiver};
use kafka_protocol::error::ParseResponseErrorCode;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, JoinGroupRequest,
    JoinGroupResponse, OffsetCommitRequest, SyncGroupRequest, SyncGroupResponse,
};
use uuid::Uuid;

use super::{Caller, Groups, wire};
use crate::config::BrokerConfig;
use crate::metadata::{Image, Partition, Record, Topic};
use crate::model::{ErrorCode, NodeId, Timestamp, TopicId};
use crate::state_machine::{Log, StateMachine, Turn};

const GROUP: &str = "group";
/// Exists from the start.
const TOPIC: &str = "topic";
const PARTITIONS: usize = 6;
const SESSION_MS: i32 = 45_000;
const REBALANCE_MS: i32 = 60_000;

struct Fixture {
    groups: Groups,
    image: Image,
    config: BrokerConfig,
    start: Instant,
    now: Instant,
    random: fastrand::Rng,
    stored: Vec<(Vec<u8>, Option<Vec<u8>>)>,
}

impl Fixture {
    /// Has no delays, unless `settings` bring them back.
    fn new(settings: &[&str]) -> Self {
        let no_delays = [
            "group.initial.rebalance.delay.ms=0",
            "group.consumer.assignment.interval.ms=0",
        ];
        let start = Instant::now();
        let mut fixture = Self {
            groups: Groups::default(),
            image: Image::default(),
            config: BrokerConfig::from_overrides(&[&no_delays, settings].concat()).unwrap(),
            start,
            now: start,
            random: fastrand::Rng::with_seed(0),
            stored: Vec::new(),
        };
        fixture.create_topic(TOPIC, PARTITIONS);
        fixture
    }

    fn turn<T>(&mut self, decide: impl FnOnce(&mut Groups, &mut Turn) -> T) -> T {
        let mut log = Log::default();
        let elapsed = (self.now - self.start).as_millis() as i64;
        let mut turn = Turn {
            now: self.now,
            wall_clock: Timestamp(1_800_000_000_000 + elapsed),
            image: &self.image,
            config: &self.config,
            random: &mut self.random,
            log: &mut log,
        };
        let reply = decide(&mut self.groups, &mut turn);
        for batch in log.take_batches() {
            let read = batch.for_each_record(|record| {
                let value = record.value.map(<[u8]>::to_vec);
                self.stored.push((record.key.unwrap().to_vec(), value));
                ControlFlow::Continue(())
            });
            read.unwrap();
        }
        reply
    }

    fn pass(&mut self, millis: i32) {
        let end = self.now + Duration::from_millis(millis as u64);
        while let Some(due) = self.groups.deadline().filter(|due| *due <= end) {
            self.now = self.now.max(due);
            self.turn(Groups::wake);
        }
        self.now = end;
    }

    /// Compacts the log up to a random point, and loads a new machine from it.
    fn restart(&mut self) {
        let uncleaned = self
            .stored
            .split_off(self.random.usize(..=self.stored.len()));
        let keys = self.stored.iter().map(|(key, _)| key.clone());
        let latest: BTreeMap<_, _> = keys.zip(1..).collect();
        let (keeps_tombstones, mut position) = (self.random.bool(), 0);
        self.stored.retain(|(key, value)| {
            position += 1;
            latest[key] == position && (keeps_tombstones || value.is_some())
        });
        self.stored.extend(uncleaned);

        self.groups = Groups::default();
        for (key, value) in &self.stored {
            self.groups.replay(key, value.as_deref()).unwrap();
        }
        self.turn(Groups::resume);
    }

    fn change_metadata(&mut self, record: Record) {
        let older = self.image.clone();
        self.image.apply(&record);
        self.turn(|groups, turn| groups.follow(&older, turn));
    }

    fn create_topic(&mut self, name: &str, partitions: usize) {
        let id = TopicId(Uuid::from_u128(self.random.u128(..)));
        self.change_metadata(Record::TopicCreated(Arc::new(Topic {
            id,
            name: name.into(),
            overrides: Arc::default(),
            partitions: std::iter::repeat_n(Partition::new(vec![NodeId(0)]), partitions).collect(),
        })));
    }

    fn topic_id(&self, name: &str) -> TopicId {
        self.image.topic_by_name(name).unwrap().id
    }

    fn grow_topic(&mut self) {
        self.change_metadata(Record::PartitionsAdded {
            topic: self.topic_id(TOPIC),
            partitions: vec![Partition::new(vec![NodeId(0)])],
        });
    }

    /// The group's state as ListGroups shows it, if it exists.
    fn state(&self) -> Option<String> {
        self.groups
            .list()
            .next()
            .map(|it| it.group_state.to_string())
    }

    fn join(&mut self, request: &JoinGroupRequest, version: i16) -> Receiver<JoinGroupResponse> {
        let (waiter, answer) = oneshot::channel();
        self.turn(|groups, turn| groups.join(request, &caller(version), waiter, turn));
        answer
    }

    fn sync(&mut self, request: &SyncGroupRequest) -> Receiver<SyncGroupResponse> {
        let (waiter, answer) = oneshot::channel();
        self.turn(|groups, turn| groups.sync(request, waiter, turn));
        answer
    }

    fn consumer_heartbeat(
        &mut self,
        request: &ConsumerGroupHeartbeatRequest,
    ) -> Result<ConsumerGroupHeartbeatResponse, ErrorCode> {
        let reply = self.turn(|groups, turn| groups.consumer_heartbeat(request, &caller(1), turn));
        reply.map_err(|refusal| refusal.code)
    }

    /// The outcome for the request's first partition.
    fn commit(&mut self, request: &OffsetCommitRequest) -> Result<(), ErrorCode> {
        self.turn(|groups, turn| groups.commit(request, 9, turn))[0]
    }

    /// Every offset of the group, by partition.
    fn offsets(&self) -> BTreeMap<i32, i64> {
        let request = OffsetFetchRequestGroup::default()
            .with_group_id(wire(GROUP).into())
            .with_member_id(None)
            .with_topics(None);
        let topics = self.groups.fetch(&request, 9, &self.image).unwrap();
        let partitions = topics.into_iter().flat_map(|topic| topic.partitions);
        partitions
            .map(|it| (it.partition_index, it.committed_offset))
            .collect()
    }
}

fn caller(version: i16) -> Caller {
    Caller {
        version,
        client_id: "client".into(),
        address: Ipv4Addr::LOCALHOST.into(),
        subject: None,
    }
}

/// A commit by the member of this id and generation, or with `("", -1)` by an outsider.
fn commit((member, generation): (&str, i32), partition: i32, offset: i64) -> OffsetCommitRequest {
    let partition = OffsetCommitRequestPartition::default()
        .with_partition_index(partition)
        .with_committed_offset(offset);
    let topic = OffsetCommitRequestTopic::default()
        .with_name(wire(TOPIC).into())
        .with_partitions(vec![partition]);
    OffsetCommitRequest::default()
        .with_group_id(wire(GROUP).into())
        .with_member_id(wire(member))
        .with_generation_id_or_member_epoch(generation)
        .with_topics(vec![topic])
}

#[track_caller]
fn answered<T>(mut answer: Receiver<T>) -> T {
    answer.try_recv().unwrap().expect("the request still waits")
}

fn is_waiting<T>(answer: &mut Receiver<T>) -> bool {
    answer.try_recv().unwrap().is_none()
}

fn outcome(error_code: i16) -> Result<(), ErrorCode> {
    error_code.err().map_or(Ok(()), Err)
}

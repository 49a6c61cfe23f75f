//! Groups under test, and the requests that most tests need.

mod arbitrary;
mod classic;
mod consumer;
mod memory;
mod offsets;
mod simulation;
mod transactions;

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use futures::channel::oneshot::{self, Receiver};
use kafka_protocol::error::ParseResponseErrorCode;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopics,
};
use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, JoinGroupRequest,
    JoinGroupResponse, OffsetCommitRequest, SyncGroupRequest, SyncGroupResponse,
};

use super::{Caller, Groups, wire};
use crate::metadata::{Partition, Record};
use crate::model::{ErrorCode, NodeId};
use crate::state_machine::{Bench, StateMachine, Turn};

const GROUP: &str = "group";
/// Exists from the start.
const TOPIC: &str = "topic";
const PARTITIONS: usize = 6;
const SESSION_MS: i32 = 45_000;
const REBALANCE_MS: i32 = 60_000;

type Fixture = Bench<Groups>;

impl Fixture {
    /// Has no delays, unless `settings` bring them back.
    fn new(settings: &[&str]) -> Self {
        let no_delays = [
            "group.initial.rebalance.delay.ms=0",
            "group.consumer.assignment.interval.ms=0",
        ];
        let mut fixture = Self::with_settings(&[&no_delays, settings].concat());
        fixture.create_topic(TOPIC, PARTITIONS);
        fixture
    }

    fn grow_topic(&mut self) {
        self.change_metadata(Record::PartitionsAdded {
            topic: self.topic_id(TOPIC),
            partitions: vec![Partition::new(vec![NodeId(0)])],
        });
    }

    /// The group's state as ListGroups shows it, if it exists.
    fn state(&self) -> Option<String> {
        self.machine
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
        self.turn(|groups, turn| groups.commit(request, 9, None, turn))[0]
    }

    /// Every offset of the group, by partition.
    fn offsets(&self) -> BTreeMap<i32, i64> {
        let topics = self
            .machine
            .fetch(&fetch_all(), 9, false, &self.image)
            .unwrap();
        let partitions = topics.into_iter().flat_map(|topic| topic.partitions);
        partitions
            .map(|it| (it.partition_index, it.committed_offset))
            .collect()
    }
}

fn fetch_all() -> OffsetFetchRequestGroup {
    OffsetFetchRequestGroup::default()
        .with_group_id(wire(GROUP).into())
        .with_member_id(None)
        .with_topics(None)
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

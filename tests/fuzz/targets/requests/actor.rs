//! One of a script's two clients, and what it has learned. They share a group and a transactional
//! id, so each can displace the other.

use std::any::Any;
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use kafka_protocol::messages::consumer_group_heartbeat_response::TopicPartitions;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::Observer;
use super::broker::{Broker, Entrance};
use super::connection::Connection;
use super::templates::{Cue, Template};

/// Of the batch that a produce sends to each partition.
const RECORDS_PER_BATCH: i32 = 3;

pub struct Actor {
    address: SocketAddr,
    connection: Option<Connection>,
    /// The request that has not been answered.
    awaited: Option<(&'static Template, Cue)>,
    pub topic_ids: [Uuid; 2],
    /// Of the group, and of the transaction.
    pub id: StrBytes,
    /// What it calls itself where it may choose.
    pub name: StrBytes,
    pub member_id: StrBytes,
    /// Or its member epoch.
    pub generation: i32,
    /// Only the leader of a classic group is told of them.
    pub members: Vec<StrBytes>,
    pub assigned: Vec<TopicPartitions>,
    pub producer_id: ProducerId,
    pub producer_epoch: i16,
    pub is_transactional: bool,
    /// The next one, by topic and partition.
    pub sequences: BTreeMap<(usize, i32), i32>,
    pub session_id: i32,
    pub session_epoch: i32,
    pub last_offset: i64,
}

impl Actor {
    pub fn new(number: usize, broker: &Broker) -> Self {
        Self {
            address: broker.address(Entrance::Open),
            connection: None,
            awaited: None,
            topic_ids: broker.janitor.topic_ids,
            id: format!("script-{}", broker.janitor.scripts).into(),
            name: format!("actor-{number}").into(),
            member_id: StrBytes::default(),
            generation: -1,
            members: Vec::new(),
            assigned: Vec::new(),
            producer_id: ProducerId(-1),
            producer_epoch: -1,
            is_transactional: false,
            sequences: BTreeMap::new(),
            session_id: 0,
            session_epoch: 0,
            last_offset: 0,
        }
    }

    /// Hangs up on a request that still waits, as a client that has timed out does.
    pub fn send(&mut self, template: &'static Template, cue: Cue, frame: &[u8]) {
        if self.awaited.replace((template, cue)).is_some() {
            self.connection = None;
        }
        let open = || Connection::open(self.address);
        self.connection.get_or_insert_with(open).send(frame);
    }

    /// Takes the awaited answer. False if it has not come and the connection is still open.
    pub fn collect(&mut self, patience: Duration, observer: Observer) -> bool {
        let (Some((template, cue)), Some(connection)) = (self.awaited, &mut self.connection) else {
            return true;
        };
        match connection.receive(patience) {
            Ok(None) => return false,
            Ok(Some(frame)) => {
                let response = (template.decode)(frame, cue.version);
                observer(template.key.try_into().unwrap(), cue.version, &response);
                self.learn(&*response, cue);
            }
            Err(_) => self.connection = None,
        }
        self.awaited = None;
        true
    }

    fn learn(&mut self, response: &dyn Any, cue: Cue) {
        if let Some(joined) = response.downcast_ref::<JoinGroupResponse>() {
            (self.member_id, self.generation) = (usable(&joined.member_id), joined.generation_id);
            self.members = Vec::from_iter(joined.members.iter().map(|it| usable(&it.member_id)));
        } else if let Some(beat) = response.downcast_ref::<ConsumerGroupHeartbeatResponse>() {
            self.member_id = beat.member_id.as_ref().map(usable).unwrap_or_default();
            self.generation = beat.member_epoch;
            if let Some(assignment) = &beat.assignment {
                self.assigned = assignment.topic_partitions.clone();
            }
        } else if let Some(given) = response.downcast_ref::<InitProducerIdResponse>() {
            self.is_transactional = !cue.option(0);
            self.become_producer(given.producer_id, given.producer_epoch);
        } else if let Some(ended) = response.downcast_ref::<EndTxnResponse>() {
            self.become_producer(ended.producer_id, ended.producer_epoch);
        } else if let Some(fetched) = response.downcast_ref::<FetchResponse>() {
            self.session_id = fetched.session_id;
            self.session_epoch = (self.session_epoch + 1) * i32::from(fetched.session_id != 0);
        } else if let Some(produced) = response.downcast_ref::<ProduceResponse>() {
            let topics = produced.responses.iter();
            let partitions = topics.flat_map(|topic| &topic.partition_responses);
            for partition in partitions.filter(|partition| partition.error_code == 0) {
                let place = (cue.topic, partition.index);
                *self.sequences.entry(place).or_default() += RECORDS_PER_BATCH;
                self.last_offset = partition.base_offset;
            }
        }
    }

    fn become_producer(&mut self, id: ProducerId, epoch: i16) {
        if id.0 >= 0 {
            (self.producer_id, self.producer_epoch) = (id, epoch);
            self.sequences.clear();
        }
    }
}

/// A refusal may repeat an id that is too long for the older versions of a request.
fn usable(id: &StrBytes) -> StrBytes {
    let fits = i16::try_from(id.len()).is_ok();
    if fits {
        id.clone()
    } else {
        StrBytes::default()
    }
}

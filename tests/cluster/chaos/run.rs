//! What the clients of one run share: its topics and groups, and the history that they write.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::net::SocketAddr;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime};

use rdkafka::message::{BorrowedMessage, Headers};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use crate::fixture::cluster::NodeId;
use crate::fixture::{Bootstrap, Cluster, Topic, patience};
use crate::history::{
    Change, Consumer, GroupId, History, Moment, Outcome, Partition, Place, Poll, Send,
    TransactionId, Value,
};
use crate::librdkafka;

/// Writers fill this topic.
pub const INPUT: &str = "input";
/// Copiers fill this one, in transactions.
pub const OUTPUT: &str = "output";
/// It is compacted. A writer sets and deletes its keys, and so does each transaction.
pub const TABLE: &str = "table";
pub const TOPICS: [&str; 3] = [INPUT, OUTPUT, TABLE];
pub const PARTITIONS: i32 = 3;

/// The groups that read everything, with their protocols. See [`super::scout::twin`] for the names.
pub const SUBSCRIBERS: [(GroupId, &str); 2] = [("old-Aa", "classic"), ("modern-Aa", "consumer")];
/// Each is a group, and its copier's first transactional id.
pub const COPIERS: [GroupId; 2] = ["first-copier-Aa", "other-copier-Aa"];

/// After this long librdkafka sends a request again, and the first may arrive at any later time.
pub const SOCKET_TIMEOUT: Duration = Duration::from_secs(3);

/// So that librdkafka turns to another broker in seconds.
const IMPATIENT_CLIENT: [&str; 5] = [
    "socket.connection.setup.timeout.ms=1000",
    "topic.metadata.refresh.interval.ms=1000",
    "reconnect.backoff.max.ms=200",
    "retry.backoff.ms=50",
    "retry.backoff.max.ms=200",
];

/// Where a record goes.
pub type Target = (Partition, Option<Change>);

pub fn partitions_of(topic: &'static str) -> impl Iterator<Item = Partition> {
    (0..PARTITIONS).map(move |index| Partition { topic, index })
}

pub fn all_partitions() -> impl Iterator<Item = Partition> {
    TOPICS.into_iter().flat_map(partitions_of)
}

/// The name may have a session's number after it.
pub fn partition(name: &str, index: i32) -> Partition {
    let topic = name.split('-').next().unwrap();
    let mut known = all_partitions();
    (known.find(|known| (known.topic, known.index) == (topic, index))).expect("unknown partition")
}

/// Padded to sizes that differ, so that batches do not line up with blocks.
pub fn encode(value: Value) -> String {
    let padding = " ".repeat(value.number as usize % 500);
    format!("{} {}{padding}", value.writer, value.number)
}

/// A tombstone has its value in a header.
pub fn decode(message: &BorrowedMessage<'_>) -> (Place, Value) {
    let bytes = (message.payload()).or_else(|| message.headers()?.get(0).value);
    let text = str::from_utf8(bytes.unwrap()).unwrap();
    let (writer, number) = text.trim_end().split_once(' ').unwrap();
    let value = Value {
        writer: writer.parse().unwrap(),
        number: number.parse().unwrap(),
    };
    assert_eq!(text, encode(value), "a damaged record");
    let partition = partition(message.topic(), message.partition());
    (partition.at(message.offset()), value)
}

/// Prints a step of the run, with the time as the nodes log it.
pub fn announce(step: impl Display) {
    println!(
        "{} {step}",
        humantime::format_rfc3339_millis(SystemTime::now())
    );
}

/// Waits for a condition but does not insist, since the checker tells better what is missing.
pub fn hope_for(mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + patience();
    while !condition() && Instant::now() < deadline {
        sleep(Duration::from_millis(100));
    }
}

pub struct Run {
    pub brokers: BTreeMap<NodeId, SocketAddr>,
    pub topics: BTreeMap<&'static str, Topic>,
    bootstrap_servers: String,
    history: Mutex<History>,
    /// When each partition's latest successful write began.
    written: Mutex<BTreeMap<Partition, Moment>>,
}

impl Bootstrap for Run {
    fn bootstrap_servers(&self) -> String {
        self.bootstrap_servers.clone()
    }
}

impl Run {
    pub fn new(cluster: &Cluster, session: usize) -> Self {
        let brokers = cluster.brokers().into_iter();
        let create = |topic| {
            let settings = match topic {
                TABLE => ["cleanup.policy=compact", "segment.ms=2000"],
                _ => ["segment.bytes=1048576", "segment.ms=86400000"],
            };
            cluster.create_topic(&format!("{topic}-{session}"), PARTITIONS, 3, &settings)
        };
        Self {
            brokers: brokers.map(|id| (id, cluster[id].address())).collect(),
            topics: TOPICS.map(|name| (name, create(name))).into(),
            bootstrap_servers: cluster.bootstrap_servers(),
            history: Mutex::default(),
            written: Mutex::default(),
        }
    }

    pub fn config(&self, settings: &[&str]) -> ClientConfig {
        let timeout = format!("socket.timeout.ms={}", SOCKET_TIMEOUT.as_millis());
        let settings = [&IMPATIENT_CLIENT[..], &[&timeout], settings];
        librdkafka::config(self, &settings.concat())
    }

    /// A topic's name in the cluster.
    pub fn name_of(&self, topic: &str) -> &str {
        &self.topics[topic].name
    }

    /// A negative offset stands for the beginning.
    pub fn partition_list(&self, places: impl IntoIterator<Item = Place>) -> TopicPartitionList {
        let mut list = TopicPartitionList::new();
        for Place { partition, offset } in places {
            let (topic, offset) = (self.name_of(partition.topic), Offset::Offset(offset.max(0)));
            (list.add_partition_offset(topic, partition.index, offset)).unwrap();
        }
        list
    }

    pub fn history(&self) -> MutexGuard<'_, History> {
        // The history is most wanted after a panic.
        self.history.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn now(&self) -> Moment {
        self.history().tick()
    }

    /// Notes a send that is about to be made, and counts `value` up for the next.
    pub fn begin_send(
        &self,
        value: &mut Value,
        (partition, change): Target,
        transaction: Option<TransactionId>,
    ) -> Value {
        let send = Send {
            partition,
            change,
            began: self.now(),
            transaction,
            outcome: Outcome::Unknown,
            offset: None,
        };
        value.number += 1;
        self.history().sends.insert(*value, send);
        *value
    }

    pub fn end_send(&self, value: Value, outcome: Outcome, offset: Option<i64>) {
        let mut history = self.history();
        let send = history.sends.get_mut(&value).unwrap();
        (send.outcome, send.offset) = (outcome, offset);
        if outcome == Outcome::Ok && send.transaction.is_none() {
            self.note_write(send.partition, send.began);
        }
    }

    pub fn note_write(&self, partition: Partition, began: Moment) {
        let mut written = self.written.lock().unwrap();
        let latest = written.entry(partition).or_default();
        *latest = began.max(*latest);
    }

    pub fn is_written_since(&self, moment: Moment, partition: Partition) -> bool {
        self.written.lock().unwrap().get(&partition) > Some(&moment)
    }

    pub fn note_poll(&self, consumer: Consumer, message: &BorrowedMessage<'_>) -> Place {
        let ((place, value), at) = (decode(message), self.now());
        let mut history = self.history();
        let polls = history.polls.entry(consumer).or_default();
        polls.push(Poll::Record { place, value, at });
        place
    }

    pub fn note_move(&self, consumer: Consumer, partition: Partition) {
        let mut history = self.history();
        let polls = history.polls.entry(consumer).or_default();
        polls.push(Poll::Moved(partition));
    }
}

//! Producers and consumers of librdkafka, the client under most of Kafka's non-Java users.
//!
//! They keep the library's default settings, apart from the `key=value` pairs a test gives.

use std::sync::Mutex;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;
use rdkafka::producer::{
    BaseRecord, DeliveryResult, Producer as _, ProducerContext, ThreadedProducer,
};
use rdkafka::{ClientConfig, ClientContext, Message};

use crate::fixture::{Bootstrap, PATIENCE, wait_until};

/// A record as it was acknowledged or consumed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Placed {
    pub partition: i32,
    pub offset: i64,
    pub value: String,
}

impl From<&BorrowedMessage<'_>> for Placed {
    fn from(message: &BorrowedMessage<'_>) -> Self {
        Self {
            partition: message.partition(),
            offset: message.offset(),
            value: String::from_utf8_lossy(message.payload().unwrap_or_default()).into_owned(),
        }
    }
}

pub fn config(brokers: &impl Bootstrap, settings: &[&str]) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", brokers.bootstrap_servers());
    for setting in settings {
        let (key, value) = setting.split_once('=').unwrap();
        config.set(key, value);
    }
    config
}

#[derive(Default)]
struct Deliveries(Mutex<Vec<Result<Placed, KafkaError>>>);

impl ClientContext for Deliveries {}

impl ProducerContext for Deliveries {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        let outcome = result.as_ref().map(Placed::from);
        let outcome = outcome.map_err(|(error, _)| error.clone());
        self.0.lock().unwrap().push(outcome);
    }
}

pub struct Producer(ThreadedProducer<Deliveries>);

impl Producer {
    pub fn new(brokers: &impl Bootstrap, settings: &[&str]) -> Self {
        let producer = config(brokers, settings).create_with_context(Deliveries::default());
        Self(producer.unwrap())
    }

    /// Queues a value, which is also its key, so that values spread over the partitions.
    pub fn send(&self, topic: &str, value: &str) {
        wait_until("the producer's queue has room", || {
            match self.0.send(BaseRecord::to(topic).key(value).payload(value)) {
                Ok(()) => true,
                Err((KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull), _)) => false,
                Err((error, _)) => panic!("{error}"),
            }
        });
    }

    /// Waits for all that is queued, which must succeed, and returns where it went, in order.
    pub fn flush(&self) -> Vec<Placed> {
        self.0.flush(PATIENCE).unwrap();
        let mut deliveries = self.0.context().0.lock().unwrap();
        let mut placed = Vec::from_iter(deliveries.drain(..).map(Result::unwrap));
        placed.sort();
        placed
    }

    /// Sends `count` different values and flushes.
    pub fn fill(&self, topic: &str, count: usize) -> Vec<Placed> {
        for number in 0..count {
            self.send(topic, &format!("record number {number} of {topic}"));
        }
        self.flush()
    }
}

/// A group member that starts from the earliest offset where the group has committed none.
pub fn subscribe(
    brokers: &impl Bootstrap,
    group: &str,
    topic: &str,
    settings: &[&str],
) -> BaseConsumer {
    let mut config = config(
        brokers,
        &[&["auto.offset.reset=earliest"], settings].concat(),
    );
    let consumer: BaseConsumer = config.set("group.id", group).create().unwrap();
    consumer.subscribe(&[topic]).unwrap();
    consumer
}

/// The next `count` records, by partition and offset. They must arrive in that order too.
pub fn consume(consumer: &BaseConsumer, count: usize) -> Vec<Placed> {
    let mut records = Vec::new();
    wait_until(&format!("{count} records are consumed"), || {
        while records.len() < count
            && let Some(message) = consumer.poll(Duration::from_millis(100))
        {
            records.push(Placed::from(&message.unwrap()));
        }
        records.len() == count
    });
    records.sort_by_key(|record| record.partition);
    assert!(
        records.is_sorted(),
        "a partition's records are out of order"
    );
    records
}

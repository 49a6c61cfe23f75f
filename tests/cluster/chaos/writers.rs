//! The clients that fill the input and the table, with `acks=all`.

use std::sync::Arc;
use std::thread::sleep;
use std::time::Duration;

use kafka_protocol::ResponseError;
use rdkafka::ClientContext;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseRecord, DeliveryResult, Producer, ProducerContext, ThreadedProducer};

use super::run::{INPUT, PARTITIONS, Run, TABLE, Target, decode, encode, partition};
use super::scout::{Scout, TIMEOUT};
use super::workload::Shift;
use crate::fixture::{Batch, patience};
use crate::history::{Change, Outcome, TransactionId, Value};

const LONGEST_REST_MS: u64 = 200;
const LARGEST_BURST: usize = 8;

/// Beyond this many unacknowledged records a writer waits, so that a slow cluster gets less work.
const BACKLOG_MAX: i32 = 32;

/// Keys are drawn from a few that move on with time, so that mistakes are not all overwritten.
const KEYS_IN_USE: u64 = 4;
const MOMENTS_PER_KEY: u64 = 200;

/// Puts acknowledgements in the history. A send that librdkafka gives up on stays unknown.
pub struct Receipts(Arc<Run>);

impl ClientContext for Receipts {}

impl ProducerContext for Receipts {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        if let Ok(message) = result {
            let (place, value) = decode(message);
            let offset = (place.offset >= 0).then_some(place.offset);
            self.0.end_send(value, Outcome::Ok, offset);
        }
    }
}

/// An idempotent librdkafka producer whose sends are in the history.
pub struct Sender(pub ThreadedProducer<Receipts>);

impl Sender {
    pub fn new(run: &Arc<Run>, settings: &[&str]) -> Self {
        let common = ["enable.idempotence=true", "request.timeout.ms=1500"];
        let config = run.config(&[&common, settings].concat());
        Self(config.create_with_context(Receipts(run.clone())).unwrap())
    }

    /// Sends the value that follows `last`. False if librdkafka refuses it.
    pub fn send(
        &self,
        last: &mut Value,
        target @ (to, change): Target,
        transaction: Option<TransactionId>,
    ) -> bool {
        let run = &self.0.context().0;
        let value = run.begin_send(last, target, transaction);
        let (key, text) = (change.map(|change| change.key.to_string()), encode(value));
        let mut record = BaseRecord::to(run.name_of(to.topic)).partition(to.index);
        record.key = key.as_ref();
        let queued = self.0.send(match change {
            Some(Change { deletes: true, .. }) => {
                let (key, value) = ("value", Some(&text));
                record.headers(OwnedHeaders::new().insert(Header { key, value }))
            }
            _ => record.payload(&text),
        });
        queued
            .inspect_err(|_| run.end_send(value, Outcome::Failed, None))
            .is_ok()
    }
}

impl Shift {
    /// Comes before this client's first value.
    pub fn no_value(&self) -> Value {
        Value {
            writer: self.number,
            number: 0,
        }
    }

    pub fn any_target(&mut self, topic: &str) -> Target {
        let change = (topic == TABLE).then(|| Change {
            key: self.run.now() / MOMENTS_PER_KEY + self.random.u64(..KEYS_IN_USE),
            deletes: self.random.u8(..3) == 0,
        });
        (partition(topic, self.random.i32(0..PARTITIONS)), change)
    }

    fn rest(&mut self) {
        sleep(Duration::from_millis(self.random.u64(..LONGEST_REST_MS)));
    }
}

/// Never gives up on a record, since librdkafka may repeat others once it has.
pub fn write_idempotently(mut shift: Shift) {
    let sender = Sender::new(&shift.run, &["message.timeout.ms=0", "linger.ms=0"]);
    let mut last = shift.no_value();
    while shift.goes_on() {
        for _ in 0..shift.random.usize(1..=LARGEST_BURST) {
            let topic = shift.random.choice([INPUT, INPUT, TABLE]).unwrap();
            sender.send(&mut last, shift.any_target(topic), None);
            // A broker that loses or reorders this producer's batches causes one.
            assert_eq!(sender.0.client().fatal_error(), None);
        }
        shift.rest();
        while sender.0.in_flight_count() > BACKLOG_MAX && shift.goes_on() {
            shift.rest();
        }
    }
    sender.0.flush(patience()).unwrap();
}

/// Sends each value once, so that refusals and silences reach the history as they are.
pub fn write_without_retries(mut shift: Shift) {
    let run = shift.run.clone();
    let mut scout = Scout::new(run.clone(), shift.random.fork());
    let mut last = shift.no_value();
    while shift.goes_on() {
        shift.rest();
        let target @ (partition, _) = shift.any_target(INPUT);
        let Some(leader) = scout.leader(partition) else {
            scout.look_around();
            continue;
        };
        let value = run.begin_send(&mut last, target, None);
        let request = run.topics[INPUT].produce([(partition.index, Batch::of([encode(value)]))]);
        let request = request.with_timeout_ms(TIMEOUT.as_millis() as i32 / 2);
        let answer = scout.call(leader.broker, &request);
        let answer = answer.map(|mut answer| answer.responses[0].partition_responses.remove(0));
        match answer.map(|answer| (answer.error_code, answer.base_offset)) {
            Some((0, offset)) => run.end_send(value, Outcome::Ok, Some(offset)),
            Some((error, offset)) => {
                assert_eq!(offset, -1, "an offset came with error {error}");
                // NOT_LEADER_OR_FOLLOWER, like a timeout, may come after the append.
                if error == ResponseError::NotEnoughReplicas.code() {
                    run.end_send(value, Outcome::Failed, None);
                }
                scout.look_around();
            }
            None => scout.look_around(),
        }
    }
}

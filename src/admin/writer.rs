//! Writes records to one topic, as an idempotent producer with `acks=all`.
//!
//! # Promises
//! - A key goes to the partition that Java's producer gives it.
//! - Each partition gets its records once and in order. After a failure that may pass, every
//!   unacknowledged batch is sent again, and the broker drops those that it has.
//!
//! # Limits
//! A caller that uses [`Writer::make_room`] has about [`OPEN_BYTES_MAX`] and
//! [`SEALED_BYTES_MAX`] of records in memory.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::sync::Arc;

use bytes::Bytes;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::produce_response::PartitionProduceResponse;
use kafka_protocol::messages::{InitProducerIdRequest, ProduceRequest};
use tokio::time::sleep;

use super::client::{BACKOFF, Patience};
use super::connection::{Connection, wire};
use super::error::check;
use super::layout::request_for;
use super::{Admin, AdminError, ConfigOwner, Layout, Result, Selection, TopicPartition};
use crate::config::Address;
use crate::model::{ErrorCode, ProducerIdentity, Timestamp};
use crate::record::{BatchBuilder, Codec, RecordHeader, sequence_after};

const OPEN_BYTES_MAX: usize = 16 << 20;
const SEALED_BYTES_MAX: usize = 8 << 20;

/// Unless the topic takes only smaller ones.
const BATCH_SIZE: usize = 512 << 10;
/// More than a record takes besides its key, value and headers, and a header besides its two parts.
const FRAMING_SIZE: usize = 32;

/// To one broker. It remembers as many batches of each partition.
const IN_FLIGHT_MAX: usize = 5;
const REQUEST_BYTES_MAX: usize = 1 << 20;
/// Keeps the responses small enough to wait in the socket while further requests are written.
const REQUEST_BATCHES_MAX: usize = 500;

#[derive(Clone, Copy, Debug)]
pub struct Writing {
    pub codec: Codec,
    /// Before compression. By default, it suits the topic's `max.message.bytes`.
    pub batch_size: Option<usize>,
}

#[derive(Clone, Copy)]
pub struct NewRecord<'a> {
    pub timestamp: Timestamp,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: &'a [RecordHeader<'a>],
}

impl NewRecord<'_> {
    fn size_at_most(&self) -> usize {
        let size = |bytes: Option<&[u8]>| bytes.map_or(0, <[u8]>::len);
        let headers = self.headers.iter();
        let headers = headers.map(|(name, value)| FRAMING_SIZE + name.len() + size(*value));
        FRAMING_SIZE + size(self.key) + size(self.value) + headers.sum::<usize>()
    }
}

struct Sealed {
    bytes: Bytes,
    records: i32,
}

/// One partition's unacknowledged records.
struct Queue {
    key: TopicPartition,
    open: Option<BatchBuilder>,
    sealed: VecDeque<Sealed>,
    next_sequence: i32,
    /// How many of `sealed` are in flight, and how many may be.
    sent: usize,
    /// One until the leader knows this producer: before that, it would take any batch first.
    window: usize,
}

/// The connection to one leader.
struct Line {
    connection: Connection,
    in_flight: usize,
}

/// The next batch of each of some queues.
#[derive(Default)]
struct Shipment {
    queues: Vec<usize>,
    size: usize,
}

pub struct Writer {
    admin: Admin,
    topic: Arc<str>,
    identity: ProducerIdentity,
    codec: Codec,
    batch_size: usize,
    layout: Layout,
    queues: Vec<Queue>,
    /// The queues that have sealed batches.
    waiting: BTreeSet<usize>,
    /// The queue that takes records without a key, until its batch is full.
    sticky: usize,
    /// Pushed since all batches were last sealed.
    pushed_bytes: usize,
    sealed_bytes: usize,
    lines: HashMap<Address, Line>,
    /// The requests that await their responses, oldest first.
    in_flight: VecDeque<(Address, Shipment)>,
    patience: Patience,
    acknowledged: u64,
}

/// As Java's producer chooses.
fn partition_of(key: &[u8], partitions: usize) -> usize {
    (murmur2::murmur2(key, murmur2::KAFKA_SEED) & 0x7fff_ffff) as usize % partitions
}

impl Admin {
    /// Records are spread over the selected partitions as over a topic of that many.
    pub async fn write(&self, selection: &Selection, writing: Writing) -> Result<Writer> {
        let layout = self.layout_for(request_for([&*selection.topic])).await?;
        let keys = layout.select(std::slice::from_ref(selection))?;
        let queues = Vec::from_iter(keys.into_iter().map(Queue::new));
        if queues.is_empty() {
            let missing = format!("partition in {:?}", selection.topic);
            return Err(AdminError::Missing(missing));
        }
        let batch_size = match writing.batch_size {
            Some(size) => size,
            None => self.batch_size_for(&selection.topic).await,
        };
        Ok(Writer {
            admin: self.clone(),
            topic: selection.topic.as_str().into(),
            identity: self.persist(|| self.new_producer()).await?,
            codec: writing.codec,
            batch_size,
            layout,
            sticky: fastrand::usize(..queues.len()),
            queues,
            waiting: BTreeSet::new(),
            pushed_bytes: 0,
            sealed_bytes: 0,
            lines: HashMap::new(),
            in_flight: VecDeque::new(),
            patience: self.patience(),
            acknowledged: 0,
        })
    }

    /// Leaves room for data that a codec expands. A producer need not be allowed to see configs.
    async fn batch_size_for(&self, topic: &str) -> usize {
        let configs = self.configs(&ConfigOwner::Topic(topic.to_owned())).await;
        let mut configs = configs.into_iter().flatten();
        let limit = configs.find(|config| config.name == "max.message.bytes");
        let limit = limit.and_then(|config| config.value?.parse::<usize>().ok());
        limit.map_or(BATCH_SIZE, |limit| BATCH_SIZE.min(limit / 4 * 3))
    }

    async fn new_producer(&self) -> Result<ProducerIdentity> {
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        let response = self.ask_any(&request).await?;
        check(response.error_code, &None, || "start a producer".to_owned())?;
        let (id, epoch) = (response.producer_id.0, response.producer_epoch);
        Ok(ProducerIdentity::new(id, epoch))
    }
}

impl Queue {
    fn new(key: TopicPartition) -> Self {
        Self {
            key,
            open: None,
            sealed: VecDeque::new(),
            next_sequence: 0,
            sent: 0,
            window: 1,
        }
    }
}

impl Writer {
    /// How many records the brokers have confirmed.
    pub fn acknowledged(&self) -> u64 {
        self.acknowledged
    }

    pub fn push(&mut self, record: NewRecord<'_>) {
        let size = record.size_at_most();
        let keyed = (record.key).map(|key| partition_of(key, self.queues.len()));
        let place = keyed.unwrap_or(self.sticky);
        let open = self.queues[place].open.as_ref();
        if open.is_some_and(|open| open.size() + size > self.batch_size) {
            self.seal(place);
            self.sticky = (place + 1) % self.queues.len();
        }
        let open = &mut self.queues[keyed.unwrap_or(self.sticky)].open;
        let open = open.get_or_insert_with(|| BatchBuilder::new(self.codec));
        open.push_with_headers(record.timestamp, record.key, record.value, record.headers);
        self.pushed_bytes += size;
    }

    /// Sends the full batches, and waits while too many are unacknowledged.
    pub async fn make_room(&mut self) -> Result<()> {
        if self.pushed_bytes > OPEN_BYTES_MAX {
            self.seal_all();
        }
        self.drain_to(SEALED_BYTES_MAX).await
    }

    /// Waits until every record is acknowledged.
    pub async fn flush(&mut self) -> Result<()> {
        self.seal_all();
        self.drain_to(0).await
    }

    fn seal_all(&mut self) {
        (0..self.queues.len()).for_each(|place| self.seal(place));
        self.pushed_bytes = 0;
    }

    fn seal(&mut self, place: usize) {
        let queue = &mut self.queues[place];
        let Some(open) = queue.open.take() else {
            return;
        };
        let ProducerIdentity { id, epoch } = self.identity;
        let batch = open.finish().stamped(id, epoch, queue.next_sequence);
        let (bytes, records) = (batch.to_bytes(), batch.header.record_count());
        queue.next_sequence = sequence_after(queue.next_sequence, records);
        self.sealed_bytes += bytes.len();
        queue.sealed.push_back(Sealed { bytes, records });
        self.waiting.insert(place);
    }

    async fn drain_to(&mut self, bytes: usize) -> Result<()> {
        loop {
            let step = match self.send().await {
                Ok(()) if self.sealed_bytes <= bytes => return Ok(()),
                Ok(()) => self.receive().await,
                Err(error) => Err(error),
            };
            if let Err(error) = step {
                self.rewind(error).await?;
            }
        }
    }

    /// Sends all that the windows allow.
    async fn send(&mut self) -> Result<()> {
        let limit = self.admin.timeouts().request;
        (self.lines).retain(|_, line| line.in_flight > 0 || !line.connection.is_retired());
        while let shipments = self.shipments()?
            && !shipments.is_empty()
        {
            for (leader, shipment) in shipments {
                let request = self.request(&shipment);
                let line = match self.lines.entry(leader.clone()) {
                    Entry::Occupied(line) => line.into_mut(),
                    Entry::Vacant(room) => room.insert(Line {
                        connection: self.admin.borrow(&leader).await?,
                        in_flight: 0,
                    }),
                };
                line.connection.send(&request, limit).await?;
                line.in_flight += 1;
                self.in_flight.push_back((leader, shipment));
            }
        }
        Ok(())
    }

    /// One more request for each leader that can take one.
    fn shipments(&self) -> Result<Vec<(Address, Shipment)>> {
        let is_full = |line: &Line| line.in_flight == IN_FLIGHT_MAX || line.connection.is_retired();
        let mut shipments = BTreeMap::<&Address, Shipment>::new();
        for &place in &self.waiting {
            let queue = &self.queues[place];
            let next = queue.sealed.get(queue.sent);
            let Some(batch) = next.filter(|_| queue.sent < queue.window) else {
                continue;
            };
            let leader = self.layout.leader(&queue.key)?;
            if self.lines.get(leader).is_some_and(is_full) {
                continue;
            }
            let shipment = shipments.entry(leader).or_default();
            if shipment.size < REQUEST_BYTES_MAX && shipment.queues.len() < REQUEST_BATCHES_MAX {
                shipment.queues.push(place);
                shipment.size += batch.bytes.len();
            }
        }
        let owned = |(leader, shipment): (&Address, _)| (leader.clone(), shipment);
        Ok(shipments.into_iter().map(owned).collect())
    }

    /// Counts the shipment's batches as sent.
    fn request(&mut self, shipment: &Shipment) -> ProduceRequest {
        let mut topic = TopicProduceData::default().with_name(wire(&self.topic));
        for &place in &shipment.queues {
            let queue = &mut self.queues[place];
            let data = PartitionProduceData::default()
                .with_index(queue.key.partition)
                .with_records(Some(queue.sealed[queue.sent].bytes.clone()));
            topic.partition_data.push(data);
            queue.sent += 1;
        }
        ProduceRequest::default()
            .with_acks(-1)
            .with_timeout_ms(self.admin.broker_timeout_ms())
            .with_topic_data(vec![topic])
    }

    /// Takes the response to the oldest request.
    async fn receive(&mut self) -> Result<()> {
        let Some((leader, shipment)) = self.in_flight.pop_front() else {
            return Ok(());
        };
        let line = self.lines.get_mut(&leader).expect("its line is kept");
        line.in_flight -= 1;
        let limit = self.admin.timeouts().request;
        let response = line.connection.receive::<ProduceRequest>(limit).await?;
        let answers = (response.responses.iter()).flat_map(|topic| &topic.partition_responses);
        let answers: HashMap<_, _> = answers.map(|answer| (answer.index, answer)).collect();
        let mut outcome = Ok(());
        for place in shipment.queues {
            let key = &self.queues[place].key;
            match verdict(key, answers.get(&key.partition).copied()) {
                Ok(()) => self.acknowledge(place),
                failure => outcome = failure,
            }
        }
        outcome
    }

    fn acknowledge(&mut self, place: usize) {
        let queue = &mut self.queues[place];
        let batch = queue.sealed.pop_front().expect("it was in flight");
        (queue.sent, queue.window) = (queue.sent - 1, IN_FLIGHT_MAX);
        self.sealed_bytes -= batch.bytes.len();
        self.acknowledged += batch.records as u64;
        if queue.sealed.is_empty() {
            self.waiting.remove(&place);
        }
        self.patience.restore();
    }

    /// Forgets what is in flight, so that it is sent again to the leaders of the moment.
    async fn rewind(&mut self, error: AdminError) -> Result<()> {
        self.patience.bear(error)?;
        self.lines.clear();
        self.in_flight.clear();
        for queue in &mut self.queues {
            (queue.sent, queue.window) = (0, 1);
        }
        sleep(BACKOFF).await;
        self.layout = self.admin.layout_for(request_for([&*self.topic])).await?;
        Ok(())
    }
}

fn verdict(key: &TopicPartition, answer: Option<&PartitionProduceResponse>) -> Result<()> {
    let action = || format!("write to {key}");
    let answer = answer.ok_or_else(|| AdminError::unanswered(action()))?;
    if answer.error_code == ErrorCode::DuplicateSequenceNumber.code() {
        return Ok(());
    }
    let of_record = answer.record_errors.first();
    let message = of_record.map_or(&answer.error_message, |it| &it.batch_index_error_message);
    check(answer.error_code, message, action)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_hash_as_in_javas_producer() {
        for (key, hash) in [
            ("21", -973_932_308_i32),
            ("foobar", -790_332_482),
            ("abc", 479_470_107),
        ] {
            let partition = (hash & i32::MAX) as usize % 1000;
            assert_eq!(partition_of(key.as_bytes(), 1000), partition);
        }
    }
}

//! Checks a produce's batches on the connection's shard, and sorts those that pass by owner.

use std::time::Duration;

use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::produce_response::{
    BatchIndexAndErrorMessage, PartitionProduceResponse, TopicProduceResponse,
};
use kafka_protocol::messages::{ProduceRequest, ProduceResponse, TopicName};
use smallvec::SmallVec;

use super::topic_ref;
use crate::api::Rights;
use crate::api::dispatch::Call;
use crate::metadata::Topic;
use crate::metrics::Moment;
use crate::model::{ErrorCode, PartitionId, ShardId, Timestamp};
use crate::record::{self, Batch, BatchError, Codec, Header, TimestampType};
use crate::runtime;
use crate::security::acl::{Operation, Resource};
use crate::shard::{Place, Route, TopicRef};

/// How long one request may validate before the rest of the shard has a turn.
const TURN: Duration = Duration::from_micros(500);

/// An uncompressed batch below this size is checked too quickly to look at the clock for.
const LIGHT_BATCH_MAX: usize = 4096;

/// The most refused records that one response lists.
const RECORD_ERRORS_MAX: usize = 10_000;

/// One owner's part of a request.
pub struct Share {
    pub owner: ShardId,
    pub batches: Vec<(PartitionId, Batch)>,
    pub slots: SmallVec<[Slot; 4]>,
}

/// Where a batch's outcome goes in the response.
pub struct Slot {
    pub topic: u32,
    pub partition: u32,
    /// Whether the response tells the time with which the batch is stored.
    pub tells_time: bool,
}

struct Validation {
    version: i16,
    acks: i16,
    names_transaction: bool,
    now: Timestamp,
    shares: SmallVec<[Share; 2]>,
    /// A topic's own codec can make batches far larger than they were sent.
    bytes_left: usize,
    /// What that has added, and is yet to be charged.
    growth: usize,
    record_errors_left: usize,
    /// Whether the last batch may have taken long, and when the request last had its turn.
    was_heavy: bool,
    turn_began: Moment,
}

/// The response with the refusals filled in, and the batches that passed.
pub async fn validate(
    request: ProduceRequest,
    rights: &Rights,
    call: &mut Call,
    now: Timestamp,
) -> (ProduceResponse, SmallVec<[Share; 2]>) {
    let view = call.context.shard.view();
    let mut validation = Validation {
        version: call.context.version,
        acks: request.acks,
        names_transaction: request.transactional_id.is_some(),
        now,
        shares: SmallVec::new(),
        bytes_left: call.context.shard.intake.frame_size_max(),
        growth: 0,
        record_errors_left: RECORD_ERRORS_MAX,
        was_heavy: false,
        turn_began: Moment::now(),
    };
    let transaction = request.transactional_id.map_or(Ok(()), |id| {
        Ok(rights.check(Operation::Write, Resource::transactional_id(&id))?)
    });
    let mut responses = Vec::with_capacity(request.topic_data.len());
    for mut topic in request.topic_data {
        keep_last_of_each(&mut topic);
        let named = topic_ref(&topic.name, topic.topic_id, validation.version);
        let route = transaction.and_then(|()| rights.route(Operation::Write, named, &view));
        let count = topic.partition_data.len();
        let mut answers = Vec::with_capacity(count);
        for partition in topic.partition_data {
            if validation.was_heavy && Moment::now().since(validation.turn_began) > TURN {
                (call.memory.decoded).add(std::mem::take(&mut validation.growth));
                runtime::yield_in(runtime::Lane::Records).await;
                validation.turn_began = Moment::now();
            }
            let place_in_response = (responses.len() as u32, answers.len() as u32);
            let answer = PartitionProduceResponse::default()
                .with_index(partition.index)
                .with_base_offset(-1);
            let answer = answers.push_mut(answer);
            let placed = route.and_then(|route| Ok((route, route.place(partition.index)?)));
            if placed.is_err_and(|code| code.is_retriable()) {
                note_turned_away(call, named, &partition, now);
            }
            match placed
                .and_then(|(route, place)| Ok((place, validation.check(route, partition, answer)?)))
            {
                Ok((place, batch)) => share_of(&mut validation.shares, place.shard, count).add(
                    place,
                    batch,
                    place_in_response,
                ),
                Err(code) => answer.error_code = code.code(),
            }
        }
        // The name is copied so that it does not pin the frame while the disk works.
        let name = TopicName(topic.name.as_str().to_owned().into());
        let response = TopicProduceResponse::default()
            .with_name(name)
            .with_topic_id(topic.topic_id);
        responses.push(response.with_partition_responses(answers));
    }
    call.memory.decoded.add(validation.growth);
    (
        ProduceResponse::default().with_responses(responses),
        validation.shares,
    )
}

impl Validation {
    /// What is wrong with a refused batch goes in `answer`.
    fn check(
        &mut self,
        route: &Route,
        partition: PartitionProduceData,
        answer: &mut PartitionProduceResponse,
    ) -> Result<Batch, ErrorCode> {
        check_writable(route, self.acks)?;
        let records = partition.records.unwrap_or_default();
        let sent = records.len();
        self.was_heavy = true;
        let batch = record::validate(records, &route.rules, self.version, self.now)
            .map_err(|error| self.explain(&error, answer))?;
        if batch.header.is_transactional() && !self.names_transaction {
            return Err(ErrorCode::TransactionalIdAuthorizationFailed);
        }
        let size = batch.header.size();
        self.was_heavy =
            size != sent || size >= LIGHT_BATCH_MAX || batch.header.codec() != Codec::None;
        if size as u64 > route.config.segment_bytes {
            return Err(ErrorCode::RecordListTooLarge);
        }
        self.bytes_left = self
            .bytes_left
            .checked_sub(size)
            .ok_or(ErrorCode::MessageTooLarge)?;
        self.growth += size.saturating_sub(sent);
        Ok(batch)
    }

    fn explain(&mut self, error: &BatchError, answer: &mut PartitionProduceResponse) -> ErrorCode {
        answer.error_message = Some(error.to_string().into());
        let faults = error
            .record_errors()
            .iter()
            .take(self.record_errors_left)
            .map(|record| {
                BatchIndexAndErrorMessage::default()
                    .with_batch_index(record.index)
                    .with_batch_index_error_message(Some(record.fault.to_string().into()))
            });
        answer.record_errors = faults.collect();
        self.record_errors_left -= answer.record_errors.len();
        error.code()
    }
}

impl Share {
    fn add(&mut self, place: Place, batch: Batch, (topic, partition): (u32, u32)) {
        let tells_time = batch.header.timestamp_type() == TimestampType::LogAppendTime;
        self.slots.push(Slot {
            topic,
            partition,
            tells_time,
        });
        self.batches.push((place.id, batch));
    }
}

#[cold]
fn note_turned_away(call: &Call, topic: TopicRef, sent: &PartitionProduceData, now: Timestamp) {
    let header = Header::parse(sent.records.as_deref().unwrap_or_default());
    if let Some(stamp) = header.ok().and_then(|header| header.producer()) {
        let turned_away = &call.context.shard.node().turned_away;
        turned_away.note(&stamp, topic, sent.index, now);
    }
}

/// Of a partition that is named twice, Kafka writes the last batch only.
fn keep_last_of_each(topic: &mut TopicProduceData) {
    let partitions = &mut topic.partition_data;
    let mut seen = [0u64; 256];
    let mut is_first = |index: i32| {
        let (word, bit) = (
            &mut seen[(index as usize / 64) % 256],
            1 << (index as usize % 64),
        );
        std::mem::replace(word, *word | bit) & bit == 0
    };
    if partitions.len() > 1 && !partitions.iter().all(|partition| is_first(partition.index)) {
        let latest: indexmap::IndexMap<_, _> = partitions
            .drain(..)
            .map(|partition| (partition.index, partition))
            .collect();
        partitions.extend(latest.into_values());
    }
}

fn check_writable(route: &Route, acks: i16) -> Result<(), ErrorCode> {
    if !(-1..=1).contains(&acks) {
        Err(ErrorCode::InvalidRequiredAcks)
    } else if Topic::is_internal(&route.topic.name) {
        Err(ErrorCode::InvalidTopicException)
    } else {
        Ok(())
    }
}

fn share_of(shares: &mut SmallVec<[Share; 2]>, owner: ShardId, capacity: usize) -> &mut Share {
    let known = shares
        .iter()
        .position(|share| share.owner == owner)
        .unwrap_or_else(|| {
            let capacity = capacity.min(1024);
            shares.push(Share {
                owner,
                batches: Vec::with_capacity(capacity),
                slots: SmallVec::with_capacity(capacity),
            });
            shares.len() - 1
        });
    &mut shares[known]
}

//! Produce: validates batches here, appends them on their owners, and answers once they
//! are durable.
//!
//! Each shard that the request touches gets one message. The connection's next produce
//! starts as soon as this one's batches are on their way, so appends keep their order.

use futures::FutureExt;
use kafka_protocol::messages::produce_request::TopicProduceData;
use kafka_protocol::messages::produce_response::{
    BatchIndexAndErrorMessage, PartitionProduceResponse, TopicProduceResponse,
};
use kafka_protocol::messages::{ApiKey, ProduceRequest, ProduceResponse, TopicName};
use smallvec::SmallVec;

use super::dispatch::{Answer, Api, Call, Closing};
use crate::metadata::Topic;
use crate::metrics::{Stage, Timeline};
use crate::model::{ErrorCode, Offset, PartitionId, ShardId, Timestamp, TopicId};
use crate::record::{self, Batch, BatchError, TimestampType};
use crate::runtime;
use crate::shard::{AppendOutcome, AppendTimes, Route, View};

/// Versions 0 to 2 are advertised but refused, as in Kafka: librdkafka compresses only if it
/// sees version 0.
pub const API: Api = Api {
    key: ApiKey::Produce as i16,
    versions: 0..=13,
    start: |call| answer(call).boxed_local(),
};

const FIRST_WITH_TOPIC_IDS: i16 = 13;

/// How many bytes are validated between looks at whether the shard should be shared.
const BYTES_PER_TURN: usize = 256 << 10;

/// One owner's part of a request.
struct Share {
    owner: ShardId,
    batches: Vec<(PartitionId, Batch)>,
    slots: SmallVec<[Slot; 4]>,
}

/// Where a batch's outcome goes in the response.
struct Slot {
    topic: u32,
    partition: u32,
    /// Whether the response tells the time with which the batch is stored.
    tells_time: bool,
}

async fn answer(mut call: Call) -> Result<Answer, Closing> {
    let request: ProduceRequest = call.decode()?;
    let (acks, now) = (request.acks, runtime::wall_clock());
    let (mut response, mut shares) = validate(request, &call, now).await;
    call.timeline.end(Stage::Validate);

    let shard = &call.context.shard;
    let own = shares
        .iter()
        .position(|share| share.owner == shard.id())
        .map(|own| shares.swap_remove(own));
    let send = |Share {
                    owner,
                    batches,
                    slots,
                }| {
        (
            slots,
            shard.call(owner, async move |owner| {
                owner.append(batches, now).await.durable().await
            }),
        )
    };
    let remote: Vec<_> = shares.into_iter().map(send).collect();
    let own = match own {
        Some(share) => Some((share.slots, shard.append(share.batches, now).await)),
        None => None,
    };
    call.context.client.may_overlap.set(true);

    let mut slowest = None;
    let mut note = |slots: &[Slot], (outcomes, times): (Vec<AppendOutcome>, AppendTimes)| {
        slots
            .iter()
            .zip(outcomes)
            .for_each(|(slot, outcome)| report(&mut response, slot, outcome));
        slowest = slowest
            .into_iter()
            .chain([times])
            .max_by_key(|times| times.commit.map(|commit| commit.ended));
    };
    if let Some((slots, appends)) = own {
        note(&slots, appends.durable().await);
    }
    for (slots, outcomes) in remote {
        note(&slots, outcomes.await);
    }
    if let Some(times) = slowest {
        charge(&mut call.timeline, times);
    }

    if acks != 0 {
        return call.respond(&response);
    }
    let mut partitions = response
        .responses
        .iter()
        .flat_map(|topic| &topic.partition_responses);
    match partitions.find_map(|partition| ErrorCode::try_from_code(partition.error_code)) {
        Some(code) => Err(Closing::SilentFailure(code)),
        None => Ok(call.finish(None)),
    }
}

/// The response with the refusals filled in, and the batches that passed.
async fn validate(
    mut request: ProduceRequest,
    call: &Call,
    now: Timestamp,
) -> (ProduceResponse, SmallVec<[Share; 2]>) {
    let (view, version) = (call.context.shard.view(), call.context.version);
    let mut shares = SmallVec::<[Share; 2]>::new();
    let mut responses = Vec::with_capacity(request.topic_data.len());
    let mut unyielded = 0;
    for topic in &mut request.topic_data {
        keep_last_of_each(topic);
        let route = find_route(&view, topic, version);
        let mut answers = Vec::with_capacity(topic.partition_data.len());
        let count = topic.partition_data.len();
        for partition in std::mem::take(&mut topic.partition_data) {
            let slot = (responses.len() as u32, answers.len() as u32);
            let answer = answers.push_mut(
                PartitionProduceResponse::default()
                    .with_index(partition.index)
                    .with_base_offset(-1),
            );
            let placed = route.and_then(|route| {
                Ok((
                    route,
                    route
                        .place(partition.index)
                        .ok_or(ErrorCode::UnknownTopicOrPartition)?,
                ))
            });
            let (route, place) = match placed
                .and_then(|placed| check_writable(placed.0, request.acks).map(|()| placed))
            {
                Ok(placed) => placed,
                Err(code) => {
                    answer.error_code = code.code();
                    continue;
                }
            };
            let records = partition.records.unwrap_or_default();
            unyielded += records.len();
            match record::validate(records, &route.rules, version, now) {
                Ok(batch) if batch.header.size() as u64 > route.config.segment_bytes => {
                    answer.error_code = ErrorCode::RecordListTooLarge.code();
                }
                Ok(batch) => {
                    let tells_time = batch.header.timestamp_type() == TimestampType::LogAppendTime;
                    let share = share_of(&mut shares, place.shard, count);
                    share.batches.push((place.id, batch));
                    share.slots.push(Slot {
                        topic: slot.0,
                        partition: slot.1,
                        tells_time,
                    });
                }
                Err(error) => refuse(answer, &error),
            }
            if unyielded > BYTES_PER_TURN && answers.len() < count {
                unyielded = 0;
                runtime::yield_if_needed().await;
            }
        }
        // The name is copied so that it does not pin the frame while the disk works.
        let name = TopicName(topic.name.as_str().to_owned().into());
        responses.push(
            TopicProduceResponse::default()
                .with_name(name)
                .with_topic_id(topic.topic_id)
                .with_partition_responses(answers),
        );
    }
    (ProduceResponse::default().with_responses(responses), shares)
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

fn find_route<'a>(
    view: &'a View,
    topic: &TopicProduceData,
    version: i16,
) -> Result<&'a Route, ErrorCode> {
    let route = match version {
        FIRST_WITH_TOPIC_IDS.. => view
            .route_by_id(TopicId(topic.topic_id))
            .ok_or(ErrorCode::UnknownTopicId),
        _ => view
            .route_by_name(&topic.name)
            .ok_or(ErrorCode::UnknownTopicOrPartition),
    };
    route.map(|route| &**route)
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

fn refuse(answer: &mut PartitionProduceResponse, error: &BatchError) {
    answer.error_code = error.code().code();
    answer.error_message = Some(error.to_string().into());
    let faults = error.record_errors().iter().map(|record| {
        let message = Some(record.fault.to_string().into());
        BatchIndexAndErrorMessage::default()
            .with_batch_index(record.index)
            .with_batch_index_error_message(message)
    });
    answer.record_errors = faults.collect();
}

fn report(response: &mut ProduceResponse, slot: &Slot, outcome: AppendOutcome) {
    let answer =
        &mut response.responses[slot.topic as usize].partition_responses[slot.partition as usize];
    answer.log_start_offset = Offset::to_wire(outcome.start_offset);
    match outcome.result {
        Ok(appended) => {
            answer.base_offset = appended.base_offset.0;
            if slot.tells_time {
                answer.log_append_time_ms = appended.timestamp.0;
            }
        }
        Err(refusal) => {
            answer.error_code = refusal.code.code();
            answer.error_message = Some(refusal.message.into());
        }
    }
}

fn charge(timeline: &mut Timeline, times: AppendTimes) {
    timeline.end_at(Stage::Mailbox, times.appended);
    if let Some(commit) = times.commit {
        timeline.end_at(Stage::CommitWait, commit.began);
        timeline.end_at(Stage::Disk, commit.ended);
    }
}

//! Produce: validates batches here, appends them on their owners, and answers once they
//! are durable on as many replicas as `acks` asks for.
//!
//! Each shard that the request touches gets one message. The connection's next produce
//! starts as soon as this one's batches are on their way, so appends keep their order.

use std::time::Duration;

use futures::FutureExt;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::produce_response::{
    BatchIndexAndErrorMessage, LeaderIdAndEpoch, NodeEndpoint, PartitionProduceResponse,
    TopicProduceResponse,
};
use kafka_protocol::messages::{
    ApiKey, ProduceRequest, ProduceResponse, TopicName, TransactionalId,
};
use smallvec::SmallVec;
use uuid::Uuid;

use super::dispatch::{Answer, Api, Call, Closing};
use super::leader_hints::LeaderHints;
use super::transactions::verify_batches;
use super::{Context, Rights};
use crate::metadata::Topic;
use crate::metrics::{Moment, Stage, Timeline};
use crate::model::{ErrorCode, Offset, PartitionId, ShardId, Timestamp, TopicId};
use crate::record::{self, Batch, BatchError, Codec, TimestampType};
use crate::runtime;
use crate::security::acl::{Operation, Resource};
use crate::shard::{Acks, AppendOutcome, AppendTimes, Place, Route, Terms, TopicRef};

/// Versions 0 to 2 are advertised but refused, as in Kafka: librdkafka compresses only if it
/// sees version 0.
pub const API: Api = Api {
    key: ApiKey::Produce as i16,
    versions: 0..=13,
    start: |call| answer(call).boxed_local(),
};

const FIRST_WITH_LEADER_HINTS: i16 = 10;
const FIRST_WITH_TOPIC_IDS: i16 = 13;

/// How long one request may validate before the rest of the shard has a turn.
const TURN: Duration = Duration::from_micros(500);

/// An uncompressed batch below this size is checked too quickly to look at the clock for.
const LIGHT_BATCH_MAX: usize = 4096;

/// The most refused records that one response lists.
const RECORD_ERRORS_MAX: usize = 10_000;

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
    let throttle_time_ms = call.context.charge_produce(call.size());
    let (request, rights): (ProduceRequest, _) = call.decode()?;
    let terms = terms(&request);
    let transactional_id = request.transactional_id.clone();
    let (mut response, mut shares) = validate(request, &rights, &call, terms.now).await;
    call.timeline.end(Stage::Validate);
    if let Some(id) = transactional_id {
        // Boxed, or every other produce would carry the room for it.
        Box::pin(verify(id, &mut shares, &mut response, &call.context)).await;
    }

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
                owner.append(batches, terms).await.durable().await
            }),
        )
    };
    let remote: Vec<_> = shares.into_iter().map(send).collect();
    let own = match own {
        Some(share) => Some((share.slots, shard.append(share.batches, terms).await)),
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
            .max_by_key(|times| times.replicated.or(times.commit.map(|commit| commit.ended)));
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

    if terms.acks != Acks::Nobody {
        hint_at_leaders(&mut response, &call.context);
        return call.respond(&response.with_throttle_time_ms(throttle_time_ms));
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

/// Takes out the batches that claim to be part of a transaction and are not.
async fn verify(
    id: TransactionalId,
    shares: &mut [Share],
    response: &mut ProduceResponse,
    context: &Context,
) {
    let stamp = |batch: &Batch| {
        batch
            .header
            .producer()
            .filter(|_| batch.header.is_transactional())
    };
    let claims = shares.iter().flat_map(|Share { owner, batches, .. }| {
        let batches = batches.iter();
        batches.filter_map(|(id, batch)| {
            Some((
                Place {
                    shard: *owner,
                    id: *id,
                },
                stamp(batch)?,
            ))
        })
    });
    let mut verdicts = (verify_batches(context, id.0, &Vec::from_iter(claims)).await).into_iter();
    for share in shares {
        let sent = std::mem::take(&mut share.batches).into_iter();
        for (batch, slot) in sent.zip(std::mem::take(&mut share.slots)) {
            if let Some(Err(refusal)) = stamp(&batch.1).and_then(|_| verdicts.next()) {
                let (result, start_offset) = (Err(refusal), None);
                report(
                    response,
                    &slot,
                    AppendOutcome {
                        result,
                        start_offset,
                    },
                );
            } else {
                share.batches.push(batch);
                share.slots.push(slot);
            }
        }
    }
}

fn terms(request: &ProduceRequest) -> Terms {
    Terms {
        acks: match request.acks {
            0 => Acks::Nobody,
            1 => Acks::Leader,
            _ => Acks::InSync,
        },
        timeout: Duration::from_millis(request.timeout_ms.max(0) as u64),
        now: runtime::wall_clock(),
    }
}

/// Checks one request's batches, and sorts those that pass by owner.
struct Validation {
    version: i16,
    acks: i16,
    names_transaction: bool,
    now: Timestamp,
    shares: SmallVec<[Share; 2]>,
    /// A topic's own codec can make batches far larger than they were sent.
    bytes_left: usize,
    record_errors_left: usize,
    /// Whether the last batch may have taken long, and when the request last had its turn.
    was_heavy: bool,
    turn_began: Moment,
}

/// The response with the refusals filled in, and the batches that passed.
async fn validate(
    request: ProduceRequest,
    rights: &Rights,
    call: &Call,
    now: Timestamp,
) -> (ProduceResponse, SmallVec<[Share; 2]>) {
    let view = call.context.shard.view();
    let mut validation = Validation {
        version: call.context.version,
        acks: request.acks,
        names_transaction: request.transactional_id.is_some(),
        now,
        shares: SmallVec::new(),
        bytes_left: view.config.socket_request_max_bytes,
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
                runtime::yield_in(runtime::Lane::Records).await;
                validation.turn_began = Moment::now();
            }
            let place_in_response = (responses.len() as u32, answers.len() as u32);
            let answer = PartitionProduceResponse::default()
                .with_index(partition.index)
                .with_base_offset(-1);
            let answer = answers.push_mut(answer);
            match route.and_then(|route| validation.check(route, partition, answer)) {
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
    ) -> Result<(Place, Batch), ErrorCode> {
        let place = route.place(partition.index)?;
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
        Ok((place, batch))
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

fn topic_ref(name: &TopicName, id: Uuid, version: i16) -> TopicRef<'_> {
    match version {
        FIRST_WITH_TOPIC_IDS.. => TopicRef::Id(TopicId(id)),
        _ => TopicRef::Name(name),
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

fn hint_at_leaders(response: &mut ProduceResponse, context: &Context) {
    if context.version < FIRST_WITH_LEADER_HINTS {
        return;
    }
    let mut hints = LeaderHints::new(context);
    for topic in &mut response.responses {
        for answer in &mut topic.partition_responses {
            if answer.error_code == ErrorCode::NotLeaderOrFollower.code()
                && let named = topic_ref(&topic.name, topic.topic_id, context.version)
                && let Some((leader, epoch)) = hints.leader_of(named, answer.index)
            {
                answer.current_leader = LeaderIdAndEpoch::default()
                    .with_leader_id(leader.0.into())
                    .with_leader_epoch(epoch.0);
            }
        }
    }
    response
        .node_endpoints
        .extend(hints.leaders().map(|leader| {
            NodeEndpoint::default()
                .with_node_id(leader.id)
                .with_host(leader.host)
                .with_port(leader.port)
                .with_rack(leader.rack)
        }));
}

fn charge(timeline: &mut Timeline, times: AppendTimes) {
    timeline.end_at(Stage::Mailbox, times.appended);
    if let Some(commit) = times.commit {
        timeline.end_at(Stage::CommitWait, commit.began);
        timeline.end_at(Stage::Disk, commit.ended);
    }
    if let Some(replicated) = times.replicated {
        timeline.end_at(Stage::Replication, replicated);
    }
}

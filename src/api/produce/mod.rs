//! Produce: validates batches here, appends them on their owners, and answers once they
//! are durable on as many replicas as `acks` asks for.
//!
//! Each shard that the request touches gets one message. The connection's next produce
//! starts as soon as this one's batches are on their way, so appends keep their order.

mod validation;
mod verification;

use std::time::Duration;

use futures::FutureExt;
use kafka_protocol::messages::produce_response::{LeaderIdAndEpoch, NodeEndpoint};
use kafka_protocol::messages::{ApiKey, ProduceRequest, ProduceResponse, TopicName};
use uuid::Uuid;

use super::Context;
use super::dispatch::{Answer, Api, Call, Closing};
use super::leader_hints::LeaderHints;
use crate::metrics::{Stage, Timeline};
use crate::model::{ErrorCode, Offset, TopicId};
use crate::runtime;
use crate::shard::{Acks, AppendOutcome, AppendTimes, Terms, TopicRef};
use validation::{Share, Slot, validate};
use verification::verify;

/// Versions 0 to 2 are advertised but refused, as in Kafka: librdkafka compresses only if it
/// sees version 0.
pub const API: Api = Api {
    key: ApiKey::Produce as i16,
    versions: 0..=13,
    start: |call| answer(call).boxed_local(),
};

const FIRST_WITH_LEADER_HINTS: i16 = 10;
const FIRST_WITH_TOPIC_IDS: i16 = 13;

async fn answer(mut call: Call) -> Result<Answer, Closing> {
    let throttle_time_ms = call.context.charge_produce(call.size());
    let (request, rights): (ProduceRequest, _) = call.decode()?;
    let (acks, timeout_ms, now) = (request.acks, request.timeout_ms, runtime::wall_clock());
    let transactional_id = request.transactional_id.clone();
    let (mut response, mut shares) = validate(request, &rights, &mut call, now).await;
    let first = shares.first().and_then(|share| share.batches.first());
    let producer = first.and_then(|(_, batch)| Some(batch.header.producer()?.id));
    let terms = Terms {
        acks: acks_meant(acks),
        timeout: Duration::from_millis(timeout_ms.max(0) as u64),
        now,
        is_prolific: call.context.client.note_producer(producer),
    };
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

fn acks_meant(acks: i16) -> Acks {
    match acks {
        0 => Acks::Nobody,
        1 => Acks::Leader,
        _ => Acks::InSync,
    }
}

fn topic_ref(name: &TopicName, id: Uuid, version: i16) -> TopicRef<'_> {
    match version {
        FIRST_WITH_TOPIC_IDS.. => TopicRef::Id(TopicId(id)),
        _ => TopicRef::Name(name),
    }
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

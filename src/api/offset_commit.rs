//! OffsetCommit: stores a group's offsets, and answers once they are committed.

use std::ops::RangeInclusive;
use std::sync::Arc;

use kafka_protocol::messages::offset_commit_request::OffsetCommitRequestTopic;
use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};

use super::outcomes::error_code;
use super::{Gate, Handler};
use crate::coordinator::{self, Access, Claim};
use crate::group::Groups;
use crate::model::ErrorCode;
use crate::security::acl::{Operation, Resource};
use crate::state_machine::Turn;

impl Handler for OffsetCommitRequest {
    const VERSIONS: RangeInclusive<i16> = 2..=10;

    async fn handle(self, gate: Gate<'_>) -> OffsetCommitResponse {
        let topics = commit(self, gate.version(), None, gate).await;
        OffsetCommitResponse::default().with_topics(topics)
    }
}

/// With a `claim`, the offsets are part of that transaction.
pub(super) async fn commit(
    mut request: OffsetCommitRequest,
    version: i16,
    claim: Option<Claim>,
    gate: Gate<'_>,
) -> Vec<OffsetCommitResponseTopic> {
    let (context, rights) = gate.by_item();
    let shard = &context.shard;
    let mut topics = Vec::with_capacity(request.topics.len());
    let may_write =
        |claim: &Claim| rights.check(Operation::Write, Resource::transactional_id(&claim.id));
    let member = (claim.as_ref().map_or(Ok(()), may_write))
        .and_then(|()| rights.check(Operation::Read, Resource::group(&request.group_id)));
    let view = shard.view();
    request.topics.retain(|topic| {
        let key = (topic.name.as_str(), topic.topic_id);
        let allowed = (member.map_err(ErrorCode::from))
            .and_then(|()| rights.check_name_or_id(Operation::Read, key, &view.image));
        topics.extend(allowed.is_err().then(|| answer(topic, || allowed)));
        allowed.is_ok()
    });
    if request.topics.is_empty() {
        return topics;
    }

    let request = Arc::new(request);
    let (shared, producer) = (request.clone(), claim.as_ref().map(|it| it.producer));
    let commit =
        move |groups: &mut Groups, turn: &mut Turn| groups.commit(&shared, version, producer, turn);
    let group = &request.group_id;
    let outcomes = match claim {
        None => coordinator::run(shard, group, Access::Commit, commit).await,
        // Boxed, or every plain commit would carry the room for it.
        Some(claim) => Box::pin(coordinator::run_in_transaction(shard, group, claim, commit)).await,
    };

    let mut outcomes = outcomes.map(IntoIterator::into_iter);
    let mut next_outcome = || match &mut outcomes {
        Ok(outcomes) => outcomes.next().expect("there is one for each partition"),
        Err(error) => Err(*error),
    };
    topics.extend((request.topics.iter()).map(|topic| answer(topic, &mut next_outcome)));
    topics
}

fn answer(
    topic: &OffsetCommitRequestTopic,
    mut next_outcome: impl FnMut() -> Result<(), ErrorCode>,
) -> OffsetCommitResponseTopic {
    let partitions = topic.partitions.iter().map(|partition| {
        OffsetCommitResponsePartition::default()
            .with_partition_index(partition.partition_index)
            .with_error_code(error_code(&next_outcome()))
    });
    OffsetCommitResponseTopic::default()
        .with_name(topic.name.clone())
        .with_topic_id(topic.topic_id)
        .with_partitions(partitions.collect())
}

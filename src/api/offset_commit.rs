//! OffsetCommit: stores a group's offsets, and answers once they are on the disk.

use std::ops::RangeInclusive;
use std::sync::Arc;

use kafka_protocol::messages::offset_commit_request::OffsetCommitRequestTopic;
use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};

use super::groups::error_code;
use super::{Gate, Handler};
use crate::coordinator::{self, Access};
use crate::group::Groups;
use crate::model::ErrorCode;
use crate::security::acl::{Operation, Resource};
use crate::state_machine::Turn;

impl Handler for OffsetCommitRequest {
    const VERSIONS: RangeInclusive<i16> = 2..=10;

    async fn handle(mut self, gate: Gate<'_>) -> OffsetCommitResponse {
        let (context, rights) = gate.by_item();
        let mut topics = Vec::with_capacity(self.topics.len());
        let member = rights.check(Operation::Read, Resource::group(&self.group_id));
        context.shard.with_view(|view| {
            self.topics.retain(|topic| {
                let allowed = member.map_err(ErrorCode::from).and_then(|()| {
                    rights.check_name_or_id(
                        Operation::Read,
                        (&topic.name, topic.topic_id),
                        &view.image,
                    )
                });
                topics.extend(allowed.is_err().then(|| answer(topic, || allowed)));
                allowed.is_ok()
            })
        });
        if self.topics.is_empty() {
            return OffsetCommitResponse::default().with_topics(topics);
        }

        let request = Arc::new(self);
        let (shared, version) = (request.clone(), context.version);
        let commit =
            move |groups: &mut Groups, turn: &mut Turn| groups.commit(&shared, version, turn);
        let outcomes =
            coordinator::run(&context.shard, &request.group_id, Access::Write, commit).await;

        let mut outcomes = outcomes.map(IntoIterator::into_iter);
        let mut next_outcome = || match &mut outcomes {
            Ok(outcomes) => outcomes.next().expect("there is one for each partition"),
            Err(error) => Err(*error),
        };
        topics.extend(
            request
                .topics
                .iter()
                .map(|topic| answer(topic, &mut next_outcome)),
        );
        OffsetCommitResponse::default().with_topics(topics)
    }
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

//! OffsetCommit: stores a group's offsets, and answers once they are on the disk.

use std::ops::RangeInclusive;
use std::sync::Arc;

use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};

use super::groups::error_code;
use super::{Context, Handler};
use crate::coordinator::{self, Access};
use crate::group::Groups;
use crate::state_machine::Turn;

impl Handler for OffsetCommitRequest {
    const VERSIONS: RangeInclusive<i16> = 2..=10;

    async fn handle(self, context: &Context) -> OffsetCommitResponse {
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
        let topics = request.topics.iter().map(|topic| {
            let partitions = topic.partitions.iter().map(|partition| {
                OffsetCommitResponsePartition::default()
                    .with_partition_index(partition.partition_index)
                    .with_error_code(error_code(&next_outcome()))
            });
            OffsetCommitResponseTopic::default()
                .with_name(topic.name.clone())
                .with_topic_id(topic.topic_id)
                .with_partitions(partitions.collect())
        });
        OffsetCommitResponse::default().with_topics(topics.collect())
    }
}

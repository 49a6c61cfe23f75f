//! OffsetDelete: removes a group's offsets of topics that it no longer subscribes to.

use std::ops::RangeInclusive;

use kafka_protocol::messages::offset_delete_request::OffsetDeleteRequestTopic;
use kafka_protocol::messages::offset_delete_response::{
    OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};
use kafka_protocol::messages::{OffsetDeleteRequest, OffsetDeleteResponse};

use super::outcomes::error_code;
use super::{Gate, Handler};
use crate::coordinator::{self, Access};
use crate::group::Groups;
use crate::model::ErrorCode;
use crate::security::acl::{Operation, Resource};
use crate::state_machine::Turn;

impl Handler for OffsetDeleteRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=0;

    async fn handle(self, gate: Gate<'_>) -> OffsetDeleteResponse {
        let outcome = delete(self, gate).await;
        OffsetDeleteResponse::default()
            .with_error_code(error_code(&outcome))
            .with_topics(outcome.unwrap_or_default())
    }
}

async fn delete(
    mut request: OffsetDeleteRequest,
    gate: Gate<'_>,
) -> Result<Vec<OffsetDeleteResponseTopic>, ErrorCode> {
    let (context, rights) = gate.by_item();
    let group = request.group_id.clone();
    rights.check(Operation::Delete, Resource::group(&group))?;
    let denied = request.topics.extract_if(.., |topic| {
        rights
            .check(Operation::Read, Resource::topic(&topic.name))
            .is_err()
    });
    let mut topics: Vec<_> = denied.map(denial).collect();
    let delete = move |groups: &mut Groups, turn: &mut Turn| groups.delete_offsets(&request, turn);
    topics.extend(coordinator::run(&context.shard, &group, Access::Write, delete).await??);
    Ok(topics)
}

fn denial(topic: OffsetDeleteRequestTopic) -> OffsetDeleteResponseTopic {
    let partitions = topic.partitions.iter().map(|partition| {
        OffsetDeleteResponsePartition::default()
            .with_partition_index(partition.partition_index)
            .with_error_code(ErrorCode::TopicAuthorizationFailed.code())
    });
    OffsetDeleteResponseTopic::default()
        .with_name(topic.name)
        .with_partitions(partitions.collect())
}

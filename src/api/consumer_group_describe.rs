//! ConsumerGroupDescribe: the state, members and targets of groups of the consumer protocol.

use std::ops::RangeInclusive;

use kafka_protocol::messages::consumer_group_describe_response::{Assignment, DescribedGroup};
use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse, GroupId,
};

use super::groups::for_each_id;
use super::{Gate, Handler, Rights};
use crate::coordinator::Access;
use crate::group::Groups;
use crate::model::{ErrorCode, Refusal};
use crate::security::acl::{Operation, Resource};
use crate::state_machine::Turn;

impl Handler for ConsumerGroupDescribeRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=1;

    async fn handle(self, gate: Gate<'_>) -> ConsumerGroupDescribeResponse {
        let (context, rights) = gate.by_item();
        let check = |id: &str| rights.check(Operation::Describe, Resource::group(id));
        let describe =
            |groups: &mut Groups, id: &GroupId, turn: &mut Turn| groups.describe_consumer(id, turn);
        let outcomes = for_each_id(
            context,
            self.group_ids,
            |id| id,
            check,
            Access::Read,
            describe,
        )
        .await;
        let groups = outcomes.into_iter().map(|(id, outcome)| {
            let operations =
                rights.to_wire(Resource::group(&id), self.include_authorized_operations);
            let group = match outcome.map(|found| check_topics(found?, &rights)) {
                Ok(Ok(group)) => group.with_authorized_operations(operations),
                Ok(Err(refusal)) => DescribedGroup::default()
                    .with_error_code(refusal.code.code())
                    .with_error_message(Some(refusal.message.into())),
                Err(error) => DescribedGroup::default().with_error_code(error.code()),
            };
            group.with_group_id(id)
        });
        ConsumerGroupDescribeResponse::default().with_groups(groups.collect())
    }
}

/// A group is described only to those who may describe every topic that it is assigned.
fn check_topics(group: DescribedGroup, rights: &Rights) -> Result<DescribedGroup, Refusal> {
    let is_visible = |assignment: &Assignment| {
        let mut topics = assignment.topic_partitions.iter();
        topics.all(|it| rights.allow(Operation::Describe, Resource::topic(&it.topic_name)))
    };
    if group
        .members
        .iter()
        .all(|it| is_visible(&it.assignment) && is_visible(&it.target_assignment))
    {
        return Ok(group);
    }
    let message = "The group has described topic(s) that the client is not authorized to describe.";
    Err(Refusal::new(ErrorCode::TopicAuthorizationFailed, message))
}

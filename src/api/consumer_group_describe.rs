//! ConsumerGroupDescribe: the state, members and targets of groups of the consumer protocol.

use std::ops::RangeInclusive;

use kafka_protocol::messages::consumer_group_describe_response::DescribedGroup;
use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse, GroupId,
};

use super::groups::for_each_group;
use super::operations::Operations;
use super::{Context, Handler};
use crate::coordinator::Access;
use crate::group::Groups;
use crate::state_machine::Turn;

impl Handler for ConsumerGroupDescribeRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=1;

    async fn handle(self, context: &Context) -> ConsumerGroupDescribeResponse {
        let describe =
            |groups: &mut Groups, id: &GroupId, turn: &mut Turn| groups.describe_consumer(id, turn);
        let outcomes =
            for_each_group(context, self.group_ids, |id| id, Access::Read, describe).await;
        let operations = Operations::GROUP.to_wire(self.include_authorized_operations);
        let groups = outcomes.into_iter().map(|(id, outcome)| {
            let group = match outcome {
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

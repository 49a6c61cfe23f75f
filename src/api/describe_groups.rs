//! DescribeGroups: the state and members of classic groups.

use std::ops::RangeInclusive;

use kafka_protocol::messages::describe_groups_response::DescribedGroup;
use kafka_protocol::messages::{DescribeGroupsRequest, DescribeGroupsResponse, GroupId};

use super::groups::for_each_id;
use super::{Gate, Handler};
use crate::coordinator::Access;
use crate::group::Groups;
use crate::security::acl::{Operation, Resource};
use crate::state_machine::Turn;

/// Before this version a group that does not exist is just "Dead".
const NOT_FOUND_FROM: i16 = 6;

impl Handler for DescribeGroupsRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=6;

    async fn handle(self, gate: Gate<'_>) -> DescribeGroupsResponse {
        let (context, rights) = gate.by_item();
        let check = |id: &str| rights.check(Operation::Describe, Resource::group(id));
        let describe =
            |groups: &mut Groups, id: &GroupId, _: &mut Turn| groups.describe_classic(id);
        let outcomes =
            for_each_id(context, self.groups, |id| id, check, Access::Read, describe).await;
        let dead = || DescribedGroup::default().with_group_state("Dead".into());
        let groups = outcomes.into_iter().map(|(id, outcome)| {
            let operations =
                rights.to_wire(Resource::group(&id), self.include_authorized_operations);
            let group = match outcome {
                Ok(Ok(group)) => group.with_authorized_operations(operations),
                Ok(Err(refusal)) if context.version >= NOT_FOUND_FROM => dead()
                    .with_error_code(refusal.code.code())
                    .with_error_message(Some(refusal.message.into())),
                Ok(Err(_)) => dead().with_authorized_operations(operations),
                Err(error) => DescribedGroup::default().with_error_code(error.code()),
            };
            group.with_group_id(id)
        });
        DescribeGroupsResponse::default().with_groups(groups.collect())
    }
}

//! DeleteGroups: removes empty groups and their offsets for good.

use std::ops::RangeInclusive;

use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::{DeleteGroupsRequest, DeleteGroupsResponse, GroupId};

use super::groups::for_each_id;
use super::outcomes::error_code;
use super::{Gate, Handler};
use crate::coordinator::Access;
use crate::group::Groups;
use crate::security::acl::{Operation, Resource};
use crate::state_machine::Turn;

impl Handler for DeleteGroupsRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=3;

    async fn handle(self, gate: Gate<'_>) -> DeleteGroupsResponse {
        let (context, rights) = gate.by_item();
        let check = |id: &str| rights.check(Operation::Delete, Resource::group(id));
        let delete = |groups: &mut Groups, id: &GroupId, turn: &mut Turn| groups.delete(id, turn);
        let outcomes = for_each_id(
            context,
            self.groups_names,
            |id| id,
            check,
            Access::Write,
            delete,
        )
        .await;
        let results = outcomes.into_iter().map(|(id, outcome)| {
            DeletableGroupResult::default()
                .with_group_id(id)
                .with_error_code(error_code(&outcome.flatten()))
        });
        DeleteGroupsResponse::default().with_results(results.collect())
    }
}

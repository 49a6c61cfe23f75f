//! DeleteGroups: removes empty groups and their offsets for good.

use std::ops::RangeInclusive;

use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::{DeleteGroupsRequest, DeleteGroupsResponse, GroupId};

use super::groups::{distinct, error_code};
use super::{Context, Handler};
use crate::coordinator;
use crate::group::Groups;
use crate::state_machine::Turn;

impl Handler for DeleteGroupsRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=3;

    async fn handle(self, context: &Context) -> DeleteGroupsResponse {
        let ids = distinct(self.groups_names, GroupId::clone);
        let delete = |groups: &mut Groups, id: &GroupId, turn: &mut Turn| groups.delete(id, turn);
        let outcomes = coordinator::run_each(&context.shard, &ids, |id| id, delete).await;
        let results = ids.into_iter().zip(outcomes).map(|(id, outcome)| {
            DeletableGroupResult::default()
                .with_group_id(id)
                .with_error_code(error_code(&outcome.flatten()))
        });
        DeleteGroupsResponse::default().with_results(results.collect())
    }
}

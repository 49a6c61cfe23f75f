//! ListGroups: every group that this broker coordinates, or those of some states or types.

use std::collections::HashSet;
use std::ops::RangeInclusive;

use kafka_protocol::messages::{ListGroupsRequest, ListGroupsResponse};
use kafka_protocol::protocol::StrBytes;

use super::groups::ITEMS_MAX;
use super::outcomes::error_code;
use super::{Gate, Handler};
use crate::coordinator;
use crate::group::Groups;
use crate::model::ErrorCode;
use crate::security::acl::{Operation, Resource};

impl Handler for ListGroupsRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=5;

    async fn handle(self, gate: Gate<'_>) -> ListGroupsResponse {
        let (context, rights) = gate.by_item();
        if self.states_filter.len() + self.types_filter.len() > ITEMS_MAX {
            return ListGroupsResponse::default().with_error_code(ErrorCode::InvalidRequest.code());
        }
        let list = |groups: &Groups| Vec::from_iter(groups.list());
        let lists = coordinator::read_all(&context.shard, list).await;
        let response = ListGroupsResponse::default().with_error_code(error_code(&lists));
        let (has_state, has_type) = (filter(&self.states_filter), filter(&self.types_filter));
        let groups = lists.into_iter().flatten().flatten();
        let wanted = groups.filter(|it| has_state(&it.group_state) && has_type(&it.group_type));
        let sees_all = rights.allow(Operation::Describe, Resource::CLUSTER);
        let visible = wanted.filter(|it| {
            sees_all || rights.allow(Operation::Describe, Resource::group(&it.group_id))
        });
        response.with_groups(visible.collect())
    }
}

/// Ignores case. An empty filter lets everything pass.
fn filter(names: &[StrBytes]) -> impl Fn(&str) -> bool {
    let names: HashSet<_> = names
        .iter()
        .map(|name| name.trim().to_lowercase())
        .collect();
    move |name| names.is_empty() || names.contains(&name.to_lowercase())
}

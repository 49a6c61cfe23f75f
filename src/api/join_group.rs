//! JoinGroup: enters a classic group, and waits for its next generation.

use std::ops::RangeInclusive;

use kafka_protocol::messages::{JoinGroupRequest, JoinGroupResponse};

use super::{Context, Handler};
use crate::coordinator;
use crate::group::{Groups, refuse_join};
use crate::state_machine::Turn;

const NULLABLE_PROTOCOL_FROM: i16 = 7;

impl Handler for JoinGroupRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=9;

    async fn handle(self, context: &Context) -> JoinGroupResponse {
        let (group, caller) = (self.group_id.clone(), context.caller());
        let join = move |groups: &mut Groups, waiter, turn: &mut Turn| {
            groups.join(&self, &caller, waiter, turn);
        };
        let joined = coordinator::run_and_wait(&context.shard, &group, join).await;
        let mut response = joined.unwrap_or_else(|error| refuse_join("", error));
        if context.version < NULLABLE_PROTOCOL_FROM {
            response.protocol_name.get_or_insert_default();
        }
        response
    }
}

//! JoinGroup: enters a classic group, and waits for its next generation.

use std::ops::RangeInclusive;

use kafka_protocol::messages::{JoinGroupRequest, JoinGroupResponse};

use super::{Gate, Handler};
use crate::coordinator;
use crate::group::{Groups, refuse_join};
use crate::security::acl::{Operation, Resource};
use crate::state_machine::Turn;

const NULLABLE_PROTOCOL_FROM: i16 = 7;

impl Handler for JoinGroupRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=9;

    async fn handle(self, gate: Gate<'_>) -> JoinGroupResponse {
        let version = gate.version();
        let joined = async {
            let context = gate.require(Operation::Read, Resource::group(&self.group_id))?;
            let (group, caller) = (self.group_id.clone(), context.caller());
            let join = move |groups: &mut Groups, waiter, turn: &mut Turn| {
                groups.join(&self, &caller, waiter, turn);
            };
            coordinator::run_and_wait(&context.shard, &group, join).await
        };
        let mut response = joined.await.unwrap_or_else(|error| refuse_join("", error));
        if version < NULLABLE_PROTOCOL_FROM {
            response.protocol_name.get_or_insert_default();
        }
        response
    }
}

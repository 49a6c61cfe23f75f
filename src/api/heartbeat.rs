//! Heartbeat: keeps a classic member's session, and tells it when to rejoin.

use std::ops::RangeInclusive;

use kafka_protocol::messages::{HeartbeatRequest, HeartbeatResponse};

use super::outcomes::error_code;
use super::{Gate, Handler};
use crate::coordinator::{self, Access};
use crate::group::Groups;
use crate::security::acl::{Operation, Resource};
use crate::state_machine::Turn;

impl Handler for HeartbeatRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=4;

    async fn handle(self, gate: Gate<'_>) -> HeartbeatResponse {
        let context = match gate.require(Operation::Read, Resource::group(&self.group_id)) {
            Ok(context) => context,
            Err(denied) => return HeartbeatResponse::default().with_error_code(denied.code()),
        };
        let group = self.group_id.clone();
        let beat = move |groups: &mut Groups, turn: &mut Turn| groups.heartbeat(&self, turn);
        let outcome = coordinator::run(&context.shard, &group, Access::Read, beat).await;
        HeartbeatResponse::default().with_error_code(error_code(&outcome.flatten()))
    }
}

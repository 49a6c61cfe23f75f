//! Heartbeat: keeps a classic member's session, and tells it when to rejoin.

use std::ops::RangeInclusive;

use kafka_protocol::messages::{HeartbeatRequest, HeartbeatResponse};

use super::groups::error_code;
use super::{Context, Handler};
use crate::coordinator::{self, Access};
use crate::group::Groups;
use crate::state_machine::Turn;

impl Handler for HeartbeatRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=4;

    async fn handle(self, context: &Context) -> HeartbeatResponse {
        let group = self.group_id.clone();
        let beat = move |groups: &mut Groups, turn: &mut Turn| groups.heartbeat(&self, turn);
        let outcome = coordinator::run(&context.shard, &group, Access::Read, beat).await;
        HeartbeatResponse::default().with_error_code(error_code(&outcome.flatten()))
    }
}

//! ConsumerGroupHeartbeat: the one request of a member of the consumer protocol (KIP-848).

use std::ops::RangeInclusive;

use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};

use super::{Context, Handler};
use crate::coordinator::{self, Access};
use crate::group::Groups;
use crate::state_machine::Turn;

impl Handler for ConsumerGroupHeartbeatRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=1;

    async fn handle(self, context: &Context) -> ConsumerGroupHeartbeatResponse {
        let (group, caller) = (self.group_id.clone(), context.caller());
        let beat = move |groups: &mut Groups, turn: &mut Turn| {
            groups.consumer_heartbeat(&self, &caller, turn)
        };
        match coordinator::run(&context.shard, &group, Access::Write, beat).await {
            Ok(Ok(response)) => response,
            Ok(Err(refusal)) => ConsumerGroupHeartbeatResponse::default()
                .with_error_code(refusal.code.code())
                .with_error_message(Some(refusal.message.into())),
            Err(error) => ConsumerGroupHeartbeatResponse::default().with_error_code(error.code()),
        }
    }
}

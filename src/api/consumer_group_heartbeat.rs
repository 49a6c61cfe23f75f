//! ConsumerGroupHeartbeat: the one request of a member of the consumer protocol (KIP-848).

use std::ops::RangeInclusive;

use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};

use super::{Gate, Handler, Rights};
use crate::coordinator::{self, Access};
use crate::group::Groups;
use crate::security::acl::{Denied, Operation, Resource};
use crate::state_machine::Turn;

impl Handler for ConsumerGroupHeartbeatRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=1;

    async fn handle(self, gate: Gate<'_>) -> ConsumerGroupHeartbeatResponse {
        let (context, rights) = gate.by_item();
        if let Err(denied) = authorize(&self, &rights) {
            return ConsumerGroupHeartbeatResponse::default().with_error_code(denied.code());
        }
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

fn authorize(request: &ConsumerGroupHeartbeatRequest, rights: &Rights) -> Result<(), Denied> {
    rights.check(Operation::Read, Resource::group(&request.group_id))?;
    let mut topics = request.subscribed_topic_names.iter().flatten();
    topics.try_for_each(|name| rights.check(Operation::Describe, Resource::topic(name)))
}

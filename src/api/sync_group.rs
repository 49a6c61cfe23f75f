//! SyncGroup: brings the leader's assignments, and waits for the member's own.

use std::ops::RangeInclusive;

use kafka_protocol::messages::{SyncGroupRequest, SyncGroupResponse};

use super::{Gate, Handler};
use crate::coordinator;
use crate::group::{Groups, refuse_sync};
use crate::model::ErrorCode;
use crate::security::acl::{Operation, Resource};
use crate::state_machine::Turn;

const NAMES_PROTOCOL_FROM: i16 = 5;

impl Handler for SyncGroupRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=5;

    async fn handle(self, gate: Gate<'_>) -> SyncGroupResponse {
        let names_protocol = self.protocol_type.is_some() && self.protocol_name.is_some();
        if gate.version() >= NAMES_PROTOCOL_FROM && !names_protocol {
            return refuse_sync(ErrorCode::InconsistentGroupProtocol);
        }
        let context = match gate.require(Operation::Read, Resource::group(&self.group_id)) {
            Ok(context) => context,
            Err(denied) => return refuse_sync(denied.into()),
        };
        let group = self.group_id.clone();
        let sync =
            move |groups: &mut Groups, waiter, turn: &mut Turn| groups.sync(&self, waiter, turn);
        let synced = coordinator::run_and_wait(&context.shard, &group, sync).await;
        synced.unwrap_or_else(refuse_sync)
    }
}

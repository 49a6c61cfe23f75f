//! FindCoordinator: names the broker that serves a group, and makes the offsets topic if
//! this is the cluster's first group.

use std::ops::RangeInclusive;

use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{FindCoordinatorRequest, FindCoordinatorResponse};
use kafka_protocol::protocol::StrBytes;

use super::groups::ITEMS_MAX;
use super::{Context, Gate, Handler, auto_creation};
use crate::coordinator;
use crate::group::Groups;
use crate::model::{ErrorCode, OFFSETS_TOPIC};
use crate::security::acl::{Operation, Resource};

const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;
const BATCHED_FROM: i16 = 4;
const ONLY_GROUPS: &str =
    "This broker coordinates consumer groups, but not transactions or share groups.";

impl Handler for FindCoordinatorRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=6;

    async fn handle(self, gate: Gate<'_>) -> FindCoordinatorResponse {
        let (context, rights) = gate.by_item();
        let check = |key: &str| rights.check(Operation::Describe, Resource::group(key));
        let mut keys = self
            .coordinator_keys
            .iter()
            .chain((context.version < BATCHED_FROM).then_some(&self.key));
        if self.key_type == GROUP && keys.any(|key| check(key).is_ok()) {
            auto_creation::create_missing(&context.shard, [OFFSETS_TOPIC]).await;
        }
        let has_too_many = self.coordinator_keys.len() > ITEMS_MAX;
        let find = |key: StrBytes| {
            if has_too_many {
                let message = "The request has too many keys.";
                return nobody(ErrorCode::InvalidRequest, message).with_key(key);
            }
            let found = match self.key_type {
                GROUP if let Err(denied) = check(&key) => nobody(denied.into(), denied.message()),
                GROUP => find_group(&key, context).unwrap_or_else(|| {
                    let message = "The offsets topic could not be created.";
                    nobody(ErrorCode::CoordinatorNotAvailable, message)
                }),
                // Every client takes this as final, where it would retry the others for ever.
                TRANSACTION => nobody(ErrorCode::TransactionalIdAuthorizationFailed, ONLY_GROUPS),
                _ => nobody(ErrorCode::InvalidRequest, ONLY_GROUPS),
            };
            found.with_key(key)
        };
        let response = FindCoordinatorResponse::default();
        if context.version >= BATCHED_FROM {
            let keys = self.coordinator_keys.into_iter().take(ITEMS_MAX);
            return response.with_coordinators(keys.map(find).collect());
        }
        let found = find(self.key);
        let message = match found.error_code {
            0 => Some("NONE".into()),
            _ => found.error_message,
        };
        response
            .with_error_code(found.error_code)
            .with_error_message(message)
            .with_node_id(found.node_id)
            .with_host(found.host)
            .with_port(found.port)
    }
}

fn find_group(id: &str, context: &Context) -> Option<Coordinator> {
    let view = context.shard.view();
    let index = coordinator::place_of::<Groups>(&view, id).ok()?.id.index;
    let leader = view
        .image
        .topic_by_name(OFFSETS_TOPIC)?
        .partition(index)?
        .leader?;
    let endpoint = view
        .image
        .broker(leader)?
        .endpoint(&context.client.listener.name)?;
    let found = Coordinator::default()
        .with_node_id(leader.0.into())
        .with_host(endpoint.host.clone().into())
        .with_port(endpoint.port.into());
    Some(found)
}

fn nobody(error: ErrorCode, message: &'static str) -> Coordinator {
    Coordinator::default()
        .with_error_code(error.code())
        .with_error_message(Some(message.into()))
        .with_node_id((-1).into())
        .with_port(-1)
}

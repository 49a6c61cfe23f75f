//! FindCoordinator: names the broker that serves a group, and makes the offsets topic if
//! this is the cluster's first group.

use std::ops::RangeInclusive;

use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{FindCoordinatorRequest, FindCoordinatorResponse};
use kafka_protocol::protocol::StrBytes;

use super::{Context, Handler, auto_creation};
use crate::coordinator;
use crate::group::Groups;
use crate::model::{ErrorCode, OFFSETS_TOPIC};

const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;
const BATCHED_FROM: i16 = 4;

impl Handler for FindCoordinatorRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=6;

    async fn handle(self, context: &Context) -> FindCoordinatorResponse {
        if self.key_type == GROUP {
            auto_creation::create_missing(&context.shard, [OFFSETS_TOPIC]).await;
        }
        let find = |key: StrBytes| {
            let found = match self.key_type {
                GROUP => find_group(&key, context).ok_or(ErrorCode::CoordinatorNotAvailable),
                // Every client takes this as final, where it would retry the others for ever.
                TRANSACTION => Err(ErrorCode::TransactionalIdAuthorizationFailed),
                _ => Err(ErrorCode::InvalidRequest),
            };
            found.unwrap_or_else(nobody).with_key(key)
        };
        let response = FindCoordinatorResponse::default();
        if context.version >= BATCHED_FROM {
            return response
                .with_coordinators(self.coordinator_keys.into_iter().map(find).collect());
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

fn nobody(error: ErrorCode) -> Coordinator {
    let message = match error {
        ErrorCode::CoordinatorNotAvailable => "The offsets topic could not be created.",
        _ => "This broker coordinates consumer groups, but not transactions or share groups.",
    };
    Coordinator::default()
        .with_error_code(error.code())
        .with_error_message(Some(message.into()))
        .with_node_id((-1).into())
        .with_port(-1)
}

//! FindCoordinator: names the broker that serves a group or a transactional id, and makes
//! their topic if this is the cluster's first.

use std::ops::RangeInclusive;

use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{FindCoordinatorRequest, FindCoordinatorResponse};
use kafka_protocol::protocol::StrBytes;

use super::groups::ITEMS_MAX;
use super::{Context, Gate, Handler, auto_creation};
use crate::coordinator;
use crate::group::Groups;
use crate::model::ErrorCode;
use crate::security::acl::{Operation, Resource};
use crate::state_machine::StateMachine;
use crate::transaction::Transactions;

const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;
const BATCHED_FROM: i16 = 4;

impl Handler for FindCoordinatorRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=6;

    async fn handle(self, gate: Gate<'_>) -> FindCoordinatorResponse {
        let response = FindCoordinatorResponse::default();
        if gate.version() >= BATCHED_FROM {
            return response
                .with_coordinators(find(self.key_type, self.coordinator_keys, gate).await);
        }
        let found = find(self.key_type, vec![self.key], gate).await.remove(0);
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

async fn find(key_type: i8, keys: Vec<StrBytes>, gate: Gate<'_>) -> Vec<Coordinator> {
    let message = match key_type {
        _ if keys.len() > ITEMS_MAX => "The request has too many keys.",
        GROUP => return find_all::<Groups>(keys, |id| Resource::group(id), gate).await,
        TRANSACTION => {
            return find_all::<Transactions>(keys, |id| Resource::transactional_id(id), gate).await;
        }
        _ => "This broker coordinates consumer groups and transactions, but not share groups.",
    };
    let refuse = |key| nobody(ErrorCode::InvalidRequest, message).with_key(key);
    keys.into_iter().take(ITEMS_MAX).map(refuse).collect()
}

async fn find_all<M: StateMachine>(
    keys: Vec<StrBytes>,
    resource: fn(&str) -> Resource,
    gate: Gate<'_>,
) -> Vec<Coordinator> {
    let (context, rights) = gate.by_item();
    let check = |key: &StrBytes| rights.check(Operation::Describe, resource(key));
    let verdicts = Vec::from_iter(keys.iter().map(check));
    if verdicts.iter().any(Result::is_ok) {
        auto_creation::create_missing(&context.shard, [M::TOPIC]).await;
    }
    let found = keys.into_iter().zip(verdicts).map(|(key, verdict)| {
        let found = match verdict {
            Err(denied) => nobody(denied.into(), denied.message()),
            Ok(()) => find_one::<M>(&key, context).unwrap_or_else(|| {
                let message = "The coordinator's partition has no leader, or could not be created.";
                nobody(ErrorCode::CoordinatorNotAvailable, message)
            }),
        };
        found.with_key(key)
    });
    found.collect()
}

fn find_one<M: StateMachine>(key: &str, context: &Context) -> Option<Coordinator> {
    let view = context.shard.view();
    let leader = coordinator::leader_of::<M>(&view.image, key)?;
    let broker = view.image.broker(leader)?;
    let endpoint = broker.endpoint(&context.client.listener.name)?;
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

//! InitProducerId: gives an idempotent producer an id that no other ever got, and a
//! transactional one the next epoch of its id, which fences its predecessor.

use std::ops::RangeInclusive;

use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};

use super::transactions::fenced_as;
use super::{Gate, Handler, Rights};
use crate::coordinator::{self, Asker};
use crate::model::{ErrorCode, ProducerIdentity};
use crate::security::acl::{Operation, Resource};

const FENCED_FROM: i16 = 4;

impl Handler for InitProducerIdRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=5;

    async fn handle(self, gate: Gate<'_>) -> InitProducerIdResponse {
        let known = fenced_as(gate.version() >= FENCED_FROM);
        let response = InitProducerIdResponse::default();
        match issue(self, gate).await {
            Ok(producer) => response
                .with_producer_id(producer.id.0.into())
                .with_producer_epoch(producer.epoch.0),
            Err(code) => response
                .with_error_code(known(code).code())
                .with_producer_epoch(-1),
        }
    }
}

async fn issue(
    request: InitProducerIdRequest,
    gate: Gate<'_>,
) -> Result<ProducerIdentity, ErrorCode> {
    let (context, rights) = gate.by_item();
    match &request.transactional_id {
        Some(id) => rights.check(Operation::Write, Resource::transactional_id(id))?,
        None if may_be_idempotent(&rights) => {}
        None => return Err(ErrorCode::ClusterAuthorizationFailed),
    }
    let was = match (request.producer_id.0, request.producer_epoch) {
        (-1, -1) => None,
        (-1, _) | (_, -1) => return Err(ErrorCode::InvalidRequest),
        (id, epoch) => Some(ProducerIdentity::new(id, epoch)),
    };
    let (shard, timeout_ms) = (&context.shard, request.transaction_timeout_ms);
    let Some(id) = request.transactional_id else {
        return coordinator::new_producer_id(shard)
            .await
            .map(ProducerIdentity::first);
    };
    coordinator::ask_transactions(
        shard,
        &id.clone(),
        Asker::Client,
        move |transactions, turn| transactions.initialize(&id, timeout_ms, was, turn),
    )
    .await
}

fn may_be_idempotent(rights: &Rights) -> bool {
    rights.allow_on_some_topic(Operation::Write)
        || rights
            .check(Operation::IdempotentWrite, Resource::CLUSTER)
            .is_ok()
}

//! EndTxn: commits or aborts a transaction. It is answered once the decision is committed,
//! and the markers follow.

use std::ops::RangeInclusive;

use kafka_protocol::messages::{EndTxnRequest, EndTxnResponse};

use super::transactions::fenced_as;
use super::{Gate, Handler};
use crate::coordinator::{self, Asker};
use crate::model::{ErrorCode, ProducerIdentity};
use crate::producer::TransactionVersion;
use crate::security::acl::{Operation, Resource};

const FENCED_FROM: i16 = 2;
const BUMPS_EPOCH_FROM: i16 = 5;

impl Handler for EndTxnRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=5;

    async fn handle(self, gate: Gate<'_>) -> EndTxnResponse {
        let known = fenced_as(gate.version() >= FENCED_FROM);
        let response = EndTxnResponse::default();
        match end(self, gate).await {
            Ok(next) => response
                .with_producer_id(next.id.0.into())
                .with_producer_epoch(next.epoch.0),
            Err(code) => response.with_error_code(known(code).code()),
        }
    }
}

async fn end(request: EndTxnRequest, gate: Gate<'_>) -> Result<ProducerIdentity, ErrorCode> {
    let id = request.transactional_id.clone();
    let context = gate.require(Operation::Write, Resource::transactional_id(&id))?;
    let sender = ProducerIdentity::new(request.producer_id.0, request.producer_epoch);
    let version = TransactionVersion::of(context.version, BUMPS_EPOCH_FROM);
    coordinator::ask_transactions(
        &context.shard,
        &id,
        Asker::Client,
        move |transactions, turn| {
            let id = &request.transactional_id;
            transactions.end(id, sender, request.committed, version, turn)
        },
    )
    .await
}

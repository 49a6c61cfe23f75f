//! InitProducerId, for idempotent producers. Each call gets an id that no other ever got.

use std::ops::{Range, RangeInclusive};

use futures::lock::Mutex;
use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};

use super::{Gate, Handler, Rights};
use crate::controller::AllocateProducerIds;
use crate::model::ErrorCode;
use crate::security::acl::{Operation, Resource};
use crate::shard::Shard;

/// What is left of the shard's block. Callers queue on the lock while the next is committed.
#[derive(Default)]
struct UnusedIds(Mutex<Range<i64>>);

impl Handler for InitProducerIdRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=5;

    async fn handle(self, gate: Gate<'_>) -> InitProducerIdResponse {
        let (context, rights) = gate.by_item();
        let half_an_identity = (self.producer_id.0 == -1) != (self.producer_epoch == -1);
        let issued = match self.transactional_id {
            None if !may_be_idempotent(&rights) => Err(ErrorCode::ClusterAuthorizationFailed),
            _ if half_an_identity => Err(ErrorCode::InvalidRequest),
            Some(id) if id.is_empty() => Err(ErrorCode::InvalidRequest),
            // There are no transactions, and on this code every client gives up at once.
            Some(_) => Err(ErrorCode::TransactionalIdAuthorizationFailed),
            None => next_id(&context.shard).await,
        };
        let response = InitProducerIdResponse::default();
        match issued {
            Ok(id) => response.with_producer_id(id.into()).with_producer_epoch(0),
            Err(code) => response
                .with_error_code(code.code())
                .with_producer_epoch(-1),
        }
    }
}

fn may_be_idempotent(rights: &Rights) -> bool {
    rights.allow_on_some_topic(Operation::Write)
        || rights
            .check(Operation::IdempotentWrite, Resource::CLUSTER)
            .is_ok()
}

async fn next_id(shard: &Shard) -> Result<i64, ErrorCode> {
    let state = shard.state::<UnusedIds>();
    let mut unused = state.0.lock().await;
    loop {
        if let Some(id) = unused.next() {
            return Ok(id);
        }
        // Only a busy or stopping controller refuses, and on this code clients try again.
        let block = shard.ask_controller(AllocateProducerIds).await;
        *unused = block.map_err(|_| ErrorCode::CoordinatorLoadInProgress)?;
    }
}

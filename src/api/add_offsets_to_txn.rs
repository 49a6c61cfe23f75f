//! AddOffsetsToTxn: puts the partition that stores a group's offsets in a transaction.

use std::ops::RangeInclusive;

use kafka_protocol::messages::{AddOffsetsToTxnRequest, AddOffsetsToTxnResponse};

use super::outcomes::error_code;
use super::transactions::fenced_as;
use super::{Gate, Handler, auto_creation};
use crate::coordinator::{self, Asker, Claim};
use crate::group::Groups;
use crate::model::{ErrorCode, OFFSETS_TOPIC, ProducerIdentity};
use crate::producer::TransactionVersion;
use crate::security::acl::{Operation, Resource};

const FENCED_FROM: i16 = 2;

impl Handler for AddOffsetsToTxnRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=4;

    async fn handle(self, gate: Gate<'_>) -> AddOffsetsToTxnResponse {
        let known = fenced_as(gate.version() >= FENCED_FROM);
        let outcome = add(self, gate).await.map_err(known);
        AddOffsetsToTxnResponse::default().with_error_code(error_code(&outcome))
    }
}

async fn add(request: AddOffsetsToTxnRequest, gate: Gate<'_>) -> Result<(), ErrorCode> {
    let (context, rights) = gate.by_item();
    let id = request.transactional_id.0;
    rights.check(Operation::Write, Resource::transactional_id(&id))?;
    rights.check(Operation::Read, Resource::group(&request.group_id))?;

    // A producer looks for the group's coordinator only after this.
    let shard = &context.shard;
    auto_creation::create_missing(shard, [OFFSETS_TOPIC]).await;
    let partition = coordinator::partition_for::<Groups>(&shard.view().image, &request.group_id);
    let partition = partition.ok_or(ErrorCode::CoordinatorNotAvailable)?;
    let claim = Claim {
        id,
        producer: ProducerIdentity::new(request.producer_id.0, request.producer_epoch),
        version: TransactionVersion::Classic,
    };
    coordinator::enrol(shard, Asker::Client, claim, false, vec![partition]).await[0]
}

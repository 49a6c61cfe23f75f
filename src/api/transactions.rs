//! What the handlers of the transaction requests share.

use std::collections::BTreeMap;

use bytes::Bytes;
use kafka_protocol::protocol::StrBytes;

use super::Context;
use crate::coordinator::{self, Claim};
use crate::metadata::Image;
use crate::model::{ErrorCode, PartitionId, ProducerIdentity, Refusal};
use crate::producer::TransactionVersion;
use crate::record::ProducerStamp;
use crate::shard::Place;
use crate::transaction::check_id;

/// The most partitions in one request: twice what a cluster can have.
pub const PARTITIONS_MAX: usize = 400_000;

const PRODUCE_ABORTABLE_FROM: i16 = 11;
const PRODUCE_ADDS_FROM: i16 = 12;

/// An error as a client knows it whose request does or does not have PRODUCER_FENCED.
pub fn fenced_as(knows_fenced: bool) -> impl Fn(ErrorCode) -> ErrorCode + Copy {
    move |code| match code {
        ErrorCode::ProducerFenced if !knows_fenced => ErrorCode::InvalidProducerEpoch,
        code => code,
    }
}

/// An error of verification as a client knows it whose request does or does not have
/// TRANSACTION_ABORTABLE. `None` stands for one that a retry may cure.
pub fn unverified_as(knows_abortable: bool, code: ErrorCode) -> Option<ErrorCode> {
    use ErrorCode::*;
    match code {
        TransactionAbortable if !knows_abortable => Some(InvalidTxnState),
        ConcurrentTransactions
        | CoordinatorLoadInProgress
        | CoordinatorNotAvailable
        | NotCoordinator
        | NetworkException => None,
        code => Some(code),
    }
}

/// The partitions that one topic of a request names.
pub fn partitions_meant<'a>(
    image: &'a Image,
    name: &str,
    indexes: &'a [i32],
    tags: &BTreeMap<i32, Bytes>,
) -> impl Iterator<Item = Result<PartitionId, ErrorCode>> + use<'a> {
    let topic = coordinator::topic_meant(image, name, tags);
    indexes.iter().map(move |&index| {
        let topic = topic.filter(|topic| topic.partition(index).is_some());
        let topic = topic.ok_or(ErrorCode::UnknownTopicOrPartition)?.id;
        Ok(PartitionId { topic, index })
    })
}

/// Judges the transactional batches of one Produce, which must all be of one producer.
pub async fn verify_batches(
    context: &Context,
    id: StrBytes,
    batches: &[(Place, ProducerStamp)],
) -> Vec<Result<(), Refusal>> {
    let identity = |stamp: &ProducerStamp| ProducerIdentity::new(stamp.id.0, stamp.epoch.0);
    let Some((_, first)) = batches.first() else {
        return Vec::new();
    };
    let claim = Claim {
        id,
        producer: identity(first),
        version: TransactionVersion::of(context.version, PRODUCE_ADDS_FROM),
    };
    let batches = batches.iter().map(|(place, stamp)| {
        check_id(&claim.id)?;
        match identity(stamp) == claim.producer {
            true => Ok((*place, stamp.first_sequence)),
            false => Err(ErrorCode::InvalidProducerIdMapping),
        }
    });
    let refuse = |cause| {
        let known = unverified_as(context.version >= PRODUCE_ABORTABLE_FROM, cause);
        let code = known.unwrap_or(match cause {
            ErrorCode::ConcurrentTransactions if claim.version == TransactionVersion::V2 => cause,
            // On this every client tries again, and none asks for metadata first.
            _ => ErrorCode::NotEnoughReplicas,
        });
        let message = format!("the partition is not known to be in the transaction: {cause}");
        Refusal::new(code, message)
    };
    let outcomes = coordinator::verify(&context.shard, &claim, batches).await;
    outcomes.into_iter().map(|it| it.map_err(refuse)).collect()
}

//! What the handlers of the transaction requests share.

use std::collections::BTreeMap;

use bytes::Bytes;

use crate::coordinator;
use crate::metadata::Image;
use crate::model::{ErrorCode, PartitionId};

/// The most partitions in one request: twice what a cluster can have.
pub const PARTITIONS_MAX: usize = 400_000;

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

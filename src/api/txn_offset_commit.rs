//! TxnOffsetCommit: stores offsets that take effect when their transaction commits.
//!
//! It is served as the OffsetCommit that it amounts to.

use std::ops::RangeInclusive;

use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_commit_response::OffsetCommitResponseTopic;
use kafka_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use kafka_protocol::messages::{
    OffsetCommitRequest, TxnOffsetCommitRequest, TxnOffsetCommitResponse,
};

use super::transactions::unverified_as;
use super::{Gate, Handler, offset_commit};
use crate::coordinator::Claim;
use crate::model::{ErrorCode, ProducerIdentity};
use crate::producer::TransactionVersion;

const ABORTABLE_FROM: i16 = 4;
const ADDS_ITSELF_FROM: i16 = 5;
const TOPIC_IDS_FROM: i16 = 6;

/// The last version of OffsetCommit with topic names, and the first with ids.
const PLAIN_BY_NAME: i16 = 9;
const PLAIN_BY_ID: i16 = 10;

impl Handler for TxnOffsetCommitRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=6;

    async fn handle(self, gate: Gate<'_>) -> TxnOffsetCommitResponse {
        let version = gate.version();
        let claim = Claim {
            id: self.transactional_id.0.clone(),
            producer: ProducerIdentity::new(self.producer_id.0, self.producer_epoch),
            version: TransactionVersion::of(version, ADDS_ITSELF_FROM),
        };
        let plain_version = match version {
            TOPIC_IDS_FROM.. => PLAIN_BY_ID,
            _ => PLAIN_BY_NAME,
        };
        let topics = offset_commit::commit(as_plain(self), plain_version, Some(claim), gate).await;
        let topics = topics.into_iter().map(|topic| answer(topic, version));
        TxnOffsetCommitResponse::default().with_topics(topics.collect())
    }
}

fn as_plain(request: TxnOffsetCommitRequest) -> OffsetCommitRequest {
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.into_iter().map(|partition| {
            OffsetCommitRequestPartition::default()
                .with_partition_index(partition.partition_index)
                .with_committed_offset(partition.committed_offset)
                .with_committed_leader_epoch(partition.committed_leader_epoch)
                .with_committed_metadata(partition.committed_metadata)
        });
        OffsetCommitRequestTopic::default()
            .with_name(topic.name)
            .with_topic_id(topic.topic_id)
            .with_partitions(partitions.collect())
    });
    OffsetCommitRequest::default()
        .with_group_id(request.group_id)
        .with_generation_id_or_member_epoch(request.generation_id_or_member_epoch)
        .with_member_id(request.member_id)
        .with_group_instance_id(request.group_instance_id)
        .with_topics(topics.collect())
}

fn answer(topic: OffsetCommitResponseTopic, version: i16) -> TxnOffsetCommitResponseTopic {
    let partitions = topic.partitions.into_iter().map(|partition| {
        let error = ErrorCode::try_from_code(partition.error_code);
        TxnOffsetCommitResponsePartition::default()
            .with_partition_index(partition.partition_index)
            .with_error_code(error.map_or(0, |error| known_at(version, error).code()))
    });
    TxnOffsetCommitResponseTopic::default()
        .with_name(topic.name)
        .with_topic_id(topic.topic_id)
        .with_partitions(partitions.collect())
}

fn known_at(version: i16, error: ErrorCode) -> ErrorCode {
    match error {
        ErrorCode::GroupIdNotFound | ErrorCode::StaleMemberEpoch if version < TOPIC_IDS_FROM => {
            ErrorCode::IllegalGeneration
        }
        ErrorCode::NotCoordinator | ErrorCode::NotLeaderOrFollower => ErrorCode::NotCoordinator,
        // On this every version of every client tries again.
        _ => unverified_as(version >= ABORTABLE_FROM, error)
            .unwrap_or(ErrorCode::CoordinatorNotAvailable),
    }
}

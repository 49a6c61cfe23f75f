//! AlterPartitionReassignments: starts, redirects and cancels moves of partitions.

use std::ops::RangeInclusive;

use kafka_protocol::messages::alter_partition_reassignments_request::ReassignableTopic;
use kafka_protocol::messages::alter_partition_reassignments_response::{
    ReassignablePartitionResponse, ReassignableTopicResponse,
};
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, AlterPartitionReassignmentsResponse,
};

use super::outcomes::code_and_message;
use super::topic_lists::node_ids;
use super::{Gate, Handler};
use crate::controller::{Move, Reassign};
use crate::model::{ErrorCode, Refusal};
use crate::security::acl::{Operation, Resource};

impl Handler for AlterPartitionReassignmentsRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=1;

    async fn handle(self, gate: Gate<'_>) -> AlterPartitionReassignmentsResponse {
        let reply = async {
            let context = gate.require(Operation::Alter, Resource::CLUSTER)?;
            let request = Reassign {
                topics: self.topics.iter().map(moves).collect(),
                may_change_replication_factor: self.allow_replication_factor_change,
            };
            context
                .shard
                .ask_controller_within(request, self.timeout_ms)
                .await
        };
        let mut response = AlterPartitionReassignmentsResponse::default()
            .with_allow_replication_factor_change(self.allow_replication_factor_change)
            .with_error_message(None);
        let outcomes = reply.await.unwrap_or_else(|refusal| {
            (response.error_code, response.error_message) = code_and_message(Err(refusal.clone()));
            let refused = |it: &ReassignableTopic| vec![Err(refusal.clone()); it.partitions.len()];
            self.topics.iter().map(refused).collect()
        });
        response.with_responses(self.topics.into_iter().zip(outcomes).map(result).collect())
    }
}

fn moves(topic: &ReassignableTopic) -> (String, Vec<Move>) {
    let moves = topic.partitions.iter().map(|partition| Move {
        index: partition.partition_index,
        target: partition.replicas.as_deref().map(node_ids),
    });
    (topic.name.to_string(), moves.collect())
}

fn result(
    (topic, outcomes): (ReassignableTopic, Vec<Result<(), Refusal>>),
) -> ReassignableTopicResponse {
    let partitions = topic.partitions.iter().zip(outcomes).map(|(asked, it)| {
        let (code, message) = code_and_message(it);
        // Kafka lets this code speak for itself.
        let message = message.filter(|_| code != ErrorCode::NoReassignmentInProgress.code());
        ReassignablePartitionResponse::default()
            .with_partition_index(asked.partition_index)
            .with_error_code(code)
            .with_error_message(message)
    });
    ReassignableTopicResponse::default()
        .with_partitions(partitions.collect())
        .with_name(topic.name)
}

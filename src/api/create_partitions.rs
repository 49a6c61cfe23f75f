//! CreatePartitions: raises the partition count of topics.

use std::ops::RangeInclusive;

use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::{CreatePartitionsRequest, CreatePartitionsResponse};

use super::gate::Sieve;
use super::topic_lists::{node_ids, repeated_name, split_repeats};
use super::{Gate, Handler};
use crate::controller::{CreatePartitions, Growth};
use crate::model::ErrorCode;
use crate::security::acl::{Operation, Resource};

impl Handler for CreatePartitionsRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=3;

    async fn handle(self, gate: Gate<'_>) -> CreatePartitionsResponse {
        let (context, rights) = gate.by_item();
        let (mut topics, repeated) = split_repeats(self.topics, |topic| topic.name.clone());
        let names: Vec<_> = topics.iter().map(|topic| topic.name.clone()).collect();
        let sieve = Sieve::retain(&mut topics, |topic| {
            rights.check(Operation::Alter, Resource::topic(&topic.name))
        });
        let request = CreatePartitions {
            topics: topics.iter().map(growth).collect(),
            validate_only: self.validate_only,
        };
        let reply = context
            .shard
            .ask_controller_within(request, self.timeout_ms)
            .await;
        let outcomes = names.into_iter().zip(sieve.merge_reply(reply));
        let repeated = repeated.into_iter().map(|it| (it, Err(repeated_name())));

        let results = repeated.chain(outcomes).map(|(name, outcome)| {
            let refusal = outcome.err();
            let code = refusal.as_ref().map_or(0, |it| it.code.code());
            // Kafka lets these codes speak for themselves.
            let plain = [
                ErrorCode::UnknownTopicOrPartition,
                ErrorCode::TopicAuthorizationFailed,
            ];
            let explained = refusal.filter(|it| !plain.contains(&it.code));
            CreatePartitionsTopicResult::default()
                .with_name(name)
                .with_error_code(code)
                .with_error_message(explained.map(|it| it.message.into()))
        });
        CreatePartitionsResponse::default().with_results(results.collect())
    }
}

fn growth(topic: &CreatePartitionsTopic) -> Growth {
    let assignments = topic.assignments.as_ref();
    Growth {
        name: topic.name.to_string(),
        count: topic.count,
        assignments: assignments.map(|all| all.iter().map(|it| node_ids(&it.broker_ids)).collect()),
    }
}

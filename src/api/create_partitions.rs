//! CreatePartitions: raises the partition count of topics.

use std::ops::RangeInclusive;

use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::{CreatePartitionsRequest, CreatePartitionsResponse};

use super::topic_lists::{node_ids, outcomes_by_key, repeated_name, split_repeats};
use super::{Context, Handler};
use crate::controller::{CreatePartitions, Growth};
use crate::model::ErrorCode;

impl Handler for CreatePartitionsRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=3;

    async fn handle(self, context: &Context) -> CreatePartitionsResponse {
        let (topics, repeated) = split_repeats(self.topics, |topic| topic.name.clone());
        let request = CreatePartitions {
            topics: topics.iter().map(growth).collect(),
            validate_only: self.validate_only,
        };
        let names = topics.into_iter().map(|topic| topic.name).collect();
        let outcomes = outcomes_by_key(names, context.shard.ask_controller(request).await);
        let repeated = repeated.into_iter().map(|it| (it, Err(repeated_name())));

        let results = repeated.chain(outcomes).map(|(name, outcome)| {
            let refusal = outcome.err();
            let code = refusal.as_ref().map_or(0, |it| it.code.code());
            // Kafka lets this code speak for itself.
            let explained = refusal.filter(|it| it.code != ErrorCode::UnknownTopicOrPartition);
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

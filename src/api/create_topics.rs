//! CreateTopics. The answer comes once the topics can be written to, or at the timeout.

use std::ops::RangeInclusive;

use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::{
    CreatableTopicConfigs, CreatableTopicResult,
};
use kafka_protocol::messages::{CreateTopicsRequest, CreateTopicsResponse};

use super::describe_configs::setting_name;
use super::gate::Sieve;
use super::topic_lists::{node_ids, repeated_name, split_repeats};
use super::{Context, Gate, Handler, Rights};
use crate::config::{Description, TopicConfig};
use crate::controller::{CreateTopics, NewTopic};
use crate::metadata::Topic;
use crate::model::ErrorCode;
use crate::runtime;
use crate::security::acl::{Denied, Operation, Resource};

const FIRST_VERSION_WITH_CONFIGS: i16 = 5;

impl Handler for CreateTopicsRequest {
    const VERSIONS: RangeInclusive<i16> = 2..=7;

    async fn handle(self, gate: Gate<'_>) -> CreateTopicsResponse {
        let (context, rights) = gate.by_item();
        let (mut topics, repeated) = split_repeats(self.topics, |topic| topic.name.clone());
        let names: Vec<_> = topics.iter().map(|topic| topic.name.clone()).collect();
        let sieve = Sieve::retain(&mut topics, |topic| check_creation(&rights, &topic.name));
        let request = CreateTopics {
            topics: topics.iter().map(new_topic).collect(),
            validate_only: self.validate_only,
        };
        let reply = context
            .shard
            .ask_controller_within(request, self.timeout_ms);
        let outcomes = sieve.merge_reply(reply.await);
        let repeated = repeated.into_iter().map(|it| (it, Err(repeated_name())));

        let mut results = Vec::new();
        for (name, outcome) in names.into_iter().zip(outcomes).chain(repeated) {
            let result = match outcome {
                Ok(topic) => created(&topic, context, &rights),
                Err(refusal) => CreatableTopicResult::default()
                    .with_error_code(refusal.code.code())
                    .with_error_message(Some(refusal.message.into())),
            };
            results.push(result.with_name(name));
            runtime::yield_if_needed().await;
        }
        CreateTopicsResponse::default().with_topics(results)
    }
}

pub(super) fn check_creation(rights: &Rights, name: &str) -> Result<(), Denied> {
    if rights.allow(Operation::Create, Resource::CLUSTER) {
        return Ok(());
    }
    rights.check(Operation::Create, Resource::topic(name))
}

fn new_topic(topic: &CreatableTopic) -> NewTopic {
    let assignments = topic.assignments.iter();
    let configs = topic.configs.iter();
    NewTopic {
        name: topic.name.to_string(),
        partition_count: Some(topic.num_partitions).filter(|count| *count != -1),
        replication_factor: Some(topic.replication_factor).filter(|factor| *factor != -1),
        assignments: assignments
            .map(|it| (it.partition_index, node_ids(&it.broker_ids)))
            .collect(),
        configs: configs
            .map(|it| (it.name.to_string(), it.value.as_deref().map(str::to_owned)))
            .collect(),
    }
}

fn created(topic: &Topic, context: &Context, rights: &Rights) -> CreatableTopicResult {
    let result = CreatableTopicResult::default().with_error_message(None);
    if context.version < FIRST_VERSION_WITH_CONFIGS {
        return result;
    }
    let result = result.with_topic_id(topic.id.0);
    if !rights.allow(Operation::DescribeConfigs, Resource::topic(&topic.name)) {
        return result.with_topic_config_error_code(ErrorCode::TopicAuthorizationFailed.code());
    }
    let mut configs = TopicConfig::describe(&context.shard.view().config, &topic.overrides);
    configs.sort_unstable_by(|one, other| one.name.cmp(&other.name));
    result
        .with_num_partitions(topic.partitions.len() as i32)
        .with_replication_factor(topic.replication_factor() as i16)
        .with_configs(Some(configs.into_iter().map(described_config).collect()))
}

fn described_config(config: Description) -> CreatableTopicConfigs {
    CreatableTopicConfigs::default()
        .with_name(setting_name(config.name))
        .with_value(config.value.map(Into::into))
        .with_read_only(config.read_only)
        .with_config_source(config.source as i8)
        .with_is_sensitive(config.sensitive)
}

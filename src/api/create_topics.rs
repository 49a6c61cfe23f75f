//! CreateTopics. The answer comes once the topics can be written to, whatever the timeout.

use std::ops::RangeInclusive;

use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::{
    CreatableTopicConfigs, CreatableTopicResult,
};
use kafka_protocol::messages::{CreateTopicsRequest, CreateTopicsResponse};
use kafka_protocol::protocol::StrBytes;

use super::topic_lists::{node_ids, outcomes_by_key, repeated_name, split_repeats};
use super::{Context, Handler};
use crate::config::{Description, TopicConfig};
use crate::controller::{CreateTopics, NewTopic};
use crate::metadata::Topic;
use crate::runtime;

const FIRST_VERSION_WITH_CONFIGS: i16 = 5;

impl Handler for CreateTopicsRequest {
    const VERSIONS: RangeInclusive<i16> = 2..=7;

    async fn handle(self, context: &Context) -> CreateTopicsResponse {
        let (topics, repeated) = split_repeats(self.topics, |topic| topic.name.clone());
        let request = CreateTopics {
            topics: topics.iter().map(new_topic).collect(),
            validate_only: self.validate_only,
        };
        let names = topics.into_iter().map(|topic| topic.name).collect();
        let mut outcomes = outcomes_by_key(names, context.shard.ask_controller(request).await);
        outcomes.extend(repeated.into_iter().map(|it| (it, Err(repeated_name()))));

        let mut results = Vec::new();
        for (name, outcome) in outcomes {
            let result = match outcome {
                Ok(topic) => created(&topic, context),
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

fn created(topic: &Topic, context: &Context) -> CreatableTopicResult {
    let result = CreatableTopicResult::default().with_error_message(None);
    if context.version < FIRST_VERSION_WITH_CONFIGS {
        return result;
    }
    let mut configs = TopicConfig::describe(&context.shard.view().config, &topic.overrides);
    configs.sort_unstable_by_key(|config| config.name);
    result
        .with_topic_id(topic.id.0)
        .with_num_partitions(topic.partitions.len() as i32)
        .with_replication_factor(topic.replication_factor() as i16)
        .with_configs(Some(configs.into_iter().map(described_config).collect()))
}

fn described_config(config: Description) -> CreatableTopicConfigs {
    CreatableTopicConfigs::default()
        .with_name(StrBytes::from_static_str(config.name))
        .with_value(config.value.map(Into::into))
        .with_read_only(config.read_only)
        .with_config_source(config.source as i8)
        .with_is_sensitive(config.sensitive)
}

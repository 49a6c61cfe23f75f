//! DescribeConfigs: the settings of topics, brokers and groups, and where each value comes from.
//!
//! # Limits
//! A few bytes ask for hundreds of settings, so a request describes [`SETTINGS_MAX`] at most,
//! with [`VALUE_BYTES_MAX`] of values.

use std::borrow::Cow;
use std::collections::HashSet;
use std::ops::RangeInclusive;

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult, DescribeConfigsSynonym,
};
use kafka_protocol::messages::{DescribeConfigsRequest, DescribeConfigsResponse};
use kafka_protocol::protocol::StrBytes;

use super::alter_configs::protected;
use super::{Gate, Handler, Rights};
use crate::config::{Description, GroupConfig, Scope, Synonym, TopicConfig};
use crate::controller::ConfigResource;
use crate::model::{ErrorCode, Refusal};
use crate::runtime;
use crate::security::acl::Operation;
use crate::shard::View;

/// Enough for 25,000 topics. Settings that the request's keys filter out count too.
const SETTINGS_MAX: usize = 1_000_000;
/// Synonyms' values count too. Only values have a length that clients choose.
const VALUE_BYTES_MAX: usize = 32 << 20;
/// About what a described setting takes, with its synonyms and its part of the response.
const SETTING_SIZE: usize = 448;
/// So many are allowed whatever the budget says: enough to describe every topic twice at once.
const SETTINGS_PER_TOPIC: usize = 100;

impl Handler for DescribeConfigsRequest {
    const VERSIONS: RangeInclusive<i16> = 1..=4;

    async fn handle(self, gate: Gate<'_>) -> DescribeConfigsResponse {
        let (context, rights) = gate.by_item();
        let view = context.shard.view();
        // Kafka fails the whole request for one kind that it does not know.
        let mut kinds = self.resources.iter().map(|asked| asked.resource_type);
        let unknown_kind = kinds.find(|&kind| !ConfigResource::is_known_kind(kind));

        let (mut described, mut value_bytes) = (0, 0);
        let decoded = &context.shard.budgets.decoded;
        let (taken, mut charge) = (decoded.used(), decoded.charge(0));
        let for_all_topics = view.image.topics().len() * SETTINGS_PER_TOPIC * SETTING_SIZE;
        let ceiling = taken.max(decoded.limit()) + decoded.limit() + for_all_topics;
        let mut results = Vec::new();
        for asked in &self.resources {
            let outcome = match unknown_kind {
                Some(kind) => Err(ConfigResource::unknown_kind(kind)),
                None if described > SETTINGS_MAX || value_bytes > VALUE_BYTES_MAX => {
                    Err(Refusal::new(
                        ErrorCode::InvalidRequest,
                        format!(
                            "A request may describe at most {SETTINGS_MAX} settings, with \
                             {VALUE_BYTES_MAX} bytes of values"
                        ),
                    ))
                }
                None if decoded.used() > ceiling => Err(Refusal::new(
                    ErrorCode::InvalidRequest,
                    "corelog.memory.bytes allows no more settings to be described at once",
                )),
                None => describe(&view, &rights, asked),
            };
            for setting in outcome.iter().flatten() {
                described += 1;
                value_bytes += size_of_values(setting);
            }
            charge.set(described * SETTING_SIZE + value_bytes);
            results.push(result(&self, asked, outcome));
            runtime::yield_if_needed().await;
        }
        DescribeConfigsResponse::default().with_results(results)
    }
}

fn describe(
    view: &View,
    rights: &Rights,
    asked: &DescribeConfigsResource,
) -> Result<Vec<Description>, Refusal> {
    rights.check(
        Operation::DescribeConfigs,
        protected(asked.resource_type, &asked.resource_name),
    )?;
    let View { image, config, .. } = view;
    let resource = ConfigResource::new(asked.resource_type, &asked.resource_name);
    let scope = resource.scope(config.node_id)?;
    let stored = resource.stored_as(scope, image, config.node_id);
    let stored = stored.ok_or(Refusal::new(ErrorCode::UnknownTopicOrPartition, ""))?;
    Ok(match scope {
        Scope::Topic => TopicConfig::describe(config, image.overrides(&stored)),
        Scope::Group => GroupConfig::describe(config, image.overrides(&stored)),
        Scope::ThisBroker => config.describe(),
        Scope::EveryBroker => config.describe_cluster_wide(),
    })
}

fn size_of_values(setting: &Description) -> usize {
    let synonyms = setting.synonyms.iter().map(|synonym| &synonym.value);
    synonyms.chain(&setting.value).map(String::len).sum()
}

fn result(
    request: &DescribeConfigsRequest,
    asked: &DescribeConfigsResource,
    outcome: Result<Vec<Description>, Refusal>,
) -> DescribeConfigsResult {
    let result = DescribeConfigsResult::default()
        .with_resource_type(asked.resource_type)
        .with_resource_name(asked.resource_name.clone());
    match outcome {
        Ok(descriptions) => {
            let keys = asked.configuration_keys.iter().flatten();
            let keys: HashSet<&str> = keys.map(|key| key.as_str()).collect();
            let wanted = |it: &Description| keys.is_empty() || keys.contains(&*it.name);
            let descriptions = descriptions.into_iter().filter(wanted);
            result.with_configs(descriptions.map(|it| entry(request, it)).collect())
        }
        Err(refusal) => result
            .with_error_code(refusal.code.code())
            .with_error_message(Some(refusal.message.into())),
    }
}

fn entry(request: &DescribeConfigsRequest, setting: Description) -> DescribeConfigsResourceResult {
    let synonym = |synonym: Synonym| {
        DescribeConfigsSynonym::default()
            .with_name(setting_name(synonym.name))
            .with_value((!setting.sensitive).then(|| synonym.value.into()))
            .with_source(synonym.source as i8)
    };
    let synonyms = match request.include_synonyms {
        true => setting.synonyms.into_iter().map(synonym).collect(),
        false => Vec::new(),
    };
    DescribeConfigsResourceResult::default()
        .with_name(setting_name(setting.name))
        .with_value(setting.value.map(Into::into))
        .with_read_only(setting.read_only)
        .with_config_source(setting.source as i8)
        .with_is_sensitive(setting.sensitive)
        .with_synonyms(synonyms)
        .with_config_type(setting.kind as i8)
        .with_documentation(
            request
                .include_documentation
                .then(|| setting.documentation.into()),
        )
}

pub(super) fn setting_name(name: Cow<'static, str>) -> StrBytes {
    match name {
        Cow::Borrowed(name) => name.into(),
        Cow::Owned(name) => name.into(),
    }
}

//! DescribeConfigs: the settings of topics, brokers and groups, and where each value comes from.
//!
//! Most topics have the same overrides as many others, so a request works each set out once.
//!
//! # Limits
//! A few bytes ask for hundreds of settings, so a request describes [`SETTINGS_MAX`] at most,
//! with [`VALUE_BYTES_MAX`] of values.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult, DescribeConfigsSynonym,
};
use kafka_protocol::messages::{DescribeConfigsRequest, DescribeConfigsResponse};
use kafka_protocol::protocol::StrBytes;

use super::alter_configs::protected;
use super::outcomes::invalid;
use super::{Gate, Handler, Rights};
use crate::config::{
    BrokerConfig, Description, GroupConfig, Overrides, Scope, Synonym, TopicConfig,
};
use crate::controller::ConfigResource;
use crate::model::{ErrorCode, Refusal};
use crate::runtime::{self, Budget, Charge};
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

        let mut tally = Tally::new(&context.shard.budgets.decoded, &view);
        // Each question's first place in the results, and the extent of its answer.
        let mut answered = HashMap::<Question, (usize, Extent)>::new();
        let mut results = Vec::<DescribeConfigsResult>::new();
        for asked in &self.resources {
            let question = match unknown_kind {
                Some(kind) => Err(ConfigResource::unknown_kind(kind)),
                None => (tally.check()).and_then(|()| Question::new(&view, &rights, asked)),
            };
            let result = DescribeConfigsResult::default()
                .with_resource_type(asked.resource_type)
                .with_resource_name(asked.resource_name.clone());
            let result = match question {
                Ok(question) if let Some(&(place, extent)) = answered.get(&question) => {
                    tally.add(extent);
                    result.with_configs(results[place].configs.clone())
                }
                Ok(question) => {
                    let (configs, extent) = question.answer(&self, &view.config);
                    answered.insert(question, (results.len(), extent));
                    tally.add(extent);
                    result.with_configs(configs)
                }
                Err(refusal) => result
                    .with_error_code(refusal.code.code())
                    .with_error_message(Some(refusal.message.into())),
            };
            results.push(result);
            runtime::yield_if_needed().await;
        }
        DescribeConfigsResponse::default().with_results(results)
    }
}

/// All that the description of one resource depends on, within a request.
#[derive(PartialEq, Eq, Hash)]
struct Question<'a> {
    scope: Scope,
    overrides: &'a Overrides,
    /// Empty for all.
    keys: &'a [StrBytes],
}

impl<'a> Question<'a> {
    fn new(
        View { image, config, .. }: &'a View,
        rights: &Rights,
        asked: &'a DescribeConfigsResource,
    ) -> Result<Self, Refusal> {
        let (kind, name) = (asked.resource_type, &asked.resource_name);
        rights.check(Operation::DescribeConfigs, protected(kind, name))?;
        let resource = ConfigResource::new(kind, name);
        let scope = resource.scope(config.node_id)?;
        let stored = resource.stored_as(scope, image, config.node_id);
        let stored = stored.ok_or(Refusal::new(ErrorCode::UnknownTopicOrPartition, ""))?;
        Ok(Self {
            scope,
            overrides: image.overrides(&stored),
            keys: asked.configuration_keys.as_deref().unwrap_or_default(),
        })
    }

    fn answer(
        &self,
        request: &DescribeConfigsRequest,
        config: &BrokerConfig,
    ) -> (Vec<DescribeConfigsResourceResult>, Extent) {
        let settings = match self.scope {
            Scope::Topic => TopicConfig::describe(config, self.overrides),
            Scope::Group => GroupConfig::describe(config, self.overrides),
            Scope::ThisBroker => config.describe(),
            Scope::EveryBroker => config.describe_cluster_wide(),
        };
        let extent = Extent {
            settings: settings.len(),
            value_bytes: settings.iter().map(size_of_values).sum(),
        };
        let keys: HashSet<&str> = self.keys.iter().map(StrBytes::as_str).collect();
        let is_wanted = |it: &Description| keys.is_empty() || keys.contains(&*it.name);
        let wanted = settings.into_iter().filter(is_wanted);
        (wanted.map(|it| entry(request, it)).collect(), extent)
    }
}

#[derive(Clone, Copy, Default)]
struct Extent {
    settings: usize,
    value_bytes: usize,
}

/// What a request has described so far, and its charge for that.
struct Tally {
    described: Extent,
    charge: Charge,
    /// How far the budget may be overdrawn.
    ceiling: usize,
}

impl Tally {
    fn new(decoded: &Budget, view: &View) -> Self {
        let for_all_topics = view.image.topics().len() * SETTINGS_PER_TOPIC * SETTING_SIZE;
        Self {
            described: Extent::default(),
            ceiling: decoded.used().max(decoded.limit()) + decoded.limit() + for_all_topics,
            charge: decoded.charge(0),
        }
    }

    /// Whether another resource may be described.
    fn check(&self) -> Result<(), Refusal> {
        if self.described.settings > SETTINGS_MAX || self.described.value_bytes > VALUE_BYTES_MAX {
            return Err(invalid(format!(
                "A request may describe at most {SETTINGS_MAX} settings, with \
                 {VALUE_BYTES_MAX} bytes of values"
            )));
        }
        if self.charge.budget().used() > self.ceiling {
            let message = "corelog.memory.bytes allows no more settings to be described at once";
            return Err(invalid(message));
        }
        Ok(())
    }

    fn add(&mut self, more: Extent) {
        self.described.settings += more.settings;
        self.described.value_bytes += more.value_bytes;
        (self.charge).add(more.settings * SETTING_SIZE + more.value_bytes);
    }
}

fn size_of_values(setting: &Description) -> usize {
    let synonyms = setting.synonyms.iter().map(|synonym| &synonym.value);
    synonyms.chain(&setting.value).map(String::len).sum()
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

//! Reads and changes the configs of topics and brokers.

use std::collections::BTreeSet;

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::DescribeConfigsResourceResult;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::{DescribeConfigsRequest, IncrementalAlterConfigsRequest};
use kafka_protocol::protocol::StrBytes;
use serde::Serialize;
use tokio::time::timeout;

use super::connection::{Call, wire};
use super::error::check;
use super::layout::request_for;
use super::topics::check_exists;
use super::{Admin, AdminError, Result, units};
use crate::config::{BrokerConfig, Edit};
use crate::model::NodeId;

/// A broker's settings that [`super::sizing`] draws on.
const SIZING_SETTINGS: [&str; 11] = [
    "default.replication.factor",
    "log.cleanup.policy",
    "log.retention.bytes",
    "log.retention.check.interval.ms",
    "log.retention.hours",
    "log.retention.minutes",
    "log.retention.ms",
    "log.roll.hours",
    "log.roll.ms",
    "log.segment.bytes",
    "num.partitions",
];

#[derive(Clone, Debug, PartialEq)]
pub enum ConfigOwner {
    Topic(String),
    Broker(NodeId),
    /// The defaults of all brokers. Only those that were set are described.
    EveryBroker,
}

impl ConfigOwner {
    /// Kafka's resource type and name.
    fn to_wire(&self) -> (i8, StrBytes) {
        const TOPIC: i8 = 2;
        const BROKER: i8 = 4;
        match self {
            Self::Topic(name) => (TOPIC, wire(name)),
            Self::Broker(id) => (BROKER, id.to_string().into()),
            Self::EveryBroker => (BROKER, StrBytes::new()),
        }
    }

    fn alteration(&self, changes: &[(String, Option<String>)]) -> Result<AlterConfigsResource> {
        let (kind, name) = self.to_wire();
        let mut resource = AlterConfigsResource::default()
            .with_resource_type(kind)
            .with_resource_name(name);
        for (name, value) in changes {
            let value = value.as_ref().map(|it| plain_value(name, it)).transpose()?;
            let config = AlterableConfig::default()
                .with_name(wire(name))
                .with_config_operation(value.as_ref().map_or(Edit::DELETE, |_| Edit::SET));
            resource.configs.push(config.with_value(value));
        }
        Ok(resource)
    }

    fn check(&self, verb: &str, code: i16, message: &Option<StrBytes>) -> Result<()> {
        let owner = match self {
            Self::Topic(name) => {
                check_exists(code, name).map(|()| format!("the topic {name:?}"))?
            }
            Self::Broker(id) => format!("broker {id}"),
            Self::EveryBroker => "the brokers".to_owned(),
        };
        check(code, message, || format!("{verb} the configs of {owner}"))
    }
}

/// Where a value was set.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ConfigSource {
    Topic,
    Broker,
    EveryBroker,
    /// The broker's file, variables or arguments.
    Static,
    Default,
}

impl ConfigSource {
    pub fn name(self) -> &'static str {
        match self {
            Self::Topic => "topic",
            Self::Broker => "broker",
            Self::EveryBroker => "every broker",
            Self::Static => "broker's settings",
            Self::Default => "default",
        }
    }

    fn from_wire(number: i8) -> Self {
        match number {
            1 => Self::Topic,
            2 => Self::Broker,
            3 => Self::EveryBroker,
            4 => Self::Static,
            _ => Self::Default,
        }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Config {
    pub name: String,
    /// `None` if it is unset or a secret.
    pub value: Option<String>,
    pub source: ConfigSource,
    pub is_read_only: bool,
    pub is_sensitive: bool,
    #[serde(skip)]
    pub documentation: Option<String>,
}

impl Config {
    fn new(config: DescribeConfigsResourceResult) -> Self {
        Self {
            name: config.name.to_string(),
            value: config.value.as_deref().map(str::to_owned),
            source: ConfigSource::from_wire(config.config_source),
            is_read_only: config.read_only,
            is_sensitive: config.is_sensitive,
            documentation: config.documentation.as_deref().map(str::to_owned),
        }
    }
}

/// A value without its unit, as brokers take it.
pub fn plain_value(name: &str, value: &str) -> Result<StrBytes> {
    let invalid = |cause| AdminError::Invalid(format!("cannot set {name:?}: {cause}"));
    Ok(units::config_value(name, value).map_err(invalid)?.into())
}

impl Admin {
    /// All of the owner's configs, by name.
    pub async fn configs(&self, owner: &ConfigOwner) -> Result<Vec<Config>> {
        let (kind, name) = owner.to_wire();
        let resource = DescribeConfigsResource::default()
            .with_resource_type(kind)
            .with_resource_name(name)
            .with_configuration_keys(None);
        let request = DescribeConfigsRequest::default()
            .with_resources(vec![resource])
            .with_include_documentation(true);
        let mut configs = Vec::new();
        for result in self.ask_about(owner, &request).await?.results {
            owner.check("describe", result.error_code, &result.error_message)?;
            configs.extend(result.configs.into_iter().map(Config::new));
        }
        configs.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(configs)
    }

    /// Makes all the changes or none. A value may have a unit, and `None` restores the default.
    pub async fn alter_configs(
        &self,
        owner: &ConfigOwner,
        changes: &[(String, Option<String>)],
    ) -> Result<()> {
        let resources = vec![owner.alteration(changes)?];
        let request = IncrementalAlterConfigsRequest::default().with_resources(resources);
        for result in self.ask_about(owner, &request).await?.responses {
            owner.check("change", result.error_code, &result.error_message)?;
        }
        Ok(())
    }

    /// The same for many topics, of which some may have been deleted.
    pub(super) async fn alter_topics(
        &self,
        topics: BTreeSet<&str>,
        changes: &[(String, Option<String>)],
    ) -> Result<()> {
        let mut request = IncrementalAlterConfigsRequest::default();
        for name in topics {
            let owner = ConfigOwner::Topic(name.to_owned());
            request.resources.push(owner.alteration(changes)?);
        }
        for result in self.persist(|| self.ask_any(&request)).await?.responses {
            let owner = ConfigOwner::Topic(result.resource_name.to_string());
            match owner.check("change", result.error_code, &result.error_message) {
                Err(AdminError::Missing(_)) => {}
                verdict => verdict?,
            }
        }
        Ok(())
    }

    /// The number of brokers, and the settings of one from which a new topic's size follows.
    /// For a user who may not see those, they are Kafka's defaults.
    pub async fn topic_defaults(&self) -> Result<(u32, BrokerConfig)> {
        let brokers = self.brokers().await?;
        let mut settings = Vec::new();
        if let Some(broker) = brokers.first() {
            let owner = ConfigOwner::Broker(broker.id);
            let configs = timeout(self.timeouts().connect, self.configs(&owner)).await;
            for config in configs.into_iter().flatten().flatten() {
                let counts = SIZING_SETTINGS.contains(&&*config.name);
                let value =
                    (config.value).filter(|_| counts && config.source != ConfigSource::Default);
                settings.extend(value.map(|value| format!("{}={value}", config.name)));
            }
        }
        let defaults =
            BrokerConfig::from_overrides(&Vec::from_iter(settings.iter().map(|it| &**it)));
        Ok((brokers.len() as u32, defaults.unwrap_or_default()))
    }

    /// Only a broker itself knows its configs.
    async fn ask_about<R: Call>(&self, owner: &ConfigOwner, request: &R) -> Result<R::Response> {
        self.persist(|| async {
            let ConfigOwner::Broker(id) = owner else {
                return self.ask_any(request).await;
            };
            let layout = self.try_layout(&request_for([])).await?;
            self.ask(&layout.broker(*id)?.address, request).await
        })
        .await
    }
}

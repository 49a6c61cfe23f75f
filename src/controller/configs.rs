//! Changing the settings of topics, brokers and groups.
//!
//! Each resource succeeds or fails by itself, and one that fails keeps all its settings.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::reviser::Reviser;
use super::{Draft, Request, has_coordinator};
use crate::config::{BrokerConfig, Edit, Overrides, Scope, TopicConfig};
use crate::metadata::{Image, Record, Resource, check_topic_name};
use crate::model::{ErrorCode, NodeId, Refusal, excerpt};
use crate::state_machine::STRING_LENGTH_MAX;

/// Keeps one request from holding up the controller for long.
const RESOURCES_PER_REQUEST_MAX: usize = 10_000;

/// Something that has settings, as the protocol names it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ConfigResource {
    pub kind: i8,
    pub name: String,
}

impl ConfigResource {
    pub const TOPIC: i8 = 2;
    pub const BROKER: i8 = 4;
    pub const BROKER_LOGGER: i8 = 8;
    pub const CLIENT_METRICS: i8 = 16;
    pub const GROUP: i8 = 32;

    pub fn new(kind: i8, name: &str) -> Self {
        let name = name.to_owned();
        Self { kind, name }
    }

    /// Whether Kafka has resources of this kind, be they supported here or not.
    pub fn is_known_kind(kind: i8) -> bool {
        let unsupported = [Self::BROKER_LOGGER, Self::CLIENT_METRICS];
        [Self::TOPIC, Self::BROKER, Self::GROUP].contains(&kind) || unsupported.contains(&kind)
    }

    pub fn unknown_kind(kind: i8) -> Refusal {
        Refusal::new(
            ErrorCode::InvalidRequest,
            format!("Unknown resource type {kind}"),
        )
    }

    /// Checks the kind and the name, as they arrived at the broker `this_node`.
    pub fn scope(&self, this_node: NodeId) -> Result<Scope, Refusal> {
        let problem = match (self.kind, self.name.as_str()) {
            (Self::TOPIC, name) => return check_topic_name(name).map(|()| Scope::Topic),
            (Self::GROUP, "") => "Group name must not be empty".to_owned(),
            (Self::GROUP, name) if name.len() > STRING_LENGTH_MAX => {
                format!("Group name must not be longer than {STRING_LENGTH_MAX} bytes")
            }
            (Self::GROUP, _) => return Ok(Scope::Group),
            (Self::BROKER, "") => return Ok(Scope::EveryBroker),
            (Self::BROKER, id) if id == this_node.to_string() => return Ok(Scope::ThisBroker),
            (Self::BROKER, id) => format!(
                "Unexpected broker id, expected {this_node} or empty string, but received {:?}",
                excerpt(id)
            ),
            (Self::BROKER_LOGGER, _) => "Broker loggers are not supported".to_owned(),
            (Self::CLIENT_METRICS, _) => "Client metrics are not supported".to_owned(),
            (kind, _) => return Err(Self::unknown_kind(kind)),
        };
        Err(Refusal::new(ErrorCode::InvalidRequest, problem))
    }

    /// Where the overrides are kept. `None` for a topic that does not exist.
    pub fn stored_as(&self, scope: Scope, image: &Image, this_node: NodeId) -> Option<Resource> {
        Some(match scope {
            Scope::Topic => Resource::Topic(image.topic_by_name(&self.name)?.id),
            Scope::Group => Resource::Group(self.name.clone()),
            Scope::ThisBroker => Resource::Broker(this_node),
            Scope::EveryBroker => Resource::AllBrokers,
        })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AlterConfigs {
    /// The broker that the client asked, which alone may have its own settings changed.
    pub receiver: NodeId,
    pub alterations: Vec<Alteration>,
    /// Whether the edits start from no overrides, and so replace all that there were.
    pub replace: bool,
    pub validate_only: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Alteration {
    pub resource: ConfigResource,
    /// Or why the request's fields make no edits.
    pub edits: Result<Vec<Edit>, Refusal>,
}

impl Request for AlterConfigs {
    /// In the order asked.
    type Reply = Vec<Result<(), Refusal>>;

    fn decide(self, draft: &mut Draft) -> Result<Self::Reply, Refusal> {
        if self.alterations.len() > RESOURCES_PER_REQUEST_MAX {
            let message =
                format!("A request may alter at most {RESOURCES_PER_REQUEST_MAX} resources");
            return Err(Refusal::new(ErrorCode::InvalidRequest, message));
        }
        let mut mentions = HashMap::<_, usize>::new();
        for alteration in &self.alterations {
            *mentions.entry(&alteration.resource).or_default() += 1;
        }
        Ok(draft.rehearse_if(self.validate_only, |draft| {
            let mut config = draft.config_of(self.receiver);
            let mut altered = Vec::new();
            let alter = |alteration: &Alteration| {
                if mentions[&alteration.resource] > 1 {
                    let message = "Each resource must appear at most once.";
                    return Err(Refusal::new(ErrorCode::InvalidRequest, message));
                }
                altered.push(alteration.apply(draft, &config, &self)?);
                if alteration.resource.kind == ConfigResource::BROKER {
                    config = draft.config_of(self.receiver);
                }
                Ok(())
            };
            let outcomes = self.alterations.iter().map(alter).collect();
            let mut reviser = Reviser::new(draft);
            altered.iter().for_each(|it| reviser.review_under(it));
            outcomes
        }))
    }
}

impl Alteration {
    /// Gives the resource that it is for.
    fn apply(
        &self,
        draft: &mut Draft,
        config: &BrokerConfig,
        request: &AlterConfigs,
    ) -> Result<Resource, Refusal> {
        let ConfigResource { kind, name } = &self.resource;
        let edits = self.edits.as_ref().map_err(Refusal::clone)?;
        if *kind == ConfigResource::TOPIC && name.is_empty() {
            let message = "Default topic resources are not allowed.";
            return Err(Refusal::new(ErrorCode::InvalidRequest, message));
        }
        let scope = self.resource.scope(request.receiver)?;
        let resource = self
            .resource
            .stored_as(scope, draft.image(), request.receiver);

        // As in Kafka, a bad value is reported before a missing topic.
        let none = Overrides::new();
        let current = resource
            .as_ref()
            .map_or(&none, |it| draft.image().overrides(it));
        let start = if request.replace { &none } else { current };
        let mut overrides = scope.edit(config, start, edits)?;
        if scope == Scope::Topic {
            keep_internal_compacted(name, &mut overrides, config)?;
        }
        let resource = resource.ok_or_else(|| {
            let message = format!("The topic '{name}' does not exist.");
            Refusal::new(ErrorCode::UnknownTopicOrPartition, message)
        })?;
        if overrides != *current {
            draft.push(Record::OverridesSet {
                resource: resource.clone(),
                overrides,
            });
        }
        Ok(resource)
    }
}

/// Gives an internal topic a policy of its own, so that it never inherits one that deletes.
pub(super) fn keep_internal_compacted(
    topic: &str,
    overrides: &mut Overrides,
    config: &BrokerConfig,
) -> Result<(), Refusal> {
    if !has_coordinator(topic) {
        return Ok(());
    }
    let policy = overrides.entry("cleanup.policy".into());
    policy.or_insert_with(|| "compact".into());
    let policy = TopicConfig::resolve(config, overrides)?.cleanup_policy;
    if policy.compact && !policy.delete {
        return Ok(());
    }
    Err(Refusal::new(
        ErrorCode::InvalidConfig,
        format!(
            "The cleanup.policy of {topic} must be compact, which keeps the coordinators' \
             latest state and no other."
        ),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Operation;
    use crate::controller::NewTopic;
    use crate::controller::fixture::{cluster_of, codes, create, topic};
    use crate::model::OFFSETS_TOPIC;

    fn set(kind: i8, name: &str, settings: &[(&str, &str)]) -> Alteration {
        let edit = |&(name, value): &(&str, &str)| Edit {
            name: name.into(),
            operation: Operation::Set(value.into()),
        };
        Alteration {
            resource: ConfigResource::new(kind, name),
            edits: Ok(settings.iter().map(edit).collect()),
        }
    }

    fn request(alterations: impl Into<Vec<Alteration>>) -> AlterConfigs {
        AlterConfigs {
            receiver: NodeId(1),
            alterations: alterations.into(),
            replace: false,
            validate_only: false,
        }
    }

    fn keys<'a>(cluster: &'a Draft, topic: &str) -> Vec<&'a str> {
        let overrides = &cluster.image().topic_by_name(topic).unwrap().overrides;
        overrides.keys().map(String::as_str).collect()
    }

    #[test]
    fn one_bad_value_leaves_its_resource_unchanged_and_the_others_changed() {
        let mut cluster = cluster_of(1);
        create(&mut cluster, [topic("a", 1), topic("b", 1)]);
        let (good, bad) = (("retention.ms", "5"), ("segment.bytes", "5"));
        let outcomes = cluster.decide(request([
            set(ConfigResource::TOPIC, "a", &[good, bad]),
            set(ConfigResource::TOPIC, "b", &[good]),
        ]));
        let expected = [Some(ErrorCode::InvalidConfig), None];
        assert_eq!(codes(&outcomes.unwrap()), expected);
        assert_eq!(keys(&cluster, "a"), [""; 0]);
        assert_eq!(keys(&cluster, "b"), ["retention.ms"]);
    }

    #[test]
    fn edits_add_to_the_overrides_unless_they_replace_them_or_only_validate() {
        let mut cluster = cluster_of(1);
        create(&mut cluster, [topic("a", 1)]);
        for (key, replace, validate_only, expected) in [
            ("flush.ms", false, false, &["flush.ms"][..]),
            ("segment.ms", false, false, &["flush.ms", "segment.ms"]),
            ("retention.ms", true, true, &["flush.ms", "segment.ms"]),
            ("retention.ms", true, false, &["retention.ms"]),
        ] {
            let outcomes = cluster.decide(AlterConfigs {
                replace,
                validate_only,
                ..request([set(ConfigResource::TOPIC, "a", &[(key, "5")])])
            });
            assert_eq!(outcomes, Ok(vec![Ok(())]));
            assert_eq!(keys(&cluster, "a"), expected);
        }
    }

    #[test]
    fn the_offsets_topic_is_compacted_whatever_is_asked() {
        let mut cluster = cluster_of(1);
        let deleting = NewTopic {
            configs: vec![("cleanup.policy".into(), Some("delete".into()))],
            ..topic(OFFSETS_TOPIC, 1)
        };
        let created = create(&mut cluster, [deleting, topic(OFFSETS_TOPIC, 1)]);
        let refused = Some(ErrorCode::InvalidConfig);
        assert_eq!(codes(&created), [refused, None]);
        for (setting, replace, expected) in [
            (("cleanup.policy", "delete"), false, refused),
            (("cleanup.policy", "compact,delete"), true, refused),
            (("cleanup.policy", ""), false, refused),
            (("segment.ms", "5"), true, None),
        ] {
            let outcomes = cluster.decide(AlterConfigs {
                replace,
                ..request([set(ConfigResource::TOPIC, OFFSETS_TOPIC, &[setting])])
            });
            assert_eq!(codes(&outcomes.unwrap()), [expected]);
            let offsets = cluster.image().topic_by_name(OFFSETS_TOPIC).unwrap();
            assert_eq!(offsets.overrides["cleanup.policy"], "compact");
        }
    }

    #[test]
    fn a_name_that_no_group_can_have_is_refused() {
        let setting = [("consumer.session.timeout.ms", "50000")];
        let group = |length| set(ConfigResource::GROUP, &"g".repeat(length), &setting);
        let groups = [STRING_LENGTH_MAX, STRING_LENGTH_MAX + 1].map(group);
        let outcomes = cluster_of(1).decide(request(groups)).unwrap();
        assert_eq!(codes(&outcomes), [None, Some(ErrorCode::InvalidRequest)]);
    }

    #[test]
    fn a_request_for_too_many_resources_is_refused_whole() {
        let group = |number: usize| set(ConfigResource::GROUP, &number.to_string(), &[]);
        let groups = Vec::from_iter((0..=RESOURCES_PER_REQUEST_MAX).map(group));
        let refusal = cluster_of(1).decide(request(groups)).unwrap_err();
        assert_eq!(refusal.code, ErrorCode::InvalidRequest);
    }

    #[test]
    fn a_topic_is_checked_against_a_brokers_change_in_the_same_request() {
        let mut cluster = cluster_of(1);
        create(&mut cluster, [topic("a", 1)]);
        let outcomes = cluster.decide(request([
            set(
                ConfigResource::BROKER,
                "",
                &[("log.cleaner.max.compaction.lag.ms", "5")],
            ),
            set(
                ConfigResource::TOPIC,
                "a",
                &[("min.compaction.lag.ms", "6")],
            ),
        ]));
        let expected = [None, Some(ErrorCode::InvalidConfig)];
        assert_eq!(codes(&outcomes.unwrap()), expected);
    }
}

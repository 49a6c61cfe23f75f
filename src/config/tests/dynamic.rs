//! Settings that change while the broker runs, and how their sources are described.

use super::*;
use crate::model::ErrorCode;

fn edit(name: &str, operation: Operation) -> Edit {
    let name = name.to_owned();
    Edit { name, operation }
}

fn sets(settings: &[&str]) -> Vec<Edit> {
    let set = |(name, value): (String, String)| edit(&name, Operation::Set(value));
    overrides(settings).into_iter().map(set).collect()
}

fn described(descriptions: Vec<Description>, name: &str) -> Description {
    descriptions.into_iter().find(|it| it.name == name).unwrap()
}

#[test]
fn each_layer_overrules_those_below_and_all_are_listed_as_synonyms() {
    let broker = start("message.max.bytes=4", &[]).config.with_dynamic(
        &overrides(&["message.max.bytes=3"]),
        &overrides(&["message.max.bytes=2"]),
    );
    let topic = overrides(&["max.message.bytes=1"]);
    let description = described(TopicConfig::describe(&broker, &topic), "max.message.bytes");
    let layers = description
        .synonyms
        .iter()
        .map(|it| (it.source, &*it.value));
    let expected = [
        (Source::Topic, "1"),
        (Source::ThisBroker, "2"),
        (Source::EveryBroker, "3"),
        (Source::Static, "4"),
        (Source::Default, "1048588"),
    ];
    assert_eq!(Vec::from_iter(layers), expected);
    assert_eq!(topic_defaults(&broker).max_message_bytes, 2);

    let reverted = broker.with_dynamic(&Overrides::new(), &Overrides::new());
    assert_eq!(topic_defaults(&reverted).max_message_bytes, 4);
}

#[test]
fn a_retention_in_hours_is_described_in_milliseconds_and_as_in_kafka_as_a_default() {
    let broker = start("log.retention.hours=72", &[]).config;
    let retention = described(
        TopicConfig::describe(&broker, &Overrides::new()),
        "retention.ms",
    );
    assert_eq!(retention.value.as_deref(), Some("259200000"));
    assert_eq!(
        (retention.source, retention.synonyms),
        (Source::Default, vec![])
    );
    assert_eq!(described(broker.describe(), "log.retention.ms").value, None);
    assert_eq!(
        described(broker.describe(), "log.retention.hours").source,
        Source::Static
    );
}

#[test]
fn appending_starts_from_the_inherited_list_so_that_it_never_turns_deletion_on() {
    let broker = start("log.cleanup.policy=compact", &[]).config;
    let append = [edit("cleanup.policy", Operation::Append("compact".into()))];
    let next = Scope::Topic.edit(&broker, &Overrides::new(), &append);
    assert_eq!(next, Ok(overrides(&["cleanup.policy=compact"])));
}

#[test]
fn a_topic_keeps_its_settings_when_the_brokers_come_to_conflict_with_them() {
    let topic = overrides(&["min.compaction.lag.ms=10"]);
    let broker = start("log.cleaner.max.compaction.lag.ms=5", &[]).config;
    assert!(TopicConfig::resolve(&broker, &topic).is_err());
    assert_eq!(
        TopicConfig::stored(&broker, &topic).min_compaction_lag_ms,
        10
    );
}

#[test]
fn bad_changes_get_the_code_that_kafka_has_for_their_scope() {
    use ErrorCode::{InvalidConfig, InvalidRequest};
    let broker = BrokerConfig::default();
    for (scope, setting, code) in [
        (Scope::Topic, "segment.bytes=5", InvalidConfig),
        (
            Scope::Topic,
            "log.cleaner.dedupe.buffer.size=5",
            InvalidConfig,
        ),
        (Scope::Topic, "remote.storage.enable=true", InvalidConfig),
        (Scope::Group, "consumer.session.timeout.ms=5", InvalidConfig),
        (Scope::ThisBroker, "log.segment.bytes=5", InvalidRequest),
        (Scope::ThisBroker, "min.insync.replicas=1", InvalidConfig),
        (Scope::EveryBroker, "num.partitions=5", InvalidRequest),
        (Scope::EveryBroker, "log.retention.ms=0", InvalidRequest),
        (
            Scope::EveryBroker,
            "ssl.key.password=hunter2",
            InvalidRequest,
        ),
    ] {
        let refusal = scope
            .edit(&broker, &Overrides::new(), &sets(&[setting]))
            .unwrap_err();
        assert_eq!(refusal.code, code, "{setting}");
        assert_says(&refusal.message, &[setting.split('=').next().unwrap()]);
        assert!(!refusal.message.contains("hunter2"));
    }
}

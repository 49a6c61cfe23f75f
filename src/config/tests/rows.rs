//! The tables themselves, and how a row reads its value.

use super::*;
use crate::config::broker::BROKER;
use crate::config::group::GROUP;
use crate::config::topic::TOPIC;
use crate::model::ErrorCode;
use crate::record::{Codec, Compression, Rules, TimestampType};

#[test]
fn every_default_is_allowed_and_every_inherited_setting_exists() {
    for setting in BROKER.iter().chain(TOPIC.iter()).chain(GROUP.iter()) {
        if let Some(default) = setting.default {
            assert_eq!(setting.canonical(default).unwrap(), default);
        }
        if let Some(name) = setting.broker_name {
            assert!(BROKER.get(name).is_some(), "{name}");
        }
    }
}

#[test]
fn a_topic_or_group_without_overrides_has_the_defaults_of_its_rows() {
    let (broker, none) = (BrokerConfig::default(), Overrides::new());
    for (table, descriptions) in [
        (&TOPIC, TopicConfig::describe(&broker, &none)),
        (&GROUP, GroupConfig::describe(&broker, &none)),
    ] {
        for Description { name, value, .. } in descriptions {
            assert_eq!(value.as_deref(), table[&*name].default, "{name}");
        }
    }
    assert_eq!(topic_defaults(&broker).rules(), Rules::default());
}

#[test]
fn any_value_of_any_setting_is_either_read_or_refused_by_name() {
    let limits = [i16::MAX.into(), i32::MAX.into(), i64::MAX];
    let numbers = limits.into_iter().flat_map(|limit| [limit, -limit - 1]);
    let mut values = Vec::from_iter(numbers.chain(-2..=1).map(|number| number.to_string()));
    values.extend(["", "é", ",", "NaN", "inf", "true", "0.5"].map(String::from));

    let broker = BrokerConfig::default();
    for value in &values {
        for name in BROKER.iter().map(|setting| setting.name) {
            match BrokerConfig::from_overrides(&[&format!("{name}={value}")]) {
                Ok(config) => assert!(!config.log_dirs.is_empty() && !config.listeners.is_empty()),
                Err(error) => assert_says(&error.to_string(), &[name.rsplit('.').next().unwrap()]),
            }
        }
        for name in TOPIC.iter().map(|setting| setting.name) {
            let proposal = overrides(&[&format!("{name}={value}")]);
            if let Err(refusal) = TopicConfig::resolve(&broker, &proposal) {
                assert_eq!(refusal.code, ErrorCode::InvalidConfig);
                assert_says(&refusal.message, &[name]);
            }
        }
    }
}

#[test]
fn values_are_spelled_as_kafka_prints_them() {
    for (name, given, printed) in [
        ("segment.ms", " +007 ", "7"),
        ("preallocate", "TRUE", "true"),
        (
            "cleanup.policy",
            "compact , delete,compact",
            "compact,delete",
        ),
        ("min.cleanable.dirty.ratio", "1", "1.0"),
        ("min.cleanable.dirty.ratio", ".010", "0.01"),
        ("min.cleanable.dirty.ratio", "0.0001", "1.0E-4"),
        ("min.cleanable.dirty.ratio", "0.00025", "2.5E-4"),
    ] {
        assert_eq!(TOPIC[name].canonical(given).unwrap(), printed);
    }
}

#[test]
fn a_refusal_gives_the_range_and_stays_short() {
    let broker = BrokerConfig::default();
    let message = |setting: &str| {
        let refusal = TopicConfig::resolve(&broker, &overrides(&[setting]));
        refusal.unwrap_err().message
    };
    assert_says(&message("segment.bytes=5"), &["at least 1048576"]);
    assert_says(&message("retention.ms=1d"), &["1d", "at least -1"]);
    assert_says(&message("cleanup.policy=x"), &["compact, delete"]);
    assert_says(&message("compression.lz4.level=18"), &["no more than 17"]);
    let long = "é".repeat(20_000);
    assert!(message(&format!("{long}=1")).len() < 400);
    assert!(message(&format!("segment.ms={long}")).len() < 400);
}

#[test]
fn the_finest_spelling_of_a_time_counts() {
    let retention = |file| topic_defaults(&start(file, &[]).config).retention_ms;
    assert_eq!(retention("log.retention.hours=2"), Some(7_200_000));
    assert_eq!(retention("log.retention.hours=-1"), None);
    assert_eq!(retention("log.retention.minutes=2"), Some(120_000));
    assert_eq!(
        retention("log.retention.ms=2\nlog.retention.minutes=3"),
        Some(2)
    );
    assert_says(&refusal("log.retention.hours=0", &[]), &["-1 for no limit"]);

    let loaded = start("log.roll.ms=5", &["KAFKA_LOG_ROLL_HOURS=1"]);
    assert_eq!(topic_defaults(&loaded.config).segment_ms, 5);
    assert_says(
        only_warning(&loaded),
        &["KAFKA_LOG_ROLL_HOURS is ignored", "log.roll.ms"],
    );
}

#[test]
fn a_topics_settings_become_the_rules_for_its_batches() {
    let broker = start("compression.zstd.level=9\nmessage.max.bytes=500", &[]).config;
    let proposal = overrides(&[
        "compression.type=zstd",
        "cleanup.policy=compact",
        "message.timestamp.type=LogAppendTime",
    ]);
    let expected = Rules {
        max_batch_size: 500,
        timestamp_type: TimestampType::LogAppendTime,
        keys_required: true,
        codec: Some(Compression {
            codec: Codec::Zstd,
            level: 9,
        }),
        ..Rules::default()
    };
    assert_eq!(
        TopicConfig::resolve(&broker, &proposal).unwrap().rules(),
        expected
    );
}

#[test]
fn flushes_cannot_be_asked_of_a_broker_that_does_not_sync() {
    let flushing = overrides(&["flush.messages=1"]);
    assert!(TopicConfig::resolve(&BrokerConfig::default(), &flushing).is_ok());
    let unsynced = start("corelog.sync=false", &[]).config;
    assert!(TopicConfig::resolve(&unsynced, &flushing).is_err());
    let message = refusal("corelog.sync=false\nlog.flush.interval.ms=100", &[]);
    assert_says(&message, &["log.flush.interval.ms", "corelog.sync"]);
}

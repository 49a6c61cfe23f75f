//! Settings reach the running broker from every place, and changes apply at once and last.

use std::fs;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::MetadataRequest;
use rdkafka::admin::{AdminClient, AdminOptions, AlterConfig, ConfigSource, ResourceSpecifier};
use rdkafka::client::DefaultClientContext;

use crate::fixture::configs::{BROKER, DELETE, GROUP, Resource, SET, TOPIC};
use crate::fixture::{Batch, Broker, Topic};
use crate::librdkafka;

/// Whether each partition of a topic takes a batch of about 2,000 bytes.
fn takes_large_batches(broker: &Broker, topic: &Topic) -> [bool; 2] {
    let mut client = broker.client();
    [0, 1].map(|partition| {
        let batch = Batch::of(["x".repeat(2000).as_str()]);
        let code = client.produce(topic, partition, batch).error_code;
        assert!([0, ResponseError::MessageTooLarge.code()].contains(&code));
        code == 0
    })
}

#[test]
fn resources_are_described_together_as_they_are_alone() {
    let broker = Broker::start(&[]);
    let mut client = broker.client();
    client.create_topic("plain", 1, &[]);
    client.create_topic("alike", 1, &[]);
    client.create_topic("brief", 1, &["retention.ms=1000"]);
    let requests = [
        Resource::new(TOPIC, "plain").describe(&[]),
        Resource::new(TOPIC, "missing").describe(&[]),
        Resource::new(TOPIC, "brief").describe(&[]),
        Resource::new(TOPIC, "alike").describe(&["retention.ms"]),
        Resource::new(GROUP, "plain").describe(&[]),
        Resource::new(BROKER, "").describe(&[]),
        Resource::new(TOPIC, "alike").describe(&[]),
        Resource::new(TOPIC, "brief").describe(&[]),
    ];
    let alone = Vec::from_iter(requests.iter().flat_map(|it| client.call(it).results));
    let resources = requests.iter().flat_map(|it| it.resources.clone());
    let together = requests[0].clone().with_resources(resources.collect());
    assert_eq!(client.call(&together).results, alone);
}

#[test]
fn the_file_variables_and_overrides_all_reach_the_broker() {
    let mut broker = Broker::prepare(&["group.max.size=3"]);
    let file = "\u{feff}group.max.size=1\r\nnum.partitions=1\r\nbroker.rack = \"north\" \r\n\
                num.partition=9\r\nmy.password=hunter2\r\n";
    fs::write(broker.scratch("server.properties"), file).unwrap();
    let mut command = broker.command();
    command.arg("server.properties");
    command
        .env("KAFKA_GROUP_MAX_SIZE", "2")
        .env("KAFKA_NUM_PARTITIONS", "2");
    command.env("CLUSTER_ID", "MkU3OEVBNTcwNTJENDM2Qk");
    broker.launch_with(command);

    let mut client = broker.client();
    let metadata = client.call(&MetadataRequest::default());
    assert_eq!(
        metadata.cluster_id.as_deref(),
        Some("MkU3OEVBNTcwNTJENDM2Qk")
    );
    assert_eq!(metadata.brokers[0].rack.as_deref(), Some("north"));
    for (key, value) in [("num.partitions", "2"), ("group.max.size", "3")] {
        let config = client.config(&Resource::new(BROKER, "0"), key);
        assert_eq!(config.value.as_deref(), Some(value));
    }
    let log = broker.log();
    assert!(log.contains("the nearest is num.partitions"), "{log}");
    assert!(!log.contains("hunter2"), "{log}");
}

#[test]
fn a_refused_setting_is_named_and_nothing_is_written() {
    for setting in [
        "num.partitions=0",
        "zookeeper.connect=localhost:2181",
        "controller.quorum.voters=0@localhost:1,1@localhost:2",
        "delegation.token.secret.key=hunter2",
    ] {
        let mut broker = Broker::prepare(&[setting]);
        let message = broker.refusal();
        assert!(
            message.contains(setting.split('=').next().unwrap()),
            "{message}"
        );
        assert!(!message.contains("hunter2"), "{message}");
        assert!(!broker.data().exists());
    }
}

#[test]
fn a_file_that_is_missing_or_far_too_large_is_named() {
    let mut broker = Broker::prepare(&[]);
    fs::write(broker.scratch("large.properties"), vec![b'#'; 1 << 20]).unwrap();
    for name in ["missing.properties", "large.properties"] {
        let mut command = broker.command();
        command.arg(name);
        let message = broker.refusal_of(command);
        assert!(message.contains(name), "{message}");
    }
}

#[test]
fn a_change_at_each_level_applies_at_once_on_every_shard_and_survives_a_crash() {
    let mut broker = Broker::start(&[]);
    let topic = broker.client().create_topic("events", 2, &[]);
    let (all, this) = (Resource::new(BROKER, ""), Resource::new(BROKER, "0"));
    let events = Resource::new(TOPIC, "events");
    for (resource, operation, setting, large) in [
        (&all, SET, "message.max.bytes=1000", false),
        (&this, SET, "message.max.bytes=3000", true),
        (&events, SET, "max.message.bytes=1000", false),
        (&events, DELETE, "max.message.bytes", true),
        (&this, DELETE, "message.max.bytes", false),
        (&all, DELETE, "message.max.bytes", true),
    ] {
        broker.client().edit_config(resource, operation, &[setting]);
        assert_eq!(
            takes_large_batches(&broker, &topic),
            [large; 2],
            "{setting}"
        );
        broker.crash_and_restart();
        assert_eq!(
            takes_large_batches(&broker, &topic),
            [large; 2],
            "{setting}"
        );
    }
}

#[test]
fn a_groups_setting_survives_a_restart() {
    let mut broker = Broker::start(&[]);
    let group = Resource::new(GROUP, "billing");
    broker
        .client()
        .set_config(&group, "consumer.session.timeout.ms=50000");
    broker.restart();
    let config = broker
        .client()
        .config(&group, "consumer.session.timeout.ms");
    assert_eq!(config.value.as_deref(), Some("50000"));
}

#[test]
fn a_topic_stays_served_when_the_brokers_settings_come_to_conflict_with_its_own() {
    let mut broker = Broker::start(&[]);
    let topic = broker
        .client()
        .create_topic("events", 2, &["min.compaction.lag.ms=10"]);
    let all = Resource::new(BROKER, "");
    broker
        .client()
        .set_config(&all, "log.cleaner.max.compaction.lag.ms=5");
    broker.restart();
    assert_eq!(takes_large_batches(&broker, &topic), [true; 2]);
}

#[test]
fn a_request_for_too_many_descriptions_is_cut_off() {
    let broker = Broker::start(&[]);
    let mut request = Resource::new(BROKER, "0").describe(&["node.id"]);
    request.resources = vec![request.resources[0].clone(); 4000];
    let results = broker.client().call(&request).results;
    assert_eq!(results[0].configs.len(), 1);
    assert_eq!(
        results[3999].error_code,
        ResponseError::InvalidRequest.code()
    );
}

#[test]
fn a_request_for_too_many_bytes_of_values_is_cut_off() {
    let broker = Broker::start(&[]);
    let replicas = Vec::from_iter((0..4000).map(|partition| format!("{partition}:0")));
    let setting = format!(
        "leader.replication.throttled.replicas={}",
        replicas.join(",")
    );
    broker.client().create_topic("events", 1, &[&setting]);
    let mut request = Resource::new(TOPIC, "events").describe(&["segment.ms"]);
    request.resources = vec![request.resources[0].clone(); 1000];
    let results = broker.client().call(&request).results;
    assert_eq!(results[500].configs.len(), 1);
    assert_eq!(
        results[999].error_code,
        ResponseError::InvalidRequest.code()
    );
}

#[test]
fn librdkafka_alters_and_describes_a_topic() {
    let broker = Broker::start(&["log.segment.bytes=2000000"]);
    broker.client().create_topic("events", 1, &[]);
    let admin: AdminClient<DefaultClientContext> =
        librdkafka::config(&broker, &[]).create().unwrap();
    let (events, options) = (ResourceSpecifier::Topic("events"), AdminOptions::new());

    let change = AlterConfig::new(events).set("retention.ms", "5000");
    let altered = futures::executor::block_on(admin.alter_configs([&change], &options));
    assert!(altered.unwrap()[0].is_ok());

    let described = futures::executor::block_on(admin.describe_configs([&events], &options));
    let described = described.unwrap().remove(0).unwrap();
    for (key, value, source) in [
        ("retention.ms", "5000", ConfigSource::DynamicTopic),
        ("segment.bytes", "2000000", ConfigSource::StaticBroker),
        ("cleanup.policy", "delete", ConfigSource::Default),
    ] {
        let entry = described.get(key).unwrap();
        assert_eq!(
            (entry.value.as_deref(), &entry.source),
            (Some(value), &source)
        );
    }
}

//! DescribeConfigs and ListConfigResources: values, sources, synonyms and types.

use kafka_protocol::messages::{DescribeConfigsRequest, ListConfigResourcesRequest};

use crate::Peer;
use crate::fixture::configs::{
    BROKER, BROKER_LOGGER, CLIENT_METRICS, DELETE, GROUP, Resource, SET, TOPIC,
};
use crate::fixture::wait_until;
use crate::peer::Difference;

cases! {
    DescribeConfigs {
        every_setting_of_a_topic_is_described: ..,
        every_setting_of_a_group_is_described: ..,
        every_setting_of_the_broker_is_described: ..,
        only_the_keys_asked_for_are_described: ..,
        documentation_comes_when_asked_for: 3..,
        a_bad_resource_is_refused: ..,
        loggers_and_client_metrics_are_not_described: ..,
    }
    ListConfigResources {
        resources_are_listed_by_kind: 1..,
        the_first_version_lists_only_client_metrics: 0..=0,
    }
}

/// Set by the way each broker is started, or deliberately different: see `docs/configuration.md`.
const OWN_TO_EACH_BROKER: &[&str] = &[
    "advertised.listeners",
    "controller.listener.names",
    "controller.quorum.voters",
    "group.consumer.migration.policy",
    "group.coordinator.rebalance.protocols",
    "listener.security.protocol.map",
    "listeners",
    "log.dir",
    "log.dirs",
    "node.id",
    "process.roles",
    "sasl.server.max.receive.size",
    "socket.listen.backlog.size",
    "socket.receive.buffer.bytes",
    "socket.send.buffer.bytes",
];

fn ask(peer: &mut Peer, request: &DescribeConfigsRequest) {
    peer.unordered("configs");
    peer.ask(request);
}

fn every_setting_of_a_topic_is_described(peer: &mut Peer) {
    let settings = [
        "retention.ms= +5000",
        "cleanup.policy=compact , delete",
        "min.cleanable.dirty.ratio=0.00010",
        "preallocate=TRUE",
        "segment.bytes=1073741824",
    ];
    for (stem, settings) in [("plain", &[][..]), ("tuned", &settings)] {
        let topic = peer.topic(stem, 1, settings);
        let request = Resource::new(TOPIC, &topic.name).describe(&[]);
        ask(peer, &request);
        ask(peer, &request.with_include_synonyms(false));
    }
}

fn every_setting_of_a_group_is_described(peer: &mut Peer) {
    let group = Resource::new(GROUP, &peer.name("group"));
    ask(peer, &group.describe(&[]));
    peer.set_config(&group, "consumer.session.timeout.ms=50000");
    peer.set_config(&group, "share.auto.offset.reset=earliest");
    ask(peer, &group.describe(&[]));
}

fn every_setting_of_the_broker_is_described(peer: &mut Peer) {
    ask(
        peer,
        &Resource::new(BROKER, "").describe(&["min.insync.replicas", "log.roll.hours"]),
    );

    let mut answer = peer.call(&Resource::new(BROKER, "0").describe(&[]));
    let mut configs = answer.results.remove(0).configs;
    configs.sort_by(|one, other| one.name.cmp(&other.name));
    configs.retain(|config| !config.name.starts_with("corelog."));
    // Kafka lists this internal key only when it is set, as `scripts/interop` does.
    configs.retain(|config| config.name.as_str() != "log.initial.task.delay.ms");
    for config in configs {
        // The reference Kafka is started with one replica for each of its internal topics.
        let is_replicas =
            config.name.ends_with("replication.factor") || config.name.ends_with("min.isr");
        let is_scratch = config.name.as_str() == crate::alter_configs::SCRATCH_BROKER_KEY;
        if is_replicas || is_scratch || OWN_TO_EACH_BROKER.contains(&config.name.as_str()) {
            peer.note(&(config.name, config.config_type));
        } else {
            peer.note(&config);
        }
    }
}

fn only_the_keys_asked_for_are_described(peer: &mut Peer) {
    let topic = peer.topic("topic", 1, &[]);
    let topic = Resource::new(TOPIC, &topic.name);
    let mut request = topic.describe(&["segment.ms", "no.such.key", "segment.ms"]);
    request
        .resources
        .extend(topic.describe(&["flush.ms"]).resources);
    ask(peer, &request);

    request.resources[0].configuration_keys = Some(Vec::new());
    ask(peer, &request);
}

fn documentation_comes_when_asked_for(peer: &mut Peer) {
    let topic = peer.topic("topic", 1, &[]);
    let request = Resource::new(TOPIC, &topic.name).describe(&[]);
    let answer = peer.call(&request.with_include_documentation(true));
    let texts = answer.results[0]
        .configs
        .iter()
        .flat_map(|config| &config.documentation);
    peer.note(&texts.filter(|text| !text.is_empty()).count());
}

fn a_bad_resource_is_refused(peer: &mut Peer) {
    let missing = peer.name("missing");
    for (kind, name) in [
        (TOPIC, missing.as_str()),
        (TOPIC, ""),
        (TOPIC, "two words"),
        (BROKER, "7"),
        (BROKER, "-1"),
        (BROKER, "seven"),
        (GROUP, ""),
        (BROKER_LOGGER, ""),
        (CLIENT_METRICS, ""),
        (0, "name"),
        (99, "name"),
    ] {
        let mut request = Resource::new(kind, name).describe(&[]);
        request.resources.extend(
            Resource::new(BROKER, "0")
                .describe(&["broker.id"])
                .resources,
        );
        ask(peer, &request);
    }
}

fn loggers_and_client_metrics_are_not_described(peer: &mut Peer) {
    for kind in [BROKER_LOGGER, CLIENT_METRICS] {
        let answer = peer.call(&Resource::new(kind, "0").describe(&[]));
        let difference = Difference {
            documented_as: "Settings of broker loggers or client metrics",
            kafka: 0,
            corelog: 42,
        };
        peer.differs(answer.results[0].error_code, difference);
    }
}

/// The error code, and those of the listed resources that are the broker or this run's.
fn list(peer: &mut Peer, kinds: &[i8]) -> (i16, Vec<(i8, String)>) {
    let request = ListConfigResourcesRequest::default().with_resource_types(kinds.to_vec());
    let answer = peer.call(&request);
    let listed = answer.config_resources.iter();
    let mut listed =
        Vec::from_iter(listed.map(|it| (it.resource_type, it.resource_name.to_string())));
    listed.retain(|(kind, name)| *kind == BROKER || name.starts_with(&peer.name("")));
    listed.sort();
    (answer.error_code, listed)
}

fn resources_are_listed_by_kind(peer: &mut Peer) {
    peer.topic("topic", 1, &[]);
    let group = Resource::new(GROUP, &peer.name("group"));
    peer.edit_config(&group, SET, &["consumer.session.timeout.ms=50000"]);
    wait_until("the group is listed", || list(peer, &[GROUP]).1.len() == 1);
    let kinds: [&[i8]; _] = [
        &[],
        &[TOPIC],
        &[BROKER, GROUP],
        &[BROKER, BROKER],
        &[0],
        &[TOPIC, 99],
    ];
    for kinds in kinds {
        let listed = list(peer, kinds);
        peer.note(&listed);
    }
    peer.edit_config(&group, DELETE, &["consumer.session.timeout.ms"]);
    wait_until("the group is gone", || list(peer, &[GROUP]).1.is_empty());
}

fn the_first_version_lists_only_client_metrics(peer: &mut Peer) {
    peer.topic("topic", 1, &[]);
    let listed = list(peer, &[]);
    peer.note(&listed);
}

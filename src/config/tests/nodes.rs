//! Listeners, and the settings that say whether a node is alone.

use super::*;
use crate::model::NodeId;

/// A broker and controller in one, laid out like the file that Kafka ships.
const COMBINED: &str = "\
    process.roles=broker,controller\n\
    node.id=1\n\
    controller.quorum.bootstrap.servers=localhost:9093\n\
    listeners=PLAINTEXT://:9092,CONTROLLER://:9093\n\
    inter.broker.listener.name=PLAINTEXT\n\
    advertised.listeners=PLAINTEXT://localhost:9092,CONTROLLER://localhost:9093\n\
    controller.listener.names=CONTROLLER\n\
    listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL\n";

fn routes(loaded: &Loaded) -> Vec<String> {
    let route = |it: &Listener| {
        let advertised = format!("{}:{}", it.advertised_host, it.advertised_port);
        format!("{} {}:{} as {advertised}", it.name, it.host, it.port)
    };
    loaded.config.listeners.iter().map(route).collect()
}

#[test]
fn a_combined_node_serves_clients_and_leaves_its_controller_listener_closed() {
    let loaded = start(COMBINED, &[]);
    assert_eq!(routes(&loaded), ["PLAINTEXT :9092 as localhost:9092"]);
    assert_eq!(loaded.notices, []);
    start(COMBINED, &["KAFKA_CONTROLLER_QUORUM_VOTERS=1@kafka:9093"]);
    start(
        COMBINED,
        &["KAFKA_CONTROLLER_QUORUM_BOOTSTRAP_SERVERS=machine:9093"],
    );
}

#[test]
fn a_listener_is_advertised_as_itself_or_as_the_machine() {
    let route = |listener| routes(&start(&format!("listeners={listener}"), &[]));
    assert_eq!(route("plaintext://:1"), ["PLAINTEXT :1 as machine:1"]);
    assert_eq!(route("PLAINTEXT://[::1]:1"), ["PLAINTEXT ::1:1 as ::1:1"]);
}

#[test]
fn advertised_listeners_alone_open_what_an_image_or_kafka_would() {
    let loaded = start(
        "listener.security.protocol.map=IN:PLAINTEXT,OUT_SIDE:PLAINTEXT",
        &["KAFKA_ADVERTISED_LISTENERS=IN://kafka:1,OUT_SIDE://localhost:2"],
    );
    assert_eq!(
        routes(&loaded),
        ["IN :1 as kafka:1", "OUT_SIDE :2 as localhost:2"]
    );
    assert_says(&format!("{:?}", loaded.notices), &["every interface"]);

    let loaded = start("advertised.listeners=PLAINTEXT://gateway:1", &[]);
    assert_eq!(routes(&loaded), ["PLAINTEXT :9092 as gateway:1"]);
}

#[test]
fn listeners_that_cannot_work_are_refused_with_a_cure() {
    for (file, cure) in [
        ("listeners=localhost:9092", "NAME://host:port"),
        ("listeners=PLAINTEXT://:70000", "1 to 65535"),
        ("listeners=", "none for clients"),
        ("listeners=PLAINTEXT://0.0.0.0:1", "advertised.listeners"),
        ("listeners=PLAINTEXT://:1,plaintext://:2", "twice"),
        ("listeners=PLAINTEXT://:1,B://:1", "both have port 1"),
        ("listeners=INSIDE://:1", "add INSIDE:PLAINTEXT"),
        ("listener.security.protocol.map=PLAINTEXT:TLS", "SASL_SSL"),
        ("advertised.listeners=OTHER://a:1", "add it to listeners"),
        ("inter.broker.listener.name=OTHER", "add it to listeners"),
        ("corelog.http.listener=8080", "host:port"),
    ] {
        assert_says(&refusal(file, &[]), &[cure]);
    }
}

#[test]
fn a_node_that_names_another_never_starts_alone() {
    for variable in [
        "KAFKA_CONTROLLER_QUORUM_VOTERS=1@a:9093,2@b:9093,3@c:9093",
        "KAFKA_CONTROLLER_QUORUM_VOTERS=2@localhost:9093",
        "KAFKA_CONTROLLER_QUORUM_BOOTSTRAP_SERVERS=localhost:9093,localhost:9094",
        "KAFKA_CONTROLLER_QUORUM_BOOTSTRAP_SERVERS=elsewhere:9093",
        "KAFKA_PROCESS_ROLES=broker",
        "KAFKA_PROCESS_ROLES=controller",
    ] {
        let name = variable.split('=').next().unwrap();
        assert_says(&refusal(COMBINED, &[variable]), &[name, "lone node"]);
    }
    let controller = [
        "KAFKA_PROCESS_ROLES=controller",
        "KAFKA_LISTENERS=CONTROLLER://:9093",
    ];
    let message = refusal("controller.listener.names=CONTROLLER", &controller);
    assert_says(&message, &["KAFKA_PROCESS_ROLES"]);
    let without_an_id = refusal("controller.quorum.voters=1@elsewhere:9093", &[]);
    assert_says(&without_an_id, &["node.id"]);
}

#[test]
fn a_zookeeper_broker_is_refused_with_both_cures() {
    let rest = "broker.id=0\nlisteners=PLAINTEXT://10.0.0.5:9092\nzookeeper.session.timeout.ms=1\n";
    let message = refusal(&format!("{rest}zookeeper.connect=zk:2181"), &[]);
    assert_says(&message, &["line 4", "delete zookeeper.connect"]);
    assert_eq!(start(rest, &[]).config.node_id, NodeId(0));

    let block = message.split_once("\n    ").unwrap().1;
    let alone = block.replace(",<id>@<host>:<port>", "");
    let loaded = start(&format!("{rest}{alone}"), &[]);
    assert_eq!(
        routes(&loaded),
        ["PLAINTEXT 10.0.0.5:9092 as 10.0.0.5:9092"]
    );

    let message = refusal("", &["KAFKA_ZOOKEEPER_CONNECT=zk:2181"]);
    assert_says(&message, &["KAFKA_PROCESS_ROLES=broker,controller"]);
}

#[test]
fn asking_a_lone_node_for_more_replicas_gets_a_warning() {
    let loaded = start("offsets.topic.replication.factor=3", &[]);
    assert_says(only_warning(&loaded), &["one replica"]);
}

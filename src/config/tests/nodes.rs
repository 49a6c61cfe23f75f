//! Listeners, and the settings that give a node its place in a cluster.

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

const THREE: &str = "KAFKA_CONTROLLER_QUORUM_VOTERS=1@a:9093,2@b:9093,3@c:9093";

fn routes(loaded: &Loaded) -> Vec<String> {
    let route = |it: &Listener| {
        let advertised = format!("{}:{}", it.advertised_host, it.advertised_port);
        format!("{} {}:{} as {advertised}", it.name, it.host, it.port)
    };
    loaded.config.listeners.iter().map(route).collect()
}

#[test]
fn a_combined_node_keeps_its_controller_listener_from_clients() {
    let loaded = start(COMBINED, &[]);
    assert_eq!(routes(&loaded), ["PLAINTEXT :9092 as localhost:9092"]);
    assert_eq!(loaded.notices, []);
    assert_eq!(loaded.config.topology.listeners[0].port, 9093);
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
fn only_a_node_that_names_no_other_is_alone() {
    let servers = |list| format!("KAFKA_CONTROLLER_QUORUM_BOOTSTRAP_SERVERS={list}");
    let only_itself = "KAFKA_CONTROLLER_QUORUM_VOTERS=1@kafka:9093";
    for (variables, others, is_listed) in [
        (&[only_itself][..], &[][..], true),
        (&[&servers("machine:9093")], &[], true),
        (&[THREE], &["b:9093", "c:9093"], true),
        (&["KAFKA_CONTROLLER_QUORUM_VOTERS=2@b:1"], &["b:1"], false),
        (&[&servers("localhost:9093,[::1]:1")], &["[::1]:1"], true),
        (&[&servers("elsewhere:9093")], &["elsewhere:9093"], false),
        (&[only_itself, &servers("b:1")], &["b:1"], true),
    ] {
        let topology = start(COMBINED, variables).config.topology;
        let contacts = topology.contacts.iter().map(|it| it.address.to_string());
        assert_eq!(Vec::from_iter(contacts), others, "{variables:?}");
        assert_eq!(topology.is_listed, is_listed, "{variables:?}");
    }
}

#[test]
fn a_controller_is_dialled_where_the_voters_or_its_advertised_listener_say() {
    let address = |file, variables| start(file, variables).config.topology.address.unwrap();
    assert_eq!(address(COMBINED, &[THREE]).to_string(), "a:9093");
    assert_eq!(address(COMBINED, &[]).to_string(), "localhost:9093");
    let apart = "process.roles=controller\ncontroller.listener.names=c\nlisteners=C://0.0.0.0:1";
    assert_eq!(address(apart, &[]).to_string(), "machine:1");
}

#[test]
fn roles_and_voters_that_cannot_work_are_refused_with_a_cure() {
    let (broker, controller) = (
        "KAFKA_PROCESS_ROLES=broker",
        "KAFKA_PROCESS_ROLES=controller",
    );
    let voters = |list| format!("KAFKA_CONTROLLER_QUORUM_VOTERS={list}");
    for (file, variables, cure) in [
        ("", &[broker][..], "list them in"),
        ("", &["KAFKA_PROCESS_ROLES="], "is empty"),
        ("node.id=1", &[broker, THREE], "has this node's id"),
        ("node.id=1", &[THREE], "needs a listener for other nodes"),
        ("", &[broker, THREE], "set node.id"),
        (COMBINED, &[broker, &voters("2@b:1")], "remove that"),
        (COMBINED, &[controller], "may only have listeners of"),
        (COMBINED, &[&voters("1@a:1,1@b:1")], "repeats"),
        (COMBINED, &[&voters("1@a:1,2@a:1")], "repeats"),
        (COMBINED, &[&voters("a:1")], "id@host:port"),
        (
            COMBINED,
            &["KAFKA_INITIAL_CONTROLLERS=1@a:1:x,2@b:1:y"],
            "list them in",
        ),
        ("broker.heartbeat.interval.ms=9000", &[], "must be below"),
    ] {
        assert_says(&refusal(file, variables), &[cure]);
    }
}

#[test]
fn a_zookeeper_broker_is_refused_with_both_cures() {
    let rest = "broker.id=0\nlisteners=PLAINTEXT://10.0.0.5:9092\nzookeeper.session.timeout.ms=1\n";
    let message = refusal(&format!("{rest}zookeeper.connect=zk:2181"), &[]);
    assert_says(&message, &["line 4", "delete zookeeper.connect"]);
    assert_eq!(start(rest, &[]).config.node_id, NodeId(0));

    let block = message.split_once("\n    ").unwrap().1;
    let loaded = start(&format!("{rest}{block}"), &[]);
    assert_eq!(loaded.config.topology.listed_controllers(), 3);
    assert_eq!(
        routes(&loaded),
        ["PLAINTEXT 10.0.0.5:9092 as 10.0.0.5:9092"]
    );

    let message = refusal("", &["KAFKA_ZOOKEEPER_CONNECT=zk:2181"]);
    assert_says(&message, &["KAFKA_PROCESS_ROLES=broker,controller"]);
}

#[test]
fn replicas_that_do_not_suit_the_number_of_nodes_get_a_warning() {
    let loaded = start(
        &format!("{COMBINED}offsets.topic.replication.factor=1"),
        &[THREE],
    );
    assert_says(only_warning(&loaded), &["cannot fail over"]);
    let loaded = start("offsets.topic.replication.factor=3", &[]);
    assert_says(only_warning(&loaded), &["one replica"]);
}

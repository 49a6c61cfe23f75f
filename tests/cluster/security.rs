//! Nodes that reach each other only by TLS and SASL, and those that they keep out.

use std::fs;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{DescribeClusterRequest, UnregisterBrokerRequest};
use nix::sys::signal::{Signal, kill};

use crate::fixture::batch::values;
use crate::fixture::cluster::{NodeId, Role};
use crate::fixture::configs::{BROKER, Resource, SET};
use crate::fixture::sasl::{PLAIN, PLAIN_MODULE, SCRAM_256, SCRAM_512, SCRAM_MODULE};
use crate::fixture::tls::{Authority, Identity};
use crate::fixture::{Batch, Client, Cluster, wait_until};

const HOSTS: &[&str] = &["127.0.0.1"];

/// The tests' own client comes in by `PLAINTEXT`, as `ANONYMOUS`.
const GUARDED: [&str; 3] = [
    "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "super.users=User:ANONYMOUS;User:node;User:CN=node,O=Shop",
    "ssl.keystore.location=store.pem",
];

fn prepare(roles: &[Role], protocol: &str, authority: &Authority, settings: &[&str]) -> Cluster {
    let protocols = format!("PLAINTEXT:PLAINTEXT,REPLICATION:{protocol},CONTROLLER:{protocol}");
    let mut cluster = Cluster::prepare(roles, &[&GUARDED, settings].concat());
    cluster.set(&format!("listener.security.protocol.map={protocols}"));
    cluster.set(&authority.as_setting());
    for id in cluster.nodes() {
        hand_to(&cluster, id, &authority.issue("node", HOSTS));
    }
    cluster
}

fn hand_to(cluster: &Cluster, id: NodeId, identity: &Identity) {
    fs::write(cluster[id].scratch("store.pem"), identity.store()).unwrap();
}

/// Nodes log in by SCRAM. The user `guest` may log in by PLAIN, and is allowed nothing.
fn by_passwords(roles: &[Role], authority: &Authority) -> Cluster {
    let login = "username=\"node\" password=\"hunter2\"";
    let settings = [
        "sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
        "sasl.mechanism.inter.broker.protocol=SCRAM-SHA-256",
        "sasl.mechanism.controller.protocol=SCRAM-SHA-512",
        &format!("sasl.jaas.config={PLAIN_MODULE} user_guest=\"guest\"; {SCRAM_MODULE} {login};"),
        "corelog.scram.users=SCRAM-SHA-256=[name=node,password=hunter2],\
         SCRAM-SHA-512=[name=node,password=hunter2]",
    ];
    prepare(roles, "SASL_SSL", authority, &settings)
}

fn wait_until_logged(cluster: &Cluster, id: NodeId, words: &str) {
    wait_until(&format!("node {id} says {words:?}"), || {
        cluster[id].log().contains(words)
    });
}

#[test]
fn nodes_that_log_in_by_scram_found_a_cluster_replicate_and_fail_over() {
    let authority = Authority::named("root");
    let mut cluster = by_passwords(&[Role::Both; 3], &authority).launched();
    let topic = cluster.create_topic("events", 1, 3, &["min.insync.replicas=2"]);
    cluster
        .leader_client(&topic, 0)
        .append(&topic, 0, Batch::noise(900_000));

    let leader = cluster.leader(&topic, 0);
    cluster.kill(leader);
    cluster.wait_for(&topic, 0, "another broker leads", |it| {
        ![leader, -1].contains(&it.leader)
    });
    cluster
        .leader_client(&topic, 0)
        .append(&topic, 0, Batch::of(["after"]));
    cluster.client().store_user(SCRAM_256, "alice", "secret");
    cluster.wipe(leader);
    cluster.launch(&[leader]);
    cluster.wait_until_whole(&topic);
    assert_eq!(cluster.identical_replicas(&topic, 0).len(), 2);

    for id in cluster.nodes() {
        let connect = |address| authority.connect(address, None).unwrap();
        connect(cluster.replication_address(id)).logged_in(SCRAM_256, "alice", "secret");
        let at_controller =
            connect(cluster.controller_address(id)).try_log_in(SCRAM_256, "alice", "secret");
        assert_ne!(at_controller.unwrap().error_code, 0);
        assert!(!cluster[id].log().contains("hunter2"));
    }
}

#[test]
fn followers_log_in_again_before_their_logins_expire() {
    let authority = Authority::named("root");
    let mut cluster = by_passwords(&[Role::Both, Role::Broker], &authority);
    cluster.set("connections.max.reauth.ms=4000");
    let cluster = cluster.launched();
    let topic = cluster.create_assigned("events", &[&[1, 2]], &["min.insync.replicas=2"]);
    let mut producer = cluster[1].client();
    producer.append(&topic, 0, Batch::of(["before"]));

    let witness = authority
        .connect(cluster.replication_address(1), None)
        .unwrap();
    let mut witness = witness.logged_in(PLAIN, "guest", "guest");
    wait_until("a later login has expired", || !witness.is_usable());
    for _ in 0..3 {
        producer.append(&topic, 0, Batch::of(["after"]));
    }
    wait_until_logged(&cluster, 1, "did not log in again");
    assert_eq!(cluster[1].log().matches("did not log in again").count(), 1);
}

#[test]
fn a_node_with_a_clients_login_passes_neither_as_a_voter_nor_as_a_broker() {
    let authority = Authority::named("root");
    let mut cluster = by_passwords(&[Role::Both], &authority).launched();
    for role in [Role::Both, Role::Broker] {
        let id = cluster.add(role);
        hand_to(&cluster, id, &authority.issue("node", HOSTS));
        cluster[id].set("sasl.mechanism.controller.protocol=PLAIN");
        cluster[id].set(&format!(
            "listener.name.controller.plain.sasl.jaas.config={PLAIN_MODULE} username=\"guest\" \
             password=\"guest\" user_guest=\"guest\";"
        ));
        cluster.spawn(id);
        wait_until_logged(&cluster, id, "is denied ClusterAction");
        assert!(!cluster[id].is_ready());
    }
    assert_eq!(
        cluster[1]
            .client()
            .call(&DescribeClusterRequest::default())
            .brokers
            .len(),
        1
    );

    let address = cluster.controller_address(1);
    let connect = || authority.connect(address, None).unwrap();
    let describe = DescribeClusterRequest::default().with_endpoint_type(2);
    let denied = ResponseError::ClusterAuthorizationFailed.code();
    let mut guest = connect().logged_in(PLAIN, "guest", "guest");
    assert_eq!(guest.call(&describe).error_code, denied);
    let removal = UnregisterBrokerRequest::default().with_broker_id(1.into());
    assert_eq!(guest.call(&removal).error_code, denied);
    assert_eq!(
        connect()
            .logged_in(SCRAM_512, "node", "hunter2")
            .call(&describe)
            .error_code,
        0
    );
    assert!(connect().is_usable() && connect().try_call(&describe).is_err());
}

#[test]
fn a_controller_without_metadata_heeds_only_super_users() {
    let authority = Authority::named("root");
    let mut cluster = by_passwords(&[Role::Both; 2], &authority);
    cluster.set("allow.everyone.if.no.acl.found=true");
    cluster.set("super.users=User:ANONYMOUS");
    for id in [1, 2] {
        cluster.spawn(id);
    }
    wait_until_logged(&cluster, 1, "belongs in super.users");
    assert!(!cluster[1].is_ready() && !cluster[2].is_ready());
}

#[test]
fn nodes_that_know_each_other_by_certificate_replace_theirs_while_they_run() {
    let authority = Authority::named("root");
    let roles = [Role::Broker, Role::Broker, Role::Controller];
    let mut cluster = prepare(&roles, "SSL", &authority, &["ssl.client.auth=required"]).launched();
    let topic = cluster.create_assigned("events", &[&[1, 2]], &["min.insync.replicas=2"]);

    hand_to(
        &cluster,
        1,
        &Authority::named("unknown").issue("node", HOSTS),
    );
    let setting = "listener.name.replication.ssl.keystore.location=store.pem";
    let reload = Resource::new(BROKER, "1").edit(SET, &[setting]);
    let refusal = cluster[1].client().call(&reload).responses.remove(0);
    assert!(
        refusal
            .error_message
            .unwrap()
            .contains("other nodes could not connect")
    );

    let renewed = authority.issue("node", HOSTS);
    for id in [1, 3] {
        hand_to(&cluster, id, &renewed);
    }
    assert_eq!(cluster[1].client().call(&reload).responses[0].error_code, 0);
    kill(cluster[3].pid(), Signal::SIGHUP).unwrap();
    for address in [
        cluster.replication_address(1),
        cluster.controller_address(3),
    ] {
        wait_until("the new certificate is shown", || {
            let mut client = authority.connect(address, Some(&renewed)).unwrap();
            client.tls().peer_certificates().unwrap()[0] == renewed.der()
        });
        assert!(!authority.connect(address, None).unwrap().is_usable());
    }
    cluster.restart(2);
    cluster.wait_until_whole(&topic);
    cluster
        .leader_client(&topic, 0)
        .append(&topic, 0, Batch::of(["a"]));
    assert_eq!(values(&cluster.identical_replicas(&topic, 0)), ["a"]);
}

#[test]
fn a_controller_with_another_hosts_certificate_is_not_joined_unless_that_check_is_off() {
    let authority = Authority::named("root");
    let mut cluster = prepare(&[Role::Controller, Role::Broker], "SSL", &authority, &[]);
    hand_to(
        &cluster,
        1,
        &authority.issue("node", &["elsewhere.example"]),
    );
    cluster.launch(&[1]);
    cluster.spawn(2);
    wait_until_logged(&cluster, 2, "not valid for name");
    cluster.kill(2);
    cluster[2].set("ssl.endpoint.identification.algorithm=");
    cluster.launch(&[2]);
}

#[test]
fn a_node_that_could_never_log_in_to_the_others_does_not_start() {
    let authority = Authority::named("root");
    for (setting, cure) in [
        (
            "sasl.mechanism.controller.protocol=GSSAPI",
            "sasl.mechanism.controller.protocol",
        ),
        (
            "sasl.enabled.mechanisms=SCRAM-SHA-512",
            "sasl.mechanism.inter.broker.protocol",
        ),
        (
            "listener.name.controller.corelog.scram.users=",
            "corelog.scram.users",
        ),
        (
            &format!("sasl.jaas.config={PLAIN_MODULE} user_a=\"a\";"),
            "username",
        ),
    ] {
        let mut cluster = by_passwords(&[Role::Both; 3], &authority);
        cluster[1].set(setting);
        let message = cluster[1].refusal();
        assert!(message.contains(cure), "{message}");
    }
}

#[test]
fn clients_that_fill_the_limits_do_not_keep_a_follower_out() {
    let mut cluster = Cluster::prepare(&[Role::Both, Role::Broker], &[]).launched();
    let topic = cluster.create_assigned("events", &[&[1, 2]], &["min.insync.replicas=2"]);
    cluster.stop(2);
    let mut client = cluster[1].client();
    let limits = ["max.connections=1", "max.connections.per.ip=1"];
    client.edit_config(&Resource::new(BROKER, "1"), SET, &limits);
    assert!(Client::connect(cluster[1].address()).gets_closed());

    cluster.launch(&[2]);
    wait_until("both replicas take a record", || {
        client.produce(&topic, 0, Batch::of(["a"])).error_code == 0
    });
}

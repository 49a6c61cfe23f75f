//! The control plane under faults: forwarding, lost quorums, fencing, and orderly stops.

use std::io::Write;
use std::thread;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    BrokerId, DescribeClusterRequest, InitProducerIdRequest, UnregisterBrokerRequest,
};

use crate::fixture::cluster::{Cluster, IMPATIENT, Message, NodeId, Role};
use crate::fixture::topics::{creatable, creation};
use crate::fixture::{Batch, Client, wait_until};

/// Under these, nothing that a test waits for can be the work of a timeout.
const ENDLESS_PATIENCE: [&str; 2] = [
    "broker.session.timeout.ms=600000",
    "controller.quorum.election.timeout.ms=600000",
];

const TIMED_OUT: i16 = 7;

fn create(client: &mut Client, name: &str, timeout_ms: i32) -> i16 {
    let request = creation([creatable(name, 1)]).with_timeout_ms(timeout_ms);
    client.call(&request).topics[0].error_code
}

fn others(id: NodeId) -> [NodeId; 2] {
    [id % 3 + 1, (id + 1) % 3 + 1]
}

#[track_caller]
fn wait_for_fenced(cluster: &Cluster, expected: &[NodeId]) {
    let request = DescribeClusterRequest::default().with_include_fenced_brokers(true);
    wait_until(&format!("{expected:?} are fenced"), || {
        let brokers = cluster.client().call(&request).brokers;
        let fenced = brokers.iter().filter(|broker| broker.is_fenced);
        fenced.map(|it| it.broker_id.0).eq(expected.iter().copied())
    });
}

#[test]
fn any_broker_takes_a_request_and_shows_the_change_as_it_answers() {
    let cluster = Cluster::start(&[]);
    for id in cluster.brokers() {
        let (mut client, name) = (cluster[id].client(), format!("through-{id}"));
        assert_eq!(create(&mut client, &name, 60_000), 0);
        assert!(client.look_up(&name).is_some());
        let exists = ResponseError::TopicAlreadyExists.code();
        assert_eq!(
            create(&mut cluster[others(id)[0]].client(), &name, 60_000),
            exists
        );
    }
}

#[test]
fn without_a_quorum_requests_fail_by_their_deadline_and_a_stop_goes_ahead() {
    let mut cluster = Cluster::start(&[]);
    let survivor = others(cluster.active_controller())[0];
    others(survivor).into_iter().for_each(|id| cluster.kill(id));
    assert_eq!(create(&mut cluster.client(), "late", 500), TIMED_OUT);

    cluster.launch(&others(survivor)[..1]);
    assert_eq!(create(&mut cluster.client(), "late", 60_000), 0);

    let leader = cluster.active_controller();
    for id in cluster.healthy_brokers() {
        if id != leader {
            cluster.kill(id);
        }
    }
    assert_eq!(create(&mut cluster.client(), "later", 500), TIMED_OUT);
    cluster.stop(leader);
}

#[test]
fn a_request_whose_reply_is_lost_is_not_decided_again() {
    let cluster = Cluster::prepare_with_network(&[Role::Both; 3], &[]).launched();
    let forwarder = others(cluster.active_controller())[0];
    let losing = cluster.network().lose(move |message: &Message| {
        // The greeting that precedes the request does not name the topic.
        let names_topic = message.contents.windows(4).any(|bytes| bytes == b"once");
        message.is_reply_to(forwarder) && message.call.purpose == "CreateTopics" && names_topic
    });
    let mut client = cluster[forwarder].client();
    assert_eq!(create(&mut client, "once", 60_000), TIMED_OUT);
    assert_eq!(losing.caught(), 1);
    cluster.topic("once");
}

#[test]
fn a_controller_that_is_cut_off_decides_nothing_from_its_stale_image() {
    let cluster = Cluster::prepare_with_network(&[Role::Both; 3], &[]).launched();
    let topic = cluster.create_topic("events", 1, 1, &[]);
    let deposed = cluster.active_controller();
    cluster.network().isolate(deposed);
    wait_until("another takes over", || {
        cluster.active_controller() != deposed
    });
    cluster.client().delete_topics(&[topic]);

    let mut client = cluster[deposed].client();
    assert_eq!(create(&mut client, "events", 500), TIMED_OUT);
    cluster.network().heal();
    assert_eq!(create(&mut client, "events", 60_000), 0);
}

#[test]
fn a_killed_controller_and_leader_is_replaced_without_waiting_for_any_timeout() {
    let mut cluster = Cluster::start(&ENDLESS_PATIENCE);
    let victim = cluster.active_controller();
    let [second, third] = others(victim);
    let topic = cluster.create_assigned("events", &[&[victim, second, third]], &[]);
    cluster.kill(victim);

    wait_for_fenced(&cluster, &[victim]);
    let mut client = cluster.leader_client(&topic, 0);
    assert_eq!(client.append(&topic, 0, Batch::of(["a"])), 0);
}

#[test]
fn a_killed_broker_is_fenced_at_once_and_can_be_unregistered() {
    let mut cluster = Cluster::prepare(&Role::APART, &ENDLESS_PATIENCE).launched();
    cluster.kill(2);
    wait_for_fenced(&cluster, &[2]);

    let request = UnregisterBrokerRequest::default().with_broker_id(BrokerId(2));
    let mut controller = Client::connect(cluster.controller_address(4));
    assert_eq!(controller.call(&request).error_code, 0);
    wait_for_fenced(&cluster, &[]);
}

#[test]
fn a_paused_node_is_fenced_and_recovers_unaided() {
    let mut cluster = Cluster::start(&IMPATIENT);
    let sleeper = cluster.active_controller();
    let topic = cluster.create_assigned("events", &[&[sleeper]], &[]);
    cluster.pause(sleeper);
    wait_for_fenced(&cluster, &[sleeper]);

    cluster.resume(sleeper);
    wait_for_fenced(&cluster, &[]);
    assert_eq!(cluster.leader(&topic, 0), sleeper);
}

#[test]
fn a_paused_controller_does_not_blame_the_brokers_for_its_own_absence() {
    let mut cluster = Cluster::prepare(&Role::APART, &IMPATIENT).launched();
    let topic = cluster.create_topic("events", 1, 1, &[]);
    let before = cluster.state(&topic, 0);
    cluster.pause(4);
    // Longer than a session.
    thread::sleep(Duration::from_secs(4));
    cluster.resume(4);

    cluster.create_topic("later", 1, 1, &[]);
    assert_eq!(cluster.state(&topic, 0), before);
}

#[test]
fn a_node_that_stops_has_handed_over_what_it_led() {
    let mut cluster = Cluster::start(&ENDLESS_PATIENCE);
    let leaver = cluster.active_controller();
    let [second, third] = others(leaver);
    let topic = cluster.create_assigned("events", &[&[leaver, second, third]], &[]);
    cluster.stop(leaver);

    assert_eq!(cluster.leader(&topic, 0), second);
    assert_ne!(cluster.active_controller(), leaver);
    let logs = [leaver, second, third].map(|id| cluster[id].log()).concat();
    assert!(!logs.contains("WARN"), "{logs}");
}

#[test]
fn leaders_return_to_their_preferred_replicas_unasked() {
    let mut cluster = Cluster::start(&["leader.imbalance.check.interval.seconds=1"]);
    let topic = cluster.create_assigned("events", &[&[2, 3, 1]], &[]);
    cluster.stop(2);
    assert_eq!(cluster.leader(&topic, 0), 3);
    cluster.launch(&[2]);
    cluster.wait_for(&topic, 0, "2 leads again", |state| state.leader == 2);
}

#[test]
fn the_controller_listener_closes_on_bad_frames_and_carries_on() {
    let cluster = Cluster::prepare(&[Role::Both], &[]).launched();
    let own_key_with_garbage = b"\0\0\0\x0d\x27\x10\0\0\0\0\0\x01\xff\xff\xff\xff\xff";
    let produce = b"\0\0\0\x0a\0\0\0\x03\0\0\0\x01\xff\xff";
    for bytes in [
        &b"\x7f\xff\xff\xff"[..],
        b"\0\0\0\0",
        own_key_with_garbage,
        produce,
    ] {
        let mut client = Client::connect(cluster.controller_address(1));
        client.stream().write_all(bytes).unwrap();
        assert!(client.gets_closed(), "{bytes:?}");
    }
    let mut client = Client::connect(cluster.controller_address(1));
    assert_eq!(client.quorum().unwrap().leader_id.0, 1);
}

#[test]
fn a_start_goes_on_if_the_controller_falls_silent_in_the_middle_of_its_answer() {
    let mut cluster = Cluster::prepare_with_network(&[Role::Both; 3], &[]).launched();
    let (silent, newcomer) = (cluster.active_controller(), cluster.add(Role::Broker));
    let claim = cluster.network().hold(move |message: &Message| {
        // A greeting does not name the caller's listeners.
        let is_claim = message.contents.windows(11).any(|it| it == b"REPLICATION");
        message.is_request_from(newcomer) && message.call.callee == silent && is_claim
    });
    cluster.spawn(newcomer);
    claim.wait_for_catch();
    cluster.pause(silent);
    cluster[newcomer].wait_until_ready();
}

#[test]
fn without_a_quorum_producers_that_want_an_id_do_not_wait_for_one_another() {
    let settings = ["offsets.commit.timeout.ms=500"];
    let mut cluster = Cluster::prepare(&[Role::Broker, Role::Controller], &settings).launched();
    cluster.kill(2);
    let request = InitProducerIdRequest::default().with_transactional_id(None);
    // One after another, they would outlast a client's patience.
    let mut clients = Vec::from_iter((0..100).map(|_| cluster.client()));
    let calls = Vec::from_iter(clients.iter_mut().map(|client| client.send(&request)));
    for (client, call) in clients.iter_mut().zip(calls).rev() {
        let try_again = ResponseError::CoordinatorLoadInProgress.code();
        assert_eq!(client.receive(call).error_code, try_again);
    }
}

#[test]
fn strangers_on_the_controller_listener_do_not_keep_a_broker_out() {
    let mut cluster = Cluster::prepare(&[Role::Controller, Role::Broker], &[]);
    cluster[1].set("listener.name.controller.max.connections=100");
    cluster.launch(&[1]);
    let address = cluster.controller_address(1);
    let mut strangers = Vec::from_iter((0..200).map(|_| Client::connect(address)));

    cluster.launch(&[2]);
    assert!(strangers[0].gets_closed());
    assert!(strangers[199].is_usable());
}

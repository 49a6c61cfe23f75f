//! A leader that is replaced promises nothing more, and its successor knows what it had promised.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::ProduceRequest;

use super::{A_WHILE, Stage, TWO_IN_SYNC, outcome};
use crate::fixture::batch::values;
use crate::fixture::cluster::{IMPATIENT, NO_LEADER};
use crate::fixture::requests::{LATEST, batches};
use crate::fixture::topics::metadata_of;
use crate::fixture::transactions::READ_COMMITTED;
use crate::fixture::{Batch, Client, wait_until};

impl Stage {
    /// What an idempotent producer sends as its batch of this number, first time or not.
    pub(super) fn numbered(&self, producer: i64, number: i32) -> ProduceRequest {
        let batch = Batch::of([number.to_string()]).from_producer(producer, 0, number);
        self.topic.produce([(0, batch)])
    }
}

/// Sends all the requests before it reads an answer.
fn pipeline(mut client: Client, requests: &[ProduceRequest]) -> Vec<(i16, i64)> {
    let pending = Vec::from_iter(requests.iter().map(|request| client.send(request)));
    Vec::from_iter(
        pending
            .into_iter()
            .map(|pending| outcome(client.receive(pending))),
    )
}

#[test]
fn a_leader_that_wakes_after_its_session_acknowledges_nothing_and_recovers_unaided() {
    let mut stage = Stage::new(&[1, 2, 3], &[&IMPATIENT[..], &[TWO_IN_SYNC]].concat());
    let mut clients = [1, -1].map(|acks| (acks, stage.cluster[1].client()));
    assert!(clients.iter_mut().all(|(_, client)| client.is_usable()));
    stage.cluster.pause(1);
    stage.cluster.network().isolate(1);
    let mut queued = clients.map(|(acks, mut client)| {
        (
            client.send(&stage.produce("queued").with_acks(acks)),
            client,
        )
    });
    stage.append("from its successor");

    stage.cluster.resume(1);
    assert!(
        queued
            .iter_mut()
            .all(|(_, client)| client.is_silent_for(A_WHILE))
    );
    assert_eq!(stage.read(1), ["first"]);
    stage.cluster.network().heal();
    for (pending, mut client) in queued {
        let refusal = (ResponseError::NotLeaderOrFollower.code(), -1);
        assert_eq!(outcome(client.receive(pending)), refusal);
    }
    stage.elect(1);
    stage.append("leading again");
    assert_eq!(
        stage.settled(),
        ["first", "from its successor", "leading again"]
    );
}

#[test]
fn an_offset_is_shown_for_one_value_only_through_a_partition_and_a_crash() {
    let mut stage = Stage::new(&[1, 2, 3], &[TWO_IN_SYNC]);
    let starved = [2, 3].map(|follower| stage.starve(follower));
    let request = stage.produce("uncommitted").with_timeout_ms(100);
    let answer = stage.cluster[1].client().call(&request);
    assert_eq!(outcome(answer), (ResponseError::RequestTimedOut.code(), -1));
    assert_eq!(stage.read(1), ["first"]);

    stage.kill(1);
    stage.append_to_leader("committed");
    drop(starved);
    // Back, but not yet told where its log went astray.
    let starved = stage.starve(1);
    stage.cluster.launch(&[1]);
    let nearby = stage.cluster[1].client().fetch(&stage.topic, 0, 1);
    assert!(nearby.records.is_none_or(|records| records.is_empty()));
    drop(starved);
    assert_eq!(stage.settled(), ["first", "committed"]);
}

#[test]
fn five_batches_in_flight_are_not_repeated_when_retried_with_the_next_leader() {
    let mut stage = Stage::new(&[1, 2, 3], &[TWO_IN_SYNC]);
    let mut client = stage.cluster[1].client();
    let producer = client.new_producer();
    let requests = Vec::from_iter((0..5).map(|number| stage.numbered(producer, number)));
    // Three are committed and their answers never read. Two get no further than the leader.
    for request in &requests[..3] {
        client.send(request);
    }
    wait_until("three are committed", || stage.read(1).len() == 4);
    let starved = [2, 3].map(|follower| stage.starve(follower));
    for request in &requests[3..] {
        client.send(request);
    }
    starved[0].wait_for_catch();
    stage.kill(1);
    let successor = stage.cluster.leader_client(&stage.topic, 0);
    drop(starved);

    assert_eq!(
        pipeline(successor, &requests),
        [1, 2, 3, 4, 5].map(|offset| (0, offset))
    );
    stage.cluster.launch(&[1]);
    assert_eq!(stage.settled(), ["first", "0", "1", "2", "3", "4"]);
}

/// KAFKA-13574.
#[test]
fn a_write_that_waits_as_its_leader_is_deposed_may_survive_and_is_not_repeated() {
    let stage = Stage::new(&[1, 2, 3], &[TWO_IN_SYNC]);
    let mut client = stage.cluster[1].client();
    let request = stage.numbered(client.new_producer(), 0);
    let (starved, copied) = (stage.starve(3), stage.watch_for_end(2, 2));
    let pending = client.send(&request);
    copied.wait_for_catch();
    stage.elect(2);
    let refusal = (ResponseError::NotLeaderOrFollower.code(), -1);
    assert_eq!(outcome(client.receive(pending)), refusal);

    // The retry is a duplicate, but of a batch that is not committed yet.
    let mut successor = stage.cluster[2].client();
    let pending = successor.send(&request);
    assert!(successor.is_silent_for(A_WHILE));
    drop(starved);
    assert_eq!(outcome(successor.receive(pending)), (0, 1));
    assert_eq!(stage.settled(), ["first", "0"]);
}

#[test]
fn a_follower_gives_no_offset_with_its_refusals() {
    let stage = Stage::new(&[1, 2], &[]);
    let (topic, mut follower) = (&stage.topic, stage.cluster[2].client());
    let end = follower.list_offset(topic, 0, LATEST);
    let deleted = follower.call(&topic.delete_records([(0, 1)]));
    let deleted = &deleted.topics[0].partitions[0];
    let epoch = follower.call(&topic.epoch_end(0, 0, -1));
    let epoch = &epoch.topics[0].partitions[0];
    let answers = [
        outcome(follower.call(&stage.produce("misdirected"))),
        (end.error_code, end.offset),
        (deleted.error_code, deleted.low_watermark),
        (epoch.error_code, epoch.end_offset),
    ];
    assert_eq!(
        answers,
        [(ResponseError::NotLeaderOrFollower.code(), -1); 4]
    );
}

#[test]
fn the_tail_is_readable_after_a_crash_of_all_without_another_write() {
    let mut stage = Stage::new(&[1, 2, 3], &[TWO_IN_SYNC]);
    stage.append("the tail");
    let everyone = stage.cluster.nodes();
    everyone.iter().for_each(|&node| stage.cluster.kill(node));
    stage.cluster.launch(&everyone);
    let fetch = stage
        .topic
        .fetch([(0, 0)])
        .with_isolation_level(READ_COMMITTED);
    for broker in stage.cluster.brokers() {
        wait_until(&format!("broker {broker} serves the tail"), || {
            let answer = stage.cluster[broker].client().call(&fetch);
            let answer = &answer.responses[0].partitions[0];
            answer.error_code == 0 && values(&batches(answer)) == ["first", "the tail"]
        });
    }
}

/// librdkafka forgets every broker that an answer leaves out, its bootstrap servers too.
#[test]
fn a_client_is_left_one_broker_to_ask_while_all_are_fenced() {
    let stage = Stage::new(&[1], &IMPATIENT);
    let silenced = (stage.cluster.network()).hold(|message| message.call.purpose == "heartbeat");
    let what = "the only broker is fenced";
    (stage.cluster).wait_for(&stage.topic, 0, what, |state| state.leader == NO_LEADER);
    let listed = stage.cluster[1].client().call(&metadata_of(&[])).brokers;
    assert_eq!(Vec::from_iter(listed.iter().map(|it| it.node_id.0)), [1]);
    drop(silenced);
    stage.append("second");
}

//! Under a small memory budget the broker slows its clients down, and none can starve the rest.

use std::fs;
use std::io::Write;
use std::thread;

use kafka_protocol::ResponseError;

use crate::fixture::client::frame;
use crate::fixture::groups::Group;
use crate::fixture::{Batch, Broker, Client, Codec, Topic, text, wait_until};

const MIB: usize = 1 << 20;
const BUDGET: usize = 64 * MIB;
const BATCH_SIZE: usize = 900_000;

fn small_broker() -> (Broker, Topic) {
    let broker = Broker::start(&[&format!("corelog.memory.bytes={BUDGET}")]);
    let topic = broker.client().create_topic("events", 8, &[]);
    (broker, topic)
}

/// The most that was ever resident, less the program's own code.
fn assert_stayed_within_budget(broker: &Broker) {
    let peak = broker.memory("VmHWM") - broker.memory("RssFile");
    assert!(peak <= BUDGET, "the broker took {} MiB", peak / MIB);
}

/// Sends all the batches to a partition before it reads any answer.
fn flood(broker: &Broker, topic: &Topic, partition: i32, count: usize) {
    let request = topic.produce([(partition, Batch::noise(BATCH_SIZE))]);
    let mut client = broker.client();
    let sent = Vec::from_iter((0..count).map(|_| client.send(&request)));
    for pending in sent {
        assert_eq!(
            client.receive(pending).responses[0].partition_responses[0].error_code,
            0
        );
    }
}

#[test]
fn producers_that_send_many_times_the_budget_at_once_all_finish() {
    let (broker, topic) = small_broker();
    thread::scope(|scope| {
        for number in 0..32 {
            let (broker, topic) = (&broker, &topic);
            scope.spawn(move || flood(broker, topic, number % 8, 12));
        }
    });
    for partition in 0..8 {
        assert_eq!(broker.client().read_all(&topic, partition).len(), 48);
    }
    assert_stayed_within_budget(&broker);
}

#[test]
fn offset_commits_that_write_many_times_the_budget_at_once_all_finish() {
    let (broker, topic) = small_broker();
    // Each record repeats the group's id, so a small request makes a large batch.
    let group = broker.client().find_group(&"g".repeat(10_000));
    let commit = group.commit(&topic, &[(0, 7); 90]);
    let mut clients = Vec::from_iter((0..300).map(|_| broker.client()));
    let sent = Vec::from_iter(clients.iter_mut().map(|client| client.send(&commit)));
    for (client, pending) in clients.iter_mut().zip(sent) {
        assert_eq!(
            client.receive(pending).topics[0].partitions[0].error_code,
            0
        );
    }
    assert_stayed_within_budget(&broker);
}

#[test]
fn consumers_that_never_read_do_not_starve_the_others() {
    let (broker, topic) = small_broker();
    flood(&broker, &topic, 0, 100);
    let deaf = Vec::from_iter((0..20).map(|number| {
        let mut client = broker.client();
        let mut request = topic.fetch([(0, number * 5)]);
        request.topics[0].partitions[0].partition_max_bytes = i32::MAX;
        for _ in 0..10 {
            client.send(&request);
        }
        client
    }));

    flood(&broker, &topic, 1, 50);
    assert_eq!(broker.client().read_all(&topic, 1).len(), 50);
    assert_stayed_within_budget(&broker);
    drop(deaf);
}

#[test]
fn frames_that_never_finish_do_not_starve_the_others() {
    let (broker, topic) = small_broker();
    let whole = frame(&vec![0; 2 * MIB]);
    let stalled = Vec::from_iter((0..100).map(|_| {
        let client = broker.client();
        client.stream().write_all(&whole[..400_000]).unwrap();
        client
    }));

    flood(&broker, &topic, 0, 20);
    assert_stayed_within_budget(&broker);
    drop(stalled);
}

#[test]
fn a_request_or_a_batch_that_would_not_fit_in_the_budget_is_refused() {
    let (broker, topic) = small_broker();
    let bomb = Batch::of([vec![0; 20 * MIB]]).compressed(Codec::Lz4);
    let answer = broker.client().produce(&topic, 0, bomb);
    assert_eq!(answer.error_code, ResponseError::MessageTooLarge.code());

    let many_fields = topic.fetch(vec![(0, 0); 5_000]);
    assert!(broker.client().try_call(&many_fields).is_err());

    let mut client = broker.client();
    client
        .write_bytes(&(20 * MIB as u32).to_be_bytes())
        .unwrap();
    assert!(client.gets_closed());
    wait_until("the log names the setting", || {
        broker.log().contains("corelog.memory.bytes allow")
    });
}

fn first_batch_of(producer: i64) -> Batch {
    Batch::of(["a"]).from_producer(producer, 0, 0)
}

/// Writes to 50 partitions as one producer after another. Gives the first that is refused.
fn flood_with_producers(flooder: &mut Client, topic: &Topic) -> i64 {
    let refused = (0..1_000).find(|&id| {
        let request = topic.produce((0..50).map(|partition| (partition, first_batch_of(id))));
        flooder.call(&request).responses[0].partition_responses[0].error_code != 0
    });
    refused.expect("50,000 producers were remembered")
}

#[test]
fn a_connection_that_brings_producer_after_producer_is_refused_before_any_other() {
    let broker = Broker::start(&["corelog.memory.bytes=16777216", "corelog.shards=1"]);
    let mut flooder = broker.client();
    let topic = flooder.create_topic("events", 50, &[]);
    let refused = flood_with_producers(&mut flooder, &topic);
    let answer = flooder.produce(&topic, 0, first_batch_of(refused));
    assert_eq!(answer.error_code, ResponseError::NotEnoughReplicas.code());

    assert_eq!(
        flooder.append(&topic, 0, first_batch_of(0)),
        0,
        "it is a retry"
    );
    assert_eq!(
        broker.client().append(&topic, 0, first_batch_of(refused)),
        refused
    );
}

#[test]
fn a_producer_whose_requests_miss_their_partition_still_counts_as_one() {
    let broker = Broker::start(&["corelog.memory.bytes=16777216", "corelog.shards=1"]);
    let mut client = broker.client();
    let topic = client.create_topic("events", 50, &[]);
    let id = flood_with_producers(&mut broker.client(), &topic);
    for partition in 0..50 {
        assert_ne!(client.produce(&topic, 50, first_batch_of(id)).error_code, 0);
        assert_eq!(client.append(&topic, partition, first_batch_of(id)), id);
    }
}

#[test]
fn a_new_group_is_refused_while_groups_fill_their_share_but_a_known_one_may_grow_a_little() {
    let broker = Broker::start(&["corelog.memory.bytes=16777216", "corelog.shards=1"]);
    let mut client = broker.client();
    let topic = client.create_topic("events", 200, &[]);
    client.find_group("any");
    let known = Group::named("known");
    let annotate = |client: &mut Client, count| {
        let mut request = known.commit(&topic, &Vec::from_iter((0..count).map(|it| (it, 1))));
        for partition in &mut request.topics[0].partitions {
            partition.committed_metadata = Some(text(&"m".repeat(4_000)));
        }
        client.call(&request).topics[0].partitions[0].error_code
    };
    wait_until("it is loaded", || annotate(&mut client, 1) == 0);
    let group = |number| Group::named(&format!("{number:030000}"));
    let commit = |client: &mut Client, number| {
        let answer = client.call(&group(number).commit(&topic, &[(0, 1)]));
        answer.topics[0].partitions[0].error_code
    };
    let no_room = ResponseError::CoordinatorNotAvailable.code();
    let refused = (0..1_000).find(|&number| commit(&mut client, number) == no_room);
    let refused = refused.expect("30 MB of ids were taken");
    assert_eq!(commit(&mut client, 0), 0);
    assert_eq!(annotate(&mut client, 12), 0);
    assert_eq!(annotate(&mut client, 200), no_room);

    for number in 0..8 {
        client.call(&group(number).delete());
    }
    wait_until("there is room again", || commit(&mut client, refused) == 0);
}

#[test]
fn a_fetch_gets_no_session_while_others_fill_their_share() {
    let broker = Broker::start(&["corelog.memory.bytes=16777216", "corelog.shards=1"]);
    let topic = broker.client().create_topic("events", 200, &[]);
    broker.client().append(&topic, 0, Batch::of(["a"]));
    let opening = (topic.fetch((0..200).map(|partition| (partition, 0)))).with_session_epoch(0);
    let mut clients = Vec::from_iter((0..20).map(|_| broker.client()));
    let answers = Vec::from_iter(clients.iter_mut().map(|client| client.call(&opening)));
    assert_ne!(answers[0].session_id, 0);
    assert_eq!(answers[19].session_id, 0);
    assert_eq!(answers[19].responses, answers[0].responses);

    clients.drain(..19);
    wait_until("there is room again", || {
        clients[0].call(&opening).session_id != 0
    });
}

#[test]
fn a_client_waits_while_connections_fill_their_share() {
    let broker = Broker::start(&["corelog.memory.bytes=16777216", "corelog.shards=1"]);
    let mut clients = Vec::from_iter((0..600).map(|_| broker.client()));
    wait_until("the limit is reached", || {
        broker.log().contains("corelog.memory.bytes allows no more")
    });
    clients.drain(..300);
    assert!(clients.iter_mut().all(Client::is_usable));
}

#[test]
fn a_batch_larger_than_a_shard_s_budget_still_goes_in_and_out() {
    let (broker, _) = small_broker();
    let mut client = broker.client();
    let topic = client.create_topic("large", 1, &["max.message.bytes=100000000"]);
    let batch = Batch::of([vec![7; 40 * MIB]]);
    client.append(&topic, 0, batch.clone());
    assert!(client.read_all(&topic, 0)[0].records == batch.records);
}

#[test]
fn clients_that_leave_in_the_middle_of_a_wait_leave_no_descriptors_behind() {
    let (broker, topic) = small_broker();
    let descriptors = || {
        fs::read_dir(format!("/proc/{}/fd", broker.pid()))
            .unwrap()
            .count()
    };
    let before = descriptors();
    let waiting = topic.fetch((0..8).map(|partition| (partition, 0)));
    let waiting = waiting.with_min_bytes(1).with_max_wait_ms(i32::MAX);
    for _ in 0..500 {
        let mut client = broker.client();
        assert!(client.is_usable());
        client.send(&waiting);
    }
    wait_until("the connections are closed", || descriptors() <= before);
}

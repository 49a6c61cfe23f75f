//! Under a small memory budget the broker slows its clients down, and none can starve the rest.

use std::fs;
use std::io::Write;
use std::thread;

use crate::fixture::client::frame;
use crate::fixture::{Batch, Broker, Topic, wait_until};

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
    let status = fs::read_to_string(format!("/proc/{}/status", broker.pid())).unwrap();
    let bytes = |name| {
        let line = status
            .lines()
            .find_map(|line| line.strip_prefix(name))
            .unwrap();
        line.trim_end_matches("kB").trim().parse::<usize>().unwrap() * 1024
    };
    let peak = bytes("VmHWM:") - bytes("RssFile:");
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
    let (request, _) = broker
        .client()
        .encode(&topic.produce([(0, vec![0; 20 * MIB])]));
    let whole = frame(&request);
    let stalled = Vec::from_iter((0..100).map(|_| {
        let client = broker.client();
        client.stream().write_all(&whole[..10_000]).unwrap();
        client
    }));

    flood(&broker, &topic, 0, 20);
    assert_stayed_within_budget(&broker);
    drop(stalled);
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

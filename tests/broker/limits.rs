//! Requests and peers that would cost far more than their size, and what bounds them.

use std::fs;
use std::net::{Shutdown, TcpStream};
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::ApiKey;

use crate::fixture::requests::{LATEST, MAX_TIMESTAMP, batches};
use crate::fixture::{Batch, Broker, Codec, text, wait_until};
use crate::produce::one_partition;

#[test]
fn a_fetch_whose_limit_leaves_out_a_partition_on_disk_is_answered() {
    let mut broker = Broker::start(&["corelog.shards=1"]);
    let topic = broker.client().create_topic("events", 2, &[]);
    broker.client().append(&topic, 1, Batch::noise(5_000));
    broker.restart();
    let mut client = broker.client();
    for _ in 0..20 {
        client.append(&topic, 0, Batch::noise(230));
    }

    let request = topic.fetch([(0, 0), (1, 0)]).with_max_wait_ms(i32::MAX);
    let answer = client.call(&request.with_min_bytes(1_000).with_max_bytes(1_000));
    assert_eq!(batches(&answer.responses[0].partitions[0]).len(), 3);
}

#[test]
fn a_response_lists_at_most_ten_thousand_bad_records() {
    let broker = Broker::start(&[]);
    let mut client = broker.client();
    let topic = client.create_topic("keyed", 15, &["cleanup.policy=compact"]);
    let keyless = Batch::of(vec!["value"; 1_000]).compressed(Codec::Zstd);

    let answer = client.call(&topic.produce((0..15).map(|index| (index, keyless.encode()))));
    let partitions = &answer.responses[0].partition_responses;
    let invalid = ResponseError::InvalidRecord.code();
    assert!(partitions.iter().all(|it| it.error_code == invalid));
    let listed = partitions.iter().map(|it| it.record_errors.len());
    assert_eq!(listed.sum::<usize>(), 10_000);
}

#[test]
fn a_topic_s_codec_cannot_expand_a_request_past_the_request_limit() {
    let broker = Broker::start(&["socket.request.max.bytes=2000000"]);
    let mut client = broker.client();
    let topic = client.create_topic("plain", 3, &["compression.type=uncompressed"]);
    let tiny = Batch::of([vec![0; 900_000]]).compressed(Codec::Zstd);

    let answer = client.call(&topic.produce((0..3).map(|index| (index, tiny.encode()))));
    let partitions = answer.responses[0].partition_responses.iter();
    let codes = Vec::from_iter(partitions.map(|it| it.error_code));
    assert_eq!(codes, [0, 0, ResponseError::MessageTooLarge.code()]);
    assert_eq!(client.end_offset(&topic, 2), 0);
}

#[test]
fn a_topic_name_far_too_long_to_exist_closes_only_a_fetchs_connection() {
    let (broker, _, mut topic) = one_partition(&[]);
    topic.name = text(&"x".repeat(2_000));

    let mut client = broker.client();
    client.pin(ApiKey::Fetch, 12);
    assert!(client.try_call(&topic.fetch([(0, 0)])).is_err());
    let offsets = topic.list_offsets([(0, LATEST)]);
    let code = broker.client().call(&offsets).topics[0].partitions[0].error_code;
    assert_eq!(code, ResponseError::UnknownTopicOrPartition.code());
}

#[test]
fn idle_connections_cannot_take_the_descriptors_that_storage_needs() {
    let mut broker = Broker::prepare(&["corelog.shards=1"]);
    let (plain, mut limited) = (broker.command(), Command::new("prlimit"));
    limited.arg("--nofile=512").arg(plain.get_program());
    limited.args(plain.get_args());
    broker.launch_with(limited);
    let mut client = broker.client();
    let topic = client.create_topic("events", 50, &[]);

    let idle = Vec::from_iter((0..600).map(|_| TcpStream::connect(broker.address()).unwrap()));
    wait_until("the limit is reached", || {
        broker.log().contains("ulimit -n")
    });
    for partition in 0..50 {
        assert_eq!(client.append(&topic, partition, Batch::noise(200_000)), 0);
    }
    drop(idle);
    assert!(broker.client().is_usable());
    broker.stop();
}

#[test]
fn the_broker_sleeps_while_a_half_closed_peer_does_not_read() {
    let (broker, mut client, topic) = one_partition(&[]);
    for _ in 0..30 {
        client.append(&topic, 0, Batch::noise(900_000));
    }
    let mut request = topic.fetch([(0, 0)]);
    request.topics[0].partitions[0].partition_max_bytes = i32::MAX;
    for _ in 0..3 {
        client.send(&request);
    }
    client.stream().shutdown(Shutdown::Write).unwrap();

    let cpu_ticks = || {
        let stat = fs::read_to_string(format!("/proc/{}/stat", broker.pid())).unwrap();
        Vec::from_iter(stat.split(' ').skip(13).take(2).map(str::to_owned))
    };
    wait_until("the broker uses no CPU", || {
        let before = cpu_ticks();
        sleep(Duration::from_millis(500));
        cpu_ticks() == before
    });
}

#[test]
fn a_large_fetch_that_waits_does_not_hold_up_large_produces() {
    let broker = Broker::start(&["corelog.shards=1", "corelog.memory.bytes=33554432"]);
    let mut client = broker.client();
    let topic = client.create_topic("events", 2, &[]);
    let padded = topic.fetch(vec![(0, 0); 700]).with_min_bytes(1);
    let padded = padded.with_max_wait_ms(i32::MAX);
    let mut waiting = [broker.client(), broker.client()];
    for client in &mut waiting {
        client.send(&padded);
    }

    for offset in 0..20 {
        assert_eq!(client.append(&topic, 1, Batch::noise(900_000)), offset);
    }
    assert!(waiting[1].is_silent_for(Duration::from_millis(1)));
}

#[test]
fn the_greatest_timestamp_is_of_the_records_that_remain() {
    let (_broker, mut client, topic) = one_partition(&[]);
    client.append(&topic, 0, Batch::timed([90, 20, 40]));
    client.append(&topic, 0, Batch::timed([30, 10]));
    client.call(&topic.delete_records([(0, 1)]));

    let answer = client.call(&topic.list_offsets([(0, MAX_TIMESTAMP)]));
    assert_eq!(answer.topics[0].partitions[0].offset, 2);
}

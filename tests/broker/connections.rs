//! What holds on one connection: negotiation, order, silence, and the end of a bad one.

use std::io::Write;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ApiKey, ApiVersionsResponse};

use crate::fixture::batch::values;
use crate::fixture::client::{api_versions, frame};
use crate::fixture::requests::{LATEST, TIMEOUT_MS, batches};
use crate::fixture::{Batch, Broker, eventually, flawed, text, wait_until};

#[test]
fn a_client_from_the_future_is_told_which_versions_to_use() {
    let broker = Broker::start(&[]);
    let mut client = broker.client();
    let request = client.header(ApiKey::ApiVersions as i16, 99, 2);
    client.stream().write_all(&frame(&request)).unwrap();
    let answer: ApiVersionsResponse = client.receive_as(0).unwrap();
    assert_eq!(answer.error_code, ResponseError::UnsupportedVersion.code());
    assert_eq!(answer.api_keys[0].api_key, ApiKey::ApiVersions as i16);

    client.pin(ApiKey::ApiVersions, answer.api_keys[0].max_version);
    assert_eq!(client.call(&api_versions()).error_code, 0);
}

#[test]
fn an_illegal_software_name_is_refused_on_a_connection_that_lives_on() {
    let broker = Broker::start(&[]);
    let mut client = broker.client();
    let answer = client.call(&api_versions().with_client_software_name(text("no spaces")));
    assert_eq!(answer.error_code, ResponseError::InvalidRequest.code());
    assert_eq!(answer.api_keys, []);
    assert!(client.is_usable());
}

/// Some clients do not negotiate, but use the versions of the Kafka release they are told of.
#[test]
fn each_api_is_offered_at_every_version_of_kafka_4_4() {
    let broker = Broker::start(&[]);
    for offer in broker.client().call(&api_versions()).api_keys {
        let api = ApiKey::try_from(offer.api_key).unwrap();
        let schema = api.valid_versions();
        let expected = match api {
            // librdkafka compresses only if it is offered the oldest Produce.
            ApiKey::Produce => 0..=schema.max,
            // Kafka does not offer the newest version, which is not stable yet.
            ApiKey::InitProducerId => schema.min..=5,
            _ => schema.min..=schema.max,
        };
        assert_eq!(offer.min_version..=offer.max_version, expected, "{api:?}");
    }
}

#[test]
fn a_malformed_frame_closes_its_connection_and_no_other() {
    let broker = Broker::start(&[]);
    let mut bystander = broker.client();
    let old_produce = frame(&bystander.header(ApiKey::Produce as i16, 2, 1));
    for (flaw, bytes) in [flawed::frames(), vec![("Produce v2", old_produce)]].concat() {
        let mut client = broker.client();
        client.stream().write_all(&bytes).unwrap();
        assert!(client.gets_closed(), "{flaw}");
        assert!(bystander.is_usable(), "{flaw}");
    }
}

#[test]
fn a_request_may_arrive_a_byte_at_a_time() {
    let broker = Broker::start(&[]);
    let mut client = broker.client();
    let topic = client.create_topic("events", 1, &[]);
    let (request, pending) = client.encode(&topic.produce([(0, Batch::of(["a"]))]));
    for byte in frame(&request) {
        assert!(client.is_silent_for(Duration::from_micros(100)));
        client.stream().write_all(&[byte]).unwrap();
    }
    client.receive(pending);
    assert_eq!(values(&client.read_all(&topic, 0)), ["a"]);
}

#[test]
fn pipelined_requests_take_effect_and_are_answered_in_order_across_shards() {
    const PARTITIONS: i32 = 4;
    let broker = Broker::start(&["corelog.shards=4"]);
    let mut client = broker.client();
    let topic = client.create_topic("events", PARTITIONS, &[]);

    // A large batch takes longer than the small ones behind it.
    let mut sent = Vec::new();
    for number in 0..200 {
        let partition = number % PARTITIONS;
        let size = if number % 7 == 0 { 300_000 } else { 10 };
        let produce = client.send(&topic.produce([(partition, Batch::noise(size))]));
        let end =
            (number % 9 == 0).then(|| client.send(&topic.list_offsets([(partition, LATEST)])));
        sent.push((i64::from(number / PARTITIONS), produce, end));
    }
    for (offset, produce, end) in sent {
        let answer = client.receive(produce);
        assert_eq!(
            answer.responses[0].partition_responses[0].base_offset,
            offset
        );
        if let Some(end) = end {
            assert_eq!(
                client.receive(end).topics[0].partitions[0].offset,
                offset + 1
            );
        }
    }
}

#[test]
fn requests_behind_a_waiting_fetch_wait_with_it() {
    let broker = Broker::start(&[]);
    let mut client = broker.client();
    let topic = client.create_topic("events", 1, &[]);
    let waiting = topic.fetch([(0, 0)]).with_min_bytes(1);
    let fetch = client.send(&waiting.with_max_wait_ms(TIMEOUT_MS));
    let produce = client.send(&topic.produce([(0, Batch::of(["behind"]))]));
    assert!(client.is_silent_for(Duration::from_millis(100)));

    broker.client().append(&topic, 0, Batch::of(["elsewhere"]));
    let fetched = batches(&client.receive(fetch).responses[0].partitions[0]);
    assert_eq!(values(&fetched), ["elsewhere"]);
    client.receive(produce);
}

#[test]
fn a_produce_without_acks_takes_no_answer_and_closes_the_connection_if_it_fails() {
    let broker = Broker::start(&[]);
    let mut client = broker.client();
    let topic = client.create_topic("events", 1, &[]);
    client.send(&topic.produce([(0, Batch::of(["silent"]))]).with_acks(0));
    assert!(client.is_usable());
    assert_eq!(client.append(&topic, 0, Batch::of(["answered"])), 1);

    client.send(&topic.produce([(7, Batch::of(["lost"]))]).with_acks(0));
    assert!(client.gets_closed());
}

#[test]
fn produces_without_acks_are_stored_although_the_client_leaves_at_once() {
    let broker = Broker::start(&[]);
    let topic = broker.client().create_topic("events", 2, &[]);
    let mut client = broker.client();
    for _ in 0..100 {
        let parts = [0, 1].map(|partition| (partition, Batch::noise(1000)));
        client.send(&topic.produce(parts).with_acks(0));
    }
    drop(client);
    let mut client = broker.client();
    wait_until("every batch is stored", || {
        [0, 1].map(|partition| client.end_offset(&topic, partition)) == [100, 100]
    });
}

#[test]
fn an_idle_connection_is_closed_after_connections_max_idle_ms() {
    let broker = Broker::start(&["connections.max.idle.ms=300"]);
    let mut client = eventually("a client is served before it counts as idle", || {
        let mut client = broker.client();
        client.is_usable().then_some(client)
    });
    assert!(client.gets_closed());
}

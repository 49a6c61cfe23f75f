//! What a produce stores, and that a refused one stores nothing.

use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::ApiKey;

use crate::fixture::batch::{LOG_APPEND_TIME, RECORD_TIME, millis, now};
use crate::fixture::requests::MAX_TIMESTAMP;
use crate::fixture::{Batch, Broker, Client, Codec, Record, Topic, flawed};

/// A broker with one partition, which has these settings.
pub fn one_partition(settings: &[&str]) -> (Broker, Client, Topic) {
    let broker = Broker::start(&[]);
    let client = broker.client();
    let topic = client.create_topic("events", 1, settings);
    (broker, client, topic)
}

/// The error for records that must be refused without a trace in partition 0.
#[track_caller]
pub fn refusal(client: &mut Client, topic: &Topic, records: impl Into<Bytes>) -> ResponseError {
    let end = client.end_offset(topic, 0);
    let answer = client.produce(topic, 0, records);
    // Java reports any other offset as a successful write.
    assert_eq!(answer.base_offset, -1);
    assert_eq!(client.end_offset(topic, 0), end);
    ResponseError::try_from_code(answer.error_code).unwrap()
}

#[test]
fn a_flawed_batch_gets_kafka_s_error() {
    let (_broker, mut client, topic) = one_partition(&[]);
    for flawed in flawed::batches() {
        let error = refusal(&mut client, &topic, flawed.records);
        assert_eq!(error, flawed.error, "{}", flawed.flaw);
    }
    assert_eq!(client.append(&topic, 0, Batch::of(["good"])), 0);
}

#[test]
fn records_that_repeat_an_offset_are_refused_under_every_codec() {
    let (_broker, mut client, topic) = one_partition(&[]);
    for codec in Codec::ALL {
        let batch = Batch::of(["a", "b", "c"]).compressed(codec);
        let batch = batch.changed(|batch| batch.records[1].offset_delta = 0);
        assert_eq!(
            refusal(&mut client, &topic, batch),
            ResponseError::InvalidRecord
        );
    }
}

#[test]
fn a_bad_partition_does_not_fail_its_neighbours() {
    let broker = Broker::start(&[]);
    let mut client = broker.client();
    let topic = client.create_topic("events", 3, &[]);
    let (good, bad) = (Batch::of(["a"]).encode(), Bytes::from("no batch"));
    let parts = [(0, good.clone()), (1, bad), (2, good.clone()), (3, good)];
    let mut answers = client
        .call(&topic.produce(parts))
        .responses
        .remove(0)
        .partition_responses;
    answers.sort_by_key(|answer| answer.index);
    let outcomes = Vec::from_iter(
        answers
            .iter()
            .map(|answer| (answer.error_code, answer.base_offset)),
    );
    assert_eq!(outcomes, [(0, 0), (87, -1), (0, 0), (3, -1)]);
}

#[test]
fn an_unknown_topic_id_has_its_own_error() {
    let (_broker, mut client, _) = one_partition(&[]);
    let unknown = ResponseError::UnknownTopicId.code();
    assert_eq!(
        client
            .produce(&Topic::unknown(), 0, Batch::of(["a"]))
            .error_code,
        unknown
    );
    assert_eq!(client.fetch(&Topic::unknown(), 0, 0).error_code, unknown);
}

#[test]
fn the_leader_epoch_and_max_timestamp_that_sarama_sends_are_repaired() {
    let (_broker, mut client, topic) = one_partition(&[]);
    for (offset, codec) in (0..).step_by(3).zip(Codec::ALL) {
        let proper = Batch::timed([offset, offset + 9, offset + 1]).compressed(codec);
        let sent = proper.clone().changed(|batch| {
            batch.leader_epoch = 77;
            batch.max_timestamp = -1;
        });
        client.append(&topic, 0, sent);

        let stored = client.read_all(&topic, 0).pop().unwrap();
        assert_eq!(
            (stored.leader_epoch, stored.max_timestamp),
            (0, proper.max_timestamp)
        );
        assert_eq!(stored.records, proper.records);
        assert_eq!(
            client.list_offset(&topic, 0, MAX_TIMESTAMP).offset,
            offset + 1
        );
    }
}

#[test]
fn null_and_empty_stay_apart_even_through_recompression() {
    let (_broker, mut client, topic) = one_partition(&["compression.type=snappy"]);
    client.append(&topic, 0, Batch::nulls_and_empties());
    let stored = client.read_all(&topic, 0).remove(0);
    assert_eq!(stored.records, Batch::nulls_and_empties().records);
    // The reader knows this framing only with big-endian versions, like kafka-python.
    assert_eq!(stored.codec, Codec::XerialSnappy);
}

#[test]
fn a_time_far_ahead_is_refused_unless_the_broker_stamps_its_own() {
    let ahead = Batch::timed([millis(Duration::from_hours(4))]);
    let (_broker, mut client, topic) = one_partition(&[]);
    let error = refusal(&mut client, &topic, ahead.clone());
    assert_eq!(error, ResponseError::InvalidTimestamp);

    let topic = client.create_topic("stamped", 1, &["message.timestamp.type=LogAppendTime"]);
    let before = now();
    let appended = client.produce(&topic, 0, ahead).log_append_time_ms;
    assert!((before..=now()).contains(&appended));
    let stored = client.read_all(&topic, 0).remove(0);
    assert_eq!(
        (stored.flags, stored.max_timestamp),
        (LOG_APPEND_TIME, appended)
    );
    assert_eq!(
        client.list_offset(&topic, 0, *RECORD_TIME).timestamp,
        appended
    );
    assert_eq!(client.list_offset(&topic, 0, appended + 1).offset, -1);
}

#[test]
fn zstd_needs_produce_v7_but_is_served_to_any_fetch() {
    let (_broker, mut client, topic) = one_partition(&[]);
    let batch = Batch::of(["a"]).compressed(Codec::Zstd);
    client.pin(ApiKey::Produce, 6);
    let error = refusal(&mut client, &topic, batch.clone());
    assert_eq!(error, ResponseError::UnsupportedCompressionType);

    client.pin(ApiKey::Produce, 7);
    client.pin(ApiKey::Fetch, 9);
    client.append(&topic, 0, batch);
    assert_eq!(client.read_all(&topic, 0)[0].codec, Codec::Zstd);
}

#[test]
fn the_size_limit_counts_the_batch_as_compressed() {
    let (_broker, mut client, topic) = one_partition(&["max.message.bytes=51200"]);
    let error = refusal(&mut client, &topic, Batch::noise(10 << 20));
    assert_eq!(error, ResponseError::MessageTooLarge);
    client.append(
        &topic,
        0,
        Batch::of([vec![0; 10 << 20]]).compressed(Codec::Zstd),
    );
}

#[test]
fn a_record_that_expands_past_the_topic_s_bound_is_refused() {
    let (_broker, mut client, topic) = one_partition(&["max.decompressed.message.bytes=100000"]);
    for codec in &Codec::ALL[1..] {
        let batch = Batch::of([vec![0; 200_000]]).compressed(*codec);
        assert_eq!(
            refusal(&mut client, &topic, batch),
            ResponseError::InvalidRecord
        );
    }
}

#[test]
fn a_compacted_topic_names_each_record_without_a_key() {
    let (_broker, mut client, topic) = one_partition(&["cleanup.policy=compact"]);
    let bare = Record::new("a");
    let batch = Batch::new([bare.clone(), bare.clone().keyed("key"), bare]);
    let answer = client.produce(&topic, 0, batch);
    assert_eq!(answer.error_code, ResponseError::InvalidRecord.code());
    let culprits = answer.record_errors.iter().map(|error| error.batch_index);
    assert_eq!(Vec::from_iter(culprits), [0, 2]);
}

//! Produce: what is stored for a good batch, and which error a bad one gets.

use std::io::Write;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::{ApiKey, ProduceRequest};

use crate::Peer;
use crate::fixture::batch::{CONTROL, LOG_APPEND_TIME, RECORD_TIME, millis};
use crate::fixture::client::frame;
use crate::fixture::{Batch, Codec, Record, Topic, flawed, text, wait_until};

cases! {
    Produce {
        versions_before_magic_2_close_the_connection: ..3,
        batches_get_consecutive_offsets: 3..,
        every_codec_is_stored_as_sent: 3..,
        one_request_serves_many_topics_and_partitions: 3..,
        a_partition_named_twice_is_written_once: 3..,
        unknown_topics_and_partitions_are_refused: 3..,
        only_three_values_of_acks_are_legal: 3..,
        acks_0_is_silent_until_it_fails: 3..,
        the_header_is_repaired: 3..,
        null_and_empty_stay_apart: 3..,
        flawed_batches_are_refused: 3..,
        bytes_after_the_batch_are_dropped: 3..,
        size_limits_apply_to_the_compressed_batch: 3..,
        a_compacted_topic_needs_keys: 3..,
        timestamps_are_bounded: 3..,
        log_append_time_replaces_the_timestamps: 3..,
        the_topic_s_codec_replaces_the_producer_s: 7..,
        the_offsets_topic_takes_no_writes: 3..=12,
    }
}

/// Compares the answer to a produce to partition 0, but for what
/// [`crate::produce_differences`] declares about refusals.
#[track_caller]
pub fn produce(peer: &mut Peer, topic: &Topic, records: impl Into<Bytes>) {
    let mut answer = peer.call(&topic.produce([(0, records)]));
    let partition = &mut answer.responses[0].partition_responses[0];
    if partition.error_code != 0 {
        (partition.error_message, partition.log_start_offset) = (None, -1);
    }
    peer.note(&answer);
}

/// Compares what partition 0 holds.
#[track_caller]
fn note_log(peer: &mut Peer, topic: &Topic) {
    let log = peer.read_all(topic, 0);
    peer.note(&log);
}

fn versions_before_magic_2_close_the_connection(peer: &mut Peer) {
    let version = peer.version;
    let mut request = peer.header(ApiKey::Produce as i16, version, 1);
    // acks=1, a timeout of 100 ms, and no topics.
    request.extend([0, 1, 0, 0, 0, 100, 0, 0, 0, 0]);
    peer.stream().write_all(&frame(&request)).unwrap();
    let closed = peer.gets_closed();
    peer.note(&closed);
}

fn batches_get_consecutive_offsets(peer: &mut Peer) {
    let topic = peer.topic("events", 1, &[]);
    produce(peer, &topic, Batch::of(["a", "b", "c"]));
    peer.ask(&topic.produce([(0, Batch::of(["d"]))]).with_acks(1));
    let stored = peer.fetch(&topic, 0, 0);
    peer.note(&stored.records);
}

fn every_codec_is_stored_as_sent(peer: &mut Peer) {
    let topic = peer.topic("events", 1, &[]);
    for codec in Codec::ALL {
        produce(peer, &topic, Batch::of(["a", "b", "c"]).compressed(codec));
    }
    note_log(peer, &topic);
}

fn one_request_serves_many_topics_and_partitions(peer: &mut Peer) {
    peer.unordered("responses");
    peer.unordered("partition_responses");
    let topics = [peer.topic("first", 4, &[]), peer.topic("second", 2, &[])];
    let mut request = ProduceRequest::default().with_acks(-1);
    peer.ask(&request);
    for topic in &topics {
        let parts = (0..4).map(|partition| (partition, Batch::timed(0..=partition.into())));
        request.topic_data.extend(topic.produce(parts).topic_data);
    }
    for _ in 0..2 {
        peer.ask(&request.clone().with_timeout_ms(1000));
    }
}

fn a_partition_named_twice_is_written_once(peer: &mut Peer) {
    let topic = peer.topic("events", 1, &[]);
    peer.ask(&topic.produce([(0, Batch::of(["first"])), (0, Batch::of(["second"]))]));
    note_log(peer, &topic);
}

fn unknown_topics_and_partitions_are_refused(peer: &mut Peer) {
    let topic = peer.topic("events", 1, &[]);
    for partition in [1, -1, i32::MAX] {
        peer.ask(&topic.produce([(partition, Batch::of(["a"]))]));
    }
    produce(peer, &Topic::unknown(), Batch::of(["a"]));
    let nameless = Topic {
        name: text(""),
        id: uuid::Uuid::nil(),
    };
    produce(peer, &nameless, Batch::of(["a"]));
}

fn only_three_values_of_acks_are_legal(peer: &mut Peer) {
    let topic = peer.topic("events", 1, &[]);
    for acks in [2, -2] {
        peer.ask(&topic.produce([(0, Batch::of(["a"]))]).with_acks(acks));
    }
    note_log(peer, &topic);
}

fn acks_0_is_silent_until_it_fails(peer: &mut Peer) {
    let topic = peer.topic("events", 1, &[]);
    peer.send(&topic.produce([(0, Batch::of(["silent"]))]).with_acks(0));
    produce(peer, &topic, Batch::of(["answered"]));
    peer.send(&topic.produce([(1, Batch::of(["lost"]))]).with_acks(0));
    let closed = peer.gets_closed();
    peer.note(&closed);
}

fn the_header_is_repaired(peer: &mut Peer) {
    let topic = peer.topic("events", 1, &[]);
    let changes: [fn(&mut Batch); 4] = [
        |batch| batch.leader_epoch = 77,
        |batch| batch.max_timestamp = -1,
        |batch| batch.max_timestamp += 1000,
        |batch| batch.flags = LOG_APPEND_TIME,
    ];
    for codec in [Codec::None, Codec::Lz4] {
        for change in changes {
            let batch = Batch::timed([5, 9, 1]).compressed(codec);
            produce(peer, &topic, batch.changed(change));
        }
    }
    note_log(peer, &topic);
}

fn null_and_empty_stay_apart(peer: &mut Peer) {
    let topic = peer.topic("events", 1, &[]);
    produce(peer, &topic, Batch::nulls_and_empties());
    note_log(peer, &topic);
}

fn flawed_batches_are_refused(peer: &mut Peer) {
    let topic = peer.topic("events", 1, &[]);
    for flawed in flawed::batches() {
        produce(peer, &topic, flawed.records);
    }
    let control = Batch::of(["a"]).changed(|batch| batch.flags = CONTROL);
    produce(peer, &topic, control.compressed(Codec::Gzip));
    note_log(peer, &topic);
}

fn bytes_after_the_batch_are_dropped(peer: &mut Peer) {
    let topic = peer.topic("events", 1, &[]);
    let batch = Batch::of(["a"]).encode();
    for extra in [1, 11, 12, 30, batch.len() - 1] {
        produce(peer, &topic, [&batch, &batch[..extra]].concat());
    }
    note_log(peer, &topic);
}

fn size_limits_apply_to_the_compressed_batch(peer: &mut Peer) {
    let limit = Batch::noise(1000).encode().len();
    let topic = peer.topic("small", 1, &[&format!("max.message.bytes={limit}")]);
    produce(peer, &topic, Batch::noise(1000));
    produce(peer, &topic, Batch::noise(1001));
    produce(
        peer,
        &topic,
        Batch::of([[0; 50_000]]).compressed(Codec::Gzip),
    );

    let settings = ["max.message.bytes=4000000", "segment.bytes=1048576"];
    let topic = peer.topic("short-segments", 1, &settings);
    produce(peer, &topic, Batch::noise(1 << 20));
}

fn a_compacted_topic_needs_keys(peer: &mut Peer) {
    let topic = peer.topic("table", 1, &["cleanup.policy=compact"]);
    let (keyed, bare) = (Record::new("a").keyed("key"), Record::new("b"));
    for codec in [Codec::None, Codec::Gzip] {
        let records = [bare.clone(), keyed.clone(), bare.clone()];
        produce(peer, &topic, Batch::new(records).compressed(codec));
        produce(peer, &topic, Batch::new([keyed.clone()]).compressed(codec));
    }
}

fn timestamps_are_bounded(peer: &mut Peer) {
    let day = millis(Duration::from_hours(24));
    let before_max = format!("message.timestamp.before.max.ms={day}");
    let topic = peer.topic("events", 1, &[&before_max]);
    for codec in [Codec::None, Codec::Snappy] {
        for delay in [day, -day, -day / 2, -1 - *RECORD_TIME] {
            produce(peer, &topic, Batch::timed([0, delay]).compressed(codec));
        }
    }
}

fn log_append_time_replaces_the_timestamps(peer: &mut Peer) {
    let topic = peer.topic("events", 1, &["message.timestamp.type=LogAppendTime"]);
    let next_year = millis(Duration::from_hours(365 * 24));
    for codec in [Codec::None, Codec::Gzip] {
        produce(peer, &topic, Batch::timed([0, next_year]).compressed(codec));
    }
    note_log(peer, &topic);
}

fn the_topic_s_codec_replaces_the_producer_s(peer: &mut Peer) {
    for target in ["uncompressed", "gzip", "snappy", "lz4", "zstd"] {
        let topic = peer.topic(target, 1, &[&format!("compression.type={target}")]);
        for codec in Codec::ALL {
            produce(peer, &topic, Batch::timed([5, 9, 1]).compressed(codec));
        }
        note_log(peer, &topic);
    }
}

fn the_offsets_topic_takes_no_writes(peer: &mut Peer) {
    let topic = Topic {
        name: text("__consumer_offsets"),
        ..Topic::unknown()
    };
    wait_until("the offsets topic exists", || {
        peer.call(&topic.metadata()).topics[0].error_code == 0
    });
    produce(peer, &topic, Batch::new([Record::new("a").keyed("key")]));
}

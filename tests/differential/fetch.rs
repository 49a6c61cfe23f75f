//! Fetch without a session: positions, errors, byte limits and waiting.

use std::time::Duration;

use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::{FetchRequest, FetchResponse};

use crate::Peer;
use crate::fixture::requests::{TIMEOUT_MS, batches};
use crate::fixture::{Batch, Codec, Topic};
use crate::peer::Difference;

cases! {
    Fetch {
        any_offset_gets_its_whole_batch_or_is_out_of_range: 4..,
        an_empty_partition_has_empty_records: 4..,
        unknown_topics_and_partitions_fail_alone: 4..,
        read_committed_is_served: 4..,
        every_codec_is_served_at_every_version: 4..,
        only_the_first_batch_may_exceed_a_limit: 4..,
        no_batch_is_cut: 4..,
        a_partition_named_twice_is_read_once: 4..,
        a_wait_ends_with_enough_bytes_or_its_time: 4..,
        nothing_to_wait_for_is_answered_at_once: 4..,
        a_wrong_leader_epoch_is_refused: 9..,
        a_diverged_log_is_reported: 12..,
    }
}

/// A topic each of whose partitions holds offsets 0 to 2 and 3 to 4, in two batches.
pub fn filled(peer: &mut Peer, stem: &str, partitions: i32) -> Topic {
    let topic = peer.topic(stem, partitions, &[]);
    for partition in 0..partitions {
        peer.append(&topic, partition, Batch::of(["a", "b", "c"]));
        peer.append(&topic, partition, Batch::of(["d", "e"]));
    }
    topic
}

/// The base offsets of each partition's whole batches. A cut batch may follow, or not.
pub fn base_offsets(answer: &FetchResponse) -> Vec<(i32, Vec<i64>)> {
    let partitions = answer.responses.iter().flat_map(|topic| &topic.partitions);
    let summaries = partitions.map(|partition| {
        let offsets = batches(partition)
            .into_iter()
            .map(|batch| batch.base_offset);
        (partition.partition_index, offsets.collect())
    });
    summaries.collect()
}

/// Compares an answer partition by partition. Kafka moves failed ones to the end, where it
/// names their topic again.
#[track_caller]
pub fn ask_in_any_order(peer: &mut Peer, request: &FetchRequest) -> FetchResponse {
    let mut answer = peer.call(request);
    for topic in std::mem::take(&mut answer.responses) {
        let alone =
            |partition: &PartitionData| topic.clone().with_partitions(vec![partition.clone()]);
        answer.responses.extend(topic.partitions.iter().map(alone));
    }
    peer.unordered("responses");
    peer.note(&answer);
    answer
}

fn any_offset_gets_its_whole_batch_or_is_out_of_range(peer: &mut Peer) {
    let topic = filled(peer, "events", 1);
    for offset in [0, 1, 3, 4, 5, 6, -1, i64::MAX, i64::MIN] {
        peer.ask(&topic.fetch([(0, offset)]));
    }
}

fn an_empty_partition_has_empty_records(peer: &mut Peer) {
    let topic = peer.topic("events", 2, &[]);
    peer.ask(&topic.fetch([(0, 0), (1, 1)]));
}

fn unknown_topics_and_partitions_fail_alone(peer: &mut Peer) {
    let topic = filled(peer, "events", 1);
    let mut request = topic.fetch([(1, 0), (0, 3), (-1, 0)]);
    request
        .topics
        .extend(Topic::unknown().fetch([(0, 0)]).topics);
    ask_in_any_order(peer, &request);
}

fn read_committed_is_served(peer: &mut Peer) {
    let topic = filled(peer, "events", 1);
    for offset in [0, 5, 6] {
        peer.ask(&topic.fetch([(0, offset)]).with_isolation_level(1));
    }
}

fn every_codec_is_served_at_every_version(peer: &mut Peer) {
    let topic = peer.topic("events", 1, &[]);
    for codec in Codec::ALL {
        peer.append(&topic, 0, Batch::of(["a", "b"]).compressed(codec));
    }
    peer.ask(&topic.fetch([(0, 0)]));

    let topic = peer.topic("zstd", 1, &["compression.type=zstd"]);
    peer.ask(&topic.fetch([(0, 0)]));
}

fn only_the_first_batch_may_exceed_a_limit(peer: &mut Peer) {
    let topic = filled(peer, "events", 4);
    let first = Batch::of(["a", "b", "c"]).encode().len() as i32;
    let both = first + Batch::of(["d", "e"]).encode().len() as i32;
    // Partition 3 has nothing to give, so that partition 1 is the first that counts.
    let request = topic.fetch([(3, 5), (1, 0), (0, 0), (2, 0)]);
    for limit in [
        0,
        1,
        first - 1,
        first,
        both - 1,
        both,
        both + first,
        3 * both,
    ] {
        let answer = peer.call(&request.clone().with_max_bytes(limit));
        peer.note(&base_offsets(&answer));

        let mut request = request.clone();
        for partition in &mut request.topics[0].partitions {
            partition.partition_max_bytes = limit;
        }
        let answer = peer.call(&request);
        peer.note(&base_offsets(&answer));
    }
}

fn no_batch_is_cut(peer: &mut Peer) {
    let topic = filled(peer, "events", 1);
    let first = Batch::of(["a", "b", "c"]).encode().len();
    let mut answer = peer.call(&topic.fetch([(0, 0)]).with_max_bytes(first as i32 + 20));
    let records = answer.responses.remove(0).partitions.remove(0).records;
    let difference = Difference {
        documented_as: "byte limit falls inside a batch",
        kafka: first + 20,
        corelog: first,
    };
    peer.differs(records.unwrap().len(), difference);
}

fn a_partition_named_twice_is_read_once(peer: &mut Peer) {
    let topic = filled(peer, "events", 2);
    let answer = peer.call(&topic.fetch([(0, 0), (1, 0), (0, 3)]));
    peer.note(&base_offsets(&answer));
}

fn a_wait_ends_with_enough_bytes_or_its_time(peer: &mut Peer) {
    let topic = peer.topic("events", 2, &[]);
    let batch = Batch::of(["1"]).encode();
    let request = topic
        .fetch([(0, 0), (1, 0)])
        .with_min_bytes(2 * batch.len() as i32);
    peer.append(&topic, 0, batch.clone());
    peer.ask(&request.clone().with_max_wait_ms(20));

    let pending = peer.send(&request.with_max_wait_ms(TIMEOUT_MS));
    let waits = peer.is_silent_for(Duration::from_millis(50));
    peer.another().append(&topic, 1, batch);
    let answer = peer.receive(pending);
    peer.note(&(waits, answer));
}

fn nothing_to_wait_for_is_answered_at_once(peer: &mut Peer) {
    let topic = peer.topic("events", 2, &[]);
    for request in [
        FetchRequest::default().with_min_bytes(1),
        topic.fetch([(0, 0)]).with_min_bytes(0),
        topic.fetch([(0, 0), (1, 9)]).with_min_bytes(1),
        Topic::unknown().fetch([(0, 0)]).with_min_bytes(1),
    ] {
        peer.ask(&request.with_max_wait_ms(i32::MAX));
    }
    peer.ask(&topic.fetch([(0, 0)]).with_min_bytes(1).with_max_wait_ms(-1));
}

fn a_wrong_leader_epoch_is_refused(peer: &mut Peer) {
    let topic = filled(peer, "events", 1);
    for epoch in [0, 1] {
        let mut request = topic.fetch([(0, 3)]);
        request.topics[0].partitions[0].current_leader_epoch = epoch;
        peer.ask(&request);
    }
}

fn a_diverged_log_is_reported(peer: &mut Peer) {
    let topic = filled(peer, "events", 1);
    for (epoch, offset) in [(0, 3), (0, 5), (0, 9), (1, 3)] {
        let mut request = topic.fetch([(0, offset)]);
        request.topics[0].partitions[0].last_fetched_epoch = epoch;
        peer.ask(&request);
    }
}

//! ListOffsets: both ends of the log, lookups by time, and the special times of later versions.

use crate::Peer;
use crate::fixture::batch::RECORD_TIME;
use crate::fixture::requests::{EARLIEST, LATEST, MAX_TIMESTAMP};
use crate::fixture::{Batch, Codec, Topic};

cases! {
    ListOffsets {
        each_special_time_needs_its_version: 1..,
        a_time_finds_the_first_record_at_or_after_it: 1..,
        append_times_are_looked_up_by_batch: 1..,
        lookups_span_segments: 11..,
        unknown_and_repeated_partitions_are_refused: 1..,
        read_committed_is_served: 2..,
        a_wrong_leader_epoch_is_refused: 4..,
    }
}

/// Compares the lookup of each time in partition 0.
#[track_caller]
pub fn look_up(peer: &mut Peer, topic: &Topic, times: impl IntoIterator<Item = i64>) {
    for time in times {
        peer.ask(&topic.list_offsets([(0, time)]));
    }
}

/// A topic whose times rise and fall, within batches and between them.
pub fn unsorted(peer: &mut Peer) -> Topic {
    let topic = peer.topic("unsorted", 1, &[]);
    peer.append(&topic, 0, Batch::timed([10, 30, 20]));
    peer.append(
        &topic,
        0,
        Batch::timed([5, 50, 90, 90]).compressed(Codec::Lz4),
    );
    peer.append(&topic, 0, Batch::timed([90, 70]));
    topic
}

fn each_special_time_needs_its_version(peer: &mut Peer) {
    for topic in [peer.topic("empty", 1, &[]), unsorted(peer)] {
        look_up(peer, &topic, -7..=0);
    }
}

fn a_time_finds_the_first_record_at_or_after_it(peer: &mut Peer) {
    let topic = unsorted(peer);
    let times = [0, 5, 10, 11, 20, 30, 31, 70, 90, 91].map(|delay| *RECORD_TIME + delay);
    look_up(peer, &topic, times);
    look_up(peer, &topic, [i64::MAX]);
}

fn append_times_are_looked_up_by_batch(peer: &mut Peer) {
    let topic = peer.topic("events", 1, &["message.timestamp.type=LogAppendTime"]);
    let answer = peer.produce(&topic, 0, Batch::timed([10, 30, 20]));
    let appended = answer.log_append_time_ms;
    let times = [*RECORD_TIME + 30, appended, appended + 1, MAX_TIMESTAMP];
    look_up(peer, &topic, times);
}

fn lookups_span_segments(peer: &mut Peer) {
    let topic = peer.topic("events", 1, &["segment.bytes=1048576"]);
    for delay in [10, 20, 15, 40, 30, 35, 60, 60, 50, 55] {
        let record = Batch::noise(300_000).records.remove(0);
        peer.append(&topic, 0, Batch::new([record.at(*RECORD_TIME + delay)]));
    }
    let times = (0..=65).step_by(5).map(|delay| *RECORD_TIME + delay);
    look_up(peer, &topic, times.chain([MAX_TIMESTAMP]));
}

fn unknown_and_repeated_partitions_are_refused(peer: &mut Peer) {
    peer.unordered("partitions");
    let topic = peer.topic("events", 2, &[]);
    peer.ask(&topic.list_offsets([(2, LATEST), (0, LATEST), (-1, LATEST)]));
    peer.ask(&topic.list_offsets([(0, LATEST), (1, LATEST), (0, EARLIEST)]));
    peer.ask(&Topic::unknown().list_offsets([(0, LATEST)]));
    peer.ask(&topic.list_offsets([]).with_topics(Vec::new()));
}

fn read_committed_is_served(peer: &mut Peer) {
    let topic = unsorted(peer);
    for time in [LATEST, EARLIEST, *RECORD_TIME + 31] {
        peer.ask(&topic.list_offsets([(0, time)]).with_isolation_level(1));
    }
}

fn a_wrong_leader_epoch_is_refused(peer: &mut Peer) {
    let topic = unsorted(peer);
    for epoch in [0, 1] {
        let mut request = topic.list_offsets([(0, LATEST)]);
        request.topics[0].partitions[0].current_leader_epoch = epoch;
        peer.ask(&request);
    }
}

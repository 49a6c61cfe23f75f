//! Produce from idempotent producers: retries, gaps, epochs and wrapping sequences.

use crate::Peer;
use crate::fixture::{Batch, Topic};
use crate::peer::Difference;
use crate::produce::produce;

cases! {
    Produce {
        the_last_five_batches_are_recognised: 3..,
        gaps_and_overlaps_are_refused: 3..,
        a_new_epoch_starts_at_0_and_fences_the_old: 3..,
        an_unknown_producer_may_start_anywhere: 3..,
        sequences_wrap_inside_a_batch: 3..,
        a_retry_gets_the_original_append_time: 3..,
        a_retry_gets_no_append_time_under_create_time: 3..,
    }
}

/// Compares the answers to batches of two records, each sent with an epoch and a sequence.
#[track_caller]
fn send_pairs(peer: &mut Peer, topic: &Topic, stamps: &[(i16, i32)]) {
    // The last case declares how it differs.
    peer.ignore("log_append_time_ms");
    let producer = peer.new_producer();
    for &(epoch, sequence) in stamps {
        let batch = Batch::of(["a", "b"]).from_producer(producer, epoch, sequence);
        produce(peer, topic, batch);
    }
    let end = peer.end_offset(topic, 0);
    peer.note(&end);
}

fn the_last_five_batches_are_recognised(peer: &mut Peer) {
    let topic = peer.topic("events", 1, &[]);
    let six_batches = [0, 2, 4, 6, 8, 10].map(|sequence| (0, sequence));
    send_pairs(peer, &topic, &six_batches.repeat(2));
}

fn gaps_and_overlaps_are_refused(peer: &mut Peer) {
    let topic = peer.topic("events", 1, &[]);
    send_pairs(peer, &topic, &[(0, 0), (0, 3), (0, 1), (0, 2)]);
}

fn a_new_epoch_starts_at_0_and_fences_the_old(peer: &mut Peer) {
    let topic = peer.topic("events", 1, &[]);
    let stamps = [(0, 0), (1, 2), (1, 0), (0, 0), (0, 2), (1, 2), (5, 0)];
    send_pairs(peer, &topic, &stamps);
}

fn an_unknown_producer_may_start_anywhere(peer: &mut Peer) {
    let topic = peer.topic("events", 1, &[]);
    send_pairs(peer, &topic, &[(0, 40), (0, 42)]);
    send_pairs(peer, &topic, &[(3, 7), (3, 7)]);
}

fn sequences_wrap_inside_a_batch(peer: &mut Peer) {
    let topic = peer.topic("events", 1, &[]);
    peer.append(&topic, 0, Batch::of(["so that the log is not empty"]));
    send_pairs(
        peer,
        &topic,
        &[(0, i32::MAX), (0, 0), (0, 1), (0, i32::MAX)],
    );
    send_pairs(peer, &topic, &[(0, i32::MAX - 1), (0, 0)]);
}

fn a_retry_gets_the_original_append_time(peer: &mut Peer) {
    let topic = peer.topic("events", 1, &["message.timestamp.type=LogAppendTime"]);
    let batch = Batch::of(["a"]).from_producer(peer.new_producer(), 0, 0);
    let original = peer.produce(&topic, 0, batch.clone());
    std::thread::sleep(std::time::Duration::from_millis(5));
    let retry = peer.produce(&topic, 0, batch);
    peer.note(&(retry == original, original));
}

fn a_retry_gets_no_append_time_under_create_time(peer: &mut Peer) {
    let topic = peer.topic("events", 1, &[]);
    let batch = Batch::of(["a"]).from_producer(peer.new_producer(), 0, 0);
    let times = [(); 2].map(|()| peer.produce(&topic, 0, batch.clone()).log_append_time_ms);
    let difference = Difference {
        documented_as: "A retry on a topic with `CreateTime`",
        kafka: [-1, batch.max_timestamp],
        corelog: [-1, -1],
    };
    peer.differs(times, difference);
}

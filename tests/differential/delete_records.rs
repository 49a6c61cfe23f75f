//! DeleteRecords, and what the other requests see of a raised start offset.

use crate::Peer;
use crate::fetch::filled;
use crate::fixture::batch::RECORD_TIME;
use crate::fixture::requests::{EARLIEST, LATEST, MAX_TIMESTAMP};
use crate::fixture::{Batch, Topic};
use crate::list_offsets::{look_up, unsorted};
use crate::produce::produce;

cases! {
    DeleteRecords {
        the_start_only_rises_and_only_to_the_end: ..,
        deleted_records_are_out_of_every_request_s_reach: ..,
        unknown_topics_and_partitions_fail_alone: ..,
        only_topics_that_delete_allow_it: ..,
    }
}

fn the_start_only_rises_and_only_to_the_end(peer: &mut Peer) {
    let topic = filled(peer, "events", 1);
    for offset in [0, 2, 1, 6, -2, 3, LATEST, 5] {
        peer.ask(&topic.delete_records([(0, offset)]));
    }
    let empty = peer.topic("empty", 1, &[]);
    for offset in [0, 1, LATEST] {
        peer.ask(&empty.delete_records([(0, offset)]));
    }
}

fn deleted_records_are_out_of_every_request_s_reach(peer: &mut Peer) {
    let topic = unsorted(peer);
    for start in [2, 4, 9] {
        peer.ask(&topic.delete_records([(0, start)]));
        peer.ask(&topic.fetch([(0, start - 1)]));
        peer.ask(&topic.fetch([(0, start)]));
        look_up(peer, &topic, [EARLIEST, LATEST, *RECORD_TIME]);
        peer.ask(&topic.epoch_end(0, 0, -1));
    }
    produce(peer, &topic, Batch::timed([100]));
    look_up(peer, &topic, [MAX_TIMESTAMP]);
}

fn unknown_topics_and_partitions_fail_alone(peer: &mut Peer) {
    peer.unordered("topics");
    peer.unordered("partitions");
    let topic = filled(peer, "events", 2);
    let mut request = topic.delete_records([(2, 1), (0, 1), (1, 2), (-1, 1)]);
    request
        .topics
        .extend(Topic::unknown().delete_records([(0, 0)]).topics);
    peer.ask(&request);
    peer.ask(&request.with_topics(Vec::new()));
}

fn only_topics_that_delete_allow_it(peer: &mut Peer) {
    for (stem, policy) in [
        ("compact", "compact"),
        ("both", "compact,delete"),
        ("neither", ""),
    ] {
        let topic = peer.topic(stem, 1, &[&format!("cleanup.policy={policy}")]);
        peer.ask(&topic.delete_records([(0, 0)]));
    }
}

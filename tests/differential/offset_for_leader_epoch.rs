//! OffsetForLeaderEpoch, within a topic's first epoch. The broker tests cover later ones.

use kafka_protocol::messages::{BrokerId, OffsetForLeaderEpochRequest};

use crate::Peer;
use crate::fetch::filled;
use crate::fixture::Topic;

cases! {
    OffsetForLeaderEpoch {
        only_the_current_epoch_ends_at_the_log_s_end: 2..,
        a_wrong_current_epoch_is_refused: 2..,
        unknown_topics_and_partitions_are_refused: 2..,
    }
}

fn only_the_current_epoch_ends_at_the_log_s_end(peer: &mut Peer) {
    for topic in [peer.topic("empty", 1, &[]), filled(peer, "filled", 1)] {
        for epoch in [0, 1, -1] {
            peer.ask(&topic.epoch_end(0, epoch, -1));
        }
    }
}

fn a_wrong_current_epoch_is_refused(peer: &mut Peer) {
    let topic = filled(peer, "events", 1);
    for replica in [BrokerId(-1), BrokerId(-2)] {
        for current in [0, 1] {
            peer.ask(&topic.epoch_end(0, 0, current).with_replica_id(replica));
        }
    }
}

fn unknown_topics_and_partitions_are_refused(peer: &mut Peer) {
    let topic = peer.topic("events", 1, &[]);
    peer.ask(&topic.epoch_end(1, 0, -1));
    peer.ask(&Topic::unknown().epoch_end(0, 0, -1));
    peer.ask(&OffsetForLeaderEpochRequest::default());
}

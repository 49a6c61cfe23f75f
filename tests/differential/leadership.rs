//! Elections, reassignments and their throttles, as far as one broker can show them.

use kafka_protocol::messages::{BrokerId, MetadataRequest, UnregisterBrokerRequest};

use crate::Peer;
use crate::fixture::Topic;
use crate::fixture::configs::{BROKER, DELETE, Resource, TOPIC};
use crate::fixture::leadership::{PREFERRED, UNCLEAN};

cases! {
    ElectLeaders {
        a_partition_that_has_its_leader_needs_no_election: ..,
        an_election_in_all_partitions_leaves_out_those_that_need_none: ..,
        an_unknown_kind_of_election_is_refused: 1..,
    }
    AlterPartitionReassignments {
        each_move_is_accepted_or_refused_by_itself: ..,
        a_request_may_forbid_changing_the_replication_factor: 1..,
    }
    IncrementalAlterConfigs {
        throttles_are_set_described_and_cleared: 1..,
    }
    UnregisterBroker {
        a_broker_that_is_not_registered_cannot_be_unregistered: ..,
    }
}

fn broker_id(peer: &mut Peer) -> i32 {
    let no_topics = MetadataRequest::default().with_topics(Some(Vec::new()));
    peer.call(&no_topics).brokers[0].node_id.0
}

fn a_partition_that_has_its_leader_needs_no_election(peer: &mut Peer) {
    let topic = peer.topic("led", 2, &[]);
    let kinds = &[PREFERRED, UNCLEAN][..if peer.version == 0 { 1 } else { 2 }];
    for &kind in kinds {
        peer.ask(&topic.election(kind, &[1, 0, 0, 2, -1]));
        peer.ask(&topic.election(kind, &[]));
        peer.ask(&Topic::unknown().election(kind, &[0]));
    }
}

fn an_election_in_all_partitions_leaves_out_those_that_need_none(peer: &mut Peer) {
    let topic = peer.topic("led", 2, &[]);
    let mut answer = peer.call(&topic.election(PREFERRED, &[]).with_topic_partitions(None));
    let results = &mut answer.replica_election_results;
    results.retain(|result| result.topic == topic.name);
    peer.note(&answer);
}

fn an_unknown_kind_of_election_is_refused(peer: &mut Peer) {
    let topic = peer.topic("led", 1, &[]);
    peer.ask(&topic.election(7, &[0]));
}

fn each_move_is_accepted_or_refused_by_itself(peer: &mut Peer) {
    let (topic, id) = (peer.topic("moved", 6, &[]), broker_id(peer));
    peer.ask(&topic.reassignment(&[
        (0, Some(&[id])),
        (1, None),
        (2, Some(&[])),
        (3, Some(&[id, id])),
        (4, Some(&[99])),
        (5, Some(&[-1])),
        (6, Some(&[id])),
        (-1, None),
    ]));
    peer.ask(&topic.reassignment(&[]));
    peer.ask(&Topic::unknown().reassignment(&[(0, Some(&[id]))]));
    peer.ask(&topic.metadata());
}

fn a_request_may_forbid_changing_the_replication_factor(peer: &mut Peer) {
    let (topic, id) = (peer.topic("moved", 3, &[]), broker_id(peer));
    let request = topic.reassignment(&[(0, Some(&[id])), (1, Some(&[id, 99])), (2, None)]);
    peer.ask(&request.with_allow_replication_factor_change(false));
}

fn throttles_are_set_described_and_cleared(peer: &mut Peer) {
    let topic = Resource::new(TOPIC, &peer.topic("throttled", 1, &[]).name);
    let broker = Resource::new(BROKER, &broker_id(peer).to_string());
    for (resource, key, value) in [
        (&topic, "leader.replication.throttled.replicas", "0:1,0:2"),
        (&topic, "follower.replication.throttled.replicas", "*"),
        (&broker, "leader.replication.throttled.rate", "1000"),
        (&broker, "follower.replication.throttled.rate", "1000"),
        (
            &broker,
            "replica.alter.log.dirs.io.max.bytes.per.second",
            "1000",
        ),
    ] {
        peer.set_config(resource, &format!("{key}={value}"));
        peer.ask(&resource.describe(&[key]));
        peer.ask(&resource.edit(DELETE, &[key]));
    }
}

fn a_broker_that_is_not_registered_cannot_be_unregistered(peer: &mut Peer) {
    for id in [99, -1] {
        peer.ask(&UnregisterBrokerRequest::default().with_broker_id(BrokerId(id)));
    }
}

//! What `kafka-metadata-quorum` sends, to a quorum of one.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_quorum_response::ReplicaState;
use kafka_protocol::messages::{BrokerId, UnregisterControllerRequest};
use uuid::Uuid;

use crate::Peer;
use crate::fixture::quorum::{quorum_description, voter_addition, voter_removal};
use crate::fixture::text;
use crate::peer::Difference;

cases! {
    DescribeQuorum {
        a_lone_node_is_the_leader_and_only_voter: ..,
        only_the_metadata_log_has_a_quorum: ..,
    }
    AddRaftVoter {
        a_voter_is_added_only_to_the_named_cluster_and_once_it_has_joined: ..,
    }
    RemoveRaftVoter {
        a_voter_is_removed_only_from_the_named_cluster_and_if_it_is_one: ..,
    }
    UnregisterController {
        a_controller_that_is_not_registered_cannot_be_unregistered: ..,
    }
}

fn stranger() -> ReplicaState {
    ReplicaState::default()
        .with_replica_id(BrokerId(99))
        .with_replica_directory_id(Uuid::from_u128(99))
}

fn with_fixed_voters(corelog: ResponseError) -> Difference<i16> {
    Difference {
        documented_as: "a voter with `controller.quorum.voters` set",
        kafka: ResponseError::UnsupportedVersion.code(),
        corelog: corelog.code(),
    }
}

fn a_lone_node_is_the_leader_and_only_voter(peer: &mut Peer) {
    // The logs differ, and only Kafka needs a controller listener here.
    for field in [
        "leader_epoch",
        "high_watermark",
        "log_end_offset",
        "replica_directory_id",
        "listeners",
    ] {
        peer.ignore(field);
    }
    peer.ask(&quorum_description(&["__cluster_metadata"]));
}

fn only_the_metadata_log_has_a_quorum(peer: &mut Peer) {
    for topics in [&["other"][..], &["__cluster_metadata", "other"], &[]] {
        peer.ask(&quorum_description(topics));
    }
}

fn a_voter_is_added_only_to_the_named_cluster_and_once_it_has_joined(peer: &mut Peer) {
    let addition = voter_addition(&stranger());
    peer.ask(&addition.clone().with_cluster_id(Some(text("other"))));
    let code = peer.call(&addition).error_code;
    peer.differs(code, with_fixed_voters(ResponseError::InvalidRequest));
}

fn a_voter_is_removed_only_from_the_named_cluster_and_if_it_is_one(peer: &mut Peer) {
    let removal = voter_removal(&stranger());
    peer.ask(&removal.clone().with_cluster_id(Some(text("other"))));
    let code = peer.call(&removal).error_code;
    peer.differs(code, with_fixed_voters(ResponseError::VoterNotFound));
}

fn a_controller_that_is_not_registered_cannot_be_unregistered(peer: &mut Peer) {
    peer.ask(&UnregisterControllerRequest::default().with_controller_id(99));
}

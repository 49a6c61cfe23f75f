//! ApiVersions: what is offered, and how a client that knows more or names itself badly fares.

use std::io::Write;

use kafka_protocol::messages::{ApiKey, ApiVersionsResponse, MetadataRequest};

use crate::Peer;
use crate::fixture::client::{api_versions, frame};
use crate::fixture::text;

cases! {
    ApiVersions {
        the_core_apis_have_the_same_ranges: ..,
        a_version_from_the_future_is_told_the_range: 0..=0,
        an_illegal_software_name_or_version_is_refused: 3..,
        the_expected_cluster_and_node_are_checked: 5..,
    }
}

/// What a broker offers besides these depends on the features it has.
fn keep_to_core_apis(peer: &mut Peer, mut answer: ApiVersionsResponse) -> ApiVersionsResponse {
    peer.unordered("api_keys");
    peer.ignore("supported_features");
    peer.ignore("finalized_features");
    peer.ignore("finalized_features_epoch");
    let core = [ApiKey::Produce, ApiKey::Fetch, ApiKey::ApiVersions].map(|api| api as i16);
    answer.api_keys.retain(|api| core.contains(&api.api_key));
    answer
}

fn the_core_apis_have_the_same_ranges(peer: &mut Peer) {
    let answer = peer.call(&api_versions());
    let answer = keep_to_core_apis(peer, answer);
    peer.note(&answer);
}

fn a_version_from_the_future_is_told_the_range(peer: &mut Peer) {
    for version in [6, i16::MAX] {
        let mut request = peer.header(ApiKey::ApiVersions as i16, version, 2);
        request.extend(b"fields that nobody knows yet");
        peer.stream().write_all(&frame(&request)).unwrap();
        let answer: ApiVersionsResponse = peer.receive_as(0).unwrap();
        peer.note(&answer);
    }
    assert!(peer.is_usable());
}

fn an_illegal_software_name_or_version_is_refused(peer: &mut Peer) {
    for word in ["", "two words", "-dash", "dot.", "é", "a", "a-b.c"] {
        for request in [
            api_versions().with_client_software_name(text(word)),
            api_versions().with_client_software_version(text(word)),
        ] {
            let answer = peer.call(&request);
            let answer = keep_to_core_apis(peer, answer);
            peer.note(&answer);
        }
    }
}

fn the_expected_cluster_and_node_are_checked(peer: &mut Peer) {
    let no_topics = MetadataRequest::default().with_topics(Some(Vec::new()));
    let this_cluster = peer.call(&no_topics).cluster_id;
    for cluster_id in [this_cluster, Some(text("another")), None] {
        for node_id in [0, 1, -1] {
            let request = api_versions()
                .with_cluster_id(cluster_id.clone())
                .with_node_id(node_id);
            let answer = peer.another().call(&request);
            let answer = keep_to_core_apis(peer, answer);
            peer.note(&answer);
        }
    }
}

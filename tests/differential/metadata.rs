//! Metadata and DescribeCluster: brokers, topics by name and by id, and automatic creation.

use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{DescribeClusterRequest, MetadataRequest};
use uuid::Uuid;

use crate::Peer;
use crate::fixture::topics::metadata_of;
use crate::fixture::{Topic, eventually};
use crate::peer::Difference;

cases! {
    Metadata {
        a_topic_named_twice_is_described_once: ..,
        an_empty_list_means_all_topics_only_in_version_zero: ..,
        a_missing_topic_is_created_but_first_called_unknown: ..,
        nothing_is_created_unless_the_request_allows_it: 4..,
        authorized_operations_are_given_when_asked_for: 8..,
        topics_are_found_by_id_from_version_twelve: 10..,
        a_topic_with_neither_name_nor_id_is_refused: 12..,
    }
    DescribeCluster {
        the_cluster_and_its_broker_are_described: ..,
        only_broker_endpoints_are_served: 1..,
    }
}

fn of_topics(topics: impl Into<Vec<MetadataRequestTopic>>) -> MetadataRequest {
    MetadataRequest::default().with_topics(Some(topics.into()))
}

fn by_id(id: Uuid) -> MetadataRequestTopic {
    MetadataRequestTopic::default()
        .with_name(None)
        .with_topic_id(id)
}

fn a_topic_named_twice_is_described_once(peer: &mut Peer) {
    peer.unordered("partitions");
    let topic = peer.topic("wide", 3, &[]);
    peer.ask(&metadata_of(&[&topic.name, &topic.name]));
}

fn an_empty_list_means_all_topics_only_in_version_zero(peer: &mut Peer) {
    let topic = peer.topic("listed", 1, &[]);
    let mut requests = vec![metadata_of(&[])];
    if peer.version > 0 {
        requests.push(MetadataRequest::default().with_topics(None));
    }
    for request in requests {
        let mut answer = peer.call(&request);
        answer
            .topics
            .retain(|it| it.name.as_ref() == Some(&topic.name));
        peer.note(&answer);
    }
}

fn a_missing_topic_is_created_but_first_called_unknown(peer: &mut Peer) {
    peer.unordered("topics");
    let name = peer.name("automatic");
    peer.ask(&metadata_of(&[
        &name,
        "not legal",
        "",
        "__cluster_metadata",
    ]));
    let created = eventually("the topic exists", || peer.look_up(&name));
    peer.note(&created);
    let deletion = peer.deletion_of(&[&name]);
    peer.call(&deletion);
}

fn nothing_is_created_unless_the_request_allows_it(peer: &mut Peer) {
    peer.unordered("topics");
    let name = peer.name("missing");
    let request = metadata_of(&[&name, "not legal", "__share_group_state"]);
    peer.ask(&request.with_allow_auto_topic_creation(false));
    // The controller takes requests in order, so this one follows any creation.
    peer.topic("later", 1, &[]);
    peer.note(&peer.look_up(&name));
}

fn authorized_operations_are_given_when_asked_for(peer: &mut Peer) {
    peer.unordered("topics");
    let topic = peer.topic("permitted", 1, &[]);
    let request = metadata_of(&[&topic.name, &peer.name("missing")])
        .with_allow_auto_topic_creation(false)
        .with_include_topic_authorized_operations(true)
        .with_include_cluster_authorized_operations(peer.version <= 10);
    peer.ask(&request);
}

fn topics_are_found_by_id_from_version_twelve(peer: &mut Peer) {
    peer.unordered("topics");
    let topic = peer.topic("identified", 1, &[]);
    let unknown = by_id(Topic::unknown().id);
    let by_name = MetadataRequestTopic::default().with_name(Some(topic.name));
    for topics in [[by_id(topic.id), unknown.clone()], [by_name, unknown]] {
        peer.ask(&of_topics(topics).with_include_topic_authorized_operations(true));
    }
}

fn a_topic_with_neither_name_nor_id_is_refused(peer: &mut Peer) {
    let answer = peer.call(&of_topics([by_id(Uuid::nil())]));
    let difference = Difference {
        documented_as: "Metadata for a topic with neither name nor id",
        kafka: -1,
        corelog: 42,
    };
    peer.differs(answer.topics[0].error_code, difference);
}

fn the_cluster_and_its_broker_are_described(peer: &mut Peer) {
    for asked in [false, true] {
        let request = DescribeClusterRequest::default()
            .with_include_cluster_authorized_operations(asked)
            .with_include_fenced_brokers(asked && peer.version >= 2);
        peer.ask(&request);
    }
}

fn only_broker_endpoints_are_served(peer: &mut Peer) {
    peer.compare_messages();
    for endpoint_type in [-1, 0, 2, 3] {
        peer.ask(&DescribeClusterRequest::default().with_endpoint_type(endpoint_type));
    }
}

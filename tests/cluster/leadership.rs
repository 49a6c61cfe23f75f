//! Where replicas and leaders are put, how operators move them, and what clients are told.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_topic_partitions_request::TopicRequest;
use kafka_protocol::messages::describe_topic_partitions_response::DescribeTopicPartitionsResponsePartition;
use kafka_protocol::messages::{
    BrokerId, DescribeClusterRequest, DescribeTopicPartitionsRequest, FindCoordinatorRequest,
    ListPartitionReassignmentsRequest, UnregisterBrokerRequest,
};

use crate::fixture::cluster::{Cluster, NO_LEADER, NodeId, Role};
use crate::fixture::configs::{BROKER, Resource, SET, TOPIC};
use crate::fixture::leadership::{PREFERRED, UNCLEAN};
use crate::fixture::topics::{creatable, creation};
use crate::fixture::{Batch, Topic, text, wait_until};

/// Three brokers that may all stop, and a controller that stays.
fn apart(settings: &[&str]) -> Cluster {
    Cluster::prepare(&Role::APART, settings).launched()
}

fn ids(brokers: &[BrokerId]) -> Vec<NodeId> {
    brokers.iter().map(|id| id.0).collect()
}

fn write(cluster: &Cluster, topic: &Topic, value: &str) {
    let mut client = cluster.leader_client(topic, 0);
    client.append(topic, 0, Batch::of([value]));
}

fn has_folder(cluster: &Cluster, broker: NodeId, topic: &Topic) -> bool {
    let folder = format!("{}-0", topic.name.0);
    cluster[broker].data().join(folder).exists()
}

/// The brokers that each ongoing move adds and removes.
fn moves(cluster: &Cluster) -> Vec<[Vec<NodeId>; 2]> {
    let request = ListPartitionReassignmentsRequest::default().with_topics(None);
    let topics = cluster.client().call(&request).topics;
    let partitions = topics.iter().flat_map(|topic| &topic.partitions);
    Vec::from_iter(partitions.map(|it| [ids(&it.adding_replicas), ids(&it.removing_replicas)]))
}

fn election_error(cluster: &Cluster, topic: &Topic, kind: i8) -> Option<ResponseError> {
    let answer = cluster.client().call(&topic.election(kind, &[0]));
    ResponseError::try_from_code(answer.replica_election_results[0].partition_result[0].error_code)
}

fn described(cluster: &Cluster, topic: &Topic) -> DescribeTopicPartitionsResponsePartition {
    let asked = TopicRequest::default().with_name(topic.name.clone());
    let request = DescribeTopicPartitionsRequest::default().with_topics(vec![asked]);
    cluster.client().call(&request).topics[0]
        .partitions
        .remove(0)
}

#[test]
fn a_moved_partition_keeps_its_records_and_leaves_no_files_on_its_old_brokers() {
    let mut cluster = apart(&[]);
    let topic = cluster.create_assigned("moved", &[&[1, 2]], &[]);
    write(&cluster, &topic, "before");
    let before = cluster.identical_replicas(&topic, 0);

    cluster.stop(2);
    cluster.reassign(&topic, 0, &[3]);
    cluster.wait_for(&topic, 0, "it has moved", |state| state.replicas == [3]);
    assert_eq!(cluster.identical_replicas(&topic, 0), before);
    wait_until("the files are gone", || !has_folder(&cluster, 1, &topic));
    assert!(has_folder(&cluster, 2, &topic));
    cluster.launch(&[2]);
    wait_until("the files are gone", || !has_folder(&cluster, 2, &topic));

    write(&cluster, &topic, "after");
    cluster.reassign(&topic, 0, &[1, 2, 3]);
    assert_eq!(cluster.identical_replicas(&topic, 0).len(), 2);
    assert!(moves(&cluster).is_empty());
}

#[test]
fn a_move_to_a_broker_that_is_down_is_listed_until_it_is_cancelled() {
    let mut cluster = apart(&[]);
    let topic = cluster.create_assigned("moved", &[&[1]], &[]);
    write(&cluster, &topic, "kept");
    cluster.stop(3);
    cluster.reassign(&topic, 0, &[2, 3]);
    assert_eq!(moves(&cluster), [[vec![2, 3], vec![1]]]);
    wait_until("it is copied", || has_folder(&cluster, 2, &topic));

    let answer = cluster.client().call(&topic.reassignment(&[(0, None)]));
    assert_eq!(answer.responses[0].partitions[0].error_code, 0);
    assert!(moves(&cluster).is_empty());
    assert_eq!(cluster.state(&topic, 0).replicas, [1]);
    wait_until("the copy is gone", || !has_folder(&cluster, 2, &topic));
    assert_eq!(cluster.identical_replicas(&topic, 0).len(), 1);
}

#[test]
fn a_preferred_leader_leads_again_when_asked_to() {
    let mut cluster = apart(&[]);
    let topic = cluster.create_assigned("led", &[&[1, 2, 3]], &[]);
    cluster.stop(1);
    write(&cluster, &topic, "meanwhile");
    let early = election_error(&cluster, &topic, PREFERRED);
    assert_eq!(early, Some(ResponseError::PreferredLeaderNotAvailable));

    cluster.launch(&[1]);
    cluster.wait_until_whole(&topic);
    assert_eq!(cluster.leader(&topic, 0), 2);
    assert_eq!(election_error(&cluster, &topic, PREFERRED), None);
    assert_eq!(cluster.leader(&topic, 0), 1);
    assert_eq!(cluster.identical_replicas(&topic, 0).len(), 1);
}

#[test]
fn a_stale_replica_leads_only_by_an_operators_request_or_setting() {
    let mut cluster = apart(&[]);
    let topics = ["asked", "set"].map(|name| cluster.create_assigned(name, &[&[1, 2]], &[]));
    topics.iter().for_each(|it| write(&cluster, it, "kept"));
    cluster.stop(2);
    topics.iter().for_each(|it| write(&cluster, it, "lost"));
    cluster.stop(1);
    cluster.launch(&[2]);
    for topic in &topics {
        cluster.wait_for(topic, 0, "none leads", |state| state.leader == NO_LEADER);
    }

    assert_eq!(election_error(&cluster, &topics[0], UNCLEAN), None);
    let setting = "unclean.leader.election.enable=true";
    let resource = Resource::new(TOPIC, &topics[1].name);
    cluster.client().set_config(&resource, setting);
    cluster.launch(&[1]);
    for topic in &topics {
        assert_eq!(cluster.leader(topic, 0), 2);
        assert_eq!(cluster.identical_replicas(topic, 0).len(), 1);
    }
}

#[test]
fn clients_are_told_which_brokers_are_down_and_which_replicas_could_lead() {
    let mut cluster = apart(&[]);
    let topic = cluster.create_assigned("down", &[&[1, 2]], &["min.insync.replicas=2"]);
    cluster.stop(2);
    cluster.stop(1);
    cluster.wait_for(&topic, 0, "none leads", |state| state.leader == NO_LEADER);
    let mut client = cluster.client();
    wait_until("they are gone", || {
        client.call(&topic.metadata()).brokers.len() == 1
    });

    let metadata = client.call(&topic.metadata());
    assert_eq!(metadata.controller_id, metadata.brokers[0].node_id);
    let partition = &metadata.topics[0].partitions[0];
    assert_eq!(
        partition.error_code,
        ResponseError::LeaderNotAvailable.code()
    );
    assert_eq!(ids(&partition.offline_replicas), [1, 2]);
    let partition = described(&cluster, &topic);
    assert_eq!(ids(&partition.offline_replicas), [1, 2]);
    assert_eq!(ids(&partition.eligible_leader_replicas.unwrap()), [2, 1]);

    let unregister = UnregisterBrokerRequest::default().with_broker_id(BrokerId(1));
    assert_eq!(client.call(&unregister).error_code, 0);
    let everyone = DescribeClusterRequest::default().with_include_fenced_brokers(true);
    let brokers = client.call(&everyone).brokers;
    let standings = Vec::from_iter(brokers.iter().map(|it| (it.broker_id.0, it.is_fenced)));
    assert_eq!(standings, [(2, true), (3, false)]);

    cluster.launch(&[2]);
    assert_eq!(cluster.leader(&topic, 0), 2);
}

#[test]
fn replicas_span_the_racks_and_no_more_are_placed_than_there_are_brokers() {
    let mut cluster = Cluster::prepare(&[Role::Both; 3], &[]);
    for (id, rack) in [(1, "east"), (2, "east"), (3, "west")] {
        cluster[id].set(&format!("broker.rack={rack}"));
    }
    let cluster = cluster.launched();
    let topic = cluster.create_topic("spread", 6, 2, &[]);
    let states = Vec::from_iter((0..6).map(|index| cluster.state(&topic, index)));
    assert!(states.iter().all(|state| state.replicas.contains(&3)));
    for id in cluster.brokers() {
        assert_eq!(states.iter().filter(|it| it.leader == id).count(), 2);
    }

    let too_wide = creation([creatable("wide", 1).with_replication_factor(4)]);
    let refused = cluster.client().call(&too_wide).topics.remove(0);
    assert!(refused.error_message.unwrap().contains("only 3 broker(s)"));
}

#[test]
fn a_brokers_own_settings_are_changed_and_described_only_through_that_broker() {
    let cluster = apart(&[]);
    let (second, setting) = (Resource::new(BROKER, "2"), "log.retention.ms=5000");
    let refused = ResponseError::InvalidRequest.code();
    let mut other = cluster[1].client();
    let altered = other.call(&second.edit(SET, &[setting]));
    assert_eq!(altered.responses[0].error_code, refused);
    assert_eq!(
        other.call(&second.describe(&[])).results[0].error_code,
        refused
    );

    cluster[2].client().set_config(&second, setting);
    let first = Resource::new(BROKER, "1");
    assert_eq!(other.config(&first, "log.retention.ms").value, None);
}

#[test]
fn the_offsets_topic_waits_for_a_broker_on_every_voter() {
    let mut cluster = Cluster::prepare(&[Role::Both; 3], &[]);
    cluster.launch(&[1, 2, 3]);
    cluster.stop(3);
    let unregister = UnregisterBrokerRequest::default().with_broker_id(BrokerId(3));
    let mut client = cluster.client();
    wait_until("it is unregistered", || {
        let everyone = DescribeClusterRequest::default().with_include_fenced_brokers(true);
        client.call(&unregister);
        client.call(&everyone).brokers.len() == 2
    });
    let find = FindCoordinatorRequest::default().with_coordinator_keys(vec![text("group")]);
    let early = client.call(&find).coordinators[0].error_code;
    assert_eq!(early, ResponseError::CoordinatorNotAvailable.code());

    cluster.launch(&[3]);
    cluster.group_coordinator("group");
    let replicas = cluster
        .state(&cluster.topic("__consumer_offsets"), 0)
        .replicas;
    assert_eq!(BTreeSet::from_iter(replicas), BTreeSet::from([1, 2, 3]));
}

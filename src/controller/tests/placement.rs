//! Where new partitions go.

use std::collections::{BTreeMap, BTreeSet};

use super::*;
use crate::controller::fixture::topic;
use crate::metadata::Partitions;

fn in_racks(racks: &str) -> Draft {
    let mut cluster = cluster_of(0);
    for (id, rack) in (1..).zip(racks.chars()) {
        let mut request = registration(&cluster, id);
        request.broker.rack = Some(rack.into());
        cluster.decide(request).unwrap();
    }
    cluster
}

fn place(cluster: &mut Draft, count: i32, replicas: i16) -> Result<Partitions, Refusal> {
    let asked = NewTopic {
        replication_factor: Some(replicas),
        ..topic(&cluster.image().topics().len().to_string(), count)
    };
    let created = create(cluster, [asked]).remove(0);
    created.map(|topic| topic.partitions.clone())
}

/// How often each broker occurs, in order of id.
fn tally(brokers: impl Iterator<Item = NodeId>) -> Vec<usize> {
    let mut counts = BTreeMap::<_, usize>::new();
    brokers.for_each(|id| *counts.entry(id).or_default() += 1);
    counts.into_values().collect()
}

#[test]
fn each_partition_spans_as_many_racks_as_it_can() {
    for racks in ["aabbcc", "abcabc", "aaaab", "aaabbc", "aab"] {
        let rack_of = |id: &NodeId| racks.as_bytes()[id.0 as usize - 1];
        let rack_count = BTreeSet::from_iter(racks.bytes()).len();
        for replicas in [2, 3] {
            let placed = place(&mut in_racks(racks), 60, replicas as i16).unwrap();
            for partition in placed.iter() {
                let spanned = BTreeSet::from_iter(partition.replicas.iter().map(rack_of));
                assert_eq!(spanned.len(), rack_count.min(replicas), "{racks}");
                assert_eq!(BTreeSet::from_iter(&partition.replicas).len(), replicas);
            }
        }
    }
}

#[test]
fn leaders_and_replicas_are_even_over_many_small_topics() {
    for mut cluster in [cluster_of(6), in_racks("aabbcc")] {
        let placed = Vec::from_iter((0..30).map(|_| place(&mut cluster, 2, 3).unwrap()));
        let all = || placed.iter().flat_map(Partitions::iter);
        assert_eq!(tally(all().filter_map(|it| it.leader)), [10; 6]);
        assert_eq!(tally(all().flat_map(|it| it.replicas.clone())), [30; 6]);
    }
}

#[test]
fn the_partitions_of_a_failed_broker_go_to_all_the_others() {
    let mut cluster = cluster_of(4);
    place(&mut cluster, 12, 3).unwrap();
    cluster.fence(&[1]);
    let partitions = &cluster.image().topics().next().unwrap().partitions;
    assert_eq!(tally(partitions.iter().filter_map(|it| it.leader)), [4; 3]);
}

#[test]
fn a_broker_that_is_down_gets_replicas_only_if_needed_and_starts_out_of_sync() {
    let mut cluster = cluster_of(3);
    cluster.fence(&[2]);
    for replicas in [2, 3] {
        for partition in place(&mut cluster, 6, replicas).unwrap().iter() {
            assert_eq!(partition.replicas.contains(&NodeId(2)), replicas == 3);
            assert_eq!(partition.in_sync, partition.replicas[..2]);
            assert!(!partition.in_sync.contains(&NodeId(2)));
        }
    }
}

#[test]
fn more_replicas_than_brokers_or_no_running_broker_is_refused_with_the_cause() {
    let mut cluster = cluster_of(2);
    cluster.fence(&[1, 2]);
    for (replicas, cause) in [(3, "only 2 broker(s) are registered"), (2, "fenced")] {
        let refusal = place(&mut cluster, 1, replicas).unwrap_err();
        assert_eq!(refusal.code, ErrorCode::InvalidReplicationFactor);
        assert!(refusal.message.contains(cause), "{refusal}");
    }
}

#[test]
fn an_automatic_topic_takes_the_counts_that_its_broker_was_given_and_else_the_controllers() {
    let given = ["num.partitions=6", "default.replication.factor=3"];
    for (brokers_settings, expected) in [(&given[..], (6, 3)), (&[], (4, 2))] {
        let mut cluster = cluster_of(3);
        cluster.restart_controller(&["num.partitions=4", "default.replication.factor=2"]);
        let broker = BrokerConfig::from_overrides(brokers_settings).unwrap();
        let created = create(&mut cluster, [NewTopic::automatic(TOPIC, &broker)]).remove(0);
        let created = created.unwrap();
        let counts = (created.partitions.len(), created.replication_factor());
        assert_eq!(counts, expected);
    }
}

//! What the brokers of a cluster report to Prometheus between them.

use std::collections::BTreeMap;

use crate::fixture::browser::Browser;
use crate::fixture::cluster::Role;
use crate::fixture::groups::Group;
use crate::fixture::monitor::{Samples, monitor};
use crate::fixture::{Batch, Cluster, eventually};

/// Fails if two nodes report the same series.
fn scrape_all(monitors: &[Browser]) -> Samples {
    let mut all = BTreeMap::new();
    for (series, value) in monitors.iter().flat_map(|monitor| monitor.scrape().0) {
        assert!(!all.contains_key(&series), "{series} is reported twice");
        all.insert(series, value);
    }
    Samples(all)
}

/// Waits until the totals of these metrics are as expected.
#[track_caller]
fn wait_for(monitors: &[Browser], expected: &[(&str, f64)]) -> Samples {
    eventually(&format!("the totals are {expected:?}"), || {
        let samples = scrape_all(monitors);
        let holds = |&(name, total): &(&str, f64)| samples.sum(name, &[]) == Some(total);
        expected.iter().all(holds).then_some(samples)
    })
}

#[test]
fn each_fact_is_reported_by_one_node_before_and_after_a_failure() {
    let mut cluster = Cluster::prepare(&Role::APART, &[]);
    let monitors = [1, 2, 3].map(|id| monitor(&mut cluster[id]));
    let mut cluster = cluster.launched();
    let replicas: [&[_]; 3] = [&[1, 2, 3], &[2, 3, 1], &[3, 1, 2]];
    let shared = cluster.create_assigned("shared", &replicas, &[]);
    let strict = cluster.create_assigned("strict", &[&[1, 3]], &["min.insync.replicas=2"]);
    let lonely = cluster.create_assigned("lonely", &[&[3]], &[]);
    let batch = Batch::of(["one", "two"]).encode();
    for partition in 0..3 {
        (cluster.leader_client(&shared, partition)).append(&shared, partition, batch.clone());
    }
    let copied = 6.0 * batch.len() as f64;
    let replication = ["replication_in_bytes_total", "replication_out_bytes_total"];
    wait_for(&monitors, &replication.map(|name| (name, copied)));

    for id in ["a", "b", "c", "d"] {
        let mut coordinator = cluster[cluster.group_coordinator(id)].client();
        let group = Group::named(id);
        coordinator.call(&group.commit(&shared, &[(0, 1), (1, 1), (2, 1)]));
        coordinator.call(&group.commit(&lonely, &[(0, 0)]));
    }
    let healthy = [
        ("consumer_lag_records", 12.0),
        ("consumer_lag_complete", 3.0),
        ("under_replicated_partitions", 0.0),
        ("offline_partitions", 0.0),
    ];
    wait_for(&monitors, &healthy);

    cluster.kill(3);
    cluster.wait_for_in_sync(&strict, 0, &[1]);
    let (of_shared, of_strict, of_offsets) = (3.0, 1.0, 4.0);
    let degraded = [
        ("consumer_lag_records", 12.0),
        ("consumer_lag_complete", 0.0),
        (
            "under_replicated_partitions",
            of_shared + of_strict + of_offsets,
        ),
        ("under_min_isr_partitions", 1.0),
        ("offline_partitions", 1.0),
    ];
    let samples = wait_for(&monitors[..2], &degraded);
    let unknown = samples.sum("consumer_lag_records", &["topic=\"lonely\""]);
    assert_eq!(unknown, None);
}

#[test]
fn a_silent_leader_costs_a_scrape_only_the_lag_of_its_own_topic() {
    let roles = [Role::Both, Role::Broker];
    let mut cluster = Cluster::prepare(&roles, &["broker.session.timeout.ms=600000"]);
    cluster.set("offsets.topic.replication.factor=1");
    let monitor = monitor(&mut cluster[1]);
    cluster.launch(&[1]);
    let mut client = cluster[1].client();
    let group = client.find_group("readers");
    cluster.launch(&[2]);
    for (name, leader) in [("near", 1), ("far", 2)] {
        let topic = cluster.create_assigned(name, &[&[leader]], &[]);
        client.call(&group.commit(&topic, &[(0, 0)]));
    }

    cluster.pause(2);
    let samples = monitor.scrape();
    let lag = |topic| samples.sum("consumer_lag_records", &[topic]);
    assert_eq!(["\"near\"", "\"far\""].map(lag), [Some(0.0), None]);
    assert_eq!(samples.total("consumer_lag_complete"), 0.0);
}

//! Nodes whose disks fill up, fail, or all lose their power at once.

use crate::fixture::batch::values;
use crate::fixture::cluster::{NodeId, Role};
use crate::fixture::disk::{Disk, FileSystem};
use crate::fixture::topics::{creatable, creation};
use crate::fixture::{Batch, Cluster, Topic, wait_until};

const NODES: [NodeId; 3] = [1, 2, 3];

/// Three nodes with both roles and a disk each, and one partition, which node 1 leads.
struct Stage {
    cluster: Cluster,
    disks: [Disk; 3],
    topic: Topic,
    acknowledged: Vec<String>,
}

impl Stage {
    fn new(settings: &[&str]) -> Self {
        let kinds = [FileSystem::Xfs, FileSystem::Ext4, FileSystem::Xfs];
        let disks = kinds.map(|kind| Disk::mount(kind, 400));
        let cluster = Cluster::prepare(&[Role::Both; 3], settings);
        for (disk, id) in disks.iter().zip(NODES) {
            disk.host(&cluster[id]);
        }
        let cluster = cluster.launched();
        let mut stage = Self {
            topic: cluster.create_assigned("events", &[&NODES], &["min.insync.replicas=2"]),
            acknowledged: Vec::new(),
            cluster,
            disks,
        };
        stage.append();
        stage
    }

    fn disk(&self, id: NodeId) -> &Disk {
        &self.disks[id as usize - 1]
    }

    fn append(&mut self) {
        let value = format!("value {}", self.acknowledged.len());
        let mut leader = self.cluster.leader_client(&self.topic, 0);
        leader.append(&self.topic, 0, Batch::of([&value]));
        self.acknowledged.push(value);
    }

    /// Requires a node whose disk is shut down to end with the cause, and the others to go on.
    fn outlast(&mut self, id: NodeId) {
        let log = self.cluster[id].wait_for_failure();
        let last = log.lines().rfind(|line| line.contains("stopping")).unwrap();
        assert!(last.contains("Input/output error"), "{log}");
        let others = Vec::from_iter(NODES.into_iter().filter(|&other| other != id));
        self.cluster.wait_for_in_sync(&self.topic, 0, &others);
        self.append();
        self.disk(id).remount();
        self.cluster.launch(&[id]);
    }

    fn assert_every_replica_has_all(&self) {
        self.cluster.wait_until_whole(&self.topic);
        let stored = self.cluster.identical_replicas(&self.topic, 0);
        assert_eq!(values(&stored), self.acknowledged);
    }
}

#[test]
#[ignore = "needs root, to mount and break file systems"]
fn a_leader_whose_write_fails_stops_and_another_leads() {
    let mut stage = Stage::new(&[]);
    let mut leader = stage.cluster[1].client();
    stage.disk(1).shut_down();
    let produce = stage.topic.produce([(0, Batch::of(["in doubt"]))]);
    let answer = leader.try_call(&produce.with_acks(1));
    assert!(answer.is_err(), "{answer:?}");
    stage.outlast(1);
    assert_ne!(stage.cluster.leader(&stage.topic, 0), 1);

    // A follower may have fetched it before the leader's write failed.
    let mut leader = stage.cluster.leader_client(&stage.topic, 0);
    if leader.end_offset(&stage.topic, 0) == 3 {
        stage.acknowledged.insert(1, "in doubt".to_owned());
    }
    stage.assert_every_replica_has_all();
}

#[test]
#[ignore = "needs root, to mount and break a file system"]
fn a_controller_whose_metadata_write_fails_stops_and_another_takes_over() {
    let disks = NODES.map(|_| Disk::mount(FileSystem::Ext4, 64));
    let roles = [
        Role::Controller,
        Role::Controller,
        Role::Controller,
        Role::Broker,
    ];
    let cluster = Cluster::prepare(&roles, &[]);
    for (disk, id) in disks.iter().zip(NODES) {
        disk.host(&cluster[id]);
    }
    let mut cluster = cluster.launched();
    let before = cluster.create_topic("before", 1, 1, &[]);
    let failing = cluster.active_controller();
    disks[failing as usize - 1].shut_down();
    let in_doubt = creation([creatable("in-doubt", 1)]);
    let mut client = cluster.client();
    let _unanswered = client.send(&in_doubt);

    let log = cluster[failing].wait_for_failure();
    assert!(
        log.contains("metadata") && log.contains("Input/output error"),
        "{log}"
    );
    assert_ne!(cluster.active_controller(), failing);
    cluster.create_topic("after", 1, 1, &[]);
    disks[failing as usize - 1].remount();
    cluster.launch(&[failing]);
    cluster.wait_until_voting(failing);
    assert_eq!(cluster.topic("before").id, before.id);
}

#[test]
#[ignore = "needs root, to mount file systems"]
fn a_follower_with_a_full_disk_leaves_the_in_sync_set_and_returns_by_itself() {
    let mut stage = Stage::new(&["replica.lag.time.max.ms=3000"]);
    stage.disk(2).fill();
    wait_until("the follower is left behind", || {
        stage.append();
        !stage.cluster.state(&stage.topic, 0).in_sync.contains(&2)
    });
    stage.append();
    stage.disk(2).fill();
    stage.cluster.crash_and_restart(2);
    stage.append();

    stage.disk(2).free();
    stage.assert_every_replica_has_all();
}

#[test]
#[ignore = "needs root, to mount and break file systems"]
fn a_power_cut_of_all_nodes_right_after_an_acknowledgement_loses_nothing() {
    let mut stage = Stage::new(&[]);
    (0..20).for_each(|_| stage.append());
    for id in NODES {
        stage.cluster.pause(id);
    }
    stage.disks.iter().for_each(Disk::shut_down);
    for id in NODES {
        stage.cluster.kill(id);
        stage.disk(id).remount();
    }
    stage.cluster.launch(&NODES);
    stage.assert_every_replica_has_all();
}

#[test]
fn a_kill_of_all_nodes_right_after_an_acknowledgement_loses_nothing_even_with_sync_off() {
    let mut cluster = Cluster::start(&["corelog.sync=false"]);
    let topic = cluster.create_assigned("events", &[&NODES], &[]);
    cluster[1].client().append(&topic, 0, Batch::of(["kept"]));
    NODES.into_iter().for_each(|id| cluster.pause(id));
    NODES.into_iter().for_each(|id| cluster.kill(id));
    cluster.launch(&NODES);
    cluster.wait_until_whole(&topic);
    assert_eq!(values(&cluster.identical_replicas(&topic, 0)), ["kept"]);
}

//! A node that comes back finds its topics changed, or its own metadata damaged.

use std::fs;
use std::path::Path;

use kafka_protocol::ResponseError;

use super::{Stage, copy_folder, outcome};
use crate::fixture::batch::values;
use crate::fixture::requests::EARLIEST;
use crate::fixture::transactions::{ABORT, Flow, Transactor};
use crate::fixture::{Batch, Cluster, wait_until};

#[test]
fn a_replica_discards_a_topic_that_was_created_anew_while_it_was_down() {
    let mut stage = Stage::new(&[1, 2], &[]);
    stage.append("of the old topic");
    stage.kill(2);
    stage.cluster.client().delete_topics(&[stage.topic]);
    stage.topic = stage.cluster.create_assigned("events", &[&[1, 2]], &[]);
    // The same offsets and epochs, so that only the topic's id tells the logs apart.
    for value in ["new", "newer", "newest"] {
        stage.append(value);
    }
    stage.cluster.launch(&[2]);
    stage.elect(2);
    assert_eq!(stage.settled(), ["new", "newer", "newest"]);
}

#[test]
fn a_follower_that_retention_has_overtaken_starts_anew_and_can_lead() {
    let retention = [
        "log.segment.bytes=1048576",
        "log.retention.bytes=1",
        "log.retention.check.interval.ms=100",
    ];
    let mut stage = Stage::new(&[1, 2, 3], &retention);
    let mut transactor = Transactor::start(&stage.cluster, "writer", Flow::V2);
    stage.kill(2);
    let (topic, mut leader) = (stage.topic.clone(), stage.cluster[1].client());
    for _ in 0..3 {
        leader.append(&topic, 0, Batch::noise(600_000));
    }
    wait_until("retention has passed the follower", || {
        leader.list_offset(&topic, 0, EARLIEST).offset == 3
    });
    let producer = leader.new_producer();
    let [retried, next, after_gap] = [0, 1, 5].map(|number| stage.numbered(producer, number));
    assert_eq!(outcome(leader.call(&retried)), (0, 4));
    transactor.write(&stage.cluster, &topic, 0, "open");

    stage.cluster.launch(&[2]);
    stage.elect(2);
    let mut leader = stage.cluster.leader_client(&topic, 0);
    assert_eq!(leader.list_offset(&topic, 0, EARLIEST).offset, 3);
    assert_eq!(outcome(leader.call(&retried)), (0, 4));
    let gap = (ResponseError::OutOfOrderSequenceNumber.code(), -1);
    assert_eq!(outcome(leader.call(&after_gap)), gap);
    assert_eq!(outcome(leader.call(&next)), (0, 6));
    assert_eq!(leader.last_stable_offset(&topic, 0), 5);
    transactor.end(&stage.cluster, ABORT);
    assert_eq!(leader.read_committed(&topic, 0)[1..], ["0", "1"]);
    stage.settled();
}

/// Something that befalls a node's metadata folder. It is given an older copy of that too.
type Damage = fn(&Path, &Path);

fn edit_each_file(folder: &Path, edit: fn(&mut Vec<u8>)) {
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let mut bytes = fs::read(&path).unwrap();
        edit(&mut bytes);
        fs::write(path, bytes).unwrap();
    }
}

const DAMAGES: [(&str, Damage); 5] = [
    ("a flipped bit", |folder, _| {
        edit_each_file(folder, |bytes| {
            let middle = bytes.len() / 2;
            bytes[middle] ^= 1;
        });
    }),
    ("half of each file", |folder, _| {
        edit_each_file(folder, |bytes| bytes.truncate(bytes.len() / 2));
    }),
    ("empty files", |folder, _| {
        edit_each_file(folder, Vec::clear)
    }),
    ("no files", |folder, _| fs::remove_dir_all(folder).unwrap()),
    ("files from before the topic", |folder, older| {
        fs::remove_dir_all(folder).unwrap();
        copy_folder(older, folder);
    }),
];

/// What NATS did, as Jepsen showed. The node may refuse to start, or repair itself.
#[test]
fn damaged_or_stale_metadata_never_costs_a_partition_s_files() {
    let mut cluster = Cluster::start(&[]);
    let metadata = cluster[3].data().join("corelog/metadata");
    let [older, intact] = ["older", "intact"].map(|name| cluster[3].scratch(name));
    cluster.stop(3);
    copy_folder(&metadata, &older);
    cluster.launch(&[3]);
    let topic = cluster.create_assigned("events", &[&[3]], &[]);
    cluster[3]
        .client()
        .append(&topic, 0, Batch::of(["the only copy"]));
    cluster.stop(3);
    copy_folder(&metadata, &intact);

    for (name, damage) in DAMAGES {
        damage(&metadata, &older);
        cluster.spawn(3);
        if cluster[3].outcome_of_start().is_ok() {
            let served = cluster.leader_client(&topic, 0).read_all(&topic, 0);
            assert_eq!(values(&served), ["the only copy"], "with {name}");
            cluster.stop(3);
        }
        let stored = cluster.replica(3, &topic, 0);
        assert_eq!(values(&stored), ["the only copy"], "with {name}");
        fs::remove_dir_all(&metadata).ok();
        copy_folder(&intact, &metadata);
    }
}

#[test]
fn a_follower_keeps_no_uncommitted_batch_where_its_leader_has_deleted_the_records() {
    let mut stage = Stage::new(&[1, 2], &[]);
    let producer = stage.cluster[1].client().new_producer();
    let unreplicated = stage.numbered(producer, 0);
    let starving = stage.starve(2);
    let answer = stage.cluster[1]
        .client()
        .call(&unreplicated.clone().with_acks(1));
    assert_eq!(outcome(answer), (0, 1));
    stage.kill(1);

    assert_eq!(stage.append("deleted"), 1);
    drop(starving);
    let deletion = stage.topic.delete_records([(0, 2)]);
    let deleted = stage.cluster[2].client().call(&deletion);
    assert_eq!(deleted.topics[0].partitions[0].low_watermark, 2);

    stage.cluster.launch(&[1]);
    stage.elect(1);
    let mut leader = stage.cluster.leader_client(&stage.topic, 0);
    assert_eq!(outcome(leader.call(&unreplicated)), (0, 2));
}

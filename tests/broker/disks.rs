//! A lone broker on a small file system of its own, which fills up, fails or loses its power.

use bytes::Bytes;
use kafka_protocol::ResponseError;
use rdkafka::consumer::{CommitMode, Consumer};

use crate::fixture::batch::values;
use crate::fixture::configs::{Resource, TOPIC};
use crate::fixture::disk::{Disk, FileSystem};
use crate::fixture::{Batch, Broker, Topic, text, wait_until};
use crate::librdkafka::{Placed, Producer, consume, subscribe};

/// A broker with two shards, and a few records that must stay readable throughout.
struct Stage {
    broker: Broker,
    disk: Disk,
    kept: Vec<Placed>,
    megabyte: Bytes,
    /// It has a partition on each shard.
    bulk: Topic,
    /// How many batches each of those has acknowledged.
    acknowledged: [i64; 2],
}

impl Stage {
    fn new(file_system: FileSystem, settings: &[&str]) -> Self {
        let disk = Disk::mount(file_system, 480);
        let eager = [
            "log.retention.check.interval.ms=100",
            "offsets.topic.num.partitions=2",
        ];
        let mut broker = Broker::prepare(&[&eager, settings].concat());
        disk.host(&broker);
        broker.launch();
        broker.client().create_topic("kept", 4, &[]);
        Self {
            kept: Producer::new(&broker, &[]).fill("kept", 100),
            megabyte: Batch::noise(1_000_000).into(),
            bulk: broker.client().create_topic("bulk", 2, &[]),
            acknowledged: [0; 2],
            broker,
            disk,
        }
    }

    /// A topic that is large enough to make room by going.
    fn large_topic(&self, name: &str) -> Topic {
        let mut client = self.broker.client();
        let topic = client.create_topic(name, 1, &["segment.bytes=8000000"]);
        for _ in 0..70 {
            wait_until("the batch is taken", || {
                client.produce(&topic, 0, self.megabyte.clone()).error_code == 0
            });
        }
        topic
    }

    /// Offers each shard a batch, and tells how many were taken. Only a full disk may refuse.
    fn offer(&mut self) -> usize {
        let batches = [0, 1].map(|partition| (partition, self.megabyte.clone()));
        let answer = self.broker.client().call(&self.bulk.produce(batches));
        let mut taken = 0;
        for answer in &answer.responses[0].partition_responses {
            let acknowledged = &mut self.acknowledged[answer.index as usize];
            let outcome = (answer.error_code, answer.base_offset);
            if outcome == (ResponseError::KafkaStorageError.code(), -1) {
                continue;
            }
            assert_eq!(outcome, (0, *acknowledged));
            *acknowledged += 1;
            taken += 1;
        }
        taken
    }

    /// What a store has claimed and not used comes back within a second or two.
    fn fill_with_records(&mut self) {
        let mut refusals = 0;
        wait_until("records are refused for good", || {
            refusals = if self.offer() == 0 { refusals + 1 } else { 0 };
            refusals == 30
        });
    }

    fn fill_from_outside(&mut self) {
        self.disk.fill();
        wait_until("records are refused", || self.offer() == 0);
        self.disk.fill();
    }

    fn assert_resumes(&mut self) {
        let mut taken = 0;
        wait_until("records are taken again", || {
            taken += self.offer();
            taken >= 10
        });
    }

    fn assert_group_reads(&self, group: &str, settings: &[&str]) {
        let consumer = subscribe(&self.broker, group, "kept", settings);
        assert_eq!(consume(&consumer, self.kept.len()), self.kept);
        consumer.commit_consumer_state(CommitMode::Sync).unwrap();
        let mut client = self.broker.client();
        let group = client.find_group(group);
        let committed: i64 = client.committed(&group).iter().sum();
        assert_eq!(committed, self.kept.len() as i64);
    }

    fn assert_nothing_is_lost(&self) {
        let mut client = self.broker.client();
        for (partition, end) in (0..).zip(self.acknowledged) {
            assert_eq!(client.end_offset(&self.bulk, partition), end);
            let last = client
                .fetch(&self.bulk, partition, end - 1)
                .records
                .unwrap();
            // The offset and the leader epoch come before what the checksum covers.
            assert!(last[16..] == self.megabyte[16..]);
        }
    }
}

/// The disk is filled anew before each thing that must still work.
fn outlasts_a_full_disk(file_system: FileSystem, fill: fn(&mut Stage)) {
    let mut stage = Stage::new(file_system, &[]);
    let doomed = stage.large_topic("doomed");
    stage.large_topic("aged");
    stage.assert_resumes();

    fill(&mut stage);
    assert!(stage.broker.log().contains("refusing records"));
    stage.assert_group_reads("classic", &[]);
    fill(&mut stage);
    stage.broker.crash_and_restart();
    stage.assert_group_reads("modern", &["group.protocol=consumer"]);
    fill(&mut stage);
    stage.broker.restart();
    stage.assert_nothing_is_lost();

    fill(&mut stage);
    stage.broker.client().delete_topics(&[doomed]);
    stage.assert_resumes();

    fill(&mut stage);
    let aged = Resource::new(TOPIC, "aged");
    stage.broker.client().set_config(&aged, "retention.ms=1");
    stage.assert_resumes();
    stage.broker.crash_and_restart();
    stage.assert_nothing_is_lost();
}

#[test]
#[ignore = "needs root, to mount a file system"]
fn ext4_that_the_broker_filled_refuses_only_records() {
    outlasts_a_full_disk(FileSystem::Ext4, Stage::fill_with_records);
}

#[test]
#[ignore = "needs root, to mount a file system"]
fn xfs_that_the_broker_filled_refuses_only_records() {
    outlasts_a_full_disk(FileSystem::Xfs, Stage::fill_with_records);
}

#[test]
#[ignore = "needs root, to mount a file system"]
fn ext4_that_another_program_filled_refuses_only_records() {
    outlasts_a_full_disk(FileSystem::Ext4, Stage::fill_from_outside);
}

#[test]
#[ignore = "needs root, to mount a file system"]
fn xfs_that_another_program_filled_refuses_only_records() {
    outlasts_a_full_disk(FileSystem::Xfs, Stage::fill_from_outside);
}

#[test]
#[ignore = "needs root, to mount a file system"]
fn the_metadata_changes_on_a_full_disk_although_no_snapshot_fits() {
    for file_system in [FileSystem::Ext4, FileSystem::Xfs] {
        let mut stage = Stage::new(file_system, &["corelog.sync=false"]);
        stage.fill_from_outside();
        let names = Vec::from_iter((0..300).map(|number| format!("{number:0>240}")));
        for name in &names {
            stage.broker.client().create_topic(name, 1, &[]);
        }
        for restart in [Broker::crash_and_restart, Broker::restart] {
            stage.disk.fill();
            restart(&mut stage.broker);
        }
        let client = stage.broker.client();
        assert!(names.iter().all(|name| client.look_up(name).is_some()));
        stage.disk.free();
        stage.assert_resumes();
    }
}

#[test]
#[ignore = "needs root, to mount a file system"]
fn groups_form_and_read_once_a_full_disk_has_no_space_left_for_their_offsets() {
    let mut stage = Stage::new(FileSystem::Ext4, &["corelog.shards=1"]);
    let mut client = stage.broker.client();
    let (wide, group) = (
        client.create_topic("wide", 100, &[]),
        client.find_group("wordy"),
    );
    let mut commit = group.commit(&wide, &Vec::from_iter((0..100).map(|index| (index, 7))));
    for partition in &mut commit.topics[0].partitions {
        partition.committed_metadata = Some(text(&"m".repeat(4000)));
    }
    let mut outcome = || client.call(&commit).topics[0].partitions[0].error_code;
    stage.fill_from_outside();
    let mut refusals = 0;
    wait_until("offsets are refused for good", || {
        refusals = if outcome() == 0 { 0 } else { refusals + 1 };
        refusals == 30
    });
    assert_eq!(outcome(), ResponseError::CoordinatorNotAvailable.code());

    assert_eq!(stage.broker.client().committed(&group), [7; 100]);
    let consumer = subscribe(&stage.broker, "late", "kept", &["enable.auto.commit=false"]);
    assert_eq!(consume(&consumer, stage.kept.len()), stage.kept);
    stage.disk.free();
    wait_until("offsets are taken again", || outcome() == 0);
    assert!(!stage.broker.log().contains("the coordinator of"));
}

#[test]
#[ignore = "needs root, to mount a file system"]
fn a_disk_without_inodes_counts_as_full_although_no_reserve_helps() {
    let mut stage = Stage::new(FileSystem::Ext4, &["corelog.shards=1"]);
    stage.assert_resumes();
    let mut client = stage.broker.client();
    let late = client.create_topic("late", 1, &[]);
    stage.disk.use_up_inodes();
    // The journal takes this, and its folder cannot be made.
    client.append(&late, 0, Batch::of(["first"]));
    wait_until("the broker waits", || {
        stage.broker.log().contains("waiting for disk space")
    });
    assert_eq!(stage.offer(), 0);
    assert_eq!(values(&client.read_all(&late, 0)), ["first"]);

    stage.disk.free();
    stage.assert_resumes();
    stage.broker.crash_and_restart();
    stage.assert_nothing_is_lost();
}

#[test]
#[ignore = "needs root, to mount and break a file system"]
fn a_failed_write_stops_the_broker_with_its_cause_and_loses_nothing_acknowledged() {
    for file_system in [FileSystem::Ext4, FileSystem::Xfs] {
        let mut stage = Stage::new(file_system, &[]);
        stage.assert_resumes();
        let mut client = stage.broker.client();
        let topic = client.create_topic("last", 1, &[]);
        client.append(&topic, 0, Batch::of(["acknowledged"]));
        stage.disk.shut_down();
        let answer = client.try_call(&topic.produce([(0, Batch::of(["never"]))]));
        assert!(answer.is_err(), "{answer:?}");
        let log = stage.broker.wait_for_failure();
        assert!(
            log.contains("the disk failed") && log.contains("Input/output error"),
            "{log}"
        );

        stage.disk.remount();
        stage.broker.launch();
        stage.assert_nothing_is_lost();
        assert_eq!(
            values(&stage.broker.client().read_all(&topic, 0)),
            ["acknowledged"]
        );
    }
}

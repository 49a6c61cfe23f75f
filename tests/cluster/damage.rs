//! Replicas whose files are damaged mend themselves from each other, and drop no good copy.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use kafka_protocol::ResponseError;

use crate::fixture::batch::values;
use crate::fixture::cluster::{NO_LEADER, NodeId, Role};
use crate::fixture::damage::{
    BASE_OFFSET, BODY, LEADER_EPOCH, LENGTH, edit, flip_field, flip_text, numbered,
};
use crate::fixture::requests::batches;
use crate::fixture::{Batch, Cluster, Record, Topic, eventually, wait_until};

const RECORDS: i64 = 20;

/// Brokers 1 and 2 hold a partition, which 1 leads. The controller stands apart.
struct Stage {
    cluster: Cluster,
    topic: Topic,
}

impl Stage {
    fn empty(topic_settings: &[&str]) -> Self {
        let settings = [
            "corelog.shards=1",
            "log.cleaner.backoff.ms=20",
            "offsets.topic.replication.factor=2",
        ];
        let roles = [Role::Broker, Role::Broker, Role::Controller];
        let cluster = Cluster::prepare(&roles, &settings).launched();
        let topic = cluster.create_assigned("events", &[&[1, 2]], topic_settings);
        Self { cluster, topic }
    }

    fn new(topic_settings: &[&str]) -> Self {
        let stage = Self::empty(topic_settings);
        stage.cluster[1]
            .client()
            .append_numbered(&stage.topic, 0..RECORDS);
        stage
    }

    /// Both brokers are stopped, and only broker 1 has the record at [`RECORDS`].
    fn with_unshared_record() -> Self {
        let mut stage = Self::new(&["min.insync.replicas=2"]);
        stage.cluster.stop(2);
        let unshared = stage.topic.produce([(0, Batch::of(["unshared"]))]);
        stage.cluster[1].client().call(&unshared.with_acks(1));
        stage.cluster.stop(1);
        stage
    }

    fn segment(&self, broker: NodeId) -> PathBuf {
        self.cluster[broker].first_segment(&self.topic)
    }

    /// Broker 1 stops last, and so leads again.
    fn stop_both(&mut self) {
        self.cluster.stop(2);
        self.cluster.stop(1);
    }

    /// What a consumer gets that tries again when it is told to.
    fn consume(&self, end: i64) -> Vec<String> {
        let (mut read, mut offset) = (Vec::new(), 0);
        wait_until("every record is served", || {
            let answer = self
                .cluster
                .leader_client(&self.topic, 0)
                .fetch(&self.topic, 0, offset);
            match ResponseError::try_from_code(answer.error_code) {
                Some(error) => {
                    assert!(error.is_retriable() && error != ResponseError::CorruptMessage)
                }
                None => read.extend(batches(&answer)),
            }
            offset = read.last().map_or(0, Batch::next_offset);
            offset >= end
        });
        values(&read)
    }

    /// Each replica serves every record when it leads, and has sound files.
    #[track_caller]
    fn assert_both_serve(&mut self, expected: &[String]) {
        let end = self
            .cluster
            .leader_client(&self.topic, 0)
            .end_offset(&self.topic, 0);
        for broker in [1, 2] {
            self.cluster.elect(&self.topic, 0, broker);
            assert_eq!(
                self.consume(end.max(RECORDS)),
                expected,
                "from broker {broker}"
            );
        }
        for broker in [1, 2] {
            self.cluster.stop(broker);
            self.cluster[broker].assert_verifies();
        }
    }

    fn wait_for_line(&self, broker: NodeId, text: &str) {
        wait_until(text, || self.cluster[broker].log().contains(text));
    }
}

fn all() -> Vec<String> {
    (0..RECORDS).map(numbered).collect()
}

/// What NATS lost, as Jepsen showed: a damaged replica came to lead.
#[test]
fn replicas_that_are_damaged_at_different_offsets_mend_each_other() {
    let mut stage = Stage::new(&[]);
    stage.stop_both();
    let sound = fs::read(stage.segment(1)).unwrap();
    for (offset, field) in [(2, BODY), (10, BASE_OFFSET), (18, LEADER_EPOCH)] {
        flip_field(&stage.segment(1), offset, field);
    }
    for (offset, field) in [(4, LENGTH), (14, BODY)] {
        flip_field(&stage.segment(2), offset, field);
    }
    let spared = stage.cluster[2].log_tool("repair --execute", &stage.cluster[2].data());
    assert!(
        spared.printed.contains("unless you add --replicated"),
        "{}",
        spared.printed
    );

    stage.cluster.launch(&[1, 2]);
    stage.assert_both_serve(&all());
    assert!(
        [1, 2]
            .iter()
            .all(|&it| fs::read(stage.segment(it)).unwrap() == sound)
    );
}

#[test]
fn a_short_or_missing_segment_is_fetched_before_anyone_reads_it() {
    let mut stage = Stage::new(&[]);
    let injuries: [fn(PathBuf); 3] = [
        |path| edit(&path, |bytes| bytes.truncate(bytes.len() / 2 + 9)),
        |path| fs::remove_file(path).unwrap(),
        |path| fs::remove_dir_all(path.parent().unwrap()).unwrap(),
    ];
    for injure in injuries {
        stage.cluster.stop(2);
        let sound = fs::read(stage.segment(2)).unwrap();
        injure(stage.segment(2));
        stage.cluster.launch(&[2]);
        wait_until("the segment is back", || {
            fs::read(stage.segment(2)).is_ok_and(|it| it == sound)
        });
    }
    stage.assert_both_serve(&all());
}

#[test]
fn the_only_good_copy_is_waited_for_and_taken_from_a_replica_that_is_out_of_sync() {
    let mut stage = Stage::new(&[]);
    stage.cluster.stop(2);
    stage.cluster[1]
        .client()
        .append_numbered(&stage.topic, RECORDS..RECORDS + 2);
    stage.cluster.stop(1);
    // Behind this, broker 2 cannot catch up.
    flip_field(&stage.segment(1), RECORDS, BODY);
    flip_field(&stage.segment(1), 2, BODY);
    stage.cluster.launch(&[1]);
    stage
        .cluster
        .leader_client(&stage.topic, 0)
        .fetch(&stage.topic, 0, 2);
    stage.wait_for_line(1, "no other replica is running");

    stage.cluster.launch(&[2]);
    assert_eq!(stage.consume(RECORDS), all());
    stage.wait_for_line(1, "mended offsets 2 to 3");
    assert_eq!(stage.cluster.state(&stage.topic, 0).in_sync, [1]);

    stage.cluster.stop(1);
    let repaired =
        stage.cluster[1].log_tool("repair --execute --replicated", &stage.cluster[1].data());
    assert!(
        repaired.printed.contains("offsets 20 to 21"),
        "{}",
        repaired.printed
    );
    stage.cluster.launch(&[1]);
    stage.assert_both_serve(&all());
}

#[test]
fn a_follower_that_meets_damage_as_it_truncates_gets_back_in_sync() {
    // The one is in what stays, and the other in what the leader never had.
    for offset in [RECORDS - 2, RECORDS] {
        let mut stage = Stage::with_unshared_record();
        flip_field(&stage.segment(1), offset, LENGTH);
        stage.cluster.launch(&[2]);
        assert_eq!(stage.cluster.leader(&stage.topic, 0), 2);
        stage.cluster.launch(&[1]);
        stage.assert_both_serve(&all());
    }
}

#[test]
fn a_leader_hands_over_if_its_damaged_end_is_on_no_other_replica() {
    let mut stage = Stage::with_unshared_record();
    flip_field(&stage.segment(1), RECORDS, BODY);
    stage.cluster.launch(&[1]);
    assert_eq!(stage.cluster.leader(&stage.topic, 0), 1);
    stage.cluster.launch(&[2]);
    stage.assert_both_serve(&all());
}

#[test]
fn a_leader_whose_cleaner_meets_damage_fetches_a_compacted_log_again() {
    let settings = [
        "cleanup.policy=compact",
        "segment.bytes=1048576",
        "min.cleanable.dirty.ratio=0",
    ];
    let mut stage = Stage::empty(&settings);
    stage.cluster[1].set("log.cleaner.enable=false");
    stage.cluster.restart(1);
    let padding = "x".repeat(400_000);
    for (number, key) in ["same", "same", "same", "other", "last"].iter().enumerate() {
        let record = Record::new(format!("value-{number}{padding}")).keyed(key);
        (stage.cluster.leader_client(&stage.topic, 0)).append(
            &stage.topic,
            0,
            Batch::new([record]),
        );
    }
    wait_until("broker 2 has compacted", || {
        stage.cluster.replica(2, &stage.topic, 0).len() == 3
    });
    stage.cluster.elect(&stage.topic, 0, 1);
    stage.cluster.stop(1);
    flip_text(&stage.segment(1), "value-1");
    stage.cluster[1].set("log.cleaner.enable=true");
    stage.cluster.launch(&[1]);

    stage.wait_for_line(1, "fetching the log again");
    let replica = stage.cluster.identical_replicas(&stage.topic, 0);
    assert_eq!(
        Vec::from_iter(replica.iter().map(|it| it.base_offset)),
        [2, 3, 4]
    );
}

#[test]
fn a_coordinator_whose_log_is_damaged_loads_it_once_it_is_mended() {
    let mut stage = Stage::new(&[]);
    let coordinator = stage.cluster.group_coordinator("readers");
    let mut client = stage.cluster[coordinator].client();
    let group = client.find_group("readers");
    client.call(&group.commit(&stage.topic, &[(0, 7)]));
    stage.stop_both();
    let mut folders = (0..4).map(|index| {
        stage.cluster[1]
            .data()
            .join(format!("__consumer_offsets-{index}"))
    });
    let folder = folders.find(|it| it.exists()).unwrap();
    flip_text(&folder.join("00000000000000000000.log"), "readers");

    stage.cluster.launch(&[1]);
    stage.wait_for_line(1, "no other replica is running");
    stage.cluster.launch(&[2]);
    let mut client = stage.cluster[1].client();
    eventually("the group is loaded", || {
        (client.call(&group.fetch(&client, None)).groups[0].error_code == 0).then_some(())
    });
    assert_eq!(client.committed(&group), [7]);
}

impl Stage {
    /// Kills a broker, and damages the batch at `offset` in its journal, which alone has it.
    fn damage_journal(&mut self, broker: NodeId, offset: i64) {
        self.cluster.kill(broker);
        let journal = self.cluster[broker].lose_unsynced_segment(&self.topic);
        flip_text(&journal, &numbered(offset));
    }
}

#[test]
fn a_broker_with_a_damaged_journal_is_no_candidate_until_it_has_fetched_again() {
    let mut stage = Stage::new(&["min.insync.replicas=2"]);
    stage.damage_journal(1, 4);
    stage.cluster.stop(2);
    stage.cluster.launch(&[1]);
    assert_eq!(stage.cluster.state(&stage.topic, 0).leader, NO_LEADER);
    // What it must fetch again outlasts another crash.
    stage.cluster.crash_and_restart(1);
    assert_eq!(stage.cluster.state(&stage.topic, 0).leader, NO_LEADER);
    stage.cluster.launch(&[2]);
    stage.assert_both_serve(&all());
}

#[test]
fn a_replica_that_cannot_read_for_a_while_is_not_emptied_to_fetch_again() {
    let mut stage = Stage::new(&["min.insync.replicas=2"]);
    stage.damage_journal(1, RECORDS - 4);
    stage.cluster.stop(2);
    stage.cluster.launch(&[1]);
    stage.cluster.stop(1);
    let (segment, aside) = (stage.segment(1), stage.cluster[1].scratch("aside"));
    fs::rename(&segment, &aside).unwrap();
    // A link to itself cannot be opened, and yet is not missing.
    symlink(&segment, &segment).unwrap();

    stage.cluster.launch(&[1, 2]);
    stage.wait_for_line(1, "events-0 again, and keeps trying");
    assert!(segment.is_symlink());
    fs::rename(aside, segment).unwrap();
    stage.assert_both_serve(&all());
}

#[test]
fn the_last_whole_replica_drops_nothing_from_its_journal_unasked() {
    let mut stage = Stage::new(&[]);
    stage.cluster.stop(2);
    stage.cluster[1]
        .client()
        .append_numbered(&stage.topic, RECORDS..RECORDS + 4);
    stage.damage_journal(1, RECORDS);
    let refusal = stage.cluster[1].refusal();
    assert!(
        refusal.contains("no other replica of events-0 is in sync"),
        "{refusal}"
    );

    stage.cluster[1].repair();
    stage.cluster.launch(&[1, 2]);
    let kept = (0..RECORDS).chain(RECORDS + 2..RECORDS + 4);
    stage.assert_both_serve(&Vec::from_iter(kept.map(numbered)));
}

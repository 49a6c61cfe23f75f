//! The ways in which Kafka and its clones have lost or repeated records, each staged step by step.
//!
//! The controller stands apart, so that any broker can fail and all its requests cross the
//! network. Unless a test says otherwise no timeout runs out: only a kill or a stop fences.

mod absence;
mod deposed;
mod divergence;
mod in_sync;

use std::path::Path;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use kafka_protocol::messages::{FetchRequest, ProduceRequest, ProduceResponse};

use crate::fixture::batch::values;
use crate::fixture::cluster::{NodeId, Role, Trap};
use crate::fixture::{Batch, Cluster, Topic};

/// How long something that must not happen is given to happen.
const A_WHILE: Duration = Duration::from_millis(500);
const TWO_IN_SYNC: &str = "min.insync.replicas=2";

/// A cluster with one partition, whose first replica leads.
struct Stage {
    cluster: Cluster,
    topic: Topic,
}

impl Stage {
    /// Runs these brokers, and has each store the record "first".
    fn new(replicas: &[NodeId], settings: &[&str]) -> Self {
        let patient = ["broker.session.timeout.ms=60000"];
        let settings = [&patient, settings].concat();
        let mut cluster = Cluster::prepare_with_network(&Role::APART, &settings);
        cluster.launch(&[&cluster.controllers(), replicas].concat());
        let topic = cluster.create_assigned("events", &[replicas], &[]);
        let stage = Self { cluster, topic };
        stage.append("first");
        stage
    }

    /// Has the leader acknowledge a value with `acks=all`.
    #[track_caller]
    fn append(&self, value: &str) -> i64 {
        let mut leader = self.cluster.leader_client(&self.topic, 0);
        leader.append(&self.topic, 0, Batch::of([value]))
    }

    /// The same with `acks=1`.
    #[track_caller]
    fn append_to_leader(&self, value: &str) {
        let mut leader = self.cluster.leader_client(&self.topic, 0);
        let answer = leader.call(&self.produce(value).with_acks(1));
        assert_eq!(outcome(answer).0, 0);
    }

    fn produce(&self, value: &str) -> ProduceRequest {
        self.topic.produce([(0, Batch::of([value]))])
    }

    /// What a consumer gets from a broker.
    #[track_caller]
    fn read(&self, broker: NodeId) -> Vec<String> {
        values(&self.cluster[broker].client().read_all(&self.topic, 0))
    }

    /// What the replicas hold, once they all hold the same.
    #[track_caller]
    fn settled(&self) -> Vec<String> {
        values(&self.cluster.identical_replicas(&self.topic, 0))
    }

    #[track_caller]
    fn leader(&self) -> NodeId {
        self.cluster.leader(&self.topic, 0)
    }

    #[track_caller]
    fn elect(&self, leader: NodeId) {
        self.cluster.elect(&self.topic, 0, leader);
    }

    #[track_caller]
    fn wait_for_in_sync(&self, in_sync: &[NodeId]) {
        self.cluster.wait_for_in_sync(&self.topic, 0, in_sync);
    }

    /// Kills a broker, and waits until the controller has drawn the consequences.
    fn kill(&mut self, broker: NodeId) {
        self.cluster.kill(broker);
        if !self.cluster.healthy_brokers().is_empty() {
            self.cluster.wait_until_fenced(broker);
        }
    }

    /// Keeps from a follower all that it fetches.
    fn starve(&self, follower: NodeId) -> Trap {
        self.cluster.network().hold(move |message| {
            let reply = message.reply::<FetchRequest>();
            message.is_reply_to(follower) && reply.is_some_and(|reply| !reply.responses.is_empty())
        })
    }

    /// Catches the fetches with which a follower says that its log ends at this offset.
    fn watch_for_end(&self, follower: NodeId, end: i64) -> Trap {
        self.cluster.network().tap(move |message| {
            let topics = message
                .request::<FetchRequest>()
                .into_iter()
                .flat_map(|it| it.topics);
            let mut partitions = topics.flat_map(|topic| topic.partitions);
            message.is_request_from(follower) && partitions.any(|it| it.fetch_offset == end)
        })
    }
}

/// The error and the offset that a produce to one partition got.
fn outcome(answer: ProduceResponse) -> (i16, i64) {
    let answer = &answer.responses[0].partition_responses[0];
    (answer.error_code, answer.base_offset)
}

/// Repeats assertions for [`A_WHILE`].
fn throughout_a_while(check: impl Fn()) {
    let end = Instant::now() + A_WHILE;
    while Instant::now() < end {
        check();
        sleep(A_WHILE / 20);
    }
}

fn copy_folder(from: &Path, to: &Path) {
    let status = Command::new("cp")
        .arg("--archive")
        .args([from, to])
        .status();
    assert!(status.unwrap().success());
}

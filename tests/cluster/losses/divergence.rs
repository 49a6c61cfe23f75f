//! Replicas whose logs have parted find where, cut no more than that, and end identical.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::FetchRequest;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{Message as _, Offset, TopicPartitionList};

use super::{A_WHILE, Stage, TWO_IN_SYNC, outcome};
use crate::fixture::batch::MAGIC_POSITION;
use crate::fixture::cluster::{Message, NodeId, Trap};
use crate::fixture::requests::LATEST;
use crate::fixture::{Batch, wait_until};
use crate::librdkafka::config;

impl Stage {
    /// Keeps from a follower that the high watermark has reached this offset.
    pub(super) fn hide_high_watermark(&self, follower: NodeId, offset: i64) -> Trap {
        self.cluster.network().hold(move |message| {
            let topics = message
                .reply::<FetchRequest>()
                .into_iter()
                .flat_map(|it| it.responses);
            let mut partitions = topics.flat_map(|topic| topic.partitions);
            message.is_reply_to(follower) && partitions.any(|it| it.high_watermark >= offset)
        })
    }
}

/// KIP-101.
#[test]
fn a_restarted_follower_keeps_what_lies_above_its_stale_high_watermark() {
    let mut stage = Stage::new(&[1, 2], &[TWO_IN_SYNC]);
    let hidden = stage.hide_high_watermark(2, 2);
    stage.append("acknowledged");
    stage.cluster.network().cut(1, 2);
    stage.cluster.crash_and_restart(2);
    stage.kill(1);
    assert_eq!(stage.leader(), 2);

    drop(hidden);
    stage.cluster.network().heal();
    stage.cluster.launch(&[1]);
    assert_eq!(stage.settled(), ["first", "acknowledged"]);
}

/// KIP-101.
#[test]
fn after_both_crash_the_longer_log_yields_to_the_shorter_that_leads() {
    let mut stage = Stage::new(&[1, 2], &[TWO_IN_SYNC]);
    let starved = stage.starve(2);
    stage.append_to_leader("only on the longer");
    stage.append_to_leader("and this too");
    stage.kill(2);
    stage.kill(1);
    drop(starved);

    stage.cluster.launch(&[2]);
    stage.append_to_leader("in its place");
    stage.cluster.launch(&[1]);
    assert_eq!(stage.settled(), ["first", "in its place"]);
}

/// KIP-279: the follower has to ask more than once.
#[test]
fn leaders_that_took_turns_unseen_by_each_other_converge() {
    let mut stage = Stage::new(&[1, 2], &[TWO_IN_SYNC]);
    stage.kill(2);
    for (turn, (leader, next)) in [(1, 2), (2, 1), (1, 2), (2, 1), (1, 2)].iter().enumerate() {
        stage.append_to_leader(&format!("turn {turn}"));
        stage.kill(*leader);
        stage.cluster.launch(&[*next]);
    }
    assert_eq!(stage.leader(), 2);
    stage.cluster.launch(&[1]);
    assert_eq!(stage.settled(), ["first", "turn 1", "turn 3"]);
}

/// KAFKA-7164. Nothing is written in the epoch between.
#[test]
fn a_follower_that_missed_an_epoch_truncates_although_its_leader_is_the_same() {
    let stage = Stage::new(&[1, 2, 3], &[]);
    let (starved, copied) = (stage.starve(2), stage.watch_for_end(3, 2));
    stage.append_to_leader("never committed");
    copied.wait_for_catch();
    stage.cluster.network().isolate(3);

    let truncated = stage.watch_for_end(1, 1);
    stage.elect(2);
    truncated.wait_for_catch();
    drop(starved);
    stage.elect(1);
    stage.append_to_leader("in its place");

    stage.cluster.network().heal();
    assert_eq!(stage.settled(), ["first", "in its place"]);
}

/// KIP-320.
#[test]
fn a_reader_with_another_leader_epoch_is_told_which_of_the_two_is_behind() {
    let stage = Stage::new(&[1, 2], &[]);
    stage.elect(2);
    stage.append("second");
    let (topic, mut leader) = (&stage.topic, stage.cluster[2].client());
    let epoch = stage.cluster.state(topic, 0).leader_epoch;
    for (claimed, error) in [
        (epoch - 1, ResponseError::FencedLeaderEpoch.code()),
        (epoch, 0),
        (epoch + 1, ResponseError::UnknownLeaderEpoch.code()),
    ] {
        let (mut fetch, mut list) = (topic.fetch([(0, 0)]), topic.list_offsets([(0, LATEST)]));
        fetch.topics[0].partitions[0].current_leader_epoch = claimed;
        list.topics[0].partitions[0].current_leader_epoch = claimed;
        let errors = [
            leader.call(&fetch).responses[0].partitions[0].error_code,
            leader.call(&list).topics[0].partitions[0].error_code,
            leader.call(&topic.epoch_end(0, 0, claimed)).topics[0].partitions[0].error_code,
        ];
        assert_eq!(errors, [error; 3], "claiming epoch {claimed} of {epoch}");
    }
}

/// KIP-320.
#[test]
fn a_consumer_without_a_reset_policy_notices_what_an_unclean_election_took() {
    let mut stage = Stage::new(&[1, 2], &["unclean.leader.election.enable=true"]);
    stage.kill(2);
    stage.append("read, and then lost");
    let settings = [
        "group.id=careful",
        "auto.offset.reset=error",
        "enable.auto.commit=false",
        "reconnect.backoff.max.ms=100",
        "topic.metadata.refresh.interval.ms=200",
    ];
    let consumer: BaseConsumer = config(&stage.cluster, &settings).create().unwrap();
    let mut start = TopicPartitionList::new();
    start
        .add_partition_offset("events", 0, Offset::Offset(0))
        .unwrap();
    consumer.assign(&start).unwrap();
    // Its errors so far are about the brokers that are down.
    wait_until(
        "the consumer has read to the end",
        || matches!(consumer.poll(A_WHILE), Some(Ok(record)) if record.offset() == 1),
    );

    stage.kill(1);
    stage.cluster.launch(&[2]);
    stage.append("in its place");
    stage.append("where the consumer would go on");
    wait_until("the consumer reports the truncation", || {
        consumer.poll(A_WHILE).is_some_and(|polled| {
            let error = polled.expect_err("the consumer read on").to_string();
            error.contains("LogTruncation") || error.contains("AutoOffsetReset")
        })
    });
}

#[test]
fn records_that_arrive_from_a_leader_who_has_truncated_them_are_not_appended() {
    let stage = Stage::new(&[1, 2, 3], &[]);
    let late = stage
        .cluster
        .network()
        .hold(|message| position_of("withdrawn", message).is_some());
    stage.append_to_leader("withdrawn");
    wait_until("both followers' reads are on their way", || {
        late.caught() >= 2
    });
    stage.elect(2);
    stage.append_to_leader("in its place");
    drop(late);
    stage.append("last");
    assert_eq!(stage.settled(), ["first", "in its place", "last"]);
}

/// Where the batch of this one value starts in the reply to a fetch.
fn position_of(value: &str, message: &Message) -> Option<usize> {
    let checked = &Batch::of([value]).encode()[MAGIC_POSITION..];
    let position = message
        .contents
        .windows(checked.len())
        .position(|bytes| bytes == checked);
    Some(position? - MAGIC_POSITION)
}

#[test]
fn a_follower_appends_no_batch_that_was_damaged_on_its_way() {
    let stage = Stage::new(&[1, 2], &[TWO_IN_SYNC]);
    // The checksum covers the timestamp, but not the leader epoch.
    for (field, byte) in [("timestamp", 30), ("leader epoch", 13)] {
        let damage = stage.cluster.network().tap(move |message| {
            let start = position_of(field, message);
            start
                .inspect(|start| message.contents[start + byte] ^= 1)
                .is_some()
        });
        let mut leader = stage.cluster[1].client();
        let pending = leader.send(&stage.produce(field));
        damage.wait_for_catch();
        assert!(leader.is_silent_for(A_WHILE), "a wrong {field} was taken");
        drop(damage);
        assert_eq!(outcome(leader.receive(pending)).0, 0);
    }
    assert_eq!(stage.settled(), ["first", "timestamp", "leader epoch"]);
}

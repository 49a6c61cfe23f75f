//! Only a replica that has every committed record is in sync or leads, and only what all of those
//! have is committed.

use std::fs;
use std::path::Path;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::ApiKey;

use super::{A_WHILE, Stage, TWO_IN_SYNC, copy_folder, outcome, throughout_a_while};
use crate::fixture::cluster::{Message, NO_LEADER, Trap};
use crate::fixture::eventually;
use crate::fixture::requests::LATEST;

const SHORT_LAG: &str = "replica.lag.time.max.ms=2000";

/// A greeting with the same purpose comes before each request to the controller.
const GREETING_SIZE_MAX: usize = 120;

fn alters_in_sync(message: &Message) -> bool {
    message.call.purpose == "AlterInSync" && message.call.request_size > GREETING_SIZE_MAX
}

impl Stage {
    fn delay_in_sync_changes(&self) -> Trap {
        (self.cluster.network()).hold(|message| alters_in_sync(message) && !message.is_reply)
    }

    /// Commits offset 1 and elects broker 2, which does not learn of that until the trap ends.
    fn elect_with_stale_high_watermark(&self) -> Trap {
        let _hidden = self.hide_high_watermark(2, 2);
        self.append("committed");
        let silenced = (self.cluster.network())
            .hold(|message| message.is_request_from(1) && message.call.callee == 2);
        self.elect(2);
        silenced
    }

    #[track_caller]
    fn assert_stays_leaderless(&self) {
        throughout_a_while(|| assert_eq!(self.cluster.state(&self.topic, 0).leader, NO_LEADER));
    }
}

#[test]
fn reaching_a_new_leader_s_stale_high_watermark_does_not_make_a_follower_in_sync() {
    let mut stage = Stage::new(&[1, 2, 3], &[]);
    stage.kill(3);
    let _silenced = stage.elect_with_stale_high_watermark();
    let (starved, asked) = (stage.starve(3), stage.watch_for_end(3, 1));
    stage.cluster.launch(&[3]);
    asked.wait_for_catch();
    starved.wait_for_catch();
    throughout_a_while(|| assert_eq!(stage.cluster.state(&stage.topic, 0).in_sync, [1, 2]));
    drop(starved);
    stage.wait_for_in_sync(&[1, 2, 3]);
}

/// KIP-207.
#[test]
fn a_new_leader_tells_no_end_offset_until_it_knows_that_it_is_no_lower() {
    let stage = Stage::new(&[1, 2], &[]);
    let silenced = stage.elect_with_stale_high_watermark();
    let mut leader = stage.cluster[2].client();
    for (version, error) in [
        (4, ResponseError::LeaderNotAvailable),
        (5, ResponseError::OffsetNotAvailable),
    ] {
        leader.pin(ApiKey::ListOffsets, version);
        let end = leader.list_offset(&stage.topic, 0, LATEST);
        assert_eq!((end.error_code, end.offset), (error.code(), -1));
    }
    drop(silenced);
    let told = || Some(leader.end_offset(&stage.topic, 0)).filter(|&end| end != -1);
    assert_eq!(eventually("the end is told", told), 2);
}

/// KIP-903.
#[test]
fn a_late_request_does_not_put_a_follower_in_sync_that_was_wiped_meanwhile() {
    let mut stage = Stage::new(&[1, 2], &[]);
    stage.kill(2);
    let delayed = stage.delay_in_sync_changes();
    stage.cluster.launch(&[2]);
    delayed.wait_for_catch();
    stage.kill(2);
    stage.cluster.wipe(2);
    let starved = stage.starve(2);
    stage.cluster.launch(&[2]);

    let answered = (stage.cluster.network()).tap(|it| alters_in_sync(it) && it.is_reply);
    drop(delayed);
    answered.wait_for_catch();
    assert_eq!(stage.cluster.state(&stage.topic, 0).in_sync, [1]);
    stage.kill(1);
    stage.assert_stays_leaderless();

    drop(starved);
    stage.cluster.launch(&[1]);
    assert_eq!(stage.settled(), ["first"]);
}

/// KIP-966. `damage` is given broker 1's folder, and a copy from before the last committed write.
fn last_in_sync_replica_returns_first(damage: impl Fn(&Path, &Path)) {
    let mut stage = Stage::new(&[1, 2, 3], &[TWO_IN_SYNC, "corelog.sync=false"]);
    let (data, earlier) = (stage.cluster[1].data(), stage.cluster[1].scratch("earlier"));
    stage.cluster.pause(1);
    copy_folder(&data, &earlier);
    stage.cluster.resume(1);
    stage.append("committed");
    for follower in [3, 2] {
        stage.cluster.stop(follower);
    }
    stage.wait_for_in_sync(&[1]);
    stage.append_to_leader("on one replica");
    throughout_a_while(|| assert_eq!(stage.read(1), ["first", "committed"]));

    stage.kill(1);
    damage(&data, &earlier);
    stage.cluster.launch(&[1]);
    stage.assert_stays_leaderless();
    stage.cluster.launch(&[2, 3]);
    assert_eq!(stage.settled(), ["first", "committed"]);
}

#[test]
fn the_last_in_sync_replica_does_not_lead_after_losing_its_unsynced_writes() {
    last_in_sync_replica_returns_first(|data, earlier| {
        fs::remove_dir_all(data).unwrap();
        fs::rename(earlier, data).unwrap();
    });
}

#[test]
fn the_last_in_sync_replica_does_not_lead_after_losing_its_disk() {
    last_in_sync_replica_returns_first(|data, _| fs::remove_dir_all(data).unwrap());
}

#[test]
fn a_follower_counts_for_as_long_as_the_controller_may_take_it_to_be_in_sync() {
    let stage = Stage::new(&[1, 2], &[SHORT_LAG]);
    let mut leader = stage.cluster[1].client();
    let mut assert_waits_for = |delayed: Trap, value| {
        let (before, pending) = (stage.read(1), leader.send(&stage.produce(value)));
        delayed.wait_for_catch();
        assert!(leader.is_silent_for(A_WHILE), "{value}");
        assert_eq!(stage.read(1), before);
        drop(delayed);
        assert_eq!(outcome(leader.receive(pending)).0, 0);
    };

    let delayed = stage.delay_in_sync_changes();
    let starved = stage.starve(2);
    assert_waits_for(delayed, "while it leaves");
    stage.wait_for_in_sync(&[1]);

    let delayed = stage.delay_in_sync_changes();
    drop(starved);
    delayed.wait_for_catch();
    let _starved = stage.starve(2);
    assert_waits_for(delayed, "while it joins");
}

/// What Kafka 0.8 lost, as Jepsen showed.
#[test]
fn a_leader_that_is_alone_in_sync_acknowledges_nothing_that_its_successor_would_lack() {
    let mut stage = Stage::new(&[1, 2, 3], &[TWO_IN_SYNC, SHORT_LAG]);
    let starved = [2, 3].map(|follower| stage.starve(follower));
    let mut leader = stage.cluster[1].client();
    for (value, error) in [
        ("as they leave", ResponseError::NotEnoughReplicasAfterAppend),
        ("once they have left", ResponseError::NotEnoughReplicas),
    ] {
        let answer = leader.call(&stage.produce(value));
        assert_eq!(outcome(answer), (error.code(), -1));
    }
    assert_eq!(stage.read(1), ["first"]);

    stage.kill(1);
    stage.append_to_leader("in their place");
    drop(starved);
    stage.cluster.launch(&[1]);
    assert_eq!(stage.settled(), ["first", "in their place"]);
}

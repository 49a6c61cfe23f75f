//! The known ways in which replication loses records, each brought about step by step.
//!
//! The checker watches every step, and each script ends by requiring a full recovery.

use futures::FutureExt;

use super::broker::Broker;
use super::network::{CONTROLLER, Message};
use super::{BROKERS, EVENTS, LAG_MAX, SESSION_TIMEOUT, Setup, TICK, World, ledger};
use crate::model::{LeaderEpoch, NodeId, Offset};
use crate::replication::Ends;

const USUAL: Setup = Setup {
    seed: 0,
    replicas: &[1, 2, 3],
    in_sync_min: 2,
    sync: true,
    topics: &[(EVENTS, &[])],
};

const UNSYNCED: Setup = Setup {
    sync: false,
    ..USUAL
};

const PAIR: Setup = Setup {
    replicas: &[1, 2],
    in_sync_min: 1,
    ..USUAL
};

impl Broker {
    fn ends(&self) -> Ends {
        let replica = self.replica(EVENTS).unwrap();
        Ends {
            high_watermark: replica.high_watermark(),
            synced: replica.log().synced_offset(),
            end: replica.log().end_offset(),
        }
    }

    fn is_synced(&self) -> bool {
        let replica = self.replica(EVENTS).unwrap();
        let synced = replica.store().committed(replica.log());
        synced.now_or_never().is_some()
    }

    fn latest_offset(&self) -> Option<(LeaderEpoch, Offset)> {
        ledger::latest_offset(&self.replica(EVENTS).unwrap())
    }
}

impl World {
    fn leader(&self) -> Option<i32> {
        self.partition(EVENTS).leader.map(|leader| leader.0)
    }

    fn is_in_sync(&self, id: i32) -> bool {
        self.partition(EVENTS).in_sync.contains(&NodeId(id))
    }

    /// Broker 3 caught up and was cut off again. The request to take it back in is held up.
    fn with_late_proposal(setup: &Setup) -> Self {
        let mut world = Self::new(setup);
        world.leave_behind(1, 3);
        world.network().heal();
        world.network().hold = |letter| match &letter.message {
            Message::AlterInSync(request) => request.changes[0].in_sync.len() == 3,
            _ => false,
        };
        world.run_until("it is proposed", |world| world.network().is_holding());
        world.network().cut_from_brokers(3);
        world
    }

    #[track_caller]
    fn wait_for_leader(&mut self, id: i32) {
        self.run_until("the broker leads", |world| {
            world.leader() == Some(id) && world.broker(id).knows(world.quorum.image())
        });
    }

    #[track_caller]
    fn elect(&mut self, id: i32) {
        self.prefer(EVENTS, id);
        self.wait_for_leader(id);
    }

    /// A write that the leader syncs, but that stays unacknowledged.
    #[track_caller]
    fn strand(&mut self, id: i32) -> u64 {
        let value = self.write(id).unwrap();
        self.run_until("it is synced", |world| world.broker(id).is_synced());
        value
    }

    /// An acknowledged write, of which `follower` has the record but not the high watermark.
    #[track_caller]
    fn commit_unbeknown_to(&mut self, leader: i32, follower: i32) -> u64 {
        let value = self.write(leader).unwrap();
        self.run_until("it is copied", |world| world.holds(follower, value));
        self.network().cut_one_way(leader, follower);
        self.run_until("it is acknowledged", |it| {
            it.checker().was_acknowledged(value)
        });
        let ends = self.broker(follower).ends();
        assert!(ends.high_watermark < ends.end);
        value
    }

    /// Cuts a follower off from the other brokers, and writes until it is out of sync.
    #[track_caller]
    fn leave_behind(&mut self, leader: i32, follower: i32) {
        self.network().cut_from_brokers(follower);
        self.commit(leader);
        assert!(!self.is_in_sync(follower));
    }

    fn holds(&self, id: i32, value: u64) -> bool {
        let (epoch, offset) = self.checker().place_of(value);
        let replica = self.broker(id).replica(EVENTS);
        replica.is_some_and(|it| ledger::reaches(it.log(), epoch, offset))
            && self.broker(id).is_synced()
    }
}

#[test]
fn a_follower_that_restarts_with_a_stale_high_watermark_keeps_its_records_and_leads() {
    let mut world = World::new(&PAIR);
    let value = world.commit_unbeknown_to(1, 2);
    world.cut_power(2);
    world.start(&[2]);
    world.run_until("it is back", |world| world.is_active(2));
    world.cut_power(1);
    world.wait_for_leader(2);
    world.recover();
    assert!(world.holds(1, value));
}

#[test]
fn when_both_fail_and_the_shorter_log_leads_the_longer_one_drops_its_surplus() {
    let mut world = World::new(&PAIR);
    world.network().cut(1, 2);
    let surplus = world.strand(1);
    world.cut_power(1);
    world.cut_power(2);
    world.start(&[2]);
    world.wait_for_leader(2);
    world.commit(2);
    world.commit(2);
    world.recover();
    assert!(!world.holds(1, surplus));
}

#[test]
fn a_follower_drops_what_it_copied_from_a_tail_that_the_same_leader_then_lost() {
    let mut world = World::new(&PAIR);
    world.broker_mut(1).disk_stalled = true;
    let lost = world.write(1).unwrap();
    world.run_until("it is copied", |world| world.holds(2, lost));
    world.network().cut(1, 2);
    world.cut_power(2);
    world.run_until("it is fenced", |world| !world.is_in_sync(2));
    world.cut_power(1);
    world.broker_mut(1).disk_stalled = false;
    world.start(&[1]);
    world.wait_for_leader(1);
    world.commit(1);
    world.recover();
    assert!(!world.holds(2, lost));
}

#[test]
fn logs_agree_again_after_leaders_alternate_with_one_unreplicated_write_each() {
    for leaders in [&[1, 2][..], &[1, 2, 1], &[1, 2, 1, 2], &[1, 2, 1, 2, 1]] {
        let mut world = World::new(&PAIR);
        world.network().cut(1, 2);
        for &leader in leaders {
            world.elect(leader);
            world.strand(leader);
        }
        world.recover();
    }
}

#[test]
fn a_follower_that_missed_two_elections_and_finds_the_same_leader_still_truncates() {
    let mut world = World::new(&USUAL);
    world.network().cut(1, 2);
    let dropped = world.strand(1);
    world.run_until("it is copied", |world| world.holds(3, dropped));
    world.broker_mut(3).paused = true;
    world.elect(2);
    world.network().mend(1, 2);
    world.run_until("it is dropped", |world| !world.holds(1, dropped));
    world.elect(1);
    world.commit(1);
    world.recover();
    assert!(!world.holds(3, dropped));
}

#[test]
fn reaching_a_new_leaders_stale_high_watermark_does_not_bring_a_follower_into_sync() {
    let mut world = World::new(&USUAL);
    world.broker_mut(3).paused = true;
    world.run_until("it is fenced", |world| !world.is_in_sync(3));
    world.commit_unbeknown_to(1, 2);
    world.network().cut_from_brokers(1);
    world.elect(2);
    world.network().cut_one_way(2, 3);
    world.broker_mut(3).paused = false;
    world.run_for(LAG_MAX / 2);

    let (leader, follower) = (world.broker(2).ends(), world.broker(3).ends());
    assert_eq!(follower.end, leader.high_watermark);
    assert!(world.is_active(3) && !world.is_in_sync(3));
    world.recover();
}

#[test]
fn a_new_leader_tells_no_latest_offset_until_it_is_as_high_as_the_old_leaders() {
    let mut world = World::new(&PAIR);
    world.commit_unbeknown_to(1, 2);
    let (_, told) = world.broker(1).latest_offset().unwrap();
    world.elect(2);
    assert_eq!(world.broker(2).latest_offset(), None);
    world.network().heal();
    world.run_until("it tells", |it| it.broker(2).latest_offset().is_some());
    assert_eq!(world.broker(2).latest_offset().unwrap().1, told);
    world.recover();
}

#[test]
fn a_late_request_does_not_bring_a_broker_into_sync_that_has_since_lost_records() {
    for lose in [World::wipe, World::cut_power] {
        let mut world = World::with_late_proposal(&UNSYNCED);
        // The leader's withdrawal of it is held up too.
        world.network().hold = |letter| matches!(letter.message, Message::AlterInSync(_));
        lose(&mut world, 3);
        world.start(&[3]);
        world.run_until("it is back", |world| world.is_active(3));
        world.network().hold = |_| false;
        world.run_for(5 * TICK);
        assert!(!world.is_in_sync(3));
        world.recover();
    }
}

#[test]
fn a_late_request_does_not_bring_a_broker_into_sync_that_the_leader_has_given_up_on() {
    let mut world = World::with_late_proposal(&USUAL);
    world.commit(1);
    world.run_for(5 * TICK);
    world.network().hold = |_| false;
    world.run_for(5 * TICK);
    assert!(!world.is_in_sync(3));
    world.recover();
}

#[test]
fn the_last_replica_in_sync_does_not_lead_again_after_losing_its_tail() {
    let mut world = World::new(&UNSYNCED);
    world.leave_behind(1, 3);
    let value = world.commit(1);
    world.broker_mut(2).paused = true;
    let unreplicated = world.strand(1);
    world.run_until("it is fenced", |world| !world.is_in_sync(2));
    world.network().cut(1, 2);
    world.run_for(5 * TICK);
    assert!(!world.checker().was_acknowledged(unreplicated));
    assert_eq!(world.write(1), None);

    world.cut_power(1);
    world.start(&[1]);
    world.run_for(2 * SESSION_TIMEOUT);
    assert_eq!(world.leader(), None);
    world.recover();
    assert!(world.holds(1, value));
}

#[test]
fn a_leader_waits_for_a_follower_that_it_proposed_before_it_hears_the_outcome() {
    let mut world = World::new(&USUAL);
    world.leave_behind(1, 3);
    world.run_for(5 * TICK);
    world.network().heal();
    world.network().hold = |it| it.to == NodeId(1) && matches!(it.message, Message::Metadata(..));
    world.run_until("it is in sync", |world| world.is_in_sync(3));
    world.network().cut_from_brokers(3);
    let value = world.strand(1);
    world.run_for(2 * LAG_MAX);
    assert!(!world.checker().was_acknowledged(value));
    world.recover();
}

#[test]
fn a_leader_waits_for_a_lagging_follower_until_the_controller_has_removed_it() {
    let mut world = World::new(&USUAL);
    world.network().hold = |letter| matches!(letter.message, Message::AlterInSync(_));
    world.network().cut_from_brokers(3);
    let value = world.strand(1);
    world.run_for(2 * LAG_MAX);
    assert!(world.network().is_holding() && !world.checker().was_acknowledged(value));
    world.network().hold = |_| false;
    world.run_until("it is acknowledged", |it| {
        it.checker().was_acknowledged(value)
    });
    world.recover();
}

#[test]
fn a_cluster_that_lost_power_and_its_leaders_disk_comes_back_with_every_record() {
    let mut world = World::new(&Setup {
        in_sync_min: 1,
        ..USUAL
    });
    let value = world.commit(1);
    world.quorum.lose_leader();
    BROKERS.into_iter().for_each(|id| world.cut_power(id));
    world.wipe(1);
    world.start(&BROKERS);
    world.recover();
    assert!(world.holds(1, value));
}

/// Writes for a while, and then every machine loses power at once, amid writes in flight.
fn lose_power_everywhere(setup: &Setup) {
    let mut world = World::new(setup);
    let acknowledged = world.commit(1);
    for _ in 0..setup.seed {
        world.write(1);
        world.tick();
    }
    world.quorum.lose_leader();
    BROKERS.into_iter().for_each(|id| world.cut_power(id));
    world.recover();
    assert!((1..=3).all(|id| world.holds(id, acknowledged)));
}

#[test]
fn a_loss_of_power_on_all_nodes_at_once_takes_nothing_that_was_acknowledged() {
    (0..8).for_each(|seed| lose_power_everywhere(&Setup { seed, ..USUAL }));
}

/// It shows that the disks do lose what is not flushed, and that the checker notices.
#[test]
#[should_panic(expected = "committed records")]
fn without_syncing_a_loss_of_power_on_all_nodes_takes_what_was_acknowledged() {
    (0..8).for_each(|seed| lose_power_everywhere(&Setup { seed, ..UNSYNCED }));
}

#[test]
fn a_loss_of_power_on_one_node_while_another_is_paused_leaves_no_loss_or_divergence() {
    for (seed, sync) in (0..).zip([true, false].repeat(2)) {
        let mut world = World::new(&Setup {
            seed,
            sync,
            ..USUAL
        });
        world.broker_mut(3).paused = true;
        let value = world.commit(1);
        world.broker_mut(2).paused = true;
        world.cut_power(1);
        world.start(&[1]);
        world.broker_mut(3).paused = false;
        world.run_for(3 * SESSION_TIMEOUT);
        world.recover();
        assert!((1..=3).all(|id| world.holds(id, value)));
    }
}

#[test]
fn a_replica_that_is_taken_away_and_given_back_while_it_is_filled_revives_no_key() {
    let compacted = [
        "cleanup.policy=compact",
        "segment.ms=100",
        "delete.retention.ms=0",
    ];
    let mut world = World::new(&Setup {
        topics: &[(EVENTS, &compacted)],
        ..PAIR
    });
    let (key, wider) = (world.commit(1), [1, 2, 3].map(NodeId).to_vec());
    world.network().cut_one_way(1, CONTROLLER.0);
    world.reassign(EVENTS, Some(wider.clone()));
    world.run_until("it is copied", |world| world.holds(3, key));
    world.broker_mut(3).paused = true;
    world.reassign(EVENTS, None);
    world.network().heal();

    world.write_record(1, key, None).unwrap();
    for _ in 0..10 {
        world.run_for(SESSION_TIMEOUT);
        world.commit(1);
    }
    world.reassign(EVENTS, Some(wider));
    world.run_for(5 * TICK);
    world.recover();
    assert!(world.checker().tombstones_dropped() > 0);
}

#[test]
fn a_leader_that_was_filled_after_compaction_took_the_first_records_lets_no_stale_one_stay() {
    let mut world = World::without_records(&Setup {
        topics: &[(EVENTS, &["cleanup.policy=compact", "segment.ms=100"])],
        ..USUAL
    });
    world.wait_for_leader(1);
    world.network().cut_from_brokers(1);
    let stale = world.strand(1);
    world.elect(2);
    world.run_until("it is left behind", |world| !world.is_in_sync(1));
    let key = world.commit(2);
    world.elect(3);
    let replacement = world.surroundings.new_value();
    world.write_record(3, key, Some(replacement)).unwrap();
    for _ in 0..5 {
        world.run_for(SESSION_TIMEOUT);
        world.commit(3);
    }

    world.wipe(2);
    world.start(&[2]);
    world.run_until("it is filled", |it| it.is_active(2) && it.is_in_sync(2));
    world.elect(2);
    let leader = world.broker(2).replica(EVENTS).unwrap();
    assert_eq!(leader.log().epoch_at(Offset(0)), None);
    world.recover();
    assert!(!world.holds(1, stale));
}

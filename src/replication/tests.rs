use std::sync::Arc;
use std::time::{Duration, Instant};

use super::*;
use crate::controller::fixture::{cluster_of, registration};
use crate::controller::{Draft, FenceBroker};
use crate::metadata::Partition;
use crate::model::{ErrorCode, LeaderEpoch, NodeId, Offset, PartitionId, TopicId};

const LAG_MAX: Duration = Duration::from_secs(30);

/// Broker 1 leading a partition on brokers 1 to 3, with a log that is synced at once.
struct Fixture {
    cluster: Draft,
    rules: Rules,
    leader: Leader,
    ends: Ends,
    now: Instant,
}

fn nodes(ids: &[i32]) -> Vec<NodeId> {
    ids.iter().copied().map(NodeId).collect()
}

impl Fixture {
    fn new(in_sync: &[i32], min_in_sync: usize, inherited: i64) -> Self {
        let mut partition = Partition::new(nodes(&[1, 2, 3]));
        partition.in_sync = nodes(in_sync);
        let rules = Rules {
            partition: Arc::new(partition),
            min_in_sync,
        };
        Self {
            cluster: cluster_of(3),
            leader: Leader::new(rules.clone(), Offset(inherited)),
            rules,
            ends: Ends {
                high_watermark: Offset(0),
                synced: Offset(inherited),
                end: Offset(inherited),
            },
            now: Instant::now(),
        }
    }

    fn high_watermark(&mut self) -> i64 {
        let ceiling = self.leader.ceiling().unwrap_or(self.ends.end);
        self.ends.high_watermark = self.ends.high_watermark.max(ceiling);
        self.ends.high_watermark.0
    }

    fn append(&mut self, count: i64) {
        self.ends.end = self.ends.end.after(count);
        self.high_watermark();
    }

    fn fetch(&mut self, id: i32, synced: i64) {
        let image = self.cluster.image();
        let report = Report {
            broker_epoch: image.broker(NodeId(id)).unwrap().epoch,
            start: Offset(0),
            synced: Offset(synced),
        };
        let fetched = self
            .leader
            .fetched(NodeId(id), report, self.ends, image, self.now);
        fetched.unwrap();
        self.high_watermark();
    }

    fn review_after(&mut self, time: Duration) {
        self.now += time;
        self.leader
            .review(self.ends, self.cluster.image(), LAG_MAX, self.now);
    }

    fn proposal(&self) -> Option<Vec<i32>> {
        let id = PartitionId {
            topic: TopicId(uuid::Uuid::nil()),
            index: 0,
        };
        let change = self.leader.proposal(id, self.cluster.image())?;
        Some(change.in_sync.iter().map(|(id, _)| id.0).collect())
    }

    fn confirm(&mut self, in_sync: &[i32]) {
        let partition = Arc::make_mut(&mut self.rules.partition);
        partition.in_sync = nodes(in_sync);
        partition.epoch.0 += 1;
        self.leader
            .update(self.rules.clone(), self.ends, self.cluster.image());
    }

    fn fence(&mut self, id: i32) {
        let broker = NodeId(id);
        let epoch = self.cluster.image().broker(broker).unwrap().epoch;
        self.cluster.decide(FenceBroker { broker, epoch }).unwrap();
    }
}

#[test]
fn a_follower_joins_only_once_the_leader_has_synced_what_it_held_alone() {
    let mut partition = Fixture::new(&[1], 1, 10);
    partition.ends.synced = Offset(9);
    partition.fetch(2, 10);
    assert_eq!(partition.proposal(), None);
    partition.ends.synced = Offset(10);
    partition.review_after(Duration::ZERO);
    assert_eq!(partition.proposal(), Some(vec![1, 2]));
}

#[test]
fn the_high_watermark_is_the_lowest_offset_in_sync() {
    let mut partition = Fixture::new(&[1, 2, 3], 2, 0);
    partition.append(10);
    partition.fetch(2, 10);
    assert_eq!(partition.high_watermark(), 0);
    partition.fetch(3, 4);
    assert_eq!(partition.high_watermark(), 4);
}

#[test]
fn the_high_watermark_stalls_below_the_minimum_until_a_join_is_confirmed() {
    let mut partition = Fixture::new(&[1], 2, 0);
    partition.append(10);
    partition.fetch(2, 10);
    assert_eq!(partition.proposal(), Some(vec![1, 2]));
    assert_eq!(partition.high_watermark(), 0);
    partition.confirm(&[1, 2]);
    assert_eq!(partition.high_watermark(), 10);
}

#[test]
fn a_lagging_follower_counts_until_its_removal_is_confirmed() {
    let mut partition = Fixture::new(&[1, 2, 3], 2, 0);
    partition.fetch(3, 0);
    partition.append(10);
    partition.fetch(2, 10);
    partition.review_after(Duration::ZERO);
    partition.review_after(LAG_MAX);
    assert_eq!(partition.proposal(), None);

    partition.review_after(Duration::from_millis(1));
    assert_eq!(partition.proposal(), Some(vec![1, 2]));
    assert_eq!(partition.high_watermark(), 0);
    partition.confirm(&[1, 2]);
    assert_eq!(partition.proposal(), None);
    assert_eq!(partition.high_watermark(), 10);
}

#[test]
fn neither_an_idle_follower_nor_one_just_behind_a_busy_leader_lags() {
    let mut partition = Fixture::new(&[1, 2, 3], 2, 0);
    partition.fetch(2, 0);
    partition.fetch(3, 0);
    partition.review_after(LAG_MAX * 9);
    for round in 0..20 {
        partition.append(10);
        partition.fetch(2, round * 10);
        partition.fetch(3, round * 10);
        partition.review_after(LAG_MAX / 4);
        assert_eq!(partition.proposal(), None);
    }
}

#[test]
fn a_follower_joins_only_with_all_that_the_leader_inherited() {
    let mut partition = Fixture::new(&[1, 2], 2, 10);
    partition.fetch(3, 9);
    assert_eq!(
        (partition.high_watermark(), partition.proposal()),
        (0, None)
    );
    assert!(!partition.leader.has_caught_up(Offset(9)));
    partition.fetch(3, 10);
    assert_eq!(partition.proposal(), Some(vec![1, 2, 3]));
}

#[test]
fn a_follower_that_keeps_up_joins_although_appends_never_pause() {
    let mut partition = Fixture::new(&[1], 1, 0);
    for round in 0..3 {
        partition.append(10);
        partition.fetch(2, round * 10);
    }
    assert_eq!(partition.proposal(), Some(vec![1, 2]));
}

#[test]
fn a_proposed_follower_counts_until_the_proposal_can_no_longer_be_accepted() {
    let mut partition = Fixture::new(&[1], 1, 0);
    partition.fetch(2, 0);
    partition.fence(2);
    partition.append(10);
    assert_eq!(partition.proposal(), Some(vec![1]));
    assert_eq!(partition.high_watermark(), 0);
    partition.confirm(&[1]);
    assert_eq!(
        (partition.high_watermark(), partition.proposal()),
        (10, None)
    );
}

#[test]
fn a_report_from_before_a_restart_admits_nobody() {
    let mut partition = Fixture::new(&[1], 1, 0);
    partition.fence(2);
    partition.fetch(2, 0);
    let restart = registration(&partition.cluster, 2);
    partition.cluster.decide(restart).unwrap();
    partition.review_after(Duration::ZERO);
    assert_eq!(partition.proposal(), None);
    partition.fetch(2, 0);
    assert_eq!(partition.proposal(), Some(vec![1, 2]));
}

#[test]
fn a_proposed_follower_that_restarts_empty_must_catch_up_again() {
    let mut partition = Fixture::new(&[1], 1, 10);
    partition.fetch(2, 10);
    assert_eq!(partition.proposal(), Some(vec![1, 2]));
    partition.fence(2);
    let restart = registration(&partition.cluster, 2);
    partition.cluster.decide(restart).unwrap();
    partition.fetch(2, 0);
    assert_eq!(partition.proposal(), Some(vec![1]));

    partition.confirm(&[1]);
    assert_eq!(partition.proposal(), None);
    partition.fetch(2, 10);
    assert_eq!(partition.proposal(), Some(vec![1, 2]));
}

#[test]
fn a_fetch_that_was_overtaken_takes_nothing_back() {
    let mut partition = Fixture::new(&[1, 2], 2, 0);
    partition.append(10);
    partition.fetch(2, 10);
    partition.fetch(2, 4);
    partition.review_after(Duration::ZERO);
    partition.review_after(LAG_MAX * 2);
    assert_eq!(partition.proposal(), None);
}

#[test]
fn cleaning_waits_for_replicas_that_are_out_of_sync_too() {
    let mut partition = Fixture::new(&[1, 2], 2, 0);
    partition.append(10);
    partition.fetch(2, 10);
    assert_eq!(partition.leader.cleaning_bound(), Some(Offset(0)));
    partition.fetch(3, 4);
    assert_eq!(partition.leader.cleaning_bound(), Some(Offset(4)));
}

#[test]
fn a_stale_epoch_is_fenced_and_a_future_one_is_unknown() {
    let check = |known| check_epoch(known, LeaderEpoch(3));
    assert_eq!(check(2), Err(ErrorCode::FencedLeaderEpoch));
    assert_eq!(check(4), Err(ErrorCode::UnknownLeaderEpoch));
    assert_eq!((check(3), check(-1)), (Ok(()), Ok(())));
}

#[test]
fn a_follower_keeps_only_what_both_logs_have_of_an_epoch() {
    let at = |epoch, offset| (LeaderEpoch(epoch), Offset(offset));
    assert_eq!(divergence(at(2, 7), at(2, 7)), None);
    assert_eq!(divergence(at(2, 8), at(2, 7)), Some(at(2, 7)));
    assert_eq!(divergence(at(3, 5), at(2, 7)), Some(at(2, 7)));

    let repair = |leaders_end, own_end, own_start| {
        Repair::of_divergence(
            Offset(leaders_end),
            Offset(own_end),
            Offset(1),
            Offset(own_start),
        )
    };
    assert_eq!(repair(7, 9, 0), Repair::Truncate(Offset(7)));
    assert_eq!(repair(7, 4, 0), Repair::Truncate(Offset(4)));
    assert_eq!(repair(7, 9, 8), Repair::Restart(Offset(1)));
}

#[test]
fn a_throttle_saves_up_one_second_and_makes_an_overdraft_wait() {
    let start = Instant::now();
    let (throttle, rate) = (Throttle::new(start), 1000);
    let after = |seconds| start + Duration::from_secs(seconds);
    assert_eq!(throttle.allowance(rate, after(9)), 1000);
    throttle.charge(4000, rate, after(9));
    assert_eq!(throttle.allowance(rate, after(12)), 0);
    assert_eq!(throttle.allowance(rate, after(13)), 1000);
}

#[test]
fn a_new_rate_forgives_what_was_owed_at_the_old_one() {
    let now = Instant::now();
    let throttle = Throttle::new(now);
    throttle.charge(1 << 20, 1, now);
    assert_eq!(throttle.allowance(1, now), 0);
    assert_eq!(throttle.allowance(5000, now), 5000);
}

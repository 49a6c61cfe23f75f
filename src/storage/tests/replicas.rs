//! A few replicas of one partition, each on a machine of its own, through elections and crashes.

use std::ops::ControlFlow;
use std::rc::Rc;
use std::time::Duration;

use futures::FutureExt;

use super::clients::Partition;
use super::replication::Cut;
use super::transactions::TRANSACTORS;
use super::world::{KIB, World};
use crate::model::{LeaderEpoch, Offset, ProducerId};
use crate::record::{Batch, BatchBuilder, Codec};
use crate::runtime::Crash;
use crate::storage::{
    AppendError, Bound, Changes, CompactionPolicy, Log, ReadError, Records, RetentionLimits,
    Subscription, Wait, WaitState,
};

pub const EAGER: CompactionPolicy = CompactionPolicy {
    dirty_ratio: 0.0,
    min_lag_ms: 0,
    max_lag_ms: 1,
    tombstone_ms: 1_000,
    expires: false,
};

/// Records are written as `key=value`, or `key` for a tombstone.
pub struct Replica(pub World);

impl Replica {
    pub fn new(seed: u64) -> Self {
        let mut world = World::new(seed);
        (world.replicated, world.tidies) = (true, true);
        world.start().unwrap();
        world.create_topic(1);
        Self(world)
    }

    pub fn partition(&self) -> &Partition {
        &self.0.partitions[0]
    }

    pub fn log(&self) -> &Rc<Log> {
        &self.partition().log
    }

    pub fn run<T>(&self, work: impl Future<Output = T>) -> T {
        self.0.simulation.block_on(work)
    }

    pub fn sync(&self) {
        self.run(self.partition().store.committed(self.log()));
    }

    pub fn lead(&self, epoch: i32) {
        self.partition().history.borrow_mut().epoch = LeaderEpoch(epoch);
    }

    /// Writes a record as `producer`, in a transaction if it is one that has them.
    pub fn write(&self, producer: Option<ProducerId>, record: &str) {
        let (mut builder, now) = (BatchBuilder::new(Codec::None), self.0.wall_clock());
        let mut parts = record.split('=').map(str::as_bytes);
        builder.push(now, parts.next(), parts.next());
        let (partition, batch) = (self.partition(), builder.finish());
        match producer.filter(|producer| TRANSACTORS.contains(producer)) {
            Some(producer) => drop(partition.append_in(producer, batch, now).unwrap()),
            None => self.run(partition.produce(batch, producer, now)).unwrap(),
        }
        self.sync();
    }

    pub fn end(&self, producer: ProducerId, commit: bool) {
        let now = self.0.wall_clock();
        self.partition()
            .end_transaction(producer, commit, now)
            .unwrap();
        self.sync();
    }

    /// The in-sync replicas have all that this one has.
    pub fn commit(&self) {
        let end = self.log().end_offset();
        self.partition().store.set_ceiling(self.log(), Some(end));
    }

    /// Runs the cleaner until whatever may go has gone.
    pub fn compact(&self) {
        for _ in 0..4 {
            self.0.wait(Duration::from_secs(3));
            while self.run(self.0.cleaning_round(self.partition(), EAGER, 1024 * KIB)) {}
        }
    }

    /// Seals the log, and runs the first `steps` of the cleaner's pass over it.
    pub fn begin_compaction(&self, steps: usize) {
        let round = || {
            self.0.wait(Duration::from_secs(3));
            self.0.cleaning_round(self.partition(), EAGER, 1024 * KIB)
        };
        assert!(!self.run(round()), "the first round only seals");
        self.0.spawn_client(round().map(drop));
        (0..steps).for_each(|_| _ = self.0.simulation.step());
    }

    pub fn cut(&self, cut: Cut) {
        self.run(self.partition().cut(cut));
    }

    fn read(&self, offset: Offset) -> Records {
        self.run(self.log().read(offset, 1024 * KIB, true, Bound::End))
            .unwrap()
    }

    /// Catches up as a follower does: it cuts off what `leader` lacks, and fetches the rest.
    pub fn follow(&self, leader: &Self) {
        while let Some(epoch) = self.log().latest_epoch() {
            let (found, end) = leader.log().end_of_epoch(epoch);
            if found == epoch && end >= self.log().end_offset() {
                break;
            }
            self.cut(Cut::Truncate(end.min(self.log().end_of_epoch(found).1)));
        }
        if self.log().end_offset() < leader.log().start_offset() {
            self.cut(Cut::Restart(leader.log().start_offset()));
        }
        while self.log().end_offset() < leader.log().end_offset() {
            for batch in Batch::split(leader.read(self.log().end_offset()).to_bytes()) {
                self.partition()
                    .replicate(batch.unwrap(), self.0.wall_clock())
                    .unwrap();
            }
        }
        self.sync();
        let ceiling = Some(leader.log().high_watermark());
        self.partition().store.set_ceiling(self.log(), ceiling);
    }

    pub fn batches(&self) -> Vec<Batch> {
        let mut batches = Vec::new();
        let offsets = self.log().start_offset()..self.log().end_offset();
        let read = self
            .log()
            .for_each_batch(offsets, |batch| batches.push(batch.clone()));
        self.run(read).unwrap();
        batches
    }

    /// What a `read_committed` consumer gets.
    pub fn committed(&self) -> Vec<String> {
        let read = self
            .partition()
            .read_all_committed(self.log().start_offset(), KIB);
        let mut records = Vec::new();
        for batch in self.run(read).unwrap() {
            let walked = batch.for_each_record(|record| {
                let parts = Vec::from_iter(record.key.into_iter().chain(record.value));
                records.push(String::from_utf8(parts.join(&b'=')).unwrap());
                ControlFlow::Continue(())
            });
            walked.unwrap();
        }
        records
    }
}

pub fn pair() -> (Replica, Replica) {
    (Replica::new(1), Replica::new(2))
}

#[test]
fn a_follower_that_restarts_with_a_stale_high_watermark_keeps_every_synced_record() {
    let (leader, mut follower) = pair();
    leader.write(None, "a=1");
    follower.follow(&leader);
    leader.commit();
    follower.0.restart(Crash::PowerLoss);
    assert_eq!(follower.log().high_watermark(), Offset(0));

    follower.lead(5);
    follower.commit();
    assert_eq!(follower.committed(), ["a=1"]);
}

#[test]
fn replicas_end_identical_when_both_crash_and_the_shorter_log_leads() {
    let (mut longer, mut shorter) = pair();
    longer.write(Some(ProducerId(0)), "a=1");
    shorter.follow(&longer);
    longer.write(Some(ProducerId(0)), "a=lost");
    longer.0.restart(Crash::PowerLoss);
    shorter.0.restart(Crash::PowerLoss);

    shorter.lead(5);
    shorter.write(Some(ProducerId(0)), "a=2");
    longer.follow(&shorter);
    longer.0.restart(Crash::PowerLoss);
    assert_eq!(longer.batches(), shorter.batches());
    assert_eq!(longer.log().epoch_at(Offset(1)), Some(LeaderEpoch(5)));
    longer.partition().check_producers();
}

#[test]
fn a_power_loss_of_all_replicas_at_once_takes_nothing_that_they_had_reported() {
    for seed in 0..20 {
        let mut replicas = [0, 1, 2].map(|number| Replica::new(3 * seed + number));
        let [leader, followers @ ..] = &mut replicas;
        leader.write(None, "a=1");
        leader.0.append(0, 50 * KIB).unwrap();
        let acknowledged = leader.batches();
        // Followers see this one before the leader has synced it.
        let (batch, now) = (leader.0.batch(20 * KIB), leader.0.wall_clock());
        followers[0].follow(leader);
        leader.partition().append(batch, now).unwrap();
        followers[1].follow(leader);
        for replica in &mut replicas {
            replica.0.restart(Crash::PowerLoss);
            assert!(replica.batches().starts_with(&acknowledged));
        }
    }
}

#[test]
fn replicas_converge_when_a_leader_loses_its_unsynced_tail_while_a_follower_is_paused() {
    let mut tails_lost = 0;
    for seed in 0..12 {
        let [mut leader, ahead, paused] = [0, 1, 2].map(|number| Replica::new(3 * seed + number));
        leader.write(None, "a=1");
        paused.follow(&leader);
        let (batch, now) = (leader.0.batch(100), leader.0.wall_clock());
        leader.partition().append(batch, now).unwrap();
        ahead.follow(&leader);
        leader.0.restart(Crash::PowerLoss);
        tails_lost += usize::from(leader.log().end_offset() < ahead.log().end_offset());

        leader.lead(5);
        leader.write(None, "b=1");
        for follower in [ahead, paused] {
            follower.follow(&leader);
            assert_eq!(follower.batches(), leader.batches());
        }
    }
    assert!(tails_lost > 0);
}

#[test]
fn a_batch_below_the_logs_end_or_of_an_older_epoch_is_refused() {
    let (leader, follower) = pair();
    leader.lead(3);
    leader.write(None, "a=1");
    follower.follow(&leader);
    let mut batch = leader.batches().remove(0);
    for (offset, epoch) in [(0, 3), (1, 2), (i64::MAX, 3)] {
        batch.header.place(Offset(offset), LeaderEpoch(epoch));
        let outcome = follower
            .partition()
            .replicate(batch.clone(), follower.0.wall_clock());
        assert!(matches!(outcome, Err(AppendError::Misplaced)));
    }
}

#[test]
fn truncation_changes_no_byte_that_a_reader_holds_or_is_waiting_for() {
    let replica = Replica::new(0);
    replica.write(None, "a=1");
    replica.write(None, "b=old");
    let held = replica.read(Offset(0));
    let before = held.to_bytes().to_vec();
    replica.cut(Cut::Truncate(Offset(1)));
    replica.write(None, "b=new");
    assert_eq!(held.to_bytes(), before);

    // This read needs the disk, and so waits for the cut that has just begun.
    replica.0.simulation.run_until_idle();
    let cut = replica.partition().cut(Cut::Truncate(Offset(1)));
    replica
        .0
        .run_until(|| replica.log().files.try_read().is_err());
    let read = replica.run(replica.log().read(Offset(1), KIB, true, Bound::End));
    assert!(matches!(read, Err(ReadError::Truncated)));
    replica.run(cut);
}

#[test]
fn no_crash_during_or_after_a_cut_revives_what_it_dropped() {
    let cuts = [
        Cut::Truncate(Offset(1)),
        Cut::Restart(Offset(1)),
        Cut::Remove,
    ];
    for (cut, steps) in cuts
        .into_iter()
        .flat_map(|cut| (0..300).step_by(7).map(move |steps| (cut, steps)))
    {
        let mut replica = Replica::new(steps as u64);
        replica.write(None, "a=1");
        // Large enough to be written straight to the segments, which the journal then names.
        (0..3).for_each(|_| replica.0.append(0, 50 * KIB).unwrap());
        let partition = replica.partition().clone();
        let (made, batch, now) = (
            partition.cut(cut),
            replica.0.batch(20 * KIB),
            replica.0.wall_clock(),
        );
        replica.0.simulation.block_on_for(steps, async {
            made.await;
            let produced = partition.produce(batch, None, now).await;
            assert_eq!(produced.is_ok(), cut != Cut::Remove);
        });
        replica.0.restart(Crash::PowerLoss);
        replica.0.check_logs();
    }
}

#[test]
fn a_removed_replica_comes_back_empty_on_any_shard_and_keeps_its_new_records() {
    for seed in 0..8 {
        let mut replica = Replica::new(seed);
        replica.write(None, "a=old");
        replica.0.shards = 2;
        replica.0.restart(Crash::Kill);
        replica.write(None, "b=old");
        replica.cut(Cut::Remove);
        replica.0.reopen_removed();
        replica.write(None, "a=new");
        if seed % 2 == 0 {
            replica.0.stop();
        }
        replica.0.restart(Crash::PowerLoss);
        replica.commit();
        assert_eq!(replica.committed(), ["a=new"]);
    }
}

#[test]
fn truncating_a_short_tail_reads_little_of_a_long_log() {
    let mut replica = Replica::new(0);
    replica.0.limits.bytes = 1 << 30;
    replica.0.restart(Crash::Kill);
    for _ in 0..200 {
        replica.write(Some(ProducerId(0)), &format!("a={}", "1".repeat(10 * KIB)));
        replica.commit();
    }
    (0..3).for_each(|_| replica.write(Some(ProducerId(0)), "a=2"));
    // The savepoint outlasts the process.
    replica.0.stop();
    replica.0.start().unwrap();
    let before = replica.0.disk().bytes_read();
    replica.cut(Cut::Truncate(Offset(201)));
    let read = replica.0.disk().bytes_read() - before;
    assert!(read < replica.log().size() as usize / 10, "{read} bytes");
    for later in 0..5 {
        let retry = replica
            .partition()
            .retry(ProducerId(0), later, replica.0.wall_clock());
        replica.run(retry).unwrap();
    }
}

#[test]
fn a_truncation_that_reads_the_whole_log_can_be_abandoned_and_then_changes_nothing() {
    let mut replica = Replica::new(0);
    for _ in 0..200 {
        replica.write(Some(ProducerId(0)), &format!("a={}", "1".repeat(10 * KIB)));
        replica.commit();
    }
    replica.0.stop();
    replica.0.start().unwrap();
    let (store, log, disk) = (&replica.partition().store, replica.log(), replica.0.disk());
    let before = disk.bytes_read();
    let truncation = store.truncate(log, Offset(199));
    let read = || disk.bytes_read() - before;
    replica.0.run_until(|| read() > log.size() as usize / 10);
    replica.run(store.abandon_cuts(log));
    assert!(read() < log.size() as usize / 2, "{} bytes", read());
    assert!(replica.run(truncation).is_err());
    replica.write(Some(ProducerId(0)), "a=2");
    assert_eq!(log.end_offset(), Offset(201));
}

#[test]
fn a_log_that_compacted_past_an_unclean_leaders_end_gets_the_replaced_values_back() {
    let (old, unclean) = pair();
    old.write(None, "a=1");
    old.write(None, "b=1");
    unclean.follow(&old);
    old.write(None, "a=lost");
    old.commit();
    old.compact();
    assert_eq!(old.committed(), ["b=1", "a=lost"]);

    unclean.lead(5);
    unclean.commit();
    old.follow(&unclean);
    assert_eq!(old.committed(), ["a=1", "b=1"]);
}

#[test]
fn a_leader_that_copied_a_compacted_log_knows_where_an_earlier_epoch_ended() {
    let (first, second) = pair();
    first.write(None, "a=1");
    second.follow(&first);
    first.write(None, "b=never committed");

    second.lead(1);
    second.partition().set_cleaning_bound(Some(Offset(0)));
    second.write(None, "c=1");
    second.write(None, "c=2");
    second.commit();
    second.compact();
    let third = Replica::new(3);
    third.follow(&second);

    third.lead(2);
    third.commit();
    first.follow(&third);
    assert_eq!(first.committed(), ["a=1", "c=2"]);
}

#[test]
fn a_gap_too_wide_for_an_index_survives_compaction_and_a_crash() {
    let mut replica = Replica::new(0);
    for base in [1 << 32, 1 << 40] {
        let (mut batch, now) = (replica.0.batch(100), replica.0.wall_clock());
        batch.header.place(Offset(base), LeaderEpoch(0));
        replica.partition().replicate(batch, now).unwrap();
    }
    replica.commit();
    replica.compact();
    replica.0.restart(Crash::PowerLoss);
    replica.0.check_logs();
}

#[test]
fn retention_and_compaction_stop_at_the_high_watermark() {
    let replica = Replica::new(0);
    replica.write(None, "a=1");
    replica.commit();
    replica.write(None, "a=2");
    replica.compact();
    assert_eq!(replica.batches().len(), 2);

    let Partition { store, log, .. } = replica.partition();
    let limits = RetentionLimits {
        bytes: Some(0),
        age_ms: Some(0),
    };
    assert!(store.expire(log, limits, replica.0.wall_clock()).is_none());
    store.raise_start(log, Offset(2));
    assert_eq!(log.start_offset(), Offset(1));
}

#[test]
fn an_append_wakes_only_followers_and_the_high_watermark_wakes_all() {
    let replica = Replica::new(0);
    let readers = [Bound::End, Bound::HighWatermark, Bound::Stable].map(|bound| {
        let changes = Rc::new(Changes::default());
        let subscription = Subscription::new(0, changes.clone(), Offset(0), bound);
        replica.log().subscribe(subscription.into());
        changes
    });
    let woken = || readers.each_ref().map(|changes| changes.signal.lower());
    replica.write(Some(ProducerId(2)), "a=1");
    assert_eq!(woken(), [true, false, false]);
    replica.commit();
    assert_eq!(woken(), [true, true, true]);
}

#[test]
fn a_wait_ends_once_each_of_its_logs_is_replicated_or_given_up() {
    let replicas = [0, 1, 2].map(Replica::new);
    let wait = Wait::default();
    let tickets = replicas.each_ref().map(|replica| {
        replica.write(None, "a=1");
        wait.add(replica.log())
    });
    replicas[0].write(None, "a=2");
    let first = replicas[0].partition();
    first.store.set_ceiling(&first.log, Some(Offset(1)));
    replicas[1].log().abandon_waits();
    assert!(wait.ended().now_or_never().is_none());

    replicas[2].cut(Cut::Truncate(Offset(0)));
    assert!(wait.ended().now_or_never().is_some());
    let states = [
        WaitState::Reached,
        WaitState::Abandoned,
        WaitState::Abandoned,
    ];
    assert_eq!(tickets.map(|ticket| wait.state(ticket)), states);
}

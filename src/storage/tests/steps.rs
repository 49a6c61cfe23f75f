//! The property test: random steps against the model, with crashes anywhere.
//!
//! A step starts some work, and the machine then runs for a random while, so that the work of
//! many steps overlaps. To cover a new operation, add a row to [`STEPS`].
//!
//! `SIMULATION_SEED` is the first seed and `SIMULATION_RUNS` the number of seeds.

use std::time::Duration;

use super::cleanup::{compact, delete_records, enforce_retention, produce_tombstones, scan};
use super::clients::Partition;
use super::replication::{
    move_ceiling, move_cleaning_bound, remove, replicate, restart, truncate, truncate_many,
};
use super::transactions::{consume_committed, end_transaction, transact, transact_often};
use super::world::{KIB, World};
use crate::model::{Offset, ProducerId, Timestamp};
use crate::runtime::{Crash, Disk, Durability};
use crate::storage::{AppendError, Bound, ReadError};

const DEFAULT_RUNS: u64 = 24;
const STEPS_PER_RUN: usize = 150;

#[derive(Clone, Copy)]
struct Step {
    name: &'static str,
    weight: usize,
    take: fn(&mut World, Partition),
}

macro_rules! steps {
    ($($step:ident: $weight:literal,)*) => {
        &[$(Step { name: stringify!($step), weight: $weight, take: $step }),*]
    };
}

/// Each is given a random partition, which some ignore.
const STEPS: &[Step] = steps! {
    produce: 60,
    flood: 8,
    trickle: 3,
    retry: 10,
    transact: 20,
    end_transaction: 25,
    transact_often: 1,
    consume_committed: 12,
    create_topic: 4,
    delete_topic: 2,
    checkpoint: 3,
    finish_clients: 4,
    wait: 5,
    fall_idle: 1,
    crash: 6,
    fail_the_disk: 1,
    crash_while_stopping: 1,
    stop: 2,
};

/// These expect a log to be its history, byte for byte.
const EXACT_READS: &[Step] = steps! {
    consume: 20,
    follow: 8,
    find_time: 8,
};

/// Every other run has these instead.
const TIDYING: &[Step] = steps! {
    produce_tombstones: 15,
    scan: 12,
    compact: 20,
    enforce_retention: 6,
    delete_records: 3,
};

/// Half of the runs of either kind also have these.
const REPLICATION: &[Step] = steps! {
    replicate: 20,
    move_ceiling: 40,
    move_cleaning_bound: 10,
    truncate: 14,
    truncate_many: 2,
    restart: 2,
    remove: 3,
};

#[test]
fn every_promise_is_kept_through_random_work_and_crashes() {
    let variable = |name| Some(std::env::var(name).ok()?.parse::<u64>().expect(name));
    let first = variable("SIMULATION_SEED").unwrap_or(0);
    for seed in first..first + variable("SIMULATION_RUNS").unwrap_or(DEFAULT_RUNS) {
        run(seed);
    }
}

#[test]
fn one_seed_replays_identically() {
    assert_eq!(run(1), run(1));
    assert_ne!(run(1), run(2));
}

/// Returns a digest of all that the disk was asked to do.
fn run(seed: u64) -> u64 {
    let mut world = World::new(seed);
    world.resources.journal_file_size = (world.pick(&[64, 64, 256, 1024]) * KIB) as u64;
    if world.random.u8(..6) == 0 {
        world.resources.durability = Durability::Written;
    }
    world.replicated = seed % 4 >= 2;
    start(&mut world);
    // A run that leaves some steps out goes deeper into the rest.
    world.tidies = seed % 2 == 1;
    let own = if world.tidies { TIDYING } else { EXACT_READS };
    let replication = if world.replicated { REPLICATION } else { &[] };
    let all = STEPS.iter().chain(own).chain(replication);
    let kept = all.filter(|_| world.random.u8(..5) > 0);
    let weighted = kept.flat_map(|step| std::iter::repeat_n(*step, step.weight));
    let steps: Vec<_> = weighted.collect();
    for _ in 0..STEPS_PER_RUN {
        let (step, partition) = (world.pick(&steps), any_partition(&mut world));
        world.story.push(step.name);
        (step.take)(&mut world, partition);
        run_briefly(&mut world);
        world.check_health();
        world.reopen_removed();
        let watched = any_partition(&mut world);
        watched.check_bounds();
        watched.check_producers();
    }
    world.check_logs();
    if world.tidies {
        world.check_compaction_completes();
    }
    world.stop();
    world.check_files();
    world.disk().history()
}

fn any_partition(world: &mut World) -> Partition {
    if world.partitions.is_empty() {
        world.finish_clients();
        create_any_topic(world);
    }
    // The first few partitions are the busy ones.
    let among = world.pick(&[2, usize::MAX]).min(world.partitions.len());
    world.partitions[world.random.usize(..among)].clone()
}

fn run_briefly(world: &mut World) {
    let most = world.pick(&[0, 4, 20, 200]);
    for _ in 0..world.random.usize(..=most) {
        world.simulation.step();
    }
}

/// Starts with new settings, often after crashes during recovery.
fn start(world: &mut World) {
    loop {
        world.shards = world.random.usize(1..=3);
        world.resources.tail_bytes = world.pick(&[4, 64, 256, 4096]) * KIB;
        world.resources.cold_bytes = world.pick(&[0, 128, 1024]) * KIB;
        world.resources.open_files = world.pick(&[1, 2, 4, 64]);
        world.limits.bytes = (world.pick(&[8, 64, 512, 65_536]) * KIB) as u64;
        world.limits.age_ms = world.pick(&[3_000, i64::MAX, i64::MAX]);
        world.limits.index_interval = world.pick(&[0, 300, 4096]);
        if world.random.u8(..5) < 3 {
            return world.start().unwrap();
        }
        let most = world.pick(&[60, 200, 600]);
        let steps = world.random.usize(..most);
        world.story.push("(recovery)");
        world.recover_for(steps).transpose().unwrap();
        end_process(world);
    }
}

fn end_process(world: &mut World) {
    let (crash, name) = world.pick(&[(Crash::Kill, "(kill)"), (Crash::PowerLoss, "(power)")]);
    world.story.push(name);
    world.crash(crash);
}

pub fn spawn_writer(
    world: &World,
    client: impl Future<Output = Result<(), AppendError>> + 'static,
) {
    world.spawn_client(async move {
        match client.await {
            Ok(()) | Err(AppendError::Closed) => {}
            Err(error) => panic!("an append failed: {error}"),
        }
    });
}

pub fn spawn_reader(world: &World, client: impl Future<Output = Result<(), ReadError>> + 'static) {
    let loses_offsets = world.replicated || world.tidies;
    world.spawn_client(async move {
        match client.await {
            Ok(()) | Err(ReadError::Closed) => {}
            Err(ReadError::OutOfRange | ReadError::Truncated) if loses_offsets => {}
            Err(error) => panic!("a read failed: {error}"),
        }
    });
}

fn produce_up_to(world: &mut World, partition: Partition, most: usize) {
    let size = world.random.usize(..most);
    let (batch, now) = (world.batch(size), world.wall_clock());
    let producer = ProducerId::from_wire(world.random.i64(-1..2));
    spawn_writer(world, async move {
        partition.produce(batch, producer, now).await
    });
}

fn produce(world: &mut World, partition: Partition) {
    let most = world.pick(&[100, 100, 3 * KIB, 3 * KIB, 20 * KIB, 20 * KIB, 300 * KIB]);
    produce_up_to(world, partition, most);
}

/// Many appends at once, over many partitions.
fn flood(world: &mut World, _: Partition) {
    let most = world.pick(&[200, 6 * KIB, 30 * KIB]);
    for _ in 0..world.random.usize(..40) {
        let partition = any_partition(world);
        produce_up_to(world, partition, most);
    }
}

/// Enough tiny batches to fill journal files with padding, and index blocks with entries.
fn trickle(world: &mut World, partition: Partition) {
    for _ in 0..world.random.usize(..300) {
        produce_up_to(world, partition.clone(), 50);
        if world.random.u8(..4) == 0 {
            world.wait(Duration::from_micros(200));
        }
    }
}

fn retry(world: &mut World, partition: Partition) {
    let (producer, later) = (ProducerId(world.random.i64(0..2)), world.random.usize(..5));
    let now = world.wall_clock();
    spawn_writer(
        world,
        async move { partition.retry(producer, later, now).await },
    );
}

/// A committed offset or the high watermark, often near the end, where the cache is.
pub fn any_offset(world: &mut World, partition: &Partition) -> Offset {
    let (start, end) = (partition.log.start_offset(), partition.log.high_watermark());
    let first = world.pick(&[start, start.max(end.after(-8))]);
    Offset(world.random.i64(first.0..=end.0))
}

fn consume(world: &mut World, partition: Partition) {
    let mut offset = any_offset(world, &partition);
    let max_bytes = world.pick(&[0, 500, 10 * KIB, 100 * KIB, 1024 * KIB]);
    let (reads, at_least_one) = (world.random.usize(1..8), world.random.u8(..4) > 0);
    let (disk, gap) = (world.disk().clone(), world.pick(&[0, 1, 300]));
    let bound = world.pick(&[Bound::End, Bound::HighWatermark, Bound::Stable]);
    spawn_reader(world, async move {
        for _ in 0..reads {
            offset = partition
                .read(offset, max_bytes, at_least_one, bound)
                .await?;
            disk.pause(Duration::from_millis(gap)).await;
        }
        Ok(())
    });
}

fn follow(world: &mut World, partition: Partition) {
    let offset = any_offset(world, &partition);
    let max_bytes = world.pick(&[10 * KIB, 1024 * KIB]);
    // Under a ceiling, the high watermark may never reach the end.
    let bound = if world.replicated || world.random.bool() {
        Bound::End
    } else {
        Bound::HighWatermark
    };
    spawn_reader(world, async move {
        partition.follow(offset, max_bytes, bound).await
    });
}

fn find_time(world: &mut World, partition: Partition) {
    let near = (world.random.choice(&partition.history.borrow().batches))
        .map_or(Timestamp(100), |batch| batch.header.max_timestamp());
    let target = Timestamp(near.0 + world.random.i64(-3..=3));
    spawn_reader(world, async move { partition.find_time(target).await });
}

fn create_any_topic(world: &mut World) {
    let partitions = world.pick(&[1, 1, 2, 4, 20]);
    world.create_topic(partitions);
}

fn create_topic(world: &mut World, _: Partition) {
    create_any_topic(world);
}

fn delete_topic(world: &mut World, partition: Partition) {
    world.delete_topic_of(&partition);
}

fn checkpoint(world: &mut World, partition: Partition) {
    world.spawn_client(async move {
        let (end, cuts) = (partition.log.end_offset(), partition.history.borrow().cuts);
        partition.store.checkpoint().await;
        let history = &mut *partition.history.borrow_mut();
        if history.cut.is_none() && history.cuts == cuts {
            history.checkpointed = history.checkpointed.max(end);
        }
    });
}

fn finish_clients(world: &mut World, _: Partition) {
    world.finish_clients();
}

fn wait(world: &mut World, _: Partition) {
    let most = world.pick(&[20, 2_000, 8_000]);
    let millis = world.random.u64(..most);
    world.wait(Duration::from_millis(millis));
}

/// Left alone, a store must stop its timer and hold no pages, segment files or padding.
fn fall_idle(world: &mut World, _: Partition) {
    world.finish_clients();
    world.simulation.run_until_idle();
    for store in &world.stores {
        assert_eq!(
            (store.volume.tails.used(), store.volume.cold.used()),
            (0, 0)
        );
    }
    let open = world.disk().open_files();
    let is_journal = |path: &std::path::PathBuf| path.starts_with("/corelog");
    assert!(open.iter().all(is_journal), "{open:?}");
    world.check_files();
}

fn crash(world: &mut World, _: Partition) {
    end_process(world);
    start(world);
    if world.random.bool() {
        world.check_logs();
    }
}

/// The other shards go on for a moment before the process exits.
fn fail_the_disk(world: &mut World, partition: Partition) {
    let successes = world.random.usize(..20);
    world.disk().fail_after(successes);
    flood(world, partition.clone());
    while world.failure.borrow().is_none() && world.simulation.step() {}
    run_briefly(world);
    crash(world, partition);
}

fn crash_while_stopping(world: &mut World, partition: Partition) {
    world.begin_stop();
    run_briefly(world);
    crash(world, partition);
}

fn stop(world: &mut World, _: Partition) {
    world.stop();
    world.check_files();
    start(world);
    for Partition { log, history, .. } in &world.partitions {
        assert!(log.high_watermark() >= history.borrow().high_watermark);
    }
}

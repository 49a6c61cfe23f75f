//! The property test: random steps against the model, with crashes anywhere.
//!
//! A step starts some work, and the machine then runs for a random while, so that the work of
//! many steps overlaps. To cover a new operation, add a row to [`STEPS`].
//!
//! A run crashes after some steps, and within others where its [`Ambush`] springs. For each kind of
//! step that the runs met and never crashed at, one of them is then repeated with that as its target.
//!
//! `SIMULATION_SEED` is the first seed and `SIMULATION_RUNS` the number of seeds.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use super::ambush::{Ambush, Kind, Phase};
use super::cleanup::{compact, delete_records, enforce_retention, produce_tombstones, scan};
use super::clients::Partition;
use super::replication::{
    move_ceiling, move_cleaning_bound, remove, replicate, restart, truncate, truncate_many,
};
use super::transactions::{consume_committed, end_transaction, transact, transact_often};
use super::world::{KIB, World, root};
use crate::model::{Offset, ProducerId, Timestamp};
use crate::runtime::{Change, Crash, Disk, Durability, is_disk_full};
use crate::storage::{AppendError, Bound, ReadError};

const DEFAULT_RUNS: u64 = 24;
const STEPS_PER_RUN: usize = 150;

const FULL_FOR_MAX: Duration = Duration::from_secs(8);

/// A repeated run ends this many steps after the crash that it is for.
const STEPS_AFTER_TARGET: usize = 5;

/// What the default runs must meet, to show that they use every feature. See [`Ambush`].
const FEATURES: [(Phase, Change, &str); 14] = [
    (Phase::Service, Change::SyncedWrite, "journal--"),
    (Phase::Service, Change::SyncedWrite, ".log"),
    (Phase::Service, Change::Write, ".txnindex"),
    (Phase::Service, Change::Rename, "checkpoint-.new"),
    (Phase::Service, Change::Rename, "cut--.new"),
    (Phase::Service, Change::Rename, "staged file"),
    (Phase::Service, Change::Rename, ".log"),
    (Phase::Service, Change::Rename, "partition folder"),
    (Phase::Service, Change::Remove, "trash"),
    (Phase::Recovery, Change::Write, ".log"),
    (Phase::Recovery, Change::Resize, ".log"),
    (Phase::Recovery, Change::Resize, "reserve-"),
    (Phase::Recovery, Change::Rename, "journal--"),
    (Phase::Recovery, Change::Rename, "checkpoint.new"),
];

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
    fill_the_disk: 2,
    crash_on_a_full_disk: 1,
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
    let runs = variable("SIMULATION_RUNS").unwrap_or(DEFAULT_RUNS);
    let (mut met, mut struck) = (BTreeMap::new(), BTreeSet::new());
    for seed in first..first + runs {
        let ambush = &run(seed, None).ambush;
        met.extend(ambush.met.take().into_iter().map(|kind| (kind, seed)));
        struck.extend(ambush.struck.take());
    }
    for (kind, &seed) in &met {
        if !struck.contains(kind) {
            println!("seed {seed} again, with a crash at {kind:?}");
            struck.extend(run(seed, Some(kind.clone())).ambush.struck.take());
        }
        assert!(struck.contains(kind), "no run crashed at {kind:?}");
    }
    println!(
        "{runs} seeds crashed at each of {} kinds of step",
        met.len()
    );
    for (phase, change, file) in FEATURES.into_iter().filter(|_| runs >= DEFAULT_RUNS) {
        let kind = (phase, change, file.to_owned());
        assert!(met.contains_key(&kind), "no run met {kind:?}");
    }
}

#[test]
fn one_seed_replays_identically() {
    let history = |seed| run(seed, None).disk().history();
    assert_eq!(history(3), history(3));
    assert_ne!(history(1), history(2));
}

/// A world that has started, and the steps that it takes, each as often as its weight.
fn set_up(seed: u64, target: Option<Kind>) -> (World, Vec<Step>) {
    let mut world = World::new(seed);
    world.ambush = Ambush {
        seed,
        target,
        ..Ambush::default()
    };
    world.resources.journal_file_size = (world.pick(&[64, 64, 256, 1024]) * KIB) as u64;
    if world.random.u8(..6) == 0 {
        world.resources.durability = Durability::Written;
    }
    world.log_dirs = Vec::from_iter(
        world
            .pick(&[&["/a"][..], &["/a", "/b"]])
            .iter()
            .map(PathBuf::from),
    );
    for log_dir in &world.log_dirs {
        world
            .simulation
            .block_on(world.disk().create_folder(log_dir))
            .unwrap();
    }
    world
        .simulation
        .block_on(world.disk().sync(root()))
        .unwrap();
    let is_stumbling = world.random.u8(..4) == 0;
    world.disk().set_stumbling(is_stumbling);
    (world.tidies, world.replicated) = (seed % 2 == 1, seed % 4 >= 2);
    world.may_be_full = world.random.bool();
    start(&mut world);

    let own = if world.tidies { TIDYING } else { EXACT_READS };
    let replication = if world.replicated { REPLICATION } else { &[] };
    let all = STEPS.iter().chain(own).chain(replication);
    // A run that leaves some steps out goes deeper into the rest.
    let kept = all.filter(|_| world.random.u8(..5) > 0);
    let steps = Vec::from_iter(kept.flat_map(|step| std::iter::repeat_n(*step, step.weight)));
    (world, steps)
}

fn run(seed: u64, target: Option<Kind>) -> World {
    let (mut world, steps) = set_up(seed, target);
    let mut steps_left = STEPS_PER_RUN;
    while steps_left > 0 {
        let (step, partition) = (world.pick(&steps), any_partition(&mut world));
        world.story.push(step.name);
        (step.take)(&mut world, partition);
        run_briefly(&mut world);
        world.reopen_removed();
        let watched = any_partition(&mut world);
        watched.check_bounds();
        watched.check_producers();
        steps_left -= 1;
        if world.ambush.has_struck_target() {
            steps_left = steps_left.min(STEPS_AFTER_TARGET);
        }
    }
    world.check_logs();
    if world.may_be_full {
        // Until there is space again, and the cleaner has rested.
        world.wait(FULL_FOR_MAX + Duration::from_secs(61));
    }
    if world.tidies {
        world.check_compaction_completes();
    }
    world.stop();
    world.check_files();
    world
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
    let mut steps = 0..world.random.usize(..=most);
    run_until(world, |world| {
        steps.next().is_none() || world.simulation.is_idle()
    });
}

/// Runs the machine, and tells whether the process has lasted. If not, it is started again.
fn run_until(world: &mut World, mut is_done: impl FnMut(&World) -> bool) -> bool {
    let mut is_ambushed = false;
    world.disk().take_changes();
    world.simulation.run_until(|| {
        is_ambushed = world
            .ambush
            .springs(Phase::Service, world.disk().take_changes());
        is_ambushed || world.failure.borrow().is_some() || is_done(world)
    });
    let failure = world.failure.take();
    if let Some(error) = &failure {
        let is_stopping = world.stores.iter().any(|store| store.stopping.get());
        let is_planted = error.to_string().contains("Input/output error");
        assert!(
            is_planted || (is_stopping && is_disk_full(error)),
            "a store failed: {error}"
        );
        // The other shards go on for a moment before the process exits.
        (0..world.pick(&[0, 50])).for_each(|_| _ = world.simulation.step());
    }
    let has_lasted = !is_ambushed && failure.is_none();
    if !has_lasted {
        crash_and_start(world);
    }
    has_lasted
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
        let most = world.pick(&[60, 200, 600, usize::MAX, usize::MAX, usize::MAX, usize::MAX]);
        let mut steps = 0..world.random.usize(..most);
        world.disk().take_changes();
        let is_over = |world: &World| {
            let changes = world.disk().take_changes();
            world.ambush.springs(Phase::Recovery, changes) || steps.next().is_none()
        };
        if let Some(recovered) = world.recover_until(is_over) {
            return world.serve(recovered.unwrap());
        }
        world.story.push("(recovery)");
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
    let may_be_full = world.may_be_full;
    world.spawn_client(async move { check_append(client.await, may_be_full) });
}

pub fn check_append(outcome: Result<(), AppendError>, may_be_full: bool) {
    match outcome {
        Ok(()) | Err(AppendError::Closed) => {}
        Err(AppendError::DiskFull) if may_be_full => {}
        Err(error) => panic!("an append failed: {error}"),
    }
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
    run_until(world, |world| !world.has_clients());
}

fn wait(world: &mut World, _: Partition) {
    let most = world.pick(&[20, 2_000, 8_000]);
    let duration = Duration::from_millis(world.random.u64(..most));
    let end = world.disk().now() + duration;
    world.simulation.spawn(world.disk().pause(duration));
    run_until(world, |world| world.disk().now() >= end);
}

/// Left alone, a store must stop its timer and hold no pages, segment files or padding.
fn fall_idle(world: &mut World, _: Partition) {
    if !run_until(world, |world| world.simulation.is_idle()) {
        return;
    }
    assert!(!world.has_clients());
    for store in &world.stores {
        assert_eq!(
            (store.volume.tails.used(), store.volume.cold.used()),
            (0, 0)
        );
    }
    let open = world.disk().open_files();
    let is_journal = |path: &PathBuf| path.parent().unwrap().ends_with("corelog");
    assert!(open.iter().all(is_journal), "{open:?}");
    world.check_files();
}

fn crash(world: &mut World, _: Partition) {
    crash_and_start(world);
}

fn crash_and_start(world: &mut World) {
    end_process(world);
    start(world);
    if world.random.bool() {
        world.check_logs();
    }
}

fn fail_the_disk(world: &mut World, partition: Partition) {
    let successes = world.random.usize(..20);
    world.disk().fail_after(successes);
    flood(world, partition);
    if run_until(world, |world| world.simulation.is_idle()) {
        crash_and_start(world);
    }
}

/// Another program takes all the space, or nearly, for a while. The process may end meanwhile.
fn fill_the_disk(world: &mut World, _: Partition) {
    if world.may_be_full {
        let free = world.pick(&[0, 0, 5 * KIB, 1024 * KIB]) as u64;
        let end = world.disk().now() + FULL_FOR_MAX.mul_f32(world.random.f32());
        world.disk().set_free_space_until(free, end);
    }
}

fn crash_on_a_full_disk(world: &mut World, partition: Partition) {
    fill_the_disk(world, partition.clone());
    crash(world, partition);
}

fn crash_while_stopping(world: &mut World, _: Partition) {
    world.begin_stop();
    let mut steps = 0..world.random.usize(..200);
    if run_until(world, |world| {
        steps.next().is_none() || !world.has_clients()
    }) {
        crash_and_start(world);
    }
}

fn stop(world: &mut World, _: Partition) {
    world.begin_stop();
    if !run_until(world, |world| !world.has_clients()) {
        return;
    }
    world.finish_stop();
    world.check_files();
    start(world);
    for Partition { log, history, .. } in &world.partitions {
        assert!(log.high_watermark() >= history.borrow().high_watermark);
    }
}

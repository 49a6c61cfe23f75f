//! A disk that the broker fills, or another program.

use std::time::Duration;

use super::replicas::Replica;
use super::steps::spawn_writer;
use super::transactions::TRANSACTORS;
use super::world::{KIB, World, root};
use crate::model::ShardId;
use crate::runtime::{Crash, Disk, is_disk_full};
use crate::storage::{AppendError, RetentionLimits, layout};

const A_MOMENT: Duration = Duration::from_secs(3);

/// Appends to every partition in turn until the store refuses. Returns the bytes it took.
fn fill_disk(world: &mut World, size: usize) -> usize {
    let mut partitions = (0..world.partitions.len()).cycle();
    let mut taken = 0;
    loop {
        match world.append(partitions.next().unwrap(), size) {
            Ok(()) => taken += size,
            Err(AppendError::DiskFull) => return taken,
            Err(error) => panic!("{error}"),
        }
    }
}

fn fill_for_good(world: &mut World, size: usize) {
    while fill_disk(world, size) > 0 {
        world.wait(A_MOMENT);
    }
}

fn with_free_space(seed: u64, bytes: usize, partitions: i32) -> World {
    let mut world = World::new(seed);
    world.limits.bytes = 1 << 30;
    world.disk().set_free_space(bytes as u64);
    world.start().unwrap();
    world.create_topic(partitions);
    world
}

/// Another program takes the last byte while appends are under way.
fn filled_from_outside(seed: u64) -> World {
    let mut world = World::new(seed);
    (world.shards, world.tidies) = (2, true);
    world.start().unwrap();
    world.create_topic(4);
    (0..60).for_each(|count| world.append(count % 4, 40 * KIB).unwrap());
    world.may_be_full = true;
    for count in 0..20 {
        let size = world.pick(&[100, 30 * KIB]);
        let (batch, now) = (world.batch(size), world.wall_clock());
        let partition = world.partitions[count % 4].clone();
        spawn_writer(
            &world,
            async move { partition.produce(batch, None, now).await },
        );
    }
    (0..5 * seed).for_each(|_| _ = world.simulation.step());
    world.disk().set_free_space(0);
    world.finish_clients();
    fill_for_good(&mut world, 10 * KIB);
    world
}

/// The same, and that program has had the reserve too, while a batch is only in the journal.
fn starved(seed: u64) -> World {
    let mut world = World::with_partitions(seed, 1);
    (0..60).for_each(|_| world.append(0, 40 * KIB).unwrap());
    world.wait(A_MOMENT);
    (0..4).for_each(|_| world.append(0, 3 * KIB).unwrap());
    let (disk, reserve) = (
        world.disk(),
        layout::reserve_file(root(), world.stores[0].shard),
    );
    world
        .simulation
        .block_on(disk.release_space(&reserve, u64::MAX))
        .unwrap();
    disk.set_free_space(0);
    world.wait(Duration::from_secs(100));
    assert_eq!(fill_disk(&mut world, 100), 0);
    world.check_logs();
    world
}

#[test]
fn a_full_disk_refuses_appends_and_recovers_by_itself() {
    // Padding, wide folders and preallocation each take space beyond the batches' own.
    for (seed, (partitions, size)) in (0..).zip([(1, 300), (40, 5 * KIB), (8, 40 * KIB)]) {
        let mut world = with_free_space(seed, 2048 * KIB, partitions);
        assert!(fill_disk(&mut world, size) > 0);
        for _ in 0..3 {
            world.wait(A_MOMENT);
            fill_disk(&mut world, size);
        }
        world.restart(Crash::PowerLoss);
        fill_disk(&mut world, size);
        world.check_logs();

        world.wait(Duration::from_secs(100));
        world.disk().set_free_space(1 << 30);
        world.wait(A_MOMENT);
        world.append(0, size).unwrap();
        world.stop();
        world.check_files();
    }
}

#[test]
fn a_store_that_fell_idle_on_a_nearly_full_disk_knows_when_space_is_back() {
    for idle_seconds in [3, 100] {
        let mut world = with_free_space(0, 2048 * KIB, 1);
        world.append(0, 100).unwrap();
        world.wait(Duration::from_secs(idle_seconds));
        world.disk().set_free_space(1 << 30);
        world.wait(A_MOMENT);
        // It is more than the disk had, and comes before the store can measure again.
        for _ in 0..40 {
            let (batch, now) = (world.batch(100 * KIB), world.wall_clock());
            world.partitions[0].append(batch, now).unwrap();
        }
    }
}

#[test]
fn segments_that_grow_in_step_leave_room_for_the_journal() {
    for megabytes in 2..8 {
        let mut world = with_free_space(megabytes as u64, megabytes << 20, 4);
        let reserve = layout::reserve_file(root(), world.stores[0].shard);
        let mut partitions = (0..4).cycle();
        while world.append(partitions.next().unwrap(), 30 * KIB).is_ok() {
            // Slow enough that the store keeps measuring, but not so slow that it trims.
            world.wait(Duration::from_millis(100));
            let held = world
                .simulation
                .block_on(world.disk().hold_space(&reserve, 0));
            assert!(held.unwrap() >= 2 * world.resources.journal_file_size);
        }
    }
}

#[test]
fn deleting_a_topic_makes_room_on_a_full_disk() {
    let mut own_doing = with_free_space(0, 4096 * KIB, 1);
    fill_for_good(&mut own_doing, 100 * KIB);
    for mut world in [own_doing, filled_from_outside(1), starved(2)] {
        world.delete_topic_of(&world.partitions[0].clone());
        world.finish_clients();
        world.wait(A_MOMENT);
        world.create_topic(1);
        world.append(0, 10 * KIB).unwrap();
    }
}

#[test]
fn the_reserve_lets_a_disk_that_another_program_filled_restart_and_run_retention() {
    for seed in 0..12 {
        let mut world = filled_from_outside(seed);
        world.disk().set_free_space(0);
        world.restart(Crash::PowerLoss);
        world.check_logs();
        world.disk().set_free_space(0);
        world.stop();
        world.disk().set_free_space(0);
        world.start().unwrap();

        world.disk().set_free_space(0);
        let limits = RetentionLimits {
            bytes: Some(0),
            age_ms: None,
        };
        for partition in &world.partitions {
            let expired = partition
                .store
                .expire(&partition.log, limits, world.wall_clock());
            let freed = partition.store.free(Vec::from_iter(expired));
            world.simulation.block_on(freed).unwrap();
        }
        world.wait(A_MOMENT);
        world.append(0, 10 * KIB).unwrap();
    }
}

#[test]
fn a_busy_shard_fills_the_disk_without_taking_the_reserve_of_another() {
    for is_filled_from_outside in [false, true] {
        let mut world = World::new(0);
        world.shards = 2;
        world.disk().set_free_space(8192 * KIB as u64);
        world.start().unwrap();
        world.create_topic(8);
        world.partitions.retain(|it| it.store.shard == ShardId(1));
        // A slow start makes the busy shard's reserve grow.
        world.disk().set_delay(Duration::from_millis(50));
        (0..12).for_each(|_| world.begin_append(0, 40 * KIB));
        world.finish_clients();
        world.disk().set_delay(Duration::ZERO);
        if is_filled_from_outside {
            world.disk().set_free_space(0);
        }
        fill_for_good(&mut world, 10 * KIB);
        let reserve = layout::reserve_file(root(), ShardId(0));
        let held = world
            .simulation
            .block_on(world.disk().hold_space(&reserve, 0));
        assert_eq!(held.unwrap(), 3 * world.resources.journal_file_size);
    }
}

#[test]
fn with_the_reserve_used_up_writes_wait_for_space_and_a_stop_does_not() {
    let mut world = starved(0);
    world.disk().set_free_space(1 << 30);
    world.wait(A_MOMENT);
    world.append(0, 100).unwrap();
    world.stop();
    world.check_files();

    let mut world = starved(1);
    world.begin_stop();
    world
        .simulation
        .run_until(|| world.failure.borrow().is_some());
    assert!(is_disk_full(&world.failure.take().unwrap()));
    world.crash(Crash::PowerLoss);
    let space_is_back = world.disk().now() + Duration::from_secs(10);
    world.disk().set_free_space_until(0, space_is_back);
    world.start().unwrap();
    world.check_logs();
}

#[test]
fn a_transaction_can_end_on_a_full_disk() {
    let mut replica = Replica::new(0);
    replica.write(Some(TRANSACTORS[0]), "a=1");
    // The store takes its reserve meanwhile.
    replica.0.wait(A_MOMENT);
    replica.0.disk().set_free_space(0);
    fill_for_good(&mut replica.0, 100);
    replica.end(TRANSACTORS[0], true);
    replica.commit();
    assert_eq!(
        replica.log().last_stable_offset(),
        replica.log().end_offset()
    );
}

#[test]
fn compaction_makes_room_on_a_full_disk_although_its_whole_result_would_not_fit() {
    let mut replica = Replica::new(0);
    let value = "v".repeat(20 * KIB);
    (0..200).for_each(|count| replica.write(None, &format!("{}={value}", count / 2)));
    replica.0.simulation.run_until_idle();
    replica.0.disk().set_free_space(0);
    fill_for_good(&mut replica.0, 100);
    replica.commit();

    let before = replica.log().size();
    replica.compact();
    assert!(replica.log().size() < before * 6 / 10);
    replica.0.append(0, 10 * KIB).unwrap();
    replica.0.check_logs();
}

//! A disk that fails, fills up or slows down.

use std::time::Duration;

use futures::FutureExt;

use super::world::{KIB, World, root};
use crate::runtime::{Crash, Disk};
use crate::storage::AppendError;

#[test]
fn a_failed_write_or_sync_ends_acknowledgements() {
    // A small batch goes to the journal. A large one also goes straight to its segment.
    for (size, successes) in [(100, 0), (50 * KIB, 0), (50 * KIB, 1)] {
        let mut world = World::with_partitions(0, 1);
        world.append(0, 100).unwrap();
        world.simulation.run_until_idle();
        let partition = world.partitions[0].clone();
        let acknowledged = partition.log.high_watermark();

        world.disk().fail_after(successes);
        for _ in 0..2 {
            let (batch, now) = (world.batch(size), world.wall_clock());
            let mut produce = partition.produce(batch, None, now).boxed_local();
            assert!((&mut produce).now_or_never().is_none());
            world.simulation.run_until_idle();
            assert!(produce.now_or_never().is_none());
        }
        let failure = world.failure.take().unwrap().to_string();
        assert!(failure.contains("Input/output error"), "{failure}");
        assert_eq!(partition.log.high_watermark(), acknowledged);
        world.restart(Crash::PowerLoss);
        world.check_logs();
    }
}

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

#[test]
fn a_full_disk_refuses_appends_and_recovers_by_itself() {
    // Padding, wide folders and preallocation each take space beyond the batches' own.
    for (seed, (partitions, size)) in (0..).zip([(1, 300), (40, 5 * KIB), (8, 40 * KIB)]) {
        let mut world = World::new(seed);
        world.limits.bytes = 1 << 30;
        world.disk().set_free_space(3 * 1024 * KIB as u64);
        world.start().unwrap();
        world.create_topic(partitions);
        assert!(fill_disk(&mut world, size) > 0);
        for _ in 0..3 {
            world.wait(Duration::from_secs(3));
            fill_disk(&mut world, size);
        }
        world.restart(Crash::PowerLoss);
        fill_disk(&mut world, size);
        world.check_logs();

        world.disk().set_free_space(1 << 30);
        // A refusal has the store measure again, so the producer's retry succeeds.
        let _ = world.append(0, size);
        world.wait(Duration::from_secs(2));
        world.append(0, size).unwrap();
        world.stop();
        world.check_files();
    }
}

#[test]
fn segments_that_grow_in_step_leave_room_for_the_journal() {
    for megabytes in 2..8 {
        let mut world = World::new(megabytes);
        world.limits.bytes = 1 << 30;
        world.disk().set_free_space(megabytes << 20);
        world.start().unwrap();
        world.create_topic(4);
        let mut partitions = (0..4).cycle();
        while world.append(partitions.next().unwrap(), 30 * KIB).is_ok() {
            // Slow enough that the store keeps measuring, but not so slow that it trims.
            world.wait(Duration::from_millis(100));
            let free = world.simulation.block_on(world.disk().free_space(root()));
            assert!(free.unwrap() >= 2 * world.resources.journal_file_size);
        }
    }
}

#[test]
fn deleting_a_topic_makes_room_on_a_full_disk() {
    let mut world = World::new(0);
    world.disk().set_free_space(4 * 1024 * KIB as u64);
    world.start().unwrap();
    world.create_topic(1);
    while fill_disk(&mut world, 100 * KIB) > 0 {
        world.wait(Duration::from_secs(2));
    }
    world.delete_topic_of(&world.partitions[0].clone());
    world.wait(Duration::from_secs(5));
    world.create_topic(1);
    world.append(0, 100 * KIB).unwrap();
}

#[test]
fn a_slow_disk_holds_producers_back_instead_of_filling_memory() {
    let mut world = World::with_partitions(0, 4);
    world.disk().set_delay(Duration::from_millis(20));
    (0..1_500).for_each(|count| world.begin_append(count % 4, 4 * KIB));
    let (tails, mut peak) = (&world.stores[0].volume.tails, 0);
    world.run_until(|| {
        peak = peak.max(tails.used());
        peak > 0 && tails.used() == 0
    });
    // The append that takes the last of the room may open one more page.
    assert!((tails.limit()..tails.limit() + 256 * KIB).contains(&peak));
    world.check_logs();
}

//! A disk that fails, tears, stumbles or slows down.

use std::time::Duration;

use futures::FutureExt;

use super::replicas::Replica;
use super::world::{KIB, World};
use crate::runtime::Crash;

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

/// A failed sync may have been the only report of a loss, to whichever file that was.
#[test]
fn a_failed_write_or_sync_of_compaction_ends_the_store_too() {
    for successes in 0..8 {
        let replica = Replica::new(successes as u64);
        ["a=1", "a=2"]
            .into_iter()
            .for_each(|record| replica.write(None, record));
        replica.commit();
        replica.begin_compaction(0);
        let world = &replica.0;
        world.disk().fail_after(successes);
        world
            .simulation
            .run_until(|| world.failure.borrow().is_some());
    }
}

/// The power fails at each step of a commit that rewrites the block of earlier records.
#[test]
fn a_torn_rewrite_of_a_partial_block_keeps_the_records_that_were_in_it() {
    for steps in 0..60 {
        let mut world = World::with_partitions(steps, 1);
        world.append(0, 1500).unwrap();
        // From here on the segment alone has the first batch.
        world.stop();
        world.start().unwrap();
        world.append(0, 100).unwrap();
        world.begin_append(0, 20 * KIB);
        (0..steps / 3).for_each(|_| _ = world.simulation.step());
        world.restart(Crash::PowerLoss);
        world.check_logs();
    }
}

/// The disk panics if a buffer changes in flight, or if two writes of one block overlap.
#[test]
fn appends_during_slow_writes_are_acknowledged_in_order_and_leave_those_writes_alone() {
    for seed in 0..10 {
        let mut world = World::with_partitions(seed, 1);
        world.append(0, 100).unwrap();
        world.disk().set_delay(Duration::from_micros(500));
        for _ in 0..100 {
            let size = world.pick(&[10, 1000, 9 * KIB]);
            world.begin_append(0, size);
            world.wait(Duration::from_micros(100));
        }
        // The log must keep its synced offset, whichever commits in flight have arrived.
        world.restart(Crash::PowerLoss);
        world.check_logs();
    }
}

#[test]
fn short_and_refused_reads_and_writes_are_completed() {
    let mut world = World::with_partitions(0, 2);
    world.disk().set_stumbling(true);
    for count in 0..200 {
        world.append(count % 2, count * 200).unwrap();
        if count % 40 == 0 {
            world.restart(Crash::PowerLoss);
        }
    }
    world.stop();
    world.check_files();
    world.start().unwrap();
    world.check_logs();
}

#[test]
fn one_block_of_memory_is_enough_for_many_logs_and_for_their_recovery() {
    let mut world = World::new(0);
    (world.resources.tail_bytes, world.resources.cold_bytes) = (4 * KIB, 0);
    world.start().unwrap();
    world.create_topic(20);
    for count in 0..200 {
        let size = world.pick(&[10, 3 * KIB, 50 * KIB]);
        world.begin_append(count % 20, size);
    }
    world.check_logs();
    world.restart(Crash::PowerLoss);
    world.check_logs();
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

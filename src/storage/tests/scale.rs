//! Paths that only large batches, many logs or long indexes reach.

use std::time::Duration;

use super::world::{KIB, World};
use crate::model::{Offset, Timestamp};
use crate::record::{BatchBuilder, Codec};
use crate::runtime::{BLOCK_SIZE, Crash};
use crate::storage::{Bound, Resources};

/// A running world with the broker's own sizes.
fn full_size(partitions: i32) -> World {
    let mut world = World::new(0);
    world.resources.journal_file_size = Resources::JOURNAL_FILE_SIZE;
    world.resources.tail_bytes = 64 << 20;
    world.limits.bytes = 1 << 30;
    world.start().unwrap();
    world.create_topic(partitions);
    world
}

#[test]
fn a_batch_larger_than_any_page_or_write_survives_a_power_loss() {
    let mut world = full_size(1);
    world.append(0, 100).unwrap();
    let mut value = vec![0; 5 << 20];
    world.random.fill(&mut value);
    let (mut builder, now) = (BatchBuilder::new(Codec::None), world.wall_clock());
    builder.push(now, None, Some(&value));
    let produce = world.partitions[0].produce(builder.finish(), None, now);
    world.simulation.block_on(produce).unwrap();
    world.restart(Crash::PowerLoss);
    world.check_logs();
}

#[test]
fn a_checkpoint_of_hundreds_of_logs_survives_a_power_loss() {
    let mut world = full_size(300);
    for partition in 0..300 {
        world.begin_append(partition, 10 * KIB);
    }
    world.finish_clients();
    world.simulation.block_on(world.stores[0].checkpoint());
    world.restart(Crash::PowerLoss);
    world.check_logs();
}

#[test]
fn quiet_logs_that_are_read_again_need_the_disk_only_once_they_have_grown() {
    let mut world = full_size(50);
    (0..50).for_each(|partition| world.append(partition, 100).unwrap());
    world.restart(Crash::Kill);
    let bytes_to_read_all = |world: &World| {
        let before = world.disk().bytes_read();
        for partition in &world.partitions {
            let read = partition.read(Offset(0), 64 * KIB, true, Bound::HighWatermark);
            let next = world.simulation.block_on(read).unwrap();
            assert_eq!(next, partition.log.end_offset());
        }
        world.disk().bytes_read() - before
    };
    assert_eq!(bytes_to_read_all(&world), 50 * BLOCK_SIZE);
    assert_eq!(bytes_to_read_all(&world), 0);

    world.append(7, 100).unwrap();
    world.wait(Duration::from_secs(10));
    assert_eq!(bytes_to_read_all(&world), BLOCK_SIZE);
    world.wait(Duration::from_secs(30));
    assert_eq!(bytes_to_read_all(&world), 50 * BLOCK_SIZE);
}

#[test]
fn a_look_up_reads_little_of_a_long_segment() {
    const BATCHES: usize = 6_000;
    let mut world = World::new(0);
    (world.limits.bytes, world.limits.index_interval) = (1 << 30, 0);
    world.start().unwrap();
    world.create_topic(1);
    for _ in 0..BATCHES / 10 {
        (0..10).for_each(|_| world.begin_append(0, 500));
        world.wait(Duration::from_millis(10));
    }
    world.finish_clients();
    world.stop();
    world.start().unwrap();

    let partition = &world.partitions[0];
    for place in (0..BATCHES).step_by(499) {
        let header = partition.history.borrow().batches[place].header;
        let before = world.disk().bytes_read();
        world.simulation.block_on(async {
            partition
                .read(header.base_offset(), 1, true, Bound::HighWatermark)
                .await
                .unwrap();
            partition.find_time(header.max_timestamp()).await.unwrap();
        });
        let read = world.disk().bytes_read() - before;
        assert!(read < partition.log.size() as usize / 4, "{read} bytes");
    }
}

#[test]
fn a_look_up_among_large_batches_reads_only_the_one_it_finds() {
    const SIZE: usize = 400 * KIB;
    let mut world = full_size(1);
    let start = world.wall_clock();
    let time_of = |record: i64| Timestamp(start.0 + record);
    for batch in 0..5 {
        let mut builder = BatchBuilder::new(Codec::None);
        for record in [2 * batch, 2 * batch + 1] {
            builder.push(time_of(record), None, Some(&vec![0; SIZE / 2]));
        }
        let produce = world.partitions[0].produce(builder.finish(), None, start);
        world.simulation.block_on(produce).unwrap();
    }
    world.stop();
    world.start().unwrap();

    // Backwards, so that no read continues the last. No index vouches for the first batch's
    // time, so the way to the second leads through it.
    for record in [9, 8, 7, 6, 5, 4, 1, 0] {
        let before = world.disk().bytes_read();
        let search = world.partitions[0].find_time(time_of(record));
        world.simulation.block_on(search).unwrap();
        let read = world.disk().bytes_read() - before;
        assert!(read < 2 * SIZE, "{read} bytes for record {record}");
    }
}

//! Power losses in windows too narrow for the property test's few default seeds.

use std::time::Duration;

use super::world::{KIB, World};
use crate::runtime::Crash;

fn begin_checkpoint(world: &World) {
    let store = world.stores[0].clone();
    world.spawn_client(async move { store.checkpoint().await });
}

/// A run's first commit waits for a journal file, so the checkpoint writes the segment first.
#[test]
fn a_direct_write_that_a_checkpoint_overtook_is_synced_before_it_is_acknowledged() {
    for seed in 0..20 {
        let mut world = World::with_partitions(seed, 1);
        let log = world.partitions[0].log.clone();
        world.begin_append(0, 50 * KIB);
        world.run_until(|| log.end_offset() > log.high_watermark());
        begin_checkpoint(&world);
        world.run_until(|| log.end_offset() == log.high_watermark());
        world.restart(Crash::PowerLoss);
        world.check_logs();
    }
}

#[test]
fn journal_files_are_not_reused_while_their_checkpoint_is_under_way() {
    const PARTITIONS: usize = 20;
    for head_start in (0..80).step_by(8) {
        let mut world = World::new(head_start);
        world.resources.journal_file_size = 64 * KIB as u64;
        world.start().unwrap();
        world.create_topic(PARTITIONS as i32);
        (0..60).for_each(|count| world.append(count % PARTITIONS, 100).unwrap());
        // A store that is not busy syncs one file at a time, so its checkpoint is slow.
        world.wait(Duration::from_millis(600));
        begin_checkpoint(&world);
        world.wait(Duration::from_millis(head_start));
        (0..25).for_each(|_| world.append(0, 100).unwrap());
        world.restart(Crash::PowerLoss);
        world.check_logs();
    }
}

//! Power losses and cuts in windows too narrow for the property test's few default seeds.

use std::path::Path;
use std::time::Duration;

use super::replicas::Replica;
use super::replication::Cut;
use super::steps::spawn_reader;
use super::transactions::TRANSACTORS;
use super::world::{KIB, World, root};
use crate::model::Offset;
use crate::runtime::{Change, Crash};
use crate::storage::{Bound, RetentionLimits, layout};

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
fn a_kill_during_a_cut_that_precedes_the_first_record_is_not_taken_for_a_lost_journal() {
    for steps in 0..60 {
        let mut world = World::with_partitions(steps, 1);
        let partition = world.partitions[0].clone();
        world.spawn_client(partition.cut(Cut::Restart(Offset(500))));
        (0..steps).for_each(|_| _ = world.simulation.step());
        world.restart(Crash::Kill);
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

#[test]
fn a_cut_syncs_the_segments_that_a_checkpoint_under_way_has_only_written() {
    const PARTITIONS: usize = 40;
    for head_start in (0..120).step_by(8) {
        let mut world = World::new(head_start);
        world.limits.bytes = 2 * KIB as u64;
        world.start().unwrap();
        world.create_topic(PARTITIONS as i32);
        // The folder of partition 9 is synced last.
        let places = [9; 4].into_iter().chain(0..PARTITIONS);
        places.for_each(|place| world.append(place, KIB).unwrap());
        world.wait(Duration::from_millis(600));
        begin_checkpoint(&world);
        world.wait(Duration::from_millis(head_start));
        let partition = &world.partitions[9];
        let cut = partition.cut(Cut::Truncate(partition.log.end_offset().after(-1)));
        world.simulation.block_on(cut);
        world.restart(Crash::PowerLoss);
        world.check_logs();
    }
}

#[test]
fn what_was_read_ahead_before_a_cut_is_not_served_after_it() {
    let replica = Replica::new(0);
    replica.write(None, "a=1");
    replica.write(None, "b=old");
    replica.0.simulation.run_until_idle();
    let read = |offset| replica.run(replica.partition().read(offset, 1, true, Bound::End));
    let next = read(Offset(0)).unwrap();
    replica.cut(Cut::Truncate(next));
    replica.write(None, "b=new");
    replica.0.wait(Duration::from_secs(2));
    assert_eq!(read(next).unwrap(), Offset(2));
}

#[test]
fn segments_that_expired_before_a_restart_at_a_lower_offset_take_no_new_ones_with_them() {
    let mut replica = Replica::new(0);
    let fill = |replica: &mut Replica| (0..8).for_each(|_| replica.0.append(0, 50 * KIB).unwrap());
    fill(&mut replica);
    replica.commit();
    let (store, now) = (replica.partition().store.clone(), replica.0.wall_clock());
    let limits = RetentionLimits {
        bytes: Some(0),
        age_ms: None,
    };
    let expired = store.expire(replica.log(), limits, now).unwrap();
    replica.cut(Cut::Restart(Offset(0)));
    fill(&mut replica);
    replica.run(store.free(vec![expired])).unwrap();
    replica.0.check_logs();
}

#[test]
fn a_compaction_that_a_truncation_overtakes_brings_nothing_back() {
    for steps in (0..200).step_by(5) {
        let replica = Replica::new(steps as u64);
        for record in ["a=1", "b=1", "a=old"] {
            replica.write(None, record);
        }
        replica.commit();
        replica.begin_compaction(steps);
        replica.cut(Cut::Truncate(Offset(2)));
        replica.write(None, "c=new");
        replica.0.check_logs();
    }
}

#[test]
fn a_cut_of_a_marker_that_compaction_went_by_empties_the_log() {
    let (replica, [first, second, _]) = (Replica::new(0), TRANSACTORS);
    replica.write(None, "a=1");
    replica.write(Some(first), "a=2");
    replica.commit();
    replica.compact();
    // This one stays open, and keeps the cleaner from the marker's segment.
    replica.write(Some(second), "b=1");
    replica.end(first, true);
    replica.commit();
    replica.compact();
    assert_eq!(replica.committed(), ["a=2"]);
    replica.cut(Cut::Truncate(Offset(3)));
    assert!(replica.batches().is_empty());
}

#[test]
fn a_cut_of_a_marker_whose_batches_compaction_removed_empties_the_log() {
    let (replica, [first, second, _]) = (Replica::new(0), TRANSACTORS);
    replica.write(Some(first), "a=1");
    replica.write(None, "b=1");
    replica.commit();
    replica.compact();
    // This one stays open, and keeps the cleaner from the marker's segment.
    replica.write(Some(second), "c=1");
    replica.end(first, false);
    replica.write(Some(first), "a=2");
    replica.commit();
    replica.compact();
    assert_eq!(replica.batches()[0].header.base_offset(), Offset(1));
    replica.cut(Cut::Truncate(Offset(3)));
    assert!(replica.batches().is_empty());
}

#[test]
fn no_reader_meets_the_files_of_a_swap_that_failed() {
    for successes in 0..30 {
        let replica = Replica::new(successes as u64);
        (0..3).for_each(|_| replica.write(None, "a=1"));
        replica.commit();
        replica.begin_compaction(0);
        let (world, log) = (&replica.0, replica.log().clone());
        world.disk().fail_after(successes);
        (world.simulation).run_until(|| world.failure.borrow().is_some() || !world.has_clients());
        spawn_reader(world, async move {
            let records = log.read(Offset(2), KIB, true, Bound::End).await?;
            assert!(records.size > 0);
            Ok(())
        });
        (0..200).for_each(|_| _ = world.simulation.step());
    }
}

#[test]
fn an_empty_segment_whose_file_is_yet_to_be_made_is_not_damaged() {
    let mut replica = Replica::new(0);
    let (far, now) = (Offset(1 << 32), replica.0.wall_clock());
    let epoch = replica.partition().epoch().unwrap();
    for _ in 0..3 {
        let mut batch = replica.0.batch(15 * KIB);
        batch
            .header
            .place(far.max(replica.log().end_offset()), epoch);
        replica.partition().replicate(batch, now).unwrap();
    }
    replica.sync();
    replica.log().state.borrow_mut().evict(None, false);
    assert_eq!(replica.0.files_of(replica.partition(), "log").len(), 1);
    assert_eq!(replica.batches()[0].header.base_offset(), far);
}

#[test]
fn a_cut_that_a_kill_left_unsynced_outlasts_a_power_loss_in_its_recovery() {
    let is_begun = |world: &World, change, file: &Path| {
        let changes = world.disk().take_changes();
        changes.iter().any(|it| (it.0, &*it.1) == (change, file))
    };
    let (own, base) = (layout::own_folder(root()), layout::base_checkpoint(root()));
    for seed in 0..40 {
        let mut replica = Replica::new(seed);
        replica.write(None, "a=1");
        replica.write(None, "a=2");
        replica.0.restart(Crash::Kill);
        let cut = replica.partition().cut(Cut::Truncate(Offset(1)));
        let world = &mut replica.0;
        world.spawn_client(cut);
        world.disk().take_changes();
        world.run_until(|| is_begun(world, Change::Sync, &own));
        world.crash(Crash::Kill);

        let draft = base.with_extension("new");
        let recovered = world.recover_until(|world| is_begun(world, Change::Sync, &draft));
        assert!(recovered.is_none());
        world.crash(Crash::PowerLoss);
        world.start().unwrap();
    }
}

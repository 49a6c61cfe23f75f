//! Files that change behind storage's back: it refuses or works around them, and never lies.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::world::{KIB, World, root};
use crate::model::{Offset, ShardId};
use crate::record::HEADER_SIZE;
use crate::runtime::{BLOCK_SIZE, Crash, Disk};
use crate::storage::{Bound, CompactionPolicy, ReadError, RecoveryError, layout};

fn journal() -> PathBuf {
    layout::journal_file(root(), ShardId(0), 0)
}

fn flip(world: &World, path: &Path, position: usize, bit: u8) {
    let flip = |bytes: &mut Vec<u8>| bytes[position] ^= 1 << bit;
    world.disk().with_bytes(path, flip);
}

fn batch_count(world: &World) -> usize {
    world.partitions[0].history.borrow().batches.len()
}

/// A killed world whose journal has three commits of a block each. The first was acknowledged.
/// The other two were in flight together, and reached the disk.
fn with_unfinished_commits() -> World {
    let mut world = World::with_partitions(0, 1);
    world.append(0, 100).unwrap();
    let partition = world.partitions[0].clone();
    let acknowledged = partition.log.high_watermark();
    world.disk().set_delay(Duration::from_millis(50));
    for _ in 0..2 {
        world.begin_append(0, 100);
        world.wait(Duration::from_millis(1));
    }
    world.finish_clients();
    world.disk().set_delay(Duration::ZERO);
    world.crash(Crash::Kill);
    partition.history.borrow_mut().promised = acknowledged;
    world
}

#[test]
fn damage_to_an_acknowledged_commit_refuses_the_start() {
    // In the commit's header, in its entry, and in the batch.
    for position in [10, 50, 150] {
        let mut world = with_unfinished_commits();
        flip(&world, &journal(), position, 0);
        assert!(matches!(world.start(), Err(RecoveryError::Damaged { .. })));

        // The refusal changed nothing.
        flip(&world, &journal(), position, 0);
        world.start().unwrap();
        assert_eq!(batch_count(&world), 3);
    }
}

#[test]
fn damage_to_an_acknowledged_direct_write_refuses_the_start() {
    let mut world = World::with_partitions(0, 1);
    world.append(0, 50 * KIB).unwrap();
    world.append(0, 100).unwrap();
    world.crash(Crash::Kill);
    let segments = world.files_of(&world.partitions[0], "log");
    flip(&world, &segments[0], 20 * KIB, 0);
    assert!(matches!(world.start(), Err(RecoveryError::Damaged { .. })));
}

#[test]
fn a_journal_file_that_is_lost_or_cut_short_after_a_crash_refuses_the_start() {
    // A file holds 64 such commits. Nothing in the first refers to the second.
    let lengths = [
        None,
        Some(0),
        Some(20 * BLOCK_SIZE),
        Some(20 * BLOCK_SIZE + 9),
    ];
    for (number, length) in lengths.into_iter().flat_map(|it| [(0, it), (1, it)]) {
        let mut world = World::with_partitions(0, 1);
        (0..100).for_each(|_| world.append(0, 100).unwrap());
        world.crash(Crash::PowerLoss);
        let file = layout::journal_file(root(), ShardId(0), number);
        let injury = match length {
            Some(length) => world.disk().set_length(&file, length as u64),
            None => world.disk().remove_file(&file),
        };
        world.simulation.block_on(injury).unwrap();
        assert!(matches!(world.start(), Err(RecoveryError::Damaged { path, .. }) if path == file));
    }
}

#[test]
fn the_loss_of_one_shard_s_only_journal_file_refuses_the_start() {
    let mut world = World::new(0);
    world.shards = 2;
    world.start().unwrap();
    world.create_topic(8);
    (0..8).for_each(|index| world.append(index, 100).unwrap());
    world.crash(Crash::PowerLoss);
    let removal = world.disk().remove_file(&journal());
    world.simulation.block_on(removal).unwrap();
    assert!(matches!(world.start(), Err(RecoveryError::Damaged { .. })));
}

#[test]
fn a_torn_tail_is_cut_and_the_commit_after_it_never_comes_back() {
    let mut world = with_unfinished_commits();
    flip(&world, &journal(), BLOCK_SIZE + 150, 0);
    world.start().unwrap();
    assert_eq!(batch_count(&world), 1);

    // The new run reuses the file, and its third commit would lie where the stale one does.
    let third = |world: &World| {
        let third = |bytes: &mut Vec<u8>| bytes[2 * BLOCK_SIZE..3 * BLOCK_SIZE].to_vec();
        world.disk().with_bytes(&journal(), third)
    };
    let stale = third(&world);
    world.append(0, 10).unwrap();
    world.append(0, 10).unwrap();
    assert!(third(&world) == stale && stale.starts_with(b"CLJ"));
    world.restart(Crash::PowerLoss);
    assert_eq!(batch_count(&world), 3);
    world.check_logs();
}

#[test]
fn a_damaged_checkpoint_refuses_the_start() {
    let checkpoints = [
        layout::base_checkpoint(root()),
        layout::shard_checkpoint(root(), ShardId(0)),
    ];
    for path in checkpoints {
        let mut world = stopped_after(3, 100);
        flip(&world, &path, 28, 0);
        assert!(matches!(world.start(), Err(RecoveryError::Damaged { .. })));
    }
}

/// A cleanly stopped world with one partition.
fn stopped_after(batches: usize, size: usize) -> World {
    let mut world = World::with_partitions(0, 1);
    for _ in 0..batches {
        world.append(0, size).unwrap();
        world.wait(Duration::from_millis(10));
    }
    world.stop();
    world
}

#[test]
fn a_damaged_batch_is_neither_served_nor_skipped() {
    let mut world = stopped_after(5, 20);
    let path = world.files_of(&world.partitions[0], "log").remove(0);
    let batches = world.partitions[0].history.borrow().batches.clone();
    world.resources.cold_bytes = 0;
    world.start().unwrap();

    let mut start = 0;
    for batch in batches {
        let bytes = 0..HEADER_SIZE + 8;
        for (byte, bit) in bytes.flat_map(|byte| [0, 1, 3].map(|bit| (byte, bit))) {
            flip(&world, &path, start + byte, bit);
            for offset in [batch.header.base_offset(), batch.header.last_offset()] {
                let read = world.partitions[0].read(offset, 1, true, Bound::HighWatermark);
                let outcome = world.simulation.block_on(read);
                let is_refused = matches!(outcome, Err(ReadError::Damaged { .. }));
                assert!(is_refused, "byte {byte} at offset {offset}: {outcome:?}");
            }
            flip(&world, &path, start + byte, bit);
        }
        start += batch.header.size();
    }
    world.check_logs();
}

#[test]
fn the_batches_before_a_damaged_one_are_served() {
    // A raised base offset shows only in the next header. The other byte is under the CRC.
    for byte in [7, HEADER_SIZE + 2] {
        let mut world = stopped_after(5, 20);
        let path = world.files_of(&world.partitions[0], "log").remove(0);
        let batches = world.partitions[0].history.borrow().batches.clone();
        let sound: usize = batches[..3].iter().map(|batch| batch.header.size()).sum();
        world
            .disk()
            .with_bytes(&path, |bytes| bytes[sound + byte] ^= 0x10);
        world.start().unwrap();

        let read = |offset| world.partitions[0].read(offset, 64 * KIB, true, Bound::HighWatermark);
        let next = world.simulation.block_on(read(Offset(0))).unwrap();
        assert_eq!(next, batches[3].header.base_offset());
        let outcome = world.simulation.block_on(read(next));
        assert!(matches!(outcome, Err(ReadError::Damaged { .. })));
    }
}

#[test]
fn batches_that_moved_together_are_not_served_from_a_log_without_gaps() {
    let mut world = stopped_after(20, 20);
    let path = world.files_of(&world.partitions[0], "log").remove(0);
    let batches = world.partitions[0].history.borrow().batches.clone();
    let mut position = 0;
    for batch in &batches[..2] {
        let raise = |bytes: &mut Vec<u8>| bytes[position + 7] += 1;
        world.disk().with_bytes(&path, raise);
        position += batch.header.size();
    }
    world.start().unwrap();
    let read = world.partitions[0].read(Offset(0), 64 * KIB, true, Bound::HighWatermark);
    let outcome = world.simulation.block_on(read);
    assert!(matches!(outcome, Err(ReadError::Damaged { .. })));
}

/// Reads at, and searches for the time of, every third batch.
fn check_look_ups(world: &World) {
    let partition = &world.partitions[0];
    let batches = partition.history.borrow().batches.clone();
    for header in batches.iter().step_by(3).map(|batch| batch.header) {
        let read = partition.read(header.last_offset(), 1, true, Bound::HighWatermark);
        let next = world.simulation.block_on(read).unwrap();
        assert_eq!(next, header.next_offset());
        let search = partition.find_time(header.max_timestamp());
        world.simulation.block_on(search).unwrap();
    }
}

fn indexes(world: &World) -> Vec<PathBuf> {
    let of_kind = |extension| world.files_of(&world.partitions[0], extension);
    ["index", "timeindex"].map(of_kind).concat()
}

#[test]
fn a_damaged_index_still_gives_right_answers() {
    let injuries: [fn(&mut Vec<u8>); 5] = [
        |index| index.fill(0),
        |index| index.truncate(index.len() / 2),
        |index| index.rotate_left(4),
        // In a time index, the one raises every offset and the other lowers every time.
        |index| index.chunks_exact_mut(12).for_each(|entry| entry[11] |= 16),
        |index| index.chunks_exact_mut(12).for_each(|entry| entry[6] = 0),
    ];
    for injure in injuries {
        let mut world = stopped_after(100, 2 * KIB);
        for path in indexes(&world) {
            world.disk().with_bytes(&path, injure);
        }
        world.start().unwrap();
        check_look_ups(&world);
    }
}

#[test]
fn a_missing_index_is_rebuilt_on_first_use() {
    for crashed in [false, true] {
        let mut world = stopped_after(100, 2 * KIB);
        if crashed {
            world.start().unwrap();
            world.append(0, 100).unwrap();
            world.crash(Crash::Kill);
        }
        for path in indexes(&world) {
            let removal = world.disk().remove_file(&path);
            world.simulation.block_on(removal).unwrap();
        }
        world.start().unwrap();
        check_look_ups(&world);
        for _ in 0..5 {
            world.append(0, 2 * KIB).unwrap();
        }
        world.stop();
        world.check_files();
    }
}

#[test]
fn holes_are_no_wider_than_the_damage_and_filling_them_restores_the_file() {
    let mut world = stopped_after(40, 2 * KIB);
    let path = world.files_of(&world.partitions[0], "log").remove(0);
    let sound = world.disk().with_bytes(&path, |bytes| bytes.clone());
    let batches = world.partitions[0].history.borrow().batches.clone();
    let widest = batches.iter().map(|it| it.header.size()).max().unwrap() as u64;
    world.start().unwrap();
    let log = world.partitions[0].log.clone();

    for round in 0..200 {
        let start = world.random.usize(..sound.len());
        let end = match round % 3 {
            0 => start + 1,
            1 => world.random.usize(start + 1..=sound.len()),
            _ => sound.len(),
        };
        world.disk().with_bytes(&path, |bytes| match round % 3 {
            2 => bytes.truncate(start),
            _ => bytes[start..end].iter_mut().for_each(|byte| *byte ^= 0x55),
        });
        let find = || world.simulation.block_on(log.find_hole(Offset(0), None));
        let hole = find().unwrap().expect("a hole");
        let (from, to) = (hole.span.bytes.start, hole.span.bytes.end);
        assert!(from + widest > start as u64 && to < end as u64 + widest);
        let fill = log.fill(&hole, from, &sound[from as usize..to as usize]);
        world.simulation.block_on(fill).unwrap();
        assert!(world.disk().with_bytes(&path, |bytes| *bytes == sound));
        assert!(find().unwrap().is_none());
    }
    world.restart(Crash::PowerLoss);
    world.check_logs();
}

#[test]
fn a_hole_is_not_filled_once_compaction_has_replaced_its_segment() {
    let mut world = stopped_after(100, 2 * KIB);
    let path = world.files_of(&world.partitions[0], "log").remove(0);
    world.start().unwrap();
    let partition = world.partitions[0].clone();
    flip(&world, &path, HEADER_SIZE, 0);
    let search = partition.log.find_hole(Offset(0), None);
    let hole = world.simulation.block_on(search).unwrap().expect("a hole");
    // As if the cleaner had read the batch before it was damaged.
    flip(&world, &path, HEADER_SIZE, 0);

    let policy = CompactionPolicy {
        dirty_ratio: 0.0,
        min_lag_ms: 0,
        max_lag_ms: i64::MAX,
        tombstone_ms: 0,
        expires: false,
    };
    let round = world.cleaning_round(&partition, policy, 1024 * KIB);
    assert!(world.simulation.block_on(round));
    let fill = partition.log.fill(&hole, 0, &[0; HEADER_SIZE]);
    let outcome = world.simulation.block_on(fill);
    assert!(matches!(outcome, Err(ReadError::Truncated)), "{outcome:?}");
}

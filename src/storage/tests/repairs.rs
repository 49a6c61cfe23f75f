//! The [offline](crate::storage::offline) tools, on copies of what the simulated disk was left with.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use tempfile::TempDir;
use uuid::Uuid;

use super::clients::Partition;
use super::replicas::{EAGER, Replica};
use super::replication::Cut;
use super::world::{KIB, World, root};
use crate::model::{LeaderEpoch, Offset, ShardId, Timestamp, TopicId};
use crate::runtime::{Change, Crash, Disk};
use crate::storage::flush::Reach;
use crate::storage::offline::{Examination, Remedy, Scope, Survey, Target};
use crate::storage::snapshot::Checkpoint;
use crate::storage::{RecoveryError, journal_format, layout};

const SHARD: ShardId = ShardId(0);

/// A log dir on a real file system. It is in memory, since a repair syncs all of the file system.
struct Copy(TempDir);

impl Copy {
    fn of(world: &World) -> Self {
        let copy = Self(TempDir::new_in("/dev/shm").unwrap());
        for (path, bytes) in contents_of(world, root()) {
            match bytes {
                Some(bytes) => fs::write(copy.path(&path), bytes).unwrap(),
                None => fs::create_dir(copy.path(&path)).unwrap(),
            }
        }
        copy
    }

    fn path(&self, simulated: &Path) -> PathBuf {
        self.0.path().join(simulated.strip_prefix(root()).unwrap())
    }

    fn examine(&self) -> Examination<'static> {
        let survey = Survey::of(&Target::of(self.0.path()).unwrap(), None).unwrap();
        survey.examine(Scope::Total, &|_| ()).unwrap()
    }

    /// For each damage that is found.
    fn remedies(&self) -> Vec<Remedy> {
        let findings = self.examine().report.findings.into_iter();
        let damage = findings.filter(|finding| finding.is_damage());
        damage.map(|finding| finding.remedy).collect()
    }

    fn repair(&self) {
        self.examine().repair(Timestamp(0)).unwrap();
        assert_eq!(self.remedies(), []);
    }

    /// Replaces the world's files by these.
    fn move_back(&self, world: &World) {
        let (disk, run) = (world.disk(), |change| world.simulation.block_on(change));
        for (path, bytes) in contents_of(world, root()).into_iter().rev() {
            match bytes {
                Some(_) => run(disk.remove_file(&path)).unwrap(),
                None => run(disk.remove_folder(&path)).unwrap(),
            }
        }
        let mut folders = vec![root().to_owned()];
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(self.path(&folder)).unwrap() {
                let path = folder.join(entry.unwrap().file_name());
                match fs::read(self.path(&path)) {
                    Ok(bytes) => run(disk.write(&path, bytes)).unwrap(),
                    Err(_) => {
                        run(disk.create_folder(&path)).unwrap();
                        folders.push(path);
                    }
                }
            }
        }
    }
}

/// All that lies within `folder`. A folder has no bytes.
fn contents_of(world: &World, folder: &Path) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
    let mut contents = BTreeMap::new();
    let names = world.simulation.block_on(world.disk().list(folder));
    for path in names.unwrap().iter().map(|name| folder.join(name)) {
        let bytes = world.simulation.block_on(world.disk().read(&path)).ok();
        if bytes.is_none() {
            contents.append(&mut contents_of(world, &path));
        }
        contents.insert(path, bytes);
    }
    contents
}

/// Does what a start does with a log dir that recovery refuses, and gives the repair's remedies.
fn salvage(world: &mut World) -> Vec<Remedy> {
    assert!(matches!(world.start(), Err(RecoveryError::Damaged { .. })));
    let copy = Copy::of(world);
    let remedies = copy.remedies();
    copy.repair();
    copy.move_back(world);
    world.start().unwrap();
    remedies
}

#[test]
fn a_repair_that_is_interrupted_leaves_a_damaged_cut_to_be_found_again() {
    let mut replica = Replica::new(0);
    replica.write(None, "a=1");
    replica.write(None, "a=2");
    replica.cut(Cut::Truncate(Offset(1)));
    replica.write(None, "b=3");
    let world = &mut replica.0;
    world.crash(Crash::Kill);
    let cut = layout::cut_file(root(), SHARD, 0);
    world.disk().with_bytes(&cut, |bytes| bytes[30] ^= 1);

    let copy = Copy::of(world);
    let draft = copy.path(&layout::base_checkpoint(root()).with_extension("new"));
    fs::create_dir(&draft).unwrap();
    copy.examine().repair(Timestamp(0)).unwrap_err();
    fs::remove_dir(draft).unwrap();
    copy.move_back(world);

    assert_eq!(salvage(world), [Remedy::Rebuild]);
    replica.commit();
    assert_eq!(replica.committed(), ["a=1", "b=3"]);
}

#[test]
fn a_checkpoint_that_is_lost_at_any_step_of_a_swap_costs_no_record() {
    let value = "v".repeat(20 * KIB);
    let record = |number: usize| format!("{}={number}{value}", number / 2);
    for (seed, renames) in (0..).zip((0..24).flat_map(|renames| [renames; 2])) {
        let mut replica = Replica::new(seed);
        (0..16).for_each(|number| replica.write(None, &record(number)));
        replica.commit();
        replica.0.wait(Duration::from_secs(3));
        let (world, mut begun) = (&mut replica.0, 0);
        let round = world.cleaning_round(&world.partitions[0], EAGER, 1024 * KIB);
        world.spawn_client(async { assert!(round.await) });
        world.disk().take_changes();
        world.run_until(|| {
            let changes = world.disk().take_changes();
            begun += changes.iter().filter(|it| it.0 == Change::Rename).count();
            begun > renames || !world.has_clients()
        });
        assert!(begun > 0, "the swap has begun");
        assert!(renames < 23 || !world.has_clients(), "the swap has ended");
        world.crash(Crash::Kill);
        let checkpoint = layout::shard_checkpoint(root(), SHARD);
        world.disk().with_bytes(&checkpoint, Vec::clear);

        assert_eq!(salvage(world), [Remedy::Rebuild], "after {renames} renames");
        replica.commit();
        let kept = replica.committed();
        let is_kept = |number| kept.contains(&record(number));
        assert!((1..16).step_by(2).all(is_kept), "after {renames} renames");
    }
}

#[test]
fn a_gap_that_a_follower_copied_is_no_damage_once_its_checkpoint_is_lost() {
    let endings: [fn(&mut World); 2] = [World::stop, |world| world.crash(Crash::PowerLoss)];
    let sizes = [100, 50 * KIB];
    for (end, size) in endings
        .into_iter()
        .flat_map(|end| sizes.map(|it| (end, it)))
    {
        let mut replica = Replica::new(0);
        for base in [0, 1000] {
            let (mut batch, now) = (replica.0.batch(size), replica.0.wall_clock());
            batch.header.place(Offset(base), LeaderEpoch(0));
            replica.partition().replicate(batch, now).unwrap();
            replica.sync();
        }
        let world = &mut replica.0;
        end(world);
        let checkpoint = layout::shard_checkpoint(root(), SHARD);
        world.disk().with_bytes(&checkpoint, Vec::clear);

        assert_eq!(salvage(world), [Remedy::Rebuild]);
        assert_eq!(replica.batches().len(), 2);
    }
}

#[test]
fn a_raised_last_offset_is_damage_even_when_nothing_tells_the_end_of_the_log() {
    let mut world = World::with_partitions(0, 1);
    world.append(0, 100).unwrap();
    world.stop();
    let segment = world.files_of(&world.partitions[0], "log").remove(0);
    world.disk().with_bytes(&segment, |bytes| bytes[7] += 1);
    let copy = Copy::of(&world);
    fs::remove_file(copy.path(&layout::shard_checkpoint(root(), SHARD))).unwrap();
    fs::write(copy.path(&layout::journal_file(root(), SHARD, 0)), []).unwrap();
    assert!(copy.remedies().contains(&Remedy::Drop));
    copy.repair();
}

#[test]
fn a_damaged_entry_is_not_believed_because_its_batch_is_damaged_too() {
    // In the partition, the segment, the position and the bytes that were written directly.
    for field in [19, 27, 28, 32] {
        let mut world = World::with_partitions(0, 1);
        (0..2).for_each(|_| world.append(0, 100).unwrap());
        world.crash(Crash::Kill);
        let journal = layout::journal_file(root(), SHARD, 0);
        world.disk().with_bytes(&journal, |bytes| {
            let entry = &mut bytes[journal_format::HEADER_SIZE..];
            [field, 140].into_iter().for_each(|at| entry[at] ^= 1);
        });
        let copy = Copy::of(&world);
        assert_eq!(copy.remedies()[0], Remedy::DropUnknown, "{field}");
        copy.repair();
    }
}

#[test]
fn an_entry_that_damage_moved_into_the_checkpoint_is_not_passed_over() {
    let mut world = World::with_partitions(0, 1);
    world.append(0, 1000).unwrap();
    world.restart(Crash::Kill);
    (0..2).for_each(|_| world.append(0, 100).unwrap());
    world.crash(Crash::Kill);
    let journal = layout::journal_file(root(), SHARD, 0);
    world.disk().with_bytes(&journal, |bytes| {
        let entry = &mut bytes[journal_format::HEADER_SIZE..];
        (entry[30], entry[140]) = (0, !entry[140]);
    });
    assert_eq!(Copy::of(&world).remedies()[0], Remedy::DropUnknown);
}

#[test]
fn a_gap_at_which_a_follower_rolled_is_noted() {
    let mut replica = Replica::new(0);
    for base in [0, 1 << 40] {
        let (mut batch, now) = (replica.0.batch(100), replica.0.wall_clock());
        batch.header.place(Offset(base), LeaderEpoch(0));
        replica.partition().replicate(batch, now).unwrap();
    }
    let note = replica.log().path().join(layout::GAPS_NOTE);
    replica.0.stop();
    let copy = Copy::of(&replica.0);
    fs::remove_file(copy.path(&note)).unwrap();
    assert_eq!(copy.remedies(), [Remedy::Rebuild]);
    copy.repair();
}

#[test]
fn a_checkpoint_with_a_right_checksum_and_an_impossible_log_is_rebuilt() {
    let mut world = World::with_partitions(0, 1);
    world.append(0, 100).unwrap();
    world.stop();
    let path = layout::shard_checkpoint(root(), SHARD);
    world.disk().with_bytes(&path, |bytes| {
        let mut checkpoint = Checkpoint::decode(bytes).ok().unwrap();
        checkpoint.logs.values_mut().for_each(|log| log.truncate(5));
        *bytes = checkpoint.encode();
    });
    assert_eq!(salvage(&mut world), [Remedy::Rebuild]);
    world.check_logs();
}

#[test]
fn a_folder_that_names_an_unknown_topic_is_damage_even_without_the_metadata() {
    let endings: [fn(&mut World); 2] = [World::stop, |world| world.crash(Crash::Kill)];
    for end in endings {
        let mut world = World::with_partitions(0, 1);
        world.append(0, 50 * KIB).unwrap();
        end(&mut world);
        let copy = Copy::of(&world);
        let folder = copy.path(&world.partitions[0].log.path());
        let other = layout::partition_metadata(TopicId(Uuid::from_u128(7)));
        fs::write(folder.join(layout::PARTITION_METADATA), other).unwrap();

        assert_eq!(copy.remedies(), [Remedy::Start]);
        copy.examine().repair(Timestamp(0)).unwrap_err();

        // Without this checkpoint, folders that no log has are taken at their word.
        fs::remove_file(copy.path(&layout::base_checkpoint(root()))).unwrap();
        assert_eq!(copy.remedies()[..2], [Remedy::Rebuild, Remedy::Start]);
        copy.examine().repair(Timestamp(0)).unwrap_err();
        assert!(folder.exists());
    }
}

#[test]
fn a_folder_whose_new_topic_the_journal_tells_of_is_not_disputed() {
    let mut world = World::with_partitions(0, 1);
    world.append(0, 50 * KIB).unwrap();
    let old = world.partitions[0].clone();
    world.delete_topic_of(&old);
    world.finish_clients();
    drop(old);
    world.create_topic(1);
    world.append(0, 50 * KIB).unwrap();
    world.crash(Crash::Kill);
    let base = layout::base_checkpoint(root());
    world.disk().with_bytes(&base, |bytes| bytes[30] ^= 1);

    assert!(salvage(&mut world).iter().all(|&it| it == Remedy::Rebuild));
    world.check_logs();
}

#[test]
fn a_folder_that_a_crash_left_before_its_first_cut_was_recorded_is_no_damage() {
    let mut replica = Replica::new(0);
    replica.cut(Cut::Restart(Offset(5)));
    replica.0.crash(Crash::Kill);
    let copy = Copy::of(&replica.0);
    fs::remove_file(copy.path(&layout::cut_file(root(), SHARD, 0))).unwrap();
    assert_eq!(copy.remedies(), []);
}

#[test]
fn after_the_loss_of_a_journal_file_every_log_is_to_fetch_again_from_its_end() {
    let mut world = World::with_partitions(0, 2);
    world.append(1, 100).unwrap();
    world.restart(Crash::Kill);
    world.append(0, 100).unwrap();
    world.simulation.run_until_idle();
    world.crash(Crash::Kill);
    let journal = layout::journal_file(root(), SHARD, 0);
    world.disk().with_bytes(&journal, Vec::clear);

    assert_eq!(salvage(&mut world), [Remedy::DropUnknown]);
    for partition in &world.partitions {
        let log = &partition.log;
        assert_eq!(log.refetch_from(), Some(log.end_offset()));
    }
    world.check_logs();
}

#[test]
fn a_crash_of_a_shard_that_never_appended_is_a_crash_to_a_start_and_to_the_tools() {
    for seed in 0..8 {
        let mut world = World::new(seed);
        world.shards = 2;
        world.start().unwrap();
        world.create_topic(1);
        (0..2).for_each(|_| world.append(0, 100).unwrap());
        world.stop();
        world.start().unwrap();

        // The log may now be on the shard that has no journal.
        let Partition { store, log, .. } = world.partitions[0].clone();
        let other = world.stores.iter().find(|it| !Rc::ptr_eq(it, &store));
        world.simulation.block_on(other.unwrap().stop());
        store.raise_start(&log, Offset(1));
        store.roll_early(&log, &mut log.state.borrow_mut());
        world
            .simulation
            .block_on(log.flush(Reach::Records))
            .unwrap();
        assert_eq!(world.files_of(&world.partitions[0], "log").len(), 2);
        world.crash(Crash::Kill);

        assert_eq!(Copy::of(&world).remedies(), []);
        world.start().unwrap();
        world.check_files();
    }
}

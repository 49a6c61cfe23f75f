//! The simulation must be as harsh as the disk's contract allows, and no harsher.

use std::collections::BTreeSet;
use std::path::Path;
use std::rc::Rc;

use super::contents::SECTOR_SIZE;
use super::*;
use crate::runtime::{BLOCK_SIZE, Disk, Durability, File, Io, Pages, Presence};

fn path() -> &'static Path {
    Path::new("/file")
}

fn fill_block(file: &dyn File, position: usize, value: u8, durability: Durability) -> Io<()> {
    let mut page = Pages::default().take(BLOCK_SIZE);
    page.push(&[value; BLOCK_SIZE]);
    file.write(position as u64, vec![page.into_slice()], durability)
}

/// A durable file of one block of ones.
async fn create(disk: &SimulatedDisk) -> Rc<dyn File> {
    let file = disk.open(path(), Presence::Optional).await.unwrap();
    fill_block(&*file, 0, 1, Durability::Synced).await.unwrap();
    disk.sync(Path::new("/")).await.unwrap();
    file
}

/// All that `observe` sees, over many seeds, after `act` and then these crashes.
fn outcomes<T: Ord>(
    crashes: &[Crash],
    act: impl AsyncFn(&SimulatedDisk, &dyn File),
    observe: impl AsyncFn(&SimulatedDisk) -> T,
) -> BTreeSet<T> {
    let outcome = |seed| {
        let simulation = Simulation::new(seed);
        let disk = simulation.disk();
        simulation.block_on(async { act(disk, &*create(disk).await).await });
        crashes.iter().for_each(|&crash| simulation.crash(crash));
        simulation.block_on(observe(disk))
    };
    (0..200).map(outcome).collect()
}

/// The values that the file's sectors hold. Each sector must hold just one.
async fn values(disk: &SimulatedDisk) -> Vec<u8> {
    let bytes = disk.read(path()).await.unwrap();
    let is_whole = |sector: &[u8]| sector == [sector[0]; SECTOR_SIZE];
    assert!(bytes.chunks(SECTOR_SIZE).all(is_whole));
    let values: BTreeSet<_> = bytes.into_iter().step_by(SECTOR_SIZE).collect();
    values.into_iter().collect()
}

async fn names(disk: &SimulatedDisk) -> String {
    disk.list(Path::new("/")).await.unwrap().join(" ")
}

#[test]
fn an_unsynced_write_survives_a_kill_but_may_tear_at_a_later_power_loss() {
    let overwrite = async |_: &SimulatedDisk, file: &dyn File| {
        fill_block(file, 0, 2, Durability::Written).await.unwrap();
    };
    assert_eq!(
        outcomes(&[Crash::Kill], overwrite, values),
        [vec![2]].into()
    );
    assert_eq!(
        outcomes(&[Crash::Kill, Crash::PowerLoss], overwrite, values),
        [vec![1], vec![1, 2], vec![2]].into()
    );
}

#[test]
fn a_sync_does_not_cover_a_write_that_is_in_flight_beside_it() {
    let race = async |_: &SimulatedDisk, file: &dyn File| {
        futures::try_join!(fill_block(file, 0, 2, Durability::Written), file.sync()).unwrap();
    };
    assert!(outcomes(&[Crash::PowerLoss], race, values).contains(&vec![1]));
}

#[test]
fn a_synced_write_secures_its_own_bytes_and_no_others() {
    let write = async |_: &SimulatedDisk, file: &dyn File| {
        for (position, value, durability) in [
            (BLOCK_SIZE, 2, Durability::Written),
            (0, 3, Durability::Written),
            (0, 4, Durability::Synced),
        ] {
            fill_block(file, position, value, durability).await.unwrap();
        }
    };
    assert_eq!(
        outcomes(&[Crash::PowerLoss], write, values),
        [vec![4], vec![0, 4], vec![0, 2, 4], vec![2, 4]].into()
    );
}

#[test]
fn a_rename_is_atomic_and_durable_only_with_its_folder() {
    let rename = async |disk: &SimulatedDisk, file: &dyn File| {
        disk.rename(path(), Path::new("/other")).await.unwrap();
        file.sync().await.unwrap();
    };
    let rename_durably = async |disk: &SimulatedDisk, file: &dyn File| {
        rename(disk, file).await;
        disk.sync(Path::new("/")).await.unwrap();
    };
    assert_eq!(
        outcomes(&[Crash::PowerLoss], rename, names),
        ["file".to_owned(), "other".to_owned()].into()
    );
    assert_eq!(
        outcomes(&[Crash::PowerLoss], rename_durably, names),
        ["other".to_owned()].into()
    );
}

#[test]
fn a_synced_write_does_not_secure_the_name_of_its_file() {
    let write = async |disk: &SimulatedDisk, _: &dyn File| {
        let new = disk.open(Path::new("/new"), Presence::Optional).await;
        fill_block(&*new.unwrap(), 0, 1, Durability::Synced)
            .await
            .unwrap();
    };
    assert_eq!(
        outcomes(&[Crash::PowerLoss], write, names),
        ["file".to_owned(), "file new".to_owned()].into()
    );
}

#[test]
#[should_panic(expected = "overlaps one in flight")]
fn two_writes_of_one_block_at_once_are_caught() {
    let simulation = Simulation::new(0);
    let file = simulation.block_on(create(simulation.disk()));
    drop(fill_block(&*file, 0, 2, Durability::Written));
    drop(fill_block(&*file, 0, 3, Durability::Written));
}

#[test]
#[should_panic(expected = "deadlock")]
fn a_deadlock_is_caught() {
    Simulation::new(0).block_on(std::future::pending::<()>());
}

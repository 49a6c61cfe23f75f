//! The quorum and its folders, on real files.

mod clusters;
mod folders;
mod founding;
mod node;
mod restarts;

use std::io;
use std::path::Path;

use openraft::storage::{RaftLogStorage, RaftLogStorageExt};
use openraft::testing::log::{StoreBuilder, Suite};
use openraft::testing::{blank_ent, log_id};
use openraft::{RaftLogReader, StorageError, Vote};
use tempfile::TempDir;
use uuid::Uuid;

use super::log::Log;
use super::machine::Machine;
use super::raft::{Types, Voter};
use crate::config::BrokerConfig;
use crate::model::NodeId;

/// Default settings, with these log dirs under `root`.
fn config(root: &Path, log_dirs: &[&str]) -> BrokerConfig {
    let mut config = BrokerConfig::default();
    config.log_dirs = log_dirs.iter().map(|name| root.join(name)).collect();
    config
}

struct EmptyStores;

impl StoreBuilder<Types, Log, Machine, TempDir> for EmptyStores {
    async fn build(&self) -> Result<(TempDir, Log, Machine), StorageError<Types>> {
        let folder = tempfile::tempdir().unwrap();
        Log::create(folder.path(), Uuid::nil()).unwrap();
        let log = Log::open(folder.path(), Uuid::nil()).unwrap();
        let machine = Machine::open(folder.path(), Default::default()).unwrap();
        Ok((folder, log, machine))
    }
}

impl From<u64> for Voter {
    fn from(number: u64) -> Self {
        Self {
            node: NodeId(number as i32),
            folder: Uuid::nil(),
        }
    }
}

#[tokio::test]
async fn the_stores_pass_the_suite_of_openraft() {
    Suite::test_all(EmptyStores).await.unwrap();
}

#[tokio::test]
async fn a_reopened_log_holds_its_vote_and_what_truncation_and_purge_left() -> io::Result<()> {
    let voter = Voter::from(1);
    let id = |term, index| log_id::<Types>(term, voter, index);
    let entry = |term, index| blank_ent::<Types>(term, voter, index);
    let (folder, mut log, _) = EmptyStores.build().await.unwrap();
    log.save_vote(&Vote::new(2, voter)).await?;
    log.blocking_append((0..6).map(|index| entry(1, index)))
        .await
        .unwrap();
    log.purge(id(1, 1)).await?;
    log.truncate_after(Some(id(1, 2))).await?;
    log.blocking_append([entry(2, 3)]).await.unwrap();

    let mut reopened = Log::open(folder.path(), Uuid::nil()).unwrap();
    let entries = reopened.try_get_log_entries(..).await?;
    let ids: Vec<_> = entries.iter().map(|entry| entry.log_id).collect();
    assert_eq!(ids, [id(1, 2), id(2, 3)]);
    assert_eq!(reopened.read_vote().await?, Some(Vote::new(2, voter)));
    assert_eq!(
        reopened.get_log_state().await?.last_purged_log_id,
        Some(id(1, 1))
    );
    Ok(())
}

//! Brings a log dir to a state that any number of shards can take over.
//!
//! The last run's checkpoints, cuts and journals are folded into one base checkpoint under a new
//! salt, which voids them all at once. A crash before that leaves them as they were.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use futures::{StreamExt, TryStreamExt};

use super::checkpoint::sync_paths;
use super::envelope::{Unreadable, replace_file};
use super::flush::Reach;
use super::layout::{self, Kind};
use super::log::Log;
use super::roster::Roster;
use super::snapshot::{Checkpoint, LogState, next_salt};
use super::trash::Trash;
use super::volume::{Resources, Volume};
use crate::model::{PartitionId, ShardId, Timestamp, TopicId};
use crate::runtime::Presence;

pub(super) const PARALLEL_LOGS: usize = 16;

#[derive(Debug, thiserror::Error)]
pub enum RecoveryError {
    #[error("cannot recover the log dir: {0}")]
    Disk(#[from] io::Error),
    #[error(
        "the file system of {} does not support direct I/O; set log.dirs to a folder on one \
         that does, such as ext4 or XFS",
        .0.display()
    )]
    NoDirectIo(PathBuf),
    #[error("{} is damaged: {cause}", path.display())]
    Damaged { path: PathBuf, cause: String },
    #[error(
        "{path:?} has format version {found}, which this corelog cannot read. Run the corelog \
         that wrote it"
    )]
    UnknownVersion { path: PathBuf, found: u32 },
}

/// What the stores of one log dir need to know of this run.
#[derive(Clone)]
pub struct Run {
    pub(super) root: PathBuf,
    pub(super) salt: u64,
    pub(super) shards: usize,
    pub(super) free_space: u64,
    pub(super) trash: Vec<PathBuf>,
    journals: BTreeMap<ShardId, Vec<u32>>,
}

impl Run {
    pub(super) fn journal_files(&self, shard: ShardId) -> Vec<u32> {
        self.journals.get(&shard).cloned().unwrap_or_default()
    }
}

pub struct Recovered {
    pub run: Run,
    /// Every log that has held a record.
    pub logs: BTreeMap<PartitionId, LogState>,
}

pub(super) struct Recovery<'a> {
    pub volume: Rc<Volume>,
    pub was_deleted: &'a dyn Fn(TopicId) -> bool,
    pub now: Timestamp,
    /// The last run's.
    pub salt: u64,
    /// Filled only after a crash.
    pub logs: BTreeMap<PartitionId, Rc<Log>>,
    pub flush_at: Cell<usize>,
    pub trash: Trash,
}

/// Recovers the log dir at `root` for a run of `shards` shards. `salt` must be random.
///
/// Only a topic that `was_deleted` loses its files, and a replica that its store removed.
pub async fn recover(
    root: &Path,
    resources: &Resources,
    shards: usize,
    salt: u64,
    was_deleted: &dyn Fn(TopicId) -> bool,
    now: Timestamp,
) -> Result<Recovered, RecoveryError> {
    let mut recovery = Recovery {
        volume: Rc::new(Volume::new(root, resources)),
        was_deleted,
        now,
        salt: 0,
        logs: BTreeMap::new(),
        flush_at: Cell::new(0),
        trash: Trash::named(format!("{salt:x}")),
    };
    let disk = &*recovery.volume.disk.clone();
    recovery.prepare_folders().await?;
    let mut base = recovery.read_base().await?;
    recovery.salt = base.salt;
    if base.clean {
        recovery.discard_repaired().await?;
    }
    let names = disk.list(&layout::own_folder(root)).await?;
    let mut journals = layout::journals_among(&names);
    let mut shard_checkpoints = recovery.read_shard_checkpoints(base.shards, &names).await?;
    base.take_logs_of(&mut shard_checkpoints);
    base.logs.retain(|id, _| !was_deleted(id.topic));
    let has_crashed = |shard: &ShardId| !shard_checkpoints.get(shard).is_some_and(|it| it.clean);
    let enlisted = names.iter().filter_map(|it| layout::shard_of_roster(it));
    for shard in enlisted.filter(has_crashed) {
        recovery.check_roster(shard).await?;
    }

    let impossible = |cause: Unreadable| cause.at(layout::own_folder(root));
    let mut logs = base.decode_logs().map_err(impossible)?;
    let mut unknown = recovery.unknown_folders(&logs).await?;
    recovery.finish_swaps(&mut logs, &mut base, &names).await?;
    // A shard that has no journal has never appended, but may have rolled or tidied its logs.
    let all_shards = journals
        .keys()
        .copied()
        .chain((0..base.shards).map(ShardId));
    let crashed = BTreeSet::from_iter(all_shards.filter(has_crashed));
    if !crashed.is_empty() {
        recovery.restore_logs(logs).await?;
        for shard in &crashed {
            let numbers = journals.get(shard).map_or(&[][..], Vec::as_slice);
            let none = Checkpoint::default();
            let from = shard_checkpoints.get(shard).unwrap_or(&none);
            recovery.replay(*shard, numbers, from).await?;
        }
        recovery.settle(&mut base).await?;
        logs = base.decode_logs().map_err(impossible)?;
        unknown = &unknown - &recovery.logs.values().map(|log| log.path()).collect();
    }
    let was_cut = |id| {
        shard_checkpoints
            .values()
            .any(|it| it.cuts.contains_key(&id))
    };
    recovery.set_aside(unknown, was_cut, salt).await?;

    recovery.ensure_checkpoint_files(shards, &names).await?;
    let salt = next_salt(base.salt, salt);
    (base.salt, base.shards, base.clean) = (salt, shards, false);
    replace_file(disk, &layout::base_checkpoint(root), base.encode()).await?;
    let idle_journals = journals.split_off(&ShardId(shards));
    recovery.discard_spent(&names, idle_journals).await?;
    let trash_folder = layout::trash_folder(root);
    let trash = disk
        .list(&trash_folder)
        .await?
        .iter()
        .map(|name| trash_folder.join(name))
        .collect();
    let free_space = disk.free_space(root).await?;
    Ok(Recovered {
        run: Run {
            root: root.to_owned(),
            salt,
            shards,
            free_space,
            trash,
            journals,
        },
        logs,
    })
}

fn shards_without_checkpoint(shards: usize, names: &[String]) -> impl Iterator<Item = ShardId> {
    let present = names
        .iter()
        .filter_map(|name| layout::shard_of_checkpoint(name));
    let present = BTreeSet::from_iter(present);
    (0..shards)
        .map(ShardId)
        .filter(move |shard| !present.contains(shard))
}

fn damaged(path: PathBuf, cause: &str) -> RecoveryError {
    RecoveryError::Damaged {
        path,
        cause: cause.to_owned(),
    }
}

impl Recovery<'_> {
    async fn prepare_folders(&self) -> Result<(), RecoveryError> {
        let Volume { disk, root, .. } = &*self.volume;
        disk.create_folder(&layout::own_folder(root)).await?;
        disk.create_folder(&layout::trash_folder(root)).await?;
        disk.sync(root).await?;
        // Recovery acts on checkpoints and cuts, which a kill may have left renamed but not synced.
        disk.sync(&layout::own_folder(root)).await?;
        let probe = layout::trash_folder(root).join("probe");
        match disk.open(&probe, Presence::Optional).await {
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => {
                Err(RecoveryError::NoDirectIo(root.clone()))
            }
            opened => Ok(opened.map(drop)?),
        }
    }

    async fn read_checkpoint(&self, path: PathBuf) -> Result<Checkpoint, RecoveryError> {
        Checkpoint::decode(&self.volume.disk.read(&path).await?).map_err(|cause| cause.at(path))
    }

    async fn read_base(&self) -> Result<Checkpoint, RecoveryError> {
        let Volume { disk, root, .. } = &*self.volume;
        let path = layout::base_checkpoint(root);
        if self.volume.length(&path).await?.is_some() {
            return self.read_checkpoint(path).await;
        }
        let journals = layout::journals_among(&disk.list(&layout::own_folder(root)).await?);
        let names = disk.list(root).await?;
        match journals.is_empty() && !names.iter().any(|it| layout::is_partition_folder(it)) {
            true => Ok(Checkpoint::default()),
            false => Err(damaged(
                path,
                "it is missing, although the log dir holds records",
            )),
        }
    }

    /// Deletes the shards' files that a repair has voided, of which some may be damaged.
    async fn discard_repaired(&self) -> io::Result<()> {
        let (disk, own) = (&self.volume.disk, layout::own_folder(&self.volume.root));
        for name in disk.list(&own).await? {
            if layout::is_of_one_run(&name) || layout::shard_of_checkpoint(&name).is_some() {
                disk.remove_file(&own.join(name)).await?;
            }
        }
        disk.sync(&own).await
    }

    /// Those of the last run, which had `count` shards, with their cuts.
    async fn read_shard_checkpoints(
        &self,
        count: usize,
        names: &[String],
    ) -> Result<BTreeMap<ShardId, Checkpoint>, RecoveryError> {
        let root = &self.volume.root;
        if let Some(shard) = shards_without_checkpoint(count, names).next() {
            return Err(damaged(
                layout::shard_checkpoint(root, shard),
                "it is missing",
            ));
        }
        let mut shards = BTreeMap::<_, Checkpoint>::new();
        for shard in names
            .iter()
            .filter_map(|it| layout::shard_of_checkpoint(it))
        {
            let path = layout::shard_checkpoint(root, shard);
            let checkpoint = self.read_checkpoint(path).await?;
            if checkpoint.salt == self.salt {
                shards.insert(shard, checkpoint);
            }
        }
        for (name, shard) in names
            .iter()
            .filter_map(|it| Some((it, layout::shard_of_cut(it)?)))
        {
            let path = layout::own_folder(root).join(name);
            let cut = self.read_checkpoint(path).await?;
            if cut.salt == self.salt {
                shards.entry(shard).or_default().absorb(cut);
            }
        }
        Ok(shards)
    }

    /// Refuses a journal that has lost a file, or the end of one.
    async fn check_roster(&self, shard: ShardId) -> Result<(), RecoveryError> {
        let Volume { disk, root, .. } = &*self.volume;
        let path = layout::roster_file(root, shard);
        let roster = Roster::decode(&disk.read(&path).await?).map_err(|cause| cause.at(path))?;
        for file in roster.files(root, shard, self.salt) {
            if let Some(problem) = roster.problem(self.volume.length(&file).await?) {
                return Err(damaged(file, problem));
            }
        }
        Ok(())
    }

    /// Gives each shard a file, if only a void one, so that the loss of one is noticed.
    async fn ensure_checkpoint_files(&self, shards: usize, names: &[String]) -> io::Result<()> {
        let Volume { disk, root, .. } = &*self.volume;
        let write = async |shard| {
            let path = layout::shard_checkpoint(root, shard);
            replace_file(&**disk, &path, Checkpoint::default().encode()).await
        };
        let writes = shards_without_checkpoint(shards, names).map(write);
        futures::future::try_join_all(writes).await.map(drop)
    }

    /// The partition folders that no checkpoint knows, less those of deleted topics.
    async fn unknown_folders(
        &self,
        logs: &BTreeMap<PartitionId, LogState>,
    ) -> Result<BTreeSet<PathBuf>, RecoveryError> {
        let Volume { disk, root, .. } = &*self.volume;
        let mut names: BTreeSet<_> = disk.list(root).await?.into_iter().collect();
        for (id, log) in logs {
            let name = layout::partition_folder(log.topic(), id.index);
            if !names.remove(&name) {
                return Err(damaged(root.join(name), "the folder is missing"));
            }
        }
        let mut unknown = BTreeSet::new();
        for folder in names
            .iter()
            .filter(|name| layout::is_partition_folder(name))
            .map(|name| root.join(name))
        {
            let owner = self.owner_of(&folder).await;
            if owner.is_some_and(|id| (self.was_deleted)(id.topic)) {
                self.trash.put(&self.volume, &folder).await?;
            } else {
                unknown.insert(folder);
            }
        }
        Ok(unknown)
    }

    /// The partition that a folder says it holds.
    async fn owner_of(&self, folder: &Path) -> Option<PartitionId> {
        let metadata = self
            .volume
            .disk
            .read(&folder.join(layout::PARTITION_METADATA));
        Some(PartitionId {
            topic: layout::topic_in_partition_metadata(&metadata.await.ok()?)?,
            index: layout::partition_of(folder.file_name()?.to_str()?)?,
        })
    }

    /// Deletes the files that the new base checkpoint has made needless.
    async fn discard_spent(
        &self,
        own_names: &[String],
        journals: BTreeMap<ShardId, Vec<u32>>,
    ) -> io::Result<()> {
        let root = &self.volume.root;
        let voided = own_names.iter().filter(|name| layout::is_of_one_run(name));
        let mut spent = Vec::from_iter(voided.map(|name| layout::own_folder(root).join(name)));
        for (shard, numbers) in journals {
            spent.extend(
                numbers
                    .iter()
                    .map(|&number| layout::journal_file(root, shard, number)),
            );
        }
        for path in spent {
            self.trash.put(&self.volume, &path).await?;
        }
        Ok(())
    }

    /// Frees the names of folders that hold nothing known to be acknowledged, as Kafka does.
    /// That of a partition which `was_cut` is a removed replica's, and is deleted.
    async fn set_aside(
        &self,
        folders: BTreeSet<PathBuf>,
        was_cut: impl Fn(PartitionId) -> bool,
        salt: u64,
    ) -> io::Result<()> {
        for (count, folder) in folders.iter().enumerate() {
            if self.owner_of(folder).await.is_some_and(&was_cut) {
                self.trash.put(&self.volume, folder).await?;
                continue;
            }
            let stray = layout::stray_folder(&self.volume.root, salt, count);
            tracing::warn!("{folder:?} belongs to no known partition, and is now {stray:?}");
            self.volume.disk.rename(folder, &stray).await?;
        }
        Ok(())
    }

    async fn restore_logs(
        &mut self,
        logs: BTreeMap<PartitionId, LogState>,
    ) -> Result<(), RecoveryError> {
        let restore = async |(id, state)| {
            let log = Log::restore(self.volume.clone(), id, state);
            let active = log.state.borrow().active().summary;
            let path = log.path().join(Kind::Log.file_name(active.base));
            // The files of a restarted log are made only after its cut.
            if active.size > 0 && self.volume.disk.length(&path).await? < active.size {
                return Err(damaged(path, "it is shorter than when it was last synced"));
            }
            log.distrust_files();
            Ok((id, log))
        };
        let restored = futures::stream::iter(logs)
            .map(restore)
            .buffer_unordered(PARALLEL_LOGS)
            .try_collect()
            .await?;
        self.logs = restored;
        self.plan_next_flush();
        Ok(())
    }

    /// Writes out what was replayed, removes what a crash left over, and records the result.
    async fn settle(&self, base: &mut Checkpoint) -> io::Result<()> {
        let settle = async |log: &Rc<Log>| {
            let mut snapshot = log
                .snapshot(Reach::Settled)
                .await?
                .expect("recovery closes no log");
            log.state.borrow_mut().evict(None, true);
            let folder = log.path();
            for name in self.volume.disk.list(&folder).await? {
                let is_stray = |base| log.state.borrow().segment(base).base() != base;
                if layout::segment_of(&name).is_some_and(is_stray) {
                    self.trash.put(&self.volume, &folder.join(name)).await?;
                    snapshot.unsynced.insert(folder.clone());
                }
            }
            io::Result::Ok((log.id, snapshot))
        };
        let mut snapshots = futures::stream::iter(self.logs.values())
            .map(settle)
            .buffer_unordered(PARALLEL_LOGS);
        let mut unsynced = BTreeSet::new();
        while let Some((id, snapshot)) = snapshots.try_next().await? {
            base.logs.insert(id, snapshot.state);
            unsynced.extend(snapshot.unsynced);
        }
        sync_paths(
            &*self.volume.disk,
            &self.volume.root,
            unsynced,
            PARALLEL_LOGS,
        )
        .await
    }
}

impl Log {
    /// Has the next flush make, trim and sync the files, whatever a crash left of them.
    pub(super) fn distrust_files(&self) {
        self.folder
            .try_lock()
            .expect("recovery has the log to itself")
            .suspect = true;
        let state = &mut *self.state.borrow_mut();
        let end = state.end_offset;
        state.segment_mut(end).lengths = None;
        state.epochs_changed = true;
    }
}

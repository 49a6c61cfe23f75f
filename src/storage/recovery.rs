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
use super::flush::Reach;
use super::layout::{self, Kind};
use super::log::Log;
use super::snapshot::{Checkpoint, LogState, next_salt, replace_file};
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
    let names = disk.list(&layout::own_folder(root)).await?;
    let mut journals = layout::journals_among(&names);

    let (mut base, shard_checkpoints) = recovery.read_checkpoints(&names).await?;
    base.logs.retain(|id, _| !was_deleted(id.topic));
    let mut logs = decode_logs(&base)?;
    let mut unknown = recovery.unknown_folders(&logs).await?;
    if journals.is_empty() {
        recovery
            .check_unjournaled(&unknown, &shard_checkpoints)
            .await?;
    }
    recovery.finish_swaps(&mut logs, &mut base, &names).await?;
    // A shard that has no journal has never appended.
    let crashed = |shard: &ShardId| {
        !shard_checkpoints
            .get(shard)
            .is_some_and(|checkpoint| checkpoint.clean)
    };
    let all_shards = journals.keys().chain(shard_checkpoints.keys()).copied();
    let crashed = BTreeSet::from_iter(all_shards.filter(crashed));
    if !crashed.is_empty() {
        recovery.restore_logs(logs).await?;
        for shard in &crashed {
            let numbers = journals.get(shard).map_or(&[][..], Vec::as_slice);
            let none = Checkpoint::default();
            let from = shard_checkpoints.get(shard).unwrap_or(&none);
            recovery.replay(*shard, numbers, from).await?;
        }
        recovery.settle(&mut base).await?;
        logs = decode_logs(&base)?;
        unknown = &unknown - &recovery.logs.values().map(|log| log.path()).collect();
    }
    let was_cut = |id| was_cut(&shard_checkpoints, id);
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

fn decode_logs(checkpoint: &Checkpoint) -> io::Result<BTreeMap<PartitionId, LogState>> {
    checkpoint
        .logs
        .iter()
        .map(|(&id, bytes)| Ok((id, LogState::decode(bytes)?)))
        .collect()
}

fn was_cut(shards: &BTreeMap<ShardId, Checkpoint>, id: PartitionId) -> bool {
    shards.values().any(|shard| shard.cuts.contains_key(&id))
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
        let probe = layout::trash_folder(root).join("probe");
        match disk.open(&probe, Presence::Optional).await {
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => {
                Err(RecoveryError::NoDirectIo(root.clone()))
            }
            opened => Ok(opened.map(drop)?),
        }
    }

    /// The base with every shard's logs laid over it, and the rest of the shards' checkpoints.
    async fn read_checkpoints(
        &mut self,
        names: &[String],
    ) -> Result<(Checkpoint, BTreeMap<ShardId, Checkpoint>), RecoveryError> {
        let Volume { disk, root, .. } = &*self.volume;
        let read = async |path: PathBuf| {
            Checkpoint::decode(&disk.read(&path).await?).map_err(|cause| cause.at(path))
        };
        let base_path = layout::base_checkpoint(root);
        let mut base = match read(base_path.clone()).await {
            Err(RecoveryError::Disk(error)) if error.kind() == io::ErrorKind::NotFound => {
                if !layout::journals_among(names).is_empty()
                    || disk
                        .list(root)
                        .await?
                        .iter()
                        .any(|name| layout::is_partition_folder(name))
                {
                    return Err(damaged(
                        base_path,
                        "it is missing, although the log dir holds records",
                    ));
                }
                Checkpoint::default()
            }
            base => base?,
        };
        self.salt = base.salt;
        if let Some(shard) = shards_without_checkpoint(base.shards, names).next() {
            return Err(damaged(
                layout::shard_checkpoint(root, shard),
                "it is missing",
            ));
        }
        let mut shards = BTreeMap::<_, Checkpoint>::new();
        for shard in names
            .iter()
            .filter_map(|name| layout::shard_of_checkpoint(name))
        {
            let checkpoint = read(layout::shard_checkpoint(root, shard)).await?;
            if checkpoint.salt == base.salt {
                shards.insert(shard, checkpoint);
            }
        }
        for (name, shard) in names
            .iter()
            .filter_map(|name| Some((name, layout::shard_of_cut(name)?)))
        {
            let cut = read(layout::own_folder(root).join(name)).await?;
            if cut.salt == base.salt {
                shards.entry(shard).or_default().absorb(cut);
            }
        }
        base.take_logs_of(&mut shards);
        Ok((base, shards))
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

    /// Records come only by way of a journal, so records without either tell of a lost one.
    async fn check_unjournaled(
        &self,
        unknown: &BTreeSet<PathBuf>,
        shards: &BTreeMap<ShardId, Checkpoint>,
    ) -> Result<(), RecoveryError> {
        for folder in unknown {
            let owner = self.owner_of(folder).await;
            if owner.is_some_and(|id| !was_cut(shards, id)) && self.has_records(folder).await? {
                let cause = format!("it has no journal, and no checkpoint knows {folder:?}");
                return Err(damaged(layout::own_folder(&self.volume.root), &cause));
            }
        }
        Ok(())
    }

    /// A cut of a log that never had a record makes its folder before the cut file.
    async fn has_records(&self, folder: &Path) -> io::Result<bool> {
        let names = self.volume.disk.list(folder).await?;
        for base in names.iter().filter_map(|name| layout::segment_of(name)) {
            let segment = folder.join(layout::Kind::Log.file_name(base));
            if self.volume.length(&segment).await? > Some(0) {
                return Ok(true);
            }
        }
        Ok(false)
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
        let cuts = own_names.iter().filter(|name| layout::is_cut_name(name));
        let mut spent = Vec::from_iter(cuts.map(|name| layout::own_folder(root).join(name)));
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

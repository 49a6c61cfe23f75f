//! Checkpoints, which free the journal and keep recovery short whatever the logs' size.
//!
//! A checkpoint notes the next commit, writes out each log that has changed, syncs the
//! files, and records the logs' states. Appends go on meanwhile, so a state may run ahead of
//! the noted commit; replay skips what a log already has.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use futures::{StreamExt, TryStreamExt};
use tokio::sync::Notify;

use super::envelope::replace_file;
use super::flush::Reach;
use super::layout;
use super::log::Log;
use super::snapshot::Checkpoint;
use super::store::Store;
use super::upkeep::QUIET_STORE_TICKS;
use super::volume::ignore_missing;
use crate::model::PartitionId;
use crate::runtime::{Disk, Signal};

/// The bytes between checkpoints, in journal files. Each changed log costs a checkpoint a
/// write and a sync, so with many logs the interval grows.
const INTERVAL_FILES_MIN: u64 = 16;
const INTERVAL_FILES_MAX: u64 = 64;
const LOGS_PER_FILE: u64 = 32;

/// No change waits longer than this for a checkpoint.
const AGE_TICKS_MAX: u64 = 200;

/// With more files to sync than this, syncing the whole file system is cheaper.
const SEPARATE_SYNCS_MAX: usize = 384;

pub(super) struct Checkpoints {
    /// The logs that differ from `latest`.
    pub changed: RefCell<Vec<Rc<Log>>>,
    /// Notified after each checkpoint.
    pub finished: Notify,
    latest: RefCell<Checkpoint>,
    /// The files of the cuts that `latest` has absorbed, and no durable checkpoint covers.
    cut_files: RefCell<Vec<PathBuf>>,
    /// What the checkpoint in the making has yet to sync.
    unsynced: RefCell<BTreeSet<PathBuf>>,
    wanted: Signal,
    /// Bytes committed since the latest checkpoint began, and before that but not yet covered.
    fresh_bytes: Cell<u64>,
    covering_bytes: Cell<u64>,
    began_tick: Cell<u64>,
    began: Cell<u64>,
    ended: Cell<u64>,
    /// The number of the checkpoint that stops the store.
    last: Cell<Option<u64>>,
}

impl Checkpoints {
    pub fn new(salt: u64) -> Self {
        Self {
            changed: RefCell::default(),
            finished: Notify::new(),
            latest: RefCell::new(Checkpoint {
                salt,
                ..Checkpoint::default()
            }),
            cut_files: RefCell::default(),
            unsynced: RefCell::default(),
            wanted: Signal::default(),
            fresh_bytes: Cell::new(0),
            covering_bytes: Cell::new(0),
            began_tick: Cell::new(0),
            began: Cell::new(0),
            ended: Cell::new(0),
            last: Cell::new(None),
        }
    }

    pub fn forget(&self, log: PartitionId) {
        let latest = &mut *self.latest.borrow_mut();
        latest.logs.remove(&log);
        latest.cuts.remove(&log);
    }

    /// Has the next checkpoint cover a cut, which `file` holds until then.
    pub fn absorb(&self, cut: Checkpoint, file: PathBuf) {
        self.latest.borrow_mut().absorb(cut);
        self.cut_files.borrow_mut().push(file);
    }

    /// A folder and its files, as far as the checkpoint in the making has yet to sync them.
    pub fn unsynced_in(&self, folder: &Path) -> Vec<PathBuf> {
        let unsynced = self.unsynced.borrow();
        let onwards = unsynced.range(folder.to_owned()..);
        let within = onwards.take_while(|path| path.starts_with(folder));
        within.cloned().collect()
    }
}

impl Store {
    /// Resolves once every change so far is in a durable checkpoint.
    pub async fn checkpoint(&self) {
        let checkpoints = &self.checkpoints;
        let number = checkpoints.began.get() + 1;
        checkpoints.wanted.raise();
        while checkpoints.ended.get() < number {
            checkpoints.finished.notified().await;
        }
    }

    pub(super) async fn final_checkpoint(&self) {
        self.checkpoints
            .last
            .set(Some(self.checkpoints.began.get() + 1));
        self.checkpoint().await;
    }

    fn checkpoint_interval(&self) -> u64 {
        if self.is_short_of_space() {
            // So that the journal makes do with two files.
            return self.journal.file_size / 8;
        }
        let files = self.checkpoints.changed.borrow().len() as u64 / LOGS_PER_FILE;
        files.clamp(INTERVAL_FILES_MIN, INTERVAL_FILES_MAX) * self.journal.file_size
    }

    pub(super) fn advance_towards_checkpoint(&self, bytes: u64) {
        self.checkpoints.fresh_bytes.update(|fresh| fresh + bytes);
        if self.checkpoints.fresh_bytes.get() >= self.checkpoint_interval() {
            self.checkpoints.wanted.raise();
        }
    }

    /// Whether appends must wait, so that the journal and the time to recover stay bounded.
    pub(super) fn is_checkpoint_overdue(&self) -> bool {
        let covering = self.checkpoints.covering_bytes.get();
        covering > 0
            && self.checkpoints.fresh_bytes.get() > covering.max(self.checkpoint_interval())
    }

    /// Called at each tick.
    pub(super) fn consider_checkpoint(&self) {
        let checkpoints = &self.checkpoints;
        if checkpoints.changed.borrow().is_empty() {
            checkpoints.began_tick.set(self.volume.ticks.get());
            return;
        }
        let old = self.volume.ticks.get() - checkpoints.began_tick.get() >= AGE_TICKS_MAX;
        let settled = self.quiet_ticks() > QUIET_STORE_TICKS && !self.has_flushes_queued();
        if old || (settled && checkpoints.fresh_bytes.get() >= self.journal.file_size / 2) {
            checkpoints.wanted.raise();
        }
    }

    pub(super) async fn take_checkpoints(self: &Rc<Self>) -> io::Result<()> {
        let checkpoints = &self.checkpoints;
        loop {
            checkpoints.wanted.take().await;
            checkpoints.began.update(|count| count + 1);
            checkpoints.began_tick.set(self.volume.ticks.get());
            checkpoints
                .covering_bytes
                .set(checkpoints.fresh_bytes.take());
            let clean = checkpoints
                .last
                .get()
                .is_some_and(|last| last <= checkpoints.began.get());
            self.take_checkpoint(clean).await?;
            checkpoints.covering_bytes.set(0);
            checkpoints.ended.set(checkpoints.began.get());
            checkpoints.finished.notify_waiters();
        }
    }

    async fn take_checkpoint(self: &Rc<Self>, clean: bool) -> io::Result<()> {
        if clean {
            self.note_all_unsettled();
        }
        let replay_from = self.journal.cursor();
        let reach = if clean {
            Reach::Settled
        } else {
            Reach::Records
        };
        let mut changed = self.checkpoints.changed.take().into_iter();
        let mut snapshots = futures::stream::FuturesUnordered::new();
        loop {
            let room = self.flush_depth().saturating_sub(snapshots.len());
            snapshots.extend(
                changed
                    .by_ref()
                    .take(room)
                    .map(|log| self.record(log, reach)),
            );
            match snapshots.next().await {
                Some(recorded) => recorded?,
                None => break,
            }
        }
        // No write to the journal files that this checkpoint frees may still be in flight.
        self.commit_numbered(replay_from.number - 1).await;
        let volume = &self.volume;
        let unsynced = self.checkpoints.unsynced.borrow().clone();
        sync_paths(&*volume.disk, &volume.root, unsynced, self.flush_depth()).await?;
        self.checkpoints.unsynced.take();

        let cut_files = self.checkpoints.cut_files.take();
        let contents = {
            let mut latest = self.checkpoints.latest.borrow_mut();
            (latest.replay_from, latest.clean) = (replay_from, clean);
            latest.encode()
        };
        (self.space.checkpoint_size).update(|size| size.max(contents.len() as u64));
        replace_file(
            &*volume.disk,
            &layout::shard_checkpoint(&volume.root, self.shard),
            contents,
        )
        .await?;
        self.journal.release(replay_from);
        for file in cut_files {
            self.trash.delete_later(file);
        }
        Ok(())
    }

    /// Adds a log to the checkpoint in the making.
    async fn record(&self, log: Rc<Log>, reach: Reach) -> io::Result<()> {
        log.state.borrow_mut().queued.changed = false;
        let Some(snapshot) = log.snapshot(reach).await?.filter(|_| !log.is_closed()) else {
            return Ok(());
        };
        self.checkpoints
            .latest
            .borrow_mut()
            .logs
            .insert(log.id, snapshot.state);
        self.evict_unwanted(&log, &mut log.state.borrow_mut(), false);
        self.checkpoints
            .unsynced
            .borrow_mut()
            .extend(snapshot.unsynced);
        Ok(())
    }
}

/// Syncs files and folders under `root`, `depth` at a time.
pub(super) async fn sync_paths(
    disk: &dyn Disk,
    root: &Path,
    paths: BTreeSet<PathBuf>,
    depth: usize,
) -> io::Result<()> {
    if paths.len() > SEPARATE_SYNCS_MAX {
        return disk.sync_everything(root).await;
    }
    // A file may have been deleted since it was written.
    let sync = async |path: PathBuf| ignore_missing(disk.sync(&path).await);
    futures::stream::iter(paths)
        .map(sync)
        .buffer_unordered(depth)
        .try_collect()
        .await
}

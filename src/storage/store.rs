//! One shard's logs in one log dir: opening, deleting, and running the rest.

use std::cell::{Cell, RefCell};
use std::io;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use super::checkpoint::Checkpoints;
use super::commit::Commits;
use super::cut::Cuts;
use super::journal::Journal;
use super::log::Log;
use super::recovery::Run;
use super::segment::SegmentLimits;
use super::snapshot::LogState;
use super::space::Space;
use super::trash::Trash;
use super::upkeep::Upkeep;
use super::volume::{Resources, Volume};
use crate::model::{Offset, PartitionId, ShardId};
use crate::runtime::{Budget, Signal};

pub struct Store {
    pub(super) volume: Rc<Volume>,
    pub(super) shard: ShardId,
    pub(super) salt: u64,
    pub(super) journal: Journal,
    pub(super) commits: RefCell<Commits>,
    pub(super) commit_wanted: Signal,
    pub(super) checkpoints: Checkpoints,
    pub(super) cuts: Cuts,
    pub(super) upkeep: Upkeep,
    pub(super) space: Space,
    pub(super) trash: Trash,
    pub(super) stopping: Cell<bool>,
}

impl Store {
    /// Nothing reaches the disk unless [`Self::run`] is running.
    pub fn new(run: &Run, shard: ShardId, resources: &Resources) -> Rc<Self> {
        let volume = Rc::new(Volume::new(&run.root, resources));
        volume.disk_space.set(run.free_space / run.shards as u64);
        volume.guard.charge_to(shard);
        let file_size = resources.journal_file_size;
        Rc::new(Self {
            shard,
            salt: run.salt,
            journal: Journal::new(volume.clone(), run, shard, file_size),
            commits: RefCell::new(Commits::new(file_size)),
            commit_wanted: Signal::default(),
            checkpoints: Checkpoints::new(run.salt),
            cuts: Cuts::new(),
            upkeep: Upkeep::default(),
            space: Space::new(run.shards),
            trash: Trash::new(run, shard),
            stopping: Cell::new(false),
            volume,
        })
    }

    /// Does the store's I/O. It ends only if a write or sync fails, after which nothing more
    /// is committed.
    pub async fn run(self: &Rc<Self>) -> io::Error {
        let ended = futures::try_join!(
            self.volume.guard.failure(),
            self.heed_shortages(),
            self.commit_appends(),
            self.journal
                .prepare_files(&self.commit_wanted, || self.is_busy()
                    || self.is_short_of_space()),
            self.flush_tails(),
            self.take_checkpoints(),
            self.make_cuts(),
            self.keep_time(),
            self.trash.empty(&self.volume),
        );
        ended.expect_err("a store's tasks end only by failing")
    }

    pub fn log_dir(&self) -> &Path {
        &self.volume.root
    }

    pub fn tails_budget(&self) -> &Budget {
        &self.volume.tails
    }

    pub fn cold_budget(&self) -> &Budget {
        &self.volume.cold
    }

    /// Opens a log that recovery found, or else an empty one, whose folder is made later.
    ///
    /// The `ceiling` is also its first cleaning bound. See [`Self::set_ceiling`].
    pub fn open(
        &self,
        id: PartitionId,
        topic: Arc<str>,
        limits: SegmentLimits,
        recovered: Option<LogState>,
        ceiling: Option<Offset>,
    ) -> Rc<Log> {
        let log = match recovered {
            Some(state) => Log::restore(self.volume.clone(), id, state),
            None => Log::new(self.volume.clone(), id, topic, limits),
        };
        log.set_limits(limits);
        log.set_cleaning_bound(ceiling);
        self.set_ceiling(&log, ceiling);
        log
    }

    /// Deletes a log that recovery found, in place of opening it. See [`Self::delete`].
    pub async fn delete_recovered(
        self: &Rc<Self>,
        id: PartitionId,
        recovered: LogState,
    ) -> io::Result<()> {
        let log = Log::restore(self.volume.clone(), id, recovered);
        self.delete(log).await
    }

    /// Whether memory and the journal can take more. Appending regardless overdraws them.
    pub fn has_room(&self) -> bool {
        self.volume.tails.room() > 0 && !self.is_checkpoint_overdue()
    }

    pub async fn wait_for_room(&self) {
        while !self.has_room() {
            self.review_memory();
            self.volume.tails.wait_for_room().await;
            if self.is_checkpoint_overdue() {
                self.checkpoints.finished.notified().await;
            }
        }
    }

    /// Closes the log at once. When the future resolves, its folder's name is free again.
    ///
    /// The topic's deletion must be durable already: that is how recovery learns of it.
    pub fn delete(self: &Rc<Self>, log: Rc<Log>) -> impl Future<Output = io::Result<()>> + use<> {
        log.state.borrow_mut().close();
        self.checkpoints.forget(log.id);
        let store = self.clone();
        async move { store.discard(&log).await }
    }

    /// Moves a closed log's folder away.
    pub(super) async fn discard(&self, log: &Log) -> io::Result<()> {
        self.upkeep.forget(log.id);
        log.discard(&self.trash).await?;
        self.volume.streams.borrow_mut().forget(log.id);
        Ok(())
    }

    /// Refuses further appends, and leaves every file as Kafka's tools expect it.
    ///
    /// If there is no space for that, [`Self::run`] fails instead, and the journal stays.
    pub async fn stop(self: &Rc<Self>) {
        let _impatient = self.volume.guard.abandon(self.volume.root.clone());
        self.stopping.set(true);
        self.settled().await;
        self.cuts.drain().await;
        self.final_checkpoint().await;
    }
}

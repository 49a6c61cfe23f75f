//! One shard's logs in one log dir: opening, appending, deleting, and running the rest.

use std::cell::{Cell, RefCell};
use std::io;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use super::checkpoint::Checkpoints;
use super::commit::Commits;
use super::journal::Journal;
use super::log::{AppendError, Appended, Log};
use super::recovery::Run;
use super::segment::SegmentLimits;
use super::snapshot::LogState;
use super::trash::Trash;
use super::upkeep::Upkeep;
use super::volume::{Resources, Volume};
use crate::model::{LeaderEpoch, PartitionId, ShardId, Timestamp};
use crate::producer::Verdict;
use crate::record::Batch;
use crate::runtime::Signal;

pub struct Store {
    pub(super) volume: Rc<Volume>,
    pub(super) shard: ShardId,
    pub(super) salt: u64,
    pub(super) journal: Journal,
    pub(super) commits: RefCell<Commits>,
    pub(super) commit_wanted: Signal,
    pub(super) checkpoints: Checkpoints,
    pub(super) upkeep: Upkeep,
    pub(super) trash: Trash,
    pub(super) stopping: Cell<bool>,
}

impl Store {
    /// Nothing reaches the disk unless [`Self::run`] is running.
    pub fn new(run: &Run, shard: ShardId, resources: &Resources) -> Rc<Self> {
        let volume = Rc::new(Volume::new(&run.root, resources));
        volume.disk_space.set(run.free_space / run.shards as u64);
        let file_size = resources.journal_file_size;
        Rc::new(Self {
            shard,
            salt: run.salt,
            journal: Journal::new(volume.clone(), shard, file_size, run.journal_files(shard)),
            commits: RefCell::new(Commits::new(file_size)),
            commit_wanted: Signal::default(),
            checkpoints: Checkpoints::new(run.salt),
            upkeep: Upkeep::new(run.shards),
            trash: Trash::new(run, shard),
            stopping: Cell::new(false),
            volume,
        })
    }

    /// Does the store's I/O. It ends only if a write or sync fails, after which nothing more
    /// is committed.
    pub async fn run(self: &Rc<Self>) -> io::Error {
        let ended = futures::try_join!(
            self.commit_appends(),
            self.journal
                .prepare_files(&self.commit_wanted, || self.is_busy()),
            self.flush_tails(),
            self.take_checkpoints(),
            self.keep_time(),
            self.trash.empty(&self.volume),
        );
        ended.expect_err("a store's tasks end only by failing")
    }

    pub fn log_dir(&self) -> &Path {
        &self.volume.root
    }

    /// Opens a log that recovery found, or else an empty one, whose folder is made later.
    pub fn open(
        &self,
        id: PartitionId,
        topic: Arc<str>,
        limits: SegmentLimits,
        recovered: Option<LogState>,
    ) -> Rc<Log> {
        let log = match recovered {
            Some(state) => Log::restore(self.volume.clone(), id, state),
            None => Log::new(self.volume.clone(), id, topic, limits),
        };
        log.set_limits(limits);
        log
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

    /// Gives the batch its offsets and queues it for the next commit.
    ///
    /// A producer's retry is answered with its original, and stores nothing. Either way the
    /// batch is durable only after [`Self::committed`].
    pub fn append(
        &self,
        log: &Rc<Log>,
        batch: &Batch,
        epoch: LeaderEpoch,
        now: Timestamp,
    ) -> Result<Appended, AppendError> {
        let state = &mut *log.state.borrow_mut();
        if state.closed || self.stopping.get() {
            return Err(AppendError::Closed);
        }
        let mut header = batch.header;
        if let Verdict::Duplicate {
            base_offset,
            timestamp,
        } = state.producers.check(&header)?
        {
            return Ok(Appended {
                base_offset,
                timestamp,
            });
        }
        let size = header.size() as u64;
        self.claim_disk_space(size)?;
        header.place(state.end_offset, epoch);
        if state.active().is_full_for(&header, &state.limits, now) {
            state.roll();
        }
        state.push(&header, &batch.body, now, &self.volume);
        self.commits.borrow_mut().add(log, state, size);
        self.commit_wanted.raise();
        self.note_change(log, state);
        Ok(Appended {
            base_offset: header.base_offset(),
            timestamp: header.max_timestamp(),
        })
    }

    /// Closes the log at once. When the future resolves, its folder's name is free again.
    ///
    /// The topic's deletion must be durable already: that is how recovery learns of it.
    pub fn delete(self: &Rc<Self>, log: Rc<Log>) -> impl Future<Output = io::Result<()>> + use<> {
        log.state.borrow_mut().closed = true;
        log.state.borrow().notify();
        self.checkpoints.forget(log.id);
        self.upkeep.forget(log.id);
        let store = self.clone();
        async move {
            let folder = log.release_folder().await;
            store.volume.streams.borrow_mut().forget(log.id);
            match folder {
                Some(folder) => store.trash.put(&store.volume, &folder).await,
                None => Ok(()),
            }
        }
    }

    /// Refuses further appends, and leaves every file as Kafka's tools expect it.
    pub async fn stop(self: &Rc<Self>) {
        self.stopping.set(true);
        let last = self.commits.borrow().last();
        self.commit_numbered(last).await;
        self.final_checkpoint().await;
    }
}

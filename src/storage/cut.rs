//! Cuts: truncating a log, restarting it at another offset, and removing a replica.
//!
//! Each takes back records that the journal may still hold, and frees files for other bytes.
//!
//! | Step | After a crash |
//! |---|---|
//! | Appends are refused, and the commits in flight drain | the log is as it was |
//! | What stays is synced, and a cut file records the log's new state | recovery starts from that, and skips the log's earlier entries |
//! | The segments are removed or shortened | recovery finishes it |
//! | A later checkpoint covers the cut, and its file goes | nothing is left to do |
//!
//! A cut file is the journal's entry for a cut. It lies apart from the commits, because replay
//! must know of it before it meets a direct write that the cut has since removed, and because
//! it is synced even where commits are not.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io;
use std::pin::pin;
use std::rc::Rc;

use bytes::Bytes;
use futures::channel::{mpsc, oneshot};
use futures::future::{Either, select};
use futures::{StreamExt, TryStreamExt};
use tokio::sync::{Notify, RwLockWriteGuard, Semaphore};

use super::checkpoint::sync_paths;
use super::envelope::replace_file;
use super::flush::Reach;
use super::layout;
use super::log::Log;
use super::read::ReadError;
use super::snapshot::{Checkpoint, CutMark};
use super::store::Store;
use super::truncation::Remainder;
use crate::model::{Offset, PartitionId};

/// Of truncations, and again of the other cuts, which so never queue behind a long read.
const PARALLEL_CUTS: usize = 32;
const PARALLEL_SYNCS: usize = 8;

#[derive(Clone, Copy)]
enum Cut {
    Truncate(Offset),
    Restart(Offset),
    Remove,
}

/// A cut that fails changes nothing.
type Outcome = Result<(), ReadError>;

struct Request {
    log: Rc<Log>,
    cut: Cut,
    reply: oneshot::Sender<Outcome>,
    abandonment: Abandonment,
}

/// Resolves when a truncation is no longer wanted.
type Abandonment = oneshot::Receiver<()>;

async fn unless<T>(abandonment: &mut Abandonment, work: impl Future<Output = T>) -> Option<T> {
    match select(abandonment, pin!(work)).await {
        Either::Left(_) => None,
        Either::Right((done, _)) => Some(done),
    }
}

/// The store itself makes the cuts, so that no caller can leave one half done.
pub(super) struct Cuts {
    sender: mpsc::UnboundedSender<Request>,
    receiver: Cell<Option<mpsc::UnboundedReceiver<Request>>>,
    unfinished: Cell<usize>,
    finished: Notify,
    recorded: Cell<u64>,
    /// For the logs with unfinished cuts. Dropping these abandons them.
    wanted: RefCell<BTreeMap<PartitionId, Vec<oneshot::Sender<()>>>>,
    truncating: Semaphore,
    emptying: Semaphore,
}

impl Cuts {
    pub fn new() -> Self {
        let (sender, receiver) = mpsc::unbounded();
        Self {
            sender,
            receiver: Cell::new(Some(receiver)),
            unfinished: Cell::new(0),
            finished: Notify::new(),
            recorded: Cell::new(0),
            wanted: RefCell::default(),
            truncating: Semaphore::new(PARALLEL_CUTS),
            emptying: Semaphore::new(PARALLEL_CUTS),
        }
    }

    pub async fn drain(&self) {
        while self.unfinished.get() > 0 {
            self.finished.notified().await;
        }
    }
}

/// Each cut starts when it is called, and its log refuses appends until it is durable.
impl Store {
    /// Drops the batches that reach `to`. The log may then end before it.
    ///
    /// A log that has compacted records from `to` on is emptied: they may have replaced others
    /// that are now the latest again. So is a compacted one that may lose a committed marker.
    pub fn truncate(&self, log: &Rc<Log>, to: Offset) -> impl Future<Output = Outcome> + use<> {
        self.request(log, Cut::Truncate(to))
    }

    /// Empties the log, and has it start and end at `offset`.
    pub fn restart_at(
        &self,
        log: &Rc<Log>,
        offset: Offset,
    ) -> impl Future<Output = Outcome> + use<> {
        self.request(log, Cut::Restart(offset))
    }

    /// Closes and deletes one replica of a topic that lives on. Once that has succeeded, any
    /// store may open the partition anew.
    pub fn remove(&self, log: &Rc<Log>) -> impl Future<Output = Outcome> + use<> {
        self.request(log, Cut::Remove)
    }

    /// Has a log's truncations fail unless they have read all that they need, which may be the
    /// whole log. Resolves once none of its cuts is left.
    pub async fn abandon_cuts(&self, log: &Log) {
        self.cuts.wanted.borrow_mut().remove(&log.id);
        while log.state.borrow().cuts_pending > 0 {
            self.cuts.finished.notified().await;
        }
    }

    fn request(&self, log: &Rc<Log>, cut: Cut) -> impl Future<Output = Outcome> + use<> {
        let (reply, outcome) = oneshot::channel();
        let (wanted, abandonment) = oneshot::channel();
        let request = Request {
            log: log.clone(),
            cut,
            reply,
            abandonment,
        };
        let is_refused = self.stopping.get();
        if !is_refused && self.cuts.sender.unbounded_send(request).is_ok() {
            let state = &mut *log.state.borrow_mut();
            state.cuts_pending += 1;
            state.waiters.abandon();
            self.cuts.unfinished.update(|count| count + 1);
            let all_wanted = &mut *self.cuts.wanted.borrow_mut();
            all_wanted.entry(log.id).or_default().push(wanted);
        }
        async move {
            match outcome.await {
                Ok(outcome) => outcome,
                Err(_) if is_refused => Err(ReadError::Closed),
                // The disk has failed, and only recovery can tell whether the cut was made.
                Err(_) => std::future::pending().await,
            }
        }
    }

    pub(super) async fn make_cuts(self: &Rc<Self>) -> io::Result<()> {
        let make = async |request: Request| {
            let Request { log, reply, .. } = request;
            let outcome = self.make_cut(&log, request.cut, request.abandonment);
            let outcome = outcome.await?;
            let state = &mut *log.state.borrow_mut();
            state.cuts_pending -= 1;
            if state.cuts_pending == 0 {
                self.cuts.wanted.borrow_mut().remove(&log.id);
            }
            self.raise_high_watermark(&log, state);
            self.cuts.unfinished.update(|count| count - 1);
            self.cuts.finished.notify_waiters();
            drop(reply.send(outcome));
            Ok(())
        };
        let requests = self.cuts.receiver.take().expect("a store runs once");
        let requests = requests.map(Ok);
        requests.try_for_each_concurrent(None, make).await
    }

    async fn make_cut(
        self: &Rc<Self>,
        log: &Rc<Log>,
        cut: Cut,
        mut abandonment: Abandonment,
    ) -> io::Result<Outcome> {
        let slot = match cut {
            Cut::Truncate(_) => unless(&mut abandonment, self.cuts.truncating.acquire()).await,
            Cut::Restart(_) | Cut::Remove => Some(self.cuts.emptying.acquire().await),
        };
        let Some(_slot) = slot else {
            return Ok(Err(ReadError::Closed));
        };
        let files = log.files.write().await;
        let last_commit = self.commits.borrow().last();
        self.commit_numbered(last_commit).await;
        if log.is_closed() {
            return Ok(Err(ReadError::Closed));
        }
        let remainder = match cut {
            Cut::Remove => return self.remove_replica(log, files, last_commit).await.map(Ok),
            Cut::Truncate(to) if to >= log.end_offset() => return Ok(Ok(())),
            Cut::Truncate(to) => {
                log.flush(Reach::Settled).await?;
                let remainder = unless(&mut abandonment, log.remainder(to)).await;
                remainder.unwrap_or(Err(ReadError::Closed))
            }
            Cut::Restart(offset) => {
                log.flush(Reach::Settled).await?;
                Ok(Remainder::Nothing { start: offset })
            }
        };
        match remainder {
            Ok(remainder) => self.shorten(log, remainder, last_commit).await,
            Err(error) => Ok(Err(error)),
        }
    }

    /// The log's files must be settled, and the caller hold [`Log::files`] alone.
    async fn shorten(
        &self,
        log: &Rc<Log>,
        remainder: Remainder,
        last_commit: u64,
    ) -> io::Result<Outcome> {
        // No checkpoint sees the new state before the cut is durable.
        let mut folder = log.folder.lock().await;
        if log.is_closed() {
            return Ok(Err(ReadError::Closed));
        }
        let volume = &self.volume;
        let dropped = log.state.borrow_mut().shorten(remainder);
        volume.streams.borrow_mut().forget(log.id);
        let state = log.encode(log.state.borrow().active().sizes());

        let mut unsynced = std::mem::take(&mut folder.unsynced);
        unsynced.extend(self.checkpoints.unsynced_in(&log.path()));
        unsynced.insert(volume.root.clone());
        sync_paths(&*volume.disk, &volume.root, unsynced, PARALLEL_SYNCS).await?;
        self.record_cut(log, Some(state), last_commit).await?;

        let segments = dropped.segments.into_iter();
        let staging = (dropped.swap).map(|swap| layout::own_folder(&volume.root).join(swap.folder));
        for path in segments
            .flat_map(|base| log.segment_paths(base))
            .chain(staging)
        {
            self.trash.put_if_present(volume, &path).await?;
        }
        log.trim_after_cut(&mut folder).await?;
        self.note_tidying(log, &mut log.state.borrow_mut());
        Ok(Ok(()))
    }

    async fn remove_replica(
        &self,
        log: &Rc<Log>,
        files: RwLockWriteGuard<'_, ()>,
        last_commit: u64,
    ) -> io::Result<()> {
        let folder = log.folder.lock().await;
        // A replica that has never held a record has left nothing for recovery to find.
        if folder.exists || log.state.borrow().named {
            self.record_cut(log, None, last_commit).await?;
        }
        log.state.borrow_mut().close();
        drop((folder, files));
        self.discard(log).await
    }

    async fn record_cut(
        &self,
        log: &Log,
        state: Option<Bytes>,
        last_commit: u64,
    ) -> io::Result<()> {
        let number = self.cuts.recorded.replace(self.cuts.recorded.get() + 1);
        let cut = Checkpoint {
            salt: self.salt,
            logs: state.into_iter().map(|state| (log.id, state)).collect(),
            cuts: BTreeMap::from([(
                log.id,
                CutMark {
                    number,
                    last_commit,
                },
            )]),
            ..Checkpoint::default()
        };
        let path = layout::cut_file(&self.volume.root, self.shard, number);
        replace_file(&*self.volume.disk, &path, cut.encode()).await?;
        self.checkpoints.absorb(cut, path);
        Ok(())
    }
}

//! Raft's log and vote: whole in memory, and on the disk as a file of changes.
//!
//! A thread of its own does the writing, in the order of the calls, so Raft's event loop
//! carries on while entries are synced. A purge rewrites the file with what is left.
//!
//! # Failure
//! The file keeps [`ROOM`] beyond its end, so that a full disk still lets topics be deleted and
//! brokers start. Once that is used up, writes wait for space. The first write that fails
//! otherwise fails every later one, because a retried sync could succeed without the data.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::io;
use std::ops::{Bound, Range, RangeBounds};
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, mpsc};
use std::thread;
use std::time::Duration;

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::alias::{EntryOf, LogIdOf, VoteOf};
use openraft::{EntryPayload, LogIdOptionExt, LogState, RaftLogReader};
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use uuid::Uuid;

use super::StartError;
use super::frames::FrameFile;
use super::raft::{Records, Types};
use crate::runtime::is_disk_full;

const FILE_NAME: &str = "log";

const ROOM: u64 = 8 << 20;
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// A handle to the log. Its clones share one file.
#[derive(Clone)]
pub struct Log {
    contents: Arc<Mutex<Contents>>,
    file_length: Arc<AtomicU64>,
    is_closing: Arc<AtomicBool>,
    /// As long as Raft's own queues let it grow.
    writes: mpsc::Sender<(Write, Done)>,
}

#[derive(Default)]
struct Contents {
    owner: Uuid,
    vote: Option<VoteOf<Types>>,
    purged: Option<LogIdOf<Types>>,
    entries: BTreeMap<u64, EntryOf<Types>>,
}

/// One frame of the file.
#[derive(Clone, Serialize, Deserialize)]
enum Change {
    /// The first frame. The votes in a log are those of one log dir, and no other may use them.
    Owned(Uuid),
    Voted(VoteOf<Types>),
    Appended(Vec<EntryOf<Types>>),
    TruncatedAfter(Option<LogIdOf<Types>>),
    PurgedThrough(LogIdOf<Types>),
}

enum Write {
    Append(Change),
    /// All the contents, and the change to append instead if the disk is full.
    Replace(Vec<Change>, Change),
    /// Completes once the writes before it have.
    Barrier,
}

type Done = Box<dyn FnOnce(io::Result<()>) + Send>;

impl Log {
    /// Puts an empty log in `folder`.
    pub fn create(folder: &Path, owner: Uuid) -> io::Result<()> {
        FrameFile::create(&folder.join(FILE_NAME), &[Change::Owned(owner)]).map(drop)
    }

    pub fn open(folder: &Path, owner: Uuid) -> Result<Self, StartError> {
        let path = folder.join(FILE_NAME);
        if !path.try_exists().map_err(StartError::unusable(&path))? {
            return Err(StartError::MetadataMissing { path });
        }
        let (file, changes) = FrameFile::open(&path)?;
        let contents = Contents::after(changes, &path)?;
        if contents.owner != owner {
            return Err(StartError::damaged(&path, "another node wrote it"));
        }

        let (writes, queue) = mpsc::channel();
        let file_length = Arc::new(AtomicU64::new(file.length()));
        let is_closing = Arc::new(AtomicBool::new(false));
        let (length, closing) = (file_length.clone(), is_closing.clone());
        thread::Builder::new()
            .name("quorum-log".into())
            .spawn(move || write_in_order(file, &queue, &length, &closing))
            .map_err(StartError::unusable(&path))?;
        Ok(Self {
            contents: Arc::new(Mutex::new(contents)),
            file_length,
            is_closing,
            writes,
        })
    }

    /// The records of the entries from the index `start` on, committed or not. It changes nothing.
    pub fn read(folder: &Path, start: u64) -> Result<Vec<Records>, StartError> {
        let path = folder.join(FILE_NAME);
        let contents = Contents::after(FrameFile::read(&path)?, &path)?;
        let lost =
            || StartError::damaged(folder, "the snapshot from which its log goes on is lost");
        contents.records(start..u64::MAX).ok_or_else(lost)
    }

    /// The bytes that the next start would replay.
    pub fn file_length(&self) -> u64 {
        self.file_length.load(Ordering::Relaxed)
    }

    /// The index of the next entry.
    pub fn end(&self) -> u64 {
        self.contents().last_log_id().next_index()
    }

    /// The records of these entries, unless some have been purged.
    pub fn records(&self, indexes: Range<u64>) -> Option<Vec<Records>> {
        self.contents().records(indexes)
    }

    /// Waits until no write is under way.
    pub async fn settle(&self) -> io::Result<()> {
        self.write(Write::Barrier).await
    }

    /// Like [`Self::settle`], but a write that finds no space fails.
    pub async fn close(&self) -> io::Result<()> {
        self.is_closing.store(true, Ordering::Relaxed);
        self.settle().await
    }

    /// Holds up every later write until the result is dropped.
    #[cfg(test)]
    pub fn stall(&self) -> mpsc::Sender<()> {
        let (stall, ended) = mpsc::channel();
        let wait = move |_| ended.iter().for_each(drop);
        self.enqueue(Write::Barrier, Box::new(wait)).unwrap();
        stall
    }

    fn contents(&self) -> MutexGuard<'_, Contents> {
        self.contents.lock().expect("a panic ends the process")
    }

    /// Shows a change to readers, and returns the write that makes it last.
    fn stage(&self, change: Change) -> Write {
        self.contents().apply(change.clone());
        Write::Append(change)
    }

    fn enqueue(&self, write: Write, done: Done) -> io::Result<()> {
        self.writes.send((write, done)).map_err(|_| writer_gone())
    }

    async fn write(&self, write: Write) -> io::Result<()> {
        let (sender, outcome) = oneshot::channel();
        self.enqueue(write, Box::new(move |result| drop(sender.send(result))))?;
        outcome.await.map_err(|_| writer_gone())?
    }
}

impl Change {
    fn last_index(&self) -> Option<u64> {
        match self {
            Self::Owned(_) | Self::Voted(_) => None,
            Self::Appended(entries) => entries.iter().map(|entry| entry.log_id.index).max(),
            Self::TruncatedAfter(last) => last.map(|last| last.index),
            Self::PurgedThrough(last) => Some(last.index),
        }
    }
}

impl Contents {
    fn after(changes: Vec<Change>, path: &Path) -> Result<Self, StartError> {
        if changes.iter().any(|it| it.last_index() == Some(u64::MAX)) {
            return Err(StartError::damaged(
                path,
                "an entry has an impossible index",
            ));
        }
        let mut contents = Self::default();
        changes.into_iter().for_each(|it| contents.apply(it));
        Ok(contents)
    }

    fn apply(&mut self, change: Change) {
        match change {
            Change::Owned(owner) => self.owner = owner,
            Change::Voted(vote) => self.vote = Some(vote),
            Change::Appended(entries) => {
                let indexed = entries.into_iter().map(|it| (it.log_id.index, it));
                self.entries.extend(indexed);
            }
            Change::TruncatedAfter(last) => drop(self.entries.split_off(&last.next_index())),
            Change::PurgedThrough(last) => {
                self.entries = self.entries.split_off(&(last.index + 1));
                self.purged = Some(last);
            }
        }
    }

    fn records(&self, indexes: Range<u64>) -> Option<Vec<Records>> {
        let is_kept = indexes.is_empty() || indexes.start >= self.purged.next_index();
        let entries = self.entries.range(indexes);
        let records = entries.filter_map(|(_, entry)| match &entry.payload {
            EntryPayload::Normal(records) => Some(records.clone()),
            _ => None,
        });
        is_kept.then(|| records.collect())
    }

    fn last_log_id(&self) -> Option<LogIdOf<Types>> {
        let last = self.entries.values().next_back();
        last.map(|entry| entry.log_id).or(self.purged)
    }

    /// The fewest changes that rebuild these contents.
    fn to_changes(&self) -> Vec<Change> {
        let entries = self.entries.values().cloned().collect();
        let changes = [
            Some(Change::Owned(self.owner)),
            self.vote.map(Change::Voted),
            self.purged.map(Change::PurgedThrough),
            Some(Change::Appended(entries)),
        ];
        changes.into_iter().flatten().collect()
    }
}

fn write_in_order(
    mut file: FrameFile<Change>,
    queue: &mpsc::Receiver<(Write, Done)>,
    length: &AtomicU64,
    is_closing: &AtomicBool,
) {
    let mut failure: Option<String> = None;
    for (write, done) in queue {
        if let Some(cause) = &failure {
            done(Err(io::Error::other(cause.clone())));
            continue;
        }
        file.keep_room(ROOM);
        let result = match write {
            Write::Append(change) => append(&mut file, &change, is_closing),
            Write::Replace(changes, instead) => {
                match FrameFile::create_with_room(file.path(), &changes, ROOM) {
                    Err(error) if is_disk_full(&error) => append(&mut file, &instead, is_closing),
                    created => created.map(|replacement| file = replacement),
                }
            }
            Write::Barrier => Ok(()),
        };
        length.store(file.length(), Ordering::Relaxed);
        failure = result.as_ref().err().map(io::Error::to_string);
        done(result);
    }
}

fn append(
    file: &mut FrameFile<Change>,
    change: &Change,
    is_closing: &AtomicBool,
) -> io::Result<()> {
    let mut has_warned = false;
    loop {
        match file.append(change) {
            Err(error) if is_disk_full(&error) && !is_closing.load(Ordering::Relaxed) => {
                if !std::mem::replace(&mut has_warned, true) {
                    tracing::error!("{:?} is waiting for disk space: {error}", file.path());
                }
                thread::sleep(RETRY_PAUSE);
            }
            outcome => return outcome,
        }
    }
}

fn writer_gone() -> io::Error {
    io::Error::other("the metadata log's thread has ended")
}

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<EntryOf<Types>>> {
        let contents = self.contents();
        let from_start = (range.start_bound().cloned(), Bound::Unbounded);
        let entries = contents.entries.range(from_start);
        let entries = entries.take_while(|(index, _)| range.contains(index));
        Ok(entries.map(|(_, entry)| entry.clone()).collect())
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<Types>>> {
        Ok(self.contents().vote)
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let contents = self.contents();
        Ok(LogState {
            last_purged_log_id: contents.purged,
            last_log_id: contents.last_log_id(),
        })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &VoteOf<Types>) -> io::Result<()> {
        self.write(self.stage(Change::Voted(*vote))).await
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = EntryOf<Types>> + Send,
    {
        let write = self.stage(Change::Appended(entries.into_iter().collect()));
        self.enqueue(write, Box::new(|result| flushed.io_completed(result)))
    }

    async fn truncate_after(&mut self, last: Option<LogIdOf<Types>>) -> io::Result<()> {
        self.write(self.stage(Change::TruncatedAfter(last))).await
    }

    async fn purge(&mut self, last: LogIdOf<Types>) -> io::Result<()> {
        self.contents().apply(Change::PurgedThrough(last));
        let changes = self.contents().to_changes();
        self.write(Write::Replace(changes, Change::PurgedThrough(last)))
            .await
    }
}

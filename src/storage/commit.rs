//! Group commit: one sync makes appends to many logs durable.
//!
//! There is no timer. Whenever a slot is free, all that is pending goes to the disk. A log
//! with much pending writes its whole blocks straight to its segment. The rest is copied
//! into one write to the journal.
//!
//! # Invariants
//! - A commit counts only when all its writes are synced, and every earlier commit counts.
//! - The synced offset rises, and waiters wake, only then.
//!
//! # Failure
//! A failed write or sync ends the store, because a retry could succeed without the data.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::ops::Range;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use futures::StreamExt;
use futures::future::join_all;
use futures::stream::FuturesOrdered;

use super::chain::{BLOCK, block_ceiling, block_floor};
use super::journal_format::{CommitHeader, ENTRY_SIZE, Entry, HEADER_SIZE};
use super::log::{Log, State};
use super::store::Store;
use super::warming::{WARMING_RUN, warm_logs};
use crate::metrics::{self, Moment};
use crate::model::Offset;
use crate::record::{Checksum, checksum};
use crate::runtime::{Durability, Page};

/// How far ahead of an entry the commit's page is loaded into the processor's cache.
const COPY_AHEAD: usize = 2048;

/// How many commits may be on the disk at once.
const SLOTS: usize = 4;

/// Waiters read their commit's times long before this many more have completed.
const TIMES_KEPT: usize = 64;

/// The appends of one commit to one segment.
struct Part {
    log: Rc<Log>,
    segment: Offset,
    range: Range<u64>,
    end_offset: Offset,
    /// Whether the entry must carry the topic's name.
    naming: bool,
}

#[derive(Default)]
struct Pending {
    parts: Vec<Part>,
    bytes: u64,
}

struct Finished {
    parts: Vec<Part>,
    bytes: u64,
    began: Moment,
}

/// When a commit went to the disk, and when it counted.
#[derive(Clone, Copy)]
pub struct CommitTimes {
    pub began: Moment,
    pub ended: Moment,
}

pub(super) struct Commits {
    /// A commit takes no more appends once it has this many bytes.
    size_max: u64,
    /// A part of this many bytes is written directly.
    direct_min: u64,
    /// Every commit up to this one counts.
    complete: u64,
    launched: u64,
    /// The last commit that holds nothing.
    confirming: u64,
    pending: VecDeque<Pending>,
    /// For each commit after `complete`.
    waiters: VecDeque<Vec<Waker>>,
    times: [CommitTimes; TIMES_KEPT],
}

impl Commits {
    pub fn new(journal_file_size: u64) -> Self {
        // With the part that crosses the limit, a commit still fits one page.
        let size_max = journal_file_size * 3 / 32;
        Self {
            size_max,
            direct_min: (journal_file_size / 128).max(2 * BLOCK),
            complete: 0,
            launched: 0,
            confirming: 0,
            pending: VecDeque::new(),
            waiters: VecDeque::new(),
            times: [CommitTimes {
                began: Moment::now(),
                ended: Moment::now(),
            }; TIMES_KEPT],
        }
    }

    /// The commit that holds the store's last append.
    pub fn last(&self) -> u64 {
        self.launched + self.pending.len() as u64
    }

    fn open(&mut self) {
        self.pending.push_back(Pending::default());
        self.waiters.push_back(Vec::new());
    }

    /// Adds the last `size` bytes of a log to the newest commit.
    pub fn add(&mut self, log: &Rc<Log>, state: &mut State, size: u64) {
        if self
            .pending
            .back()
            .is_none_or(|pending| pending.bytes >= self.size_max)
        {
            self.open();
        }
        let number = self.last();
        let pending = self.pending.back_mut().expect("a commit is open");
        let (segment, end) = (state.active().base(), state.active().size());
        pending.bytes += size;
        if state.last_commit == number && pending.parts[state.last_part].segment == segment {
            let part = &mut pending.parts[state.last_part];
            (part.range.end, part.end_offset) = (end, state.end_offset);
            return;
        }
        let naming = !std::mem::replace(&mut state.named, true);
        (state.last_commit, state.last_part) = (number, pending.parts.len());
        let part = Part {
            log: log.clone(),
            segment,
            range: end - size..end,
            end_offset: state.end_offset,
            naming,
        };
        pending.bytes += part.overhead();
        pending.parts.push(part);
    }
}

impl Part {
    fn topic(&self) -> &str {
        if self.naming { &self.log.topic } else { "" }
    }

    fn overhead(&self) -> u64 {
        (ENTRY_SIZE + self.topic().len()) as u64
    }

    /// Where the bytes that go to the journal start. Those before go to the segment.
    fn inline_start(&self, direct_min: u64) -> u64 {
        let Range { start, end } = self.range;
        if end - start >= direct_min {
            block_floor(end)
        } else {
            start
        }
    }

    fn encode(&self, inline_start: u64, commit: &mut Page) {
        let state = self.log.state.borrow();
        if state.closed {
            return;
        }
        let tail = &state.segment(self.segment).tail;
        let direct = self.range.start..inline_start;
        let direct_crc = if direct.is_empty() {
            0
        } else {
            let mut crc = Checksum::new();
            tail.pieces(direct.clone())
                .for_each(|piece| crc.update(piece));
            crc.finish()
        };
        let entry = Entry {
            partition: self.log.id,
            topic: self.topic(),
            segment: self.segment,
            position: direct.start as u32,
            direct: (direct.end - direct.start) as u32,
            direct_crc,
            inline: (self.range.end - inline_start) as u32,
        };
        commit.push(&entry.encode());
        commit.push(entry.topic.as_bytes());
        tail.pieces(inline_start..self.range.end)
            .for_each(|piece| commit.push(piece));
    }
}

impl Store {
    pub(super) async fn commit_appends(&self) -> io::Result<()> {
        let mut in_flight = FuturesOrdered::new();
        poll_fn(|context| {
            loop {
                while let Poll::Ready(Some(finished)) = in_flight.poll_next_unpin(context) {
                    self.complete(finished?);
                }
                while self.commit_wanted.poll_take(context).is_ready() {}
                match (in_flight.len() < SLOTS).then(|| self.launch()).flatten() {
                    Some(commit) => in_flight.push_back(commit),
                    None => return Poll::Pending,
                }
            }
        })
        .await
    }

    /// Only a later commit tells damage to the last one from a torn write, so an empty one follows.
    pub(super) fn confirm_commits(&self) {
        let commits = &mut *self.commits.borrow_mut();
        let is_due = commits.complete == commits.last() && commits.complete > commits.confirming;
        if is_due && self.volume.durability == Durability::Synced && !self.stopping.get() {
            commits.open();
            commits.confirming = commits.last();
            self.commit_wanted.raise();
        }
    }

    /// Starts the oldest pending commit, if there is one and the journal has room.
    fn launch(&self) -> Option<impl Future<Output = io::Result<Finished>> + use<>> {
        let commits = &mut *self.commits.borrow_mut();
        let direct_min = commits.direct_min;
        let size_of =
            |part: &Part| part.overhead() + part.range.end - part.inline_start(direct_min);
        let size = HEADER_SIZE as u64
            + commits
                .pending
                .front()?
                .parts
                .iter()
                .map(size_of)
                .sum::<u64>();
        if !self.journal.make_room(block_ceiling(size)) {
            return None;
        }
        let Pending { parts, bytes } = commits.pending.pop_front()?;
        commits.launched += 1;

        let mut commit = self.volume.pages.take(size as usize);
        commit.pad_to(HEADER_SIZE);
        for run in parts.chunks(WARMING_RUN) {
            warm_logs(run.iter().map(|part| &*part.log));
            for part in run {
                commit.prefetch_room(COPY_AHEAD);
                part.encode(part.inline_start(direct_min), &mut commit);
            }
        }
        let durability = self.volume.durability;
        let header = CommitHeader {
            salt: self.salt,
            number: commits.launched,
            // Without syncs, a commit that counted may yet be lost, and that is no damage.
            complete: if durability == Durability::Synced {
                commits.complete
            } else {
                0
            },
            length: (commit.len() - HEADER_SIZE) as u32,
            crc: checksum(&commit[HEADER_SIZE..]),
        };
        commit.overwrite(&header.encode());
        commit.pad_to(header.padded_size() as usize);
        // Padding counts towards the next checkpoint, or tiny commits would fill the disk.
        self.note_growth(bytes.max(header.padded_size()));

        let began = Moment::now();
        let (file, position) = self.journal.place(header.padded_size());
        let journal_write = file.write(position, vec![commit.into_slice()], durability);
        Some(async move {
            let direct = parts
                .iter()
                .map(|part| (part, part.range.start..part.inline_start(direct_min)));
            let writes = direct.filter(|(_, range)| !range.is_empty());
            let writes =
                join_all(writes.map(|(part, range)| part.log.write_through(part.segment, range)));
            // A write that was abandoned in flight would no longer keep others off its blocks.
            let (journal_outcome, outcomes) = futures::join!(journal_write, writes);
            outcomes.into_iter().fold(journal_outcome, Result::and)?;
            Ok(Finished {
                parts,
                bytes,
                began,
            })
        })
    }

    fn complete(
        &self,
        Finished {
            parts,
            bytes,
            began,
        }: Finished,
    ) {
        let ended = Moment::now();
        if !parts.is_empty() {
            metrics::record_commit(bytes as usize, parts.len(), ended.since(began));
        }
        for part in parts {
            let state = &mut *part.log.state.borrow_mut();
            if !state.closed {
                state.segment_mut(part.segment).committed = part.range.end;
                state.synced_offset = part.end_offset;
                self.raise_high_watermark(&part.log, state);
                self.review(&part.log, state, part.segment);
            }
        }
        let mut commits = self.commits.borrow_mut();
        commits.complete += 1;
        let slot = commits.complete as usize % TIMES_KEPT;
        commits.times[slot] = CommitTimes { began, ended };
        commits
            .waiters
            .pop_front()
            .into_iter()
            .flatten()
            .for_each(Waker::wake);
        self.review_memory();
    }

    /// Resolves once every append to `log` so far is durable.
    pub fn committed(self: &Rc<Self>, log: &Log) -> Committed {
        self.commit_numbered(log.state.borrow().last_commit)
    }

    /// Resolves once every append so far is committed.
    pub fn settled(self: &Rc<Self>) -> Committed {
        let last = self.commits.borrow().last();
        self.commit_numbered(last)
    }

    pub(super) fn commit_numbered(self: &Rc<Self>, number: u64) -> Committed {
        Committed {
            store: self.clone(),
            number,
            place: None,
        }
    }
}

/// Resolves when a commit counts.
pub struct Committed {
    store: Rc<Store>,
    number: u64,
    place: Option<usize>,
}

impl Committed {
    /// Also waits for the appends so far to `log`, if that is in this store.
    pub fn include(&mut self, store: &Rc<Store>, log: &Log) -> bool {
        let same_store = Rc::ptr_eq(&self.store, store);
        if same_store {
            self.number = self.number.max(log.state.borrow().last_commit);
            self.place = None;
        }
        same_store
    }
}

impl Future for Committed {
    type Output = CommitTimes;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<CommitTimes> {
        let this = self.get_mut();
        let mut commits = this.store.commits.borrow_mut();
        let Some(ahead) = this.number.checked_sub(commits.complete + 1) else {
            return Poll::Ready(commits.times[this.number as usize % TIMES_KEPT]);
        };
        let waiters = &mut commits.waiters[ahead as usize];
        match this.place {
            Some(place) => waiters[place].clone_from(context.waker()),
            None => {
                this.place = Some(waiters.len());
                waiters.push(context.waker().clone());
            }
        }
        Poll::Pending
    }
}

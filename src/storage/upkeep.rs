//! Decides when tails are written and pages dropped.
//!
//! A tail is written when it is large, when memory is short, or when its log has gone quiet.
//! A written page is kept only while some reader has yet to reach it: reusing few pages keeps
//! them in the processor's cache, and the process small.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::future::poll_fn;
use std::io;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;

use super::chain::BLOCK;
use super::flush::Reach;
use super::log::{Log, State};
use super::store::Store;
use crate::model::{Offset, PartitionId};
use crate::runtime::Signal;

const TICK: Duration = Duration::from_millis(250);

/// After this many ticks without an append, a store settles all its logs.
pub const QUIET_STORE_TICKS: u64 = 4;

/// A store that is in use settles a log after this many ticks without an append to it. It
/// takes few in each tick, or a trickle over many partitions would cost a write per record.
const QUIET_LOG_TICKS: u64 = 20;
const SETTLED_PER_TICK: usize = 16;

/// After this many ticks without use, a store gives back what it holds and stops ticking.
const IDLE_TICKS: u64 = 240;

/// Flushes in flight: few, so that commits do not queue behind them, unless that falls behind.
const GENTLE_DEPTH: usize = 1;
const BUSY_DEPTH: usize = 48;

/// A tail is ripe for a flush at this fraction of a journal file. A sync also waits for all that
/// the disk has cached, so gentle flushes are smaller, and leave the disk to commits in between.
const BUSY_TAILS_PER_FILE: u64 = 16;
const GENTLE_TAILS_PER_FILE: u64 = 64;
const GENTLE_PAUSE: Duration = Duration::from_millis(1);

/// When memory is shared evenly, a tail is about this many pages.
const PAGES_PER_TAIL: usize = 6;

#[derive(Default)]
pub(super) struct Upkeep {
    queues: RefCell<Queues>,
    flush_wanted: Signal,
    last_append_tick: Cell<u64>,
    /// Bytes committed in this tick and in the one before.
    traffic: Cell<[u64; 2]>,
}

#[derive(Default)]
struct Queues {
    /// Logs that have pages or unsettled files, in the order in which they are flushed.
    active: VecDeque<Rc<Log>>,
    /// Logs that keep written pages for a reader.
    cached: VecDeque<Rc<Log>>,
    flush: VecDeque<(Rc<Log>, Reach)>,
    /// Logs that went quiet with index entries unwritten, which a clean stop must write.
    resting: BTreeMap<PartitionId, Rc<Log>>,
}

impl Upkeep {
    pub fn forget(&self, log: PartitionId) {
        self.queues.borrow_mut().resting.remove(&log);
    }
}

impl Store {
    #[inline]
    pub(super) fn note_append(&self) {
        self.upkeep.last_append_tick.set(self.volume.ticks.get());
    }

    /// Queues a log whose state has changed for flushing and for the next checkpoint.
    pub(super) fn note_change(&self, log: &Rc<Log>, state: &mut State) {
        if !std::mem::replace(&mut state.queued.changed, true) {
            self.checkpoints.changed.borrow_mut().push(log.clone());
        }
        if !std::mem::replace(&mut state.queued.active, true) {
            let active = &mut self.upkeep.queues.borrow_mut().active;
            active.push_back(log.clone());
            self.volume
                .page_size_max
                .set(self.volume.tails.limit() / active.len() / PAGES_PER_TAIL);
        }
    }

    pub(super) fn note_growth(&self, bytes: u64) {
        self.upkeep
            .traffic
            .update(|[now, before]| [now + bytes, before]);
        self.advance_towards_checkpoint(bytes);
    }

    /// Whether the load is too heavy for background writes to go one at a time.
    pub(super) fn is_busy(&self) -> bool {
        self.upkeep
            .traffic
            .get()
            .iter()
            .any(|&bytes| bytes > 2 * self.journal.file_size)
    }

    pub(super) fn flush_depth(&self) -> usize {
        let hurried = self.is_busy() || self.is_short_of_memory() || self.stopping.get();
        if hurried || self.quiet_ticks() >= QUIET_STORE_TICKS {
            BUSY_DEPTH
        } else {
            GENTLE_DEPTH
        }
    }

    fn is_ripe(&self, state: &State) -> bool {
        let tails_per_file = match self.is_busy() {
            true => BUSY_TAILS_PER_FILE,
            false => GENTLE_TAILS_PER_FILE,
        };
        let active = state.active();
        active.committed.saturating_sub(active.written) >= self.journal.file_size / tails_per_file
    }

    pub(super) fn quiet_ticks(&self) -> u64 {
        self.volume.ticks.get() - self.upkeep.last_append_tick.get()
    }

    /// Looks at a log after a commit to its segment at `base`.
    pub(super) fn review(&self, log: &Rc<Log>, state: &mut State, base: Offset) {
        let active = state.active();
        let wrote_directly =
            active.written + BLOCK > active.committed && active.written > active.tail.start();
        // A new segment's files are made at once, since users look for them.
        if self.is_ripe(state) || active.lengths.is_none() || active.base() != base {
            self.queue_flush(log, state, Reach::Blocks);
        } else if wrote_directly {
            self.evict_unwanted(log, state, false);
        }
    }

    pub(super) fn review_memory(&self) {
        if self.is_short_of_memory() {
            self.upkeep.flush_wanted.raise();
        }
    }

    fn is_short_of_memory(&self) -> bool {
        self.volume.tails.room() < self.volume.tails.limit() / 8
    }

    fn queue_flush(&self, log: &Rc<Log>, state: &mut State, reach: Reach) {
        if !std::mem::replace(&mut state.queued.flush, true) {
            self.upkeep
                .queues
                .borrow_mut()
                .flush
                .push_back((log.clone(), reach));
            self.upkeep.flush_wanted.raise();
        }
    }

    pub(super) fn evict_unwanted(&self, log: &Rc<Log>, state: &mut State, entirely: bool) {
        let wanted = state
            .wanted(self.volume.ticks.get())
            .filter(|_| !self.is_short_of_memory());
        if state.evict(wanted, entirely) && !std::mem::replace(&mut state.queued.cached, true) {
            self.upkeep
                .queues
                .borrow_mut()
                .cached
                .push_back(log.clone());
        }
    }

    pub(super) async fn flush_tails(&self) -> io::Result<()> {
        let mut in_flight = FuturesUnordered::new();
        poll_fn(|context| {
            loop {
                while let Poll::Ready(Some(flushed)) = in_flight.poll_next_unpin(context) {
                    flushed?;
                }
                while self.upkeep.flush_wanted.poll_take(context).is_ready() {}
                match (in_flight.len() < self.flush_depth())
                    .then(|| self.next_flush())
                    .flatten()
                {
                    Some((log, reach)) => in_flight.push(self.flush(log, reach)),
                    None => return Poll::Pending,
                }
            }
        })
        .await
    }

    async fn flush(&self, log: Rc<Log>, reach: Reach) -> io::Result<()> {
        let was_ripe = self.is_ripe(&log.state.borrow());
        log.flush(reach).await?;
        {
            let state = &mut *log.state.borrow_mut();
            state.queued.flush = false;
            self.evict_unwanted(&log, state, reach == Reach::Quiet);
            // A flush leaves files to be synced, even after the log's last checkpoint.
            self.note_change(&log, state);
        }
        if was_ripe && self.flush_depth() == GENTLE_DEPTH {
            self.volume.disk.pause(GENTLE_PAUSE).await;
        }
        Ok(())
    }

    fn next_flush(&self) -> Option<(Rc<Log>, Reach)> {
        let queues = &mut *self.upkeep.queues.borrow_mut();
        while self.is_short_of_memory()
            && let Some(log) = queues.cached.pop_front()
        {
            let mut state = log.state.borrow_mut();
            state.queued.cached = false;
            state.evict(None, false);
        }
        let queued = queues.flush.pop_front();
        queued.or_else(|| {
            self.is_short_of_memory()
                .then(|| self.pick_for_memory(&mut queues.active))?
        })
    }

    /// The next log in turn whose tail is not far below the average.
    fn pick_for_memory(&self, active: &mut VecDeque<Rc<Log>>) -> Option<(Rc<Log>, Reach)> {
        let average = (self.volume.tails.used() / active.len().max(1)) as u64;
        // Where the tails are so many that partial pages fill the memory, those go too.
        let (reach, least) = if average < 3 * BLOCK {
            (Reach::Quiet, 0)
        } else {
            (Reach::Blocks, average / 2)
        };
        for (reach, least) in [(reach, least), (Reach::Quiet, 0)] {
            for _ in 0..active.len() {
                active.rotate_left(1);
                let log = active.back()?;
                let state = &mut *log.state.borrow_mut();
                // Pages that wait for their commit cannot be freed yet.
                let freeable = !state.active().tail.is_empty() || state.unwritten() > 0;
                let committed = state.synced_offset == state.end_offset;
                let worthwhile = match reach {
                    Reach::Blocks => state.active().committed >= state.active().written + least,
                    _ => committed,
                };
                if freeable && worthwhile && !state.queued.flush && !state.closed {
                    state.queued.flush = true;
                    return Some((log.clone(), reach));
                }
            }
            if self.volume.tails.room() > 0 {
                break;
            }
        }
        None
    }

    pub(super) async fn keep_time(&self) -> io::Result<()> {
        let volume = &self.volume;
        self.adopt_reserve().await?;
        loop {
            // A store that has little space stays awake, to see it come back.
            if self.has_ample_space() {
                volume.activity.take().await;
            }
            let mut idle_ticks = 0;
            while idle_ticks < IDLE_TICKS {
                self.measure_space().await?;
                if self.is_short_of_space() {
                    self.discard_surplus().await?;
                }
                volume.disk.pause(TICK).await;
                self.tick();
                idle_ticks = if volume.activity.lower() || self.is_short_of_space() {
                    0
                } else {
                    idle_ticks + 1
                };
            }
            self.discard_surplus().await?;
            self.trim_reserve().await?;
            volume.close_all();
            volume.pages.shrink();
        }
    }

    async fn discard_surplus(&self) -> io::Result<()> {
        for surplus in self.journal.take_surplus().await? {
            self.trash.put(&self.volume, &surplus).await?;
        }
        Ok(())
    }

    fn tick(&self) {
        let tick = self.volume.ticks.get() + 1;
        self.volume.ticks.set(tick);
        self.upkeep.traffic.update(|[now, _]| [0, now]);
        self.volume.streams.borrow_mut().expire(tick);

        let cached = std::mem::take(&mut self.upkeep.queues.borrow_mut().cached);
        for log in cached {
            let state = &mut *log.state.borrow_mut();
            state.queued.cached = false;
            self.evict_unwanted(&log, state, false);
        }
        if self.quiet_ticks() > 1 {
            self.confirm_commits();
        }
        self.settle_quiet_logs(tick);
        self.consider_checkpoint();
    }

    fn settle_quiet_logs(&self, tick: u64) {
        let store_is_quiet = self.quiet_ticks() >= QUIET_STORE_TICKS;
        let mut allowance = if store_is_quiet {
            usize::MAX
        } else {
            SETTLED_PER_TICK
        };
        let mut active = std::mem::take(&mut self.upkeep.queues.borrow_mut().active);
        active.retain(|log| {
            let state = &mut *log.state.borrow_mut();
            let quiet = store_is_quiet || tick - state.last_append_tick >= QUIET_LOG_TICKS;
            if quiet && state.active().is_at_rest() {
                self.evict_unwanted(log, state, true);
                state.queued.active = !state.active().tail.is_empty();
                if !state.active().is_settled() && !state.closed {
                    self.upkeep
                        .queues
                        .borrow_mut()
                        .resting
                        .insert(log.id, log.clone());
                }
            } else if quiet && allowance > 0 && !state.closed {
                allowance -= 1;
                self.queue_flush(log, state, Reach::Quiet);
            }
            state.queued.active && !state.closed
        });
        self.upkeep.queues.borrow_mut().active = active;
    }

    /// Has the next checkpoint take every log that is not settled.
    pub(super) fn note_all_unsettled(&self) {
        let logs: Vec<_> = {
            let queues = self.upkeep.queues.borrow();
            queues
                .active
                .iter()
                .chain(queues.resting.values())
                .cloned()
                .collect()
        };
        logs.iter()
            .for_each(|log| self.note_change(log, &mut log.state.borrow_mut()));
    }

    pub(super) fn has_flushes_queued(&self) -> bool {
        !self.upkeep.queues.borrow().flush.is_empty()
    }
}

//! Paces bulk work while commits flow, so that a commit does not wait behind a backlog.
//!
//! Large reads queue here. The kernel's I/O priorities are not enough: a disk without a scheduler
//! ignores them, and none can reorder what a device has already been given.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// Reads below this size are look-ups, and never wait.
const LARGE_READ_MIN: usize = 64 << 10;

/// Beside small commits, a large read starts only while fewer bytes than this are being read.
const READING_BESIDE_COMMITS: usize = 512 << 10;

/// An allowance grows by this much for each byte being committed, so that readers gain on writers.
const ALLOWED_PER_COMMITTED: usize = 2;

/// Commits count as flowing for this long after the last has started.
const COMMITS_FLOW: Duration = Duration::from_millis(100);

/// What an operation asks of the disk, in bytes.
#[derive(Clone, Copy)]
pub(super) enum Load {
    Read(usize),
    Commit(usize),
    Other,
}

/// `T` is an operation that has yet to start.
pub(super) struct Pacer<T> {
    waiting: VecDeque<(usize, T)>,
    reading: usize,
    committing: usize,
    /// When it started, and its size.
    last_commit: Option<(Instant, usize)>,
}

impl<T> Pacer<T> {
    pub fn new() -> Self {
        Self {
            waiting: VecDeque::new(),
            reading: 0,
            committing: 0,
            last_commit: None,
        }
    }

    /// Gives the operation back, unless it is a large read. Those come from [`Self::next_read`].
    pub fn admit(&mut self, load: Load, operation: T, now: Instant) -> Option<T> {
        match load {
            Load::Read(bytes @ LARGE_READ_MIN..) => {
                self.waiting.push_back((bytes, operation));
                return None;
            }
            Load::Commit(bytes) => {
                self.committing += bytes;
                self.last_commit = Some((now, bytes));
            }
            Load::Read(_) | Load::Other => {}
        }
        Some(operation)
    }

    pub fn note_end(&mut self, load: Load) {
        match load {
            Load::Read(bytes @ LARGE_READ_MIN..) => self.reading -= bytes,
            Load::Commit(bytes) => self.committing -= bytes,
            Load::Read(_) | Load::Other => {}
        }
    }

    /// How many bytes bulk work may take at once: `least` beside small commits, more beside large
    /// ones, and any number beside none.
    pub fn allowance(&self, least: usize, now: Instant) -> usize {
        match self.last_commit {
            Some((start, bytes)) if now < start + COMMITS_FLOW => {
                least + ALLOWED_PER_COMMITTED * self.committing.max(bytes)
            }
            _ => usize::MAX,
        }
    }

    /// The next large read, if it may start.
    pub fn next_read(&mut self, now: Instant) -> Option<T> {
        if self.waiting.is_empty() || self.reading >= self.allowance(READING_BESIDE_COMMITS, now) {
            return None;
        }
        let (bytes, read) = self.waiting.pop_front()?;
        self.reading += bytes;
        Some(read)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const READ: Load = Load::Read(READING_BESIDE_COMMITS / 2);

    /// Ten large reads wait, numbered from 0, after commits of these sizes have started.
    fn backlog(commits: &[usize], now: Instant) -> Pacer<usize> {
        let mut pacer = Pacer::new();
        for &bytes in commits {
            assert_eq!(pacer.admit(Load::Commit(bytes), 0, now), Some(0));
        }
        for number in 0..10 {
            assert_eq!(pacer.admit(READ, number, now), None);
        }
        pacer
    }

    fn started(pacer: &mut Pacer<usize>, now: Instant) -> Vec<usize> {
        std::iter::from_fn(|| pacer.next_read(now)).collect()
    }

    #[test]
    fn without_commits_all_reads_start() {
        let now = Instant::now();
        assert_eq!(started(&mut backlog(&[], now), now).len(), 10);
    }

    #[test]
    fn beside_commits_reads_start_in_order_as_others_end() {
        let now = Instant::now();
        let mut pacer = backlog(&[4096], now);
        pacer.note_end(Load::Commit(4096));
        assert_eq!(started(&mut pacer, now), [0, 1, 2]);
        pacer.note_end(READ);
        assert_eq!(started(&mut pacer, now), [3]);
        assert_eq!(started(&mut pacer, now + COMMITS_FLOW).len(), 6);
    }

    #[test]
    fn a_look_up_passes_the_waiting_reads() {
        let now = Instant::now();
        let look_up = Load::Read(LARGE_READ_MIN - 1);
        assert_eq!(backlog(&[4096], now).admit(look_up, 10, now), Some(10));
    }

    #[test]
    fn readers_are_allowed_more_than_writers_commit() {
        let now = Instant::now();
        let mut pacer = backlog(&[3000, 1000], now);
        assert_eq!(pacer.allowance(1, now), 8001);
        pacer.note_end(Load::Commit(3000));
        pacer.note_end(Load::Commit(1000));
        assert_eq!(pacer.allowance(1, now), 2001);
    }
}

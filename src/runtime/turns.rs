//! Keeps a shard's rounds short however many tasks have work.
//!
//! Tasks that could run for long wait here, and each round wakes only as many as fit its
//! time. So a commit starts, and another shard is answered, between requests and not after
//! a pass over every connection.

use std::collections::VecDeque;
use std::task::Waker;
use std::time::Duration;

/// Shorter rounds make smaller commits, each of which costs about 20 µs.
const ROUND: Duration = Duration::from_micros(500);

const TURNS_MAX: usize = 256;

/// Each lane gets half of a round, so that a crowd in one does not delay the other.
#[derive(Clone, Copy)]
pub enum Lane {
    /// Connections that produce or fetch.
    Records,
    Other,
}

#[derive(Default)]
pub(super) struct Turns {
    lanes: [VecDeque<Waker>; 2],
    /// How many tasks the last round woke, and how many the next may.
    given: usize,
    allowed: usize,
}

impl Turns {
    pub fn push(&mut self, task: Waker, lane: Lane) {
        self.lanes[lane as usize].push_back(task);
    }

    /// Wakes the next tasks, knowing how long the last ones took. Whether there were any.
    pub fn give(&mut self, last_round: Duration) -> bool {
        if self.given > 0 {
            let fitting = self.given as u128 * ROUND.as_nanos() / last_round.as_nanos().max(1);
            self.allowed = (self.allowed + (fitting as usize).min(TURNS_MAX)).div_ceil(2);
        }
        let allowed = self.allowed.max(1);
        let [records, others] = &mut self.lanes;
        let from_others = others.len().min(allowed.div_ceil(2));
        let from_records = records.len().min((allowed - from_others).max(1));
        let tasks = records
            .drain(..from_records)
            .chain(others.drain(..from_others));
        tasks.for_each(Waker::wake);
        self.given = from_records + from_others;
        self.given > 0
    }
}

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

#[derive(Default)]
pub(super) struct Turns {
    waiting: VecDeque<Waker>,
    /// How many tasks the last round woke, and how many the next may.
    given: usize,
    allowed: usize,
}

impl Turns {
    pub fn push(&mut self, task: Waker) {
        self.waiting.push_back(task);
    }

    /// Wakes the next tasks, knowing how long the last ones took. Whether there were any.
    pub fn give(&mut self, last_round: Duration) -> bool {
        if self.given > 0 {
            let fitting = self.given as u128 * ROUND.as_nanos() / last_round.as_nanos().max(1);
            self.allowed = (self.allowed + (fitting as usize).min(TURNS_MAX)).div_ceil(2);
        }
        self.given = self.waiting.len().min(self.allowed.max(1));
        self.waiting.drain(..self.given).for_each(Waker::wake);
        self.given > 0
    }
}

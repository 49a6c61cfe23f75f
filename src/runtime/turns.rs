//! Keeps a shard's rounds short however many tasks have work.
//!
//! Tasks that could run for long wait here, and each round wakes only as many as fit its
//! time. So a commit starts, and another shard is answered, between requests and not after
//! a pass over every connection.

use std::collections::VecDeque;
use std::task::Waker;
use std::time::{Duration, Instant};

/// Shorter rounds make smaller commits, each of which costs about 20 µs.
const ROUND: Duration = Duration::from_micros(500);

const TURNS_MAX: usize = 256;

/// While records flow and have no queue, a round holds this few other turns, so that a burst
/// of other requests does not show in their latency.
const OTHER_TURNS_BESIDE_RECORDS: usize = 4;

/// Records count as flowing for this long after their last turn.
const RECORDS_FLOW: Duration = Duration::from_millis(20);

/// Each lane may take half of a round, so that a crowd in one does not delay the other.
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
    records_flow_until: Option<Instant>,
}

impl Turns {
    pub fn push(&mut self, task: Waker, lane: Lane) {
        self.lanes[lane as usize].push_back(task);
    }

    /// Wakes the next tasks, knowing how long the last ones took. Whether there were any.
    pub fn give(&mut self, now: Instant, last_round: Duration) -> bool {
        if self.given > 0 {
            let fitting = self.given as u128 * ROUND.as_nanos() / last_round.as_nanos().max(1);
            self.allowed = (self.allowed + (fitting as usize).min(TURNS_MAX)).div_ceil(2);
        }
        let allowed = self.allowed.max(1);
        let [records, others] = &mut self.lanes;
        if !records.is_empty() {
            self.records_flow_until = Some(now + RECORDS_FLOW);
        }
        let mut from_others = others.len().min(allowed.div_ceil(2));
        if self.records_flow_until.is_some_and(|until| now < until) {
            from_others = from_others.min(OTHER_TURNS_BESIDE_RECORDS.max(records.len()));
        }
        let from_records = records.len().min((allowed - from_others).max(1));
        let tasks = records
            .drain(..from_records)
            .chain(others.drain(..from_others));
        tasks.for_each(Waker::wake);
        self.given = from_records + from_others;
        self.given > 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn crowd(records: usize, others: usize) -> Turns {
        let queue = |length| VecDeque::from(vec![Waker::noop().clone(); length]);
        Turns {
            lanes: [queue(records), queue(others)],
            allowed: 100,
            ..Turns::default()
        }
    }

    /// How many turns of each lane the next round gives.
    fn round(turns: &mut Turns, now: Instant) -> [usize; 2] {
        let before = turns.lanes.each_ref().map(VecDeque::len);
        turns.given = 0;
        turns.give(now, ROUND);
        [0, 1].map(|lane| before[lane] - turns.lanes[lane].len())
    }

    #[test]
    fn two_crowds_share_a_round() {
        assert_eq!(round(&mut crowd(1000, 1000), Instant::now()), [50, 50]);
    }

    #[test]
    fn a_crowd_of_other_requests_goes_slowly_only_while_records_flow() {
        let (mut turns, now) = (crowd(1, 1000), Instant::now());
        assert_eq!(round(&mut turns, now), [1, OTHER_TURNS_BESIDE_RECORDS]);
        assert_eq!(round(&mut turns, now), [0, OTHER_TURNS_BESIDE_RECORDS]);
        assert_eq!(round(&mut turns, now + RECORDS_FLOW), [0, 50]);
    }
}

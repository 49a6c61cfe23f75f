//! Measures a rate as Kafka does, and says how long a client must pause to get back under it.
//!
//! Bytes are counted in windows, and the rate is taken over at least all of them but one. So a
//! client that has been quiet may move that many seconds' worth at once.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

/// What a response can tell.
const PAUSE_MS_MAX: u128 = i32::MAX as u128;

#[derive(Clone, Copy, Debug)]
pub struct Windows {
    pub count: u32,
    pub length: Duration,
}

impl Windows {
    fn shortest_span(self) -> Duration {
        self.length * (self.count - 1)
    }
}

/// What the clients that share a quota have moved lately. The oldest window is first.
#[derive(Default)]
pub(super) struct Meter(Mutex<VecDeque<Window>>);

struct Window {
    start: Instant,
    bytes: u64,
}

impl Meter {
    pub fn is_idle(&self, windows: Windows, now: Instant) -> bool {
        self.current(windows, now).is_empty()
    }

    fn current(&self, windows: Windows, now: Instant) -> MutexGuard<'_, VecDeque<Window>> {
        let mut counted = self.0.lock().expect("a panic ends the process");
        let is_past = |window: &mut Window| now - window.start >= windows.length * windows.count;
        while counted.pop_front_if(is_past).is_some() {}
        counted
    }
}

/// A quota, and the meter that it is held against.
#[derive(Clone)]
pub struct Allowance {
    pub(super) rate: u64,
    pub(super) windows: Windows,
    pub(super) meter: Arc<Meter>,
}

impl Allowance {
    /// The most that can be moved at once without a pause.
    pub fn burst(&self) -> usize {
        let seconds = self.windows.shortest_span().as_secs();
        self.rate.saturating_mul(seconds) as usize
    }

    /// Counts bytes that have moved, and returns the pause that they cost.
    pub fn spend(&self, bytes: usize, now: Instant) -> Duration {
        let mut counted = self.meter.current(self.windows, now);
        self.count(&mut counted, bytes, now);
        self.pause(&counted, 0, now)
    }

    /// Counts bytes that are about to move. If they do not fit, fails with the pause after which
    /// they would. More than a burst never fits, so on an idle meter anything goes.
    pub fn try_spend(&self, bytes: usize, now: Instant) -> Result<Duration, Duration> {
        let mut counted = self.meter.current(self.windows, now);
        let pause = self.pause(&counted, bytes, now);
        if !pause.is_zero() && !counted.is_empty() {
            return Err(pause);
        }
        self.count(&mut counted, bytes, now);
        Ok(pause)
    }

    fn count(&self, counted: &mut VecDeque<Window>, bytes: usize, now: Instant) {
        let bytes = bytes as u64;
        match counted.back_mut() {
            Some(newest) if now - newest.start < self.windows.length => newest.bytes += bytes,
            _ if bytes == 0 => {}
            _ => counted.push_back(Window { start: now, bytes }),
        }
    }

    /// The time that the counted bytes and `more` take at the rate, less the time they have had.
    fn pause(&self, counted: &VecDeque<Window>, more: usize, now: Instant) -> Duration {
        let bytes = counted.iter().map(|window| window.bytes).sum::<u64>() + more as u64;
        let due = u128::from(bytes) * 1000 / u128::from(self.rate);
        let oldest = counted.front().map_or(now, |window| window.start);
        let elapsed = (now - oldest).as_millis();
        let (length, shortest) = (self.windows.length, self.windows.shortest_span());
        let span = elapsed.max(shortest.as_millis() + elapsed % length.as_millis());
        Duration::from_millis(due.saturating_sub(span).min(PAUSE_MS_MAX) as u64)
    }
}

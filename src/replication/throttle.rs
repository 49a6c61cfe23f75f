//! Holds the copying of replicas that are catching up to a rate, over all of a node's shards.
//!
//! Bytes are paid for after they have moved, so a large batch delays the next and is never
//! refused. An unused second may be saved up.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

const SAVED_MAX: Duration = Duration::from_secs(1);

pub struct Throttle {
    origin: Instant,
    /// Nanoseconds from `origin` until the bytes so far are paid for, plus [`SAVED_MAX`].
    paid_at: AtomicU64,
    /// The rate at which that was reckoned. Another rate starts afresh.
    rate: AtomicU64,
}

impl Throttle {
    pub fn new(now: Instant) -> Self {
        Self {
            origin: now,
            paid_at: AtomicU64::new(0),
            rate: AtomicU64::new(0),
        }
    }

    /// How many bytes may move now, at `rate` bytes a second.
    pub fn allowance(&self, rate: u64, now: Instant) -> usize {
        if self.rate.swap(rate, Relaxed) != rate {
            self.paid_at.store(0, Relaxed);
        }
        let paid_at = Duration::from_nanos(self.paid_at.load(Relaxed));
        let saved = (now - self.origin + SAVED_MAX).saturating_sub(paid_at);
        (saved.min(SAVED_MAX).as_secs_f64() * rate as f64) as usize
    }

    pub fn charge(&self, bytes: usize, rate: u64, now: Instant) {
        let cost = (bytes as f64 * 1e9 / rate as f64) as u64;
        let earliest = (now - self.origin).as_nanos() as u64;
        self.rate.store(rate, Relaxed);
        self.paid_at.update(Relaxed, Relaxed, |paid_at| {
            paid_at.max(earliest).saturating_add(cost)
        });
    }
}

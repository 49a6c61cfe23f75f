//! A clock cheap enough to read several times for each request.
//!
//! It reads the CPU's counter, at under half the cost of the system's monotonic clock.
//! The first reading calibrates it, which usually takes under a millisecond.

use std::sync::LazyLock;
use std::time::Duration;

use quanta::Clock;

static CLOCK: LazyLock<Clock> = LazyLock::new(Clock::new);

/// A point in time, comparable across threads. For measuring only, never for deadlines.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(u64);

impl Moment {
    #[inline]
    pub fn now() -> Self {
        Self(CLOCK.raw())
    }

    /// The time from `earlier` to this; zero if `earlier` is later.
    #[inline]
    pub fn since(self, earlier: Self) -> Duration {
        CLOCK.delta(earlier.0, self.0)
    }

    #[inline]
    pub(super) fn nanos_since(self, earlier: Self) -> u64 {
        CLOCK.delta_as_nanos(earlier.0, self.0)
    }
}

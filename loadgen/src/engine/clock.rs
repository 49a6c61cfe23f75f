//! The two clocks: a monotonic one for latency, and the wall's for records' timestamps.

use std::sync::LazyLock;
use std::time::{Instant, SystemTime};

use corelog::model::Timestamp;

use crate::load::Nanos;

static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);

pub fn now() -> Nanos {
    ORIGIN.elapsed().as_nanos() as Nanos
}

pub fn wall_clock() -> Timestamp {
    let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    Timestamp(since_1970.as_millis() as i64)
}

//! The monotonic clock by which latency is measured.

use std::sync::LazyLock;
use std::time::Instant;

use crate::load::Nanos;

static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);

pub fn now() -> Nanos {
    ORIGIN.elapsed().as_nanos() as Nanos
}

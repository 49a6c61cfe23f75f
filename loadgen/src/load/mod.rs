//! What to send, when, and what the answers mean. Nothing here does I/O or reads a clock.

pub mod accumulator;
pub mod audit;
pub mod membership;
pub mod pace;
pub mod payload;
pub mod prebuilt;
pub mod presets;
pub mod source;
pub mod tally;
pub mod template;
pub mod transactions;
pub mod wire;
pub mod workload;

/// A time on this process's monotonic clock, or a span of it, in nanoseconds.
pub type Nanos = u64;

pub const MILLISECOND: Nanos = 1_000_000;
pub const SECOND: Nanos = 1_000 * MILLISECOND;

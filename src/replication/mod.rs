//! The rules by which a partition's replicas stay the same, without I/O or a clock.
//!
//! Followers fetch from the leader, and each fetch reports what its sender has synced. A record
//! is committed once every in-sync replica has it. Only the controller changes the in-sync set,
//! on the leader's proposal. A follower drops records only where the leader's epochs say that
//! their logs part, never by the high watermark.

mod epochs;
mod leader;
#[cfg(test)]
mod tests;
mod throttle;

pub use epochs::{EpochEnd, Repair, check_epoch, divergence};
pub use leader::{Ends, HOLD, Leader, Report, Rules};
pub use throttle::Throttle;

/// The tagged field of a partition in a Fetch response that gives followers the cleaning bound.
/// Kafka has no such field, and numbers its own from zero.
pub const CLEANING_BOUND_TAG: i32 = 10_000;

/// The tagged field of a follower's Fetch request that only asks for batches to mend its log with.
/// It reports nothing, and any replica answers it.
pub const MENDING_TAG: i32 = 10_001;

//! What a shard runs on: its executor, its ring, its pages and its mailbox.
//!
//! This is the only home of glommio and io_uring, and `system` within it is the only
//! home of `unsafe`. Everything that waits (sockets, the disk, timers, other threads)
//! completes through one ring per shard, which one task drives.

mod budget;
mod disk;
mod driver;
mod executor;
mod mailbox;
mod pacing;
mod ring_disk;
mod signal;
mod simulation;
mod socket;
#[allow(unsafe_code)]
mod system;
#[cfg(test)]
pub(crate) mod tests;
mod timer;
mod transfer;
mod turns;

use std::time::{Instant, SystemTime};

pub use budget::{Budget, Charge};
pub use disk::{Disk, Durability, File, Io, Presence, is_disk_full};
pub use driver::{
    allowance_beside_commits, hold_locks, remote, yield_if_needed, yield_in, yield_now,
};
pub use executor::{StartError, spawn, start_executor};
pub use mailbox::Mailbox;
pub use ring_disk::RingDisk;
pub use signal::Signal;
pub use simulation::{Change, Crash, SimulatedDisk, Simulation};
pub use socket::{Listener, Socket};
pub use system::pages::{BLOCK_SIZE, PAGE_SIZE_MAX, Page, PageSlice, Pages};
pub use system::{give_way_to_other_threads, keep_no_free_memory, prefetch, release_free_memory};
pub use timer::{Sleep, sleep_until, until};
pub use turns::Lane;

use crate::model::Timestamp;

/// The monotonic clock.
pub fn now() -> Instant {
    Instant::now()
}

/// The wall clock, as Kafka counts it.
pub fn wall_clock() -> Timestamp {
    let elapsed = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    Timestamp(elapsed.as_millis() as i64)
}

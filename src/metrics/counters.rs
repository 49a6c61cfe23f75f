//! What this thread has counted since it started.
//!
//! A count is one addition in thread-local memory. Counts only grow, so a rate is the
//! difference between two readings.

use std::cell::Cell;
use std::iter::Sum;
use std::ops::Index;

use serde::{Serialize, Serializer};

macro_rules! counters {
    ($(#[doc = $help:literal] $counter:ident = $name:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Counter {
            $(#[doc = $help] $counter,)*
        }

        impl Counter {
            pub const ALL: &[Self] = &[$(Self::$counter),*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$counter => $name,)*
                }
            }

            pub fn help(self) -> &'static str {
                match self {
                    $(Self::$counter => $help.trim(),)*
                }
            }
        }
    };
}

counters! {
    /// Time that the shard has been awake
    BusyNanos = "busy_nanoseconds",
    /// Bytes of the batches accepted from producers
    ProducedBytes = "produced_bytes",
    /// Records accepted from producers
    ProducedRecords = "produced_records",
    /// Bytes of the batches sent to consumers
    FetchedBytes = "fetched_bytes",
    /// Offsets that the batches sent to consumers span
    FetchedRecords = "fetched_records",
    /// Bytes of the batches received from leaders
    ReplicationInBytes = "replication_in_bytes",
    /// Bytes of the batches sent to followers
    ReplicationOutBytes = "replication_out_bytes",
    /// Bytes that fetches had to read from the disk, since the cache lacked them
    ColdBytes = "cache_miss_bytes",
    /// Bytes handed to the kernel by zero-copy sends
    LentBytes = "zero_copy_bytes",
    /// Messages received from other shards and threads
    Messages = "mailbox_messages",
    /// Connections accepted
    ConnectionsOpened = "connections_opened",
    /// Connections that have ended
    ConnectionsClosed = "connections_closed",
}

thread_local! {
    static COUNTS: [Cell<u64>; Counter::ALL.len()] = const { [const { Cell::new(0) }; _] };
}

impl Counter {
    #[inline]
    pub fn add(self, amount: usize) {
        COUNTS.with(|counts| counts[self as usize].update(|count| count + amount as u64));
    }
}

/// A reading of every counter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts([u64; Counter::ALL.len()]);

impl Counts {
    pub fn of_this_thread() -> Self {
        COUNTS.with(|counts| Self(counts.each_ref().map(Cell::get)))
    }
}

impl Index<Counter> for Counts {
    type Output = u64;

    fn index(&self, counter: Counter) -> &u64 {
        &self.0[counter as usize]
    }
}

impl Sum for Counts {
    fn sum<I: Iterator<Item = Self>>(readings: I) -> Self {
        readings.fold(Self::default(), |sum, next| {
            Self(std::array::from_fn(|at| sum.0[at] + next.0[at]))
        })
    }
}

impl Serialize for Counts {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(Counter::ALL.iter().map(|&it| (it.name(), self[it])))
    }
}

//! Always-on latency histograms and counters, and the reading of a node that is taken on demand.
//! `docs/latency.md` and `docs/operations.md` say what each one means.
//!
//! Every thread records into its own histograms and counters, with no lock and no atomic. They only
//! ever grow: an [`Interval`] is the difference between two snapshots, so any number of
//! readers can watch without disturbing each other.
//!
//! # Cost
//! A stage costs one reading of the CPU's counter and one increment. A histogram is
//! allocated when it gets its first value.

mod clock;
mod counters;
mod distribution;
pub mod exposition;
mod interval;
mod recorder;
mod slowest;
mod status;
mod timeline;

#[cfg(test)]
mod tests;

pub use clock::Moment;
pub use counters::{Counter, Counts};
pub use distribution::{Distribution, Summary, write_hgrm};
pub use interval::{BrokerSnapshot, Interval, Measurements, Metric, Restarted, Series};
pub use interval::{Snapshot, Unit};
pub use recorder::{record_commit, record_stall, snapshot};
pub use slowest::SlowRequest;
pub use status::{LogDirStatus, MemoryShare, NodeStatus, Replicas, ShardStatus};
pub use timeline::{Stage, Timeline};

//! Partitions' logs on disk: Kafka-format segments behind a shared journal.
//!
//! A [`Store`] holds one shard's [`Log`]s in one log dir. An append is copied once, into the
//! log's tail pages. A commit makes all pending appends durable with one sync. Segments
//! catch up later in large writes, and a checkpoint then frees the journal.
//!
//! Storage knows no executor and no clock but its [`Disk`](crate::runtime::Disk), so the
//! same code runs on a simulated disk, where one seed replays a run.

mod aborts;
mod append;
mod audit;
mod bounds;
mod chain;
mod checkpoint;
mod cleaner;
mod cleaning;
mod coherence;
mod cold;
mod commit;
mod cut;
mod damage;
mod envelope;
mod epochs;
mod flush;
mod guard;
mod index;
mod journal;
mod journal_format;
mod layout;
mod log;
mod memory;
pub mod offline;
mod read;
mod recent_reads;
mod recovery;
mod reindex;
mod replay;
mod retention;
mod roster;
mod search;
mod segment;
mod snapshot;
mod space;
mod staging;
mod store;
mod subscription;
mod swap;
#[cfg(test)]
mod tests;
mod trash;
mod truncation;
mod upkeep;
mod volume;
mod wait;
mod walk;
mod warming;

pub use append::{AppendError, Appended};
pub use bounds::Bound;
pub use cleaner::Cleaner;
pub use cleaning::CompactionPolicy;
pub use commit::{CommitTimes, Committed};
pub use damage::Hole;
pub use layout::reserve_file;
pub use log::Log;
pub use read::{Location, ReadError, Records};
pub use recovery::{Recovered, RecoveryError, Run, recover};
pub use retention::{Expired, RetentionLimits};
pub use segment::SegmentLimits;
pub use snapshot::LogState;
pub use space::Need;
pub use store::Store;
pub use subscription::{Changes, Subscription};
pub use volume::Resources;
pub use wait::{Wait, WaitState};
pub use warming::{WARMING_RUN, warm, warm_body, warm_producer};

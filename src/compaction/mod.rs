//! Compaction's decisions: which records of a log a later one has replaced.
//!
//! A pass reads the part of the log that is not yet clean into an [`OffsetMap`], until
//! that is full. It then runs the log from its start to [`OffsetMap::end`] through a
//! [`Filter`], replacing segments oldest first so that no tombstone goes before the value
//! that it hides. The next pass maps from there on. Every transaction in the mapped part must
//! be decided.
//!
//! # Promises
//! - A record is dropped only for a later one whose key has the same bytes and that is not
//!   aborted, or as a tombstone past its time, or for being aborted or having no key.
//! - A transaction's marker outlasts all its batches.
//! - Every pass makes progress, however small the map or large a key or batch.
//! - What stays keeps its offset, timestamp and headers.

mod aborts;
mod filter;
mod keys;
mod offset_map;
mod offset_set;

#[cfg(test)]
mod tests;

pub use aborts::Aborts;
pub use filter::{Filter, Retention};
pub use offset_map::OffsetMap;

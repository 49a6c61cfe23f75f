//! Kafka's record batch format (magic 2): reading, validating and writing it.
//!
//! A batch is a fixed [`Header`] and a body of records, which may be compressed.
//! The same bytes travel in requests, lie in segments and go out in responses.
//!
//! # Promises
//! - No input makes this module panic.
//! - Accepting a batch allocates nothing and leaves its body where it is, unless the
//!   topic asks for another codec.
//!
//! # Limits
//! A compressed body may expand to [`EXPANDED_SIZE_MAX`] bytes, and a producer's to what the
//! [`Rules`] allow.

mod batch;
mod builder;
mod checksum;
mod compression;
mod error;
mod header;
mod marker;
mod records;
mod rewrite;
mod rules;
mod validation;
mod varint;

#[cfg(test)]
mod tests;

pub use batch::Batch;
pub use builder::BatchBuilder;
pub use checksum::{Checksum, checksum};
pub use compression::EXPANDED_SIZE_MAX;
pub use error::{BatchError, RecordError, RecordFault};
pub use header::{HEADER_SIZE, Header, NO_SEQUENCE, ProducerStamp, sequence_after};
pub use marker::Marker;
pub use records::{Record, RecordHeader};
pub use rewrite::Fate;
pub use rules::{Codec, Compression, Rules, TimestampType};
pub use validation::validate;
pub use varint::write_unsigned as write_unsigned_varint;

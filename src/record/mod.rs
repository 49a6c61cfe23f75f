//! Kafka's record batch format (magic 2).

mod rules;

pub use rules::{Codec, Compression, Rules, TimestampType};

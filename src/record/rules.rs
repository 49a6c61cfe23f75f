//! What a topic demands of the batches that producers send to it.

use std::fmt;

use super::EXPANDED_SIZE_MAX;

/// How a batch's records are compressed. The numbers are those of the batch header.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Codec {
    None = 0,
    Gzip = 1,
    Snappy = 2,
    Lz4 = 3,
    Zstd = 4,
}

impl Codec {
    /// Every codec, in the order of their numbers.
    pub const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];
}

impl fmt::Display for Codec {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::None => "none",
            Self::Gzip => "gzip",
            Self::Snappy => "snappy",
            Self::Lz4 => "lz4",
            Self::Zstd => "zstd",
        })
    }
}

/// A codec and how hard it should try.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Compression {
    pub codec: Codec,
    /// Kafka's `compression.<codec>.level`. Only gzip and zstd have levels here.
    pub level: i32,
}

impl From<Codec> for Compression {
    /// The codec at Kafka's default level.
    fn from(codec: Codec) -> Self {
        let level = match codec {
            Codec::Zstd => 3,
            _ => -1,
        };
        Self { codec, level }
    }
}

/// Whose clock a record's timestamp comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimestampType {
    CreateTime,
    LogAppendTime,
}

/// The topic settings that validation applies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rules {
    /// `max.message.bytes`: the whole batch, as compressed.
    pub max_batch_size: usize,
    /// `max.decompressed.message.bytes`: one record of a compressed batch.
    pub max_decompressed: usize,
    /// All the records of a compressed batch.
    pub max_expanded: usize,
    /// `message.timestamp.type`.
    pub timestamp_type: TimestampType,
    /// `message.timestamp.before.max.ms`.
    pub before_max_ms: i64,
    /// `message.timestamp.after.max.ms`.
    pub after_max_ms: i64,
    /// Whether `cleanup.policy` includes `compact`.
    pub keys_required: bool,
    /// `compression.type`; `None` keeps the producer's.
    pub codec: Option<Compression>,
}

impl Default for Rules {
    /// Those of a topic with Kafka's default settings.
    fn default() -> Self {
        Self {
            max_batch_size: 1_048_588,
            max_decompressed: 2_147_483_639,
            max_expanded: EXPANDED_SIZE_MAX,
            timestamp_type: TimestampType::CreateTime,
            before_max_ms: i64::MAX,
            after_max_ms: 3_600_000,
            keys_required: false,
            codec: None,
        }
    }
}

//! Why a batch is refused, and the code that Kafka gives for each cause.

use super::Codec;
use crate::model::{ErrorCode, Offset, Refusal, Timestamp};

/// What is wrong with a batch.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BatchError {
    #[error("the records hold no whole batch")]
    Incomplete,
    #[error("the records of one partition must be exactly one batch")]
    SeveralBatches,
    #[error("a batch length of {0} bytes is less than a header takes")]
    Length(i32),
    #[error("message format {0} is no longer supported: use format 2 (Kafka 0.11 or later)")]
    OldMagic(i8),
    #[error("{0} is not a message format")]
    UnknownMagic(i8),
    #[error("the batch does not match its CRC")]
    Checksum,
    #[error("{0} is not a compression codec")]
    UnknownCodec(u8),
    #[error("zstd needs Produce version 7 or later")]
    ZstdTooEarly,
    #[error("the batch takes {size} bytes, but max.message.bytes is {limit}")]
    TooLarge { size: u32, limit: u32 },
    #[error("a produced batch must have base offset 0, not {0}")]
    BaseOffset(Offset),
    #[error("the batch claims {count} records, but its last offset delta is {last_delta}")]
    Count { count: i32, last_delta: i32 },
    #[error("clients may not write control batches")]
    Control,
    #[error("the batch is transactional, but has no producer id")]
    Transactional,
    #[error("the batch has a producer id, but sequence number {0}")]
    NegativeSequence(i32),
    #[error("the batch is not valid {0} data")]
    Undecodable(Codec),
    #[error("the batch expands to more than the {0} bytes that the broker's memory allows")]
    ExpandsTooFar(usize),
    #[error("a record expands to more than max.decompressed.message.bytes, which is {0}")]
    RecordTooLarge(usize),
    #[error("record {0} of the batch is malformed or missing")]
    MalformedRecord(i32),
    #[error("the batch holds more than the records that it counts")]
    SurplusBytes,
    /// Never empty. Boxed to keep every other error, and so every result, small.
    #[error("record {} was refused: {}", .0[0].index, .0[0].fault)]
    Records(Box<[RecordError]>),
}

/// One record that made its batch fail, as Produce reports it from version 8.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RecordError {
    /// The record's place in its batch.
    pub index: i32,
    pub fault: RecordFault,
}

/// What is wrong with a well-formed record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RecordFault {
    #[error("a compacted topic cannot accept a record without a key")]
    MissingKey,
    #[error("timestamp {timestamp} is out of range: it should be within [{earliest}, {latest}]")]
    TimestampOutOfRange {
        timestamp: Timestamp,
        earliest: Timestamp,
        latest: Timestamp,
    },
    #[error("a producer may not set the timestamp type to LogAppendTime")]
    TimestampType,
    #[error("offset delta {0} is not the record's place in its batch")]
    OffsetDelta(i64),
}

impl RecordFault {
    fn concerns_time(&self) -> bool {
        matches!(self, Self::TimestampOutOfRange { .. } | Self::TimestampType)
    }
}

impl BatchError {
    /// The code for a Produce response.
    pub fn code(&self) -> ErrorCode {
        match self {
            Self::Length(_) | Self::UnknownMagic(_) | Self::Checksum => ErrorCode::CorruptMessage,
            Self::UnknownCodec(_) | Self::Undecodable(_) => ErrorCode::UnknownServerError,
            Self::ZstdTooEarly => ErrorCode::UnsupportedCompressionType,
            // On this code Java's producer splits the batch and sends it again.
            Self::TooLarge { .. } | Self::ExpandsTooFar(_) => ErrorCode::MessageTooLarge,
            Self::Transactional => ErrorCode::InvalidTxnState,
            Self::Records(errors) if errors.iter().any(|error| error.fault.concerns_time()) => {
                ErrorCode::InvalidTimestamp
            }
            Self::Incomplete
            | Self::SeveralBatches
            | Self::OldMagic(_)
            | Self::BaseOffset(_)
            | Self::Count { .. }
            | Self::Control
            | Self::NegativeSequence(_)
            | Self::RecordTooLarge(_)
            | Self::MalformedRecord(_)
            | Self::SurplusBytes
            | Self::Records(_) => ErrorCode::InvalidRecord,
        }
    }

    /// The records at fault; none when the batch as a whole is.
    pub fn record_errors(&self) -> &[RecordError] {
        match self {
            Self::Records(errors) => errors,
            _ => &[],
        }
    }
}

impl From<BatchError> for Refusal {
    fn from(error: BatchError) -> Self {
        Self::new(error.code(), error.to_string())
    }
}

//! Decides whether a producer's batch may be stored, and repairs its header.
//!
//! The checks and their error codes are Kafka's. Beyond Kafka, records must be
//! numbered consecutively, and a delete horizon set by a client is cleared: the first
//! could repeat offsets and the second could drop tombstones early.
//!
//! # Limits
//! At most [`RECORD_ERRORS_MAX`] faulty records are listed, so that a small compressed
//! request cannot ask for a huge response.

use std::ops::ControlFlow;

use bytes::Bytes;

use super::header::claimed_size;
use super::{
    Batch, BatchError, Codec, Header, Record, RecordError, RecordFault, Rules, TimestampType,
    records, varint,
};
use crate::model::{Offset, Timestamp};

const RECORD_ERRORS_MAX: usize = 1_000;
const FIRST_VERSION_WITH_ZSTD: i16 = 7;

/// Checks what a Produce request holds for one partition. Pass null records as empty.
///
/// The batch that comes back lacks only its place in the log.
pub fn validate(
    records: Bytes,
    rules: &Rules,
    produce_version: i16,
    now: Timestamp,
) -> Result<Batch, BatchError> {
    let whole = only_batch(records)?;
    let header = Header::parse(&whole)?;
    if header.codec() == Codec::Zstd && produce_version < FIRST_VERSION_WITH_ZSTD {
        return Err(BatchError::ZstdTooEarly);
    }
    if header.base_offset() != Offset(0) {
        return Err(BatchError::BaseOffset(header.base_offset()));
    }
    check_size(&header, rules)?;
    let mut batch = Batch::checked(header, whole)?;
    check_header(&header)?;
    check_body(&mut batch, rules, now)?;
    Ok(batch)
}

/// The one batch in `records`. As in Kafka, a part of another after it is dropped.
#[inline]
fn only_batch(mut records: Bytes) -> Result<Bytes, BatchError> {
    let size = claimed_size(&records)?;
    let rest = records.get(size..).ok_or(BatchError::Incomplete)?;
    if !rest.is_empty() {
        match claimed_size(rest) {
            Ok(next) if next <= rest.len() => return Err(BatchError::SeveralBatches),
            Ok(_) | Err(BatchError::Incomplete) => records.truncate(size),
            Err(error) => return Err(error),
        }
    }
    Ok(records)
}

#[inline]
fn check_size(header: &Header, rules: &Rules) -> Result<(), BatchError> {
    if header.size() <= rules.max_batch_size {
        return Ok(());
    }
    Err(BatchError::TooLarge {
        size: header.size() as u32,
        limit: rules.max_batch_size as u32,
    })
}

#[inline]
fn check_header(header: &Header) -> Result<(), BatchError> {
    let (count, last_delta) = (header.record_count(), header.last_offset_delta());
    if count <= 0 || last_delta != count - 1 {
        return Err(BatchError::Count { count, last_delta });
    }
    if header.is_control() {
        return Err(BatchError::Control);
    }
    match header.producer() {
        Some(stamp) if stamp.first_sequence < 0 => {
            Err(BatchError::NegativeSequence(stamp.first_sequence))
        }
        None if header.is_transactional() => Err(BatchError::Transactional),
        _ => Ok(()),
    }
}

/// Checks every record, then gives `batch` the timestamps and codec that the topic asks for.
#[inline]
fn check_body(batch: &mut Batch, rules: &Rules, now: Timestamp) -> Result<(), BatchError> {
    let sent = batch.header;
    // Past this size some record is too large, so decompression can stop there.
    let record_max = rules.max_decompressed + varint::size(i32::MAX.into());
    let records_max = record_max.saturating_mul(sent.record_count() as usize);

    let mut header = sent;
    let recompressed = batch.with_plain_body(records_max.min(rules.max_expanded), |plain| {
        let newest = check_records(&sent, plain, rules, now)?;
        header.set_base_timestamp(sent.base_timestamp());
        header.set_max_timestamp(rules.timestamp_type, newest);
        let wanted = rules.codec.filter(|wanted| wanted.codec != sent.codec());
        Ok(wanted.map(|wanted| Batch::assemble(header, plain.into(), wanted)))
    });
    match recompressed {
        Ok(None) if header == sent => {}
        Ok(None) => {
            header.seal(&batch.body);
            batch.header = header;
        }
        Ok(Some(recompressed)) => {
            check_size(&recompressed.header, rules)?;
            *batch = recompressed;
        }
        Err(BatchError::ExpandsTooFar(_)) if records_max < rules.max_expanded => {
            return Err(BatchError::RecordTooLarge(rules.max_decompressed));
        }
        Err(error) => return Err(error),
    }
    Ok(())
}

/// Checks each record of the uncompressed `body`, and gives the batch's max timestamp.
fn check_records(
    sent: &Header,
    body: &[u8],
    rules: &Rules,
    now: Timestamp,
) -> Result<Timestamp, BatchError> {
    let demands = Demands::new(sent, rules, now);
    // Whatever type the client claims, the times to judge are the records' own.
    let mut header = *sent;
    header.set_max_timestamp(TimestampType::CreateTime, Timestamp::NONE);

    let mut errors = Vec::new();
    let (mut index, mut largest, mut newest) = (0, 0, Timestamp::NONE);
    records::walk(&header, body, |record| {
        if let Some(fault) = demands.fault(&record, index) {
            errors.push(RecordError { index, fault });
            if errors.len() == RECORD_ERRORS_MAX {
                return ControlFlow::Break(());
            }
        }
        largest = largest.max(record.size);
        newest = newest.max(record.timestamp);
        index += 1;
        ControlFlow::Continue(())
    })?;

    if largest > rules.max_decompressed && sent.codec() != Codec::None {
        return Err(BatchError::RecordTooLarge(rules.max_decompressed));
    }
    if !errors.is_empty() {
        return Err(BatchError::Records(errors.into()));
    }
    Ok(match rules.timestamp_type {
        TimestampType::CreateTime => newest,
        TimestampType::LogAppendTime => now,
    })
}

/// What each record of one batch must meet.
struct Demands {
    key_required: bool,
    earliest: Timestamp,
    latest: Timestamp,
    /// The client stamped its batch as only the broker may.
    claims_append_time: bool,
}

impl Demands {
    #[inline]
    fn new(sent: &Header, rules: &Rules, now: Timestamp) -> Self {
        let broker_stamps = rules.timestamp_type == TimestampType::LogAppendTime;
        let (earliest, latest) = if broker_stamps {
            (i64::MIN, i64::MAX)
        } else {
            let earliest = now.0.saturating_sub(rules.before_max_ms);
            (earliest, now.0.saturating_add(rules.after_max_ms))
        };
        Self {
            key_required: rules.keys_required,
            earliest: Timestamp(earliest),
            latest: Timestamp(latest),
            claims_append_time: broker_stamps && sent.timestamp_type() == rules.timestamp_type,
        }
    }

    #[inline(always)]
    fn fault(&self, record: &Record<'_>, index: i32) -> Option<RecordFault> {
        let (timestamp, earliest, latest) = (record.timestamp, self.earliest, self.latest);
        if self.key_required && record.key.is_none() {
            Some(RecordFault::MissingKey)
        } else if (timestamp < earliest || timestamp > latest) && timestamp != Timestamp::NONE {
            Some(RecordFault::TimestampOutOfRange {
                timestamp,
                earliest,
                latest,
            })
        } else if self.claims_append_time {
            Some(RecordFault::TimestampType)
        } else if record.offset != Offset(index.into()) {
            Some(RecordFault::OffsetDelta(record.offset.0))
        } else {
            None
        }
    }
}

//! The records in a batch's body, once it is decompressed.
//!
//! Reading checks every length in a record, its headers' too, and copies nothing.

use std::ops::ControlFlow;

use super::{BatchError, Header, TimestampType, varint};
use crate::model::{Offset, Timestamp};

/// The length that stands for a null key or value.
const NULL: i32 = -1;
/// A record's attributes take one byte, of which no bit is used.
const ATTRIBUTES: [u8; 1] = [0];

/// One record, borrowed from its batch.
#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    pub offset: Offset,
    /// As a consumer sees it: under LogAppendTime, the batch's.
    pub timestamp: Timestamp,
    pub key: Option<&'a [u8]>,
    /// `None` is a tombstone.
    pub value: Option<&'a [u8]>,
    /// The size of the record after its length.
    pub(super) size: usize,
    /// The encoded offset delta, key, value and headers.
    pub(super) contents: &'a [u8],
}

/// A header's name and value.
pub type RecordHeader<'a> = (&'a [u8], Option<&'a [u8]>);

impl<'a> Record<'a> {
    pub fn headers(&self) -> impl Iterator<Item = RecordHeader<'a>> + use<'a> {
        // The record has been read once, so none of these steps fails.
        let mut rest = self.contents;
        let _offset_delta = varint::read_int(&mut rest);
        let _key_and_value = (read_nullable(&mut rest), read_nullable(&mut rest));
        let count = varint::read_int(&mut rest).unwrap_or(0);
        (0..count).map_while(move |_| Some((read_bytes(&mut rest)?, read_nullable(&mut rest)?)))
    }
}

/// Shows `visit` each record of the uncompressed `body` until it breaks.
#[inline(always)]
pub(super) fn walk<'a>(
    header: &Header,
    mut body: &'a [u8],
    mut visit: impl FnMut(Record<'a>) -> ControlFlow<()>,
) -> Result<(), BatchError> {
    for index in 0..header.record_count() {
        let Some(record) = read(header, &mut body) else {
            return Err(BatchError::MalformedRecord(index));
        };
        if visit(record).is_break() {
            return Ok(());
        }
    }
    if body.is_empty() {
        Ok(())
    } else {
        Err(BatchError::SurplusBytes)
    }
}

#[inline(always)]
fn read<'a>(header: &Header, body: &mut &'a [u8]) -> Option<Record<'a>> {
    let record = read_bytes(body)?;
    let mut rest = record.get(ATTRIBUTES.len()..)?;
    let timestamp_delta = varint::read_long(&mut rest)?;
    let contents = rest;
    let offset_delta = varint::read_int(&mut rest)?;
    let key = read_nullable(&mut rest)?;
    let value = read_nullable(&mut rest)?;
    for _ in 0..u32::try_from(varint::read_int(&mut rest)?).ok()? {
        let _name = read_bytes(&mut rest)?;
        let _value = read_nullable(&mut rest)?;
    }
    let timestamp = match header.timestamp_type() {
        TimestampType::CreateTime => header.base_timestamp().0.wrapping_add(timestamp_delta),
        TimestampType::LogAppendTime => header.max_timestamp().0,
    };
    rest.is_empty().then_some(Record {
        offset: header.offset_at(offset_delta.into()),
        timestamp: Timestamp(timestamp),
        key,
        value,
        size: record.len(),
        contents,
    })
}

#[inline(always)]
fn read_bytes<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    read_nullable(input)?
}

/// `None` if malformed, and `Some(None)` if null.
#[inline(always)]
fn read_nullable<'a>(input: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    let length = varint::read_int(input)?;
    if length == NULL {
        return Some(None);
    }
    let (bytes, rest) = input.split_at_checked(usize::try_from(length).ok()?)?;
    *input = rest;
    Some(Some(bytes))
}

/// Appends a record with the given [`Record::contents`] to `body`.
pub(super) fn write(body: &mut Vec<u8>, base: Timestamp, timestamp: Timestamp, contents: &[u8]) {
    let timestamp_delta = timestamp.0.wrapping_sub(base.0);
    let size = ATTRIBUTES.len() + varint::size(timestamp_delta) + contents.len();
    varint::write(body, size as i64);
    body.extend_from_slice(&ATTRIBUTES);
    varint::write(body, timestamp_delta);
    body.extend_from_slice(contents);
}

/// Appends a record's [`Record::contents`] to `contents`.
pub(super) fn write_contents(
    contents: &mut Vec<u8>,
    offset_delta: i32,
    key: Option<&[u8]>,
    value: Option<&[u8]>,
    headers: &[RecordHeader<'_>],
) {
    varint::write(contents, offset_delta.into());
    write_nullable(contents, key);
    write_nullable(contents, value);
    varint::write(contents, headers.len() as i64);
    for &(name, value) in headers {
        write_nullable(contents, Some(name));
        write_nullable(contents, value);
    }
}

fn write_nullable(contents: &mut Vec<u8>, bytes: Option<&[u8]>) {
    let length = bytes.map_or(NULL.into(), |bytes| bytes.len() as i64);
    varint::write(contents, length);
    contents.extend_from_slice(bytes.unwrap_or_default());
}

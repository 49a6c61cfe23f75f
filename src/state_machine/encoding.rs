//! The fields of the keys and values in Kafka's internal topics.
//!
//! They are those of Kafka's protocol. A record's version says whether it is "flexible":
//! with varint lengths, and tagged fields at the end of each structure.

use bytes::{Buf, BufMut, TryGetError};
use uuid::Uuid;

use crate::record::write_unsigned_varint;

/// The longest string that a record, or an older version of a response, can hold.
pub const STRING_LENGTH_MAX: usize = i16::MAX as usize;

/// Why a stored record cannot be replayed.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Unreadable {
    #[error("it ends in the middle of a field")]
    Truncated,
    #[error("it has the unknown version {0}")]
    Version(i16),
    #[error("it has an invalid {0}")]
    Invalid(&'static str),
}

impl From<TryGetError> for Unreadable {
    fn from(_: TryGetError) -> Self {
        Self::Truncated
    }
}

#[derive(Default)]
pub struct Writer {
    bytes: Vec<u8>,
    flexible: bool,
}

impl Writer {
    /// Writes one key or value, reusing the memory of the last unless that was large.
    pub(super) fn fill(&mut self, write: impl FnOnce(&mut Self)) -> &[u8] {
        self.bytes.clear();
        self.bytes.shrink_to(4096);
        self.flexible = false;
        write(self);
        &self.bytes
    }

    /// Starts a value of a format that is flexible from version `flexible_from` on.
    pub fn version(&mut self, version: i16, flexible_from: i16) {
        self.int16(version);
        self.flexible = version >= flexible_from;
    }

    pub fn int8(&mut self, number: i8) {
        self.bytes.put_i8(number);
    }

    pub fn int16(&mut self, number: i16) {
        self.bytes.put_i16(number);
    }

    pub fn int32(&mut self, number: i32) {
        self.bytes.put_i32(number);
    }

    pub fn int64(&mut self, number: i64) {
        self.bytes.put_i64(number);
    }

    pub fn uuid(&mut self, id: Uuid) {
        self.bytes.put_slice(id.as_bytes());
    }

    pub fn string(&mut self, text: &str) {
        self.nullable_string(Some(text));
    }

    /// # Panics
    /// Above [`STRING_LENGTH_MAX`]: a request with such a string must have been refused.
    pub fn nullable_string(&mut self, text: Option<&str>) {
        let length = text.map_or(Ok(-1), |text| i16::try_from(text.len()));
        let length = length.expect("the string's length was checked");
        if self.flexible {
            self.varint((i32::from(length) + 1) as usize);
        } else {
            self.int16(length);
        }
        self.bytes.put_slice(text.unwrap_or_default().as_bytes());
    }

    pub fn bytes(&mut self, bytes: &[u8]) {
        self.length(bytes.len());
        self.bytes.put_slice(bytes);
    }

    pub fn array<Items: IntoIterator<IntoIter: ExactSizeIterator>>(
        &mut self,
        items: Items,
        mut write: impl FnMut(&mut Self, Items::Item),
    ) {
        let items = items.into_iter();
        self.length(items.len());
        items.for_each(|item| write(self, item));
    }

    /// Ends a structure without a tagged field.
    pub fn end(&mut self) {
        if self.flexible {
            self.varint(0);
        }
    }

    /// Ends a flexible structure with the field of tag 0.
    pub fn end_with_tagged(&mut self, write: impl FnOnce(&mut Self)) {
        self.end_with(|fields| fields.add(0, write));
    }

    /// Ends a flexible structure with the fields that `write` adds, in the order of their tags.
    pub fn end_with(&mut self, write: impl FnOnce(&mut TaggedFields)) {
        let start = self.bytes.len();
        let mut fields = TaggedFields {
            writer: self,
            count: 0,
        };
        write(&mut fields);
        let count = fields.count;
        self.insert_varint(start, count);
    }

    /// For a number that goes before what it measures, and is known only after.
    fn insert_varint(&mut self, position: usize, number: usize) {
        let following = self.bytes.len() - position;
        self.varint(number);
        self.bytes[position..].rotate_left(following);
    }

    fn length(&mut self, length: usize) {
        if self.flexible {
            self.varint(length + 1);
        } else {
            self.int32(length as i32);
        }
    }

    fn varint(&mut self, number: usize) {
        write_unsigned_varint(&mut self.bytes, number as u64);
    }
}

pub struct TaggedFields<'a> {
    writer: &'a mut Writer,
    count: usize,
}

impl TaggedFields<'_> {
    pub fn add(&mut self, tag: usize, write: impl FnOnce(&mut Writer)) {
        self.count += 1;
        self.writer.varint(tag);
        let start = self.writer.bytes.len();
        write(self.writer);
        let size = self.writer.bytes.len() - start;
        self.writer.insert_varint(start, size);
    }
}

pub struct Reader<'a> {
    rest: &'a [u8],
    flexible: bool,
}

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self {
            rest: bytes,
            flexible: false,
        }
    }

    /// Starts a value of a format that is flexible from version `flexible_from` on.
    pub fn version(&mut self, newest: i16, flexible_from: i16) -> Result<i16, Unreadable> {
        let version = self.int16()?;
        if !(0..=newest).contains(&version) {
            return Err(Unreadable::Version(version));
        }
        self.flexible = version >= flexible_from;
        Ok(version)
    }

    pub fn int8(&mut self) -> Result<i8, Unreadable> {
        Ok(self.rest.try_get_i8()?)
    }

    pub fn int16(&mut self) -> Result<i16, Unreadable> {
        Ok(self.rest.try_get_i16()?)
    }

    pub fn int32(&mut self) -> Result<i32, Unreadable> {
        Ok(self.rest.try_get_i32()?)
    }

    pub fn int64(&mut self) -> Result<i64, Unreadable> {
        Ok(self.rest.try_get_i64()?)
    }

    pub fn uuid(&mut self) -> Result<Uuid, Unreadable> {
        Ok(Uuid::from_u128(self.rest.try_get_u128()?))
    }

    pub fn string(&mut self) -> Result<&'a str, Unreadable> {
        self.nullable_string()?.ok_or(Unreadable::Invalid("null"))
    }

    pub fn nullable_string(&mut self) -> Result<Option<&'a str>, Unreadable> {
        let length = if self.flexible {
            self.varint()?.checked_sub(1)
        } else {
            usize::try_from(self.int16()?).ok()
        };
        let Some(length) = length else {
            return Ok(None);
        };
        match str::from_utf8(self.take(length)?) {
            Ok(text) if length <= STRING_LENGTH_MAX => Ok(Some(text)),
            _ => Err(Unreadable::Invalid("string")),
        }
    }

    pub fn bytes(&mut self) -> Result<&'a [u8], Unreadable> {
        let length = self.length()?;
        self.take(length)
    }

    /// Reads null as empty.
    pub fn array<Item, Items: FromIterator<Item>>(
        &mut self,
        mut read: impl FnMut(&mut Self) -> Result<Item, Unreadable>,
    ) -> Result<Items, Unreadable> {
        (0..self.length()?).map(|_| read(self)).collect()
    }

    /// Ends a structure, and returns its field of tag 0 if it has one.
    pub fn end(&mut self) -> Result<Option<Self>, Unreadable> {
        self.end_with_tag(0)
    }

    /// Ends a structure, and returns its field of this tag if it has one.
    pub fn end_with_tag(&mut self, wanted: usize) -> Result<Option<Self>, Unreadable> {
        let mut found = None;
        self.end_with(|tag, field| {
            if tag == wanted {
                found = Some(field);
            }
            Ok(())
        })?;
        Ok(found)
    }

    /// Ends a structure, and has `read` look at each of its tagged fields.
    pub fn end_with(
        &mut self,
        mut read: impl FnMut(usize, Self) -> Result<(), Unreadable>,
    ) -> Result<(), Unreadable> {
        let flexible = self.flexible;
        for _ in 0..if flexible { self.varint()? } else { 0 } {
            let (tag, size) = (self.varint()?, self.varint()?);
            let rest = self.take(size)?;
            read(tag, Self { rest, flexible })?;
        }
        Ok(())
    }

    fn length(&mut self) -> Result<usize, Unreadable> {
        if self.flexible {
            Ok(self.varint()?.saturating_sub(1))
        } else {
            Ok(usize::try_from(self.int32()?).unwrap_or(0))
        }
    }

    fn varint(&mut self) -> Result<usize, Unreadable> {
        let mut number = 0;
        for shift in (0..u32::BITS).step_by(7) {
            let byte = self.rest.try_get_u8()?;
            number |= usize::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
        }
        Err(Unreadable::Invalid("length"))
    }

    fn take(&mut self, count: usize) -> Result<&'a [u8], Unreadable> {
        self.rest.split_off(..count).ok_or(Unreadable::Truncated)
    }
}

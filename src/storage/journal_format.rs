//! The format of one commit in a journal file. Numbers are big-endian.
//!
//! ```text
//! header  tag and version (4), salt (8), number (8), highest commit known complete (8),
//!         length of the entries (4), their CRC-32C (4), CRC-32C of all this (4)
//! entry   topic id (16), partition (4), segment (8), position (4),
//!         bytes written directly (4), their CRC-32C (4), inline bytes (4),
//!         length of the topic's name, 0 once recovery knows it (1), the name, the inline bytes
//! ```
//! Zeros pad a commit to a whole block.

use std::ops::Range;

use bytes::{Buf, BufMut};
use uuid::Uuid;

use super::chain::block_ceiling;
use super::envelope::Unreadable;
use crate::model::{Offset, PartitionId, TopicId};
use crate::record::checksum;

const TAG: u32 = u32::from_be_bytes(*b"CLJ1");

pub const HEADER_SIZE: usize = 40;
pub const ENTRY_SIZE: usize = 45;

#[derive(Clone, Copy, Debug)]
pub struct CommitHeader {
    pub salt: u64,
    pub number: u64,
    pub complete: u64,
    pub length: u32,
    pub crc: u32,
}

impl CommitHeader {
    pub fn encode(&self) -> [u8; HEADER_SIZE] {
        let mut bytes = [0; HEADER_SIZE];
        let (fields, crc) = bytes.split_at_mut(HEADER_SIZE - 4);
        let mut writer = &mut *fields;
        writer.put_u32(TAG);
        writer.put_u64(self.salt);
        writer.put_u64(self.number);
        writer.put_u64(self.complete);
        writer.put_u32(self.length);
        writer.put_u32(self.crc);
        crc.copy_from_slice(&checksum(fields).to_be_bytes());
        bytes
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        Self::decode_unchecked(bytes).filter(|_| Self::sound_tag(bytes) == Some(TAG))
    }

    /// Refuses a file that begins with a sound header of another version.
    pub fn check_version(bytes: &[u8]) -> Result<(), Unreadable> {
        match Self::sound_tag(bytes).filter(|&tag| tag != TAG && tag >> 8 == TAG >> 8) {
            Some(tag) => Err(Unreadable::Version((tag as u8).wrapping_sub(b'0').into())),
            None => Ok(()),
        }
    }

    /// Whether `bytes` start with the header of this commit, spoiled.
    pub fn is_remnant(bytes: &[u8], salt: u64, number: u64) -> bool {
        let is_like = |header: Self| header.salt == salt || header.number == number;
        Self::decode(bytes).is_none() && Self::decode_unchecked(bytes).is_some_and(is_like)
    }

    fn sound_tag(bytes: &[u8]) -> Option<u32> {
        let (mut fields, mut crc) = bytes.get(..HEADER_SIZE)?.split_at(HEADER_SIZE - 4);
        (checksum(fields) == crc.get_u32()).then(|| fields.get_u32())
    }

    pub fn decode_unchecked(bytes: &[u8]) -> Option<Self> {
        let mut fields = bytes.get(size_of_val(&TAG)..HEADER_SIZE)?;
        Some(Self {
            salt: fields.get_u64(),
            number: fields.get_u64(),
            complete: fields.get_u64(),
            length: fields.get_u32(),
            crc: fields.get_u32(),
        })
    }

    /// The entries in `bytes`, which start with this header, if they are whole.
    pub fn entries<'a>(&self, bytes: &'a [u8]) -> Option<Vec<(Entry<'a>, &'a [u8])>> {
        (checksum(self.body(bytes)?) == self.crc).then(|| self.entries_unchecked(bytes))?
    }

    fn body<'a>(&self, bytes: &'a [u8]) -> Option<&'a [u8]> {
        bytes.get(HEADER_SIZE..HEADER_SIZE + self.length as usize)
    }

    pub fn entries_unchecked<'a>(&self, bytes: &'a [u8]) -> Option<Vec<(Entry<'a>, &'a [u8])>> {
        let mut rest = self.body(bytes)?;
        let mut entries = Vec::new();
        while !rest.is_empty() {
            let entry = Entry::decode(&mut rest).filter(Entry::is_coherent)?;
            entries.push((entry, rest.split_off(..entry.inline as usize)?));
        }
        Some(entries)
    }

    /// The bytes that the commit takes in its file.
    pub fn padded_size(&self) -> u64 {
        block_ceiling(HEADER_SIZE as u64 + u64::from(self.length))
    }
}

/// Whole batches for one segment: first those bytes written to it directly, then the rest.
#[derive(Clone, Copy, Debug)]
pub struct Entry<'a> {
    pub partition: PartitionId,
    pub topic: &'a str,
    pub segment: Offset,
    pub position: u32,
    pub direct: u32,
    pub direct_crc: u32,
    pub inline: u32,
}

impl<'a> Entry<'a> {
    pub fn direct_range(&self) -> Range<u64> {
        self.position.into()..u64::from(self.position) + u64::from(self.direct)
    }

    pub fn end(&self) -> u64 {
        self.direct_range().end + u64::from(self.inline)
    }

    /// With its name and its inline bytes.
    pub fn encoded_size(&self) -> u64 {
        (ENTRY_SIZE + self.topic.len()) as u64 + u64::from(self.inline)
    }

    /// The fixed fields. The name and the inline bytes follow them.
    pub fn encode(&self) -> [u8; ENTRY_SIZE] {
        let mut bytes = [0; ENTRY_SIZE];
        let mut writer = &mut bytes[..];
        writer.put_u128(self.partition.topic.0.as_u128());
        writer.put_i32(self.partition.index);
        writer.put_i64(self.segment.0);
        writer.put_u32(self.position);
        writer.put_u32(self.direct);
        writer.put_u32(self.direct_crc);
        writer.put_u32(self.inline);
        writer.put_u8(self.topic.len() as u8);
        bytes
    }

    fn decode(rest: &mut &'a [u8]) -> Option<Self> {
        let mut fields = rest.split_off(..ENTRY_SIZE)?;
        Some(Self {
            partition: PartitionId {
                topic: TopicId(Uuid::from_u128(fields.get_u128())),
                index: fields.get_i32(),
            },
            segment: Offset(fields.get_i64()),
            position: fields.get_u32(),
            direct: fields.get_u32(),
            direct_crc: fields.get_u32(),
            inline: fields.get_u32(),
            topic: str::from_utf8(rest.split_off(..fields.get_u8().into())?).ok()?,
        })
    }
}

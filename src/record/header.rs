//! The fixed start of every batch.
//!
//! A [`Header`] owns a copy of its bytes, so that offsets can be assigned and fields
//! repaired without touching the request that holds the body.

use std::fmt;

use super::{BatchError, Checksum, Codec, TimestampType};
use crate::model::{LeaderEpoch, Offset, ProducerEpoch, ProducerId, Timestamp};

/// The bytes of a batch before its records.
pub const HEADER_SIZE: usize = 61;

// Where each big-endian field starts.
const BASE_OFFSET: usize = 0;
const LENGTH: usize = 8;
const LEADER_EPOCH: usize = 12;
const MAGIC: usize = 16;
const CRC: usize = 17;
const ATTRIBUTES: usize = 21;
const LAST_OFFSET_DELTA: usize = 23;
const BASE_TIMESTAMP: usize = 27;
const MAX_TIMESTAMP: usize = 35;
const PRODUCER_ID: usize = 43;
const PRODUCER_EPOCH: usize = 51;
const BASE_SEQUENCE: usize = 53;
const RECORD_COUNT: usize = 57;

/// The length field counts the bytes from here on.
const LENGTH_COUNTS_FROM: usize = LEADER_EPOCH;
/// The CRC covers the bytes from here on, and so neither offset nor leader epoch.
pub(super) const CRC_COVERS_FROM: usize = ATTRIBUTES;

/// Every attribute lies in the field's low byte.
const FLAGS: usize = ATTRIBUTES + 1;
const CODEC_MASK: u8 = 0x07;
const LOG_APPEND_TIME: u8 = 0x08;
const TRANSACTIONAL: u8 = 0x10;
const CONTROL: u8 = 0x20;
const DELETE_HORIZON: u8 = 0x40;

const CURRENT_MAGIC: i8 = 2;
/// The length of an empty message of format 0, the shortest of any format.
const LENGTH_MIN: i32 = 14;

/// The sequence number of a batch that a broker wrote. No client may send it.
pub const NO_SEQUENCE: i32 = -1;

/// Which idempotent producer sent a batch, and where in its stream the batch belongs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProducerStamp {
    pub id: ProducerId,
    pub epoch: ProducerEpoch,
    pub first_sequence: i32,
    pub last_sequence: i32,
}

/// The sequence number `steps` after `sequence`. They wrap from `i32::MAX` to zero.
pub fn sequence_after(sequence: i32, steps: i32) -> i32 {
    sequence.wrapping_add(steps) & i32::MAX
}

/// A batch's header, with a known format and codec and a possible length.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Header([u8; HEADER_SIZE]);

/// The size that the batch at the start of `bytes` claims, whatever its format.
#[inline]
pub(super) fn claimed_size(bytes: &[u8]) -> Result<usize, BatchError> {
    let length = bytes.get(LENGTH..).and_then(<[u8]>::first_chunk);
    let length = i32::from_be_bytes(*length.ok_or(BatchError::Incomplete)?);
    if length < LENGTH_MIN {
        return Err(BatchError::Length(length));
    }
    match *bytes.get(MAGIC).ok_or(BatchError::Incomplete)? as i8 {
        0..=CURRENT_MAGIC => Ok(LENGTH_COUNTS_FROM + length as usize),
        magic => Err(BatchError::UnknownMagic(magic)),
    }
}

impl Header {
    /// Reads the header at the start of `bytes`. The body need not follow.
    #[inline]
    pub fn parse(bytes: &[u8]) -> Result<Self, BatchError> {
        let size = claimed_size(bytes)?;
        let magic = bytes[MAGIC] as i8;
        if magic != CURRENT_MAGIC {
            return Err(BatchError::OldMagic(magic));
        }
        if size < HEADER_SIZE {
            return Err(BatchError::Length((size - LENGTH_COUNTS_FROM) as i32));
        }
        let bytes = bytes.first_chunk().ok_or(BatchError::Incomplete)?;
        let codec = bytes[FLAGS] & CODEC_MASK;
        if usize::from(codec) >= Codec::ALL.len() {
            return Err(BatchError::UnknownCodec(codec));
        }
        Ok(Self(*bytes))
    }

    /// What a damaged header claims. Its codec must not be asked for.
    pub fn unchecked(bytes: &[u8]) -> Option<Self> {
        bytes.first_chunk().copied().map(Self)
    }

    /// The first position in `bytes` at which a header parses.
    pub fn find(bytes: &[u8]) -> Option<usize> {
        let is_header = |it: &[u8]| it[MAGIC] as i8 == CURRENT_MAGIC && Self::parse(it).is_ok();
        bytes.windows(HEADER_SIZE).position(is_header)
    }

    pub fn as_bytes(&self) -> &[u8; HEADER_SIZE] {
        &self.0
    }

    /// The size of the whole batch, this header included.
    #[inline]
    pub fn size(&self) -> usize {
        LENGTH_COUNTS_FROM + u32::from_be_bytes(self.field(LENGTH)) as usize
    }

    #[inline]
    pub fn base_offset(&self) -> Offset {
        Offset(i64::from_be_bytes(self.field(BASE_OFFSET)))
    }

    /// The last offset that the batch was given, even if compaction took that record.
    #[inline]
    pub fn last_offset(&self) -> Offset {
        self.offset_at(self.last_offset_delta().into())
    }

    /// The offset just past this batch.
    #[inline]
    pub fn next_offset(&self) -> Offset {
        self.offset_at(i64::from(self.last_offset_delta()) + 1)
    }

    #[inline]
    pub fn record_count(&self) -> i32 {
        i32::from_be_bytes(self.field(RECORD_COUNT))
    }

    #[inline]
    pub fn max_timestamp(&self) -> Timestamp {
        Timestamp(i64::from_be_bytes(self.field(MAX_TIMESTAMP)))
    }

    #[inline]
    pub fn leader_epoch(&self) -> LeaderEpoch {
        LeaderEpoch(i32::from_be_bytes(self.field(LEADER_EPOCH)))
    }

    #[inline]
    pub fn codec(&self) -> Codec {
        Codec::ALL[usize::from(self.0[FLAGS] & CODEC_MASK)]
    }

    #[inline]
    pub fn timestamp_type(&self) -> TimestampType {
        if self.has(LOG_APPEND_TIME) {
            TimestampType::LogAppendTime
        } else {
            TimestampType::CreateTime
        }
    }

    #[inline]
    pub fn is_control(&self) -> bool {
        self.has(CONTROL)
    }

    #[inline]
    pub fn is_transactional(&self) -> bool {
        self.has(TRANSACTIONAL)
    }

    /// When compaction may drop this batch's tombstones, once it has set a time.
    #[inline]
    pub fn delete_horizon(&self) -> Option<Timestamp> {
        self.has(DELETE_HORIZON).then(|| self.base_timestamp())
    }

    /// The sender, if it is an idempotent producer.
    #[inline]
    pub fn producer(&self) -> Option<ProducerStamp> {
        let id = ProducerId::from_wire(i64::from_be_bytes(self.field(PRODUCER_ID)))?;
        let first_sequence = i32::from_be_bytes(self.field(BASE_SEQUENCE));
        Some(ProducerStamp {
            id,
            epoch: ProducerEpoch(i16::from_be_bytes(self.field(PRODUCER_EPOCH))),
            first_sequence,
            last_sequence: match first_sequence {
                NO_SEQUENCE => NO_SEQUENCE,
                first => sequence_after(first, self.last_offset_delta()),
            },
        })
    }

    /// Gives the batch its place in a log. The CRC stays valid.
    #[inline]
    pub fn place(&mut self, base: Offset, epoch: LeaderEpoch) {
        self.set(BASE_OFFSET, base.0.to_be_bytes());
        self.set(LEADER_EPOCH, epoch.0.to_be_bytes());
    }

    /// Whether the CRC matches a body that lies in several pieces.
    pub fn verifies<'a>(&self, body: impl IntoIterator<Item = &'a [u8]>) -> bool {
        self.checksum_with(body) == self.crc()
    }

    #[inline]
    pub(super) fn crc(&self) -> u32 {
        u32::from_be_bytes(self.field(CRC))
    }

    #[inline]
    pub(super) fn last_offset_delta(&self) -> i32 {
        i32::from_be_bytes(self.field(LAST_OFFSET_DELTA))
    }

    /// What the records' timestamp deltas count from.
    #[inline]
    pub(super) fn base_timestamp(&self) -> Timestamp {
        Timestamp(i64::from_be_bytes(self.field(BASE_TIMESTAMP)))
    }

    /// Wraps, because a damaged base offset is outside the CRC and must not panic.
    #[inline]
    pub(super) fn offset_at(&self, delta: i64) -> Offset {
        Offset(self.base_offset().0.wrapping_add(delta))
    }

    fn checksum_with<'a>(&self, body: impl IntoIterator<Item = &'a [u8]>) -> u32 {
        let mut checksum = Checksum::new();
        checksum.update(&self.0[CRC_COVERS_FROM..]);
        body.into_iter().for_each(|piece| checksum.update(piece));
        checksum.finish()
    }

    #[inline]
    fn has(&self, flag: u8) -> bool {
        self.0[FLAGS] & flag != 0
    }

    #[inline]
    fn field<const SIZE: usize>(&self, start: usize) -> [u8; SIZE] {
        let field = self.0[start..].first_chunk();
        *field.expect("every field lies inside the header")
    }

    #[inline]
    fn set<const SIZE: usize>(&mut self, start: usize, value: [u8; SIZE]) {
        self.0[start..start + SIZE].copy_from_slice(&value);
    }
}

/// Changes that void the length or the CRC until [`Header::seal`] is called.
impl Header {
    /// The header of `count` consecutive records from no particular producer.
    pub(super) fn for_records(count: i32) -> Self {
        let mut header = Self([0; HEADER_SIZE]);
        header.set(MAGIC, CURRENT_MAGIC.to_be_bytes());
        header.set(LAST_OFFSET_DELTA, (count - 1).to_be_bytes());
        header.place(Offset(0), LeaderEpoch(-1));
        header.set_producer(ProducerId(-1), ProducerEpoch(-1), NO_SEQUENCE);
        header.set_record_count(count);
        header
    }

    /// The header in `bytes`, which are taken to be one whole batch of this format.
    pub(super) fn reframed(bytes: &[u8]) -> Option<Self> {
        let mut header = Self(*bytes.first_chunk()?);
        let length = i32::try_from(bytes.len() - LENGTH_COUNTS_FROM).ok()?;
        header.set(LENGTH, length.to_be_bytes());
        header.set(MAGIC, CURRENT_MAGIC.to_be_bytes());
        Self::parse(&header.0).ok()
    }

    pub(super) fn set_record_count(&mut self, count: i32) {
        self.set(RECORD_COUNT, count.to_be_bytes());
    }

    pub(super) fn set_codec(&mut self, codec: Codec) {
        self.0[FLAGS] = self.0[FLAGS] & !CODEC_MASK | codec as u8;
    }

    pub(super) fn set_transactional(&mut self) {
        self.0[FLAGS] |= TRANSACTIONAL;
    }

    pub(super) fn set_control(&mut self) {
        self.0[FLAGS] |= CONTROL;
    }

    pub(super) fn set_base_timestamp(&mut self, base: Timestamp) {
        self.set(BASE_TIMESTAMP, base.0.to_be_bytes());
        self.0[FLAGS] &= !DELETE_HORIZON;
    }

    /// The horizon takes the base timestamp's place, so deltas then count from it.
    pub(super) fn set_delete_horizon(&mut self, horizon: Timestamp) {
        self.set_base_timestamp(horizon);
        self.0[FLAGS] |= DELETE_HORIZON;
    }

    pub(super) fn set_max_timestamp(&mut self, kind: TimestampType, max: Timestamp) {
        self.set(MAX_TIMESTAMP, max.0.to_be_bytes());
        match kind {
            TimestampType::CreateTime => self.0[FLAGS] &= !LOG_APPEND_TIME,
            TimestampType::LogAppendTime => self.0[FLAGS] |= LOG_APPEND_TIME,
        }
    }

    pub(super) fn set_producer(&mut self, id: ProducerId, epoch: ProducerEpoch, sequence: i32) {
        self.set(PRODUCER_ID, id.0.to_be_bytes());
        self.set(PRODUCER_EPOCH, epoch.0.to_be_bytes());
        self.set(BASE_SEQUENCE, sequence.to_be_bytes());
    }

    /// Makes the length and the CRC those of this header followed by `body`.
    pub(super) fn seal(&mut self, body: &[u8]) {
        let length = HEADER_SIZE - LENGTH_COUNTS_FROM + body.len();
        self.set(LENGTH, (length as u32).to_be_bytes());
        self.set(CRC, self.checksum_with([body]).to_be_bytes());
    }
}

impl fmt::Debug for Header {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Header")
            .field("offsets", &(self.base_offset().0..self.next_offset().0))
            .field("records", &self.record_count())
            .field("size", &self.size())
            .field("codec", &self.codec())
            .field("max_timestamp", &self.max_timestamp())
            .field("producer", &self.producer())
            .finish_non_exhaustive()
    }
}

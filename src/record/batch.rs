//! A whole batch, and what can be asked of or made from one that is known to be valid.

use std::borrow::Cow;
use std::ops::ControlFlow;

use bytes::{Buf, Bytes};

use super::compression::{self, EXPANDED_SIZE_MAX};
use super::header::CRC_COVERS_FROM;
use super::{
    BatchError, Codec, Compression, HEADER_SIZE, Header, Marker, Record, TimestampType, checksum,
    records,
};
use crate::model::{Offset, ProducerEpoch, ProducerId, Timestamp};

/// A header and the body that it describes. On the wire the one follows the other.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Batch {
    pub header: Header,
    /// The records, compressed if the header says so.
    pub body: Bytes,
}

impl Batch {
    /// The batches in stored `bytes`, each checked against its CRC. An error is the last item.
    pub fn split(mut bytes: Bytes) -> impl Iterator<Item = Result<Self, BatchError>> {
        std::iter::from_fn(move || {
            if bytes.is_empty() {
                return None;
            }
            Some(Self::take_first(&mut bytes).inspect_err(|_| bytes.clear()))
        })
    }

    fn take_first(bytes: &mut Bytes) -> Result<Self, BatchError> {
        let header = Header::parse(bytes)?;
        if header.size() > bytes.len() {
            return Err(BatchError::Incomplete);
        }
        Self::checked(header, bytes.split_to(header.size()))
    }

    /// The batch that is all of `whole` and starts with `header`, if its CRC matches.
    #[inline]
    pub(super) fn checked(header: Header, mut whole: Bytes) -> Result<Self, BatchError> {
        if checksum(&whole[CRC_COVERS_FROM..]) != header.crc() {
            return Err(BatchError::Checksum);
        }
        whole.advance(HEADER_SIZE);
        Ok(Self {
            header,
            body: whole,
        })
    }

    /// Compresses encoded records and completes their header.
    pub(super) fn assemble(mut header: Header, plain: Cow<[u8]>, how: Compression) -> Self {
        let body = Bytes::from(compression::compress(plain, how));
        header.set_codec(how.codec);
        header.seal(&body);
        Self { header, body }
    }

    /// The batch that is all of `bytes`, whatever its length and format fields say, if the CRC
    /// matches. It covers neither.
    pub fn reframed(bytes: &[u8]) -> Option<Self> {
        Self::checked(Header::reframed(bytes)?, Bytes::copy_from_slice(bytes)).ok()
    }

    /// What compaction leaves of a batch of `width` offsets when it takes every record.
    pub fn without_records(width: i32) -> Self {
        let mut header = Header::for_records(width);
        header.set_record_count(0);
        header.set_base_timestamp(Timestamp::NONE);
        header.set_max_timestamp(TimestampType::CreateTime, Timestamp::NONE);
        Self::assemble(header, Cow::default(), Codec::None.into())
    }

    /// The batch as an idempotent producer would send it.
    pub fn stamped(mut self, id: ProducerId, epoch: ProducerEpoch, first_sequence: i32) -> Self {
        self.header.set_producer(id, epoch, first_sequence);
        self.header.seal(&self.body);
        self
    }

    /// The batch as part of a transaction. A coordinator's own have [`super::NO_SEQUENCE`].
    pub fn transactional(
        mut self,
        id: ProducerId,
        epoch: ProducerEpoch,
        first_sequence: i32,
    ) -> Self {
        self.header.set_transactional();
        self.stamped(id, epoch, first_sequence)
    }

    /// The end of a transaction, if that is what the batch holds.
    pub fn marker(&self) -> Option<Marker> {
        Marker::parse(&self.header, &self.body)
    }

    /// A copy of the batch in one piece.
    pub fn to_bytes(&self) -> Bytes {
        [self.header.as_bytes(), &self.body[..]].concat().into()
    }

    /// Shows `visit` each record in order, until it breaks.
    pub fn for_each_record(
        &self,
        visit: impl FnMut(Record<'_>) -> ControlFlow<()>,
    ) -> Result<(), BatchError> {
        self.with_plain_body(EXPANDED_SIZE_MAX, |plain| {
            records::walk(&self.header, plain, visit)
        })
    }

    /// The offset and timestamp of the first record from offset `from` that is no older than `target`.
    pub fn first_at_or_after(
        &self,
        target: Timestamp,
        from: Offset,
    ) -> Result<Option<(Offset, Timestamp)>, BatchError> {
        let mut found = None;
        if self.header.max_timestamp() >= target {
            self.for_each_record(|record| {
                if record.timestamp < target || record.offset < from {
                    return ControlFlow::Continue(());
                }
                found = Some((record.offset, record.timestamp));
                ControlFlow::Break(())
            })?;
        }
        Ok(found)
    }

    /// Lends `read` the body, decompressed to at most `limit` bytes.
    #[inline]
    pub(super) fn with_plain_body<T>(
        &self,
        limit: usize,
        read: impl FnOnce(&[u8]) -> Result<T, BatchError>,
    ) -> Result<T, BatchError> {
        compression::with_decompressed(self.header.codec(), &self.body, limit, read)
    }
}

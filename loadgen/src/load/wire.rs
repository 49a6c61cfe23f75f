//! Requests and responses as bytes.
//!
//! Each request has one fixed version, all of which Kafka has served since 3.0. Produce and
//! Fetch use versions with fixed-width fields, and are read and written here without
//! allocation; `kafka_protocol` does the rest.

use std::collections::VecDeque;
use std::io::{self, IoSlice, Write};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use corelog::model::{ErrorCode, Offset};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, HeaderVersion, Request, StrBytes};

use super::source::Outgoing;
use super::template::Stamp;
use super::workload::Workload;
use crate::error::{Error, Result};

const CLIENT_ID: &str = "corelog-loadgen";

/// From this size on, a further piece in a vectored write is cheaper than a copy.
const SHARE_FROM: usize = 4096;

const PIECES_PER_WRITE: usize = 64;

/// Above any fetch that the options allow, and below what text or TLS looks like.
const FRAME_SIZE_MAX: usize = (1 << 30) + (1 << 24);

/// A request with the version that is sent.
pub trait Call: Request {
    const VERSION: i16;
}

macro_rules! calls {
    ($($request:ty = $version:literal,)*) => {
        $(impl Call for $request { const VERSION: i16 = $version; })*
    };
}

calls! {
    ApiVersionsRequest = 0,
    CreateTopicsRequest = 4,
    DeleteTopicsRequest = 3,
    DescribeConfigsRequest = 1,
    DescribeLogDirsRequest = 4,
    FetchRequest = 11,
    FindCoordinatorRequest = 4,
    HeartbeatRequest = 4,
    InitProducerIdRequest = 1,
    JoinGroupRequest = 7,
    LeaveGroupRequest = 2,
    ListOffsetsRequest = 5,
    MetadataRequest = 8,
    OffsetCommitRequest = 8,
    ProduceRequest = 7,
    SyncGroupRequest = 5,
}

pub fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

/// Bytes that wait to be written.
#[derive(Default)]
pub struct Outbox {
    pieces: VecDeque<Bytes>,
    /// Follows the pieces.
    buffer: BytesMut,
}

impl Outbox {
    pub fn buffer(&mut self) -> &mut BytesMut {
        &mut self.buffer
    }

    /// Adds the first `length` of `bytes`, without copying them if they are many.
    pub fn share(&mut self, bytes: &Bytes, length: usize) {
        if length < SHARE_FROM {
            self.buffer.put_slice(&bytes[..length]);
        } else {
            self.seal();
            self.pieces.push_back(bytes.slice(..length));
        }
    }

    fn seal(&mut self) {
        if !self.buffer.is_empty() {
            self.pieces.push_back(self.buffer.split().freeze());
        }
    }

    pub fn is_empty(&self) -> bool {
        self.pieces.is_empty() && self.buffer.is_empty()
    }

    /// Writes until nothing is left or `sink` fails, as when it would block.
    pub fn flush(&mut self, sink: &mut impl Write) -> io::Result<()> {
        self.seal();
        while !self.pieces.is_empty() {
            let mut slices = [IoSlice::new(&[]); PIECES_PER_WRITE];
            for (slice, piece) in slices.iter_mut().zip(&self.pieces) {
                *slice = IoSlice::new(piece);
            }
            let count = self.pieces.len().min(PIECES_PER_WRITE);
            let mut written = sink.write_vectored(&slices[..count])?;
            while let Some(piece) = self.pieces.pop_front_if(|piece| piece.len() <= written) {
                written -= piece.len();
            }
            if let Some(piece) = self.pieces.front_mut() {
                piece.advance(written);
            }
        }
        Ok(())
    }

    /// Starts a frame whose body has `body_size` bytes. Responses come in order, so every
    /// correlation id is zero.
    fn begin<R: Call>(&mut self, body_size: usize) {
        let tagged_fields = usize::from(R::header_version(R::VERSION) >= 2);
        let buffer = &mut self.buffer;
        buffer.put_u32((10 + CLIENT_ID.len() + tagged_fields + body_size) as u32);
        buffer.put_i16(R::KEY);
        buffer.put_i16(R::VERSION);
        buffer.put_i32(0);
        put_text(buffer, CLIENT_ID);
        buffer.put_bytes(0, tagged_fields);
    }

    pub fn request<R: Call>(&mut self, request: &R) {
        const FITS: &str = "requests set only the fields of their version";
        self.begin::<R>(request.compute_size(R::VERSION).expect(FITS));
        request.encode(&mut self.buffer, R::VERSION).expect(FITS);
    }

    pub fn produce(
        &mut self,
        topic: &str,
        workload: &Workload,
        batches: &[Outgoing],
        mut stamp: impl FnMut(&Outgoing) -> Stamp,
    ) {
        const TIMEOUT_MS: i32 = 30_000;
        let batches_size: usize = batches.iter().map(|batch| 8 + batch.template.size()).sum();
        self.begin::<ProduceRequest>(18 + topic.len() + batches_size);
        self.buffer.put_i16(-1); // No transactional id.
        self.buffer.put_i16(workload.acks as i16);
        self.buffer.put_i32(TIMEOUT_MS);
        self.buffer.put_i32(1); // One topic.
        put_text(&mut self.buffer, topic);
        self.buffer.put_u32(batches.len() as u32);
        for batch in batches {
            self.buffer.put_u32(batch.partition as u32);
            self.buffer.put_u32(batch.template.size() as u32);
            batch.template.write(&stamp(batch), self);
        }
    }
}

fn put_text(buffer: &mut BytesMut, text: &str) {
    buffer.put_u16(text.len() as u16);
    buffer.put_slice(text.as_bytes());
}

/// The size of the frame that follows this prefix.
pub fn frame_size(prefix: [u8; 4]) -> Result<usize> {
    match u32::from_be_bytes(prefix) as usize {
        size @ 4..=FRAME_SIZE_MAX => Ok(size),
        _ => Err(Error::protocol(format!(
            "it starts with \"{}\"",
            prefix.escape_ascii()
        ))),
    }
}

pub fn response<R: Call>(mut frame: &[u8]) -> Result<R::Response> {
    let header_version = R::Response::header_version(R::VERSION);
    ResponseHeader::decode(&mut frame, header_version).map_err(Error::protocol)?;
    R::Response::decode(&mut frame, R::VERSION).map_err(Error::protocol)
}

/// Reads fixed-width fields.
struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn take(&mut self, length: usize) -> Result<&'a [u8]> {
        (self.0.split_off(..length)).ok_or_else(|| Error::protocol("a response is cut short"))
    }

    fn int16(&mut self) -> Result<i16> {
        Ok(self.take(2)?.get_i16())
    }

    fn int32(&mut self) -> Result<i32> {
        Ok(self.take(4)?.get_i32())
    }

    /// A length or count, with null as zero.
    fn length(&mut self) -> Result<usize> {
        Ok(self.int32()?.max(0) as usize)
    }

    fn error(&mut self) -> Result<Option<ErrorCode>> {
        self.int16().map(ErrorCode::try_from_code)
    }

    /// Calls `read` at each partition of each topic, after the partition's index.
    fn each_partition(
        &mut self,
        mut read: impl FnMut(usize, &mut Self) -> Result<()>,
    ) -> Result<()> {
        for _ in 0..self.length()? {
            let name_size = self.int16()?.max(0) as usize;
            self.take(name_size)?;
            for _ in 0..self.length()? {
                read(self.int32()? as usize, self)?;
            }
        }
        Ok(())
    }
}

/// Calls `visit` with each partition of a produce response, and its base offset or error.
pub fn read_produce(
    frame: &[u8],
    mut visit: impl FnMut(usize, Result<Offset, ErrorCode>) -> Result<()>,
) -> Result<()> {
    let mut fields = Fields(frame);
    fields.take(4)?; // Correlation id.
    fields.each_partition(|partition, fields| {
        let error = fields.error()?;
        let base = Offset(fields.take(24)?.get_i64()); // Then append time and log start.
        visit(partition, error.map_or(Ok(base), Err))
    })
}

/// Calls `visit` with each partition of a fetch response, and its batches or error.
/// Returns the session's id, or the error of the whole response.
pub fn read_fetch<'a>(
    frame: &'a [u8],
    mut visit: impl FnMut(usize, Result<&'a [u8], ErrorCode>) -> Result<()>,
) -> Result<Result<i32, ErrorCode>> {
    let mut fields = Fields(frame);
    fields.take(8)?; // Correlation id and throttle time.
    let (error, session) = (fields.error()?, fields.int32()?);
    fields.each_partition(|partition, fields| {
        let error = fields.error()?;
        fields.take(24)?; // High watermark, last stable offset and log start.
        let aborted_transactions = fields.length()?;
        fields.take(16 * aborted_transactions + 4)?; // Then the preferred replica.
        let size = fields.length()?;
        let batches = fields.take(size)?;
        visit(partition, error.map_or(Ok(batches), Err))
    })?;
    Ok(error.map_or(Ok(session), Err))
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::fetch_response::{
        AbortedTransaction, FetchableTopicResponse, PartitionData,
    };

    use kafka_protocol::protocol::Encodable;

    use super::*;

    #[test]
    fn a_write_that_stops_anywhere_goes_on_from_there() {
        let body = Bytes::from_iter((0..SHARE_FROM).map(|index| index as u8));
        let mut outbox = Outbox::default();
        outbox.buffer().put_slice(b"head");
        outbox.share(&body, SHARE_FROM);
        outbox.buffer().put_slice(b"tail");

        struct Trickle(Vec<u8>);
        impl Write for Trickle {
            fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
                self.0.write(&bytes[..bytes.len().min(3)])
            }
            fn flush(&mut self) -> io::Result<()> {
                Ok(())
            }
        }
        let mut sink = Trickle(Vec::new());
        outbox.flush(&mut sink).unwrap();
        assert_eq!(sink.0, [b"head", &body[..], b"tail"].concat());
    }

    #[test]
    fn a_fetch_response_is_read_whole_or_refused() {
        let partition = PartitionData::default()
            .with_partition_index(3)
            .with_aborted_transactions(Some(vec![AbortedTransaction::default()]))
            .with_records(Some(Bytes::from_static(b"batches")));
        let topic = FetchableTopicResponse::default()
            .with_topic(text("topic").into())
            .with_partitions(vec![partition]);
        let response = FetchResponse::default()
            .with_session_id(9)
            .with_responses(vec![topic]);
        let mut frame = vec![0; 4];
        response.encode(&mut frame, FetchRequest::VERSION).unwrap();

        let mut seen = Vec::new();
        let session = read_fetch(&frame, |partition, batches| {
            seen.push((partition, batches));
            Ok(())
        });
        assert_eq!(
            (session.unwrap(), seen),
            (Ok(9), vec![(3, Ok(&b"batches"[..]))])
        );
        assert!((0..frame.len()).all(|cut| read_fetch(&frame[..cut], |_, _| Ok(())).is_err()));
    }

    #[test]
    fn a_web_server_is_not_taken_for_a_broker() {
        assert!(
            frame_size(*b"HTTP")
                .unwrap_err()
                .to_string()
                .contains("HTTP")
        );
    }
}

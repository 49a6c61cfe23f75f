//! Requests and responses as bytes.
//!
//! Each request has one fixed version that Kafka has served since 3.0, but for those of
//! version 2 of transactions. The two that carry records have files of their own;
//! `kafka_protocol` does the rest.

mod fetch;
mod fields;
mod produce;

use std::collections::VecDeque;
use std::io::{self, IoSlice, Write};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, HeaderVersion, Request};

use crate::error::{Error, Result};
pub use fetch::{Fetched, read_fetch};
pub use produce::Envelope;

pub const CLIENT_ID: &str = "corelog-loadgen";

/// From this size on, a further piece in a vectored write is cheaper than a copy.
const SHARE_FROM: usize = 4096;

const PIECES_PER_WRITE: usize = 64;

/// Above any fetch that the options allow.
const FRAME_SIZE_MAX: usize = (1 << 30) + (1 << 24);

/// A request with the version that is sent.
pub trait Versioned: Request {
    const VERSION: i16;
}

macro_rules! versions {
    ($($request:ty = $version:literal,)*) => {
        $(impl Versioned for $request { const VERSION: i16 = $version; })*
    };
}

versions! {
    AddPartitionsToTxnRequest = 3,
    EndTxnRequest = 3,
    FetchRequest = 11,
    HeartbeatRequest = 4,
    JoinGroupRequest = 7,
    LeaveGroupRequest = 2,
    OffsetCommitRequest = 8,
    ProduceRequest = 7,
    SyncGroupRequest = 5,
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
        while !self.is_empty() {
            self.write_once(sink)?;
        }
        Ok(())
    }

    /// Writes what `sink` takes in one call.
    pub fn write_once(&mut self, sink: &mut impl Write) -> io::Result<()> {
        self.seal();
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
        Ok(())
    }

    /// Starts a frame whose body has `body_size` bytes. Responses come in order, so every
    /// correlation id is zero.
    fn begin<R: Request>(&mut self, version: i16, body_size: usize) {
        let tagged_fields = usize::from(R::header_version(version) >= 2);
        let buffer = &mut self.buffer;
        buffer.put_u32((10 + CLIENT_ID.len() + tagged_fields + body_size) as u32);
        buffer.put_i16(R::KEY);
        buffer.put_i16(version);
        buffer.put_i32(0);
        buffer.put_u16(CLIENT_ID.len() as u16);
        buffer.put_slice(CLIENT_ID.as_bytes());
        buffer.put_bytes(0, tagged_fields);
    }

    pub fn request<R: Versioned>(&mut self, request: &R) {
        self.request_at(R::VERSION, request);
    }

    pub fn request_at<R: Request>(&mut self, version: i16, request: &R) {
        const FITS: &str = "requests set only the fields of their version";
        self.begin::<R>(version, request.compute_size(version).expect(FITS));
        request.encode(&mut self.buffer, version).expect(FITS);
    }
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

pub fn response<R: Versioned>(frame: &[u8]) -> Result<R::Response> {
    response_at::<R>(R::VERSION, frame)
}

pub fn response_at<R: Request>(version: i16, mut frame: &[u8]) -> Result<R::Response> {
    let header_version = R::Response::header_version(version);
    ResponseHeader::decode(&mut frame, header_version).map_err(Error::protocol)?;
    R::Response::decode(&mut frame, version).map_err(Error::protocol)
}

#[cfg(test)]
mod tests {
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
}

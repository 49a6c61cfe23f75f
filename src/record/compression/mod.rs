//! The four codecs, framed as Kafka's clients frame them.
//!
//! Bodies are decompressed into a buffer that each thread reuses, so the usual batch
//! allocates nothing. The buffer grows with what the data really expands to, never
//! with a size that the data merely claims.
//!
//! # Limits
//! A thread keeps at most [`RETAINED_SIZE_MAX`] bytes of buffer between batches, and as
//! much for each of zstd's two contexts.

mod lz4;
mod snappy;

use std::borrow::Cow;
use std::cell::Cell;
use std::io::{Read, Write};

use flate2::bufread::MultiGzDecoder;
use flate2::write::GzEncoder;
use zstd::zstd_safe::{CCtx, DCtx, ResetDirective};

use super::{BatchError, Codec, Compression};

/// The most that one batch's records may take once decompressed.
pub const EXPANDED_SIZE_MAX: usize = 256 << 20;

const RETAINED_SIZE_MAX: usize = 16 << 20;
/// Beyond this, the buffer takes room for the whole limit at once. Only what is filled becomes
/// resident, whereas each doubling would leave a copy behind.
const DOUBLING_SIZE_MAX: usize = 2 << 20;
/// The least room that a streaming decoder is offered.
const READ_SIZE_MIN: usize = 64 << 10;
const INFALLIBLE: &str = "compressing into memory cannot fail";

// Each is taken out while in use, so a visitor of records may itself read a batch.
thread_local! {
    static BUFFER: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
    static ZSTD_DECODER: Cell<Option<DCtx<'static>>> = const { Cell::new(None) };
    static ZSTD_ENCODER: Cell<Option<CCtx<'static>>> = const { Cell::new(None) };
}

/// Why decompression stopped.
enum Failure {
    Malformed,
    OverLimit,
}

/// Where a decoder puts what it expands.
struct Output {
    /// Initialized beyond `filled`, so that reuse costs no zeroing.
    buffer: Vec<u8>,
    filled: usize,
    limit: usize,
}

impl Output {
    /// At least `size` bytes after those filled. Decoders keep `size` in proportion to their input.
    fn room(&mut self, size: usize) -> &mut [u8] {
        let end = self.filled + size;
        if self.buffer.len() < end {
            if end > self.buffer.capacity().max(DOUBLING_SIZE_MAX) {
                (self.buffer).reserve_exact(self.limit + size - self.buffer.len());
            }
            self.buffer.resize(end, 0);
        }
        &mut self.buffer[self.filled..]
    }

    fn check_fits(&self, size: usize) -> Result<(), Failure> {
        if self.filled + size > self.limit {
            return Err(Failure::OverLimit);
        }
        Ok(())
    }

    /// Counts the first `size` bytes of the room as filled.
    fn advance(&mut self, size: usize) -> Result<(), Failure> {
        self.check_fits(size)?;
        self.filled += size;
        Ok(())
    }

    fn fill_from(&mut self, mut decoder: impl Read) -> Result<(), Failure> {
        loop {
            match decoder.read(self.room(READ_SIZE_MIN)) {
                Ok(0) => return Ok(()),
                Ok(size) => self.advance(size)?,
                Err(_) => return Err(Failure::Malformed),
            }
        }
    }
}

/// Lends `read` what `body` expands to. An uncompressed body is lent as it is, whatever `limit`.
#[inline]
pub(super) fn with_decompressed<T>(
    codec: Codec,
    body: &[u8],
    limit: usize,
    read: impl FnOnce(&[u8]) -> Result<T, BatchError>,
) -> Result<T, BatchError> {
    let decode = match codec {
        Codec::None => return read(body),
        Codec::Gzip => decompress_gzip,
        Codec::Snappy => snappy::decompress,
        Codec::Lz4 => lz4::decompress,
        Codec::Zstd => decompress_zstd,
    };
    let mut output = Output {
        buffer: BUFFER.take(),
        filled: 0,
        limit,
    };
    let result = match decode(body, &mut output) {
        Ok(()) => read(&output.buffer[..output.filled]),
        Err(Failure::Malformed) => Err(BatchError::Undecodable(codec)),
        Err(Failure::OverLimit) => Err(BatchError::ExpandsTooFar(limit)),
    };
    let was_refused = matches!(result, Err(BatchError::ExpandsTooFar(_)));
    if output.buffer.len() <= RETAINED_SIZE_MAX && !was_refused {
        BUFFER.set(output.buffer);
    }
    result
}

pub(super) fn compress(plain: Cow<[u8]>, how: Compression) -> Vec<u8> {
    match how.codec {
        Codec::None => plain.into_owned(),
        Codec::Gzip => compress_gzip(&plain, how.level),
        Codec::Snappy => snappy::compress(&plain),
        Codec::Lz4 => lz4::compress(&plain),
        Codec::Zstd => compress_zstd(&plain, how.level),
    }
}

fn decompress_gzip(body: &[u8], output: &mut Output) -> Result<(), Failure> {
    output.fill_from(MultiGzDecoder::new(body))
}

/// A negative level is zlib's default.
fn compress_gzip(plain: &[u8], level: i32) -> Vec<u8> {
    let level = u32::try_from(level).map(flate2::Compression::new);
    let mut encoder = GzEncoder::new(Vec::new(), level.unwrap_or_default());
    encoder.write_all(plain).expect(INFALLIBLE);
    encoder.finish().expect(INFALLIBLE)
}

/// Streams, because Java's frames do not say how large their content is.
fn decompress_zstd(body: &[u8], output: &mut Output) -> Result<(), Failure> {
    let mut context = ZSTD_DECODER.take().unwrap_or_default();
    let result = output.fill_from(zstd::Decoder::with_context(body, &mut context));
    let reusable = context.reset(ResetDirective::SessionOnly).is_ok();
    if reusable && context.sizeof() <= RETAINED_SIZE_MAX {
        ZSTD_DECODER.set(Some(context));
    }
    result
}

fn compress_zstd(plain: &[u8], level: i32) -> Vec<u8> {
    let mut context = ZSTD_ENCODER.take().unwrap_or_default();
    let mut body = Vec::with_capacity(zstd::compress_bound(plain.len()));
    context.compress(&mut body, plain, level).expect(INFALLIBLE);
    if context.sizeof() <= RETAINED_SIZE_MAX {
        ZSTD_ENCODER.set(Some(context));
    }
    body
}

/// Takes `size` bytes from the front of `input`.
fn take<'a>(input: &mut &'a [u8], size: usize) -> Result<&'a [u8], Failure> {
    input.split_off(..size).ok_or(Failure::Malformed)
}

/// Takes a field of fixed size from the front of `input`.
fn take_field<const SIZE: usize>(input: &mut &[u8]) -> Result<[u8; SIZE], Failure> {
    let (field, rest) = input.split_first_chunk().ok_or(Failure::Malformed)?;
    *input = rest;
    Ok(*field)
}

//! Snappy, which librdkafka sends as one raw block and Java in xerial's framing.
//!
//! Both are read. The framing is what is written, because every client reads it.

use super::{Failure, INFALLIBLE, Output, take, take_field};

const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";
/// The framing's version and the oldest compatible one. They are not checked on
/// reading, because some producers write them little-endian.
const XERIAL_VERSIONS: &[u8] = &[0, 0, 0, 1, 0, 0, 0, 1];
const XERIAL_BLOCK_SIZE: usize = 32 << 10;
/// No byte of a block expands to more than this many: three can copy 64.
const EXPANSION_MAX: usize = 22;

pub fn decompress(body: &[u8], output: &mut Output) -> Result<(), Failure> {
    let Some(mut blocks) = body.strip_prefix(XERIAL_MAGIC) else {
        return decompress_block(body, output);
    };
    take(&mut blocks, XERIAL_VERSIONS.len())?;
    while !blocks.is_empty() {
        let length = u32::from_be_bytes(take_field(&mut blocks)?);
        decompress_block(take(&mut blocks, length as usize)?, output)?;
    }
    Ok(())
}

fn decompress_block(block: &[u8], output: &mut Output) -> Result<(), Failure> {
    let claimed = snap::raw::decompress_len(block).map_err(|_| Failure::Malformed)?;
    if claimed > block.len() * EXPANSION_MAX {
        return Err(Failure::Malformed);
    }
    output.check_fits(claimed)?;
    let size = snap::raw::Decoder::new().decompress(block, output.room(claimed));
    output.advance(size.map_err(|_| Failure::Malformed)?)
}

pub fn compress(plain: &[u8]) -> Vec<u8> {
    let mut encoder = snap::raw::Encoder::new();
    let mut body = [XERIAL_MAGIC, XERIAL_VERSIONS].concat();
    for chunk in plain.chunks(XERIAL_BLOCK_SIZE) {
        let block = encoder.compress_vec(chunk).expect(INFALLIBLE);
        body.extend_from_slice(&(block.len() as u32).to_be_bytes());
        body.extend_from_slice(&block);
    }
    body
}

//! LZ4 frames, limited to what Kafka's Java client can read: one frame of independent
//! blocks, with no dictionary.
//!
//! The frame is parsed here so that blocks expand straight into the output; the
//! library's frame reader would allocate for each batch and copy every byte again.

use std::io::Write;

use lz4_flex::frame::{BlockMode, BlockSize, FrameEncoder, FrameInfo};
use twox_hash::XxHash32;

use super::{Failure, INFALLIBLE, Output, take, take_field};

const MAGIC: u32 = 0x184D_2204;

// The descriptor's flags.
const VERSION_1: u8 = 0x40;
const INDEPENDENT_BLOCKS: u8 = 0x20;
const BLOCK_CHECKSUMS: u8 = 0x10;
const CONTENT_SIZE: u8 = 0x08;
const CONTENT_CHECKSUM: u8 = 0x04;
const OPTIONS: u8 = BLOCK_CHECKSUMS | CONTENT_SIZE | CONTENT_CHECKSUM;

/// Set in the length of a block that is not compressed.
const STORED: u32 = 1 << 31;
const END_MARK: u32 = 0;
/// No byte of a block expands to more than this many.
const EXPANSION_MAX: usize = 255;

struct Descriptor {
    flags: u8,
    block_size_max: usize,
}

pub fn decompress(mut frame: &[u8], output: &mut Output) -> Result<(), Failure> {
    let descriptor = read_descriptor(&mut frame)?;
    loop {
        let length = read_word(&mut frame)?;
        if length == END_MARK {
            break;
        }
        let block = take(&mut frame, (length & !STORED) as usize)?;
        require(block.len() <= descriptor.block_size_max)?;
        if descriptor.flags & BLOCK_CHECKSUMS != 0 {
            require(read_word(&mut frame)? == XxHash32::oneshot(0, block))?;
        }
        let size = if length & STORED != 0 {
            output.room(block.len())[..block.len()].copy_from_slice(block);
            block.len()
        } else {
            let size_max = descriptor.block_size_max.min(block.len() * EXPANSION_MAX);
            let room = &mut output.room(size_max)[..size_max];
            lz4_flex::block::decompress_into(block, room).map_err(|_| Failure::Malformed)?
        };
        output.advance(size)?;
    }
    if descriptor.flags & CONTENT_CHECKSUM != 0 {
        // Unchecked, as in Kafka: the batch's CRC already covers these bytes.
        read_word(&mut frame)?;
    }
    require(frame.is_empty())
}

fn read_descriptor(frame: &mut &[u8]) -> Result<Descriptor, Failure> {
    require(read_word(frame)? == MAGIC)?;
    let start = *frame;
    let [flags, block_size] = take_field(frame)?;
    require(flags & !OPTIONS == VERSION_1 | INDEPENDENT_BLOCKS)?;
    if flags & CONTENT_SIZE != 0 {
        take(frame, size_of::<u64>())?;
    }
    let [_, expected, ..] = XxHash32::oneshot(0, &start[..start.len() - frame.len()]).to_le_bytes();
    require(take_field(frame)? == [expected])?;
    let block_size_max = match block_size {
        0x40 => 64 << 10,
        0x50 => 256 << 10,
        0x60 => 1 << 20,
        0x70 => 4 << 20,
        _ => return Err(Failure::Malformed),
    };
    Ok(Descriptor {
        flags,
        block_size_max,
    })
}

fn read_word(frame: &mut &[u8]) -> Result<u32, Failure> {
    take_field(frame).map(u32::from_le_bytes)
}

fn require(condition: bool) -> Result<(), Failure> {
    condition.then_some(()).ok_or(Failure::Malformed)
}

pub fn compress(plain: &[u8]) -> Vec<u8> {
    let layout = FrameInfo::new()
        .block_mode(BlockMode::Independent)
        .block_size(BlockSize::Max64KB);
    let mut encoder = FrameEncoder::with_frame_info(layout, Vec::new());
    encoder.write_all(plain).expect(INFALLIBLE);
    encoder.finish().expect(INFALLIBLE)
}

//! The zigzag variable-length integers inside records.
//!
//! Readers advance their input, and give `None` for a number that is cut short or
//! too long for its type.

use bytes::BufMut;

const MORE: u8 = 0x80;
const INT_SIZE_MAX: usize = 5;
const LONG_SIZE_MAX: usize = 10;

#[inline(always)]
pub fn read_int(input: &mut &[u8]) -> Option<i32> {
    let zigzag = u32::try_from(read_unsigned(input, INT_SIZE_MAX)?).ok()?;
    Some((zigzag >> 1) as i32 ^ -((zigzag & 1) as i32))
}

#[inline(always)]
pub fn read_long(input: &mut &[u8]) -> Option<i64> {
    let zigzag = read_unsigned(input, LONG_SIZE_MAX)?;
    Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}

/// Nearly every number in a record takes one or two bytes, so those skip the loop.
#[inline(always)]
fn read_unsigned(input: &mut &[u8], size_max: usize) -> Option<u64> {
    let (value, size) = match **input {
        [low, ..] if low < MORE => (u64::from(low), 1),
        [low, high, ..] if high < MORE => (u64::from(low & !MORE) | u64::from(high) << 7, 2),
        _ => decode(input, size_max)?,
    };
    *input = input.get(size..)?;
    Some(value)
}

/// The number at the start of `input`, and how many bytes it takes.
fn decode(input: &[u8], size_max: usize) -> Option<(u64, usize)> {
    let mut value = 0;
    for (index, &byte) in input.iter().take(size_max).enumerate() {
        value |= u64::from(byte & !MORE) << (7 * index);
        if byte < MORE {
            return Some((value, index + 1));
        }
    }
    None
}

fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}

pub fn write(output: &mut Vec<u8>, value: i64) {
    write_unsigned(output, zigzag(value));
}

/// Without the zigzag, as Kafka's protocol writes lengths.
#[inline]
pub fn write_unsigned(output: &mut impl BufMut, mut rest: u64) {
    while rest >= u64::from(MORE) {
        output.put_u8(rest as u8 | MORE);
        rest >>= 7;
    }
    output.put_u8(rest as u8);
}

/// How many bytes [`write`] takes for `value`.
pub fn size(value: i64) -> usize {
    (zigzag(value) | 1).ilog2() as usize / 7 + 1
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_of_every_width_come_back_as_written() {
        let powers = (0..64).map(|bit| 1_i64 << bit);
        for value in powers.flat_map(|power| [power, power.wrapping_sub(1), !power]) {
            let mut written = Vec::new();
            write(&mut written, value);
            assert_eq!(written.len(), size(value));

            let mut input = written.as_slice();
            assert_eq!(read_long(&mut input), Some(value));
            assert!(input.is_empty());
            assert_eq!(read_int(&mut written.as_slice()), value.try_into().ok());
            assert_eq!(read_long(&mut &written[..written.len() - 1]), None);
        }
    }

    #[test]
    fn a_number_padded_beyond_its_type_is_refused() {
        let padded_zero = |size: usize| [vec![MORE; size - 1], vec![0]].concat();
        assert_eq!(read_int(&mut padded_zero(5).as_slice()), Some(0));
        assert_eq!(read_int(&mut padded_zero(6).as_slice()), None);
        assert_eq!(read_long(&mut padded_zero(11).as_slice()), None);
    }
}

//! A built batch that can be sent any number of times, by any producer.
//!
//! A CRC is linear: changing some bytes changes it by the CRC of the difference, carried
//! over the bytes that follow. So stamping a batch costs the same whatever its size.

use bytes::{BufMut, Bytes};
use corelog::model::{ProducerIdentity, Timestamp};
use corelog::record::{Batch, HEADER_SIZE, checksum};

use super::Nanos;
use super::payload::TIME_SIZE;
use super::wire::Outbox;

// Where the header keeps what is stamped.
const CRC_AT: usize = 17;
const CHECKED_FROM: usize = 21;
const FLAGS_AT: usize = 22;
const TIMESTAMPS_AT: usize = 27;
const PRODUCER_AT: usize = 43;

const TRANSACTIONAL_FLAG: u8 = 0x10;

/// An uncompressed batch ends in its last value's time, and a zero for "no headers".
const TAIL_SIZE: usize = TIME_SIZE + 1;

/// What differs each time a batch is sent. `None` leaves the field as it was built.
#[derive(Clone, Copy)]
pub struct Stamp {
    pub producer: Option<ProducerIdentity>,
    pub is_transactional: bool,
    pub first_sequence: i32,
    pub timestamp: Option<Timestamp>,
    pub carried_time: Option<Nanos>,
}

pub struct Template {
    header: [u8; HEADER_SIZE],
    body: Bytes,
    records: u32,
    /// The CRC less the built header's part in it.
    body_crc: u32,
    /// Carries a difference in the header over the body.
    body_factor: u32,
}

impl Template {
    pub fn new(batch: Batch) -> Self {
        let header = *batch.header.as_bytes();
        let crc = u32::from_be_bytes(std::array::from_fn(|index| header[CRC_AT + index]));
        let body_factor = factor_over(batch.body.len());
        Self {
            body_crc: crc ^ multiply(checksum(&header[CHECKED_FROM..]), body_factor),
            body_factor,
            header,
            records: batch.header.record_count() as u32,
            body: batch.body,
        }
    }

    pub fn size(&self) -> usize {
        HEADER_SIZE + self.body.len()
    }

    pub fn records(&self) -> u32 {
        self.records
    }

    pub fn write(&self, stamp: &Stamp, outbox: &mut Outbox) {
        let mut header = self.header;
        if let Some(timestamp) = stamp.timestamp {
            let mut fields = &mut header[TIMESTAMPS_AT..];
            fields.put_i64(timestamp.0);
            fields.put_i64(timestamp.0);
        }
        if stamp.is_transactional {
            header[FLAGS_AT] |= TRANSACTIONAL_FLAG;
        }
        if let Some(ProducerIdentity { id, epoch }) = stamp.producer {
            let mut fields = &mut header[PRODUCER_AT..];
            fields.put_i64(id.0);
            fields.put_i16(epoch.0);
            fields.put_i32(stamp.first_sequence);
        }
        let mut crc = self.body_crc ^ multiply(checksum(&header[CHECKED_FROM..]), self.body_factor);

        let mut kept = self.body.len();
        let mut tail = [0; TAIL_SIZE];
        if let Some(time) = stamp.carried_time {
            kept -= TAIL_SIZE;
            tail[..TIME_SIZE].copy_from_slice(&time.to_be_bytes());
            crc ^= checksum(&self.body[kept..]) ^ checksum(&tail);
        }

        header[CRC_AT..CHECKED_FROM].copy_from_slice(&crc.to_be_bytes());
        outbox.buffer().put_slice(&header);
        outbox.share(&self.body, kept);
        outbox.buffer().put_slice(&tail[..self.body.len() - kept]);
    }
}

/// The time that [`Template::write`] put in a batch.
pub fn carried_time(batch: &[u8]) -> Option<Nanos> {
    super::payload::carried_time(batch.split_last()?.1)
}

// Polynomials over GF(2) modulo CRC-32C's, with the highest bit standing for x^0.
const POLYNOMIAL: u32 = 0x82f6_3b78;
const ONE: u32 = 1 << 31;

const fn multiply(mut left: u32, mut right: u32) -> u32 {
    let mut product = 0;
    let mut bit = 0;
    while bit < 32 {
        product ^= right & (left >> 31).wrapping_neg();
        left <<= 1;
        right = (right >> 1) ^ (POLYNOMIAL & (right & 1).wrapping_neg());
        bit += 1;
    }
    product
}

/// x^(8 * length): what `length` further bytes multiply a CRC's difference by.
fn factor_over(length: usize) -> u32 {
    const FOR_POWERS_OF_TWO: [u32; 32] = {
        let mut factors = [ONE >> 8; 32];
        let mut power = 1;
        while power < 32 {
            factors[power] = multiply(factors[power - 1], factors[power - 1]);
            power += 1;
        }
        factors
    };
    (0..32)
        .filter(|power| length >> power & 1 == 1)
        .map(|power| FOR_POWERS_OF_TWO[power])
        .fold(ONE, multiply)
}

#[cfg(test)]
mod tests {
    use corelog::record::{BatchBuilder, Codec};

    use super::*;

    #[test]
    fn a_stamped_batch_of_any_size_has_its_stamp_and_a_valid_crc() {
        for size in [8, 9, 100, 4095, 70_001] {
            let mut builder = BatchBuilder::new(Codec::None);
            builder.push(Timestamp(0), None, Some(&vec![7; size]));
            let stamp = Stamp {
                producer: Some(ProducerIdentity::new(12, 3)),
                is_transactional: true,
                first_sequence: 45,
                timestamp: Some(Timestamp(678)),
                carried_time: Some(9),
            };
            let mut outbox = Outbox::default();
            Template::new(builder.finish()).write(&stamp, &mut outbox);

            let mut sent = Vec::new();
            outbox.flush(&mut sent).unwrap();
            assert_eq!(carried_time(&sent), Some(9));
            let batch = Batch::split(sent.into()).next().unwrap().unwrap();
            let producer = batch.header.producer().unwrap();
            assert_eq!((producer.id.0, producer.first_sequence), (12, 45));
            assert!(batch.header.is_transactional());
            assert_eq!(batch.header.max_timestamp(), Timestamp(678));
        }
    }
}

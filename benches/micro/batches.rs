//! The batches that the benchmarks work on.

use std::fmt;

use corelog::model::Timestamp;
use corelog::record::{Batch, BatchBuilder, Codec};

pub const NOW: Timestamp = Timestamp(1_700_000_000_000);

/// How many records a batch holds, and the size of their values.
#[derive(Clone, Copy)]
pub struct Shape {
    pub records: usize,
    pub value_size: usize,
}

impl Shape {
    pub const SINGLE: Self = Self::new(1, 500);
    pub const SMALL: Self = Self::new(140, 100);
    pub const DEFAULT: Self = Self::new(15, 1024);
    pub const BULK: Self = Self::new(900, 1024);
    pub const ALL: [Self; 4] = [Self::SINGLE, Self::SMALL, Self::DEFAULT, Self::BULK];

    const fn new(records: usize, value_size: usize) -> Self {
        Self {
            records,
            value_size,
        }
    }

    /// A batch with 8-byte keys, drawn from `distinct_keys` different ones.
    pub fn batch(self, codec: Codec, distinct_keys: u64, random: &mut fastrand::Rng) -> Batch {
        let mut builder = BatchBuilder::new(codec);
        for _ in 0..self.records {
            let key = random.u64(..distinct_keys).to_be_bytes();
            builder.push(NOW, Some(&key), Some(&text(self.value_size, random)));
        }
        builder.finish()
    }

    /// A batch whose keys do not matter. Every call gives the same.
    pub fn sample(self, codec: Codec) -> Batch {
        self.batch(codec, u64::MAX, &mut fastrand::Rng::with_seed(1))
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} x {} B", self.records, self.value_size)
    }
}

/// Field names with random numbers, which compress about as JSON does.
fn text(size: usize, random: &mut fastrand::Rng) -> Vec<u8> {
    const FIELDS: [&str; 4] = ["customer_id", "order_total", "warehouse", "updated_at"];
    let mut text = String::new();
    while text.len() < size {
        let field = FIELDS[random.usize(..FIELDS.len())];
        text += &format!("\"{field}\":{},", random.u32(..1_000_000));
    }
    text.truncate(size);
    text.into_bytes()
}

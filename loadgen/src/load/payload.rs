//! Keys and values. The same seed gives the same records.

use std::ops::{Range, RangeInclusive};

use bytes::Bytes;
use fastrand::Rng;

use super::Nanos;
use super::workload::{Keys, Workload};
use crate::error::{Error, Result};

pub const KEY_SIZE: usize = 8;

/// A value that carries its scheduled time has it in this many last bytes.
pub const TIME_SIZE: usize = size_of::<Nanos>();

/// Larger than a batch, so that no codec finds one value repeated in another.
const POOL_SIZE: usize = 2 << 20;

/// Compressible bytes alternate noise and a fixed phrase, once in this many bytes.
const PERIOD: usize = 64;

/// About what a codec spends on saying "the phrase again".
const MATCH_COST: f64 = 5.3;

/// What records are drawn from. Cheap to clone.
#[derive(Clone)]
pub struct Payload {
    pool: Bytes,
    /// The lines of a payload file. Without one, values are any slices of the pool.
    lines: std::sync::Arc<[Range<usize>]>,
    sizes: RangeInclusive<usize>,
    keys: Keys,
    key_count: u64,
    random: Rng,
    cursor: usize,
}

impl Payload {
    pub fn synthetic(workload: &Workload) -> Self {
        let mut pool = vec![0; POOL_SIZE + workload.record_size.end()];
        Rng::with_seed(workload.seed).fill(&mut pool);
        if workload.compressibility > 1.0 {
            make_compressible(&mut pool, workload.compressibility);
        }
        Self::new(workload, pool, Vec::new(), workload.record_size.clone())
    }

    /// Draws values from the lines of `text`, leaving out empty ones.
    pub fn from_lines(workload: &Workload, text: Vec<u8>) -> Result<Self> {
        let mut start = 0;
        let mut lines = Vec::new();
        for line in text.split(|byte| *byte == b'\n') {
            lines.extend((!line.is_empty()).then_some(start..start + line.len()));
            start += line.len() + 1;
        }
        let lengths = || lines.iter().map(Range::len);
        let (shortest, longest) = (lengths().min().zip(lengths().max()))
            .ok_or_else(|| Error::Settings("--payload-file has no lines".to_owned()))?;
        Ok(Self::new(workload, text, lines, shortest..=longest))
    }

    fn new(
        workload: &Workload,
        pool: Vec<u8>,
        lines: Vec<Range<usize>>,
        sizes: RangeInclusive<usize>,
    ) -> Self {
        Self {
            pool: pool.into(),
            lines: lines.into(),
            sizes,
            keys: workload.keys,
            key_count: workload.key_count,
            random: Rng::with_seed(workload.seed),
            cursor: 0,
        }
    }

    pub fn sizes(&self) -> RangeInclusive<usize> {
        self.sizes.clone()
    }

    /// A payload for another producer, which draws other records.
    pub fn fork(&mut self) -> Self {
        Self {
            random: Rng::with_seed(self.random.u64(..)),
            cursor: self.random.usize(..POOL_SIZE),
            ..self.clone()
        }
    }

    pub fn next_key(&mut self) -> Option<u64> {
        match self.keys {
            Keys::None => None,
            Keys::Uniform => Some(self.random.u64(..self.key_count)),
            Keys::Skewed => Some((self.key_count as f64 + 1.0).powf(self.random.f64()) as u64 - 1),
        }
    }

    pub fn next_value(&mut self) -> &[u8] {
        if !self.lines.is_empty() {
            let line = &self.lines[self.random.usize(..self.lines.len())];
            return &self.pool[line.clone()];
        }
        let (start, size) = (self.cursor, self.random.usize(self.sizes.clone()));
        self.cursor = (start + size) % POOL_SIZE;
        &self.pool[start..start + size]
    }
}

fn make_compressible(noise: &mut [u8], ratio: f64) {
    // Beyond what one period can give, periods grow.
    let period = PERIOD.max((ratio * MATCH_COST * 2.0) as usize);
    let kept = (period as f64 / ratio - MATCH_COST).round() as usize;
    let phrase = noise[kept..period].to_vec();
    for chunk in noise.chunks_exact_mut(period) {
        chunk[kept..].copy_from_slice(&phrase);
    }
}

/// The time at the end of `bytes`, if they are long enough to carry one.
pub fn carried_time(bytes: &[u8]) -> Option<Nanos> {
    bytes.last_chunk().copied().map(Nanos::from_be_bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn payload(options: &str) -> Payload {
        Payload::synthetic(&Workload::of(options))
    }

    #[test]
    fn the_seed_decides_the_records() {
        let first_value = |options| payload(options).fork().next_value().to_vec();
        assert_eq!(first_value("--seed 7"), first_value("--seed 7"));
        assert_ne!(first_value("--seed 7"), first_value("--seed 8"));
    }

    #[test]
    fn sizes_cover_their_range() {
        let mut payload = payload("--record-size 3..5");
        let sizes: std::collections::BTreeSet<_> =
            (0..100).map(|_| payload.next_value().len()).collect();
        assert_eq!(sizes, [3, 4, 5].into());
    }

    #[test]
    fn skewed_keys_favour_the_first_few() {
        let among_first_ten = |options| {
            let mut payload = payload(options);
            (0..1000).filter(|_| payload.next_key() < Some(10)).count()
        };
        assert!((300..400).contains(&among_first_ten("--keys skewed --key-count 1000")));
        assert!(among_first_ten("--keys uniform --key-count 1000") < 30);
    }

    #[test]
    fn a_file_gives_its_lines_and_needs_at_least_one() {
        let workload = Workload::of("");
        let mut payload = Payload::from_lines(&workload, b"one\n\nthree\n".to_vec()).unwrap();
        assert_eq!(payload.sizes(), 3..=5);
        assert!((0..20).all(|_| matches!(payload.next_value(), b"one" | b"three")));
        assert!(Payload::from_lines(&workload, b"\n".to_vec()).is_err());
    }
}

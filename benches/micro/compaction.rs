//! One whole compaction pass over a log in memory. Bytes are counted as stored.

use std::collections::HashSet;

use corelog::compaction::{Filter, OffsetMap, Retention};
use corelog::model::{LeaderEpoch, Offset};
use corelog::record::{Batch, Codec};
use divan::Bencher;
use divan::counter::BytesCount;

use crate::batches::{NOW, Shape};

const BATCHES: usize = 500;
const RECORDS: u64 = (BATCHES * Shape::SMALL.records) as u64;
/// Kafka's default `log.cleaner.dedupe.buffer.size`.
const MAP_SIZE: usize = 128 << 20;

fn measure(bencher: Bencher, codec: Codec, distinct_keys: u64) {
    let mut random = fastrand::Rng::with_seed(1);
    let mut end = Offset(0);
    let log = Vec::from_iter((0..BATCHES).map(|_| {
        let mut batch = Shape::SMALL.batch(codec, distinct_keys, &mut random);
        batch.header.place(end, LeaderEpoch(0));
        end = batch.header.next_offset();
        batch
    }));
    let size: usize = log.iter().map(|batch| batch.header.size()).sum();
    bencher
        .counter(BytesCount::new(size))
        .bench_local(|| pass(&log));
}

/// Gives the number of batches left.
fn pass(log: &[Batch]) -> usize {
    let mut map = OffsetMap::new(Offset(0), MAP_SIZE, 1);
    for batch in log {
        assert!(map.add(batch, false).unwrap().is_continue());
    }
    let retention = Retention {
        now: NOW,
        tombstone_ms: 0,
        landmarks: HashSet::new(),
        cleaning_bound: None,
    };
    let mut filter = Filter::new(map, retention);
    let left = log
        .iter()
        .cloned()
        .filter_map(|batch| filter.apply(batch, false).unwrap());
    left.count()
}

#[divan::bench(args = Codec::ALL, sample_count = 10)]
fn most_records_replaced(bencher: Bencher, codec: Codec) {
    measure(bencher, codec, RECORDS / 100);
}

/// The costly case: nearly every batch is rewritten.
#[divan::bench(args = Codec::ALL, sample_count = 10)]
fn some_records_replaced(bencher: Bencher, codec: Codec) {
    measure(bencher, codec, RECORDS);
}

#[divan::bench(args = Codec::ALL, sample_count = 10)]
fn no_record_replaced(bencher: Bencher, codec: Codec) {
    measure(bencher, codec, u64::MAX);
}

//! Checking one produced batch, by codec and shape. An item is a record.

use corelog::record::{Codec, Rules, TimestampType, validate};
use divan::Bencher;
use divan::counter::ItemsCount;

use crate::batches::{NOW, Shape};

const PRODUCE_VERSION: i16 = 13;

fn measure(bencher: Bencher, shape: Shape, codec: Codec, rules: Rules) {
    let records = shape.sample(codec).to_bytes();
    bencher
        .counter(ItemsCount::new(shape.records))
        .with_inputs(|| records.clone())
        .bench_local_values(|records| validate(records, &rules, PRODUCE_VERSION, NOW).unwrap());
}

#[divan::bench(args = Shape::ALL)]
fn uncompressed(bencher: Bencher, shape: Shape) {
    measure(bencher, shape, Codec::None, Rules::default());
}

#[divan::bench(args = Shape::ALL)]
fn gzip(bencher: Bencher, shape: Shape) {
    measure(bencher, shape, Codec::Gzip, Rules::default());
}

#[divan::bench(args = Shape::ALL)]
fn snappy(bencher: Bencher, shape: Shape) {
    measure(bencher, shape, Codec::Snappy, Rules::default());
}

#[divan::bench(args = Shape::ALL)]
fn lz4(bencher: Bencher, shape: Shape) {
    measure(bencher, shape, Codec::Lz4, Rules::default());
}

#[divan::bench(args = Shape::ALL)]
fn zstd(bencher: Bencher, shape: Shape) {
    measure(bencher, shape, Codec::Zstd, Rules::default());
}

#[divan::bench(args = Shape::ALL)]
fn stamped_with_append_time(bencher: Bencher, shape: Shape) {
    let rules = Rules {
        timestamp_type: TimestampType::LogAppendTime,
        ..Rules::default()
    };
    measure(bencher, shape, Codec::None, rules);
}

#[divan::bench(args = &Codec::ALL[1..])]
fn compressed_by_the_broker(bencher: Bencher, codec: Codec) {
    let rules = Rules {
        codec: Some(codec.into()),
        ..Rules::default()
    };
    measure(bencher, Shape::DEFAULT, Codec::None, rules);
}

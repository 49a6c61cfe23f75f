//! Checking and remembering a batch's sequence number, with many producers on many partitions.

use corelog::model::{ProducerEpoch, ProducerId};
use corelog::producer::Producers;
use corelog::record::Codec;
use divan::Bencher;

use crate::batches::{NOW, Shape};

const PRODUCERS: usize = 100;

/// With 1,000 partitions the entries no longer fit in a core's own caches.
#[divan::bench(args = [1, 1_000], sample_size = 1_000)]
fn check_and_record(bencher: Bencher, partitions: usize) {
    let batch = Shape::SINGLE.sample(Codec::None);
    let header = |producer: usize, sequence| {
        let id = ProducerId(producer as i64);
        batch.clone().stamped(id, ProducerEpoch(0), sequence).header
    };
    let mut known = Producers::default();
    for producer in 0..PRODUCERS {
        known.record(&header(producer, 0), &[], NOW);
    }
    let mut states = vec![known; partitions];

    let mut sequences = vec![[0; PRODUCERS]; partitions];
    let mut random = fastrand::Rng::with_seed(1);
    let next_batch = || {
        let (partition, producer) = (random.usize(..partitions), random.usize(..PRODUCERS));
        sequences[partition][producer] += 1;
        (partition, header(producer, sequences[partition][producer]))
    };
    bencher
        .with_inputs(next_batch)
        .bench_local_refs(|(partition, header)| {
            let verdict = states[*partition].check(header).unwrap();
            states[*partition].record(header, &[], NOW);
            verdict
        });
}

//! What the latency histograms cost.

use corelog::metrics::{self, Moment, Stage, Timeline};
use divan::Bencher;
use kafka_protocol::messages::ApiKey;

#[divan::bench]
fn read_the_clock() -> Moment {
    Moment::now()
}

/// The worst case: no reading of the clock is shared with another request.
#[divan::bench]
fn time_a_produce() {
    use Stage::{CommitWait, Disk, Mailbox, Read, Send, Validate};

    let mut timeline = Timeline::start(Moment::now());
    for stage in [Read, Validate, Mailbox, CommitWait, Disk, Send] {
        timeline.end(stage);
    }
    timeline.finish(ApiKey::Produce, "producer");
}

#[divan::bench]
fn take_a_snapshot(bencher: Bencher) {
    (0..1_000).for_each(|_| time_a_produce());
    bencher.bench_local(metrics::snapshot);
}

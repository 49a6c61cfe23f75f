//! Keeps librdkafka's own hangs from being taken for a cluster that does not recover.

use std::sync::{Arc, mpsc};
use std::thread::{self, sleep};
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};

use super::run::announce;

const PROBE_INTERVAL: Duration = Duration::from_millis(100);
const DEADLOCKED: Duration = Duration::from_secs(20);

/// A call that outstays `limit` is left behind.
pub fn within<T: Send + 'static>(
    limit: Duration,
    call: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    let (report, outcome) = mpsc::channel();
    thread::spawn(move || report.send(call()).ok());
    outcome.recv_timeout(limit).ok()
}

/// Returns once `work` has ended, or its consumer has deadlocked and is left to its peer.
///
/// When an OffsetForLeaderEpoch fails as a connection does, the main thread of librdkafka 2.16
/// and that of the connection may take two locks in opposite orders. The probe is a question that
/// the main thread answers without any broker.
pub fn consume_with<C: ConsumerContext + 'static>(
    source: BaseConsumer<C>,
    work: impl FnOnce(&BaseConsumer<C>) + Send + 'static,
) {
    let source = Arc::new(source);
    let lent = source.clone();
    let worker = thread::spawn(move || work(&lent));
    while !worker.is_finished() {
        let probed = source.clone();
        if within(DEADLOCKED, move || drop(probed.assignment())).is_none() {
            return announce("a consumer has deadlocked within librdkafka");
        }
        sleep(PROBE_INTERVAL);
    }
    worker.join().expect("a consumer failed");
}

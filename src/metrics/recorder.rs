//! This thread's histograms, and the only ways to add to them.

use std::cell::RefCell;
use std::time::Duration;

use hdrhistogram::Histogram;
use kafka_protocol::messages::ApiKey;

use super::distribution::new_histogram;
use super::slowest::Slowest;
use super::{Measurements, Metric, Series, Snapshot, Stage, Timeline};

thread_local! {
    static RECORDER: RefCell<Recorder> = RefCell::default();
}

#[derive(Default)]
struct Recorder {
    /// By API key, then by stage.
    requests: Vec<[Slot; Stage::ALL.len()]>,
    commit_disk: Slot,
    commit_bytes: Slot,
    commit_partitions: Slot,
    stalls: Slot,
    slowest: Slowest,
}

/// A histogram that takes no memory until it has a value.
#[derive(Default)]
struct Slot(Option<Box<Histogram<u64>>>);

impl Slot {
    #[inline]
    fn record(&mut self, value: u64) {
        let histogram = self.0.get_or_insert_with(|| new_histogram().into());
        histogram.saturating_record(value);
    }

    fn series(&self, metric: Metric) -> Option<Series> {
        let values = self.0.as_deref()?.into();
        Some(Series { metric, values })
    }
}

pub(super) fn record_request(api: ApiKey, timeline: &Timeline, client_id: &str) {
    RECORDER.with_borrow_mut(|recorder| {
        let (requests, key) = (&mut recorder.requests, api as usize);
        if requests.len() <= key {
            requests.resize_with(key + 1, Default::default);
        }
        for (stage, nanos) in timeline.stages() {
            requests[key][stage as usize].record(nanos);
        }
        recorder.slowest.consider(api, timeline, client_id);
    });
}

/// Records one group commit: its size, and how long its writes and syncs took.
pub fn record_commit(bytes: usize, partitions: usize, disk_time: Duration) {
    RECORDER.with_borrow_mut(|recorder| {
        recorder.commit_disk.record(disk_time.as_nanos() as u64);
        recorder.commit_bytes.record(bytes as u64);
        recorder.commit_partitions.record(partitions as u64);
    });
}

/// Records a stretch in which this thread's reactor could not run.
pub fn record_stall(length: Duration) {
    RECORDER.with_borrow_mut(|recorder| recorder.stalls.record(length.as_nanos() as u64));
}

/// All that this thread has recorded.
pub fn snapshot() -> Snapshot {
    RECORDER.with_borrow_mut(|recorder| {
        let requests = recorder.requests.iter().zip(0..).flat_map(|(slots, api)| {
            let stages = Stage::ALL.iter();
            stages.map(move |&stage| (Metric::Request { api, stage }, &slots[stage as usize]))
        });
        let others = [
            (Metric::CommitDisk, &recorder.commit_disk),
            (Metric::CommitBytes, &recorder.commit_bytes),
            (Metric::CommitPartitions, &recorder.commit_partitions),
            (Metric::Stall, &recorder.stalls),
        ];
        let slots = requests.chain(others);
        let series = slots.filter_map(|(metric, slot)| slot.series(metric));
        let series = series.collect();
        let (period, slowest) = recorder.slowest.close_period();
        Snapshot {
            period,
            measurements: Measurements { series, slowest },
        }
    })
}

//! The node's recent load, from readings that are taken only while someone is looking.
//!
//! # Limits
//! However many are looking, the shards are asked at most once in [`READING_INTERVAL_MIN`].

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use kafka_protocol::messages::ApiKey;
use tokio::sync::{Mutex, MutexGuard};

use crate::metrics::{
    self, Counter, Counts, Interval, Metric, NodeStatus, Series, Snapshot, Stage, Summary,
};
use crate::shard::Node;

/// How far back samples are kept.
pub const SPAN_MAX: Duration = Duration::from_secs(300);

const READING_INTERVAL_MIN: Duration = Duration::from_millis(900);

/// Readings further apart than this give no sample, and the plots a gap.
pub const READING_INTERVAL_MAX: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct History(Mutex<Recent>);

#[derive(Default)]
pub struct Recent {
    reading: Option<Reading>,
    /// Oldest first.
    pub samples: VecDeque<Sample>,
    /// Of each shard, up to the latest reading. Empty after a gap.
    pub shards: Vec<ShardSample>,
}

pub struct Reading {
    pub taken: Instant,
    pub status: NodeStatus,
    histograms: Vec<Snapshot>,
}

/// What the whole node did between two readings. Latencies are in microseconds.
pub struct Sample {
    pub ended: Instant,
    pub rates: Rates,
    pub produce: Option<Summary>,
    pub fetch: Option<Summary>,
}

pub struct ShardSample {
    pub rates: Rates,
    pub stalls: Option<Summary>,
}

/// How fast the counters grew.
pub struct Rates {
    before: Counts,
    after: Counts,
    elapsed: Duration,
}

impl Rates {
    pub fn per_second(&self, counter: Counter) -> f64 {
        self.after[counter].saturating_sub(self.before[counter]) as f64 / self.elapsed.as_secs_f64()
    }
}

impl History {
    /// Takes a new reading, unless the latest is fresh.
    pub async fn refresh(&self, node: &Node) -> MutexGuard<'_, Recent> {
        let mut recent = self.0.lock().await;
        let is_stale = |reading: &Reading| reading.taken.elapsed() >= READING_INTERVAL_MIN;
        if recent.reading.as_ref().is_none_or(is_stale) {
            let histograms = node.run_on_all(async |_| metrics::snapshot()).await;
            recent.add(Reading {
                taken: Instant::now(),
                status: node.status().await,
                histograms,
            });
        }
        recent
    }
}

impl Recent {
    pub fn latest(&self) -> &Reading {
        self.reading.as_ref().expect("a refresh takes one")
    }

    fn add(&mut self, now: Reading) {
        (self.samples).retain(|sample| now.taken - sample.ended <= SPAN_MAX);
        self.shards.clear();
        if let Some(before) = self.reading.take()
            && now.taken - before.taken <= READING_INTERVAL_MAX
        {
            self.add_samples(&before, &now);
        }
        self.reading = Some(now);
    }

    fn add_samples(&mut self, before: &Reading, now: &Reading) {
        let elapsed = now.taken - before.taken;
        let rates = |before, after| Rates {
            before,
            after,
            elapsed,
        };
        let histograms = now.histograms.iter().zip(&before.histograms);
        let interval = Interval {
            duration: elapsed,
            shards: histograms.map(|(now, before)| now.since(before)).collect(),
        };
        let statuses = before.status.shards.iter().zip(&now.status.shards);
        for ((before, now), measured) in statuses.zip(&interval.shards) {
            self.shards.push(ShardSample {
                rates: rates(before.counts, now.counts),
                stalls: measured.get(Metric::Stall).map(Series::summary),
            });
        }
        let merged = interval.merged();
        let latency = |api| merged.stage(api, Stage::Total).map(Series::summary);
        self.samples.push_back(Sample {
            ended: now.taken,
            rates: rates(before.status.counts(), now.status.counts()),
            produce: latency(ApiKey::Produce),
            fetch: latency(ApiKey::Fetch),
        });
    }
}

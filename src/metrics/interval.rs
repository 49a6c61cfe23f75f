//! Snapshots of the histograms, and what happened between two of them.

use std::collections::BTreeMap;
use std::fmt;
use std::iter::Sum;
use std::time::Duration;

use kafka_protocol::messages::ApiKey;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::slowest::keep_slowest;
use super::{Distribution, SlowRequest, Stage, Summary};

/// What one histogram counts. Times are recorded in nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Metric {
    /// One stage of the requests with this API key.
    Request {
        api: i16,
        stage: Stage,
    },
    CommitDisk,
    CommitBytes,
    CommitPartitions,
    Stall,
}

/// What a metric is shown in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Microseconds,
    Bytes,
    Partitions,
}

impl Metric {
    /// What is measured: a request's name, `commit` or `reactor`. Only letters and digits.
    pub fn subject(self) -> String {
        match self {
            Self::Request { api, .. } => api_name(api),
            Self::CommitDisk | Self::CommitBytes | Self::CommitPartitions => "commit".into(),
            Self::Stall => "reactor".into(),
        }
    }

    /// What is measured of the subject.
    pub fn measure(self) -> String {
        match self {
            Self::Request { stage, .. } => stage.to_string(),
            Self::CommitDisk => "disk".into(),
            Self::CommitBytes => "size".into(),
            Self::CommitPartitions => "width".into(),
            Self::Stall => "stall".into(),
        }
    }

    pub fn unit(self) -> Unit {
        match self {
            Self::Request { .. } | Self::CommitDisk | Self::Stall => Unit::Microseconds,
            Self::CommitBytes => Unit::Bytes,
            Self::CommitPartitions => Unit::Partitions,
        }
    }
}

fn api_name(key: i16) -> String {
    match ApiKey::try_from(key) {
        Ok(api) => format!("{api:?}"),
        Err(_) => format!("Api{}", key.cast_unsigned()),
    }
}

impl SlowRequest {
    pub fn api_name(&self) -> String {
        api_name(self.api)
    }
}

impl Unit {
    /// How many recorded values make one of this unit.
    pub fn scale(self) -> f64 {
        match self {
            Self::Microseconds => 1_000.0,
            Self::Bytes | Self::Partitions => 1.0,
        }
    }
}

impl fmt::Display for Unit {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Microseconds => "us",
            Self::Bytes => "bytes",
            Self::Partitions => "partitions",
        })
    }
}

/// One metric's values.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Series {
    pub metric: Metric,
    pub values: Distribution,
}

impl Series {
    /// The figures, in the metric's unit.
    pub fn summary(&self) -> Summary {
        self.values.summary(self.metric.unit().scale())
    }
}

/// What one shard, or all together, measured over some time.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Measurements {
    /// In the order of their metrics. None is empty.
    pub series: Vec<Series>,
    /// In an [`Interval`], the ten slowest, slowest first.
    pub slowest: Vec<SlowRequest>,
}

impl Measurements {
    pub fn get(&self, metric: Metric) -> Option<&Series> {
        self.series.iter().find(|series| series.metric == metric)
    }

    pub fn stage(&self, api: ApiKey, stage: Stage) -> Option<&Series> {
        let api = api as i16;
        self.get(Metric::Request { api, stage })
    }
}

/// All that one shard has measured since it started.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Snapshot {
    /// How many snapshots the shard took before this one.
    pub(super) period: u64,
    pub(super) measurements: Measurements,
}

impl Snapshot {
    /// Empties the client ids of the slowest requests.
    pub fn forget_clients(&mut self) {
        for request in &mut self.measurements.slowest {
            request.client_id.clear();
        }
    }

    pub fn since_start(&self) -> &Measurements {
        &self.measurements
    }

    /// What the shard measured after it took `earlier`.
    pub fn since(&self, earlier: &Self) -> Measurements {
        let mut change = self.measurements.clone();
        change.series.retain_mut(|series| {
            if let Some(before) = earlier.measurements.get(series.metric) {
                series.values.subtract(&before.values);
            }
            !series.values.is_empty()
        });
        let slowest = &mut change.slowest;
        slowest.retain(|request| request.period > earlier.period);
        keep_slowest(slowest);
        change
    }
}

/// A snapshot of every shard: what the HTTP listener serves.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BrokerSnapshot {
    /// Random, and new at each start of the broker.
    pub run: Uuid,
    pub uptime: Duration,
    pub shards: Vec<Snapshot>,
}

/// Two snapshots cannot be compared.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the broker restarted during the interval")]
pub struct Restarted;

impl BrokerSnapshot {
    /// What the broker measured after it took `earlier`.
    pub fn since(&self, earlier: &Self) -> Result<Interval, Restarted> {
        if self.run != earlier.run {
            return Err(Restarted);
        }
        let shards = self.shards.iter().zip(&earlier.shards);
        Ok(Interval {
            duration: self.uptime.saturating_sub(earlier.uptime),
            shards: shards.map(|(now, before)| now.since(before)).collect(),
        })
    }
}

/// What a broker measured between two snapshots.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Interval {
    pub duration: Duration,
    pub shards: Vec<Measurements>,
}

impl Interval {
    /// All shards as one.
    pub fn merged(&self) -> Measurements {
        self.shards.iter().sum()
    }
}

impl<'a> Sum<&'a Measurements> for Measurements {
    fn sum<I: Iterator<Item = &'a Self>>(shards: I) -> Self {
        let mut sums = BTreeMap::<Metric, Distribution>::new();
        let mut slowest = Vec::new();
        for shard in shards {
            for series in &shard.series {
                sums.entry(series.metric).or_default().add(&series.values);
            }
            slowest.extend_from_slice(&shard.slowest);
        }
        keep_slowest(&mut slowest);
        let series = sums.into_iter();
        let series = series.map(|(metric, values)| Series { metric, values });
        Self {
            series: series.collect(),
            slowest,
        }
    }
}

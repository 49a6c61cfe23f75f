//! Writes a node's figures in Prometheus's text format. `docs/operations.md` lists them.
//!
//! A series has a `node` label, unless it is about a group. Only the group's coordinator reports
//! those, so no two nodes of a cluster report the same series.

use std::fmt;
use std::sync::Arc;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::prometheus_text;
use prometheus_client::encoding::{DescriptorEncoder, EncodeLabelSet, EncodeMetric, NoLabelSet};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

pub use prometheus_text::CONTENT_TYPE;

use super::{Counter, LogDirStatus, Measurements, MemoryShare, Metric, NodeStatus, Replicas};
use super::{Series, Unit};
use crate::model::NodeId;

const NANOS_PER_SECOND: f64 = 1e9;

const SECONDS: &[f64] = &[
    0.000_025, 0.000_05, 0.000_1, 0.000_25, 0.000_5, 0.001, 0.002_5, 0.005, 0.01, 0.025, 0.05, 0.1,
    0.25, 0.5, 1.0, 2.5, 10.0,
];
const BYTES: &[f64] = &[1e3, 4e3, 16e3, 64e3, 256e3, 1e6, 4e6, 16e6];
const PARTITIONS: &[f64] = &[1.0, 4.0, 16.0, 64.0, 256.0, 1024.0, 4096.0];

/// A gauge's name, its help, and how it is read from a `T`.
type Gauge<T> = (&'static str, &'static str, fn(&T) -> u64);

const OF_REPLICAS: [Gauge<Replicas>; 4] = [
    ("replicas", "Replicas held", |it| it.all as u64),
    ("led_partitions", "Partitions led", |it| it.led as u64),
    (
        "under_replicated_partitions",
        "Partitions led that have a replica out of sync",
        |it| it.under_replicated as u64,
    ),
    (
        "under_min_isr_partitions",
        "Partitions led that have too few replicas in sync for acks=all",
        |it| it.under_min_in_sync as u64,
    ),
];

const OF_MEMORY: [Gauge<MemoryShare>; 2] = [
    (
        "memory_used_bytes",
        "Use of a share of the memory budget; tails is the cache",
        |it| it.used as u64,
    ),
    ("memory_limit_bytes", "Size of that share", |it| {
        it.limit as u64
    }),
];

const OF_LOG_DIRS: [Gauge<LogDirStatus>; 2] = [
    (
        "disk_total_bytes",
        "Size of a log dir's file system",
        |it| it.total_bytes,
    ),
    ("disk_free_bytes", "Free space there", |it| it.free_bytes),
];

/// All that one answer to Prometheus holds.
#[derive(Debug)]
pub struct Scrape {
    pub node: NodeId,
    pub status: NodeStatus,
    /// Of all shards, since the start.
    pub measurements: Measurements,
    /// The bytes of this node's replicas, by topic.
    pub topic_sizes: Vec<(Arc<str>, u64)>,
    /// Zero on all nodes but one.
    pub offline_partitions: usize,
    /// Those that this node coordinates. `None` if they could not be read.
    pub groups: Option<Vec<GroupLag>>,
}

#[derive(Debug)]
pub struct GroupLag {
    pub id: String,
    pub members: usize,
    /// In records, by topic. `None` where the end of a partition is not known.
    pub topics: Vec<(Arc<str>, Option<u64>)>,
}

impl Scrape {
    pub fn into_text(self) -> String {
        let mut registry = Registry::with_prefix("corelog");
        registry.register_collector(Box::new(self));
        let mut text = String::new();
        prometheus_text::encode(&mut text, &registry).expect("a string takes any text");
        text
    }

    /// The node's label, and others.
    fn labels<const N: usize>(&self, others: [(&'static str, String); N]) -> Labels {
        let node = ("node", self.node.to_string());
        [node].into_iter().chain(others).collect()
    }

    fn shard_labels(&self) -> impl Iterator<Item = Labels> {
        (0..self.status.shards.len()).map(|shard| self.labels([("shard", shard.to_string())]))
    }

    fn write_shards(&self, out: &mut Writer) -> fmt::Result {
        let shards = || self.shard_labels().zip(&self.status.shards);
        for &counter in Counter::ALL {
            let (name, scale) = match counter {
                Counter::BusyNanos => ("busy_seconds", NANOS_PER_SECOND),
                other => (other.name(), 1.0),
            };
            let counts = shards().map(|(labels, it)| (labels, it.counts[counter] as f64 / scale));
            out.counters(name, counter.help(), counts)?;
        }
        let connections = shards().map(|(labels, it)| (labels, it.connections()));
        out.gauges("connections", "Open connections", connections)?;
        let damaged = shards().map(|(labels, it)| (labels, it.damaged_segments as u64));
        out.gauges("damaged_segments", "Segments known to be damaged", damaged)?;
        for (name, help, read) in OF_REPLICAS {
            let values = shards().map(|(labels, it)| (labels, read(&it.replicas)));
            out.gauges(name, help, values)?;
        }
        for (name, help, read) in OF_MEMORY {
            let values = shards().flat_map(|(labels, shard)| {
                let shares = shard.memory.iter();
                shares.map(move |it| ((labels.clone(), [("share", it.name)]), read(it)))
            });
            out.gauges(name, help, values)?;
        }
        Ok(())
    }

    fn write_node(&self, out: &mut Writer) -> fmt::Result {
        let version = self.labels([("version", env!("CARGO_PKG_VERSION").to_owned())]);
        out.gauges("build_info", "The running version", [(version, 1)])?;
        for (name, help, read) in OF_LOG_DIRS {
            let path = |it: &LogDirStatus| self.labels([("path", it.path.display().to_string())]);
            let values = self.status.log_dirs.iter().map(|it| (path(it), read(it)));
            out.gauges(name, help, values)?;
        }
        let sizes = (self.topic_sizes.iter())
            .map(|(topic, size)| (self.labels([("topic", topic.to_string())]), *size));
        out.gauges("topic_bytes", "Size of a topic's replicas here", sizes)?;
        let offline = [(self.labels([]), self.offline_partitions as u64)];
        let help = "Partitions without a leader, counted by the lowest active broker alone";
        out.gauges("offline_partitions", help, offline)
    }

    fn write_histograms(&self, out: &mut Writer) -> fmt::Result {
        let is_same = |one: &Series, next: &Series| family(one.metric) == family(next.metric);
        for members in self.measurements.series.chunk_by(is_same) {
            let (name, help) = family(members[0].metric);
            let kind = MetricType::Histogram;
            let mut encoder = out.0.encode_descriptor(name, help, None, kind)?;
            for Series { metric, values } in members {
                let labels = match metric {
                    Metric::Request { .. } => {
                        self.labels([("api", metric.subject()), ("stage", metric.measure())])
                    }
                    _ => self.labels([]),
                };
                let (scale, bounds) = match metric.unit() {
                    Unit::Microseconds => (NANOS_PER_SECOND, SECONDS),
                    Unit::Bytes => (1.0, BYTES),
                    Unit::Partitions => (1.0, PARTITIONS),
                };
                let (sum, buckets) = values.buckets(scale, bounds);
                let count = buckets.iter().map(|(_, count)| count).sum();
                (encoder.encode_family(&labels)?)
                    .encode_histogram::<NoLabelSet>(sum, count, &buckets, None)?;
            }
        }
        Ok(())
    }

    fn write_groups(&self, out: &mut Writer) -> fmt::Result {
        let groups = || self.groups.iter().flatten();
        let lags = groups().flat_map(|group| {
            let labels = |topic| [("group", group.id.as_str()), ("topic", topic)];
            (group.topics.iter()).map(move |(topic, lag)| (labels(&**topic), *lag))
        });
        let is_complete = self.groups.is_some() && lags.clone().all(|(_, lag)| lag.is_some());
        let known = lags.filter_map(|(labels, lag)| Some((labels, lag?)));
        let help = "Records between a group's committed offsets and the ends of a topic";
        out.gauges("consumer_lag_records", help, known)?;
        let members = groups().map(|it| ([("group", it.id.as_str())], it.members as u64));
        out.gauges("consumer_group_members", "Members of a group", members)?;
        let help = "1 if the lag of every group that this node coordinates could be read";
        let complete = [(self.labels([]), is_complete.into())];
        out.gauges("consumer_lag_complete", help, complete)
    }
}

impl Collector for Scrape {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let out = &mut Writer(encoder);
        self.write_node(out)?;
        self.write_shards(out)?;
        self.write_histograms(out)?;
        self.write_groups(out)
    }
}

/// A histogram's name and help.
fn family(metric: Metric) -> (&'static str, &'static str) {
    match metric {
        Metric::Request { .. } => ("request_seconds", "Time in each stage of a request"),
        Metric::CommitDisk => ("commit_seconds", "Time of a commit's writes and syncs"),
        Metric::CommitBytes => ("commit_bytes", "Size of a commit"),
        Metric::CommitPartitions => ("commit_partitions", "Partitions in a commit"),
        Metric::Stall => (
            "stall_seconds",
            "Time in which a shard could not turn to other work",
        ),
    }
}

type Labels = Vec<(&'static str, String)>;

struct Writer<'a>(DescriptorEncoder<'a>);

impl Writer<'_> {
    fn counters<L: EncodeLabelSet>(
        &mut self,
        name: &str,
        help: &str,
        values: impl IntoIterator<Item = (L, f64)>,
    ) -> fmt::Result {
        let mut encoder = (self.0).encode_descriptor(name, help, None, MetricType::Counter)?;
        values.into_iter().try_for_each(|(labels, value)| {
            ConstCounter::new(value).encode(encoder.encode_family(&labels)?)
        })
    }

    fn gauges<L: EncodeLabelSet>(
        &mut self,
        name: &str,
        help: &str,
        values: impl IntoIterator<Item = (L, u64)>,
    ) -> fmt::Result {
        let mut encoder = (self.0).encode_descriptor(name, help, None, MetricType::Gauge)?;
        values.into_iter().try_for_each(|(labels, value)| {
            ConstGauge::new(value).encode(encoder.encode_family(&labels)?)
        })
    }
}

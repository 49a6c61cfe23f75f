//! A histogram's contents in a form that can be sent, added and subtracted.
//!
//! Values are kept to within 1%, from zero to over an hour of nanoseconds.

use std::collections::BTreeMap;
use std::io::{self, Write};

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

/// Larger values are recorded as this one.
const VALUE_MAX: u64 = (1 << 42) - 1;
const SIGNIFICANT_DIGITS: u8 = 2;
/// How many lines an `.hgrm` file spends on each halving of the distance to 100%.
const HGRM_STEPS: u32 = 5;

pub(super) fn new_histogram() -> Histogram<u64> {
    Histogram::new_with_max(VALUE_MAX, SIGNIFICANT_DIGITS).expect("the bounds are valid")
}

/// How often each value occurred, by the highest value of its bucket.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Distribution(BTreeMap<u64, u64>);

/// The figures that describe a distribution.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub count: u64,
    pub mean: f64,
    pub p50: f64,
    pub p90: f64,
    pub p99: f64,
    pub p99_9: f64,
    pub max: f64,
}

impl From<&Histogram<u64>> for Distribution {
    fn from(histogram: &Histogram<u64>) -> Self {
        let buckets = histogram.iter_recorded();
        let counts = buckets.map(|bucket| (bucket.value_iterated_to(), bucket.count_at_value()));
        Self(counts.collect())
    }
}

impl Distribution {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn histogram(&self) -> Histogram<u64> {
        let mut histogram = new_histogram();
        for (&value, &count) in &self.0 {
            histogram.saturating_record_n(value, count);
        }
        histogram
    }

    /// The figures, with each value divided by `scale`.
    pub(super) fn summary(&self, scale: f64) -> Summary {
        let histogram = self.histogram();
        let at = |quantile| histogram.value_at_quantile(quantile) as f64 / scale;
        Summary {
            count: histogram.len(),
            mean: histogram.mean() / scale,
            p50: at(0.5),
            p90: at(0.9),
            p99: at(0.99),
            p99_9: at(0.999),
            max: at(1.0),
        }
    }

    /// The sum of the values, and how many lie up to each bound and above the last. Each value
    /// is first divided by `scale`.
    pub(super) fn buckets(&self, scale: f64, bounds: &[f64]) -> (f64, Vec<(f64, u64)>) {
        let bounds = bounds.iter().copied().chain([f64::INFINITY]);
        let (mut sum, mut buckets) = (0.0, Vec::from_iter(bounds.map(|bound| (bound, 0))));
        for (&value, &count) in &self.0 {
            let value = value as f64 / scale;
            let bucket = buckets.partition_point(|&(bound, _)| bound < value);
            buckets[bucket].1 += count;
            sum += value * count as f64;
        }
        (sum, buckets)
    }

    pub(super) fn add(&mut self, other: &Self) {
        for (&value, &count) in &other.0 {
            let sum = self.0.entry(value).or_default();
            *sum = sum.saturating_add(count);
        }
    }

    pub(super) fn subtract(&mut self, earlier: &Self) {
        self.0.retain(|value, count| {
            *count = count.saturating_sub(earlier.0.get(value).copied().unwrap_or_default());
            *count > 0
        });
    }
}

/// Writes HdrHistogram's percentile distribution format, each value divided by `scale`.
pub fn write_hgrm(histogram: &Histogram<u64>, scale: f64, mut out: impl Write) -> io::Result<()> {
    writeln!(
        out,
        "       Value     Percentile TotalCount 1/(1-Percentile)\n"
    )?;
    let mut count = 0;
    for step in histogram.iter_quantiles(HGRM_STEPS) {
        count += step.count_since_last_iteration();
        let value = step.value_iterated_to() as f64 / scale;
        let quantile = step.quantile_iterated_to();
        write!(out, "{value:12.3} {quantile:2.12} {count:10}")?;
        if quantile < 1.0 {
            write!(out, " {:14.2}", 1.0 / (1.0 - quantile))?;
        }
        writeln!(out)?;
    }
    let (mean, deviation) = (histogram.mean() / scale, histogram.stdev() / scale);
    writeln!(
        out,
        "#[Mean    = {mean:12.3}, StdDeviation   = {deviation:12.3}]"
    )?;
    let max = histogram.max() as f64 / scale;
    writeln!(out, "#[Max     = {max:12.3}, Total count    = {count:12}]")
}

//! All that is known of one run, before it is reduced to figures.

use std::time::{Duration, SystemTime};

use corelog::metrics::{Series, Unit};
use serde::{Deserialize, Serialize};

use crate::load::tally::Tally;

/// A resource that is used to this degree is the limit.
const CPU_SATURATED: f64 = 0.9;
const DISK_SATURATED: f64 = 0.85;

/// A run that achieves less of its fixed rate fell behind.
const RATE_KEPT: f64 = 0.9;

pub struct Observation {
    pub started: SystemTime,
    pub elapsed: Duration,
    pub seconds: Vec<Tally>,
    pub total: Tally,
    pub offered_rate: Option<u64>,
    /// Missing if the run failed.
    pub costs: Option<Costs>,
    pub broker_view: Vec<StageTimes>,
    pub failure: Option<String>,
}

/// What the machine spent over some time. CPU is in seconds.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub seconds: f64,
    pub machine_cpu: f64,
    pub generator_cpu: f64,
    /// That of the broker's process alone.
    pub process_cpu: f64,
    pub read_bytes: u64,
    pub written_bytes: u64,
}

#[derive(Default)]
pub struct Costs {
    pub under_load: Usage,
    /// From the same start, until the broker had done what it put off.
    pub until_idle: Usage,
    /// The wait for that was given up.
    pub never_idle: bool,
    /// Known if the broker's process is.
    pub broker_cpus: Option<usize>,
    pub generator_threads: usize,
    pub whole_machine: bool,
    pub disk_limit: Option<u64>,
}

/// One of the broker's own histograms.
#[derive(Clone, Serialize, Deserialize)]
pub struct StageTimes {
    pub subject: String,
    pub measure: String,
    pub unit: String,
    pub count: u64,
    /// p50, p99, p99.9 and the maximum.
    pub percentiles: [f64; 4],
}

impl StageTimes {
    pub fn of(series: &Series) -> Self {
        let summary = series.summary();
        let (unit, scale) = match series.metric.unit() {
            Unit::Microseconds => ("ms", 1e3),
            Unit::Bytes => ("bytes", 1.0),
            Unit::Partitions => ("partitions", 1.0),
        };
        Self {
            subject: series.metric.subject().to_string(),
            measure: series.metric.measure().to_string(),
            unit: unit.to_owned(),
            count: summary.count,
            percentiles: [summary.p50, summary.p99, summary.p99_9, summary.max]
                .map(|value| value / scale),
        }
    }
}

impl Costs {
    /// The broker's CPU seconds within `usage`.
    pub fn broker_cpu(&self, usage: &Usage) -> Option<f64> {
        let others = usage.machine_cpu - usage.generator_cpu;
        // The machine's count is coarser, so it may fall a tick short of the process's.
        self.broker_cpus.map(|_| {
            usage
                .process_cpu
                .max(if self.whole_machine { others } else { 0.0 })
        })
    }

    fn limit(&self) -> &'static str {
        let load = &self.under_load;
        let saturates = |cpu: f64, cpus: usize| cpu >= CPU_SATURATED * cpus as f64 * load.seconds;
        let broker = self.broker_cpu(load).zip(self.broker_cpus);
        let fills_disk =
            |limit| load.written_bytes as f64 >= DISK_SATURATED * limit as f64 * load.seconds;
        if broker.is_some_and(|(cpu, cpus)| saturates(cpu, cpus)) {
            "broker's CPU"
        } else if saturates(load.generator_cpu, self.generator_threads) {
            "GENERATOR"
        } else if self.disk_limit.is_some_and(fills_disk) {
            "DISK"
        } else if broker.is_some_and(|(_, cpus)| cpus > 1 && saturates(load.machine_cpu, cpus)) {
            "shared CPUs"
        } else if broker.is_some() {
            "waiting"
        } else {
            "not the generator"
        }
    }
}

impl Observation {
    pub fn new(
        started: SystemTime,
        elapsed: Duration,
        seconds: Vec<Tally>,
        offered_rate: Option<u64>,
    ) -> Self {
        Self {
            started,
            elapsed,
            total: Tally::sum(&seconds),
            seconds,
            offered_rate,
            costs: None,
            broker_view: Vec::new(),
            failure: None,
        }
    }

    /// The records and bytes that were produced, or read if none were.
    pub fn volume(&self) -> (u64, u64) {
        let counts = &self.total.counts;
        match counts.produced_records {
            0 => (counts.consumed_records, counts.consumed_bytes),
            records => (records, counts.produced_bytes),
        }
    }

    /// What kept the run from going faster.
    pub fn limit(&self) -> String {
        let limit = self.costs.as_ref().map_or("", Costs::limit);
        let limit = match self.offered_rate {
            None => limit.to_owned(),
            Some(rate) if self.keeps(rate) => "fixed rate".to_owned(),
            Some(_) => format!("FELL BEHIND: {limit}"),
        };
        let never_idle = self.costs.as_ref().is_some_and(|costs| costs.never_idle);
        limit + if never_idle { ", NEVER IDLE" } else { "" }
    }

    fn keeps(&self, rate: u64) -> bool {
        let counts = &self.total.counts;
        let achieved = counts.produced_records as f64 / self.elapsed.as_secs_f64();
        counts.unsent_records == 0 && achieved >= RATE_KEPT * rate as f64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit(generator_cpu: f64, process_cpu: f64, written_bytes: u64) -> &'static str {
        let under_load = Usage {
            seconds: 1.0,
            machine_cpu: generator_cpu + process_cpu,
            generator_cpu,
            process_cpu,
            read_bytes: 0,
            written_bytes,
        };
        let costs = Costs {
            under_load,
            broker_cpus: Some(1),
            generator_threads: 1,
            disk_limit: Some(100),
            ..Costs::default()
        };
        costs.limit()
    }

    #[test]
    fn the_saturated_resource_is_named() {
        assert_eq!(limit(0.5, 0.97, 10), "broker's CPU");
        assert_eq!(limit(0.97, 0.5, 10), "GENERATOR");
        assert_eq!(limit(0.5, 0.5, 90), "DISK");
        assert_eq!(limit(0.5, 0.5, 10), "waiting");
    }
}

//! A workload that is ready to run: checked, named, and with its payload loaded.

use std::time::Duration;

use corelog::record::HEADER_SIZE;

use crate::error::{Error, Result};
use crate::load::payload::Payload;
use crate::load::presets::Preset;
use crate::load::workload::{Batching, RECORD_OVERHEAD, Workload};

/// Roughly the most that one thread sends in a second, for judging a flat-out run's size.
const BYTES_PER_SECOND_MAX: f64 = 2.5e9;
const BATCHES_PER_SECOND_MAX: f64 = 2e6;

#[derive(Clone)]
pub struct Plan {
    pub name: String,
    /// The options that tell it from other plans of the same name.
    pub settings: Vec<(String, String)>,
    pub workload: Workload,
    lines: Option<Payload>,
}

impl Plan {
    pub fn new(name: &str, overrides: &[String], settings: Vec<(String, String)>) -> Result<Self> {
        let mut options = overrides.to_vec();
        options.extend(
            settings
                .iter()
                .map(|(option, value)| format!("--{option}={value}")),
        );
        let mut workload = Preset::named(name)?.workload(&options)?;
        let read =
            |path| Payload::from_lines(&workload, std::fs::read(path).map_err(Error::file(path))?);
        let lines = workload.payload_file.as_ref().map(read).transpose()?;
        if let Some(lines) = &lines {
            workload.record_size = lines.sizes();
            workload.check()?;
        }
        Ok(Self {
            name: name.to_owned(),
            settings,
            workload,
            lines,
        })
    }

    pub fn payload(&self) -> Payload {
        self.lines
            .clone()
            .unwrap_or_else(|| Payload::synthetic(&self.workload))
    }

    /// The connections that it needs to a single broker.
    pub fn clients(&self) -> u64 {
        let workload = &self.workload;
        let links = u64::from(workload.fetch) + u64::from(workload.group_members.is_some());
        let consumers =
            u64::from(workload.consumers) * u64::from(workload.group_members.unwrap_or(1));
        let producer_links = 1 + u64::from(workload.is_transactional());
        u64::from(workload.producers) * producer_links + consumers * links
    }

    /// About the most disk space that `duration` of it takes, counting replicas.
    pub fn disk_space(&self, duration: Duration, threads: u16) -> u64 {
        let workload = &self.workload;
        let record_size = (workload.mean_record_size() + RECORD_OVERHEAD) as f64;
        let batch_records = match workload.batching {
            Batching::Prebuilt => f64::from(workload.batch_records),
            Batching::Real => (workload.batch_size as f64 / record_size).max(1.0),
        };
        let batch_size = HEADER_SIZE as f64 + batch_records * record_size;
        let bytes_of = |records: u64| records as f64 * batch_size / batch_records;
        let flat_out =
            BYTES_PER_SECOND_MAX.min(BATCHES_PER_SECOND_MAX * batch_size) * f64::from(threads);
        let bytes = match (workload.backlog, workload.records) {
            _ if workload.producers == 0 => 0.0,
            (Some(backlog), _) => backlog as f64 + workload.backlog_cover as f64,
            (_, Some(records)) => bytes_of(records),
            _ => {
                workload
                    .rate
                    .map_or(flat_out, |rate| bytes_of(rate).min(flat_out))
                    * duration.as_secs_f64()
            }
        };
        (bytes * f64::from(workload.replication_factor)) as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn disk_space_follows_rate_time_and_replicas() {
        let megabytes = |name, option: &str| {
            let plan = Plan::new(name, &[option.to_owned()], Vec::new()).unwrap();
            plan.disk_space(Duration::from_secs(10), 1) / 1_000_000
        };
        assert_eq!(megabytes("steady", "--replication-factor=1"), 471);
        assert_eq!(megabytes("steady", "--replication-factor=2"), 943);
        assert_eq!(megabytes("bulk", "--records=1000"), 1);
        assert_eq!(megabytes("bulk", "--seed=1"), 25_000);
        assert_eq!(megabytes("commits", "--seed=1"), 0);
    }
}

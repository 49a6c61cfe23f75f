//! The named workloads. Each is only a list of ordinary options, which later ones override.

use clap::Parser;

use super::workload::{Batching, Workload};
use crate::error::{Error, Result};

pub struct Preset {
    pub name: &'static str,
    /// The preset whose options come before this one's.
    base: Option<&'static str>,
    options: &'static str,
}

macro_rules! presets {
    ($($name:literal $(: $base:literal)? => $options:literal,)*) => {
        pub const PRESETS: &[Preset] =
            &[$(Preset { name: $name, base: presets!(@base $($base)?), options: $options }),*];
    };
    (@base) => { None };
    (@base $base:literal) => { Some($base) };
}

presets! {
    "custom" => "",
    "bulk" => "--batching prebuilt --partitions 16 --producers 4 --batch-records 900",
    "default" => "--batching prebuilt --partitions 100 --producers 8 --batch-records 15",
    "small": "bulk" => "--request-batches 4 --batch-records 140 --record-size 100",
    "lz4": "bulk" => "--request-batches 4 --batch-records 30 --compression.type lz4 \
                      --compressibility 2.4",
    "keyed" => "--batching prebuilt --partitions 1000 --producers 100 --request-batches 50 \
                --record-size 500",
    "wide": "keyed" => "--partitions 8000 --producers 20 --request-batches 200",
    "chatty" => "--batching prebuilt --partitions 100 --producers 200 --record-size 200",
    "fan-out": "default" => "--consumers 4",
    "light": "default" => "--consumers 1 --rate 4500",
    "steady": "default" => "--consumers 1 --rate 45000",
    "steady-keyed": "keyed" => "--request-batches 10 --consumers 1 --rate 10000",
    "backlog": "bulk" => "--batch-records 59 --consumers 1 --backlog 3GB --backlog-cover 1GB",
    "steady-retention": "steady" => "--topic-config segment.bytes=1048576 \
                                     --topic-config retention.bytes=1048576",
    "steady-compaction": "steady" => "--topic-config segment.bytes=1048576 \
                                      --topic-config cleanup.policy=compact \
                                      --prebuilt-size 32MiB --key-count 500 --allow-gaps true",
    "few-producers" => "--partitions 100 --producers 4 --consumers 1 --keys none --linger.ms 1 \
                        --rate 45000",
    "many-producers": "few-producers" => "--producers 100",
    "many-keyed": "many-producers" => "--keys uniform",
    "transactions" => "--batching prebuilt --partitions 16 --producers 64 --request-batches 2 \
                       --record-size 200 --transaction-records 2 --isolation.level read_committed",
    "serial-transactions": "transactions" => "--producers 1",
    "commits" => "--partitions 10 --producers 0 --consumers 200 --group-members 1 --fetch false \
                  --auto.commit.interval.ms 0",
    "many-groups": "commits" => "--consumers 10000 --auto.commit.interval.ms 1000",
    "big-group" => "--partitions 1000 --producers 0 --consumers 1 --group-members 1000 \
                    --fetch false --rejoin true --heartbeat.interval.ms 500",
    "tuning" => "--partitions 8 --producers 2 --consumers 1 --keys none --record-size 200 \
                 --rate 200000 --fetch.max.wait.ms 20",
}

/// Options that only real batching reads.
const REAL_BATCHING_OPTIONS: [&str; 3] = ["--batch.size=", "--linger.ms=", "--buffer.memory="];

impl Preset {
    pub fn named(name: &str) -> Result<&'static Self> {
        PRESETS
            .iter()
            .find(|preset| preset.name == name)
            .ok_or_else(|| {
                Error::Settings(format!(
                    "no workload is named {name:?}; `corelog-loadgen workloads` lists them"
                ))
            })
    }

    pub fn options(&self) -> Vec<&'static str> {
        let base = PRESETS.iter().find(|base| Some(base.name) == self.base);
        let mut options = base.map_or_else(Vec::new, Self::options);
        options.extend(self.options.split_whitespace());
        options
    }

    /// The checked workload, with `overrides` of the form `--option=value` applied.
    pub fn workload(&self, overrides: &[String]) -> Result<Workload> {
        let options = self.options().into_iter().map(str::to_owned);
        let workload = Workload::try_parse_from(options.chain(overrides.iter().cloned()))
            .map_err(|error| Error::Settings(first_line(&error)))?;
        workload.check()?;

        let is_given = |name: &&str| overrides.iter().any(|given| given.starts_with(name));
        match REAL_BATCHING_OPTIONS.into_iter().find(is_given) {
            Some(name) if workload.batching == Batching::Prebuilt => Err(Error::Settings(format!(
                "{} has no effect on prebuilt batches; choose a workload with --batching real",
                name.trim_end_matches('=')
            ))),
            _ => Ok(workload),
        }
    }
}

fn first_line(error: &clap::Error) -> String {
    let text = error.to_string();
    let line = text.lines().next().unwrap_or_default();
    line.trim_start_matches("error: ").to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_preset_is_a_valid_workload() {
        for preset in PRESETS {
            assert!(preset.workload(&[]).is_ok(), "{}", preset.name);
            assert!(preset.base.is_none_or(|base| Preset::named(base).is_ok()));
        }
    }

    #[test]
    fn an_option_overrides_the_preset_and_its_base() {
        let preset = Preset::named("steady").unwrap();
        let workload = preset.workload(&["--partitions=7".to_owned()]).unwrap();
        assert_eq!((workload.partitions, workload.producers), (7, 8));
    }

    #[test]
    fn a_batching_setting_is_refused_for_prebuilt_batches() {
        let preset = Preset::named("bulk").unwrap();
        let error = preset.workload(&["--linger.ms=1".to_owned()]).unwrap_err();
        assert!(error.to_string().starts_with("--linger.ms has no effect"));
    }
}

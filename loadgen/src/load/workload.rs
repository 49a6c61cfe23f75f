//! The options that describe a load. Those that a Kafka client has too bear Kafka's names.
//!
//! A [`Workload`] that passed [`Workload::check`] can be run.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use clap::{ArgAction, Parser, ValueEnum, value_parser};
use corelog::admin::Isolation;
use corelog::admin::units::parse_size;
use corelog::record::{Codec, HEADER_SIZE};

use super::payload::{KEY_SIZE, TIME_SIZE};
use crate::error::{Error, Result};

/// The most that a record's framing adds to its key and value.
pub const RECORD_OVERHEAD: usize = 12;

/// Producers times partitions, and consumers times partitions, each cost memory.
const CLIENT_PARTITIONS_MAX: u64 = 50_000_000;

const SIZE_MAX: u64 = 1 << 30;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Batching {
    /// Batches built beforehand, in requests of one fixed shape
    Prebuilt,
    /// Records gathered as Kafka's producer does, by batch.size and linger.ms
    Real,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Keys {
    None,
    Uniform,
    /// The n-th key is drawn in proportion to 1/n
    Skewed,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Acks {
    #[value(name = "0")]
    None = 0,
    #[value(name = "1")]
    Leader = 1,
    #[value(alias = "-1")]
    All = -1,
}

#[derive(Clone, Debug, Parser)]
#[command(no_binary_name = true, args_override_self = true, about = None, long_about = None)]
pub struct Workload {
    /// Use this existing topic, which is never deleted, and create none
    #[arg(long, help_heading = "Topic")]
    pub topic: Option<String>,
    #[arg(long, default_value = "16", value_parser = value_parser!(u32).range(1..=1_000_000), help_heading = "Topic")]
    pub partitions: u32,
    #[arg(long, default_value = "1", value_parser = value_parser!(i16).range(1..), help_heading = "Topic")]
    pub replication_factor: i16,
    /// A setting of the created topic; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_pair, help_heading = "Topic")]
    pub topic_config: Vec<(String, String)>,
    /// Store this much first; each run then reads it from the start
    #[arg(long, value_name = "SIZE", value_parser = parse_size, help_heading = "Topic")]
    pub backlog: Option<u64>,
    /// Store this much after the backlog, to push it out of the broker's own cache
    #[arg(long, value_name = "SIZE", default_value = "0", value_parser = parse_size, help_heading = "Topic")]
    pub backlog_cover: u64,

    /// A value's size, or a range such as 100..4KiB
    #[arg(long, value_name = "SIZE", default_value = "1KiB", value_parser = parse_sizes, help_heading = "Records")]
    pub record_size: RangeInclusive<usize>,
    /// Values compress about this many to one
    #[arg(long, default_value = "1", help_heading = "Records")]
    pub compressibility: f64,
    /// Take values from this file's lines
    #[arg(long, help_heading = "Records")]
    pub payload_file: Option<PathBuf>,
    #[arg(long, default_value = "uniform", help_heading = "Records")]
    pub keys: Keys,
    #[arg(long, default_value = "1000000", value_parser = value_parser!(u64).range(1..), help_heading = "Records")]
    pub key_count: u64,
    #[arg(long, default_value = "1", help_heading = "Records")]
    pub seed: u64,

    #[arg(long, default_value = "1", help_heading = "Producers")]
    pub producers: u32,
    /// Records a second, over all producers [default: flat out]
    #[arg(long, value_parser = value_parser!(u64).range(1..), help_heading = "Producers")]
    pub rate: Option<u64>,
    /// End a run after this many records, however long that takes
    #[arg(long, value_parser = value_parser!(u64).range(1..), help_heading = "Producers")]
    pub records: Option<u64>,
    #[arg(long, default_value = "real", help_heading = "Producers")]
    pub batching: Batching,
    #[arg(
        long,
        default_value = "all",
        allow_hyphen_values = true,
        help_heading = "Producers"
    )]
    pub acks: Acks,
    /// [default: true if acks and requests in flight allow it]
    #[arg(
        long = "enable.idempotence",
        value_name = "BOOL",
        help_heading = "Producers"
    )]
    pub idempotence: Option<bool>,
    #[arg(long = "max.in.flight.requests.per.connection", alias = "in-flight", default_value = "5", value_parser = value_parser!(u32).range(1..=1000), help_heading = "Producers")]
    pub in_flight: u32,
    /// none, gzip, snappy, lz4 or zstd
    #[arg(long = "compression.type", default_value = "none", value_parser = parse_codec, help_heading = "Producers")]
    pub codec: Codec,
    #[arg(long = "max.request.size", value_name = "SIZE", default_value = "1MiB", value_parser = parse_length, help_heading = "Producers")]
    pub max_request_size: usize,

    #[arg(long = "batch.size", value_name = "SIZE", default_value = "16384", value_parser = parse_length, help_heading = "Real batching")]
    pub batch_size: usize,
    #[arg(
        long = "linger.ms",
        default_value = "5",
        help_heading = "Real batching"
    )]
    pub linger_ms: u32,
    #[arg(long = "buffer.memory", value_name = "SIZE", default_value = "32MiB", value_parser = parse_length, help_heading = "Real batching")]
    pub buffer_memory: usize,

    #[arg(long, default_value = "1", value_parser = value_parser!(u32).range(1..), help_heading = "Prebuilt batches")]
    pub batch_records: u32,
    /// Batches in a request, each for another partition
    #[arg(long, default_value = "1", value_parser = value_parser!(u32).range(1..), help_heading = "Prebuilt batches")]
    pub request_batches: u32,
    /// Split the partitions into this many stripes, and keep each producer to one
    #[arg(long, default_value = "1", value_parser = value_parser!(u32).range(1..), help_heading = "Prebuilt batches")]
    pub stripes: u32,
    /// How much to build; the batches are then sent in turn
    #[arg(long, value_name = "SIZE", default_value = "512KiB", value_parser = parse_length, help_heading = "Prebuilt batches")]
    pub prebuilt_size: usize,

    /// Write in transactions, each of which ends with the request that brings it to this many
    #[arg(long, value_name = "RECORDS", value_parser = value_parser!(u64).range(1..), help_heading = "Transactions")]
    pub transaction_records: Option<u64>,
    /// Abort this share of them, at random
    #[arg(long, default_value = "0", value_parser = value_parser!(u8).range(0..=100), help_heading = "Transactions")]
    pub abort_percent: u8,
    /// 1 adds partitions by AddPartitionsToTxn, and 2 by writing to them [default: the broker's]
    #[arg(long = "transaction.version", value_parser = value_parser!(i16).range(1..=2), help_heading = "Transactions")]
    pub transaction_version: Option<i16>,

    /// Consumers, or groups, that each read everything
    #[arg(long, default_value = "0", help_heading = "Consumers")]
    pub consumers: u32,
    #[arg(long = "fetch.min.bytes", value_name = "SIZE", default_value = "1", value_parser = parse_length, help_heading = "Consumers")]
    pub fetch_min_bytes: usize,
    #[arg(long = "fetch.max.wait.ms", default_value = "500", value_parser = value_parser!(i32).range(0..), help_heading = "Consumers")]
    pub fetch_max_wait_ms: i32,
    #[arg(long = "fetch.max.bytes", value_name = "SIZE", default_value = "50MiB", value_parser = parse_length, help_heading = "Consumers")]
    pub fetch_max_bytes: usize,
    #[arg(long = "max.partition.fetch.bytes", value_name = "SIZE", default_value = "1MiB", value_parser = parse_length, help_heading = "Consumers")]
    pub partition_fetch_bytes: usize,
    #[arg(long = "check.crcs", value_name = "BOOL", default_value = "true", action = ArgAction::Set, help_heading = "Consumers")]
    pub check_crcs: bool,
    /// read_uncommitted or read_committed
    #[arg(long = "isolation.level", default_value = "read_uncommitted", value_parser = parse_isolation, help_heading = "Consumers")]
    pub isolation: Isolation,
    /// Missing offsets are no loss, because the topic is compacted
    #[arg(long, value_name = "BOOL", default_value = "false", action = ArgAction::Set, help_heading = "Consumers")]
    pub allow_gaps: bool,

    /// Make each consumer a group with this many members
    #[arg(long, value_parser = value_parser!(u32).range(1..), help_heading = "Groups")]
    pub group_members: Option<u32>,
    /// 0 commits as fast as the broker answers
    #[arg(
        long = "auto.commit.interval.ms",
        default_value = "5000",
        help_heading = "Groups"
    )]
    pub commit_interval_ms: u32,
    #[arg(long = "heartbeat.interval.ms", default_value = "3000", value_parser = value_parser!(u32).range(1..=15_000), help_heading = "Groups")]
    pub heartbeat_interval_ms: u32,
    /// If false, members only join, heartbeat and commit
    #[arg(long, value_name = "BOOL", default_value = "true", action = ArgAction::Set, help_heading = "Groups")]
    pub fetch: bool,
    /// Members leave after each run, so that the next one times their joining
    #[arg(long, value_name = "BOOL", default_value = "false", action = ArgAction::Set, help_heading = "Groups")]
    pub rejoin: bool,
}

impl Workload {
    pub fn is_idempotent(&self) -> bool {
        self.idempotence.unwrap_or(self.allows_idempotence())
    }

    fn allows_idempotence(&self) -> bool {
        self.acks == Acks::All && self.in_flight <= 5
    }

    pub fn is_transactional(&self) -> bool {
        self.producers > 0 && self.transaction_records.is_some()
    }

    /// Whether a run reads what is already stored, and produces nothing.
    pub fn reads_stored(&self) -> bool {
        self.backlog.is_some() || (self.producers == 0 && self.fetch)
    }

    /// Whether values end in their scheduled time, from which consumers take the latency.
    pub fn carries_times(&self) -> bool {
        let can_patch = self.batching == Batching::Real || self.codec == Codec::None;
        let has_room = *self.record_size.start() >= TIME_SIZE;
        self.consumers > 0 && self.fetch && !self.reads_stored() && can_patch && has_room
    }

    /// Whether it can run on the topic that `other` left behind.
    pub fn has_topic_of(&self, other: &Self) -> bool {
        let shape = |workload: &Self| (workload.partitions, workload.replication_factor);
        !self.reads_stored()
            && shape(self) == shape(other)
            && self.topic == other.topic
            && self.topic_config == other.topic_config
    }

    /// The mean size of a record's key and value.
    pub fn mean_record_size(&self) -> usize {
        let key = if self.keys == Keys::None { 0 } else { KEY_SIZE };
        key + self.record_size.start().midpoint(*self.record_size.end())
    }

    /// The size that a request of one record, or a prebuilt request, cannot exceed.
    fn fixed_request_size(&self) -> u128 {
        let record = (KEY_SIZE + self.record_size.end() + RECORD_OVERHEAD) as u128;
        let batch = HEADER_SIZE as u128 + record * u128::from(self.batch_records);
        batch * u128::from(self.request_batches)
    }

    /// Refuses a combination that cannot run, or in which an option would have no effect.
    pub fn check(&self) -> Result<()> {
        let prebuilt = self.batching == Batching::Prebuilt;
        let members = u64::from(self.group_members.unwrap_or(1));
        let clients = u64::from(self.producers) + u64::from(self.consumers) * members;
        let readers_and_writers = u64::from(self.producers) + u64::from(self.consumers);
        let conflicts = [
            (clients == 0, "set --producers or --consumers above 0"),
            (
                clients > 100_000
                    || readers_and_writers * u64::from(self.partitions) > CLIENT_PARTITIONS_MAX,
                "the limits are 100,000 clients, and 50 million clients times partitions",
            ),
            (
                self.idempotence == Some(true) && !self.allows_idempotence(),
                "--enable.idempotence needs --acks all and at most 5 requests in flight",
            ),
            (
                !prebuilt
                    && self
                        .batch_records
                        .max(self.request_batches)
                        .max(self.stripes)
                        > 1,
                "--batch-records, --request-batches and --stripes need --batching prebuilt",
            ),
            (
                self.is_transactional() && !self.is_idempotent(),
                "--transaction-records needs idempotence: --acks all and at most 5 requests in flight",
            ),
            (
                !self.is_transactional()
                    && (self.abort_percent > 0 || self.transaction_version.is_some()),
                "--abort-percent and --transaction.version need --transaction-records",
            ),
            (
                self.fixed_request_size() > self.max_request_size as u128,
                "a request of these records would exceed --max.request.size",
            ),
            (
                !(1.0..=1000.0).contains(&self.compressibility),
                "--compressibility must be from 1 to 1000",
            ),
            (
                self.topic.is_some() && !self.topic_config.is_empty(),
                "--topic-config applies to a created topic, not to an existing --topic",
            ),
            (
                self.backlog.is_some() && (self.producers == 0 || self.consumers == 0),
                "--backlog needs --producers to store it and --consumers to read it",
            ),
            (
                self.producers == 0 && self.fetch && self.topic.is_none(),
                "there is nothing to read: set --producers, or name an existing --topic",
            ),
            (
                (self.producers == 0 || self.backlog.is_some())
                    && (self.rate.is_some() || self.records.is_some()),
                "--rate and --records apply to producers, and this run only reads",
            ),
            (
                self.group_members.is_some() && self.consumers == 0,
                "--group-members needs --consumers, the number of groups",
            ),
            (
                self.group_members.is_none() && (!self.fetch || self.rejoin),
                "--fetch false and --rejoin true need --group-members",
            ),
            (
                self.fetch_min_bytes > self.fetch_max_bytes,
                "--fetch.min.bytes exceeds --fetch.max.bytes, so no fetch could be satisfied",
            ),
        ];
        match conflicts.into_iter().find(|(applies, _)| *applies) {
            Some((_, message)) => Err(Error::Settings(message.to_owned())),
            None => Ok(()),
        }
    }
}

fn parse_length(text: &str) -> Result<usize, String> {
    match parse_size(text).map_err(|error| error.to_string())? {
        size @ ..=SIZE_MAX => Ok(size as usize),
        _ => Err("the limit is 1GiB".to_owned()),
    }
}

fn parse_sizes(text: &str) -> Result<RangeInclusive<usize>, String> {
    let (least, most) = text.split_once("..").unwrap_or((text, text));
    let sizes = parse_length(least)?..=parse_length(most)?;
    if sizes.is_empty() {
        return Err("the smaller size comes first".to_owned());
    }
    Ok(sizes)
}

pub fn parse_pair(text: &str) -> Result<(String, String), String> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}

fn parse_codec(text: &str) -> Result<Codec, &'static str> {
    let codec = (Codec::ALL.into_iter()).find(|codec| codec.to_string() == text);
    codec.ok_or("expected none, gzip, snappy, lz4 or zstd")
}

fn parse_isolation(text: &str) -> Result<Isolation, &'static str> {
    match text {
        "read_uncommitted" => Ok(Isolation::ReadUncommitted),
        "read_committed" => Ok(Isolation::ReadCommitted),
        _ => Err("expected read_uncommitted or read_committed"),
    }
}

#[cfg(test)]
impl Workload {
    pub fn of(options: &str) -> Self {
        Self::parse_from(options.split_whitespace())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_of_sizes_rises_and_stays_within_the_limit() {
        assert_eq!(parse_sizes("100..4KiB"), Ok(100..=4096));
        for bad in ["", "..", "2..1", "1..2GiB"] {
            assert!(parse_sizes(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn idempotence_is_on_unless_another_setting_rules_it_out() {
        assert!(Workload::of("").is_idempotent());
        assert!(!Workload::of("--acks 1").is_idempotent());
        assert!(!Workload::of("--in-flight 6").is_idempotent());
    }

    #[test]
    fn a_conflict_is_refused_by_the_name_of_an_option() {
        for (options, named) in [
            ("--acks 1 --enable.idempotence true", "--acks all"),
            ("--record-size 2MiB", "--max.request.size"),
            ("--batch-records 5", "--batching prebuilt"),
            ("--producers 0", "--consumers"),
            ("--producers 0 --consumers 1", "--topic"),
            ("--transaction-records 2 --acks 1", "--acks all"),
            ("--abort-percent 5", "--transaction-records"),
            ("--backlog 1GB", "--consumers"),
            ("--compressibility NaN", "--compressibility"),
            ("--consumers 1 --fetch false", "--group-members"),
        ] {
            let message = Workload::of(options).check().unwrap_err().to_string();
            assert!(message.contains(named), "{options}: {message}");
        }
    }
}

//! How much disk a topic will take, the segment size that suits it, and the usual mistakes in
//! its settings. No I/O.
//!
//! Retention deletes whole segments, so a replica swings between what the limits keep and one
//! segment more. Traffic is taken to be steady, and spread evenly over the partitions.

use std::fmt;

use serde::Serialize;

use super::units::size;
use crate::config::{BrokerConfig, Overrides, TopicConfig};
use crate::model::{ErrorCode, Refusal};

const DAY_MS: f64 = 86_400_000.0;

/// The segment sizes that are suggested: from Kafka's smallest to its default.
const SEGMENT_CHOICES_MIB: [u64; 10] = [1, 2, 5, 10, 20, 50, 100, 200, 500, 1024];

/// A broker's setting that tutorials list among a topic's.
const DEDUPE_BUFFER: &str = "log.cleaner.dedupe.buffer.size";

#[derive(Clone, Copy, Debug)]
pub struct Traffic {
    pub messages_per_day: u64,
    /// As stored: after the producer's compression.
    pub message_size: u64,
}

/// A topic that someone thinks of creating.
#[derive(Clone, Debug)]
pub struct Proposal {
    pub traffic: Option<Traffic>,
    pub partitions: u32,
    pub replicas: u32,
    pub brokers: u32,
    /// What the topic would set, as CreateTopics takes it.
    pub settings: Overrides,
}

/// Sizes are in bytes. What does not follow from the proposal is `None`.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Plan {
    /// Written to the topic, before replication.
    pub bytes_per_day: Option<u64>,
    /// On a broker that has the most.
    pub replicas_per_broker: u64,
    pub disk_per_broker: Option<Disk>,
    pub segment_bytes: u64,
    /// How long one partition takes to write `segment_bytes`.
    pub segment_fill_ms: Option<u64>,
    pub suggested_segment_bytes: Option<u64>,
    pub warnings: Vec<Warning>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Disk {
    pub typical: u64,
    pub peak: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Warning {
    pub mistake: Mistake,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mistake {
    RetentionBytesIsPerReplica,
    SegmentAboveRetentionBytes,
    SegmentOutlastsRetention,
    DeleteRetentionWithoutCompaction,
    CompactionIsNotCompression,
    RetentionWithoutDeletion,
    NothingIsDeleted,
    BrokerSetting,
    MoreReplicasThanBrokers,
}

/// Settings that the proposal leaves out are inherited from `broker`. A value that a broker would
/// refuse is refused in the same words.
pub fn plan(proposal: &Proposal, broker: &BrokerConfig) -> Result<Plan, Refusal> {
    if [proposal.partitions, proposal.replicas, proposal.brokers].contains(&0) {
        let message = "partitions, replicas and brokers must each be at least 1";
        return Err(Refusal::new(ErrorCode::InvalidRequest, message));
    }
    let mut settings = proposal.settings.clone();
    settings.remove(DEDUPE_BUFFER);
    let per_day = |it: Traffic| it.messages_per_day.saturating_mul(it.message_size);
    let bytes_per_day = proposal.traffic.map(per_day).filter(|&bytes| bytes > 0);
    let replica = Replica {
        config: TopicConfig::resolve(broker, &settings)?,
        bytes_per_ms: bytes_per_day.map(|it| it as f64 / DAY_MS / f64::from(proposal.partitions)),
    };

    let copies = u64::from(proposal.replicas.min(proposal.brokers));
    let replicas_per_broker =
        (u64::from(proposal.partitions) * copies).div_ceil(proposal.brokers.into());
    let on_broker = |bytes: f64| (bytes * replicas_per_broker as f64).round() as u64;
    let until_next_check = replica.written_in(broker.log_retention_check_interval_ms as f64);
    let mut plan = Plan {
        bytes_per_day,
        replicas_per_broker,
        disk_per_broker: replica.retained().map(|retained| Disk {
            typical: on_broker(retained + replica.segment() / 2.0),
            peak: on_broker(retained + replica.segment() + until_next_check.unwrap_or_default()),
        }),
        segment_bytes: replica.config.segment_bytes,
        segment_fill_ms: replica.time_to_write(replica.config.segment_bytes as f64),
        suggested_segment_bytes: replica.retained().map(suggest_segment),
        warnings: Vec::new(),
    };
    plan.warnings = size_warnings(proposal, &replica, &plan);
    (plan.warnings).extend(setting_warnings(proposal, &replica.config));
    Ok(plan)
}

impl Plan {
    /// The figures in words, each after its label.
    pub fn figures(&self) -> Vec<(&'static str, String)> {
        let disk = self.disk_per_broker;
        let fill = |ms| format!("{} fills in {}", size(self.segment_bytes), span(ms));
        let replicas = self.replicas_per_broker.to_string();
        let suggestion = self.suggested_segment_bytes;
        let figures = [
            ("Written per day", self.bytes_per_day.map(size)),
            ("Replicas per broker", Some(replicas)),
            ("Typical disk per broker", disk.map(|it| size(it.typical))),
            ("Peak disk per broker", disk.map(|it| size(it.peak))),
            ("A segment", self.segment_fill_ms.map(fill)),
            ("Suggested segment.bytes", suggestion.map(size)),
        ];
        let known = |(label, figure): (_, Option<String>)| Some((label, figure?));
        figures.into_iter().filter_map(known).collect()
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

/// One replica of one partition.
struct Replica {
    config: TopicConfig,
    bytes_per_ms: Option<f64>,
}

impl Replica {
    fn written_in(&self, ms: f64) -> Option<f64> {
        Some(self.bytes_per_ms? * ms)
    }

    fn time_to_write(&self, bytes: f64) -> Option<u64> {
        Some((bytes / self.bytes_per_ms?).round() as u64)
    }

    /// The size at which a segment is closed, for being full or for being old.
    fn segment(&self) -> f64 {
        let full = self.config.segment_bytes as f64;
        (self.written_in(self.config.segment_ms as f64)).map_or(full, |old| old.min(full))
    }

    /// What the tighter of the two limits keeps.
    fn retained(&self) -> Option<f64> {
        let by_age = (self.config.retention_ms).and_then(|ms| self.written_in(ms as f64));
        let by_size = self.config.retention_bytes.map(|bytes| bytes as f64);
        let tighter = by_age.into_iter().chain(by_size).reduce(f64::min);
        tighter.filter(|_| self.config.cleanup_policy.delete)
    }
}

/// The round size nearest to half of what is retained, so that the peak is about half above it.
fn suggest_segment(retained: f64) -> u64 {
    let distance = |bytes: &u64| (*bytes as f64 * 2.0 / retained.max(1.0)).ln().abs();
    let choices = SEGMENT_CHOICES_MIB.into_iter().map(|mib| mib << 20);
    let nearest = choices.min_by(|one, other| distance(one).total_cmp(&distance(other)));
    nearest.expect("there are choices")
}

fn size_warnings(proposal: &Proposal, replica: &Replica, plan: &Plan) -> Vec<Warning> {
    let (config, mut warnings) = (&replica.config, Vec::new());
    let Some(suggested) = plan.suggested_segment_bytes else {
        return warnings;
    };
    let mut warn = |mistake, message| warnings.push(Warning { mistake, message });
    let (segment, count) = (size(config.segment_bytes), plan.replicas_per_broker);
    if let Some(limit) = config.retention_bytes {
        if proposal.partitions > 1 || proposal.replicas > 1 {
            let message = format!(
                "retention.bytes is per partition and per replica, not per topic: {count} × {} \
                 means at least {} on a broker once they are full, and each replica peaks up to a \
                 segment ({segment}) above it.",
                size(limit),
                size(limit.saturating_mul(count)),
            );
            warn(Mistake::RetentionBytesIsPerReplica, message);
        }
        if config.segment_bytes > limit {
            let message = format!(
                "segment.bytes ({segment}) is above retention.bytes ({}), which delays deletion: \
                 only whole segments are deleted. Use {}.",
                size(limit),
                size(suggested),
            );
            warn(Mistake::SegmentAboveRetentionBytes, message);
        }
    }
    if let Some(retention) = config.retention_ms.map(i64::cast_unsigned)
        && let Some(open) = replica.time_to_write(replica.segment())
        && open > retention
        && suggested < config.segment_bytes
    {
        let cure = match replica.time_to_write(suggested as f64) > Some(retention) {
            true => format!("segment.ms to {}", span(retention.div_ceil(2).max(1))),
            false => format!("segment.bytes to {}", size(suggested)),
        };
        let message = format!(
            "A segment stays open for {}, longer than retention.ms ({}), so records stay up to {}: \
             only whole segments are deleted. Set {cure}.",
            span(open),
            span(retention),
            span(open.saturating_add(retention)),
        );
        warn(Mistake::SegmentOutlastsRetention, message);
    }
    warnings
}

fn setting_warnings(proposal: &Proposal, config: &TopicConfig) -> Vec<Warning> {
    let (policy, sets) = (config.cleanup_policy, |name: &str| {
        proposal.settings.contains_key(name)
    });
    let has_limit = config.retention_ms.is_some() || config.retention_bytes.is_some();
    let candidates = [
        (
            sets("delete.retention.ms") && !policy.compact,
            Mistake::DeleteRetentionWithoutCompaction,
            "delete.retention.ms is not retention.ms: it is how long compaction keeps a \
             tombstone, and does nothing unless cleanup.policy has compact.",
        ),
        (
            policy.compact,
            Mistake::CompactionIsNotCompression,
            "compact is not compression: it discards each key's older values, and refuses records \
             without a key. What it leaves on disk depends on the number of keys. To compress, set \
             compression.type.",
        ),
        (
            !policy.delete && has_limit && (sets("retention.ms") || sets("retention.bytes")),
            Mistake::RetentionWithoutDeletion,
            "retention.ms and retention.bytes do nothing unless cleanup.policy has delete.",
        ),
        (
            !(policy.compact || (policy.delete && has_limit)),
            Mistake::NothingIsDeleted,
            "Nothing is ever deleted, so the topic grows until the disk is full.",
        ),
        (
            sets(DEDUPE_BUFFER),
            Mistake::BrokerSetting,
            "log.cleaner.dedupe.buffer.size is a broker's setting: a topic that sets it is refused \
             with INVALID_CONFIG.",
        ),
        (
            proposal.replicas > proposal.brokers,
            Mistake::MoreReplicasThanBrokers,
            "There are more replicas than brokers. Each needs a broker of its own, so the topic \
             would be refused.",
        ),
    ];
    let made = candidates.into_iter().filter(|(is_made, ..)| *is_made);
    let warning = |(_, mistake, message): (_, _, &str)| Warning {
        mistake,
        message: message.to_owned(),
    };
    made.map(warning).collect()
}

/// An estimate, in its largest unit.
fn span(ms: u64) -> String {
    let units = [("day", DAY_MS), ("hour", 3_600_000.0), ("minute", 60_000.0)];
    let fitting = units.into_iter().find(|(_, length)| ms as f64 >= *length);
    let (unit, length) = fitting.unwrap_or(("second", 1000.0));
    let count = (ms as f64 / length * 10.0).round() / 10.0;
    format!("{count} {unit}{}", if count == 1.0 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::Mistake::*;
    use super::*;

    const MIB: u64 = 1 << 20;
    const GIB: u64 = 1 << 30;
    const ONE_DAY: (&str, &str) = ("retention.ms", "86400000");

    fn proposal(settings: &[(&str, &str)]) -> Proposal {
        let owned = |&(name, value): &(&str, &str)| (name.to_owned(), value.to_owned());
        Proposal {
            traffic: None,
            partitions: 1,
            replicas: 1,
            brokers: 1,
            settings: settings.iter().map(owned).collect(),
        }
    }

    fn with_traffic(messages_per_day: u64, settings: &[(&str, &str)]) -> Proposal {
        let traffic = Some(Traffic {
            messages_per_day,
            message_size: 1000,
        });
        Proposal {
            traffic,
            ..proposal(settings)
        }
    }

    fn planned(proposal: &Proposal) -> Plan {
        plan(proposal, &BrokerConfig::default()).unwrap()
    }

    fn mistakes(proposal: &Proposal) -> Vec<Mistake> {
        Vec::from_iter(planned(proposal).warnings.iter().map(|it| it.mistake))
    }

    #[test]
    fn a_days_retention_of_200_mb_a_day_wants_segments_of_100_mb() {
        let proposal = with_traffic(200_000, &[ONE_DAY]);
        let plan = planned(&proposal);
        assert_eq!(plan.suggested_segment_bytes, Some(100 * MIB));
        assert_eq!(span(plan.segment_fill_ms.unwrap()), "5.4 days");
        assert_eq!(plan.disk_per_broker.unwrap().typical, 200_000_000 + GIB / 2);
        assert_eq!(mistakes(&proposal), [SegmentOutlastsRetention]);

        let followed = with_traffic(200_000, &[ONE_DAY, ("segment.bytes", "104857600")]);
        let peak = planned(&followed).disk_per_broker.unwrap().peak;
        let five_minutes = 200_000_000 / 288;
        assert_eq!(peak, 200_000_000 + 100 * MIB + five_minutes);
        assert_eq!(mistakes(&followed), []);
    }

    #[test]
    fn retention_bytes_counts_for_each_replica_of_each_partition() {
        let proposal = Proposal {
            partitions: 3,
            replicas: 3,
            brokers: 3,
            ..proposal(&[("retention.bytes", "1073741824")])
        };
        let plan = planned(&proposal);
        let (typical, peak) = (9 * GIB / 2, 6 * GIB);
        assert_eq!(plan.disk_per_broker, Some(Disk { typical, peak }));
        assert_eq!(mistakes(&proposal), [RetentionBytesIsPerReplica]);
        assert!(plan.warnings[0].message.contains("at least 3.0 GiB"));
    }

    #[test]
    fn the_fullest_broker_is_the_one_that_counts() {
        let proposal = Proposal {
            partitions: 5,
            replicas: 2,
            brokers: 3,
            ..proposal(&[])
        };
        assert_eq!(planned(&proposal).replicas_per_broker, 4);
    }

    #[test]
    fn a_trickle_is_told_to_close_its_segments_by_age() {
        let plan = planned(&with_traffic(10, &[ONE_DAY]));
        assert!(plan.disk_per_broker.unwrap().peak < 81_000);
        assert!(plan.warnings[0].message.contains("segment.ms to 12 hours"));
    }

    #[test]
    fn each_mistake_in_the_settings_gets_its_warning() {
        let compact = ("cleanup.policy", "compact");
        let tombstones = ("delete.retention.ms", "1000");
        let cases: [(&[_], &[_]); 7] = [
            (&[], &[]),
            (
                &[("retention.bytes", "1000")],
                &[SegmentAboveRetentionBytes],
            ),
            (&[tombstones], &[DeleteRetentionWithoutCompaction]),
            (&[compact, tombstones], &[CompactionIsNotCompression]),
            (
                &[compact, ONE_DAY],
                &[CompactionIsNotCompression, RetentionWithoutDeletion],
            ),
            (&[("retention.ms", "-1")], &[NothingIsDeleted]),
            (&[(DEDUPE_BUFFER, "134217728")], &[BrokerSetting]),
        ];
        for (settings, expected) in cases {
            assert_eq!(mistakes(&proposal(settings)), expected, "{settings:?}");
        }
        let crowded = Proposal {
            replicas: 2,
            ..proposal(&[])
        };
        assert_eq!(mistakes(&crowded), [MoreReplicasThanBrokers]);
    }

    #[test]
    fn a_compacted_topic_has_no_estimate_of_its_disk() {
        let plan = planned(&with_traffic(1000, &[("cleanup.policy", "compact")]));
        assert_eq!(plan.disk_per_broker, None);
    }

    #[test]
    fn what_a_broker_would_refuse_is_refused() {
        let tiny = proposal(&[("segment.bytes", "1000")]);
        let refusal = plan(&tiny, &BrokerConfig::default()).unwrap_err();
        assert_eq!(refusal.code, ErrorCode::InvalidConfig);
        let empty = Proposal {
            brokers: 0,
            ..proposal(&[])
        };
        assert!(plan(&empty, &BrokerConfig::default()).is_err());
    }

    #[test]
    fn the_largest_inputs_saturate() {
        let proposal = Proposal {
            partitions: u32::MAX,
            replicas: u32::MAX,
            ..with_traffic(u64::MAX, &[("retention.ms", "9223372036854775807")])
        };
        assert_eq!(planned(&proposal).disk_per_broker.unwrap().peak, u64::MAX);
    }
}

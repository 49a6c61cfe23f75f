//! What a topic may set, and the broker settings that stand in when it does not.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use super::layers::{Description, Resource, Source};
use super::setting::{Field, Setting, items};
use super::table::{Table, invalid_config};
use super::{BrokerConfig, Overrides};
use crate::model::{NodeId, Refusal};
use crate::record::{Codec, Compression, EXPANDED_SIZE_MAX, Rules, TimestampType};

settings! {
    /// The settings that apply to one topic.
    #[derive(Clone, Debug, PartialEq)]
    pub struct TopicConfig {
        /// Fewest in-sync replicas with which an `acks=all` write is accepted, and with which
        /// new records become visible. As in Kafka, no more than all replicas are needed.
        "min.insync.replicas": Int = 1, at_least(1), inherits("min.insync.replicas")
            => min_insync_replicas: usize;

        /// Whether a replica that lacks acknowledged records may lead when no other can.
        "unclean.leader.election.enable": Boolean = false,
            inherits("unclean.leader.election.enable")
            => unclean_leader_election_enable: bool;

        /// Replicas that, as leaders, send to followers that are not in sync at no more than
        /// `leader.replication.throttled.rate`.
        "leader.replication.throttled.replicas": List = "", matching(is_replica, THROTTLED_REPLICAS)
            => leader_replication_throttled_replicas: ThrottledReplicas;

        /// Replicas that, while not in sync, fetch at no more than
        /// `follower.replication.throttled.rate`.
        "follower.replication.throttled.replicas": List = "",
            matching(is_replica, THROTTLED_REPLICAS)
            => follower_replication_throttled_replicas: ThrottledReplicas;

        /// Size at which the active segment is closed and a new one begun.
        "segment.bytes": Int = 1_073_741_824, at_least(1_048_576), inherits("log.segment.bytes")
            => segment_bytes: u64;

        /// Age at which the active segment is closed, even if it is not full.
        "segment.ms": Long = 604_800_000, at_least(1), inherits("log.roll.ms")
            => segment_ms: i64;

        /// Bytes of batches between two entries of a segment's indexes.
        "index.interval.bytes": Int = 4096, at_least(0), inherits("log.index.interval.bytes")
            => index_interval_bytes: u64;

        /// Whether old records are deleted by age and size, compacted to the last value of
        /// each key, or both. An empty list keeps everything.
        "cleanup.policy": List = "delete", one_of(&["compact", "delete"]),
            inherits("log.cleanup.policy")
            => cleanup_policy: CleanupPolicy;

        /// Age of its newest record at which a segment is deleted; -1 for never.
        "retention.ms": Long = 604_800_000, at_least(-1), inherits("log.retention.ms")
            => retention_ms: Option<i64>;

        /// Size of one partition above which its oldest segments are deleted; -1 for no limit.
        "retention.bytes": Long = -1, inherits("log.retention.bytes")
            => retention_bytes: Option<u64>;

        /// Time for which compaction keeps a tombstone, so that readers can see the deletion.
        "delete.retention.ms": Long = 86_400_000, at_least(0),
            inherits("log.cleaner.delete.retention.ms")
            => delete_retention_ms: i64;

        /// Share of a partition that must be uncompacted before it is compacted again.
        "min.cleanable.dirty.ratio": Double = 0.5, between(0, 1),
            inherits("log.cleaner.min.cleanable.ratio")
            => min_cleanable_dirty_ratio: f64;

        /// Age below which a record is never compacted away.
        "min.compaction.lag.ms": Long = 0, at_least(0),
            inherits("log.cleaner.min.compaction.lag.ms")
            => min_compaction_lag_ms: i64;

        /// Age at which a record is due for compaction, whatever the dirty ratio.
        "max.compaction.lag.ms": Long = 9_223_372_036_854_775_807, at_least(1),
            inherits("log.cleaner.max.compaction.lag.ms")
            => max_compaction_lag_ms: i64;

        /// Codec in which batches are stored; `producer` keeps the one they came in.
        "compression.type": String = "producer",
            one_of(&["uncompressed", "zstd", "lz4", "snappy", "gzip", "producer"]),
            inherits("compression.type")
            => compression_type: Option<Codec>;

        /// Level at which the broker compresses with gzip.
        "compression.gzip.level": Int = -1, between(-1, 9),
            matching(|level| level != "0", "a whole number from 1 to 9, or -1 for gzip's default"),
            inherits("compression.gzip.level")
            => compression_gzip_level: i32;

        /// Level at which the broker compresses with zstd.
        "compression.zstd.level": Int = 3, between(-131_072, 22), inherits("compression.zstd.level")
            => compression_zstd_level: i32;

        /// Largest batch that is accepted, as compressed.
        "max.message.bytes": Int = 1_048_588, at_least(0), inherits("message.max.bytes")
            => max_message_bytes: usize;

        /// Largest record that is accepted in a compressed batch, once decompressed.
        "max.decompressed.message.bytes": Int = 2_147_483_639, between(1, 2_147_483_639),
            inherits("max.decompressed.message.bytes")
            => max_decompressed_message_bytes: usize;

        /// Whether records keep the producer's timestamp or get the broker's.
        "message.timestamp.type": String = "CreateTime", one_of(&["CreateTime", "LogAppendTime"]),
            inherits("log.message.timestamp.type")
            => message_timestamp_type: TimestampType;

        /// How far a producer's timestamp may lie behind the broker's clock.
        "message.timestamp.before.max.ms": Long = 9_223_372_036_854_775_807, at_least(0),
            inherits("log.message.timestamp.before.max.ms")
            => message_timestamp_before_max_ms: i64;

        /// How far a producer's timestamp may lie ahead of the broker's clock.
        "message.timestamp.after.max.ms": Long = 3_600_000, at_least(0),
            inherits("log.message.timestamp.after.max.ms")
            => message_timestamp_after_max_ms: i64;
    }
}

const THROTTLED_REPLICAS: &str = "* or a list of partition:broker";

const INERT: &[Setting] = inert_rows! {
    Silent "Every append is synced before it is acknowledged, unless `corelog.sync` is off." {
        "flush.messages": Long = 9_223_372_036_854_775_807, at_least(1),
            inherits("log.flush.interval.messages");
        "flush.ms": Long = 9_223_372_036_854_775_807, at_least(0),
            inherits("log.flush.interval.ms");
    }
    Silent "Segments and indexes take space as they grow." {
        "preallocate": Boolean = false, inherits("log.preallocate");
        "segment.index.bytes": Int = 10_485_760, at_least(4), inherits("log.index.size.max.bytes");
    }
    Silent "Segments are closed without jitter." {
        "segment.jitter.ms": Long = 0, at_least(0), inherits("log.roll.jitter.ms");
    }
    Noticed "A deleted segment's space is freed at once, in paced steps." {
        "file.delete.delay.ms": Long = 60_000, at_least(0), inherits("log.segment.delete.delay.ms");
    }
    Noticed "The broker's lz4 has one level." {
        "compression.lz4.level": Int = 9, between(1, 17), inherits("compression.lz4.level");
    }
    Silent "They apply only to tiered storage, which cannot be turned on." {
        "local.retention.bytes": Long = -2, at_least(-2), inherits("log.local.retention.bytes");
        "local.retention.ms": Long = -2, at_least(-2), inherits("log.local.retention.ms");
        "remote.copy.lag.bytes": Long = -1, at_least(-1), inherits("log.remote.copy.lag.bytes");
        "remote.copy.lag.ms": Long = 0, at_least(-1), inherits("log.remote.copy.lag.ms");
        "remote.log.copy.disable": Boolean = false;
        "remote.log.delete.on.disable": Boolean = false;
    }
    Silent "Share groups are not supported." {
        "errors.deadletterqueue.group.enable": Boolean = false;
    }
    Refused "Tiered storage is not supported." {
        "remote.storage.enable": Boolean = false;
    }
    Refused "It is for Kafka's own tests; use `segment.bytes`." {
        "internal.segment.bytes": Int, hidden;
    }
};

/// Kafka's tools print settings in the order of a hash table and, within one of its buckets,
/// in the order received. The rows that work are so ordered that they print as from Kafka.
pub static TOPIC: LazyLock<Table> =
    LazyLock::new(|| Table::new("topic", [INERT, TopicConfig::ROWS].concat()));

/// What happens to a topic's old records. With neither, they are kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CleanupPolicy {
    pub compact: bool,
    pub delete: bool,
}

/// The replicas of a topic to which a replication throttle applies.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ThrottledReplicas {
    all: bool,
    /// Partition indexes with brokers.
    listed: BTreeSet<(i32, NodeId)>,
}

impl ThrottledReplicas {
    pub fn contains(&self, index: i32, broker: NodeId) -> bool {
        self.all || self.listed.contains(&(index, broker))
    }
}

impl TopicConfig {
    /// The settings of a topic whose overrides a client proposes.
    pub fn resolve(broker: &BrokerConfig, overrides: &Overrides) -> Result<Self, Refusal> {
        for (name, text) in overrides {
            TOPIC.check(name, text)?;
        }
        let config = Self::stored(broker, overrides);
        if config.min_compaction_lag_ms > config.max_compaction_lag_ms {
            return Err(invalid_config(format!(
                "min.compaction.lag.ms ({}) must not be above max.compaction.lag.ms ({})",
                config.min_compaction_lag_ms, config.max_compaction_lag_ms
            )));
        }
        if !broker.sync {
            refuse_flushing(&resource(broker, overrides))?;
        }
        Ok(config)
    }

    /// The settings of a topic that exists. This cannot fail, so that no change to the
    /// broker's settings takes a topic away.
    pub fn stored(broker: &BrokerConfig, overrides: &Overrides) -> Self {
        let resource = resource(broker, overrides);
        Self::read(|name| resource.value(name))
    }

    /// Describes every setting of a topic with these overrides.
    pub fn describe(broker: &BrokerConfig, overrides: &Overrides) -> Vec<Description> {
        resource(broker, overrides).describe()
    }

    /// What the topic demands of the batches that producers send.
    pub fn rules(&self) -> Rules {
        let compression = |codec| Compression {
            codec,
            level: match codec {
                Codec::Zstd => self.compression_zstd_level,
                _ => self.compression_gzip_level,
            },
        };
        Rules {
            max_batch_size: self.max_message_bytes,
            max_decompressed: self.max_decompressed_message_bytes,
            max_expanded: EXPANDED_SIZE_MAX,
            timestamp_type: self.message_timestamp_type,
            before_max_ms: self.message_timestamp_before_max_ms,
            after_max_ms: self.message_timestamp_after_max_ms,
            keys_required: self.cleanup_policy.compact,
            codec: self.compression_type.map(compression),
        }
    }
}

pub fn resource<'a>(broker: &'a BrokerConfig, overrides: &'a Overrides) -> Resource<'a> {
    Resource {
        table: &TOPIC,
        source: Source::Topic,
        overrides,
        broker: &broker.layers,
    }
}

/// Whoever asks for flushes counts on them, and a broker that does not sync makes none.
fn refuse_flushing(topic: &Resource) -> Result<(), Refusal> {
    for name in ["flush.messages", "flush.ms"] {
        let setting = &TOPIC[name];
        if topic.value(name).as_deref() != setting.default {
            return Err(invalid_config(format!(
                "{name} ({} on the broker) asks for flushes, which corelog.sync=false turns off",
                setting.broker_name.unwrap_or_default()
            )));
        }
    }
    Ok(())
}

fn is_replica(item: &str) -> bool {
    item == "*" || replica(item).is_some()
}

fn replica(item: &str) -> Option<(i32, NodeId)> {
    let number = |text: &str| text.parse().ok().filter(|number| *number >= 0);
    let (index, broker) = item.split_once(':')?;
    Some((number(index)?, NodeId(number(broker)?)))
}

impl Field for ThrottledReplicas {
    fn from_canonical(text: &str) -> Self {
        Self {
            all: items(text).any(|item| item == "*"),
            listed: items(text).filter_map(replica).collect(),
        }
    }
}

impl Field for CleanupPolicy {
    fn from_canonical(text: &str) -> Self {
        Self {
            compact: items(text).any(|item| item == "compact"),
            delete: items(text).any(|item| item == "delete"),
        }
    }
}

impl Field for Option<Codec> {
    fn from_canonical(text: &str) -> Self {
        match text {
            "uncompressed" => Some(Codec::None),
            _ => Codec::ALL
                .into_iter()
                .find(|codec| codec.to_string() == text),
        }
    }
}

impl Field for TimestampType {
    fn from_canonical(text: &str) -> Self {
        match text {
            "LogAppendTime" => Self::LogAppendTime,
            _ => Self::CreateTime,
        }
    }
}

//! What a group may set, within the bounds that the broker's settings draw.

use std::sync::LazyLock;

use super::layers::{Description, Resource, Source};
use super::setting::Setting;
use super::table::{Table, invalid_config};
use super::{BrokerConfig, Overrides};
use crate::model::Refusal;

settings! {
    /// The settings that apply to one group of the consumer protocol.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct GroupConfig {
        /// Silence after which a member is removed.
        "consumer.session.timeout.ms": Int = 45_000, at_least(1),
            inherits("group.consumer.session.timeout.ms")
            => consumer_session_timeout_ms: i32;

        /// Time that members are told to leave between heartbeats.
        "consumer.heartbeat.interval.ms": Int = 5000, at_least(1),
            inherits("group.consumer.heartbeat.interval.ms")
            => consumer_heartbeat_interval_ms: i32;

        /// Shortest time between two assignments.
        "consumer.assignment.interval.ms": Int = 1000, at_least(0),
            inherits("group.consumer.assignment.interval.ms")
            => consumer_assignment_interval_ms: i32;
    }
}

const INERT: &[Setting] = inert_rows! {
    Silent "Assignments are worked out on the group's shard." {
        "consumer.assignor.offload.enable": Boolean = true, hidden;
    }
    Silent "Share groups are not supported." {
        "errors.deadletterqueue.copy.record.enable": Boolean = false;
        "errors.deadletterqueue.topic.name": String = "";
        "share.assignment.interval.ms": Int = 1000, inherits("group.share.assignment.interval.ms");
        "share.assignor.offload.enable": Boolean = true, hidden;
        "share.auto.offset.reset": String = "latest";
        "share.delivery.count.limit": Int = 5, inherits("group.share.delivery.count.limit");
        "share.heartbeat.interval.ms": Int = 5000, inherits("group.share.heartbeat.interval.ms");
        "share.isolation.level": String = "read_uncommitted";
        "share.partition.max.record.locks": Int = 2000,
            inherits("group.share.partition.max.record.locks");
        "share.record.lock.duration.ms": Int = 30_000,
            inherits("group.share.record.lock.duration.ms");
        "share.renew.acknowledge.enable": Boolean = true;
        "share.session.timeout.ms": Int = 45_000, inherits("group.share.session.timeout.ms");
    }
    Silent "The streams group protocol is not supported." {
        "streams.acceptable.recovery.lag": Long = 10_000, hidden;
        "streams.assignment.interval.ms": Int = 1000,
            inherits("group.streams.assignment.interval.ms");
        "streams.assignor.name": String = "sticky", inherits("group.streams.assignors");
        "streams.assignor.offload.enable": Boolean = true, hidden;
        "streams.heartbeat.interval.ms": Int = 5000, inherits("group.streams.heartbeat.interval.ms");
        "streams.initial.rebalance.delay.ms": Int = 3000,
            inherits("group.streams.initial.rebalance.delay.ms");
        "streams.num.standby.replicas": Int = 0, inherits("group.streams.num.standby.replicas");
        "streams.num.warmup.replicas": Int = 2, hidden;
        "streams.rack.aware.assignment.tags": List = "",
            inherits("group.streams.rack.aware.assignment.tags");
        "streams.session.timeout.ms": Int = 45_000, inherits("group.streams.session.timeout.ms");
        "streams.task.offset.interval.ms": Int = 60_000, hidden;
    }
};

pub static GROUP: LazyLock<Table> =
    LazyLock::new(|| Table::new("group", [GroupConfig::ROWS, INERT].concat()));

impl GroupConfig {
    /// The settings of a group whose overrides a client proposes.
    pub fn resolve(broker: &BrokerConfig, overrides: &Overrides) -> Result<Self, Refusal> {
        for (name, text) in overrides {
            GROUP.check(name, text)?;
        }
        let config = Self::stored(broker, overrides);
        let (session, heartbeat) = (
            config.consumer_session_timeout_ms,
            config.consumer_heartbeat_interval_ms,
        );
        check_bounds(
            "session.timeout.ms",
            session,
            broker.group_consumer_min_session_timeout_ms,
            broker.group_consumer_max_session_timeout_ms,
        )?;
        check_bounds(
            "heartbeat.interval.ms",
            heartbeat,
            broker.group_consumer_min_heartbeat_interval_ms,
            broker.group_consumer_max_heartbeat_interval_ms,
        )?;
        check_bounds(
            "assignment.interval.ms",
            config.consumer_assignment_interval_ms,
            broker.group_consumer_min_assignment_interval_ms,
            broker.group_consumer_max_assignment_interval_ms,
        )?;
        if heartbeat >= session {
            return Err(invalid_config(format!(
                "consumer.heartbeat.interval.ms ({heartbeat}) must be below \
                 consumer.session.timeout.ms ({session})"
            )));
        }
        Ok(config)
    }

    /// The settings of a group whose overrides were accepted earlier.
    pub fn stored(broker: &BrokerConfig, overrides: &Overrides) -> Self {
        let resource = resource(broker, overrides);
        Self::read(|name| resource.value(name))
    }

    /// Describes every setting of a group with these overrides.
    pub fn describe(broker: &BrokerConfig, overrides: &Overrides) -> Vec<Description> {
        resource(broker, overrides).describe()
    }
}

pub fn resource<'a>(broker: &'a BrokerConfig, overrides: &'a Overrides) -> Resource<'a> {
    Resource {
        table: &GROUP,
        source: Source::Group,
        overrides,
        broker: &broker.layers,
    }
}

fn check_bounds(quantity: &str, value: i32, minimum: i32, maximum: i32) -> Result<(), Refusal> {
    if (minimum..=maximum).contains(&value) {
        return Ok(());
    }
    Err(invalid_config(format!(
        "consumer.{quantity} ({value}) must be from {minimum} to {maximum}, which are the \
         broker's group.consumer.min.{quantity} and group.consumer.max.{quantity}"
    )))
}

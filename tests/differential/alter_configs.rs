//! AlterConfigs and IncrementalAlterConfigs: what is accepted, and what it changes.
//!
//! The Kafka is shared, so changes to brokers are only validated, but for one idle setting.

use crate::Peer;
use crate::fixture::configs::{APPEND, BROKER, DELETE, GROUP, Resource, SET, SUBTRACT, TOPIC};
use crate::fixture::wait_until;
use crate::peer::Difference;

/// A live broker setting that no other case depends on.
pub const SCRATCH_BROKER_KEY: &str = "remote.fetch.max.wait.ms";

cases! {
    AlterConfigs {
        a_replacement_drops_the_other_overrides: ..,
        a_bad_replacement_is_refused: ..,
        a_bad_resource_is_refused: ..,
    }
    IncrementalAlterConfigs {
        values_of_topics_are_checked: ..,
        a_value_out_of_range_is_explained_in_the_same_words: ..,
        values_of_brokers_are_checked: ..,
        values_of_groups_are_checked: ..,
        lists_are_appended_to_and_subtracted_from: ..,
        a_brokers_own_setting_overrules_that_of_all: ..,
        a_bad_resource_is_refused: ..,
        a_resource_named_twice_is_refused: ..,
        what_would_be_without_effect_is_refused: ..,
    }
}

fn topic(peer: &mut Peer, settings: &[&str]) -> Resource {
    Resource::new(TOPIC, &peer.topic("topic", 1, settings).name)
}

fn validate(peer: &mut Peer, resource: &Resource, operation: i8, settings: &[&str]) {
    let answer = peer.call(&resource.edit(operation, settings).with_validate_only(true));
    peer.note(&(settings, answer));
}

/// Compares all of a topic's settings, once Kafka has caught up with the changes so far.
fn compare_settings(peer: &mut Peer, topic: &Resource) {
    let unique = format!("file.delete.delay.ms={}", fastrand::u32(1_000_000_000..));
    peer.alias(unique.split_once('=').unwrap().1, "<unique>");
    peer.set_config(topic, &unique);
    peer.unordered("configs");
    peer.ask(&topic.describe(&[]));
}

fn a_replacement_drops_the_other_overrides(peer: &mut Peer) {
    let topic = topic(peer, &["retention.ms=5000", "cleanup.policy=compact"]);
    peer.ask(&topic.replace(&["flush.ms=5"]).with_validate_only(true));
    compare_settings(peer, &topic);
    peer.ask(&topic.replace(&["segment.ms=5000", "retention.ms=6000"]));
    compare_settings(peer, &topic);
    peer.ask(&topic.replace(&[]));
    compare_settings(peer, &topic);
}

fn a_bad_replacement_is_refused(peer: &mut Peer) {
    let topic = topic(peer, &["retention.ms=5000"]);
    for bad in [
        "flush.ms",
        "segment.ms=5",
        "no.such.key=1",
        "segment.bytes=5",
    ] {
        peer.ask(&topic.replace(&["segment.ms=5", bad]));
    }
    compare_settings(peer, &topic);
    for setting in [
        "log.roll.ms=5000",
        "log.roll.ms=0",
        "log.roll.hours=1",
        "min.insync.replicas=1",
    ] {
        peer.ask(
            &Resource::new(BROKER, "0")
                .replace(&[setting])
                .with_validate_only(true),
        );
    }
}

fn a_bad_resource_is_refused(peer: &mut Peer) {
    let missing = peer.name("missing");
    for (kind, name, settings) in [
        (TOPIC, missing.as_str(), &[][..]),
        (TOPIC, &missing, &["segment.ms=soon"]),
        (TOPIC, "", &[]),
        (TOPIC, "two words", &[]),
        (BROKER, "7", &[]),
        (BROKER, "seven", &[]),
        (GROUP, "", &[]),
        (0, "name", &[]),
        (99, "name", &[]),
    ] {
        let resource = Resource::new(kind, name);
        peer.ask(&resource.replace(settings));
        peer.ask(&resource.edit(SET, settings));
    }
}

fn values_of_topics_are_checked(peer: &mut Peer) {
    let topic = topic(peer, &["max.compaction.lag.ms=100"]);
    for setting in [
        "segment.bytes=1048575",
        "segment.bytes=1048576",
        "segment.bytes=2147483648",
        "segment.bytes=",
        "segment.ms=1.5",
        "retention.ms=-1",
        "retention.ms=-2",
        "retention.ms",
        "retention.bytes=-7",
        "cleanup.policy=",
        "cleanup.policy=compact,",
        "cleanup.policy=Compact",
        "compression.type=GZIP",
        "compression.type=uncompressed",
        "compression.gzip.level=0",
        "compression.lz4.level=18",
        "compression.zstd.level=-131072",
        "min.cleanable.dirty.ratio=1.01",
        "min.compaction.lag.ms=100",
        "min.compaction.lag.ms=101",
        "min.insync.replicas=5",
        "preallocate=yes",
        "remote.storage.enable=false",
        "remote.storage.enable=true",
        "leader.replication.throttled.replicas=0:1,1:1",
        "leader.replication.throttled.replicas=*",
        "leader.replication.throttled.replicas=0",
        "log.cleaner.dedupe.buffer.size=1000000",
    ] {
        validate(peer, &topic, SET, &[setting]);
    }
    validate(peer, &topic, SET, &["segment.ms=5", "segment.ms=5"]);
    validate(peer, &topic, DELETE, &["no.such.key", "segment.ms=5"]);
    for operation in [APPEND, SUBTRACT] {
        for setting in [
            "segment.ms=1",
            "no.such.key=1",
            "cleanup.policy",
            "cleanup.policy=other",
        ] {
            validate(peer, &topic, operation, &[setting]);
        }
    }
    compare_settings(peer, &topic);
}

fn a_value_out_of_range_is_explained_in_the_same_words(peer: &mut Peer) {
    let topic = topic(peer, &[]);
    peer.compare_messages();
    for setting in [
        "segment.bytes=1000",
        "retention.ms=-2",
        "compression.zstd.level=23",
        "min.cleanable.dirty.ratio=1.5",
        "cleanup.policy=shred",
        "compression.type=brotli",
        "no.such.key=1",
    ] {
        validate(peer, &topic, SET, &[setting]);
    }
    for setting in ["log.segment.bytes=1000", "num.partitions=3"] {
        validate(peer, &Resource::new(BROKER, "0"), SET, &[setting]);
    }
}

fn values_of_brokers_are_checked(peer: &mut Peer) {
    for name in ["0", ""] {
        for (operation, setting) in [
            (SET, "log.segment.bytes=5"),
            (SET, "log.segment.bytes=many"),
            (SET, "log.retention.ms=0"),
            (SET, "log.retention.ms=-1"),
            (SET, "log.retention.hours=3"),
            (SET, "log.cleanup.policy=other"),
            (SET, "num.partitions=3"),
            (SET, "num.io.threads=9"),
            (SET, "min.insync.replicas=2"),
            (SET, "min.insync.replicas=0"),
            (SET, "listeners=PLAINTEXT://:1"),
            (SET, "leader.replication.throttled.rate=5"),
            (SET, "group.consumer.assignment.interval.ms=99999"),
            (DELETE, "min.insync.replicas"),
            (DELETE, "num.partitions"),
            (APPEND, "log.roll.ms=1"),
            (APPEND, "no.such.key=1"),
            (APPEND, "log.cleanup.policy=compact"),
            (9, "log.roll.ms=1"),
        ] {
            validate(peer, &Resource::new(BROKER, name), operation, &[setting]);
        }
    }
}

fn values_of_groups_are_checked(peer: &mut Peer) {
    let group = Resource::new(GROUP, &peer.name("group"));
    for setting in [
        "consumer.session.timeout.ms=44999",
        "consumer.session.timeout.ms=60000",
        "consumer.session.timeout.ms=long",
        "consumer.heartbeat.interval.ms=15001",
        "consumer.assignment.interval.ms=0",
        "consumer.assignment.interval.ms=15001",
        "no.such.key=1",
    ] {
        validate(peer, &group, SET, &[setting]);
    }
}

fn lists_are_appended_to_and_subtracted_from(peer: &mut Peer) {
    let topic = topic(peer, &["retention.ms=5000"]);
    for (operation, setting) in [
        (APPEND, "cleanup.policy=compact"),
        (APPEND, "cleanup.policy=compact,delete"),
        (SUBTRACT, "cleanup.policy=delete"),
        (SUBTRACT, "cleanup.policy=compact"),
        (DELETE, "cleanup.policy"),
        (SUBTRACT, "cleanup.policy=compact"),
    ] {
        peer.ask(&topic.edit(operation, &[setting]));
        compare_settings(peer, &topic);
    }
}

fn a_brokers_own_setting_overrules_that_of_all(peer: &mut Peer) {
    let [this, every] = ["0", ""].map(|name| Resource::new(BROKER, name));
    peer.set_config(&every, &format!("{SCRATCH_BROKER_KEY}=600"));
    peer.set_config(&this, &format!("{SCRATCH_BROKER_KEY}=700"));
    for resource in [&this, &every] {
        peer.ask(&resource.describe(&[SCRATCH_BROKER_KEY]));
    }
    for resource in [&this, &every] {
        peer.ask(&resource.edit(DELETE, &[SCRATCH_BROKER_KEY]));
    }
    wait_until("the default is back", || {
        peer.config(&this, SCRATCH_BROKER_KEY).synonyms.len() == 1
    });
}

fn a_resource_named_twice_is_refused(peer: &mut Peer) {
    let topic = topic(peer, &[]);
    let mut request = topic.edit(SET, &["segment.ms=5000"]);
    request
        .resources
        .extend(topic.edit(SET, &["flush.ms=5000"]).resources);
    peer.ask(&request);
    compare_settings(peer, &topic);
}

fn what_would_be_without_effect_is_refused(peer: &mut Peer) {
    let (topic, broker) = (topic(peer, &[]), Resource::new(BROKER, "0"));
    for (resource, operation, setting, documented_as, kafka, corelog) in [
        (
            &broker,
            SET,
            "no.such.key=1",
            "An unknown or unsupported dynamic",
            0,
            42,
        ),
        (
            &broker,
            SET,
            "max.connection.creation.rate=9000",
            "An unknown or unsupported dynamic",
            0,
            42,
        ),
        (
            &topic,
            SET,
            "internal.segment.bytes=100",
            "`internal.segment.bytes`",
            0,
            40,
        ),
        (&topic, SET, "min.cleanable.dirty.ratio=NaN", "`NaN`", 0, 40),
        (&topic, 9, "segment.ms=1", "An unknown operation", -1, 42),
    ] {
        let answer = peer.call(
            &resource
                .edit(operation, &[setting])
                .with_validate_only(true),
        );
        let difference = Difference {
            documented_as,
            kafka,
            corelog,
        };
        peer.differs(answer.responses[0].error_code, difference);
    }
}

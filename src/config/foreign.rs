//! Keys that are not Kafka 4.4's but turn up in its users' files and containers: those of
//! older releases, of vendors, of images' start scripts, of the JVM and of Kubernetes.
//!
//! Variables are matched after translation, so `KAFKA_HEAP_OPTS` is `heap.opts` here.

use super::broker::BROKER;
use super::inert::{OTHER_SASL, OTHER_TLS};
use super::setting::Effect::{self, Noticed, Refused, Silent};

/// Keys that share a fate. In a pattern, `*` stands for any text.
pub struct Family {
    pub effect: Effect,
    pub reason: &'static str,
    pub patterns: &'static [&'static str],
}

/// The first family with a matching pattern decides.
pub const FAMILIES: &[Family] = &[
    Family {
        effect: Silent,
        reason: "Kubernetes sets them for every service whose name begins with `kafka`.",
        patterns: &[
            "*service.host",
            "*service.port*",
            "*port.*.tcp*",
            "*port.*.udp*",
        ],
    },
    Family {
        effect: Silent,
        reason: "They are for the JVM or for an image's own housekeeping.",
        patterns: &[
            "opts",
            "*.opts",
            "jmx.*",
            "*log4j*",
            "debug",
            "version",
            "home",
            "enable.kraft",
            "client.listener.name",
        ],
    },
    Family {
        effect: Refused,
        reason: "Put the address in `listeners` (`KAFKA_LISTENERS`), as `PLAINTEXT://host:port`.",
        patterns: &["port", "host.name"],
    },
    Family {
        effect: Refused,
        reason: "Put the address in `advertised.listeners` (`KAFKA_ADVERTISED_LISTENERS`), as \
                 `PLAINTEXT://host:port`.",
        patterns: &["advertised.port", "advertised.host.name", "advertised.host"],
    },
    Family {
        effect: Refused,
        reason: "Commands are not run: put the result in `KAFKA_NODE_ID`, `KAFKA_BROKER_RACK` or \
                 `KAFKA_ADVERTISED_LISTENERS`.",
        patterns: &["*.command"],
    },
    Family {
        effect: Refused,
        reason: "Create topics with `kafka-topics --create` once the broker runs, or leave it to \
                 `auto.create.topics.enable` and `num.partitions`.",
        patterns: &["create.topics", "create.topics.*"],
    },
    Family {
        effect: Refused,
        reason: "Use `log.message.timestamp.before.max.ms` and \
                 `log.message.timestamp.after.max.ms`.",
        patterns: &["log.message.timestamp.difference.max.ms"],
    },
    Family {
        effect: Noticed,
        reason: "The first voters are the controllers in `controller.quorum.bootstrap.servers`.",
        patterns: &["initial.controllers"],
    },
    Family {
        effect: Noticed,
        reason: "ZooKeeper is not used.",
        patterns: &["zookeeper.*"],
    },
    Family {
        effect: Noticed,
        reason: "They are another vendor's.",
        patterns: &["confluent.*"],
    },
    Family {
        effect: Refused,
        reason: OTHER_TLS,
        patterns: &["ssl.*", "listener.name.*.ssl.*"],
    },
    Family {
        effect: Refused,
        reason: OTHER_SASL,
        patterns: &["sasl.*", "listener.name.*.sasl.*"],
    },
    Family {
        effect: Refused,
        reason: "Set up TLS with `ssl.keystore.location`, and SASL users with `sasl.jaas.config` or \
                 `corelog.scram.users`.",
        patterns: &[
            "tls.*",
            "certificate.password*",
            "client.users",
            "client.passwords*",
            "inter.broker.user",
            "inter.broker.password*",
            "controller.user",
            "controller.password*",
        ],
    },
    Family {
        effect: Refused,
        reason: "A listener can have only TLS, SASL and `max.connections` settings of its own.",
        patterns: &["listener.name.*"],
    },
    Family {
        effect: Noticed,
        reason: "Kafka 4 no longer has them either.",
        patterns: &[
            "inter.broker.protocol.version",
            "log.message.format.version",
            "log.message.downconversion.enable",
            "broker.id.generation.enable",
            "reserved.broker.max.id",
            "offsets.commit.required.acks",
            "controlled.shutdown.*",
            "password.encoder.*",
        ],
    },
];

/// What becomes of a key that has no row, and why. `None` if it is simply unknown.
pub fn fate(key: &str) -> Option<(Effect, &'static str)> {
    if let Some(setting) = for_one_listener(key).and_then(|name| BROKER.get(name))
        && setting.effect == Silent
    {
        return Some((Silent, setting.documentation));
    }
    let has_key = |family: &&Family| family.patterns.iter().any(|pattern| matches(pattern, key));
    let family = FAMILIES.iter().find(has_key)?;
    Some((family.effect, family.reason))
}

/// The setting in `listener.name.<listener>.<setting>`.
fn for_one_listener(key: &str) -> Option<&str> {
    let (_listener, name) = key.strip_prefix("listener.name.")?.split_once('.')?;
    Some(name)
}

fn matches(pattern: &str, key: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else {
        return pattern == key;
    };
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let inner = key
        .strip_prefix(start)
        .and_then(|key| key.strip_suffix(end));
    inner.is_some_and(|inner| {
        let mut pieces = middle.split('*');
        let after_all = pieces.try_fold(inner, |text, piece| Some(text.split_once(piece)?.1));
        after_all.is_some()
    })
}

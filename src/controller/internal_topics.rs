//! The coordinators' topics: how they are created, and how they grow with the cluster.
//!
//! Kafka's default of three replicas would leave a lone broker without groups, and taking as
//! many as there are brokers would leave one replica to a cluster whose first broker is quick.
//! So the default counts the voters too, and replicas are added as brokers join.

use std::collections::BTreeMap;

use super::placement::Brokers;
use super::reassignments::aim;
use super::reviser::Reviser;
use super::{Draft, NewTopic};
use crate::config::BrokerConfig;
use crate::metadata::{Image, Partition};
use crate::model::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC};

const DEFAULT_REPLICAS_MAX: usize = 3;

/// Whether a coordinator of this broker keeps its state in a topic of this name.
pub fn has_coordinator(name: &str) -> bool {
    [OFFSETS_TOPIC, TRANSACTIONS_TOPIC].contains(&name)
}

/// The replication factors that were set, rather than left to their defaults.
pub(super) fn given_factors(config: &BrokerConfig) -> BTreeMap<String, i16> {
    let factors = [
        (
            OFFSETS_TOPIC,
            "offsets.topic.replication.factor",
            config.offsets_topic_replication_factor,
        ),
        (
            TRANSACTIONS_TOPIC,
            "transaction.state.log.replication.factor",
            config.transaction_state_log_replication_factor,
        ),
    ];
    let given = factors.into_iter().filter(|it| config.was_given(it.1));
    given
        .map(|(topic, _, factor)| (topic.to_owned(), factor))
        .collect()
}

pub(super) fn default_factor(draft: &Draft) -> usize {
    let nodes = draft.voters.max(draft.image.brokers().len());
    nodes.min(DEFAULT_REPLICAS_MAX)
}

impl NewTopic {
    /// The topic that is made when a client merely names it. As in Kafka, the counts that the
    /// asking broker was given come before the controller's.
    pub fn automatic(name: &str, config: &BrokerConfig) -> Self {
        let replication_factor = match has_coordinator(name) {
            true => given_factors(config).remove(name),
            false => (config.was_given("default.replication.factor"))
                .then_some(config.default_replication_factor),
        };
        let (partition_count, configs) = match name {
            OFFSETS_TOPIC => {
                let segment_bytes = config.offsets_topic_segment_bytes;
                let configs = vec![
                    ("compression.type", "producer".to_owned()),
                    ("segment.bytes", segment_bytes.to_string()),
                ];
                (Some(config.offsets_topic_num_partitions), configs)
            }
            TRANSACTIONS_TOPIC => {
                let segment_bytes = config.transaction_state_log_segment_bytes;
                let in_sync_min = config.transaction_state_log_min_isr;
                let configs = vec![
                    ("compression.type", "uncompressed".to_owned()),
                    ("segment.bytes", segment_bytes.to_string()),
                    ("min.insync.replicas", in_sync_min.to_string()),
                    ("unclean.leader.election.enable", "false".to_owned()),
                ];
                (Some(config.transaction_state_log_num_partitions), configs)
            }
            _ => {
                let is_given = config.was_given("num.partitions");
                (is_given.then_some(config.num_partitions), Vec::new())
            }
        };
        let given = |(key, value): (&str, String)| (key.to_owned(), Some(value));
        Self {
            name: name.to_owned(),
            partition_count,
            replication_factor,
            assignments: Vec::new(),
            configs: configs.into_iter().map(given).collect(),
        }
    }
}

/// Adds replicas to the internal partitions that have fewer than the cluster now allows.
pub(super) fn widen(draft: &mut Draft) {
    for name in [OFFSETS_TOPIC, TRANSACTIONS_TOPIC] {
        let Some(topic) = draft.image.topic_by_name(name).cloned() else {
            continue;
        };
        let brokers = Brokers::active(&draft.image);
        let wanted = wanted_factor(&draft.image, name).min(brokers.len());
        // An operator's move is left to finish first.
        let is_narrow = |it: &Partition| it.replicas.len() < wanted && it.removing.is_empty();
        Reviser::new(draft).topic(&topic, is_narrow, |revision| {
            let turn = revision.id.index as usize;
            let mut target = brokers.complete(revision.partition.replicas.clone(), wanted, turn);
            // Otherwise the first broker would stay the coordinator of everything.
            target.sort();
            target.rotate_left(turn % wanted);
            aim(&mut revision.partition, &target);
        });
    }
}

/// The lowest that any broker's settings ask for.
fn wanted_factor(image: &Image, name: &str) -> usize {
    let brokers = image.brokers();
    let given = brokers.filter_map(|broker| broker.internal_replication_factors.get(name));
    given.min().map_or(DEFAULT_REPLICAS_MAX, |it| *it as usize)
}

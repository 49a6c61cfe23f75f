//! Lists of topics and of their replicas, as requests and responses have them.

use std::hash::Hash;

use indexmap::IndexMap;
use kafka_protocol::messages::{BrokerId, TopicName};
use kafka_protocol::protocol::StrBytes;

use super::outcomes::invalid;
use crate::model::{NodeId, Refusal};

/// Separates the items whose key occurs once from the keys that occur more often.
pub fn split_repeats<T, K: Hash + Eq>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> (Vec<T>, Vec<K>) {
    let mut by_key = IndexMap::new();
    for item in items {
        let entry = by_key.entry(key(&item));
        entry.and_modify(|only| *only = None).or_insert(Some(item));
    }
    let (mut single, mut repeated) = (Vec::new(), Vec::new());
    for (key, only) in by_key {
        match only {
            Some(item) => single.push(item),
            None => repeated.push(key),
        }
    }
    (single, repeated)
}

pub fn repeated_name() -> Refusal {
    invalid("Duplicate topic name.")
}

pub fn topic_name(name: &str) -> TopicName {
    TopicName(StrBytes::from_string(name.to_owned()))
}

pub fn node_ids(brokers: &[BrokerId]) -> Vec<NodeId> {
    brokers.iter().map(|broker| NodeId(broker.0)).collect()
}

pub fn broker_ids(nodes: &[NodeId]) -> Vec<BrokerId> {
    nodes.iter().map(|node| BrokerId(node.0)).collect()
}

//! What the requests that change a list of topics have in common.

use std::hash::Hash;

use indexmap::IndexMap;
use kafka_protocol::messages::{BrokerId, TopicName};
use kafka_protocol::protocol::StrBytes;

use crate::model::{ErrorCode, NodeId, Refusal};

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
    Refusal::new(ErrorCode::InvalidRequest, "Duplicate topic name.")
}

/// Pairs each key with its outcome. A refusal of the whole request goes to every key.
pub fn outcomes_by_key<K, T>(
    keys: Vec<K>,
    reply: Result<Vec<Result<T, Refusal>>, Refusal>,
) -> Vec<(K, Result<T, Refusal>)> {
    let to_all = |refusal: Refusal| keys.iter().map(|_| Err(refusal.clone())).collect();
    let outcomes = reply.unwrap_or_else(to_all);
    keys.into_iter().zip(outcomes).collect()
}

/// An outcome as a response's error code and message.
pub fn code_and_message(outcome: Result<(), Refusal>) -> (i16, Option<StrBytes>) {
    match outcome {
        Ok(()) => (0, None),
        Err(refusal) => (refusal.code.code(), Some(refusal.message.into())),
    }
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

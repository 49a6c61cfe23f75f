//! The subscriptions and assignments that members of a classic group pass through the broker.

use std::sync::Arc;

use bytes::Buf;
use kafka_protocol::messages::ConsumerProtocolAssignment;
use kafka_protocol::protocol::Decodable;

use super::TopicPartition;

/// The protocol type of groups whose members read partitions.
pub const CONSUMER: &str = "consumer";

/// Later versions only add fields at the end, so any is read as version 0.
pub fn extract<M: Decodable>(mut bytes: &[u8]) -> Option<M> {
    bytes.try_get_i16().ok()?;
    M::decode(&mut bytes, 0).ok()
}

/// The partitions of an assignment, in order. One that cannot be read has none.
pub fn assigned(assignment: &[u8]) -> Vec<TopicPartition> {
    let assignment = extract::<ConsumerProtocolAssignment>(assignment).unwrap_or_default();
    let topics = assignment.assigned_partitions.iter();
    flatten(topics.map(|it| (it.topic.as_str(), &it.partitions[..])))
}

/// The partitions of a list by topic, in order.
pub fn flatten<'a>(topics: impl Iterator<Item = (&'a str, &'a [i32])>) -> Vec<TopicPartition> {
    let mut keys = Vec::new();
    for (name, indexes) in topics {
        let name = Arc::from(name);
        keys.extend(indexes.iter().map(|&it| TopicPartition::new(&name, it)));
    }
    keys.sort();
    keys.dedup();
    keys
}

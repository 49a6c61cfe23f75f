//! The subscriptions and assignments that members of a classic group pass through the broker,
//! and the `range` assignor that makes the ones from the others.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};
use kafka_protocol::messages::{
    ConsumerProtocolAssignment, ConsumerProtocolSubscription, consumer_protocol_assignment,
};
use kafka_protocol::protocol::{Decodable, Encodable};

use super::TopicPartition;
use super::connection::wire;
use crate::metadata::check_topic_name;

/// The protocol type of groups whose members read partitions.
pub(super) const CONSUMER: &str = "consumer";
pub(super) const RANGE: &str = "range";

/// How many partitions each topic has.
pub(super) type Widths = BTreeMap<String, usize>;

/// Writes version 0 of a subscription or an assignment.
pub fn embed(message: &impl Encodable) -> Bytes {
    let mut bytes = Vec::new();
    bytes.put_i16(0);
    (message.encode(&mut bytes, 0)).expect("only fields of version 0 are set");
    bytes.into()
}

/// Later versions only add fields at the end, so any is read as version 0.
pub fn extract<M: Decodable>(mut bytes: &[u8]) -> Option<M> {
    bytes.try_get_i16().ok()?;
    M::decode(&mut bytes, 0).ok()
}

pub(super) fn subscription(topics: &[String]) -> Bytes {
    let topics = topics.iter().map(|name| wire(name)).collect();
    embed(&ConsumerProtocolSubscription::default().with_topics(topics))
}

/// The topics of a subscription. One that cannot be read has none.
pub(super) fn subscribed(subscription: &[u8]) -> BTreeSet<String> {
    let subscription = extract::<ConsumerProtocolSubscription>(subscription).unwrap_or_default();
    subscription
        .topics
        .iter()
        .map(|it| it.to_string())
        .collect()
}

/// The partitions of an assignment, in order. One that cannot be read has none.
///
/// Any member may have written it. A name that no topic can have is left out, since a long one
/// would be compared and copied for each of its partitions.
pub(super) fn assigned(assignment: &[u8]) -> Vec<TopicPartition> {
    let assignment = extract::<ConsumerProtocolAssignment>(assignment).unwrap_or_default();
    let topics = assignment.assigned_partitions.iter();
    let topics = topics.filter(|it| check_topic_name(&it.topic).is_ok());
    flatten(topics.map(|it| (it.topic.as_str(), &it.partitions[..])))
}

/// The partitions of a list by topic, in order.
pub(super) fn flatten<'a>(
    topics: impl Iterator<Item = (&'a str, &'a [i32])>,
) -> Vec<TopicPartition> {
    let mut keys = Vec::new();
    for (name, indexes) in topics {
        let name = Arc::from(name);
        keys.extend(indexes.iter().map(|&it| TopicPartition::new(&name, it)));
    }
    keys.sort();
    keys.dedup();
    keys
}

/// Cuts each topic into a range for each of its subscribers. The first ones get what is left over.
pub(super) fn assign_ranges<'a>(
    subscriptions: &BTreeMap<&'a str, BTreeSet<String>>,
    widths: &Widths,
) -> Vec<(&'a str, Bytes)> {
    let mut assignments = vec![ConsumerProtocolAssignment::default(); subscriptions.len()];
    for (topic, &width) in widths {
        let members = subscriptions.values().zip(&mut assignments);
        let subscribers = Vec::from_iter(members.filter(|(topics, _)| topics.contains(topic)));
        let (count, mut partitions) = (subscribers.len(), 0..width as i32);
        for (place, (_, assignment)) in subscribers.into_iter().enumerate().take(width) {
            let share = width / count + usize::from(place < width % count);
            let range = consumer_protocol_assignment::TopicPartition::default()
                .with_topic(wire(topic))
                .with_partitions(partitions.by_ref().take(share).collect());
            assignment.assigned_partitions.push(range);
        }
    }
    let members = subscriptions.keys().copied();
    members.zip(assignments.iter().map(embed)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_topic_is_cut_among_its_own_subscribers() {
        let topics = |names: &[&str]| names.iter().map(|it| it.to_string()).collect();
        let subscriptions = BTreeMap::from([
            ("a", topics(&["five"])),
            ("b", topics(&["five", "one", "gone"])),
            ("c", topics(&["five", "one"])),
        ]);
        let widths = [("five", 5), ("one", 1), ("gone", 0)].map(|(it, n)| (it.to_owned(), n));
        let assignments = assign_ranges(&subscriptions, &widths.into());
        let owned = assignments.iter().map(|(member, assignment)| {
            let keys = assigned(assignment).into_iter();
            let keys = Vec::from_iter(keys.map(|it| format!("{}-{}", it.topic, it.partition)));
            format!("{member}: {}", keys.join(" "))
        });
        let expected = ["a: five-0 five-1", "b: five-2 five-3 one-0", "c: five-4"];
        assert_eq!(Vec::from_iter(owned), expected);
    }

    #[test]
    fn an_assignment_has_no_partitions_of_a_topic_that_cannot_exist() {
        let widths = Widths::from([("orders".to_owned(), 1), ("x".repeat(30_000), 1000)]);
        let subscriptions = BTreeMap::from([("a", widths.keys().cloned().collect())]);
        let keys = assigned(&assign_ranges(&subscriptions, &widths)[0].1);
        assert!(keys == [TopicPartition::new(&"orders".into(), 0)]);
    }
}

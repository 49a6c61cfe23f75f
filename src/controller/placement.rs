//! Which brokers hold a new partition, and how many partitions there may be.
//!
//! Counts are checked before any partition is built, so an absurd one costs nothing.

use std::collections::BTreeSet;

use crate::metadata::{Image, Partition};
use crate::model::{ErrorCode, NodeId, Refusal};

/// Kafka's own limit.
pub const PARTITIONS_PER_REQUEST_MAX: usize = 10_000;

/// With a longer index, the folder of a topic with the longest name could not be made.
const PARTITIONS_PER_TOPIC_MAX: usize = 100_000;

const PARTITIONS_PER_CLUSTER_MAX: usize = 200_000;

/// Refuses to add `added` partitions to a topic that has `existing`, if that passes a limit.
pub fn check_room(image: &Image, existing: usize, added: usize) -> Result<(), Refusal> {
    let limits = [
        ("topic", existing, PARTITIONS_PER_TOPIC_MAX),
        (
            "cluster",
            image.partition_count(),
            PARTITIONS_PER_CLUSTER_MAX,
        ),
    ];
    for (holder, held, limit) in limits {
        if held + added > limit {
            return Err(Refusal::new(
                ErrorCode::PolicyViolation,
                format!(
                    "A {holder} may have {limit} partitions. \
                     This one has {held}, so {added} more do not fit."
                ),
            ));
        }
    }
    Ok(())
}

/// Deals `count` partitions round the brokers, carrying on from the cluster's earlier ones.
pub fn spread(image: &Image, count: usize, replicas: usize) -> Result<Vec<Partition>, Refusal> {
    let brokers: Vec<NodeId> = image.brokers().map(|broker| broker.id).collect();
    if replicas > brokers.len() {
        return Err(Refusal::new(
            ErrorCode::InvalidReplicationFactor,
            format!(
                "Unable to replicate the partition {replicas} time(s): The target replication \
                 factor of {replicas} cannot be reached because only {} broker(s) are registered \
                 or some brokers have all their log directories cordoned.",
                brokers.len()
            ),
        ));
    }
    let partition = |turn: usize| {
        let holders = (turn..turn + replicas).map(|it| brokers[it % brokers.len()]);
        Partition::new(holders.collect())
    };
    let first_turn = image.partition_count();
    Ok((first_turn..first_turn + count).map(partition).collect())
}

/// A partition on the brokers that a user chose. `expected` is the replica count of the
/// topic's other partitions, if it has any.
pub fn assign(
    image: &Image,
    replicas: Vec<NodeId>,
    expected: Option<usize>,
) -> Result<Partition, Refusal> {
    let refuse = |fault: String| {
        let message = format!("The manual partition assignment includes {fault}.");
        Err(invalid_assignment(message))
    };
    if replicas.is_empty() {
        return refuse("an empty replica list".into());
    }
    let mut seen = BTreeSet::new();
    for &id in &replicas {
        if image.broker(id).is_none() {
            return refuse(format!("broker {id}, but no such broker is registered"));
        }
        if !seen.insert(id) {
            return refuse(format!("the broker {id} more than once"));
        }
    }
    match expected {
        Some(expected) if expected != replicas.len() => refuse(format!(
            "a partition with {} replica(s), but this is not consistent with previous \
             partitions, which have {expected} replica(s)",
            replicas.len()
        )),
        _ => Ok(Partition::new(replicas)),
    }
}

pub fn invalid_assignment(message: impl Into<String>) -> Refusal {
    Refusal::new(ErrorCode::InvalidReplicaAssignment, message)
}

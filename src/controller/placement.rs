//! Which brokers hold a new partition, and how many partitions there may be.
//!
//! Counts are checked before any partition is built, so an absurd one costs nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::metadata::{Broker, Image, Partition};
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

/// Refuses a request that names more partitions than there can be.
pub fn check_named(count: usize) -> Result<(), Refusal> {
    if count > PARTITIONS_PER_CLUSTER_MAX {
        let message =
            format!("A request may name at most {PARTITIONS_PER_CLUSTER_MAX} partitions.");
        return Err(Refusal::new(ErrorCode::InvalidRequest, message));
    }
    Ok(())
}

/// Deals `count` partitions round the brokers, carrying on from the cluster's earlier ones.
/// As in Kafka, a broker that is down counts, but is taken last within its rack and never leads.
pub fn spread(image: &Image, count: usize, replicas: usize) -> Result<Vec<Partition>, Refusal> {
    let brokers = Brokers::registered(image);
    let obstacle = if replicas > brokers.len() {
        format!(
            "The target replication factor of {replicas} cannot be reached because only {} \
             broker(s) are registered or some brokers have all their log directories cordoned.",
            brokers.len()
        )
    } else if brokers.active.is_empty() {
        "All brokers are currently fenced.".to_owned()
    } else {
        let partition = |turn: usize| {
            let leader = brokers.active[turn % brokers.active.len()].id;
            new_partition(image, brokers.complete(vec![leader], replicas, turn))
        };
        let first_turn = image.partition_count();
        return (first_turn..first_turn + count).map(partition).collect();
    };
    Err(Refusal::new(
        ErrorCode::InvalidReplicationFactor,
        format!("Unable to replicate the partition {replicas} time(s): {obstacle}"),
    ))
}

/// The brokers that replicas may be placed on.
pub struct Brokers {
    /// One of each rack, then a second of each, and so on.
    active: Vec<Arc<Broker>>,
    down: Vec<Arc<Broker>>,
}

impl Brokers {
    pub fn active(image: &Image) -> Self {
        let mut seen_by_rack = BTreeMap::<_, usize>::new();
        let mut in_turns = BTreeMap::new();
        for broker in image.brokers().filter(|broker| broker.is_active()) {
            let seen = seen_by_rack.entry(&broker.rack).or_default();
            in_turns.insert((*seen, &broker.rack), broker.clone());
            *seen += 1;
        }
        Self {
            active: in_turns.into_values().collect(),
            down: Vec::new(),
        }
    }

    fn registered(image: &Image) -> Self {
        let down = image.brokers().filter(|broker| !broker.is_active());
        Self {
            down: down.cloned().collect(),
            ..Self::active(image)
        }
    }

    pub fn len(&self) -> usize {
        self.active.len() + self.down.len()
    }

    /// Adds replicas until there are `count`, each in the rack that has the fewest so far.
    pub fn complete(&self, mut replicas: Vec<NodeId>, count: usize, turn: usize) -> Vec<NodeId> {
        let (held, mut free): (Vec<_>, Vec<_>) = self
            .in_order(turn)
            .partition(|broker| replicas.contains(&broker.id));
        let mut by_rack = BTreeMap::<_, usize>::new();
        for broker in held {
            *by_rack.entry(&broker.rack).or_default() += 1;
        }
        while replicas.len() < count {
            let best = (0..free.len()).min_by_key(|&it| by_rack.get(&free[it].rack));
            let broker = free.remove(best.expect("there are enough brokers"));
            *by_rack.entry(&broker.rack).or_default() += 1;
            replicas.push(broker.id);
        }
        replicas
    }

    /// Each round starts further from the broker whose turn it is, so that the partitions of
    /// a broker that fails go to all the others.
    fn in_order(&self, turn: usize) -> impl Iterator<Item = &Arc<Broker>> {
        let count = self.active.len();
        let (round, others) = (turn / count, count - 1);
        let steps = (0..others).map(move |step| 1 + (round + step) % others);
        let active = steps
            .chain([0])
            .map(move |step| &self.active[(turn + step) % count]);
        let down = (0..self.down.len()).map(move |it| &self.down[(turn + it) % self.down.len()]);
        active.chain(down)
    }
}

/// A partition on the brokers that a user chose. `expected` is the replica count of the
/// topic's other partitions, if it has any.
pub fn assign(
    image: &Image,
    replicas: Vec<NodeId>,
    expected: Option<usize>,
) -> Result<Partition, Refusal> {
    check_replicas(image, &replicas)?;
    match expected {
        Some(expected) if expected != replicas.len() => Err(faulty(&format!(
            "a partition with {} replica(s), but this is not consistent with previous \
             partitions, which have {expected} replica(s)",
            replicas.len()
        ))),
        _ => new_partition(image, replicas),
    }
}

/// Checks the brokers that a user chose for one partition.
pub fn check_replicas(image: &Image, replicas: &[NodeId]) -> Result<(), Refusal> {
    if replicas.is_empty() {
        return Err(faulty("an empty replica list"));
    }
    let mut seen = BTreeSet::new();
    for &id in replicas {
        if image.broker(id).is_none() {
            return Err(faulty(&format!(
                "broker {id}, but no such broker is registered"
            )));
        }
        if !seen.insert(id) {
            return Err(faulty(&format!("the broker {id} more than once")));
        }
    }
    Ok(())
}

/// Only the active replicas start in sync, so that no write waits for the others.
fn new_partition(image: &Image, replicas: Vec<NodeId>) -> Result<Partition, Refusal> {
    let (in_sync, refilling): (Vec<_>, _) = replicas.iter().partition(|id| image.is_active(**id));
    if in_sync.is_empty() {
        return Err(faulty(
            "only brokers that are fenced or in controlled shutdown",
        ));
    }
    Ok(Partition {
        replicas,
        refilling,
        ..Partition::new(in_sync)
    })
}

fn faulty(fault: &str) -> Refusal {
    invalid_assignment(format!("The manual partition assignment includes {fault}."))
}

pub fn invalid_assignment(message: impl Into<String>) -> Refusal {
    Refusal::new(ErrorCode::InvalidReplicaAssignment, message)
}

//! Where a partition's replicas are, which of them leads, and which could.
//!
//! # Invariants
//! - Every replica that is in sync or eligible holds every record below the high watermark,
//!   provided that leaders obey [`Partition::has_enough_in_sync`].
//! - The leader is in sync. `removed` names no replica, and the other lists name only replicas.

use std::collections::BTreeMap;
use std::ops::Index;
use std::sync::Arc;

use imbl::OrdMap;
use imbl::ordmap::DiffItem;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::model::{LeaderEpoch, NodeId, PartitionEpoch};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Partition {
    pub leader: Option<NodeId>,
    pub leader_epoch: LeaderEpoch,
    pub epoch: PartitionEpoch,
    /// The preferred leader comes first. During a reassignment: the target, then `removing`.
    pub replicas: Vec<NodeId>,
    pub in_sync: Vec<NodeId>,
    /// No longer in sync, but the high watermark has stood still since they left (KIP-966).
    pub eligible: Vec<NodeId>,
    /// They would be in sync or eligible, had they not lost unsynced writes. Latest first.
    pub last_known: Vec<NodeId>,
    /// They are new or were wiped, and have not been in sync since. Earliest first.
    pub refilling: Vec<NodeId>,
    /// The replicas that go if the reassignment is cancelled.
    pub adding: Vec<NodeId>,
    /// The replicas that go when the reassignment completes.
    pub removing: Vec<NodeId>,
    /// The brokers whose replicas earlier reassignments took away.
    pub removed: Vec<NodeId>,
}

impl Partition {
    /// A partition with no records yet, so every replica is in sync.
    pub fn new(replicas: Vec<NodeId>) -> Self {
        Self {
            leader: replicas.first().copied(),
            in_sync: replicas.clone(),
            replicas,
            ..Self::default()
        }
    }

    /// Whether the high watermark may rise, under the topic's `min.insync.replicas`.
    ///
    /// As in Kafka, no more than all replicas are needed. Looking at `eligible` too keeps its
    /// promise when the leader's setting is lower than the controller's.
    pub fn has_enough_in_sync(&self, in_sync_min: usize) -> bool {
        self.eligible.is_empty() && self.in_sync.len() >= in_sync_min.min(self.settled_count())
    }

    /// Whether the replica is known to have every record, and so could be elected.
    pub fn is_candidate(&self, replica: NodeId) -> bool {
        self.in_sync.contains(&replica) || self.eligible.contains(&replica)
    }

    pub fn has_candidate_besides(&self, replica: NodeId) -> bool {
        let mut others = self.replicas.iter().filter(|&&other| other != replica);
        others.any(|&other| self.is_candidate(other))
    }

    /// How many replicas there are without those that are being added.
    pub fn settled_count(&self) -> usize {
        self.replicas.len() - self.adding.len()
    }

    /// As in Kafka, replicas that a reassignment is adding are not missed.
    pub fn is_under_replicated(&self) -> bool {
        self.in_sync.len() < self.settled_count()
    }

    pub fn is_being_reassigned(&self) -> bool {
        !self.adding.is_empty() || !self.removing.is_empty()
    }

    /// The replicas that there will be once any reassignment has completed.
    pub fn target(&self) -> &[NodeId] {
        &self.replicas[..self.replicas.len() - self.removing.len()]
    }

    /// Whether a reassignment took this broker's replica. Merely not having one proves nothing.
    pub fn was_removed(&self, broker: NodeId) -> bool {
        self.removed.contains(&broker)
    }
}

/// A topic's partitions, by index from zero. Copies share structure, so changing one
/// partition, and finding which one changed, does not cost the whole topic.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Partitions(OrdMap<i32, Arc<Partition>>);

impl Partitions {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, index: i32) -> Option<&Arc<Partition>> {
        self.0.get(&index)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Arc<Partition>> {
        self.0.values()
    }

    pub fn indexed(&self) -> impl Iterator<Item = (i32, &Arc<Partition>)> {
        self.indexed_from(0)
    }

    pub fn indexed_from(&self, first: i32) -> impl Iterator<Item = (i32, &Arc<Partition>)> {
        let partitions = self.0.range(first..);
        partitions.map(|(index, partition)| (*index, partition))
    }

    /// The partitions that are new or different.
    pub fn changed_since<'a>(
        &'a self,
        older: &'a Self,
    ) -> impl Iterator<Item = (i32, &'a Arc<Partition>)> {
        older.0.diff(&self.0).filter_map(|item| match item {
            DiffItem::Add(index, partition) => Some((*index, partition)),
            DiffItem::Update { new, .. } => Some((*new.0, new.1)),
            DiffItem::Remove(..) => None,
        })
    }

    pub(super) fn replace(&mut self, index: i32, partition: Arc<Partition>) {
        self.0[&index] = partition;
    }
}

impl Index<usize> for Partitions {
    type Output = Arc<Partition>;

    fn index(&self, index: usize) -> &Arc<Partition> {
        &self.0[&(index as i32)]
    }
}

impl Serialize for Partitions {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(&self.0)
    }
}

/// Not imbl's own, which allocates for as many entries as the input claims.
impl<'de> Deserialize<'de> for Partitions {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let partitions = BTreeMap::<i32, Arc<Partition>>::deserialize(deserializer)?;
        Ok(Self(partitions.into_iter().collect()))
    }
}

impl Extend<Partition> for Partitions {
    fn extend<I: IntoIterator<Item = Partition>>(&mut self, partitions: I) {
        let indexes = self.len() as i32..;
        self.0
            .extend(indexes.zip(partitions.into_iter().map(Arc::new)));
    }
}

impl FromIterator<Partition> for Partitions {
    fn from_iter<I: IntoIterator<Item = Partition>>(partitions: I) -> Self {
        let mut all = Self::default();
        all.extend(partitions);
        all
    }
}

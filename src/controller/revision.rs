//! The next state of one partition: who may lead it, who does, and where its replicas are.
//!
//! Every change to an existing partition is a [`Revision`], which ends by completing a
//! reassignment that is ready, electing a leader if there is none, and raising the epochs.
//!
//! # Elections
//! The first of these rules that yields an active broker decides.
//!
//! | The leader is | If | What can be lost |
//! |---|---|---|
//! | in sync | | Nothing |
//! | eligible | | Nothing |
//! | last known | none is in sync or eligible | What `corelog.sync=false` left unsynced |
//! | the longest refilling | all are refilling | Nothing that a replica still has in full |
//! | not refilling | unclean elections are enabled | What it lacks |
//! | any | an operator asks for an unclean election | What it lacks |

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::incidents::Harm;
use crate::metadata::{Image, Partition};
use crate::model::{NodeId, PartitionId};

pub struct Revision<'a> {
    pub id: PartitionId,
    pub partition: Partition,
    pub policy: Policy,
    pub image: &'a Image,
    old: &'a Partition,
    /// Whether the leader epoch rises even if the leader stays.
    needs_new_epoch: bool,
    is_unclean: bool,
}

/// What a broker may lack of the records that it had.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Loss {
    Nothing,
    Tail,
    Everything,
}

/// The settings of a topic that bear on its partitions' states.
#[derive(Clone, Copy)]
pub struct Policy {
    pub in_sync_min: usize,
    pub unclean: bool,
}

impl<'a> Revision<'a> {
    pub fn new(id: PartitionId, old: &'a Partition, policy: Policy, image: &'a Image) -> Self {
        Self {
            id,
            partition: old.clone(),
            policy,
            image,
            old,
            needs_new_epoch: false,
            is_unclean: false,
        }
    }

    /// Takes a broker out of the in-sync set, with its records intact.
    pub fn step_down(&mut self, broker: NodeId) {
        let partition = &mut self.partition;
        partition.leader.take_if(|leader| *leader == broker);
        if remove(&mut partition.in_sync, broker) {
            partition.eligible.push(broker);
        }
    }

    /// A broker that lost nothing stays in sync, so that after a power failure no partition
    /// depends on the disk of whichever broker comes back last.
    pub fn restart(&mut self, broker: NodeId, loss: Loss) {
        let partition = &mut self.partition;
        self.needs_new_epoch = partition.leader.take_if(|it| *it == broker).is_some();
        if loss == Loss::Nothing {
            return;
        }
        let was_candidate =
            remove(&mut partition.in_sync, broker) || remove(&mut partition.eligible, broker);
        if loss == Loss::Everything {
            remove(&mut partition.last_known, broker);
            remove(&mut partition.refilling, broker);
            partition.refilling.push(broker);
        } else if was_candidate {
            partition.last_known.insert(0, broker);
        }
    }

    /// The new leader epoch voids what the broker has reported of the records that it will drop.
    pub fn forfeit(&mut self, broker: NodeId, loss: Loss) {
        self.restart(broker, loss);
        self.needs_new_epoch = true;
    }

    /// Whether the broker could take over with no loss and no change to the in-sync set.
    pub fn can_take_over(&self, broker: NodeId) -> bool {
        self.partition.in_sync.contains(&broker) && self.image.is_active(broker)
    }

    /// Makes `leader` the only measure of the log. Any other replica may have to truncate.
    pub fn elect_unclean(&mut self, leader: NodeId) {
        self.is_unclean = true;
        let partition = &mut self.partition;
        partition.leader = Some(leader);
        partition.in_sync = vec![leader];
        partition.eligible.clear();
        partition.last_known.clear();
    }

    /// The first active replica that is not refilling.
    pub fn unclean_candidate(&self) -> Option<NodeId> {
        self.first_active(|replica| !self.partition.refilling.contains(replica))
    }

    /// Ends a reassignment by taking these replicas away.
    pub fn end_reassignment(&mut self, leaving: &[NodeId]) {
        // Or a late fetch could vouch for a replica that was deleted and added again.
        self.needs_new_epoch |= !leaving.is_empty();
        let partition = &mut self.partition;
        partition.leader.take_if(|leader| leaving.contains(leader));
        for list in [
            &mut partition.replicas,
            &mut partition.in_sync,
            &mut partition.eligible,
            &mut partition.last_known,
            &mut partition.refilling,
        ] {
            list.retain(|replica| !leaving.contains(replica));
        }
        partition.removed.extend(leaving);
        partition.adding.clear();
        partition.removing.clear();
    }

    /// `None` if nothing has changed.
    pub fn finish(mut self) -> Option<(Arc<Partition>, Option<Harm>)> {
        self.elect();
        if self.is_reassigned() {
            self.end_reassignment(&self.partition.removing.clone());
            self.elect();
        }
        let mut partition = self.partition;
        for list in [
            &mut partition.eligible,
            &mut partition.last_known,
            &mut partition.refilling,
        ] {
            list.retain(|replica| !partition.in_sync.contains(replica));
        }
        let needed = self.policy.in_sync_min.min(partition.settled_count());
        if partition.leader.is_some() && partition.in_sync.len() >= needed {
            // The high watermark will rise without them.
            partition.eligible.clear();
            partition.last_known.clear();
        }
        if partition.leader != self.old.leader || self.needs_new_epoch {
            partition.leader_epoch.0 += 1;
        }
        if partition == *self.old {
            return None;
        }
        partition.epoch.0 = self.old.epoch.0 + 1;
        let harm = match partition.leader {
            Some(_) => self.is_unclean.then_some(Harm::UncleanElection),
            None => self.old.leader.map(|_| Harm::Offline),
        };
        Some((Arc::new(partition), harm))
    }

    fn elect(&mut self) {
        let partition = &self.partition;
        if partition.leader.is_some() {
            return;
        }
        if let Some(leader) = self.first_active(|it| partition.in_sync.contains(it)) {
            self.partition.leader = Some(leader);
        } else if let Some(leader) = self.first_active(|it| partition.eligible.contains(it)) {
            self.partition.leader = Some(leader);
            self.partition.in_sync.push(leader);
        } else if let Some(leader) = self.last_resort() {
            self.elect_unclean(leader);
        } else if let Some(leader) = self.unclean_candidate().filter(|_| self.policy.unclean) {
            self.elect_unclean(leader);
        }
    }

    /// The best that is left, when no replica is known to have every record.
    fn last_resort(&self) -> Option<NodeId> {
        let partition = &self.partition;
        if !partition.in_sync.is_empty() || !partition.eligible.is_empty() {
            return None;
        }
        let candidates = if partition.refilling.len() == partition.replicas.len() {
            &partition.refilling[..1]
        } else {
            &partition.last_known
        };
        let mut candidates = candidates.iter().copied();
        candidates.find(|replica| self.image.is_active(*replica))
    }

    fn first_active(&self, qualifies: impl Fn(&NodeId) -> bool) -> Option<NodeId> {
        let mut replicas = self.partition.replicas.iter().copied();
        replicas.find(|replica| qualifies(replica) && self.image.is_active(*replica))
    }

    /// Whether the target can do without the replicas that are being removed.
    fn is_reassigned(&self) -> bool {
        let partition = &self.partition;
        let target = partition.target();
        let is_in_sync = |replica: &NodeId| partition.in_sync.contains(replica);
        let staying = target.iter().filter(|it| is_in_sync(it)).count();
        let mut added = target.iter().filter(|it| partition.adding.contains(it));
        // Fewer copies than now are acceptable only if they are all that was asked for.
        let needed = partition.in_sync.len().min(partition.settled_count());
        partition.is_being_reassigned()
            && added.all(is_in_sync)
            && staying >= needed.max(self.policy.in_sync_min).min(target.len())
            && target.iter().any(|it| self.can_take_over(*it))
    }
}

fn remove(list: &mut Vec<NodeId>, broker: NodeId) -> bool {
    let position = list.iter().position(|member| *member == broker);
    position.map(|position| list.remove(position)).is_some()
}

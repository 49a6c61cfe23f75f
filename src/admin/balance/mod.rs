//! Chooses new replicas for partitions, to even out the brokers or to empty one. No I/O.
//!
//! # Promises
//! - The same cluster gives the same plan, so a dry run shows what will be done.
//! - A partition keeps its number of replicas, and gets new ones only on brokers that are up.
//! - A partition without a leader gets no new replica, which would wait for ever.
//! - Balancing never leaves a partition in fewer racks.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{AdminError, Broker, Partition, Result, Topic, TopicPartition};
use crate::model::NodeId;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Goal {
    /// About as many replicas, and as many leaders, on each broker that is up.
    Balance,
    /// No replica on this broker.
    Drain(NodeId),
    /// No leader on this broker. It copies nothing.
    Demote(NodeId),
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Move {
    #[serde(flatten)]
    pub key: TopicPartition,
    pub replicas: Vec<NodeId>,
    pub new_replicas: Vec<NodeId>,
    pub leader: Option<NodeId>,
    /// The first of the new replicas, if that can lead.
    pub new_leader: Option<NodeId>,
    pub bytes_to_copy: Option<u64>,
}

struct Draft<'a> {
    key: TopicPartition,
    now: &'a Partition,
    replicas: Vec<NodeId>,
}

impl Draft<'_> {
    /// A new replica is in sync by the time that the move ends.
    fn can_lead(&self, id: NodeId) -> bool {
        self.now.in_sync.contains(&id) || !self.now.replicas.contains(&id)
    }
}

/// How much each broker that is up has of something.
struct Loads(BTreeMap<NodeId, usize>);

impl Loads {
    fn new<'a>(brokers: &[Broker], held: impl Iterator<Item = &'a NodeId>) -> Self {
        let mut loads = BTreeMap::from_iter(brokers.iter().map(|broker| (broker.id, 0)));
        for &id in held {
            loads.entry(id).and_modify(|load| *load += 1);
        }
        Self(loads)
    }

    fn of(&self, id: NodeId) -> Option<usize> {
        self.0.get(&id).copied()
    }

    /// The most that a broker has when all are even.
    fn fair_share(&self) -> usize {
        self.0.values().sum::<usize>().div_ceil(self.0.len().max(1))
    }

    fn evens_out(&self, from: NodeId, to: NodeId) -> bool {
        (self.of(from).zip(self.of(to))).is_some_and(|(from, to)| from > to + 1)
    }

    fn shift(&mut self, from: NodeId, to: NodeId) {
        self.0.entry(from).and_modify(|load| *load -= 1);
        self.0.entry(to).and_modify(|load| *load += 1);
    }
}

struct Planner<'a> {
    brokers: &'a [Broker],
    drafts: Vec<Draft<'a>>,
}

/// `brokers` are those that are up.
pub(super) fn plan(brokers: &[Broker], topics: &[Topic], goal: Goal) -> Result<Vec<Move>> {
    let mut drafts = Vec::new();
    for topic in topics {
        let partitions = topic.keys().zip(&topic.partitions);
        drafts.extend(partitions.map(|(key, now)| Draft {
            key,
            now,
            replicas: now.replicas.clone(),
        }));
    }
    drafts.retain(|draft| !draft.replicas.is_empty());
    // In order of name, the first topics would move whole and the others not at all.
    fastrand::Rng::with_seed(0).shuffle(&mut drafts);
    let mut planner = Planner { brokers, drafts };
    match goal {
        Goal::Balance => planner.balance(),
        Goal::Drain(id) => planner.drain(id)?,
        Goal::Demote(id) => planner.demote(id)?,
    }
    Ok(planner.moves(goal))
}

impl Planner<'_> {
    fn replicas(&self) -> Loads {
        Loads::new(self.brokers, self.drafts.iter().flat_map(|it| &it.replicas))
    }

    fn leaders(&self) -> Loads {
        Loads::new(self.brokers, self.drafts.iter().map(|it| &it.replicas[0]))
    }

    /// Those above their share give first, so that no broker gives only to be given to.
    fn balance(&mut self) {
        let mut replicas = self.replicas();
        for floor in [replicas.fair_share(), 0] {
            while self.even_replicas(&mut replicas, floor) {}
        }
        let mut leaders = self.leaders();
        for floor in [leaders.fair_share(), 0] {
            while self.even_leaders(&mut leaders, floor) {}
        }
    }

    /// One pass, which takes from brokers that have more than `floor`. Says whether any did.
    fn even_replicas(&mut self, loads: &mut Loads, floor: usize) -> bool {
        let mut has_moved = false;
        let led = self.drafts.iter_mut().filter(|it| it.now.leader.is_some());
        for Draft { replicas, .. } in led {
            for place in 0..replicas.len() {
                let from = replicas[place];
                if loads.of(from) <= Some(floor) {
                    continue;
                }
                let crowding = |id| rack_mates(self.brokers, replicas, from, id);
                let fitting = outsiders(self.brokers, replicas)
                    .filter(|&to| loads.evens_out(from, to) && crowding(to) <= crowding(from));
                if let Some(to) = fitting.min_by_key(|&to| loads.of(to)) {
                    loads.shift(from, to);
                    (replicas[place], has_moved) = (to, true);
                }
            }
        }
        has_moved
    }

    fn even_leaders(&mut self, loads: &mut Loads, floor: usize) -> bool {
        let mut has_moved = false;
        for draft in &mut self.drafts {
            let from = draft.replicas[0];
            if let Some(place) = successor(draft, loads, from)
                && loads.of(from) > Some(floor)
                && loads.evens_out(from, draft.replicas[place])
            {
                loads.shift(from, draft.replicas[place]);
                draft.replicas.swap(0, place);
                has_moved = true;
            }
        }
        has_moved
    }

    fn drain(&mut self, from: NodeId) -> Result<()> {
        let mut loads = self.replicas();
        for Draft { key, now, replicas } in &mut self.drafts {
            let Some(place) = replicas.iter().position(|&id| id == from) else {
                continue;
            };
            if now.leader.is_none() {
                return Err(AdminError::Invalid(format!(
                    "{key} has no leader to copy from: start one of its brokers, or delete \
                     the topic"
                )));
            }
            let cost = |&to: &NodeId| (rack_mates(self.brokers, replicas, from, to), loads.of(to));
            let to = (outsiders(self.brokers, replicas).min_by_key(cost)).ok_or_else(|| {
                AdminError::Invalid(format!(
                    "every running broker has a replica of {key}, so that of broker {from} has \
                     nowhere to go: add a broker, or move only the leaders"
                ))
            })?;
            loads.shift(from, to);
            replicas[place] = to;
        }
        Ok(())
    }

    fn demote(&mut self, from: NodeId) -> Result<()> {
        let mut loads = self.leaders();
        for draft in &mut self.drafts {
            if draft.replicas[0] != from && draft.now.leader != Some(from) {
                continue;
            }
            let place = successor(draft, &loads, from).ok_or_else(|| {
                let key = &draft.key;
                AdminError::Invalid(format!("only broker {from} is in sync for {key}"))
            })?;
            loads.shift(draft.replicas[0], draft.replicas[place]);
            draft.replicas.swap(0, place);
        }
        Ok(())
    }

    fn moves(self, goal: Goal) -> Vec<Move> {
        let mut moves = Vec::new();
        for draft in self.drafts {
            let (now, first) = (draft.now, draft.replicas[0]);
            let is_up = self.brokers.iter().any(|broker| broker.id == first);
            let new_leader = (is_up && draft.can_lead(first)).then_some(first);
            let is_elected = match goal {
                Goal::Balance => new_leader.is_some() && new_leader != now.leader,
                Goal::Drain(id) | Goal::Demote(id) => now.leader == Some(id),
            };
            if is_elected || draft.replicas != now.replicas {
                let added = (draft.replicas.iter()).filter(|id| !now.replicas.contains(id));
                moves.push(Move {
                    bytes_to_copy: added.map(|_| now.size()).sum(),
                    key: draft.key,
                    replicas: now.replicas.clone(),
                    new_replicas: draft.replicas,
                    leader: now.leader,
                    new_leader,
                });
            }
        }
        moves.sort_by(|one, other| one.key.cmp(&other.key));
        moves
    }
}

fn outsiders(brokers: &[Broker], replicas: &[NodeId]) -> impl Iterator<Item = NodeId> {
    (brokers.iter().map(|broker| broker.id)).filter(|id| !replicas.contains(id))
}

/// How many of `replicas` would share a rack with `id`, if that took the place of `leaving`.
fn rack_mates(brokers: &[Broker], replicas: &[NodeId], leaving: NodeId, id: NodeId) -> usize {
    let rack = |id| brokers.iter().find(|it| it.id == id)?.rack.as_ref();
    let staying = replicas.iter().filter(|&&it| it != leaving);
    let mates = staying.filter(|&&it| rack(it).is_some() && rack(it) == rack(id));
    mates.count()
}

/// The place of the replica, other than `leader`, that can lead and leads the least.
fn successor(draft: &Draft, loads: &Loads, leader: NodeId) -> Option<usize> {
    let replicas = draft.replicas.iter().enumerate();
    let able = replicas.filter(|&(_, &id)| id != leader && draft.can_lead(id));
    let loaded = able.filter_map(|(place, &id)| Some((loads.of(id)?, place)));
    loaded.min().map(|(_, place)| place)
}

#[cfg(test)]
mod tests;

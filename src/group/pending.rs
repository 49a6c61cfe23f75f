//! Offsets that were committed in transactions that are still open.
//!
//! Of two commits for one partition, the one whose record is later in the log wins, whichever
//! takes effect first. That is the one that compaction keeps, so loading finds the same.

use std::collections::{BTreeMap, BTreeSet};

use super::Name;
use super::offsets::Committed;
use crate::model::ProducerId;

/// One group's, by topic name and partition, and then in the order of the log.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Pending(BTreeMap<(Name, i32), Vec<Commit>>);

#[derive(Debug, PartialEq)]
struct Commit {
    producer: ProducerId,
    value: Committed,
    /// A later record has taken effect, so this one never will.
    is_overtaken: bool,
}

/// Where each producer has pending offsets, so that its marker visits no others.
pub(super) type OpenTransactions = BTreeMap<ProducerId, BTreeSet<Whereabouts>>;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Whereabouts {
    pub group: Name,
    pub topic: Name,
    pub partition: i32,
}

impl Pending {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, topic: &str, partition: i32) -> bool {
        !self.is_empty() && self.0.contains_key(&(topic.into(), partition))
    }

    /// Whether a producer other than this one has an offset pending for the partition.
    pub fn has_rival(&self, producer: ProducerId, topic: &Name, partition: i32) -> bool {
        let commits = self.0.get(&(topic.clone(), partition));
        commits.is_some_and(|commits| commits.iter().any(|it| it.producer != producer))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Name, i32, &Committed)> {
        self.0.iter().flat_map(|((topic, partition), commits)| {
            commits.iter().map(move |it| (topic, *partition, &it.value))
        })
    }

    pub fn add(&mut self, producer: ProducerId, topic: Name, partition: i32, value: Committed) {
        let commits = self.0.entry((topic, partition)).or_default();
        commits.retain(|commit| commit.producer != producer);
        commits.push(Commit {
            producer,
            value,
            is_overtaken: false,
        });
    }

    /// Takes note of a record outside any transaction. After a deletion nothing is pending.
    pub fn overtake(&mut self, topic: &str, partition: i32, is_deletion: bool) {
        if self.is_empty() {
            return;
        }
        let key = (topic.into(), partition);
        if is_deletion {
            self.0.remove(&key);
        }
        for commit in self.0.get_mut(&key).into_iter().flatten() {
            commit.is_overtaken = true;
        }
    }

    /// Ends a producer's transaction, and gives the offset that takes effect, if any does.
    pub fn end(
        &mut self,
        producer: ProducerId,
        at: &Whereabouts,
        commit: bool,
    ) -> Option<Committed> {
        let key = (at.topic.clone(), at.partition);
        let commits = self.0.get_mut(&key)?;
        let position = commits.iter().position(|it| it.producer == producer)?;
        let ended = commits.remove(position);
        for earlier in &mut commits[..position] {
            earlier.is_overtaken |= commit;
        }
        if commits.is_empty() {
            self.0.remove(&key);
        }
        (commit && !ended.is_overtaken).then_some(ended.value)
    }
}

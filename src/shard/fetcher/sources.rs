//! The partitions that one fetcher copies, and which of them its next request must name.
//!
//! The leader remembers a session's partitions, so a request names only those that are new or
//! have moved, and those to forget. A partition that fails is forgotten for a while.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Instant;

use rustc_hash::FxHashMap;

use crate::model::{Offset, PartitionId};
use crate::partition::Partition;

/// One partition, during one leader epoch.
pub struct Source {
    pub partition: Rc<Partition>,
    /// Where the log starts on the disk.
    pub durable_start: Cell<Offset>,
    /// As the leader last told them.
    pub leaders_start: Cell<Offset>,
    pub leaders_high_watermark: Cell<Offset>,
    /// How often in a row it has failed.
    pub failures: Cell<u32>,
    stage: Cell<Stage>,
    listed: Cell<bool>,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// Whatever the leader says of the partition is about an earlier request.
    Unasked,
    Asked,
    Paused,
    Dropped,
}

impl Source {
    /// Whether it is neither paused nor dropped.
    pub fn is_active(&self) -> bool {
        matches!(self.stage.get(), Stage::Unasked | Stage::Asked)
    }

    pub fn note_asked(&self) {
        self.stage.set(Stage::Asked);
    }
}

#[derive(Default)]
pub struct Sources {
    all: FxHashMap<PartitionId, Rc<Source>>,
    listed: Vec<Rc<Source>>,
    forgotten: Vec<PartitionId>,
    pauses: BTreeSet<(Instant, PartitionId)>,
}

impl Sources {
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// Whether the leader has yet to be told something.
    pub fn has_news(&self) -> bool {
        !self.listed.is_empty() || !self.forgotten.is_empty()
    }

    pub fn add(&mut self, partition: Rc<Partition>) {
        let source = Rc::new(Source {
            durable_start: Cell::new(partition.start_offset()),
            leaders_start: Cell::default(),
            leaders_high_watermark: Cell::default(),
            failures: Cell::new(0),
            stage: Cell::new(Stage::Unasked),
            listed: Cell::new(false),
            partition,
        });
        self.list(&source);
        self.all.insert(source.partition.id(), source);
    }

    pub fn remove(&mut self, id: PartitionId) {
        if let Some(source) = self.all.remove(&id) {
            source.stage.set(Stage::Dropped);
            self.forgotten.push(id);
        }
    }

    /// The source that an answer for this partition is meant for.
    pub fn asked(&self, id: PartitionId) -> Option<Rc<Source>> {
        let source = self.all.get(&id)?;
        (source.stage.get() == Stage::Asked).then(|| source.clone())
    }

    /// Has the next request name the partition.
    pub fn list(&mut self, source: &Rc<Source>) {
        if !source.listed.replace(true) {
            self.listed.push(source.clone());
        }
    }

    pub fn pause(&mut self, source: &Source, until: Instant) {
        if source.is_active() {
            source.stage.set(Stage::Paused);
            self.forgotten.push(source.partition.id());
            self.pauses.insert((until, source.partition.id()));
        }
    }

    pub fn next_resumption(&self) -> Option<Instant> {
        self.pauses.first().map(|&(until, _)| until)
    }

    /// Begins again with a leader that remembers nothing.
    pub fn start_over(&mut self) {
        self.forgotten.clear();
        for source in Vec::from_iter(self.all.values().filter(|it| it.is_active()).cloned()) {
            source.stage.set(Stage::Unasked);
            self.list(&source);
        }
    }

    /// The partitions for the next request, with those whose pause is over, topic by topic.
    pub fn take_listed(&mut self, now: Instant) -> Vec<Rc<Source>> {
        while self.next_resumption().is_some_and(|until| until <= now) {
            let (_, id) = self.pauses.pop_first().expect("there is a pause");
            let paused = self.all.get(&id).filter(|it| !it.is_active());
            if let Some(source) = paused.cloned() {
                source.stage.set(Stage::Unasked);
                self.list(&source);
            }
        }
        let capacity = self.listed.len();
        let mut listed = std::mem::replace(&mut self.listed, Vec::with_capacity(capacity));
        listed.iter().for_each(|source| source.listed.set(false));
        listed.retain(|source| source.is_active());
        listed.sort_unstable_by_key(|source| source.partition.id().topic);
        listed
    }

    /// The partitions for the leader to forget, in order. None of them is asked for again.
    pub fn take_forgotten(&mut self) -> Vec<PartitionId> {
        let mut forgotten = std::mem::take(&mut self.forgotten);
        forgotten.retain(|id| self.all.get(id).is_none_or(|source| !source.is_active()));
        forgotten.sort_unstable();
        forgotten
    }
}

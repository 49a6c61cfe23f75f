//! Takes the producers' state back to an earlier offset, as truncating a log must.
//!
//! Only records above the high watermark are truncated, unless an election was unclean. So a
//! replicated log keeps a savepoint at or below it: what each producer was before its first
//! batch from there on. A second one gathers until the high watermark reaches it, and then
//! takes over.
//!
//! # Limits
//! Two entries for each producer that has a batch near the log's end, however long the high
//! watermark stalls, and none once it reaches the end.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::Producers;
use super::sequences::Producer;
use super::transactions::Transactor;
use crate::model::{Offset, ProducerId};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Savepoints {
    older: Savepoint,
    newer: Savepoint,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Savepoint {
    offset: Offset,
    /// The producers with a batch between here and the next savepoint, as they were here.
    saved: FxHashMap<ProducerId, (Option<Producer>, Transactor)>,
}

impl Savepoint {
    fn at(offset: Offset) -> Self {
        let saved = FxHashMap::default();
        Self { offset, saved }
    }
}

impl Savepoints {
    fn at(offset: Offset) -> Box<Self> {
        Box::new(Self {
            older: Savepoint::at(offset),
            newer: Savepoint::at(offset),
        })
    }

    pub fn advance(&mut self, high_watermark: Offset, end: Offset) {
        if high_watermark >= end {
            (self.older, self.newer) = (Savepoint::at(end), Savepoint::at(end));
        } else if high_watermark >= self.newer.offset {
            self.older = std::mem::replace(&mut self.newer, Savepoint::at(end));
        }
    }

    pub fn producers(&self) -> impl Iterator<Item = &Producer> {
        let saved = self.older.saved.values().chain(self.newer.saved.values());
        saved.filter_map(|(producer, _)| producer.as_ref())
    }
}

impl Producers {
    /// Says whether the log, which now ends at `end`, has other replicas and so may be truncated.
    pub fn set_replicated(&mut self, replicated: bool, end: Offset) {
        if replicated != self.savepoints.is_some() {
            self.savepoints = replicated.then(|| Savepoints::at(end));
        }
    }

    pub fn is_replicated(&self) -> bool {
        self.savepoints.is_some()
    }

    /// Called before a producer changes.
    pub(super) fn save(&mut self, id: ProducerId) {
        let transactor = self.transactor(id);
        if let Some(savepoints) = &mut self.savepoints {
            let saved = savepoints.newer.saved.entry(id);
            saved.or_insert_with(|| (self.table.get(id).cloned(), transactor));
        }
    }

    /// An earlier state, and the offset from which it must record the log's batches to become
    /// the state at `to`. The log begins at `start`, and lacks no batch from `intact` on.
    pub fn rewound(&self, to: Offset, start: Offset, intact: Offset) -> (Self, Offset) {
        if let Some(Savepoints { older, newer }) = self.savepoints.as_deref() {
            let target = if newer.offset <= to { newer } else { older };
            let from = if target.saved.is_empty() {
                to
            } else {
                target.offset
            };
            if target.offset <= to && (from == to || from >= intact) {
                let mut rewound = self.clone();
                rewound.restore(newer);
                let mut savepoints = Savepoints::at(target.offset);
                if newer.offset <= to {
                    savepoints.older = older.clone();
                } else {
                    rewound.restore(older);
                }
                rewound.savepoints = Some(savepoints);
                return (rewound, from);
            }
        }
        let from = if self.is_empty() { to } else { start };
        let mut empty = Self::default();
        empty.set_replicated(self.savepoints.is_some(), from);
        (empty, from)
    }

    fn restore(&mut self, Savepoint { offset, saved }: &Savepoint) {
        for (&id, (producer, _)) in saved {
            match producer {
                Some(producer) => self.table.insert(producer.clone()),
                None => self.table.remove(id),
            }
        }
        if let Some(transactions) = &mut self.transactions {
            let then = saved.iter().map(|(&id, &(_, transactor))| (id, transactor));
            transactions.rewind(*offset, then);
        }
    }
}

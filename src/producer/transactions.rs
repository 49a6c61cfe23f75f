//! A partition's transactions: those that are open, and those whose markers may yet be lost.
//!
//! A transaction is decided only once its marker is below the high watermark. Until then
//! another leader could end it the other way, so it holds back the last stable offset.

use std::collections::{BTreeSet, VecDeque};

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::verification::Verifications;
use crate::model::{Offset, ProducerId, Timestamp};
use crate::record::Marker;

/// Kafka's `transaction.version`, as far as a partition can tell them apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TransactionVersion {
    /// A producer keeps its epoch from one transaction to the next.
    Classic,
    /// Each marker carries a new epoch, which the next transaction uses (KIP-890).
    V2,
}

impl TransactionVersion {
    /// That of a request of which `first` is the first version to belong to KIP-890.
    pub fn of(version: i16, first: i16) -> Self {
        match version >= first {
            true => Self::V2,
            false => Self::Classic,
        }
    }

    /// As `transaction.version` counts. Level 1 only changed the stored format.
    pub fn level(self) -> i16 {
        match self {
            Self::Classic => 0,
            Self::V2 => 2,
        }
    }

    pub fn at_level(level: i16) -> Self {
        Self::of(level, Self::V2.level())
    }
}

/// A transaction whose records `read_committed` consumers must skip.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Aborted {
    pub producer: ProducerId,
    pub first_offset: Offset,
    pub marker_offset: Offset,
    /// Every transaction that ends later begins at or after this offset.
    pub stable_offset: Offset,
}

/// What is known of a producer that uses transactions, besides its sequence numbers.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Transactor {
    /// The first offset of its open transaction.
    pub open_since: Option<Offset>,
    /// That of its last marker.
    pub coordinator_epoch: Option<i32>,
    /// The time of that marker, until another transaction opens.
    pub ended_at: Option<Timestamp>,
}

/// A marker that is not yet below the high watermark.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Undecided {
    marker_offset: Offset,
    /// Where the oldest transaction began that was open just before it.
    oldest_open: Offset,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Transactions {
    transactors: FxHashMap<ProducerId, Transactor>,
    /// The first offsets of the open transactions.
    open: BTreeSet<Offset>,
    undecided: VecDeque<Undecided>,
    #[serde(skip)]
    pub verifications: Verifications,
}

impl Transactions {
    pub fn transactor(&self, id: ProducerId) -> Transactor {
        self.transactors.get(&id).copied().unwrap_or_default()
    }

    /// Whether each open transaction has one transactor, and the other way round.
    pub fn is_coherent(&self) -> bool {
        let transactors = self.transactors.values();
        let mut open = Vec::from_iter(transactors.filter_map(|each| each.open_since));
        open.sort_unstable();
        open.iter().eq(&self.open)
    }

    /// Where the oldest transaction that is not decided begins.
    pub fn first_unstable(&self) -> Option<Offset> {
        match self.undecided.front() {
            Some(undecided) => Some(undecided.oldest_open),
            None => self.open.first().copied(),
        }
    }

    /// Notes a transactional batch, which opens a transaction unless one is open.
    pub fn join(&mut self, id: ProducerId, offset: Offset) {
        let transactor = self.transactors.entry(id).or_default();
        if transactor.open_since.is_none() {
            (transactor.open_since, transactor.ended_at) = (Some(offset), None);
            self.open.insert(offset);
            self.verifications.void(id, None);
        }
    }

    /// Notes a marker, and describes the transaction if the marker aborts one that has records.
    pub fn end(
        &mut self,
        marker: &Marker,
        marker_offset: Offset,
        time: Timestamp,
    ) -> Option<Aborted> {
        self.verifications.void(marker.producer, Some(marker.epoch));
        let transactor = self.transactors.entry(marker.producer).or_default();
        transactor.coordinator_epoch = Some(marker.coordinator_epoch);
        transactor.ended_at = Some(time);
        let first_offset = transactor.open_since.take()?;
        self.undecided.push_back(Undecided {
            marker_offset,
            oldest_open: *self.open.first().expect("this transaction is open"),
        });
        self.open.remove(&first_offset);
        (!marker.commit).then(|| Aborted {
            producer: marker.producer,
            first_offset,
            marker_offset,
            stable_offset: *self.open.first().unwrap_or(&marker_offset.after(1)),
        })
    }

    pub fn decide_below(&mut self, high_watermark: Offset) {
        let is_decided = |undecided: &mut Undecided| undecided.marker_offset < high_watermark;
        while self.undecided.pop_front_if(is_decided).is_some() {}
    }

    /// Forgets the transactors that `is_known` rejects. None of them may have a transaction open.
    pub fn retain(&mut self, is_known: impl Fn(ProducerId) -> bool) {
        self.transactors.retain(|&id, _| is_known(id));
        self.transactors.shrink_to(2 * self.transactors.len());
    }

    /// Goes back to `offset`, given what each producer that has appended since was then.
    pub fn rewind(&mut self, offset: Offset, then: impl Iterator<Item = (ProducerId, Transactor)>) {
        self.transactors.extend(then);
        let transactors = self.transactors.values();
        self.open = transactors.filter_map(|each| each.open_since).collect();
        self.undecided.retain(|each| each.marker_offset < offset);
        self.verifications = Verifications::default();
    }
}

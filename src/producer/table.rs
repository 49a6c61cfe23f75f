//! A partition's producers by id.
//!
//! Entries lie inside the table, so the usual batch follows no pointer and allocates nothing.

use std::hash::BuildHasher;

use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::sequences::Producer;
use crate::model::ProducerId;

#[derive(Clone, Debug, Default)]
pub struct Table(HashTable<Producer>);

#[inline]
fn hash(id: ProducerId) -> u64 {
    FxBuildHasher.hash_one(id)
}

impl Table {
    #[inline]
    pub fn get(&self, id: ProducerId) -> Option<&Producer> {
        self.0.find(hash(id), |producer| producer.id == id)
    }

    #[inline]
    pub fn get_mut(&mut self, id: ProducerId) -> Option<&mut Producer> {
        self.0.find_mut(hash(id), |producer| producer.id == id)
    }

    /// The entry that is most likely that of `id`. It is found without loading any entry, so
    /// prefetching it does not stall.
    #[inline]
    pub fn likely_entry(&self, id: ProducerId) -> Option<&Producer> {
        self.0.iter_hash(hash(id)).next()
    }

    pub fn insert(&mut self, producer: Producer) {
        let id = producer.id;
        let entry = (self.0).entry(hash(id), |known| known.id == id, |known| hash(known.id));
        entry.insert(producer);
    }

    pub fn remove(&mut self, id: ProducerId) {
        if let Ok(entry) = self.0.find_entry(hash(id), |producer| producer.id == id) {
            entry.remove();
        }
    }

    /// Also gives back the memory that is no longer needed.
    pub fn retain(&mut self, stays: impl Fn(&Producer) -> bool) {
        self.0.retain(|producer| stays(producer));
        self.0.shrink_to(2 * self.0.len(), |known| hash(known.id));
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Producer> {
        self.0.iter()
    }
}

impl Serialize for Table {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(&self.0)
    }
}

impl<'de> Deserialize<'de> for Table {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let producers = Vec::<Producer>::deserialize(deserializer)?;
        let mut table = Self(HashTable::with_capacity(producers.len()));
        producers.into_iter().for_each(|each| table.insert(each));
        Ok(table)
    }
}

//! Named timeouts, of which only the earliest needs a timer.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

/// At most one deadline for each key. Every operation takes logarithmic time.
#[derive(Debug)]
pub struct Deadlines<Key> {
    by_key: BTreeMap<Key, Instant>,
    by_time: BTreeSet<(Instant, Key)>,
}

impl<Key> Default for Deadlines<Key> {
    fn default() -> Self {
        Self {
            by_key: BTreeMap::new(),
            by_time: BTreeSet::new(),
        }
    }
}

impl<Key: Ord + Clone> Deadlines<Key> {
    /// Replaces the key's deadline, if it has one.
    pub fn set(&mut self, key: Key, due: Instant) {
        self.cancel(&key);
        self.by_key.insert(key.clone(), due);
        self.by_time.insert((due, key));
    }

    pub fn cancel(&mut self, key: &Key) {
        if let Some((key, due)) = self.by_key.remove_entry(key) {
            self.by_time.remove(&(due, key));
        }
    }

    pub fn earliest(&self) -> Option<Instant> {
        self.by_time.first().map(|(due, _)| *due)
    }

    /// Removes the earliest deadline if it has come.
    pub fn pop_due(&mut self, now: Instant) -> Option<Key> {
        self.earliest().filter(|due| *due <= now)?;
        let (_, key) = self.by_time.pop_first()?;
        self.by_key.remove(&key);
        Some(key)
    }
}

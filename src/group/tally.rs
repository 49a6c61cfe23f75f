//! How many members share each of something, so that no request has to visit them all.

use std::borrow::Borrow;
use std::collections::BTreeMap;

#[derive(Debug, PartialEq)]
pub(super) struct Tally<Key>(BTreeMap<Key, usize>);

impl<Key> Default for Tally<Key> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<Key: Ord + Clone> Tally<Key> {
    pub fn add<'a>(&mut self, keys: impl IntoIterator<Item = &'a Key>)
    where
        Key: 'a,
    {
        for key in keys {
            *self.0.entry(key.clone()).or_default() += 1;
        }
    }

    /// Takes back keys that were added.
    pub fn subtract<'a>(&mut self, keys: impl IntoIterator<Item = &'a Key>)
    where
        Key: 'a,
    {
        for key in keys {
            match self.0.get_mut(key) {
                Some(count @ 2..) => *count -= 1,
                _ => drop(self.0.remove(key)),
            }
        }
    }

    pub fn count<Borrowed: Ord + ?Sized>(&self, key: &Borrowed) -> usize
    where
        Key: Borrow<Borrowed>,
    {
        self.0.get(key).copied().unwrap_or(0)
    }

    /// How many keys have a count above zero.
    pub fn distinct(&self) -> usize {
        self.0.len()
    }

    /// Those with a count above zero, in order.
    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        self.0.keys()
    }
}

//! A set of offsets that lie close together, at a bit for each.

use std::ops::Range;

use super::keys::Full;
use crate::model::Offset;

const WORD_BITS: usize = u64::BITS as usize;

pub struct OffsetSet {
    /// The offset of the first bit. No lower one may be passed in.
    base: Offset,
    words: Vec<u64>,
}

impl OffsetSet {
    pub fn starting_at(base: Offset) -> Self {
        let words = Vec::new();
        Self { base, words }
    }

    pub fn base(&self) -> Offset {
        self.base
    }

    /// The bytes of memory held.
    pub fn size(&self) -> usize {
        self.words.capacity() * size_of::<u64>()
    }

    /// Makes room for `offset`, allocating at most `spare` bytes.
    pub fn reserve(&mut self, offset: Offset, spare: usize) -> Result<(), Full> {
        let (word, _) = self.locate(offset);
        let length = self.words.len();
        if word >= self.words.capacity() {
            let capacity = word + 1 + length / 4;
            if capacity > spare / size_of::<u64>() {
                return Err(Full);
            }
            self.words.reserve_exact(capacity - length);
        }
        self.words.resize(length.max(word + 1), 0);
        Ok(())
    }

    /// Adds an offset for which room was reserved.
    pub fn insert(&mut self, offset: Offset) {
        let (word, bit) = self.locate(offset);
        self.words[word] |= bit;
    }

    /// Removes an offset that was inserted.
    pub fn remove(&mut self, offset: Offset) {
        let (word, bit) = self.locate(offset);
        self.words[word] &= !bit;
    }

    pub fn contains(&self, offset: Offset) -> bool {
        let (word, bit) = self.locate(offset);
        self.words.get(word).is_some_and(|word| word & bit != 0)
    }

    /// How many of `offsets` are in the set.
    pub fn count(&self, offsets: Range<Offset>) -> usize {
        let offsets = (offsets.start.0..offsets.end.0).map(Offset);
        offsets.filter(|&offset| self.contains(offset)).count()
    }

    fn locate(&self, offset: Offset) -> (usize, u64) {
        let index = offset.0.wrapping_sub(self.base.0) as usize;
        (index / WORD_BITS, 1 << (index % WORD_BITS))
    }
}

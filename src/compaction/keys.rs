//! The latest offset of each key, in a table that can say what it will take to grow.
//!
//! Whole keys are stored and compared, so two keys are never taken for one. They are
//! spread over parts that grow separately: no insertion moves more than a part, which
//! keeps both the pause and the extra memory of a move small.

use std::hash::{DefaultHasher, Hasher};

use hashbrown::HashTable;

use crate::model::Offset;

/// The size that a part has when the memory is used up.
const PART_SIZE: usize = 256 << 10;
const PARTS_MAX: usize = 1 << 16;
/// No less than the first allocation of a part's table.
const TABLE_SIZE_MIN: usize = 128;

pub struct Keys {
    parts: Vec<Part>,
    /// Has taken in a secret, so that producers cannot choose keys that collide.
    hasher: DefaultHasher,
    size: usize,
}

#[derive(Default)]
struct Part {
    entries: HashTable<Entry>,
    /// The keys, end to end.
    bytes: Vec<u8>,
}

struct Entry {
    offset: Offset,
    start: u32,
    length: u32,
}

/// A new key needs more memory than is left.
pub struct Full;

impl Keys {
    /// A table that will not be let grow beyond `size_max`.
    pub fn new(size_max: usize, seed: u64) -> Self {
        let count = (size_max / PART_SIZE).clamp(1, PARTS_MAX);
        let mut hasher = DefaultHasher::new();
        hasher.write_u64(seed);
        Self {
            parts: (0..count).map(|_| Part::default()).collect(),
            hasher,
            size: count * size_of::<Part>(),
        }
    }

    /// The bytes of memory held.
    pub fn size(&self) -> usize {
        self.size
    }

    pub fn get(&self, key: &[u8]) -> Option<Offset> {
        let hash = hash(&self.hasher, key);
        let Part { entries, bytes } = &self.parts[part_index(hash, self.parts.len())];
        let entry = entries.find(hash, |entry| entry.key(bytes) == key)?;
        Some(entry.offset)
    }

    /// Sets the offset of `key` and gives the one it had, allocating at most `spare` bytes.
    pub fn set(
        &mut self,
        key: &[u8],
        offset: Offset,
        spare: usize,
    ) -> Result<Option<Offset>, Full> {
        let hash_of = |key: &[u8]| hash(&self.hasher, key);
        let (hash, size) = (hash_of(key), &mut self.size);
        let index = part_index(hash, self.parts.len());
        let part = &mut self.parts[index];
        if let Some(entry) = part
            .entries
            .find_mut(hash, |entry| entry.key(&part.bytes) == key)
        {
            return Ok(Some(std::mem::replace(&mut entry.offset, offset)));
        }

        let size_before = part.size();
        part.reserve(key.len(), spare)?;
        let Part { entries, bytes } = part;
        let entry = Entry {
            offset,
            start: bytes.len() as u32,
            length: key.len() as u32,
        };
        bytes.extend_from_slice(key);
        entries.insert_unique(hash, entry, |entry| hash_of(entry.key(bytes)));
        *size += part.size() - size_before;
        Ok(None)
    }
}

fn hash(seeded: &DefaultHasher, key: &[u8]) -> u64 {
    let mut hasher = seeded.clone();
    hasher.write(key);
    hasher.finish()
}

/// Uses the middle of the hash, because the tables use both its ends.
fn part_index(hash: u64, count: usize) -> usize {
    (usize::from((hash >> 32) as u16) * count) >> u16::BITS
}

impl Part {
    fn size(&self) -> usize {
        self.entries.allocation_size() + self.bytes.capacity()
    }

    /// Makes room for a key's bytes, if `spare` covers that and the table's next doubling.
    /// A new allocation counts in full, since the old one lives until it is copied.
    fn reserve(&mut self, length: usize, spare: usize) -> Result<(), Full> {
        let table = if self.entries.len() == self.entries.capacity() {
            TABLE_SIZE_MIN.max(2 * self.entries.allocation_size())
        } else {
            0
        };
        let spare = spare.checked_sub(table).ok_or(Full)?;
        let used = self.bytes.len();
        if used + length > self.bytes.capacity() {
            let capacity = used + length + used / 4;
            if capacity > spare.min(u32::MAX as usize) {
                return Err(Full);
            }
            self.bytes.reserve_exact(capacity - used);
        }
        Ok(())
    }
}

impl Entry {
    fn key<'a>(&self, bytes: &'a [u8]) -> &'a [u8] {
        &bytes[self.start as usize..][..self.length as usize]
    }
}

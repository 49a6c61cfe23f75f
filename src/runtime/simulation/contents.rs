//! A simulated file's bytes and length, with all that a power loss could undo.

use std::ops::Range;

use fastrand::Rng;

/// The unit that a device writes wholly or not at all.
pub const SECTOR_SIZE: usize = 512;

#[derive(Default)]
pub struct Contents {
    /// What a read sees.
    pub bytes: Vec<u8>,
    /// Space that the file holds beyond its bytes.
    pub held: u64,
    /// Oldest first.
    unsynced: Vec<Undo>,
}

/// What one change replaced.
struct Undo {
    serial: u64,
    length: usize,
    /// A sector boundary.
    position: usize,
    bytes: Vec<u8>,
}

impl Contents {
    /// Writes from a sector boundary.
    pub fn write(&mut self, position: usize, bytes: &[u8], serial: u64) {
        self.remember(position..position + bytes.len(), serial);
        overlay(&mut self.bytes, position, bytes);
    }

    /// Makes these bytes durable, and the length that reaches them, but nothing else.
    pub fn write_synced(&mut self, position: usize, bytes: &[u8]) {
        let end = position + bytes.len();
        overlay(&mut self.bytes, position, bytes);
        for undo in &mut self.unsynced {
            undo.length = undo.length.max(end);
            let from = position.max(undo.position);
            let to = end.min(undo.position + undo.bytes.len());
            if from < to {
                let kept = &bytes[from - position..to - position];
                overlay(&mut undo.bytes, from - undo.position, kept);
            }
        }
    }

    pub fn set_length(&mut self, length: usize, serial: u64) {
        let cut = length - length % SECTOR_SIZE;
        self.remember(cut..self.bytes.len().max(cut), serial);
        resize(&mut self.bytes, length);
    }

    /// The bytes of `range` that the file has.
    pub fn read(&self, range: Range<usize>) -> &[u8] {
        &self.bytes[range.start.min(self.bytes.len())..range.end.min(self.bytes.len())]
    }

    /// Makes the changes up to `serial` durable.
    pub fn sync(&mut self, serial: u64) {
        self.unsynced.retain(|undo| undo.serial > serial);
    }

    /// Leaves each sector, and the length, as they were at some time since their last sync.
    pub fn lose_power(&mut self, random: &mut Rng) {
        let (sector_loss, length_loss) = (random_loss(random), random_loss(random));
        let mut length = self.bytes.len();
        for undo in std::mem::take(&mut self.unsynced).into_iter().rev() {
            let positions = (undo.position..).step_by(SECTOR_SIZE);
            for (position, sector) in positions.zip(undo.bytes.chunks(SECTOR_SIZE)) {
                if random.f32() < sector_loss {
                    overlay(&mut self.bytes, position, sector);
                }
            }
            if random.f32() < length_loss {
                length = undo.length;
            }
        }
        resize(&mut self.bytes, length);
    }

    fn remember(&mut self, range: Range<usize>, serial: u64) {
        let mut bytes = self.read(range.clone()).to_vec();
        resize(&mut bytes, range.len());
        self.unsynced.push(Undo {
            serial,
            length: self.bytes.len(),
            position: range.start,
            bytes,
        });
    }
}

/// The share of unsynced changes to lose. The extremes find bugs that an even chance hides.
pub fn random_loss(random: &mut Rng) -> f32 {
    random
        .choice([0.0, 0.05, 0.5, 1.0])
        .expect("there are choices")
}

fn overlay(target: &mut Vec<u8>, position: usize, bytes: &[u8]) {
    let end = position + bytes.len();
    resize(target, end.max(target.len()));
    target[position..end].copy_from_slice(bytes);
}

/// `Vec::resize` goes byte by byte in a debug build, where it would take most of a test's time.
fn resize(bytes: &mut Vec<u8>, length: usize) {
    bytes.truncate(length);
    bytes.extend_from_slice(&vec![0; length - bytes.len()]);
}

//! What a checkpoint holds, inside its [envelope](super::envelope).
//!
//! A [cut](super::cut) is recorded as a checkpoint of one log.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::cleaning::Cleaning;
use super::envelope::{Format, Unreadable};
use super::epochs::Epochs;
use super::journal::Cursor;
use super::journal_format::Entry;
use super::segment::{SegmentLimits, StoredSegment};
use crate::model::{Offset, PartitionId, ShardId};
use crate::producer::Producers;

const FORMAT: Format = Format {
    name: "corelog checkpoint",
    version: 5,
};

const IMPOSSIBLE: &str = "a checkpoint holds an impossible state of a log";

/// The low bits of a salt are random. The others count the runs, so that the last one can be told
/// without its checkpoint.
const SALT_RANDOM_BITS: u32 = 44;

pub fn next_salt(last: u64, random: u64) -> u64 {
    let run = (last >> SALT_RANDOM_BITS) + 1;
    (run << SALT_RANDOM_BITS) | (random & ((1 << SALT_RANDOM_BITS) - 1))
}

#[derive(Default, Serialize, Deserialize)]
pub struct Checkpoint {
    /// Tells this run's checkpoints and commits from those of every other.
    pub salt: u64,
    /// In a base checkpoint: this many shards have a checkpoint file, if only a void one.
    pub shards: usize,
    /// The first commit to replay. Earlier ones are in synced segments.
    pub replay_from: Cursor,
    /// Whether the shard stopped here, with every file trimmed. In a base checkpoint: whether a
    /// repair wrote it, and no run has begun since. The shards' files are then not even read.
    pub clean: bool,
    /// Each an encoded [`LogState`], so that a log that has not changed is not encoded again.
    pub logs: BTreeMap<PartitionId, Bytes>,
    /// The last cut of each log in this run. One that is not among `logs` was removed.
    pub cuts: BTreeMap<PartitionId, CutMark>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct CutMark {
    /// Counts the shard's cuts.
    pub number: u64,
    /// The log's entries in the commits up to this one are void.
    pub last_commit: u64,
}

/// All that must be known to serve a log without reading it.
#[derive(Clone, Deserialize)]
pub struct LogState {
    pub(super) outline: Outline,
    pub(super) producers: Producers,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Outline {
    pub topic: Arc<str>,
    pub start_offset: Offset,
    pub high_watermark: Offset,
    pub end_offset: Offset,
    /// No marker from here on aborts a transaction.
    pub aborts_end: Offset,
    pub segments: Vec<StoredSegment>,
    pub epochs: Epochs,
    pub cleaning: Cleaning,
    pub limits: SegmentLimits,
    pub refetch_from: Option<Offset>,
}

impl LogState {
    pub(super) fn empty(topic: Arc<str>, limits: SegmentLimits) -> Self {
        let outline = Outline {
            topic,
            start_offset: Offset(0),
            high_watermark: Offset(0),
            end_offset: Offset(0),
            aborts_end: Offset(0),
            segments: Vec::new(),
            epochs: Epochs::default(),
            cleaning: Cleaning::default(),
            limits,
            refetch_from: None,
        };
        let producers = Producers::default();
        Self { outline, producers }
    }

    pub fn topic(&self) -> &str {
        &self.outline.topic
    }

    pub(super) fn encode(outline: &Outline, producers: &Producers) -> Bytes {
        let encoded = postcard::to_stdvec(&(outline, producers)).expect("a log's state encodes");
        encoded.into_boxed_slice().into()
    }

    pub(super) fn decode(bytes: &[u8]) -> io::Result<Self> {
        let state = postcard::from_bytes(bytes).ok().filter(Self::is_coherent);
        state.ok_or_else(|| io::Error::other(IMPOSSIBLE))
    }
}

impl Checkpoint {
    /// Takes over what `cut` says of its log, unless this knows of that cut or a later one.
    pub fn absorb(&mut self, mut cut: Self) {
        for (id, mark) in cut.cuts {
            if self
                .cuts
                .get(&id)
                .is_none_or(|known| known.number < mark.number)
            {
                self.cuts.insert(id, mark);
                self.logs.remove(&id);
                self.logs.extend(cut.logs.remove_entry(&id));
            }
        }
    }

    /// Lays the logs of the shards' checkpoints over those of this, the base.
    pub fn take_logs_of(&mut self, shards: &mut BTreeMap<ShardId, Self>) {
        // Removals go first, because a replica that one shard removed may be back on another.
        for id in shards.values().flat_map(|shard| shard.cuts.keys()) {
            self.logs.remove(id);
        }
        for shard in shards.values_mut() {
            self.logs.append(&mut shard.logs);
        }
    }

    /// Whether a cut has taken back this entry of the commit with this number.
    pub fn voids(&self, entry: &Entry, commit: u64) -> bool {
        let cut = self.cuts.get(&entry.partition);
        cut.is_some_and(|cut| commit <= cut.last_commit)
    }

    pub fn encode(&self) -> Vec<u8> {
        let logs = self.logs.values().map(|log| log.len() + 32).sum::<usize>();
        FORMAT.encode(self, logs + 64)
    }

    pub fn decode(file: &[u8]) -> Result<Self, Unreadable> {
        FORMAT.decode(file)
    }

    pub fn decode_logs(&self) -> Result<BTreeMap<PartitionId, LogState>, Unreadable> {
        let decode = |(&id, bytes): (_, &Bytes)| Some((id, LogState::decode(bytes).ok()?));
        let logs = self.logs.iter().map(decode).collect::<Option<_>>();
        logs.ok_or(Unreadable::Damaged(IMPOSSIBLE))
    }
}

//! The names of everything in a log dir, and Kafka's small text files.
//!
//! ```text
//! <topic>-<index>/<base offset>.log, .index, .timeindex, .txnindex    as in Kafka
//! <topic>-<index>/partition.metadata, leader-epoch-checkpoint
//! <topic>-<index>/corelog-gaps   empty; compaction may have left offsets out of this log
//! corelog/checkpoint             every log, as this run found it
//! corelog/checkpoint-<shard>     the logs that a shard has changed since
//! corelog/journal-<shard>-<n>    commits that no checkpoint covers yet
//! corelog/roster-<shard>         the journal files that a shard uses in this run
//! corelog/cut-<shard>-<n>        a truncation or removal that no checkpoint covers yet
//! corelog/reserve-<shard>        holds space for when the disk is full
//! corelog/staging-<name>/        compacted segments, until they replace the old ones
//! corelog/staging-<name>/swap    what they replace, once that has begun
//! corelog/damaged/<time>/        what a repair took out, for the operator to delete
//! corelog/trash/                 files whose space is being freed
//! ```

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::model::{Offset, ShardId, TopicId};

pub const PARTITION_METADATA: &str = "partition.metadata";
pub const EPOCHS: &str = "leader-epoch-checkpoint";
pub const GAPS_NOTE: &str = "corelog-gaps";
pub const SWAP_NOTE: &str = "swap";

/// One of a segment's files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Log,
    OffsetIndex,
    TimeIndex,
    /// Only a segment that has aborted transactions has one.
    AbortIndex,
}

/// A value for each of a segment's files, in the order of [`Kind::ALL`].
pub type PerKind<T> = [T; 4];

impl Kind {
    pub const ALL: PerKind<Self> = [
        Self::Log,
        Self::OffsetIndex,
        Self::TimeIndex,
        Self::AbortIndex,
    ];

    fn extension(self) -> &'static str {
        match self {
            Self::Log => "log",
            Self::OffsetIndex => "index",
            Self::TimeIndex => "timeindex",
            Self::AbortIndex => "txnindex",
        }
    }

    pub fn file_name(self, base: Offset) -> String {
        format!("{:020}.{}", base.0, self.extension())
    }
}

/// The base offset in the name of a segment's file.
pub fn segment_of(name: &str) -> Option<Offset> {
    let base = Offset(name.split_once('.')?.0.parse().ok()?);
    Kind::ALL
        .iter()
        .any(|kind| kind.file_name(base) == name)
        .then_some(base)
}

pub fn partition_folder(topic: &str, index: i32) -> String {
    format!("{topic}-{index}")
}

/// The index in the name of a partition's folder.
pub fn partition_of(name: &str) -> Option<i32> {
    name.rsplit_once('-')?.1.parse().ok()
}

pub fn is_partition_folder(name: &str) -> bool {
    partition_of(name).is_some()
}

pub fn partition_metadata(topic: TopicId) -> String {
    format!("version: 0\ntopic_id: {topic}")
}

pub fn topic_in_partition_metadata(contents: &[u8]) -> Option<TopicId> {
    str::from_utf8(contents)
        .ok()?
        .rsplit_once("topic_id: ")?
        .1
        .parse()
        .ok()
}

pub fn own_folder(root: &Path) -> PathBuf {
    root.join("corelog")
}

pub fn trash_folder(root: &Path) -> PathBuf {
    own_folder(root).join("trash")
}

pub fn damaged_folder(root: &Path) -> PathBuf {
    own_folder(root).join("damaged")
}

/// A topic's name may leave no room for a suffix.
pub fn stray_folder(root: &Path, salt: u64, count: usize) -> PathBuf {
    root.join(format!("{salt:x}.{count}-stray"))
}

pub fn staging_name(unique: &str) -> String {
    format!("staging-{unique}")
}

pub fn is_staging_name(name: &str) -> bool {
    name.starts_with(&staging_name(""))
}

pub fn base_checkpoint(root: &Path) -> PathBuf {
    own_folder(root).join("checkpoint")
}

pub fn shard_checkpoint(root: &Path, shard: ShardId) -> PathBuf {
    own_folder(root).join(format!("checkpoint-{}", shard.0))
}

pub fn shard_of_checkpoint(name: &str) -> Option<ShardId> {
    name.strip_prefix("checkpoint-")?.parse().ok().map(ShardId)
}

pub fn roster_file(root: &Path, shard: ShardId) -> PathBuf {
    own_folder(root).join(format!("roster-{}", shard.0))
}

pub fn shard_of_roster(name: &str) -> Option<ShardId> {
    name.strip_prefix("roster-")?.parse().ok().map(ShardId)
}

pub fn reserve_file(root: &Path, shard: ShardId) -> PathBuf {
    own_folder(root).join(format!("reserve-{}", shard.0))
}

pub fn shard_of_reserve(name: &str) -> Option<ShardId> {
    name.strip_prefix("reserve-")?.parse().ok().map(ShardId)
}

pub fn cut_file(root: &Path, shard: ShardId, number: u64) -> PathBuf {
    own_folder(root).join(format!("cut-{}-{number}", shard.0))
}

/// Whether it is a cut or a roster, or the draft of one, which only its own run needs.
pub fn is_of_one_run(name: &str) -> bool {
    name.starts_with("cut-") || name.starts_with("roster-")
}

pub fn shard_of_cut(name: &str) -> Option<ShardId> {
    let (shard, number) = name.strip_prefix("cut-")?.split_once('-')?;
    number.parse::<u64>().and(shard.parse()).ok().map(ShardId)
}

pub fn journal_file(root: &Path, shard: ShardId, number: u32) -> PathBuf {
    own_folder(root).join(format!("journal-{}-{number}", shard.0))
}

pub fn parse_journal_name(name: &str) -> Option<(ShardId, u32)> {
    let (shard, number) = name.strip_prefix("journal-")?.split_once('-')?;
    Some((ShardId(shard.parse().ok()?), number.parse().ok()?))
}

/// The numbers of each shard's journal files.
pub fn journals_among(names: &[String]) -> BTreeMap<ShardId, Vec<u32>> {
    let mut journals = BTreeMap::<_, Vec<_>>::new();
    for (shard, number) in names.iter().filter_map(|name| parse_journal_name(name)) {
        journals.entry(shard).or_default().push(number);
    }
    journals
}

//! A reading of a node, taken on demand: what each shard has counted, holds and uses.

use std::path::PathBuf;

use serde::Serialize;

use super::{Counter, Counts};

#[derive(Clone, Debug, Serialize)]
pub struct NodeStatus {
    pub shards: Vec<ShardStatus>,
    /// In the order of `log.dirs`, without any whose file system does not answer.
    pub log_dirs: Vec<LogDirStatus>,
}

#[derive(Clone, Debug, Serialize)]
pub struct ShardStatus {
    /// Appends count on the partition's shard, and fetches on the connection's.
    pub counts: Counts,
    pub replicas: Replicas,
    pub memory: Vec<MemoryShare>,
    /// Those that reads have found damaged, and that have not been mended.
    pub damaged_segments: usize,
}

/// The replicas that a shard owns.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Replicas {
    pub all: usize,
    /// The size of all their logs.
    pub bytes: u64,
    pub led: usize,
    /// Led here, with fewer replicas in sync than the partition is meant to have.
    pub under_replicated: usize,
    /// Led here, with too few in sync for `acks=all`.
    pub under_min_in_sync: usize,
}

/// One of the shares into which a shard's memory is divided, in bytes.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct MemoryShare {
    pub name: &'static str,
    pub used: usize,
    pub limit: usize,
}

/// The file system that holds a log dir.
#[derive(Clone, Debug, Serialize)]
pub struct LogDirStatus {
    pub path: PathBuf,
    pub total_bytes: u64,
    pub free_bytes: u64,
}

impl NodeStatus {
    /// Of all shards together.
    pub fn counts(&self) -> Counts {
        self.shards.iter().map(|shard| shard.counts).sum()
    }
}

impl ShardStatus {
    pub fn connections(&self) -> u64 {
        self.counts[Counter::ConnectionsOpened] - self.counts[Counter::ConnectionsClosed]
    }
}

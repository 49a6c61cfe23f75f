//! Lists the journal files that a shard uses in this run, so that the loss of one is noticed.
//!
//! Nothing else tells the commits that went with a file from those that were never made.
//!
//! # Invariants
//! - A file is listed only once its name and its full length are durable.
//! - It is durably listed before its first commit, and struck off before it is deleted.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::envelope::{Format, Unreadable};
use super::layout;
use crate::model::ShardId;

const FORMAT: Format = Format {
    name: "corelog roster",
    version: 1,
};

#[derive(Serialize, Deserialize)]
pub struct Roster {
    pub salt: u64,
    pub file_size: u64,
    pub numbers: BTreeSet<u32>,
}

impl Roster {
    pub fn encode(&self) -> Vec<u8> {
        FORMAT.encode(self, 0)
    }

    pub fn decode(file: &[u8]) -> Result<Self, Unreadable> {
        FORMAT.decode(file)
    }

    /// The files that may hold commits of the run with this salt.
    pub fn files(&self, root: &Path, shard: ShardId, salt: u64) -> Vec<PathBuf> {
        let numbers = self.numbers.iter().filter(|_| self.salt == salt);
        Vec::from_iter(numbers.map(|&number| layout::journal_file(root, shard, number)))
    }

    /// What is wrong with one of them that has this length, or none.
    pub fn problem(&self, length: Option<u64>) -> Option<&'static str> {
        match length {
            None => Some("it is missing"),
            Some(length) => (length < self.file_size).then_some("it is too short"),
        }
    }
}

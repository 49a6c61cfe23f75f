//! Divides the process's memory and descriptors among shards, and a shard's among its uses.
//!
//! Each use has its own share, so that none can starve another. Memory is taken only as needed.

use std::rc::Rc;

use crate::config::BrokerConfig;
use crate::runtime::{Durability, RingDisk};
use crate::storage::Resources;

/// Set aside for stacks, the allocator, and chunks that are only partly in use.
const OVERHEAD: usize = 24 << 20;

/// Percentages of the remainder. The rest is for metadata, indexes, producers and groups.
const TAILS: usize = 55;
const READ_AHEAD: usize = 10;
const REQUESTS: usize = 10;
const RESPONSES: usize = 11;
const LEADING: usize = 2;
const FOLLOWING: usize = 2;

/// One shard's part.
#[derive(Clone, Copy)]
pub struct Memory {
    pub bytes: usize,
    /// Descriptors for segment files.
    pub open_files: usize,
}

impl Memory {
    fn share(self, percent: usize) -> usize {
        (self.bytes - OVERHEAD.min(self.bytes / 2)) / 100 * percent
    }

    pub fn requests(self) -> usize {
        self.share(REQUESTS)
    }

    pub fn responses(self) -> usize {
        self.share(RESPONSES)
    }

    /// For the requests of followers, and the responses to them.
    pub fn leading(self) -> usize {
        self.share(LEADING)
    }

    /// For the responses of leaders.
    pub fn following(self) -> usize {
        self.share(FOLLOWING)
    }

    /// What the shard's store in each log dir may use. They share one pool of pages.
    pub fn storage_resources(self, config: &BrokerConfig) -> Resources {
        let stores = config.log_dirs.len();
        Resources {
            disk: Rc::new(RingDisk),
            pages: Rc::default(),
            tail_bytes: self.share(TAILS) / stores,
            cold_bytes: self.share(READ_AHEAD) / stores,
            open_files: self.open_files / stores,
            durability: if config.sync {
                Durability::Synced
            } else {
                Durability::Written
            },
            journal_file_size: Resources::JOURNAL_FILE_SIZE,
        }
    }
}

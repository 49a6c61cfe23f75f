//! Divides the process's memory and descriptors among shards, and a shard's among its uses.
//!
//! Each use has its own share, so that none can starve another. Memory is taken only as needed,
//! and the shares add up to more than the whole: some [give way](super::residence).

use std::rc::Rc;

use crate::config::BrokerConfig;
use crate::record::{EXPANDED_SIZE_MAX, Rules};
use crate::runtime::{Budget, Durability, RingDisk};
use crate::storage::Resources;

/// Set aside for stacks, the allocator, and chunks that are only partly in use.
const OVERHEAD: usize = 24 << 20;

/// Percentages of the remainder.
const TAILS: usize = 55;
const TAILS_MIN: usize = 5;
const READ_AHEAD: usize = 10;
const REQUESTS: usize = 10;
const DECODED: usize = 5;
const RESPONSES: usize = 11;
const LEADING: usize = 2;
const FOLLOWING: usize = 2;
const CONNECTIONS: usize = 25;
const SESSIONS: usize = 8;
const PRODUCERS: usize = 40;
const GROUPS: usize = 18;
const TRANSACTIONS: usize = 6;
const COMPACTION: usize = 15;

/// What a crowd of ordinary clients takes. A small shard has little besides for one large request.
const CROWD: usize = 96 << 20;

/// What one request may take, as percentages of what the crowd leaves. By default the first is
/// above Kafka's limit of 100 MiB.
const LARGEST_FRAME: usize = 26;
const LARGEST_DECODED: usize = 10;
const LARGEST_EXPANDED: usize = 10;

/// About what a field of a request takes once it is decoded, with its part of the response.
pub const FIELD_SIZE: usize = 128;
const FIELDS_MAX: usize = 1 << 21;

/// A request may always name every partition, with this many fields for each.
const FIELDS_PER_PARTITION: usize = 10;

/// A request may always hold the largest batch that a topic takes, and this much besides.
const REQUEST_OVERHEAD: usize = 64 << 10;

/// A batch may always expand to this many times `max.message.bytes`.
const EXPANSION_MIN: usize = 8;

/// The shares of a shard that neither its intakes nor its stores keep.
pub struct Budgets {
    /// For decoded requests and the responses in the making.
    pub decoded: Budget,
    /// For responses that clients have yet to take, and the pages that those pin.
    pub responses: Budget,
    pub sessions: Budget,
    pub producers: Budget,
    pub groups: Budget,
    pub transactions: Budget,
}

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

    fn for_one_request(self, percent: usize) -> usize {
        let remainder = self.share(100);
        (remainder - CROWD.min(remainder / 2)) / 100 * percent
    }

    pub fn requests(self) -> usize {
        self.share(REQUESTS)
    }

    pub fn budgets(self) -> Budgets {
        let budget = |percent| Budget::new(self.share(percent));
        Budgets {
            decoded: budget(DECODED),
            responses: budget(RESPONSES),
            sessions: budget(SESSIONS),
            producers: budget(PRODUCERS),
            groups: budget(GROUPS),
            transactions: budget(TRANSACTIONS),
        }
    }

    /// The least and the most that the tails are allowed.
    pub fn tails(self) -> (usize, usize) {
        (self.share(TAILS_MIN), self.share(TAILS))
    }

    pub fn connections(self) -> usize {
        self.share(CONNECTIONS)
    }

    pub fn compaction(self) -> usize {
        self.share(COMPACTION)
    }

    /// The most bytes in a request, where some topic takes batches of `largest_batch`.
    pub fn frame_size_max(self, config: &BrokerConfig, largest_batch: usize) -> usize {
        let affordable =
            (self.for_one_request(LARGEST_FRAME)).max(largest_batch + REQUEST_OVERHEAD);
        affordable.min(config.socket_request_max_bytes)
    }

    /// The most fields in a request, in a cluster of this many partitions.
    pub fn fields_max(self, partitions: usize) -> usize {
        let affordable = self.for_one_request(LARGEST_DECODED) / FIELD_SIZE;
        (affordable + FIELDS_PER_PARTITION * partitions).min(FIELDS_MAX)
    }

    /// A topic's rules, with no more expansion than there is memory for.
    pub fn restrict(self, rules: Rules) -> Rules {
        let affordable =
            (self.for_one_request(LARGEST_EXPANDED)).max(EXPANSION_MIN * rules.max_batch_size);
        Rules {
            max_expanded: affordable.min(EXPANDED_SIZE_MAX),
            ..rules
        }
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

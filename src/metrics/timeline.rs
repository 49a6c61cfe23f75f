//! Where one request's time goes.
//!
//! A [`Timeline`] travels with its request, across shards too. Its stages follow each
//! other without gap or overlap, so they add up to the time that the request took.

use std::fmt;

use kafka_protocol::messages::ApiKey;
use serde::{Deserialize, Serialize};

use super::{Moment, recorder};

macro_rules! stages {
    ($($(#[$doc:meta])* $stage:ident = $name:literal,)*) => {
        /// A part of a request's life in the broker.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        pub enum Stage {
            $($(#[$doc])* #[serde(rename = $name)] $stage,)*
        }

        impl Stage {
            /// Every stage, in the order in which a request passes them.
            pub const ALL: &[Self] = &[$(Self::$stage),*];
        }

        impl fmt::Display for Stage {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str(match self {
                    $(Self::$stage => $name,)*
                })
            }
        }
    };
}

stages! {
    /// From the request's first bytes until its turn comes.
    Read = "read",
    /// Decoding a produce and checking its batches.
    Validate = "validate",
    /// Reaching the shards that own the partitions, and appending there.
    Mailbox = "mailbox",
    /// Waiting for the commit that takes the records to start.
    CommitWait = "commit-wait",
    /// That commit's writes and syncs.
    Disk = "disk",
    /// After the leader's own sync, waiting for the other in-sync replicas.
    Replication = "replication",
    /// Waiting that the client asked for, such as a fetch's for new records.
    Wait = "wait",
    /// Gathering records that are all in memory.
    CachedRead = "cached-read",
    /// Gathering records of which some are only on disk.
    ColdRead = "cold-read",
    /// The work of any other request.
    Handle = "handle",
    /// From the finished answer until the socket has taken it.
    Send = "send",
    /// Every stage but [`Stage::Wait`]. It is computed, not marked.
    Total = "total",
}

/// The stages that one request has passed so far.
#[derive(Clone, Copy, Debug)]
pub struct Timeline {
    /// Where the last stage ended and the next begins.
    mark: Moment,
    /// A bit for each stage that was passed, however briefly.
    passed: u16,
    nanos: [u64; Stage::ALL.len()],
}

impl Timeline {
    #[inline]
    pub fn start(at: Moment) -> Self {
        Self {
            mark: at,
            passed: 1 << Stage::Total as u16,
            nanos: [0; _],
        }
    }

    /// Charges `stage` with the time since the last stage ended. A stage may recur.
    #[inline]
    pub fn end(&mut self, stage: Stage) {
        self.end_at(stage, Moment::now());
    }

    /// Like [`Self::end`], with a reading that many requests share, such as a commit's start.
    /// If `at` is before the last stage ended, `stage` took no time.
    #[inline]
    pub fn end_at(&mut self, stage: Stage, at: Moment) {
        self.charge(stage, at.nanos_since(self.mark));
        self.mark = self.mark.max(at);
    }

    /// Records the request in this thread's histograms.
    #[inline]
    pub fn finish(self, api: ApiKey, client_id: &str) {
        recorder::record_request(api, &self, client_id);
    }

    #[inline]
    pub(super) fn charge(&mut self, stage: Stage, nanos: u64) {
        self.passed |= 1 << stage as u16;
        self.nanos[stage as usize] += nanos;
        if stage != Stage::Wait {
            self.nanos[Stage::Total as usize] += nanos;
        }
    }

    #[inline]
    pub(super) fn total(&self) -> u64 {
        self.nanos[Stage::Total as usize]
    }

    /// The nanoseconds of each stage that was passed, and last the total.
    #[inline]
    pub(super) fn stages(&self) -> impl Iterator<Item = (Stage, u64)> {
        let stages = Stage::ALL.iter().copied().zip(self.nanos);
        stages.filter(|&(stage, _)| self.passed & (1 << stage as u16) != 0)
    }
}

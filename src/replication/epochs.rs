//! What leader epochs tell: whether a request is current, and where two logs part.
//!
//! One epoch has one leader, so logs that have the same epoch at an offset agree up to there.

use std::cmp::Ordering;

use crate::model::{ErrorCode, LeaderEpoch, Offset};

/// The newest epoch that a log has up to a given one, and where its records end.
pub type EpochEnd = (LeaderEpoch, Offset);

/// Refuses a client whose idea of the leader epoch, if it has one, is not current.
pub fn check_epoch(known: i32, current: LeaderEpoch) -> Result<(), ErrorCode> {
    match known.cmp(&current.0) {
        _ if known == LeaderEpoch::to_wire(None) => Ok(()),
        Ordering::Less => Err(ErrorCode::FencedLeaderEpoch),
        Ordering::Equal => Ok(()),
        Ordering::Greater => Err(ErrorCode::UnknownLeaderEpoch),
    }
}

/// What to tell a reader that has records which the leader lacks. `read` is the reader's last
/// epoch and next offset, and `leaders` the leader's end of that epoch.
pub fn divergence(read: EpochEnd, leaders: EpochEnd) -> Option<EpochEnd> {
    (leaders.0 < read.0 || leaders.1 < read.1).then_some(leaders)
}

/// What a follower does to its log before it can append the leader's records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Repair {
    /// Drops the records from this offset on.
    Truncate(Offset),
    /// Drops all records, and goes on from this offset.
    Restart(Offset),
}

impl Repair {
    /// For a follower that was told of a divergence. `leaders_end` and `own_end` are where the
    /// epoch that the leader named ends in each log. It can take several rounds to agree.
    pub fn of_divergence(
        leaders_end: Offset,
        own_end: Offset,
        leaders_start: Offset,
        own_start: Offset,
    ) -> Self {
        match leaders_end.min(own_end) {
            agreed if agreed < own_start.max(leaders_start) => Self::Restart(leaders_start),
            agreed => Self::Truncate(agreed),
        }
    }

    /// For a follower whose log ends at `own_end`, if the leader no longer has what comes next.
    pub fn of_gap(leaders_start: Offset, own_end: Offset) -> Option<Self> {
        (own_end < leaders_start).then_some(Self::Restart(leaders_start))
    }
}

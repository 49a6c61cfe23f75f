//! A replica that lacks records in the middle of its log, and so fetches from there again.
//!
//! It is cut only once it is no candidate for leader, and in a leader epoch in which it has
//! reported nothing. If it comes to lead instead, its log is the best there is, and stays.
//!
//! A compacted log is not cut but filled anew. It may have lost tombstones that no replica has any
//! longer, and still hold their keys.

use std::io;

use super::{Partition, Role};
use crate::model::{ErrorCode, NodeId, Offset};
use crate::storage::ReadError;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Refetch {
    None,
    Due,
    /// The log is being cut, and nothing is fetched meanwhile.
    Cutting,
}

impl Partition {
    /// Called after each change of the metadata.
    pub(super) fn review_refetch(&self, has_reported: bool) {
        if self.log.refetch_from().is_none() {
            return;
        }
        let state = self.state.borrow();
        if self.is_leader() {
            self.store.set_refetch_from(&self.log, None);
        } else if state.leader.is_some()
            && !has_reported
            && !state.is_candidate(self.node)
            && self.refetch.get() == Refetch::None
        {
            self.refetch.set(Refetch::Due);
        }
    }

    /// Whether [`Self::cut_for_refetch`] is due. It is told once.
    pub fn begin_refetch(&self) -> bool {
        let is_due = self.refetch.get() == Refetch::Due;
        if is_due {
            self.refetch.set(Refetch::Cutting);
        }
        is_due
    }

    /// Whether the controller must first mark the replica as refilling, which then empties it.
    pub fn must_forfeit_to_refetch(&self) -> bool {
        self.wanted_refetch().is_some() && self.needs_refilling_mark()
    }

    fn wanted_refetch(&self) -> Option<Offset> {
        self.log
            .refetch_from()
            .filter(|_| self.role() == Role::Follower)
    }

    /// [`Self::abandon_repair`] ends it early. After a failed read it may be tried again.
    pub async fn cut_for_refetch(&self) -> io::Result<()> {
        let mut is_rest_damaged = false;
        while let Some(from) = self.wanted_refetch() {
            let cut = match is_rest_damaged {
                true => self.store.restart_at(&self.log, self.start_offset()).await,
                false => self.store.truncate(&self.log, from).await,
            };
            match cut {
                Ok(()) => self.store.set_refetch_from(&self.log, None),
                Err(ReadError::Damaged { .. } | ReadError::Undecodable(_)) => {
                    is_rest_damaged = true
                }
                Err(ReadError::Disk(error)) => return Err(error),
                Err(ReadError::Closed) if self.log.refetch_from().is_some() => {
                    return std::future::pending().await;
                }
                Err(_) => {}
            }
        }
        Ok(())
    }

    pub fn end_refetch(&self) {
        self.refetch.set(Refetch::None);
    }

    /// The other replicas, and whether each is known to have every record. Those come first.
    pub fn peers(&self) -> Vec<(NodeId, bool)> {
        let state = self.state.borrow();
        let others = state.replicas.iter().filter(|&&id| id != self.node);
        let mut peers = Vec::from_iter(others.map(|id| (*id, state.is_candidate(*id))));
        peers.sort_by_key(|&(_, is_candidate)| !is_candidate);
        peers
    }

    /// What a reader is told. While another replica may mend the damage, it is to try again.
    pub fn read_failure(&self, error: ReadError) -> ErrorCode {
        match ErrorCode::from(error) {
            ErrorCode::CorruptMessage if self.role() != Role::Alone => ErrorCode::KafkaStorageError,
            code => code,
        }
    }
}

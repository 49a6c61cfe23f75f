//! A follower: it makes its log the same as its leader's, from what the leader answers.

use bytes::Bytes;
use futures::future::Either;

use super::mending::Refetch;
use super::{Mandate, Partition, Role};
use crate::metadata;
use crate::model::{LeaderEpoch, NodeId, Offset, Timestamp};
use crate::record::{Batch, BatchError, Header};
use crate::replication::{EpochEnd, Repair};
use crate::storage::{self, AppendError, ReadError};

/// A leader's answer for one partition.
pub struct Delivery {
    pub start: Offset,
    pub high_watermark: Offset,
    /// Only for a compacted topic.
    pub cleaning_bound: Option<Offset>,
    pub diverged: Option<EpochEnd>,
    pub records: Bytes,
}

#[derive(Debug, thiserror::Error)]
pub enum CopyError {
    #[error("a batch is damaged: {0}")]
    Damaged(#[from] BatchError),
    #[error("a batch is of leader epoch {0}, which is later than the leader's")]
    FutureEpoch(LeaderEpoch),
    #[error(transparent)]
    Append(#[from] AppendError),
    #[error("its log cannot be cut: {0}")]
    Cut(#[from] ReadError),
}

impl Partition {
    /// The leader that this replica is to fetch from, and its epoch.
    pub fn source(&self) -> Option<(NodeId, LeaderEpoch)> {
        let source = self.source_in(&self.state.borrow());
        source.filter(|_| self.role() == Role::Follower && self.refetch.get() == Refetch::None)
    }

    fn source_in(&self, state: &metadata::Partition) -> Option<(NodeId, LeaderEpoch)> {
        let follows = |leader: &NodeId| *leader != self.node && state.replicas.contains(&self.node);
        Some((state.leader.filter(follows)?, state.leader_epoch))
    }

    /// Whether it is to stop following the leader and epoch that it follows, or to start again.
    pub fn loses_source_by(&self, mandate: Mandate) -> bool {
        let is_replaced = |source| Some(source) != self.source_in(mandate.state);
        let is_elected = mandate.state.leader == Some(self.node);
        self.source().is_some_and(is_replaced)
            || (is_elected && self.refetch.get() == Refetch::Cutting)
            || self.is_outdated_by(mandate)
    }

    /// Whether `follower.replication.throttled.rate` applies to this replica.
    pub fn is_throttled(&self) -> bool {
        let throttled = &self.config.borrow().follower_replication_throttled_replicas;
        !self.is_in_sync() && throttled.contains(self.id.index, self.node)
    }

    /// Whether a compacted log that is being filled may hold keys whose tombstones its leader has
    /// dropped. Those were kept for it only by the leader that it began with, and only since it was
    /// assigned; its broker may have missed a removal, which always begins a leader epoch.
    pub fn is_outdated_by(&self, Mandate { config, state, .. }: Mandate) -> bool {
        let filler = |state: &metadata::Partition| {
            let source = self.source_in(state);
            source.filter(|_| state.refilling.contains(&self.node))
        };
        filler(state).is_some()
            && filler(state) != filler(&self.state.borrow())
            && config.cleanup_policy.compact
            && self.log.end_offset() > Offset(0)
    }

    pub fn needed_repair(&self, delivery: &Delivery) -> Option<Repair> {
        let (start, end) = (self.log.start_offset(), self.log.end_offset());
        if let Some((epoch, leaders_end)) = delivery.diverged {
            if start == end {
                // Only the epoch that it remembers is wrong, and no truncation would drop that.
                return Some(Repair::Restart(delivery.start));
            }
            let (_, own_end) = self.log.end_of_epoch(epoch);
            let repair = Repair::of_divergence(leaders_end, own_end, delivery.start, start);
            return Some(repair);
        }
        if start == end
            && let Ok(first) = Header::parse(&delivery.records)
            && first.base_offset() < end
        {
            // The leader's log starts inside this batch.
            return Some(Repair::Restart(first.base_offset()));
        }
        Repair::of_gap(delivery.start, end)
    }

    /// Whether the controller must first mark the replica as refilling, which then empties it.
    ///
    /// So it is with a compacted log that an unclean election takes committed records from. They
    /// may have replaced others, so it needs all again, and [`Self::is_outdated_by`] must apply.
    pub fn must_forfeit_for(&self, delivery: &Delivery) -> bool {
        let takes_committed = |(epoch, leaders_end): EpochEnd| {
            let agreed = leaders_end.min(self.log.end_of_epoch(epoch).1);
            agreed.max(delivery.start) < self.high_watermark()
        };
        delivery.diverged.is_some_and(takes_committed) && self.needs_refilling_mark()
    }

    /// Whether it could not lose committed records, as things stand, and safely fetch them again.
    pub(super) fn needs_refilling_mark(&self) -> bool {
        self.is_compacted() && !self.state.borrow().refilling.contains(&self.node)
    }

    /// Starts at once. The partition must keep its role until it has ended or is abandoned.
    pub fn repair(&self, repair: Repair) -> impl Future<Output = Result<(), ReadError>> + use<> {
        match repair {
            Repair::Truncate(end) => Either::Left(self.store.truncate(&self.log, end)),
            Repair::Restart(start) => Either::Right(self.store.restart_at(&self.log, start)),
        }
    }

    /// Resolves once any repair is complete, or has ended and changed nothing.
    pub async fn abandon_repair(&self) {
        if self.refetch.get() == Refetch::Cutting {
            self.store.set_refetch_from(&self.log, None);
        }
        self.store.abandon_cuts(&self.log).await;
    }

    /// Appends the records and takes the leader's bounds. The logs must not have diverged.
    pub fn copy(&self, delivery: Delivery, now: Timestamp) -> Result<(), CopyError> {
        let mut batches = Batch::split(delivery.records).peekable();
        while let Some(batch) = batches.next() {
            let batch = batch?;
            if let Some(Ok(next)) = batches.peek() {
                storage::warm_producer(&self.log, &next.header);
            }
            if batch.header.leader_epoch() > self.leader_epoch() {
                return Err(CopyError::FutureEpoch(batch.header.leader_epoch()));
            }
            self.store.append_replicated(&self.log, &batch, now)?;
        }
        self.store
            .set_ceiling(&self.log, Some(delivery.high_watermark));
        if delivery.cleaning_bound.is_some() {
            self.log.set_cleaning_bound(delivery.cleaning_bound);
        }
        Ok(())
    }
}

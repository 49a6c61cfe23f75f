//! Adds batches to a log: a producer's, a coordinator's markers, or the leader's.
//!
//! All take one path. The batch is copied into the log's tail pages and joins the next commit.

use std::rc::Rc;

use super::coherence::is_possible;
use super::log::{Log, State};
use super::space::Need;
use super::store::Store;
use crate::model::{LeaderEpoch, Offset, Timestamp};
use crate::producer::{ProducerError, TransactionVersion, Verdict};
use crate::record::{Batch, Header, Marker};

/// Where a batch is in its log.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Appended {
    pub base_offset: Offset,
    /// The batch's greatest time, as it was first stored.
    pub timestamp: Timestamp,
}

#[derive(Debug, thiserror::Error)]
pub enum AppendError {
    #[error(transparent)]
    Producer(#[from] ProducerError),
    #[error("the disk that holds this partition is full")]
    DiskFull,
    #[error("the partition is closed")]
    Closed,
    #[error("the batch's offset or leader epoch is below that of the log's end")]
    Misplaced,
}

impl Store {
    /// Gives the batch its offsets and queues it for the next commit.
    ///
    /// A producer's retry is answered with its original, and stores nothing. Either way the
    /// batch is durable only after [`Self::committed`].
    pub fn append(
        &self,
        log: &Rc<Log>,
        batch: &Batch,
        epoch: LeaderEpoch,
        now: Timestamp,
    ) -> Result<Appended, AppendError> {
        let state = &mut *log.state.borrow_mut();
        self.admit(state)?;
        let mut header = batch.header;
        if let Verdict::Duplicate {
            base_offset,
            timestamp,
        } = state.producers.check(&header)?
        {
            return Ok(Appended {
                base_offset,
                timestamp,
            });
        }
        header.place(state.end_offset, epoch);
        self.add(log, state, (&header, &batch.body), Need::Coordination, now)
    }

    /// Ends a producer's transaction in this log, unless the marker is fenced.
    pub fn append_marker(
        &self,
        log: &Rc<Log>,
        marker: &Marker,
        version: TransactionVersion,
        epoch: LeaderEpoch,
        now: Timestamp,
    ) -> Result<Appended, AppendError> {
        let state = &mut *log.state.borrow_mut();
        self.admit(state)?;
        state.producers.check_marker(marker, version)?;
        let Batch { mut header, body } = marker.to_batch(now);
        header.place(state.end_offset, epoch);
        self.add(log, state, (&header, &body), Need::Coordination, now)
    }

    /// Appends a batch where its leader placed it. Compaction may have left a gap before it.
    pub fn append_replicated(
        &self,
        log: &Rc<Log>,
        Batch { header, body }: &Batch,
        now: Timestamp,
    ) -> Result<(), AppendError> {
        let state = &mut *log.state.borrow_mut();
        self.admit(state)?;
        // No CRC covers a batch's offset.
        if !(state.end_offset..header.next_offset()).contains(&header.base_offset())
            || !is_possible(header.next_offset())
        {
            return Err(AppendError::Misplaced);
        }
        self.add(log, state, (header, body), Need::Offsets, now)
            .map(drop)
    }

    #[inline]
    fn admit(&self, state: &State) -> Result<(), AppendError> {
        let is_open = state.is_writable() && !self.stopping.get();
        is_open.then_some(()).ok_or(AppendError::Closed)
    }

    #[inline]
    fn add(
        &self,
        log: &Rc<Log>,
        state: &mut State,
        (header, body): (&Header, &[u8]),
        internal: Need,
        now: Timestamp,
    ) -> Result<Appended, AppendError> {
        let latest = state.epochs.latest();
        if latest.is_some_and(|&(epoch, _)| header.leader_epoch() < epoch) {
            return Err(AppendError::Misplaced);
        }
        let size = header.size() as u64;
        self.claim_for_batch((log, state), header, internal)?;
        if state.active().is_full_for(header, &state.limits, now) {
            state.roll(header.base_offset());
        }
        state.push(header, body, now, &self.volume);
        self.commits.borrow_mut().add(log, state, size);
        self.commit_wanted.raise();
        self.note_change(log, state);
        state.notify_followers();
        Ok(Appended {
            base_offset: header.base_offset(),
            timestamp: header.max_timestamp(),
        })
    }
}

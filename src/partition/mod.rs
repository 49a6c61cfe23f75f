//! This node's replica of a partition, on the shard that owns it.
//!
//! It joins a log to the metadata that governs it, and gives storage's errors Kafka's codes.
//!
//! # Invariants
//! - Only a leader gives out offsets, and only a follower's log is ever cut.
//! - With each new leader epoch the high watermark is held, until the other replicas speak.

mod cleanup;
mod following;
mod leading;
mod mending;

use std::cell::{Cell, RefCell};
use std::io;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;

pub use following::{CopyError, Delivery};

use crate::config::TopicConfig;
use crate::metadata::{self, Image};
use crate::model::{ErrorCode, LeaderEpoch, NodeId, Offset, PartitionId, Refusal, Timestamp};
use crate::producer::TransactionVersion;
use crate::record::{Batch, Marker};
use crate::replication::{self, EpochEnd, HOLD};
use crate::runtime;
use crate::storage::{
    AppendError, Appended, Bound, Log, LogState, ReadError, SegmentLimits, Store, Wait, WaitState,
};
use leading::Leading;
use mending::Refetch;

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// The leader, and the only replica.
    Alone,
    Leader,
    /// Also while there is no leader.
    Follower,
    /// With what its readers are told.
    Gone(ErrorCode),
}

/// What an append needs comes first, in one cache line.
#[repr(C)]
pub struct Partition {
    log: Rc<Log>,
    store: Rc<Store>,
    leader_epoch: Cell<LeaderEpoch>,
    role: Cell<Role>,
    has_enough_in_sync: Cell<bool>,
    leading: RefCell<Option<Rc<Leading>>>,
    config: RefCell<Arc<TopicConfig>>,
    state: RefCell<Arc<metadata::Partition>>,
    id: PartitionId,
    node: NodeId,
    refetch: Cell<Refetch>,
}

/// The metadata that governs a partition.
#[derive(Clone, Copy)]
pub struct Mandate<'a> {
    pub topic: &'a Arc<str>,
    pub config: &'a Arc<TopicConfig>,
    pub state: &'a Arc<metadata::Partition>,
    pub image: &'a Image,
}

fn limits(config: &TopicConfig) -> SegmentLimits {
    SegmentLimits {
        bytes: config.segment_bytes,
        age_ms: config.segment_ms,
        index_interval: config.index_interval_bytes,
    }
}

impl Partition {
    /// The replica of `node`, which follows nobody until [`Self::update`].
    pub fn open(
        store: Rc<Store>,
        (node, id): (NodeId, PartitionId),
        mandate: Mandate,
        recovered: Option<LogState>,
    ) -> Self {
        let (topic, config) = (mandate.topic.clone(), mandate.config.clone());
        Self {
            log: store.open(id, topic, limits(&config), recovered, Some(HOLD)),
            store,
            leader_epoch: Cell::default(),
            role: Cell::new(Role::Follower),
            has_enough_in_sync: Cell::new(false),
            leading: RefCell::default(),
            config: RefCell::new(config),
            state: RefCell::default(),
            id,
            node,
            refetch: Cell::new(Refetch::None),
        }
    }

    /// Takes the role that the metadata gives it. If [`Self::loses_source_by`] it, no repair may
    /// be under way.
    pub fn update(&self, mandate: Mandate) {
        let Mandate { config, state, .. } = mandate;
        let fetched_in = self.source().map(|(_, epoch)| epoch);
        self.log.set_limits(limits(config));
        self.config.replace(config.clone());
        self.state.replace(state.clone());
        let role = match state.leader == Some(self.node) {
            true if state.replicas.len() == 1 => Role::Alone,
            true => Role::Leader,
            false => Role::Follower,
        };
        let is_new_epoch = self.leader_epoch.replace(state.leader_epoch) != state.leader_epoch;
        if self.role.replace(role) != role || is_new_epoch {
            self.stop_leading();
            let limit = (role != Role::Alone).then_some(HOLD);
            self.store.set_ceiling(&self.log, limit);
            self.log.set_cleaning_bound(limit);
        }
        self.has_enough_in_sync.set(match role {
            Role::Leader => self.lead(mandate),
            other => other == Role::Alone,
        });
        if !self.has_enough_in_sync.get() {
            self.log.abandon_waits();
        }
        self.review_refetch(fetched_in == Some(state.leader_epoch));
        self.log.notify_readers();
    }

    /// For a partition of a deleted topic. See [`Store::delete`].
    pub fn delete(&self) -> impl Future<Output = io::Result<()>> + use<> {
        self.end(ErrorCode::UnknownTopicOrPartition);
        self.store.delete(self.log.clone())
    }

    /// For a replica that a reassignment took away. See [`Store::remove`].
    pub fn remove(&self) -> impl Future<Output = Result<(), ReadError>> + use<> {
        self.end(ErrorCode::NotLeaderOrFollower);
        self.store.remove(&self.log)
    }

    fn end(&self, code: ErrorCode) {
        self.role.set(Role::Gone(code));
        self.has_enough_in_sync.set(false);
        self.stop_leading();
    }

    pub fn id(&self) -> PartitionId {
        self.id
    }

    pub fn log(&self) -> &Rc<Log> {
        &self.log
    }

    pub fn store(&self) -> &Rc<Store> {
        &self.store
    }

    pub fn log_dir(&self) -> &Path {
        self.store.log_dir()
    }

    pub fn config(&self) -> Arc<TopicConfig> {
        self.config.borrow().clone()
    }

    pub fn role(&self) -> Role {
        self.role.get()
    }

    pub fn is_leader(&self) -> bool {
        matches!(self.role(), Role::Alone | Role::Leader)
    }

    pub fn leader_epoch(&self) -> LeaderEpoch {
        self.leader_epoch.get()
    }

    pub fn start_offset(&self) -> Offset {
        self.log.start_offset()
    }

    pub fn high_watermark(&self) -> Offset {
        self.log.high_watermark()
    }

    /// Refuses a client whose idea of the leader epoch, if it has one, is not current.
    pub fn check_epoch(&self, known: i32) -> Result<(), ErrorCode> {
        replication::check_epoch(known, self.leader_epoch())
    }

    /// Whether a fetch is served here. A follower serves none while it is out of sync, since
    /// its log may then stand still, or differ from the leader's.
    pub fn check_fetch(&self, known_epoch: i32, needs_leader: bool) -> Result<(), ErrorCode> {
        if let Role::Gone(code) = self.role() {
            return Err(code);
        }
        self.check_epoch(known_epoch)?;
        let serves = self.is_leader() || (!needs_leader && self.is_in_sync());
        serves.then_some(()).ok_or(ErrorCode::NotLeaderOrFollower)
    }

    fn is_in_sync(&self) -> bool {
        self.state.borrow().in_sync.contains(&self.node)
    }

    /// Whether this is the leader, and a follower has fallen behind.
    pub fn is_under_replicated(&self) -> bool {
        self.role() == Role::Leader && self.state.borrow().is_under_replicated()
    }

    /// Whether this is the leader, and an append can be committed as things stand.
    pub fn check_in_sync(&self) -> Result<(), ErrorCode> {
        match self.has_enough_in_sync.get() {
            true => Ok(()),
            false if self.is_leader() => Err(ErrorCode::NotEnoughReplicas),
            false => Err(ErrorCode::NotLeaderOrFollower),
        }
    }

    /// The newest epoch up to `epoch`, and where its records end. `None` for a future one.
    pub fn end_of_epoch(&self, epoch: LeaderEpoch) -> Option<EpochEnd> {
        match epoch.cmp(&self.leader_epoch()) {
            std::cmp::Ordering::Less => Some(self.log.end_of_epoch(epoch)),
            std::cmp::Ordering::Equal => Some((epoch, self.log.end_offset())),
            std::cmp::Ordering::Greater => None,
        }
    }

    /// Appends at once, so that callers and the log see one order. See [`Self::committed`].
    pub fn enqueue(&self, batch: Batch) -> Result<Appended, Refusal> {
        self.enqueue_at(&batch, runtime::wall_clock())
    }

    pub fn enqueue_at(&self, batch: &Batch, now: Timestamp) -> Result<Appended, Refusal> {
        let appended = match self.is_leader() {
            true => self
                .store
                .append(&self.log, batch, self.leader_epoch(), now),
            false => Err(AppendError::Closed),
        };
        appended.map_err(Refusal::from)
    }

    /// Like [`Self::enqueue`], but only while the marker could be committed.
    pub fn enqueue_marker(
        &self,
        marker: &Marker,
        version: TransactionVersion,
        now: Timestamp,
    ) -> Result<(), ErrorCode> {
        self.check_in_sync()?;
        let epoch = self.leader_epoch();
        let appended = self
            .store
            .append_marker(&self.log, marker, version, epoch, now);
        appended
            .map(drop)
            .map_err(|error| Refusal::from(error).code)
    }

    /// Resolves once all that the log holds is below the high watermark, what an earlier leader
    /// wrote included. After a failure it may yet get there. There is no time limit.
    pub async fn committed(&self) -> Result<(), ErrorCode> {
        if self.role() == Role::Alone {
            self.store.committed(&self.log).await;
            return Ok(());
        }
        if self.is_leader() && self.high_watermark() >= self.log.end_offset() {
            return Ok(());
        }
        self.check_in_sync().map_err(|_| self.why_abandoned())?;
        let wait = Wait::default();
        let ticket = wait.add(&self.log);
        wait.ended().await;
        match wait.state(ticket) {
            WaitState::Reached => Ok(()),
            _ => Err(self.why_abandoned()),
        }
    }

    /// Why a wait for the high watermark was given up.
    pub fn why_abandoned(&self) -> ErrorCode {
        match self.is_leader() {
            true => ErrorCode::NotEnoughReplicasAfterAppend,
            false => ErrorCode::NotLeaderOrFollower,
        }
    }

    /// Whole batches from the one that holds `from`: at least one, unless that is the end.
    pub async fn read(&self, from: Offset, max_bytes: usize) -> Result<Bytes, ErrorCode> {
        let read = self.log.read(from, max_bytes, true, Bound::HighWatermark);
        Ok(read.await?.to_bytes())
    }
}

impl From<AppendError> for Refusal {
    fn from(error: AppendError) -> Self {
        match &error {
            AppendError::Producer(cause) => Self::new(cause.code(), error.to_string()),
            AppendError::DiskFull => Self::new(ErrorCode::KafkaStorageError, error.to_string()),
            AppendError::Closed | AppendError::Misplaced => Self::new(
                ErrorCode::NotLeaderOrFollower,
                "this broker does not lead the partition",
            ),
        }
    }
}

impl From<ReadError> for ErrorCode {
    /// A fault of the disk is logged here, since a client sees only its code.
    fn from(error: ReadError) -> Self {
        let code = match error {
            ReadError::OutOfRange => return Self::OffsetOutOfRange,
            ReadError::Closed => return Self::UnknownTopicOrPartition,
            ReadError::Truncated => return Self::NotLeaderOrFollower,
            // Storage has named it already.
            ReadError::Damaged { .. } => return Self::CorruptMessage,
            ReadError::Undecodable(_) => Self::CorruptMessage,
            ReadError::Disk(_) => Self::KafkaStorageError,
        };
        tracing::error!("cannot read a partition: {error}");
        code
    }
}

//! A partition that this broker leads, on the shard that owns it.
//!
//! It joins a log to the metadata that governs it, and gives storage's errors Kafka's codes.

mod cleanup;

use std::cell::{Cell, RefCell};
use std::io;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;

use crate::config::TopicConfig;
use crate::model::{ErrorCode, LeaderEpoch, Offset, PartitionId, Refusal, Timestamp};
use crate::record::Batch;
use crate::runtime;
use crate::storage::{
    AppendError, Appended, Bound, Committed, Log, LogState, ReadError, SegmentLimits, Store,
};

pub struct Partition {
    log: Rc<Log>,
    store: Rc<Store>,
    leader_epoch: Cell<LeaderEpoch>,
    config: RefCell<Arc<TopicConfig>>,
}

fn limits(config: &TopicConfig) -> SegmentLimits {
    SegmentLimits {
        bytes: config.segment_bytes,
        age_ms: config.segment_ms,
        index_interval: config.index_interval_bytes,
    }
}

impl Partition {
    pub fn open(
        store: Rc<Store>,
        id: PartitionId,
        topic: Arc<str>,
        leader_epoch: LeaderEpoch,
        config: Arc<TopicConfig>,
        recovered: Option<LogState>,
    ) -> Self {
        let log = store.open(id, topic, limits(&config), recovered, None);
        Self {
            log,
            store,
            leader_epoch: Cell::new(leader_epoch),
            config: RefCell::new(config),
        }
    }

    pub fn update(&self, leader_epoch: LeaderEpoch, config: Arc<TopicConfig>) {
        self.log.set_limits(limits(&config));
        self.leader_epoch.set(leader_epoch);
        self.config.replace(config);
    }

    /// See [`Store::delete`].
    pub fn delete(&self) -> impl Future<Output = io::Result<()>> + use<> {
        self.store.delete(self.log.clone())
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
        match known.cmp(&self.leader_epoch().0) {
            _ if known == LeaderEpoch::to_wire(None) => Ok(()),
            std::cmp::Ordering::Less => Err(ErrorCode::FencedLeaderEpoch),
            std::cmp::Ordering::Equal => Ok(()),
            std::cmp::Ordering::Greater => Err(ErrorCode::UnknownLeaderEpoch),
        }
    }

    /// The newest epoch up to `epoch`, and where its records end. `None` for a future one.
    pub fn end_of_epoch(&self, epoch: LeaderEpoch) -> Option<(LeaderEpoch, Offset)> {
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
        self.store
            .append(&self.log, batch, self.leader_epoch(), now)
            .map_err(|error| {
                let code = match &error {
                    AppendError::Producer(error) => error.code(),
                    AppendError::DiskFull => ErrorCode::KafkaStorageError,
                    AppendError::Closed | AppendError::Misplaced => ErrorCode::NotLeaderOrFollower,
                };
                Refusal::new(code, error.to_string())
            })
    }

    /// Resolves once all that was enqueued before this call is durable.
    pub fn committed(&self) -> Committed {
        self.store.committed(&self.log)
    }

    /// Whole batches from the one that holds `from`: at least one, unless that is the end.
    pub async fn read(&self, from: Offset, max_bytes: usize) -> Result<Bytes, ErrorCode> {
        Ok(self
            .log
            .read(from, max_bytes, true, Bound::HighWatermark)
            .await?
            .to_bytes())
    }
}

impl From<ReadError> for ErrorCode {
    /// A fault of the disk is logged here, since a client sees only its code.
    fn from(error: ReadError) -> Self {
        let code = match error {
            ReadError::OutOfRange => return Self::OffsetOutOfRange,
            ReadError::Closed => return Self::UnknownTopicOrPartition,
            ReadError::Truncated => return Self::NotLeaderOrFollower,
            ReadError::Damaged { .. } | ReadError::Undecodable(_) => Self::CorruptMessage,
            ReadError::Disk(_) => Self::KafkaStorageError,
        };
        tracing::error!("cannot read a partition: {error}");
        code
    }
}

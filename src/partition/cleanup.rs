//! Applies a topic's `cleanup.policy` to one partition.

use std::time::Instant;

use super::Partition;
use crate::model::{ErrorCode, Offset, Timestamp};
use crate::runtime;
use crate::storage::{CompactionPolicy, Expired, RetentionLimits};

impl Partition {
    /// Deletes the records that retention no longer keeps. See [`crate::storage::Store::free`].
    ///
    /// A follower only frees what lies before the start that its leader has given it.
    pub fn expire(&self, now: Timestamp) -> Option<Expired> {
        let config = self.config();
        let deletes = config.cleanup_policy.delete && self.is_leader();
        let limits = RetentionLimits {
            bytes: config.retention_bytes.filter(|_| deletes),
            age_ms: config.retention_ms.filter(|_| deletes),
        };
        self.store.expire(&self.log, limits, now)
    }

    pub fn is_compacted(&self) -> bool {
        self.config.borrow().cleanup_policy.compact
    }

    /// `None` unless the topic is compacted.
    pub fn compaction_policy(&self) -> Option<CompactionPolicy> {
        let config = self.config();
        config.cleanup_policy.compact.then(|| CompactionPolicy {
            dirty_ratio: config.min_cleanable_dirty_ratio,
            min_lag_ms: config.min_compaction_lag_ms,
            max_lag_ms: config.max_compaction_lag_ms,
            tombstone_ms: config.delete_retention_ms,
            expires: config.cleanup_policy.delete && config.retention_ms.is_some(),
        })
    }

    /// Durably deletes the records before `offset`, or all, on every replica that is alive.
    /// Gives the start offset.
    pub async fn delete_before(
        &self,
        offset: Option<Offset>,
        deadline: Instant,
    ) -> Result<Offset, ErrorCode> {
        let policy = self.config().cleanup_policy;
        if policy.compact && !policy.delete {
            return Err(ErrorCode::PolicyViolation);
        }
        let offset = offset.unwrap_or(self.high_watermark());
        if !(Offset(0)..=self.high_watermark()).contains(&offset) {
            return Err(ErrorCode::OffsetOutOfRange);
        }
        self.store.raise_start(&self.log, offset);
        // Even if nothing changed: an earlier request may have raised it, and not be durable yet.
        let start = self.start_offset();
        if start > Offset(0) {
            self.store.checkpoint().await;
        }
        let followed = runtime::until(deadline, self.followed_to(start)).await;
        followed.ok_or(ErrorCode::RequestTimedOut)?.map(|()| start)
    }
}

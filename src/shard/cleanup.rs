//! What a shard removes unasked: expired segments, replaced records and idle producers.
//!
//! Each is a task of its own, so that a long compaction cannot keep a disk from being freed.

use std::io;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures::future::{Either, select};

use super::{Shard, fail};
use crate::model::Timestamp;
use crate::partition::Partition;
use crate::runtime;
use crate::storage::{Cleaner, Store};

/// Keeps `log.cleaner.backoff.ms=0` from spinning.
const BACKOFF_MS_MIN: u64 = 10;

/// Retention first runs this soon after the start, as in Kafka, in case the disk is full.
const FIRST_CHECK_MS: u64 = 30_000;

impl Shard {
    /// Starts the tasks, which run for as long as the process does.
    pub fn start_cleanup(self: &Rc<Self>) {
        runtime::spawn(self.clone().expire_producers());
        runtime::spawn(self.clone().watch_producers());
        runtime::spawn(self.clone().watch_residence());
        runtime::spawn(self.clone().enforce_retention());
        if self.node.config.log_cleaner_enable {
            runtime::spawn(self.clone().compact_logs());
        }
    }

    async fn expire_producers(self: Rc<Self>) {
        loop {
            rest(self.node.config.producer_id_expiration_check_interval_ms).await;
            let idle_ms = self.view().config.producer_id_expiration_ms;
            let idle_since = Timestamp(runtime::wall_clock().0 - idle_ms);
            self.forget_producers(idle_since).await;
        }
    }

    async fn enforce_retention(self: Rc<Self>) {
        let interval_ms = self.node.config.log_retention_check_interval_ms;
        rest(interval_ms.min(FIRST_CHECK_MS)).await;
        loop {
            for store in &self.stores {
                let mut expired = Vec::new();
                for partition in self.partitions_in(store) {
                    expired.extend(partition.expire(runtime::wall_clock()));
                    runtime::yield_if_needed().await;
                }
                store
                    .free(expired)
                    .await
                    .unwrap_or_else(|error| fail(&error));
            }
            rest(interval_ms).await;
        }
    }

    async fn compact_logs(self: Rc<Self>) {
        let mut busy = false;
        loop {
            if !std::mem::take(&mut busy) {
                self.back_off().await;
            }
            for store in &self.stores {
                busy |= self
                    .compact(store)
                    .await
                    .unwrap_or_else(|error| fail(&error));
            }
        }
    }

    /// Rests for `log.cleaner.backoff.ms`, which may change meanwhile.
    async fn back_off(&self) {
        let began = runtime::now();
        loop {
            let backoff_ms = self.view().config.log_cleaner_backoff_ms;
            let end = began + Duration::from_millis(backoff_ms.max(BACKOFF_MS_MIN));
            let changed = pin!(self.view_changed());
            if let Either::Left(_) = select(runtime::sleep_until(end), changed).await {
                return;
            }
        }
    }

    /// Makes a pass over each log in `store` that is due, and tells whether any was.
    async fn compact(&self, store: &Rc<Store>) -> io::Result<bool> {
        let buffer_size = self.view().config.log_cleaner_dedupe_buffer_size as usize;
        let map_size = (buffer_size / self.node.shards().len()).min(self.node.memory.compaction());
        let mut cleaner = Cleaner::new(store, map_size, runtime::yield_if_needed);
        let mut cleaned = false;
        for partition in self.partitions_in(store) {
            if let Some(policy) = partition.compaction_policy() {
                let now = runtime::wall_clock();
                cleaned |= cleaner.clean(partition.log(), &policy, now).await?;
                runtime::yield_if_needed().await;
            }
        }
        cleaner.finish().await?;
        Ok(cleaned)
    }

    fn partitions_in(&self, store: &Rc<Store>) -> Vec<Rc<Partition>> {
        let mut partitions = self.partitions();
        partitions.retain(|partition| Rc::ptr_eq(partition.store(), store));
        partitions
    }
}

async fn rest(milliseconds: u64) {
    runtime::sleep_until(runtime::now() + Duration::from_millis(milliseconds)).await;
}

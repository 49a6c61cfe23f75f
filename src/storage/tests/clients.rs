//! What producers and consumers do to one partition, each checking its answers by the model.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::LazyLock;

use fastrand::Rng;

use super::history::History;
use super::world::{KIB, World};
use crate::model::{LeaderEpoch, Offset, ProducerEpoch, ProducerId, Timestamp};
use crate::record::{Batch, BatchBuilder, Codec};
use crate::storage::{AppendError, Bound, Changes, Log, ReadError, Store, Subscription};

/// Values are cut from this, which is much quicker than making each.
static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut noise = vec![0; 1024 * KIB];
    Rng::with_seed(0).fill(&mut noise);
    noise
});

#[derive(Clone)]
pub struct Partition {
    pub store: Rc<Store>,
    pub log: Rc<Log>,
    pub epoch: LeaderEpoch,
    pub history: Rc<RefCell<History>>,
}

impl World {
    /// A few keyed records with about `size` bytes of values, and times that are out of order.
    pub fn batch(&mut self, size: usize) -> Batch {
        let mut builder = BatchBuilder::new(Codec::None);
        let count = self.random.usize(1..=4);
        for _ in 0..count {
            let timestamp = Timestamp(self.wall_clock().0 + self.random.i64(-20..20));
            let value = &NOISE[self.random.usize(..NOISE.len() - size)..][..size / count];
            builder.push(timestamp, Some(&[self.random.u8(..16)]), Some(value));
        }
        builder.finish()
    }

    /// Starts an append that must succeed.
    pub fn begin_append(&mut self, partition: usize, size: usize) {
        let (batch, now) = (self.batch(size), self.wall_clock());
        let partition = self.partitions[partition].clone();
        self.spawn_client(async move { partition.produce(batch, None, now).await.unwrap() });
    }

    /// Appends a batch to one of the partitions, and waits for its acknowledgement.
    pub fn append(&mut self, partition: usize, size: usize) -> Result<(), AppendError> {
        let (batch, now) = (self.batch(size), self.wall_clock());
        let produce = self.partitions[partition].produce(batch, None, now);
        self.simulation.block_on(produce)
    }
}

impl Partition {
    /// Appends a new batch, with the next sequence number if it has a producer.
    pub async fn produce(
        &self,
        mut batch: Batch,
        producer: Option<ProducerId>,
        now: Timestamp,
    ) -> Result<(), AppendError> {
        self.store.wait_for_room().await;
        if let Some(producer) = producer {
            // Where a crash dropped a batch, this sends its sequence number a second time.
            let history = self.history.borrow();
            let latest = history.sent_by(producer).next();
            let stamp = latest.and_then(|batch| batch.header.producer());
            let sequence = stamp.map_or(0, |stamp| stamp.last_sequence + 1);
            batch = batch.stamped(producer, ProducerEpoch(0), sequence);
        }
        let appended = self.store.append(&self.log, &batch, self.epoch, now)?;
        assert_eq!(appended.base_offset, self.history.borrow().end());
        self.history.borrow_mut().push(batch, self.epoch);
        self.acknowledge(appended.base_offset).await;
        Ok(())
    }

    /// Sends again the producer's batch that has `later` others after it.
    pub async fn retry(
        &self,
        producer: ProducerId,
        later: usize,
        now: Timestamp,
    ) -> Result<(), AppendError> {
        let Some(batch) = self.history.borrow().sent_by(producer).nth(later).cloned() else {
            return Ok(());
        };
        let appended = self.store.append(&self.log, &batch, self.epoch, now)?;
        assert_eq!(appended.base_offset, batch.header.base_offset());
        assert_eq!(appended.timestamp, batch.header.max_timestamp());
        self.acknowledge(appended.base_offset).await;
        Ok(())
    }

    /// A crash holds the log to its high watermark, and so to every acknowledgement.
    async fn acknowledge(&self, offset: Offset) {
        self.store.committed(&self.log).await;
        assert!(self.log.is_closed() || offset < self.log.high_watermark());
    }

    /// Reads once, and returns the offset to go on from.
    pub async fn read(
        &self,
        offset: Offset,
        max_bytes: usize,
        at_least_one: bool,
    ) -> Result<Offset, ReadError> {
        let was_committed = offset < self.log.high_watermark();
        let records = self
            .log
            .read(offset, max_bytes, at_least_one, Bound::HighWatermark)
            .await?;
        let history = self.history.borrow();
        let next = history.check_read(offset, &records);
        assert!(next <= self.log.high_watermark(), "read uncommitted");
        if was_committed {
            let first = history.from(offset)[0].header.size();
            let allowed = max_bytes.max(if at_least_one { first } else { 0 });
            assert!(records.size <= allowed, "read too much");
            assert!(records.size > 0 || first > allowed, "read nothing");
        }
        Ok(next)
    }

    pub async fn read_all(&self) {
        let mut offset = self.log.start_offset();
        while offset < self.history.borrow().end() {
            assert!(offset < self.log.high_watermark());
            offset = self.read(offset, 256 * KIB, true).await.unwrap();
        }
    }

    /// Reads all that has been appended from `offset` on, sleeping until the log says it changed.
    pub async fn follow(&self, mut offset: Offset, max_bytes: usize) -> Result<(), ReadError> {
        let changes = Rc::new(Changes::default());
        let subscription = Rc::new(Subscription::new(
            0,
            changes.clone(),
            offset,
            Bound::HighWatermark,
        ));
        self.log.subscribe(subscription.clone());
        while offset < self.history.borrow().end() {
            if self.log.has_records_at(offset, Bound::HighWatermark)? {
                offset = self.read(offset, max_bytes, true).await?;
                subscription.offset.set(offset);
            } else {
                changes.signal.take().await;
            }
        }
        self.log.unsubscribe(&subscription);
        Ok(())
    }

    pub async fn find_time(&self, target: Timestamp) -> Result<(), ReadError> {
        let committed = self.log.high_watermark();
        let found = self.log.find_time(target).await?;
        let expected = self.history.borrow().find_time(target);
        // A record that commits during the search may be found or not.
        let visible = found.map_or(committed, |_| self.log.high_watermark());
        assert_eq!(found, expected.filter(|&(offset, _)| offset < visible));
        Ok(())
    }
}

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
            // Where a crash or a cut dropped a batch, this sends its sequence number a second time.
            let (epoch, sequence) = self.next_stamp(producer);
            batch = batch.stamped(producer, epoch, sequence);
        }
        let offset = self.append(batch, now)?;
        self.acknowledge(offset).await;
        Ok(())
    }

    /// By the log's own account, which [`Self::check_producers`] holds against the model.
    pub fn next_stamp(&self, producer: ProducerId) -> (ProducerEpoch, i32) {
        let row = self.log.producers(|producers| producers.row(producer));
        row.map_or((ProducerEpoch(0), 0), |row| {
            (row.epoch, row.last_sequence + 1)
        })
    }

    pub fn append(&self, batch: Batch, now: Timestamp) -> Result<Offset, AppendError> {
        let appended = self.store.append(&self.log, &batch, self.epoch()?, now)?;
        assert_eq!(appended.base_offset, self.history.borrow().end());
        self.history.borrow_mut().push(batch);
        Ok(appended.base_offset)
    }

    /// The epoch to append with, once the model has caught up with any cut.
    pub fn epoch(&self) -> Result<LeaderEpoch, AppendError> {
        let history = self.history.borrow();
        history
            .cut
            .map_or(Ok(history.epoch), |_| Err(AppendError::Closed))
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
        if self.history.borrow().forgetful {
            return Ok(());
        }
        let appended = self.store.append(&self.log, &batch, self.epoch()?, now)?;
        assert_eq!(appended.base_offset, batch.header.base_offset());
        assert_eq!(appended.timestamp, batch.header.max_timestamp());
        self.acknowledge(appended.base_offset).await;
        Ok(())
    }

    /// A crash holds the log to its synced offset, and so to every acknowledgement.
    pub async fn acknowledge(&self, offset: Offset) {
        let cuts_made = || self.log.state.borrow().cuts_made;
        let cuts_before = cuts_made();
        self.store.committed(&self.log).await;
        // A cut that waited for the same commit may run first.
        let is_cut = self.log.is_closed() || cuts_made() != cuts_before;
        assert!(is_cut || offset < self.log.synced_offset());
    }

    /// Reads once, and returns the offset to go on from.
    pub async fn read(
        &self,
        offset: Offset,
        max_bytes: usize,
        at_least_one: bool,
        bound: Bound,
    ) -> Result<Offset, ReadError> {
        let end_before = self.log.bound(bound);
        let records = self
            .log
            .read(offset, max_bytes, at_least_one, bound)
            .await?;
        let history = self.history.borrow();
        let next = history.check_read(offset, &records);
        assert!(
            records.size == 0 || next <= self.log.bound(bound),
            "read past {bound:?}"
        );
        if let Some(first) = history.first_within(offset, end_before) {
            let first = first.header.size();
            let allowed = max_bytes.max(if at_least_one { first } else { 0 });
            assert!(records.size <= allowed, "read too much");
            assert!(records.size > 0 || first > allowed, "read nothing");
        }
        Ok(next)
    }

    pub async fn read_all(&self) {
        assert_eq!(self.log.synced_offset(), self.history.borrow().end());
        let mut offset = self.log.start_offset();
        while !self.history.borrow().from(offset).is_empty() {
            offset = self
                .read(offset, 256 * KIB, true, Bound::End)
                .await
                .unwrap();
        }
    }

    /// Reads all that has been appended from `offset` on, sleeping until the log says it changed.
    pub async fn follow(
        &self,
        mut offset: Offset,
        max_bytes: usize,
        bound: Bound,
    ) -> Result<(), ReadError> {
        let changes = Rc::new(Changes::default());
        let subscription = Rc::new(Subscription::new(0, changes.clone(), offset, bound));
        self.log.subscribe(subscription.clone());
        let followed = async {
            while self.epoch().is_ok() && !self.history.borrow().from(offset).is_empty() {
                if self.log.has_records_at(offset, bound)? {
                    offset = self.read(offset, max_bytes, true, bound).await?;
                    subscription.offset.set(offset);
                } else {
                    changes.signal.take().await;
                }
            }
            Ok(())
        };
        let followed = followed.await;
        self.log.unsubscribe(&subscription);
        followed
    }

    pub async fn find_time(&self, target: Timestamp) -> Result<(), ReadError> {
        let (committed, cuts) = (self.log.high_watermark(), self.history.borrow().cuts);
        let found = self.log.find_time(target).await?;
        let history = self.history.borrow();
        if history.cut.is_none() && history.cuts == cuts {
            // A record that commits during the search may be found or not.
            let visible = found.map_or(committed, |_| self.log.high_watermark());
            assert_eq!(found, history.find_time(target, visible));
        }
        Ok(())
    }
}

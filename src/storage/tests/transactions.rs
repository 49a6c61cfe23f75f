//! The property test's steps for transactions, and its model of what became of them.

use std::collections::{BTreeMap, BTreeSet};

use super::clients::Partition;
use super::history::History;
use super::steps::{any_offset, check_append, spawn_reader, spawn_writer};
use super::world::{KIB, World};
use crate::model::{Offset, ProducerEpoch, ProducerId, Timestamp};
use crate::producer::{Producers, TransactionVersion};
use crate::record::{Batch, Header, Marker};
use crate::storage::{AppendError, Bound, ReadError};

/// Lower ids are those of producers that are only idempotent.
pub const TRANSACTORS: [ProducerId; 3] = [ProducerId(2), ProducerId(3), ProducerId(4)];

fn version_of(producer: ProducerId) -> TransactionVersion {
    match producer.0 % 2 {
        0 => TransactionVersion::V2,
        _ => TransactionVersion::Classic,
    }
}

/// The producer, if the batch is part of a transaction and no marker.
fn transactor(header: &Header) -> Option<ProducerId> {
    let is_part = header.is_transactional() && !header.is_control();
    header.producer().filter(|_| is_part).map(|stamp| stamp.id)
}

impl History {
    /// The marker that ends the transaction of a batch, and its offset.
    pub fn marker_for(&self, header: &Header) -> Option<(Marker, Offset)> {
        let producer = transactor(header)?;
        let mut later = self.from(header.base_offset()).iter();
        later.find_map(|batch| {
            let marker = batch.marker().filter(|marker| marker.producer == producer);
            marker.zip(Some(batch.header.base_offset()))
        })
    }

    pub fn is_aborted(&self, header: &Header) -> bool {
        self.marker_for(header)
            .is_some_and(|(marker, _)| !marker.commit)
    }

    /// Whether a batch holds records that are committed, or in no transaction.
    pub fn is_committed(&self, header: &Header) -> bool {
        !header.is_transactional()
            || self
                .marker_for(header)
                .is_some_and(|(marker, _)| marker.commit)
    }

    /// The producer, first offset and marker's offset of each aborted transaction.
    pub fn aborts(&self) -> Vec<[i64; 3]> {
        let (mut open, mut aborts) = (BTreeMap::new(), Vec::new());
        for batch in &self.batches {
            let offset = batch.header.base_offset().0;
            if let Some(producer) = transactor(&batch.header) {
                open.entry(producer).or_insert(offset);
            } else if let Some(marker) = batch.marker() {
                let first = open.remove(&marker.producer).filter(|_| !marker.commit);
                aborts.extend(first.map(|first| [marker.producer.0, first, offset]));
            }
        }
        aborts
    }

    /// Where the first batch from `start` on begins that has no marker below `end`.
    fn first_undecided(&self, start: Offset, end: Offset) -> Offset {
        let mut open = BTreeMap::new();
        // A ceiling that was set during a cut may lie within a later batch.
        let headers = self.batches.iter().map(|batch| &batch.header);
        for header in headers.take_while(|header| header.base_offset() < end) {
            match header.producer() {
                Some(stamp) if header.is_control() => drop(open.remove(&stamp.id)),
                Some(stamp) if header.is_transactional() && header.last_offset() >= start => {
                    open.entry(stamp.id).or_insert(header.base_offset());
                }
                _ => {}
            }
        }
        open.into_values().min().unwrap_or(end)
    }
}

impl Partition {
    /// Adds a batch to the producer's transaction, which the coordinator has this partition in.
    pub fn append_in(
        &self,
        producer: ProducerId,
        batch: Batch,
        now: Timestamp,
    ) -> Result<Offset, AppendError> {
        let ((epoch, sequence), version) = (self.next_stamp(producer), version_of(producer));
        if let Some(guard) = self
            .log
            .begin_verification(producer, epoch, sequence, version, now)?
        {
            assert!(self.log.confirm_verification(guard));
        }
        self.append(batch.transactional(producer, epoch, sequence), now)
    }

    pub fn end_transaction(
        &self,
        producer: ProducerId,
        commit: bool,
        now: Timestamp,
    ) -> Result<Offset, AppendError> {
        let ((epoch, _), version) = (self.next_stamp(producer), version_of(producer));
        let marker = Marker {
            producer,
            epoch: ProducerEpoch(epoch.0 + i16::from(version == TransactionVersion::V2)),
            commit,
            coordinator_epoch: 0,
        };
        let appended =
            (self.store).append_marker(&self.log, &marker, version, self.epoch()?, now)?;
        self.history.borrow_mut().push(marker.to_batch(now));
        Ok(appended.base_offset)
    }

    /// Reads once as a `read_committed` client does. Gives the batches that it hands on, and
    /// the offset to go on from.
    pub async fn read_committed(
        &self,
        from: Offset,
        max_bytes: usize,
    ) -> Result<(Vec<Batch>, Offset), ReadError> {
        let records = self.log.read(from, max_bytes, true, Bound::Stable).await?;
        let (history, mut listed) = (self.history.borrow(), records.aborted.clone());
        let (mut aborting, mut delivered, mut next) = (BTreeSet::new(), Vec::new(), from);
        for batch in Batch::split(records.to_bytes()) {
            let batch = batch?;
            let header = batch.header;
            let begun =
                listed.extract_if(.., |aborted| aborted.first_offset <= header.last_offset());
            aborting.extend(begun.map(|aborted| aborted.producer));
            if let Some(marker) = batch.marker() {
                aborting.retain(|&producer| marker.commit || producer != marker.producer);
            } else if transactor(&header).is_some_and(|producer| aborting.contains(&producer)) {
                assert!(history.is_aborted(&header), "{header:?} is hidden");
            } else {
                assert!(history.is_committed(&header), "{header:?} is shown");
                delivered.push(batch);
            }
            next = header.next_offset();
            assert!(next <= self.log.last_stable_offset());
        }
        Ok((delivered, next))
    }

    /// Every batch that a `read_committed` client is handed from `offset` on.
    pub async fn read_all_committed(
        &self,
        mut offset: Offset,
        max_bytes: usize,
    ) -> Result<Vec<Batch>, ReadError> {
        let mut delivered = Vec::new();
        loop {
            let (batches, next) = self.read_committed(offset, max_bytes).await?;
            if next == offset {
                return Ok(delivered);
            }
            delivered.extend(batches);
            offset = next;
        }
    }

    /// The bounds must be in order, and the last stable offset where the transactions put it.
    pub fn check_bounds(&self) {
        let (log, history) = (&self.log, self.history.borrow());
        let (start, stable, committed) = (
            log.start_offset(),
            log.last_stable_offset(),
            log.high_watermark(),
        );
        assert!(
            [
                start,
                stable,
                committed,
                log.synced_offset(),
                log.end_offset()
            ]
            .is_sorted()
        );
        assert!(log.state.borrow().cleaning.progress.clean_end <= stable);
        if history.cut.is_none() {
            let exact = history.first_undecided(Offset(0), committed).max(start);
            let highest = if history.forgetful {
                history.first_undecided(start, committed).max(start)
            } else {
                exact
            };
            assert!(
                (exact..=highest).contains(&stable),
                "stable at {stable}, not {exact}"
            );
        }
    }

    /// The producers must be as if the log had only ever been given the batches that it has kept.
    pub fn check_producers(&self) {
        let (history, mut expected) = (self.history.borrow(), Producers::default());
        for Batch { header, body } in &history.batches {
            expected.record(header, body, Timestamp::NONE);
        }
        let rows = |all: &Producers| BTreeMap::from_iter(all.describe().map(|row| (row.id, row)));
        if history.cut.is_none() && !history.forgetful {
            assert_eq!(self.log.producers(rows), rows(&expected));
        }
    }
}

pub fn transact(world: &mut World, partition: Partition) {
    let (producer, size) = (
        world.pick(&TRANSACTORS),
        world.pick(&[50, 50, 3 * KIB, 20 * KIB]),
    );
    let (batch, now) = (world.batch(size), world.wall_clock());
    spawn_writer(world, async move {
        partition.store.wait_for_room().await;
        partition
            .acknowledge(partition.append_in(producer, batch, now)?)
            .await;
        Ok(())
    });
}

pub fn end_transaction(world: &mut World, partition: Partition) {
    let (producer, commit, now) = (
        world.pick(&TRANSACTORS),
        world.random.bool(),
        world.wall_clock(),
    );
    spawn_writer(world, async move {
        partition
            .acknowledge(partition.end_transaction(producer, commit, now)?)
            .await;
        Ok(())
    });
}

/// Enough transactions to fill blocks of an index, and more than memory keeps.
pub fn transact_often(world: &mut World, partition: Partition) {
    let now = world.wall_clock();
    for _ in 0..world.random.usize(..400) {
        let (producer, batch) = (world.pick(&TRANSACTORS), world.batch(10));
        let written = partition.append_in(producer, batch, now).and_then(|_| {
            partition.end_transaction(world.pick(&TRANSACTORS), world.random.u8(..8) == 0, now)
        });
        check_append(written.map(drop), world.may_be_full);
    }
    world.spawn_client(async move { _ = partition.store.committed(&partition.log).await });
}

pub fn consume_committed(world: &mut World, partition: Partition) {
    let offset = any_offset(world, &partition);
    let max_bytes = world.pick(&[500, 10 * KIB, 1024 * KIB]);
    spawn_reader(world, async move {
        partition
            .read_all_committed(offset, max_bytes)
            .await
            .map(drop)
    });
}

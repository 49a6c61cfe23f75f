//! The property test's steps that delete and compact, and the checks for logs that had them.
//!
//! Such a log no longer equals its history. It must hold only records of that history, and lack
//! only those that were deleted, aborted, or replaced by a later one that is committed, and
//! tombstones and markers below the cleaning bound.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;

use super::clients::Partition;
use super::files::{check_offset_index, check_time_index};
use super::history::History;
use super::steps::{spawn_reader, spawn_writer};
use super::transactions::TRANSACTORS;
use super::world::{KIB, World, or_exit};
use crate::model::{Offset, Timestamp};
use crate::record::{Batch, BatchBuilder, Codec};
use crate::runtime::Disk;
use crate::storage::{Bound, Cleaner, CompactionPolicy, ReadError, RetentionLimits, layout};

#[derive(Clone, Debug, PartialEq)]
struct Entry {
    timestamp: Timestamp,
    key: Option<Bytes>,
    value: Option<Bytes>,
}

type Entries = BTreeMap<Offset, Entry>;

fn entries<'a>(batches: impl IntoIterator<Item = &'a Batch>, from: Offset) -> Entries {
    let mut entries = Entries::new();
    for batch in batches {
        let walked = batch.for_each_record(|record| {
            let entry = Entry {
                timestamp: record.timestamp,
                key: record.key.map(|key| batch.body.slice_ref(key)),
                value: record.value.map(|value| batch.body.slice_ref(value)),
            };
            assert!(entries.insert(record.offset, entry).is_none());
            ControlFlow::Continue(())
        });
        walked.unwrap();
    }
    entries.split_off(&from)
}

/// The offset of each key's value, for a consumer that has read all of `entries`.
fn table(entries: &Entries) -> Vec<Offset> {
    let latest = BTreeMap::from_iter(entries.iter().map(|(&offset, entry)| (&entry.key, offset)));
    let mut offsets = Vec::from_iter(latest.into_values());
    offsets.retain(|offset| entries[offset].value.is_some());
    offsets.sort();
    offsets
}

impl History {
    fn is_cleanable(&self, offset: Offset) -> bool {
        self.uncleanable.is_none_or(|bound| offset < bound)
    }

    /// Whether compaction may drop the record of `batch` at `offset`.
    fn may_lose(&self, batch: &Batch, offset: Offset, entry: &Entry) -> bool {
        let header = &batch.header;
        let later = self.from(offset).iter();
        let mut later = (later.filter(|batch| self.is_committed(&batch.header)))
            .flat_map(|batch| entries([batch], offset.after(1)).into_values());
        let expires = header.is_control() || entry.value.is_none();
        (expires && self.is_cleanable(offset))
            || self.is_aborted(header)
            || (self.is_committed(header) && later.any(|later| later.key == entry.key))
    }
}

pub fn produce_tombstones(world: &mut World, partition: Partition) {
    let (mut builder, now) = (BatchBuilder::new(Codec::None), world.wall_clock());
    for _ in 0..world.random.usize(1..4) {
        builder.push(now, Some(&[world.random.u8(..16)]), None);
    }
    let batch = builder.finish();
    spawn_writer(
        world,
        async move { partition.produce(batch, None, now).await },
    );
}

pub fn delete_records(world: &mut World, partition: Partition) {
    if partition.epoch().is_err() {
        return;
    }
    let offset = Offset(world.random.i64(0..=partition.log.high_watermark().0));
    let cuts = partition.history.borrow().cuts;
    partition.store.raise_start(&partition.log, offset);
    assert!(partition.log.start_offset() >= offset);
    partition.allow_deletion(offset);
    world.spawn_client(async move {
        partition.store.checkpoint().await;
        let history = &mut *partition.history.borrow_mut();
        if history.cuts == cuts {
            history.deleted = history.deleted.max(offset);
        }
    });
}

pub fn enforce_retention(world: &mut World, partition: Partition) {
    let limits = RetentionLimits {
        bytes: world.pick(&[None, None, Some(0), Some(100 * KIB as u64)]),
        age_ms: world.pick(&[None, None, Some(5_000)]),
    };
    let (log, now) = (&partition.log, world.wall_clock());
    let held = || -> u64 {
        log.state
            .borrow()
            .spans()
            .map(|(segment, _)| segment.size())
            .sum()
    };
    let (start_before, held_before) = (log.start_offset(), held());
    let expired = partition.store.expire(log, limits, now);
    if limits.age_ms.is_none() {
        let least = limits.bytes.unwrap_or(u64::MAX).min(held_before);
        assert!(
            held() >= least || log.start_offset() == start_before,
            "deleted too much"
        );
    }
    partition.allow_deletion(log.start_offset());
    let failure = world.failure.clone();
    world.spawn_client(async move {
        let freed = partition.store.free(Vec::from_iter(expired)).await;
        or_exit(freed, &failure).await;
    });
}

/// One round of the cleaner over a partition's store.
pub fn compact(world: &mut World, partition: Partition) {
    let policy = CompactionPolicy {
        dirty_ratio: world.pick(&[0.0, 0.0, 0.5]),
        min_lag_ms: world.pick(&[0, 0, 1_000]),
        max_lag_ms: world.pick(&[1_000, i64::MAX]),
        tombstone_ms: world.pick(&[0, 2_000]),
        expires: world.random.bool(),
    };
    let map_size = world.pick(&[0, 500, 1024 * KIB]);
    let round = world.cleaning_round(&partition, policy, map_size);
    world.spawn_client(async move { _ = round.await });
}

/// Reads a whole log slowly, while it changes.
pub fn scan(world: &mut World, partition: Partition) {
    let max_bytes = world.pick(&[0, 10 * KIB, 1024 * KIB]);
    let (disk, gap) = (
        world.disk().clone(),
        Duration::from_micros(world.pick(&[0, 300])),
    );
    spawn_reader(world, async move {
        let mut offset = partition.log.start_offset();
        while partition.has_batch(offset, Bound::HighWatermark) {
            offset = partition
                .read_tidied(offset, max_bytes, Bound::HighWatermark)
                .await?
                .1;
            disk.pause(gap).await;
        }
        Ok(())
    });
}

impl Partition {
    fn allow_deletion(&self, before: Offset) {
        let history = &mut *self.history.borrow_mut();
        history.deletable = history.deletable.max(before);
    }

    fn has_batch(&self, offset: Offset, bound: Bound) -> bool {
        let history = self.history.borrow();
        history
            .first_within(offset, self.log.bound(bound))
            .is_some()
    }

    /// Reads once where there is a batch, and gives the batches and the offset to go on from.
    async fn read_tidied(
        &self,
        from: Offset,
        max_bytes: usize,
        bound: Bound,
    ) -> Result<(Vec<Batch>, Offset), ReadError> {
        let records = self.log.read(from, max_bytes, true, bound).await?;
        let batches = Batch::split(records.to_bytes()).collect::<Result<Vec<_>, _>>()?;
        let last = batches.last().expect("the last batch stays");
        let next = last.header.next_offset();
        assert!(from < next && next <= self.log.bound(bound));

        let (history, mut found) = (self.history.borrow(), entries(&batches, from));
        for batch in &history.before(next)[history.before(from).len()..] {
            for (offset, entry) in entries([batch], from) {
                match found.remove(&offset) {
                    Some(found) => assert!(found == entry, "offset {offset} has changed"),
                    None => assert!(
                        history.may_lose(batch, offset, &entry),
                        "offset {offset} is lost"
                    ),
                }
            }
        }
        assert!(
            found.is_empty(),
            "a record from {from} on was never appended"
        );
        for Batch { header, .. } in &batches {
            assert!(
                header.delete_horizon().is_none() || history.is_cleanable(header.last_offset())
            );
        }
        Ok((batches, next))
    }

    /// Reads a log that nothing else is changing, and gives its batches.
    async fn read_whole_tidied(&self) -> Vec<Batch> {
        let start = self.log.start_offset();
        let (mut batches, mut offset) = (Vec::new(), start);
        while self.has_batch(offset, Bound::End) {
            let (more, next) = self
                .read_tidied(offset, 1024 * KIB, Bound::End)
                .await
                .unwrap();
            batches.extend(more);
            offset = next;
        }
        let history = self.history.borrow();
        assert!(
            (history.deleted..=history.deletable).contains(&start),
            "starts at {start}"
        );
        let committed = |batches: &[Batch]| {
            let is_committed = |batch: &&Batch| history.is_committed(&batch.header);
            table(&entries(batches.iter().filter(is_committed), start))
        };
        assert_eq!(committed(&batches), committed(&history.batches));
        for (_, offset) in batches
            .iter()
            .filter_map(|batch| history.marker_for(&batch.header))
        {
            let marker = batches.binary_search_by_key(&offset, |batch| batch.header.base_offset());
            assert!(
                marker.is_ok(),
                "the marker at {offset} went before its batches"
            );
        }
        batches
    }

    pub async fn check_tidied(&self) {
        let start = self.log.start_offset();
        self.read_all_committed(start, 100 * KIB).await.unwrap();
        let mut batches = self.read_whole_tidied().await;
        // No part of a batch is served while the high watermark lies within it.
        batches.retain(|batch| batch.header.next_offset() <= self.log.high_watermark());
        let found = entries(&batches, start);
        for target in found
            .values()
            .step_by(found.len() / 3 + 1)
            .map(|entry| entry.timestamp)
        {
            let times = found
                .iter()
                .map(|(&offset, entry)| (offset, entry.timestamp));
            let expected = times.into_iter().find(|&(_, time)| time >= target);
            assert_eq!(self.log.find_time(target).await.unwrap(), expected);
        }
    }
}

impl World {
    /// The result is whether any log in the partition's store was due.
    pub fn cleaning_round(
        &self,
        partition: &Partition,
        policy: CompactionPolicy,
        map_size: usize,
    ) -> impl Future<Output = bool> + use<> {
        let (store, turn, now) = (
            partition.store.clone(),
            self.cleaner.clone(),
            self.wall_clock(),
        );
        let mut partitions = self.partitions.clone();
        partitions.retain(|other| Rc::ptr_eq(&other.store, &store));
        let failure = self.failure.clone();
        async move {
            let _turn = turn.lock().await;
            let (mut cleaner, mut cleaned) = (Cleaner::new(&store, map_size, async || {}), false);
            for Partition { log, .. } in partitions {
                cleaned |= or_exit(cleaner.clean(&log, &policy, now).await, &failure).await;
            }
            or_exit(cleaner.finish().await, &failure).await;
            cleaned
        }
    }

    /// Given time, compaction must leave nothing but each key's value, and no staging folder.
    pub fn check_compaction_completes(&self) {
        let policy = CompactionPolicy {
            dirty_ratio: 1.0,
            min_lag_ms: 0,
            max_lag_ms: 1,
            tombstone_ms: 0,
            expires: false,
        };
        for partition in self.open_partitions() {
            for producer in TRANSACTORS {
                partition
                    .end_transaction(producer, false, self.wall_clock())
                    .unwrap();
            }
            partition.store.set_ceiling(&partition.log, None);
            partition.set_cleaning_bound(None);
        }
        for _ in 0..3 {
            self.wait(Duration::from_secs(3));
            for partition in self.open_partitions() {
                let round = || self.cleaning_round(partition, policy, 1024 * KIB);
                while self.simulation.block_on(round()) {}
            }
        }
        for partition in self.open_partitions() {
            let mut batches = self.simulation.block_on(partition.read_whole_tidied());
            batches.retain(|batch| !batch.header.is_control());
            let found = entries(&batches, partition.log.start_offset());
            assert_eq!(Vec::from_iter(found.keys().copied()), table(&found));
        }
        for log_dir in &self.log_dirs {
            let listing = self.disk().list(&layout::own_folder(log_dir));
            let own = self.simulation.block_on(listing).unwrap();
            assert!(!own.iter().any(|name| layout::is_staging_name(name)));
        }
    }

    /// The folder must hold the log's segments and no others, with indexes that fit them.
    pub fn check_tidied_files(&self, partition: &Partition) {
        let (log, state) = (&partition.log, partition.log.state.borrow());
        let paths = state
            .segments
            .iter()
            .flat_map(|segment| log.segment_paths(segment.base()));
        let listed = Vec::from_iter(paths);
        for path in ["log", "index", "timeindex", "txnindex"]
            .map(|kind| self.files_of(partition, kind))
            .concat()
        {
            assert!(listed.contains(&path), "{path:?} is left over");
        }
        for (segment, end) in state.spans() {
            let read = |path: PathBuf| self.disk().with_bytes(&path, |bytes| bytes.clone());
            let base = segment.base();
            let [records, offsets, times, _] = log.segment_paths(base);
            let [records, offsets, times] = [records, offsets, times].map(read);
            assert_eq!(records.len() as u64, segment.size());
            let batches = Vec::from_iter(Batch::split(records.into()).map(Result::unwrap));
            let is_inside = |batch: &Batch| (base..end).contains(&batch.header.last_offset());
            assert!(batches.iter().all(is_inside));
            check_offset_index(&offsets, base, &batches);
            check_time_index(&times, base, &batches);
        }
    }
}

//! The property test's steps that delete and compact, and the checks for logs that had them.
//!
//! Such a log no longer equals its history. It must hold only records of that history, and lack
//! only those that were deleted, replaced by a later one, or tombstones.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;

use super::clients::Partition;
use super::files::{check_offset_index, check_time_index};
use super::steps::{spawn_reader, spawn_writer};
use super::world::{KIB, World, or_exit, root};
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

fn entries(batches: &[Batch], from: Offset) -> Entries {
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
    let offset = Offset(world.random.i64(0..=partition.log.high_watermark().0));
    partition.store.raise_start(&partition.log, offset);
    assert!(partition.log.start_offset() >= offset);
    partition.allow_deletion(offset);
    world.spawn_client(async move {
        partition.store.checkpoint().await;
        let history = &mut *partition.history.borrow_mut();
        history.deleted = history.deleted.max(offset);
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
        while offset < partition.log.high_watermark() {
            match partition.read_tidied(offset, max_bytes).await {
                Err(ReadError::OutOfRange) if offset < partition.log.start_offset() => break,
                read => offset = read?.1,
            }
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

    /// Reads once at a committed offset, and gives the records and the offset to go on from.
    async fn read_tidied(
        &self,
        from: Offset,
        max_bytes: usize,
    ) -> Result<(Entries, Offset), ReadError> {
        let records = self
            .log
            .read(from, max_bytes, true, Bound::HighWatermark)
            .await?;
        let batches = Batch::split(records.to_bytes()).collect::<Result<Vec<_>, _>>()?;
        let next = batches
            .last()
            .expect("the last batch stays")
            .header
            .next_offset();
        assert!(from < next && next <= self.log.high_watermark());

        let found = entries(&batches, from);
        let history = self.history.borrow();
        let (onwards, later) = (history.from(from), history.from(next));
        let written = entries(&onwards[..onwards.len() - later.len()], from);
        let is_original = |(offset, entry)| written.get(offset) == Some(entry);
        assert!(
            found.iter().all(is_original),
            "a record from {from} on has changed"
        );
        for offset in table(&written)
            .into_iter()
            .filter(|offset| !found.contains_key(offset))
        {
            let mut later = later
                .chunks(1)
                .flat_map(|batch| entries(batch, next).into_values());
            let replaced = later.any(|entry| entry.key == written[&offset].key);
            assert!(replaced, "offset {offset} is lost");
        }
        Ok((found, next))
    }

    /// Reads a log that nothing else is changing, and gives its records.
    async fn read_whole_tidied(&self) -> Entries {
        let (start, end) = (self.log.start_offset(), self.history.borrow().end());
        let (mut found, mut offset) = (Entries::new(), start);
        while offset < end {
            let (more, next) = self.read_tidied(offset, 1024 * KIB).await.unwrap();
            found.extend(more);
            offset = next;
        }
        let history = self.history.borrow();
        assert!(
            (history.deleted..=history.deletable).contains(&start),
            "starts at {start}"
        );
        assert_eq!(table(&found), table(&entries(&history.batches, start)));
        found
    }

    pub async fn check_tidied(&self) {
        let found = self.read_whole_tidied().await;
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
    fn cleaning_round(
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
        for _ in 0..3 {
            self.wait(Duration::from_secs(3));
            for partition in &self.partitions {
                let round = || self.cleaning_round(partition, policy, 1024 * KIB);
                while self.simulation.block_on(round()) {}
            }
        }
        for partition in &self.partitions {
            let found = self.simulation.block_on(partition.read_whole_tidied());
            assert_eq!(Vec::from_iter(found.keys().copied()), table(&found));
        }
        let own = self
            .simulation
            .block_on(self.disk().list(&layout::own_folder(root())));
        assert!(
            !own.unwrap()
                .iter()
                .any(|name| layout::is_staging_name(name))
        );
    }

    /// The folder must hold the log's segments and no others, with indexes that fit them.
    pub fn check_tidied_files(&self, partition: &Partition) {
        let (log, state) = (&partition.log, partition.log.state.borrow());
        let paths = state
            .segments
            .iter()
            .flat_map(|segment| log.segment_paths(segment.base()));
        let listed = Vec::from_iter(paths);
        for path in ["log", "index", "timeindex"]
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

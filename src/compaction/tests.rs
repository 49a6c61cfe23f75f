//! Whole passes over a log in memory, held against a simple model.

use std::collections::{BTreeMap, HashSet};
use std::ops::ControlFlow;

use bytes::BytesMut;
use kafka_protocol::records as reference;

use super::*;
use crate::model::{LeaderEpoch, Offset, ProducerEpoch, ProducerId, Timestamp};
use crate::record::{Batch, BatchBuilder, Codec};

const ROOMY: usize = 1 << 20;
const TOMBSTONE_MS: i64 = 100;

#[derive(Clone, Debug, PartialEq)]
struct Entry {
    offset: i64,
    timestamp: Timestamp,
    key: Option<Vec<u8>>,
    value: Option<Vec<u8>>,
}

fn entries(batches: &[Batch]) -> Vec<Entry> {
    let mut entries = Vec::new();
    for batch in batches {
        let walked = batch.for_each_record(|record| {
            entries.push(Entry {
                offset: record.offset.0,
                timestamp: record.timestamp,
                key: record.key.map(Vec::from),
                value: record.value.map(Vec::from),
            });
            ControlFlow::Continue(())
        });
        walked.unwrap();
    }
    entries
}

/// A batch of records written as `key=value`, `key` for a tombstone, or `=value` for no key.
fn batch(codec: Codec, records: &str) -> Batch {
    let mut builder = BatchBuilder::new(codec);
    for (record, time) in records.split(' ').zip(1_000..) {
        let mut parts = record.split('=').map(str::as_bytes);
        let key = parts.next().filter(|key| !key.is_empty());
        builder.push(Timestamp(time), key, parts.next());
    }
    builder.finish()
}

#[derive(Default)]
struct Log {
    batches: Vec<Batch>,
    end: Offset,
    clean_end: Offset,
    landmarks: HashSet<Offset>,
    tombstones_due: Option<Timestamp>,
}

impl Log {
    fn of(codec: Codec, batches: &[&str]) -> Self {
        let mut log = Self::default();
        batches
            .iter()
            .for_each(|records| log.append(batch(codec, records)));
        log
    }

    fn append(&mut self, mut batch: Batch) {
        batch.header.place(self.end, LeaderEpoch(3));
        self.end = batch.header.next_offset();
        self.batches.push(batch);
    }

    fn pass(&mut self, now: i64, size_max: usize) {
        let mut map = OffsetMap::new(self.clean_end, size_max, 1);
        let _full = self
            .batches
            .iter()
            .try_for_each(|batch| map.add(batch, false).unwrap());
        assert!(map.end() > self.clean_end || map.end() == self.end);
        self.clean_end = map.end();

        let retention = Retention {
            now: Timestamp(now),
            tombstone_ms: TOMBSTONE_MS,
            landmarks: self.landmarks.clone(),
            cleaning_bound: None,
        };
        let mut filter = Filter::new(map, retention);
        let batches = std::mem::take(&mut self.batches).into_iter();
        self.batches =
            Vec::from_iter(batches.filter_map(|batch| filter.apply(batch, false).unwrap()));
        self.tombstones_due = filter.tombstones_due();
        for batch in &self.batches {
            assert!(Batch::split(batch.to_bytes()).eq([Ok(batch.clone())]));
        }
    }

    fn clean(&mut self, now: i64, size_max: usize) {
        self.pass(now, size_max);
        while self.clean_end < self.end {
            self.pass(now, size_max);
        }
    }

    fn offsets(&self) -> Vec<i64> {
        Vec::from_iter(entries(&self.batches).iter().map(|entry| entry.offset))
    }

    fn record_counts(&self) -> Vec<i32> {
        Vec::from_iter(self.batches.iter().map(|batch| batch.header.record_count()))
    }
}

/// The latest record of each key, tombstones included, in the log's order.
fn latest(entries: &[Entry]) -> Vec<Entry> {
    let keyed = entries.iter().filter(|entry| entry.key.is_some());
    let by_key = BTreeMap::from_iter(keyed.map(|entry| (&entry.key, entry.clone())));
    let mut latest = Vec::from_iter(by_key.into_values());
    latest.sort_by_key(|entry| entry.offset);
    latest
}

/// What a consumer that reads everything ends up holding.
fn table(entries: &[Entry]) -> Vec<Entry> {
    let mut table = latest(entries);
    table.retain(|entry| entry.value.is_some());
    table
}

fn random_batch(random: &mut fastrand::Rng, keys: u32) -> Batch {
    let records = (0..random.usize(1..12)).map(|_| match (random.u32(..keys), random.u8(..20)) {
        (_, 0) => "=keyless".into(),
        (key, 1) => format!("{key}="),
        (key, 2..5) => format!("{key}"),
        (key, value) => format!("{key}={value}"),
    });
    let records = Vec::from_iter(records).join(" ");
    batch(random.choice(Codec::ALL).unwrap(), &records)
}

#[test]
fn any_passes_keep_the_table_and_enough_of_them_leave_nothing_else() {
    for seed in 0..150 {
        let mut random = fastrand::Rng::with_seed(seed);
        let keys = random.u32(1..60);
        let size_max = random.choice([0, 400, 1_000, ROOMY]).unwrap();
        let (mut log, mut written, mut now) = (Log::default(), Vec::new(), 0);
        for _ in 0..30 {
            match random.u8(..10) {
                0..6 => {
                    log.append(random_batch(&mut random, keys));
                    written.extend(entries(&log.batches[log.batches.len() - 1..]));
                }
                6..9 => log.pass(now, size_max),
                // A restart can forget how far the log is clean.
                _ => log.clean_end = Offset(0),
            }
            now += random.i64(0..TOMBSTONE_MS);
            let held = entries(&log.batches);
            assert_eq!(table(&held), table(&written), "seed {seed}");
            let unchanged = |entry: &Entry| *entry == written[entry.offset as usize];
            assert!(held.iter().all(unchanged), "seed {seed}");
        }
        log.clean(now, size_max.max(400));
        log.pass(now + TOMBSTONE_MS, size_max);
        assert_eq!(entries(&log.batches), table(&written), "seed {seed}");
        assert_eq!(log.batches.last().unwrap().header.next_offset(), log.end);
    }
}

#[test]
fn a_tombstone_stays_for_its_retention_from_the_pass_that_first_kept_it() {
    for codec in Codec::ALL {
        let mut log = Log::of(codec, &["a=1 b=1", "a c=1"]);
        let expected = latest(&entries(&log.batches));
        for now in [5_000, 5_000 + TOMBSTONE_MS - 1] {
            log.clean(now, ROOMY);
            assert_eq!(entries(&log.batches), expected);
            assert_eq!(log.tombstones_due, Some(Timestamp(5_000 + TOMBSTONE_MS)));
        }
        log.clean(5_000 + TOMBSTONE_MS, ROOMY);
        assert_eq!(log.offsets(), [1, 3]);
        assert_eq!(log.tombstones_due, None);
    }
}

#[test]
fn a_tombstones_time_does_not_run_before_its_whole_batch_is_mapped() {
    let mut log = Log::of(Codec::None, &["a b"]);
    log.pass(0, 0);
    assert_eq!(log.clean_end, Offset(1));
    log.pass(10 * TOMBSTONE_MS, 0);
    assert_eq!(log.offsets(), [0, 1]);
}

#[test]
fn a_batch_that_loses_nothing_is_the_same_bytes() {
    let mut log = Log::of(Codec::Zstd, &["a=1 b=1", "c=1 c=2"]);
    let before = log.batches[0].clone();
    for _ in 0..2 {
        log.clean(0, ROOMY);
        assert_eq!(log.batches[0], before);
        assert_eq!(log.batches[0].body.as_ptr(), before.body.as_ptr());
    }
}

#[test]
fn a_thinned_batch_keeps_its_range_codec_epoch_and_producer() {
    for codec in Codec::ALL {
        let mut log = Log::default();
        log.append(batch(codec, "a=1 b=1 c=1").stamped(ProducerId(4), ProducerEpoch(1), 70));
        log.append(batch(codec, "a=2 c=2"));
        let before = log.batches[0].header;
        log.clean(0, ROOMY);

        let after = log.batches[0].header;
        assert_eq!(log.offsets(), [1, 3, 4]);
        assert_eq!(
            (after.base_offset(), after.last_offset()),
            (Offset(0), Offset(2))
        );
        assert_eq!(
            (after.codec(), after.leader_epoch()),
            (codec, LeaderEpoch(3))
        );
        assert_eq!(after.producer(), before.producer());
        assert_eq!(after.max_timestamp(), Timestamp(1_001));
    }
}

#[test]
fn another_implementation_reads_headers_and_times_under_a_delete_horizon() {
    let decode = |batch: &Batch| {
        let set = reference::RecordBatchDecoder::decode(&mut batch.to_bytes());
        set.unwrap().records
    };
    let sent = batch(Codec::None, "a=1 a b=1").stamped(ProducerId(4), ProducerEpoch(1), 70);
    let mut records = decode(&sent);
    records[2]
        .headers
        .insert("name".into(), Some("text".into()));
    let options = reference::RecordEncodeOptions {
        compression: reference::Compression::None,
        version: 2,
    };
    let mut encoded = BytesMut::new();
    reference::RecordBatchEncoder::encode(&mut encoded, &records, &options).unwrap();
    let mut log = Log::default();
    Batch::split(encoded.freeze()).for_each(|batch| log.append(batch.unwrap()));
    log.clean(1 << 40, ROOMY);

    let essence = |record: &reference::Record| (record.timestamp, record.headers.clone());
    let kept = decode(&log.batches[0]);
    assert!(
        kept.iter()
            .map(essence)
            .eq(records[1..].iter().map(essence))
    );
}

#[test]
fn an_empty_batch_stays_only_while_it_is_a_producers_or_the_logs_last() {
    let mut log = Log::of(Codec::Lz4, &["a=1", "a=2", "a"]);
    log.landmarks.insert(Offset(1));
    log.clean(0, ROOMY);
    log.clean(TOMBSTONE_MS, ROOMY);
    assert_eq!(log.record_counts(), [0, 0]);
    assert_eq!(log.batches[0].header.base_offset(), Offset(1));

    log.landmarks.clear();
    log.append(batch(Codec::Lz4, "b=1"));
    log.clean(TOMBSTONE_MS, ROOMY);
    assert_eq!(log.record_counts(), [1]);
}

#[test]
fn keys_larger_than_the_map_are_still_compacted() {
    let huge = "k".repeat(10_000);
    let mut log = Log::of(Codec::Gzip, &[&format!("{huge}a=1 {huge}b=1 {huge}a=2")]);
    log.clean(0, 1_000);
    assert_eq!(log.offsets(), [1, 2]);
}

#[test]
fn a_wide_gap_between_offsets_costs_a_pass_and_not_memory() {
    let mut log = Log::of(Codec::None, &["a=1"]);
    log.end = Offset(1 << 50);
    log.append(batch(Codec::None, "a=2"));
    log.clean(0, ROOMY);
    assert_eq!(log.offsets(), [1 << 50]);
}

#[test]
fn the_map_takes_memory_as_needed_and_never_more_than_its_limit() {
    assert!(OffsetMap::new(Offset(0), 128 << 20, 1).size() < 64 << 10);

    let (mut map, mut log) = (OffsetMap::new(Offset(0), ROOMY, 1), Log::default());
    loop {
        let records = (log.end.0..log.end.0 + 500).map(|key| format!("{key:016}=1"));
        log.append(batch(Codec::None, &Vec::from_iter(records).join(" ")));
        let progress = map.add(log.batches.last().unwrap(), false).unwrap();
        assert!(map.size() <= ROOMY);
        if progress.is_break() {
            break;
        }
    }
    let bytes_per_key = ROOMY as i64 / map.end().0;
    assert!(bytes_per_key < 80, "{bytes_per_key} bytes for a key of 16");
}

//! Retention, DeleteRecords and compaction, as clients and the data folder show them.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use kafka_protocol::ResponseError;

use crate::fixture::batch::now;
use crate::fixture::configs::{BROKER, Resource, TOPIC};
use crate::fixture::requests::EARLIEST;
use crate::fixture::{Batch, Broker, Client, Codec, Record, Topic, wait_until};

const HOUR: i64 = 3_600_000;

struct Fixture {
    broker: Broker,
    client: Client,
    topic: Topic,
}

impl Fixture {
    /// One partition, on a broker that looks for work often.
    fn new(broker_settings: &[&str], topic_settings: &[&str]) -> Self {
        let eager = [
            "log.retention.check.interval.ms=20",
            "log.cleaner.backoff.ms=20",
        ];
        let broker = Broker::start(&[&eager, broker_settings].concat());
        let client = broker.client();
        let topic = client.create_topic("events", 1, topic_settings);
        Self {
            broker,
            client,
            topic,
        }
    }

    fn append(&mut self, records: impl IntoIterator<Item = Record>) -> i64 {
        self.client.append(&self.topic, 0, Batch::new(records))
    }

    fn set(&mut self, setting: &str) {
        self.client
            .set_config(&Resource::new(TOPIC, "events"), setting);
    }

    fn after(&mut self, restart: fn(&mut Broker)) {
        restart(&mut self.broker);
        self.client = self.broker.client();
    }

    fn start_offset(&mut self) -> i64 {
        self.client.list_offset(&self.topic, 0, EARLIEST).offset
    }

    fn records(&mut self) -> BTreeMap<i64, Record> {
        let batches = self.client.read_all(&self.topic, 0).into_iter();
        let placed = batches.flat_map(|batch| {
            let records = batch.records.into_iter();
            records.map(move |record| (batch.base_offset + record.offset_delta, record))
        });
        placed.collect()
    }

    fn offsets(&mut self) -> Vec<i64> {
        self.records().into_keys().collect()
    }

    fn await_offsets(&mut self, expected: &[i64]) {
        wait_until("the log is compacted", || self.offsets() == expected);
    }

    fn folder(&self) -> PathBuf {
        self.broker.data().join("events-0")
    }

    /// Waits until the folder holds the three files of each of these segments, and no others.
    fn await_segments(&self, bases: &[i64]) {
        let expected = Vec::from_iter(bases.iter().flat_map(|&base| [base; 3]));
        wait_until("only the expected segments are left", || {
            // The folder is made only when the first records leave the journal.
            let names = fs::read_dir(self.folder()).into_iter().flatten();
            let names = names.map(|entry| entry.unwrap().file_name().into_string().unwrap());
            let mut found =
                Vec::from_iter(names.filter_map(|name| name.get(..20)?.parse::<i64>().ok()));
            found.sort_unstable();
            expected == found
        });
    }
}

fn aged(hours: i64) -> Record {
    Record::new("value").at(now() - hours * HOUR)
}

fn keyed(key: &str, hours_old: i64) -> Record {
    aged(hours_old).keyed(key)
}

/// Every batch with a later time starts a segment, and any dirty segment is compacted.
const COMPACTING: [&str; 3] = [
    "cleanup.policy=compact",
    "segment.ms=1",
    "min.cleanable.dirty.ratio=0",
];

#[test]
fn segments_expire_by_age_oldest_first_and_stay_gone() {
    let mut log = Fixture::new(&[], &["segment.ms=1", "retention.ms=-1"]);
    for hours in [9, 8, 2, 0] {
        log.append([aged(hours)]);
    }
    log.set(&format!("retention.ms={}", 5 * HOUR));
    log.await_segments(&[2, 3]);
    assert_eq!(
        log.client.fetch(&log.topic, 0, 1).error_code,
        ResponseError::OffsetOutOfRange.code()
    );

    log.set("retention.ms=-1");
    log.after(Broker::crash_and_restart);
    assert_eq!((log.start_offset(), log.offsets()), (2, vec![2, 3]));
}

#[test]
fn a_quiet_topics_last_segment_expires_and_offsets_carry_on() {
    let mut log = Fixture::new(&[], &["retention.ms=1"]);
    log.append([aged(0), aged(0)]);
    log.await_segments(&[2]);
    for restart in [Broker::crash_and_restart, Broker::restart] {
        log.after(restart);
        assert_eq!(log.start_offset(), 2);
    }
    assert_eq!(log.append([aged(0)]), 2);
}

#[test]
fn records_without_a_time_age_by_the_brokers_clock() {
    let mut log = Fixture::new(&[], &[&format!("retention.ms={HOUR}")]);
    log.append([aged(0).at(-1)]);
    let witness = log.client.create_topic("witness", 2, &["retention.ms=1"]);
    for partition in 0..2 {
        log.client
            .append(&witness, partition, Batch::new([aged(0).at(-1)]));
        wait_until("retention has run on each shard", || {
            log.client.list_offset(&witness, partition, EARLIEST).offset == 1
        });
    }
    assert_eq!(log.offsets(), [0]);
}

#[test]
fn retention_by_size_never_leaves_less_than_the_limit() {
    let mut log = Fixture::new(&[], &["segment.bytes=1048576", "retention.bytes=1500000"]);
    for _ in 0..6 {
        log.client.append(&log.topic, 0, Batch::noise(600_000));
    }
    log.await_segments(&[3, 4, 5]);
    let trash = log.broker.data().join("corelog/trash");
    wait_until("the space is free", || {
        fs::read_dir(&trash).unwrap().count() == 0
    });
}

#[test]
fn deleted_records_stay_deleted_after_a_crash_and_their_segments_go() {
    let mut log = Fixture::new(&[], &["segment.ms=1"]);
    for hours in [3, 2, 1] {
        log.append([aged(hours), aged(hours)]);
    }
    let answer = log.client.call(&log.topic.delete_records([(0, 3)]));
    assert_eq!(answer.topics[0].partitions[0].low_watermark, 3);
    log.after(Broker::crash_and_restart);
    assert_eq!(log.start_offset(), 3);
    log.await_segments(&[2, 4]);
}

#[test]
fn compaction_leaves_the_last_record_of_each_key_in_one_merged_segment() {
    for codec in Codec::ALL {
        let mut log = Fixture::new(&[], &COMPACTING);
        for (hours, keys) in [
            (4, ["a", "b"]),
            (3, ["a", "c"]),
            (2, ["c", "a"]),
            (1, ["b", "b"]),
        ] {
            let batch = Batch::new(keys.map(|key| keyed(key, hours))).compressed(codec);
            log.client.append(&log.topic, 0, batch);
        }
        // The active segment is neither compacted nor consulted.
        log.await_offsets(&[1, 4, 5, 6, 7]);
        log.await_segments(&[0, 6]);
        let before = log.records();
        log.after(Broker::crash_and_restart);
        assert_eq!(log.records(), before, "{codec:?}");

        let between = now() - 3 * HOUR - HOUR / 2;
        assert_eq!(log.client.list_offset(&log.topic, 0, between).offset, 4);
    }
}

#[test]
fn a_quiet_topic_is_compacted_at_the_greatest_lag_and_then_loses_its_tombstones() {
    let settings = [
        "cleanup.policy=compact",
        "max.compaction.lag.ms=1",
        "delete.retention.ms=1",
    ];
    let mut log = Fixture::new(&[], &settings);
    let tombstone = Record {
        value: None,
        ..keyed("b", 0)
    };
    log.append([keyed("a", 0), keyed("a", 0), keyed("b", 0)]);
    log.append([tombstone]);
    log.await_offsets(&[1]);

    // An empty batch carries a consumer to the end of the log.
    let last = log.client.read_all(&log.topic, 0).pop().unwrap();
    assert_eq!((last.next_offset(), last.records.len()), (4, 0));
}

#[test]
fn records_within_the_least_lag_are_not_compacted() {
    let lag = format!("min.compaction.lag.ms={}", 5 * HOUR);
    let mut log = Fixture::new(&[], &[&COMPACTING[..], &[&lag]].concat());
    for hours in [9, 8, 3, 2, 1] {
        log.append([keyed("a", hours)]);
    }
    log.await_offsets(&[1, 2, 3, 4]);
    log.set("min.compaction.lag.ms=0");
    log.await_offsets(&[3, 4]);
}

#[test]
fn a_lowered_backoff_ends_the_cleaners_rest() {
    let mut log = Fixture::new(&[&format!("log.cleaner.backoff.ms={HOUR}")], &COMPACTING);
    for hours in [3, 2, 1] {
        log.append([keyed("a", hours)]);
    }
    let brokers = Resource::new(BROKER, "");
    log.client.set_config(&brokers, "log.cleaner.backoff.ms=20");
    log.await_offsets(&[1, 2]);
}

#[test]
fn more_keys_than_fit_in_memory_take_more_passes() {
    let mut log = Fixture::new(&["log.cleaner.dedupe.buffer.size=8000"], &COMPACTING);
    for hours in [3, 2] {
        log.append((0..300).map(|key| keyed(&format!("key-{key}"), hours)));
    }
    log.append([keyed("last", 1)]);
    log.await_offsets(&Vec::from_iter(300..=600));
}

#[test]
fn a_compacted_topic_that_also_deletes_loses_old_keys() {
    let mut log = Fixture::new(&[], &COMPACTING);
    log.set("cleanup.policy=compact,delete");
    for (key, hours) in [("old", 9), ("a", 3), ("a", 2), ("b", 1)] {
        log.append([keyed(key, hours)]);
    }
    log.await_offsets(&[0, 2, 3]);
    log.set(&format!("retention.ms={}", 5 * HOUR));
    log.await_offsets(&[2, 3]);
}

#[test]
fn a_damaged_segment_is_reported_and_left_as_it_is() {
    let mut log = Fixture::new(&["log.cleaner.enable=false"], &COMPACTING);
    for hours in [3, 2, 1] {
        log.append([keyed("a", hours)]);
    }
    log.broker.stop();
    let path = log.folder().join("00000000000000000001.log");
    let mut damaged = fs::read(&path).unwrap();
    *damaged.last_mut().unwrap() ^= 1;
    fs::write(&path, &damaged).unwrap();

    log.broker.set("log.cleaner.enable=true");
    log.after(Broker::launch);
    wait_until("the damage is logged", || {
        log.broker.log().contains("cannot compact")
    });
    log.await_segments(&[0, 1, 2]);
    assert_eq!(fs::read(&path).unwrap(), damaged);
    assert_eq!(log.append([keyed("a", 0)]), 3);
}

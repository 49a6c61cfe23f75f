//! What a fetch returns, from memory and from disk, and how limits and waits span shards.

use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{FetchRequest, FetchResponse};

use crate::fixture::batch::values;
use crate::fixture::requests::{Session, TIMEOUT_MS, batches};
use crate::fixture::{Batch, Broker, Client, Record, Topic, wait_until};
use crate::produce::one_partition;

const PARTITIONS: i32 = 8;
const A_WHILE: Duration = Duration::from_millis(100);

fn on_four_shards() -> (Broker, Client, Topic) {
    let broker = Broker::start(&["corelog.shards=4"]);
    let client = broker.client();
    let topic = client.create_topic("events", PARTITIONS, &[]);
    (broker, client, topic)
}

fn from_the_start(topic: &Topic) -> FetchRequest {
    topic.fetch((0..PARTITIONS).map(|partition| (partition, 0)))
}

/// How many whole batches each partition in the answer has.
fn batch_counts(answer: &FetchResponse) -> Vec<usize> {
    let partitions = answer.responses.iter().flat_map(|topic| &topic.partitions);
    partitions
        .map(|partition| batches(partition).len())
        .collect()
}

#[test]
fn an_empty_answer_has_the_log_s_bounds_and_a_failed_one_has_none() {
    let (_broker, mut client, topic) = one_partition(&[]);
    client.append(&topic, 0, Batch::of(["a", "b"]));
    let out_of_range = ResponseError::OffsetOutOfRange.code();
    for isolation_level in [0, 1] {
        for (offset, error, bounds) in [(2, 0, [0, 2, 2]), (3, out_of_range, [-1; 3])] {
            let request = topic
                .fetch([(0, offset)])
                .with_isolation_level(isolation_level);
            let answer = client
                .call(&request)
                .responses
                .remove(0)
                .partitions
                .remove(0);
            assert_eq!(answer.error_code, error);
            assert_eq!(
                [
                    answer.log_start_offset,
                    answer.last_stable_offset,
                    answer.high_watermark
                ],
                bounds
            );
            // librdkafka and sarama fail on null records.
            assert_eq!(answer.records.as_deref(), Some(&[][..]));
        }
    }
}

#[test]
fn every_offset_gets_its_whole_batch_from_memory_and_from_disk() {
    let (mut broker, mut client, topic) = one_partition(&["segment.bytes=1048576"]);
    let sent = Vec::from_iter((0..120).map(|number| {
        let filler = vec![number as u8; number * number * 3];
        Batch::of([filler, number.to_string().into()])
    }));
    for batch in &sent {
        client.append(&topic, 0, batch.clone());
    }
    for restart in [|_: &mut _| (), Broker::crash_and_restart, Broker::restart] {
        restart(&mut broker);
        let mut client = broker.client();
        // Backwards, so that nothing was read ahead.
        for offset in (0..2 * sent.len()).rev() {
            let request = topic.fetch([(0, offset as i64)]).with_max_bytes(1);
            let first = batches(&client.call(&request).responses[0].partitions[0]).remove(0);
            assert_eq!(first.base_offset as usize, offset - offset % 2);
            assert!(first.records == sent[offset / 2].records, "offset {offset}");
        }
    }
}

#[test]
fn one_limit_covers_all_shards_and_only_the_first_batch_may_exceed_it() {
    let (_broker, mut client, topic) = on_four_shards();
    let batch = Batch::noise(50_000).encode();
    for partition in (1..PARTITIONS).flat_map(|partition| [partition; 2]) {
        client.append(&topic, partition, batch.clone());
    }
    let size = batch.len() as i32;
    let mut counts = |request: FetchRequest| batch_counts(&client.call(&request));
    let limited = |limit| from_the_start(&topic).with_max_bytes(limit);
    assert_eq!(counts(limited(1)), [0, 1, 0, 0, 0, 0, 0, 0]);
    assert_eq!(counts(limited(5 * size)), [0, 2, 2, 1, 0, 0, 0, 0]);

    let mut request = from_the_start(&topic);
    for partition in &mut request.topics[0].partitions {
        partition.partition_max_bytes = if partition.partition == 5 {
            size
        } else {
            size - 1
        };
    }
    assert_eq!(counts(request), [0, 1, 0, 0, 0, 1, 0, 0]);
}

#[test]
fn one_fetch_spans_what_is_on_disk_and_what_is_still_in_memory() {
    let (_broker, mut client, topic) = one_partition(&[]);
    for count in 1..=150 {
        client.append(&topic, 0, Batch::noise(16_000));
        if count % 75 == 0 {
            let mut request = topic.fetch([(0, 0)]);
            request.topics[0].partitions[0].partition_max_bytes = i32::MAX;
            assert_eq!(batch_counts(&client.call(&request)), [count]);
        }
    }
}

#[test]
fn min_bytes_counts_over_all_shards() {
    let (broker, mut client, topic) = on_four_shards();
    let batch = Batch::of(["1"]).encode();
    let request = from_the_start(&topic).with_min_bytes(PARTITIONS * batch.len() as i32);
    let pending = client.send(&request.with_max_wait_ms(10 * TIMEOUT_MS));
    for partition in 0..PARTITIONS {
        assert!(client.is_silent_for(A_WHILE / 4));
        broker.client().append(&topic, partition, batch.clone());
    }
    assert_eq!(batch_counts(&client.receive(pending)), [1; 8]);
}

#[test]
fn a_full_fetch_that_waits_in_vain_still_answers_for_every_partition() {
    let (_broker, mut client, topic) = on_four_shards();
    for session_epoch in [-1, -1, 0] {
        let request = from_the_start(&topic).with_session_epoch(session_epoch);
        let answer = client.call(&request.with_min_bytes(1).with_max_wait_ms(20));
        assert_eq!(batch_counts(&answer), [0; 8]);
    }
}

#[test]
fn a_session_waits_on_its_partitions_and_answers_with_those_that_changed() {
    let (broker, mut client, topic) = on_four_shards();
    let mut session = Session::from(&client.call(&from_the_start(&topic).with_session_epoch(0)));

    let began = Instant::now();
    let idle = session.unchanged().with_min_bytes(1);
    let answer = client.call(&idle.with_max_wait_ms(A_WHILE.as_millis() as i32));
    assert!(began.elapsed() >= A_WHILE);
    assert_eq!((answer.error_code, answer.responses), (0, vec![]));

    let mut progress = FetchRequest::default();
    for partition in 0..PARTITIONS {
        let request = session.next(progress).with_min_bytes(1);
        let pending = client.send(&request.with_max_wait_ms(10 * TIMEOUT_MS));
        broker.client().append(&topic, partition, Batch::of(["a"]));
        let answer = client.receive(pending);
        assert_eq!((answer.error_code, batch_counts(&answer)), (0, vec![1]));
        assert_eq!(answer.responses[0].partitions[0].partition_index, partition);
        progress = topic.fetch([(partition, 1)]);
    }
}

#[test]
fn a_session_ends_rather_than_gather_partitions_that_do_not_exist() {
    let broker = Broker::start(&[]);
    let mut client = broker.client();
    let topic = client.create_topic("events", 1, &[]);
    let made_up = |first| topic.fetch((first..first + 600).map(|index| (index, 0)));
    let opened = client.call(&made_up(1).with_session_epoch(0));
    assert_ne!(opened.session_id, 0);

    let mut session = Session::from(&opened);
    let last = client.call(&session.next(made_up(601)));
    assert_eq!((last.error_code, last.session_id), (0, 0));
    assert_eq!(last.responses[0].partitions.len(), 1200);
    let error = client.call(&session.unchanged()).error_code;
    assert_eq!(error, ResponseError::FetchSessionIdNotFound.code());
}

#[test]
fn a_wrong_session_epoch_and_another_connection_s_session_are_refused() {
    let (broker, mut client, topic) = on_four_shards();
    let request =
        Session::from(&client.call(&from_the_start(&topic).with_session_epoch(0))).unchanged();
    let error = client
        .call(&request.clone().with_session_epoch(9))
        .error_code;
    assert_eq!(error, ResponseError::InvalidFetchSessionEpoch.code());
    let error = broker.client().call(&request).error_code;
    assert_eq!(error, ResponseError::FetchSessionIdNotFound.code());
}

#[test]
fn deleting_a_topic_ends_the_fetches_that_wait_on_it() {
    let (broker, mut client, topic) = on_four_shards();
    let request = from_the_start(&topic).with_min_bytes(1);
    let pending = client.send(&request.with_max_wait_ms(10 * TIMEOUT_MS));
    assert!(client.is_silent_for(A_WHILE));
    broker.client().delete_topics(&[topic]);
    // Java fails on codes that it does not expect from a fetch.
    let expected = [0, 3, 6, 100];
    let partitions = client.receive(pending).responses.remove(0).partitions;
    assert!(partitions.iter().any(|partition| partition.error_code != 0));
    assert!(
        partitions
            .iter()
            .all(|partition| expected.contains(&partition.error_code))
    );
}

#[test]
fn a_reader_of_a_compacted_log_moves_on_from_any_offset_and_reaches_the_end() {
    let broker = Broker::start(&["log.cleaner.backoff.ms=20"]);
    let mut client = broker.client();
    let settings = [
        "cleanup.policy=compact",
        "min.cleanable.dirty.ratio=0",
        "max.compaction.lag.ms=50",
        "delete.retention.ms=0",
    ];
    let topic = client.create_topic("table", 1, &settings);
    let record = |key, value| Record::new(value).keyed(key);
    let tombstone = Record {
        value: None,
        ..record("gone", "")
    };
    for records in [
        vec![record("kept", "first"), record("changed", "old")],
        vec![record("gone", "old"), record("changed", "older")],
        vec![record("changed", "new")],
        vec![tombstone],
    ] {
        client.append(&topic, 0, Batch::new(records));
    }
    wait_until("the log is compacted", || {
        values(&client.read_all(&topic, 0)) == ["first", "new"]
    });
    for offset in 0..6 {
        let fetched = batches(&client.fetch(&topic, 0, offset));
        assert!(
            fetched[0].next_offset() > offset,
            "stuck at offset {offset}"
        );
    }
}

#[test]
fn a_reader_that_lags_misses_nothing_under_tiny_limits_that_keep_changing() {
    let (mut broker, mut random) = (Broker::start(&[]), fastrand::Rng::with_seed(1));
    let topic = broker.client().create_topic("events", 4, &[]);
    // The first half is on the disk, and the second in memory.
    for restarts in [true, false] {
        let mut client = broker.client();
        for partition in (0..4).cycle().take(80) {
            client.append(&topic, partition, Batch::noise(random.usize(1..2000)));
        }
        if restarts {
            broker.restart();
        }
    }
    let (mut client, mut positions) = (broker.client(), [0; 4]);
    while positions != [40; 4] {
        let mut request = topic.fetch((0..).zip(positions));
        request.max_bytes = random.i32(0..4000);
        random.shuffle(&mut request.topics[0].partitions);
        for partition in &mut request.topics[0].partitions {
            partition.partition_max_bytes = random.i32(0..3000);
        }
        let before = positions;
        for answer in &client.call(&request).responses[0].partitions {
            let position = &mut positions[answer.partition_index as usize];
            for batch in batches(answer) {
                assert_eq!(batch.base_offset, *position);
                *position = batch.next_offset();
            }
        }
        assert_ne!(positions, before);
    }
}

//! Transactions on one broker: what producers are told, and what consumers then see.

use std::thread;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{DescribeTransactionsRequest, ListTransactionsRequest};

use crate::fixture::batch::{CONTROL, values};
use crate::fixture::transactions::{ABORT, COMMIT, Flow, Transactor, added, marking, produced};
use crate::fixture::{Batch, Broker, Topic, text, wait_until};

const NOTHING: [&str; 0] = [];

/// With a topic whose three partitions lie on both shards.
fn start(settings: &[&str]) -> (Broker, Topic) {
    let few = [
        "transaction.state.log.num.partitions=2",
        "offsets.topic.num.partitions=1",
    ];
    let broker = Broker::start(&[&few, settings].concat());
    let topic = broker.client().create_topic("events", 3, &[]);
    (broker, topic)
}

#[test]
fn the_next_transaction_is_held_and_never_told_to_retry() {
    let (broker, topic) = start(&[]);
    for (partition, flow) in (0..).zip(Flow::BOTH) {
        let mut producer = Transactor::start(&broker.address(), "id", flow);
        let mut client = flow.connect(broker.address());
        for sequence in 0..50 {
            let mut batch = producer.batch(&topic, partition, "value");
            if flow == Flow::Classic {
                assert_eq!(added(&client.call(&producer.add(&topic, &[partition]))), 0);
                batch.base_sequence = sequence;
            }
            let request = topic.produce([(partition, batch)]);
            let request = request.with_transactional_id(Some(producer.id.clone()));
            assert_eq!(produced(&client.call(&request)), 0);
            assert_eq!(client.call(&producer.ending(COMMIT)).error_code, 0);
            producer.epoch += i16::from(flow == Flow::V2);
        }
        producer.wait_for(&broker.address(), "CompleteCommit");
        assert_eq!(client.read_committed(&topic, partition).len(), 50);
    }
}

#[test]
fn pipelined_writes_keep_their_order_while_the_first_is_verified() {
    let (broker, topic) = start(&[]);
    let producer = Transactor::start(&broker.address(), "id", Flow::V2);
    let mut client = broker.client();
    let pending = Vec::from_iter((0..5).map(|sequence| {
        let batch = |partition| {
            producer
                .batch(&topic, partition, "value")
                .changed(|it| it.base_sequence = sequence)
        };
        let request = topic.produce([0, 1, 2].map(|partition| (partition, batch(partition))));
        client.send(&request.with_transactional_id(Some(producer.id.clone())))
    }));
    for (offset, pending) in (0..).zip(pending) {
        let answers = client
            .receive(pending)
            .responses
            .remove(0)
            .partition_responses;
        assert!(
            answers.iter().all(|it| it.base_offset == offset),
            "{answers:?}"
        );
    }
}

#[test]
fn a_write_that_arrives_after_the_abort_neither_hangs_nor_joins_the_next_transaction() {
    let (broker, topic) = start(&[]);
    let at = broker.address();
    for (flow, refusal) in [
        (Flow::Classic, ResponseError::TransactionAbortable),
        (Flow::V2, ResponseError::InvalidProducerEpoch),
    ] {
        let (mut producer, mut client) = (Transactor::start(&at, "id", flow), flow.connect(at));
        producer.write(&at, &topic, 0, "aborted");
        let late = [0, 1].map(|partition| producer.produce(&topic, partition, "late"));
        producer.end(&at, ABORT);
        assert_eq!(produced(&client.call(&late[0])), refusal.code());
        producer.write(&at, &topic, 2, "next");
        assert_eq!(produced(&client.call(&late[1])), refusal.code());
        producer.end(&at, COMMIT);
        for partition in [0, 1] {
            let end = client.end_offset(&topic, partition);
            assert_eq!(client.last_stable_offset(&topic, partition), end);
            assert_eq!(client.read_committed(&topic, partition), NOTHING);
        }
    }
}

#[test]
fn writes_that_race_with_aborts_leave_no_transaction_open() {
    let (broker, topic) = start(&[]);
    let at = broker.address();
    let (mut ender, mut writer) = (Flow::Classic.connect(at), Flow::Classic.connect(at));
    for round in 0..100 {
        let producer = Transactor::start(&at, "id", Flow::Classic);
        assert_eq!(added(&ender.call(&producer.add(&topic, &[round % 3]))), 0);
        let write = writer.send(&producer.produce(&topic, round % 3, "racing"));
        assert_eq!(ender.call(&producer.ending(ABORT)).error_code, 0);
        writer.receive(write);
        producer.wait_for(&at, "CompleteAbort");
        let end = writer.end_offset(&topic, round % 3);
        assert_eq!(writer.last_stable_offset(&topic, round % 3), end);
    }
}

#[test]
fn a_late_end_or_marker_does_not_end_the_next_transaction_under_version_2() {
    let (broker, topic) = start(&[]);
    let (at, mut client) = (broker.address(), broker.client());
    let mut producer = Transactor::start(&at, "id", Flow::V2);
    producer.write(&at, &topic, 0, "first");
    let late_end = producer.ending(COMMIT);
    producer.end(&at, COMMIT);
    let marker = producer.marker(&topic, &[0]).with_transaction_version(2);
    let late_marker = marking([marker.with_transaction_result(COMMIT)]);
    let mark = || broker.client().call(&late_marker).markers[0].topics[0].partitions[0].error_code;
    assert_eq!(mark(), 0, "a repeated marker must not be refused for ever");

    producer.write(&at, &topic, 0, "second");
    assert_eq!(
        client.call(&late_end).error_code,
        ResponseError::ProducerFenced.code()
    );
    assert_eq!(mark(), ResponseError::InvalidProducerEpoch.code());
    producer.end(&at, ABORT);
    assert_eq!(client.read_committed(&topic, 0), ["first"]);
}

#[test]
fn a_sequence_that_is_used_again_after_an_abort_is_not_taken_for_the_aborted_record() {
    let (broker, topic) = start(&[]);
    let at = broker.address();
    let mut producer = Transactor::start(&at, "id", Flow::Classic);
    let mut forgetful = producer.clone();
    producer.write(&at, &topic, 0, "aborted");
    producer.end(&at, ABORT);
    let refusal = forgetful.try_write(&at, &topic, 0, "lost if acknowledged");
    assert_eq!(refusal, Err(ResponseError::OutOfOrderSequenceNumber));
}

#[test]
fn on_one_shard_a_transaction_is_complete_by_the_time_its_end_is_answered() {
    let (broker, topic) = start(&["corelog.shards=1"]);
    let (at, mut client) = (broker.address(), broker.client());
    let group = client.find_group("group");
    for (offset, flow) in (1..).zip(Flow::BOTH) {
        let mut producer = Transactor::start(&at, "id", flow);
        producer.write(&at, &topic, 0, "kept");
        producer.commit_offset(&at, &group, &topic, offset);
        producer.try_decide(&at, COMMIT).unwrap();
        assert_eq!(client.stable_offset(&group, &topic), Ok(offset));
        assert_eq!(client.last_stable_offset(&topic, 0), 2 * offset);
    }
}

#[test]
fn a_transaction_survives_a_crash_at_any_step_and_belongs_to_no_connection() {
    crash_at_each_step("corelog.shards=2");
}

#[test]
fn a_transaction_whose_markers_share_the_decision_s_commit_survives_crashes_too() {
    crash_at_each_step("corelog.shards=1");
}

fn crash_at_each_step(shards: &str) {
    let (mut broker, topic) = start(&[shards]);
    let (at, group) = (broker.address(), broker.client().find_group("group"));
    for (offset, flow) in (1..).zip(Flow::BOTH) {
        let mut producer = Transactor::start(&at, "id", flow);
        broker.crash_and_restart();
        producer.write(&at, &topic, 0, "one");
        broker.crash_and_restart();
        producer.write(&at, &topic, 1, "other");
        producer.commit_offset(&at, &group, &topic, offset);
        broker.crash_and_restart();
        let pending = broker.client().stable_offset(&group, &topic);
        assert_eq!(pending, Err(ResponseError::UnstableOffsetCommit));

        producer.clone().try_decide(&at, COMMIT).unwrap();
        broker.crash_and_restart();
        producer.wait_for(&at, "CompleteCommit");
        assert_eq!(producer.try_decide(&at, COMMIT), Ok(()));
        let mut client = broker.client();
        assert_eq!(client.stable_offset(&group, &topic), Ok(offset));
        for partition in [0, 1] {
            assert_eq!(
                client.read_committed(&topic, partition).len() as i64,
                offset
            );
        }
    }
}

#[test]
fn no_producer_id_is_issued_twice_across_crashes() {
    let (mut broker, _) = start(&[]);
    let mut ids = Vec::new();
    for round in 0..4 {
        ids.push(
            Transactor::start(&broker.address(), &format!("id {round}"), Flow::V2).producer_id,
        );
        ids.extend([(); 2].map(|()| broker.client().new_producer()));
        broker.crash_and_restart();
    }
    ids.sort();
    assert!(ids.is_sorted_by(|left, right| left < right), "{ids:?}");
}

#[test]
fn an_abandoned_transaction_is_aborted_and_its_id_then_expires() {
    let (mut broker, topic) = start(&[]);
    let at = broker.address();
    let mut producer = Transactor::start_with_timeout(&at, "id", Flow::V2, 2000);
    producer.try_write(&at, &topic, 0, "abandoned").ok();
    broker.client().append(&topic, 0, Batch::of(["behind it"]));
    broker.set("transactional.id.expiration.ms=100");
    broker.set("transaction.remove.expired.transaction.cleanup.interval.ms=50");
    broker.crash_and_restart();

    wait_until("the id expires", || producer.state(&at).is_err());
    assert_eq!(broker.client().read_committed(&topic, 0), ["behind it"]);
    let refusal = producer.try_decide(&at, COMMIT);
    assert_eq!(refusal, Err(ResponseError::InvalidProducerIdMapping));
}

#[test]
fn a_deleted_topic_is_passed_over_and_its_namesake_gets_no_marker() {
    let (broker, topic) = start(&[]);
    let (at, mut client) = (broker.address(), broker.client());
    let doomed = client.create_topic("doomed", 1, &[]);
    let mut producer = Transactor::start(&at, "id", Flow::Classic);
    producer.write(&at, &doomed, 0, "gone");
    producer.write(&at, &topic, 0, "kept");
    client.delete_topics(&[doomed]);
    let namesake = client.create_topic("doomed", 1, &[]);
    producer.end(&at, COMMIT);
    assert_eq!(client.read_committed(&topic, 0), ["kept"]);
    assert_eq!(client.end_offset(&namesake, 0), 0);
}

#[test]
fn a_commit_at_the_last_epoch_gives_a_new_producer_id_also_when_it_is_retried() {
    let (mut broker, topic) = start(&["corelog.sync=false", "corelog.shards=1"]);
    let at = broker.address();
    let mut producer = Transactor::start(&at, "id", Flow::V2);
    // Eight connections share each commit, and use up the 32,765 epochs before the next start's.
    let mut clients = [(); 8].map(|()| broker.client());
    for round in [clients.len(); 4095].into_iter().chain([5]) {
        let pending = Vec::from_iter(
            clients[..round]
                .iter_mut()
                .map(|it| it.send(&producer.init())),
        );
        for (client, pending) in clients.iter_mut().zip(pending) {
            client.receive(pending);
        }
    }
    producer = Transactor::start(&at, "id", Flow::V2);
    assert_eq!(producer.epoch, i16::MAX - 1);

    producer.write(&at, &topic, 0, "last");
    let mut retrying = producer.clone();
    producer.end(&at, COMMIT);
    assert!(producer.producer_id != retrying.producer_id && producer.epoch == 0);
    broker.restart();
    retrying.end(&at, COMMIT);
    assert_eq!(
        (retrying.producer_id, retrying.epoch),
        (producer.producer_id, 0)
    );
    producer.write(&at, &topic, 0, "first");
    producer.end(&at, COMMIT);
    assert_eq!(broker.client().read_committed(&topic, 0), ["last", "first"]);
}

/// Two of the producers share an id and keep fencing each other, and some timeouts are short.
#[test]
fn consumers_see_exactly_the_committed_transactions_from_any_offset() {
    let (broker, topic) = start(&[]);
    let at = broker.address();
    let run = |number: u64| {
        let mut random = fastrand::Rng::with_seed(number);
        let (id, flow) = (
            format!("id {}", number % 3),
            Flow::BOTH[number as usize % 2],
        );
        let mut committed = Vec::new();
        let mut producer = None;
        for round in 0..40 {
            let timeout_ms = [3, 1000, 1000][random.usize(..3)];
            let start = || Transactor::start_with_timeout(&at, &id, flow, timeout_ms);
            let mut current = producer.take().unwrap_or_else(start);
            let (value, commit) = (format!("{number}-{round}"), random.u8(..3) > 0);
            if (0..2).any(|partition| current.try_write(&at, &topic, partition, &value).is_err()) {
                continue;
            }
            let outcome = current.try_decide(&at, commit);
            committed.extend((commit && outcome.is_ok()).then_some(value));
            producer = outcome
                .ok()
                .filter(|()| random.u8(..8) > 0)
                .map(|()| current);
        }
        committed
    };
    let told = thread::scope(|scope| {
        [0, 1, 2, 3]
            .map(|it| scope.spawn(move || run(it)))
            .map(|it| it.join().unwrap())
    });
    let mut committed = told.concat();
    committed.sort();
    assert!(!committed.is_empty());

    let mut client = broker.client();
    for partition in 0..2 {
        wait_until("all transactions have ended", || {
            client.last_stable_offset(&topic, partition) == client.end_offset(&topic, partition)
        });
        let whole = client.read_committed_from(&topic, partition, 0, i32::MAX);
        let mut visible = values(&whole);
        visible.sort();
        assert_eq!(visible, committed);
        for start in (0..client.end_offset(&topic, partition)).step_by(17) {
            let rest = client.read_committed_from(&topic, partition, start, 1 + 5 * start as i32);
            assert!(
                rest.iter()
                    .eq(whole.iter().filter(|it| it.base_offset >= start))
            );
        }
    }
}

#[test]
fn offsets_come_back_in_the_order_of_the_log_after_compaction() {
    let (mut broker, topic) = start(&[
        "log.cleaner.backoff.ms=20",
        "log.roll.ms=1",
        "log.cleaner.min.cleanable.ratio=0",
    ]);
    let (at, mut client) = (broker.address(), broker.client());
    let [overtaken, winning, aborted, filler] =
        ["overtaken", "winning", "aborted", "filler"].map(|id| client.find_group(id));
    let mut producer = Transactor::start(&at, "id", Flow::V2);
    client.call(&winning.commit(&topic, &[(0, 1)]));
    producer.commit_offset(&at, &winning, &topic, 2);
    producer.commit_offset(&at, &overtaken, &topic, 3);
    client.call(&overtaken.commit(&topic, &[(0, 4)]));
    producer.end(&at, COMMIT);
    client.call(&aborted.commit(&topic, &[(0, 5)]));
    producer.commit_offset(&at, &aborted, &topic, 6);
    producer.end(&at, ABORT);

    let offsets = Topic {
        name: text("__consumer_offsets"),
        id: client.look_up("__consumer_offsets").unwrap().topic_id,
    };
    let written = client.end_offset(&offsets, 0);
    wait_until("only the three that count are left", || {
        client.call(&filler.commit(&topic, &[(0, 0)]));
        let log = client.read_all(&offsets, 0).into_iter();
        let old = log.filter(|it| it.base_offset < written && it.flags & CONTROL == 0);
        old.map(|batch| batch.records.len()).sum::<usize>() == 3
    });
    for _ in 0..2 {
        let found =
            [&winning, &overtaken, &aborted].map(|it| broker.client().stable_offset(it, &topic));
        assert_eq!(found, [Ok(2), Ok(4), Ok(5)]);
        broker.crash_and_restart();
    }
}

#[test]
fn verification_can_be_turned_off_and_an_administrator_ends_what_then_hangs() {
    let (broker, topic) = start(&["transaction.partition.verification.enable=false"]);
    let mut client = Flow::Classic.connect(broker.address());
    let producer = Transactor::start(&broker.address(), "id", Flow::Classic);
    assert_eq!(
        produced(&client.call(&producer.produce(&topic, 0, "hanging"))),
        0
    );
    let described = client
        .call(&topic.describe_producers(&[0, 0]))
        .topics
        .remove(0);
    assert_eq!(described.partitions.len(), 1);
    assert_eq!(
        described.partitions[0].active_producers[0].current_txn_start_offset,
        0
    );
    client.call(&marking([producer
        .marker(&topic, &[0])
        .with_coordinator_epoch(-1)]));
    assert_eq!(client.last_stable_offset(&topic, 0), 2);
    assert_eq!(client.read_committed(&topic, 0), NOTHING);
}

#[test]
fn offsets_of_no_producer_are_refused_also_without_verification() {
    let (broker, topic) = start(&["transaction.partition.verification.enable=false"]);
    let mut client = Flow::Classic.connect(broker.address());
    let group = client.find_group("group");
    let producer = Transactor::start(&broker.address(), "id", Flow::Classic);
    let nobody = producer.changed(|it| it.producer_id = -1);
    let answer = client.call(&nobody.offsets(&group, &topic, &[(0, 1)]));
    let refusal = ResponseError::InvalidProducerIdMapping.code();
    assert_eq!(answer.topics[0].partitions[0].error_code, refusal);
}

#[test]
fn input_past_a_limit_is_refused() {
    // With less memory, a request of this many fields closes its connection.
    let (broker, topic) = start(&["corelog.shards=1", "corelog.memory.bytes=1073741824"]);
    let (invalid, mut client) = (ResponseError::InvalidRequest.code(), broker.client());
    let producer = Transactor::start(&broker.address(), &"x".repeat(32_767), Flow::V2);
    let longer = producer.changed(|it| it.id = text(&"x".repeat(32_768)));
    assert_eq!(client.call(&longer.init()).error_code, invalid);
    assert_eq!(
        produced(&client.call(&longer.produce(&topic, 0, "value"))),
        invalid
    );

    let many =
        DescribeTransactionsRequest::default().with_transactional_ids(vec![text("a"); 100_001]);
    assert_eq!(client.call(&many).transaction_states[0].error_code, invalid);
    let many = ListTransactionsRequest::default().with_producer_id_filters(vec![0.into(); 100_001]);
    assert_eq!(client.call(&many).error_code, invalid);
    let many = client.call(&topic.describe_producers(&vec![0; 400_001]));
    assert_eq!(many.topics[0].partitions[0].error_code, invalid);
    for marker in [
        producer.marker(&topic, &vec![0; 400_001]),
        producer.marker(&topic, &[0]).with_producer_id((-1).into()),
    ] {
        let answer = client.call(&marking([marker]));
        assert_eq!(
            answer.markers[0].topics[0].partitions[0].error_code,
            invalid
        );
    }
    assert_eq!(client.end_offset(&topic, 0), 0);
}

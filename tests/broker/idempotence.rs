//! An idempotent producer's retry is stored once, whatever happened to the broker in between.

use std::collections::HashSet;
use std::thread;
use std::time::Duration;

use kafka_protocol::ResponseError::{InvalidProducerEpoch, OutOfOrderSequenceNumber};

use crate::fixture::batch::{millis, now};
use crate::fixture::{Batch, Broker, Record, wait_until};
use crate::produce::{one_partition, refusal};

fn stamped(producer: i64, epoch: i16, sequence: i32) -> Batch {
    Batch::of(["a"]).from_producer(producer, epoch, sequence)
}

#[test]
fn the_last_five_batches_are_recognised_after_any_restart() {
    let (mut broker, mut client, topic) = one_partition(&[]);
    let producer = client.new_producer();
    for sequence in 0..6 {
        client.append(&topic, 0, stamped(producer, 0, sequence));
    }
    for restart in [|_: &mut _| (), Broker::crash_and_restart, Broker::restart] {
        restart(&mut broker);
        let mut client = broker.client();
        for sequence in 1..6 {
            let offset = client.append(&topic, 0, stamped(producer, 0, sequence));
            assert_eq!(offset, i64::from(sequence));
        }
        let forgotten = refusal(&mut client, &topic, stamped(producer, 0, 0));
        assert_eq!(forgotten, OutOfOrderSequenceNumber);
        assert_eq!(client.end_offset(&topic, 0), 6);
    }
}

#[test]
fn a_retry_right_behind_its_original_gets_the_same_offset() {
    let (_broker, mut client, topic) = one_partition(&[]);
    let request = topic.produce([(0, stamped(client.new_producer(), 0, 0))]);
    for pending in [client.send(&request), client.send(&request)] {
        let answer = client
            .receive(pending)
            .responses
            .remove(0)
            .partition_responses
            .remove(0);
        assert_eq!((answer.error_code, answer.base_offset), (0, 0));
    }
    assert_eq!(client.end_offset(&topic, 0), 1);
}

#[test]
fn gaps_and_stale_epochs_are_refused() {
    let (_broker, mut client, topic) = one_partition(&[]);
    let producer = client.new_producer();
    client.append(&topic, 0, stamped(producer, 1, 0));
    for (epoch, sequence, error) in [
        (1, 2, OutOfOrderSequenceNumber),
        (2, 1, OutOfOrderSequenceNumber),
        (0, 1, InvalidProducerEpoch),
    ] {
        assert_eq!(
            refusal(&mut client, &topic, stamped(producer, epoch, sequence)),
            error
        );
    }
    // A new epoch's first batch is no retry of the old epoch's.
    assert_eq!(client.append(&topic, 0, stamped(producer, 2, 0)), 1);
}

#[test]
fn an_unknown_producer_may_resume_at_any_sequence_and_wrap() {
    let (_broker, mut client, topic) = one_partition(&[]);
    let producer = client.new_producer();
    client.append(
        &topic,
        0,
        Batch::of(["a", "b"]).from_producer(producer, 0, i32::MAX),
    );
    assert_eq!(client.append(&topic, 0, stamped(producer, 0, 1)), 2);
}

#[test]
fn a_producer_s_idle_time_is_measured_by_the_broker_s_clock() {
    let mut broker = Broker::start(&["producer.id.expiration.check.interval.ms=10"]);
    let mut client = broker.client();
    let topic = client.create_topic("events", 1, &[]);
    let three_days_ago = now() - millis(Duration::from_hours(72));
    let batches = [three_days_ago, -1].map(|time| {
        Batch::new([Record::new("a").at(time)]).from_producer(client.new_producer(), 0, 0)
    });
    for _ in 0..2 {
        for (offset, batch) in (0..).zip(&batches) {
            assert_eq!(client.append(&topic, 0, batch.clone()), offset);
        }
        thread::sleep(Duration::from_millis(100));
    }

    broker.set("producer.id.expiration.ms=1");
    broker.restart();
    let mut client = broker.client();
    wait_until("the idle producer is forgotten", || {
        client.append(&topic, 0, batches[0].clone()) == 2
    });
}

#[test]
fn no_producer_id_is_issued_twice_by_any_shard_or_start() {
    let mut broker = Broker::start(&["corelog.shards=4"]);
    let mut issued = HashSet::new();
    for restart in [
        Broker::crash_and_restart,
        Broker::restart,
        Broker::crash_and_restart,
    ] {
        for _ in 0..16 {
            assert!(issued.insert(broker.client().new_producer()));
        }
        restart(&mut broker);
    }
}

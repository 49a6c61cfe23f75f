//! What goes wrong at the broker shows in the report and the exit status.

use std::time::Duration;

use corelog::model::ErrorCode;
use corelog::record::Batch;
use kafka_protocol::messages::{FetchRequest, FetchResponse, ListOffsetsRequest, ProduceRequest};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::fixture::{Broker, only};
use crate::proxy::spoiled_broker;

const TEN_BATCHES: &str = "--batching prebuilt --partitions 1 --batch-records 3 --record-size 92";

/// The faults found in reading ten batches of three records, which one fetch returns.
fn faults_in_reading(spoil: fn(&mut FetchResponse)) -> Value {
    let broker = spoiled_broker::<FetchRequest>(spoil);
    let ended = broker.load(&format!(
        "run {TEN_BATCHES} --backlog 3000 --consumers 1 -w 0s --timeout 5s"
    ));
    assert_eq!(ended.status, 1, "{}", ended.log);
    ended.run(0)["faults"].clone()
}

fn edit_batches(response: &mut FetchResponse, edit: fn(&mut Vec<Batch>)) {
    let partitions = response
        .responses
        .iter_mut()
        .flat_map(|topic| &mut topic.partitions);
    for records in partitions
        .flat_map(|partition| &mut partition.records)
        .filter(|records| !records.is_empty())
    {
        let mut batches = Batch::split(records.clone()).map(Result::unwrap).collect();
        edit(&mut batches);
        *records = batches.iter().flat_map(Batch::to_bytes).collect();
    }
}

#[test]
fn a_batch_that_is_never_served_is_lost() {
    let found =
        faults_in_reading(|response| edit_batches(response, |batches| drop(batches.remove(4))));
    assert_eq!(found, only("lost", 3));
}

#[test]
fn a_batch_that_is_served_twice_is_duplicated() {
    let found = faults_in_reading(|response| {
        edit_batches(response, |batches| batches.insert(4, batches[4].clone()))
    });
    assert_eq!(found, only("duplicated", 3));
}

#[test]
fn batches_that_swapped_offsets_are_reordered() {
    fn swap_offsets(batches: &mut [Batch]) {
        let places = [4, 5].map(|index| batches[index].header);
        batches.swap(4, 5);
        for (batch, place) in batches[4..].iter_mut().zip(places) {
            batch
                .header
                .place(place.base_offset(), place.leader_epoch());
        }
    }
    let found =
        faults_in_reading(|response| edit_batches(response, |batches| swap_offsets(batches)));
    assert_eq!(found, only("reordered", 3));
}

#[test]
fn a_batch_with_another_body_is_corrupt() {
    let found = faults_in_reading(|response| {
        edit_batches(response, |batches| {
            batches[4].body = batches[5].body.clone()
        })
    });
    assert_eq!(found, only("corrupt", 3));
}

#[test]
fn a_log_that_ends_short_is_a_loss_even_with_no_consumer() {
    let broker = spoiled_broker::<ListOffsetsRequest>(|response| {
        let end = &mut response.topics[0].partitions[0].offset;
        *end = (*end).min(28);
    });
    let ended = broker.load(&format!("run {TEN_BATCHES} --records 30"));
    assert_eq!(
        (ended.status, &ended.run(0)["faults"]),
        (1, &only("lost", 2))
    );
}

#[test]
fn errors_are_counted_by_name() {
    let broker = spoiled_broker::<ProduceRequest>(|response| {
        let partition = &mut response.responses[0].partition_responses[0];
        if partition.base_offset >= 24 {
            partition.error_code = ErrorCode::NotEnoughReplicas.code();
        }
    });
    let ended = broker.load(&format!("run {TEN_BATCHES} --records 30"));
    assert_eq!(
        (ended.status, &ended.run(0)["errors"]),
        (1, &json!({"NotEnoughReplicas": 2}))
    );
    assert_eq!(ended.figure(0, "produced_records"), 24.0);
}

/// A third of the records fall due during the pause. Timed from their sending, only the few
/// that were in flight would show it, and p99 would not.
#[test]
fn a_pause_of_one_second_shows_in_the_tail() {
    let broker = Broker::start();
    let mut load =
        broker.start_load("run --batching prebuilt --record-size 8 --consumers 1 --rate 500 -d 3s");
    load.await_first_second();
    broker.signal(Signal::SIGSTOP);
    std::thread::sleep(Duration::from_secs(1));
    broker.signal(Signal::SIGCONT);

    let ended = load.finish().clean();
    assert!(ended.figure(0, "produce_p99_ms") > 900.0);
    assert!(ended.figure(0, "end_to_end_p99_ms") > 900.0);
}

#[test]
fn a_broker_that_dies_or_hangs_ends_the_run_with_a_report() {
    for (signal, cause) in [
        (Signal::SIGKILL, "lost the connection"),
        (Signal::SIGSTOP, "no progress"),
    ] {
        let broker = Broker::start();
        let topic = broker.kept_topic();
        let mut load = broker.start_load(&format!(
            "run --topic {topic} --rate 100 -d 2s --timeout 2s"
        ));
        load.await_first_second();
        broker.signal(signal);

        let ended = load.finish();
        assert_eq!(ended.status, 2);
        assert!(
            ended.run(0)["failure"].as_str().unwrap().contains(cause),
            "{}",
            ended.log
        );
        assert!(ended.figure(0, "produced_records") > 0.0);
    }
}

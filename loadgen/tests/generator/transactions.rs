//! Transactions run in both flows, and consumers are held to exactly what was committed.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use corelog::model::ErrorCode;
use corelog::record::Batch;
use kafka_protocol::messages::fetch_response::{AbortedTransaction, PartitionData};
use kafka_protocol::messages::{FetchRequest, FetchResponse, ProduceRequest, ProduceResponse};
use serde_json::json;

use crate::fixture::{Broker, Ended, only};
use crate::proxy::spoiled_broker;

/// Ten transactions of two records, one in each partition.
const TEN: &str = "run serial-transactions --partitions 2 --records 20 --consumers 1";

fn committed(ended: &Ended) -> f64 {
    let share = 1.0 - ended.figure(0, "aborted_percent") / 100.0;
    (ended.figure(0, "transactions") * share).round()
}

#[test]
fn only_a_read_uncommitted_consumer_gets_aborted_records() {
    let broker = Broker::start();
    let load = "run transactions --producers 4 --partitions 3 --transaction-records 6 \
                --abort-percent 30 --records 240 --consumers 1 --threads 2";
    for version in [1, 2] {
        let load = format!("{load} --transaction.version {version}");
        let ended = broker.load(&load).clean();
        assert_eq!(ended.figure(0, "transactions"), 40.0);
        assert!((10.0..40.0).contains(&committed(&ended)));
        assert_eq!(ended.figure(0, "consumed_records"), 6.0 * committed(&ended));
        assert!(ended.figure(0, "transaction_commit_p99_ms") > 0.0);

        let uncommitted = broker.load(&format!("{load} --isolation.level read_uncommitted"));
        assert_eq!(uncommitted.clean().figure(0, "consumed_records"), 240.0);
    }
}

#[test]
fn a_run_ends_its_last_transaction_however_short() {
    let load = "run --rate 500 --transaction-records 1000000 --isolation.level read_committed";
    let ended = Broker::start().load(&format!("{load} --consumers 1 --repeats 2"));
    let ended = ended.clean();
    assert_eq!(ended.figure(0, "transactions"), 1.0);
    assert_eq!(
        ended.figure(0, "consumed_records"),
        ended.figure(0, "produced_records")
    );
}

fn partitions(response: &mut FetchResponse) -> impl Iterator<Item = &mut PartitionData> {
    (response.responses.iter_mut()).flat_map(|topic| &mut topic.partitions)
}

#[test]
fn an_abort_that_the_broker_does_not_list_shows_uncommitted_records() {
    let broker = spoiled_broker::<FetchRequest>(|response| {
        partitions(response).for_each(|partition| partition.aborted_transactions = None);
    });
    let ended = broker.load(&format!("{TEN} --abort-percent 100"));
    assert_eq!(ended.status, 1);
    assert_eq!(ended.run(0)["faults"], only("uncommitted", 20));
}

#[test]
fn a_commit_that_the_broker_lists_as_an_abort_is_lost() {
    let broker = spoiled_broker::<FetchRequest>(|response| {
        for partition in partitions(response) {
            let batches = Batch::split(partition.records.clone().unwrap_or_default());
            let producers = batches.filter_map(|batch| batch.unwrap().header.producer());
            let abort = AbortedTransaction::default();
            let aborts = producers.map(|it| abort.clone().with_producer_id(it.id.0.into()));
            partition.aborted_transactions = Some(aborts.collect());
        }
    });
    let ended = broker.load(TEN);
    assert_eq!(ended.status, 1);
    assert_eq!(ended.run(0)["faults"], only("lost", 20));
}

/// Answers one batch of the third transaction with `code`, unless that `was_done`.
fn refuse_once(response: &mut ProduceResponse, code: ErrorCode, was_done: &AtomicBool) {
    let partition = &mut response.responses[0].partition_responses[0];
    if partition.base_offset == 4 && !was_done.swap(true, Relaxed) {
        partition.error_code = code.code();
    }
}

#[test]
fn a_batch_that_comes_before_the_last_markers_is_sent_again() {
    static WAS_DONE: AtomicBool = AtomicBool::new(false);
    let broker = spoiled_broker::<ProduceRequest>(|response| {
        refuse_once(response, ErrorCode::ConcurrentTransactions, &WAS_DONE);
    });
    assert_eq!(broker.load(TEN).clean().figure(0, "consumed_records"), 20.0);
    assert!(WAS_DONE.load(Relaxed));
}

#[test]
fn any_other_refusal_aborts_its_transaction() {
    static WAS_DONE: AtomicBool = AtomicBool::new(false);
    let broker = spoiled_broker::<ProduceRequest>(|response| {
        refuse_once(response, ErrorCode::NotEnoughReplicas, &WAS_DONE);
    });
    let ended = broker.load(TEN);
    assert_eq!((ended.status, committed(&ended)), (1, 9.0));
    assert_eq!(ended.run(0)["errors"], json!({"NotEnoughReplicas": 1}));
    assert_eq!(ended.run(0)["faults"], only("lost", 0));
}

//! What a producer asks of its transaction coordinator, and what administrators see of that.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTransaction;
use kafka_protocol::messages::{
    AddPartitionsToTxnRequest, ApiKey, DescribeTransactionsRequest, InitProducerIdRequest,
    ListTransactionsRequest,
};

use crate::Peer;
use crate::fixture::client::api_versions;
use crate::fixture::transactions::{ABORT, COMMIT, Flow, LONG_TIMEOUT_MS, Transactor, added};
use crate::fixture::{Topic, eventually, text};
use crate::peer::Difference;

cases! {
    ApiVersions {
        transaction_version_2_is_announced: 3..,
    }
    InitProducerId {
        each_start_gets_the_next_epoch: ..,
        a_new_start_aborts_the_open_transaction: ..,
        only_the_current_producer_may_bump_its_epoch: 3..,
        a_fenced_producer_cannot_abort_its_successor: 4..,
    }
    AddPartitionsToTxn {
        partitions_are_added_together_or_not_at_all: ..=3,
        a_broker_verifies_or_adds_partitions: 4..,
    }
    AddOffsetsToTxn {
        a_groups_partition_is_added: ..,
    }
    EndTxn {
        an_end_is_judged_by_the_state_and_the_epoch: ..,
        a_replaced_producer_cannot_end_anything: ..,
        a_producer_goes_on_after_a_timeout: 5..,
    }
    DescribeTransactions {
        unknown_and_empty_ids_are_refused: ..,
    }
    ListTransactions {
        transactions_are_filtered: ..,
    }
}

const CONCURRENT_TRANSACTIONS: i16 = ResponseError::ConcurrentTransactions.code();
const END_BUMPS_FROM: i16 = 5;

pub fn start(peer: &Peer, stem: &str, flow: Flow) -> Transactor {
    peer.transact_alone();
    Transactor::start(&peer.address(), &peer.name(stem), flow)
}

/// A producer that is not quite this one, in each way.
pub fn impostors(peer: &Peer, producer: &Transactor) -> [Transactor; 4] {
    [
        producer.changed(|it| it.epoch -= 1),
        producer.changed(|it| it.epoch += 1),
        producer.changed(|it| it.producer_id += 1_000_000),
        producer.changed(|it| it.id = text(&peer.name("unknown"))),
    ]
}

/// A producer at epoch 1, so that there is an epoch before it.
pub fn second_start(peer: &Peer, flow: Flow) -> Transactor {
    start(peer, "id", flow);
    start(peer, "id", flow)
}

#[track_caller]
fn note_state(peer: &mut Peer, producer: &Transactor) {
    peer.unordered("partitions");
    let state = eventually("no markers are under way", || {
        let state = producer.state(&peer.address()).unwrap();
        (!state.transaction_state.starts_with("Prepare")).then_some(state)
    });
    peer.note(&state);
}

/// Kafka asks for a retry where corelog holds the request.
#[track_caller]
fn initialize(peer: &mut Peer, request: &InitProducerIdRequest) {
    let answer = eventually("the last transaction has ended", || {
        Some(peer.call(request)).filter(|it| it.error_code != CONCURRENT_TRANSACTIONS)
    });
    peer.note(&answer);
}

fn transaction_version_2_is_announced(peer: &mut Peer) {
    let mut answer = peer.call(&api_versions());
    let name = "transaction.version";
    answer.supported_features.retain(|it| it.name == *name);
    answer.finalized_features.retain(|it| it.name == *name);
    peer.note(&(answer.supported_features, answer.finalized_features));
    peer.note(&(answer.finalized_features_epoch >= 0));
}

fn each_start_gets_the_next_epoch(peer: &mut Peer) {
    let producer = start(peer, "id", Flow::Classic);
    for timeout in [1000, 900_000, 900_001, 0, -1] {
        peer.ask(&producer.init().with_transaction_timeout_ms(timeout));
        note_state(peer, &producer);
    }
}

fn a_new_start_aborts_the_open_transaction(peer: &mut Peer) {
    let topic = peer.topic("events", 2, &[]);
    for (partition, flow) in (0..).zip(Flow::BOTH) {
        let mut producer = start(peer, "id", flow);
        producer.write(&peer.address(), &topic, partition, "lost");
        initialize(peer, &producer.init());
        note_state(peer, &producer);
        let log = peer.read_all(&topic, partition);
        peer.note(&log);
    }
}

fn only_the_current_producer_may_bump_its_epoch(peer: &mut Peer) {
    let topic = peer.topic("events", 1, &[]);
    let mut producer = second_start(peer, Flow::Classic);
    for impostor in impostors(peer, &producer) {
        initialize(peer, &impostor.bump());
    }
    for _retry in 0..2 {
        initialize(peer, &producer.bump());
    }
    producer.epoch += 1;
    producer.write(&peer.address(), &topic, 0, "lost");
    initialize(peer, &producer.bump());
    note_state(peer, &producer);
}

fn a_fenced_producer_cannot_abort_its_successor(peer: &mut Peer) {
    let topic = peer.topic("events", 1, &[]);
    let mut fenced = start(peer, "id", Flow::Classic);
    let mut successor = start(peer, "id", Flow::Classic);
    successor.write(&peer.address(), &topic, 0, "kept");
    let refusal = fenced.try_bump(&peer.address());
    peer.note(&refusal);
    let state = successor.state(&peer.address()).unwrap().transaction_state;
    let difference = Difference {
        documented_as: "InitProducerId with a fenced epoch",
        kafka: false,
        corelog: true,
    };
    peer.differs(state == *"Ongoing", difference);
}

fn partitions_are_added_together_or_not_at_all(peer: &mut Peer) {
    peer.unordered("results_by_partition");
    let topic = peer.topic("events", 3, &[]);
    let producer = second_start(peer, Flow::Classic);
    let internal = Topic {
        name: text("__transaction_state"),
        ..Topic::unknown()
    };
    peer.ask(&producer.add(&internal, &[0]));
    peer.ask(&producer.add(&Topic::unknown(), &[0]));
    for impostor in impostors(peer, &producer) {
        peer.ask(&impostor.add(&topic, &[0]));
    }
    peer.ask(&producer.changed(|it| it.id = text("")).add(&topic, &[0]));
    for partitions in [&[0, 3, -1][..], &[0], &[0, 2], &[2]] {
        peer.ask(&producer.add(&topic, partitions));
        note_state(peer, &producer);
    }
}

fn a_broker_verifies_or_adds_partitions(peer: &mut Peer) {
    peer.unordered("results_by_partition");
    peer.unordered("results_by_transaction");
    let topic = peer.topic("events", 2, &[]);
    let part = |producer: &Transactor, partitions: &[i32], verify_only| {
        AddPartitionsToTxnTransaction::default()
            .with_transactional_id(producer.id.clone())
            .with_producer_id(producer.producer_id.into())
            .with_producer_epoch(producer.epoch)
            .with_verify_only(verify_only)
            .with_topics(producer.add(&topic, partitions).v3_and_below_topics)
    };
    let request = |parts| AddPartitionsToTxnRequest::default().with_transactions(parts);
    let (one, other) = (second_start(peer, Flow::V2), start(peer, "other", Flow::V2));
    peer.ask(&request(vec![
        part(&one, &[0], false),
        part(&other, &[0], true),
    ]));
    peer.ask(&request(vec![
        part(&one, &[0, 1], true),
        part(&other, &[0, 7], false),
    ]));
    for impostor in impostors(peer, &one) {
        peer.ask(&request(vec![part(&impostor, &[0], true)]));
        peer.ask(&request(vec![part(&impostor, &[1], false)]));
    }
    note_state(peer, &one);
    note_state(peer, &other);
}

fn a_groups_partition_is_added(peer: &mut Peer) {
    let group = peer.find_group("a group that is the same for both");
    let producer = second_start(peer, Flow::Classic);
    for sender in impostors(peer, &producer)
        .iter()
        .chain([&producer, &producer])
    {
        peer.ask(&sender.add_offsets(&group));
        note_state(peer, &producer);
    }
}

fn an_end_is_judged_by_the_state_and_the_epoch(peer: &mut Peer) {
    let (at, topic) = (peer.address(), peer.topic("events", 1, &[]));
    let flow = Flow::of(peer.version, END_BUMPS_FROM);
    let mut producer = second_start(peer, flow);
    let end = |peer: &mut Peer, producer: &Transactor, commit| {
        let answer = peer.ask(&producer.ending(commit));
        note_state(peer, producer);
        answer
    };
    for commit in [COMMIT, ABORT] {
        // With no transaction, which version 2 may abort all the same.
        end(peer, &producer, commit);
        producer = start(peer, "id", flow);
        producer.write(&at, &topic, 0, "value");
        for impostor in impostors(peer, &producer) {
            peer.ask(&impostor.ending(commit));
        }
        for retry in [commit, commit, !commit] {
            end(peer, &producer, retry);
        }
        producer.epoch = producer.state(&at).unwrap().producer_epoch;
    }
    let log = peer.read_all(&topic, 0);
    peer.note(&log);
}

fn a_replaced_producer_cannot_end_anything(peer: &mut Peer) {
    let topic = peer.topic("events", 1, &[]);
    let flow = Flow::of(peer.version, END_BUMPS_FROM);
    let mut fenced = start(peer, "id", flow);
    fenced.write(&peer.address(), &topic, 0, "lost");
    let mut successor = start(peer, "id", flow);
    successor.write(&peer.address(), &topic, 0, "kept");
    peer.ask(&fenced.ending(COMMIT));
    peer.ask(&fenced.ending(ABORT));
    note_state(peer, &successor);
}

/// One case for both flows, because Kafka looks for timeouts only every ten seconds.
fn a_producer_goes_on_after_a_timeout(peer: &mut Peer) {
    let (at, topic) = (peer.address(), peer.topic("events", 1, &[]));
    let mut classic = Flow::Classic.connect(at);
    let producers = ["classic", "v2"].map(|stem| {
        let producer = Transactor::start_with_timeout(&at, &peer.name(stem), Flow::Classic, 1);
        assert_eq!(added(&classic.call(&producer.add(&topic, &[0]))), 0);
        producer
    });
    for producer in &producers {
        producer.wait_for(&at, "CompleteAbort");
        note_state(peer, producer);
    }
    let [old, new] = producers;
    for version in [1, 4] {
        classic.pin(ApiKey::EndTxn, version);
        peer.note(&[COMMIT, ABORT].map(|commit| classic.call(&old.ending(commit))));
    }
    peer.note(&classic.call(&old.add(&topic, &[0])));
    initialize(
        peer,
        &old.bump().with_transaction_timeout_ms(LONG_TIMEOUT_MS),
    );
    peer.ask(&new.ending(COMMIT));
    peer.ask(&new.ending(ABORT));
}

fn unknown_and_empty_ids_are_refused(peer: &mut Peer) {
    // A refusal has producer id 0, which no real producer may be taken for.
    peer.new_producer();
    let topic = peer.topic("events", 2, &[]);
    let mut producer = start(peer, "id", Flow::V2);
    producer.write(&peer.address(), &topic, 1, "value");
    let ids = vec![text(&peer.name("unknown")), producer.id, text("")];
    peer.ask(&DescribeTransactionsRequest::default().with_transactional_ids(ids));
}

fn transactions_are_filtered(peer: &mut Peer) {
    peer.unordered("unknown_state_filters");
    let (at, topic) = (peer.address(), peer.topic("events", 1, &[]));
    let [idle, mut open, mut done] = ["idle", "open", "done"].map(|it| start(peer, it, Flow::V2));
    open.write(&at, &topic, 0, "value");
    done.write(&at, &topic, 0, "value");
    done.end(&at, COMMIT);

    let all = ListTransactionsRequest::default;
    let states =
        |names: &[&str]| all().with_state_filters(names.iter().map(|it| text(it)).collect());
    let mut requests = vec![
        all(),
        states(&["Ongoing", "CompleteCommit", "Dead"]),
        states(&["ongoing", "Nonsense"]),
        all().with_producer_id_filters(vec![idle.producer_id.into(), (-5).into()]),
    ];
    if peer.version >= 1 {
        requests.push(all().with_duration_filter(3_600_000));
    }
    if peer.version >= 2 {
        let patterns = ["", ".*-(open|done)", "open", "("];
        requests.extend(patterns.map(|it| all().with_transactional_id_pattern(Some(text(it)))));
    }
    let prefix = peer.name("");
    for request in requests {
        let mut answer = peer.call(&request);
        let listed = &mut answer.transaction_states;
        listed.retain(|it| it.transactional_id.starts_with(&prefix));
        listed.sort_by_key(|it| it.transactional_id.clone());
        peer.note(&answer);
    }
}

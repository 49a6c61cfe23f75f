//! Transactions as partitions and groups see them: writes, markers, offsets, and what is stable.

use kafka_protocol::messages::{ProduceRequest, ProduceResponse};

use crate::Peer;
use crate::fixture::batch::RECORD_TIME;
use crate::fixture::requests::{LATEST, batches};
use crate::fixture::transactions::{ABORT, COMMIT, Flow, READ_COMMITTED, marking};
use crate::fixture::{Batch, Topic, text};
use crate::transactions::{impostors, second_start, start};

cases! {
    Produce {
        a_write_must_belong_to_the_ongoing_transaction: 3..,
    }
    Fetch {
        read_committed_stops_at_an_open_transaction_and_lists_the_aborted: 4..,
    }
    ListOffsets {
        read_committed_looks_no_further_than_an_open_transaction: 2..,
    }
    TxnOffsetCommit {
        offsets_must_belong_to_the_ongoing_transaction: ..,
        a_producer_that_names_a_member_must_name_a_current_one: 3..,
    }
    OffsetFetch {
        a_pending_offset_is_unstable: 7..,
    }
    WriteTxnMarkers {
        a_marker_is_judged_by_its_epochs: ..,
    }
    DescribeProducers {
        producers_show_their_open_transactions: ..,
    }
}

const PRODUCE_ADDS_FROM: i16 = 12;
const OFFSETS_ADD_FROM: i16 = 5;

/// The rest of a refusal is among the differences of Produce.
#[track_caller]
fn produce(peer: &mut Peer, request: &ProduceRequest) {
    let ProduceResponse { responses, .. } = peer.call(request);
    let answer = &responses[0].partition_responses[0];
    peer.note(&(answer.error_code, answer.base_offset));
}

fn a_write_must_belong_to_the_ongoing_transaction(peer: &mut Peer) {
    let (at, topic) = (peer.address(), peer.topic("events", 4, &[]));
    let mut producer = second_start(peer, Flow::of(peer.version, PRODUCE_ADDS_FROM));
    producer.write(&at, &topic, 0, "first");
    for impostor in impostors(peer, &producer) {
        produce(peer, &impostor.produce(&topic, 2, "refused"));
    }
    for impostor in &impostors(peer, &producer)[..2] {
        produce(peer, &impostor.produce(&topic, 0, "refused"));
    }
    produce(peer, &producer.produce(&topic, 1, "not added"));
    produce(
        peer,
        &producer
            .produce(&topic, 0, "no id")
            .with_transactional_id(None),
    );
    let plain = producer
        .batch(&topic, 0, "plain")
        .changed(|it| it.flags = 0);
    produce(peer, &topic.produce([(0, plain)]));
    let skipping = producer
        .batch(&topic, 3, "gap")
        .changed(|it| it.base_sequence = 5);
    let id = Some(producer.id.clone());
    produce(
        peer,
        &topic.produce([(3, skipping)]).with_transactional_id(id),
    );

    let late = producer.produce(&topic, 0, "late");
    producer.end(&at, ABORT);
    produce(peer, &late);
    let log = peer.read_all(&topic, 0);
    peer.note(&log);
}

/// Aborted, committed and aborted transactions that overlap, and then an open one from offset 8.
fn interleaved(peer: &mut Peer) -> Topic {
    let (at, topic) = (peer.address(), peer.topic("events", 1, &[]));
    let (mut one, mut other) = (
        start(peer, "one", Flow::Classic),
        start(peer, "other", Flow::V2),
    );
    one.write(&at, &topic, 0, "aborted");
    other.write(&at, &topic, 0, "committed");
    other.end(&at, COMMIT);
    other.write(&at, &topic, 0, "aborted too");
    other.end(&at, ABORT);
    one.write(&at, &topic, 0, "aborted still");
    one.end(&at, ABORT);
    peer.append(&topic, 0, Batch::of(["plain"]));
    one.write(&at, &topic, 0, "open");
    topic
}

fn read_committed_stops_at_an_open_transaction_and_lists_the_aborted(peer: &mut Peer) {
    let topic = interleaved(peer);
    for isolation in [0, READ_COMMITTED] {
        for offset in [0, 4, 5, 7, 8, 9] {
            let request = topic.fetch([(0, offset)]).with_isolation_level(isolation);
            let mut answer = peer.call(&request).responses.remove(0).partitions.remove(0);
            peer.note(&batches(&answer));
            answer.records = None;
            peer.note(&answer);
        }
    }
}

fn read_committed_looks_no_further_than_an_open_transaction(peer: &mut Peer) {
    let topic = peer.topic("events", 1, &[]);
    peer.append(&topic, 0, Batch::timed([0]));
    start(peer, "id", Flow::V2).write(&peer.address(), &topic, 0, "open");
    peer.append(&topic, 0, Batch::timed([1000]));
    for isolation in [0, READ_COMMITTED] {
        for time in [LATEST, *RECORD_TIME, *RECORD_TIME + 500] {
            peer.ask(
                &topic
                    .list_offsets([(0, time)])
                    .with_isolation_level(isolation),
            );
        }
    }
}

fn offsets_must_belong_to_the_ongoing_transaction(peer: &mut Peer) {
    peer.unordered("partitions");
    let (at, topic) = (peer.address(), peer.topic("events", 2, &[]));
    let group = peer.find_group(&peer.name("group"));
    let mut producer = second_start(peer, Flow::of(peer.version, OFFSETS_ADD_FROM));
    for impostor in impostors(peer, &producer) {
        peer.ask(&impostor.offsets(&group, &topic, &[(0, 1)]));
    }
    peer.ask(&producer.offsets(&group, &topic, &[(0, 2)]));
    for (commit, offset) in [(COMMIT, 3), (ABORT, 4)] {
        producer.commit_offset(&at, &group, &topic, offset);
        peer.ask(&producer.offsets(&group, &topic, &[(1, offset), (2, offset)]));
        peer.ask(&producer.offsets(&group, &Topic::unknown(), &[(0, offset)]));
        let mut wordy = producer.offsets(&group, &topic, &[(0, 9)]);
        wordy.topics[0].partitions[0].committed_metadata = Some(text(&"x".repeat(4097)));
        peer.ask(&wordy);

        let late = producer.offsets(&group, &topic, &[(0, 9)]);
        producer.end(&at, commit);
        peer.ask(&late);
        let committed = peer.committed(&group);
        peer.note(&committed);
    }
}

fn a_producer_that_names_a_member_must_name_a_current_one(peer: &mut Peer) {
    let (at, topic) = (peer.address(), peer.topic("events", 1, &[]));
    let producer = start(peer, "id", Flow::Classic);
    let [classic, consumer, absent] = ["classic", "consumer", "absent"].map(|stem| {
        let group = peer.find_group(&peer.name(stem));
        assert_eq!(peer.call(&producer.add_offsets(&group)).error_code, 0);
        group
    });
    let joined = peer.settle(&classic, &classic.join(&[&topic]));
    let entered = peer.call(&consumer.enter("member", &topic));
    for (group, member, generation) in [
        (&classic, joined.member_id.as_str(), joined.generation_id),
        (&consumer, "member", entered.member_epoch),
        (&absent, "member", 1),
    ] {
        for (member, generation) in [
            (member, generation),
            (member, generation + 5),
            ("stranger", generation),
            ("", -1),
        ] {
            let request = (producer.offsets(group, &topic, &[(0, 1)]))
                .with_member_id(text(member))
                .with_generation_id_or_member_epoch(generation);
            peer.ask(&request);
        }
    }
    producer.clone().end(&at, ABORT);
}

fn a_pending_offset_is_unstable(peer: &mut Peer) {
    peer.unordered("partitions");
    let (at, topic) = (peer.address(), peer.topic("events", 2, &[]));
    let mut producer = start(peer, "id", Flow::V2);
    for (stem, earlier) in [("new", &[(1, 3)][..]), ("old", &[(0, 2), (1, 3)])] {
        let group = peer.find_group(&peer.name(stem));
        peer.call(&group.commit(&topic, earlier));
        producer.commit_offset(&at, &group, &topic, 5);
        for has_ended in [false, true] {
            if has_ended {
                producer.end(&at, COMMIT);
            }
            for wanted in [None, Some((&topic, &[0, 1][..]))] {
                peer.ask(&group.fetch(peer, wanted));
                peer.ask(&group.fetch(peer, wanted).with_require_stable(true));
            }
        }
    }
}

fn a_marker_is_judged_by_its_epochs(peer: &mut Peer) {
    peer.unordered("partitions");
    let (at, topic) = (peer.address(), peer.topic("events", 2, &[]));
    let mut producer = second_start(peer, Flow::Classic);
    producer.write(&at, &topic, 0, "hanging");
    let marker = |partitions: &[i32]| {
        producer
            .marker(&topic, partitions)
            .with_coordinator_epoch(5)
    };
    peer.ask(&marking([producer.marker(&Topic::unknown(), &[0])]));
    peer.ask(&marking([marker(&[0]).with_producer_epoch(0)]));
    // Version 1 of the request cannot say that the epoch should have been bumped.
    peer.ask(&marking([marker(&[0]).with_transaction_version(2)]));
    peer.ask(&marking([marker(&[0, 1, 2])]));
    peer.ask(&marking([marker(&[0]).with_coordinator_epoch(4)]));
    for _retry in 0..2 {
        let bumped = marker(&[1])
            .with_producer_epoch(2)
            .with_transaction_version(2);
        peer.ask(&marking([bumped.with_transaction_result(COMMIT)]));
    }
    let stable = peer.last_stable_offset(&topic, 0);
    let log = peer.read_all(&topic, 0);
    peer.note(&(stable, log));
}

fn producers_show_their_open_transactions(peer: &mut Peer) {
    let (at, topic) = (peer.address(), peer.topic("events", 3, &[]));
    for (partition, flow) in (0..).zip(Flow::BOTH) {
        let mut producer = start(peer, "id", flow);
        for commit in [COMMIT, ABORT] {
            producer.write(&at, &topic, partition, "value");
            peer.ask(&topic.describe_producers(&[partition]));
            producer.end(&at, commit);
            peer.ask(&topic.describe_producers(&[partition]));
        }
    }
    peer.ask(&topic.describe_producers(&[2, 3]));
    for name in ["never-created", "not a name"] {
        let unknown = Topic {
            name: text(name),
            ..Topic::unknown()
        };
        peer.ask(&unknown.describe_producers(&[0]));
    }
}

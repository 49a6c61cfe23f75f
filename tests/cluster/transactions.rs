//! Transactions whose coordinators, leaders and replicas fail at the worst moments.

use std::sync::{Arc, Mutex};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    AddPartitionsToTxnRequest, FetchRequest, ListGroupsRequest, ListTransactionsRequest,
    WriteTxnMarkersRequest,
};

use crate::fixture::batch::{CONTROL, now, values};
use crate::fixture::cluster::{Message, NodeId, Role};
use crate::fixture::groups::Group;
use crate::fixture::transactions::{ABORT, COMMIT, Flow, Transactor, added, produced};
use crate::fixture::{Batch, Cluster, Record, Topic, eventually, text, wait_until};

const ID: &str = "id";

/// Each coordinator has one partition. Partition `n` of the topic is led by broker `n + 1`.
fn start(settings: &[&str]) -> (Cluster, Topic) {
    let single = [
        "transaction.state.log.num.partitions=1",
        "offsets.topic.num.partitions=1",
    ];
    let settings = [&single, settings].concat();
    let cluster = Cluster::prepare_with_network(&Role::APART, &settings).launched();
    let topic = cluster.create_assigned("events", &[&[1, 2, 3], &[2, 3, 1], &[3, 1, 2]], &[]);
    (cluster, topic)
}

fn group() -> Group {
    Group {
        id: text("group"),
        protocol_type: "consumer",
    }
}

/// What consumers get, once no transaction is open in the partition.
fn settled(cluster: &Cluster, topic: &Topic, partition: i32) -> Vec<String> {
    let mut client = eventually("no transaction is open", || {
        let mut client = cluster.leader_client(topic, partition);
        let end = client.end_offset(topic, partition);
        (end >= 0 && client.last_stable_offset(topic, partition) == end).then_some(client)
    });
    client.read_committed(topic, partition)
}

fn stable_offset(cluster: &Cluster, topic: &Topic) -> Result<i64, ResponseError> {
    let coordinator = cluster.group_coordinator("group");
    cluster[coordinator].client().stable_offset(&group(), topic)
}

fn rejoin(cluster: &mut Cluster, broker: NodeId, topic: &Topic) {
    cluster.launch(&[broker]);
    cluster.wait_until_whole(topic);
    cluster.wait_until_whole(&cluster.topic("__transaction_state"));
}

#[test]
fn a_transaction_stays_whole_while_its_coordinators_and_leaders_change() {
    let (mut cluster, topic) = start(&[]);
    for (round, flow) in (1..).zip(Flow::BOTH) {
        let mut producer = Transactor::start(&cluster, ID, flow);
        for partition in 0..3 {
            producer.write(&cluster, &topic, partition, "value");
        }
        let coordinator = cluster.transaction_coordinator(ID);
        cluster.kill(coordinator);
        producer.commit_offset(&cluster, &group(), &topic, round);
        rejoin(&mut cluster, coordinator, &topic);

        cluster.elect(&topic, 0, cluster.leader(&topic, 0) % 3 + 1);
        let offsets = cluster.topic("__consumer_offsets");
        cluster.wait_until_whole(&offsets);
        cluster.elect(&offsets, 0, cluster.leader(&offsets, 0) % 3 + 1);
        let pending = Err(ResponseError::UnstableOffsetCommit);
        wait_until("the offset is pending", || {
            stable_offset(&cluster, &topic) == pending
        });
        let earlier = cluster.leader_client(&topic, 0).read_committed(&topic, 0);
        assert_eq!(earlier.len() as i64, round - 1);

        producer.end(&cluster, COMMIT);
        assert_eq!(stable_offset(&cluster, &topic), Ok(round));
        for partition in 0..3 {
            assert_eq!(settled(&cluster, &topic, partition).len() as i64, round);
        }
    }
}

#[test]
fn the_next_coordinator_writes_the_missing_markers_and_late_ones_end_nothing() {
    for flow in Flow::BOTH {
        let (mut cluster, topic) = start(&[]);
        let mut producer = Transactor::start(&cluster, ID, flow);
        let coordinator = cluster.transaction_coordinator(ID);
        let (elsewhere, late) = (coordinator % 3 + 1, Arc::new(Mutex::new(None)));
        for partition in 0..3 {
            producer.write(&cluster, &topic, partition, "committed");
        }
        let kept = late.clone();
        let trap = cluster.network().lose(move |message| {
            let request = message.request::<WriteTxnMarkersRequest>();
            let caught = request.filter(|_| message.call.callee == elsewhere);
            caught.map(|it| kept.lock().unwrap().replace(it)).is_some()
        });
        producer.clone().try_decide(&cluster, COMMIT).unwrap();
        wait_until("the markers are sent again", || trap.caught() > 1);
        cluster.kill(coordinator);
        drop(trap);

        producer.end(&cluster, COMMIT);
        producer.write(&cluster, &topic, elsewhere - 1, "aborted");
        let late = late.lock().unwrap().take().unwrap();
        let answer = cluster[elsewhere].client().call(&late);
        assert_ne!(answer.markers[0].topics[0].partitions[0].error_code, 0);
        producer.end(&cluster, ABORT);
        for partition in 0..3 {
            assert_eq!(settled(&cluster, &topic, partition), ["committed"]);
        }
    }
}

#[test]
fn a_commit_that_is_not_known_to_be_replicated_gets_no_marker_and_no_final_answer() {
    let (mut cluster, topic) = start(&["offsets.commit.timeout.ms=500"]);
    let mut producer = Transactor::start(&cluster, ID, Flow::V2);
    let coordinator = cluster.transaction_coordinator(ID);
    let partition = coordinator - 1;
    producer.write(&cluster, &topic, partition, "value");

    let is_fetch = move |it: &Message| it.is_of::<FetchRequest>() && it.call.callee == coordinator;
    let trap = cluster.network().hold(is_fetch);
    for commit in [COMMIT, ABORT] {
        let answer = cluster[coordinator].client().call(&producer.ending(commit));
        assert_eq!(
            answer.error_code,
            ResponseError::CoordinatorNotAvailable.code()
        );
    }
    let described = cluster[coordinator]
        .client()
        .call(&topic.describe_producers(&[partition]));
    assert_eq!(
        described.topics[0].partitions[0].active_producers[0].current_txn_start_offset,
        0
    );
    cluster.kill(coordinator);
    drop(trap);

    producer.end(&cluster, COMMIT);
    assert_eq!(settled(&cluster, &topic, partition), ["value"]);
}

#[test]
fn a_write_whose_verification_is_overtaken_by_the_abort_is_refused() {
    let (cluster, topic) = start(&[]);
    for flow in Flow::BOTH {
        let mut producer = Transactor::start(&cluster, ID, flow);
        let coordinator = cluster.transaction_coordinator(ID);
        let partition = coordinator % 3;
        let mut client = flow.connect(cluster[coordinator].address());
        assert_eq!(added(&client.call(&producer.add(&topic, &[partition]))), 0);

        let trap =
            (cluster.network()).hold(|it| it.is_of::<AddPartitionsToTxnRequest>() && it.is_reply);
        let mut client = flow.connect(cluster[partition + 1].address());
        let write = client.send(&producer.produce(&topic, partition, "late"));
        trap.wait_for_catch();
        producer.end(&cluster, ABORT);
        drop(trap);
        assert_ne!(produced(&client.receive(write)), 0);
        assert!(settled(&cluster, &topic, partition).is_empty());
    }
}

#[test]
fn only_the_leader_of_its_partition_lists_and_serves_an_id_or_a_group() {
    let (cluster, topic) = start(&[]);
    let producer = Transactor::start(&cluster, ID, Flow::V2);
    producer.commit_offset(&cluster, &group(), &topic, 1);
    for leader in [1, 2, 1] {
        for name in ["__transaction_state", "__consumer_offsets"] {
            cluster.elect(&cluster.topic(name), 0, leader);
        }
        assert_eq!(cluster.transaction_coordinator(ID), leader);
        assert_eq!(cluster.group_coordinator("group"), leader);
        for broker in cluster.brokers() {
            let mut client = cluster[broker].client();
            let listed = [
                client
                    .call(&ListTransactionsRequest::default())
                    .transaction_states
                    .len(),
                client.call(&ListGroupsRequest::default()).groups.len(),
            ];
            assert_eq!(listed, [usize::from(broker == leader); 2]);
            let error = client.call(&producer.describe()).transaction_states[0].error_code;
            let expected = (broker != leader).then_some(ResponseError::NotCoordinator);
            assert_eq!(ResponseError::try_from_code(error), expected);
        }
    }
}

#[test]
fn tombstones_and_markers_wait_for_a_replica_that_is_away() {
    let (mut cluster, _) = start(&["log.cleaner.backoff.ms=20"]);
    let eager = [
        "cleanup.policy=compact",
        "delete.retention.ms=1",
        "segment.ms=1",
        "min.cleanable.dirty.ratio=0",
    ];
    let topic = cluster.create_assigned("table", &[&[1, 2, 3]], &eager);
    let append = |cluster: &Cluster, record| {
        cluster
            .leader_client(&topic, 0)
            .append(&topic, 0, Batch::new([record]))
    };
    let filler = || Record::new("filler").keyed("filler").at(now());
    // Each call waits for a pass of the cleaner over all that came before.
    let clean = |cluster: &Cluster| {
        let first = append(cluster, filler());
        wait_until("the log is compacted", || {
            append(cluster, filler());
            let log = cluster.leader_client(&topic, 0).read_all(&topic, 0);
            !log.iter()
                .any(|it| it.base_offset == first && !it.records.is_empty())
        });
    };
    let [mut aborter, mut committer, mut quitter] = ["aborter", "committer", "quitter"]
        .map(|id| Transactor::start(&cluster, id, Flow::Classic));
    append(&cluster, Record::new("deleted").keyed("deleted"));
    aborter.write(&cluster, &topic, 0, "aborted");
    committer.write(&cluster, &topic, 0, "committed");
    quitter.write(&cluster, &topic, 0, "last words");

    cluster.stop(3);
    append(
        &cluster,
        Record {
            value: None,
            ..Record::new("").keyed("deleted")
        },
    );
    aborter.end(&cluster, ABORT);
    committer.end(&cluster, COMMIT);
    quitter.end(&cluster, ABORT);
    // With its record replaced, nothing but the absent replica needs the commit marker.
    append(&cluster, Record::new("committed=again").keyed("committed"));
    (0..4).for_each(|_| clean(&cluster));
    aborter.write(&cluster, &topic, 0, "committed later");
    aborter.end(&cluster, COMMIT);
    committer.write(&cluster, &topic, 0, "aborted later");
    committer.end(&cluster, ABORT);
    let log = cluster.leader_client(&topic, 0).read_all(&topic, 0);
    let markers = log
        .iter()
        .filter(|it| it.flags & CONTROL != 0 && !it.records.is_empty());
    assert_eq!(markers.count(), 5);

    rejoin(&mut cluster, 3, &topic);
    for leader in [3, 2, 1] {
        cluster.elect(&topic, 0, leader);
        settled(&cluster, &topic, 0);
        wait_until("only what is committed and current is left", || {
            clean(&cluster);
            let mut log = cluster[leader]
                .client()
                .read_committed_from(&topic, 0, 0, i32::MAX);
            log.retain(|batch| {
                batch
                    .records
                    .iter()
                    .all(|it| it.key.as_deref() != Some(b"filler"))
            });
            log.iter()
                .flat_map(|it| &it.records)
                .all(|it| it.value.is_some())
                && values(&log) == ["committed=again", "committed later"]
        });
    }
}

/// Three processes take one transactional id from each other, and some let a transaction time out.
#[test]
fn commits_survive_short_timeouts_and_an_id_that_is_taken_over_again_and_again() {
    let (cluster, topic) = start(&[]);
    let mut random = fastrand::Rng::with_seed(1);
    let mut processes = [const { None::<Transactor> }; 3];
    let (mut committed, mut number) = (Vec::new(), 0);
    while committed.len() < 12 {
        number += 1;
        let (value, [own, rival]) = (number.to_string(), [(); 2].map(|()| random.usize(..3)));
        let new = || Transactor::start_with_timeout(&cluster, ID, Flow::BOTH[number % 2], 1000);
        let mut producer = processes[own].take().unwrap_or_else(new);
        let mut outcome = producer.try_write(&cluster, &topic, 0, &value);
        match number % 8 {
            2 | 5 => processes[rival] = Some(new()),
            7 if outcome.is_ok() => producer.wait_for(&cluster, "CompleteAbort"),
            _ => {}
        }
        outcome = outcome.and_then(|_| producer.try_write(&cluster, &topic, 1, &value));
        if outcome.is_ok() && producer.try_decide(&cluster, COMMIT).is_ok() {
            committed.push(value);
            processes[own] = Some(producer);
        }
    }
    for partition in 0..2 {
        assert_eq!(settled(&cluster, &topic, partition), committed);
    }
}

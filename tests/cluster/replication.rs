//! How records reach the replicas, and what producers and consumers are told meanwhile.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{fs, thread};

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::fetch_request::ReplicaState;
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::{
    ApiKey, BrokerId, DescribeLogDirsRequest, FetchRequest, ProduceRequest,
};

use crate::fixture::batch::{now, values};
use crate::fixture::cluster::{NodeId, Role, Trap};
use crate::fixture::configs::{self, Resource};
use crate::fixture::damage::{files_named, flip_text};
use crate::fixture::process::Port;
use crate::fixture::requests::{EARLIEST, TIMEOUT_MS, batches};
use crate::fixture::{Batch, Client, Cluster, Record, Topic, eventually, text, wait_until};
use crate::librdkafka::{Producer, consume, subscribe};

/// No broker is fenced or found lagging unless a test brings that about.
const PATIENT: [&str; 2] = [
    "broker.session.timeout.ms=600000",
    "replica.lag.time.max.ms=600000",
];

/// Whatever would need a follower's fetch to time out never happens.
const ENDLESS_FETCHES: &str = "replica.fetch.wait.max.ms=600000";

/// Long enough to see that an answer does not come.
const A_WHILE: Duration = Duration::from_millis(300);

fn prepare(settings: &[&str]) -> Cluster {
    Cluster::prepare_with_network(&[Role::Both; 3], &[&PATIENT, settings].concat())
}

/// One partition that broker 1 leads, with a record that all replicas have.
fn begun_topic(cluster: &Cluster, settings: &[&str]) -> (Topic, Client) {
    let topic = cluster.create_assigned("events", &[&[1, 2, 3]], settings);
    let mut leader = cluster[1].client();
    leader.append(&topic, 0, Batch::new([Record::new("first").keyed("key")]));
    (topic, leader)
}

fn hold_fetches(cluster: &Cluster, follower: NodeId) -> Trap {
    let network = cluster.network();
    network.hold(move |it| it.is_of::<FetchRequest>() && it.is_request_from(follower))
}

fn error_of(client: &mut Client, request: &ProduceRequest) -> Option<ResponseError> {
    let answer = client.call(request);
    ResponseError::try_from_code(answer.responses[0].partition_responses[0].error_code)
}

fn only_partition(client: &mut Client, request: &FetchRequest) -> PartitionData {
    let mut answer = client.call(request);
    answer.responses.remove(0).partitions.remove(0)
}

#[test]
fn replicas_end_identical_whatever_the_shards_and_new_partitions_wait_for_no_fetch_to_end() {
    let mut cluster = prepare(&[ENDLESS_FETCHES]);
    for id in 1..=3 {
        cluster[id].set(&format!("corelog.shards={id}"));
    }
    let cluster = cluster.launched();
    let producer = Producer::new(&cluster, &["enable.idempotence=true"]);
    let topics = ["early", "late"].map(|name| {
        let topic = cluster.create_topic(name, 9, 3, &["min.insync.replicas=3"]);
        assert_eq!(producer.fill(name, 2000).len(), 2000);
        topic
    });
    for topic in &topics {
        let stored = (0..9).flat_map(|index| cluster.identical_replicas(topic, index));
        assert_eq!(stored.map(|batch| batch.count).sum::<i32>(), 2000);
    }
}

#[test]
fn a_write_costs_each_follower_one_fetch_that_names_only_its_partition() {
    let cluster = prepare(&[ENDLESS_FETCHES]).launched();
    let topic = cluster.create_assigned("events", &[&[1, 2][..]; 50], &[]);
    let mut leader = cluster[1].client();
    let mut write = |index| leader.append(&topic, index, Batch::of(["value"]));
    // Each of these ends with a fetch that waits, once the follower knows all partitions.
    for index in 0..50 {
        write(index);
    }

    let fetches = Arc::new(Mutex::new(Vec::new()));
    let seen = fetches.clone();
    let _tap = cluster.network().tap(move |message| {
        let named = message.request::<FetchRequest>().map(|fetch| {
            let partitions = fetch.topics.iter().flat_map(|topic| &topic.partitions);
            Vec::from_iter(partitions.map(|it| (it.partition, it.fetch_offset)))
        });
        seen.lock().unwrap().extend(named);
        false
    });
    for index in [7, 30, 7] {
        write(index);
    }
    thread::sleep(A_WHILE);
    assert_eq!(*fetches.lock().unwrap(), [[(7, 2)], [(30, 2)], [(7, 3)]]);
}

#[test]
fn only_acks_all_and_consumers_wait_for_the_followers_and_the_wait_is_measured() {
    let (mut cluster, http) = (prepare(&[]), Port::reserve());
    cluster[1].set(&format!("corelog.http.listener={}", http.address()));
    let cluster = cluster.launched();
    let (topic, mut leader) = begun_topic(&cluster, &[]);
    let produce = |value| topic.produce([(0, Batch::of([value]))]);
    let metrics = corelog::web::Client::new(&http.address().to_string());
    let before = metrics.snapshot().unwrap();

    let held = hold_fetches(&cluster, 3);
    assert_eq!(error_of(&mut leader, &produce("one").with_acks(1)), None);
    let hasty = produce("late").with_timeout_ms(50);
    assert_eq!(error_of(&mut leader, &hasty), Some(RequestTimedOut));
    let pending = leader.send(&produce("all"));
    assert!(leader.is_silent_for(A_WHILE));
    assert_eq!(values(&cluster[1].client().read_all(&topic, 0)), ["first"]);

    drop(held);
    let answer = leader.receive(pending).responses.remove(0);
    assert_eq!(answer.partition_responses[0].base_offset, 3);
    let stored = cluster.identical_replicas(&topic, 0);
    assert_eq!(values(&stored), ["first", "one", "late", "all"]);
    let series = metrics.interval_since(&before).unwrap().merged().series;
    let stage = series
        .iter()
        .find(|it| it.metric.measure() == "replication");
    assert!(stage.unwrap().summary().max >= 40_000.0);
}

#[test]
fn below_min_insync_replicas_nothing_is_committed_until_the_follower_is_back() {
    let cluster = prepare(&["replica.lag.time.max.ms=2000"]).launched();
    // More than all replicas are never needed.
    let topic = cluster.create_assigned("events", &[&[1, 2, 3]], &["min.insync.replicas=5"]);
    let mut leader = cluster[1].client();
    let produce = |value| topic.produce([(0, Batch::of([value]))]);
    assert_eq!(error_of(&mut leader, &produce("first")), None);

    let held = hold_fetches(&cluster, 3);
    let error = error_of(&mut leader, &produce("appended"));
    assert_eq!(error, Some(NotEnoughReplicasAfterAppend));
    cluster.wait_for_in_sync(&topic, 0, &[1, 2]);
    let error = error_of(&mut leader, &produce("refused"));
    assert_eq!(error, Some(NotEnoughReplicas));
    assert_eq!(error_of(&mut leader, &produce("one").with_acks(1)), None);
    assert_eq!(leader.end_offset(&topic, 0), 1);
    let error = cluster[3].client().fetch(&topic, 0, 0).error_code;
    assert_eq!(error, NotLeaderOrFollower.code());

    drop(held);
    wait_until("all is committed", || leader.end_offset(&topic, 0) == 3);
    let stored = cluster.identical_replicas(&topic, 0);
    assert_eq!(values(&stored), ["first", "appended", "one"]);
}

#[test]
fn a_broker_that_does_not_lead_names_the_one_that_does() {
    let cluster = prepare(&[]).launched();
    let topic = cluster.create_assigned("events", &[&[1, 2]], &[]);
    let mut waiting = cluster[1].client();
    let mut fetch = topic.fetch([(0, 0)]).with_min_bytes(1);
    let epoch = cluster.state(&topic, 0).leader_epoch;
    fetch.topics[0].partitions[0].current_leader_epoch = epoch;
    let pending = waiting.send(&fetch.clone().with_max_wait_ms(i32::MAX));
    cluster.elect(&topic, 0, 2);
    let leader = (BrokerId(2), cluster.state(&topic, 0).leader_epoch);
    let port = i32::from(cluster[2].address().port());
    let woken = waiting.receive(pending).responses.remove(0);
    assert_eq!(woken.partitions[0].error_code, FencedLeaderEpoch.code());

    for (broker, error) in [(1, FencedLeaderEpoch), (3, NotLeaderOrFollower)] {
        let mut client = cluster[broker].client();
        let answer = client.call(&topic.produce([(0, Batch::of(["value"]))]));
        let refused = &answer.responses[0].partition_responses[0];
        let (hint, endpoint) = (&refused.current_leader, &answer.node_endpoints[0]);
        assert_eq!(refused.error_code, NotLeaderOrFollower.code());
        assert_eq!((hint.leader_id, hint.leader_epoch), leader);
        assert_eq!((endpoint.node_id, endpoint.port), (leader.0, port));

        let answer = client.call(&fetch);
        let refused = &answer.responses[0].partitions[0];
        let (hint, endpoint) = (&refused.current_leader, &answer.node_endpoints[0]);
        assert_eq!(refused.error_code, error.code());
        assert_eq!((hint.leader_id, hint.leader_epoch), leader);
        assert_eq!((endpoint.node_id, endpoint.port), (leader.0, port));
    }
}

#[test]
fn a_new_producers_second_batch_does_not_overtake_a_first_that_came_too_early() {
    let cluster = prepare(&[]).launched();
    let mut client = cluster[2].client();
    client.pin(ApiKey::Produce, 12);
    let producer = client.new_producer();
    let mut send = |topic: &Topic, partition, sequence| {
        let batch = Batch::of(["value"]).from_producer(producer, 0, sequence);
        error_of(&mut client, &topic.produce([(partition, batch)]))
    };
    let mut missing = Topic::unknown();
    missing.name = text("events");
    assert_eq!(send(&missing, 0, 0), Some(UnknownTopicOrPartition));
    let topic = cluster.create_assigned("events", &[&[2, 1], &[1, 2], &[1, 3]], &[]);

    // Broker 2 lacked the topic for partition 0, follows 1, and has no replica of 2.
    for partition in 0..3 {
        if partition > 0 {
            assert_eq!(send(&topic, partition, 0), Some(NotLeaderOrFollower));
            cluster.reassign(&topic, partition, &[2, 1]);
            cluster.wait_for_in_sync(&topic, partition, &[1, 2]);
            cluster.elect(&topic, partition, 2);
        }
        assert_eq!(send(&topic, partition, 1), Some(NotLeaderOrFollower));
        assert_eq!(send(&topic, partition, 0), None);
        assert_eq!(send(&topic, partition, 1), None);
    }
}

#[test]
fn a_batch_behind_one_that_came_too_early_is_not_called_out_of_order() {
    let cluster = prepare(&[]).launched();
    let topic = cluster.create_assigned("events", &[&[1, 2]], &[]);
    let producer = cluster[1].client().new_producer();
    let send = |broker, sequence| {
        let batch = Batch::of(["value"]).from_producer(producer, 0, sequence);
        error_of(&mut cluster[broker].client(), &topic.produce([(0, batch)]))
    };
    assert_eq!(send(1, 0), None);
    assert_eq!(send(1, 2), Some(OutOfOrderSequenceNumber));
    assert_eq!(send(2, 1), Some(NotLeaderOrFollower));
    cluster.reassign(&topic, 0, &[2, 1]);
    cluster.wait_for_in_sync(&topic, 0, &[1, 2]);
    cluster.elect(&topic, 0, 2);
    assert_eq!(send(2, 2), Some(NotLeaderOrFollower));
    assert_eq!([send(2, 1), send(2, 2)], [None, None]);
}

#[test]
fn a_client_that_claims_to_be_a_follower_commits_nothing() {
    let cluster = prepare(&[]).launched();
    let topic = cluster.create_assigned("events", &[&[1, 2]], &[]);
    let mut client = cluster[1].client();
    client.append(&topic, 0, Batch::of(["first"]));
    let _held = hold_fetches(&cluster, 2);
    client.call(&topic.produce([(0, Batch::of(["second"]))]).with_acks(1));

    let mut fetch = topic.fetch([(0, 2)]);
    fetch.topics[0].partitions[0].current_leader_epoch = cluster.state(&topic, 0).leader_epoch;
    for (id, broker_epoch) in [(2, -1), (2, i64::MAX), (1, -1), (9, 0)] {
        let state = ReplicaState::default().with_replica_id(BrokerId(id));
        let fetch = (fetch.clone()).with_replica_state(state.with_replica_epoch(broker_epoch));
        let error = only_partition(&mut client, &fetch).error_code;
        assert_eq!(error, NotLeaderOrFollower.code());
    }
    assert_eq!(client.end_offset(&topic, 0), 1);
}

#[test]
fn a_consumer_reads_from_the_replica_in_its_rack_without_delay() {
    let selector =
        "replica.selector.class=org.apache.kafka.common.replica.RackAwareReplicaSelector";
    let mut cluster = prepare(&[selector, ENDLESS_FETCHES]);
    for id in 1..=3 {
        cluster[id].set(&format!("broker.rack=rack-{id}"));
    }
    let cluster = cluster.launched();
    let (topic, mut leader) = begun_topic(&cluster, &[]);
    for (rack, replica, count) in [("rack-3", 3, 0), ("rack-1", -1, 1), ("elsewhere", -1, 1)] {
        let fetch = topic.fetch([(0, 0)]).with_rack_id(text(rack));
        let answer = only_partition(&mut leader, &fetch);
        assert_eq!(answer.preferred_read_replica.0, replica);
        assert_eq!(batches(&answer).len(), count);
    }

    let mut follower = cluster[3].client();
    let fetch = topic.fetch([(0, 1)]).with_min_bytes(1);
    let pending = follower.send(&fetch.with_max_wait_ms(TIMEOUT_MS));
    leader.append(&topic, 0, Batch::of(["second"]));
    let answer = follower.receive(pending).responses.remove(0);
    assert_eq!(values(&batches(&answer.partitions[0])), ["second"]);
    // Only the leader can tell that an offset is out of range.
    let error = follower.fetch(&topic, 0, 9).error_code;
    assert_eq!(error, NotLeaderOrFollower.code());

    let consumer = subscribe(&cluster, "group", "events", &["client.rack=rack-3"]);
    assert_eq!(consume(&consumer, 2)[1].value, "second");
}

#[test]
fn records_are_deleted_on_every_live_replica_and_a_new_one_starts_inside_a_batch() {
    let mut cluster = prepare(&[ENDLESS_FETCHES]).launched();
    let topic = cluster.create_assigned("events", &[&[1, 2]], &[]);
    let mut leader = cluster[1].client();
    leader.append(&topic, 0, Batch::of(["a", "b"]));
    leader.append(&topic, 0, Batch::of(["c", "d", "e"]));

    let (held, delete) = (hold_fetches(&cluster, 2), topic.delete_records([(0, 3)]));
    let answer = leader.call(&delete.clone().with_timeout_ms(200));
    assert_eq!(
        answer.topics[0].partitions[0].error_code,
        RequestTimedOut.code()
    );
    drop(held);
    assert_eq!(
        leader.call(&delete).topics[0].partitions[0].low_watermark,
        3
    );
    cluster.kill(2);
    cluster.launch(&[2]);

    cluster.reassign(&topic, 0, &[1, 2, 3]);
    for broker in [2, 3] {
        cluster.wait_for_in_sync(&topic, 0, &[1, 2, 3]);
        cluster.elect(&topic, 0, broker);
        let mut leader = cluster.leader_client(&topic, 0);
        assert_eq!(leader.list_offset(&topic, 0, EARLIEST).offset, 3);
        wait_until("the end is known", || leader.end_offset(&topic, 0) == 5);
        assert_eq!(values(&leader.read_all(&topic, 0)), ["c", "d", "e"]);
    }
}

#[test]
fn an_emptied_follower_whose_epoch_the_leader_never_saw_starts_anew() {
    let mut cluster = Cluster::prepare(&Role::APART, &PATIENT).launched();
    let unclean = ["unclean.leader.election.enable=true"];
    let topic = cluster.create_assigned("events", &[&[1, 2]], &unclean);
    cluster.stop(2);
    let kept = Batch::of(["a", "b", "c"]);
    cluster[1].client().append(&topic, 0, kept);
    cluster.stop(1);
    cluster.launch(&[2]);
    let mut leader = cluster.leader_client(&topic, 0);
    leader.append(&topic, 0, Batch::of(["lost"]));
    leader.call(&topic.delete_records([(0, 1)]));
    cluster.stop(2);
    cluster.launch(&[1]);
    assert_eq!(cluster.leader(&topic, 0), 1);

    cluster.launch(&[2]);
    let stored = cluster.identical_replicas(&topic, 0);
    assert_eq!(values(&stored), ["a", "b", "c"]);
}

fn stored_size(cluster: &Cluster, broker: NodeId, topic: &Topic) -> Option<usize> {
    let request = DescribeLogDirsRequest::default().with_topics(None);
    let topics = cluster[broker]
        .client()
        .call(&request)
        .results
        .remove(0)
        .topics;
    let found = topics.iter().find(|it| it.name == topic.name)?;
    Some(found.partitions[0].partition_size as usize)
}

#[test]
fn either_throttle_slows_a_new_replica_until_it_is_lifted_and_never_one_in_sync() {
    const RATE: usize = 10_000;
    let cluster = prepare(&[]).launched();
    for (side, broker) in [("leader", 1), ("follower", 3)] {
        let replicas = format!("{side}.replication.throttled.replicas=*");
        let topic = cluster.create_assigned(side, &[&[1, 2]], &[&replicas]);
        let resource = Resource::new(configs::BROKER, &broker.to_string());
        let (mut throttled, key) = (
            cluster[broker].client(),
            format!("{side}.replication.throttled.rate"),
        );
        let mut leader = cluster[1].client();
        throttled.set_config(&resource, &format!("{key}={RATE}"));
        // Two minutes' worth.
        let produce = topic.produce([(0, Batch::noise(RATE / 2))]);
        for pending in Vec::from_iter((0..240).map(|_| leader.send(&produce))) {
            let answer = leader.receive(pending).responses.remove(0);
            assert_eq!(answer.partition_responses[0].error_code, 0);
        }

        let began = Instant::now();
        cluster.reassign(&topic, 0, &[1, 2, 3]);
        let copied = eventually("copying is under way", || {
            stored_size(&cluster, 3, &topic).filter(|&size| size >= 2 * RATE)
        });
        // One second is saved up, and one more may be owed.
        assert!(copied <= RATE * (began.elapsed().as_secs() as usize + 3));
        throttled.edit_config(&resource, configs::DELETE, &[&key]);
        cluster.wait_for_in_sync(&topic, 0, &[1, 2, 3]);
    }
}

const EAGER_CLEANER: &str = "log.cleaner.backoff.ms=20";

const COMPACTED: [&str; 4] = [
    "cleanup.policy=compact",
    "delete.retention.ms=1",
    "segment.ms=1",
    "min.cleanable.dirty.ratio=0",
];

fn tombstone() -> Batch {
    let mut tombstone = Record::new("").keyed("key");
    tombstone.value = None;
    Batch::new([tombstone])
}

/// A cluster whose broker 3 has a key's value, and was down when the key was deleted.
fn with_missed_tombstone() -> (Cluster, Topic) {
    let mut cluster = prepare(&[EAGER_CLEANER]).launched();
    let (topic, mut leader) = begun_topic(&cluster, &COMPACTED);
    cluster.stop(3);
    leader.append(&topic, 0, tombstone());
    (cluster, topic)
}

/// Makes work for the cleaners, and then gives all the records that a replica has left.
fn stir_and_read(cluster: &Cluster, topic: &Topic, broker: NodeId) -> Vec<Record> {
    let filler = Record::new("filler").keyed("other").at(now());
    let last = cluster[1].client().append(topic, 0, Batch::new([filler]));
    let (mut client, mut records, mut next) = (cluster[broker].client(), Vec::new(), 0);
    wait_until("the replica has the filler", || {
        for batch in batches(&client.fetch(topic, 0, next)) {
            next = batch.next_offset();
            records.extend(batch.records);
        }
        next > last
    });
    records
}

fn is_of_key(record: &Record) -> bool {
    record.key.as_deref() == Some(b"key")
}

fn wait_until_key_is_gone(cluster: &Cluster, topic: &Topic, broker: NodeId) {
    wait_until("the key is gone", || {
        !stir_and_read(cluster, topic, broker).iter().any(is_of_key)
    });
}

#[test]
fn a_tombstone_is_kept_on_all_replicas_until_the_one_that_is_away_has_it() {
    let (mut cluster, topic) = with_missed_tombstone();
    for broker in [1, 2] {
        // Two passes that remove fillers would remove the tombstone too.
        let (mut passes, mut count) = (0, 0);
        wait_until("the log is cleaned three times", || {
            let records = stir_and_read(&cluster, &topic, broker);
            assert!(records.iter().any(|it| is_of_key(it) && it.value.is_none()));
            passes += usize::from(records.len() <= std::mem::replace(&mut count, records.len()));
            passes == 3
        });
    }
    cluster.launch(&[3]);
    cluster.wait_for_in_sync(&topic, 0, &[1, 2, 3]);
    for broker in 1..=3 {
        wait_until_key_is_gone(&cluster, &topic, broker);
    }
}

#[test]
fn a_replica_that_was_taken_away_and_given_back_unawares_revives_no_key() {
    let (mut cluster, topic) = with_missed_tombstone();
    cluster.reassign(&topic, 0, &[1, 2]);
    wait_until_key_is_gone(&cluster, &topic, 1);
    cluster.reassign(&topic, 0, &[1, 2, 3]);
    cluster.launch(&[3]);
    cluster.wait_for_in_sync(&topic, 0, &[1, 2, 3]);
    assert!(!stir_and_read(&cluster, &topic, 3).iter().any(is_of_key));
}

#[test]
fn a_replica_that_a_repair_took_a_tombstone_from_revives_no_key() {
    let mut cluster = prepare(&[EAGER_CLEANER]);
    cluster[3].set("log.cleaner.enable=false");
    let mut cluster = cluster.launched();
    let (topic, mut leader) = begun_topic(&cluster, &COMPACTED);
    let beside = Record::new("beside the tombstone").keyed("other");
    leader.append(
        &topic,
        0,
        Batch::new([tombstone().records.remove(0), beside]),
    );
    wait_until_key_is_gone(&cluster, &topic, 1);

    cluster.stop(3);
    let folder = cluster[3].data().join("events-0");
    let has_tombstone =
        |path: &PathBuf| fs::read(path).unwrap().windows(6).any(|it| it == b"beside");
    let segment = files_named(&folder, ".log").into_iter().find(has_tombstone);
    flip_text(&segment.unwrap(), "beside");
    let repair = cluster[3].log_tool("repair --execute --replicated", &cluster[3].data());
    assert!(repair.succeeded, "{}", repair.complaints);
    cluster.launch(&[3]);
    cluster.wait_for_in_sync(&topic, 0, &[1, 2, 3]);
    assert!(!stir_and_read(&cluster, &topic, 3).iter().any(is_of_key));
}

/// Broker 1 stops while broker 3's next fetch from it is `held`, and broker 2 supplies the rest.
#[track_caller]
fn assert_refill_from_another_leader_revives_no_key(
    mut cluster: Cluster,
    topic: &Topic,
    held: &Trap,
) {
    held.wait_for_catch();
    cluster.stop(1);
    cluster.wait_for_in_sync(topic, 0, &[2, 3]);
    let first = eventually("broker 3 serves records", || {
        let fetched = batches(&cluster[3].client().fetch(topic, 0, 0));
        fetched.into_iter().next()
    });
    assert!(!first.records.iter().any(is_of_key));
}

#[test]
fn a_replica_whose_leader_changes_while_it_is_filled_revives_no_key() {
    let mut cluster = prepare(&[EAGER_CLEANER]);
    cluster[1].set("log.cleaner.enable=false");
    cluster[3].set("replica.fetch.max.bytes=1");
    let cluster = cluster.launched();
    let topic = cluster.create_assigned("events", &[&[1, 2]], &COMPACTED);
    for batch in [Batch::new([Record::new("first").keyed("key")]), tombstone()] {
        cluster[1].client().append(&topic, 0, batch);
    }
    wait_until_key_is_gone(&cluster, &topic, 2);

    // Broker 3 gets the value from broker 1, and the rest from broker 2, which has no tombstone.
    let held = cluster.network().hold(|message| {
        let topics = message.request::<FetchRequest>().map(|it| it.topics);
        let mut asked = topics.iter().flatten().flat_map(|it| &it.partitions);
        message.is_request_from(3)
            && message.call.callee == 1
            && asked.any(|it| it.fetch_offset > 0)
    });
    cluster.reassign(&topic, 0, &[1, 2, 3]);
    assert_refill_from_another_leader_revives_no_key(cluster, &topic, &held);
}

#[test]
fn a_replica_that_an_unclean_election_empties_revives_no_key_when_its_leader_changes() {
    let settings = [&PATIENT[..], &[EAGER_CLEANER]].concat();
    let mut cluster = Cluster::prepare_with_network(&Role::APART, &settings);
    cluster[1].set("log.cleaner.enable=false");
    cluster[3].set("replica.fetch.max.bytes=1");
    let mut cluster = cluster.launched();
    let settings = [&COMPACTED[..], &["unclean.leader.election.enable=true"]].concat();
    let topic = cluster.create_assigned("events", &[&[1, 2, 3]], &settings);
    for batch in [Batch::new([Record::new("first").keyed("key")]), tombstone()] {
        cluster[1].client().append(&topic, 0, batch);
    }
    wait_until_key_is_gone(&cluster, &topic, 2);

    // Broker 3 compacts records that the others never get.
    (1..=2).for_each(|broker| cluster.stop(broker));
    let mut alone = cluster.leader_client(&topic, 0);
    let lost = || Batch::new([Record::new("lost").keyed("lost").at(now())]);
    let first_lost = alone.append(&topic, 0, lost());
    wait_until("they are compacted", || {
        alone.append(&topic, 0, lost());
        let first = batches(&alone.fetch(&topic, 0, first_lost)).remove(0);
        first.base_offset > first_lost || first.records.is_empty()
    });
    cluster.stop(3);
    cluster.launch(&[1]);
    assert_eq!(cluster.leader(&topic, 0), 1);
    cluster.launch(&[2]);
    cluster.wait_for_in_sync(&topic, 0, &[1, 2]);

    // It gets the value from broker 1, and the rest from broker 2, which has no tombstone.
    let held = cluster.network().hold(|message| {
        let topics = message.request::<FetchRequest>().map(|it| it.topics);
        let mut asked = topics.iter().flatten().flat_map(|it| &it.partitions);
        message.is_request_from(3)
            && message.call.callee == 1
            && asked.any(|it| it.fetch_offset == 1)
    });
    cluster.launch(&[3]);
    assert_refill_from_another_leader_revives_no_key(cluster, &topic, &held);
}

#[test]
fn followers_go_on_while_producers_and_consumers_have_spent_their_memory() {
    const PARTITIONS: i32 = 700;
    let cluster = prepare(&["corelog.memory.bytes=67108864", "corelog.shards=1"]).launched();
    let topic = cluster.create_assigned("events", &[&[1, 2][..]; PARTITIONS as usize], &[]);
    let mut leader = cluster[1].client();
    for _ in 0..20 {
        leader.append(&topic, 0, Batch::noise(900_000));
    }
    let mut fetch = topic.fetch([(0, 0)]);
    fetch.topics[0].partitions[0].partition_max_bytes = i32::MAX;
    let mut deaf = Vec::from_iter((0..10).map(|_| cluster[1].client()));
    for client in &mut deaf {
        client.send(&fetch);
    }

    // The follower's reports are then too large to be read with the requests' memory spent.
    let batch = |index| Batch::noise(if index == 0 { 900_000 } else { 10 });
    let wide = topic.produce((0..PARTITIONS).map(|index| (index, batch(index))));
    let held = hold_fetches(&cluster, 2);
    thread::scope(|scope| {
        for _ in 0..12 {
            scope.spawn(|| assert_eq!(error_of(&mut cluster[1].client(), &wide), None));
        }
        held.wait_for_catch();
        thread::sleep(A_WHILE);
        drop(held);
    });
    assert_eq!(leader.end_offset(&topic, 1), 12);
}

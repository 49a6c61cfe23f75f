//! Byte-rate quotas on a running broker.

use std::time::{Duration, Instant};

use kafka_protocol::messages::{ApiKey, BrokerId};

use crate::fixture::client::api_versions;
use crate::fixture::quotas::{FETCH_RATE, PRODUCE_RATE, Part};
use crate::fixture::requests::{Session, batches};
use crate::fixture::{Batch, Broker, Client, Topic};

const EACH_CLIENT_ID: &[Part] = &[("client-id", None)];

/// Windows that outlast a test, however slowly it runs, and a burst of 10,000 at a rate of 10.
const SLOW: &[&str] = &["quota.window.num=2", "quota.window.size.seconds=1000"];

fn limited(settings: &[&str], entity: &[Part], key: &str, rate: f64) -> (Broker, Topic) {
    let broker = Broker::start(settings);
    let topic = broker.client().create_topic("events", 1, &[]);
    broker.client().set_quota(entity, key, Some(rate));
    (broker, topic)
}

fn named(broker: &Broker, id: &str) -> Client {
    let mut client = broker.client();
    client.set_client_id(id);
    client
}

fn is_throttled(client: &mut Client, topic: &Topic, size: usize) -> bool {
    client
        .call(&topic.produce([(0, Batch::noise(size))]))
        .throttle_time_ms
        > 0
}

#[test]
fn a_quota_is_shared_by_connections_on_every_shard_and_survives_a_restart() {
    let (mut broker, topic) = limited(SLOW, EACH_CLIENT_ID, PRODUCE_RATE, 10.0);
    broker.set("corelog.shards=4");
    broker.crash_and_restart();
    let throttled = [(); 4].map(|()| is_throttled(&mut named(&broker, "a"), &topic, 3000));
    assert_eq!(throttled, [false, false, false, true]);
    assert!(!is_throttled(&mut named(&broker, "b"), &topic, 3000));
}

#[test]
fn a_users_quota_is_not_escaped_by_changing_the_client_id() {
    let (broker, topic) = limited(SLOW, &[("user", Some("ANONYMOUS"))], PRODUCE_RATE, 10.0);
    assert!(!is_throttled(&mut named(&broker, "a"), &topic, 7000));
    assert!(is_throttled(&mut named(&broker, "b"), &topic, 7000));
}

#[test]
fn an_open_connection_follows_changes_of_its_quota_and_of_its_client_id() {
    let (broker, topic) = limited(SLOW, &[("client-id", Some("a"))], PRODUCE_RATE, 10.0);
    let mut client = named(&broker, "b");
    assert!(!is_throttled(&mut client, &topic, 50_000));
    client.set_client_id("a");
    assert!(!is_throttled(&mut client, &topic, 7000));
    broker
        .client()
        .set_quota(&[("client-id", Some("a"))], PRODUCE_RATE, Some(1e6));
    assert!(!is_throttled(&mut client, &topic, 50_000));
    broker
        .client()
        .set_quota(&[("client-id", Some("a"))], PRODUCE_RATE, Some(10.0));
    assert!(is_throttled(&mut client, &topic, 1));
}

#[test]
fn a_client_that_does_not_pause_is_muted_even_if_it_is_old_or_wants_no_answer() {
    let (broker, topic) = limited(&[], EACH_CLIENT_ID, PRODUCE_RATE, 1000.0);
    for (version, acks) in [(3, -1), (13, -1), (13, 0)] {
        let mut client = named(&broker, &format!("{version} {acks}"));
        client.pin(ApiKey::Produce, version);
        let began = Instant::now();
        let produce = client.send(&topic.produce([(0, Batch::noise(10_400))]).with_acks(acks));
        let next = client.send(&api_versions());
        if acks != 0 {
            assert!(client.receive(produce).throttle_time_ms >= 400);
        }
        client.receive(next);
        assert!(began.elapsed() >= Duration::from_millis(400));
    }
    assert_eq!(broker.client().end_offset(&topic, 0), 3);
}

#[test]
fn a_throttled_session_gets_no_records_for_a_time_and_then_misses_none() {
    let (broker, topic) = limited(
        &["quota.window.num=2"],
        EACH_CLIENT_ID,
        FETCH_RATE,
        10_000.0,
    );
    let mut client = broker.client();
    for _ in 0..3 {
        client.append(&topic, 0, Batch::noise(9000));
    }
    let began = Instant::now();
    let mut answer = client.call(&topic.fetch([(0, 0)]).with_session_epoch(0));
    let (mut session, mut offsets) = (Session::from(&answer), Vec::new());
    loop {
        let partitions = answer.responses.iter().flat_map(|it| &it.partitions);
        let fetched = Vec::from_iter(partitions.flat_map(batches));
        assert_eq!(fetched.len(), usize::from(answer.throttle_time_ms == 0));
        offsets.extend(fetched.iter().map(Batch::next_offset));
        answer = client.call(&match fetched.last().map(Batch::next_offset) {
            Some(3) => break,
            Some(next) => session.next(topic.fetch([(0, next)])),
            None => session.unchanged(),
        });
    }
    assert_eq!(offsets, [1, 2, 3]);
    assert!(began.elapsed() >= Duration::from_millis(1600));
}

#[test]
fn a_replicas_fetch_is_not_throttled() {
    let (broker, topic) = limited(SLOW, EACH_CLIENT_ID, FETCH_RATE, 10.0);
    broker.client().append(&topic, 0, Batch::noise(50_000));
    let pause_of = |replica| {
        let mut client = broker.client();
        client.pin(ApiKey::Fetch, 12);
        client
            .call(&topic.fetch([(0, 0)]).with_replica_id(BrokerId(replica)))
            .throttle_time_ms
    };
    assert!(pause_of(-1) > 0);
    assert_eq!(pause_of(7), 0);
    assert!(pause_of(-1) > 0);
}

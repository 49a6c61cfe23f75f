//! What `/metrics` says of one broker's traffic, memory, disk and groups.

use std::fs;

use crate::fixture::acls::{AUTHORIZER, Kind, Operation, allow};
use crate::fixture::browser::Browser;
use crate::fixture::monitor::monitor;
use crate::fixture::sasl::SCRAM_256;
use crate::fixture::{Batch, Broker, wait_until};

const EVENTS: &str = "topic=\"events\"";

fn monitored() -> (Broker, Browser) {
    let mut broker = Broker::prepare(&["offsets.topic.num.partitions=2"]);
    let monitor = monitor(&mut broker);
    broker.launch();
    (broker, monitor)
}

#[test]
fn bytes_and_records_are_counted_in_and_out_of_the_cache_and_from_the_disk() {
    let (mut broker, monitor) = monitored();
    let mut client = broker.client();
    let topic = client.create_topic("events", 2, &[]);
    let batch = Batch::of(["one", "two", "three"]);
    let size = batch.encode().len() as f64;
    for partition in [0, 0, 0, 1] {
        client.append(&topic, partition, batch.encode());
    }
    let samples = monitor.scrape();
    assert_eq!(samples.total("produced_bytes_total"), 4.0 * size);
    assert_eq!(samples.total("produced_records_total"), 12.0);
    assert_eq!(samples.sum("topic_bytes", &[EVENTS]), Some(4.0 * size));

    let fetched = || {
        let samples = monitor.scrape();
        ["fetched_bytes_total", "fetched_records_total"].map(|name| samples.total(name))
    };
    client.fetch(&topic, 0, 3);
    assert_eq!(fetched(), [2.0 * size, 6.0]);
    client.call(&topic.fetch([(0, 0)]).with_max_bytes(1));
    assert_eq!(fetched(), [3.0 * size, 9.0]);

    broker.restart();
    let mut client = broker.client();
    let missed = || monitor.scrape().total("cache_miss_bytes_total");
    client.fetch(&topic, 0, 0);
    assert_eq!((fetched(), missed()), ([3.0 * size, 9.0], 3.0 * size));
    wait_until("a new batch is read while the cache has it", || {
        let before = missed();
        let offset = client.append(&topic, 1, batch.encode());
        client.fetch(&topic, 1, offset);
        missed() == before
    });
}

#[test]
fn each_shard_shows_its_load_partitions_and_memory_and_the_node_its_disk() {
    let (broker, monitor) = monitored();
    let mut client = broker.client();
    let topic = client.create_topic("events", 6, &[]);
    for partition in 0..6 {
        client.append(&topic, partition, Batch::of(["value"]));
    }
    let samples = monitor.scrape();
    for shard in ["shard=\"0\"", "shard=\"1\""] {
        let of_shard = |name| samples.sum(name, &[shard]).unwrap();
        assert_eq!(["replicas", "led_partitions"].map(of_shard), [3.0, 3.0]);
        assert!(of_shard("busy_seconds_total") > 0.0);
        assert!(of_shard("memory_used_bytes") < of_shard("memory_limit_bytes"));
    }
    let free = samples.total("disk_free_bytes");
    assert!(0.0 < free && free < samples.total("disk_total_bytes"));
    let stage = ["api=\"Produce\"", "stage=\"disk\""];
    assert_eq!(samples.sum("request_seconds_count", &stage), Some(6.0));
}

#[test]
fn connections_are_counted_until_they_end() {
    let (broker, monitor) = monitored();
    let mut clients = Vec::from_iter((0..20).map(|_| broker.client()));
    assert!(clients.iter_mut().all(|client| client.is_usable()));
    assert!(monitor.scrape().total("connections") >= 20.0);
    drop(clients);
    // A scrape has connections of its own.
    wait_until("they have ended", || {
        monitor.scrape().total("connections") < 5.0
    });
}

#[test]
fn lag_follows_the_log_and_the_commits_and_goes_with_its_group() {
    let (broker, monitor) = monitored();
    let mut client = broker.client();
    let topic = client.create_topic("events", 2, &[]);
    let group = client.find_group("readers");
    let lag = || {
        let samples = monitor.scrape();
        assert_eq!(samples.total("consumer_lag_complete"), 1.0);
        samples.sum("consumer_lag_records", &["group=\"readers\"", EVENTS])
    };
    client.call(&group.commit(&topic, &[(0, 0), (1, 0)]));
    assert_eq!(lag(), Some(0.0));
    for partition in 0..2 {
        client.append(&topic, partition, Batch::of(["one", "two", "three"]));
    }
    assert_eq!(lag(), Some(6.0));
    client.call(&group.commit(&topic, &[(1, 2)]));
    assert_eq!(lag(), Some(4.0));

    let member = client.settle(&group, &group.join(&[&topic]));
    assert_eq!(monitor.scrape().total("consumer_group_members"), 1.0);
    client.leave(&group, &member);
    client.call(&group.delete());
    assert_eq!(lag(), None);
}

#[test]
fn a_secured_broker_shows_a_scraper_only_what_its_acls_allow() {
    let mut broker = Broker::prepare(&[
        AUTHORIZER,
        "super.users=User:ANONYMOUS",
        "offsets.topic.num.partitions=2",
        &format!("sasl.enabled.mechanisms={SCRAM_256}"),
        &format!("corelog.scram.users={SCRAM_256}=[name=prometheus,password=hunter2]"),
    ]);
    broker.add_listener("SASL_PLAINTEXT");
    let monitor = monitor(&mut broker);
    broker.launch();
    let mut client = broker.client();
    let topic = client.create_topic("events", 1, &[]);
    for id in ["shown", "secret"] {
        let group = client.find_group(id);
        client.call(&group.commit(&topic, &[(0, 0)]));
    }

    let scraper = monitor.with_basic("prometheus", "hunter2");
    assert_eq!(monitor.get("/readyz").status, 200);
    assert_eq!(monitor.get("/metrics").status, 401);
    assert_eq!(scraper.get("/metrics").status, 403);

    client.grant(&[
        allow(Operation::Describe, Kind::Cluster, ""),
        allow(Operation::Describe, Kind::Topic, "events"),
        allow(Operation::Describe, Kind::Group, "shown"),
    ]);
    let lag = scraper.scrape().sum("consumer_lag_records", &["\"shown\""]);
    assert_eq!(lag, Some(0.0));
    assert!(!scraper.read("/metrics").contains("secret"));
}

#[test]
fn a_segment_counts_as_damaged_once_a_read_has_found_it_so() {
    let (mut broker, monitor) = monitored();
    let topic = broker.client().create_topic("events", 1, &[]);
    broker.client().append(&topic, 0, Batch::of(["value"]));
    assert_eq!(monitor.scrape().total("damaged_segments"), 0.0);
    broker.stop();
    let segment = broker.data().join("events-0/00000000000000000000.log");
    let mut bytes = fs::read(&segment).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(segment, bytes).unwrap();

    broker.launch();
    assert_ne!(broker.client().fetch(&topic, 0, 0).error_code, 0);
    assert_eq!(monitor.scrape().total("damaged_segments"), 1.0);
}

//! Log dirs that stop the start: what the operator is told, and that no record is lost by it.

use std::fs;
use std::path::Path;

use crate::fixture::batch::values;
use crate::fixture::topics::metadata_of;
use crate::fixture::{Batch, Broker, Topic};

const PARTITIONS: i32 = 4;

fn set_log_dirs(broker: &mut Broker, names: &[&str]) {
    let paths = names
        .iter()
        .map(|it| broker.scratch(it).display().to_string());
    broker.set(&format!("log.dirs={}", paths.collect::<Vec<_>>().join(",")));
}

/// A stopped broker whose log dirs `a` and `b` hold a record in each partition of a topic.
fn stopped_with_records() -> (Broker, Topic) {
    let mut broker = Broker::prepare(&[]);
    set_log_dirs(&mut broker, &["a", "b"]);
    broker.launch();
    let mut client = broker.client();
    let topic = client.create_topic("events", PARTITIONS, &[]);
    for partition in 0..PARTITIONS {
        client.append(&topic, partition, Batch::of(["kept"]));
    }
    broker.stop();
    (broker, topic)
}

fn assert_starts_with_records(broker: &mut Broker, topic: &Topic) {
    broker.launch();
    for partition in 0..PARTITIONS {
        assert_eq!(
            values(&broker.client().read_all(topic, partition)),
            ["kept"]
        );
    }
    broker.stop();
}

#[track_caller]
fn assert_refused(broker: &mut Broker, cause: &str, path: &Path) {
    let printed = broker.refusal();
    let names_both = |line: &str| line.contains(cause) && line.contains(path.to_str().unwrap());
    assert!(printed.lines().any(names_both), "{printed}");
}

#[test]
fn records_are_found_after_log_dirs_are_reordered_moved_and_added_to() {
    let (mut broker, topic) = stopped_with_records();
    fs::rename(broker.scratch("a"), broker.scratch("moved")).unwrap();
    set_log_dirs(&mut broker, &["new", "b", "moved"]);
    assert_starts_with_records(&mut broker, &topic);
}

#[test]
fn a_missing_folder_stops_the_start_until_it_is_back() {
    let (mut broker, topic) = stopped_with_records();
    for (lost, cause) in [
        ("b", "is missing or empty"),
        ("a", "the metadata"),
        ("a/corelog", "the metadata"),
        ("a/corelog/metadata", "the metadata"),
    ] {
        let (lost, elsewhere) = (broker.scratch(lost), broker.scratch("elsewhere"));
        fs::rename(&lost, &elsewhere).unwrap();
        assert_refused(&mut broker, cause, &lost);
        fs::rename(&elsewhere, &lost).unwrap();
        assert_starts_with_records(&mut broker, &topic);
    }
}

#[test]
fn damaged_metadata_stops_the_start_and_a_torn_tail_does_not() {
    let (mut broker, topic) = stopped_with_records();
    let log = broker.scratch("a/corelog/metadata/log");
    let intact = fs::read(&log).unwrap();
    let mut damaged = intact.clone();
    *damaged.last_mut().unwrap() ^= 1;
    fs::write(&log, damaged).unwrap();
    assert_refused(&mut broker, "is damaged", &log);

    fs::write(&log, [&intact[..], b"half a write"].concat()).unwrap();
    assert_starts_with_records(&mut broker, &topic);
}

#[test]
fn a_log_dir_keeps_its_cluster_id_and_node_id() {
    let mut broker = Broker::start(&["corelog.cluster.id=first"]);
    let cluster_id = broker.client().call(&metadata_of(&[])).cluster_id;
    assert_eq!(cluster_id.as_deref(), Some("first"));
    broker.stop();

    let data = broker.data();
    broker.set("corelog.cluster.id=second");
    assert_refused(&mut broker, "belongs to cluster \"first\"", &data);
    broker.set("corelog.cluster.id=first");
    broker.set("node.id=7");
    assert_refused(&mut broker, "Set node.id=0", &data);
}

#[test]
fn a_second_broker_on_one_log_dir_is_refused() {
    let running = Broker::start(&[]);
    let mut second = Broker::prepare(&[&format!("log.dirs={}", running.data().display())]);
    assert_refused(&mut second, "locked by another", &running.data());
    assert!(running.client().is_usable());
}

#[test]
fn a_log_dir_of_apache_kafka_is_left_untouched() {
    let mut broker = Broker::prepare(&[]);
    let data = broker.data();
    fs::create_dir(&data).unwrap();
    fs::write(data.join("meta.properties"), "version=1\n").unwrap();
    assert_refused(&mut broker, "belongs to Apache Kafka", &data);
    assert_eq!(fs::read_dir(data).unwrap().count(), 1);
}

#[test]
fn a_log_dir_that_cannot_be_made_is_refused() {
    let mut broker = Broker::prepare(&[]);
    fs::write(broker.scratch("file"), "").unwrap();
    set_log_dirs(&mut broker, &["file/data"]);
    let path = broker.scratch("file/data");
    assert_refused(&mut broker, "needs to read and write", &path);
}

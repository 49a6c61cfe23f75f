//! Sizing, creating, changing and deleting topics.

use serde_json::{Value, json};

use crate::fixture::{Broker, Cluster};
use crate::shell::{Shell, assert_refusal, assert_row, column};

fn config(shell: &Shell, topic: &str, name: &str) -> Value {
    let described = shell.json(&format!("topic describe {topic}"));
    let mut configs = described["configs"].as_array().unwrap().iter();
    configs.find(|it| it["name"] == name).unwrap()["value"].clone()
}

fn size_and_create_a_topic(shell: &Shell, brokers: usize) {
    let traffic = "topic plan --messages-per-day 200000 --message-size 1KB -c retention.ms=1d";
    assert_row(&shell.ok(traffic), "Suggested segment.bytes 100.0 MiB");
    assert!(shell.warnings(traffic).contains("longer than retention.ms"));

    let shape = format!("--partitions 3 --replication-factor {brokers} -c retention.bytes=1GiB");
    let plan = shell.json(&format!("topic plan {shape} -c segment.bytes=100MiB"));
    assert_eq!(plan["disk_per_broker"]["peak"], 3 * (1124_u64 << 20));

    let configs = "-c retention.ms=1d -c segment.bytes=100MiB -c segment.ms=12h";
    let warnings = shell.warnings(&format!("topic create orders {shape} {configs}"));
    assert!(warnings.contains("per partition and per replica"));
    let table = shell.ok("topic describe orders");
    assert_row(&table, "retention.ms 86400000 (1d) topic");
    assert_row(&table, "segment.bytes 104857600 (100.0 MiB) topic");
    assert_row(&table, "cleanup.policy delete default");
    assert_row(&shell.ok("topic list"), &format!("orders 3 {brokers} 0"));

    for (name, configs, warning) in [
        ("late", "retention.bytes=10MiB", "delays deletion"),
        ("mixed", "delete.retention.ms=1h", "is not retention.ms"),
        ("state", "cleanup.policy=compact", "is not compression"),
    ] {
        let warnings = shell.warnings(&format!("topic create {name} --config {configs}"));
        assert!(warnings.contains(warning), "{warnings}");
    }
    assert_refusal(shell.run("produce state", "no key\n"), "without a key");
    for refused in [
        "log.cleaner.dedupe.buffer.size=128MiB",
        "segment.bytes=1KiB",
    ] {
        shell.refuses(
            &format!("topic create wrong -c {refused}"),
            "INVALID_CONFIG",
        );
    }
    let names = column(&shell.json("topic list"), "name");
    assert_eq!(names, json!(["late", "mixed", "orders", "state"]));
}

#[test]
fn a_topic_is_sized_and_created_on_one_node() {
    size_and_create_a_topic(&Shell::of(&Broker::start(&[])), 1);
}

#[test]
fn a_topic_is_sized_and_created_on_three_nodes() {
    size_and_create_a_topic(&Shell::of(&Cluster::start(&[])), 3);
}

#[test]
fn a_plan_follows_the_brokers_defaults_or_needs_no_broker() {
    let broker = Broker::start(&["num.partitions=4", "log.segment.bytes=2097152"]);
    let plan = Shell::of(&broker).json("topic plan");
    assert_eq!(plan["replicas_per_broker"], 4);
    assert_eq!(plan["segment_bytes"], 2 << 20);

    let plan = Shell::at("nowhere").json("topic plan --brokers 3 -p 6 -r 2");
    assert_eq!(plan["replicas_per_broker"], 4);
}

#[test]
fn configs_and_partitions_are_altered() {
    let broker = Broker::start(&[]);
    let shell = Shell::of(&broker);
    shell.ok("topic create orders -c segment.ms=1h");
    shell.ok("topic alter orders -p 3 -c retention.ms=90m --delete-config segment.ms");
    assert_eq!(config(&shell, "orders", "retention.ms"), "5400000");
    assert_eq!(config(&shell, "orders", "segment.ms"), "604800000");

    shell.refuses("topic alter orders -p 2", "INVALID_PARTITIONS");
    shell.refuses("topic alter orders -p 9 -c retention.ms=soon", "a duration");
    shell.refuses(
        "topic alter orders -p 9 -c retension.ms=1",
        "INVALID_CONFIG",
    );
    shell.refuses("topic alter order -c retention.ms=1", "no topic \"order\"");
    assert_eq!(shell.json("topic list")[0]["partitions"], 3);
}

#[test]
fn a_dry_run_creates_nothing_and_a_second_creation_fails_unless_allowed() {
    let broker = Broker::start(&[]);
    let shell = Shell::of(&broker);
    assert!(shell.ok("topic create a --dry-run").starts_with("Would"));
    shell.refuses("topic describe a", "there is no topic \"a\"");
    shell.ok("topic create a");
    shell.refuses("topic create a", "TOPIC_ALREADY_EXISTS");
    let again = shell.json("topic create a --if-not-exists");
    assert_eq!(again["created"], false);
}

#[test]
fn a_deletion_says_what_went_and_one_wrong_name_stops_it() {
    let broker = Broker::start(&[]);
    let shell = Shell::of(&broker);
    shell.ok("topic create orders -p 2");
    shell.feed("produce orders", "a\nb\nc\n");
    broker.client().find_group("readers");

    shell.refuses("topic delete orders typo", "there is no topic \"typo\"");
    shell.refuses("topic delete orders __consumer_offsets", "own state");
    let said = shell.ok("topic delete orders");
    assert!(said.starts_with("Deleted the topic \"orders\" (2 partitions, 3 records, "));
    assert_eq!(shell.json("topic list"), json!([]));
    let names = column(&shell.json("topic list --internal"), "name");
    assert_eq!(names, json!(["__consumer_offsets"]));
}

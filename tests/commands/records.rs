//! Producing and consuming.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::fixture::batch::values;
use crate::fixture::transactions::{ABORT, COMMIT, Flow, Transactor};
use crate::fixture::{Batch, Broker, Cluster, Codec, Topic, wait_until};
use crate::shell::{Shell, assert_refusal, keyed_lines, sorted_numbers};

const READ: &str = "consume t --from-beginning --until-end";

fn with_topic(options: &str) -> (Broker, Shell) {
    let broker = Broker::start(&[]);
    let shell = Shell::of(&broker);
    shell.ok(format!("topic create t {options}").trim_end());
    (broker, shell)
}

/// Checks that each of `count` numbers is there once, and each partition's in order.
fn assert_once_and_in_order(shell: &Shell, count: usize) {
    let mut partitions = BTreeMap::<_, Vec<usize>>::new();
    let printed = shell.ok(&format!("{READ} --fields partition,value"));
    for (partition, value) in printed.lines().map(|it| it.split_once('\t').unwrap()) {
        let numbers = partitions.entry(partition).or_default();
        numbers.push(value.parse().unwrap());
    }
    assert!(partitions.values().all(|numbers| numbers.is_sorted()));
    let mut all = Vec::from_iter(partitions.into_values().flatten());
    all.sort_unstable();
    assert!(all.into_iter().eq(0..count));
}

#[test]
fn a_large_input_arrives_once_and_in_order_in_batches_that_fit_the_topic() {
    let (_broker, shell) = with_topic("-p 7 -c max.message.bytes=20KB");
    let said = shell.feed("produce t -k :", keyed_lines(0..100_000));
    assert_eq!(said, "Wrote 100000 records to \"t\".\n");
    assert_once_and_in_order(&shell, 100_000);
}

#[test]
fn records_survive_the_death_of_a_leader_once_and_in_order() {
    let mut cluster = Cluster::start(&["group.initial.rebalance.delay.ms=0"]);
    let shell = Shell::of(&cluster);
    shell.ok("topic create t -p 3 -r 3 -c min.insync.replicas=2");
    let consumer = shell.start("consume t -g g --from-beginning");
    let mut producer = shell.start("produce t -k : --batch-size 1KB");
    producer.type_in(&keyed_lines(0..10_000));
    wait_until("some are read", || !consumer.printed().is_empty());

    let doomed = cluster.group_coordinator("g");
    producer.type_in(&keyed_lines(10_000..20_000));
    cluster.kill(doomed);
    producer.type_in(&keyed_lines(20_000..30_000));
    assert_eq!(producer.finish().0, Some(0));
    assert_once_and_in_order(&shell, 30_000);

    wait_until("all are read", || {
        consumer.printed().lines().count() >= 30_000
    });
    let (code, printed) = consumer.interrupt();
    assert_eq!(code, Some(0));
    assert!(sorted_numbers(&printed).into_iter().eq(0..30_000));
}

#[test]
fn every_codec_is_written_and_read() {
    let (broker, shell) = with_topic("");
    let mut client = broker.client();
    let topic = client.look_up("t").unwrap();
    let topic = Topic {
        name: topic.name.unwrap(),
        id: topic.topic_id,
    };
    for codec in ["none", "gzip", "snappy", "lz4", "zstd"] {
        shell.feed(&format!("produce t --compression {codec}"), "ours\n");
    }
    let batches = client.read_all(&topic, 0);
    assert_eq!(values(&batches), ["ours"; 5]);
    assert!(batches.iter().all(|batch| batch.producer_id >= 0));
    assert!(
        batches
            .windows(2)
            .all(|pair| pair[0].codec != pair[1].codec)
    );

    for codec in Codec::ALL {
        client.append(&topic, 0, Batch::of(["theirs"]).compressed(codec).encode());
    }
    assert_eq!(shell.ok(READ), "ours\n".repeat(5) + &"theirs\n".repeat(6));
}

#[test]
fn markers_are_never_shown_and_read_committed_hides_aborted_and_open_transactions() {
    let broker = Broker::start(&[]);
    let (address, topic) = (broker.address(), broker.client().create_topic("t", 1, &[]));
    let mut transactor = Transactor::start(&address, "id", Flow::Classic);
    for (value, verdict) in [("a", COMMIT), ("b", ABORT), ("c", COMMIT), ("d", ABORT)] {
        transactor.write(&address, &topic, 0, value);
        transactor.end(&address, verdict);
    }
    transactor.write(&address, &topic, 0, "open");

    let shell = Shell::of(&broker);
    assert_eq!(shell.ok(READ), "a\nb\nc\nd\nopen\n");
    let committed = format!("{READ} --isolation-level read_committed");
    assert_eq!(shell.ok(&committed), "a\nc\n");
    let by_property = shell.with("--command-property", "isolation.level=read_committed");
    assert_eq!(by_property.ok("consume t --offset 3 -e"), "c\n");
}

#[test]
fn a_pipe_gets_bytes_unchanged_and_text_is_safe() {
    let (_broker, shell) = with_topic("");
    let binary = Vec::from_iter(0..=255_u8);
    shell.feed("produce t --whole", &binary);
    assert_eq!(shell.bytes(&format!("{READ} --delimiter="), ""), binary);

    let lines = b"\x1b[2J:\xff\x00\r\nk:NULL\n\xe2\x80\xae:";
    shell.feed("produce t -k : -H na\x1bme=a\nb --null-marker NULL", lines);
    let text = shell.ok("consume t --offset 1 -e --encoding text -f offset,headers,key,value");
    let expected = [
        "1\tna\\u{1b}me=a\\nb\t\\u{1b}[2J\t0xff00",
        "2\tna\\u{1b}me=a\\nb\tk\tnull",
        "3\tna\\u{1b}me=a\\nb\t\\u{202e}\t",
    ];
    assert_eq!(Vec::from_iter(text.lines()), expected);

    let first: Value = shell.json("consume t --offset 1 -n 1");
    assert_eq!(first["key"], "\x1b[2J");
    assert_eq!(first["value"], json!({"hex": "ff00"}));
    assert_eq!(
        first["headers"],
        json!([{"name": "na\x1bme", "value": "a\nb"}])
    );
}

#[test]
fn reading_starts_where_it_is_told_or_at_the_nearest_offset() {
    let broker = Broker::start(&[]);
    let (shell, mut client) = (Shell::of(&broker), broker.client());
    let topic = client.create_topic("t", 1, &[]);
    shell.feed("produce t", "a\nb\nc\nd\n");
    assert_eq!(shell.ok("consume t -g g --from-beginning -n 1"), "a\n");
    client.call(&topic.delete_records([(0, 2)]));

    for (start, expected) in [
        ("t", ""),
        ("t:0 --last 1", "d\n"),
        ("t --offset 0", "c\nd\n"),
        ("t --offset 99", ""),
        ("t --since 1h", "c\nd\n"),
        ("t --group g", "c\nd\n"),
    ] {
        assert_eq!(
            shell.ok(&format!("consume {start} -e")),
            expected,
            "{start}"
        );
    }
}

#[test]
fn a_line_is_sent_and_printed_without_waiting_for_more() {
    let (_broker, shell) = with_topic("");
    let consumer = shell.start("consume t --from-beginning");
    let mut producer = shell.start("produce t");
    producer.type_in("one\ntw");
    wait_until("it is printed", || consumer.printed() == "one\n");
    producer.type_in("o\n");
    wait_until("it is printed", || consumer.printed() == "one\ntwo\n");
    assert_eq!(consumer.interrupt().0, Some(0));
}

#[test]
fn bad_input_is_named_and_what_came_before_it_is_written() {
    let (_broker, shell) = with_topic("-c max.message.bytes=1KiB");
    let refusal = shell.run("produce t -k :", "a:1\nb\nc:3\n");
    assert_refusal(
        refusal,
        "line 2 has no \":\" after a key; 1 record acknowledged",
    );
    let refusal = shell.run("produce t", format!("2\n{}\n3\n", "x".repeat(2000)));
    assert_refusal(refusal, "(MESSAGE_TOO_LARGE); 1 record acknowledged");
    assert_eq!(shell.ok(READ), "1\n2\n");

    shell.refuses("produce typo", "there is no topic \"typo\"");
    shell.refuses("consume typo", "there is no topic \"typo\"");
    shell.refuses("consume t:0 -g g", "name only topics");
}

//! What `corelog log verify` and `corelog log dump` take and print.

use std::fs;

use serde_json::{Value, json};

use super::{RECORDS, Stage};
use crate::fixture::damage::{BODY, flip_field};
use crate::fixture::transactions::{ABORT, Flow, Transactor};
use crate::fixture::{Batch, Codec, Record, wait_until};

#[test]
fn a_log_dir_a_folder_a_segment_and_a_copy_are_each_verified_and_listed() {
    let stage = Stage::stopped();
    let (segment, copy) = (
        stage.segment(),
        stage.broker.scratch("00000000000000000000.log"),
    );
    let folder = segment.parent().unwrap().to_owned();
    for is_damaged in [false, true] {
        if is_damaged {
            flip_field(&segment, 4, BODY);
        }
        fs::copy(&segment, &copy).unwrap();
        for path in [&stage.broker.data(), &folder, &segment, &copy] {
            let verified = stage.broker.log_tool("verify --json", path);
            assert_eq!(verified.succeeded, !is_damaged, "{path:?}");
            assert_eq!(
                verified.json()["records"],
                RECORDS - 2 * i64::from(is_damaged)
            );
            let listed = stage.broker.log_tool("dump", path);
            assert_eq!(listed.succeeded, !is_damaged, "{path:?}");
            assert_eq!(listed.printed.contains("damaged=true"), is_damaged);
            assert!(listed.printed.ends_with("value=record-0019\n"));
        }
    }
    for nothing in [
        "nothing",
        "data/events-7",
        "data/events-0/00000000000000000007.log",
    ] {
        let ran = stage
            .broker
            .log_tool("verify", &stage.broker.scratch(nothing));
        assert!(
            !ran.succeeded && ran.complaints.contains("there is no such"),
            "{nothing}"
        );
    }
}

#[test]
fn a_listing_shows_keys_and_values_as_text_whatever_they_hold() {
    let mut stage = Stage::empty(&[]);
    let (broker, topic) = (&stage.broker, &stage.topic);
    let record = Record::new([0, 255]).keyed("\x1b[2J\n\u{202e}").at(0);
    (broker.client()).append(topic, 0, Batch::new([record]).compressed(Codec::Zstd));
    let mut transactor = Transactor::start(&broker.address(), "writer", Flow::V2);
    transactor.write(&broker.address(), topic, 0, "aborted");
    transactor.end(&broker.address(), ABORT);
    stage.broker.stop();

    let folder = stage.broker.data().join("events-0");
    let dump = |words| stage.broker.log_tool(words, &folder).printed;
    let text = dump("dump");
    let lines = Vec::from_iter(text.lines());
    assert!(lines[0].starts_with("events-0\toffset=0\t"), "{text}");
    assert!(
        lines[0].ends_with("\tkey=\\u{1b}[2J\\n\\u{202e}\tvalue=0x00ff"),
        "{text}"
    );
    assert!(lines[2].contains("marker=abort"), "{text}");
    let first = |words| serde_json::from_str::<Value>(dump(words).lines().next().unwrap()).unwrap();
    assert_eq!(first("dump --json")["value"], json!({"hex": "00ff"}));
    assert_eq!(first("dump --json --from 1")["value"], "aborted");
    assert_eq!(first("dump --json --batches")["codec"], "zstd");
}

#[test]
fn a_sound_folder_verifies_in_use_and_after_a_crash_whatever_was_deleted_or_compacted() {
    let compacting = [
        "cleanup.policy=compact",
        "segment.bytes=1048576",
        "min.cleanable.dirty.ratio=0",
    ];
    let mut stage = Stage::empty(&compacting);
    let mut client = stage.broker.client();
    let deleted = client.create_topic("deleted", 1, &[]);
    client.append_numbered(&deleted, 0..2);
    stage.broker.restart();
    let mut client = stage.broker.client();
    client.delete_topics(&[deleted]);
    let namesake = client.create_topic("deleted", 1, &[]);
    client.append(&namesake, 0, Batch::noise(300_000));
    for _ in 0..8 {
        let large =
            Batch::noise(300_000).changed(|it| it.records[0] = it.records[0].clone().keyed("key"));
        client.append(&stage.topic, 0, large);
        stage.broker.assert_verifies();
    }
    wait_until("the log is compacted", || {
        client.read_all(&stage.topic, 0).len() < 8
    });
    stage.broker.kill();
    stage.broker.assert_verifies();
    stage.broker.launch();
    stage.broker.stop();
    stage.broker.assert_verifies();
}

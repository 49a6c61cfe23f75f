//! Every file that follows from the records is made again, and the state is as it was.

use std::fs;
use std::path::{Path, PathBuf};

use kafka_protocol::ResponseError;

use super::{RECORDS, Stage};
use crate::fixture::batch::checksum;
use crate::fixture::damage::{edit, files_named, numbered};
use crate::fixture::requests::EARLIEST;
use crate::fixture::transactions::{ABORT, Flow, Transactor};
use crate::fixture::{Batch, wait_until};

type Injury = fn(&Path);
type Advance = fn(&mut Vec<u8>);

const INJURIES: [(&str, Injury); 3] = [
    ("removed", |path| fs::remove_file(path).unwrap()),
    ("zeroed", |path| edit(path, |bytes| bytes.fill(0))),
    ("halved", |path| edit(path, |it| it.truncate(it.len() / 2))),
];

const DERIVED: [&str; 5] = [
    ".index",
    ".timeindex",
    ".txnindex",
    "leader-epoch",
    "partition.metadata",
];

/// A log with deleted records, an idempotent producer, and an aborted and an open transaction.
struct Rich {
    stage: Stage,
    retried: Batch,
}

impl Rich {
    fn new() -> Self {
        let stage = Stage::running();
        let (broker, topic) = (&stage.broker, &stage.topic);
        let mut client = broker.client();
        let retried = Batch::of(["once"]).from_producer(client.new_producer(), 0, 0);
        client.append(topic, 0, retried.clone());
        let mut transactor = Transactor::start(&broker.address(), "writer", Flow::V2);
        transactor.write(&broker.address(), topic, 0, "aborted");
        transactor.end(&broker.address(), ABORT);
        transactor.write(&broker.address(), topic, 0, "open");
        client.call(&topic.delete_records([(0, 2)]));
        Self { stage, retried }
    }

    #[track_caller]
    fn assert_is_as_it_was(&self, after: &str) {
        let (topic, mut client) = (&self.stage.topic, self.stage.broker.client());
        assert_eq!(client.list_offset(topic, 0, EARLIEST).offset, 2, "{after}");
        let committed = (2..RECORDS).map(numbered).chain(["once".to_owned()]);
        assert_eq!(
            client.read_committed(topic, 0),
            Vec::from_iter(committed),
            "{after}"
        );
        assert_eq!(client.last_stable_offset(topic, 0), RECORDS + 3, "{after}");
        assert_eq!(
            client.append(topic, 0, self.retried.clone()),
            RECORDS,
            "{after}"
        );
        let skipping = self.retried.clone().changed(|it| it.base_sequence = 5);
        let out_of_order = ResponseError::OutOfOrderSequenceNumber.code();
        assert_eq!(
            client.produce(topic, 0, skipping).error_code,
            out_of_order,
            "{after}"
        );
        assert_eq!(client.end_offset(topic, 0), RECORDS + 4, "{after}");
    }

    fn derived_files(&self) -> Vec<(PathBuf, Vec<u8>)> {
        let folder = self.stage.broker.data().join("events-0");
        let paths = DERIVED.map(|name| files_named(&folder, name).remove(0));
        paths
            .map(|path| (path.clone(), fs::read(path).unwrap()))
            .into()
    }
}

#[test]
fn a_repair_makes_indexes_and_text_files_again_as_they_were() {
    let mut rich = Rich::new();
    rich.stage.broker.stop();
    let sound = rich.derived_files();
    for (injury, injure) in INJURIES {
        for (path, _) in &sound {
            injure(path);
            let printed = rich.stage.broker.repair();
            assert!(printed.contains(path.to_str().unwrap()), "{printed}");
            assert_eq!(rich.derived_files(), sound, "{path:?} {injury}");
        }
    }
    rich.stage.broker.launch();
    rich.assert_is_as_it_was("the repairs");
}

#[test]
fn a_running_broker_makes_indexes_and_text_files_again_as_they_were() {
    let mut rich = Rich::new();
    rich.stage.broker.stop();
    let sound = rich.derived_files();
    for (injury, injure) in INJURIES {
        sound.iter().for_each(|(path, _)| injure(path));
        rich.stage.broker.launch();
        rich.assert_is_as_it_was(injury);
        rich.stage
            .broker
            .client()
            .fetch(&rich.stage.topic, 0, RECORDS - 2);
        wait_until(&format!("the {injury} files are back"), || {
            (sound.iter()).all(|(path, bytes)| fs::read(path).is_ok_and(|it| it == *bytes))
        });
        rich.stage.broker.stop();
    }
}

#[test]
fn a_start_rebuilds_checkpoints_from_the_records_after_a_stop_or_a_crash() {
    let mut rich = Rich::new();
    for (injury, injure) in INJURIES {
        for names in [
            &["checkpoint-0"][..],
            &["checkpoint"],
            &["checkpoint", "checkpoint-0"],
        ] {
            match names.len() {
                1 => rich.stage.broker.stop(),
                _ => rich.stage.broker.kill(),
            }
            names
                .iter()
                .for_each(|name| injure(&rich.stage.own_file(name)));
            assert!(
                !rich
                    .stage
                    .broker
                    .log_tool("verify", &rich.stage.broker.data())
                    .succeeded
            );
            rich.stage.broker.launch();
            assert!(rich.stage.broker.log().contains("dropped nothing"));
            rich.assert_is_as_it_was(&format!("{names:?} {injury}"));
        }
    }
}

#[test]
fn records_that_only_the_journal_has_outlive_the_checkpoints() {
    let mut stage = Stage::running();
    stage.broker.kill();
    stage.broker.lose_unsynced_segment(&stage.topic);
    for path in files_named(&stage.own_file(""), "checkpoint") {
        fs::remove_file(path).unwrap();
    }
    stage.assert_starts_without(0..0);
}

#[test]
fn a_damaged_snapshot_of_the_metadata_is_rebuilt_and_never_costs_a_folder() {
    let mut stage = Stage::running();
    stage.broker.restart();
    let copies = ["metadata/snapshot", "metadata/snapshot-copy"].map(|it| stage.own_file(it));
    let log = stage.own_file("metadata/log");
    wait_until("the topic is only in the snapshot", || {
        !fs::read(&log).unwrap().windows(6).any(|it| it == b"events")
    });
    stage.broker.stop();
    let (snapshot, segment) = (
        fs::read(&copies[0]).unwrap(),
        fs::read(stage.segment()).unwrap(),
    );
    for (injury, injure) in INJURIES {
        copies.iter().for_each(|path| injure(path));
        assert!(
            stage.broker.refusal().contains("nothing was deleted"),
            "{injury}"
        );
        assert!(
            !stage
                .broker
                .log_tool("verify", &stage.broker.data())
                .succeeded
        );
        assert!(
            !stage
                .broker
                .log_tool("repair --execute", &stage.broker.data())
                .succeeded
        );
        assert_eq!(fs::read(stage.segment()).unwrap(), segment, "{injury}");
        copies
            .iter()
            .for_each(|path| fs::write(path, &snapshot).unwrap());
    }
    edit(&copies[0], |bytes| bytes[40] ^= 1);
    stage.assert_starts_without(0..0);
}

#[test]
fn a_file_of_an_unknown_version_is_refused_and_left_as_it_is() {
    let mut stage = Stage::running();
    stage.broker.kill();
    /// Changes a header, whose CRC follows it.
    fn resealed(bytes: &mut [u8], size: usize, position: usize, version: u8) {
        bytes[position] = version;
        let crc = checksum(&bytes[..size]);
        bytes[size..size + 4].copy_from_slice(&crc.to_be_bytes());
    }
    let later: [(&str, Advance); 5] = [
        ("checkpoint", |it| it["corelog checkpoint ".len()] = b'9'),
        ("checkpoint-0", |it| it["corelog checkpoint ".len()] = b'9'),
        ("journal-0-0", |it| resealed(it, 36, 3, b'9')),
        ("metadata/log", |it| resealed(it, 20, 11, 9)),
        ("identity.properties", |it| it["version=".len()] = b'9'),
    ];
    for (name, advance) in later {
        let path = stage.own_file(name);
        let current = fs::read(&path).unwrap();
        edit(&path, advance);
        let advanced = fs::read(&path).unwrap();
        let repair = stage
            .broker
            .log_tool("repair --execute", &stage.broker.data());
        for said in [stage.broker.refusal(), repair.complaints] {
            assert!(
                said.contains(&format!("{path:?} has format version 9")),
                "{said}"
            );
        }
        assert!(fs::read(&path).unwrap() == advanced, "{name}");
        fs::write(path, current).unwrap();
    }
    stage.assert_starts_without(0..0);
}

//! Data folders that earlier versions wrote, which every later one must open whole.
//!
//! Each is a tar archive in `tests/kept`. A release that changes a format adds one, with
//! `cargo test --test broker kept_folder::write -- --ignored`, and removes none.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use kafka_protocol::ResponseError;

use crate::fixture::acls::{Kind, Operation, UNLOCKED, allow};
use crate::fixture::batch::values;
use crate::fixture::configs::{Resource, TOPIC};
use crate::fixture::damage::{files_named, numbered};
use crate::fixture::requests::EARLIEST;
use crate::fixture::sasl::SCRAM_512;
use crate::fixture::transactions::{ABORT, COMMIT, Flow, Transactor};
use crate::fixture::{Batch, Broker, Client, Codec, Record, Topic, eventually, text, wait_until};

/// Nothing may expire, however much later the folder is opened.
const SETTINGS: [&str; 8] = [
    "producer.id.expiration.check.interval.ms=2147483647",
    "log.retention.ms=-1",
    "log.cleaner.backoff.ms=20",
    "offsets.retention.minutes=2147483647",
    "offsets.topic.num.partitions=2",
    "transaction.state.log.num.partitions=2",
    "listener.security.protocol.map=PLAINTEXT:PLAINTEXT,LOGIN:SASL_PLAINTEXT",
    "sasl.enabled.mechanisms=SCRAM-SHA-512",
];

const COMPACTING: [&str; 3] = [
    "cleanup.policy=compact",
    "segment.ms=1",
    "min.cleanable.dirty.ratio=0",
];

/// The first that a cluster issues.
const PRODUCER_ID: i64 = 0;

fn kept_folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/kept")
}

/// With the address at which users log in.
fn prepare() -> (Broker, SocketAddr) {
    let mut broker = Broker::prepare(&[&SETTINGS, UNLOCKED].concat());
    let login = broker.add_listener("LOGIN");
    (broker, login)
}

fn idempotent(sequence: i32) -> Batch {
    Batch::of([format!("sequence-{sequence}")]).from_producer(PRODUCER_ID, 0, sequence)
}

fn codecs() -> Vec<Batch> {
    let batch = |codec| Batch::of([format!("{codec:?}")]).compressed(codec);
    Codec::ALL.map(batch).into()
}

#[test]
#[ignore = "it adds this version's folder to the repository"]
fn write() {
    let (mut broker, _) = prepare();
    broker.launch();
    let mut client = broker.client();
    let [plain, sequenced, transactional, deleted] =
        ["plain", "sequenced", "transactional", "deleted"]
            .map(|name| client.create_topic(name, 2, &["max.message.bytes=123456"]));
    client.append_numbered(&plain, 0..200);
    client.call(&plain.delete_records([(0, 10)]));
    codecs()
        .into_iter()
        .for_each(|batch| _ = client.append(&plain, 1, batch));
    client.append_numbered(&deleted, 0..2);
    assert_eq!(client.new_producer(), PRODUCER_ID);
    client.append(&sequenced, 0, idempotent(0));
    let compacted = client.create_topic("compacted", 1, &COMPACTING);
    for (time, key) in (0..).step_by(10).zip(["a", "b", "a", "b", "last"]) {
        let record = Record::new(format!("{key} at {time}")).keyed(key).at(time);
        client.append(&compacted, 0, Batch::new([record]));
    }
    wait_until("the log is compacted", || {
        client.read_all(&compacted, 0).len() == 3
    });
    let mut transactor = Transactor::start(&broker.address(), "writer", Flow::V2);
    for (value, outcome) in [("committed", COMMIT), ("aborted", ABORT)] {
        transactor.write(&broker.address(), &transactional, 0, value);
        transactor.end(&broker.address(), outcome);
    }
    let group = client.find_group("readers");
    client.call(&group.commit(&plain, &[(0, 11), (1, 2)]));
    client.store_user(SCRAM_512, "alice", "secret");

    // What follows is in the metadata's log and not its snapshot, or only in the journal.
    broker.restart();
    let mut client = broker.client();
    client.delete_topics(&[deleted]);
    client.grant(&[allow(Operation::Read, Kind::Topic, "guarded")]);
    let late = client.create_topic("late", 1, &[]);
    transactor.write(&broker.address(), &transactional, 0, "open");
    client.call(&group.commit(&plain, &[(0, 12)]));
    client.append(&sequenced, 0, idempotent(1));
    client.append_numbered(&plain, 200..204);
    client.append_numbered(&late, 0..4);
    broker.kill();
    broker.lose_unsynced_segment(&late);

    for reserve in files_named(&broker.data().join("corelog"), "reserve-") {
        fs::remove_file(reserve).unwrap();
    }
    let tar = Command::new("tar")
        .args(["-c", "--owner=0", "--group=0", "-C"])
        .arg(broker.data())
        .arg(".")
        .output();
    let packed = zstd::encode_all(&tar.unwrap().stdout[..], 19).unwrap();
    let name = format!("{}.tar.zst", env!("CARGO_PKG_VERSION"));
    fs::create_dir_all(kept_folder()).unwrap();
    fs::write(kept_folder().join(name), packed).unwrap();
}

#[test]
fn every_kept_folder_opens_whole() {
    let archives = files_named(&kept_folder(), ".tar.zst");
    assert!(!archives.is_empty());
    for archive in archives {
        let (mut broker, login) = prepare();
        unpack(&archive, &broker.data());
        broker.assert_verifies();
        broker.launch();
        check_records(&mut broker.client());
        check_transactions(&broker);
        check_metadata(&mut broker.client());
        Client::connect(login).logged_in(SCRAM_512, "alice", "secret");
        assert!(!broker.log().contains("damaged"), "{}", broker.log());
    }
}

fn unpack(archive: &Path, folder: &Path) {
    fs::create_dir(folder).unwrap();
    let mut tar = Command::new("tar");
    let mut tar = tar
        .args(["-x", "-C"])
        .arg(folder)
        .stdin(Stdio::piped())
        .spawn()
        .unwrap();
    zstd::stream::copy_decode(File::open(archive).unwrap(), tar.stdin.take().unwrap()).unwrap();
    assert!(tar.wait().unwrap().success());
}

fn topic(client: &mut Client, name: &str) -> Topic {
    let id = client.look_up(name).expect(name).topic_id;
    Topic {
        name: text(name),
        id,
    }
}

fn check_records(client: &mut Client) {
    let [plain, sequenced, compacted, late] =
        ["plain", "sequenced", "compacted", "late"].map(|name| topic(client, name));
    let mut read = |topic, partition| values(&client.read_all(topic, partition));
    assert_eq!(read(&plain, 0), Vec::from_iter((10..204).map(numbered)));
    assert_eq!(read(&plain, 1), values(&codecs()));
    assert_eq!(read(&compacted, 0), ["a at 20", "b at 30", "last at 40"]);
    assert_eq!(read(&late, 0), Vec::from_iter((0..4).map(numbered)));
    assert_eq!(client.list_offset(&plain, 0, EARLIEST).offset, 10);
    assert_eq!(client.list_offset(&compacted, 0, 25).offset, 3);

    let out_of_order = ResponseError::OutOfOrderSequenceNumber.code();
    assert_eq!(
        client.produce(&sequenced, 0, idempotent(7)).error_code,
        out_of_order
    );
    for sequence in 0..3 {
        assert_eq!(
            client.append(&sequenced, 0, idempotent(sequence)),
            i64::from(sequence)
        );
    }
    assert!(client.new_producer() > PRODUCER_ID + 1);
    let group = client.find_group("readers");
    assert_eq!(client.committed(&group), [12, 2]);
}

/// The open transaction has timed out long ago, or is aborted by its producer's successor.
fn check_transactions(broker: &Broker) {
    let mut client = broker.client();
    let topic = topic(&mut client, "transactional");
    assert_eq!(values(&client.read_all(&topic, 0)[4..5]), ["open"]);
    assert_eq!(client.read_committed(&topic, 0), ["committed"]);
    let mut successor = Transactor::start(&broker.address(), "writer", Flow::V2);
    successor.write(&broker.address(), &topic, 0, "later");
    successor.end(&broker.address(), COMMIT);
    let read = || Some(client.read_committed(&topic, 0)).filter(|it| it.len() > 1);
    assert_eq!(
        eventually("the open transaction has ended", read),
        ["committed", "later"]
    );
}

fn check_metadata(client: &mut Client) {
    let setting = client.config(&Resource::new(TOPIC, "plain"), "max.message.bytes");
    assert_eq!(setting.value.as_deref(), Some("123456"));
    assert!(client.look_up("deleted").is_none());
    assert!(client.has_acl(&allow(Operation::Read, Kind::Topic, "guarded")));
}

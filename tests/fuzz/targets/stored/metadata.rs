//! The quorum's files, the calls between nodes, and the controller's decisions on them.
//!
//! Nothing here has a socket, so no address in a call is ever dialed.

use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use bytes::Buf;
use corelog::config::BrokerConfig;
use corelog::controller::*;
use corelog::metadata::Image;
use corelog::model::{BrokerEpoch, LeaderEpoch, NodeId, PartitionEpoch, PartitionId};
use corelog::quorum::{Named, parsers};
use corelog::record::checksum;
use uuid::Uuid;

use crate::targets::input::{Input, joined};
use crate::targets::{requests, scratch_folder};

/// The start of a file of frames: its tag and version, and the length that was synced.
const TAG_SIZE: usize = 12;
const HEADER_SIZE: usize = 24;

static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| scratch_folder("metadata"));
static CONFIG: LazyLock<Arc<BrokerConfig>> = LazyLock::new(Arc::default);

fn with_checksum(bytes: &[u8]) -> Vec<u8> {
    [bytes, &checksum(bytes).to_be_bytes()].concat()
}

/// The header's fields, each frame's body, and last some bytes as they are.
pub fn log(input: Input) {
    let parts = Vec::from_iter(input.parts());
    let [header, bodies @ .., tail] = &parts[..] else {
        return;
    };
    let mut file = with_checksum(header.0);
    for Input(body) in bodies {
        let length = (body.len() as u32).to_be_bytes();
        file.extend(with_checksum(&[&length, *body].concat()));
    }
    file.extend(tail.0);
    fs::write(FOLDER.join("log"), file).unwrap();
    let _ = parsers::open_log(&FOLDER).map_err(|error| error.to_string());
}

pub fn logs() -> Vec<Vec<u8>> {
    let file = fs::read(requests::remains().log_dir.join("corelog/metadata/log")).unwrap();
    let header = [&file[..TAG_SIZE], &[0; 8]].concat();
    assert_eq!(with_checksum(&header).len(), HEADER_SIZE);
    let (mut rest, mut logs) = (&file[HEADER_SIZE..], Vec::new());
    while let Ok(length) = rest.try_get_u32()
        && let Some(frame) = rest.split_off(..length as usize + 4)
    {
        logs.push(joined([&header, &frame[..length as usize], b"torn"]));
    }
    // Frames of one length are mostly of one kind.
    logs.sort_by_key(Vec::len);
    logs.dedup_by_key(|log| log.len());
    logs
}

pub fn identity(input: Input) {
    fs::write(FOLDER.join("identity.properties"), input.0).unwrap();
    let _ = parsers::read_identity(&FOLDER).map_err(|error| error.to_string());
}

pub fn identities() -> Vec<Vec<u8>> {
    let path = requests::remains()
        .log_dir
        .join("corelog/identity.properties");
    vec![fs::read(path).unwrap()]
}

pub fn call(input: Input) {
    if let Some(again) = parsers::recode_call(input.0) {
        assert_eq!(parsers::recode_call(&again), Some(again));
    }
}

/// A call from a stranger, of each kind, with zeros and then with ids for its fields.
pub fn calls() -> Vec<Vec<u8>> {
    let kinds = (0..3).flat_map(|family| (0..10).map(move |kind| [0, 0, family, kind]));
    let filled = |kind: [u8; 4]| [0, 16].map(|byte| [&kind[..], &[byte; 100]].concat());
    let calls = Vec::from_iter(kinds.flat_map(filled));
    assert!(
        calls
            .iter()
            .any(|call| parsers::recode_call(call).is_some())
    );
    calls
}

fn registration(id: i32, incarnation: u128) -> RegisterBroker {
    let incarnation = Uuid::from_u128(incarnation);
    let mut request = RegisterBroker::new("cluster", &CONFIG, Uuid::nil(), incarnation);
    (request.broker.id, request.ready) = (NodeId(id), true);
    request
}

fn creation(name: &str) -> CreateTopics {
    let topic = NewTopic {
        name: name.into(),
        partition_count: Some(2),
        replication_factor: Some(2),
        ..NewTopic::default()
    };
    CreateTopics {
        topics: vec![topic],
        validate_only: false,
    }
}

/// Three brokers and a topic.
pub fn cluster() -> Draft {
    fn draft(image: Image, seed: u64) -> Draft {
        Draft::new(image, CONFIG.clone(), fastrand::Rng::with_seed(seed))
    }
    static IMAGE: LazyLock<Image> = LazyLock::new(|| {
        let mut cluster = draft(Image::default(), 0);
        for id in 1..=3 {
            cluster.decide(registration(id, 0)).unwrap();
        }
        cluster
            .decide(creation("events"))
            .unwrap()
            .remove(0)
            .unwrap();
        cluster.image().clone()
    });
    draft(IMAGE.clone(), 1)
}

/// Requests that other nodes forward: each a name and its bytes. What is decided must survive
/// being stored, and a snapshot.
pub fn decisions(mut input: Input) {
    let mut cluster = cluster();
    let mut replayed = cluster.image().clone();
    while !input.0.is_empty() {
        parsers::decide(&input.part().text(), input.part().0, &mut cluster);
    }
    cluster.warnings();
    let decided = cluster.image().clone();
    let stored = postcard::to_stdvec(&cluster.into_records()).unwrap();
    for record in postcard::from_bytes::<Vec<_>>(&stored).unwrap() {
        replayed.apply(&record);
    }
    assert_eq!(replayed, decided);
    assert_eq!(Image::from_iter(&decided.to_records()), decided);
}

pub fn requests() -> Vec<Vec<u8>> {
    fn named<R: Named>(request: R) -> Vec<u8> {
        joined([R::NAME.into(), postcard::to_stdvec(&request).unwrap()])
    }
    let (broker, epoch) = (NodeId(1), BrokerEpoch(1));
    let topic = cluster().image().topic_by_name("events").unwrap().id;
    let change = InSyncChange {
        partition: PartitionId { topic, index: 0 },
        leader_epoch: LeaderEpoch(0),
        partition_epoch: PartitionEpoch(0),
        in_sync: vec![(broker, epoch)],
    };
    let target = Some(vec![NodeId(3), broker]);
    let mut requests = vec![
        named(registration(1, 1)),
        named(registration(4, 0)),
        named(creation("fresh")),
        named(AlterInSync {
            broker,
            broker_epoch: epoch,
            changes: vec![change],
        }),
        named(Reassign {
            topics: vec![("events".into(), vec![Move { index: 0, target }])],
            may_change_replication_factor: true,
        }),
        named(ShutDownBroker { broker, epoch }),
        named(FenceBroker { broker, epoch }),
        named(UnfenceBroker { broker, epoch }),
        named(UnregisterBroker(broker)),
        named(Rebalance),
        named(AllocateProducerIds),
    ];
    requests.push(joined(&requests));
    // The request target makes these well. Here they start from lists of one.
    let others = [
        AlterConfigs::NAME,
        AlterQuotas::NAME,
        AlterScramUsers::NAME,
        CreateAcls::NAME,
        CreatePartitions::NAME,
        DeleteAcls::NAME,
        DeleteTopics::NAME,
        ElectLeaders::NAME,
    ];
    requests.extend(others.map(|name| joined([name.as_bytes(), &[1; 40]])));
    requests
}

//! A log dir as a crash left it: journal, checkpoints, a cut, segments and all three indexes.
//!
//! Each input patches a copy on the simulated disk, which is then recovered and read. Recovery
//! and reads may refuse. After mere damage, they may serve no record that was not written.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::rc::Rc;
use std::sync::LazyLock;
use std::time::Duration;

use bytes::{Buf, Bytes};
use corelog::model::{
    LeaderEpoch, Offset, PartitionId, ProducerEpoch, ProducerId, ShardId, Timestamp, TopicId,
};
use corelog::record::{Batch, BatchBuilder, Codec, Marker, checksum};
use corelog::runtime::{BLOCK_SIZE, Crash, Disk, Durability, Pages, Simulation};
use corelog::storage::offline::{self, Scope, Survey};
use corelog::storage::{
    Bound, Log, Recovered, RecoveryError, Resources, SegmentLimits, Store, recover,
};
use futures::future::select;
use uuid::Uuid;

use crate::targets::records::{records_of, seal_each};
use crate::targets::{Input, scratch_folder};

const NOW: Timestamp = Timestamp(1_800_000_000_000);
const PARTITIONS: i32 = 2;
/// In simulated time. A store that has failed never answers.
const PATIENCE: Duration = Duration::from_secs(1);
const LIMITS: SegmentLimits = SegmentLimits {
    bytes: 1024,
    age_ms: i64::MAX,
    index_interval: 200,
};

type Files = BTreeMap<PathBuf, Vec<u8>>;

static FILES: LazyLock<Files> = LazyLock::new(write_and_crash);

thread_local! {
    /// Shared between inputs, because fresh memory is slow.
    static PAGES: Rc<Pages> = Rc::default();
}

/// Each part is a file's number and a patch for it.
pub fn damaged(input: Input) {
    let files = patched(input);
    let transplants = transplants_in(&files);
    check_served(serve(files).unwrap_or_default(), &transplants);
}

/// The same on a real file system, where `corelog log repair` must make recovery succeed.
pub fn repaired(input: Input) {
    let root = scratch_folder("log-dir");
    fs::create_dir(root.join("corelog")).unwrap();
    let files = patched(input);
    let transplants = transplants_in(&files);
    for (path, bytes) in files {
        let path = root.join(path.strip_prefix("/").unwrap());
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
    let Ok(survey) = Survey::of(&offline::Target::of(&root).unwrap(), None) else {
        return;
    };
    let examination = survey.examine(Scope::Total, &|_| {}).unwrap();
    if let Err(error) = examination.repair(NOW) {
        // The one case that it leaves to the operator.
        return assert!(error.to_string().contains("Write that id"), "{error}");
    }

    let list = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
    let paths = list(&root)
        .flat_map(|folder| list(&folder.path()))
        .map(|file| file.path());
    let files = paths.filter_map(|path| {
        let inside = Path::new("/").join(path.strip_prefix(&root).unwrap());
        Some((inside, fs::read(path).ok()?))
    });
    check_served(serve(files.collect()).unwrap(), &transplants);
}

/// Batches that lie whole in the place of another, behind its base offset. Cutting one batch's
/// length of bytes out of a file can make one. That is a forgery, with nothing left to check.
fn transplants_in(files: &Files) -> Vec<Bytes> {
    let batches = |bytes: &[u8]| Batch::split(Bytes::copy_from_slice(bytes)).map_while(Result::ok);
    let mut transplants = Vec::new();
    for (path, bytes) in files
        .iter()
        .filter(|it| it.0.to_string_lossy().ends_with(".log"))
    {
        let mut position = 0;
        for original in batches(&FILES[path]) {
            let found = batches(bytes.get(position..).unwrap_or_default()).next();
            let is_transplant = |it: &Batch| {
                it.header.base_offset() == original.header.base_offset() && it.body != original.body
            };
            transplants.extend(found.filter(is_transplant).map(|it| it.to_bytes()));
            position += original.header.size();
        }
    }
    transplants
}

fn check_served(batches: Vec<Batch>, transplants: &[Bytes]) {
    for batch in (batches.iter()).filter(|batch| !transplants.contains(&batch.to_bytes())) {
        for record in records_of(batch).unwrap() {
            let is_written = record.value == Some(value_at(record.offset));
            assert!(is_written || batch.header.is_control(), "{record:?}");
        }
    }
}

/// The same with every checksum put right, as a fault in corelog itself might leave the files.
pub fn forged(input: Input) {
    let mut files = patched(input);
    files.iter_mut().for_each(|(path, bytes)| seal(path, bytes));
    let _ = serve(files);
}

pub fn patches() -> Vec<Vec<u8>> {
    assert!(serve(FILES.clone()).unwrap().len() > 20);
    for kind in ["checkpoint-", "cut-", "journal-", ".timeindex", ".txnindex"] {
        let has_kind = |path: &PathBuf| path.to_string_lossy().contains(kind);
        assert!(FILES.keys().any(has_kind), "no file is a {kind}");
    }
    let mut patches = Vec::new();
    for (number, (path, bytes)) in (0..).zip(&*FILES) {
        let mut sealed = bytes.clone();
        seal(path, &mut sealed);
        assert!(sealed == *bytes, "the format of {path:?} has changed");
        let blocks = (0..bytes.len() as u16).step_by(BLOCK_SIZE);
        for [high, low] in blocks.take(4).map(|start| (start + 44).to_be_bytes()) {
            patches.push(vec![number, 0, high, low, 1]);
        }
    }
    patches
}

fn patched(input: Input) -> Files {
    let mut files = FILES.clone();
    for mut part in input.parts() {
        let number = usize::from(part.byte()) % FILES.len();
        let path = FILES.keys().nth(number).unwrap();
        if part.0.is_empty() {
            files.remove(path);
        } else if let Some(bytes) = files.get_mut(path) {
            part.patch(bytes);
        }
    }
    files
}

fn seal(path: &Path, bytes: &mut [u8]) {
    let name = path.file_name().unwrap().to_str().unwrap();
    if name.ends_with(".log") {
        seal_each(bytes);
    } else if name.starts_with("journal-") {
        for start in (0..bytes.len()).step_by(BLOCK_SIZE) {
            seal_commit(&mut bytes[start..]);
        }
    } else if path.starts_with("/corelog")
        && let Some(tag_end) = bytes.iter().position(|&byte| byte == b'\n')
        && let Some((crc, body)) = bytes[tag_end + 1..].split_first_chunk_mut()
    {
        *crc = checksum(body).to_be_bytes();
    }
}

/// A commit's header ends with its entries' length, their checksum, and its own.
fn seal_commit(bytes: &mut [u8]) {
    if let Some((header, rest)) = bytes.split_first_chunk_mut::<40>()
        && header.starts_with(b"CLJ")
    {
        let entries = rest.get(..(&header[28..]).get_u32() as usize);
        header[32..36].copy_from_slice(&checksum(entries.unwrap_or_default()).to_be_bytes());
        let own = checksum(&header[..36]);
        header[36..].copy_from_slice(&own.to_be_bytes());
    }
}

struct Machine {
    store: Rc<Store>,
    logs: Vec<Rc<Log>>,
}

fn start(simulation: &Simulation, salt: u64) -> Result<Machine, RecoveryError> {
    let resources = Resources {
        disk: simulation.shared_disk(),
        pages: PAGES.with(Rc::clone),
        tail_bytes: 1 << 20,
        cold_bytes: 256 << 10,
        open_files: 16,
        durability: Durability::Synced,
        journal_file_size: 32 << 10,
    };
    let recovery = recover(Path::new("/"), &resources, 1, salt, &|_| false, NOW);
    let Recovered { run, mut logs } = simulation.block_on(recovery)?;
    let store = Store::new(&run, ShardId(0), &resources);
    let running = store.clone();
    simulation.spawn(async move { drop(running.run().await) });
    let open = |index| {
        let topic = TopicId(Uuid::from_u128(1));
        let id = PartitionId { topic, index };
        store.open(id, "events".into(), LIMITS, logs.remove(&id), None)
    };
    let logs = (0..PARTITIONS).map(open).collect();
    Ok(Machine { store, logs })
}

/// Every batch that a broker would serve from these files.
fn serve(files: Files) -> Result<Vec<Batch>, RecoveryError> {
    let simulation = Simulation::new(0);
    let disk = simulation.disk();
    for (path, bytes) in files {
        simulation
            .block_on(disk.create_folder(path.parent().unwrap()))
            .unwrap();
        simulation.block_on(disk.write(&path, bytes)).unwrap();
    }
    let mut served = Vec::new();
    let Machine { store, logs } = start(&simulation, 3)?;
    for log in logs {
        let _ = simulation.block_on(log.find_time(Timestamp(NOW.0 + 7)));
        for offset in (0..20).step_by(3).map(Offset) {
            if let Ok(records) = simulation.block_on(log.read(offset, 600, true, Bound::Stable)) {
                served.extend(Batch::split(records.to_bytes()).flatten());
            }
        }
        // A truncation believes the indexes, and the next append believes the truncation.
        let truncation = pin!(store.truncate(&log, Offset(6)));
        simulation.block_on(select(truncation, disk.pause(PATIENCE)));
        let _ = store.append(&log, &record_at(log.end_offset()), LeaderEpoch(9), NOW);
    }
    simulation.crash(Crash::Kill);
    Ok(served)
}

fn value_at(offset: Offset) -> Vec<u8> {
    format!("{offset:>60}").into()
}

fn record_at(offset: Offset) -> Batch {
    let mut builder = BatchBuilder::new(Codec::None);
    builder.push(Timestamp(NOW.0 + offset.0), None, Some(&value_at(offset)));
    builder.finish()
}

impl Machine {
    /// Adds to each log a record, a transaction of two, and the marker that aborts it.
    fn append(&self, simulation: &Simulation, round: i16) {
        let (producer, epoch) = (ProducerId(1), ProducerEpoch(round));
        let marker = Marker {
            producer,
            epoch,
            commit: false,
            coordinator_epoch: 0,
        };
        for log in &self.logs {
            for step in 0..4 {
                let offset = log.end_offset();
                let mut batch = match step {
                    0 => record_at(offset),
                    1 | 2 => record_at(offset).transactional(producer, epoch, step - 1),
                    _ => marker.to_batch(NOW),
                };
                batch.header.place(offset, LeaderEpoch(round.into()));
                self.store.append_replicated(log, &batch, NOW).unwrap();
            }
        }
        simulation.block_on(self.store.settled());
    }
}

/// One run that stops cleanly, and another that truncates a log and is killed.
fn write_and_crash() -> Files {
    let simulation = Simulation::new(0);
    let first = start(&simulation, 1).unwrap();
    (0..3).for_each(|round| first.append(&simulation, round));
    simulation.block_on(first.store.stop());
    simulation.crash(Crash::Kill);

    let second = start(&simulation, 2).unwrap();
    second.append(&simulation, 3);
    let truncation = second.store.truncate(&second.logs[1], Offset(13));
    simulation.block_on(truncation).unwrap();
    second.append(&simulation, 4);
    simulation.crash(Crash::Kill);

    let (disk, mut files) = (simulation.disk(), Files::new());
    let list = |folder: &Path| {
        let names = simulation.block_on(disk.list(folder)).unwrap();
        Vec::from_iter(names.iter().map(|name| folder.join(name)))
    };
    for path in list(Path::new("/")).iter().flat_map(|folder| list(folder)) {
        if let Ok(bytes) = simulation.block_on(disk.read(&path)) {
            files.insert(path, bytes);
        }
    }
    files
}

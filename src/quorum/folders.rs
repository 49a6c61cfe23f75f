//! Claiming `log.dirs`: each is locked, and proved to be this broker's or made so.
//!
//! # Invariants
//! - Nothing is written until every log dir has passed its checks.
//! - A log dir's `corelog` folder appears in one rename, with its identity and, in the first
//!   log dir ever, the metadata log. So a missing file was lost, and is never made anew.
//! - An identity lists another log dir only once that one has its own.
//! - Log dirs are known by id, so they may be reordered, moved and added to.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{self, Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::unistd::{AccessFlags, access};
use uuid::Uuid;

use super::identity::Identity;
use super::log::Log;
use super::raft::Voter;
use super::{StartError, durable};
use crate::config::BrokerConfig;
use crate::controller::random_id;

/// In each log dir, all that is not a partition.
const OWN_FOLDER: &str = "corelog";
const METADATA_FOLDER: &str = "metadata";

/// A broker that has just ended holds its locks until the kernel has finished its writes.
const LOCK_PATIENCE: Duration = Duration::from_secs(1);

/// Apache Kafka leaves these in its log dirs, and corelog never does.
const KAFKA_FILES: [&str; 3] = [
    "meta.properties",
    "__cluster_metadata-0",
    "recovery-point-offset-checkpoint",
];

/// The broker's log dirs, locked for as long as this lives.
#[derive(Debug)]
pub struct Folders {
    paths: Vec<PathBuf>,
    locks: Vec<File>,
    pub(super) cluster_id: String,
    pub(super) voter: Voter,
    pub(super) metadata: PathBuf,
}

/// A log dir as the start found it.
struct LogDir {
    path: PathBuf,
    /// `None` if the folder does not exist yet.
    lock: Option<File>,
    /// `None` if no broker has used it yet.
    identity: Option<Identity>,
}

impl Folders {
    pub fn claim(config: &BrokerConfig) -> Result<Self, StartError> {
        let mut log_dirs = Vec::new();
        for path in &config.log_dirs {
            let path = path::absolute(path).map_err(StartError::unusable(path))?;
            check_distinct(&path, &log_dirs)?;
            log_dirs.push(LogDir::inspect(path)?);
        }
        let shared = agreed_identity(config, &log_dirs)?;
        let shared = adopt(shared, &mut log_dirs)?;

        let holder = &shared.log_dirs[&shared.metadata_holder];
        Ok(Self {
            metadata: holder.join(OWN_FOLDER).join(METADATA_FOLDER),
            voter: Voter {
                node: shared.node,
                folder: shared.metadata_holder,
            },
            cluster_id: shared.cluster_id,
            paths: log_dirs.iter().map(|it| it.path.clone()).collect(),
            locks: log_dirs.into_iter().filter_map(|it| it.lock).collect(),
        })
    }

    /// Absolute, in the order of `log.dirs`. Each holds a folder named `corelog`.
    pub fn paths(&self) -> &[PathBuf] {
        &self.paths
    }

    /// The log dirs stay locked while any copy of these descriptors is open.
    pub fn share_locks(&self) -> io::Result<Vec<File>> {
        self.locks.iter().map(File::try_clone).collect()
    }
}

impl LogDir {
    /// Locks and reads a log dir, and writes nothing.
    fn inspect(path: PathBuf) -> Result<Self, StartError> {
        if !path.try_exists().map_err(StartError::unusable(&path))? {
            return Ok(Self {
                path,
                lock: None,
                identity: None,
            });
        }
        if let Some(evidence) = KAFKA_FILES.into_iter().find(|it| path.join(it).exists()) {
            return Err(StartError::ApacheKafka { path, evidence });
        }
        let lock = Some(lock(&path)?);
        check_writable(&path)?;
        let own = path.join(OWN_FOLDER);
        let identity = if own.exists() {
            check_writable(&own)?;
            let metadata = own.join(METADATA_FOLDER);
            if metadata.exists() {
                check_writable(&metadata)?;
            }
            Some(Identity::read(&own)?)
        } else if holds_partitions(&path).map_err(StartError::unusable(&path))? {
            return Err(StartError::MetadataMissing { path: own });
        } else {
            None
        };
        Ok(Self {
            path,
            lock,
            identity,
        })
    }

    /// Makes an unused log dir the broker's.
    fn initialize(&mut self, identity: Identity) -> Result<(), StartError> {
        let path = &self.path;
        if self.lock.is_none() {
            durable::create_folder(path).map_err(StartError::unusable(path))?;
            self.lock = Some(lock(path)?);
        }
        create_own_folder(&path.join(OWN_FOLDER), &identity).map_err(StartError::unusable(path))?;
        self.identity = Some(identity);
        Ok(())
    }
}

fn lock(path: &Path) -> Result<File, StartError> {
    // Through `.`, a path that is not a folder fails to open.
    let folder = File::open(path.join(".")).map_err(StartError::unusable(path))?;
    let deadline = Instant::now() + LOCK_PATIENCE;
    loop {
        match folder.try_lock() {
            Ok(()) => return Ok(folder),
            Err(TryLockError::WouldBlock) if Instant::now() < deadline => {
                sleep(LOCK_PATIENCE / 200)
            }
            Err(TryLockError::WouldBlock) => return Err(StartError::Locked { path: path.into() }),
            Err(TryLockError::Error(cause)) => return Err(StartError::unusable(path)(cause)),
        }
    }
}

fn check_writable(path: &Path) -> Result<(), StartError> {
    access(path, AccessFlags::W_OK).map_err(|errno| StartError::unusable(path)(errno.into()))
}

fn check_distinct(path: &Path, earlier: &[LogDir]) -> Result<(), StartError> {
    let resolve = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.to_owned());
    match earlier.iter().find(|it| resolve(&it.path) == resolve(path)) {
        Some(same) => Err(StartError::Repeated {
            first: same.path.clone(),
            second: path.to_owned(),
        }),
        None => Ok(()),
    }
}

fn holds_partitions(log_dir: &Path) -> io::Result<bool> {
    for entry in fs::read_dir(log_dir)? {
        let folder = entry?.path();
        let signs = ["partition.metadata", "00000000000000000000.log"];
        if signs.iter().any(|file| folder.join(file).exists()) {
            return Ok(true);
        }
    }
    Ok(false)
}

fn create_own_folder(own: &Path, identity: &Identity) -> io::Result<()> {
    let staged = own.with_extension("new");
    if staged.exists() {
        fs::remove_dir_all(&staged)?;
    }
    fs::create_dir(&staged)?;
    if identity.id == identity.metadata_holder {
        let metadata = staged.join(METADATA_FOLDER);
        fs::create_dir(&metadata)?;
        Log::create(&metadata)?;
    }
    identity.write(&staged)?;
    durable::rename(&staged, own)
}

/// What the used log dirs have in common, listing those that are present; for a new broker,
/// a fresh identity that lists none.
fn agreed_identity(config: &BrokerConfig, log_dirs: &[LogDir]) -> Result<Identity, StartError> {
    let used: Vec<_> = log_dirs
        .iter()
        .filter_map(|it| Some((&it.path, it.identity.as_ref()?)))
        .collect();
    let Some(&(first_path, first)) = used.first() else {
        return Ok(founding_identity(config));
    };
    let cluster_id = config.cluster_id.as_ref().unwrap_or(&first.cluster_id);

    let mut present = BTreeMap::new();
    for &(path, identity) in &used {
        check_owner(path, identity, cluster_id, config)?;
        let second = path.clone();
        if identity.metadata_holder != first.metadata_holder {
            let first = first_path.clone();
            return Err(StartError::ForeignBroker { first, second });
        }
        if let Some(first) = present.insert(identity.id, path.clone()) {
            return Err(StartError::Repeated { first, second });
        }
    }
    if !present.contains_key(&first.metadata_holder) {
        let last_seen = first.log_dirs.get(&first.metadata_holder);
        let path = last_seen.unwrap_or(first_path).join(OWN_FOLDER);
        return Err(StartError::MetadataMissing { path });
    }
    let mut listed = used.iter().flat_map(|(_, identity)| &identity.log_dirs);
    if let Some((_, path)) = listed.find(|(id, _)| !present.contains_key(id)) {
        return Err(StartError::Vanished { path: path.clone() });
    }
    Ok(Identity {
        log_dirs: present,
        ..first.clone()
    })
}

fn founding_identity(config: &BrokerConfig) -> Identity {
    let random_cluster_id = || random_id(&mut super::fresh_rng()).to_string();
    let id = Uuid::new_v4();
    Identity {
        cluster_id: config.cluster_id.clone().unwrap_or_else(random_cluster_id),
        node: config.node_id,
        id,
        metadata_holder: id,
        log_dirs: BTreeMap::new(),
    }
}

fn check_owner(
    path: &Path,
    identity: &Identity,
    cluster_id: &str,
    config: &BrokerConfig,
) -> Result<(), StartError> {
    if identity.cluster_id != cluster_id {
        return Err(StartError::ForeignCluster {
            path: path.to_owned(),
            found: identity.cluster_id.clone(),
            expected: cluster_id.to_owned(),
        });
    }
    if identity.node != config.node_id {
        return Err(StartError::ForeignNode {
            path: path.to_owned(),
            found: identity.node,
            configured: config.node_id,
        });
    }
    Ok(())
}

/// Gives each unused log dir an identity, and then tells every log dir of all the others.
fn adopt(mut shared: Identity, log_dirs: &mut [LogDir]) -> Result<Identity, StartError> {
    for log_dir in log_dirs.iter_mut().filter(|it| it.identity.is_none()) {
        let id = if shared.log_dirs.is_empty() {
            shared.metadata_holder
        } else {
            Uuid::new_v4()
        };
        shared.log_dirs.insert(id, log_dir.path.clone());
        log_dir.initialize(Identity {
            id,
            ..shared.clone()
        })?;
    }
    for LogDir { path, identity, .. } in log_dirs {
        if let Some(stale) = identity
            .as_mut()
            .filter(|it| it.log_dirs != shared.log_dirs)
        {
            stale.log_dirs.clone_from(&shared.log_dirs);
            let written = stale.write(&path.join(OWN_FOLDER));
            written.map_err(StartError::unusable(path))?;
        }
    }
    Ok(shared)
}

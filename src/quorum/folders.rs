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
use std::sync::{Mutex, MutexGuard};
use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::unistd::{AccessFlags, access, syncfs};
use uuid::Uuid;

use super::identity::{Cluster, Identity};
use super::log::Log;
use super::raft::Voter;
use super::{StartError, durable, markers};
use crate::config::BrokerConfig;
use crate::model::NodeId;

/// In each log dir, all that is not a partition.
pub(super) const OWN_FOLDER: &str = "corelog";
pub(super) const METADATA_FOLDER: &str = "metadata";

/// A broker that has just ended holds its locks until the kernel has finished its writes.
const LOCK_PATIENCE: Duration = Duration::from_secs(1);

/// Apache Kafka leaves these in its log dirs, and corelog at most a marked copy of the first.
const KAFKA_FILES: [&str; 3] = [
    markers::FOR_TOOLS,
    "__cluster_metadata-0",
    "recovery-point-offset-checkpoint",
];

/// The broker's log dirs, locked for as long as this lives.
#[derive(Debug)]
pub struct Folders {
    paths: Vec<PathBuf>,
    locks: Vec<File>,
    /// What each log dir's identity has in common with the others.
    shared: Mutex<Identity>,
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

/// Opens a log dir, with or without locking it.
type Take = fn(&Path) -> Result<File, StartError>;

impl Folders {
    pub fn claim(config: &BrokerConfig) -> Result<Self, StartError> {
        let mut log_dirs = LogDir::inspect_all(config, lock)?;
        let shared = agreed_identity(config, &log_dirs)?;
        let shared = adopt(shared, &mut log_dirs)?;

        if !config.topology.listeners.is_empty() {
            let first = &log_dirs[0].path;
            let written = markers::write_for_tools(first, shared.metadata_holder);
            written.map_err(StartError::unusable(first))?;
        }

        let holder = &shared.log_dirs[&shared.metadata_holder];
        Ok(Self {
            metadata: holder.join(OWN_FOLDER).join(METADATA_FOLDER),
            voter: Voter {
                node: shared.node,
                folder: shared.metadata_holder,
            },
            shared: Mutex::new(shared),
            paths: log_dirs.iter().map(|it| it.path.clone()).collect(),
            locks: log_dirs.into_iter().filter_map(|it| it.lock).collect(),
        })
    }

    /// Refuses what [`Self::claim`] would, but for being in use. It locks and writes nothing.
    pub fn examine(config: &BrokerConfig) -> Result<(), StartError> {
        agreed_identity(config, &LogDir::inspect_all(config, open)?).map(drop)
    }

    /// Whether a running broker has this log dir.
    pub fn is_claimed(path: &Path) -> bool {
        open(path).is_ok_and(|it| matches!(it.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    /// Keeps brokers out of a log dir for as long as the result lives.
    pub fn lock(path: &Path) -> Result<File, StartError> {
        lock(path)
    }

    /// Absolute, in the order of `log.dirs`. Each holds a folder named `corelog`.
    pub fn paths(&self) -> &[PathBuf] {
        &self.paths
    }

    /// The log dirs stay locked while any copy of these descriptors is open.
    pub fn share_locks(&self) -> io::Result<Vec<File>> {
        self.locks.iter().map(File::try_clone).collect()
    }

    /// Ends a clean stop, after which no record is missing even with `corelog.sync=false`.
    pub fn seal(&self) -> Result<(), StartError> {
        if !markers::is_intact(&self.metadata) {
            for (lock, path) in self.locks.iter().zip(&self.paths) {
                syncfs(lock).map_err(|errno| StartError::unusable(path)(errno.into()))?;
            }
        }
        self.vouch_for_records(true)
    }

    /// Whether the node is new or wiped, has given up a log dir, or crashed with sync off.
    pub(super) fn may_have_lost_records(&self) -> bool {
        !markers::is_intact(&self.metadata) || self.has_given_up_log_dir()
    }

    /// Whether a log dir that the controller counts on is no longer listed.
    pub(super) fn has_given_up_log_dir(&self) -> bool {
        let present = &self.shared().log_dirs;
        let known = markers::known_log_dirs(&self.metadata);
        known.iter().any(|id| !present.contains_key(id))
    }

    /// Records whether a crash from now on would leave every acknowledged record in place.
    pub(super) fn vouch_for_records(&self, is_durable: bool) -> Result<(), StartError> {
        let present = Vec::from_iter(self.shared().log_dirs.keys().copied());
        markers::set_log_dirs(&self.metadata, &present, is_durable)
            .map_err(StartError::unusable(&self.metadata))
    }

    pub(super) fn cluster(&self) -> Option<Cluster> {
        self.shared().cluster.clone()
    }

    /// Makes the log dirs a cluster's for good, unless they are already.
    pub(super) fn bind(&self, cluster: &Cluster) -> Result<(), StartError> {
        let mut shared = self.shared();
        if shared.cluster.is_some() {
            return Ok(());
        }
        for (&id, path) in &shared.log_dirs {
            let identity = Identity {
                cluster: Some(cluster.clone()),
                id,
                ..shared.clone()
            };
            let written = identity.write(&path.join(OWN_FOLDER));
            written.map_err(StartError::unusable(path))?;
        }
        shared.cluster = Some(cluster.clone());
        Ok(())
    }

    fn shared(&self) -> MutexGuard<'_, Identity> {
        self.shared.lock().expect("a panic ends the process")
    }
}

impl LogDir {
    fn inspect_all(config: &BrokerConfig, take: Take) -> Result<Vec<Self>, StartError> {
        let mut log_dirs = Vec::new();
        for path in &config.log_dirs {
            let path = path::absolute(path).map_err(StartError::unusable(path))?;
            check_distinct(&path, &log_dirs)?;
            log_dirs.push(Self::inspect(path, take)?);
        }
        Ok(log_dirs)
    }

    /// Takes and reads a log dir, and writes nothing.
    fn inspect(path: PathBuf, take: Take) -> Result<Self, StartError> {
        if !path.try_exists().map_err(StartError::unusable(&path))? {
            return Ok(Self {
                path,
                lock: None,
                identity: None,
            });
        }
        let is_kafkas = |file: &Path| file.exists() && !markers::is_for_tools(file);
        if let Some(evidence) = KAFKA_FILES.into_iter().find(|it| is_kafkas(&path.join(it))) {
            return Err(StartError::ApacheKafka { path, evidence });
        }
        let lock = Some(take(&path)?);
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

fn open(path: &Path) -> Result<File, StartError> {
    // Through `.`, a path that is not a folder fails to open.
    File::open(path.join(".")).map_err(StartError::unusable(path))
}

fn lock(path: &Path) -> Result<File, StartError> {
    let folder = open(path)?;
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
        Log::create(&metadata, identity.id)?;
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
        return Ok(fresh_identity(config));
    };
    let cluster = used.iter().find_map(|(_, it)| it.cluster.as_ref());
    let cluster_id = config.cluster_id.as_ref().or(cluster.map(|it| &it.id));

    let mut present = BTreeMap::new();
    for &(path, identity) in &used {
        if let (Some(cluster), Some(cluster_id)) = (&identity.cluster, cluster_id) {
            check_owner(path, identity.node, cluster, cluster_id, config)?;
        }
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
        cluster: cluster.cloned(),
        node: config.node_id,
        log_dirs: present,
        ..first.clone()
    })
}

fn fresh_identity(config: &BrokerConfig) -> Identity {
    let id = Uuid::new_v4();
    Identity {
        cluster: None,
        node: config.node_id,
        id,
        metadata_holder: id,
        log_dirs: BTreeMap::new(),
    }
}

fn check_owner(
    path: &Path,
    node: NodeId,
    cluster: &Cluster,
    cluster_id: &str,
    config: &BrokerConfig,
) -> Result<(), StartError> {
    if cluster.id != cluster_id {
        return Err(StartError::ForeignCluster {
            path: path.to_owned(),
            found: cluster.id.clone(),
            expected: cluster_id.to_owned(),
        });
    }
    if node != config.node_id {
        return Err(StartError::ForeignNode {
            path: path.to_owned(),
            found: node,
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
        let found = identity.as_ref().expect("every log dir has one by now");
        let current = Identity {
            id: found.id,
            ..shared.clone()
        };
        if *found != current {
            let written = current.write(&path.join(OWN_FOLDER));
            written.map_err(StartError::unusable(path))?;
        }
    }
    Ok(shared)
}

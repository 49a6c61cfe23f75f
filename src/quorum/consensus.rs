//! What a node with the controller role runs: Raft, and the active controller's duties
//! whenever it leads.
//!
//! # Failure
//! If Raft stops, which means that a write failed, the process stops.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use openraft::async_runtime::watch::WatchReceiver;
use openraft::{Config, Instant, Raft, RaftMetrics, ReadPolicy, SnapshotPolicy};
use tokio::sync::{Mutex, mpsc};

use super::calls::{ControllerCall, Fault, encode};
use super::deciding::Job;
use super::log::Log;
use super::machine::{Machine, Snapshots};
use super::mirror::Followers;
use super::myself::Myself;
use super::network::Network;
use super::raft::{Membership, Reign, Types};
use super::sessions::Sessions;
use super::{StartError, WAITING_REQUESTS_MAX};
use crate::config::BrokerConfig;

/// The log may grow to this length, or to the snapshot's if that is more, before the next
/// snapshot. So snapshots at most double the bytes that are written and replayed.
const LOG_LENGTH_BEFORE_SNAPSHOT: u64 = 64 * 1024;

/// Raft's queues hold little, because only one write is in flight.
const RAFT_QUEUE_LENGTH: u64 = 1024;

/// An entry may hold the changes of many partitions.
pub const ENTRIES_PER_CALL_MAX: u64 = 32;

pub struct Consensus {
    pub myself: Arc<Myself>,
    pub raft: Raft<Types, Machine>,
    pub log: Log,
    pub jobs: mpsc::Sender<Job>,
    pub sessions: Sessions,
    pub followers: Followers,
    /// Held while the membership is being changed.
    pub reseating: Mutex<()>,
    folder: PathBuf,
    snapshots: Arc<Snapshots>,
}

impl Consensus {
    /// Opens the files in `folder`, and starts Raft on them.
    pub async fn start(myself: Arc<Myself>, folder: &Path) -> Result<Arc<Self>, StartError> {
        let log = Log::open(folder, myself.voter.folder)?;
        let machine = Machine::open(folder, myself.known.clone())?;
        let snapshots = machine.snapshots();
        let (config, network) = (raft_config(&myself.config), Network::new(myself.clone()));
        let raft = Raft::new(myself.voter, config, network, log.clone(), machine).await;
        let (jobs, queue) = mpsc::channel(WAITING_REQUESTS_MAX);
        let consensus = Arc::new(Self {
            myself,
            raft: raft.map_err(|error| StartError::damaged(folder, error))?,
            log,
            jobs,
            sessions: Sessions::default(),
            followers: Followers::default(),
            reseating: Mutex::default(),
            folder: folder.to_owned(),
            snapshots,
        });
        tokio::spawn(consensus.clone().track_raft());
        tokio::spawn(consensus.clone().take_snapshots());
        tokio::spawn(consensus.clone().decide_jobs(queue));
        tokio::spawn(consensus.clone().supervise_brokers());
        tokio::spawn(consensus.clone().watch_leaders());
        Ok(consensus)
    }

    pub async fn answer(&self, call: ControllerCall) -> Result<Bytes, Fault> {
        use ControllerCall::*;
        Ok(match call {
            Decide { name, request } => encode(&self.decide(name, request).await?),
            Claim(claim) => encode(&self.check_claim(&claim).await?),
            Join {
                voter,
                address,
                wants_vote,
            } => encode(&self.admit(voter, address, wants_vote).await?),
            Heartbeat { broker, epoch } => encode(&self.hear_heartbeat(broker, epoch).await?),
            Fetch { follower, start } => encode(&self.serve_fetch(follower, start).await?),
            Describe => encode(&self.describe().await?),
            AddVoter(voter) => encode(&self.add_voter(voter).await?),
            RemoveVoter(voter) => encode(&self.remove_voter(voter).await?),
            Unregister(node) => encode(&self.unregister(node).await?),
        })
    }

    pub fn metrics<T>(&self, read: impl FnOnce(&RaftMetrics<Types>) -> T) -> T {
        read(&self.raft.metrics().borrow_watched())
    }

    /// Resolves once `holds` does, or Raft has stopped.
    pub async fn until(&self, holds: impl Fn(&RaftMetrics<Types>) -> bool) {
        let mut metrics = self.raft.metrics();
        while !holds(&metrics.borrow_and_update()) {
            if metrics.changed().await.is_err() {
                std::future::pending().await
            }
        }
    }

    /// The newest in the log, which counts even before it is committed.
    pub fn membership(&self) -> Membership {
        self.metrics(|metrics| metrics.membership_config.membership().clone())
    }

    /// This node's own, while it takes itself for the leader.
    pub fn reign(&self) -> Option<Reign> {
        self.metrics(own_reign)
    }

    /// Whether this node leads, and a majority has lately said so.
    pub fn is_active(&self) -> bool {
        self.metrics(|metrics| {
            let is_sole_voter = metrics.membership_config.voter_ids().count() == 1;
            let acknowledged = metrics.last_quorum_acked.map(|it| it.elapsed());
            own_reign(metrics).is_some()
                && (is_sole_voter || acknowledged.is_some_and(|age| age < self.lease()))
        })
    }

    /// How long the others stay loyal to a leader that has fallen silent.
    pub fn lease(&self) -> Duration {
        Duration::from_millis(self.raft.config().election_timeout_max)
    }

    /// Proves that this node leads, and that its image holds all that was ever committed.
    pub async fn confirm_lead(&self) -> Result<Reign, Fault> {
        let read = self.raft.ensure_linearizable(ReadPolicy::ReadIndex).await;
        let read = read.map_err(|_| Fault::NotController)?;
        Ok(*read.committed_leader_id())
    }

    /// Starts a snapshot in the background. Raft purges the log when it is written.
    pub async fn snapshot(&self) {
        // If Raft has stopped, `track_raft` acts on that.
        let _ = self.raft.trigger().snapshot().await;
    }

    /// Waits for the writes that Raft had begun when its thread ended.
    pub async fn settle(&self) {
        if let Err(error) = self.log.close().await {
            tracing::error!("{}", StartError::unusable(&self.folder)(error));
        }
    }

    /// Passes on what Raft learns, and runs its timer only while there is someone to hear it.
    async fn track_raft(self: Arc<Self>) {
        let mut updates = self.raft.metrics();
        loop {
            self.note(&updates.borrow_and_update());
            if updates.changed().await.is_err() {
                break;
            }
        }
        let cause = match &updates.borrow_watched().running_state {
            Err(fatal) => fatal.to_string(),
            Ok(()) => "Raft has panicked".to_owned(),
        };
        let error = StartError::unusable(&self.folder)(io::Error::other(cause));
        tracing::error!("stopping: {error}");
        std::process::exit(1);
    }

    fn note(&self, metrics: &RaftMetrics<Types>) {
        let seats = metrics.membership_config.nodes();
        let controllers = seats.map(|(voter, seat)| (*voter, seat.address.clone()));
        self.myself.set_controllers(controllers.collect());
        if metrics.current_leader.is_some() {
            self.myself.hear_of(Some(metrics.vote.leader_id));
        }
        let has_peers = metrics.membership_config.nodes().count() > 1;
        if self.raft.runtime_config().is_tick_enabled() != has_peers {
            self.raft.runtime_config().tick(has_peers);
        }
    }

    async fn take_snapshots(self: Arc<Self>) {
        loop {
            let end = self.myself.applied().end;
            self.myself.until(|known| known.applied.end > end).await;
            let length_max = LOG_LENGTH_BEFORE_SNAPSHOT.max(self.snapshots.file_length());
            if self.log.file_length() > length_max {
                self.snapshot().await;
            }
        }
    }
}

pub fn own_reign(metrics: &RaftMetrics<Types>) -> Option<Reign> {
    metrics.state.is_leader().then_some(metrics.vote.leader_id)
}

/// A silent leader is replaced after the lease and then an election timeout: 2.5 to 3 times the
/// setting, which load alone does not reach. One that has ended is replaced at once.
fn raft_config(config: &BrokerConfig) -> Arc<Config> {
    let election_timeout = config.controller_quorum_election_timeout_ms;
    Arc::new(Config {
        election_timeout_min: election_timeout,
        election_timeout_max: election_timeout * 3 / 2,
        heartbeat_interval: election_timeout / 5,
        enable_tick: false,
        enable_pre_vote: Some(true),
        // It would campaign without a pre-vote, and unseat its successor.
        enable_leader_restore: Some(false),
        // A leader that hears no majority pauses, so that those which hear it can elect another.
        quorum_loss_probe_interval: Some(election_timeout * 3),
        backoff: Some("20ms 40ms 80ms ...250ms".to_owned()),
        max_payload_entries: ENTRIES_PER_CALL_MAX,
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: 0,
        api_channel_size: Some(RAFT_QUEUE_LENGTH),
        notification_channel_size: Some(RAFT_QUEUE_LENGTH),
        ..Config::default()
    })
}

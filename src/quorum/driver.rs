//! The quorum's event loop: decide, commit, publish, reply.
//!
//! Requests that arrive during one commit share the next, so a burst costs few syncs and few
//! images. One commit is in flight at a time, so each decision sees all earlier ones.
//!
//! # Failure
//! If Raft stops, which on one node means that a write failed, the process stops.

use std::collections::BTreeMap;
use std::error::Error;
use std::fmt::Display;
use std::path::PathBuf;
use std::sync::Arc;

use futures::future::BoxFuture;
use openraft::{BasicNode, Config, Raft, SnapshotPolicy};
use tokio::sync::{mpsc, watch};
use uuid::Uuid;

use super::log::Log;
use super::machine::{Machine, Snapshots};
use super::raft::{Alone, Records, Types, Voter};
use super::{Folders, StartError};
use crate::config::BrokerConfig;
use crate::controller::{Draft, RegisterBroker};
use crate::metadata::{Image, Record};
use crate::model::{ErrorCode, Refusal};

/// A commit takes no further request once it has this many.
const REQUESTS_PER_COMMIT_MAX: usize = 256;

/// The log may grow to this length, or to the snapshot's if that is more, before the next
/// snapshot. So snapshots at most double the bytes that are written and replayed.
const LOG_LENGTH_BEFORE_SNAPSHOT: u64 = 64 * 1024;

/// Raft's queues hold little, because only one write is in flight.
const RAFT_QUEUE_LENGTH: u64 = 1024;

/// Decides one request on a draft, or takes the reason why it will not be decided.
pub type Job = Box<dyn FnOnce(Result<&mut Draft, Refusal>) -> Answer + Send>;

/// Sends the reply that a [`Job`] arrived at.
pub type Answer = Box<dyn FnOnce() + Send>;

pub type Subscriber = Box<dyn FnMut(Arc<Image>) -> BoxFuture<'static, ()> + Send>;

/// What other threads send to the driver.
pub struct Inbox {
    pub jobs: mpsc::Receiver<Job>,
    pub subscribers: mpsc::UnboundedReceiver<Subscriber>,
    pub stopping: watch::Receiver<bool>,
}

pub struct Driver {
    raft: Raft<Types, Machine>,
    config: Arc<BrokerConfig>,
    folder: PathBuf,
    images: watch::Receiver<Arc<Image>>,
    log: Log,
    snapshots: Arc<Snapshots>,
}

impl Driver {
    /// Recovers the image, takes the lead, and commits this start's registration.
    pub async fn start(config: Arc<BrokerConfig>, folders: &Folders) -> Result<Self, StartError> {
        let folder = folders.metadata.clone();
        let log = Log::open(&folder)?;
        let machine = Machine::open(&folder)?;
        let (images, snapshots) = (machine.images(), machine.snapshots());
        let raft = Raft::new(folders.voter, raft_config(), Alone, log.clone(), machine).await;
        let driver = Self {
            raft: raft.map_err(|error| StartError::damaged(&folder, error))?,
            config,
            folder,
            images,
            log,
            snapshots,
        };
        driver.check_voter(folders.voter).await?;
        let led = driver.lead(folders.voter).await;
        led.map_err(|error| driver.write_failure(error))?;
        driver.register(&folders.cluster_id).await?;
        Ok(driver)
    }

    pub fn images(&self) -> watch::Receiver<Arc<Image>> {
        self.images.clone()
    }

    /// Serves until told to stop, and then refuses the jobs that still wait.
    pub async fn run(self, mut inbox: Inbox) {
        let mut subscribers = Vec::new();
        let mut jobs = Vec::new();
        loop {
            tokio::select! {
                biased;
                _ = inbox.stopping.wait_for(|stopping| *stopping) => break,
                Some(subscriber) = inbox.subscribers.recv() => subscribers.push(subscriber),
                1.. = inbox.jobs.recv_many(&mut jobs, REQUESTS_PER_COMMIT_MAX) => {}
            }
            let mut draft = self.draft();
            let answers: Vec<_> = jobs.drain(..).map(|job| job(Ok(&mut draft))).collect();
            let records = draft.into_records();
            if !records.is_empty() {
                if let Err(error) = self.commit(records).await {
                    tracing::error!("stopping: {error}");
                    std::process::exit(1);
                }
                // A subscriber that has stopped first must not hold up the stop.
                tokio::select! {
                    () = self.publish(&mut subscribers) => {}
                    _ = inbox.stopping.wait_for(|stopping| *stopping) => {}
                }
            }
            answers.into_iter().for_each(|answer| answer());
        }
        inbox.jobs.close();
        while let Some(job) = inbox.jobs.recv().await {
            job(Err(stopping()))();
        }
        self.shut_down().await;
    }

    /// A log that another broker wrote would never elect this one.
    async fn check_voter(&self, voter: Voter) -> Result<(), StartError> {
        let stranger = self.raft.with_raft_state(move |state| {
            let mut members = state.membership_state.effective().voter_ids();
            members.find(|member| *member != voter)
        });
        match stranger.await.map_err(|error| self.write_failure(error))? {
            Some(other) => {
                let fault = format!("it was written by node {other}, and this is node {voter}");
                Err(StartError::damaged(&self.folder, fault))
            }
            None => Ok(()),
        }
    }

    async fn lead(&self, voter: Voter) -> Result<(), Box<dyn Error>> {
        if self.raft.is_initialized().await? {
            self.raft.trigger().elect(false).await?;
        } else {
            // A lone voter has no address at which a peer could reach it.
            let members = BTreeMap::from([(voter, BasicNode::new(""))]);
            self.raft.initialize(members).await?;
        }
        self.raft.wait(None).current_leader(voter, "start").await?;
        self.raft.wait_for_recovery(None).await?;
        Ok(())
    }

    async fn register(&self, cluster_id: &str) -> Result<(), StartError> {
        let mut draft = self.draft();
        let registered = draft.decide(RegisterBroker {
            ready: true,
            ..RegisterBroker::new(cluster_id, &self.config, Uuid::nil(), Uuid::new_v4())
        });
        registered.map_err(|refusal| StartError::damaged(&self.folder, refusal))?;
        self.commit(draft.into_records()).await?;
        // A registration changes every partition, so replays should meet few.
        if self.images.borrow().partition_count() > 0 {
            self.snapshot().await?;
        }
        Ok(())
    }

    fn draft(&self) -> Draft {
        let image = Image::clone(&self.images.borrow());
        Draft::new(image, self.config.clone(), super::fresh_rng())
    }

    async fn commit(&self, records: Vec<Record>) -> Result<(), StartError> {
        let written = self.raft.client_write(Records(records.into())).await;
        written.map_err(|error| self.write_failure(error))?;
        if self.log.file_length() > LOG_LENGTH_BEFORE_SNAPSHOT.max(self.snapshots.file_length()) {
            self.snapshot().await?;
        }
        Ok(())
    }

    /// Starts a snapshot in the background. Raft purges the log when it is written.
    async fn snapshot(&self) -> Result<(), StartError> {
        let triggered = self.raft.trigger().snapshot().await;
        triggered.map_err(|error| self.write_failure(error))
    }

    async fn publish(&self, subscribers: &mut [Subscriber]) {
        let image = self.images.borrow().clone();
        for subscriber in subscribers {
            subscriber(image.clone()).await;
        }
    }

    async fn shut_down(self) {
        if let Err(error) = self.raft.shutdown().await {
            tracing::error!("the metadata quorum did not stop cleanly: {error}");
        }
        if let Err(error) = self.log.settle().await {
            tracing::error!("{}", self.write_failure(error));
        }
    }

    fn write_failure(&self, cause: impl Display) -> StartError {
        StartError::unusable(&self.folder)(std::io::Error::other(cause.to_string()))
    }
}

pub fn stopping() -> Refusal {
    Refusal::new(ErrorCode::NotController, "The broker is shutting down.")
}

fn raft_config() -> Arc<Config> {
    Arc::new(Config {
        // A lone voter elects itself once, and then needs no timer.
        enable_tick: false,
        enable_heartbeat: false,
        enable_elect: false,
        enable_leader_restore: Some(false),
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: 0,
        api_channel_size: Some(RAFT_QUEUE_LENGTH),
        notification_channel_size: Some(RAFT_QUEUE_LENGTH),
        ..Config::default()
    })
}

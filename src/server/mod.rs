//! Starts a node's parts in order, and stops them.

mod check;
mod listeners;
mod machine;
mod places;
mod recovery;
mod salvage;

use std::io;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use futures::FutureExt;
use futures::executor::block_on;

use crate::config::BrokerConfig;
use crate::group::Groups;
use crate::net::{BindError, GuardError, Guards};
use crate::quorum::{self, Folders, Quorum};
use crate::shard::{Node, Placement, Shard};
use crate::storage::RecoveryError;
use crate::transaction::Transactions;
use crate::{coordinator, runtime};
pub use check::{Finding, Outcome, check};
use listeners::Sockets;
use recovery::recover;

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Bind(#[from] BindError),
    #[error(transparent)]
    Guard(#[from] GuardError),
    #[error(
        "{0}. This broker's dynamic settings apply to it: put back what they need, start, and \
         then change them with kafka-configs"
    )]
    DynamicGuard(GuardError),
    #[error(transparent)]
    Runtime(#[from] runtime::StartError),
    #[error(transparent)]
    Quorum(#[from] quorum::StartError),
    #[error(transparent)]
    Recovery(#[from] RecoveryError),
    #[error(
        "{} holds records of partition {index} of {topic:?}, which {problem}. Restore the log \
         dirs from one backup, and set log.dirs as it was",
        log_dir.display()
    )]
    Mismatch {
        log_dir: PathBuf,
        topic: String,
        index: i32,
        problem: &'static str,
    },
    #[error(
        "{damage}. Starting could lose acknowledged records, and {reason}. Nothing was dropped. \
         Restore the log dirs from a backup, or see what can be saved with: corelog log repair \
         {log_dir:?}"
    )]
    Lossy {
        damage: String,
        reason: String,
        log_dir: PathBuf,
    },
    #[error("cannot start: {0}")]
    System(#[from] io::Error),
}

/// A running node. There can be one in a process.
pub struct Server {
    parts: Parts,
    guards: Arc<Guards>,
    /// Holds the locks on the log dirs.
    folders: Arc<Folders>,
}

enum Parts {
    Broker(Arc<Node>),
    /// A node that is only a controller has no shards.
    Controller(Quorum),
}

impl Server {
    /// Returns once the node serves, which in a cluster takes a majority of the voters.
    pub fn start(mut config: BrokerConfig) -> Result<Self, StartError> {
        // What can fail without touching the data comes first.
        let mut sockets = Sockets::bind(&mut config)?;
        let config = Arc::new(config);
        let guards = Arc::new(Guards::load(config.clone())?);
        let http = sockets.start_http()?;
        let server = match config.topology.is_broker {
            true => Self::start_broker(config, guards, sockets)?,
            false => Self::start_controller(config, guards, sockets)?,
        };
        if let Some(http) = http {
            http.open(match &server.parts {
                Parts::Broker(node) => Some(node.clone()),
                Parts::Controller(_) => None,
            });
        }
        Ok(server)
    }

    fn start_controller(
        config: Arc<BrokerConfig>,
        guards: Arc<Guards>,
        sockets: Sockets,
    ) -> Result<Self, StartError> {
        let folders = Arc::new(Folders::claim(&config)?);
        let quorum = Quorum::start(config, guards.clone(), folders.clone(), sockets.controller)?;
        let parts = Parts::Controller(quorum);
        Ok(Self {
            parts,
            guards,
            folders,
        })
    }

    fn start_broker(
        config: Arc<BrokerConfig>,
        guards: Arc<Guards>,
        mut sockets: Sockets,
    ) -> Result<Self, StartError> {
        let cpus = machine::shard_cpus(&config)?;
        let memory = machine::shard_memory(&config, cpus.len())?;
        let mailboxes = machine::start_shards(cpus)?;

        let folders = Arc::new(Folders::claim(&config)?);
        for mailbox in &mailboxes {
            let locks = folders.share_locks()?;
            block_on(mailbox.run(async move || runtime::hold_locks(&locks)))?;
        }
        let for_quorum = std::mem::take(&mut sockets.controller);
        let quorum = Quorum::start(config.clone(), guards.clone(), folders.clone(), for_quorum)?;
        let node = Arc::new(Node {
            config,
            memory,
            guards: guards.clone(),
            quorum,
            mailboxes,
            meters: Default::default(),
            throttles: Default::default(),
            turned_away: Default::default(),
        });
        let (runs, logs) = block_on(recover(&node, &folders, &node.quorum.image()))?;
        node.quorum
            .report_recovery(logs.keys().copied().collect())?;

        let image = node.quorum.image();
        let mut placement = Placement::new(node.clone(), logs);
        for (shard, mailbox) in node.shards().zip(&node.mailboxes) {
            let (node, runs, view) = (node.clone(), runs.clone(), placement.view());
            block_on(mailbox.run(async move || Shard::install(shard, node, &runs, view)));
        }
        // The static settings alone may admit those whom the dynamic ones keep out.
        block_on(guards.clone().follow(&image)).map_err(StartError::DynamicGuard)?;
        block_on(placement.publish(image));
        follow_metadata(&node, placement);
        block_on(node.run_on_all(async |shard| start_duties(shard)));
        sockets.serve(&node)?;
        let checked = node.clone();
        node.quorum.serve(move || {
            let settled = checked.run_on_all(async |shard| shard.settled().await);
            settled.map(drop).boxed()
        });
        let parts = Parts::Broker(node);
        Ok(Self {
            parts,
            guards,
            folders,
        })
    }

    /// Reads the key stores, trust stores and JAAS file again.
    pub fn reload_security(&self) {
        self.guards.reload(|_| true);
    }

    /// Hands over what the node leads, finishes the commits under way, and leaves the files as
    /// Kafka's tools expect them.
    pub fn stop(self) {
        match self.parts {
            Parts::Controller(quorum) => quorum.stop(),
            Parts::Broker(node) => {
                node.quorum.stop();
                block_on(node.run_on_all(async |shard| shard.stop().await));
                if let Err(error) = self.folders.seal() {
                    tracing::warn!("the next start will take this stop for a crash: {error}");
                }
            }
        }
    }
}

/// Passes each later image on to the guards, and then to the shards.
fn follow_metadata(node: &Node, placement: Placement) {
    let placement = Arc::new(tokio::sync::Mutex::new(placement));
    let guards = node.guards.clone();
    node.quorum.subscribe(move |image| {
        let (placement, guards) = (placement.clone(), guards.clone());
        async move {
            guards.follow(&image).await.unwrap_or_else(GuardError::log);
            placement.lock().await.publish(image).await;
        }
        .boxed()
    });
}

/// Starts what a shard does unasked.
fn start_duties(shard: Rc<Shard>) {
    runtime::spawn(coordinator::follow::<Groups>(shard.clone()));
    runtime::spawn(coordinator::follow::<Transactions>(shard.clone()));
    shard.start_cleanup();
    shard.start_leading();
    shard.start_mending();
}

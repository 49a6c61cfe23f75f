//! The control plane: a Raft log of metadata records, the controllers that extend it, and each
//! node's part in that. It all runs on one thread, beside the shards.
//!
//! A lone node is a quorum of one. `docs/metadata.md` describes the files and the calls.
//!
//! # Invariants
//! A request is answered only after a majority of the voters has synced its records, and after
//! every subscriber on this node has taken in an image that holds them.
//!
//! # Limits
//! While [`WAITING_REQUESTS_MAX`] requests wait, further ones get a retriable refusal.

// What is on the disk.
mod durable;
mod error;
mod folders;
mod frames;
mod identity;
mod inspection;
mod log;
mod machine;
mod markers;
mod raft;
mod snapshot_files;

// How nodes talk.
mod calls;
mod clearance;
mod myself;
mod network;
mod requests;
mod wire;

// What a controller does.
mod consensus;
mod deciding;
mod report;
mod sessions;
mod strangers;
mod succession;
mod voters;

// What every node does.
mod administration;
mod founding;
mod joining;
mod member;
mod mirror;
mod registration;
mod service;
mod tools;

#[doc(hidden)]
pub mod parsers;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::net::TcpListener;
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::executor::block_on;
use futures::future::BoxFuture;
use tokio::runtime::{Handle, Runtime};
use tokio::sync::{mpsc, oneshot};
use uuid::Uuid;

pub use self::administration::Administration;
use self::consensus::Consensus;
pub use self::error::StartError;
pub use self::folders::Folders;
pub use self::inspection::Inspection;
use self::member::{Member, Subscriber};
use self::myself::Myself;
use self::registration::Registration;
pub use self::requests::Named;
use crate::config::BrokerConfig;
use crate::metadata::Image;
use crate::model::{BrokerEpoch, ErrorCode, PartitionId, Refusal};
use crate::net::Guards;

pub const WAITING_REQUESTS_MAX: usize = 16 * 1024;

/// For a request without a timeout of its own. Clients give up after about 30 seconds.
pub const REQUEST_PATIENCE: Duration = Duration::from_secs(10);

/// A stop waits this long for a snapshot or a name look-up.
const BACKGROUND_PATIENCE: Duration = Duration::from_secs(5);

/// The handle through which any thread reads and changes the metadata.
pub struct Quorum {
    runtime: Handle,
    member: Arc<Member>,
    registration: Arc<Registration>,
    subscribers: mpsc::UnboundedSender<Subscriber>,
    /// The thread ends when the sender is dropped.
    thread: Mutex<Option<(oneshot::Sender<()>, JoinHandle<()>)>>,
}

impl Quorum {
    /// Blocks until the node is part of its cluster and its image is current. `sockets` are
    /// those of the controller listeners.
    pub fn start(
        config: Arc<BrokerConfig>,
        guards: Arc<Guards>,
        folders: Arc<Folders>,
        sockets: Vec<TcpListener>,
    ) -> Result<Self, StartError> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .thread_name("quorum-worker")
            .build()
            .map_err(StartError::System)?;
        let member = runtime.block_on(open(config, guards, folders, sockets))?;
        let (subscribers, newcomers) = mpsc::unbounded_channel();
        runtime.spawn(member.clone().publish(newcomers));
        let quorum = Self {
            runtime: runtime.handle().clone(),
            registration: Arc::new(Registration::new(member.clone())),
            member,
            subscribers,
            thread: Mutex::new(Some(run_on_thread(runtime)?)),
        };
        let mut started = quorum.block_on(quorum.member.clone().join());
        if started.is_ok() && quorum.member.myself.config.topology.is_broker {
            started = quorum.block_on(quorum.registration.clone().announce(None));
        }
        started.inspect_err(|_| quorum.stop())?;
        Ok(quorum)
    }

    /// Says which logs the broker has recovered. From here on the image holds this start's
    /// registration, which gives each partition that the broker leads a new epoch.
    pub fn report_recovery(&self, logs: BTreeSet<PartitionId>) -> Result<(), StartError> {
        self.block_on(self.registration.clone().announce(Some(logs)))
    }

    /// Blocks until the broker is unfenced. It stays so for as long as `health_check` resolves.
    pub fn serve(&self, health_check: impl Fn() -> BoxFuture<'static, ()> + Send + Sync + 'static) {
        self.block_on(self.registration.clone().serve(Box::new(health_check)));
    }

    /// The newest committed image that this node has.
    pub fn image(&self) -> Arc<Image> {
        self.member.myself.known.borrow().shown.image.clone()
    }

    /// That of this broker's registration.
    pub fn broker_epoch(&self) -> BrokerEpoch {
        self.registration.epoch()
    }

    /// Whether silence cannot yet have made the controller fence this broker.
    pub fn is_in_session(&self, now: Instant) -> bool {
        self.registration.is_in_session(now)
    }

    /// Whether this broker is unfenced and in session, and is not stopping.
    pub fn is_serving(&self, now: Instant) -> bool {
        self.registration.is_serving(now)
    }

    /// Has `subscriber` called and awaited, on the quorum's thread, with the present image and
    /// with later ones. While it is busy, all but the newest are passed over.
    pub fn subscribe(
        &self,
        subscriber: impl FnMut(Arc<Image>) -> BoxFuture<'static, ()> + Send + 'static,
    ) {
        // After a stop there are no later images.
        let _ = self.subscribers.send(Box::new(subscriber));
    }

    /// Has the active controller decide `request`, whether or not the reply is awaited. After
    /// `REQUEST_TIMED_OUT` it may have been carried out, or not.
    pub fn ask<R: Named>(
        &self,
        request: R,
        patience: Duration,
    ) -> impl Future<Output = Result<R::Reply, Refusal>> + Send + use<R> {
        let member = self.member.clone();
        self.run(async move { member.ask(request, patience).await })
    }

    /// Answers one of Kafka's requests about the quorum.
    pub fn administer<R: Administration>(
        &self,
        request: R,
        version: i16,
    ) -> impl Future<Output = R::Response> + Send + use<R> {
        let member = self.member.clone();
        self.run(async move { request.answer(&member, version).await })
            .map(|answered| answered.unwrap_or_else(R::refused))
    }

    /// Hands over what this node leads, refuses all requests that remain, and ends the thread.
    pub fn stop(&self) {
        let thread = self.thread.lock().expect("a panic ends the process").take();
        let Some((running, thread)) = thread else {
            return;
        };
        let (registration, consensus) = (self.registration.clone(), self.member.consensus.clone());
        self.block_on(async move {
            registration.leave().await;
            if let Some(consensus) = consensus {
                consensus.hand_over().await;
            }
        });
        drop(running);
        thread.join().expect("a panic ends the process");
        if let Some(consensus) = &self.member.consensus {
            block_on(consensus.settle());
        }
    }

    fn run<T, Work>(&self, work: Work) -> impl Future<Output = Result<T, Refusal>> + use<T, Work>
    where
        T: Send + 'static,
        Work: Future<Output = Result<T, Refusal>> + Send + 'static,
    {
        self.runtime.spawn(work).map(|ended| {
            let stopped = || Refusal::new(ErrorCode::RequestTimedOut, "The broker is stopping.");
            ended.unwrap_or_else(|_| Err(stopped()))
        })
    }

    fn block_on<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) -> T {
        block_on(self.runtime.spawn(work)).expect("the quorum's thread runs")
    }
}

/// How long to wait for a request with this timeout. To Kafka, zero means not to wait for the
/// change at all; here the answer always tells of it.
pub fn patience_for(timeout_ms: i32) -> Duration {
    match u64::try_from(timeout_ms) {
        Ok(millis @ 1..) => Duration::from_millis(millis),
        _ => REQUEST_PATIENCE,
    }
}

async fn open(
    config: Arc<BrokerConfig>,
    guards: Arc<Guards>,
    folders: Arc<Folders>,
    sockets: Vec<TcpListener>,
) -> Result<Arc<Member>, StartError> {
    let myself = Arc::new(Myself {
        config,
        guards,
        voter: folders.voter,
        incarnation: Uuid::new_v4(),
        cluster: folders.cluster().map_or_else(OnceLock::new, OnceLock::from),
        callers_cluster: OnceLock::new(),
        known: Default::default(),
    });
    if !myself.config.topology.is_controller {
        return Ok(Arc::new(Member::new(myself, folders, None)));
    }
    let consensus = Consensus::start(myself.clone(), &folders.metadata).await?;
    let member = Arc::new(Member::new(myself, folders, Some(consensus.clone())));
    member.resume_founding().await?;
    for (socket, own) in sockets
        .into_iter()
        .zip(&member.myself.config.topology.listeners)
    {
        let listener = socket.set_nonblocking(true).and(socket.try_into());
        let listener = listener.map_err(StartError::System)?;
        let (member, consensus) = (member.clone(), consensus.clone());
        tokio::spawn(service::accept_all(
            listener,
            own.name.clone(),
            member,
            consensus,
        ));
    }
    Ok(member)
}

fn run_on_thread(runtime: Runtime) -> Result<(oneshot::Sender<()>, JoinHandle<()>), StartError> {
    let (running, stopped) = oneshot::channel();
    let thread = thread::Builder::new().name("quorum".into()).spawn(move || {
        let _ = runtime.block_on(stopped);
        runtime.shutdown_timeout(BACKGROUND_PATIENCE);
    });
    Ok((running, thread.map_err(StartError::System)?))
}

/// A generator that the operating system seeded.
fn fresh_rng() -> fastrand::Rng {
    let (high, low) = Uuid::new_v4().as_u64_pair();
    fastrand::Rng::with_seed(high ^ low)
}

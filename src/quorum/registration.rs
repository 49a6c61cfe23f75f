//! A broker's standing with the controller: it registers, sends heartbeats, asks to be
//! unfenced whenever it finds itself fenced and healthy, and says when it leaves.
//!
//! # Invariants
//! - A heartbeat is sent only after every shard and disk has responded, and only while the
//!   metadata keeps arriving. So a broker that stalls in any part is fenced.
//! - A broker is unfenced only at its own request, after its shards have seen it fenced.
//! - A lone node sends no heartbeat, and neither its start nor its stop fences it.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use futures::future::BoxFuture;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::calls::{ControllerCall, Fault, within};
use super::member::{Member, RETRY_INTERVAL};
use super::myself::Known;
use super::sessions::Renewal;
use super::{REQUEST_PATIENCE, StartError};
use crate::controller::{FenceBroker, RegisterBroker, ShutDownBroker, UnfenceBroker};
use crate::metadata::Standing;
use crate::model::{BrokerEpoch, ErrorCode, NodeId, PartitionId};

const PURPOSE: &str = "heartbeat";

/// Without a controller for this long, a stop goes ahead uncontrolled.
const FAREWELL_PATIENCE: Duration = Duration::from_secs(2);

/// A heartbeat that takes longer is sent again on a new connection.
const HEARTBEAT_PATIENCE: Duration = Duration::from_secs(2);

const UNREGISTERED: i64 = -1;
const ENDLESS: u64 = u64::MAX;

/// Resolves once every shard and disk has responded.
pub type HealthCheck = Box<dyn Fn() -> BoxFuture<'static, ()> + Send + Sync>;

pub struct Registration {
    member: Arc<Member>,
    node: NodeId,
    epoch: AtomicI64,
    /// In milliseconds since `started`.
    session_end: AtomicU64,
    started: Instant,
    /// Unset until the logs are recovered.
    health_check: OnceLock<HealthCheck>,
    heartbeat_wanted: Notify,
    heartbeat_answered: Notify,
    is_leaving: AtomicBool,
}

impl Registration {
    pub fn new(member: Arc<Member>) -> Self {
        Self {
            node: member.myself.voter.node,
            member,
            epoch: UNREGISTERED.into(),
            session_end: 0.into(),
            started: Instant::now(),
            health_check: OnceLock::new(),
            heartbeat_wanted: Notify::new(),
            heartbeat_answered: Notify::new(),
            is_leaving: false.into(),
        }
    }

    pub fn epoch(&self) -> BrokerEpoch {
        BrokerEpoch(self.epoch.load(Ordering::Relaxed))
    }

    pub fn is_in_session(&self, now: Instant) -> bool {
        match self.session_end.load(Ordering::Relaxed) {
            ENDLESS => true,
            end => self.millis_at(now) < end,
        }
    }

    pub fn is_serving(&self, now: Instant) -> bool {
        self.standing(&self.member.myself.known.borrow()) == Some(Standing::Active)
            && self.is_in_session(now)
            && !self.is_leaving.load(Ordering::Relaxed)
    }

    /// Registers before the logs are recovered if there are other brokers to lead meanwhile.
    /// A lone node waits until afterwards, and so starts with one commit. So does one that has
    /// given up a log dir, since only then can it say which replicas it still has.
    pub async fn announce(
        self: Arc<Self>,
        recovered: Option<BTreeSet<PartitionId>>,
    ) -> Result<(), StartError> {
        let is_alone = self.member.myself.known.borrow().is_alone(self.node);
        let folders = &self.member.folders;
        let has_given_up_log_dir = folders.has_given_up_log_dir();
        let is_early = recovered.is_none() && (is_alone || has_given_up_log_dir);
        if self.epoch().0 != UNREGISTERED || is_early {
            return Ok(());
        }
        let request = RegisterBroker {
            may_have_lost_records: folders.may_have_lost_records(),
            survivors: recovered.filter(|_| has_given_up_log_dir),
            ready: is_alone,
            ..self.member.myself.registration()
        };
        self.register(request).await?;
        folders.vouch_for_records(self.member.myself.config.sync)?;
        // A registration touches every partition of the broker, so replays should meet few.
        if let Some(consensus) = &self.member.consensus
            && self.member.myself.applied().image.partition_count() > 0
        {
            consensus.snapshot().await;
        }
        tokio::spawn(self.send_heartbeats());
        Ok(())
    }

    /// Resolves once the broker is unfenced and in session, and keeps it so.
    pub async fn serve(self: Arc<Self>, health_check: HealthCheck) {
        self.health_check.get_or_init(|| health_check);
        tokio::spawn(self.clone().keep_standing());
        self.until(|standing| standing == Some(Standing::Active))
            .await;
        loop {
            let answered = self.heartbeat_answered.notified();
            if self.is_in_session(Instant::now()) {
                return;
            }
            answered.await;
        }
    }

    /// Has the partitions that this broker leads moved to others.
    pub async fn leave(&self) {
        self.is_leaving.store(true, Ordering::Relaxed);
        let (member, broker, epoch) = (&self.member, self.node, self.epoch());
        let is_alone = member.myself.known.borrow().is_alone(broker);
        if is_alone || epoch.0 == UNREGISTERED || !member.myself.config.controlled_shutdown_enable {
            return;
        }
        let leaving = async {
            within(FAREWELL_PATIENCE, async {
                Ok(member.reach_controller(PURPOSE).await)
            })
            .await?;
            (member.ask(ShutDownBroker { broker, epoch }, REQUEST_PATIENCE / 2)).await?;
            (member.ask(FenceBroker { broker, epoch }, FAREWELL_PATIENCE)).await?;
            Ok::<_, Fault>(())
        };
        if let Err(fault) = leaving.await {
            tracing::warn!("stopping without the controller's leave: {fault}");
        }
    }

    async fn register(&self, request: RegisterBroker) -> Result<(), StartError> {
        loop {
            let refusal = match self.member.ask(request.clone(), REQUEST_PATIENCE).await {
                Ok(epoch) => {
                    self.epoch.store(epoch.0, Ordering::Relaxed);
                    return Ok(());
                }
                Err(refusal) => refusal,
            };
            match refusal.code {
                ErrorCode::RequestTimedOut => tracing::info!("registering again: {refusal}"),
                ErrorCode::DuplicateBrokerRegistration => drop(self.member.claim_id(true).await?),
                _ => return Err(StartError::NotRegistered(refusal)),
            }
            sleep(RETRY_INTERVAL).await;
        }
    }

    async fn keep_standing(self: Arc<Self>) {
        loop {
            self.until(|standing| matches!(standing, None | Some(Standing::Fenced)))
                .await;
            let answered = self.heartbeat_answered.notified();
            self.heartbeat_wanted.notify_one();
            answered.await;
            if self.is_leaving.load(Ordering::Relaxed) {
                return;
            }
            let standing = self.standing(&self.member.myself.known.borrow());
            if standing.is_some() {
                self.ask_to_be_unfenced().await;
            } else if let Err(error) = self.register_again().await {
                tracing::error!("stopping: {error}");
                std::process::exit(1);
            }
            self.heartbeat_wanted.notify_one();
        }
    }

    async fn ask_to_be_unfenced(&self) {
        let (broker, epoch) = (self.node, self.epoch());
        let request = UnfenceBroker { broker, epoch };
        if let Err(refusal) = self.member.ask(request, REQUEST_PATIENCE).await {
            tracing::warn!("this broker is still fenced: {refusal}");
            sleep(RETRY_INTERVAL).await;
        }
    }

    async fn register_again(&self) -> Result<(), StartError> {
        tracing::warn!("this broker's registration was removed or replaced: registering again");
        self.member.claim_id(true).await?;
        self.register(self.member.myself.registration()).await
    }

    async fn send_heartbeats(self: Arc<Self>) {
        let myself = &self.member.myself;
        let is_needless = |known: &Known| {
            known.is_alone(self.node) && self.standing(known) == Some(Standing::Active)
        };
        loop {
            tokio::select! {
                biased;
                () = myself.until(is_needless) => {
                    self.session_end.store(ENDLESS, Ordering::Relaxed);
                    self.heartbeat_answered.notify_waiters();
                    myself.until(|known| !is_needless(known)).await;
                    self.session_end.store(0, Ordering::Relaxed);
                }
                _ = self.send_to_one_controller() => sleep(RETRY_INTERVAL).await,
            }
        }
    }

    async fn send_to_one_controller(&self) -> Result<(), Fault> {
        let (member, myself) = (&self.member, &self.member.myself);
        let interval = Duration::from_millis(myself.config.broker_heartbeat_interval_ms);
        let mut line = member.reach_controller(PURPOSE).await;
        let reign = myself.known.borrow().reign;
        loop {
            if let Some(health_check) = self.health_check.get() {
                health_check().await;
            }
            let (sent, broker, epoch) = (Instant::now(), self.node, self.epoch());
            let call = member.call_on(
                &mut line,
                PURPOSE,
                ControllerCall::Heartbeat { broker, epoch },
            );
            let Renewal { session, end } = within(HEARTBEAT_PATIENCE, call).await?;
            (self.session_end).store(self.millis_at(sent + session), Ordering::Relaxed);
            myself.until(|known| known.applied.end >= end).await;
            self.heartbeat_answered.notify_waiters();
            tokio::select! {
                _ = timeout(interval, self.heartbeat_wanted.notified()) => {}
                () = line.closed() => return Ok(()),
                () = myself.until(|known| known.reign > reign) => return Ok(()),
            }
        }
    }

    /// As the shards see it. `None` if the metadata does not hold this run's registration.
    fn standing(&self, known: &Known) -> Option<Standing> {
        let broker = known.shown.image.broker(self.node)?;
        (broker.epoch == self.epoch()).then_some(broker.standing)
    }

    async fn until(&self, holds: impl Fn(Option<Standing>) -> bool) {
        let myself = &self.member.myself;
        myself.until(|known| holds(self.standing(known))).await;
    }

    fn millis_at(&self, instant: Instant) -> u64 {
        instant.saturating_duration_since(self.started).as_millis() as u64
    }
}

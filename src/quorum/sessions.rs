//! How the active controller tells living brokers from dead ones, and its periodic duties.
//!
//! A broker is fenced at once if its heartbeats' connection drops and its listener is gone,
//! and otherwise after `broker.session.timeout.ms` of silence.
//!
//! # Invariants
//! Silence is counted in sweeps, not by the clock. So a controller that was paused or starved
//! does not take its own absence for that of the brokers.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::sleep;

use super::calls::{Claim, Fault};
use super::consensus::{Consensus, own_reign};
use super::myself::Known;
use super::wire;
use crate::config::Address;
use crate::controller::{FenceBroker, Rebalance};
use crate::metadata::{Broker, Standing};
use crate::model::{BrokerEpoch, NodeId};

/// By the first sweep of a new controller, a living broker has usually sent a heartbeat.
const SWEEP_INTERVAL: Duration = Duration::from_millis(200);

/// Emptied whenever this node stops leading.
#[derive(Default)]
pub struct Sessions(watch::Sender<BTreeMap<NodeId, Session>>);

#[derive(Clone, Copy)]
struct Session {
    epoch: BrokerEpoch,
    stage: Stage,
    silence: Duration,
    heartbeats: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Open,
    Fencing,
    Closed,
}

/// The reply to a heartbeat.
#[derive(Serialize, Deserialize)]
pub struct Renewal {
    /// For how long silence will not fence the broker. Zero if it is fenced.
    pub session: Duration,
    /// Where the committed log ends.
    pub end: u64,
}

impl Session {
    fn open(epoch: BrokerEpoch) -> Self {
        Self {
            epoch,
            stage: Stage::Open,
            silence: Duration::ZERO,
            heartbeats: 0,
        }
    }
}

impl Sessions {
    /// Edits the session of this registration, and opens one if there is none.
    fn edit<T>(&self, broker: &Broker, edit: impl FnOnce(&mut Session) -> T) -> T {
        let mut result = None;
        self.0.send_modify(|sessions| {
            let opened = Session::open(broker.epoch);
            let session = sessions.entry(broker.id).or_insert(opened);
            if session.epoch < broker.epoch {
                *session = opened;
            }
            let mut outdated = opened;
            let is_current = session.epoch == broker.epoch;
            result = Some(edit(if is_current { session } else { &mut outdated }));
        });
        result.expect("the edit has run")
    }

    fn heartbeats(&self, broker: &Broker) -> u64 {
        self.edit(broker, |session| session.heartbeats)
    }
}

impl Consensus {
    pub async fn hear_heartbeat(&self, id: NodeId, epoch: BrokerEpoch) -> Result<Renewal, Fault> {
        self.confirm_lead().await?;
        let is_unfenced = self.registration(id, epoch).is_some_and(|broker| {
            self.sessions.edit(&broker, |session| {
                session.heartbeats += 1;
                session.silence = Duration::ZERO;
                if session.stage == Stage::Closed {
                    session.stage = Stage::Open;
                }
                session.stage == Stage::Open && broker.standing != Standing::Fenced
            })
        });
        Ok(Renewal {
            session: self.session_timeout() * u32::from(is_unfenced),
            end: self.myself.applied().end,
        })
    }

    /// The connection that carried a broker's heartbeats has closed.
    pub async fn miss_heartbeats(&self, id: NodeId, epoch: BrokerEpoch) {
        if let (Some(_), Some(broker)) = (self.reign(), self.registration(id, epoch)) {
            self.fence_if_gone(broker).await;
        }
    }

    /// Whether another living process is registered as the claimant's broker. That takes until
    /// its next heartbeat, or until its session ends.
    pub async fn has_rival_broker(&self, claim: &Claim) -> bool {
        // A lone node keeps no sessions, and its only broker is its own earlier run.
        let is_alone = self.myself.known.borrow().is_alone(self.myself.voter.node);
        let image = self.myself.applied().image;
        let Some(broker) = image.broker(claim.voter.node).filter(|_| !is_alone) else {
            return false;
        };
        // The claimant could not have its folder and ports if that process still did.
        let is_restart = broker.directory == claim.voter.folder
            && broker.endpoints == claim.endpoints
            && !claim.was_displaced;
        let heartbeats = self.sessions.heartbeats(broker);
        let is_dormant = broker.standing == Standing::Fenced && heartbeats == 0;
        if broker.incarnation == claim.incarnation || is_restart || is_dormant {
            return false;
        }
        let mut sessions = self.sessions.0.subscribe();
        let settled = sessions.wait_for(|sessions| {
            (sessions.get(&broker.id))
                .is_none_or(|it| it.stage == Stage::Closed || it.heartbeats != heartbeats)
        });
        settled.await.is_ok_and(|sessions| {
            (sessions.get(&broker.id)).is_some_and(|it| it.heartbeats > heartbeats)
        })
    }

    pub async fn supervise_brokers(self: Arc<Self>) {
        let node = self.myself.voter.node;
        loop {
            // Before it knows any controller, a lone node cannot tell that it is alone.
            let has_peers = |known: &Known| !known.controllers.is_empty() && !known.is_alone(node);
            self.myself.until(has_peers).await;
            self.until(|metrics| own_reign(metrics).is_some()).await;
            let reign = self.reign();
            if !self.myself.known.borrow().is_alone(node) {
                tracing::info!("this node is the active controller");
            }
            tokio::select! {
                () = self.sweep_sessions() => {}
                () = self.rebalance_leaders() => {}
                () = self.finish_changes() => {}
                () = self.hand_over_when_stalled(self.session_timeout()) => {}
                () = self.until(|metrics| own_reign(metrics) != reign) => {}
                () = self.myself.until(|known| known.is_alone(node)) => {}
            }
            self.sessions.0.send_modify(BTreeMap::clear);
        }
    }

    async fn sweep_sessions(self: &Arc<Self>) {
        loop {
            sleep(SWEEP_INTERVAL).await;
            for broker in self.myself.applied().image.brokers() {
                self.sweep(broker);
            }
        }
    }

    fn sweep(self: &Arc<Self>, broker: &Arc<Broker>) {
        let session = self.sessions.edit(broker, |session| {
            if session.stage == Stage::Closed && broker.standing != Standing::Fenced {
                *session = Session::open(broker.epoch);
            }
            session.silence += SWEEP_INTERVAL;
            *session
        });
        let (this, broker) = (self.clone(), broker.clone());
        // The first sweep may come just after a heartbeat, and counts for nothing.
        if session.stage == Stage::Open && session.silence > self.session_timeout() + SWEEP_INTERVAL
        {
            tokio::spawn(async move { this.fence(&broker, "its session has timed out").await });
        } else if session.heartbeats == 0 && session.silence == SWEEP_INTERVAL {
            // Its connection may have dropped with the last controller.
            tokio::spawn(async move { this.fence_if_gone(broker).await });
        }
    }

    async fn fence_if_gone(&self, broker: Arc<Broker>) {
        let heartbeats = self.sessions.heartbeats(&broker);
        // A broker names its inter-broker listener first.
        let Some(endpoint) = broker.endpoints.first() else {
            return;
        };
        let address = Address {
            host: endpoint.host.clone(),
            port: endpoint.port,
        };
        if wire::is_gone(&address).await && self.sessions.heartbeats(&broker) == heartbeats {
            self.fence(&broker, "its process has ended").await;
        }
    }

    async fn fence(&self, broker: &Broker, reason: &str) {
        let begins = self.sessions.edit(broker, |session| {
            let was_open = session.stage == Stage::Open;
            if was_open {
                session.stage = Stage::Fencing;
            }
            was_open
        });
        if !begins {
            return;
        }
        let (id, epoch) = (broker.id, broker.epoch);
        let was_serving = self.myself.applied().image.is_active(id);
        let fenced = self.perform(FenceBroker { broker: id, epoch }).await;
        if fenced.is_ok() && was_serving {
            tracing::warn!("fenced broker {id}: {reason}");
        }
        self.sessions.edit(broker, |session| match fenced {
            Ok(()) => session.stage = Stage::Closed,
            Err(_) => *session = Session::open(epoch),
        });
    }

    async fn rebalance_leaders(&self) {
        let interval = self.myself.config.leader_imbalance_check_interval_seconds;
        loop {
            sleep(Duration::from_secs(interval)).await;
            // If the lead was lost, the next controller sees to it.
            let _ = self.perform(Rebalance).await;
        }
    }

    fn registration(&self, id: NodeId, epoch: BrokerEpoch) -> Option<Arc<Broker>> {
        let image = self.myself.applied().image;
        image.broker(id).filter(|it| it.epoch == epoch).cloned()
    }

    fn session_timeout(&self) -> Duration {
        Duration::from_millis(self.myself.config.broker_session_timeout_ms)
    }
}

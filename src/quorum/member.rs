//! A node's way to the active controller, whether that is itself or another.
//!
//! # Invariants
//! - A call is sent only to a controller that has just said that it is active, and is made
//!   again only if it certainly had no effect. So no request is decided twice.
//! - A request is answered only once this node's subscribers show what it changed.
//!
//! # Limits
//! At most [`FORWARDED_CALLS_MAX`] calls are on their way to another node. Others wait.

use std::future::pending;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::{FuturesUnordered, StreamExt};
use serde::de::DeserializeOwned;
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{sleep, timeout};

use super::Folders;
use super::calls::{Call, ControllerCall, Fault, Greeting, Link, decode, encode};
use super::consensus::Consensus;
use super::deciding::Decision;
use super::myself::Myself;
use super::requests::Named;
use crate::metadata::Image;
use crate::model::{ErrorCode, Refusal};

const FORWARDED_CALLS_MAX: usize = 16;

pub const RETRY_INTERVAL: Duration = Duration::from_millis(50);

/// The search for a controller slows down to this.
const SEARCH_INTERVAL_MAX: Duration = Duration::from_millis(400);

/// How long a controller that has been succeeded may still answer what it was asked.
const LAST_WORDS: Duration = Duration::from_millis(250);

/// A call that takes longer may have met a silent controller.
const SUSPICION: Duration = Duration::from_secs(2);

pub type Subscriber = Box<dyn FnMut(Arc<Image>) -> BoxFuture<'static, ()> + Send>;

pub struct Member {
    pub myself: Arc<Myself>,
    pub folders: Arc<Folders>,
    /// `None` without the controller role.
    pub consensus: Option<Arc<Consensus>>,
    idle_links: Mutex<Vec<Link>>,
    forwarding: Semaphore,
}

/// A way to the controller that was active a moment ago.
pub enum Line {
    Local(Arc<Consensus>),
    Remote(Box<Link>),
}

impl Member {
    pub fn new(
        myself: Arc<Myself>,
        folders: Arc<Folders>,
        consensus: Option<Arc<Consensus>>,
    ) -> Self {
        Self {
            myself,
            folders,
            consensus,
            idle_links: Mutex::default(),
            forwarding: Semaphore::new(FORWARDED_CALLS_MAX),
        }
    }

    pub fn greeting(&self) -> Greeting {
        Greeting {
            voter: self.myself.voter,
            incarnation: self.myself.incarnation,
            address: self.myself.config.topology.address.clone(),
            cluster: self.myself.cluster.get().cloned(),
            reign: self.consensus.as_ref().and_then(|it| it.reign()),
            is_active: self.active_consensus().is_some(),
        }
    }

    /// Has the active controller decide `request`.
    pub async fn ask<R: Named>(&self, request: R, patience: Duration) -> Result<R::Reply, Refusal> {
        let call = ControllerCall::Decide {
            name: R::NAME.to_owned(),
            request: encode(&request),
        };
        let asking = async {
            let Decision { end, outcome } = self.call_controller(R::NAME, call).await?;
            self.myself.until(|known| known.shown.end >= end).await;
            decode(&outcome).map_err(|fault| fate_unknown(&fault))?
        };
        by_deadline(patience, asking).await
    }

    /// Waits for as long as there is no active controller.
    pub async fn call_controller<T: DeserializeOwned>(
        &self,
        purpose: &str,
        call: ControllerCall,
    ) -> Result<T, Refusal> {
        loop {
            let _place = match self.active_consensus() {
                Some(_) => None,
                None => Some(self.forwarding.acquire().await),
            };
            let mut line = self.reach_controller(purpose).await;
            let outcome = match self.call_on(&mut line, purpose, call.clone()).await {
                Ok(reply) => Ok(reply),
                Err(Fault::Refused(refusal)) => Err(refusal),
                Err(fault @ Fault::Unanswered(_)) => return Err(fate_unknown(&fault)),
                Err(Fault::NotController | Fault::Stranger) => {
                    sleep(RETRY_INTERVAL).await;
                    continue;
                }
            };
            if let Line::Remote(link) = line {
                self.idle_links().push(*link);
            }
            return outcome;
        }
    }

    pub async fn call_on<T: DeserializeOwned>(
        &self,
        line: &mut Line,
        purpose: &str,
        call: ControllerCall,
    ) -> Result<T, Fault> {
        let link = match line {
            Line::Local(consensus) => return decode(&consensus.answer(call).await?),
            Line::Remote(link) => link,
        };
        let (reign, call) = (link.greeting.reign, Call::Controller(call));
        let succeeded = async {
            self.myself.until(|known| known.reign > reign).await;
            sleep(LAST_WORDS).await;
        };
        tokio::select! {
            reply = link.call(purpose, &call) => reply,
            () = succeeded => Err(Fault::unanswered("another has taken its place")),
        }
    }

    /// Searches until it finds the active controller.
    pub async fn reach_controller(&self, purpose: &str) -> Line {
        let mut interval = RETRY_INTERVAL / 8;
        loop {
            let reign = self.myself.known.borrow().reign;
            if let Some(consensus) = self.active_consensus() {
                return Line::Local(consensus.clone());
            }
            let searching = async {
                let found = self.search(purpose).await;
                if found.is_none() {
                    sleep(interval).await;
                }
                found
            };
            tokio::select! {
                found = searching => match found {
                    Some(link) => {
                        self.myself.hear_of(link.greeting.reign);
                        return Line::Remote(Box::new(link));
                    }
                    None => interval = (interval * 2).min(SEARCH_INTERVAL_MAX),
                },
                () = self.myself.until(|known| known.reign > reign) => {
                    self.idle_links().clear();
                    interval = RETRY_INTERVAL / 8;
                }
            }
        }
    }

    /// Never returns. Finding a later controller ends the calls that wait for an earlier one, and
    /// a node that Raft does not call has no other way to hear of it.
    pub async fn listen_for_successors<Never>(&self, purpose: &str) -> Never {
        loop {
            sleep(SUSPICION).await;
            self.reach_controller(purpose).await;
        }
    }

    /// Brings each new image to the subscribers. One that is slow misses some.
    pub async fn publish(self: Arc<Self>, mut newcomers: mpsc::UnboundedReceiver<Subscriber>) {
        let mut subscribers = Vec::new();
        let mut shown = self.myself.known.borrow().shown.clone();
        loop {
            tokio::select! {
                biased;
                Some(mut subscriber) = newcomers.recv() => {
                    subscriber(shown.image.clone()).await;
                    subscribers.push(subscriber);
                    continue;
                }
                () = self.myself.until(|known| known.applied.end > shown.end) => {}
            }
            let applied = self.myself.applied();
            if !Arc::ptr_eq(&applied.image, &shown.image) {
                for subscriber in &mut subscribers {
                    subscriber(applied.image.clone()).await;
                }
            }
            shown = applied;
            (self.myself.known).send_modify(|known| known.shown = shown.clone());
        }
    }

    async fn search(&self, purpose: &str) -> Option<Link> {
        let leads = |link: &Link| {
            link.is_within_cluster()
                && link.greeting.is_active
                && link.greeting.reign >= self.myself.known.borrow().reign
        };
        let idle = self.idle_links().pop();
        if let Some(link) = idle.filter(leads) {
            match link.greet(purpose).await {
                Ok(link) if leads(&link) => return Some(link),
                _ => self.idle_links().clear(),
            }
        }
        let addresses = self.myself.other_addresses();
        let mut attempts = FuturesUnordered::new();
        for address in &addresses {
            attempts.push(Link::open(&self.myself, address, purpose));
        }
        while let Some(attempt) = attempts.next().await {
            if let Some(link) = attempt.ok().filter(leads) {
                return Some(link);
            }
        }
        None
    }

    fn active_consensus(&self) -> Option<&Arc<Consensus>> {
        self.consensus.as_ref().filter(|it| it.is_active())
    }

    fn idle_links(&self) -> MutexGuard<'_, Vec<Link>> {
        self.idle_links.lock().expect("a panic ends the process")
    }
}

impl Line {
    pub async fn closed(&mut self) {
        match self {
            Self::Local(_) => pending().await,
            Self::Remote(link) => link.closed().await,
        }
    }
}

pub async fn by_deadline<T>(
    patience: Duration,
    request: impl Future<Output = Result<T, Refusal>>,
) -> Result<T, Refusal> {
    timeout(patience, request).await.unwrap_or_else(|_| {
        let message = "No active controller answered in time. It takes a majority of the voters.";
        Err(Refusal::new(ErrorCode::RequestTimedOut, message))
    })
}

fn fate_unknown(fault: &Fault) -> Refusal {
    let message = format!("The controller may or may not have carried out the request: {fault}.");
    Refusal::new(ErrorCode::RequestTimedOut, message)
}

//! The handle that every call starts from: it finds a broker, keeps connections, and tries again.
//!
//! A connection is lent to one request at a time, so a slow request holds up no other, and a
//! call may be dropped at any point.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use kafka_protocol::messages::MetadataRequest;
use tokio::time::{Instant, sleep};

use super::connection::{Call, Connection};
use super::{AdminError, Result};
use crate::config::Address;
use crate::security::ClientSide;

/// The wait before something is tried again.
pub(super) const BACKOFF: Duration = Duration::from_millis(50);

/// How to reach a cluster, and as whom.
#[derive(Clone)]
pub struct Contact {
    pub bootstrap: Vec<Address>,
    /// An advertised address, and the one to dial in its place.
    pub detour: Option<(Address, Address)>,
    pub security: ClientSide,
    pub client_id: String,
    pub timeouts: Timeouts,
}

#[derive(Clone, Copy, Debug)]
pub struct Timeouts {
    /// For a connection with its handshakes.
    pub connect: Duration,
    /// For one response.
    pub request: Duration,
    /// How long failures that may pass are tried again.
    pub retry: Duration,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self {
            connect: Duration::from_secs(5),
            request: Duration::from_secs(30),
            retry: Duration::from_secs(10),
        }
    }
}

/// A client of one cluster. Its clones share their connections.
#[derive(Clone)]
pub struct Admin {
    contact: Arc<Contact>,
    pool: Arc<Mutex<Pool>>,
}

#[derive(Default)]
struct Pool {
    /// Where requests go that any broker can answer.
    home: Option<Address>,
    /// The brokers of the latest metadata, which may outlive those of the bootstrap.
    brokers: Vec<Address>,
    idle: HashMap<Address, Vec<Connection>>,
}

impl Admin {
    /// Fails at once, without trying again, if no bootstrap server lets the client in.
    pub async fn connect(contact: Contact) -> Result<Self> {
        let admin = Self {
            contact: Arc::new(contact),
            pool: Arc::default(),
        };
        // A listener that wants a login answers ApiVersions, and hangs up only on what follows.
        let request = MetadataRequest::default().with_topics(Some(Vec::new()));
        admin.ask_any(&request).await?;
        Ok(admin)
    }

    pub fn with_timeouts(mut self, timeouts: Timeouts) -> Self {
        Arc::make_mut(&mut self.contact).timeouts = timeouts;
        self
    }

    pub(super) fn timeouts(&self) -> Timeouts {
        self.contact.timeouts
    }

    /// For a request's own timeout: short enough that the broker's verdict still arrives.
    pub(super) fn broker_timeout_ms(&self) -> i32 {
        let milliseconds = self.timeouts().request.as_millis() * 9 / 10;
        milliseconds.try_into().unwrap_or(i32::MAX)
    }

    fn pool(&self) -> MutexGuard<'_, Pool> {
        self.pool.lock().expect("nothing panics under the lock")
    }

    pub(super) fn remember(&self, brokers: Vec<Address>) {
        self.pool().brokers = brokers;
    }

    /// A connection for the caller alone.
    pub(super) async fn borrow(&self, address: &Address) -> Result<Connection> {
        let idle = self.pool().idle.get_mut(address).and_then(|idle| {
            idle.retain(|connection| !connection.is_retired());
            idle.pop()
        });
        match idle {
            Some(connection) => Ok(connection),
            None => Connection::open(address, &self.contact).await,
        }
    }

    fn give_back(&self, connection: Connection) {
        let address = connection.address.clone();
        let mut pool = self.pool();
        pool.idle.entry(address).or_default().push(connection);
    }

    pub async fn ask<R: Call>(&self, broker: &Address, request: &R) -> Result<R::Response> {
        self.ask_within(self.timeouts().request, broker, request)
            .await
    }

    pub(super) async fn ask_within<R: Call>(
        &self,
        limit: Duration,
        broker: &Address,
        request: &R,
    ) -> Result<R::Response> {
        let mut connection = self.borrow(broker).await?;
        let response = connection.call(request, limit).await;
        match response {
            // Whatever ended this connection has probably ended the others.
            Err(AdminError::Unreachable { .. }) => drop(self.pool().idle.remove(broker)),
            _ => self.give_back(connection),
        }
        response
    }

    /// Keeps to one broker while it answers, so that a call sees what the one before it changed.
    pub async fn ask_any<R: Call>(&self, request: &R) -> Result<R::Response> {
        let home = self.pool().home.clone();
        let home = match home {
            Some(home) => home,
            None => self.find_home().await?,
        };
        let response = self.ask(&home, request).await;
        let is_lost = matches!(response, Err(AdminError::Unreachable { .. }));
        self.pool().home = (!is_lost).then_some(home);
        response
    }

    /// For a change, which is not repeated if its answer is lost: it may have been made.
    pub(super) async fn ask_change<R: Call>(&self, request: &R) -> Result<R::Response> {
        // This finds out if the kept connection has been closed.
        self.brokers().await?;
        self.ask_any(request).await
    }

    /// Dials every known broker at once, so that a silent one costs nothing.
    async fn find_home(&self) -> Result<Address> {
        let mut known = BTreeSet::from_iter(self.pool().brokers.clone());
        known.extend(self.contact.bootstrap.iter().cloned());
        let mut attempts = FuturesUnordered::new();
        for address in &known {
            attempts.push(self.borrow(address));
        }
        let mut failure = AdminError::Invalid("no bootstrap server is given".to_owned());
        while let Some(attempt) = attempts.next().await {
            match attempt {
                Ok(connection) => {
                    let home = connection.address.clone();
                    self.give_back(connection);
                    return Ok(home);
                }
                // A failed login says more than a broker that is down.
                Err(_) if matches!(failure, AdminError::Rejected { .. }) => {}
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    /// Repeats `attempt` while it fails in a way that may pass.
    pub(super) async fn persist<T, F>(&self, attempt: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let mut patience = self.patience();
        loop {
            match attempt().await {
                Ok(outcome) => return Ok(outcome),
                Err(error) => patience.bear(error)?,
            }
            sleep(BACKOFF).await;
        }
    }

    pub(super) fn patience(&self) -> Patience {
        Patience {
            limit: self.timeouts().retry,
            failing_since: None,
        }
    }
}

/// Decides when failures have gone on for too long.
#[derive(Clone, Copy)]
pub(super) struct Patience {
    limit: Duration,
    failing_since: Option<Instant>,
}

impl Patience {
    /// Gives the error back, unless another attempt is worth making.
    pub fn bear(&mut self, error: AdminError) -> Result<()> {
        let since = self.failing_since.get_or_insert_with(Instant::now);
        match error.is_transient() && since.elapsed() < self.limit {
            true => Ok(()),
            false => Err(error),
        }
    }

    /// After a success.
    pub fn restore(&mut self) {
        self.failing_since = None;
    }
}

//! Copies the partitions that a shard follows: one task, link and fetch session for each leader.
//!
//! A round is one request, the appends of its response, and the commit that they share. Its cost
//! follows the partitions that changed.
//!
//! # Failure
//! Whatever fails is tried again after a pause, which doubles up to `replica.fetch.backoff.ms`.

mod request;
mod response;
mod sources;

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::io;
use std::pin::pin;
use std::rc::Rc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::{AbortHandle, Abortable, Either, select};
use kafka_protocol::messages::{ApiVersionsRequest, FetchRequest, FetchResponse};

use super::Shard;
use crate::model::{ErrorCode, NodeId, PartitionId};
use crate::net::Link;
use crate::partition::Partition;
use crate::runtime::{self, Signal};
use sources::Sources;

pub(super) const FETCH_VERSION: i16 = 17;

const FIRST_PAUSE: Duration = Duration::from_millis(10);

pub(super) struct Fetcher {
    shard: Rc<Shard>,
    leader: NodeId,
    sources: RefCell<Sources>,
    /// Raised when the sources may have news.
    disturbed: Signal,
    /// How often in a row the link has failed.
    failures: Cell<u32>,
    task: AbortHandle,
}

impl Shard {
    /// The fetcher for `leader`, started if there is none.
    pub(super) fn fetcher(self: &Rc<Self>, leader: NodeId) -> Rc<Fetcher> {
        if let Some(fetcher) = self.fetchers.borrow().get(&leader) {
            return fetcher.clone();
        }
        let (task, registration) = AbortHandle::new_pair();
        let fetcher = Rc::new(Fetcher {
            shard: self.clone(),
            leader,
            sources: RefCell::default(),
            disturbed: Signal::default(),
            failures: Cell::new(0),
            task,
        });
        self.fetchers.borrow_mut().insert(leader, fetcher.clone());
        runtime::spawn(Abortable::new(fetcher.clone().run(), registration).map(drop));
        fetcher
    }

    pub(super) fn fetch_deadline(&self) -> Instant {
        let config = &self.node.config;
        let patience_ms = config.replica_socket_timeout_ms + config.replica_fetch_wait_max_ms;
        runtime::now() + Duration::from_millis(patience_ms)
    }

    pub(super) fn end_idle_fetchers(&self) {
        let mut fetchers = self.fetchers.borrow_mut();
        let idle = fetchers.extract_if(|_, fetcher| fetcher.sources.borrow().is_empty());
        idle.for_each(|(_, fetcher)| fetcher.task.abort());
    }
}

impl Fetcher {
    /// Metadata reaches a leader and its followers at different times, so a few are normal.
    const FAILURES_UNLOGGED: u32 = 6;

    pub fn add(&self, partition: Rc<Partition>) {
        self.sources.borrow_mut().add(partition);
        self.disturbed.raise();
    }

    pub fn remove(&self, id: PartitionId) {
        self.sources.borrow_mut().remove(id);
        self.disturbed.raise();
    }

    fn pause_after(&self, failures: u32) -> Duration {
        let longest = Duration::from_millis(self.shard.node.config.replica_fetch_backoff_ms);
        (FIRST_PAUSE * (1 << failures.min(20))).min(longest.max(FIRST_PAUSE))
    }

    async fn run(self: Rc<Self>) {
        loop {
            let Err(error) = self.follow().await;
            let failures = self.failures.replace(self.failures.get().saturating_add(1));
            if failures == Self::FAILURES_UNLOGGED {
                let leader = self.leader;
                tracing::warn!("cannot fetch from broker {leader}, and keeps trying: {error}");
            }
            let end = runtime::now() + self.pause_after(failures);
            runtime::until(end, self.disturbed.take()).await;
        }
    }

    async fn follow(self: &Rc<Self>) -> io::Result<Infallible> {
        let mut link = in_time(self.shard.fetch_deadline(), self.connect()).await?;
        loop {
            self.sources.borrow_mut().start_over();
            // The leader ends a session that has no partition left.
            let (mut id, mut epoch) = (0, 0);
            while id != 0 || epoch == 0 {
                let request = self.next_request().await;
                if request.topics.is_empty() && epoch == 0 {
                    self.rest().await;
                    continue;
                }
                let request = request.with_session_id(id).with_session_epoch(epoch);
                let response = in_time(
                    self.shard.fetch_deadline(),
                    self.exchange(&mut link, request),
                )
                .await?;
                if let Some(code) = ErrorCode::try_from_code(response.error_code) {
                    return Err(io::Error::other(code));
                }
                (id, epoch) = (response.session_id, epoch.checked_add(1).unwrap_or(1));
                self.failures.set(0);
                self.take(response).await;
            }
        }
    }

    async fn connect(&self) -> io::Result<Link> {
        let mut link = self.shard.connect(self.leader, "follower").await?;
        link.carry_records();
        // A small request is read however short of memory the leader is, and this one moves
        // the connection to the memory that is reserved for followers.
        link.call(FETCH_VERSION, &self.empty_request()).await?;
        Ok(link)
    }

    /// Waits while every partition is paused.
    async fn rest(&self) {
        let resumption = self.sources.borrow().next_resumption();
        runtime::until(
            resumption.unwrap_or_else(|| self.shard.fetch_deadline()),
            self.news(),
        )
        .await;
    }

    async fn news(&self) {
        while !self.sources.borrow().has_news() {
            self.disturbed.take().await;
        }
    }

    /// If there is news while the leader holds the request, any other request ends its wait.
    async fn exchange(&self, link: &mut Link, request: FetchRequest) -> io::Result<FetchResponse> {
        link.send(FETCH_VERSION, &request).await?;
        {
            let response = pin!(link.receive::<FetchRequest>(FETCH_VERSION));
            if let Either::Left((response, _)) = select(response, pin!(self.news())).await {
                return response;
            }
        }
        link.send(0, &ApiVersionsRequest::default()).await?;
        let response = link.receive::<FetchRequest>(FETCH_VERSION).await?;
        link.receive::<ApiVersionsRequest>(0).await?;
        Ok(response)
    }
}

pub(super) async fn in_time<T>(
    deadline: Instant,
    work: impl Future<Output = io::Result<T>>,
) -> io::Result<T> {
    let outcome = runtime::until(deadline, work).await;
    outcome.unwrap_or_else(|| Err(io::ErrorKind::TimedOut.into()))
}

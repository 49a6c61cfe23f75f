//! The active controller's loop: confirm the lead, decide, commit, reply.
//!
//! Requests that arrive during one commit share the next, so a burst costs few syncs.
//!
//! # Invariants
//! - A decision sees all earlier ones: one commit is in flight at a time, and it is accepted
//!   only in the reign in which its image was proved to be current.
//! - [`Fault::NotController`] is given only if nothing of the decision reached the log.
//! - A request whose caller has given up is not decided.

use std::sync::Arc;

use bytes::Bytes;
use futures::TryStreamExt;
use openraft::errors::ClientWriteError;
use openraft::raft::WriteOption;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc::error::TrySendError;
use tokio::sync::{mpsc, oneshot};

use super::calls::{Fault, encode};
use super::consensus::Consensus;
use super::raft::{Records, Reign, Types};
use super::requests::{self, Named};
use crate::controller::Draft;
use crate::metadata::{Image, Record};
use crate::model::ErrorCode;

/// A commit takes no further request once it has this many.
const REQUESTS_PER_COMMIT_MAX: usize = 256;

pub struct Job {
    name: String,
    request: Bytes,
    reply: oneshot::Sender<Result<Decision, Fault>>,
}

#[derive(Serialize, Deserialize)]
pub struct Decision {
    /// The log holds the decision, and all that it rests on, below this index.
    pub end: u64,
    /// The request's reply or refusal.
    pub outcome: Bytes,
}

impl Consensus {
    pub async fn decide(&self, name: String, request: Bytes) -> Result<Decision, Fault> {
        let (reply, decision) = oneshot::channel();
        let job = Job {
            name,
            request,
            reply,
        };
        if let Err(TrySendError::Full(_)) = self.jobs.try_send(job) {
            let message = "Too many requests are waiting for the controller.";
            return Err(Fault::refused(ErrorCode::RequestTimedOut, message));
        }
        decision.await.map_err(Fault::unanswered)?
    }

    /// Decides one of the controller's own duties.
    pub async fn perform<R: Named>(&self, request: R) -> Result<(), Fault> {
        let decided = self.decide(R::NAME.to_owned(), encode(&request)).await;
        decided.map(drop)
    }

    pub async fn decide_jobs(self: Arc<Self>, mut queue: mpsc::Receiver<Job>) {
        let mut jobs = Vec::new();
        while queue.recv_many(&mut jobs, REQUESTS_PER_COMMIT_MAX).await > 0 {
            match self.decide_together(&mut jobs).await {
                Ok(outcomes) => {
                    let end = self.myself.applied().end;
                    for (job, outcome) in jobs.drain(..).zip(outcomes) {
                        drop(job.reply.send(Ok(Decision { end, outcome })));
                    }
                }
                Err(fault) => {
                    let fail = |job: Job| drop(job.reply.send(Err(fault.clone())));
                    jobs.drain(..).for_each(fail);
                }
            }
        }
    }

    async fn decide_together(&self, jobs: &mut Vec<Job>) -> Result<Vec<Bytes>, Fault> {
        let reign = self.confirm_lead().await?;
        jobs.retain(|job| !job.reply.is_closed());
        let mut draft = self.draft();
        let mut outcomes = Vec::new();
        for job in jobs.iter() {
            outcomes.push(requests::decide(&job.name, &job.request, &mut draft));
            // Raft's heartbeats share this thread.
            tokio::task::yield_now().await;
        }
        let (warnings, records) = (draft.warnings(), draft.into_records());
        if !records.is_empty() {
            self.commit(records, reign).await?;
        }
        for warning in warnings {
            tracing::warn!("{warning}");
        }
        Ok(outcomes)
    }

    fn draft(&self) -> Draft {
        let config = &self.myself.config;
        let voters = self.membership().voter_ids().count();
        let image = Image::clone(&self.myself.applied().image);
        Draft::new(image, config.clone(), super::fresh_rng())
            .with_voters(voters.max(config.topology.listed_controllers()))
    }

    async fn commit(&self, records: Vec<Record>, reign: Reign) -> Result<(), Fault> {
        let (entry, option) = (Records(records.into()), WriteOption::expect_leader(reign));
        let writing = async {
            let mut results = self.raft.client_write_many([entry], option).await?;
            results.try_next().await
        };
        match writing.await.map_err(Fault::unanswered)? {
            Some(written) => written.map(drop).map_err(Fault::from),
            None => Err(Fault::unanswered("Raft has stopped")),
        }
    }
}

impl From<ClientWriteError<Types>> for Fault {
    fn from(error: ClientWriteError<Types>) -> Self {
        match error {
            // Another controller may hold the entry, and commit it.
            ClientWriteError::LogEntryDiscarded(_) => Self::unanswered("it lost the lead"),
            _ => Self::NotController,
        }
    }
}

//! Who the controllers are: the active one admits, promotes, replaces and removes them.
//!
//! # Invariants
//! - A controller votes only once it has caught up. One that was wiped is another [`Voter`],
//!   so the votes that its old self gave cannot be given again.
//! - Each change adds or removes one voter, and leaves the quorum whole if the next never comes.
//! - A change takes two commits. If its caller leaves between them, the active controller makes
//!   the second, since until then both the old voters and the new must give a majority.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use openraft::errors::RaftError;
use openraft::{ChangeMembers, Instant, LogIdOptionExt, RaftMetrics};
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};
use uuid::Uuid;

use super::calls::{Claim, Fault, Link};
use super::consensus::{Consensus, own_reign};
use super::member::RETRY_INTERVAL;
use super::raft::{Intent, Membership, Seat, Types, Voter};
use crate::config::Address;
use crate::model::{ErrorCode, NodeId};

const CATCH_UP_PATIENCE: Duration = Duration::from_secs(8);

type Change = ChangeMembers<Voter, Seat>;

/// The reply to a claim.
#[derive(Serialize, Deserialize)]
pub struct Admission {
    /// Where the committed log ends.
    pub end: u64,
    /// How much of it the claimant has said that it holds.
    pub held: u64,
}

impl Consensus {
    /// Refuses a node whose id a living one has.
    pub async fn check_claim(&self, claim: &Claim) -> Result<Admission, Fault> {
        let reign = Some(self.confirm_lead().await?);
        let search =
            async { self.has_rival_controller(claim).await || self.has_rival_broker(claim).await };
        let has_rival = tokio::select! {
            biased;
            found = search => found,
            () = self.until(|it| own_reign(it) != reign) => return Err(Fault::NotController),
        };
        if has_rival {
            let message = format!("Another running node has the id {}.", claim.voter.node);
            return Err(Fault::refused(
                ErrorCode::DuplicateBrokerRegistration,
                message,
            ));
        }
        let end = self.myself.applied().end;
        let held = self.replicated_end(claim.voter).min(end);
        Ok(Admission { end, held })
    }

    pub async fn admit(
        &self,
        voter: Voter,
        address: Option<Address>,
        wants_vote: bool,
    ) -> Result<(), Fault> {
        self.confirm_lead().await?;
        let members = self.membership();
        let succeeds_voter = members.voter_ids().any(|it| it.node == voter.node);
        let intent = match members.get_node(&voter).map(|seat| seat.intent) {
            Some(Intent::Removed) => Intent::Removed,
            Some(Intent::Voter) => Intent::Voter,
            _ if wants_vote || succeeds_voter => Intent::Voter,
            _ => Intent::Observer,
        };
        let known = members.get_node(&voter);
        if known.is_none_or(|seat| seat.address != address || seat.intent != intent) {
            self.change(seated(voter, address, intent)).await?;
        }
        if !is_voter(&members, voter) {
            self.catch_up(voter).await?;
        }
        for (&old, _) in members.nodes() {
            if old.node == voter.node && old != voter {
                tracing::warn!("controller {} has a new disk: retiring {old}", old.node);
                self.change(unseated(old)).await?;
            }
        }
        self.promote_candidates().await
    }

    pub async fn add_voter(&self, voter: Voter) -> Result<(), Fault> {
        self.confirm_lead().await?;
        let (members, node) = (self.membership(), voter.node);
        if members.voter_ids().any(|it| it.node == node) {
            let message = format!("Controller {node} is already a voter.");
            return Err(Fault::refused(ErrorCode::DuplicateVoter, message));
        }
        let seat = members.get_node(&voter).ok_or_else(|| {
            let message = format!("No controller {node} with that directory id has joined.");
            Fault::refused(ErrorCode::InvalidRequest, message + " Start it first.")
        })?;
        self.catch_up(voter).await?;
        let seat = seated(voter, seat.address.clone(), Intent::Voter);
        let vote = Change::AddVoterIds([voter].into());
        self.change(Change::Batch(vec![seat, vote])).await
    }

    /// The controller stays as an observer, since its broker may need the metadata.
    pub async fn remove_voter(&self, voter: Voter) -> Result<(), Fault> {
        self.confirm_lead().await?;
        let (members, node) = (self.membership(), voter.node);
        let seat = members.get_node(&voter);
        let seat = seat.filter(|_| is_voter(&members, voter)).ok_or_else(|| {
            let message = format!("No voter has the id {node} and that directory id.");
            Fault::refused(ErrorCode::VoterNotFound, message)
        })?;
        let mut responsive = self.responsive_voters();
        responsive.remove(&voter);
        if responsive.len() * 2 < members.voter_ids().count() {
            let message = format!("Without voter {node}, no majority of voters would be running.");
            return Err(Fault::refused(ErrorCode::InvalidRequest, message));
        }
        if voter == self.myself.voter {
            self.hand_over().await;
            return Err(Fault::NotController);
        }
        let seat = seated(voter, seat.address.clone(), Intent::Removed);
        let vote = Change::RemoveVoters([voter].into());
        self.change(Change::Batch(vec![seat, vote])).await
    }

    /// Forgets a controller that neither votes nor runs.
    pub async fn unregister(&self, node: NodeId) -> Result<(), Fault> {
        self.confirm_lead().await?;
        let members = self.membership();
        let Some((&voter, _)) = members.nodes().find(|(it, _)| it.node == node) else {
            let message = format!("Controller {node} is not registered.");
            return Err(Fault::refused(
                ErrorCode::ControllerIdNotRegistered,
                message,
            ));
        };
        let obstacle = if is_voter(&members, voter) {
            "is a voter: remove it from the quorum first"
        } else if self.incarnation_of(voter).await.is_some() {
            "is running: stop it first"
        } else {
            return self.change(Change::RemoveNodes([voter].into())).await;
        };
        let message = format!("Controller {node} {obstacle}.");
        Err(Fault::refused(ErrorCode::InvalidRequest, message))
    }

    /// This node, and the voters that have lately answered it as their leader.
    pub fn responsive_voters(&self) -> BTreeSet<Voter> {
        let is_responsive = |voter: &Voter| {
            *voter == self.myself.voter || self.silence(*voter).is_some_and(|it| it < self.lease())
        };
        self.membership()
            .voter_ids()
            .filter(is_responsive)
            .collect()
    }

    /// The time since a controller last answered this leader.
    pub fn silence(&self, voter: Voter) -> Option<Duration> {
        self.metrics(|metrics| Some(metrics.heartbeat.as_ref()?.get(&voter)?.as_ref()?.elapsed()))
    }

    /// Where a controller's log is known to end.
    pub fn replicated_end(&self, voter: Voter) -> u64 {
        self.metrics(|metrics| replicated_end(metrics, voter))
    }

    async fn has_rival_controller(&self, claim: &Claim) -> bool {
        for (&voter, seat) in self.membership().nodes() {
            let is_claimant = voter == claim.voter && seat.address == claim.address;
            if voter.node == claim.voter.node && !is_claimant {
                let running = self.incarnation_of(voter).await;
                if running.is_some_and(|incarnation| incarnation != claim.incarnation) {
                    return true;
                }
            }
        }
        false
    }

    /// The process that runs as this controller, if one answers.
    async fn incarnation_of(&self, voter: Voter) -> Option<Uuid> {
        if voter == self.myself.voter {
            return Some(self.myself.incarnation);
        }
        let address = self.myself.address_of(voter)?;
        let link = Link::open(&self.myself, &address, "raft").await.ok()?;
        (link.greeting.voter == voter).then_some(link.greeting.incarnation)
    }

    async fn catch_up(&self, voter: Voter) -> Result<(), Fault> {
        let end = self.myself.applied().end;
        let caught_up =
            self.until(|it| replicated_end(it, voter) >= end || own_reign(it).is_none());
        if timeout(CATCH_UP_PATIENCE, caught_up).await.is_err() {
            let address = self.myself.address_of(voter).map(|it| it.to_string());
            let message = format!(
                "Controller {} has not caught up. The active controller dials it at {:?}.",
                voter.node,
                address.unwrap_or_default()
            );
            return Err(Fault::refused(ErrorCode::RequestTimedOut, message));
        }
        self.reign().map(drop).ok_or(Fault::NotController)
    }

    /// Gives a vote to each controller that should have one and keeps up.
    async fn promote_candidates(&self) -> Result<(), Fault> {
        let members = self.membership();
        let is_candidate = |&(&voter, seat): &(&Voter, &Seat)| {
            seat.intent == Intent::Voter
                && members.voter_ids().all(|it| it.node != voter.node)
                && self.replicated_end(voter) > 0
                && self.silence(voter).is_some_and(|it| it < self.lease())
        };
        let candidates = Vec::from_iter(members.nodes().filter(is_candidate));
        // Two voters fail twice as often as one, so a lone node that is to grow waits for a third.
        let listed = self.myself.config.topology.listed_controllers();
        if listed > 2 && members.voter_ids().count() == 1 && candidates.len() < 2 {
            return Ok(());
        }
        for (&voter, _) in candidates {
            self.catch_up(voter).await?;
            self.change(Change::AddVoterIds([voter].into())).await?;
            tracing::info!("controller {} is now a voter", voter.node);
        }
        Ok(())
    }

    /// Never returns.
    pub async fn finish_changes(&self) {
        loop {
            self.until(is_half_changed).await;
            drop(self.reseating.lock().await);
            if self.metrics(is_half_changed) {
                // If this fails, it is tried again here or by the next controller.
                let _ = self.change(Change::AddVoterIds(BTreeSet::new())).await;
            }
            sleep(RETRY_INTERVAL).await;
        }
    }

    async fn change(&self, change: Change) -> Result<(), Fault> {
        let _one_at_a_time = self.reseating.lock().await;
        match self.raft.change_membership(change, true).await {
            Ok(_) => Ok(()),
            Err(RaftError::APIError(error)) => Err(error.into()),
            Err(RaftError::Fatal(fatal)) => Err(Fault::unanswered(fatal)),
        }
    }
}

pub fn is_voter(members: &Membership, voter: Voter) -> bool {
    members.voter_ids().any(|it| it == voter)
}

fn is_half_changed(metrics: &RaftMetrics<Types>) -> bool {
    metrics.membership_config.get_joint_config().len() > 1
}

fn replicated_end(metrics: &RaftMetrics<Types>, voter: Voter) -> u64 {
    let matched = metrics.replication.as_ref().and_then(|it| it.get(&voter));
    matched.map_or(0, LogIdOptionExt::next_index)
}

fn seated(voter: Voter, address: Option<Address>, intent: Intent) -> Change {
    Change::SetNodes(BTreeMap::from([(voter, Seat { address, intent })]))
}

fn unseated(voter: Voter) -> Change {
    let vote = Change::RemoveVoters([voter].into());
    Change::Batch(vec![vote, Change::RemoveNodes([voter].into())])
}

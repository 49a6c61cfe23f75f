//! Replaces a leader without waiting out an election timeout, when that is certain to be right.
//!
//! A leader that stops hands over, and so does one whose disk stalls. One that was killed is
//! missed by its followers, each of which holds a connection to it.
//!
//! # Invariants
//! A follower only gives up its own loyalty, and campaigns with a pre-vote. So it takes a
//! majority that misses the leader to replace it.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use openraft::RaftMetrics;
use openraft::raft::TransferLeaderRequest;
use openraft::type_config::alias::VoteOf;
use tokio::time::{sleep, timeout};

use super::calls::Link;
use super::consensus::Consensus;
use super::raft::{Reign, Types};
use super::wire;

const REDIAL_INTERVAL: Duration = Duration::from_millis(250);

/// About the time between the first campaigns.
const CAMPAIGN_PAUSE: Duration = Duration::from_millis(50);

/// An election that has begun needs time for its syncs.
const ELECTION_PAUSE: Duration = Duration::from_millis(400);

const HAND_OVER_PATIENCE: Duration = Duration::from_secs(2);
const DISK_CHECK_INTERVAL: Duration = Duration::from_secs(1);

impl Consensus {
    pub async fn watch_leaders(self: Arc<Self>) {
        let mut pause = CAMPAIGN_PAUSE;
        loop {
            let leader = self.metrics(elected);
            if leader.is_some() {
                pause = CAMPAIGN_PAUSE;
            }
            let succeeding = async {
                match leader {
                    Some(vote) if vote.leader_id.node_id == self.myself.voter => pending().await,
                    Some(vote) => self.abandon_when_gone(vote).await,
                    None => {}
                }
                self.campaign(pause).await;
            };
            tokio::select! {
                () = succeeding => {}
                () = self.until(|metrics| elected(metrics) != leader) => {}
            }
            pause = ELECTION_PAUSE;
        }
    }

    /// Passes the lead to the voter that is furthest along, if one is running.
    pub async fn hand_over(&self) {
        let voters = self.responsive_voters().into_iter();
        let others = voters.filter(|voter| *voter != self.myself.voter);
        let Some(successor) = others.max_by_key(|voter| self.replicated_end(*voter)) else {
            return;
        };
        let handing = async {
            let _ = self.raft.trigger().transfer_leader(successor).await;
            (self.until(|it| it.current_leader.is_some_and(|leader| leader != it.id))).await;
        };
        // If it is not taken, an election follows.
        let _ = timeout(HAND_OVER_PATIENCE, handing).await;
    }

    /// Raft's heartbeats need no disk, so its followers would never notice.
    pub async fn hand_over_when_stalled(&self, patience: Duration) {
        loop {
            sleep(DISK_CHECK_INTERVAL).await;
            if timeout(patience, self.log.settle()).await.is_err() {
                tracing::warn!("the metadata's disk has stalled: another controller should lead");
                self.hand_over().await;
            }
        }
    }

    /// Resolves once the reign is certainly over.
    async fn miss(&self, reign: Reign) {
        loop {
            if let Some(address) = self.myself.address_of(reign.node_id) {
                match Link::open(&self.myself, &address, "raft").await {
                    Ok(link) if link.greeting.reign != Some(reign) => return,
                    Ok(mut link) => link.closed().await,
                    Err(_) => {}
                }
                if wire::is_gone(&address).await {
                    return;
                }
            }
            sleep(REDIAL_INTERVAL).await;
        }
    }

    /// Here and below, a call fails only if Raft has, which is acted on elsewhere.
    async fn abandon_when_gone(&self, vote: VoteOf<Types>) {
        self.miss(vote.leader_id).await;
        // A transfer to another node makes this one drop the leader's lease, and no more.
        let release = TransferLeaderRequest::new(vote, vote.leader_id.node_id, None);
        let _ = self.raft.handle_transfer_leader(release).await;
    }

    /// Campaigns ever more slowly, down to the pace of Raft's own timer.
    async fn campaign(&self, mut pause: Duration) {
        let mut rng = super::fresh_rng();
        loop {
            let vote = self.metrics(|metrics| metrics.vote);
            let election = self.until(|metrics| metrics.vote != vote);
            pause = pause.min(self.lease());
            if timeout(pause.mul_f32(0.5 + rng.f32()), election)
                .await
                .is_ok()
            {
                pause = ELECTION_PAUSE.max(pause * 2);
            } else {
                let _ = self.raft.trigger().elect(true).await;
                pause += pause / 8;
            }
        }
    }
}

/// The vote of the leader, this node or another, unless an election has begun since.
fn elected(metrics: &RaftMetrics<Types>) -> Option<VoteOf<Types>> {
    let is_own = metrics.vote.leader_id.node_id == metrics.id;
    (metrics.vote.committed && is_own == metrics.state.is_leader()).then_some(metrics.vote)
}

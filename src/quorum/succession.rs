//! Replaces a leader without waiting out an election timeout, when that is certain to be right.
//!
//! A leader that stops hands over. One that was killed is missed by its followers, each of
//! which holds a connection to it.
//!
//! # Invariants
//! A follower only gives up its own loyalty, and campaigns with a pre-vote. So it takes a
//! majority that misses the leader to replace it.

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

/// After these, each a random while after the last, Raft's own timer carries on.
const EAGER_CAMPAIGNS: usize = 20;
const CAMPAIGN_PAUSE_MS: std::ops::Range<u64> = 10..100;

impl Consensus {
    pub async fn watch_leaders(self: Arc<Self>) {
        let follows = |it: &RaftMetrics<Types>| it.current_leader.is_some_and(|id| id != it.id);
        loop {
            self.until(follows).await;
            let vote = self.metrics(|metrics| metrics.vote);
            let succeeding = async {
                self.miss(vote.leader_id).await;
                self.campaign_against(vote).await;
                std::future::pending().await
            };
            tokio::select! {
                () = succeeding => {}
                () = self.until(|metrics| metrics.vote != vote) => {}
            }
        }
    }

    /// The other founders grant their votes as soon as they have heard of the cluster.
    pub async fn campaign_as_founder(self: Arc<Self>) {
        let vote = self.metrics(|metrics| metrics.vote);
        tokio::select! {
            () = self.campaign() => {}
            () = self.until(|metrics| metrics.vote.leader_id.term > vote.leader_id.term) => {}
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
        let _ = timeout(self.lease(), handing).await;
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

    /// Raft has failed if a call here does, which is acted on elsewhere.
    async fn campaign_against(&self, vote: VoteOf<Types>) {
        // A transfer to another node makes this one drop the leader's lease, and no more.
        let release = TransferLeaderRequest::new(vote, vote.leader_id.node_id, None);
        let _ = self.raft.handle_transfer_leader(release).await;
        self.campaign().await;
    }

    async fn campaign(&self) {
        let mut rng = super::fresh_rng();
        for _ in 0..EAGER_CAMPAIGNS {
            sleep(Duration::from_millis(rng.u64(CAMPAIGN_PAUSE_MS))).await;
            let _ = self.raft.trigger().elect(true).await;
        }
    }
}

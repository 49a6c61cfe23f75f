//! How far each node's copy of the metadata has come, as the active controller sees it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::calls::Fault;
use super::consensus::Consensus;
use super::raft::{Reign, Voter};
use super::voters::is_voter;
use crate::config::Address;

#[derive(Serialize, Deserialize)]
pub struct Report {
    pub reign: Reign,
    /// Where the committed log ends.
    pub end: u64,
    pub copies: Vec<Progress>,
}

#[derive(Serialize, Deserialize)]
pub struct Progress {
    pub voter: Voter,
    pub votes: bool,
    pub address: Option<Address>,
    /// `None`, like `silence`, if this controller has not heard from the node.
    pub end: Option<u64>,
    pub silence: Option<Duration>,
}

impl Consensus {
    pub async fn describe(&self) -> Result<Report, Fault> {
        let reign = self.confirm_lead().await?;
        let (members, applied) = (self.membership(), self.myself.applied());
        let mut copies = Vec::new();
        for (&voter, seat) in members.nodes() {
            let silence = match voter == self.myself.voter {
                true => Some(Duration::ZERO),
                false => self.silence(voter),
            };
            copies.push(Progress {
                voter,
                votes: is_voter(&members, voter),
                address: seat.address.clone(),
                end: silence.map(|_| self.replicated_end(voter)),
                silence,
            });
        }
        let mut followers = self.followers.lock();
        followers.retain(|node, _| {
            applied.image.broker(*node).is_some() && members.nodes().all(|it| it.0.node != *node)
        });
        copies.extend(followers.values().map(|follower| Progress {
            voter: follower.voter,
            votes: false,
            address: None,
            end: Some(follower.end),
            silence: Some(follower.fetched.elapsed()),
        }));
        Ok(Report {
            reign,
            end: applied.end,
            copies,
        })
    }
}

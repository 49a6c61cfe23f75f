//! How a broker without the controller role keeps its copy of the metadata, from both ends.
//!
//! It has no controller listener, so it fetches. The copy is in memory: a start cannot serve
//! before it has caught up anyway, and then one snapshot brings it all.
//!
//! # Invariants
//! Only committed entries are sent, and a copy never goes back.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use super::calls::{ControllerCall, Fault, within};
use super::consensus::{Consensus, ENTRIES_PER_CALL_MAX};
use super::machine;
use super::member::{Member, RETRY_INTERVAL};
use super::myself::{Controllers, Version};
use super::raft::{Records, Voter};
use crate::metadata::Image;
use crate::model::NodeId;

const PURPOSE: &str = "metadata";

/// A fetch that finds nothing new is answered after this long.
const FETCH_WAIT: Duration = Duration::from_secs(1);

/// A fetch may be bringing a snapshot.
const FETCH_PATIENCE: Duration = Duration::from_secs(60);

/// The brokers that fetch from this node.
#[derive(Default)]
pub struct Followers(Mutex<BTreeMap<NodeId, Follower>>);

#[derive(Clone, Copy)]
pub struct Follower {
    pub voter: Voter,
    pub end: u64,
    pub fetched: Instant,
}

/// The reply to a fetch.
#[derive(Serialize, Deserialize)]
pub struct Update {
    end: u64,
    changes: Changes,
    controllers: Controllers,
}

#[derive(Serialize, Deserialize)]
enum Changes {
    Entries(Vec<Records>),
    Snapshot(Bytes),
}

impl Followers {
    pub fn lock(&self) -> MutexGuard<'_, BTreeMap<NodeId, Follower>> {
        self.0.lock().expect("a panic ends the process")
    }
}

impl Consensus {
    pub async fn serve_fetch(&self, voter: Voter, start: u64) -> Result<Update, Fault> {
        let follower = Follower {
            voter,
            end: start,
            fetched: Instant::now(),
        };
        self.followers.lock().insert(voter.node, follower);
        let news = self.myself.until(|known| known.applied.end > start);
        if timeout(FETCH_WAIT, news).await.is_err() && !self.is_active() {
            return Err(Fault::NotController);
        }
        let applied = self.myself.applied();
        let end = (applied.end).clamp(start, start.saturating_add(ENTRIES_PER_CALL_MAX));
        let (end, changes) = match self.log.records(start..end).filter(|_| start > 0) {
            Some(entries) => (end, Changes::Entries(entries)),
            None => {
                let image = machine::pack(Image::clone(&applied.image)).await;
                (applied.end, Changes::Snapshot(image))
            }
        };
        Ok(Update {
            end,
            changes,
            controllers: self.myself.known.borrow().controllers.clone(),
        })
    }
}

impl Member {
    pub async fn mirror_metadata(self: Arc<Self>) {
        loop {
            let fault = self.fetch_from_one_controller().await;
            tracing::debug!("looking for the active controller: {}", fault.unwrap_err());
            sleep(RETRY_INTERVAL).await;
        }
    }

    async fn fetch_from_one_controller(&self) -> Result<std::convert::Infallible, Fault> {
        let mut line = self.reach_controller(PURPOSE).await;
        loop {
            let call = ControllerCall::Fetch {
                follower: self.myself.voter,
                start: self.myself.applied().end,
            };
            let update = tokio::select! {
                update = within(FETCH_PATIENCE, self.call_on(&mut line, PURPOSE, call)) => update?,
                never = self.listen_for_successors(PURPOSE) => never,
            };
            self.take_in(update).await?;
        }
    }

    async fn take_in(&self, update: Update) -> Result<(), Fault> {
        let mut version = self.myself.applied();
        self.myself.set_controllers(update.controllers);
        if update.end <= version.end {
            return Ok(());
        }
        match update.changes {
            Changes::Entries(entries) => entries.iter().for_each(|it| version.apply(it)),
            Changes::Snapshot(image) => version.image = Arc::new(machine::unpack(image).await?),
        }
        let end = update.end;
        (self.myself.known).send_modify(|known| known.applied = Version { end, ..version });
        Ok(())
    }
}

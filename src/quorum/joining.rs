//! A node's start: it finds or founds its cluster, claims its id, takes its seat if it is a
//! controller, and catches up.
//!
//! It waits for as long as it takes, and says what for.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use serde::de::DeserializeOwned;
use tokio::time::{sleep, timeout};

use super::StartError;
use super::calls::{Claim, ControllerCall, Link};
use super::consensus::Consensus;
use super::founding::{Answer, Survey, Verdict};
use super::identity::Cluster;
use super::member::{Member, RETRY_INTERVAL};
use super::raft::{Seat, Voter};
use super::voters::Admission;
use crate::controller::random_id;
use crate::model::ErrorCode;

const PURPOSE: &str = "join";
const SURVEY_INTERVAL: Duration = Duration::from_millis(100);
const REMINDER_INTERVAL: Duration = Duration::from_secs(5);

/// By default, five of the heartbeats that an active controller sends to each of the others.
const LISTENING_TIME: Duration = Duration::from_secs(1);

impl Member {
    /// Completes a founding that a crash cut short. It must come before any greeting.
    pub async fn resume_founding(&self) -> Result<(), StartError> {
        if let (Some(consensus), None) = (&self.consensus, self.myself.cluster.get())
            && consensus.raft.is_initialized().await.unwrap_or_default()
        {
            self.name_cluster()?;
        }
        Ok(())
    }

    pub async fn join(self: Arc<Self>) -> Result<(), StartError> {
        let is_listed = self.settle_cluster().await?;
        tokio::select! {
            joined = self.take_part(is_listed) => joined,
            never = self.listen_for_successors(PURPOSE) => never,
            never = remind() => never,
        }
    }

    /// Refuses a node id that a living node has, and a log that has gone back. Returns where
    /// the committed log ends.
    pub async fn claim_id(&self, was_displaced: bool) -> Result<u64, StartError> {
        let config = &self.myself.config;
        let claim = Claim {
            voter: self.myself.voter,
            incarnation: self.myself.incarnation,
            address: config.topology.address.clone(),
            endpoints: self.myself.registration().broker.endpoints,
            was_displaced,
        };
        let Admission { end, held } = self.insist(ControllerCall::Claim(claim)).await?;
        match &self.consensus {
            Some(consensus) if consensus.log.end() < held => Err(StartError::Reverted {
                path: self.folders.metadata.clone(),
            }),
            _ => Ok(end),
        }
    }

    /// Makes the log dirs the cluster's. Until then they may be given another node id.
    pub fn bind_folders(&self) -> Result<(), StartError> {
        let cluster = self.myself.cluster.get();
        self.folders.bind(cluster.expect("the cluster is known"))
    }

    async fn take_part(self: &Arc<Self>, is_listed: bool) -> Result<(), StartError> {
        let end = self.claim_id(false).await?;
        self.bind_folders()?;
        if self.consensus.is_some() {
            let config = &self.myself.config;
            let join = ControllerCall::Join {
                voter: self.myself.voter,
                address: config.topology.address.clone(),
                wants_vote: is_listed || config.controller_quorum_auto_join_enable,
            };
            self.insist::<()>(join).await?;
        } else {
            tokio::spawn(self.clone().mirror_metadata());
        }
        self.myself.until(|known| known.shown.end >= end).await;
        Ok(())
    }

    /// Repeats a call that does no harm when it is repeated.
    async fn insist<T: DeserializeOwned>(&self, call: ControllerCall) -> Result<T, StartError> {
        loop {
            match self.call_controller(PURPOSE, call.clone()).await {
                Ok(reply) => return Ok(reply),
                Err(refusal) if refusal.code == ErrorCode::DuplicateBrokerRegistration => {
                    let node = self.myself.voter.node;
                    return Err(StartError::DuplicateNode { node });
                }
                Err(refusal) => tracing::warn!("trying again to join: {refusal}"),
            }
            sleep(RETRY_INTERVAL).await;
        }
    }

    /// Returns whether the settings list this node among the controllers.
    async fn settle_cluster(&self) -> Result<bool, StartError> {
        let mut said = String::new();
        loop {
            let survey = self.survey().await?;
            match survey.verdict()? {
                Verdict::Proceed => {}
                Verdict::Adopt(cluster) => self.adopt(cluster)?,
                Verdict::Found(seats) => self.found(seats).await?,
                Verdict::Wait(reason) => {
                    if said != reason {
                        tracing::info!("{reason}");
                        said = reason;
                    }
                    if timeout(SURVEY_INTERVAL, self.find_unlisted())
                        .await
                        .is_err()
                    {
                        continue;
                    }
                }
            }
            return Ok(survey.is_listed);
        }
    }

    async fn survey(&self) -> Result<Survey, StartError> {
        let topology = &self.myself.config.topology;
        let mut greetings = Vec::new();
        for contact in &topology.contacts {
            greetings.push(async move {
                let link = Link::open(&self.myself, &contact.address, PURPOSE).await;
                Answer {
                    contact: contact.clone(),
                    greeting: link.map(|it| it.greeting).map_err(|it| it.to_string()),
                }
            });
        }
        let answers = join_all(greetings).await;
        Survey::new(self.greeting(), topology.is_listed, answers)
    }

    /// Resolves if the other voters in this node's log have a leader, whatever the settings list.
    async fn find_unlisted(&self) {
        let has_peers = |consensus: &Arc<Consensus>| {
            let mut voters = Vec::from_iter(consensus.membership().voter_ids());
            voters.retain(|voter| *voter != self.myself.voter);
            !voters.is_empty()
        };
        if !self.consensus.as_ref().is_some_and(has_peers) {
            std::future::pending().await
        }
        self.reach_controller(PURPOSE).await;
    }

    fn adopt(&self, cluster: Cluster) -> Result<(), StartError> {
        if let Some(wanted) = &self.myself.config.cluster_id
            && *wanted != cluster.id
        {
            return Err(StartError::UnwantedCluster {
                wanted: wanted.clone(),
                theirs: cluster.id,
            });
        }
        self.myself.cluster.get_or_init(|| cluster);
        Ok(())
    }

    /// A node that names no other may have been joined by others before it lost its disk. Its
    /// clients would then write to a new cluster, and only the others' calls can tell.
    async fn listen_for_earlier_cluster(&self) -> Result<(), StartError> {
        let topology = &self.myself.config.topology;
        if !topology.is_broker || !topology.may_have_company() {
            return Ok(());
        }
        sleep(LISTENING_TIME).await;
        let theirs = self.myself.callers_cluster.get().map(|it| it.id.clone());
        theirs.map_or(Ok(()), |theirs| Err(StartError::StillCalled { theirs }))
    }

    /// The log comes first: no other node hears of a cluster that could not be resumed.
    async fn found(&self, seats: BTreeMap<Voter, Seat>) -> Result<(), StartError> {
        if seats.len() == 1 {
            self.listen_for_earlier_cluster().await?;
        }
        let consensus = self
            .consensus
            .as_ref()
            .expect("only a controller is listed");
        let initialized = consensus.raft.initialize(seats).await;
        initialized.map_err(|error| {
            StartError::unusable(&self.folders.metadata)(std::io::Error::other(error))
        })?;
        self.name_cluster()
    }

    fn name_cluster(&self) -> Result<(), StartError> {
        let random = || random_id(&mut super::fresh_rng()).to_string();
        let cluster = Cluster {
            id: self.myself.config.cluster_id.clone().unwrap_or_else(random),
            founder: self.myself.voter.folder,
        };
        self.folders.bind(&cluster)?;
        self.myself.cluster.get_or_init(|| cluster);
        Ok(())
    }
}

async fn remind() -> Result<(), StartError> {
    loop {
        sleep(REMINDER_INTERVAL).await;
        tracing::info!("waiting for an active controller, which takes a majority of the voters");
    }
}

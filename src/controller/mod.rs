//! The controller: from an image and a request to records and a reply.
//!
//! Nothing here reads a clock, a disk or the system's randomness, so a seed replays a run.
//! Each kind of change is a [`Request`] in a file of its own. Refusals carry Kafka's codes
//! and messages.

mod acls;
mod brokers;
mod configs;
mod create_partitions;
mod create_topics;
mod delete_topics;
mod elections;
#[cfg(test)]
pub(crate) mod fixture;
mod forfeit;
mod in_sync;
mod incidents;
mod internal_topics;
mod placement;
mod producer_ids;
mod quotas;
mod reassignments;
mod reviser;
mod revision;
mod scram_users;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use fastrand::Rng;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::acls::{CreateAcls, DeleteAcls};
pub use self::brokers::{
    FenceBroker, RegisterBroker, ShutDownBroker, UnfenceBroker, UnregisterBroker,
};
pub use self::configs::{AlterConfigs, Alteration, ConfigResource};
pub use self::create_partitions::{CreatePartitions, Growth};
pub use self::create_topics::{CreateTopics, NewTopic};
pub use self::delete_topics::{DeleteTopics, TopicKey};
pub use self::elections::{ElectLeaders, Elected, Election, Rebalance};
pub use self::forfeit::ForfeitReplicas;
pub use self::in_sync::{AlterInSync, InSyncChange};
use self::incidents::Incident;
pub use self::internal_topics::has_coordinator;
pub use self::placement::PARTITIONS_PER_REQUEST_MAX;
pub use self::producer_ids::AllocateProducerIds;
pub use self::quotas::{AlterQuotas, QuotaChange};
pub use self::reassignments::{Move, Reassign};
pub use self::revision::Loss;
pub use self::scram_users::AlterScramUsers;
use crate::config::BrokerConfig;
use crate::metadata::{Image, Record};
use crate::model::{ErrorCode, NodeId, Refusal, TopicId};

/// A change that someone asks of the metadata. Any node can forward it.
pub trait Request: Clone + Serialize + DeserializeOwned + Send + 'static {
    type Reply: Serialize + DeserializeOwned + Send + 'static;

    /// Pushes the records that carry out the request. A refusal takes them back.
    fn decide(self, draft: &mut Draft) -> Result<Self::Reply, Refusal>;
}

/// Records that are decided but not yet committed, and the image that they will lead to.
pub struct Draft {
    image: Image,
    records: Vec<Record>,
    incidents: Vec<Incident>,
    /// The settings that this node was started with.
    base_config: Arc<BrokerConfig>,
    voters: usize,
    rng: Rng,
}

impl Draft {
    pub fn new(image: Image, base_config: Arc<BrokerConfig>, rng: Rng) -> Self {
        Self {
            image,
            records: Vec::new(),
            incidents: Vec::new(),
            base_config,
            voters: 1,
            rng,
        }
    }

    /// Says how many voters the quorum has, or is set up to have. Otherwise it is one.
    pub fn with_voters(self, voters: usize) -> Self {
        Self { voters, ..self }
    }

    pub fn decide<R: Request>(&mut self, request: R) -> Result<R::Reply, Refusal> {
        self.attempt(|draft| request.decide(draft), Result::is_ok)
    }

    /// The lines to log once the records are committed.
    pub fn warnings(&self) -> Vec<String> {
        incidents::summarize(&self.incidents)
    }

    pub fn into_records(self) -> Vec<Record> {
        self.records
    }

    /// Shows every record pushed so far.
    pub fn image(&self) -> &Image {
        &self.image
    }

    /// This node's settings, with the image's overrides applied.
    pub fn config(&self) -> BrokerConfig {
        self.config_of(self.base_config.node_id)
    }

    /// As [`Self::config`], but with the overrides of `broker` in place of this node's.
    fn config_of(&self, broker: NodeId) -> BrokerConfig {
        self.base_config.with_dynamic(
            self.image.broker_overrides(None),
            self.image.broker_overrides(Some(broker)),
        )
    }

    pub fn push(&mut self, record: Record) {
        self.image.apply(&record);
        self.records.push(record);
    }

    /// Runs `decide`, and takes back its records if the client asked only to validate.
    pub fn rehearse_if<T>(
        &mut self,
        validate_only: bool,
        decide: impl FnOnce(&mut Self) -> T,
    ) -> T {
        self.attempt(decide, |_| !validate_only)
    }

    fn attempt<T>(
        &mut self,
        decide: impl FnOnce(&mut Self) -> T,
        keep: impl FnOnce(&T) -> bool,
    ) -> T {
        let image = self.image.clone();
        let (record_count, incident_count) = (self.records.len(), self.incidents.len());
        let outcome = decide(self);
        if !keep(&outcome) {
            self.image = image;
            self.records.truncate(record_count);
            self.incidents.truncate(incident_count);
        }
        outcome
    }
}

/// An id for a topic or a cluster, in Kafka's form.
pub fn random_id(rng: &mut Rng) -> TopicId {
    loop {
        let bytes = rng.u128(..).to_be_bytes();
        let id = TopicId(uuid::Builder::from_random_bytes(bytes).into_uuid());
        // A tool would take a leading dash for an option.
        if !id.to_string().starts_with('-') {
            return id;
        }
    }
}

fn unknown_topic() -> Refusal {
    let message = "This server does not host this topic-partition.";
    Refusal::new(ErrorCode::UnknownTopicOrPartition, message)
}

//! The changes that the metadata log stores.
//!
//! A record states an outcome, never a request, so applying it needs no setting and gives
//! the same image on every node and at every replay.
//!
//! # Format
//! Variants and fields are stored by position. Add a variant at the end; any other change,
//! here or in a type that a record holds, needs a new version of the quorum's files.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Broker, Partition, Standing, Topic};
use crate::config::Overrides;
use crate::model::{NodeId, ProducerId, TopicId};
use crate::security::acl::Acl;
use crate::security::quota::{Entity, Rates};
use crate::security::sasl::{Decoy, ScramEdit};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Record {
    /// The first record of every cluster.
    ClusterFounded { cluster_id: String },
    /// Replaces any earlier registration of the same id.
    BrokerRegistered(Arc<Broker>),
    /// A broker was fenced or unfenced, or began to shut down.
    StandingChanged { broker: NodeId, standing: Standing },
    /// A broker is no longer part of the cluster.
    BrokerUnregistered(NodeId),
    /// A topic, whole.
    TopicCreated(Arc<Topic>),
    /// The only thing that allows all of a topic's files to be deleted.
    TopicDeleted(TopicId),
    /// Partitions that follow the topic's last one.
    PartitionsAdded {
        topic: TopicId,
        partitions: Vec<Partition>,
    },
    /// The new states of some of a topic's partitions, with their indexes.
    PartitionsChanged {
        topic: TopicId,
        partitions: Vec<(i32, Arc<Partition>)>,
    },
    /// Every producer id below `end` may be in use.
    ProducerIdsIssued { end: ProducerId },
    /// Replaces all of a resource's overrides.
    OverridesSet {
        resource: Resource,
        overrides: Overrides,
    },
    /// An ACL that did not exist.
    AclCreated(Acl),
    /// An ACL that did.
    AclDeleted(Acl),
    /// Replaces all of an entity's quotas.
    QuotasSet { entity: Entity, rates: Rates },
    /// A SCRAM credential was set or removed.
    ScramUserEdited(ScramEdit),
    /// What unknown SCRAM users look like from now on.
    ScramDecoyChosen(Decoy),
}

/// Something that has settings of its own.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Resource {
    Topic(TopicId),
    Broker(NodeId),
    AllBrokers,
    Group(String),
}

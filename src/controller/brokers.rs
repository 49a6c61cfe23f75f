//! A broker's life: it registers at each start, is unfenced once ready, and shuts down or is
//! fenced. Each step carries the elections that follow from it, and is harmless to repeat.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::reviser::Reviser;
use super::revision::Loss;
use super::{Draft, Request, internal_topics};
use crate::config::{BrokerConfig, Listener};
use crate::metadata::{Broker, Endpoint, Image, Partition, Record, Standing};
use crate::model::{BrokerEpoch, ErrorCode, NodeId, PartitionId, Refusal};

/// A broker has started. Each partition that it led takes a new leader epoch.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RegisterBroker {
    /// The cluster that the broker's log dirs belong to. The first broker founds it.
    pub cluster_id: String,
    /// Its epoch and standing are the controller's to give.
    pub broker: Broker,
    /// Whether its logs may lack records that it has reported to a leader or acknowledged.
    pub may_have_lost_records: bool,
    /// If it has given up a log dir: the replicas that it has in the others. The rest are empty.
    pub survivors: Option<BTreeSet<PartitionId>>,
    /// Whether it needs no [`UnfenceBroker`], because it has no metadata to catch up on.
    pub ready: bool,
}

impl RegisterBroker {
    pub fn new(
        cluster_id: &str,
        config: &BrokerConfig,
        directory: Uuid,
        incarnation: Uuid,
    ) -> Self {
        let advertised = |listener: &Listener| Endpoint {
            listener: listener.name.clone(),
            host: listener.advertised_host.clone(),
            port: listener.advertised_port,
        };
        let mut endpoints = Vec::from_iter(config.listeners.iter().map(advertised));
        // The first is the one that other nodes can surely reach.
        endpoints.sort_by_key(|it| it.listener != config.inter_broker_listener().name);
        Self {
            cluster_id: cluster_id.to_owned(),
            broker: Broker {
                id: config.node_id,
                rack: config.broker_rack.clone(),
                endpoints,
                incarnation,
                directory,
                internal_replication_factors: internal_topics::given_factors(config),
                ..Broker::default()
            },
            may_have_lost_records: false,
            survivors: None,
            ready: false,
        }
    }

    fn loss(&self, image: &Image) -> Result<Loss, Refusal> {
        let id = self.broker.id;
        let earlier = image.broker(id).or(image.unregistered_broker(id));
        match earlier.filter(|earlier| earlier.directory != self.broker.directory) {
            Some(other) if !other.is_fenced() => Err(duplicate(other)),
            Some(_) => Ok(Loss::Everything),
            None if self.may_have_lost_records => Ok(Loss::Tail),
            None => Ok(Loss::Nothing),
        }
    }
}

/// Gives the cluster its id, or checks the one that it has.
fn found_cluster(draft: &mut Draft, cluster_id: String) -> Result<(), Refusal> {
    let founded = &draft.image.cluster_id;
    if founded.is_empty() {
        draft.push(Record::ClusterFounded { cluster_id });
    } else if *founded != cluster_id {
        return Err(Refusal::new(
            ErrorCode::InconsistentClusterId,
            format!("Expected cluster ID {founded:?}, but got cluster ID {cluster_id:?}"),
        ));
    }
    Ok(())
}

fn duplicate(holder: &Broker) -> Refusal {
    let endpoint = holder.endpoints.first();
    let address = endpoint.map(|it| format!(" at {}:{}", it.host, it.port));
    Refusal::new(
        ErrorCode::DuplicateBrokerRegistration,
        format!(
            "node.id {} is in use by a running broker{} with another data folder.",
            holder.id,
            address.unwrap_or_default()
        ),
    )
}

impl Request for RegisterBroker {
    type Reply = BrokerEpoch;

    fn decide(self, draft: &mut Draft) -> Result<BrokerEpoch, Refusal> {
        found_cluster(draft, self.cluster_id.clone())?;
        let id = self.broker.id;
        if let Some(earlier) = draft.image.broker(id)
            && earlier.incarnation == self.broker.incarnation
        {
            return Ok(earlier.epoch);
        }
        let loss = self.loss(&draft.image)?;
        let epoch = draft.image.next_broker_epoch();
        let standing = match self.ready {
            true => Standing::Active,
            false => Standing::Fenced,
        };
        draft.push(Record::BrokerRegistered(Arc::new(Broker {
            epoch,
            standing,
            ..self.broker
        })));
        let loss_of = |partition| match &self.survivors {
            Some(survivors) if !survivors.contains(&partition) => Loss::Everything,
            _ => loss,
        };
        Reviser::new(draft).all(held_by(id), |revision| {
            revision.restart(id, loss_of(revision.id));
        });
        internal_topics::widen(draft);
        Ok(epoch)
    }
}

/// A broker has caught up with the metadata, and is heard from.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct UnfenceBroker {
    pub broker: NodeId,
    pub epoch: BrokerEpoch,
}

impl Request for UnfenceBroker {
    type Reply = ();

    fn decide(self, draft: &mut Draft) -> Result<(), Refusal> {
        if current(&draft.image, self.broker, self.epoch)?.is_fenced() {
            set_standing(draft, self.broker, Standing::Active);
            Reviser::new(draft).review();
            internal_topics::widen(draft);
        }
        Ok(())
    }
}

/// A broker has stopped, or is no longer heard from.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct FenceBroker {
    pub broker: NodeId,
    pub epoch: BrokerEpoch,
}

impl Request for FenceBroker {
    type Reply = ();

    fn decide(self, draft: &mut Draft) -> Result<(), Refusal> {
        current(&draft.image, self.broker, self.epoch)?;
        fence(draft, self.broker);
        Ok(())
    }
}

/// A broker is about to stop, and hands over whatever another can take.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ShutDownBroker {
    pub broker: NodeId,
    pub epoch: BrokerEpoch,
}

impl Request for ShutDownBroker {
    type Reply = ();

    fn decide(self, draft: &mut Draft) -> Result<(), Refusal> {
        let Self { broker, epoch } = self;
        if current(&draft.image, broker, epoch)?.is_active() {
            set_standing(draft, broker, Standing::ShuttingDown);
        }
        Reviser::new(draft).all(held_by(broker), |revision| {
            let in_sync = &revision.partition.in_sync;
            let has_heir = in_sync.iter().any(|it| revision.can_take_over(*it));
            if has_heir || revision.partition.leader != Some(broker) {
                revision.step_down(broker);
            }
        });
        Ok(())
    }
}

/// An operator says that a broker is gone for good. Its replicas stay assigned to it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct UnregisterBroker(pub NodeId);

impl Request for UnregisterBroker {
    type Reply = ();

    fn decide(self, draft: &mut Draft) -> Result<(), Refusal> {
        registered(&draft.image, self.0)?;
        fence(draft, self.0);
        draft.push(Record::BrokerUnregistered(self.0));
        Ok(())
    }
}

fn fence(draft: &mut Draft, broker: NodeId) {
    set_standing(draft, broker, Standing::Fenced);
    Reviser::new(draft).all(held_by(broker), |revision| revision.step_down(broker));
}

fn set_standing(draft: &mut Draft, broker: NodeId, standing: Standing) {
    if draft.image.broker(broker).map(|it| it.standing) != Some(standing) {
        draft.push(Record::StandingChanged { broker, standing });
    }
}

fn held_by(broker: NodeId) -> impl Fn(&Partition) -> bool {
    move |partition| partition.replicas.contains(&broker)
}

fn registered(image: &Image, id: NodeId) -> Result<&Arc<Broker>, Refusal> {
    image.broker(id).ok_or_else(|| {
        let message = format!("Broker ID {id} is not currently registered");
        Refusal::new(ErrorCode::BrokerIdNotRegistered, message)
    })
}

/// A broker's registration, unless a later one has replaced that of `epoch`.
pub(super) fn current(image: &Image, id: NodeId, epoch: BrokerEpoch) -> Result<&Broker, Refusal> {
    let broker = registered(image, id)?;
    if broker.epoch != epoch {
        let message = format!("Broker {id} has epoch {}, not {epoch}", broker.epoch);
        return Err(Refusal::new(ErrorCode::StaleBrokerEpoch, message));
    }
    Ok(broker)
}

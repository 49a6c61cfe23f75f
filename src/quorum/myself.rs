//! Who this node is, and what it knows of its cluster. Every task of the quorum reads it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use tokio::sync::watch;
use uuid::Uuid;

use super::identity::Cluster;
use super::raft::{Records, Reign, Voter};
use crate::config::{Address, BrokerConfig};
use crate::controller::RegisterBroker;
use crate::metadata::Image;
use crate::model::NodeId;
use crate::net::Guards;

pub struct Myself {
    pub config: Arc<BrokerConfig>,
    pub guards: Arc<Guards>,
    pub voter: Voter,
    /// Tells this process from others with the same settings and files.
    pub incarnation: Uuid,
    /// Unset until the node has founded a cluster or found one.
    pub cluster: OnceLock<Cluster>,
    /// The cluster of a node that called while this one had none.
    pub callers_cluster: OnceLock<Cluster>,
    pub known: watch::Sender<Known>,
}

/// Every controller, voter or not, with the address that it gave.
pub type Controllers = BTreeMap<Voter, Option<Address>>;

#[derive(Default)]
pub struct Known {
    /// The newest committed metadata that this node has.
    pub applied: Version,
    /// The newest that its subscribers have taken in.
    pub shown: Version,
    /// The latest that was heard of. It may be over.
    pub reign: Option<Reign>,
    pub controllers: Controllers,
}

/// The metadata at one point of the log.
#[derive(Clone, Default)]
pub struct Version {
    /// The index of the first entry that the image does not hold.
    pub end: u64,
    pub image: Arc<Image>,
}

impl Myself {
    /// Resolves once `holds` does.
    pub async fn until(&self, holds: impl FnMut(&Known) -> bool) {
        let mut known = self.known.subscribe();
        known.wait_for(holds).await.expect("the sender is here");
    }

    pub fn applied(&self) -> Version {
        self.known.borrow().applied.clone()
    }

    /// What this node says of itself as a broker, once it knows its cluster.
    pub fn registration(&self) -> RegisterBroker {
        let cluster = self.cluster.get().expect("the cluster is known");
        RegisterBroker::new(
            &cluster.id,
            &self.config,
            self.voter.folder,
            self.incarnation,
        )
    }

    pub fn hear_of(&self, reign: Option<Reign>) {
        self.known.send_if_modified(|known| {
            let is_news = reign > known.reign;
            known.reign = known.reign.max(reign);
            is_news
        });
    }

    pub fn set_controllers(&self, controllers: Controllers) {
        self.known.send_if_modified(|known| {
            let is_news = known.controllers != controllers;
            known.controllers = controllers;
            is_news
        });
    }

    /// Where to dial a controller. The settings come first, so that a whole cluster can move.
    pub fn address_of(&self, voter: Voter) -> Option<Address> {
        let mut contacts = self.config.topology.contacts.iter();
        match contacts.find(|contact| contact.id == Some(voter.node)) {
            Some(contact) => Some(contact.address.clone()),
            None => self.known.borrow().controllers.get(&voter)?.clone(),
        }
    }

    /// Every address at which there may be another controller.
    pub fn other_addresses(&self) -> BTreeSet<Address> {
        let controllers = Vec::from_iter(self.known.borrow().controllers.keys().copied());
        let others = controllers.into_iter().filter(|it| *it != self.voter);
        let contacts = self.config.topology.contacts.iter();
        others
            .filter_map(|voter| self.address_of(voter))
            .chain(contacts.map(|contact| contact.address.clone()))
            .collect()
    }
}

impl Known {
    /// Whether the cluster has no node but this one. Then nothing needs a timer.
    pub fn is_alone(&self, node: NodeId) -> bool {
        self.controllers.keys().map(|it| it.node).eq([node])
            && self.applied.image.brokers().all(|broker| broker.id == node)
    }
}

impl Version {
    pub fn apply(&mut self, records: &Records) {
        let image = Arc::make_mut(&mut self.image);
        records.0.iter().for_each(|record| image.apply(record));
    }
}

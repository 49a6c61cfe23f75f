//! The brokers that a client can be sent to: those that are unfenced and have its listener.
//!
//! Any other is never named to it as a leader or as the controller, and its replicas are offline.

use kafka_protocol::messages::BrokerId;

use super::Context;
use crate::metadata::{Image, Partition};
use crate::model::NodeId;

pub struct Reachable {
    /// In rising order.
    brokers: Vec<NodeId>,
    this_node: NodeId,
}

impl Reachable {
    pub fn new(image: &Image, context: &Context) -> Self {
        let endpoints = image.endpoints(&context.client.listener.name);
        Self {
            brokers: endpoints.map(|(broker, _)| broker.id).collect(),
            this_node: context.shard.view().config.node_id,
        }
    }

    pub fn contains(&self, broker: NodeId) -> bool {
        self.brokers.binary_search(&broker).is_ok()
    }

    /// Where to send admin requests. Any broker forwards them.
    pub fn controller(&self) -> BrokerId {
        let this_node = Some(self.this_node).filter(|id| self.contains(*id));
        BrokerId(NodeId::to_wire(this_node.or(self.brokers.first().copied())))
    }

    pub fn leader(&self, partition: &Partition) -> BrokerId {
        let leader = partition.leader.filter(|leader| self.contains(*leader));
        BrokerId(NodeId::to_wire(leader))
    }

    pub fn offline_replicas(&self, partition: &Partition) -> Vec<BrokerId> {
        let offline = partition.replicas.iter().filter(|id| !self.contains(**id));
        offline.map(|id| BrokerId(id.0)).collect()
    }
}

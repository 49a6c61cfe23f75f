//! Tells a client that asked the wrong broker which one leads, so that it need not ask for
//! metadata first (KIP-951).

use std::collections::BTreeMap;

use kafka_protocol::messages::BrokerId;
use kafka_protocol::protocol::StrBytes;

use super::Context;
use crate::model::{LeaderEpoch, NodeId};
use crate::shard::TopicRef;

/// The leaders that one response names.
pub struct LeaderHints<'a> {
    context: &'a Context,
    leaders: BTreeMap<NodeId, Hinted>,
}

/// Where the client finds a leader.
pub struct Hinted {
    pub id: BrokerId,
    pub host: StrBytes,
    pub port: i32,
    pub rack: Option<StrBytes>,
}

impl<'a> LeaderHints<'a> {
    pub fn new(context: &'a Context) -> Self {
        Self {
            context,
            leaders: BTreeMap::new(),
        }
    }

    /// `None` unless there is one that the client can reach.
    pub fn leader_of(&mut self, topic: TopicRef, index: i32) -> Option<(NodeId, LeaderEpoch)> {
        let view = self.context.shard.view();
        let partition = view.route(topic).ok()?.topic.partitions.get(index)?;
        let broker = view.image.broker(partition.leader?)?;
        let endpoint = broker.endpoint(&self.context.client.listener.name)?;
        self.leaders.entry(broker.id).or_insert_with(|| Hinted {
            id: BrokerId(broker.id.0),
            host: endpoint.host.clone().into(),
            port: endpoint.port.into(),
            rack: broker.rack.clone().map(StrBytes::from),
        });
        Some((broker.id, partition.leader_epoch))
    }

    pub fn leaders(self) -> impl ExactSizeIterator<Item = Hinted> + use<> {
        self.leaders.into_values()
    }
}

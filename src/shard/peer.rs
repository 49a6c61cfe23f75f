//! How a shard reaches another broker: on the inter-broker listener that it advertises.

use std::io;

use super::Shard;
use crate::model::NodeId;
use crate::net::Link;

impl Shard {
    /// `purpose` begins the link's client id. The caller limits the time, here and on the link.
    pub async fn connect(&self, peer: NodeId, purpose: &str) -> io::Result<Link> {
        let (view, config) = (self.view(), &self.node.config);
        let listener = config.inter_broker_listener();
        let broker = view.image.broker(peer);
        let endpoint = broker.and_then(|broker| broker.endpoint(&listener.name));
        let endpoint = endpoint.ok_or_else(|| {
            io::Error::other(format!("it advertises no listener {:?}", listener.name))
        })?;
        let client_id = format!("{purpose}-{}", config.node_id);
        let security = self.node.guards.with_lobby(&listener.name);
        Link::connect(&endpoint.host, endpoint.port, client_id, security).await
    }
}

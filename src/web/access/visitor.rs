//! The sender of one request, once admitted: the only way to the cluster and the node's figures.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use super::{Entrance, Login, Refusal};
use crate::admin::Admin;
use crate::config::BrokerConfig;
use crate::model::ShardId;
use crate::security::Principal;
use crate::security::acl::{Operation, Resource, Subject};
use crate::shard::Node;

/// A visitor from one of these could as well run a client here, which brokers would see alike.
const THIS_MACHINE: [IpAddr; 2] = [
    IpAddr::V4(Ipv4Addr::LOCALHOST),
    IpAddr::V6(Ipv6Addr::LOCALHOST),
];

#[derive(Clone)]
pub struct Visitor {
    node: Arc<Node>,
    login: Option<Arc<Login>>,
    /// `None` if ACLs do not bind them.
    subject: Option<Subject>,
    entrance: Option<Entrance>,
}

impl Visitor {
    pub(super) fn new(
        node: Arc<Node>,
        address: IpAddr,
        login: Option<Arc<Login>>,
        entrance: Option<Entrance>,
    ) -> Self {
        let named = login.as_ref().map(|login| Principal::user(&login.user));
        let principal = named.unwrap_or_else(Principal::anonymous);
        Self {
            subject: node.config.subject(&principal, address),
            node,
            login,
            entrance,
        }
    }

    /// `None` if no login was needed.
    pub fn user(&self) -> Option<&str> {
        self.login.as_ref().map(|login| &*login.user)
    }

    /// For its figures, which do not come by the Kafka protocol and so are authorized here.
    pub fn node(&self) -> Result<&Arc<Node>, Refusal> {
        match self.may_on_cluster(Operation::Describe) {
            true => Ok(&self.node),
            false => Err(Refusal::MayNotDescribeCluster),
        }
    }

    /// With its dynamic settings. `None` for someone whom DescribeConfigs would refuse.
    pub async fn broker_config(&self) -> Option<Arc<BrokerConfig>> {
        if !self.may_on_cluster(Operation::DescribeConfigs) {
            return None;
        }
        let asked = (self.node).run_on(ShardId(0), async |shard| shard.view().config.clone());
        Some(asked.await)
    }

    fn may_on_cluster(&self, operation: Operation) -> bool {
        let image = self.node.quorum.image();
        (self.subject.as_ref()).is_none_or(|it| it.may(operation, Resource::CLUSTER, image.acls()))
    }

    /// A client that brokers take for this visitor.
    pub async fn admin(&self) -> Result<Admin, Refusal> {
        let entrance = self.entrance.as_ref().ok_or(Refusal::NoEntrance)?;
        if let Some(subject) = &self.subject
            && !THIS_MACHINE.contains(&subject.address)
            && subject.depends_on_address(self.node.quorum.image().acls())
        {
            return Err(Refusal::BoundToHost);
        }
        let account = self.login.as_ref().map(|login| login.account.clone());
        Ok(entrance.connect(&account).await?)
    }
}

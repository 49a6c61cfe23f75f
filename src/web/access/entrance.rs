//! The Kafka listeners through which the dashboard acts.
//!
//! It connects as any client does, with its user's own password, so that every broker applies
//! that user's ACLs and quotas. It never shows the node's certificate or uses the node's login.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use crate::admin::{Admin, AdminError, Contact, Timeouts};
use crate::config::{Address, Listener, is_wildcard};
use crate::net::Guard;
use crate::security::ClientSide;
use crate::security::sasl::{Account, Realm};
use crate::shard::Node;

pub const CLIENT_ID: &str = "corelog-dashboard";

/// Someone is waiting for the page.
const TIMEOUTS: Timeouts = Timeouts {
    connect: Duration::from_secs(3),
    request: Duration::from_secs(10),
    retry: Duration::from_secs(3),
};

#[derive(Clone)]
pub struct Entrance {
    listener: Listener,
    guard: Option<Arc<Guard>>,
}

impl Entrance {
    /// The listeners that admit a client without a certificate. The inter-broker one is first,
    /// since only its addresses are sure to be reachable from a broker.
    pub fn all(node: &Node) -> Vec<Self> {
        let entrance = |listener: &Listener| Self {
            listener: listener.clone(),
            guard: node.guards.get(&listener.name),
        };
        let mut all = Vec::from_iter(node.config.listeners.iter().map(entrance));
        all.retain(|it| !(it.guard.as_ref()).is_some_and(|guard| guard.requires_certificate()));
        let between_brokers = &node.config.inter_broker_listener().name;
        all.sort_by_key(|it| it.listener.name != *between_brokers);
        all
    }

    /// Its users, if it asks for a password.
    pub fn realm(&self) -> Option<&Realm> {
        self.guard.as_ref()?.realm()
    }

    /// `account` is for a listener that asks for a password.
    pub async fn connect(&self, account: &Option<Arc<Account>>) -> Result<Admin, AdminError> {
        let advertised = Address {
            host: self.listener.advertised_host.clone(),
            port: self.listener.advertised_port,
        };
        let mut security = ClientSide::default();
        if let Some(guard) = self.guard.clone() {
            let tls = blocking::unblock(move || guard.tls_for_guests()).await;
            security.tls = tls.map_err(|cause| AdminError::Invalid(cause.to_string()))?;
            security.sasl = self.realm().and(account.clone());
        }
        let contact = Contact {
            bootstrap: vec![advertised.clone()],
            detour: Some((advertised, self.bound())),
            security,
            client_id: CLIENT_ID.to_owned(),
            timeouts: TIMEOUTS,
        };
        Admin::connect(contact).await
    }

    /// Where this process reaches it. A port that a container publishes is not open inside it.
    fn bound(&self) -> Address {
        let Listener { host, port, .. } = &self.listener;
        let host = match is_wildcard(host) {
            true => Ipv4Addr::LOCALHOST.to_string(),
            false => host.clone(),
        };
        Address { host, port: *port }
    }
}

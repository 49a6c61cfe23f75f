//! Who this node is, and where it finds the others.
//!
//! Three brokers that each took themselves for a cluster of one would accept writes and
//! diverge without an error. So only a node that names no other is ever alone.

use std::collections::BTreeSet;

use super::input::Given;
use super::listeners::{Address, Listener, Listeners, is_loopback, is_wildcard, name_of, value_of};
use super::load::{ConfigError, Notice};
use super::setting::items;
use super::{BrokerConfig, Overrides};
use crate::model::{NodeId, excerpt};

pub const VOTERS: &str = "controller.quorum.voters";
pub const BOOTSTRAP: &str = "controller.quorum.bootstrap.servers";
pub const ROLES: &str = "process.roles";
const NAMES: &str = "controller.listener.names";

/// Bitnami's image formats its storage with these.
const INITIAL: &str = "initial.controllers";

/// This node's place in its cluster.
#[derive(Clone, Debug, PartialEq)]
pub struct Topology {
    pub is_broker: bool,
    pub is_controller: bool,
    /// Where other nodes connect to this controller. A lone node need not have any.
    pub listeners: Vec<Listener>,
    /// The first of `controller.listener.names`, which nodes dial. It may be empty.
    pub listener_name: String,
    /// Where they dial this one.
    pub address: Option<Address>,
    /// Whether the settings list this node among the controllers, or list none.
    pub is_listed: bool,
    /// The listed controllers, except one that is certainly this node.
    pub contacts: Vec<Contact>,
}

/// A controller that the settings list.
#[derive(Clone, Debug, PartialEq)]
pub struct Contact {
    /// `None` for a bootstrap server.
    pub id: Option<NodeId>,
    pub address: Address,
}

impl Topology {
    pub(super) fn settle(
        given: &Given,
        accepted: &Overrides,
        listeners: &Listeners,
        host_name: &str,
    ) -> Result<Self, ConfigError> {
        let has_role = |role| items(value_of(given, ROLES)).any(|item| item == role);
        let node = accepted.get("node.id").and_then(|id| id.parse().ok());
        let node = node.map(NodeId);
        let own = &listeners.for_controllers;
        let is_own = |contact: &Contact| match contact.id {
            Some(id) => Some(id) == node,
            None => (own.iter()).any(|it| is_reached_at(it, &contact.address, host_name)),
        };
        let (mut selves, mut contacts): (Vec<_>, Vec<_>) =
            voters(given)?.into_iter().partition(is_own);
        let as_voter = selves.first().map(|contact| contact.address.clone());
        let servers = bootstrap_servers(given)?;
        if contacts.is_empty() {
            let (also_selves, others): (Vec<_>, _) = servers.into_iter().partition(is_own);
            selves.extend(also_selves);
            contacts = others;
        }

        let listener_name = items(value_of(given, NAMES)).next().unwrap_or_default();
        if listener_name.contains(char::is_control) {
            return Err(format!("{} has a control character", name_of(given, NAMES)).into());
        }
        let listener_name = listener_name.to_uppercase();
        let dialled = own.iter().find(|listener| listener.name == listener_name);
        let topology = Self {
            is_broker: has_role("broker"),
            is_controller: has_role("controller"),
            address: dialled.map(|it| as_voter.unwrap_or_else(|| advertised(it, host_name))),
            listeners: own.clone(),
            listener_name,
            is_listed: !selves.is_empty() || contacts.is_empty(),
            contacts,
        };
        topology.check_roles(given, listeners)?;
        topology.check_company(given, node)?;
        Ok(topology)
    }

    /// Whether the node knows of others, or has a listener by which they may join it.
    pub fn may_have_company(&self) -> bool {
        !self.contacts.is_empty() || self.address.is_some()
    }

    /// How many controllers the settings list. That is one for a lone node.
    pub fn listed_controllers(&self) -> usize {
        self.contacts.len() + usize::from(self.is_listed)
    }

    fn check_roles(&self, given: &Given, listeners: &Listeners) -> Result<(), ConfigError> {
        let (roles, bound) = (name_of(given, ROLES), name_of(given, "listeners"));
        let must_listen = !self.is_broker || !self.contacts.is_empty();
        let problem = match (self.is_broker, self.is_controller) {
            (false, false) => "is empty: set it to broker, controller or broker,controller".into(),
            (true, false) if self.contacts.is_empty() => format!(
                "leaves the role of controller to other nodes: list them in {VOTERS} or \
                 {BOOTSTRAP}. For a lone node, set it to broker,controller"
            ),
            (true, false) if self.is_listed => {
                format!("lacks controller, but {VOTERS} has this node's id: change one of them")
            }
            (true, false) if !self.listeners.is_empty() => {
                format!("lacks controller, but {bound} has a listener of {NAMES}: remove that")
            }
            (false, true) if !listeners.for_clients.is_empty() => {
                format!("lacks broker, so {bound} may only have listeners of {NAMES}")
            }
            (_, true) if must_listen && self.address.is_none() => format!(
                "has controller, so this node needs a listener for other nodes, such as those of \
                 {VOTERS}: add one like CONTROLLER://:9093 to {bound}, and put its name first \
                 in {NAMES}. For a node that is only a broker, set it to broker"
            ),
            _ => return Ok(()),
        };
        Err(format!("{roles} {problem}").into())
    }

    fn check_company(&self, given: &Given, node: Option<NodeId>) -> Result<(), ConfigError> {
        let initial = given.get(INITIAL).filter(|it| items(&it.value).count() > 1);
        match (self.contacts.first(), node, initial) {
            (Some(Contact { address, .. }), None, _) => Err(format!(
                "The settings name another node ({address}), so this one needs an id of its own: \
                 set node.id"
            )
            .into()),
            (None, _, Some(entry)) => {
                Err(format!("{entry} names other nodes: list them in {BOOTSTRAP} too").into())
            }
            _ => Ok(()),
        }
    }
}

fn voters(given: &Given) -> Result<Vec<Contact>, ConfigError> {
    contacts(given, VOTERS, "id@host:port", |text| {
        let (id, address) = text.split_once('@')?;
        Some(Contact {
            id: Some(NodeId::from_wire(id.parse().ok()?)?),
            address: Address::parse(address)?,
        })
    })
}

fn bootstrap_servers(given: &Given) -> Result<Vec<Contact>, ConfigError> {
    contacts(given, BOOTSTRAP, "host:port", |text| {
        Address::parse(text).map(|address| Contact { id: None, address })
    })
}

fn contacts(
    given: &Given,
    key: &str,
    form: &str,
    parse: impl Fn(&str) -> Option<Contact>,
) -> Result<Vec<Contact>, ConfigError> {
    let (mut contacts, mut ids, mut addresses) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
    for item in items(value_of(given, key)) {
        let (entry, text) = (&given[key], excerpt(item));
        let contact = parse(item).ok_or_else(|| format!("{entry}: write {text:?} as {form}"))?;
        if !contact.id.is_none_or(|id| ids.insert(id)) || !addresses.insert(contact.address.clone())
        {
            return Err(format!("{entry}: {text:?} repeats an earlier id or address").into());
        }
        contacts.push(contact);
    }
    Ok(contacts)
}

fn advertised(listener: &Listener, host_name: &str) -> Address {
    let host = &listener.advertised_host;
    Address {
        host: if is_wildcard(host) { host_name } else { host }.to_owned(),
        port: listener.advertised_port,
    }
}

/// Makes `node.id` and `broker.id` the same, as Kafka does.
pub fn settle_node_id(given: &Given, accepted: &mut Overrides) -> Result<(), ConfigError> {
    let id = |key| {
        let entry = given.get(key)?;
        Some((entry, entry.value.parse::<u32>().ok()?))
    };
    let id = match (id("node.id"), id("broker.id")) {
        (Some((node, one)), Some((broker, other))) if one != other => {
            let problem = format!("{node} is {one} but {broker} is {other}: remove one of them");
            return Err(problem.into());
        }
        (Some((_, id)), _) | (_, Some((_, id))) => id,
        (None, None) => return Ok(()),
    };
    for key in ["node.id", "broker.id"] {
        accepted.insert(key.to_owned(), id.to_string());
    }
    Ok(())
}

/// Whether `address` is certain to lead to `listener`. Names are not resolved.
fn is_reached_at(listener: &Listener, address: &Address, host_name: &str) -> bool {
    let Address { host, port } = address;
    let is_bound = if is_wildcard(&listener.host) {
        is_loopback(host) || host == host_name
    } else {
        *host == listener.host
            || (host == "localhost" && is_loopback(&listener.host))
            || (listener.host == "localhost" && is_loopback(host))
    };
    (is_bound && *port == listener.port)
        || (*host == listener.advertised_host && *port == listener.advertised_port)
}

/// Warns of numbers of replicas that do not suit the number of nodes.
pub fn replica_warnings(given: &Given, config: &BrokerConfig) -> impl Iterator<Item = Notice> {
    const OFFSETS: &str = "offsets.topic.replication.factor";
    let (topology, offsets) = (&config.topology, config.offsets_topic_replication_factor);
    let is_alone = topology.is_broker && topology.contacts.is_empty();
    let findings = [
        (
            "default.replication.factor",
            is_alone && config.default_replication_factor > 1,
            "this node is alone: topics that are created without a replication factor will be \
             refused",
        ),
        (
            OFFSETS,
            is_alone && offsets > 1,
            "this node is alone: committed offsets get one replica",
        ),
        (
            OFFSETS,
            topology.listed_controllers() > 1 && offsets == 1,
            "this is a cluster: one replica of committed offsets cannot fail over",
        ),
    ];
    findings.into_iter().filter_map(|(key, applies, outcome)| {
        let entry = given.get(key).filter(|_| applies)?;
        let replicas = &entry.value;
        Some(Notice::Warning(format!(
            "{entry} is {replicas}, but {outcome}"
        )))
    })
}

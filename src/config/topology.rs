//! Who this node is, and the proof that it is alone.
//!
//! Three brokers that each took themselves for a cluster of one would accept writes and
//! diverge without an error. So any setting that names another node stops the start.

use std::net::IpAddr;

use super::inert::NO_CLUSTERS;
use super::input::{Entry, Given};
use super::layers::Layers;
use super::listeners::{Address, Endpoint, Listener, Listeners, is_wildcard, value_of};
use super::load::{ConfigError, Notice};
use super::setting::{excerpt, items};
use super::{BrokerConfig, Overrides};

pub const ZOOKEEPER: &str = "zookeeper.connect";
const VOTERS: &str = "controller.quorum.voters";
const BOOTSTRAP: &str = "controller.quorum.bootstrap.servers";
const ROLES: &str = "process.roles";

/// How far a suggested controller port lies above the first listener's, so that brokers
/// on one machine get different ones.
const CONTROLLER_PORT_DISTANCE: u16 = 2000;

/// Refuses a broker that would have found its peers through ZooKeeper.
pub fn refuse_zookeeper(given: &Given) -> Result<(), ConfigError> {
    let is_set = |key: &str| given.get(key).filter(|entry| !entry.value.is_empty());
    let (Some(entry), None, None) = (is_set(ZOOKEEPER), is_set(VOTERS), is_set(BOOTSTRAP)) else {
        return Ok(());
    };
    let block = cluster_block(given).into_iter();
    let lines = block.map(|(key, value)| format!("\n    {}={value}", entry.spell_alike(key)));
    Err(format!(
        "{entry} is set, but corelog does not use ZooKeeper, and brokers that shared one would \
         each become a cluster of their own.\n\
         For a lone node, delete {}.\n\
         For a cluster, the lines below would take its place. {NO_CLUSTERS} So they start only \
         with this node as the one voter.{}",
        entry.spell_alike(ZOOKEEPER),
        lines.collect::<String>()
    )
    .into())
}

/// The settings that make this broker one of three that vote among themselves.
fn cluster_block(given: &Given) -> Vec<(&'static str, String)> {
    const PROTOCOLS: &str = "listener.security.protocol.map";
    let number = |key| given.get(key)?.value.parse::<u32>().ok();
    let id = number("node.id").or(number("broker.id")).unwrap_or(1);
    let listeners = match given.get("advertised.listeners") {
        Some(advertised) if !given.contains_key("listeners") => &advertised.value,
        _ => value_of(given, "listeners"),
    };
    let Address { host, port } = match items(listeners).find_map(Endpoint::parse) {
        Some(first) => first.address,
        None => Address {
            host: String::new(),
            port: 9092,
        },
    };
    let host = if host.contains(':') { "" } else { &host };
    let port = port.checked_add(CONTROLLER_PORT_DISTANCE).unwrap_or(9093);
    let own_host = if is_wildcard(host) { "<host>" } else { host };
    let others = "<id>@<host>:<port>,<id>@<host>:<port>";
    let listeners = listeners.escape_debug();
    let mut block = vec![
        (ROLES, "broker,controller".to_owned()),
        (VOTERS, format!("{id}@{own_host}:{port},{others}")),
        ("controller.listener.names", "CONTROLLER".to_owned()),
        (
            "listeners",
            format!("{listeners},CONTROLLER://{host}:{port}"),
        ),
    ];
    if let Some(Entry { value, .. }) = given.get(PROTOCOLS) {
        block.push((
            PROTOCOLS,
            format!("{},CONTROLLER:PLAINTEXT", value.escape_debug()),
        ));
    }
    block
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

/// Refuses settings under which Kafka would look for another node.
pub fn require_lone_node(
    given: &Given,
    layers: &Layers,
    listeners: &Listeners,
    host_name: &str,
) -> Result<(), ConfigError> {
    let refuse = |key: &str, problem: String, cure: &str| {
        let entry = &given[key];
        Err(format!("{entry} {problem}. {NO_CLUSTERS} For a lone node, {cure}.").into())
    };
    for voter in items(value_of(given, VOTERS)) {
        let parts = voter.split_once('@');
        let id =
            parts.and_then(|(id, address)| Address::parse(address).and(id.parse::<u32>().ok()));
        let voter = excerpt(voter);
        let Some(id) = id else {
            return Err(format!("{}: write {voter:?} as id@host:port", given[VOTERS]).into());
        };
        if layers.at_start.get("node.id") != Some(&id.to_string()) {
            let problem = format!("names {voter:?}, whose id is not this node's node.id");
            return refuse(VOTERS, problem, "remove it or name only this node");
        }
    }
    for server in items(value_of(given, BOOTSTRAP)) {
        let Some(address) = Address::parse(server) else {
            let (entry, server) = (&given[BOOTSTRAP], excerpt(server));
            return Err(format!("{entry}: write {server:?} as host:port").into());
        };
        let is_own = |listener| is_reached_at(listener, &address, host_name);
        if !listeners.for_controllers.iter().any(is_own) {
            let server = excerpt(server);
            let problem = format!("names {server:?}, which is not this node's controller listener");
            return refuse(BOOTSTRAP, problem, "remove it or name only that listener");
        }
    }
    for role in ["broker", "controller"] {
        if !items(value_of(given, ROLES)).any(|item| item == role) {
            let problem = format!("leaves the role of {role} to another node");
            return refuse(ROLES, problem, "set it to broker,controller");
        }
    }
    Ok(())
}

/// Whether `address` is certain to lead to `listener`. Names are not resolved.
fn is_reached_at(listener: &Listener, address: &Address, host_name: &str) -> bool {
    let is_loopback =
        |host: &str| host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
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

/// Warns of settings that ask for more copies than one node can keep.
pub fn replica_warnings(given: &Given, config: &BrokerConfig) -> impl Iterator<Item = Notice> {
    let asked = [
        (
            "default.replication.factor",
            config.default_replication_factor,
            "topics that are created without a replication factor will be refused",
        ),
        (
            "offsets.topic.replication.factor",
            config.offsets_topic_replication_factor,
            "committed offsets get one replica",
        ),
    ];
    asked.into_iter().filter_map(|(key, replicas, outcome)| {
        let entry = given.get(key).filter(|_| replicas > 1)?;
        let message = format!("{entry} is {replicas}, but this node is alone: {outcome}");
        Some(Notice::Warning(message))
    })
}

//! The refusal of settings that name ZooKeeper, with what would take their place.

use super::input::{Entry, Given};
use super::listeners::{Address, Endpoint, PROTOCOLS, is_wildcard, value_of};
use super::load::ConfigError;
use super::setting::items;
use super::topology::{BOOTSTRAP, ROLES, VOTERS};

pub const ZOOKEEPER: &str = "zookeeper.connect";

/// How far a suggested controller port lies above the first listener's, so that brokers
/// on one machine get different ones.
const CONTROLLER_PORT_DISTANCE: u16 = 2000;

/// Refuses a broker that would have found its peers through ZooKeeper.
pub fn refuse(given: &Given, host_name: &str) -> Result<(), ConfigError> {
    let is_set = |key: &str| given.get(key).filter(|entry| !entry.value.is_empty());
    let (Some(entry), None, None) = (is_set(ZOOKEEPER), is_set(VOTERS), is_set(BOOTSTRAP)) else {
        return Ok(());
    };
    let block = cluster_block(given, host_name).into_iter();
    let lines = block.map(|(key, value)| format!("\n    {}={value}", entry.spell_alike(key)));
    Err(format!(
        "{entry} is set, but corelog does not use ZooKeeper, and brokers that shared one would \
         each become a cluster of their own.\n\
         For a lone node, delete {}.\n\
         For a cluster, put the lines below in its place, with the other brokers' ids and \
         addresses as the second and third voter. The list must be the same on all three.{}",
        entry.spell_alike(ZOOKEEPER),
        lines.collect::<String>()
    )
    .into())
}

/// The settings that make this broker one of three that vote among themselves.
fn cluster_block(given: &Given, host_name: &str) -> Vec<(&'static str, String)> {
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
    let own_host = if is_wildcard(host) { host_name } else { host };
    let (second, third) = (id.wrapping_add(1), id.wrapping_add(2));
    let others = format!("{second}@second.invalid:{port},{third}@third.invalid:{port}");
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

//! The addresses that a broker listens on, and those that it sends clients to.
//!
//! Nothing is opened beyond loopback unless `listeners` or `advertised.listeners` is set.

use std::collections::BTreeMap;
use std::fmt;
use std::net::{IpAddr, Ipv6Addr};

use serde::{Deserialize, Serialize};

use super::Overrides;
use super::broker::BROKER;
use super::input::{Entry, Given, Origin};
use super::load::{ConfigError, Notice};
use super::setting::items;
use crate::model::excerpt;
use crate::security::Protocol;

const LISTENERS: &str = "listeners";
const ADVERTISED: &str = "advertised.listeners";
pub const PROTOCOLS: &str = "listener.security.protocol.map";

/// How far the HTTP endpoint's default port lies above the first listener's.
const HTTP_PORT_DISTANCE: u16 = 1000;

/// A socket for Kafka's protocol.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listener {
    pub name: String,
    /// A name or an address without brackets. Empty means every interface.
    pub host: String,
    pub port: u16,
    /// Never empty, and never a wildcard address.
    pub advertised_host: String,
    pub advertised_port: u16,
}

/// The socket for HTTP.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HttpListener {
    /// A name or an address without brackets. Empty means every interface.
    pub host: String,
    pub port: u16,
    /// Whether the operator chose the address. If not, a taken port is only a warning.
    pub chosen: bool,
}

/// A `host:port`, in which an IPv6 address has brackets.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

impl Listener {
    /// Whether only this machine can reach it. Names are not resolved.
    pub fn is_on_loopback(&self) -> bool {
        is_loopback(&self.host)
    }
}

pub(super) fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

impl Address {
    pub fn parse(text: &str) -> Option<Self> {
        let (host, port) = text.rsplit_once(':')?;
        let is_name = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
        let host = match host
            .strip_prefix('[')
            .and_then(|host| host.strip_suffix(']'))
        {
            Some(inside) => inside.parse::<Ipv6Addr>().ok().map(|_| inside)?,
            None => host.bytes().all(is_name).then_some(host)?,
        };
        Some(Self {
            host: host.to_owned(),
            port: port.parse().ok().filter(|&port| port != 0)?,
        })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        match host.contains(':') {
            true => write!(formatter, "[{host}]:{port}"),
            false => write!(formatter, "{host}:{port}"),
        }
    }
}

/// Whether `host` stands for every interface.
pub fn is_wildcard(host: &str) -> bool {
    host.is_empty() || host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified())
}

/// One item of `listeners` or `advertised.listeners`.
pub struct Endpoint {
    name: String,
    pub address: Address,
}

impl Endpoint {
    pub fn parse(text: &str) -> Option<Self> {
        let (name, address) = text.split_once("://")?;
        let is_name = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        (!name.is_empty() && name.bytes().all(is_name)).then_some(Self {
            name: name.to_uppercase(),
            address: Address::parse(address)?,
        })
    }

    /// The endpoints of a list, each with a name of its own.
    fn parse_all(list: &str, setting: &dyn fmt::Display) -> Result<Vec<Self>, ConfigError> {
        let mut endpoints: Vec<Self> = Vec::new();
        for item in items(list) {
            let endpoint = Self::parse(item).ok_or_else(|| {
                format!(
                    "{setting}: write {:?} as NAME://host:port, such as \
                     PLAINTEXT://localhost:9092, with a port from 1 to 65535",
                    excerpt(item)
                )
            })?;
            if endpoints.iter().any(|other| other.name == endpoint.name) {
                let name = endpoint.name;
                return Err(format!("{setting} has {name} twice: rename one of them").into());
            }
            endpoints.push(endpoint);
        }
        Ok(endpoints)
    }
}

/// A node's listeners, by whom they serve.
pub struct Listeners {
    pub for_clients: Vec<Listener>,
    pub for_controllers: Vec<Listener>,
}

impl Listeners {
    /// Pairs what is bound with what is advertised. A `listeners` that follows from other
    /// settings is added to `accepted`.
    pub fn settle(
        given: &Given,
        accepted: &mut Overrides,
        host_name: &str,
        notices: &mut Vec<Notice>,
    ) -> Result<Self, ConfigError> {
        let named = |key| name_of(given, key);
        let advertised = Endpoint::parse_all(value_of(given, ADVERTISED), &named(ADVERTISED))?;
        if !advertised.is_empty() && !given.contains_key(LISTENERS) {
            let implied = implied_listeners(&given[ADVERTISED], &advertised);
            notices.push(Notice::Information(format!(
                "Listening on every interface ({implied}), because {} is set and listeners is not",
                named(ADVERTISED)
            )));
            accepted.insert(LISTENERS.to_owned(), implied);
        }
        let bound = accepted
            .get(LISTENERS)
            .map_or(value_of(given, LISTENERS), String::as_str);
        let bound = Endpoint::parse_all(bound, &named(LISTENERS))?;

        let controller_names = value_of(given, "controller.listener.names").to_uppercase();
        let is_controller = |name: &str| items(&controller_names).any(|item| item == name);
        check_names(given, &bound, &advertised, is_controller)?;
        check_ports(given, &bound)?;
        check_protocols(given, &bound, is_controller)?;

        let mut listeners = Self {
            for_clients: Vec::new(),
            for_controllers: Vec::new(),
        };
        for endpoint in bound {
            let listener = pair(endpoint, &advertised, host_name);
            if is_controller(&listener.name) {
                listeners.for_controllers.push(listener);
            } else if is_wildcard(&listener.advertised_host) {
                return Err(format!(
                    "Clients cannot connect to {}: give {} a host that they can reach in {}",
                    listener.advertised_host,
                    listener.name,
                    named(ADVERTISED)
                )
                .into());
            } else {
                listeners.for_clients.push(listener);
            }
        }
        Ok(listeners)
    }

    /// Those for clients. A broker has at least one.
    pub fn into_served(self, given: &Given, is_broker: bool) -> Result<Vec<Listener>, ConfigError> {
        if is_broker && self.for_clients.is_empty() {
            let setting = name_of(given, LISTENERS);
            let example = "PLAINTEXT://localhost:9092";
            return Err(
                format!("{setting} has none for clients: add one, such as {example}").into(),
            );
        }
        Ok(self.for_clients)
    }
}

impl HttpListener {
    pub(super) fn settle(
        entry: Option<&Entry>,
        listeners: &[Listener],
        notices: &mut Vec<Notice>,
    ) -> Result<Option<Self>, ConfigError> {
        let Some(entry) = entry else {
            let Some(first) = listeners.first() else {
                return Ok(None);
            };
            let port = first.port.checked_add(HTTP_PORT_DISTANCE);
            if port.is_none() {
                let message = "HTTP is off, as its default port is above 65535";
                notices.push(Notice::Warning(format!(
                    "{message}: set corelog.http.listener"
                )));
            }
            return Ok(port.map(|port| Self {
                host: "127.0.0.1".to_owned(),
                port,
                chosen: false,
            }));
        };
        if entry.value.is_empty() {
            return Ok(None);
        }
        let text = entry.value.strip_prefix("http://").unwrap_or(&entry.value);
        let Address { host, port } = Address::parse(text).ok_or_else(|| {
            let text = excerpt(text);
            format!("{entry}: write {text:?} as host:port, or leave it empty to turn HTTP off")
        })?;
        Ok(Some(Self {
            host,
            port,
            chosen: true,
        }))
    }
}

/// The text that was given for a setting, or else its default.
pub fn value_of<'a>(given: &'a Given, key: &str) -> &'a str {
    let default = BROKER[key].default.unwrap_or_default();
    given.get(key).map_or(default, |entry| &entry.value)
}

/// A setting as a message should name it: by where it was given, if it was.
pub fn name_of(given: &Given, key: &str) -> String {
    given.get(key).map_or(key.to_owned(), Entry::to_string)
}

/// Images open every advertised port, while Kafka itself opens its default one.
fn implied_listeners(entry: &Entry, advertised: &[Endpoint]) -> String {
    if !matches!(entry.origin, Origin::Variable(_)) {
        return "PLAINTEXT://:9092".to_owned();
    }
    let anywhere = |Endpoint { name, address }: &Endpoint| format!("{name}://:{}", address.port);
    Vec::from_iter(advertised.iter().map(anywhere)).join(",")
}

fn pair(bound: Endpoint, advertised: &[Endpoint], host_name: &str) -> Listener {
    let same_name = advertised.iter().find(|other| other.name == bound.name);
    let Address { host, port } = same_name.unwrap_or(&bound).address.clone();
    Listener {
        name: bound.name,
        host: bound.address.host,
        port: bound.address.port,
        advertised_host: match host.is_empty() {
            true => host_name.to_owned(),
            false => host,
        },
        advertised_port: port,
    }
}

/// Other settings may only name listeners that exist.
fn check_names(
    given: &Given,
    bound: &[Endpoint],
    advertised: &[Endpoint],
    is_controller: impl Fn(&str) -> bool,
) -> Result<(), ConfigError> {
    let keys = [
        "inter.broker.listener.name",
        "security.inter.broker.protocol",
    ];
    let mut entries = keys
        .into_iter()
        .filter_map(|key| Some((key, &given.get(key)?.value)));
    let inter_broker = entries.find(|(_, name)| !name.is_empty());
    let inter_broker = inter_broker.map(|(key, name)| (key, name.to_uppercase()));
    // A node that is only a controller may share its settings with the brokers.
    let is_broker = bound.iter().any(|endpoint| !is_controller(&endpoint.name));
    let mentions = (advertised
        .iter()
        .map(|endpoint| (ADVERTISED, &endpoint.name)))
    .chain(
        inter_broker
            .iter()
            .filter(|_| is_broker)
            .map(|(key, name)| (*key, name)),
    );
    for (key, name) in mentions {
        if !is_controller(name) && !bound.iter().any(|endpoint| endpoint.name == *name) {
            return Err(format!(
                "{} names the listener {:?}: add it to {}",
                name_of(given, key),
                excerpt(name),
                name_of(given, LISTENERS)
            )
            .into());
        }
    }
    Ok(())
}

/// As in Kafka, only an IPv4 and an IPv6 address may share a port.
fn check_ports(given: &Given, bound: &[Endpoint]) -> Result<(), ConfigError> {
    let mut users = BTreeMap::new();
    for Endpoint { name, address } in bound {
        let is_ipv6 = address.host.contains(':');
        if let Some(other) = users.insert((address.port, is_ipv6), name) {
            return Err(format!(
                "{}: {other} and {name} both have port {}: change one of them",
                name_of(given, LISTENERS),
                address.port
            )
            .into());
        }
    }
    Ok(())
}

fn check_protocols(
    given: &Given,
    bound: &[Endpoint],
    is_controller: impl Fn(&str) -> bool,
) -> Result<(), ConfigError> {
    let setting = name_of(given, PROTOCOLS);
    let map = value_of(given, PROTOCOLS).to_uppercase();
    let mut protocols = BTreeMap::new();
    for item in items(&map) {
        let (name, protocol) = item
            .split_once(':')
            .ok_or_else(|| format!("{setting}: write {:?} as NAME:PROTOCOL", excerpt(item)))?;
        if protocols.insert(name.trim(), protocol.trim()).is_some() {
            return Err(format!("{setting} has {:?} twice: remove one", excerpt(name)).into());
        }
    }
    for Endpoint { name, .. } in bound {
        let problem = match protocols.get(name.as_str()) {
            Some(protocol) if Protocol::named(protocol).is_some() => continue,
            None if is_controller(name) && !given.contains_key(PROTOCOLS) => continue,
            None => format!("has no protocol: add {name}:PLAINTEXT to {setting}"),
            Some(protocol) => format!(
                "has the protocol {:?}: choose one of {} in {setting}",
                excerpt(protocol),
                Protocol::NAMES.join(", ")
            ),
        };
        let listeners = name_of(given, LISTENERS);
        return Err(format!("The listener {name} of {listeners} {problem}").into());
    }
    Ok(())
}

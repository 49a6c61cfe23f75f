//! Settings of brokers, topics and groups, under Kafka's names, types and defaults.
//!
//! Each setting is one row of a table ([`broker`], [`topic`], [`group`], [`security`], [`inert`]).
//! The typed structs, validation, DescribeConfigs and `docs/configuration.md` all
//! derive from those rows.
//!
//! # Invariants
//! - Every setting of Kafka 4.4 has a row: it works, has no meaning here, or is refused.
//! - Precedence rises from the default through the file, variables and `--override` to
//!   dynamic settings for every broker, for this broker, and for one topic or group.
//! - No message holds the value of a secret, or of a key that is not known.

#[macro_use]
mod table;

mod address_limits;
mod broker;
mod edit;
mod foreign;
mod group;
mod inert;
mod input;
mod layers;
mod listeners;
mod load;
#[cfg(test)]
mod manual;
mod security;
mod setting;
#[cfg(test)]
mod tests;
mod topic;
mod topology;
mod zookeeper;

use std::collections::BTreeMap;

pub use broker::BrokerConfig;
pub use edit::{Edit, Operation, Scope};
pub use group::GroupConfig;
pub use input::{Inputs, SettingsFile};
pub use layers::{Description, Source, Synonym};
pub use listeners::{Address, HttpListener, Listener, is_wildcard};
pub use load::{ConfigError, Loaded, Notice, load};
pub use security::ListenerKey;
pub use setting::Kind;
pub use topic::{CleanupPolicy, ThrottledReplicas, TopicConfig};
pub use topology::{Contact, Topology};

/// The settings that were given for one resource, by name.
pub type Overrides = BTreeMap<String, String>;

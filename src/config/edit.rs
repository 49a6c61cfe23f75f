//! Changes to the dynamic settings of a topic, a group or brokers.
//!
//! A change is checked as a whole, against the broker's other settings too, and is
//! refused with the code that Kafka gives.

use std::collections::HashSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::broker::{ALWAYS_CLUSTER_WIDE, BROKER};
use super::setting::{Kind, items, joined};
use super::table::{Table, invalid_config};
use super::{BrokerConfig, GroupConfig, Overrides, TopicConfig, group, security, topic};
use crate::model::{ErrorCode, Refusal, excerpt};

/// Whose settings are changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scope {
    Topic,
    Group,
    ThisBroker,
    EveryBroker,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Edit {
    pub name: String,
    pub operation: Operation,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Operation {
    Set(String),
    Delete,
    /// Adds the items that a list lacks.
    Append(String),
    /// Takes items out of a list.
    Subtract(String),
}

/// Without the value, which may be a secret.
impl fmt::Debug for Edit {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Edit").field(&self.name).finish()
    }
}

impl Edit {
    pub const SET: i8 = 0;
    pub const DELETE: i8 = 1;
    const APPEND: i8 = 2;
    const SUBTRACT: i8 = 3;

    /// Reads the protocol's fields, in which the operation is a number.
    pub fn from_wire(name: &str, operation: i8, value: Option<&str>) -> Result<Self, Refusal> {
        let refuse = |message| Err(Refusal::new(ErrorCode::InvalidRequest, message));
        let operation = match (operation, value.map(str::to_owned)) {
            (Self::DELETE, _) => Operation::Delete,
            (_, None) => {
                return refuse(format!("Null value not supported for {:?}", excerpt(name)));
            }
            (Self::SET, Some(value)) => Operation::Set(value),
            (Self::APPEND, Some(value)) => Operation::Append(value),
            (Self::SUBTRACT, Some(value)) => Operation::Subtract(value),
            _ => return refuse(format!("Unknown operations type {operation}")),
        };
        let name = name.to_owned();
        Ok(Self { name, operation })
    }
}

impl Scope {
    /// The overrides that `edits` make of `current`, under the broker's present settings.
    pub fn edit(
        self,
        broker: &BrokerConfig,
        current: &Overrides,
        edits: &[Edit],
    ) -> Result<Overrides, Refusal> {
        let mut names = HashSet::new();
        if let Some(Edit { name, .. }) = edits.iter().find(|edit| !names.insert(&edit.name)) {
            let message = format!("Error due to duplicate config keys: {:?}", excerpt(name));
            return Err(Refusal::new(ErrorCode::InvalidRequest, message));
        }
        let mut next = current.clone();
        for Edit { name, operation } in edits {
            let list = || self.list(broker, current, name);
            let value = match operation {
                Operation::Delete => None,
                Operation::Set(value) => Some(value.clone()),
                Operation::Append(more) => Some(joined(items(&list()?).chain(items(more)))),
                Operation::Subtract(unwanted) => {
                    let unwanted: HashSet<&str> = items(unwanted).collect();
                    Some(joined(
                        items(&list()?).filter(|item| !unwanted.contains(item)),
                    ))
                }
            };
            match value {
                Some(value) => next.insert(name.clone(), value),
                None => next.remove(name),
            };
        }
        self.check(broker, &next)?;
        self.keep_cluster_wide(edits)?;
        Ok(next)
    }

    fn table(self) -> &'static Table {
        match self {
            Self::Topic => &topic::TOPIC,
            Self::Group => &group::GROUP,
            Self::ThisBroker | Self::EveryBroker => &BROKER,
        }
    }

    /// The list that an edit starts from: the one in force, be it inherited.
    fn list(
        self,
        broker: &BrokerConfig,
        current: &Overrides,
        name: &str,
    ) -> Result<String, Refusal> {
        let setting = self.table().find(name)?;
        if setting.kind != Kind::List {
            return Err(invalid_config(format!(
                "Cannot append to or subtract from {name}, which is not a list"
            )));
        }
        let value = match self {
            Self::Topic => topic::resource(broker, current).value(name),
            Self::Group => group::resource(broker, current).value(name),
            Self::ThisBroker => broker.layers.value(setting.name),
            Self::EveryBroker => for_every_broker(broker, current).layers.value(setting.name),
        };
        Ok(value.unwrap_or_default())
    }

    fn check(self, broker: &BrokerConfig, next: &Overrides) -> Result<(), Refusal> {
        let layers = &broker.layers;
        let candidate = match self {
            Self::Topic => return TopicConfig::resolve(broker, next).map(drop),
            Self::Group => return GroupConfig::resolve(broker, next).map(drop),
            Self::ThisBroker => broker.with_dynamic(&layers.every_broker, next),
            Self::EveryBroker => broker.with_dynamic(next, &layers.this_broker),
        };
        // Kafka has this code for a broker's bad settings, and INVALID_CONFIG for all others.
        let invalid_request = |refusal: Refusal| Refusal {
            code: ErrorCode::InvalidRequest,
            ..refusal
        };
        for (name, text) in next {
            check_dynamic(self, name, text).map_err(invalid_request)?;
        }
        candidate.check_combinations().map_err(invalid_request)
    }

    fn keep_cluster_wide(self, edits: &[Edit]) -> Result<(), Refusal> {
        let edit = edits.iter().find(|edit| edit.name == ALWAYS_CLUSTER_WIDE);
        let problem = match (self, edit.map(|edit| &edit.operation)) {
            (Self::ThisBroker, Some(_)) => "cannot be altered for one broker, only for all",
            (Self::EveryBroker, Some(Operation::Delete)) => "cannot be removed, only set",
            _ => return Ok(()),
        };
        Err(invalid_config(format!("{ALWAYS_CLUSTER_WIDE} {problem}")))
    }
}

/// The settings of a broker that has no dynamic ones of its own.
fn for_every_broker(broker: &BrokerConfig, cluster_wide: &Overrides) -> BrokerConfig {
    broker.with_dynamic(cluster_wide, &Overrides::new())
}

fn check_dynamic(scope: Scope, name: &str, text: &str) -> Result<(), Refusal> {
    let setting = security::row_of(name).map_or_else(|| BROKER.find(name), Ok)?;
    if !setting.live {
        return Err(invalid_config(format!(
            "Cannot update these configs dynamically: [{}]",
            setting.name
        )));
    }
    security::check_dynamic(scope, name)?;
    BROKER.check(setting.name, text)
}

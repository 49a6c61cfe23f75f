//! The quotas that are set, and Kafka's order of precedence among them.

use std::sync::Arc;

use imbl::OrdMap;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Direction {
    Produce,
    Fetch,
}

impl Direction {
    pub const BOTH: [Self; 2] = [Self::Produce, Self::Fetch];

    /// The name of its quota in requests and tools.
    pub fn key(self) -> &'static str {
        match self {
            Self::Produce => "producer_byte_rate",
            Self::Fetch => "consumer_byte_rate",
        }
    }
}

/// Bytes a second, by [`Direction`]. None is zero.
pub type Rates = [Option<u64>; 2];

/// Whom a quota is for. Clients share it if they agree in each part that it has.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Entity {
    pub user: Option<Name>,
    pub client_id: Option<Name>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Name {
    /// Each name that has no quota of its own.
    Default,
    Exact(Arc<str>),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Quotas(OrdMap<Entity, Rates>);

impl Quotas {
    pub fn set(&mut self, entity: &Entity, rates: Rates) {
        if rates == Rates::default() {
            self.0.remove(entity);
        } else {
            self.0.insert(entity.clone(), rates);
        }
    }

    pub fn rates(&self, entity: &Entity) -> Rates {
        self.0.get(entity).copied().unwrap_or_default()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Entity, &Rates)> {
        self.0.iter()
    }

    /// The quota that binds a client. A name comes before the default and that before no name,
    /// first for the user and then for the client id.
    pub fn find(&self, user: &str, client_id: &str, direction: Direction) -> Option<(Entity, u64)> {
        let choices = |name: &str| [Some(Name::Exact(name.into())), Some(Name::Default), None];
        let client_ids = choices(client_id);
        choices(user).iter().find_map(|user| {
            client_ids.iter().cloned().find_map(|client_id| {
                let user = user.clone();
                let entity = Entity { user, client_id };
                let rate = self.rates(&entity)[direction as usize]?;
                Some((entity, rate))
            })
        })
    }
}

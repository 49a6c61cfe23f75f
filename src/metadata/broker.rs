//! A broker's registration: how clients reach it, and whether it may lead.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::model::{BrokerEpoch, NodeId};

/// What a broker said of itself when it last started, and what the controller made of it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Broker {
    pub id: NodeId,
    pub rack: Option<String>,
    pub endpoints: Vec<Endpoint>,
    /// Names the process, so that a repeated registration is told from a restart.
    pub incarnation: Uuid,
    /// Names the data folder. It changes when the folder is wiped.
    pub directory: Uuid,
    /// The replication factors that its settings give internal topics, by their names.
    pub internal_replication_factors: BTreeMap<String, i16>,
    pub epoch: BrokerEpoch,
    pub standing: Standing,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Standing {
    /// Gone, or not ready yet. It leads nothing, and clients are not told of it.
    #[default]
    Fenced,
    /// It may be elected, and may join in-sync sets.
    Active,
    /// It still serves, but leads only what no other broker can.
    ShuttingDown,
}

/// The advertised address of one listener.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endpoint {
    pub listener: String,
    pub host: String,
    pub port: u16,
}

impl Broker {
    /// The address to give to a client that came in through `listener`.
    pub fn endpoint(&self, listener: &str) -> Option<&Endpoint> {
        self.endpoints
            .iter()
            .find(|endpoint| endpoint.listener == listener)
    }

    pub fn is_active(&self) -> bool {
        self.standing == Standing::Active
    }

    pub fn is_fenced(&self) -> bool {
        self.standing == Standing::Fenced
    }
}

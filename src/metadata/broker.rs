//! A broker's registration: how clients reach it.

use serde::{Deserialize, Serialize};

use crate::model::NodeId;

/// What a broker said of itself when it last started.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Broker {
    pub id: NodeId,
    pub rack: Option<String>,
    pub endpoints: Vec<Endpoint>,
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
}

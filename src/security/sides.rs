//! All that one end of a connection needs to secure it, made from its [`Properties`].

use std::sync::Arc;
use std::time::Duration;

use super::sasl::{Account, Decoy, Realm};
use super::tls::{TlsClient, TlsServer};
use super::{Properties, ReadFile, SetupError};

/// The end that accepts.
pub struct ServerSide {
    pub tls: Option<TlsServer>,
    pub sasl: Option<Realm>,
    /// For the TLS handshake and the SASL login together.
    pub timeout: Duration,
    /// How long the news of a failed login is held back.
    pub failure_delay: Duration,
}

impl ServerSide {
    pub fn new(properties: &Properties, decoy: &Decoy, read: ReadFile) -> Result<Self, SetupError> {
        let protocol = properties.protocol()?;
        let tls = (protocol.has_tls()).then(|| TlsServer::new(properties, read));
        let sasl = (protocol.has_sasl()).then(|| Realm::new(properties, decoy, read));
        Ok(Self {
            tls: tls.transpose()?,
            sasl: sasl.transpose()?,
            timeout: properties.milliseconds("corelog.login.timeout.ms"),
            failure_delay: properties.milliseconds("connection.failed.authentication.delay.ms"),
        })
    }
}

/// The end that dials: a node that calls another, or a client.
#[derive(Clone, Default)]
pub struct ClientSide {
    pub tls: Option<TlsClient>,
    pub sasl: Option<Arc<Account>>,
}

impl ClientSide {
    /// Takes the keys of Kafka's Java client, with their defaults.
    pub fn new(properties: &Properties, read: ReadFile) -> Result<Self, SetupError> {
        let protocol = properties.protocol()?;
        let tls = (protocol.has_tls()).then(|| TlsClient::new(properties, read));
        let sasl = (protocol.has_sasl()).then(|| Account::new(properties, read).map(Arc::new));
        Ok(Self {
            tls: tls.transpose()?,
            sasl: sasl.transpose()?,
        })
    }
}

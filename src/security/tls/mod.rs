//! TLS 1.2 and 1.3 by rustls, configured from Kafka's `ssl.*` settings.
//!
//! Sessions are never resumed, so each connection is judged by the stores in force.

mod mapping;
mod names;
mod stores;
#[cfg(test)]
mod tests;
mod trust;

use std::sync::Arc;

use rustls::client::Resumption;
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::server::NoServerSessionStorage;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{
    ClientConfig, ClientConnection, ConfigBuilder, ConfigSide, Connection, ServerConfig,
    ServerConnection, SupportedCipherSuite, WantsVerifier, WantsVersions, version,
};

use super::{Principal, Properties, ReadFile, SetupError};
pub use mapping::MappingRules;
use stores::Stores;
use trust::Trust;

/// More flights than any handshake has.
const FLIGHTS_MAX: usize = 4;

pub struct TlsServer {
    pub config: Arc<ServerConfig>,
    /// Whether a client that shows no certificate is refused.
    pub requires_certificate: bool,
    identity: Arc<CertifiedKey>,
    rules: MappingRules,
}

impl TlsServer {
    pub fn new(properties: &Properties, read: ReadFile) -> Result<Self, SetupError> {
        let stores = Stores { properties, read };
        let identity = stores.identity()?.ok_or(
            "TLS needs a key: set ssl.keystore.location, or ssl.keystore.key and \
             ssl.keystore.certificate.chain",
        )?;
        let builder = negotiable(properties, ServerConfig::builder_with_provider)?;
        let client_auth = properties.get("ssl.client.auth").unwrap_or("none");
        let is_optional = |word: &&str| client_auth.eq_ignore_ascii_case(word);
        let requires_certificate = !["none", "requested"].iter().any(is_optional);
        let builder = if client_auth.eq_ignore_ascii_case("none") {
            builder.with_no_client_auth()
        } else {
            let trusted = stores.trusted()?.ok_or(
                "ssl.client.auth needs to know whom to trust: set ssl.truststore.location or \
                 ssl.truststore.certificates",
            )?;
            builder.with_client_cert_verifier(Trust::new(trusted)?.of_clients(requires_certificate))
        };
        let resolver = SingleCertAndKey::from(identity.clone());
        let mut config = builder.with_cert_resolver(Arc::new(resolver));
        config.ignore_client_order = true;
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        let rules = properties.get("ssl.principal.mapping.rules");
        Ok(Self {
            config: Arc::new(config),
            requires_certificate,
            identity,
            rules: MappingRules::parse(rules.unwrap_or("DEFAULT"))?,
        })
    }

    /// Who showed this chain in a finished handshake.
    pub fn principal_of(&self, chain: Option<&[CertificateDer]>) -> Result<Principal, String> {
        let Some(certificate) = chain.and_then(<[_]>::first) else {
            return Ok(Principal::anonymous());
        };
        let subject = names::subject(certificate).ok_or("its certificate is malformed")?;
        let name = self.rules.apply(&subject);
        name.map(|name| Principal::user(&name))
            .ok_or_else(|| format!("none of ssl.principal.mapping.rules matches {subject:?}"))
    }

    /// Refuses a certificate that would change who this node is, unless `properties` allow it.
    pub fn check_succeeds(&self, older: &Self, properties: &Properties) -> Result<(), SetupError> {
        let allows = |key| properties.get(key) == Some("true");
        let (old, new) = (&older.identity.cert[0], &self.identity.cert[0]);
        let [old_subject, new_subject] =
            [old, new].map(|it| names::subject(it).unwrap_or_default());
        if !allows("ssl.allow.dn.changes") && !old_subject.eq_ignore_ascii_case(&new_subject) {
            return Err(format!(
                "the new certificate is for {new_subject:?} and the old one for {old_subject:?}, \
                 which needs ssl.allow.dn.changes=true"
            )
            .into());
        }
        let kept = names::alternatives(new);
        let mut lost = names::alternatives(old);
        lost.retain(|name| !kept.contains(name));
        if !allows("ssl.allow.san.changes") && !lost.is_empty() {
            return Err(format!(
                "the new certificate lacks the alternative names {lost:?}, which needs \
                 ssl.allow.san.changes=true"
            )
            .into());
        }
        Ok(())
    }

    /// Shakes hands in memory, as a node with the same settings would that dialed `host`.
    pub fn rehearse(&self, client: &TlsClient, host: &str) -> Result<(), SetupError> {
        let name = server_name(host)?;
        let shake = || -> Result<(), Box<dyn std::error::Error>> {
            let mut ends: [Connection; 2] = [
                ClientConnection::new(client.config.clone(), name)?.into(),
                ServerConnection::new(self.config.clone())?.into(),
            ];
            for _ in 0..2 * FLIGHTS_MAX {
                let mut flight = Vec::new();
                while ends[0].wants_write() {
                    ends[0].write_tls(&mut flight)?;
                }
                let mut unread = &flight[..];
                while !unread.is_empty() {
                    ends[1].read_tls(&mut unread)?;
                    ends[1].process_new_packets()?;
                }
                ends.reverse();
            }
            Ok(())
        };
        shake().map_err(|cause| format!("other nodes could not connect to {host}: {cause}").into())
    }
}

#[derive(Clone)]
pub struct TlsClient {
    pub config: Arc<ClientConfig>,
}

impl TlsClient {
    pub fn new(properties: &Properties, read: ReadFile) -> Result<Self, SetupError> {
        let stores = Stores { properties, read };
        let trusted = match stores.trusted()? {
            Some(trusted) => trusted,
            None => stores.trusted_by_the_system()?,
        };
        Self::build(properties, Trust::new(trusted)?, stores.identity()?)
    }

    /// For a node that dials its listener `server`, and those like it on other nodes, on behalf of
    /// someone else. It shows no certificate, which would lend them the node's rights. Besides the
    /// trust store, it trusts the listener's own certificate and the authorities in its chain.
    pub fn for_guest(
        server: &TlsServer,
        properties: &Properties,
        read: ReadFile,
    ) -> Result<Self, SetupError> {
        let stores = Stores { properties, read };
        let by_the_system = || stores.trusted_by_the_system().unwrap_or_default();
        let mut trusted = stores.trusted()?.unwrap_or_else(by_the_system);
        trusted.extend_from_slice(&server.identity.cert);
        let trust = Trust::new(trusted)?.knowing_own(server.identity.cert[0].clone());
        Self::build(properties, trust, None)
    }

    fn build(
        properties: &Properties,
        trust: Trust,
        identity: Option<Arc<CertifiedKey>>,
    ) -> Result<Self, SetupError> {
        let checks_name = !properties.is_blank("ssl.endpoint.identification.algorithm");
        let builder = negotiable(properties, ClientConfig::builder_with_provider)?
            .dangerous()
            .with_custom_certificate_verifier(trust.of_servers(checks_name));
        let mut config = match identity {
            Some(own) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(own))),
            None => builder.with_no_client_auth(),
        };
        config.resumption = Resumption::disabled();
        Ok(Self {
            config: Arc::new(config),
        })
    }
}

/// A host as a certificate would name it.
pub fn server_name(host: &str) -> Result<ServerName<'static>, SetupError> {
    let name = ServerName::try_from(host.to_owned());
    name.map_err(|_| format!("no certificate can be for the host {host:?}").into())
}

/// Allows those of the listed versions and cipher suites that exist here.
fn negotiable<Side: ConfigSide>(
    properties: &Properties,
    begin: fn(Arc<CryptoProvider>) -> ConfigBuilder<Side, WantsVersions>,
) -> Result<ConfigBuilder<Side, WantsVerifier>, SetupError> {
    let mut versions = vec![("TLSv1.3", &version::TLS13), ("TLSv1.2", &version::TLS12)];
    if properties.get("ssl.enabled.protocols").is_some() {
        let wanted = properties.list("ssl.enabled.protocols");
        versions.retain(|(name, _)| wanted.clone().any(|listed| listed == *name));
    }
    let versions = Vec::from_iter(versions.into_iter().map(|(_, version)| version));

    // Processors have instructions for AES-GCM, and its shorter key takes fewer rounds.
    let mut provider = provider();
    (provider.cipher_suites).sort_by_key(|suite| !java_name(suite).contains("AES_128"));
    let all = provider.cipher_suites.clone();
    if properties.get("ssl.cipher.suites").is_some() {
        let find = |name| all.iter().find(|suite| java_name(suite) == name).copied();
        provider.cipher_suites = (properties.list("ssl.cipher.suites").filter_map(find)).collect();
    }
    let builder = begin(Arc::new(provider)).with_protocol_versions(&versions);
    builder.map_err(|_| {
        let suites = Vec::from_iter(all.iter().map(java_name)).join(", ");
        format!(
            "ssl.enabled.protocols and ssl.cipher.suites leave nothing to agree on: the \
             protocols are TLSv1.2 and TLSv1.3, and the suites {suites}"
        )
        .into()
    })
}

#[expect(
    deprecated,
    reason = "it is only that ring has no post-quantum key exchange"
)]
fn provider() -> CryptoProvider {
    ring::default_provider()
}

fn java_name(suite: &SupportedCipherSuite) -> String {
    let name = suite.suite().as_str().unwrap_or_default();
    name.replace("TLS13_", "TLS_")
}

//! The settings of TLS and SASL, and those that one listener may have for itself.
//!
//! `listener.name.<listener>.<setting>` counts before `<setting>`. The files that they name are
//! read by [`crate::security`], which gets each listener's settings as [`Properties`].

use std::fmt;

use super::broker::BROKER;
use super::input::Given;
use super::listeners::PROTOCOLS;
use super::load::{ConfigError, Notice};
use super::setting::{Setting, items};
use super::table::invalid_config;
use super::{BrokerConfig, Listener, Scope};
use crate::model::Refusal;
use crate::security::sasl::Mechanism;
use crate::security::{Properties, Protocol};

/// The key that stands for a `KAFKA_OPTS` that names a JAAS file.
pub const LOGIN_FILE: &str = "java.security.auth.login.config";

const PREFIX: &str = "listener.name.";
const CLIENT_AUTH: &str = "ssl.client.auth";
const LIFETIME: &str = "connections.max.reauth.ms";
const INTER_BROKER_MECHANISM: &str = "sasl.mechanism.inter.broker.protocol";
const CONNECTIONS_MAX: &str = "max.connections";

/// Those that `listener.name.<listener>.<mechanism>.` may precede.
const BY_MECHANISM: [&str; 2] = ["sasl.jaas.config", LIFETIME];

/// Kafka's default is among them, and is refused once a listener would have to use it.
const MECHANISMS: &[&str] = &["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "GSSAPI"];

const STORE_TYPES: &str = "JKS, PKCS12 or PEM";
const WHOLE_PEM: &str = "PEM from BEGIN to END, in a file with `\\` at the end of each line";

/// Settings that each listener may have for itself.
pub const BY_LISTENER: &[Setting] = rows! {
    /// The file with this node's private key and its certificate chain.
    "ssl.keystore.location": String, live;

    /// The key store's format. Its contents decide, whichever of these is named.
    "ssl.keystore.type": String = "JKS", matching(is_store_type, STORE_TYPES), live;

    /// The password of a JKS or PKCS#12 key store.
    "ssl.keystore.password": Password, live;

    /// The password of an encrypted PEM key, or of a JKS key if it differs from the store's.
    "ssl.key.password": Password, live;

    /// The private key itself, in place of `ssl.keystore.location`.
    "ssl.keystore.key": Password, matching(is_whole_pem, WHOLE_PEM), live;

    /// The certificate of `ssl.keystore.key`, followed by those of its issuers.
    "ssl.keystore.certificate.chain": Password, matching(is_whole_pem, WHOLE_PEM), live;

    /// The file with the certificates by which clients and other nodes are trusted. Unset,
    /// other nodes are trusted by the machine's authorities.
    "ssl.truststore.location": String, live;

    /// The trust store's format. Its contents decide, whichever of these is named.
    "ssl.truststore.type": String = "JKS", matching(is_store_type, STORE_TYPES), live;

    /// The password of a JKS or PKCS#12 trust store.
    "ssl.truststore.password": Password, live;

    /// The trusted certificates themselves, in place of `ssl.truststore.location`.
    "ssl.truststore.certificates": Password, matching(is_whole_pem, WHOLE_PEM), live;

    /// Whether clients must show a certificate. As in Kafka, a `SASL_SSL` listener heeds it
    /// only with the listener's prefix.
    "ssl.client.auth": String = "none", matching(is_client_auth, "required, requested or none"), live;

    /// How a certificate's subject becomes a user's name: `RULE:pattern/replacement/` with an
    /// optional `L` or `U`, or `DEFAULT`, with commas between them.
    "ssl.principal.mapping.rules": String = "DEFAULT";

    /// Versions of TLS that may be used. Older ones than 1.2 are passed over.
    "ssl.enabled.protocols": List = "TLSv1.2,TLSv1.3", live;

    /// Cipher suites that may be used, best first. Empty allows all those with ECDHE and
    /// AES-GCM or ChaCha20; others are passed over.
    "ssl.cipher.suites": List = "", live;

    /// Whether another node's certificate must be for the host that was dialed. Empty is no.
    "ssl.endpoint.identification.algorithm": String = "https",
        matching(is_identification, "https or empty"), live;

    /// Whether a running node takes a certificate with another subject than its present one.
    "ssl.allow.dn.changes": Boolean = false;

    /// Whether a running node takes a certificate that lacks some of its alternative names.
    "ssl.allow.san.changes": Boolean = false;

    /// For images: the key store's name in `/etc/kafka/secrets`.
    "ssl.keystore.filename": String, hidden;

    /// For images: the file in `/etc/kafka/secrets` that holds the key store's password.
    "ssl.keystore.credentials": String, hidden;

    /// For images: the file in `/etc/kafka/secrets` that holds the key's password.
    "ssl.key.credentials": String, hidden;

    /// For images: the trust store's name in `/etc/kafka/secrets`.
    "ssl.truststore.filename": String, hidden;

    /// For images: the file in `/etc/kafka/secrets` that holds the trust store's password.
    "ssl.truststore.credentials": String, hidden;

    /// The mechanisms that a SASL listener offers. GSSAPI stops the start of one.
    "sasl.enabled.mechanisms": List = "GSSAPI", one_of(MECHANISMS), live;

    /// A login module: PLAIN's users, and the name and password with which this node logs in
    /// to others. It usually has the prefix `listener.name.<listener>.<mechanism>.`.
    "sasl.jaas.config": Password, live;

    /// The JAAS file, whose `KafkaServer` section applies where no `sasl.jaas.config` has a
    /// mechanism's prefix. A `-D` of this name in `KAFKA_OPTS` sets it.
    "java.security.auth.login.config": String, hidden;

    /// SCRAM users that need no stored credential, each written as
    /// `SCRAM-SHA-256=[name=admin,password=secret]`, with commas between them.
    "corelog.scram.users": Password;

    /// Time within which a SASL client must log in again; 0 for never.
    "connections.max.reauth.ms": Long = 0;

    /// Largest request before a client has logged in. Kafka's default is 524288.
    "sasl.server.max.receive.size": Int = 16_384, at_least(512);

    /// Time that a connection has for its TLS handshake and its SASL login.
    "corelog.login.timeout.ms": Int = 30_000, at_least(1);

    /// Pause before a failed login is answered.
    "connection.failed.authentication.delay.ms": Int = 100, at_least(0);
};

pub const BETWEEN_NODES: &[Setting] = rows! {
    /// The mechanism by which brokers log in to each other. As in Kafka, it is described as live
    /// but takes a restart.
    "sasl.mechanism.inter.broker.protocol": String = "GSSAPI", one_of(MECHANISMS), live;

    /// The mechanism by which nodes log in to controllers.
    "sasl.mechanism.controller.protocol": String = "GSSAPI", one_of(MECHANISMS);

    /// Names the listener for other brokers by its protocol, if `inter.broker.listener.name` is
    /// unset. If both are unset and there is no `PLAINTEXT` listener, it is the first.
    "security.inter.broker.protocol": String = "PLAINTEXT", one_of(Protocol::NAMES);
};

/// `listener.name.<listener>.<setting>`, perhaps with a mechanism before the setting.
pub struct ListenerKey {
    /// In capitals, like every listener's name.
    pub listener: String,
    mechanism: Option<String>,
    pub(super) setting: &'static Setting,
}

impl ListenerKey {
    /// `None` unless the key is of a setting that a listener may have for itself.
    ///
    /// Variables turn the `_` of `SASL_SSL` or `SCRAM_SHA_256` into dots, which are read as meant.
    pub fn parse(key: &str) -> Option<Self> {
        let rest = key.strip_prefix(PREFIX)?;
        let mut cuts = rest.match_indices('.').map(|(dot, _)| dot);
        let (head, setting) =
            cuts.find_map(|dot| Some((&rest[..dot], BROKER.get(&rest[dot + 1..])?)))?;
        if !is_by_listener(setting.name) && setting.name != CONNECTIONS_MAX {
            return None;
        }
        let head = head.to_uppercase().replace(".SCRAM.SHA.", ".SCRAM-SHA-");
        let (listener, mechanism) = match head.rsplit_once('.') {
            Some((_, "GSSAPI" | "OAUTHBEARER")) => return None,
            Some((listener, last)) if Mechanism::named(last).is_some() => (listener, Some(last)),
            _ => (&*head, None),
        };
        (mechanism.is_none() || BY_MECHANISM.contains(&setting.name)).then(|| Self {
            listener: listener.replace('.', "_"),
            mechanism: mechanism.map(str::to_lowercase),
            setting,
        })
    }

    /// Whether it is a setting of TLS or SASL.
    pub fn secures(&self) -> bool {
        is_by_listener(self.setting.name)
    }

    fn applies_to(&self, protocol: Protocol) -> bool {
        match self.setting.name {
            CONNECTIONS_MAX => true,
            name if name.starts_with("ssl.") => protocol.has_tls(),
            "corelog.login.timeout.ms" => protocol != Protocol::Plaintext,
            _ => protocol.has_sasl(),
        }
    }

    /// Without the listener's prefix.
    fn local(&self) -> String {
        let parts = self.mechanism.as_deref().into_iter();
        Vec::from_iter(parts.chain([self.setting.name])).join(".")
    }
}

impl fmt::Display for ListenerKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let listener = self.listener.to_lowercase();
        write!(formatter, "{PREFIX}{listener}.{}", self.local())
    }
}

/// The row that governs a broker's key, with or without a listener's prefix.
pub fn row_of(key: &str) -> Option<&'static Setting> {
    let for_listener = || ListenerKey::parse(key).map(|key| key.setting);
    BROKER.get(key).or_else(for_listener)
}

impl BrokerConfig {
    /// `None` if `listener.security.protocol.map` has none for this name.
    fn mapped_protocol(&self, listener: &str) -> Option<Protocol> {
        let map = self.layers.value(PROTOCOLS)?;
        let mut pairs = items(&map).filter_map(|item| item.split_once(':'));
        let (_, protocol) = pairs.find(|(name, _)| name.trim().eq_ignore_ascii_case(listener))?;
        Protocol::named(protocol.trim())
    }

    pub fn protocol_of(&self, listener: &str) -> Protocol {
        (self.mapped_protocol(listener)).unwrap_or(Protocol::Plaintext)
    }

    /// Whether a key may name this listener, be it on this node or on others.
    pub fn knows_listener(&self, listener: &str) -> bool {
        self.mapped_protocol(listener).is_some() || self.is_controller_listener(listener)
    }

    pub fn is_controller_listener(&self, listener: &str) -> bool {
        let names = self.layers.value("controller.listener.names");
        items(&names.unwrap_or_default()).any(|name| name.eq_ignore_ascii_case(listener))
    }

    /// The setting that names the mechanism by which nodes log in on a listener.
    pub fn mechanism_setting(&self, listener: &str) -> &'static str {
        match self.is_controller_listener(listener) {
            true => "sasl.mechanism.controller.protocol",
            false => INTER_BROKER_MECHANISM,
        }
    }

    /// How a listener is secured, and how this node dials the one of that name on others.
    pub fn security_of(&self, listener: &str) -> Properties {
        let value = |setting: &Setting| Some((setting.name, self.layers.value(setting.name)?));
        let mut properties = Properties::from_iter(BY_LISTENER.iter().filter_map(value));
        let protocol = self.protocol_of(listener);
        if protocol.has_sasl() {
            properties.set(CLIENT_AUTH, "none");
        }
        for (key, value) in self.keys_of(listener).filter(|(key, _)| key.secures()) {
            properties.set(&key.local(), &value);
        }
        if self.is_controller_listener(listener) {
            properties.retain(|key| !key.ends_with(LIFETIME));
        }
        let mechanism = self.layers.value(self.mechanism_setting(listener));
        properties.set("sasl.mechanism", &mechanism.unwrap_or_default());
        properties.set("security.protocol", protocol.name());
        properties.set("listener.name", &listener.to_lowercase());
        properties.set("client.id", &format!("login-{}", self.node_id));
        properties
    }

    /// The listener's own `max.connections`, which applies besides the broker's.
    pub fn max_connections_of(&self, listener: &str) -> Option<usize> {
        let keys = self.keys_of(listener);
        let own = keys.filter(|(key, _)| key.setting.name == CONNECTIONS_MAX);
        own.last()?.1.parse().ok()
    }

    /// What was set with a listener's prefix, weakest first.
    fn keys_of(&self, listener: &str) -> impl Iterator<Item = (ListenerKey, String)> {
        let layers = self.layers.given().into_iter().rev();
        layers
            .flat_map(|(_, layer)| layer)
            .filter_map(move |(key, text)| {
                let key = ListenerKey::parse(key).filter(|key| key.listener == listener)?;
                let value = key.setting.canonical(text).ok()?;
                Some((key, value))
            })
    }
}

/// Refuses a key for a listener that does not exist, whose protection would silently be missing.
pub fn check_listeners(given: &Given, config: &BrokerConfig) -> Result<(), ConfigError> {
    for entry in given.values() {
        if let Some(ListenerKey { listener, .. }) = ListenerKey::parse(&entry.key)
            && !config.knows_listener(&listener)
        {
            let problem = format!("is for the listener {listener:?}, which {PROTOCOLS} lacks");
            return Err(format!("{entry} {problem}: correct or remove it").into());
        }
    }
    // As in Kafka, the controllers' protocol goes without saying only where nothing is secured.
    let is_secured = |it: &Listener| config.protocol_of(&it.name) != Protocol::Plaintext;
    let dialed = &config.topology.listener_name;
    let controllers = config.topology.listeners.iter().map(|it| &it.name);
    let mut controllers = controllers.chain([dialed]).filter(|name| !name.is_empty());
    if let Some(name) = controllers.find(|name| config.mapped_protocol(name).is_none())
        && config.listeners.iter().any(is_secured)
    {
        return Err(
            format!("The controller listener {name} needs a protocol in {PROTOCOLS}").into(),
        );
    }
    if let Some(entry) = given.get("security.inter.broker.protocol")
        && config.topology.is_broker
        && let Listener { name, .. } = config.inter_broker_listener()
        && Protocol::named(&entry.value) != Some(config.protocol_of(name))
    {
        let problem = format!("is not the protocol of the inter-broker listener {name}");
        return Err(format!("{entry} {problem}: remove it").into());
    }
    Ok(())
}

/// Warns of settings that look like protection and, as in Kafka, give none.
pub fn without_effect(given: &Given, config: &BrokerConfig) -> Vec<Notice> {
    let mut messages = Vec::new();
    for entry in given.values() {
        if let Some(key) = ListenerKey::parse(&entry.key)
            && let protocol = config.protocol_of(&key.listener)
            && !key.applies_to(protocol)
        {
            let (listener, protocol) = (key.listener, protocol.name());
            messages.push(format!(
                "{entry} has no effect: the protocol of {listener} is {protocol}"
            ));
        }
    }
    let demand = given.get(CLIENT_AUTH);
    let demand = demand.filter(|entry| !entry.value.eq_ignore_ascii_case("none"));
    for Listener { name, .. } in config.listeners.iter().chain(&config.topology.listeners) {
        let own = format!("{PREFIX}{}.{CLIENT_AUTH}", name.to_lowercase());
        if let Some(entry) = demand
            && config.protocol_of(name) == Protocol::SaslSsl
            && !given.contains_key(&own)
        {
            messages.push(format!(
                "{entry} does not apply to the SASL listener {name}: set {own}"
            ));
        }
    }
    let for_acls = ["super.users", "allow.everyone.if.no.acl.found"];
    if let Some(entry) = for_acls.iter().find_map(|key| given.get(*key))
        && !config.has_authorizer()
    {
        let cure = entry.spell_alike("authorizer.class.name");
        messages.push(format!(
            "{entry} has no effect, and everyone may do anything: set {cure}"
        ));
    }
    messages.into_iter().map(Notice::Warning).collect()
}

/// As in Kafka, security changes while a broker runs only for one listener of one broker.
pub fn check_dynamic(scope: Scope, name: &str) -> Result<(), Refusal> {
    let problem = match ListenerKey::parse(name) {
        Some(key) if key.to_string() != name => format!("Write {name:?} as {:?}", key.to_string()),
        Some(key) if key.secures() && scope != Scope::ThisBroker => format!(
            "Cannot update these configs at default cluster level, broker id must be specified: \
             [{}]",
            name.escape_debug()
        ),
        None if name == INTER_BROKER_MECHANISM => {
            format!("Cannot update these configs dynamically: [{name}]")
        }
        None if is_by_listener(name) => format!(
            "These security configs can be dynamically updated only per-listener using the \
             listener prefix: [{name}]"
        ),
        _ => return Ok(()),
    };
    Err(invalid_config(problem))
}

/// The JAAS file that a JVM's options name.
pub fn login_file(options: &str) -> Option<&str> {
    const QUOTES: [char; 2] = ['"', '\''];
    let (_, rest) = options.rsplit_once(&format!("-D{LOGIN_FILE}="))?;
    // A second `=` tells Java to read no other file.
    let rest = rest.trim_start_matches('=');
    let path = match rest.strip_prefix(QUOTES) {
        Some(quoted) => quoted.split(QUOTES).next()?,
        None => rest.split_whitespace().next()?.trim_end_matches(QUOTES),
    };
    Some(path.strip_prefix("file:").unwrap_or(path))
}

fn is_by_listener(name: &str) -> bool {
    BY_LISTENER.iter().any(|setting| setting.name == name)
}

fn is_store_type(text: &str) -> bool {
    ["JKS", "PKCS12", "PEM"].contains(&&*text.to_uppercase())
}

fn is_client_auth(text: &str) -> bool {
    ["required", "requested", "none"].contains(&&*text.to_lowercase())
}

fn is_identification(text: &str) -> bool {
    text.is_empty() || text.eq_ignore_ascii_case("https")
}

/// The lines of a key that was cut short would be taken for settings, and named in warnings.
fn is_whole_pem(text: &str) -> bool {
    let count = |mark| text.matches(mark).count();
    text.is_empty() || (count("-----BEGIN ") > 0 && count("-----BEGIN ") == count("-----END "))
}

//! The TLS and SASL that are in force on each listener, for connections in and out.
//!
//! A guard is replaced whole or not at all, so stores that cannot be used leave the old ones in
//! force. Connections keep the guard that admitted them. All that reads files blocks.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use super::Lobby;
use crate::config::{BrokerConfig, Listener, Overrides};
use crate::metadata::Image;
use crate::security::sasl::{Decoy, Mechanism, Realm, ScramUsers};
use crate::security::tls::TlsClient;
use crate::security::{ClientSide, Properties, Protocol, ServerSide, SetupError};

/// Far above any store, so that naming another file by mistake fails quickly.
const FILE_SIZE_MAX: u64 = 4 << 20;

#[derive(Debug, thiserror::Error)]
#[error("cannot secure the listener {listener}: {cause}")]
pub struct GuardError {
    listener: String,
    cause: SetupError,
}

impl GuardError {
    /// For a running node, which goes on.
    pub fn log(self) {
        tracing::error!("{self}. It keeps what it had");
    }
}

/// What this node does with the listeners of one name.
struct Post {
    listener: String,
    /// The host at which it is reached, if it has such a listener itself.
    host: Option<String>,
    /// Whether it dials those of other nodes.
    dials: bool,
}

pub struct Guard {
    pub server: Option<ServerSide>,
    pub client: Option<ClientSide>,
    properties: Properties,
    for_guests: OnceLock<Option<TlsClient>>,
}

/// Plaintext listeners have none.
pub struct Guards {
    config: Arc<BrokerConfig>,
    posts: Vec<Post>,
    lobbies: BTreeMap<String, Lobby>,
    in_force: Mutex<InForce>,
    /// Held while guards are made, so that the newest settings are installed last.
    basis: Mutex<Basis>,
}

#[derive(Default)]
struct InForce {
    guards: BTreeMap<String, Arc<Guard>>,
    stored_users: ScramUsers,
    /// This broker's dynamic settings.
    overrides: Overrides,
}

/// What the guards were last made from, besides the files.
struct Basis {
    config: BrokerConfig,
    decoy: Decoy,
}

impl Guards {
    /// Reads the stores that the settings name, and starts the lobbies.
    pub fn load(config: Arc<BrokerConfig>) -> Result<Self, GuardError> {
        let posts = Post::all(&config);
        let basis = Basis {
            config: BrokerConfig::clone(&config),
            decoy: Decoy::random(),
        };
        let (mut in_force, mut lobbies) = (InForce::default(), BTreeMap::new());
        for post in &posts {
            let guard = post.make_guard(&basis.config, &basis.decoy)?;
            in_force.guards.insert(post.listener.clone(), guard.into());
            if !config.is_controller_listener(&post.listener) {
                let lobby = Lobby::open().map_err(|cause| post.error(cause.to_string().into()))?;
                lobbies.insert(post.listener.clone(), lobby);
            }
        }
        Ok(Self {
            config,
            posts,
            lobbies,
            in_force: Mutex::new(in_force),
            basis: Mutex::new(basis),
        })
    }

    pub fn get(&self, listener: &str) -> Option<Arc<Guard>> {
        locked(&self.in_force).guards.get(listener).cloned()
    }

    /// The guard of a listener that the shards serve or dial, and where its handshakes run.
    pub fn with_lobby(&self, listener: &str) -> Option<(Arc<Guard>, &Lobby)> {
        let lobby = self.lobbies.get(listener)?;
        Some((self.get(listener)?, lobby))
    }

    /// Whether any listener of this node, a controller's too, admits only those who prove who
    /// they are.
    pub fn any_requires_authentication(&self) -> bool {
        let requires = |guard: &Arc<Guard>| guard.realm().is_some() || guard.requires_certificate();
        locked(&self.in_force).guards.values().any(requires)
    }

    pub fn stored_users(&self) -> ScramUsers {
        locked(&self.in_force).stored_users.clone()
    }

    /// Takes over an image's SCRAM users and dynamic settings. Images must come in order.
    /// An error is that of the first listener that could not, and has kept its guard.
    pub async fn follow(self: Arc<Self>, image: &Image) -> Result<(), GuardError> {
        let (users, overrides) = (
            image.scram_users(),
            image.broker_overrides(Some(self.config.node_id)),
        );
        {
            let mut in_force = locked(&self.in_force);
            let older = std::mem::replace(&mut in_force.stored_users, users.clone());
            if self.posts.is_empty()
                || (older.decoy == users.decoy && in_force.overrides == *overrides)
            {
                return Ok(());
            }
            in_force.overrides.clone_from(overrides);
        }
        let config = self.config.with_dynamic(&Overrides::new(), overrides);
        let decoy = users.decoy.clone();
        blocking::unblock(move || self.rebase(config, decoy)).await
    }

    fn rebase(&self, config: BrokerConfig, decoy: Option<Decoy>) -> Result<(), GuardError> {
        let mut basis = locked(&self.basis);
        let new_decoy = decoy.filter(|decoy| *decoy != basis.decoy);
        basis.config = config;
        basis.decoy = new_decoy.clone().unwrap_or(basis.decoy.clone());
        let mut outcome = Ok(());
        for post in &self.posts {
            let properties = basis.config.security_of(&post.listener);
            let is_same = self.guard_at(post).properties == properties;
            if !is_same || (new_decoy.is_some() && self.guard_at(post).realm().is_some()) {
                let guard = post.make_guard(&basis.config, &basis.decoy);
                outcome = outcome.and(guard.map(|guard| self.install(post, guard)));
            }
        }
        outcome
    }

    /// Whether the listeners that are `chosen` could be secured by these settings in place of theirs.
    pub fn check(
        &self,
        config: &BrokerConfig,
        chosen: impl Fn(&str) -> bool,
    ) -> Result<(), GuardError> {
        let decoy = Decoy::random();
        let mut posts = self.posts.iter().filter(|post| chosen(&post.listener));
        posts.try_for_each(|post| self.successor(post, config, &decoy).map(drop))
    }

    /// Reads the files of the listeners that are `chosen` again.
    pub fn reload(&self, chosen: impl Fn(&str) -> bool) {
        let basis = locked(&self.basis);
        for post in self.posts.iter().filter(|post| chosen(&post.listener)) {
            let guard = self.successor(post, &basis.config, &basis.decoy);
            guard.map_or_else(GuardError::log, |guard| self.install(post, guard));
        }
    }

    /// A new guard, unless it would change who this node is or cut it off from the others.
    fn successor(
        &self,
        post: &Post,
        config: &BrokerConfig,
        decoy: &Decoy,
    ) -> Result<Guard, GuardError> {
        let (old, new) = (self.guard_at(post), post.make_guard(config, decoy)?);
        let [old_server, new_server] = [&*old, &new].map(|it| it.server.as_ref()?.tls.as_ref());
        if let (Some(old_server), Some(new_server), Some(host)) =
            (old_server, new_server, &post.host)
        {
            let client = new.client.as_ref().and_then(|side| side.tls.as_ref());
            (new_server.check_succeeds(old_server, &new.properties))
                .and_then(|()| client.map_or(Ok(()), |client| new_server.rehearse(client, host)))
                .map_err(|cause| post.error(cause))?;
        }
        Ok(new)
    }

    fn install(&self, post: &Post, guard: Guard) {
        let name = &post.listener;
        (locked(&self.in_force).guards).insert(name.clone(), guard.into());
        tracing::info!("reloaded the security settings of the listener {name}");
    }

    fn guard_at(&self, post: &Post) -> Arc<Guard> {
        self.get(&post.listener).expect("each post has a guard")
    }
}

impl Guard {
    /// Its users, if clients log in by SASL.
    pub fn realm(&self) -> Option<&Realm> {
        self.server.as_ref()?.sasl.as_ref()
    }

    pub fn requires_certificate(&self) -> bool {
        let tls = self.server.as_ref().and_then(|side| side.tls.as_ref());
        tls.is_some_and(|tls| tls.requires_certificate)
    }

    /// The TLS by which this node dials the listener for someone else. The first call reads files.
    pub fn tls_for_guests(&self) -> Result<Option<TlsClient>, SetupError> {
        if let Some(made) = self.for_guests.get() {
            return Ok(made.clone());
        }
        let tls = self.server.as_ref().and_then(|side| side.tls.as_ref());
        let made = tls.map(|tls| TlsClient::for_guest(tls, &self.properties, &read_file));
        let made = made.transpose()?;
        Ok(self.for_guests.get_or_init(|| made).clone())
    }
}

impl Post {
    fn all(config: &BrokerConfig) -> Vec<Self> {
        let topology = &config.topology;
        let post = |listener: &Listener, dialed: &str| Self {
            listener: listener.name.clone(),
            host: Some(listener.advertised_host.clone()),
            dials: topology.may_have_company() && listener.name == dialed,
        };
        let brokers = config.listeners.iter();
        let brokers = brokers.map(|it| post(it, &config.inter_broker_listener().name));
        let others = topology
            .listeners
            .iter()
            .filter(|it| it.name != topology.listener_name);
        let controllers = Self {
            listener: topology.listener_name.clone(),
            host: topology.address.as_ref().map(|it| it.host.clone()),
            dials: topology.may_have_company(),
        };
        let all = brokers
            .chain(others.map(|it| post(it, "")))
            .chain([controllers]);
        all.filter(|post| config.protocol_of(&post.listener) != Protocol::Plaintext)
            .collect()
    }

    fn make_guard(&self, config: &BrokerConfig, decoy: &Decoy) -> Result<Guard, GuardError> {
        let properties = config.security_of(&self.listener);
        let make = || {
            let server =
                (self.host.as_ref()).map(|_| ServerSide::new(&properties, decoy, &read_file));
            let server = server.transpose()?;
            if self.dials && properties.protocol()?.has_sasl() {
                let realm = server.as_ref().and_then(|side| side.sasl.as_ref());
                self.check_mechanism(config, properties.get("sasl.mechanism"), realm)?;
            }
            let client = (self.dials).then(|| ClientSide::new(&properties, &read_file));
            Ok((server, client.transpose()?))
        };
        let (server, client) = make().map_err(|cause| self.error(cause))?;
        Ok(Guard {
            server,
            client,
            properties,
            for_guests: OnceLock::new(),
        })
    }

    /// Refuses settings under which nodes that all had them could not log in to each other.
    fn check_mechanism(
        &self,
        config: &BrokerConfig,
        name: Option<&str>,
        realm: Option<&Realm>,
    ) -> Result<(), SetupError> {
        let setting = config.mechanism_setting(&self.listener);
        let mechanism = name.and_then(Mechanism::named);
        let mechanism = mechanism.ok_or(format!("set {setting} to {}", Mechanism::CHOICES))?;
        let name = mechanism.name();
        match realm {
            Some(realm) if !realm.offers(mechanism) => {
                Err(format!("{setting} is {name}: add that to sasl.enabled.mechanisms").into())
            }
            Some(realm)
                if config.is_controller_listener(&self.listener)
                    && !realm.has_own_users(mechanism) =>
            {
                Err(format!(
                    "it admits no stored user: name the nodes' {name} user in corelog.scram.users"
                )
                .into())
            }
            _ => Ok(()),
        }
    }

    fn error(&self, cause: SetupError) -> GuardError {
        let listener = self.listener.clone();
        GuardError { listener, cause }
    }
}

/// A pipe or a device might never end.
fn read_file(path: &Path) -> io::Result<Vec<u8>> {
    let status = path.metadata()?;
    if !status.is_file() || status.len() > FILE_SIZE_MAX {
        let cause = format!("it is not a plain file of at most {FILE_SIZE_MAX} bytes");
        return Err(io::Error::other(cause));
    }
    let mut contents = Vec::new();
    (File::open(path)?.take(FILE_SIZE_MAX)).read_to_end(&mut contents)?;
    Ok(contents)
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("a panic ends the process")
}

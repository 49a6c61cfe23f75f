//! Who sent an HTTP request, and what they may see. `docs/dashboard.md` gives the rules.
//!
//! # Invariants
//! - Once a listener requires authentication, or HTTP is bound beyond loopback, there is no
//!   [`Visitor`] without a password.
//! - A session counts only while its password does, which every request checks.
//! - Passwords are checked one at a time and off this thread, so guessing takes at most one core.

mod entrance;
mod guesses;
mod scraper;
mod sessions;
mod visitor;

use std::net::IpAddr;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use tokio::sync::Mutex;
use uuid::Uuid;

use crate::admin::AdminError;
use crate::config::Listener;
use crate::security::Complaint;
use crate::security::sasl::{Account, Proof, Realm};
use crate::shard::Node;
use entrance::{CLIENT_ID, Entrance};
use guesses::Guesses;
pub use scraper::Scraper;
use sessions::Sessions;
pub use visitor::Visitor;

/// Of a name and a password together, which a session keeps.
const CREDENTIALS_SIZE_MAX: usize = 4096;

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("this needs a user's name and password")]
    NoLogin,
    #[error("the name or the password is wrong")]
    WrongPassword,
    #[error("too many wrong passwords came from your address: wait {} s", .0.as_secs() + 1)]
    TooManyGuesses(Duration),
    #[error("a node's figures need an ACL that allows Describe on the cluster")]
    MayNotDescribeCluster,
    #[error(
        "topics and groups need a SASL listener that asks for no client certificate, through \
         which the dashboard can act as you, and this broker has none"
    )]
    NoEntrance,
    #[error(
        "some of your ACLs name a host, and brokers would see this node's address and not yours: \
         open the dashboard from the node itself, or through an SSH tunnel"
    )]
    BoundToHost,
    #[error(transparent)]
    Cluster(#[from] AdminError),
}

impl Refusal {
    pub fn status(&self) -> StatusCode {
        use crate::model::ErrorCode::*;
        match self {
            Self::NoLogin | Self::WrongPassword => StatusCode::UNAUTHORIZED,
            Self::TooManyGuesses(_) => StatusCode::TOO_MANY_REQUESTS,
            Self::MayNotDescribeCluster | Self::NoEntrance | Self::BoundToHost => {
                StatusCode::FORBIDDEN
            }
            Self::Cluster(AdminError::Missing(_)) => StatusCode::NOT_FOUND,
            Self::Cluster(AdminError::Invalid(_)) => StatusCode::BAD_REQUEST,
            Self::Cluster(AdminError::Refused { code, .. }) => match code {
                TopicAuthorizationFailed | GroupAuthorizationFailed => StatusCode::FORBIDDEN,
                ClusterAuthorizationFailed => StatusCode::FORBIDDEN,
                _ if code.is_retriable() => StatusCode::SERVICE_UNAVAILABLE,
                _ => StatusCode::BAD_REQUEST,
            },
            Self::Cluster(_) => StatusCode::BAD_GATEWAY,
        }
    }
}

pub struct Access {
    pub node: Arc<Node>,
    /// Whether HTTP is bound beyond loopback.
    pub is_exposed: bool,
    spare_realm: OnceLock<Option<Realm>>,
    sessions: Mutex<Sessions<Arc<Login>>>,
    guesses: Mutex<Guesses>,
}

/// A password that was found right.
struct Login {
    user: String,
    account: Arc<Account>,
    proof: Proof,
}

impl Access {
    pub fn new(node: Arc<Node>, bound: IpAddr) -> Self {
        let is_exposed = !bound.to_canonical().is_loopback();
        if is_exposed {
            tracing::warn!(
                "corelog.http.listener is not on loopback, so the dashboard requires a login. It \
                 has no TLS: passwords cross the network unencrypted unless a proxy adds it"
            );
        }
        Self {
            node,
            is_exposed,
            spare_realm: OnceLock::new(),
            sessions: Mutex::new(Sessions::new()),
            guesses: Mutex::default(),
        }
    }

    pub fn requires_login(&self) -> bool {
        self.is_exposed || self.node.guards.any_requires_authentication()
    }

    /// Whether all who can reach HTTP could as well use a Kafka listener, with no login.
    fn is_open_by_kafka(&self) -> bool {
        let is_local = self
            .node
            .config
            .listeners
            .iter()
            .all(Listener::is_on_loopback);
        !(self.node.guards.any_requires_authentication() || (self.is_exposed && is_local))
    }

    /// Whether a listener takes passwords. If none does, only SCRAM users can log in.
    pub fn has_password_listener(&self) -> bool {
        (Entrance::all(&self.node).iter()).any(|entrance| entrance.realm().is_some())
    }

    /// The token of a new session.
    pub async fn log_in(
        self: &Arc<Self>,
        address: IpAddr,
        user: &str,
        password: &str,
    ) -> Result<Uuid, Refusal> {
        let login = self.check_password(address, user, password).await?;
        Ok(self.sessions.lock().await.open(user, login, Instant::now()))
    }

    pub async fn log_out(&self, token: Uuid) {
        self.sessions.lock().await.close(token);
    }

    /// The sender of a request that has this session's token, or none.
    pub async fn visitor(&self, address: IpAddr, token: Option<Uuid>) -> Result<Visitor, Refusal> {
        if !self.requires_login() {
            return Ok(self.anonymous(address));
        }
        let token = token.ok_or(Refusal::NoLogin)?;
        let mut sessions = self.sessions.lock().await;
        let login = sessions.resume(token, Instant::now()).cloned();
        let visitor = login.and_then(|login| self.recognize(address, login));
        if visitor.is_none() {
            sessions.close(token);
        }
        visitor.ok_or(Refusal::NoLogin)
    }

    fn anonymous(&self, address: IpAddr) -> Visitor {
        let entrance = Entrance::all(&self.node).into_iter().next();
        Visitor::new(self.node.clone(), address, None, entrance)
    }

    /// `None` if the user has since been deleted, or given another password.
    fn recognize(&self, address: IpAddr, login: Arc<Login>) -> Option<Visitor> {
        let (Login { user, proof, .. }, stored) = (&*login, self.node.guards.stored_users());
        let upholds = |realm: &Realm| realm.upholds(user, proof, &stored).then_some(());
        let ((), entrance) = self.find_realm(upholds)?;
        let node = self.node.clone();
        Some(Visitor::new(node, address, Some(login), entrance))
    }

    async fn check_password(
        self: &Arc<Self>,
        address: IpAddr,
        user: &str,
        password: &str,
    ) -> Result<Arc<Login>, Refusal> {
        let (access, user, password) = (self.clone(), user.to_owned(), password.to_owned());
        // In a task of its own, so that a client that hangs up neither skips the count nor the queue.
        let checked = tokio::spawn(async move {
            let mut guesses = access.guesses.lock().await;
            if let Some(wait) = guesses.wait(address, Instant::now()) {
                return Err(Refusal::TooManyGuesses(wait));
            }
            let prover = access.clone();
            let login = blocking::unblock(move || prover.prove(user, &password)).await;
            login.map(Arc::new).ok_or_else(|| {
                guesses.count_failure(address, Instant::now());
                if Complaint::RefusedConnection.may_be_logged(Instant::now()) {
                    tracing::warn!("refusing an HTTP login from {address}: wrong name or password");
                }
                Refusal::WrongPassword
            })
        });
        checked.await.expect("a panic ends the process")
    }

    fn prove(&self, user: String, password: &str) -> Option<Login> {
        if user.len() + password.len() > CREDENTIALS_SIZE_MAX {
            return None;
        }
        let stored = self.node.guards.stored_users();
        let (proof, _) = self.find_realm(|realm| realm.prove(&user, password, &stored))?;
        Some(Login {
            account: Account::with_password(proof.mechanism, &user, password, CLIENT_ID).into(),
            user,
            proof,
        })
    }

    /// What `ask` gets from the first realm that gives anything, and the listener through which
    /// that realm's users can act.
    fn find_realm<T>(&self, ask: impl Fn(&Realm) -> Option<T>) -> Option<(T, Option<Entrance>)> {
        let mut entrances = Entrance::all(&self.node).into_iter();
        if self.has_password_listener() {
            return entrances.find_map(|it| Some((ask(it.realm()?)?, Some(it))));
        }
        // Any other listener makes its clients anonymous, which is the same only without ACLs.
        let entrance = (entrances.next()).filter(|_| !self.node.config.has_authorizer());
        Some((ask(self.spare_realm()?)?, entrance))
    }

    /// The users of a broker on which no listener takes a password alone.
    fn spare_realm(&self) -> Option<&Realm> {
        let make = || {
            let config = &self.node.config;
            let properties = config.security_of(&config.inter_broker_listener().name);
            let complain = |cause| tracing::error!("nobody can log in to the dashboard: {cause}");
            Realm::of_scram_users(&properties).map_err(complain).ok()
        };
        self.spare_realm.get_or_init(make).as_ref()
    }
}

//! A connection's login: the first one, in its listener's lobby, and later ones on its shard.
//!
//! No handler sees a connection before its login, or a request after that has expired.

use std::io;
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use kafka_protocol::messages::ApiKey;

use super::api_versions;
use super::dispatch::{Answer, Answering, Closing};
use crate::config::Listener;
use crate::metrics::{Stage, Timeline};
use crate::net::{self, Frame, Guard, Identity, Stream};
use crate::runtime::{self, Socket};
use crate::security::Principal;
use crate::security::sasl::{Door, Login, Outcome, Session, Step};
use crate::shard::{Shard, View};

pub struct Admitted {
    pub stream: Stream,
    pub principal: Principal,
    pub lease: Option<Box<Lease>>,
}

/// Secures a connection as its listener demands. A refusal has been logged.
pub async fn admit(
    shard: &Shard,
    socket: TcpStream,
    address: SocketAddr,
    listener: &Listener,
) -> io::Result<Admitted> {
    let guards = &shard.node().guards;
    let Some((guard, lobby)) = guards.with_lobby(&listener.name) else {
        return Ok(Admitted {
            stream: Socket::new(socket)?.into(),
            principal: Principal::anonymous(),
            lease: None,
        });
    };
    let (view, guards) = (View::clone(&shard.view()), guards.clone());
    let handshake = async move {
        socket.set_nonblocking(true)?;
        let side = guard.server.as_ref().expect("the listener is served");
        let versions = |version, body| api_versions::during_login(version, body, &view);
        let users = || guards.stored_users();
        net::admit(socket.try_into()?, address, side, &users, &versions).await
    };
    let (secured, Identity { principal, session }) = lobby.secure(handshake).await?;
    Ok(Admitted {
        stream: Stream::new(secured, shard.intake.budget(), &shard.budgets.responses)?,
        principal,
        lease: session.and_then(|session| Lease::new(listener, session).map(Box::new)),
    })
}

/// A SASL login that expires, by `connections.max.reauth.ms`.
pub struct Lease {
    listener: String,
    session: Session,
    since: Instant,
    /// A later login that has begun, and the guard that judges it.
    renewal: Option<(Login, Arc<Guard>)>,
}

/// What a lease makes of a frame in place of the handlers.
pub struct Interception {
    pub answering: Option<Answering>,
    pub closing: Option<Closing>,
}

impl Lease {
    fn new(listener: &Listener, session: Session) -> Option<Self> {
        session.lifetime.map(|_| Self {
            listener: listener.name.clone(),
            session,
            since: runtime::now(),
            renewal: None,
        })
    }

    /// `None` for an ordinary request within the lease.
    pub fn intercept(&mut self, frame: &Frame, shard: &Shard) -> Option<Interception> {
        let guards = &shard.node().guards;
        let is_handshake = (frame.bytes).starts_with(&(ApiKey::SaslHandshake as i16).to_be_bytes());
        let (key, (mut login, guard)) = match self.renewal.take() {
            Some(renewal) => (ApiKey::SaslAuthenticate, renewal),
            None if is_handshake => {
                let guard = guards.get(&self.listener).expect("the listener has SASL");
                (
                    ApiKey::SaslHandshake,
                    (Login::renewing(self.session.clone()), guard),
                )
            }
            None => {
                let has_expired = runtime::now() - self.since > self.session.lifetime?;
                return has_expired.then_some(Interception {
                    answering: None,
                    closing: Some(Closing::Expired),
                });
            }
        };
        let side = guard.server.as_ref().expect("the listener is served");
        let door = Door {
            realm: side.sasl.as_ref().expect("the listener has SASL"),
            stored_users: &|| guards.stored_users(),
            api_versions: &|_, _| None,
        };
        let Step { answer, outcome } = login.receive(frame.bytes.clone(), &door);
        let (mut delay, mut closing) = (Duration::ZERO, None);
        match outcome {
            Outcome::Unfinished => self.renewal = Some((login, guard.clone())),
            Outcome::Admitted(session) => (self.session, self.since) = (session, runtime::now()),
            Outcome::Refused(cause) => (delay, closing) = (side.failure_delay, Some(cause.into())),
        }
        let timeline = Timeline::start(frame.arrived);
        Some(Interception {
            answering: answer.map(|contents| send(key, contents, delay, timeline).boxed_local()),
            closing,
        })
    }
}

async fn send(
    key: ApiKey,
    contents: Vec<u8>,
    delay: Duration,
    mut timeline: Timeline,
) -> Result<Answer, Closing> {
    runtime::sleep_until(runtime::now() + delay).await;
    timeline.end(Stage::Handle);
    Ok(Answer {
        key,
        message: Some(contents[..].into()),
        timeline,
    })
}

//! Secures a fresh connection, at either end: first TLS's handshake, then SASL's login.
//!
//! This runs under tokio, never on a shard. It reads no byte past the login's last frame, so
//! whoever takes the connection over misses nothing.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector, client, server};

use crate::security::sasl::{
    ApiVersions, Door, Introduction, Login, Outcome, Progress, Session, StoredUsers,
};
use crate::security::tls::server_name;
use crate::security::{ClientSide, Complaint, Principal, ServerSide};

/// Far above any answer to a login.
const ANSWER_SIZE_MAX: usize = 64 << 10;

/// A connection under tokio, with or without TLS.
pub trait Channel: AsyncRead + AsyncWrite + Unpin + Send + Sync {
    fn into_parts(self: Box<Self>) -> (TcpStream, Option<rustls::Connection>);
}

impl Channel for TcpStream {
    fn into_parts(self: Box<Self>) -> (TcpStream, Option<rustls::Connection>) {
        (*self, None)
    }
}

impl Channel for server::TlsStream<TcpStream> {
    fn into_parts(self: Box<Self>) -> (TcpStream, Option<rustls::Connection>) {
        let (socket, connection) = self.into_inner();
        (socket, Some(connection.into()))
    }
}

impl Channel for client::TlsStream<TcpStream> {
    fn into_parts(self: Box<Self>) -> (TcpStream, Option<rustls::Connection>) {
        let (socket, connection) = self.into_inner();
        (socket, Some(connection.into()))
    }
}

/// Who is at the other end of an accepted connection.
pub struct Identity {
    pub principal: Principal,
    /// If it logged in by SASL.
    pub session: Option<Session>,
}

/// Admits a peer, or logs why not.
pub async fn admit(
    socket: TcpStream,
    address: SocketAddr,
    side: &ServerSide,
    stored_users: StoredUsers<'_>,
    api_versions: ApiVersions<'_>,
) -> io::Result<(Box<dyn Channel>, Identity)> {
    let steps = async {
        let (mut channel, principal) = accept_tls(socket, side).await?;
        let mut session = None;
        if let Some(realm) = &side.sasl {
            let door = Door {
                realm,
                stored_users,
                api_versions,
            };
            session = Some(hear_login(&mut channel, &door, side.failure_delay).await?);
        }
        let principal = session
            .as_ref()
            .map_or(principal, |it| it.principal.clone());
        io::Result::Ok((channel, Identity { principal, session }))
    };
    let admitted = tokio::time::timeout(side.timeout, steps).await;
    let too_slow = |_| Err(refusal("it did not log in within corelog.login.timeout.ms"));
    admitted.unwrap_or_else(too_slow).map_err(|cause| {
        // Any other cause is that it left, as a check of the port does.
        if cause.kind() == ErrorKind::InvalidData
            && Complaint::RefusedConnection.may_be_logged(Instant::now())
        {
            tracing::warn!("refusing the connection from {address}: {cause}");
        }
        ErrorKind::ConnectionAborted.into()
    })
}

async fn accept_tls(
    socket: TcpStream,
    side: &ServerSide,
) -> io::Result<(Box<dyn Channel>, Principal)> {
    let Some(tls) = &side.tls else {
        return Ok((Box::new(socket), Principal::anonymous()));
    };
    let accepted = TlsAcceptor::from(tls.config.clone()).accept(socket).await;
    let stream = accepted.map_err(in_tls)?;
    let principal = match side.sasl {
        Some(_) => Principal::anonymous(),
        None => (tls.principal_of(stream.get_ref().1.peer_certificates())).map_err(refusal)?,
    };
    Ok((Box::new(stream), principal))
}

async fn hear_login(
    channel: &mut Box<dyn Channel>,
    door: &Door<'_>,
    failure_delay: Duration,
) -> io::Result<Session> {
    let mut login = Login::default();
    loop {
        let frame = read_frame(channel, door.realm.frame_size_max).await?;
        let step = login.receive(frame, door);
        if let Outcome::Refused(_) = step.outcome {
            tokio::time::sleep(failure_delay).await;
        }
        let sent = match step.answer {
            Some(answer) => write_frame(channel, &answer).await,
            None => Ok(()),
        };
        match step.outcome {
            Outcome::Unfinished => sent?,
            Outcome::Admitted(session) => return sent.map(|()| session),
            Outcome::Refused(cause) => return Err(refusal(cause)),
        }
        // A peer that sends request after request must not keep the thread.
        tokio::task::yield_now().await;
    }
}

/// Secures a connection that was dialed to `host`. The duration is how long its login lasts.
pub async fn introduce(
    socket: TcpStream,
    host: &str,
    side: &ClientSide,
) -> io::Result<(Box<dyn Channel>, Option<Duration>)> {
    let mut channel: Box<dyn Channel> = match &side.tls {
        None => Box::new(socket),
        Some(tls) => {
            let name = server_name(host).map_err(refusal)?;
            let connector = TlsConnector::from(tls.config.clone());
            Box::new(connector.connect(name, socket).await.map_err(in_tls)?)
        }
    };
    let Some(account) = &side.sasl else {
        return Ok((channel, None));
    };
    let (mut introduction, mut progress) = Introduction::start(account.clone(), 0);
    loop {
        match progress {
            Progress::Send(frame) => write_frame(&mut channel, &frame).await?,
            Progress::Admitted { lifetime } => return Ok((channel, lifetime)),
        }
        let answer = read_frame(&mut channel, ANSWER_SIZE_MAX).await?;
        progress = introduction.receive(answer).map_err(refusal)?;
    }
}

async fn read_frame(channel: &mut Box<dyn Channel>, size_max: usize) -> io::Result<Bytes> {
    let size = channel.read_u32().await? as usize;
    if size > size_max {
        return Err(refusal(format!(
            "it announced {size} bytes during a SASL login, which allows {size_max}; the two ends \
             may differ on whether to use TLS"
        )));
    }
    let mut frame = vec![0; size];
    channel.read_exact(&mut frame).await?;
    Ok(frame.into())
}

async fn write_frame(channel: &mut Box<dyn Channel>, contents: &[u8]) -> io::Result<()> {
    let length = (contents.len() as u32).to_be_bytes();
    channel.write_all(&[&length, contents].concat()).await?;
    channel.flush().await
}

fn refusal(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, cause)
}

/// The cause may quote a name from the peer's certificate.
fn in_tls(cause: io::Error) -> io::Error {
    let message = format!("the TLS handshake failed: {:?}", cause.to_string());
    io::Error::new(cause.kind(), message)
}

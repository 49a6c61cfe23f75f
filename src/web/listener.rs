//! Accepts HTTP connections, within bounds that no client can stretch.
//!
//! # Limits
//! A connection that is sent nothing for [`SILENCE_MAX`] is closed, be it idle, slow to finish a
//! request, or not reading. Past [`CONNECTIONS_MAX`], a new one closes the longest silent at once,
//! so that no crowd keeps a supervisor's probe waiting.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll};
use std::time::Duration;

use axum::extract::ConnectInfo;
use axum::extract::connect_info::Connected;
use axum::http::Extensions;
use axum::serve::{IncomingStream, Listener};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{Instant, Sleep, sleep};

const CONNECTIONS_MAX: usize = 64;
const SILENCE_MAX: Duration = Duration::from_secs(40);

/// For a connection to end that was told to. It also paces a flood of new ones.
const EVICTION_PAUSE: Duration = Duration::from_millis(1);

pub struct Bounded {
    listener: TcpListener,
    /// Of the connections that are open, and some that have ended.
    deadlines: Vec<Arc<Deadline>>,
}

pub struct Connection {
    socket: TcpStream,
    deadline: Arc<Deadline>,
}

/// When a connection is closed. Moving it wakes the connection's task if need be.
struct Deadline(Mutex<Pin<Box<Sleep>>>);

impl Deadline {
    fn timer(&self) -> MutexGuard<'_, Pin<Box<Sleep>>> {
        self.0.lock().expect("a panic ends the process")
    }

    fn check(&self, context: &mut Context<'_>) -> io::Result<()> {
        match self.timer().as_mut().poll(context) {
            Poll::Ready(()) => Err(io::ErrorKind::TimedOut.into()),
            Poll::Pending => Ok(()),
        }
    }
}

impl Bounded {
    pub fn new(listener: TcpListener) -> Self {
        Self {
            listener,
            deadlines: Vec::new(),
        }
    }

    async fn make_room(&mut self) {
        self.deadlines.retain(|it| Arc::strong_count(it) > 1);
        while self.deadlines.len() >= CONNECTIONS_MAX {
            let earliest = self.deadlines.iter().min_by_key(|it| it.timer().deadline());
            (earliest.expect("there are many").timer().as_mut()).reset(Instant::now());
            sleep(EVICTION_PAUSE).await;
            self.deadlines.retain(|it| Arc::strong_count(it) > 1);
        }
    }
}

impl Listener for Bounded {
    type Io = Connection;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Connection, SocketAddr) {
        let (socket, address) = Listener::accept(&mut self.listener).await;
        self.make_room().await;
        let deadline = Arc::new(Deadline(Mutex::new(Box::pin(sleep(SILENCE_MAX)))));
        self.deadlines.push(deadline.clone());
        (Connection { socket, deadline }, address)
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }
}

/// The other end of a request's connection.
#[derive(Clone, Copy)]
pub struct Peer(pub IpAddr);

impl Peer {
    pub fn address(request: &Extensions) -> IpAddr {
        let ConnectInfo(Self(address)) = request.get().expect("each connection has a peer");
        *address
    }
}

impl Connected<IncomingStream<'_, Bounded>> for Peer {
    fn connect_info(stream: IncomingStream<'_, Bounded>) -> Self {
        Self(stream.remote_addr().ip().to_canonical())
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.deadline.check(context)?;
        Pin::new(&mut self.socket).poll_read(context, buffer)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.deadline.check(context)?;
        let written = Pin::new(&mut self.socket).poll_write(context, bytes);
        if written.is_ready() {
            (self.deadline.timer().as_mut()).reset(Instant::now() + SILENCE_MAX);
        }
        written
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}

//! Accepts HTTP connections, within bounds that no client can stretch.
//!
//! # Limits
//! With [`CONNECTIONS_MAX`] open, others wait in the listen backlog. A connection that is sent
//! nothing for [`SILENCE_MAX`] is closed, be it idle, slow to finish a request, or not reading.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::extract::ConnectInfo;
use axum::extract::connect_info::Connected;
use axum::http::Extensions;
use axum::serve::{IncomingStream, Listener};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, Sleep, sleep};

const CONNECTIONS_MAX: usize = 64;
const SILENCE_MAX: Duration = Duration::from_secs(40);

pub struct Bounded {
    listener: TcpListener,
    places: Arc<Semaphore>,
    silence_max: Duration,
}

pub struct Connection {
    socket: TcpStream,
    silence_max: Duration,
    deadline: Pin<Box<Sleep>>,
    _place: OwnedSemaphorePermit,
}

impl Bounded {
    pub fn new(listener: TcpListener) -> Self {
        Self {
            listener,
            places: Arc::new(Semaphore::new(CONNECTIONS_MAX)),
            silence_max: SILENCE_MAX,
        }
    }
}

impl Listener for Bounded {
    type Io = Connection;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Connection, SocketAddr) {
        let place = self.places.clone().acquire_owned().await;
        let (socket, address) = Listener::accept(&mut self.listener).await;
        let connection = Connection {
            socket,
            silence_max: self.silence_max,
            deadline: Box::pin(sleep(self.silence_max)),
            _place: place.expect("the semaphore is never closed"),
        };
        (connection, address)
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

impl Connection {
    fn check_deadline(&mut self, context: &mut Context<'_>) -> io::Result<()> {
        match self.deadline.as_mut().poll(context) {
            Poll::Ready(()) => Err(io::ErrorKind::TimedOut.into()),
            Poll::Pending => Ok(()),
        }
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.check_deadline(context)?;
        Pin::new(&mut self.socket).poll_read(context, buffer)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.check_deadline(context)?;
        let written = Pin::new(&mut self.socket).poll_write(context, bytes);
        if written.is_ready() {
            let deadline = Instant::now() + self.silence_max;
            self.deadline.as_mut().reset(deadline);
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

#[cfg(test)]
mod tests {
    use axum::Router;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test]
    async fn a_request_that_never_ends_gives_up_its_place_to_the_next() {
        let listener = Bounded {
            listener: TcpListener::bind("127.0.0.1:0").await.unwrap(),
            places: Arc::new(Semaphore::new(1)),
            silence_max: Duration::from_millis(500),
        };
        let address = listener.local_addr().unwrap();
        let mut stalled = TcpStream::connect(address).await.unwrap();
        stalled.write_all(b"GET / HTTP/1.1\r\nHo").await.unwrap();
        let mut next = TcpStream::connect(address).await.unwrap();
        next.write_all(b"GET / HTTP/1.0\r\n\r\n").await.unwrap();

        let (started, silence_max) = (Instant::now(), listener.silence_max);
        tokio::spawn(axum::serve(listener, Router::new()).into_future());
        let mut response = String::new();
        next.read_to_string(&mut response).await.unwrap();
        assert!(response.starts_with("HTTP/1.0 404"), "{response}");
        assert!(started.elapsed() >= silence_max);
    }
}

//! The sockets of the controller listener: Kafka's length-prefixed frames over TCP, behind
//! the TLS and SASL that the listener's settings ask for.
//!
//! Only the users of those settings can log in. Stored ones could lock out a controller whose
//! copy of them is old, and it would never be sent a newer one.
//!
//! # Limits
//! A frame is refused by its length, and takes memory only as its bytes arrive.

use std::future::pending;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::myself::Myself;
use crate::config::Address;
use crate::net::{self, Channel, Guard};
use crate::security::Principal;
use crate::security::sasl::{ApiVersions, ScramUsers};

/// Room for a snapshot of the metadata.
pub const FRAME_SIZE_MAX: usize = 256 << 20;

/// The kernel closes a killed process's listeners some milliseconds after its connections.
const PROBE_PATIENCE: Duration = Duration::from_secs(1);

pub struct Connection {
    stream: BufReader<Box<dyn Channel>>,
}

impl Connection {
    /// Opens a connection to another node's controller listener.
    pub async fn dial(myself: &Myself, address: &Address) -> io::Result<Self> {
        let stream = connect(address).await?;
        stream.set_nodelay(true)?;
        let guard = myself.guards.get(&myself.config.topology.listener_name);
        Ok(Self::over(
            match guard.as_ref().and_then(|guard| guard.client.as_ref()) {
                None => Box::new(stream),
                Some(side) => net::introduce(stream, &address.host, side).await?.0,
            },
        ))
    }

    /// Takes over a connection that this node's controller listener accepted.
    pub async fn accept(
        stream: TcpStream,
        peer: SocketAddr,
        guard: Option<&Guard>,
        api_versions: ApiVersions<'_>,
    ) -> io::Result<(Self, Principal)> {
        let Some(guard) = guard else {
            return Ok((Self::over(Box::new(stream)), Principal::anonymous()));
        };
        let side = guard.server.as_ref().expect("the listener is served");
        let admitted = net::admit(stream, peer, side, &ScramUsers::default, api_versions);
        let (channel, identity) = admitted.await?;
        Ok((Self::over(channel), identity.principal))
    }

    fn over(stream: Box<dyn Channel>) -> Self {
        Self {
            stream: BufReader::new(stream),
        }
    }

    pub async fn read_frame(&mut self, size_max: usize) -> io::Result<Bytes> {
        let size = self.stream.read_u32().await?;
        check_size(size as usize, size_max)?;
        let mut frame = Vec::new();
        let mut body = (&mut self.stream).take(size.into());
        if body.read_to_end(&mut frame).await? < size as usize {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(frame.into())
    }

    pub async fn write_frame(&mut self, header: &[u8], body: &[u8]) -> io::Result<()> {
        let size = header.len() + body.len();
        check_size(size, FRAME_SIZE_MAX)?;
        let frame = [&(size as u32).to_be_bytes(), header, body].concat();
        self.stream.write_all(&frame).await?;
        self.stream.flush().await
    }

    /// Resolves when the peer has closed the connection with nothing left to read.
    pub async fn closed(&mut self) {
        if matches!(self.stream.fill_buf().await, Ok([_, ..])) {
            pending().await
        }
    }
}

/// Whether the process at `address` has certainly ended: a connection is refused, or closed at
/// once, which is how a proxy refuses. Silence proves nothing.
pub async fn is_gone(address: &Address) -> bool {
    let probe = async {
        match connect(address).await {
            Ok(mut stream) => stream.read_u8().await.is_err(),
            Err(error) => matches!(
                error.kind(),
                io::ErrorKind::ConnectionRefused | io::ErrorKind::ConnectionReset
            ),
        }
    };
    timeout(PROBE_PATIENCE, probe).await.unwrap_or(false)
}

async fn connect(address: &Address) -> io::Result<TcpStream> {
    TcpStream::connect((address.host.as_str(), address.port)).await
}

fn check_size(size: usize, size_max: usize) -> io::Result<()> {
    if size > size_max {
        let message = format!("a frame has {size} bytes, and the limit is {size_max}");
        return Err(io::Error::new(io::ErrorKind::InvalidData, message));
    }
    Ok(())
}

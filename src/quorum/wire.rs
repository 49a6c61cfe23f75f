//! The sockets of the controller listener: Kafka's length-prefixed frames over TCP.
//!
//! # Limits
//! A frame is refused by its length, and takes memory only as its bytes arrive.

use std::future::pending;
use std::io;
use std::time::Duration;

use bytes::Bytes;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::config::Address;

/// Room for a snapshot of the metadata.
pub const FRAME_SIZE_MAX: usize = 256 << 20;

/// The kernel closes a killed process's listeners some milliseconds after its connections.
const PROBE_PATIENCE: Duration = Duration::from_secs(1);

pub struct Connection {
    stream: BufReader<TcpStream>,
}

impl Connection {
    /// Opens a connection to another node's controller listener.
    pub async fn dial(address: &Address) -> io::Result<Self> {
        let stream = connect(address).await?;
        stream.set_nodelay(true)?;
        Ok(Self::over(stream))
    }

    /// Takes over a connection that this node's controller listener accepted.
    pub fn accept(stream: TcpStream) -> Self {
        Self::over(stream)
    }

    fn over(stream: TcpStream) -> Self {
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

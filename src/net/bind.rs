//! Opens listening sockets.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, ToSocketAddrs};
use std::thread;
use std::time::{Duration, Instant};

use socket2::{Domain, Socket, Type};

const RETRY_INTERVAL: Duration = Duration::from_millis(2);

#[derive(Debug, thiserror::Error)]
#[error(
    "cannot listen on {host:?}, port {port}: {cause}. Stop what is using that address, or choose \
     another in {setting}"
)]
pub struct BindError {
    host: String,
    port: u16,
    setting: &'static str,
    cause: io::Error,
}

impl BindError {
    pub fn is_taken(&self) -> bool {
        self.cause.kind() == io::ErrorKind::AddrInUse
    }
}

/// What accepted connections inherit. An unset buffer size is left to the kernel's tuning.
#[derive(Clone, Copy)]
pub struct SocketOptions {
    pub send_buffer: Option<usize>,
    pub receive_buffer: Option<usize>,
    pub backlog: i32,
    /// How long a taken port is waited for.
    pub patience: Duration,
}

/// An empty `host` means every interface. `setting` is where the address came from.
///
/// The port is never shared: a second broker on it fails here.
pub fn bind(
    host: &str,
    port: u16,
    options: SocketOptions,
    setting: &'static str,
) -> Result<TcpListener, BindError> {
    let deadline = Instant::now() + options.patience;
    let listen_on = |address| loop {
        match listen(address, options) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse && Instant::now() < deadline => {
                thread::sleep(RETRY_INTERVAL);
            }
            outcome => break outcome,
        }
    };
    let bound = if host.is_empty() {
        listen_on((Ipv6Addr::UNSPECIFIED, port).into())
            .or_else(|_| listen_on((Ipv4Addr::UNSPECIFIED, port).into()))
    } else {
        // Like Java, prefer IPv4 for a name that has both.
        (host, port).to_socket_addrs().and_then(|addresses| {
            listen_on(
                addresses
                    .min_by_key(SocketAddr::is_ipv6)
                    .ok_or(io::ErrorKind::AddrNotAvailable)?,
            )
        })
    };
    bound.map_err(|cause| BindError {
        host: host.to_owned(),
        port,
        setting,
        cause,
    })
}

fn listen(address: SocketAddr, options: SocketOptions) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.set_tcp_nodelay(true)?;
    socket.set_keepalive(true)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    if let Some(size) = options.send_buffer {
        socket.set_send_buffer_size(size)?;
    }
    if let Some(size) = options.receive_buffer {
        socket.set_recv_buffer_size(size)?;
    }
    socket.bind(&address.into())?;
    socket.listen(options.backlog)?;
    Ok(socket.into())
}

//! A thread on which connections are secured before a shard gets them.
//!
//! A handshake's signature takes as long as a shard's whole round. Here it takes only the time
//! that the shards leave, or a tenth of a processor if they leave none.

use std::io;
use std::net::TcpStream;

use tokio::runtime::{Builder, Handle};

use super::Channel;
use crate::runtime;

pub struct Lobby(Handle);

/// A secured connection on its way to a shard.
pub struct Secured {
    pub socket: TcpStream,
    pub tls: Option<rustls::Connection>,
}

impl Lobby {
    /// The thread lives as long as the process.
    pub fn open() -> io::Result<Self> {
        let executor = Builder::new_current_thread().enable_all().build()?;
        let lobby = Self(executor.handle().clone());
        let serve = move || {
            if let Err(cause) = runtime::give_way_to_other_threads() {
                tracing::warn!("logins may delay requests, as they keep their priority: {cause}");
            }
            executor.block_on(std::future::pending::<()>());
        };
        std::thread::Builder::new()
            .name("lobby".into())
            .spawn(serve)?;
        Ok(lobby)
    }

    /// Runs a handshake for the calling shard. Dropping the future ends it.
    pub async fn secure<T: Send + 'static>(
        &self,
        handshake: impl Future<Output = io::Result<(Box<dyn Channel>, T)>> + Send + 'static,
    ) -> io::Result<(Secured, T)> {
        let work = async move {
            let (channel, outcome) = handshake.await?;
            let (socket, tls) = channel.into_parts();
            let socket = socket.into_std()?;
            Ok((Secured { socket, tls }, outcome))
        };
        let mut tasks = tokio::task::JoinSet::new();
        tasks.spawn_on(work, &self.0);
        let joined = runtime::remote(tasks.join_next()).await;
        joined.expect("there is a task")?
    }
}

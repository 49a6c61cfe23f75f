//! Binds the broker's sockets, and deals connections out to the shards in turn.

use std::io;
use std::net::TcpListener;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::executor::block_on;
use tokio::sync::Semaphore;

use super::{StartError, machine};
use crate::api::{self, Client};
use crate::config::{BrokerConfig, Listener};
use crate::model::ShardId;
use crate::net::{SocketOptions, bind};
use crate::shard::{Node, Shard};
use crate::{metrics, runtime, web};

/// The pause after a failed accept, which usually means that descriptors have run out.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(200);

/// The kernel frees a killed broker's rings, and with them its ports, some milliseconds after
/// the process has ended. A supervisor may start the next one sooner.
const PORT_PATIENCE: Duration = Duration::from_secs(1);

pub struct Sockets {
    /// In the order of the configured listeners.
    kafka: Vec<TcpListener>,
    http: Option<TcpListener>,
}

impl Sockets {
    /// Where a listener asks for any port, `config` gets the one that was chosen.
    pub fn bind(config: &mut BrokerConfig) -> Result<Self, StartError> {
        let options = SocketOptions {
            send_buffer: config.socket_send_buffer_bytes,
            receive_buffer: config.socket_receive_buffer_bytes,
            backlog: config.socket_listen_backlog_size,
            patience: PORT_PATIENCE,
        };
        let mut kafka = Vec::new();
        for listener in &mut config.listeners {
            let socket = kafka.push_mut(bind(&listener.host, listener.port, options, "listeners")?);
            listener.port = socket.local_addr()?.port();
            if listener.advertised_port == 0 {
                listener.advertised_port = listener.port;
            }
        }
        let mut http = None;
        if let Some(listener) = &config.http_listener {
            // No ring holds this one.
            let options = SocketOptions {
                patience: Duration::ZERO,
                ..options
            };
            match bind(
                &listener.host,
                listener.port,
                options,
                "corelog.http.listener",
            ) {
                Err(error) if !listener.chosen => tracing::warn!("HTTP is off: {error}"),
                socket => http = Some(socket?),
            }
        }
        Ok(Self { kafka, http })
    }

    pub fn serve(self, node: &Arc<Node>) -> io::Result<()> {
        if let Some(socket) = self.http {
            tracing::info!("serving HTTP on {}", socket.local_addr()?);
            let advertised = node
                .config
                .listeners
                .iter()
                .map(|listener| listener.advertised_host.clone());
            let names = advertised.chain(
                node.config
                    .http_listener
                    .iter()
                    .map(|listener| listener.host.clone()),
            );
            let node = node.clone();
            web::start(socket, names.collect(), move || {
                node.run_on_all(async |_| metrics::snapshot())
            })?;
        }
        let places = machine::connections_max(node.memory, node.shards().len())?;
        let places = Arc::new(Semaphore::new(places));
        for (socket, listener) in self.kafka.into_iter().zip(&node.config.listeners) {
            tracing::info!(
                "listening for {} on {}",
                listener.name,
                socket.local_addr()?
            );
            let (listener, places) = (Arc::new(listener.clone()), places.clone());
            block_on(node.run_on(ShardId(0), async move |shard| {
                runtime::Listener::new(socket)
                    .map(|socket| runtime::spawn(accept(shard, socket, listener, places)))
            }))?;
        }
        Ok(())
    }
}

/// Beyond its `places`, a client waits in the listen backlog until another leaves.
async fn accept(
    shard: Rc<Shard>,
    socket: runtime::Listener,
    listener: Arc<Listener>,
    places: Arc<Semaphore>,
) {
    for owner in shard.node().shards().cycle() {
        match socket.accept().await {
            Ok((stream, address)) => {
                if places.available_permits() == 0 {
                    tracing::warn!(
                        "{address} must wait: the limit on open files (ulimit -n) allows no more connections"
                    );
                }
                let place = runtime::remote(places.clone().acquire_owned()).await;
                let listener = listener.clone();
                drop(shard.call(owner, async move |shard| {
                    api::serve(shard, stream, Client::new(address, listener)).await;
                    drop(place);
                }));
                runtime::yield_if_needed().await;
            }
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                runtime::sleep_until(runtime::now() + ACCEPT_BACKOFF).await;
            }
        }
    }
}

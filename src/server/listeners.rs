//! Binds the broker's sockets, and deals connections out to the shards in turn.

use std::io;
use std::net::TcpListener;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::executor::block_on;

use super::places::Places;
use super::{StartError, machine};
use crate::config::{BrokerConfig, Listener};
use crate::metrics::Counter;
use crate::model::ShardId;
use crate::net::{SocketOptions, bind};
use crate::shard::{Node, Shard};
use crate::web::Http;
use crate::{api, runtime};

/// The pause after a failed accept, which usually means that descriptors have run out.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(200);

/// The kernel frees a killed broker's rings, and with them its ports, some milliseconds after
/// the process has ended. A supervisor may start the next one sooner.
const PORT_PATIENCE: Duration = Duration::from_secs(1);

pub struct Sockets {
    /// In the order of the configured listeners.
    kafka: Vec<TcpListener>,
    http: Option<TcpListener>,
    /// For the quorum to take.
    pub controller: Vec<TcpListener>,
}

impl Sockets {
    /// Where a listener asks for any port, `config` gets the one that was chosen.
    pub fn bind(config: &mut BrokerConfig) -> Result<Self, StartError> {
        let options = socket_options(config, PORT_PATIENCE);
        let mut kafka = Vec::new();
        for listener in &mut config.listeners {
            let socket = kafka.push_mut(bind(&listener.host, listener.port, options, "listeners")?);
            listener.port = socket.local_addr()?.port();
            if listener.advertised_port == 0 {
                listener.advertised_port = listener.port;
            }
        }
        let controller = (config.topology.listeners.iter())
            .map(|listener| bind(&listener.host, listener.port, options, "listeners"))
            .collect::<Result<_, _>>()?;
        let mut http = None;
        if let Some(listener) = &config.http_listener {
            // No ring holds this one.
            let options = socket_options(config, Duration::ZERO);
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
        Ok(Self {
            kafka,
            http,
            controller,
        })
    }

    pub fn start_http(&mut self) -> io::Result<Option<Http>> {
        let start = |socket: TcpListener| {
            tracing::info!("serving HTTP on {}", socket.local_addr()?);
            Http::start(socket)
        };
        self.http.take().map(start).transpose()
    }

    pub fn serve(self, node: &Arc<Node>) -> io::Result<()> {
        let descriptors = machine::connections_max(node.memory, node.shards().len())?;
        for (socket, listener) in self.kafka.iter().zip(&node.config.listeners) {
            let (name, address) = (&listener.name, socket.local_addr()?);
            let protocol = node.config.protocol_of(name).name();
            tracing::info!("listening for {name} on {address}, by {protocol}");
        }
        block_on(node.run_on(ShardId(0), async move |shard| {
            let config = &shard.node().config;
            let memory = shard.node().memory.connections() * shard.node().shards().len();
            let places = Rc::new(Places::new(descriptors, memory));
            for (socket, listener) in self.kafka.into_iter().zip(&config.listeners) {
                let (socket, listener) = (runtime::Listener::new(socket)?, listener.clone());
                runtime::spawn(accept(
                    shard.clone(),
                    socket,
                    listener.into(),
                    places.clone(),
                ));
            }
            Ok(())
        }))
    }
}

pub fn socket_options(config: &BrokerConfig, patience: Duration) -> SocketOptions {
    SocketOptions {
        send_buffer: config.socket_send_buffer_bytes,
        receive_buffer: config.socket_receive_buffer_bytes,
        backlog: config.socket_listen_backlog_size,
        patience,
    }
}

/// While one client waits for a place, those behind it wait in the listen backlog.
async fn accept(
    shard: Rc<Shard>,
    socket: runtime::Listener,
    listener: Arc<Listener>,
    places: Rc<Places>,
) {
    for owner in shard.node().shards().cycle() {
        match socket.accept().await {
            Ok((stream, address)) => {
                if let Some(place) = places.take(&shard, &listener, address.ip()).await {
                    let listener = listener.clone();
                    let served = shard.call(owner, async move |shard| {
                        Counter::ConnectionsOpened.add(1);
                        api::serve(shard, stream, address, listener).await;
                        Counter::ConnectionsClosed.add(1);
                    });
                    runtime::spawn(served.map(|()| drop(place)));
                }
                runtime::yield_if_needed().await;
            }
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                runtime::sleep_until(runtime::now() + ACCEPT_BACKOFF).await;
            }
        }
    }
}

//! The controller listener: it answers other nodes' calls, and Kafka's tools.
//!
//! A call is dropped when its connection closes, which is how a caller's deadline gets here.
//! With an authorizer, every call of a node needs `ClusterAction`.
//!
//! # Limits
//! At most [`CONNECTIONS_MAX`] connections are open, or the listener's own `max.connections`.
//! Until one has named this cluster, its frames may have [`STRANGER_FRAME_SIZE_MAX`] bytes, and
//! it may be idle for a minute, unless [other strangers](super::strangers) need its place.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::RequestHeader;
use kafka_protocol::protocol::Decodable;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use super::calls::{self, Call, ControllerCall, Envelope, Fault, decode, encode};
use super::clearance::Clearance;
use super::consensus::Consensus;
use super::member::Member;
use super::strangers::{Dismissal, Strangers};
use super::wire::{Connection, FRAME_SIZE_MAX};
use super::{network, tools};
use crate::model::{BrokerEpoch, NodeId};
use crate::security::acl::Operation;

const CONNECTIONS_MAX: usize = 1024;
const STRANGER_FRAME_SIZE_MAX: usize = 16 << 10;
const STRANGER_PATIENCE: Duration = Duration::from_secs(60);

/// The pause after a failed accept, which usually means that descriptors have run out.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(200);

/// One connection's peer.
struct Caller {
    member: Arc<Member>,
    consensus: Arc<Consensus>,
    clearance: Clearance,
    dismissal: Dismissal,
    is_of_cluster: bool,
    /// The broker whose heartbeats came this way.
    broker: Option<(NodeId, BrokerEpoch)>,
}

pub async fn accept_all(
    listener: TcpListener,
    name: String,
    member: Arc<Member>,
    consensus: Arc<Consensus>,
) {
    let limit = member.myself.config.max_connections_of(&name);
    let places = Arc::new(Semaphore::new(limit.unwrap_or(CONNECTIONS_MAX)));
    let mut strangers = Strangers::default();
    loop {
        let place = places.clone().acquire_owned().await;
        match listener.accept().await {
            Ok((stream, peer)) => {
                let (guard, member, consensus) = (
                    member.myself.guards.get(&name),
                    member.clone(),
                    consensus.clone(),
                );
                let mut dismissal = strangers.admit(peer.ip());
                tokio::spawn(async move {
                    let versions = |version, _| Some(tools::api_versions(version));
                    let accepted = Connection::accept(stream, peer, guard.as_deref(), &versions);
                    if let Ok((connection, principal)) = unless(&mut dismissal, accepted).await {
                        let caller = Caller {
                            clearance: Clearance::new(member.myself.clone(), &principal, peer.ip()),
                            member,
                            consensus,
                            dismissal,
                            is_of_cluster: false,
                            broker: None,
                        };
                        caller.serve(connection, peer).await;
                    }
                    drop(place);
                });
            }
            Err(error) => {
                tracing::warn!("cannot accept a connection for the controller: {error}");
                sleep(ACCEPT_BACKOFF).await;
            }
        }
    }
}

impl Caller {
    async fn serve(mut self, connection: Connection, peer: SocketAddr) {
        if let Err(error) = self.converse(connection).await
            && error.kind() == io::ErrorKind::InvalidData
        {
            tracing::warn!("closing the controller's connection from {peer}: {error}");
        }
        if let Some((broker, epoch)) = self.broker {
            self.consensus.miss_heartbeats(broker, epoch).await;
        }
    }

    async fn converse(&mut self, mut connection: Connection) -> io::Result<()> {
        loop {
            let frame = if self.is_of_cluster {
                connection.read_frame(FRAME_SIZE_MAX).await?
            } else {
                let reading = connection.read_frame(STRANGER_FRAME_SIZE_MAX);
                timeout(STRANGER_PATIENCE, unless(&mut self.dismissal, reading)).await??
            };
            let (correlation_id, body) = tokio::select! {
                biased;
                () = connection.closed() => return Ok(()),
                reply = self.answer_frame(frame) => reply?,
            };
            let header = correlation_id.to_be_bytes();
            let writing = connection.write_frame(&header, &body);
            match self.is_of_cluster {
                true => writing.await?,
                false => unless(&mut self.dismissal, writing).await?,
            }
        }
    }

    async fn answer_frame(&mut self, mut frame: Bytes) -> io::Result<(i32, Bytes)> {
        // Every version of the header starts like this one.
        let header = RequestHeader::decode(&mut frame, calls::HEADER_VERSION).map_err(malformed)?;
        let body = match (header.request_api_key, header.request_api_version) {
            (calls::API_KEY, calls::API_VERSION) => {
                let envelope = decode(&frame).map_err(malformed)?;
                encode(&self.answer(envelope).await)
            }
            _ if frame.len() > STRANGER_FRAME_SIZE_MAX => return Err(malformed("it is too large")),
            (key, version) => {
                let answered =
                    tools::answer(&self.member, &self.clearance, key, version, frame).await;
                answered.map_err(malformed)?
            }
        };
        Ok((header.correlation_id, body))
    }

    async fn answer(&mut self, (cluster, target, call): Envelope) -> Result<Bytes, Fault> {
        self.clearance.require(Operation::ClusterAction)?;
        let myself = &self.member.myself;
        self.is_of_cluster = cluster.is_some() && cluster.as_ref() == myself.cluster.get();
        if self.is_of_cluster {
            self.dismissal.close();
        }
        if let (Some(theirs), None) = (cluster, myself.cluster.get()) {
            myself.callers_cluster.get_or_init(|| theirs);
        }
        match call {
            Call::Hello => Ok(encode(&self.member.greeting())),
            _ if !self.is_of_cluster || target != Some(myself.voter) => Err(Fault::Stranger),
            Call::Raft(call) => {
                self.member.bind_folders().map_err(Fault::unanswered)?;
                network::answer(&self.consensus.raft, call).await
            }
            Call::Controller(call) => {
                if let ControllerCall::Heartbeat { broker, epoch } = call {
                    self.broker = Some((broker, epoch));
                }
                self.consensus.answer(call).await
            }
        }
    }
}

/// Does `work` for a stranger, unless that must leave. So must one that has named the cluster before.
async fn unless<T>(
    dismissal: &mut Dismissal,
    work: impl Future<Output = io::Result<T>>,
) -> io::Result<T> {
    tokio::select! {
        biased;
        done = work => done,
        _ = dismissal => Err(io::ErrorKind::ConnectionAborted.into()),
    }
}

fn malformed(cause: impl std::fmt::Display) -> io::Error {
    let message = format!("a request is malformed: {:?}", cause.to_string());
    io::Error::new(io::ErrorKind::InvalidData, message)
}

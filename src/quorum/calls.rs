//! What nodes ask of a controller, and the link over which they ask it.
//!
//! A call is a Kafka request with a key of corelog's own and a body in postcard. Its client id
//! is its purpose and the caller's node id. A link carries one call at a time.
//!
//! # Invariants
//! A link starts with a [`Call::Hello`]. Every other call names its cluster and its target, so
//! that a node which has taken over an address acts on nothing that was meant for another.

use std::fmt::Display;
use std::time::Duration;

use bytes::{Buf, Bytes};
use kafka_protocol::messages::RequestHeader;
use kafka_protocol::protocol::Encodable;
use openraft::raft::{AppendEntriesRequest, TransferLeaderRequest, VoteRequest};
use openraft::type_config::alias::{SnapshotMetaOf, VoteOf};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;
use uuid::Uuid;

use super::identity::Cluster;
use super::myself::Myself;
use super::raft::{Reign, Types, Voter};
use super::wire::{Connection, FRAME_SIZE_MAX};
use crate::config::Address;
use crate::metadata::Endpoint;
use crate::model::{BrokerEpoch, ErrorCode, NodeId, Refusal};

/// Far above Kafka's own.
pub const API_KEY: i16 = 10_000;
pub const API_VERSION: i16 = 0;
pub const HEADER_VERSION: i16 = 1;

/// For a connection and its greeting together.
const GREETING_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Serialize, Deserialize)]
pub enum Call {
    /// Is answered with a [`Greeting`].
    Hello,
    Raft(RaftCall),
    Controller(ControllerCall),
}

#[derive(Clone, Serialize, Deserialize)]
pub enum RaftCall {
    Append(AppendEntriesRequest<Types>),
    PreVote(VoteRequest<Types>),
    Vote(VoteRequest<Types>),
    Transfer(TransferLeaderRequest<Types>),
    Snapshot {
        vote: VoteOf<Types>,
        meta: SnapshotMetaOf<Types>,
        image: Bytes,
    },
}

/// What only the active controller answers.
#[derive(Clone, Serialize, Deserialize)]
pub enum ControllerCall {
    /// A request of the table in [`super::requests`].
    Decide {
        name: String,
        request: Bytes,
    },
    /// Whether the caller may use its node id.
    Claim(Claim),
    /// Makes the caller one of the controllers.
    Join {
        voter: Voter,
        address: Option<Address>,
        wants_vote: bool,
    },
    Heartbeat {
        broker: NodeId,
        epoch: BrokerEpoch,
    },
    /// The metadata from entry `start` on.
    Fetch {
        follower: Voter,
        start: u64,
    },
    Describe,
    AddVoter(Voter),
    RemoveVoter(Voter),
    Unregister(NodeId),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Claim {
    pub voter: Voter,
    pub incarnation: Uuid,
    /// Where it listens as a controller.
    pub address: Option<Address>,
    /// Where it listens as a broker.
    pub endpoints: Vec<Endpoint>,
    /// Whether it was registered, and has been replaced while it ran.
    pub was_displaced: bool,
}

/// What a controller says of itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Greeting {
    pub voter: Voter,
    pub incarnation: Uuid,
    pub address: Option<Address>,
    /// `None` while it is empty.
    pub cluster: Option<Cluster>,
    /// Set if it takes itself for the leader.
    pub reign: Option<Reign>,
    /// Whether it leads, and a majority has lately said so.
    pub is_active: bool,
}

/// Why a call has no reply.
#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
pub enum Fault {
    /// Nothing was done, so the call may be made again elsewhere.
    #[error("it is not the active controller")]
    NotController,
    /// Likewise.
    #[error("it is not the node that was called")]
    Stranger,
    /// The call may have taken effect, or may yet.
    #[error("{0}")]
    Unanswered(String),
    #[error(transparent)]
    Refused(#[from] Refusal),
}

/// A call's body: the caller's cluster, the target, and the call.
pub type Envelope = (Option<Cluster>, Option<Voter>, Call);

/// After a call that was dropped or left unanswered, it must be dropped too.
pub struct Link {
    channel: Channel,
    pub greeting: Greeting,
}

struct Channel {
    connection: Connection,
    caller: NodeId,
    cluster: Option<Cluster>,
    correlation_id: i32,
}

impl Link {
    pub async fn open(myself: &Myself, address: &Address, purpose: &str) -> Result<Self, Fault> {
        let opening = async {
            let mut channel = Channel {
                connection: Connection::dial(myself, address)
                    .await
                    .map_err(Fault::unanswered)?,
                caller: myself.voter.node,
                cluster: myself.cluster.get().cloned(),
                correlation_id: 0,
            };
            let greeting = channel.call(purpose, None, &Call::Hello).await?;
            Ok(Self { channel, greeting })
        };
        within(GREETING_PATIENCE, opening).await
    }

    /// Renews the greeting, which proves that the peer is still there.
    pub async fn greet(mut self, purpose: &str) -> Result<Self, Fault> {
        self.greeting = within(GREETING_PATIENCE, self.call(purpose, &Call::Hello)).await?;
        Ok(self)
    }

    pub async fn call<T: DeserializeOwned>(
        &mut self,
        purpose: &str,
        call: &Call,
    ) -> Result<T, Fault> {
        let target = Some(self.greeting.voter);
        self.channel.call(purpose, target, call).await
    }

    pub fn is_within_cluster(&self) -> bool {
        self.greeting.cluster == self.channel.cluster
    }

    pub async fn closed(&mut self) {
        self.channel.connection.closed().await;
    }
}

impl Channel {
    async fn call<T: DeserializeOwned>(
        &mut self,
        purpose: &str,
        target: Option<Voter>,
        call: &Call,
    ) -> Result<T, Fault> {
        self.correlation_id = self.correlation_id.wrapping_add(1);
        let mut header = Vec::new();
        RequestHeader::default()
            .with_request_api_key(API_KEY)
            .with_request_api_version(API_VERSION)
            .with_correlation_id(self.correlation_id)
            .with_client_id(Some(format!("{purpose}-{}", self.caller).into()))
            .encode(&mut header, HEADER_VERSION)
            .map_err(Fault::unanswered)?;
        let body = encode(&(&self.cluster, target, call));
        let exchange = async {
            self.connection.write_frame(&header, &body).await?;
            self.connection.read_frame(FRAME_SIZE_MAX).await
        };
        let mut frame = exchange.await.map_err(Fault::unanswered)?;
        if frame.try_get_i32() != Ok(self.correlation_id) {
            return Err(Fault::unanswered("it answered another call"));
        }
        decode(&decode::<Result<Bytes, Fault>>(&frame)??)
    }
}

impl Fault {
    pub fn unanswered(cause: impl Display) -> Self {
        Self::Unanswered(cause.to_string())
    }

    pub fn refused(code: ErrorCode, message: impl Into<String>) -> Self {
        Self::Refused(Refusal::new(code, message))
    }
}

pub async fn within<T>(
    patience: Duration,
    call: impl Future<Output = Result<T, Fault>>,
) -> Result<T, Fault> {
    let outcome = timeout(patience, call).await;
    outcome.map_err(|_| Fault::unanswered("it does not answer"))?
}

pub fn encode(value: &impl Serialize) -> Bytes {
    let encoded = postcard::to_stdvec(value);
    encoded.expect("every sequence has a length").into()
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Fault> {
    postcard::from_bytes(bytes).map_err(Fault::unanswered)
}

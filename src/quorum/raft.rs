//! The types that openraft is instantiated with.
//!
//! All of them are stored, so changing one needs a new version of the quorum's files.

use std::fmt;
use std::future::Future;
use std::sync::Arc;

use openraft::errors::{RPCError, ReplicationClosed, StreamingError};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::{SnapshotOf, VoteOf};
use openraft::{BasicNode, RaftNetworkFactory, RaftNetworkV2};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::metadata::{Image, Record};
use crate::model::NodeId;

openraft::declare_raft_types!(pub Types: D = Records, R = (), NodeId = Voter);

/// A node with one particular disk. Wiped, it is another voter, and holds no old promise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Voter {
    pub node: NodeId,
    pub folder: Uuid,
}

/// One entry of the log: records that take effect together.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Records(pub Arc<[Record]>);

impl fmt::Display for Voter {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.node, self.folder)
    }
}

impl fmt::Display for Records {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} records", self.0.len())
    }
}

/// The network of a quorum of one.
pub struct Alone;

/// There is none.
pub enum Peer {}

impl RaftNetworkFactory<Types> for Alone {
    type Network = Peer;

    async fn new_client(&mut self, target: Voter, _: &BasicNode) -> Peer {
        unreachable!("{target} was never made a member")
    }
}

impl RaftNetworkV2<Types> for Peer {
    type SnapshotData = Image;

    async fn append_entries(
        &mut self,
        _: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        match *self {}
    }

    async fn vote(
        &mut self,
        _: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        match *self {}
    }

    async fn full_snapshot(
        &mut self,
        _: VoteOf<Types>,
        _: SnapshotOf<Types, Image>,
        _: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        match *self {}
    }
}

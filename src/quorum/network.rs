//! Raft's calls between controllers, from both ends.
//!
//! # Invariants
//! Raft never hears that a follower has lost entries which it acknowledged. Such a follower counts
//! as unreachable, and refuses to start.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, StreamAppendError, StreamAppendResult,
    TransferLeaderRequest, TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::VoteOf;
use openraft::{Raft, RaftNetworkFactory, RaftNetworkV2};
use serde::de::DeserializeOwned;
use tokio::task::JoinHandle;

use super::calls::{Call, Fault, Link, RaftCall, encode, within};
use super::machine::{self, Machine, Snapshot};
use super::myself::Myself;
use super::raft::{Reign, Seat, Types, Voter};
use crate::config::Address;
use crate::metadata::Image;

const PURPOSE: &str = "raft";

/// A call that takes longer is made again on a new connection.
const CALL_PATIENCE: Duration = Duration::from_secs(3);
const SNAPSHOT_PATIENCE: Duration = Duration::from_secs(60);

pub struct Network {
    myself: Arc<Myself>,
    acknowledged: BTreeMap<Voter, Acknowledged>,
}

/// The latest reign in which a follower acknowledged entries, and the highest index.
type Acknowledged = Arc<Mutex<Option<(Reign, u64)>>>;

/// Raft keeps one for its entries and one for its heartbeats, so neither delays the other.
pub struct Peer {
    myself: Arc<Myself>,
    target: Voter,
    first_address: Option<Address>,
    acknowledged: Acknowledged,
    link: Option<Link>,
    /// It outlives a call that Raft gives up, since TLS and SASL may take longer than a heartbeat.
    opening: Option<JoinHandle<Result<Link, Fault>>>,
}

impl Network {
    pub fn new(myself: Arc<Myself>) -> Self {
        Self {
            myself,
            acknowledged: BTreeMap::new(),
        }
    }
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Peer;

    async fn new_client(&mut self, target: Voter, seat: &Seat) -> Peer {
        Peer {
            myself: self.myself.clone(),
            target,
            first_address: seat.address.clone(),
            acknowledged: self.acknowledged.entry(target).or_default().clone(),
            link: None,
            opening: None,
        }
    }
}

impl Peer {
    async fn call<T: DeserializeOwned>(&mut self, call: RaftCall) -> Result<T, Unreachable<Types>> {
        let patience = match call {
            RaftCall::Snapshot { .. } => SNAPSHOT_PATIENCE,
            _ => CALL_PATIENCE,
        };
        let calling = async {
            // Taken, so that a call which fails or is dropped leaves no half-used link.
            let mut link = match self.link.take() {
                Some(link) => link,
                None => self.open().await?,
            };
            let reply = link.call(PURPOSE, &Call::Raft(call)).await?;
            self.link = Some(link);
            Ok(reply)
        };
        let outcome = within(patience, calling).await;
        outcome.map_err(|fault| Unreachable::new(&fault))
    }

    async fn open(&mut self) -> Result<Link, Fault> {
        let address = self.myself.address_of(self.target);
        let address = address.or_else(|| self.first_address.clone());
        let (myself, address) = (self.myself.clone(), address.ok_or(Fault::Stranger)?);
        let open = || tokio::spawn(async move { Link::open(&myself, &address, PURPOSE).await });
        let opened = self.opening.get_or_insert_with(open).await;
        self.opening = None;
        let link = opened.map_err(Fault::unanswered)??;
        let is_target = link.greeting.voter == self.target;
        is_target.then_some(link).ok_or(Fault::Stranger)
    }
}

impl RaftNetworkV2<Types> for Peer {
    type SnapshotData = Image;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        let reign = request.vote.leader_id;
        let result: StreamAppendResult<Types> = self.call(RaftCall::Append(request)).await?;
        let mut acknowledged = self.acknowledged.lock().expect("a panic ends the process");
        match &result {
            Ok(Some(last)) => *acknowledged = (*acknowledged).max(Some((reign, last.index))),
            Err(StreamAppendError::Conflict(at)) if Some((reign, at.index)) <= *acknowledged => {
                return Err(Unreachable::from_string("its log has gone back").into());
            }
            _ => {}
        }
        Ok(result.map_err(Into::into))
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Ok(self.call(RaftCall::PreVote(request)).await?)
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Ok(self.call(RaftCall::Vote(request)).await?)
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        Ok(self.call(RaftCall::Transfer(request)).await?)
    }

    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Types>,
        Snapshot { meta, snapshot }: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let image = machine::pack(snapshot).await;
        tokio::select! {
            response = self.call(RaftCall::Snapshot { vote, meta, image }) => Ok(response?),
            closed = cancel => Err(closed.into()),
        }
    }
}

/// The other end of [`Peer`].
pub async fn answer(raft: &Raft<Types, Machine>, call: RaftCall) -> Result<Bytes, Fault> {
    let answered = match call {
        RaftCall::Append(request) => raft.append_entries(request).await.map(|result| {
            let without_hint: StreamAppendResult<Types> = result.map_err(Into::into);
            encode(&without_hint)
        }),
        RaftCall::PreVote(request) => raft.pre_vote(request).await.map(|it| encode(&it)),
        RaftCall::Vote(request) => raft.vote(request).await.map(|it| encode(&it)),
        RaftCall::Transfer(request) => {
            let handled = raft.handle_transfer_leader(request).await;
            handled.map(|it| encode(&it)).map_err(Into::into)
        }
        RaftCall::Snapshot { vote, meta, image } => {
            let snapshot = machine::unpack(image).await?;
            let installed = raft.install_full_snapshot(vote, Snapshot { meta, snapshot });
            installed.await.map(|it| encode(&it)).map_err(Into::into)
        }
    };
    answered.map_err(Fault::unanswered)
}

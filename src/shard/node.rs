//! What all shards share, and how any thread has one of them do something.

use std::rc::Rc;
use std::sync::Arc;

use super::throttles::Throttles;
use super::turned_away::TurnedAway;
use super::{Memory, Shard};
use crate::config::BrokerConfig;
use crate::model::ShardId;
use crate::net::Guards;
use crate::quorum::Quorum;
use crate::runtime::Mailbox;
use crate::security::quota::Meters;

pub struct Node {
    /// As at the start. A view has the dynamic settings too.
    pub config: Arc<BrokerConfig>,
    pub memory: Memory,
    pub guards: Arc<Guards>,
    pub quorum: Quorum,
    pub mailboxes: Vec<Arc<Mailbox>>,
    pub meters: Meters,
    pub throttles: Throttles,
    pub turned_away: TurnedAway,
}

impl Node {
    pub fn shards(&self) -> impl ExactSizeIterator<Item = ShardId> + Clone + use<> {
        (0..self.mailboxes.len()).map(ShardId)
    }

    /// Starts `work` on a shard. From another shard, use [`Shard::call`].
    pub fn run_on<T, Work, Task>(
        &self,
        shard: ShardId,
        work: Work,
    ) -> impl Future<Output = T> + Send + use<T, Work, Task>
    where
        T: Send + 'static,
        Work: FnOnce(Rc<Shard>) -> Task + Send + 'static,
        Task: Future<Output = T> + 'static,
    {
        self.mailboxes[shard.0].run(move || work(Shard::current()))
    }

    /// Starts `work` on every shard. The results are in the shards' order.
    pub fn run_on_all<T, Work, Task>(
        &self,
        work: Work,
    ) -> impl Future<Output = Vec<T>> + Send + use<T, Work, Task>
    where
        T: Send + 'static,
        Work: FnOnce(Rc<Shard>) -> Task + Clone + Send + 'static,
        Task: Future<Output = T> + 'static,
    {
        futures::future::join_all(self.shards().map(|shard| self.run_on(shard, work.clone())))
    }
}

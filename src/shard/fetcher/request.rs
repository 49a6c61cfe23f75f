//! What a follower asks of its leader, and when.
//!
//! A request is sent only once the partitions that it names are synced, so each fetch offset
//! is also the follower's report of what it has on its disk.

use std::rc::Rc;
use std::time::Duration;

use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{
    FetchPartition, FetchTopic, ForgottenTopic, ReplicaState,
};

use super::Fetcher;
use super::sources::Source;
use crate::model::LeaderEpoch;
use crate::runtime;
use crate::shard::append::Syncs;

/// How long a partition rests when the throttle's allowance is spent.
const THROTTLED_PAUSE: Duration = Duration::from_millis(100);

impl Fetcher {
    /// A request that names no partition and does not wait.
    pub(super) fn empty_request(&self) -> FetchRequest {
        let replica = ReplicaState::default()
            .with_replica_id(self.shard.node.config.node_id.0.into())
            .with_replica_epoch(self.shard.quorum().broker_epoch().0);
        FetchRequest::default().with_replica_state(replica)
    }

    /// All but the session of the next request.
    pub(super) async fn next_request(self: &Rc<Self>) -> FetchRequest {
        let mut listed = self.sources.borrow_mut().take_listed(runtime::now());
        let mut syncs = Syncs::default();
        listed.iter().for_each(|it| syncs.include(&it.partition));
        syncs.ended().await;
        listed.retain(|source| source.is_active());
        self.follow_starts(&listed);

        let (config, now) = (&self.shard.node.config, runtime::now());
        let sources = &mut *self.sources.borrow_mut();
        let allowance = self.shard.allowance_as_follower(now);
        let mut topics = Vec::<FetchTopic>::new();
        for source in &listed {
            let partition = &source.partition;
            let is_behind = partition.log().end_offset() < source.leaders_high_watermark.get();
            let allowance = allowance.filter(|_| partition.is_throttled());
            if allowance == Some(0) && is_behind {
                sources.pause(source, now + THROTTLED_PAUSE);
                continue;
            }
            let topic = partition.id().topic.0;
            if topics.last().is_none_or(|last| last.topic_id != topic) {
                topics.push(FetchTopic::default().with_topic_id(topic));
            }
            let max_bytes = (config.replica_fetch_max_bytes).min(allowance.unwrap_or(usize::MAX));
            let topic = topics.last_mut().expect("a topic was begun");
            topic.partitions.push(ask(source, max_bytes));
        }
        let forgotten = sources.take_forgotten();
        let forgotten = forgotten.chunk_by(|a, b| a.topic == b.topic).map(|run| {
            ForgottenTopic::default()
                .with_topic_id(run[0].topic.0)
                .with_partitions(run.iter().map(|id| id.index).collect())
        });
        let resumption = sources.next_resumption();
        let pause_ms = resumption.map_or(u64::MAX, |at| (at - now).as_millis() as u64 + 1);
        self.empty_request()
            .with_min_bytes(1)
            .with_max_bytes(self.response_size_max() as i32)
            .with_max_wait_ms(config.replica_fetch_wait_max_ms.min(pause_ms) as i32)
            .with_topics(topics)
            .with_forgotten_topics_data(forgotten.collect())
    }

    /// The shard's memory for following is shared among its leaders.
    fn response_size_max(&self) -> usize {
        let node = &self.shard.node;
        let share = node.memory.following() / self.shard.fetchers.borrow().len().max(1);
        share
            .min(node.config.replica_fetch_response_max_bytes)
            .max(1)
    }

    /// Deletes what the leader has deleted, and tells it so once that is durable.
    fn follow_starts(self: &Rc<Self>, synced: &[Rc<Source>]) {
        let mut raised = Vec::new();
        for source in synced {
            let (partition, start) = (&source.partition, source.leaders_start.get());
            if start > partition.start_offset() {
                partition.store().raise_start(partition.log(), start);
                raised.push((source.clone(), partition.start_offset()));
            }
        }
        if raised.is_empty() {
            return;
        }
        let fetcher = self.clone();
        runtime::spawn(async move {
            let stores = fetcher.shard.stores.iter();
            futures::future::join_all(stores.map(|store| store.checkpoint())).await;
            for (source, start) in raised {
                source.durable_start.update(|known| known.max(start));
                fetcher.sources.borrow_mut().list(&source);
            }
            fetcher.disturbed.raise();
        });
    }
}

fn ask(source: &Source, max_bytes: usize) -> FetchPartition {
    source.note_asked();
    let (partition, log) = (&source.partition, source.partition.log());
    FetchPartition::default()
        .with_partition(partition.id().index)
        .with_current_leader_epoch(partition.leader_epoch().0)
        .with_fetch_offset(log.end_offset().0)
        .with_last_fetched_epoch(LeaderEpoch::to_wire(log.latest_epoch()))
        .with_log_start_offset(source.durable_start.get().0)
        .with_partition_max_bytes(max_bytes.max(1) as i32)
}

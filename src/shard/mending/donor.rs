//! Another replica, as the source of batches that this one has lost.
//!
//! It need not lead or be in sync: one epoch has one leader, so a batch with the offsets and the
//! epoch that this log remembers is the batch that it had.

use std::io;
use std::ops::Range;

use bytes::Bytes;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic, ReplicaState};

use super::Setback;
use crate::model::{ErrorCode, NodeId, Offset};
use crate::net::Link;
use crate::partition::Partition;
use crate::record::Batch;
use crate::replication::MENDING_TAG;
use crate::shard::Shard;
use crate::shard::fetcher::{FETCH_VERSION, in_time};
use crate::storage::Hole;

const FETCH_SIZE: i32 = 1 << 20;

pub struct Donor<'a> {
    shard: &'a Shard,
    partition: &'a Partition,
    peer: NodeId,
    link: Option<Link>,
}

impl<'a> Donor<'a> {
    pub fn new(shard: &'a Shard, partition: &'a Partition, peer: NodeId) -> Self {
        Self {
            shard,
            partition,
            peer,
            link: None,
        }
    }

    /// Writes nothing unless the donor's batches fill the hole exactly. So they are read twice.
    pub async fn fill(&mut self, hole: &Hole) -> Result<(), Setback> {
        self.copy(hole, false).await?;
        self.copy(hole, true).await
    }

    /// Has the donor read all that it holds of this log's offsets. Those before a hole count too,
    /// since a cut empties a log that was once compacted, or whose rest it cannot read.
    pub async fn prove_sound(&mut self) -> Result<(), Setback> {
        let mut unread = self.partition.start_offset()..self.partition.log().end_offset();
        while !self.take(&mut unread).await?.is_empty() {}
        Ok(())
    }

    async fn copy(&mut self, hole: &Hole, writes: bool) -> Result<(), Setback> {
        let log = self.partition.log();
        let is_own = |Batch { header, .. }: &Batch| {
            header.base_offset() >= hole.span.offsets.start
                && header.next_offset() <= hole.span.offsets.end
                && log.epoch_at(header.last_offset()) == Some(header.leader_epoch())
        };
        let (mut unread, mut position) = (hole.span.offsets.clone(), hole.span.bytes.start);
        while position < hole.span.bytes.end {
            let batches = self.take(&mut unread).await?;
            let bytes = Vec::from_iter(batches.iter().map(Batch::to_bytes)).concat();
            let end = position + bytes.len() as u64;
            if bytes.is_empty() || end > hole.span.bytes.end || !batches.iter().all(is_own) {
                return Err(Setback::Differs(self.peer));
            }
            if writes {
                log.fill(hole, position, &bytes).await?;
            }
            position = end;
        }
        // One that is less compacted may have more.
        match self.take(&mut unread).await?.is_empty() {
            true => Ok(()),
            false => Err(Setback::Differs(self.peer)),
        }
    }

    /// The first batches that begin within `unread`, which then starts after them.
    async fn take(&mut self, unread: &mut Range<Offset>) -> Result<Vec<Batch>, Setback> {
        let mut batches = Vec::new();
        while batches.is_empty() && !unread.is_empty() {
            let (deadline, peer) = (self.shard.fetch_deadline(), self.peer);
            let fetched = in_time(deadline, self.fetch(unread.start)).await;
            let (start, fetched) = fetched.map_err(|cause| Setback::Donor(peer, cause))?;
            unread.start = match fetched.last() {
                Some(last) if last.header.next_offset() > unread.start => last.header.next_offset(),
                None if start > unread.start => start,
                _ => unread.end,
            };
            batches = fetched;
            batches.retain(|batch| batch.header.base_offset() < unread.end);
        }
        Ok(batches)
    }

    /// Where the donor's log starts, and its batches from `offset`.
    async fn fetch(&mut self, offset: Offset) -> io::Result<(Offset, Vec<Batch>)> {
        let request = self.request(offset);
        let link = match &mut self.link {
            Some(link) => link,
            none => none.insert(self.shard.connect(self.peer, "mender").await?),
        };
        let response = link.call(FETCH_VERSION, &request).await?;
        let mut answers = response.responses.into_iter().flat_map(|it| it.partitions);
        let answer = answers.next();
        let answer = answer.ok_or_else(|| io::Error::other("it did not answer for them"))?;
        if let Some(code) = ErrorCode::try_from_code(answer.error_code) {
            return Err(io::Error::other(code));
        }
        let batches: Result<_, _> = Batch::split(answer.records.unwrap_or_default()).collect();
        let batches = batches.map_err(io::Error::other)?;
        Ok((Offset(answer.log_start_offset), batches))
    }

    fn request(&self, offset: Offset) -> FetchRequest {
        let id = self.partition.id();
        let partition = FetchPartition::default()
            .with_partition(id.index)
            .with_fetch_offset(offset.0)
            .with_partition_max_bytes(FETCH_SIZE);
        let topic = FetchTopic::default()
            .with_topic_id(id.topic.0)
            .with_partitions(vec![partition]);
        let replica = ReplicaState::default()
            .with_replica_id(self.shard.node.config.node_id.0.into())
            .with_replica_epoch(self.shard.quorum().broker_epoch().0);
        FetchRequest::default()
            .with_replica_state(replica)
            .with_max_bytes(FETCH_SIZE)
            .with_topics(vec![topic])
            .with_unknown_tagged_field(MENDING_TAG, Bytes::new())
    }
}

//! What a partition's leader does for producers, coordinators and readers.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::Topic;
use super::ledger;
use super::node::Node;
use super::steps::Step;
use super::surroundings::Late;
use crate::compaction::Aborts;
use crate::model::{ErrorCode, Offset, ProducerIdentity, TRANSACTIONS_TOPIC};
use crate::partition::Partition;
use crate::producer::TransactionVersion;
use crate::record::{Batch, Marker};
use crate::storage::{Bound, ReadError};

const READ_SIZE: usize = 4096;

/// Whose transaction a write claims to be part of.
#[derive(Clone, Copy)]
pub struct Claim {
    pub id: &'static str,
    pub producer: ProducerIdentity,
    pub version: TransactionVersion,
}

impl Node {
    /// Calls the broker that this one takes for a partition's leader.
    pub async fn call_leader<T: 'static>(
        &self,
        topic: &str,
        late: Late,
        serve: impl AsyncFnOnce(Rc<Self>) -> Result<T, ErrorCode> + 'static,
    ) -> Result<T, ErrorCode> {
        let leader = super::partition(&self.image(), topic).and_then(|it| it.leader);
        let route = (self.id, leader.ok_or(ErrorCode::NotLeaderOrFollower)?);
        self.surroundings.call(route, late, serve).await
    }

    /// With `acks=all`.
    pub async fn produce(
        &self,
        topic: Topic,
        batch: &Batch,
        claim: Option<Claim>,
    ) -> Result<(), ErrorCode> {
        if let Some((claim, stamp)) = claim.zip(batch.header.producer()) {
            self.verify(topic, claim, stamp.first_sequence).await?;
        }
        let offset = self.accept(topic, batch)?;
        self.reach(Step::Appending).await;
        self.acknowledge(topic, offset, batch).await
    }

    pub fn accept(&self, topic: Topic, batch: &Batch) -> Result<Offset, ErrorCode> {
        let replica = self.replica(topic)?;
        replica.check_in_sync()?;
        self.append(&replica, batch)
    }

    pub async fn acknowledge(
        &self,
        topic: Topic,
        offset: Offset,
        batch: &Batch,
    ) -> Result<(), ErrorCode> {
        let replica = self.replica(topic)?;
        replica.committed().await?;
        self.reach(Step::Acknowledging).await;
        let mut checker = self.surroundings.checker.borrow_mut();
        checker.note_acknowledgement(&replica, offset, batch);
        Ok(())
    }

    pub fn append(&self, replica: &Partition, batch: &Batch) -> Result<Offset, ErrorCode> {
        let end = replica.log().end_offset();
        let appended = replica.enqueue_at(batch, self.surroundings.wall_clock());
        let offset = appended.map_err(|refusal| refusal.code)?.base_offset;
        if offset == end {
            let mut checker = self.surroundings.checker.borrow_mut();
            checker.note_append(replica, offset, batch.clone());
        }
        Ok(offset)
    }

    pub fn append_marker(
        &self,
        replica: &Partition,
        marker: &Marker,
        version: TransactionVersion,
    ) -> Result<(), ErrorCode> {
        let (end, now) = (replica.log().end_offset(), self.surroundings.wall_clock());
        replica.enqueue_marker(marker, version, now)?;
        let mut checker = self.surroundings.checker.borrow_mut();
        checker.note_append(replica, end, marker.to_batch(now));
        Ok(())
    }

    /// Readies a partition for a batch that may begin a transaction in it.
    pub async fn verify(&self, topic: Topic, claim: Claim, sequence: i32) -> Result<(), ErrorCode> {
        let (replica, now) = (self.replica(topic)?, self.surroundings.wall_clock());
        replica.check_in_sync()?;
        let (log, ProducerIdentity { id, epoch }) = (replica.log(), claim.producer);
        let guard = log.begin_verification(id, epoch, sequence, claim.version, now);
        let Some(guard) = guard.map_err(|error| error.code())? else {
            return Ok(());
        };
        let ask = async move |coordinator: Rc<Self>| match claim.version {
            TransactionVersion::Classic => coordinator.look_for_partition(claim, topic).await,
            TransactionVersion::V2 => coordinator.add_partition(claim, topic).await,
        };
        (self.call_leader(TRANSACTIONS_TOPIC, Late::Served, ask)).await?;
        self.reach(Step::Verifying).await;
        let is_confirmed = log.confirm_verification(guard);
        is_confirmed
            .then_some(())
            .ok_or(ErrorCode::ConcurrentTransactions)
    }

    /// Reads a replica whole, as a `read_committed` consumer would, and has that judged.
    pub async fn audit(&self, topic: &str) -> Result<(), ReadError> {
        // A reader that is slower than `delete.retention.ms` may miss a tombstone.
        let _unchanged = self.cleaner.lock().await;
        let replica = self.replica(topic).or(Err(ReadError::Closed))?;
        let (log, mut served) = (replica.log(), BTreeMap::new());
        let (mut offset, end) = (log.start_offset(), log.last_stable_offset());
        while offset < end {
            let records = log.read(offset, READ_SIZE, true, Bound::Stable).await?;
            if records.size == 0 {
                break;
            }
            let (bytes, aborts) = (records.to_bytes(), Aborts::new(records.aborted));
            for batch in Batch::split(bytes).map(Result::unwrap) {
                offset = batch.header.next_offset();
                if !batch.header.is_control() && aborts.of(&batch.header).is_none() {
                    served.extend(ledger::entries(&batch));
                }
            }
        }
        let mut checker = self.surroundings.checker.borrow_mut();
        checker.check_served(&replica, end, &served);
        Ok(())
    }
}

//! Appends one request's batches on the shard that owns their partitions, and waits until they
//! may be acknowledged.
//!
//! Requests are admitted in the order in which they arrive, also while memory is short. However
//! many partitions a request has, it waits with one wake-up for the disk and one for the replicas.

use std::rc::Rc;
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::producers::refuse_new_producer;
use super::{Shard, TopicRef};
use crate::metrics::{Counter, Moment};
use crate::model::{ErrorCode, LeaderEpoch, Offset, PartitionId, Refusal, Timestamp};
use crate::partition::{Partition, Role};
use crate::producer::Producers;
use crate::record::Batch;
use crate::runtime;
use crate::storage::{self, Appended, CommitTimes, Committed, WARMING_RUN, Wait, WaitState};

/// Who must have a batch before it is acknowledged.
#[derive(Clone, Copy, PartialEq)]
pub enum Acks {
    Nobody,
    Leader,
    InSync,
}

#[derive(Clone, Copy)]
pub struct Terms {
    pub acks: Acks,
    /// How long to wait for the other replicas.
    pub timeout: Duration,
    pub now: Timestamp,
    /// Whether the connection has brought many producers.
    pub is_prolific: bool,
}

pub struct AppendOutcome {
    pub result: Result<Appended, Refusal>,
    /// The log's start, if this broker leads it.
    pub start_offset: Option<Offset>,
}

#[derive(Clone, Copy)]
pub struct AppendTimes {
    pub appended: Moment,
    pub commit: Option<CommitTimes>,
    /// When the wait for other replicas ended, if there was one.
    pub replicated: Option<Moment>,
}

/// The commits that hold all appends so far to some partitions: one for each store.
#[derive(Default)]
pub(super) struct Syncs(SmallVec<[Committed; 1]>);

impl Syncs {
    #[inline]
    pub fn include(&mut self, partition: &Partition) {
        let (store, log) = (partition.store(), partition.log());
        if !self.0.iter_mut().any(|commit| commit.include(store, log)) {
            self.0.push(store.committed(log));
        }
    }

    pub async fn ended(self) -> Option<CommitTimes> {
        let mut times = None;
        for commit in self.0 {
            times = Some(commit.await);
        }
        times
    }
}

/// Batches that are in their logs, and not yet known to be durable.
pub struct Appends {
    outcomes: Vec<AppendOutcome>,
    syncs: Syncs,
    appended: Moment,
    /// Whether the node has lately turned a batch away.
    is_wary: bool,
    /// Whether there is room for new producers, and how many the batches have brought.
    admits_producers: bool,
    new_producers: usize,
    replication: Option<Box<Replication>>,
}

/// The appends to partitions that have other replicas.
struct Replication {
    shard: Rc<Shard>,
    /// For the high watermarks, unless the leader's word is enough.
    wait: Option<Wait>,
    deadline: Instant,
    appends: Vec<Replicated>,
}

struct Replicated {
    /// Its place among the outcomes.
    number: usize,
    partition: Rc<Partition>,
    epoch: LeaderEpoch,
}

impl Shard {
    pub async fn append(
        self: &Rc<Self>,
        batches: Vec<(PartitionId, Batch)>,
        terms: Terms,
    ) -> Appends {
        self.wait_for_room().await;
        let mut appends = Appends {
            outcomes: Vec::with_capacity(batches.len()),
            syncs: Syncs::default(),
            appended: Moment::now(),
            is_wary: self.node.turned_away.is_any(terms.now),
            admits_producers: self.has_room_for_producers(terms.is_prolific),
            new_producers: 0,
            replication: None,
        };
        let partitions = self.partitions.borrow();
        for run in batches.chunks(WARMING_RUN) {
            let found: SmallVec<[_; WARMING_RUN]> = run
                .iter()
                .map(|(id, batch)| (partitions.get(id), batch))
                .collect();
            if run.len() > 1 {
                storage::warm(found.iter().filter_map(|(partition, batch)| {
                    Some((&**(*partition)?.log(), &batch.header))
                }));
                run.iter().for_each(|(_, batch)| storage::warm_body(batch));
            }
            for (partition, batch) in found {
                match partition {
                    Some(partition) => appends.add(self, partition, batch, terms),
                    None => appends.outcomes.push(AppendOutcome::gone()),
                }
            }
        }
        self.note_new_producers(appends.new_producers);
        appends
    }

    /// A broker that is out of touch with the controller may have been deposed without knowing
    /// it. Only the replicas can then confirm an append.
    fn needs_replicas(&self, acks: Acks) -> bool {
        match acks {
            Acks::Nobody => false,
            Acks::Leader => !self.quorum().is_in_session(runtime::now()),
            Acks::InSync => true,
        }
    }

    #[cold]
    fn note_turned_away(&self, partition: &Partition, batch: &Batch, now: Timestamp) {
        if let Some(stamp) = batch.header.producer() {
            let PartitionId { topic, index } = partition.id();
            (self.node.turned_away).note(&stamp, TopicRef::Id(topic), index, now);
        }
    }

    /// The earlier batch is known by its topic's name if the topic did not exist yet.
    #[cold]
    fn is_overtaking(&self, partition: &Partition, batch: &Batch, now: Timestamp) -> bool {
        let PartitionId { topic, index } = partition.id();
        let topics = [TopicRef::Id(topic), TopicRef::Name(partition.log().topic())];
        batch.header.producer().is_some_and(|stamp| {
            let overtakes =
                |topic| (self.node.turned_away).is_overtaking(&stamp, topic, index, now);
            topics.into_iter().any(overtakes)
        })
    }

    /// Producers and followers take turns here. Room comes from writing, never from replicating.
    pub(super) async fn wait_for_room(&self) {
        if !(self.stores.iter().all(|store| store.has_room()) && self.admission.try_lock().is_ok())
        {
            let _turn = self.admission.lock().await;
            for store in &self.stores {
                store.wait_for_room().await;
            }
        }
    }
}

fn is_from_stranger(partition: &Partition, batch: &Batch) -> bool {
    let is_unknown = |id| {
        partition
            .log()
            .producers(|producers| producers.row(id).is_none())
    };
    batch
        .header
        .producer()
        .is_some_and(|stamp| is_unknown(stamp.id))
}

fn refuse_overtaking() -> Refusal {
    let message = "an earlier batch of this producer has yet to be sent again";
    Refusal::new(ErrorCode::NotLeaderOrFollower, message)
}

impl AppendOutcome {
    fn gone() -> Self {
        let message = "the partition is no longer on this broker";
        Self {
            result: Err(Refusal::new(ErrorCode::UnknownTopicOrPartition, message)),
            start_offset: None,
        }
    }
}

impl Appends {
    fn add(&mut self, shard: &Rc<Shard>, partition: &Rc<Partition>, batch: &Batch, terms: Terms) {
        let overtakes = || shard.is_overtaking(partition, batch, terms.now);
        let result = match partition.check_in_sync() {
            Err(code @ ErrorCode::NotEnoughReplicas) if shard.needs_replicas(terms.acks) => {
                Err(explained(code))
            }
            _ if self.is_wary && is_from_stranger(partition, batch) && overtakes() => {
                Err(refuse_overtaking())
            }
            _ if !self.admits_producers
                && partition.is_leader()
                && is_from_stranger(partition, batch) =>
            {
                Err(refuse_new_producer())
            }
            _ => {
                let known = partition.log().producers(Producers::len);
                let result = partition.enqueue_at(batch, terms.now);
                self.new_producers += partition.log().producers(Producers::len) - known;
                result.map_err(|refusal| match refusal.code {
                    ErrorCode::OutOfOrderSequenceNumber if overtakes() => refuse_overtaking(),
                    _ => refusal,
                })
            }
        };
        if result
            .as_ref()
            .is_err_and(|refusal| refusal.code.is_retriable())
        {
            shard.note_turned_away(partition, batch, terms.now);
        }
        if result.is_ok() {
            Counter::ProducedBytes.add(batch.header.size());
            Counter::ProducedRecords.add(batch.header.record_count() as usize);
            self.syncs.include(partition);
            if partition.role() == Role::Leader && terms.acks != Acks::Nobody {
                let (number, count) = (self.outcomes.len(), self.outcomes.capacity());
                let begin = || Box::new(Replication::new(shard, terms, count - number));
                (self.replication.get_or_insert_with(begin)).add(number, partition);
            }
        }
        self.outcomes.push(AppendOutcome {
            result,
            start_offset: partition.is_leader().then(|| partition.start_offset()),
        });
    }

    /// The outcome of each batch, in order, once all that succeeded may be acknowledged.
    pub async fn durable(mut self) -> (Vec<AppendOutcome>, AppendTimes) {
        let mut times = AppendTimes {
            appended: self.appended,
            commit: self.syncs.ended().await,
            replicated: None,
        };
        if let Some(replication) = self.replication {
            if let Some(wait) = &replication.wait {
                runtime::until(replication.deadline, wait.ended()).await;
                times.replicated = Some(Moment::now());
            }
            replication.refuse_unconfirmed(&mut self.outcomes);
        }
        (self.outcomes, times)
    }
}

impl Replication {
    fn new(shard: &Rc<Shard>, terms: Terms, capacity: usize) -> Self {
        Self {
            shard: shard.clone(),
            wait: shard.needs_replicas(terms.acks).then(Wait::default),
            deadline: runtime::now() + terms.timeout,
            appends: Vec::with_capacity(capacity),
        }
    }

    fn add(&mut self, number: usize, partition: &Rc<Partition>) {
        self.appends.push(Replicated {
            number,
            partition: partition.clone(),
            epoch: partition.leader_epoch(),
        });
        if let Some(wait) = &self.wait {
            wait.add(partition.log());
        }
    }

    fn refuse_unconfirmed(&self, outcomes: &mut [AppendOutcome]) {
        let is_trusted = self.wait.is_none() && !self.shard.needs_replicas(Acks::Leader);
        for (ticket, append) in self.appends.iter().enumerate() {
            let partition = &append.partition;
            let still_leads = || partition.is_leader() && partition.leader_epoch() == append.epoch;
            let code = match self.wait.as_ref().map(|wait| wait.state(ticket)) {
                Some(WaitState::Reached) => continue,
                Some(WaitState::Waiting) => ErrorCode::RequestTimedOut,
                Some(WaitState::Abandoned) => partition.why_abandoned(),
                None if is_trusted && still_leads() => continue,
                None => ErrorCode::NotLeaderOrFollower,
            };
            outcomes[append.number].result = Err(explained(code));
        }
    }
}

#[cold]
fn explained(code: ErrorCode) -> Refusal {
    let message = match code {
        ErrorCode::NotEnoughReplicas => "fewer replicas are in sync than min.insync.replicas",
        ErrorCode::NotEnoughReplicasAfterAppend => {
            "the in-sync replicas became fewer than min.insync.replicas before all had the batch"
        }
        ErrorCode::RequestTimedOut => "not every in-sync replica had the batch in time",
        _ => "this broker may have ceased to lead before the batch was committed",
    };
    Refusal::new(code, message)
}

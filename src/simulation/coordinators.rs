//! Drives the real state machines of groups and transactions by the rules of
//! [`crate::coordinator`]: a machine lasts one leader epoch, and its replies wait for its log.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use kafka_protocol::messages::OffsetCommitRequest;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopics,
};

use super::node::Node;
use super::serving::Claim;
use super::steps::Step;
use super::surroundings::CONFIG;
use super::{EVENTS, TICK, Topic};
use crate::coordinator::replay_batch;
use crate::group::Groups;
use crate::model::{ErrorCode, LeaderEpoch, OFFSETS_TOPIC, PartitionId, ProducerIdentity};
use crate::partition::Partition;
use crate::producer::TransactionVersion;
use crate::record::{Batch, Marker, NO_SEQUENCE};
use crate::state_machine::{Log, StateMachine, Turn, wire};
use crate::transaction::{Ending, Obstacle, Transactions};

pub const TRANSACTION_TIMEOUT_MS: i32 = 2000;

/// Of OffsetCommit and OffsetFetch.
const VERSION: i16 = 9;
const READ_SIZE: usize = 64 << 10;

#[derive(Default)]
pub struct Coordinators {
    groups: Seat<Groups>,
    transactions: Seat<Transactions>,
}

type Seat<M> = RefCell<Option<Rc<Loaded<M>>>>;

struct Loaded<M> {
    replica: Rc<Partition>,
    epoch: LeaderEpoch,
    machine: RefCell<M>,
    /// Whether memory is ahead of the log.
    has_failed: Cell<bool>,
}

fn occupant<M>(seat: &Seat<M>) -> Result<Rc<Loaded<M>>, ErrorCode> {
    seat.borrow().clone().ok_or(ErrorCode::NotCoordinator)
}

impl<M: StateMachine> Loaded<M> {
    async fn load(node: &Node) -> Result<Rc<Self>, ErrorCode> {
        let replica = node.replica(M::TOPIC)?;
        let loaded = Self {
            epoch: replica.leader_epoch(),
            replica,
            machine: RefCell::default(),
            has_failed: Cell::new(false),
        };
        loaded.committed().await?;
        node.reach(Step::LoadingCoordinator).await;
        let mut next = loaded.replica.start_offset();
        while next < loaded.replica.high_watermark() {
            let bytes = loaded.replica.read(next, READ_SIZE).await?;
            loaded.check()?;
            assert!(!bytes.is_empty(), "a log's last batch is gone");
            for batch in Batch::split(bytes).map(Result::unwrap) {
                replay_batch(&mut *loaded.machine.borrow_mut(), &batch).unwrap();
                next = batch.header.next_offset();
            }
        }
        loaded.turn(node, M::resume)?;
        Ok(Rc::new(loaded))
    }

    fn check(&self) -> Result<(), ErrorCode> {
        let lasts = self.replica.is_leader() && self.replica.leader_epoch() == self.epoch;
        (lasts && !self.has_failed.get())
            .then_some(())
            .ok_or(ErrorCode::NotCoordinator)
    }

    async fn committed(&self) -> Result<(), ErrorCode> {
        self.check()?;
        self.replica.committed().await?;
        self.check()
    }

    fn turn<T>(
        &self,
        node: &Node,
        decide: impl FnOnce(&mut M, &mut Turn) -> T,
    ) -> Result<T, ErrorCode> {
        self.check()?;
        let mut log = Log::default();
        let mut turn = Turn {
            now: node.surroundings.now(),
            wall_clock: node.surroundings.wall_clock(),
            image: &node.image(),
            config: &CONFIG,
            random: &mut node.surroundings.fork(),
            log: &mut log,
            room: usize::MAX,
            reserve: 0,
        };
        let reply = decide(&mut self.machine.borrow_mut(), &mut turn);
        let append = |batch| node.append(&self.replica, &batch).map(drop);
        self.has_failed
            .set(log.take_batches().try_for_each(append).is_err());
        self.check().map(|()| reply)
    }

    /// A request's turn. It is the `step` only if it writes.
    async fn serve<T>(
        &self,
        node: &Node,
        step: Option<Step>,
        decide: impl FnOnce(&mut M, &mut Turn) -> T,
    ) -> Result<T, ErrorCode> {
        self.replica.check_in_sync()?;
        let end = self.replica.log().end_offset();
        let reply = self.turn(node, decide)?;
        if let Some(step) = step.filter(|_| self.replica.log().end_offset() > end) {
            node.reach(step).await;
        }
        self.committed().await.map(|()| reply)
    }
}

impl Node {
    pub fn start_coordinators(self: &Rc<Self>) {
        self.spawn(async |node| node.host(&node.coordinators.groups, |_| ()).await);
        self.spawn(async |node| {
            let run_errands = |loaded: &Rc<Loaded<Transactions>>| {
                for ending in loaded.machine.borrow_mut().take_endings() {
                    let loaded = loaded.clone();
                    node.spawn(async move |node| _ = node.see_through(&loaded, ending).await);
                }
            };
            node.host(&node.coordinators.transactions, run_errands)
                .await;
        });
    }

    async fn host<M: StateMachine>(&self, seat: &Seat<M>, run_errands: impl Fn(&Rc<Loaded<M>>)) {
        loop {
            self.surroundings.sleep(TICK).await;
            match occupant(seat).ok().filter(|it| it.check().is_ok()) {
                None => drop(seat.replace(Loaded::load(self).await.ok())),
                Some(loaded) => {
                    let deadline = loaded.machine.borrow().deadline();
                    if deadline.is_some_and(|due| due <= self.surroundings.now()) {
                        loaded.turn(self, M::wake).ok();
                        self.reach(Step::TimingOut).await;
                    }
                    run_errands(&loaded);
                }
            }
        }
    }

    async fn ask_transactions<T>(
        &self,
        step: Option<Step>,
        decide: impl FnOnce(&mut Transactions, &mut Turn) -> Result<T, Obstacle>,
    ) -> Result<T, ErrorCode> {
        let loaded = occupant(&self.coordinators.transactions)?;
        match loaded.serve(self, step, decide).await? {
            Ok(reply) => Ok(reply),
            Err(Obstacle::Refused(code)) => Err(code),
            Err(Obstacle::Ending(_)) => Err(ErrorCode::ConcurrentTransactions),
            Err(Obstacle::NoProducerId) => {
                let id = self.surroundings.new_producer_id(self.id).await?;
                loaded.turn(self, |transactions, _| transactions.supply(id))?;
                Err(ErrorCode::ConcurrentTransactions)
            }
        }
    }

    pub async fn initialize(&self, id: &str) -> Result<ProducerIdentity, ErrorCode> {
        let step = Some(Step::InitializingProducer);
        let asked = self.ask_transactions(step, |transactions, turn| {
            transactions.initialize(id, TRANSACTION_TIMEOUT_MS, None, turn)
        });
        asked.await
    }

    pub async fn add_partition(&self, claim: Claim, topic: Topic) -> Result<(), ErrorCode> {
        let asked = self.ask_transactions(Some(Step::AddingPartition), |transactions, turn| {
            let partitions = [partition_of(topic, turn)];
            transactions.add(claim.id, claim.producer, &partitions, claim.version, turn)
        });
        asked.await
    }

    pub async fn look_for_partition(&self, claim: Claim, topic: Topic) -> Result<(), ErrorCode> {
        let asked = self.ask_transactions(None, |transactions, turn| {
            transactions.verify(claim.id, claim.producer, &[partition_of(topic, turn)])
        });
        (asked.await?[0].then_some(())).ok_or(ErrorCode::TransactionAbortable)
    }

    pub async fn end(&self, claim: Claim, commit: bool) -> Result<ProducerIdentity, ErrorCode> {
        let asked = self.ask_transactions(Some(Step::DecidingTransaction), |transactions, turn| {
            transactions.end(claim.id, claim.producer, commit, claim.version, turn)
        });
        asked.await
    }

    /// Gives up only when the machine goes, whose successor finds the decision in the log.
    async fn see_through(
        &self,
        loaded: &Loaded<Transactions>,
        ending: Ending,
    ) -> Result<(), ErrorCode> {
        while loaded.committed().await.is_err() {
            loaded.check()?;
            self.surroundings.sleep(TICK).await;
        }
        let marker = Marker {
            producer: ending.producer.id,
            epoch: ending.producer.epoch,
            commit: ending.commit,
            coordinator_epoch: loaded.epoch.0,
        };
        let deliver = |&partition| self.deliver(loaded, partition, marker, ending.version);
        futures::future::try_join_all(ending.partitions.iter().map(deliver)).await?;
        self.reach(Step::FinishingTransaction).await;
        loaded.turn(self, |transactions, turn| {
            transactions.finish(&ending.id, turn)
        })
    }

    async fn deliver(
        &self,
        loaded: &Loaded<Transactions>,
        partition: PartitionId,
        marker: Marker,
        version: TransactionVersion,
    ) -> Result<(), ErrorCode> {
        let topic = self.image().topic_by_id(partition.topic).unwrap().clone();
        loop {
            loaded.check()?;
            self.reach(Step::SendingMarker).await;
            let name = topic.name.clone();
            let write = async move |it: Rc<Self>| it.write_marker(&name, &marker, version).await;
            match self.call_leader(&topic.name, version.into(), write).await {
                Ok(()) | Err(ErrorCode::InvalidProducerEpoch) => return Ok(()),
                Err(_) => self.surroundings.sleep(2 * TICK).await,
            }
        }
    }

    async fn write_marker(
        &self,
        topic: &str,
        marker: &Marker,
        version: TransactionVersion,
    ) -> Result<(), ErrorCode> {
        let replica = self.replica(topic)?;
        let groups = (topic == OFFSETS_TOPIC).then(|| occupant(&self.coordinators.groups));
        let groups = groups.transpose()?;
        groups.as_ref().map_or(Ok(()), |groups| groups.check())?;
        let appended = self.append_marker(&replica, marker, version);
        if appended.is_ok() {
            if let Some(groups) = groups {
                (groups.machine.borrow_mut()).end_transaction(marker.producer, marker.commit);
            }
            self.reach(Step::WritingMarker).await;
        }
        replica.committed().await.and(appended)
    }

    /// Commits a group's offset in [`EVENTS`].
    pub async fn commit_offset(
        &self,
        group: &str,
        offset: i64,
        claim: Option<Claim>,
    ) -> Result<(), ErrorCode> {
        let partition = OffsetCommitRequestPartition::default().with_committed_offset(offset);
        let topic = OffsetCommitRequestTopic::default()
            .with_name(wire(EVENTS).into())
            .with_partitions(vec![partition]);
        let request = OffsetCommitRequest::default()
            .with_group_id(wire(group).into())
            .with_topics(vec![topic]);

        let (loaded, mut step) = (occupant(&self.coordinators.groups)?, Step::CommittingOffset);
        if let Some(claim) = claim {
            self.verify(OFFSETS_TOPIC, claim, NO_SEQUENCE).await?;
            step = Step::CommittingOffsetInTransaction;
        }
        let producer = claim.map(|claim| claim.producer);
        let served = loaded.serve(self, Some(step), |groups, turn| {
            groups.commit(&request, VERSION, producer, turn)[0]
        });
        served.await.flatten()
    }

    /// A group's offset if it is stable, and the leader epoch of the machine that says so.
    pub async fn fetch_offset(&self, group: &str) -> Result<(i64, LeaderEpoch), ErrorCode> {
        let topic = OffsetFetchRequestTopics::default()
            .with_name(wire(EVENTS).into())
            .with_partition_indexes(vec![0]);
        let request = OffsetFetchRequestGroup::default()
            .with_group_id(wire(group).into())
            .with_topics(Some(vec![topic]));
        let loaded = occupant(&self.coordinators.groups)?;
        let served = loaded.serve(self, None, |groups, turn| {
            groups.fetch(&request, VERSION, true, turn.image)
        });
        let found = &served.await??[0].partitions[0];
        let refusal = ErrorCode::try_from_code(found.error_code);
        refusal.map_or(Ok((found.committed_offset, loaded.epoch)), Err)
    }
}

fn partition_of(topic: Topic, turn: &Turn) -> PartitionId {
    let topic = turn.image.topic_by_name(topic).unwrap().id;
    PartitionId { topic, index: 0 }
}

//! One machine in memory, joined to its partition and to the clock.

use std::cell::RefCell;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{Mutex, Notify};

use super::replay::replay;
use super::{Access, Coordinator};
use crate::metadata::Image;
use crate::model::{ErrorCode, LeaderEpoch, Offset, Refusal};
use crate::partition::{Partition, Role};
use crate::runtime::{self, Charge};
use crate::shard::Shard;
use crate::state_machine::{Log, Turn, Unreadable};
use crate::storage::Need;

/// Once the share is spent, what a machine holds may grow by this part and this many bytes more.
/// Else no group could rebalance, and no consumer restart, after a failover has overfilled it.
const RESERVE_DIVISOR: usize = 4;
const RESERVE_MIN: usize = 64 << 10;

/// The time between looks at a partition that has too few replicas in sync.
const RECHECK_PAUSE: Duration = Duration::from_millis(50);

#[derive(Clone, Debug, thiserror::Error)]
pub enum Failure {
    #[error("this broker no longer leads its partition")]
    Deposed,
    #[error("its log cannot be read: {0}")]
    Read(#[from] ErrorCode),
    #[error("its log is damaged: {0}")]
    Damaged(Refusal),
    #[error("the record at offset {0} cannot be replayed: {1}")]
    Unreadable(Offset, Unreadable),
    #[error("its log cannot be written: {0}")]
    Write(Refusal),
}

/// One unbroken leadership of a partition, during which only this broker writes to it.
#[derive(Clone)]
pub(super) struct Term {
    pub partition: Rc<Partition>,
    pub epoch: LeaderEpoch,
}

pub struct Loaded<M> {
    pub(super) shard: Rc<Shard>,
    pub(super) term: Term,
    state: RefCell<State<M>>,
    /// Keeps requests in order while they wait for the store to have room.
    admission: Mutex<()>,
    /// Tells [`Self::keep_time`] of a failure, or of a deadline before its alarm.
    disturbed: Notify,
}

struct State<M> {
    machine: M,
    /// What the machine last weighed, and what its turns have claimed since.
    charge: Charge,
    /// Its charge when it was loaded, or when its share last had room.
    baseline: usize,
    /// The metadata that the machine last saw.
    image: Arc<Image>,
    random: fastrand::Rng,
    log: Log,
    failure: Option<Failure>,
    /// The deadline that [`Loaded::keep_time`] sleeps until.
    alarm: Option<Instant>,
}

impl Failure {
    fn code(&self) -> ErrorCode {
        match self {
            Self::Deposed => ErrorCode::NotCoordinator,
            _ => ErrorCode::CoordinatorNotAvailable,
        }
    }
}

impl Term {
    pub fn current(partition: Rc<Partition>) -> Self {
        let epoch = partition.leader_epoch();
        Self { partition, epoch }
    }

    pub fn lasts(&self) -> bool {
        self.partition.is_leader() && self.partition.leader_epoch() == self.epoch
    }

    pub async fn ended(&self, shard: &Shard) {
        while self.lasts() {
            shard.view_changed().await;
        }
    }

    /// Waits, however long it takes, until all that is in the log now is committed.
    pub async fn committed(&self) -> Result<(), Failure> {
        while self.lasts() {
            match self.partition.committed().await {
                Ok(()) if self.lasts() => return Ok(()),
                Err(ErrorCode::NotEnoughReplicasAfterAppend) => {
                    runtime::sleep_until(runtime::now() + RECHECK_PAUSE).await;
                }
                _ => break,
            }
        }
        Err(Failure::Deposed)
    }
}

impl<M: Coordinator> Loaded<M> {
    pub(super) async fn load(shard: Rc<Shard>, term: Term) -> Result<Rc<Self>, Failure> {
        // Above the high watermark may lie records that the last leader acknowledged.
        term.committed().await?;
        let state = State {
            machine: replay(&term.partition).await?,
            charge: M::budget(&shard).charge(0),
            baseline: 0,
            image: shard.view().image.clone(),
            random: fastrand::Rng::with_seed(uuid::Uuid::new_v4().as_u64_pair().1),
            log: Log::default(),
            failure: None,
            alarm: None,
        };
        let loaded = Rc::new(Self {
            shard,
            term,
            state: RefCell::new(state),
            admission: Mutex::default(),
            disturbed: Notify::new(),
        });
        loaded.turn(M::resume).ok();
        let weight = loaded.weigh();
        loaded.state.borrow_mut().baseline = weight;
        let failure = loaded.state.borrow().failure.clone();
        failure.map_or(Ok(loaded), Err)
    }

    /// Corrects the machine's charge, and gives it.
    pub(super) fn weigh(&self) -> usize {
        let state = &mut *self.state.borrow_mut();
        state.charge.set(state.machine.size());
        state.charge.bytes()
    }

    /// Runs a request's turn.
    pub(super) async fn serve<Reply>(
        self: &Rc<Self>,
        access: Access,
        decide: impl FnOnce(&mut M, &mut Turn) -> Reply,
    ) -> Result<Reply, ErrorCode> {
        match access {
            Access::Read => {}
            Access::Write => self.admit_writer(Need::Coordination).await?,
            Access::Commit => self.admit_writer(Need::Offsets).await?,
        }
        self.turn(decide)
    }

    /// As for a produce: waits for room, and refuses what could not be committed, because every
    /// later reply would wait for it.
    pub(super) async fn admit_writer(&self, need: Need) -> Result<(), ErrorCode> {
        let _place = self.admission.lock().await;
        let partition = &self.term.partition;
        partition.store().wait_for_room().await;
        self.check()?;
        let can_commit = partition.check_in_sync().is_ok() && partition.store().has_space_for(need);
        can_commit
            .then_some(())
            .ok_or(ErrorCode::CoordinatorNotAvailable)
    }

    /// Synchronous, so that memory and the log see records in the same order.
    pub(super) fn turn<Reply>(
        self: &Rc<Self>,
        decide: impl FnOnce(&mut M, &mut Turn) -> Reply,
    ) -> Result<Reply, ErrorCode> {
        self.check()?;
        let (reply, errands) = {
            let state = &mut *self.state.borrow_mut();
            let reply = state.decide(&self.shard, decide);
            self.append(state)?;
            (reply, state.machine.take_errands())
        };
        for errand in errands {
            runtime::spawn(M::run_errand(self.clone(), errand));
        }
        Ok(reply)
    }

    fn append(&self, state: &mut State<M>) -> Result<(), ErrorCode> {
        let enqueue = |batch| self.term.partition.enqueue(batch).map(drop);
        let enqueued = state.log.take_batches().try_for_each(enqueue);
        if let Err(refusal) = enqueued {
            let failure = match refusal.code {
                ErrorCode::NotLeaderOrFollower => Failure::Deposed,
                _ => Failure::Write(refusal),
            };
            return Err(self.fail(state, failure));
        }
        let is_sooner = |due| state.alarm.is_none_or(|alarm| due < alarm);
        if state.machine.deadline().is_some_and(is_sooner) {
            self.disturbed.notify_one();
        }
        Ok(())
    }

    /// Waits until all turns so far are committed, or it is time to have the client try again.
    pub(super) async fn committed(&self) -> Result<(), ErrorCode> {
        self.check()?;
        let committed = self.term.partition.committed();
        // The deadline is for other replicas.
        let outcome = match self.term.partition.role() {
            Role::Alone => Some(committed.await),
            _ => runtime::until(super::deadline(&self.shard), committed).await,
        };
        match outcome {
            _ if !self.term.lasts() => Err(ErrorCode::NotCoordinator),
            Some(Ok(())) => Ok(()),
            Some(Err(_)) | None => Err(ErrorCode::CoordinatorNotAvailable),
        }
    }

    /// Wakes the machine at each of its deadlines, until it fails.
    pub(super) async fn keep_time(self: &Rc<Self>) -> Failure {
        loop {
            let alarm = {
                let mut state = self.state.borrow_mut();
                if let Some(failure) = &state.failure {
                    return failure.clone();
                }
                state.alarm = state.machine.deadline();
                state.alarm
            };
            let disturbed = pin!(self.disturbed.notified());
            match alarm {
                Some(due) => drop(runtime::until(due, disturbed).await),
                None => disturbed.await,
            }
            self.turn(M::wake).ok();
        }
    }

    /// Whether the machine still stands for its partition.
    pub(super) fn check(&self) -> Result<(), ErrorCode> {
        let state = &mut *self.state.borrow_mut();
        match &state.failure {
            Some(failure) => Err(failure.code()),
            None if self.term.lasts() => Ok(()),
            None => Err(self.fail(state, Failure::Deposed)),
        }
    }

    fn fail(&self, state: &mut State<M>, failure: Failure) -> ErrorCode {
        // This also drops the requests that wait in the machine.
        state.machine = M::default();
        self.disturbed.notify_one();
        state.failure.insert(failure).code()
    }
}

impl<M: Coordinator> State<M> {
    fn decide<Reply>(
        &mut self,
        shard: &Shard,
        decide: impl FnOnce(&mut M, &mut Turn) -> Reply,
    ) -> Reply {
        let (view, shared_room) = (shard.view(), M::budget(shard).room());
        if shared_room > 0 {
            self.baseline = self.charge.bytes();
        }
        let ceiling = self.baseline + self.baseline / RESERVE_DIVISOR + RESERVE_MIN;
        let reserve = ceiling.saturating_sub(self.charge.bytes());
        let room = shared_room + reserve;
        let mut turn = Turn {
            now: runtime::now(),
            wall_clock: runtime::wall_clock(),
            image: &view.image,
            config: &view.config,
            random: &mut self.random,
            log: &mut self.log,
            room,
            reserve,
        };
        if !Arc::ptr_eq(&self.image, &view.image) {
            self.machine.follow(&self.image, &mut turn);
            self.image = view.image.clone();
        }
        let reply = decide(&mut self.machine, &mut turn);
        self.charge.add(room - turn.room);
        reply
    }
}

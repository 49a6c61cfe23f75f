//! One machine in memory, joined to its partition and to the clock.

use std::cell::RefCell;
use std::ops::ControlFlow;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use futures::future::select;
use tokio::sync::{Mutex, Notify};

use super::Access;
use crate::metadata::Image;
use crate::model::{ErrorCode, Offset, Refusal};
use crate::partition::Partition;
use crate::record::{Batch, BatchError};
use crate::runtime;
use crate::shard::{Place, Shard};
use crate::state_machine::{Log, StateMachine, Turn, Unreadable};

/// How much of the log is read at a time while loading.
const READ_SIZE: usize = 1 << 20;

#[derive(Clone, Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("its log cannot be read: {0}")]
    Read(#[from] ErrorCode),
    #[error("its log is damaged: {0}")]
    Damaged(Refusal),
    #[error("the record at offset {0} cannot be replayed: {1}")]
    Unreadable(Offset, Unreadable),
    #[error("its log cannot be written: {0}")]
    Write(Refusal),
}

pub(super) struct Loaded<M> {
    shard: Rc<Shard>,
    partition: Rc<Partition>,
    state: RefCell<State<M>>,
    /// Keeps requests in order while they wait for the store to have room.
    admission: Mutex<()>,
    /// Tells [`Self::keep_time`] of a failure, or of a deadline before its alarm.
    disturbed: Notify,
}

struct State<M> {
    machine: M,
    /// The metadata that the machine last saw.
    image: Arc<Image>,
    random: fastrand::Rng,
    log: Log,
    failure: Option<Failure>,
    /// The deadline that [`Loaded::keep_time`] sleeps until.
    alarm: Option<Instant>,
}

impl<M: StateMachine> Loaded<M> {
    pub async fn load(shard: Rc<Shard>, place: Place) -> Result<Self, Failure> {
        let partition = shard.partition(place)?;
        // What an earlier machine appended must be there to be read.
        partition.committed().await?;
        let state = State {
            machine: replay(&partition).await?,
            image: shard.view().image.clone(),
            random: fastrand::Rng::with_seed(uuid::Uuid::new_v4().as_u64_pair().1),
            log: Log::default(),
            failure: None,
            alarm: None,
        };
        let loaded = Self {
            shard,
            partition,
            state: RefCell::new(state),
            admission: Mutex::default(),
            disturbed: Notify::new(),
        };
        loaded.turn(M::resume).ok();
        let failure = loaded.state.borrow().failure.clone();
        failure.map_or(Ok(loaded), Err)
    }

    /// Runs a request's turn. One that may write first waits for room, as a produce does.
    pub async fn serve<Reply>(
        &self,
        access: Access,
        decide: impl FnOnce(&mut M, &mut Turn) -> Reply,
    ) -> Result<Reply, ErrorCode> {
        if access == Access::Write {
            let _place = self.admission.lock().await;
            self.partition.store().wait_for_room().await;
        }
        self.turn(decide)
    }

    /// Synchronous, so that memory and the log see records in the same order.
    pub fn turn<Reply>(
        &self,
        decide: impl FnOnce(&mut M, &mut Turn) -> Reply,
    ) -> Result<Reply, ErrorCode> {
        self.check()?;
        let view = self.shard.view();
        let state = &mut *self.state.borrow_mut();
        let mut turn = Turn {
            now: runtime::now(),
            wall_clock: runtime::wall_clock(),
            image: &view.image,
            config: &view.config,
            random: &mut state.random,
            log: &mut state.log,
        };
        if !Arc::ptr_eq(&state.image, &view.image) {
            state.machine.follow(&state.image, &mut turn);
            state.image = view.image.clone();
        }
        let reply = decide(&mut state.machine, &mut turn);

        let enqueue = |batch| self.partition.enqueue(batch).map(drop);
        if let Err(refusal) = state.log.take_batches().try_for_each(enqueue) {
            state.failure = Some(Failure::Write(refusal));
            // This also drops the requests that wait in the machine.
            state.machine = M::default();
            self.disturbed.notify_one();
            return Err(ErrorCode::CoordinatorNotAvailable);
        }
        let is_sooner = |due| state.alarm.is_none_or(|alarm| due < alarm);
        if state.machine.deadline().is_some_and(is_sooner) {
            self.disturbed.notify_one();
        }
        Ok(reply)
    }

    /// Waits until all turns so far are durable, unless one of them could not be appended.
    pub async fn committed(&self) -> Result<(), ErrorCode> {
        self.check()?;
        (self.partition.committed().await).map_err(|_| ErrorCode::NotCoordinator)
    }

    /// Wakes the machine at each of its deadlines, until it fails.
    pub async fn keep_time(&self) -> Failure {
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
                Some(due) => drop(select(runtime::sleep_until(due), disturbed).await),
                None => disturbed.await,
            }
            self.turn(M::wake).ok();
        }
    }

    fn check(&self) -> Result<(), ErrorCode> {
        match self.state.borrow().failure {
            Some(_) => Err(ErrorCode::CoordinatorNotAvailable),
            None => Ok(()),
        }
    }
}

async fn replay<M: StateMachine>(partition: &Partition) -> Result<M, Failure> {
    let damaged = |error: BatchError| Failure::Damaged(error.into());
    let mut machine = M::default();
    let mut next = partition.start_offset();
    while next < partition.high_watermark() {
        let bytes = partition.read(next, READ_SIZE).await?;
        if bytes.is_empty() {
            break;
        }
        for batch in Batch::split(bytes) {
            let batch = batch.map_err(damaged)?;
            let mut outcome = Ok(());
            let visited = batch.for_each_record(|record| {
                let key = record.key.ok_or(Unreadable::Invalid("key"));
                let replayed = key.and_then(|key| machine.replay(key, record.value));
                outcome = replayed.map_err(|error| Failure::Unreadable(record.offset, error));
                if outcome.is_ok() {
                    ControlFlow::Continue(())
                } else {
                    ControlFlow::Break(())
                }
            });
            visited.map_err(damaged).and(outcome)?;
            next = batch.header.next_offset();
            runtime::yield_if_needed().await;
        }
    }
    Ok(machine)
}

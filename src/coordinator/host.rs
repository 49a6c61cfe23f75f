//! The machines of one shard, and the life of each: loading when this broker comes to lead its
//! partition, serving, loading again after a failure, and going when the leadership does.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::Coordinator;
use super::loaded::{Failure, Loaded, Term};
use crate::model::ErrorCode;
use crate::runtime;
use crate::shard::{Place, Shard};
use crate::state_machine::{Waiter, enlist};

/// The wait before loading again. It doubles while loading fails.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// Machines are weighed this often from [`CROWDED_PERCENT`] of their share, and else seldom.
const WEIGHING_PERIOD: Duration = Duration::from_secs(1);
const PERIODS_WHILE_ROOMY: u64 = 30;
const CROWDED_PERCENT: usize = 50;

/// By partition index.
pub(super) struct Host<M>(RefCell<FxHashMap<i32, Slot<M>>>);

enum Slot<M> {
    /// Dropping these wakes the requests that wait.
    Loading(Vec<Waiter<()>>),
    Serving(Rc<Loaded<M>>),
    Failed,
}

impl<M> Default for Host<M> {
    fn default() -> Self {
        Self(RefCell::default())
    }
}

impl<M: Coordinator> Host<M> {
    /// Waits for a machine to be loaded.
    pub async fn loaded(
        &self,
        shard: &Rc<Shard>,
        place: Place,
    ) -> Result<Rc<Loaded<M>>, ErrorCode> {
        self.start(shard, place);
        loop {
            let loading = match self.0.borrow_mut().get_mut(&place.id.index) {
                Some(Slot::Serving(loaded)) => return Ok(loaded.clone()),
                Some(Slot::Failed) => return Err(ErrorCode::CoordinatorNotAvailable),
                None => return Err(ErrorCode::NotCoordinator),
                Some(Slot::Loading(waiters)) => enlist(waiters),
            };
            let waited = runtime::until(super::deadline(shard), loading).await;
            waited.ok_or(ErrorCode::CoordinatorLoadInProgress)?.ok();
        }
    }

    /// Lets each loaded machine see the newest metadata, or that its term is over.
    pub fn refresh(&self) {
        for loaded in self.serving() {
            // A failure is seen to by the machine's task.
            loaded.turn(|_, _| ()).ok();
        }
    }

    /// Corrects the machines' charges, which their turns only ever raise. Never returns.
    pub async fn weigh(shard: Rc<Shard>) {
        for period in 1.. {
            runtime::sleep_until(runtime::now() + WEIGHING_PERIOD).await;
            if period % PERIODS_WHILE_ROOMY == 0 || M::budget(&shard).has_reached(CROWDED_PERCENT) {
                for loaded in shard.state::<Self>().serving() {
                    loaded.weigh();
                    runtime::yield_if_needed().await;
                }
            }
        }
    }

    fn serving(&self) -> Vec<Rc<Loaded<M>>> {
        let serving = |slot: &Slot<M>| match slot {
            Slot::Serving(loaded) => Some(loaded.clone()),
            Slot::Loading(_) | Slot::Failed => None,
        };
        self.0.borrow().values().filter_map(serving).collect()
    }

    /// Does nothing if the machine is there already, or this broker does not lead its partition.
    pub fn start(&self, shard: &Rc<Shard>, place: Place) {
        if !self.0.borrow().contains_key(&place.id.index) && shard.partition(place).is_ok() {
            self.set(place, Slot::Loading(Vec::new()));
            runtime::spawn(Self::serve(shard.clone(), place));
        }
    }

    fn set(&self, place: Place, slot: Slot<M>) {
        self.0.borrow_mut().insert(place.id.index, slot);
    }

    async fn serve(shard: Rc<Shard>, place: Place) {
        let host = shard.state::<Self>();
        let mut pause = FIRST_PAUSE;
        while let Ok(term) = shard.partition(place).map(Term::current) {
            let failure = match Loaded::load(shard.clone(), term.clone()).await {
                Ok(loaded) => {
                    host.set(place, Slot::Serving(loaded.clone()));
                    pause = FIRST_PAUSE;
                    loaded.keep_time().await
                }
                Err(failure) => failure,
            };
            if term.lasts() {
                if matches!(failure, Failure::Deposed) {
                    // The partition was closed, as when the broker stops.
                    break;
                }
                host.set(place, Slot::Failed);
                let (topic, index) = (M::TOPIC, place.id.index);
                tracing::error!(
                    "the coordinator of {topic}-{index} pauses for {pause:?}: {failure}"
                );
                runtime::until(runtime::now() + pause, term.ended(&shard)).await;
                pause = LONGEST_PAUSE.min(pause * 2);
            }
            host.set(place, Slot::Loading(Vec::new()));
        }
        host.0.borrow_mut().remove(&place.id.index);
    }
}

//! The machines of one shard, and the life of each: loading, serving, and loading again
//! after a failure.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use futures::channel::oneshot;
use rustc_hash::FxHashMap;

use super::loaded::{Failure, Loaded};
use crate::model::ErrorCode;
use crate::runtime;
use crate::shard::{Place, Shard};
use crate::state_machine::StateMachine;

/// The wait before loading again. It doubles while loading fails.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// By partition index.
pub(super) struct Host<M>(RefCell<FxHashMap<i32, Slot<M>>>);

enum Slot<M> {
    /// Dropping the senders wakes the requests that wait.
    Loading(Vec<oneshot::Sender<()>>),
    Serving(Rc<Loaded<M>>),
    Failed,
}

impl<M> Default for Host<M> {
    fn default() -> Self {
        Self(RefCell::default())
    }
}

impl<M: StateMachine> Host<M> {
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
                Some(Slot::Failed) | None => return Err(ErrorCode::CoordinatorNotAvailable),
                Some(Slot::Loading(waiters)) => {
                    let (waiter, loading) = oneshot::channel();
                    waiters.push(waiter);
                    loading
                }
            };
            loading.await.ok();
        }
    }

    /// Starts loading a machine, or lets one that is loaded see the newest metadata.
    pub fn refresh(&self, shard: &Rc<Shard>, place: Place) {
        self.start(shard, place);
        if let Some(Slot::Serving(loaded)) = self.0.borrow().get(&place.id.index) {
            // A failure is seen to by the machine's task.
            loaded.turn(|_, _| ()).ok();
        }
    }

    fn start(&self, shard: &Rc<Shard>, place: Place) {
        if !self.0.borrow().contains_key(&place.id.index) {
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
        loop {
            let failure = match Loaded::load(shard.clone(), place).await {
                Ok(loaded) => {
                    let loaded = Rc::new(loaded);
                    host.set(place, Slot::Serving(loaded.clone()));
                    pause = FIRST_PAUSE;
                    loaded.keep_time().await
                }
                Err(failure) => failure,
            };
            host.set(place, Slot::Failed);
            if matches!(&failure, Failure::Write(it) if it.code == ErrorCode::NotLeaderOrFollower) {
                // The partition was closed, as when the broker stops.
                return;
            }
            let (topic, index) = (M::TOPIC, place.id.index);
            tracing::error!("the coordinator of {topic}-{index} pauses for {pause:?}: {failure}");
            runtime::sleep_until(runtime::now() + pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
            host.set(place, Slot::Loading(Vec::new()));
        }
    }
}

//! A simulated machine: tasks, a disk and a clock, all driven by one seed.
//!
//! Which ready task runs next, how long each disk operation takes and what a crash leaves
//! are all drawn from the seed. Time jumps to the next event, so nothing ever sleeps.

mod contents;
mod disk;
mod file;
mod names;
#[cfg(test)]
mod tests;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::pin::pin;
use std::rc::Rc;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use slab::Slab;

pub use disk::{Change, SimulatedDisk};

/// Work that takes longer than this, in simulated time, has stalled.
const PATIENCE: Duration = Duration::from_secs(300);

/// How a process comes to an end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Crash {
    /// The caches survive. What is unsynced stays so, and a later power loss may take it.
    Kill,
    /// Each unsynced sector, length and name is kept or lost.
    PowerLoss,
}

pub struct Simulation {
    disk: SimulatedDisk,
    tasks: RefCell<Slab<Task>>,
    ready: Arc<Ready>,
}

struct Task {
    future: LocalBoxFuture<'static, ()>,
    waker: Waker,
}

/// The keys of the tasks that have been woken.
#[derive(Default)]
struct Ready(Mutex<BTreeSet<usize>>);

impl Ready {
    fn keys(&self) -> MutexGuard<'_, BTreeSet<usize>> {
        self.0.lock().expect("nothing panics under this lock")
    }
}

struct TaskWaker {
    ready: Arc<Ready>,
    key: usize,
}

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        self.ready.keys().insert(self.key);
    }
}

impl Simulation {
    /// A machine whose disk holds only the empty folder `/`.
    pub fn new(seed: u64) -> Self {
        Self {
            disk: SimulatedDisk::new(seed),
            tasks: RefCell::default(),
            ready: Arc::default(),
        }
    }

    pub fn disk(&self) -> &SimulatedDisk {
        &self.disk
    }

    /// The disk as storage takes it.
    pub fn shared_disk(&self) -> Rc<dyn super::Disk> {
        Rc::new(self.disk.clone())
    }

    /// Adds a task, which runs in later steps. Tasks cannot spawn tasks.
    pub fn spawn(&self, future: impl Future<Output = ()> + 'static) {
        let mut tasks = self.tasks.borrow_mut();
        let entry = tasks.vacant_entry();
        let (ready, key) = (self.ready.clone(), entry.key());
        let waker = Waker::from(Arc::new(TaskWaker { ready, key }));
        waker.wake_by_ref();
        let future = future.boxed_local();
        entry.insert(Task { future, waker });
    }

    /// Polls one task, or else moves to the next event. False if nothing is left to happen.
    pub fn step(&self) -> bool {
        let Some(key) = self.pick_ready() else {
            return self.disk.advance();
        };
        let mut tasks = self.tasks.borrow_mut();
        if let Some(Task { future, waker }) = tasks.get_mut(key)
            && future
                .poll_unpin(&mut Context::from_waker(waker))
                .is_ready()
        {
            tasks.remove(key);
        }
        true
    }

    fn pick_ready(&self) -> Option<usize> {
        let mut keys = self.ready.keys();
        let key = *self.disk.random().choice(keys.iter())?;
        keys.take(&key)
    }

    /// Steps until `is_done`.
    ///
    /// # Panics
    /// On a deadlock, and after five simulated minutes.
    #[track_caller]
    pub fn run_until(&self, mut is_done: impl FnMut() -> bool) {
        let deadline = self.disk.now() + PATIENCE;
        while !is_done() {
            assert!(self.step(), "deadlock: nothing is left to happen");
            assert!(self.disk.now() < deadline, "stalled for {PATIENCE:?}");
        }
    }

    /// Steps until no task is ready, and no operation or pause is under way.
    #[track_caller]
    pub fn run_until_idle(&self) {
        self.run_until(|| self.is_idle());
    }

    pub fn is_idle(&self) -> bool {
        self.ready.keys().is_empty() && self.disk.is_idle()
    }

    /// Steps until `future` resolves. Panics as [`Self::run_until`] does.
    #[track_caller]
    pub fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        self.block_on_for(usize::MAX, future)
            .expect("the steps do not run out")
    }

    /// Like [`Self::block_on`], but drops `future` if it needs more than `steps`.
    #[track_caller]
    pub fn block_on_for<T>(&self, steps: usize, future: impl Future<Output = T>) -> Option<T> {
        let mut steps = 0..steps;
        self.block_on_until(|| steps.next().is_none(), future)
    }

    /// Like [`Self::block_on`], but drops `future` once `is_over`, which is asked at each step.
    #[track_caller]
    pub fn block_on_until<T>(
        &self,
        mut is_over: impl FnMut() -> bool,
        future: impl Future<Output = T>,
    ) -> Option<T> {
        let woken = Arc::<Ready>::default();
        let (ready, key) = (woken.clone(), 0);
        let waker = Waker::from(Arc::new(TaskWaker { ready, key }));
        waker.wake_by_ref();
        let (mut future, mut output) = (pin!(future), None);
        self.run_until(|| {
            while output.is_none() && woken.keys().remove(&key) {
                if let Poll::Ready(value) = future.poll_unpin(&mut Context::from_waker(&waker)) {
                    output = Some(value);
                }
            }
            output.is_some() || is_over()
        });
        output
    }

    /// Ends every task. Each operation in flight takes effect wholly, in part or not at all.
    pub fn crash(&self, crash: Crash) {
        drop(self.tasks.take());
        self.disk.crash(crash);
        self.ready.keys().clear();
    }
}

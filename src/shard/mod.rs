//! A shard: one executor's partitions, and its way to those of the others.
//!
//! It routes and drives, and decides nothing. What a higher layer keeps on each shard hangs
//! from [`Shard::state`].

mod append;
mod cleanup;
mod fan_out;
mod fetcher;
mod in_sync;
mod memory;
mod mending;
mod node;
mod peer;
mod placement;
mod producers;
mod replicas;
mod residence;
mod status;
mod throttles;
mod turned_away;
mod view;

use std::any::{Any, TypeId};
use std::cell::{Cell, OnceCell, RefCell};
use std::io;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use futures::channel::oneshot;
use futures::future::Either;
use rustc_hash::FxHashMap;
use tokio::sync::{Mutex, Notify};

pub use append::{Acks, AppendOutcome, AppendTimes, Appends, Terms};
pub use fan_out::in_shares;
pub use memory::{Budgets, FIELD_SIZE, Memory};
pub use node::Node;
pub use placement::Placement;
pub use status::log_dir_status;
pub use view::{Place, Route, TopicRef, View};

use crate::model::{ErrorCode, NodeId, PartitionId, Refusal, ShardId};
use crate::net::Intake;
use crate::partition::Partition;
use crate::quorum::{Named, Quorum, REQUEST_PATIENCE, patience_for};
use crate::runtime::{self, Budget, Charge};
use crate::storage::{Run, Store};
use fetcher::Fetcher;
use in_sync::Proposals;

thread_local! {
    static CURRENT: OnceCell<Rc<Shard>> = const { OnceCell::new() };
}

pub struct Shard {
    id: ShardId,
    node: Arc<Node>,
    /// A copy of its own, so that requests touch no count that shards share.
    view: RefCell<Rc<View>>,
    view_changed: Notify,
    /// One for each log dir.
    stores: Vec<Rc<Store>>,
    partitions: RefCell<FxHashMap<PartitionId, Rc<Partition>>>,
    /// By the leader that each fetches from.
    fetchers: RefCell<FxHashMap<NodeId, Rc<Fetcher>>>,
    proposals: Proposals,
    /// Keeps appends in order while they wait for memory.
    admission: Mutex<()>,
    states: RefCell<FxHashMap<TypeId, Rc<dyn Any>>>,
    pub intake: Rc<Intake>,
    pub budgets: Budgets,
    /// For all that the partitions remember of their producers.
    producers: RefCell<Charge>,
    fields_max: Cell<usize>,
    /// For the requests of followers and, from the same budget, the responses to them.
    pub followers_intake: Rc<Intake>,
}

impl Shard {
    /// Makes the calling executor a shard, with a store in the log dir of each of `runs`.
    pub fn install(id: ShardId, node: Arc<Node>, runs: &[Run], view: View) {
        let resources = node.memory.storage_resources(&node.config);
        let stores: Vec<_> = runs
            .iter()
            .map(|run| Store::new(run, id, &resources))
            .collect();
        for store in stores.clone() {
            runtime::spawn(async move { fail(&store.run().await) });
        }
        let frame_size_max = node.memory.frame_size_max(&node.config, view.largest_batch);
        let intake = |budget| Rc::new(Intake::new(budget, frame_size_max));
        let budgets = node.memory.budgets();
        let shard = Self {
            id,
            view: RefCell::new(Rc::new(view)),
            view_changed: Notify::new(),
            stores,
            partitions: RefCell::default(),
            fetchers: RefCell::default(),
            proposals: Proposals::default(),
            admission: Mutex::default(),
            states: RefCell::default(),
            intake: intake(Budget::new(node.memory.requests())),
            producers: RefCell::new(budgets.producers.charge(0)),
            budgets,
            fields_max: Cell::new(node.memory.fields_max(0)),
            followers_intake: intake(Budget::new(node.memory.leading())),
            node,
        };
        CURRENT.with(|current| assert!(current.set(Rc::new(shard)).is_ok()));
    }

    fn current() -> Rc<Self> {
        CURRENT.with(|current| current.get().expect("the shard is installed").clone())
    }

    pub fn id(&self) -> ShardId {
        self.id
    }

    pub fn node(&self) -> &Arc<Node> {
        &self.node
    }

    pub fn view(&self) -> Rc<View> {
        self.view.borrow().clone()
    }

    /// The most fields that one request may decode to.
    pub fn fields_max(&self) -> usize {
        self.fields_max.get()
    }

    /// Resolves when the view is next replaced.
    pub fn view_changed(&self) -> impl Future<Output = ()> {
        self.view_changed.notified()
    }

    pub fn quorum(&self) -> &Quorum {
        &self.node.quorum
    }

    /// Has the active controller decide. By the reply, every shard's view shows what it changed.
    pub async fn ask_controller<R: Named>(&self, request: R) -> Result<R::Reply, Refusal> {
        runtime::remote(self.quorum().ask(request, REQUEST_PATIENCE)).await
    }

    /// The same, for a request that has a timeout of its own.
    pub async fn ask_controller_within<R: Named>(
        &self,
        request: R,
        timeout_ms: i32,
    ) -> Result<R::Reply, Refusal> {
        runtime::remote(self.quorum().ask(request, patience_for(timeout_ms))).await
    }

    /// Starts `work` on a shard, this one or another, and runs it to its end whether or not
    /// the result is awaited. Calls from one shard to another start in order.
    pub fn call<T, Work, Task>(
        self: &Rc<Self>,
        to: ShardId,
        work: Work,
    ) -> impl Future<Output = T> + use<T, Work, Task>
    where
        T: Send + 'static,
        Work: FnOnce(Rc<Self>) -> Task + Send + 'static,
        Task: Future<Output = T> + 'static,
    {
        if to == self.id {
            let (sender, result) = oneshot::channel();
            let task = work(self.clone());
            runtime::spawn(async move { drop(sender.send(task.await)) });
            Either::Left(async { result.await.expect("a task runs to its end") })
        } else {
            Either::Right(runtime::remote(self.node.run_on(to, work)))
        }
    }

    /// This shard's `T`, made on first use.
    pub fn state<T: Default + 'static>(&self) -> Rc<T> {
        let mut states = self.states.borrow_mut();
        let state = states
            .entry(TypeId::of::<T>())
            .or_insert_with(|| Rc::new(T::default()));
        state
            .clone()
            .downcast()
            .expect("a state is filed under its type")
    }

    /// A partition of this shard that this broker leads.
    pub fn partition(&self, place: Place) -> Result<Rc<Partition>, ErrorCode> {
        let replica = Some(self.replica(place)?).filter(|replica| replica.is_leader());
        replica.ok_or(ErrorCode::NotLeaderOrFollower)
    }

    /// A replica of this shard in any role. It fails if that has gone since `place` was found.
    pub fn replica(&self, place: Place) -> Result<Rc<Partition>, ErrorCode> {
        self.partitions
            .borrow()
            .get(&place.id)
            .cloned()
            .ok_or(ErrorCode::UnknownTopicOrPartition)
    }

    /// In the order of `log.dirs`.
    pub fn log_dirs(&self) -> impl Iterator<Item = &Path> {
        self.stores.iter().map(|store| store.log_dir())
    }

    pub fn partitions(&self) -> Vec<Rc<Partition>> {
        self.partitions.borrow().values().cloned().collect()
    }

    /// Resolves once the disks have taken every append so far.
    pub async fn settled(&self) {
        futures::future::join_all(self.stores.iter().map(Store::settled)).await;
    }

    /// Refuses further appends, and resolves once the files are complete.
    pub async fn stop(&self) {
        futures::future::join_all(self.stores.iter().map(Store::stop)).await;
    }

    fn show(&self, view: View) {
        let Node { config, memory, .. } = &*self.node;
        for intake in [&self.intake, &self.followers_intake] {
            intake.set_frame_size_max(memory.frame_size_max(config, view.largest_batch));
        }
        (self.fields_max).set(memory.fields_max(view.image.partition_count()));
        self.view.replace(Rc::new(view));
        self.view_changed.notify_waiters();
    }
}

/// After a failed write or sync, what the disk holds is unknown. Recovery finds out.
pub fn fail(error: &io::Error) -> ! {
    tracing::error!("stopping, because the disk failed: {error}");
    std::process::exit(1)
}

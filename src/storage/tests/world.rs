//! A broker's stores on a simulated machine, started and stopped as the server does it.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use futures::future::{join_all, try_join_all};
use tokio::sync::Mutex;
use uuid::Uuid;

use super::ambush::Ambush;
use super::clients::Partition;
use super::history::History;
use crate::model::{Offset, PartitionId, ShardId, Timestamp, TopicId};
use crate::runtime::{Crash, Disk, Durability, SimulatedDisk, Simulation};
use crate::storage::{
    LogState, Recovered, RecoveryError, Resources, SegmentLimits, Store, recover,
};

pub const KIB: usize = 1024;

const TOPIC_NAMES: [&str; 3] = ["orders", "clicks-1", "a.b"];

pub fn root() -> &'static Path {
    Path::new("/")
}

/// Gives the value, or else records the error and stops there, as the server would exit.
pub async fn or_exit<T>(outcome: io::Result<T>, failure: &RefCell<Option<io::Error>>) -> T {
    match outcome {
        Ok(value) => value,
        Err(error) => {
            failure.replace(Some(error));
            std::future::pending().await
        }
    }
}

pub struct World {
    seed: u64,
    pub simulation: Simulation,
    pub random: Rng,
    /// Changes to these three take effect at the next start.
    pub resources: Resources,
    pub limits: SegmentLimits,
    pub shards: usize,
    /// Each must exist before the first start.
    pub log_dirs: Vec<PathBuf>,
    pub stores: Vec<Rc<Store>>,
    pub partitions: Vec<Partition>,
    /// What ended a store of this run.
    pub failure: Rc<RefCell<Option<io::Error>>>,
    /// What has been done, to show on a failure.
    pub story: Vec<&'static str>,
    /// Whether logs are deleted from and compacted, and so are not all of their histories.
    pub tidies: bool,
    /// Whether logs are opened as one of several replicas, whose ceiling starts at zero.
    pub replicated: bool,
    /// Whether appends may be refused for lack of space.
    pub may_be_full: bool,
    pub ambush: Ambush,
    /// Held by the cleaner, which makes one round at a time.
    pub cleaner: Rc<Mutex<()>>,
    /// The metadata, which is durable by other means.
    deleted: BTreeSet<TopicId>,
    free_names: Rc<RefCell<Vec<Arc<str>>>>,
    clients: Rc<Cell<usize>>,
}

impl World {
    /// A world that has not started. Its sizes are small, so that every limit is soon reached.
    pub fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let simulation = Simulation::new(random.u64(..));
        Self {
            seed,
            resources: Resources {
                disk: simulation.shared_disk(),
                pages: Rc::default(),
                tail_bytes: 1024 * KIB,
                cold_bytes: 256 * KIB,
                open_files: 4,
                durability: Durability::Synced,
                journal_file_size: 256 * KIB as u64,
            },
            limits: SegmentLimits {
                bytes: 128 * KIB as u64,
                age_ms: i64::MAX,
                index_interval: 1024,
            },
            shards: 1,
            simulation,
            random,
            log_dirs: vec![root().to_owned()],
            stores: Vec::new(),
            partitions: Vec::new(),
            failure: Rc::default(),
            story: Vec::new(),
            tidies: false,
            replicated: false,
            may_be_full: false,
            ambush: Ambush::default(),
            cleaner: Rc::default(),
            deleted: BTreeSet::new(),
            free_names: Rc::default(),
            clients: Rc::default(),
        }
    }

    /// A running world with one topic.
    pub fn with_partitions(seed: u64, count: i32) -> Self {
        let mut world = Self::new(seed);
        world.start().unwrap();
        world.create_topic(count);
        world
    }

    /// All but the replicas that were removed and have not come back yet.
    pub fn open_partitions(&self) -> impl Iterator<Item = &Partition> {
        self.partitions
            .iter()
            .filter(|partition| !partition.log.is_closed())
    }

    pub fn disk(&self) -> &SimulatedDisk {
        self.simulation.disk()
    }

    pub fn wall_clock(&self) -> Timestamp {
        Timestamp(1_700_000_000_000 + self.disk().now().as_millis() as i64)
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }

    /// Runs only recovery, of all log dirs side by side, and gives it up once `is_over`.
    pub fn recover_until(
        &mut self,
        mut is_over: impl FnMut(&Self) -> bool,
    ) -> Option<Result<Vec<Recovered>, RecoveryError>> {
        let (salt, now) = (self.random.u64(..), self.wall_clock());
        let was_deleted = |topic| self.deleted.contains(&topic);
        let recoveries = (self.log_dirs.iter())
            .map(|root| recover(root, &self.resources, self.shards, salt, &was_deleted, now));
        (self.simulation).block_on_until(|| is_over(self), try_join_all(recoveries))
    }

    pub fn start(&mut self) -> Result<(), RecoveryError> {
        let recovered = self.recover_until(|_| false).unwrap()?;
        self.serve(recovered);
        Ok(())
    }

    /// Checks that recovery broke no promise, and opens every partition.
    pub fn serve(&mut self, recovered: Vec<Recovered>) {
        let mut logs = BTreeMap::new();
        self.stores.clear();
        for (
            log_dir,
            Recovered {
                run, logs: found, ..
            },
        ) in recovered.into_iter().enumerate()
        {
            let new_store = |shard| Store::new(&run, ShardId(shard), &self.resources);
            self.stores.extend((0..self.shards).map(new_store));
            for (id, state) in found {
                let twin = logs.insert(id, (log_dir, state));
                assert!(twin.is_none(), "a log is in two log dirs");
            }
        }
        for store in self.stores.clone() {
            let failure = self.failure.clone();
            self.simulation.spawn(async move {
                let error = store.run().await;
                failure.replace(Some(error));
            });
        }
        for old in std::mem::take(&mut self.partitions) {
            let id = old.log.id;
            let found = logs.remove(&id);
            let is_on_disk = found.is_some();
            let new = self.open(id, old.log.topic.clone(), found);
            if old.survives_restart(is_on_disk) {
                new.history.swap(&old.history);
                new.check_recovered();
            }
            self.partitions.push(new);
        }
        assert!(logs.is_empty(), "a deleted log came back");
        let is_free = |name: &&str| !self.partitions.iter().any(|used| *used.log.topic == **name);
        let free_names = TOPIC_NAMES.into_iter().filter(is_free).map(Arc::from);
        self.free_names.replace(free_names.collect());
    }

    /// Opens a log on any shard: in the log dir where it was `found`, or else in any.
    pub fn open(
        &mut self,
        id: PartitionId,
        topic: Arc<str>,
        found: Option<(usize, LogState)>,
    ) -> Partition {
        let (log_dir, state) = found.unzip();
        let stores = match log_dir {
            Some(log_dir) => &self.stores[log_dir * self.shards..][..self.shards],
            None => &self.stores,
        };
        let store = self.random.choice(stores).unwrap().clone();
        let ceiling = self.replicated.then_some(Offset(0));
        let history = History {
            uncleanable: ceiling,
            ..History::default()
        };
        Partition {
            log: store.open(id, topic, self.limits, state, ceiling),
            store,
            history: Rc::new(history.into()),
        }
    }

    /// Does nothing if every name is taken. The latest name to come free is used first.
    pub fn create_topic(&mut self, partitions: i32) {
        let Some(name) = self.free_names.borrow_mut().pop() else {
            return;
        };
        let topic = TopicId(Uuid::from_u128(self.random.u128(..)));
        for index in 0..partitions {
            let partition = self.open(PartitionId { topic, index }, name.clone(), None);
            self.partitions.push(partition);
        }
    }

    pub fn delete_topic_of(&mut self, member: &Partition) {
        let (topic, name) = (member.log.id.topic, member.log.topic.clone());
        self.deleted.insert(topic);
        let deletions: Vec<_> = (self.partitions)
            .extract_if(.., |partition| partition.log.id.topic == topic)
            .map(|partition| partition.store.delete(partition.log))
            .collect();
        let (free_names, failure) = (self.free_names.clone(), self.failure.clone());
        self.spawn_client(async move {
            or_exit(try_join_all(deletions).await, &failure).await;
            free_names.borrow_mut().push(name);
        });
    }

    /// Starts work that must come to an end, unless the process does first.
    pub fn spawn_client(&self, client: impl Future<Output = ()> + 'static) {
        let clients = self.clients.clone();
        clients.update(|count| count + 1);
        self.simulation.spawn(async move {
            client.await;
            clients.update(|count| count - 1);
        });
    }

    pub fn finish_clients(&self) {
        self.run_until(|| !self.has_clients());
    }

    pub fn has_clients(&self) -> bool {
        self.clients.get() > 0
    }

    /// Runs everything for a stretch of simulated time.
    pub fn wait(&self, duration: Duration) {
        self.simulation.block_on(self.disk().pause(duration));
    }

    /// Runs everything until `is_done`. No store may fail meanwhile.
    pub fn run_until(&self, mut is_done: impl FnMut() -> bool) {
        self.simulation.run_until(|| {
            self.check_health();
            is_done()
        });
    }

    pub fn check_health(&self) {
        if let Some(error) = &*self.failure.borrow() {
            panic!("a store failed: {error}");
        }
    }

    pub fn begin_stop(&self) {
        let stores = self.stores.clone();
        self.spawn_client(async move { drop(join_all(stores.iter().map(Store::stop)).await) });
    }

    /// Stops cleanly, and then cuts the power.
    pub fn stop(&mut self) {
        self.begin_stop();
        self.finish_stop();
    }

    pub fn finish_stop(&mut self) {
        self.finish_clients();
        for partition in self.open_partitions() {
            let history = &mut *partition.history.borrow_mut();
            assert_eq!(partition.log.synced_offset(), history.end());
            history.checkpointed = history.end();
        }
        self.crash(Crash::PowerLoss);
    }

    /// Ends the process, whether it is serving, recovering or already gone.
    pub fn crash(&mut self, crash: Crash) {
        let keeps_promises =
            self.resources.durability == Durability::Synced || crash == Crash::Kill;
        for partition in &self.partitions {
            let history = &mut *partition.history.borrow_mut();
            // A cut shows in memory before it is durable.
            let is_half_cut = history.cut.is_some_and(|cut| cut.shows_in(&partition.log));
            if !self.stores.is_empty() && !is_half_cut {
                history.promised = partition.log.synced_offset();
                history.high_watermark = partition.log.high_watermark();
            }
            if !keeps_promises {
                history.promised = history.checkpointed;
            }
        }
        self.simulation.crash(crash);
        self.stores.clear();
        self.clients.set(0);
        self.failure.take();
    }

    pub fn restart(&mut self, crash: Crash) {
        self.crash(crash);
        self.start().unwrap();
    }

    /// Reads every partition from end to end.
    pub fn check_logs(&self) {
        self.finish_clients();
        for partition in self.open_partitions() {
            partition.check_producers();
            let partition = partition.clone();
            if self.tidies {
                self.spawn_client(async move { partition.check_tidied().await });
            } else {
                self.spawn_client(async move { partition.read_all().await });
            }
        }
        self.finish_clients();
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("seed {} failed after: {}", self.seed, self.story.join(" "));
        }
    }
}

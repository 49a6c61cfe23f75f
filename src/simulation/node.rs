//! One run of a broker: it recovers, registers, gives its replicas their roles and tidies them,
//! as the server and a shard do.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::executor::LocalSpawner;
use futures::future::{AbortHandle, Abortable};
use futures::task::LocalSpawnExt;
use tokio::sync::Mutex;

use super::coordinators::Coordinators;
use super::network::{CONTROLLER, Message};
use super::steps::Step;
use super::surroundings::Surroundings;
use super::{LAG_MAX, TICK};
use crate::controller::{AlterInSync, RegisterBroker};
use crate::metadata::{self, Image};
use crate::model::{BrokerEpoch, ErrorCode, NodeId, PartitionId, ShardId};
use crate::partition::{Mandate, Partition};
use crate::runtime::{Signal, Simulation};
use crate::storage::{Cleaner, LogState, Recovered, Resources, Store, recover};

const HEARTBEAT_INTERVAL: Duration = TICK.saturating_mul(4);
const TIDYING_INTERVAL: Duration = Duration::from_millis(900);
const OFFSET_MAP_SIZE: usize = 4096;

#[derive(Clone, Copy, PartialEq)]
pub enum Fate {
    Running,
    Stopped,
    /// It crashes after so many steps of its machine, or else as the tick ends.
    Doomed(u32),
}

pub struct Node {
    pub id: NodeId,
    pub surroundings: Rc<Surroundings>,
    /// `None` until it is registered, and after an earlier run's late request has displaced it.
    pub epoch: Cell<Option<BrokerEpoch>>,
    pub stopping: Cell<bool>,
    pub fate: Cell<Fate>,
    pub coordinators: Coordinators,
    /// Held while logs are compacted.
    pub cleaner: Mutex<()>,
    registration: RefCell<RegisterBroker>,
    spawner: LocalSpawner,
    /// The latest image that it has heard of, with the number of its commits.
    news: RefCell<(usize, Arc<Image>)>,
    has_news: Signal,
    image: RefCell<Arc<Image>>,
    replicas: RefCell<BTreeMap<Arc<str>, Rc<Partition>>>,
    fetchers: RefCell<BTreeMap<PartitionId, AbortHandle>>,
}

impl Node {
    pub fn new(
        registration: RegisterBroker,
        spawner: LocalSpawner,
        surroundings: Rc<Surroundings>,
    ) -> Rc<Self> {
        Rc::new(Self {
            id: registration.broker.id,
            surroundings,
            epoch: Cell::new(None),
            stopping: Cell::new(false),
            fate: Cell::new(Fate::Running),
            coordinators: Coordinators::default(),
            cleaner: Mutex::default(),
            registration: registration.into(),
            spawner,
            news: RefCell::default(),
            has_news: Signal::default(),
            image: RefCell::default(),
            replicas: RefCell::default(),
            fetchers: RefCell::default(),
        })
    }

    pub fn spawn(self: &Rc<Self>, task: impl AsyncFnOnce(Rc<Self>) + 'static) {
        let node = self.clone();
        let spawned = self.spawner.spawn_local(async { task(node).await });
        spawned.expect("the process runs");
    }

    /// If a trap is set for this step, the node crashes: here, or somewhere within the step.
    pub async fn reach(&self, step: Step) {
        let traps = &self.surroundings.traps;
        if self.fate.get() == Fate::Running && traps.borrow_mut().springs_at(step) {
            let mut random = self.surroundings.fork();
            let moments_max = 1 << random.u32(..9);
            self.fate.set(Fate::Doomed(random.u32(..moments_max)));
            if random.u8(..4) == 0 {
                std::future::pending().await
            }
        }
    }

    pub fn survives_a_moment(&self) -> bool {
        match self.fate.get() {
            Fate::Running => {}
            Fate::Stopped | Fate::Doomed(0) => return false,
            Fate::Doomed(moments) => self.fate.set(Fate::Doomed(moments - 1)),
        }
        true
    }

    pub fn has_unreported_loss(&self) -> bool {
        self.registration.borrow().may_have_lost_records
    }

    pub fn image(&self) -> Arc<Image> {
        self.image.borrow().clone()
    }

    pub fn replica(&self, topic: &str) -> Result<Rc<Partition>, ErrorCode> {
        let found = self.replicas.borrow().get(topic).cloned();
        found.ok_or(ErrorCode::NotLeaderOrFollower)
    }

    pub fn replicas(&self) -> Vec<Rc<Partition>> {
        self.replicas.borrow().values().cloned().collect()
    }

    /// It heeds no image from before its registration.
    pub fn hear_of(&self, commits: usize, image: Arc<Image>) {
        let (registration, news) = (&mut *self.registration.borrow_mut(), &self.news);
        if commits <= news.borrow().0 {
            return;
        }
        let registered = image.broker(self.id);
        let own = registered.filter(|it| it.incarnation == registration.broker.incarnation);
        self.epoch.set(own.map(|broker| broker.epoch));
        if own.is_some() || news.borrow().0 > 0 {
            registration.may_have_lost_records = false;
            news.replace((commits, image));
            self.has_news.raise();
        }
    }

    pub async fn run(self: Rc<Self>, machine: &Simulation, resources: &Resources) {
        self.reach(Step::Recovering).await;
        let (salt, now) = (
            self.surroundings.fork().u64(..),
            self.surroundings.wall_clock(),
        );
        let recovered = recover(Path::new("/"), resources, 1, salt, &|_| false, now).await;
        let Recovered { run, mut logs, .. } = recovered.unwrap();
        let store = Store::new(&run, ShardId(0), resources);
        let (running, tidied) = (store.clone(), store.clone());
        machine.spawn(async move { panic!("storage failed: {}", running.run().await) });
        self.spawn(Self::keep_in_touch);
        self.spawn(async move |node| node.keep_tidy(&tidied).await);
        self.start_coordinators();

        while !self.has_handed_over() {
            self.has_news.take().await;
            let image = self.news.borrow().1.clone();
            if !Arc::ptr_eq(&image, &self.image()) {
                for topic in image.topics() {
                    self.assign(topic, &image, &store, &mut logs).await;
                }
                self.image.replace(image);
            }
        }
        self.reach(Step::Stopping).await;
        store.stop().await;
        if self.fate.get() == Fate::Running {
            self.fate.set(Fate::Stopped);
        }
    }

    fn has_handed_over(&self) -> bool {
        self.stopping.get() && self.epoch.get().is_some() && !self.image().is_active(self.id)
    }

    async fn assign(
        self: &Rc<Self>,
        topic: &metadata::Topic,
        image: &Image,
        store: &Rc<Store>,
        recovered: &mut BTreeMap<PartitionId, LogState>,
    ) {
        let (state, config) = (&topic.partitions[0], self.surroundings.config_of(topic));
        let mandate = Mandate {
            topic: &topic.name,
            config: &config,
            state,
            image,
        };
        let id = PartitionId {
            topic: topic.id,
            index: 0,
        };
        let open = |log| {
            let replica = Rc::new(Partition::open(store.clone(), (self.id, id), mandate, log));
            (self.replicas.borrow_mut()).insert(topic.name.clone(), replica.clone());
            replica
        };
        let mut replica = match (self.replica(&topic.name), recovered.remove(&id)) {
            (Ok(replica), _) => replica,
            (_, None) if !state.replicas.contains(&self.id) => return,
            (_, log) => open(log),
        };
        if replica.loses_source_by(mandate) {
            let fetcher = self.fetchers.borrow_mut().remove(&id);
            fetcher.inspect(AbortHandle::abort);
            replica.abandon_repair().await;
        }
        if state.was_removed(self.id) {
            return self.remove(&replica).await;
        }
        if replica.is_outdated_by(mandate) {
            self.remove(&replica).await;
            replica = open(None);
        }
        if state.leader == Some(self.id) && !replica.is_leader() {
            self.reach(Step::TakingLead).await;
        }
        replica.update(mandate);
        if replica.source().is_some() && !self.fetchers.borrow().contains_key(&id) {
            let (fetcher, registration) = AbortHandle::new_pair();
            self.fetchers.borrow_mut().insert(id, fetcher);
            self.spawn(async move |node| {
                _ = Abortable::new(node.follow(replica), registration).await
            });
        }
    }

    async fn remove(&self, replica: &Partition) {
        self.reach(Step::RemovingReplica).await;
        self.replicas.borrow_mut().remove(replica.log().topic());
        replica.remove().await.unwrap();
    }

    async fn keep_in_touch(self: Rc<Self>) {
        let tell = |message| self.surroundings.send(self.id, CONTROLLER, message);
        loop {
            if let Some(epoch) = self.epoch.get() {
                let stopping = self.stopping.get();
                tell(Message::Heartbeat { epoch, stopping });
                if let Some(request) = self.review_followers(epoch) {
                    tell(Message::AlterInSync(request));
                    self.reach(Step::ProposingInSync).await;
                }
            } else {
                tell(Message::Register(self.registration.borrow().clone()));
            }
            // A broker that was fenced before its shutdown began hears nothing new.
            self.has_news.raise();
            self.surroundings.sleep(HEARTBEAT_INTERVAL).await;
        }
    }

    fn review_followers(&self, broker_epoch: BrokerEpoch) -> Option<AlterInSync> {
        let (image, now) = (self.image(), self.surroundings.now());
        let changes = self.replicas().into_iter().filter_map(|replica| {
            replica.review(&image, LAG_MAX, now);
            replica.proposal(&image)
        });
        let changes = Vec::from_iter(changes);
        (!changes.is_empty()).then_some(AlterInSync {
            broker: self.id,
            broker_epoch,
            changes,
        })
    }

    async fn keep_tidy(&self, store: &Store) {
        loop {
            self.surroundings.sleep(TIDYING_INTERVAL).await;
            self.expire(store).await;
            self.compact(store).await;
            if let Some(replica) = self.surroundings.fork().choice(self.replicas()) {
                // It may be cut or removed meanwhile.
                self.audit(replica.log().topic()).await.ok();
            }
        }
    }

    async fn expire(&self, store: &Store) {
        let expired = self.replicas().into_iter().filter_map(|replica| {
            self.show_to_checker(&replica);
            replica.expire(self.surroundings.wall_clock())
        });
        let expired = Vec::from_iter(expired);
        if !expired.is_empty() {
            self.reach(Step::Expiring).await;
            store.free(expired).await.unwrap();
        }
    }

    async fn compact(&self, store: &Store) {
        let _alone = self.cleaner.lock().await;
        let pause = async || self.reach(Step::Compacting).await;
        let (mut cleaner, mut is_staged) = (Cleaner::new(store, OFFSET_MAP_SIZE, pause), false);
        for replica in self.replicas() {
            if let Some(policy) = replica.compaction_policy() {
                self.show_to_checker(&replica);
                let now = self.surroundings.wall_clock();
                is_staged |= cleaner.clean(replica.log(), &policy, now).await.unwrap();
            }
        }
        if is_staged {
            self.reach(Step::SwappingSegments).await;
        }
        cleaner.finish().await.unwrap();
    }

    /// For whatever rests on a high watermark that may have risen within this tick.
    pub fn show_to_checker(&self, replica: &Partition) {
        self.surroundings.checker.borrow_mut().observe(replica);
    }
}

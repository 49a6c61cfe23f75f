//! What all the nodes and clients of a run share: the clock, the network and who watches them.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::pin::pin;
use std::rc::Rc;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use fastrand::Rng;
use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::{Either, select};

use super::TICK;
use super::checker::Checker;
use super::network::{CONTROLLER, Message, Network, Reply};
use super::node::Node;
use super::steps::Traps;
use crate::config::{BrokerConfig, TopicConfig};
use crate::metadata::{self, Image};
use crate::model::{ErrorCode, NodeId, ProducerId, Timestamp};
use crate::producer::TransactionVersion;
use crate::runtime::Pages;

const CALL_TIMEOUT: Duration = Duration::from_millis(400);
const BEGINNING: Timestamp = Timestamp(1_800_000_000_000);

pub static CONFIG: LazyLock<Arc<BrokerConfig>> = LazyLock::new(Arc::default);

/// What becomes of a request whose caller has given up on it.
#[derive(Clone, Copy, PartialEq)]
pub enum Late {
    Served,
    /// For requests that, in Kafka too, could undo what their caller did next.
    Dropped,
}

impl From<TransactionVersion> for Late {
    fn from(version: TransactionVersion) -> Self {
        match version {
            TransactionVersion::Classic => Self::Dropped,
            TransactionVersion::V2 => Self::Served,
        }
    }
}

pub struct Surroundings {
    pub random: RefCell<Rng>,
    pub network: RefCell<Network>,
    pub checker: RefCell<Checker>,
    pub traps: RefCell<Traps>,
    /// The last that was committed, which clients look up.
    pub image: RefCell<Arc<Image>>,
    pub pages: Rc<Pages>,
    began: Instant,
    now: Cell<Instant>,
    /// Dropping these wakes them.
    sleepers: RefCell<BTreeMap<Instant, Vec<oneshot::Sender<()>>>>,
    /// Reading settings is slow, and no topic's change.
    configs: RefCell<BTreeMap<Arc<str>, Arc<TopicConfig>>>,
    last_value: Cell<u64>,
}

impl Surroundings {
    pub fn new(mut random: Rng) -> Self {
        let began = Instant::now();
        Self {
            network: Network::new(random.fork(), began).into(),
            random: random.into(),
            checker: RefCell::default(),
            traps: RefCell::default(),
            image: RefCell::default(),
            pages: Rc::default(),
            began,
            now: began.into(),
            sleepers: RefCell::default(),
            configs: RefCell::default(),
            last_value: Cell::new(0),
        }
    }

    pub fn now(&self) -> Instant {
        self.now.get()
    }

    pub fn wall_clock(&self) -> Timestamp {
        Timestamp(BEGINNING.0 + (self.now() - self.began).as_millis() as i64)
    }

    /// Moves the clock on by a tick.
    pub fn advance(&self) -> Instant {
        self.now.update(|now| now + TICK);
        let mut sleepers = self.sleepers.borrow_mut();
        (sleepers.extract_if(..=self.now(), |_, _| true)).for_each(drop);
        self.now()
    }

    pub fn sleep(&self, duration: Duration) -> impl Future<Output = ()> + Unpin + use<> {
        let (sleeper, woken) = oneshot::channel();
        let (mut sleepers, end) = (self.sleepers.borrow_mut(), self.now() + duration);
        sleepers.entry(end).or_default().push(sleeper);
        woken.map(drop)
    }

    pub fn fork(&self) -> Rng {
        self.random.borrow_mut().fork()
    }

    /// Greater than all before it.
    pub fn new_value(&self) -> u64 {
        self.last_value.update(|last| last + 1);
        self.last_value.get()
    }

    pub fn config_of(&self, topic: &metadata::Topic) -> Arc<TopicConfig> {
        let read = || Arc::new(TopicConfig::stored(&CONFIG, &topic.overrides));
        let mut configs = self.configs.borrow_mut();
        let config = configs.entry(topic.name.clone());
        config.or_insert_with(read).clone()
    }

    pub fn send(&self, from: NodeId, to: NodeId, message: Message) {
        self.network.borrow_mut().send(from, to, message);
    }

    /// Has another broker `serve` a request. It may have, although the call times out.
    pub async fn call<T: 'static>(
        &self,
        (from, to): (NodeId, NodeId),
        late: Late,
        serve: impl AsyncFnOnce(Rc<Node>) -> Result<T, ErrorCode> + 'static,
    ) -> Result<T, ErrorCode> {
        let (mut caller, answer) = oneshot::channel();
        let work = async move |node| {
            let outcome = match late {
                Late::Served => serve(node).await,
                Late::Dropped => match select(caller.cancellation(), pin!(serve(node))).await {
                    Either::Left(_) => return None,
                    Either::Right((outcome, _)) => outcome,
                },
            };
            Some(Box::new(move || _ = caller.send(outcome)) as Reply)
        };
        let call = Box::new(move |node| work(node).boxed_local());
        self.send(from, to, Message::Call(call));
        self.in_time(answer).await.flatten()
    }

    pub async fn new_producer_id(&self, asker: NodeId) -> Result<ProducerId, ErrorCode> {
        let (caller, answer) = oneshot::channel();
        self.send(asker, CONTROLLER, Message::NewProducerId(caller));
        self.in_time(answer).await
    }

    async fn in_time<T>(&self, answer: oneshot::Receiver<T>) -> Result<T, ErrorCode> {
        match select(answer, self.sleep(CALL_TIMEOUT)).await {
            Either::Left((Ok(answer), _)) => Ok(answer),
            _ => Err(ErrorCode::RequestTimedOut),
        }
    }
}

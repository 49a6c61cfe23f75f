//! A cluster of four brokers in simulated time, which one seed replays.
//!
//! The controller, the partitions, their storage and the coordinators' state machines are the
//! real ones. The network, the disks and the clock are simulated. [`node`], [`following`],
//! [`serving`] and [`coordinators`] stand in for the code that needs a shard, and [`quorum`]
//! for Raft.
//!
//! [`checker`] looks at every replica after every tick. [`scripts`] replays the known ways to
//! lose records, and [`chaos`] draws faults from a seed while [`clients`] work.

mod broker;
mod chaos;
mod checker;
mod clients;
mod coordinators;
mod following;
mod ledger;
mod network;
mod node;
mod quorum;
mod scripts;
mod serving;
mod steps;
mod surroundings;

use std::cell::{Cell, Ref, RefMut};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use futures::executor::LocalPool;

use self::broker::Broker;
use self::checker::Checker;
use self::network::{CLIENTS, CONTROLLER, Message, Network};
use self::quorum::Quorum;
use self::surroundings::Surroundings;
use crate::controller::{ElectLeaders, Election, Move, Reassign};
use crate::metadata::{Image, Partition};
use crate::model::NodeId;
use crate::runtime::Crash;

const BROKERS: [i32; 4] = [1, 2, 3, 4];
const TICK: Duration = Duration::from_millis(20);
const SESSION_TIMEOUT: Duration = Duration::from_millis(600);
const LAG_MAX: Duration = Duration::from_millis(1500);

/// How long anything that should happen may take.
const PATIENCE: Duration = Duration::from_secs(60);

/// Each has one partition.
type Topic = &'static str;

const EVENTS: Topic = "events";

struct Setup<'a> {
    seed: u64,
    replicas: &'a [i32],
    in_sync_min: usize,
    /// `corelog.sync`.
    sync: bool,
    /// With their `key=value` settings. The first is [`EVENTS`].
    topics: &'a [(Topic, &'a [&'a str])],
}

struct World {
    seed: u64,
    random: Rng,
    topics: Vec<Topic>,
    surroundings: Rc<Surroundings>,
    quorum: Quorum,
    brokers: [Broker; BROKERS.len()],
    clients: LocalPool,
}

fn partition<'a>(image: &'a Image, topic: &str) -> Option<&'a Arc<Partition>> {
    image.topic_by_name(topic)?.partition(0)
}

impl World {
    /// All brokers run, and [`EVENTS`] has a record on all its replicas.
    fn new(setup: &Setup) -> Self {
        let mut world = Self::without_records(setup);
        world.settle();
        world
    }

    fn without_records(setup: &Setup) -> Self {
        let mut random = Rng::with_seed(setup.seed);
        let surroundings = Rc::new(Surroundings::new(random.fork()));
        let broker = |id| Broker::new(NodeId(id), setup.sync, surroundings.clone());
        let mut world = Self {
            seed: setup.seed,
            random,
            topics: setup.topics.iter().map(|(topic, _)| *topic).collect(),
            quorum: Quorum::new(surroundings.clone()),
            brokers: BROKERS.map(broker),
            clients: LocalPool::new(),
            surroundings,
        };
        world.start(&BROKERS);
        world.run_until("the brokers are active", |world| {
            BROKERS.iter().all(|id| world.is_active(*id))
        });
        world.quorum.create_topics(setup);
        world.tick();
        world
    }

    fn tick(&mut self) {
        let now = self.surroundings.advance();
        let is_paused = |id: NodeId| self.brokers.iter().any(|it| it.id == id && it.paused);
        let letters = self.network().arrivals(now, is_paused);
        for letter in letters {
            match (letter.to, letter.message) {
                (_, Message::Reply(reply)) => reply(),
                (CONTROLLER, message) => self.quorum.receive(letter.from, message),
                (CLIENTS, _) => unreachable!("clients get only replies"),
                (to, message) => self.broker(to.0).receive(letter.from, message),
            }
        }
        self.quorum.tick();
        self.brokers.iter_mut().for_each(Broker::tick);
        self.clients.run_until_stalled();
        let mut checker = self.surroundings.checker.borrow_mut();
        checker.check(self.quorum.image(), &self.brokers);
    }

    fn run_for(&mut self, duration: Duration) {
        let end = self.surroundings.now() + duration;
        while self.surroundings.now() < end {
            self.tick();
        }
    }

    #[track_caller]
    fn run_until(&mut self, what: &str, condition: impl Fn(&Self) -> bool) {
        let deadline = self.surroundings.now() + PATIENCE;
        while !condition(self) {
            let now = self.surroundings.now();
            assert!(now < deadline, "gave up waiting until {what}");
            self.tick();
        }
    }

    /// Ends all faults, and requires that the cluster recovers with every record.
    #[track_caller]
    fn recover(&mut self) {
        self.heal();
        self.settle();
        self.audit();
    }

    fn heal(&mut self) {
        self.surroundings.traps.borrow_mut().disarm();
        self.network().heal();
        self.quorum.resume();
        for broker in &mut self.brokers {
            (broker.paused, broker.disk_stalled) = (false, false);
        }
        self.run_until("no shutdown is under way", |world| {
            !world.brokers.iter().any(Broker::is_stopping)
        });
        self.start(&BROKERS);
    }

    /// Requires that a write is taken, and that all partitions come to rest, whole.
    #[track_caller]
    fn settle(&mut self) {
        let is_at_rest = |world: &Self| world.topics.iter().all(|it| world.is_at_rest(it));
        let deadline = self.surroundings.now() + PATIENCE;
        // A late letter or a slow disk may still depose the leader.
        loop {
            self.run_until("the partitions are whole", is_at_rest);
            let leader = self.partition(EVENTS).leader.unwrap();
            let value = self.write(leader.0).expect("the leader takes writes");
            self.run_until("the replicas are alike", is_at_rest);
            if self.checker().was_acknowledged(value) {
                return;
            }
            assert!(self.surroundings.now() < deadline, "no write succeeds");
        }
    }

    /// Whether all replicas are in sync, have committed all records, and hold no open transaction.
    fn is_at_rest(&self, topic: Topic) -> bool {
        let partition = self.partition(topic);
        let is_level = |id: &NodeId| {
            let broker = self.broker(id.0);
            broker.knows(self.quorum.image())
                && broker.replica(topic).is_some_and(|replica| {
                    let ends = [
                        replica.log().last_stable_offset(),
                        replica.log().end_offset(),
                    ];
                    ends == [self.checker().committed_end(topic); 2]
                })
        };
        partition.in_sync.len() == partition.replicas.len()
            && !partition.is_being_reassigned()
            && partition.leader.is_some()
            && partition.replicas.iter().all(is_level)
    }

    /// Has every replica read whole and judged.
    #[track_caller]
    fn audit(&mut self) {
        let unread = Rc::new(Cell::new(0));
        for &topic in &self.topics {
            for id in &self.partition(topic).replicas {
                let (node, unread) = (self.broker(id.0).node().unwrap(), unread.clone());
                unread.update(|count| count + 1);
                node.spawn(async move |node| {
                    while node.audit(topic).await.is_err() {
                        node.surroundings.sleep(TICK).await;
                    }
                    unread.update(|count| count - 1);
                });
            }
        }
        self.run_until("every replica is read", |_| unread.get() == 0);
    }

    fn network(&self) -> RefMut<'_, Network> {
        self.surroundings.network.borrow_mut()
    }

    fn checker(&self) -> Ref<'_, Checker> {
        self.surroundings.checker.borrow()
    }

    fn broker(&self, id: i32) -> &Broker {
        &self.brokers[id as usize - 1]
    }

    fn broker_mut(&mut self, id: i32) -> &mut Broker {
        &mut self.brokers[id as usize - 1]
    }

    /// As the controller has committed it.
    fn partition(&self, topic: Topic) -> &Arc<Partition> {
        partition(self.quorum.image(), topic).expect("the topic exists")
    }

    /// Whether the controller holds the broker's present run to be active.
    fn is_active(&self, id: i32) -> bool {
        let epoch = self.broker(id).node().and_then(|node| node.epoch.get());
        let registered = self.quorum.image().broker(NodeId(id));
        registered.is_some_and(|it| it.is_active() && Some(it.epoch) == epoch)
    }

    /// Starts those that do not run.
    fn start(&mut self, ids: &[i32]) {
        ids.iter().for_each(|&id| self.broker_mut(id).start());
    }

    fn cut_power(&mut self, id: i32) {
        self.broker_mut(id).crash(Crash::PowerLoss);
    }

    fn wipe(&mut self, id: i32) {
        self.broker_mut(id).wipe();
    }

    /// Sends a new value to [`EVENTS`] with `acks=all`. `None` if the broker refuses it.
    fn write(&mut self, id: i32) -> Option<u64> {
        let value = self.surroundings.new_value();
        self.write_record(id, value, Some(value)).map(|()| value)
    }

    fn write_record(&mut self, id: i32, key: u64, value: Option<u64>) -> Option<()> {
        let node = self.broker(id).node()?;
        let batch = clients::batch(&self.surroundings, key, value);
        let offset = node.accept(EVENTS, &batch).ok()?;
        node.spawn(async move |node| _ = node.acknowledge(EVENTS, offset, &batch).await);
        Some(())
    }

    #[track_caller]
    fn commit(&mut self, id: i32) -> u64 {
        let value = self.write(id).expect("the broker takes writes");
        let what = "the write is acknowledged";
        self.run_until(what, |world| world.checker().was_acknowledged(value));
        value
    }

    /// An operator's request, which may be refused.
    fn reassign(&mut self, topic: Topic, target: Option<Vec<NodeId>>) {
        self.quorum.reassign(Reassign {
            topics: vec![(topic.into(), vec![Move { index: 0, target }])],
            may_change_replication_factor: true,
        });
    }

    /// Makes a replica the preferred one, and asks for its election.
    fn prefer(&mut self, topic: Topic, id: i32) {
        let mut target = self.partition(topic).target().to_vec();
        target.sort_by_key(|replica| replica.0 != id);
        self.reassign(topic, Some(target));
        self.quorum.elect(ElectLeaders {
            election: Election::Preferred,
            topics: None,
        });
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("seed {} failed, with these partitions:", self.seed);
            for topic in self.quorum.image().topics() {
                eprintln!("{}: {:?}", topic.name, topic.partitions[0]);
            }
        }
    }
}

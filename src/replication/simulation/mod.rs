//! One partition on four brokers, with the real controller and the real rules of replication,
//! on a simulated network and simulated disks. A list of images stands in for the quorum.
//!
//! [`checker`] looks at every replica after every tick. [`scripts`] replays the known ways to
//! lose records, and [`chaos`] draws faults from a seed, which replays its run.

mod broker;
mod chaos;
mod checker;
mod log;
mod network;
mod quorum;
mod scripts;

use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use uuid::Uuid;

use self::broker::Broker;
use self::checker::Checker;
use self::network::{CONTROLLER, Network};
use self::quorum::{Quorum, TOPIC};
use crate::controller::{ElectLeaders, Election, Move, Reassign};
use crate::metadata::Partition;
use crate::model::NodeId;

const BROKERS: [i32; 4] = [1, 2, 3, 4];
const TICK: Duration = Duration::from_millis(20);
const SESSION_TIMEOUT: Duration = Duration::from_millis(600);
const LAG_MAX: Duration = Duration::from_millis(1500);

/// How long anything that should happen may take.
const PATIENCE: Duration = Duration::from_secs(15);

struct Setup<'a> {
    seed: u64,
    replicas: &'a [i32],
    in_sync_min: usize,
    /// `corelog.sync`.
    sync: bool,
}

struct World {
    now: Instant,
    random: Rng,
    network: Network,
    quorum: Quorum,
    brokers: [Broker; BROKERS.len()],
    checker: Checker,
}

impl World {
    /// All brokers run, and the partition has a few records on all its replicas.
    fn new(setup: &Setup) -> Self {
        let (now, mut random) = (Instant::now(), Rng::with_seed(setup.seed));
        let mut world = Self {
            now,
            network: Network::new(random.fork(), now),
            quorum: Quorum::new(random.fork()),
            brokers: BROKERS.map(|id| Broker::new(NodeId(id), setup.sync)),
            checker: Checker::new(setup.seed),
            random,
        };
        world.start(&BROKERS);
        world.run_until("the brokers are active", |world| {
            BROKERS.iter().all(|id| world.is_active(*id))
        });
        world.quorum.create_topic(setup.replicas, setup.in_sync_min);
        world.recover();
        world
    }

    fn tick(&mut self) {
        self.now += TICK;
        let is_paused = |id: NodeId| self.brokers.iter().any(|it| it.id == id && it.paused);
        for letter in self.network.arrivals(self.now, is_paused) {
            if letter.to == CONTROLLER {
                self.quorum.receive(letter, self.now);
            } else {
                let broker = &mut self.brokers[letter.to.0 as usize - 1];
                broker.receive(letter, &mut self.network, self.now);
            }
        }
        self.quorum.tick(&mut self.network, self.now);
        for broker in self.brokers.iter_mut().filter(|broker| !broker.paused) {
            broker.tick(&mut self.network, &mut self.random, self.now);
        }
        self.checker.check(self.quorum.image(), &mut self.brokers);
    }

    fn run_for(&mut self, duration: Duration) {
        let end = self.now + duration;
        while self.now < end {
            self.tick();
        }
    }

    #[track_caller]
    fn run_until(&mut self, what: &str, condition: impl Fn(&Self) -> bool) {
        let deadline = self.now + PATIENCE;
        while !condition(self) {
            assert!(
                self.now < deadline,
                "seed {}: gave up waiting until {what}: {:?}",
                self.checker.seed,
                self.partition()
            );
            self.tick();
        }
    }

    /// Ends all faults, and requires that the partition becomes whole, takes a write, and has
    /// the same log on every replica.
    #[track_caller]
    fn recover(&mut self) {
        self.network.heal();
        self.quorum.resume(self.now);
        for broker in &mut self.brokers {
            (broker.paused, broker.disk_stalled) = (false, false);
        }
        // Long enough for what was under way to end, shutdowns included.
        self.run_for(2 * SESSION_TIMEOUT);
        self.start(&BROKERS);
        self.run_until("the partition is whole", |world| {
            let partition = world.partition();
            let is_current = |id: &NodeId| world.broker(id.0).knows(&partition);
            partition.in_sync.len() == partition.replicas.len()
                && !partition.is_being_reassigned()
                && partition.leader.is_some()
                && partition.replicas.iter().all(is_current)
        });
        let leader = self.leader().unwrap();
        self.commit(leader);
        self.run_until("the replicas are identical", |world| {
            let leaders = &world.broker(leader).log;
            let same = |id: &NodeId| world.broker(id.0).log.is_same_as(leaders);
            world.partition().replicas.iter().all(same)
        });
    }

    fn broker(&self, id: i32) -> &Broker {
        &self.brokers[id as usize - 1]
    }

    fn broker_mut(&mut self, id: i32) -> &mut Broker {
        &mut self.brokers[id as usize - 1]
    }

    /// As the controller has it.
    fn partition(&self) -> Arc<Partition> {
        let found = quorum::partition(self.quorum.image());
        found.expect("the topic exists").clone()
    }

    fn leader(&self) -> Option<i32> {
        self.partition().leader.map(|leader| leader.0)
    }

    fn is_in_sync(&self, id: i32) -> bool {
        self.partition().in_sync.contains(&NodeId(id))
    }

    /// Whether the controller holds the broker's present run to be active.
    fn is_active(&self, id: i32) -> bool {
        let registered = self.quorum.image().broker(NodeId(id));
        registered.is_some_and(|it| it.is_active() && Some(it.epoch) == self.broker(id).epoch())
    }

    /// Starts those that do not run.
    fn start(&mut self, ids: &[i32]) {
        for &id in ids {
            let incarnation = Uuid::from_u128(self.random.u128(..));
            self.broker_mut(id).start(incarnation);
        }
    }

    fn cut_power(&mut self, id: i32) {
        let mut random = self.random.fork();
        self.broker_mut(id).cut_power(|range| random.usize(range));
    }

    fn wipe(&mut self, id: i32) {
        let directory = Uuid::from_u128(self.random.u128(..));
        self.broker_mut(id).wipe(directory);
    }

    /// Sends a new value with `acks=all`. `None` if the broker refuses it.
    fn write(&mut self, id: i32) -> Option<u64> {
        let value = self.random.u64(..);
        self.broker_mut(id).produce(value).then_some(value)
    }

    #[track_caller]
    fn commit(&mut self, id: i32) -> u64 {
        let value = self.write(id).expect("the broker takes writes");
        let what = "the write is acknowledged";
        self.run_until(what, |world| world.checker.was_acknowledged(value));
        value
    }

    /// An operator's request, which may be refused.
    fn reassign(&mut self, target: Option<Vec<NodeId>>) {
        self.quorum.ask(Reassign {
            topics: vec![(TOPIC.into(), vec![Move { index: 0, target }])],
            may_change_replication_factor: true,
        });
    }

    /// Makes a replica the preferred one, and asks for its election.
    fn prefer(&mut self, id: i32) {
        let mut target = self.partition().target().to_vec();
        target.sort_by_key(|replica| replica.0 != id);
        self.reassign(Some(target));
        self.quorum.ask(ElectLeaders {
            election: Election::Preferred,
            topics: None,
        });
    }
}

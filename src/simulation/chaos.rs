//! Faults drawn from a seed, while clients use every feature.
//!
//! Any number of brokers may stop at once. Records are destroyed on only one at a time, and only
//! with `min.insync.replicas=2`, since no more is promised.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::env;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use futures::task::LocalSpawnExt;

use super::clients::{Client, TABLE};
use super::network::CONTROLLER;
use super::steps::Step;
use super::{BROKERS, EVENTS, Setup, World};
use crate::controller::Rebalance;
use crate::model::{NodeId, OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use crate::producer::TransactionVersion::{Classic, V2};
use crate::runtime::Crash;

const FAULTS_PER_RUN: usize = 28;
const PAUSE_MAX_MS: u64 = 800;

/// A search of so many seeds must have crashed at every kind of step.
const THOROUGH: u64 = 300;
const QUICK: u64 = 12;

const EXPIRING: &[&str] = &["segment.ms=1000", "retention.ms=1000"];

fn run(seed: u64) -> World {
    let (in_sync_min, sync) = [(2, true), (2, false), (2, true), (1, true)][seed as usize % 4];
    let compacted = [
        "cleanup.policy=compact",
        "segment.ms=1000",
        "min.cleanable.dirty.ratio=0.1",
        // A tombstone must outlast the time for which a replica may leave it unflushed.
        ["delete.retention.ms=600000", "delete.retention.ms=100"][usize::from(sync)],
    ];
    let setup = Setup {
        seed,
        replicas: &[1, 2, 3],
        in_sync_min,
        sync,
        topics: &[
            (EVENTS, EXPIRING),
            (TABLE, &compacted),
            (OFFSETS_TOPIC, &compacted),
            (TRANSACTIONS_TOPIC, &compacted),
        ],
    };
    let mut world = World::new(&setup);
    let is_over = world.start_clients();
    for _ in 0..FAULTS_PER_RUN {
        world.disturb(&setup);
        let pause = Duration::from_millis(world.random.u64(..PAUSE_MAX_MS));
        world.run_for(pause);
    }
    world.heal();
    is_over.set(true);
    world.run_until("the clients have ended", |_| {
        Rc::strong_count(&is_over) == 1
    });
    world.recover();
    world.checker().check_stories();
    world
}

impl World {
    /// They end once the flag is set, and then let go of it.
    fn start_clients(&self) -> Rc<Cell<bool>> {
        let (is_over, spawner) = (Rc::<Cell<bool>>::default(), self.clients.spawner());
        let client = || Client::new(self.surroundings.clone(), is_over.clone());
        for topic in [EVENTS, TABLE] {
            spawner
                .spawn_local(client().write_idempotently(topic))
                .unwrap();
        }
        for (id, version) in [("classic", Classic), ("modern", V2), ("another", V2)] {
            spawner.spawn_local(client().transact(id, version)).unwrap();
        }
        is_over
    }

    fn any_broker(&mut self) -> i32 {
        self.random.choice(BROKERS).unwrap()
    }

    fn disturb(&mut self, setup: &Setup) {
        let (anyone, other) = (self.any_broker(), self.any_broker());
        let topic = *self.random.choice(&self.topics).unwrap();
        let leader = self.partition(topic).leader.filter(|_| self.random.bool());
        let victim = leader.map_or(anyone, |leader| leader.0);
        let may_destroy = setup.in_sync_min > 1 && self.could_spare(victim);
        // Without syncing, any crash may destroy records.
        if setup.sync && self.random.u8(..3) == 0 {
            let step = *self.random.choice(Step::ALL).unwrap();
            self.surroundings.traps.borrow_mut().arm(step);
        }
        match self.random.u8(..34) {
            0 => self.network().cut(victim, other),
            1 => self.network().cut_one_way(other, victim),
            2 => self.network().cut_one_way(CONTROLLER.0, victim),
            3 => self.network().cut(victim, CONTROLLER.0),
            4 => self.network().unreliability = self.random.f32() / 3.0,
            5 => self.broker_mut(victim).paused = true,
            6 => self.broker_mut(victim).disk_stalled = true,
            7 | 8 => self.broker(victim).begin_shutdown(),
            9 | 10 if setup.sync || may_destroy => {
                let crash = self.random.choice([Crash::Kill, Crash::PowerLoss]);
                self.broker_mut(victim).crash(crash.unwrap());
                self.start(&[anyone]);
            }
            11 | 12 if may_destroy => {
                self.wipe(victim);
                self.start(&[victim]);
            }
            13 if setup.sync => {
                self.quorum.lose_leader();
                BROKERS.into_iter().for_each(|id| self.cut_power(id));
            }
            14 => self.quorum.lose_leader(),
            15 | 16 => self.prefer(topic, anyone),
            17 => self.quorum.elect(Rebalance),
            18..=20 => {
                let mut target = BROKERS.map(NodeId).to_vec();
                self.random.shuffle(&mut target);
                target.truncate(self.random.usize(2..=3));
                self.reassign(topic, Some(target));
            }
            21 if !self.has_unreported_loss() => self.reassign(topic, None),
            _ => self.relieve(),
        }
    }

    fn has_unreported_loss(&self) -> bool {
        let mut brokers = self.brokers.iter();
        brokers.any(|broker| broker.has_unreported_loss(self.quorum.image()))
    }

    /// Whether other brokers are known to have every committed record.
    fn could_spare(&self, victim: i32) -> bool {
        let has_heir = |&topic: &_| {
            let partition = self.partition(topic);
            let mut candidates = partition.in_sync.iter().chain(&partition.eligible);
            candidates.any(|id| id.0 != victim)
        };
        self.topics.iter().all(has_heir) && !self.has_unreported_loss()
    }

    /// Ends most of the faults, so that they overlap but writes still get through.
    fn relieve(&mut self) {
        self.quorum.resume();
        if self.random.u8(..4) > 0 {
            self.network().heal();
        }
        for id in BROKERS {
            if self.random.u8(..4) > 0 {
                self.start(&[id]);
                let broker = self.broker_mut(id);
                (broker.paused, broker.disk_stalled) = (false, false);
            }
        }
    }
}

/// What the runs so far have put to the test.
#[derive(Default)]
struct Coverage {
    crashes: BTreeMap<Step, usize>,
    tally: BTreeMap<&'static str, usize>,
}

impl Coverage {
    fn add(&mut self, world: &World) {
        for (&step, count) in &world.surroundings.traps.borrow().sprung {
            *self.crashes.entry(step).or_default() += count;
        }
        for (what, count) in world.checker().tally() {
            *self.tally.entry(what).or_default() += count;
        }
    }

    fn gaps(&self) -> Vec<String> {
        let spared = Step::ALL.iter().filter(|it| !self.crashes.contains_key(it));
        let unseen = self.tally.iter().filter(|(_, count)| **count == 0);
        let spared = spared.map(|step| format!("a crash at {step:?}"));
        spared.chain(unseen.map(|it| it.0.to_string())).collect()
    }
}

fn seeds_asked_for() -> Option<Range<u64>> {
    let seeds = env::var("SEEDS").ok()?;
    let (first, end) = seeds.split_once("..").expect("SEEDS is a range");
    Some(first.parse().unwrap()..end.parse().unwrap())
}

/// `SEEDS=7..8` replays one run, and a wider range searches further. Without it, seeds are tried
/// until every kind of step has met a crash.
#[test]
fn a_crash_at_any_kind_of_step_loses_and_repeats_nothing() {
    let (asked, mut coverage) = (seeds_asked_for(), Coverage::default());
    let seeds = asked.clone().unwrap_or(0..THOROUGH);
    for seed in seeds.clone() {
        coverage.add(&run(seed));
        if asked.is_none() && seed >= QUICK && coverage.gaps().is_empty() {
            break;
        }
    }
    println!("{:?}\ncrashes: {:?}", coverage.tally, coverage.crashes);
    if seeds.end - seeds.start >= THOROUGH {
        assert_eq!(coverage.gaps(), [""; 0], "what no run had");
    }
}

#[test]
fn a_seed_replays_its_run() {
    let [first, second] = [2, 2].map(run);
    assert!(*first.checker() == *second.checker());
    assert_eq!(first.quorum.image(), second.quorum.image());
}

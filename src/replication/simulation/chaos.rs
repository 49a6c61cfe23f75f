//! Faults drawn from a seed, while clients write to every broker that will take it.
//!
//! Any number of brokers may stop at once. Records are destroyed on only one at a time, and only
//! with `min.insync.replicas=2`, since no more is promised.

use std::env;
use std::time::Duration;

use super::network::CONTROLLER;
use super::{BROKERS, Setup, TICK, World};
use crate::controller::Rebalance;
use crate::model::NodeId;

const FAULTS_PER_RUN: usize = 60;
const PAUSE_MAX_MS: u64 = 800;

fn run(seed: u64) -> World {
    let (in_sync_min, sync) = [(2, true), (2, false), (1, true)][seed as usize % 3];
    let setup = Setup {
        seed,
        replicas: &[1, 2, 3],
        in_sync_min,
        sync,
    };
    let mut world = World::new(&setup);
    for _ in 0..FAULTS_PER_RUN {
        world.disturb(&setup);
        let end = world.now + Duration::from_millis(world.random.u64(..PAUSE_MAX_MS));
        while world.now < end {
            let broker = world.any_broker();
            world.write(broker);
            world.run_for(TICK);
        }
    }
    world.recover();
    world
}

impl World {
    fn any_broker(&mut self) -> i32 {
        self.random.choice(BROKERS).unwrap()
    }

    fn disturb(&mut self, setup: &Setup) {
        let (anyone, other) = (self.any_broker(), self.any_broker());
        let victim = self.leader().filter(|_| self.random.bool());
        let victim = victim.unwrap_or(anyone);
        let may_destroy = setup.in_sync_min > 1 && self.could_spare(victim);
        match self.random.u8(..26) {
            0 => self.network.cut(victim, other),
            1 => self.network.cut_one_way(other, victim),
            2 => self.network.cut_one_way(CONTROLLER.0, victim),
            3 => self.network.cut(victim, CONTROLLER.0),
            4 => self.network.unreliability = self.random.f32() / 3.0,
            5 => self.broker_mut(victim).paused = true,
            6 => self.broker_mut(victim).disk_stalled = true,
            7 => self.broker_mut(victim).begin_shutdown(),
            8 | 9 if setup.sync || may_destroy => {
                self.cut_power(victim);
                self.start(&[anyone]);
            }
            10 | 11 if may_destroy => {
                self.wipe(victim);
                self.start(&[victim]);
            }
            12 if setup.sync => {
                self.quorum.lose_leader();
                BROKERS.into_iter().for_each(|id| self.cut_power(id));
            }
            13 => self.quorum.lose_leader(),
            14 | 15 => self.prefer(anyone),
            16 => _ = self.quorum.ask(Rebalance),
            17 | 18 => {
                let mut target = BROKERS.map(NodeId).to_vec();
                self.random.shuffle(&mut target);
                target.truncate(self.random.usize(2..=3));
                self.reassign(Some(target));
            }
            19 if !self.has_unreported_loss() => self.reassign(None),
            _ => self.relieve(),
        }
    }

    fn has_unreported_loss(&self) -> bool {
        let mut brokers = self.brokers.iter();
        brokers.any(|broker| broker.has_unreported_loss(self.quorum.image()))
    }

    /// Whether another broker is known to have every committed record.
    fn could_spare(&self, victim: i32) -> bool {
        let partition = self.partition();
        let mut candidates = partition.in_sync.iter().chain(&partition.eligible);
        candidates.any(|id| id.0 != victim) && !self.has_unreported_loss()
    }

    /// Ends most of the faults, so that they overlap but writes still get through.
    fn relieve(&mut self) {
        self.quorum.resume(self.now);
        if self.random.u8(..4) > 0 {
            self.network.heal();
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

/// `SEEDS=7..8` replays one run, and a wider range searches further.
#[test]
fn nothing_acknowledged_is_lost_and_the_partition_recovers() {
    let seeds = env::var("SEEDS").unwrap_or_else(|_| "0..60".into());
    let (first, end) = seeds.split_once("..").expect("SEEDS is a range");
    let seeds = first.parse().unwrap()..end.parse().unwrap();
    let counts = Vec::from_iter(seeds.map(|seed| run(seed).checker.acknowledged_count()));
    let mean = counts.iter().sum::<usize>() / counts.len();
    assert!(mean > 10, "the faults left too few writes to check: {mean}");
}

#[test]
fn a_seed_replays_its_run() {
    let [first, second] = [1, 1].map(run);
    assert_eq!(first.checker, second.checker);
    assert_eq!(first.quorum.image(), second.quorum.image());
}

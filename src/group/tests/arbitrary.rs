//! Clients that follow no protocol: seeded requests of both kinds, in any order, with ids and
//! epochs that are right only by chance.

use super::classic::{join, sync};
use super::consumer::Consumer;
use super::*;

const SEEDS: u64 = 100;
const STEPS: usize = 300;

struct Chaos {
    group: Fixture,
    random: fastrand::Rng,
    joining: Vec<Receiver<JoinGroupResponse>>,
    syncing: Vec<Receiver<SyncGroupResponse>>,
    joined: Vec<JoinGroupResponse>,
    consumers: [Consumer; 3],
}

#[test]
fn any_requests_are_all_answered_and_leave_a_group_that_empties() {
    for seed in 0..SEEDS {
        println!("seed {seed}");
        let delay = format!("group.initial.rebalance.delay.ms={}", seed % 2 * 3000);
        let mut chaos = Chaos {
            group: Fixture::new(&["group.max.size=3", &delay]),
            random: fastrand::Rng::with_seed(seed),
            joining: Vec::new(),
            syncing: Vec::new(),
            joined: vec![JoinGroupResponse::default()],
            consumers: ["a", "b", "c"].map(Consumer::new),
        };
        for _ in 0..STEPS {
            chaos.step(seed % 10);
        }
        chaos.group.pass(10 * REBALANCE_MS);
        assert!(chaos.group.state().is_none_or(|state| state == "Empty"));
        chaos.joining.into_iter().map(answered).for_each(drop);
        chaos.syncing.into_iter().map(answered).for_each(drop);
    }
}

impl Chaos {
    fn pick<T, const N: usize>(&mut self, choices: [T; N]) -> T {
        self.random.choice(choices).unwrap()
    }

    /// `modernity` is how many requests in ten are of the consumer protocol.
    fn step(&mut self, modernity: u64) {
        match self.random.u32(..40) {
            0 => self.restart(),
            1..4 => self.group.pass(self.random.i32(0..SESSION_MS)),
            _ if self.random.u64(..10) < modernity => self.consumer_request(),
            _ => self.classic_request(),
        }
        self.joining.retain_mut(|answer| {
            let joined = answer.try_recv().expect("a request was dropped");
            joined.map(|joined| self.joined.push(joined)).is_none()
        });
    }

    fn restart(&mut self) {
        let describe =
            |groups: &mut Groups, turn: &mut Turn| groups.describe_consumer(GROUP, turn).ok();
        let before = self.group.turn(describe);
        self.group.restart();
        assert_eq!(self.group.turn(describe), before);
        self.joining.clear();
        self.syncing.clear();
    }

    fn classic_request(&mut self) {
        let recent = self.joined.iter().rev().take(4);
        let member = self.random.choice(recent).unwrap().clone();
        match self.random.u32(..8) {
            0 => drop(self.group.leave(&member.member_id)),
            1 => drop(self.group.heartbeat(&member)),
            2..4 => self
                .syncing
                .push(self.group.sync(&sync(&member, |_| vec![1]))),
            _ => {
                let protocols = self.pick([&["x"][..], &["x", "y"], &["y", "x", "y"], &["y"]]);
                let request = join(self.pick(["", &member.member_id]), protocols)
                    .with_group_instance_id(self.pick([None, None, Some("i"), Some("j")]).map(wire))
                    .with_rebalance_timeout_ms(self.pick([-1, 0, REBALANCE_MS]));
                let version = self.pick([0, 3, 9]);
                self.joining.push(self.group.join(&request, version));
            }
        }
    }

    fn consumer_request(&mut self) {
        let index = self.random.usize(..self.consumers.len());
        let mut request = self.consumers[index].request.clone();
        request.instance_id = self.pick([None, None, Some("i"), Some("j")]).map(wire);
        match self.random.u32(..12) {
            0 => request.member_epoch = self.pick([-2, -1, 1, i32::MAX]),
            1..3 => {
                request = request
                    .with_member_epoch(0)
                    .with_topic_partitions(Some(Vec::new()))
            }
            3 => request.subscribed_topic_regex = Some(wire(self.pick(["", "t.*", "none"]))),
            4 => request.subscribed_topic_names = Some(Vec::new()),
            5 => request.server_assignor = Some(wire(self.pick(["range", "uniform"]))),
            _ => {}
        }
        match self.group.consumer_heartbeat(&request) {
            Ok(response) if response.assignment.is_some() => self.consumers[index].obey(response),
            _ => {}
        }
    }
}

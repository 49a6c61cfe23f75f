//! Seeded runs in which clients join, leave, crash and stall, answers get lost, the topic
//! grows, and the coordinator restarts from a compacted log.
//!
//! Throughout, no partition has two owners, a commit is accepted only from a client that
//! nobody has succeeded, and no accepted commit is lost. When the faults end, the group settles.

use std::time::{Duration, Instant};

use super::classic::{join, sync};
use super::consumer::Consumer;
use super::*;

const SEEDS: u64 = 40;
const CLIENTS: usize = 5;
const STEP_MS: i32 = 1000;
const FAULTY_STEPS: usize = 600;
const CALM_STEPS: usize = 200;

#[test]
fn classic_groups_stay_safe_under_faults_and_settle() {
    (0..SEEDS).for_each(Simulation::<ClassicClient>::run);
}

#[test]
fn consumer_groups_stay_safe_under_faults_and_settle() {
    (0..SEEDS).for_each(Simulation::<Consumer>::run);
}

/// One process's side of a protocol.
trait Client {
    fn start(id: &str, instance_id: Option<&str>) -> Self;
    /// Sends its next request or takes an answer. Returns whether its partitions were confirmed.
    fn step(&mut self, group: &mut Fixture, loses_answer: bool) -> bool;
    fn stop(&mut self, group: &mut Fixture);
    fn partitions(&self) -> Vec<i32>;
    fn commit(&self, partition: i32, offset: i64) -> OffsetCommitRequest;
}

struct Process<C> {
    client: C,
    /// A client stops working when it has had no confirmation for a session.
    lease: Instant,
    stalled_steps: u32,
}

struct Simulation<C> {
    group: Fixture,
    random: fastrand::Rng,
    processes: [Option<Process<C>>; CLIENTS],
    committed: BTreeMap<i32, i64>,
}

impl<C: Client> Simulation<C> {
    fn run(seed: u64) {
        println!("seed {seed}");
        let delays = [
            "group.initial.rebalance.delay.ms=3000",
            "group.consumer.assignment.interval.ms=2000",
        ];
        let mut simulation = Self {
            group: Fixture::new(if seed.is_multiple_of(2) { &delays } else { &[] }),
            random: fastrand::Rng::with_seed(seed),
            processes: Default::default(),
            committed: BTreeMap::new(),
        };
        simulation.group.random.seed(!seed);
        for step in 0..FAULTY_STEPS + CALM_STEPS {
            simulation.step(step < FAULTY_STEPS);
        }
        let partitions = simulation.group.image.partition_count() as i32;
        assert!(simulation.owners().into_keys().eq(0..partitions));
        assert!(simulation.committed.keys().copied().eq(0..partitions));
        assert_eq!(simulation.group.state().unwrap(), "Stable");
    }

    fn step(&mut self, has_faults: bool) {
        self.group.pass(STEP_MS);
        match self.random.u32(..200) {
            0..4 if has_faults => self.group.restart(),
            4 if has_faults => self.group.grow_topic(),
            _ => {}
        }
        for slot in 0..CLIENTS {
            if has_faults {
                self.disturb(slot);
            }
            self.work(slot, has_faults);
            self.commit(slot);
        }
        assert_eq!(self.group.offsets(), self.committed);
    }

    fn disturb(&mut self, slot: usize) {
        let Some(process) = &mut self.processes[slot] else {
            return;
        };
        match self.random.u32(..300) {
            0 => self.processes[slot] = None,
            1 => process.stalled_steps = self.random.u32(..100),
            2..5 => {
                process.client.stop(&mut self.group);
                self.processes[slot] = None;
            }
            _ => {}
        }
    }

    fn work(&mut self, slot: usize, has_faults: bool) {
        let now = self.group.now;
        match &mut self.processes[slot] {
            None if self.random.u32(..10) == 0 => {
                let instance_id = (slot < 2).then(|| slot.to_string());
                let id = self.random.u64(..).to_string();
                self.processes[slot] = Some(Process {
                    client: C::start(&id, instance_id.as_deref()),
                    lease: now,
                    stalled_steps: 0,
                });
            }
            None => {}
            Some(process) if process.stalled_steps > 0 => process.stalled_steps -= 1,
            Some(process) => {
                let loses_answer = has_faults && self.random.u32(..8) == 0;
                if process.client.step(&mut self.group, loses_answer) {
                    process.lease = now + Duration::from_millis(SESSION_MS as u64);
                }
            }
        }
    }

    /// Even a client whose lease has ended tries, as one does that wakes from a pause.
    fn commit(&mut self, slot: usize) {
        let owners = self.owners();
        let Some(Process { client, .. }) = &self.processes[slot] else {
            return;
        };
        if let Some(partition) = self.random.choice(client.partitions()) {
            let offset = self.random.i64(0..);
            if self.group.commit(&client.commit(partition, offset)).is_ok() {
                assert!(owners.get(&partition).is_none_or(|owner| *owner == slot));
                self.committed.insert(partition, offset);
            }
        }
    }

    fn owners(&self) -> BTreeMap<i32, usize> {
        let mut owners = BTreeMap::new();
        for (slot, process) in self.processes.iter().enumerate() {
            let working = process.iter().filter(|it| it.lease > self.group.now);
            for partition in working.flat_map(|process| process.client.partitions()) {
                let other = owners.insert(partition, slot);
                assert_eq!(other, None, "client {slot} also owns partition {partition}");
            }
        }
        owners
    }
}

impl Client for Consumer {
    fn start(id: &str, instance_id: Option<&str>) -> Self {
        let mut consumer = Self::new(id);
        consumer.request.instance_id = instance_id.map(wire);
        consumer.request.server_assignor = id.ends_with(['0', '1']).then(|| "range".into());
        consumer
    }

    fn step(&mut self, group: &mut Fixture, loses_answer: bool) -> bool {
        match group.consumer_heartbeat(&self.request) {
            _ if loses_answer => return false,
            Ok(response) => self.obey(response),
            Err(_) => {
                self.request.member_epoch = 0;
                self.request.topic_partitions = Some(Vec::new());
            }
        }
        true
    }

    fn stop(&mut self, group: &mut Fixture) {
        let is_static = self.request.instance_id.is_some();
        self.send_epoch(group, if is_static { -2 } else { -1 }).ok();
    }

    fn partitions(&self) -> Vec<i32> {
        self.owned()
    }

    fn commit(&self, partition: i32, offset: i64) -> OffsetCommitRequest {
        commit(self.identity(), partition, offset)
    }
}

/// Gives up everything before it rejoins, and as leader deals the partitions out in turn.
struct ClassicClient {
    request: JoinGroupRequest,
    joined: JoinGroupResponse,
    /// The size of the topic at the last assignment, which matters to a leader.
    known_partitions: usize,
    stage: Stage,
}

enum Stage {
    Outside,
    Joining(Receiver<JoinGroupResponse>),
    Syncing(Receiver<SyncGroupResponse>),
    Owning(Vec<i32>),
}

impl ClassicClient {
    fn take_join_answer(&mut self, joined: JoinGroupResponse, group: &mut Fixture) -> Stage {
        match outcome(joined.error_code) {
            Ok(()) | Err(ErrorCode::MemberIdRequired) => {
                self.request.member_id = joined.member_id.clone()
            }
            Err(_) => self.request.member_id = "".into(),
        }
        if joined.error_code != 0 {
            return Stage::Outside;
        }
        let partitions = group.image.partition_count();
        self.known_partitions = if joined.skip_assignment {
            0
        } else {
            partitions
        };
        let deal = |position| {
            let dealt = (position..partitions).step_by(joined.members.len());
            dealt.map(|partition| partition as u8).collect()
        };
        let synced = group.sync(&sync(&joined, deal));
        self.joined = joined;
        Stage::Syncing(synced)
    }
}

impl Client for ClassicClient {
    fn start(_: &str, instance_id: Option<&str>) -> Self {
        Self {
            request: join("", &["deal"]).with_group_instance_id(instance_id.map(wire)),
            joined: JoinGroupResponse::default(),
            known_partitions: 0,
            stage: Stage::Outside,
        }
    }

    fn step(&mut self, group: &mut Fixture, loses_answer: bool) -> bool {
        self.stage = match &mut self.stage {
            Stage::Outside => Stage::Joining(group.join(&self.request, 9)),
            Stage::Joining(answer) => match answer.try_recv() {
                Ok(None) => return false,
                Ok(Some(joined)) if !loses_answer => self.take_join_answer(joined, group),
                _ => Stage::Outside,
            },
            Stage::Syncing(answer) => match answer.try_recv() {
                Ok(None) => return false,
                Ok(Some(synced)) if !loses_answer && synced.error_code == 0 => {
                    Stage::Owning(synced.assignment.iter().map(|it| i32::from(*it)).collect())
                }
                _ => Stage::Outside,
            },
            Stage::Owning(_) => {
                let is_leader = self.joined.leader == self.joined.member_id;
                let has_grown = group.image.partition_count() > self.known_partitions;
                match group.heartbeat(&self.joined) {
                    _ if loses_answer => return false,
                    Ok(()) if !(is_leader && has_grown) => return true,
                    _ => Stage::Outside,
                }
            }
        };
        false
    }

    fn stop(&mut self, group: &mut Fixture) {
        if self.request.group_instance_id.is_none() {
            group.leave(&self.request.member_id).ok();
        }
    }

    fn partitions(&self) -> Vec<i32> {
        match &self.stage {
            Stage::Owning(partitions) => partitions.clone(),
            _ => Vec::new(),
        }
    }

    fn commit(&self, partition: i32, offset: i64) -> OffsetCommitRequest {
        commit(
            (&self.joined.member_id, self.joined.generation_id),
            partition,
            offset,
        )
    }
}

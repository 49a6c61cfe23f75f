//! The faults that strike a cluster of three, in an order that a seed decides.
//!
//! Each is over when [`Fault::strike`] returns, though the cluster may still be catching up.
//! None takes away more than three replicas with `min.insync.replicas=2` promise to survive.

use std::sync::Mutex;
use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;

use super::run::{COPIERS, SUBSCRIBERS, announce};
use super::workload::Workload;
use crate::fixture::Cluster;
use crate::fixture::cluster::NodeId;

/// Longer than a broker's session and than a follower may lag.
const LONGEST_MS: u64 = 4000;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Kill,
    Pause,
    Isolate,
    /// Of the link between the victim and another node.
    Cut,
    /// One reply in twenty between nodes breaks its connection.
    LoseReplies,
    Wipe,
    /// Of the victim, while another node is paused.
    KillDuringPause,
    KillAll,
    RollingRestart,
    /// The victim's replicas are taken away, and then given back.
    Reassign,
    /// The same, and another node is killed as they are refilled.
    KillDuringReassign,
}

const KINDS: [Kind; 11] = [
    Kind::Kill,
    Kind::Pause,
    Kind::Isolate,
    Kind::Cut,
    Kind::LoseReplies,
    Kind::Wipe,
    Kind::KillDuringPause,
    Kind::KillAll,
    Kind::RollingRestart,
    Kind::Reassign,
    Kind::KillDuringReassign,
];

#[derive(Clone, Copy, Debug)]
enum Victim {
    Node(NodeId),
    ActiveController,
    GroupCoordinator(&'static str),
    TransactionCoordinator(&'static str),
}

pub struct Fault {
    kind: Kind,
    victim: Victim,
    duration: Duration,
    /// Whether a fault of one node lasts until it is fenced and the others take writes again.
    until_failover: bool,
    /// Whether the next fault waits for groups and transactions, or only for writes.
    until_recovery: bool,
    random: Rng,
}

/// Deals out every kind of fault once in each round.
pub struct Schedule {
    random: Rng,
    round: Vec<Kind>,
    dealt: usize,
}

impl Schedule {
    pub fn new(random: Rng) -> Self {
        let (round, dealt) = (Vec::new(), 0);
        Self {
            random,
            round,
            dealt,
        }
    }

    pub fn is_in_first_round(&self) -> bool {
        self.dealt < KINDS.len()
    }

    pub fn next_fault(&mut self) -> Fault {
        let is_first_round = self.is_in_first_round();
        let random = &mut self.random;
        if self.round.is_empty() {
            self.round = KINDS.to_vec();
            random.shuffle(&mut self.round);
        }
        self.dealt += 1;
        let victim = match random.u8(..4) {
            0 => Victim::Node(random.i32(1..=3)),
            1 => Victim::ActiveController,
            2 => Victim::GroupCoordinator(random.choice(SUBSCRIBERS).unwrap().0),
            _ => Victim::TransactionCoordinator(random.choice(COPIERS).unwrap()),
        };
        Fault {
            kind: self.round.pop().unwrap(),
            victim,
            duration: Duration::from_millis(random.u64(..LONGEST_MS)),
            until_failover: is_first_round || random.bool(),
            until_recovery: random.u8(..3) == 0,
            random: random.fork(),
        }
    }
}

impl Fault {
    pub fn strike(mut self, cluster: &mut Cluster, workload: &Workload) {
        let victim = match self.victim {
            Victim::Node(id) => id,
            Victim::ActiveController => cluster.active_controller(),
            Victim::GroupCoordinator(group) => cluster.group_coordinator(group),
            Victim::TransactionCoordinator(id) => cluster.transaction_coordinator(id),
        };
        let other = 1 + (victim + self.random.i32(0..2)) % 3;
        let (kind, role) = (self.kind, self.victim);
        announce(format!(
            "{kind:?} of node {victim} as {role:?}; the other is {other}"
        ));
        let last = |cluster: &Cluster| {
            if self.until_failover {
                cluster.wait_until_fenced(victim);
                workload.wait_for_writes();
            } else {
                sleep(self.duration);
            }
        };
        match self.kind {
            Kind::Kill => {
                cluster.kill(victim);
                last(cluster);
                cluster.launch(&[victim]);
            }
            Kind::Pause => {
                cluster.pause(victim);
                last(cluster);
                cluster.resume(victim);
            }
            Kind::Isolate => {
                cluster.network().isolate(victim);
                last(cluster);
                cluster.network().heal();
            }
            Kind::Cut => {
                cluster.network().cut(victim, other);
                sleep(self.duration);
                cluster.network().heal();
            }
            Kind::LoseReplies => {
                let random = Mutex::new(self.random);
                let is_unlucky = move || random.lock().unwrap().u8(..20) == 0;
                let _trap =
                    (cluster.network()).lose(move |message| message.is_reply && is_unlucky());
                sleep(self.duration);
            }
            Kind::Wipe => {
                cluster.kill(victim);
                cluster.wipe(victim);
                cluster.launch(&[victim]);
                // Until it has refilled, losing a second disk would be too much.
                cluster.wait_until_voting(victim);
                cluster.wait_until_all_is_whole();
            }
            Kind::KillDuringPause => {
                cluster.pause(other);
                cluster.kill(victim);
                cluster.spawn(victim);
                sleep(self.duration);
                cluster.resume(other);
                cluster[victim].wait_until_ready();
            }
            Kind::KillAll => {
                let all = cluster.nodes();
                all.iter().for_each(|&id| cluster.kill(id));
                cluster.launch(&all);
            }
            Kind::RollingRestart => {
                for id in cluster.nodes() {
                    cluster.wait_until_all_is_whole();
                    cluster.restart(id);
                }
            }
            Kind::Reassign | Kind::KillDuringReassign => {
                let mut brokers = cluster.brokers();
                brokers.sort_by_key(|&id| id != victim);
                workload.move_to(cluster, &brokers[1..]);
                workload.wait_until_left(cluster, victim);
                workload.move_to(cluster, &brokers);
                if self.kind == Kind::KillDuringReassign {
                    cluster.crash_and_restart(other);
                }
                cluster.wait_until_all_is_whole();
            }
        }
        match self.until_recovery {
            true => workload.wait_for_everyone(),
            false => workload.wait_for_writes(),
        }
    }
}

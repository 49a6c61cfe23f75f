//! Real clients work while nodes and links fail, and their history must show no anomaly.
//!
//! `CHAOS_SEED` fixes the faults and the clients' choices, though not their timing.
//! `CHAOS_SECONDS` repeats the faults for that long. Without it each kind strikes once.
//! `scripts/chaos` sets them.

mod audit;
mod copier;
mod faults;
mod hangs;
mod readers;
mod run;
mod scout;
mod workload;
mod writers;

use std::time::{Duration, Instant};

use fastrand::Rng;
use kafka_protocol::messages::{BrokerId, UnregisterBrokerRequest};

use crate::fixture::Cluster;
use crate::fixture::cluster::{IMPATIENT, Role};
use faults::Schedule;
use workload::Workload;

/// A long run is judged in sessions, each with topics of its own, which bounds disk and memory.
const SESSION: Duration = Duration::from_secs(150);

const SETTINGS: [&str; 11] = [
    "auto.create.topics.enable=false",
    "log.roll.ms=5000",
    "log.cleaner.backoff.ms=1000",
    "log.cleaner.delete.retention.ms=500",
    "log.cleaner.min.cleanable.ratio=0.1",
    "min.insync.replicas=2",
    "group.consumer.min.heartbeat.interval.ms=500",
    "group.consumer.heartbeat.interval.ms=500",
    "group.consumer.min.session.timeout.ms=6000",
    "group.consumer.session.timeout.ms=6000",
    "transaction.abort.timed.out.transaction.cleanup.interval.ms=500",
];

fn variable(name: &str) -> Option<u64> {
    let value = std::env::var(name).ok()?;
    Some(
        value
            .parse()
            .unwrap_or_else(|_| panic!("{name} is no number")),
    )
}

fn seeded() -> Rng {
    let seed = variable("CHAOS_SEED").unwrap_or_else(|| fastrand::u64(..1_000_000));
    println!("CHAOS_SEED={seed}");
    Rng::with_seed(seed)
}

fn prepare() -> Cluster {
    Cluster::prepare_with_network(&[Role::Both; 3], &[&SETTINGS[..], &IMPATIENT].concat())
}

#[test]
fn faults_of_every_kind_lose_and_repeat_nothing() {
    let mut random = seeded();
    let mut cluster = prepare().launched();
    let mut schedule = Schedule::new(random.fork());
    let mut left = Duration::from_secs(variable("CHAOS_SECONDS").unwrap_or(0));
    for session in 1.. {
        let workload = Workload::start(&cluster, session, random.fork());
        let began = Instant::now();
        while schedule.is_in_first_round() || began.elapsed() < left.min(SESSION) {
            schedule.next_fault().strike(&mut cluster, &workload);
        }
        left = left.saturating_sub(began.elapsed());
        workload.finish(&cluster);
        if left.is_zero() {
            break;
        }
    }
}

#[test]
fn brokers_join_and_leave_amid_crashes_and_nothing_is_lost() {
    let mut cluster = prepare();
    let newcomer = cluster.add(Role::Broker);
    cluster.launch(&[1, 2, 3]);
    let workload = Workload::start(&cluster, 1, seeded());

    cluster.launch(&[newcomer]);
    // Cut off, so that the crashes come while the moves are under way.
    cluster.network().isolate(newcomer);
    workload.move_to(&cluster, &[2, 3, newcomer]);
    cluster.crash_and_restart(cluster.active_controller());
    cluster.network().heal();
    cluster.crash_and_restart(newcomer);
    workload.wait_until_left(&cluster, 1);

    workload.move_to(&cluster, &[1, 2, 3]);
    cluster.kill(newcomer);
    workload.wait_until_left(&cluster, newcomer);
    let request = UnregisterBrokerRequest::default().with_broker_id(BrokerId(newcomer));
    assert_eq!(cluster.client().call(&request).error_code, 0);
    workload.finish(&cluster);
}

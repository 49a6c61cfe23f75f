//! Real clients work while nodes and links fail, and their history must show no anomaly.
//!
//! `CHAOS_SEED` fixes the faults and the clients' choices, though not their timing.
//! `CHAOS_SECONDS` repeats the faults for that long. Without it each kind strikes once.

mod audit;
mod copier;
mod faults;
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

const SETTINGS: [&str; 6] = [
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
    let workload = Workload::start(&cluster, random.fork());
    let end = Instant::now() + Duration::from_secs(variable("CHAOS_SECONDS").unwrap_or(0));
    let mut schedule = Schedule::new(random);
    while schedule.is_in_first_round() || Instant::now() < end {
        schedule.next_fault().strike(&mut cluster, &workload);
    }
    workload.finish(&cluster);
}

#[test]
fn brokers_join_and_leave_amid_crashes_and_nothing_is_lost() {
    let mut cluster = prepare();
    let newcomer = cluster.add(Role::Broker);
    cluster.launch(&[1, 2, 3]);
    let workload = Workload::start(&cluster, seeded());
    let move_all = |cluster: &Cluster, replicas: [_; 3]| {
        for (topic, index) in workload.partitions() {
            let mut replicas = replicas;
            replicas.rotate_left(index as usize % 3);
            cluster.reassign(&topic, index, &replicas);
        }
    };
    let wait_until_left = |cluster: &Cluster, broker| {
        for (topic, index) in workload.partitions() {
            let what = "the move is complete";
            cluster.wait_for(&topic, index, what, |state| {
                !state.replicas.contains(&broker)
            });
        }
        workload.wait_for_writes();
    };

    cluster.launch(&[newcomer]);
    // Cut off, so that the crashes come while the moves are under way.
    cluster.network().isolate(newcomer);
    move_all(&cluster, [2, 3, newcomer]);
    cluster.crash_and_restart(cluster.active_controller());
    cluster.network().heal();
    cluster.crash_and_restart(newcomer);
    wait_until_left(&cluster, 1);

    move_all(&cluster, [1, 2, 3]);
    cluster.kill(newcomer);
    wait_until_left(&cluster, newcomer);
    let request = UnregisterBrokerRequest::default().with_broker_id(BrokerId(newcomer));
    assert_eq!(cluster.client().call(&request).error_code, 0);
    workload.finish(&cluster);
}

//! Under each kind of overload, and under all at once, the broker stays within a budget of
//! 256 MiB and serves a well-behaved client throughout.
//!
//! The whole resident size counts, so these need a release build in `CORELOG_BINARY`.

mod cap;
mod loads;
mod witness;

use std::sync::{Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use crate::fixture::Broker;
use cap::Cap;
use loads::{Load, Target};
use witness::Witness;

const BUDGET: usize = 256 << 20;

const ROUND_PAUSE: Duration = Duration::from_millis(20);
const ROUNDS_AFTER_RESTART: usize = 9;

/// Two at once would need more descriptors than a process usually has.
static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

macro_rules! overloads {
    ($($name:ident),* $(,)?) => {
        $(
            #[test]
            #[ignore = "needs a release build and 20,000 descriptors"]
            fn $name() {
                withstands(stringify!($name), &[loads::$name]);
            }
        )*

        #[test]
        #[ignore = "needs a release build and 20,000 descriptors"]
        fn all_at_once() {
            withstands("all_at_once", &[$(loads::$name),*]);
        }
    };
}

overloads! {
    ten_thousand_connections,
    clients_that_never_read,
    frames_that_never_finish,
    decompression_bombs,
    huge_arrays,
    a_million_producer_ids,
    endless_groups_and_transactional_ids,
    producers_faster_than_the_disk,
}

fn withstands(name: &str, loads: &[Load]) {
    let _alone = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    for shards in [1, 2] {
        let cap = Cap::new(BUDGET);
        let mut broker = Broker::prepare(&[
            &format!("corelog.memory.bytes={BUDGET}"),
            &format!("corelog.shards={shards}"),
        ]);
        let (command, limit) = match &cap {
            Ok(cap) => (cap.around(&broker.command()), "in a cgroup".to_owned()),
            Err(error) => (broker.command(), format!("without a cgroup ({error})")),
        };
        broker.launch_with(command);
        let witness = serve_during(&broker, shards, loads);
        let peak = broker.memory("VmHWM");
        println!(
            "{name}, corelog.shards={shards}, {limit}: a peak of {} MiB; {} rounds, the longest {:.0?}",
            peak >> 20,
            witness.rounds,
            witness.longest_round
        );
        assert!(peak <= BUDGET);
    }
}

/// The witness works while the loads run, and starts anew while their connections are still open.
fn serve_during(broker: &Broker, shards: usize, loads: &[Load]) -> Witness {
    let (mut witness, target) = (Witness::new(broker), &Target::new(broker, shards));
    thread::scope(|scope| {
        let running = Vec::from_iter(loads.iter().map(|load| scope.spawn(move || load(target))));
        while !running.iter().all(|load| load.is_finished()) {
            witness.round();
            thread::sleep(ROUND_PAUSE);
        }
        let _open = Vec::from_iter(running.into_iter().map(|load| load.join().unwrap()));
        witness.restart();
        for _ in 0..ROUNDS_AFTER_RESTART {
            witness.round();
            thread::sleep(ROUND_PAUSE);
        }
    });
    witness
}

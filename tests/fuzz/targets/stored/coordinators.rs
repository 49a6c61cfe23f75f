//! The records of groups, of consumers' subscriptions and of transactions.
//!
//! A coordinator that has loaded them must outlast every timeout that they set.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use corelog::config::BrokerConfig;
use corelog::model::Timestamp;
use corelog::record::Batch;
use corelog::state_machine::{Log, StateMachine, Turn};

use super::metadata::cluster;
use crate::targets::input::{Input, joined};
use crate::targets::records::records_of;
use crate::targets::requests;

/// Keys and values in turn. An empty value is a tombstone.
pub fn load<M: StateMachine>(mut input: Input) {
    static CONFIG: LazyLock<BrokerConfig> = LazyLock::new(BrokerConfig::default);
    let mut machine = M::default();
    while !input.0.is_empty() {
        let (Input(key), Input(value)) = (input.part(), input.part());
        let value = Some(value).filter(|value| !value.is_empty());
        if machine.replay(key, value).is_err() {
            return;
        }
    }
    let (cluster, mut log) = (cluster(), Log::default());
    let mut turn = Turn {
        now: Instant::now(),
        wall_clock: Timestamp(1_800_000_000_000),
        image: cluster.image(),
        config: &CONFIG,
        random: &mut fastrand::Rng::with_seed(0),
        log: &mut log,
        room: usize::MAX,
        reserve: 0,
    };
    machine.resume(&mut turn);
    for pause in [1, 100, 3_000_000, 3_000_000].map(Duration::from_secs) {
        turn.now += pause;
        turn.wall_clock.0 += pause.as_millis() as i64;
        machine.wake(&mut turn);
    }
    for batch in log.take_batches() {
        for record in records_of(&batch).unwrap() {
            let loaded = M::default().replay(&record.key.unwrap(), record.value.as_deref());
            loaded.expect("a coordinator can read its own record");
        }
    }
}

/// Runs of the records in one of the internal topics.
pub fn logs(topic: usize) -> Vec<Vec<u8>> {
    let log = requests::remains().internal_topics[topic].clone();
    let batches = Batch::split(log).map(Result::unwrap);
    let batches = batches.filter(|batch| !batch.header.is_control());
    let records = batches.flat_map(|batch| records_of(&batch).unwrap());
    let records =
        Vec::from_iter(records.map(|it| [it.key, it.value].map(Option::unwrap_or_default)));
    assert!(!records.is_empty());
    let runs = records.chunks(1).chain(records.windows(6));
    runs.map(|run| joined(run.as_flattened())).collect()
}

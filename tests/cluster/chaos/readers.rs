//! The clients that only look: members of groups, and a watcher of the offsets that must rise.

use std::collections::BTreeMap;
use std::mem::take;
use std::sync::{Arc, Mutex};
use std::thread::sleep;
use std::time::{Duration, Instant};

use rdkafka::ClientContext;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer as _, ConsumerContext, Rebalance};

use super::hangs::consume_with;
use super::run::{COPIERS, Run, SOCKET_TIMEOUT, SUBSCRIBERS, TOPICS, all_partitions, partition};
use super::scout::Scout;
use super::workload::Shift;
use crate::history::{Commit, Consumer, Mark, Outcome, Partition, Place};

const FETCH_SIZE_MAX: usize = 8000;
const COMMIT_INTERVAL: Duration = Duration::from_millis(400);
const WATCH_INTERVAL: Duration = Duration::from_millis(100);
pub const POLL_TIMEOUT: Duration = Duration::from_millis(50);

pub const CONSUMING: [&str; 5] = [
    "isolation.level=read_committed",
    "enable.auto.commit=false",
    "auto.offset.reset=earliest",
    "fetch.error.backoff.ms=100",
    "fetch.wait.max.ms=200",
];

struct Member {
    run: Arc<Run>,
    consumer: Consumer,
    /// The offsets to commit next, of partitions that it still owns.
    positions: Mutex<BTreeMap<Partition, Place>>,
}

impl ClientContext for Member {}

impl ConsumerContext for Member {
    fn pre_rebalance(&self, _: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        if let Rebalance::Assign(moved) | Rebalance::Revoke(moved) = rebalance {
            for element in moved.elements() {
                let partition = partition(element.topic(), element.partition());
                self.positions.lock().unwrap().remove(&partition);
                self.run.note_move(self.consumer, partition);
            }
        }
    }
}

/// Reads every topic as a member of a group, a few bytes at a time, and commits what it has read.
pub fn read(mut shift: Shift, consumer: Consumer, protocol: &str) {
    let run = &shift.run;
    let mut config = run.config(&CONSUMING);
    config.set("group.id", consumer.group);
    config.set("group.protocol", protocol);
    let fetch_size = shift.random.usize(1..FETCH_SIZE_MAX);
    config.set("max.partition.fetch.bytes", fetch_size.to_string());
    if protocol == "classic" {
        config.set("session.timeout.ms", "6000");
        config.set("heartbeat.interval.ms", "500");
    }
    let member = Member {
        run: run.clone(),
        consumer,
        positions: Mutex::default(),
    };
    let source: BaseConsumer<_> = config.create_with_context(member).unwrap();
    source.subscribe(&TOPICS.map(|it| run.name_of(it))).unwrap();
    consume_with(source, move |source| {
        while shift.goes_on() {
            let due = Instant::now() + COMMIT_INTERVAL;
            while Instant::now() < due {
                if let Some(Ok(message)) = source.poll(POLL_TIMEOUT) {
                    let Place { partition, offset } = shift.run.note_poll(consumer, &message);
                    let mut positions = source.context().positions.lock().unwrap();
                    positions.insert(partition, partition.at(offset + 1));
                }
            }
            commit(source);
        }
    });
}

fn commit(source: &BaseConsumer<Member>) {
    let Member {
        run,
        consumer,
        positions,
    } = &**source.context();
    let positions = take(&mut *positions.lock().unwrap());
    if positions.is_empty() {
        return;
    }
    let (start, began) = (run.now(), Instant::now());
    let list = run.partition_list(positions.values().copied());
    // librdkafka retries, so a refusal may follow an attempt that took effect, and a slow success
    // may precede one.
    let outcome = match source.commit(&list, CommitMode::Sync) {
        Ok(()) if began.elapsed() < SOCKET_TIMEOUT => Outcome::Ok,
        _ => Outcome::Unknown,
    };
    let during = start..run.now();
    run.history()
        .commits
        .extend(positions.into_values().map(|place| Commit {
            group: consumer.group,
            place,
            during: during.clone(),
            outcome,
        }));
}

/// Reads high watermarks, last stable offsets and committed offsets, over and over.
pub fn watch_marks(mut shift: Shift) {
    let mut scout = Scout::new(shift.run.clone(), shift.random.fork());
    let partitions = Vec::from_iter(all_partitions());
    let groups = [COPIERS, SUBSCRIBERS.map(|(group, _)| group)].concat();
    while shift.goes_on() {
        let partition = *shift.random.choice(&partitions).unwrap();
        for mark in [Mark::HighWatermark, Mark::LastStable] {
            if scout.read_end(partition, mark).is_none() {
                scout.look_around();
            }
        }
        if shift.random.u8(..4) == 0 {
            scout.read_offsets(shift.random.choice(&groups).unwrap());
        }
        sleep(WATCH_INTERVAL);
    }
}

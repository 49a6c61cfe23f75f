//! Gathers records into batches as Kafka's producer does.
//!
//! A broker is ready once one of its batches is full or has lingered long enough. A request
//! then takes the first batch of each of its partitions, full or not. Records without a key
//! stay with one partition for `batch.size` bytes.

use std::collections::VecDeque;
use std::sync::Arc;

use corelog::record::{BatchBuilder, Codec};

use super::pace::{Pace, Schedule};
use super::payload::{KEY_SIZE, Payload, TIME_SIZE};
use super::source::{Due, Leaders, Moment, Outgoing, Source};
use super::tally::Tally;
use super::template::Template;
use super::workload::{RECORD_OVERHEAD, Workload};
use super::{MILLISECOND, Nanos};

/// Records are appended this many at a time, so that responses are not kept waiting.
const APPENDS_PER_TURN: usize = 512;

/// While batches linger, records are appended this often, not each at its own instant.
const APPEND_INTERVAL: Nanos = 100_000;

struct Gathering {
    builder: BatchBuilder,
    due: Vec<Nanos>,
    /// What its records hold of `buffer.memory`.
    charge: usize,
}

#[derive(Default)]
struct BrokerQueue {
    /// The partitions that have batches.
    waiting: VecDeque<usize>,
    /// When the first of those batches must leave.
    ready_at: Option<Nanos>,
}

pub struct Accumulator {
    workload: Arc<Workload>,
    leaders: Arc<Leaders>,
    pace: Pace,
    payload: Payload,
    value: Vec<u8>,
    /// For each partition. Only the last batch takes more records.
    batches: Vec<VecDeque<Gathering>>,
    brokers: Vec<BrokerQueue>,
    buffered: usize,
    sticky_partition: usize,
    sticky_bytes: usize,
    /// Compressed over uncompressed size, as last seen: `batch.size` counts compressed bytes.
    shrinkage: f64,
    appended_at: Nanos,
}

impl Accumulator {
    pub fn new(
        workload: Arc<Workload>,
        producer: u32,
        leaders: Arc<Leaders>,
        payload: Payload,
    ) -> Self {
        let partitions = leaders.of_partition.len();
        Self {
            pace: Pace::new(producer, workload.producers, 1),
            payload,
            value: Vec::new(),
            batches: (0..partitions).map(|_| VecDeque::new()).collect(),
            brokers: (0..leaders.brokers)
                .map(|_| BrokerQueue::default())
                .collect(),
            buffered: 0,
            sticky_partition: producer as usize * partitions / workload.producers as usize,
            sticky_bytes: 0,
            shrinkage: 1.0,
            appended_at: 0,
            workload,
            leaders,
        }
    }

    fn has_memory(&self) -> bool {
        self.buffered <= self.workload.buffer_memory
    }

    fn append_due_records(&mut self, moment: &Moment) {
        self.appended_at = moment.now;
        for _ in 0..APPENDS_PER_TURN {
            match self.pace.next_due(moment.schedule, moment.now) {
                Some(due) if due <= moment.now && self.has_memory() => self.append(due, moment),
                _ => break,
            }
            self.pace.take();
        }
    }

    fn append(&mut self, due: Nanos, moment: &Moment) {
        let key = self.payload.next_key();
        self.value.clear();
        self.value.extend_from_slice(self.payload.next_value());
        if self.workload.carries_times() {
            let time_at = self.value.len() - TIME_SIZE;
            self.value[time_at..].copy_from_slice(&due.to_be_bytes());
        }
        let size = key.map_or(0, |_| KEY_SIZE) + self.value.len() + RECORD_OVERHEAD;
        let partition = self.choose_partition(key, size);

        let last = self.batches[partition].back();
        if last.is_none_or(|batch| self.overflows(batch, size)) {
            self.open_batch(partition);
        }
        let batch = self.batches[partition].back_mut().expect("one was opened");
        let key = key.map(u64::to_be_bytes);
        let key = key.as_ref().map(|key| key.as_slice());
        batch
            .builder
            .push(moment.wall_clock, key, Some(&self.value));
        batch.due.push(due);
        batch.charge += size;
        self.buffered += size;
        self.note_readiness(partition);
    }

    fn choose_partition(&mut self, key: Option<u64>, size: usize) -> usize {
        let partitions = self.batches.len();
        if let Some(key) = key {
            return fastrand::Rng::with_seed(key).usize(..partitions);
        }
        if (self.sticky_bytes + size) as f64 * self.shrinkage > self.workload.batch_size as f64 {
            self.sticky_partition = (self.sticky_partition + 1) % partitions;
            self.sticky_bytes = 0;
        }
        self.sticky_bytes += size;
        self.sticky_partition
    }

    /// Whether `more` bytes would take the batch past its limit.
    fn overflows(&self, batch: &Gathering, more: usize) -> bool {
        let limit = self.workload.batch_size.min(self.workload.max_request_size);
        (batch.builder.size() + more) as f64 * self.shrinkage > limit as f64
    }

    fn open_batch(&mut self, partition: usize) {
        if self.batches[partition].is_empty() {
            let broker = self.leaders.of_partition[partition];
            self.brokers[broker].waiting.push_back(partition);
        }
        self.batches[partition].push_back(Gathering {
            builder: BatchBuilder::new(self.workload.codec),
            due: Vec::new(),
            charge: 0,
        });
    }

    /// Brings forward the broker's next request to when this partition needs it.
    fn note_readiness(&mut self, partition: usize) {
        let batches = &self.batches[partition];
        let first = &batches[0];
        let is_full = batches.len() > 1 || self.overflows(first, 1) || !self.has_memory();
        let linger = Nanos::from(self.workload.linger_ms) * MILLISECOND;
        let ready_at = first.due[0] + if is_full { 0 } else { linger };
        let broker = &mut self.brokers[self.leaders.of_partition[partition]];
        broker.ready_at = Some(broker.ready_at.map_or(ready_at, |at| at.min(ready_at)));
    }

    fn drain(&mut self, broker: usize, request: &mut Vec<Outgoing>) {
        let mut size = 0;
        for _ in 0..self.brokers[broker].waiting.len() {
            let partition = self.brokers[broker].waiting[0];
            let expected = self.batches[partition][0].builder.size() as f64 * self.shrinkage;
            if size > 0 && size + expected as usize > self.workload.max_request_size {
                break;
            }
            let batch = self.seal_first(partition);
            size += batch.template.size();
            request.push(batch);
            if self.batches[partition].is_empty() {
                self.brokers[broker].waiting.pop_front();
            } else {
                self.brokers[broker].waiting.rotate_left(1);
            }
        }
        self.brokers[broker].ready_at = None;
        for position in 0..self.brokers[broker].waiting.len() {
            self.note_readiness(self.brokers[broker].waiting[position]);
        }
    }

    fn seal_first(&mut self, partition: usize) -> Outgoing {
        let batch = self.batches[partition].pop_front().expect("it is waiting");
        self.buffered -= batch.charge;
        let uncompressed = batch.builder.size();
        let template = Template::new(batch.builder.finish());
        if self.workload.codec != Codec::None {
            // A twentieth to spare, as in Kafka, since the next batch may shrink less.
            self.shrinkage = 1.05 * template.size() as f64 / uncompressed as f64;
        }
        Outgoing {
            partition,
            template: Arc::new(template),
            due: Due::Each(batch.due),
        }
    }

    /// The broker with room that is ready first, and when. Once no more records will come,
    /// nothing lingers.
    fn first_ready(&self, moment: &Moment) -> Option<(Nanos, usize)> {
        let is_flushing = self.pace.next_due(moment.schedule, moment.now).is_none();
        (self.brokers.iter().enumerate())
            .filter(|(broker, _)| moment.has_room[*broker])
            .filter_map(|(broker, queue)| Some((queue.ready_at?, broker)))
            .min()
            .map(|(at, broker)| (if is_flushing { moment.now } else { at }, broker))
    }
}

impl Source for Accumulator {
    fn restart(&mut self) {
        self.pace.restart();
    }

    fn next_request(&mut self, moment: &Moment, batches: &mut Vec<Outgoing>) -> Option<usize> {
        if self.appended_at < moment.now {
            self.append_due_records(moment);
        }
        let (_, broker) = self
            .first_ready(moment)
            .filter(|(at, _)| *at <= moment.now)?;
        self.drain(broker, batches);
        Some(broker)
    }

    fn next_wake(&self, moment: &Moment) -> Option<Nanos> {
        let would_leave_at_once = self.workload.linger_ms == 0 && moment.has_room.contains(&true);
        let append_at = (self.pace.next_due(moment.schedule, moment.now))
            .filter(|_| self.has_memory())
            .map(|due| match due <= moment.now || would_leave_at_once {
                true => due,
                false => due.max(moment.now + APPEND_INTERVAL),
            });
        let send_at = self.first_ready(moment).map(|(at, _)| at);
        append_at.into_iter().chain(send_at).min()
    }

    fn is_exhausted(&self, schedule: &Schedule, now: Nanos) -> bool {
        self.buffered == 0 && self.pace.next_due(schedule, now).is_none()
    }

    fn abandon(&mut self, schedule: &Schedule, now: Nanos, tally: &mut Tally) {
        self.pace.abandon(schedule, now, tally);
        for partition in (self.brokers.iter_mut()).flat_map(|queue| std::mem::take(queue).waiting) {
            let unsent = self.batches[partition]
                .drain(..)
                .flat_map(|batch| batch.due);
            for due in unsent.filter(|_| schedule.rate.is_some()) {
                tally.count_unsent(due, now, 1);
            }
        }
        self.buffered = 0;
    }
}

#[cfg(test)]
mod tests {
    use corelog::model::Timestamp;

    use super::*;
    use crate::load::SECOND;

    /// Offers 10,000 records of 100 bytes a second for a tenth of a second, to a broker that
    /// always has room. Returns each request's batches.
    fn requests(options: &str) -> Vec<Vec<Outgoing>> {
        let workload = Workload::of(&format!("--partitions 1 --record-size 100 {options}"));
        let leaders = Leaders {
            brokers: 1,
            of_partition: vec![0; workload.partitions as usize],
        };
        let payload = Payload::synthetic(&workload);
        let mut source = Accumulator::new(workload.into(), 0, leaders.into(), payload);
        let mut moment = Moment {
            now: 1,
            wall_clock: Timestamp(0),
            schedule: &Schedule {
                start: 1,
                deadline: 1 + SECOND / 10,
                rate: Some(10_000),
                records: None,
            },
            has_room: &[true],
        };
        let (mut requests, mut batches) = (Vec::new(), Vec::new());
        loop {
            while source.next_request(&moment, &mut batches).is_some() {
                requests.push(std::mem::take(&mut batches));
            }
            let Some(wake) = source.next_wake(&moment) else {
                assert!(source.is_exhausted(moment.schedule, moment.now));
                return requests;
            };
            moment.now = wake.max(moment.now + 1);
        }
    }

    fn record_counts(options: &str) -> Vec<u32> {
        let batches = requests(options).into_iter().flatten();
        let counts: Vec<_> = batches.map(|batch| batch.template.records()).collect();
        assert_eq!(counts.iter().sum::<u32>(), 1000);
        counts
    }

    #[test]
    fn a_batch_size_of_zero_sends_each_record_alone() {
        assert_eq!(record_counts("--batch.size 0 --linger.ms 50"), [1; 1000]);
    }

    #[test]
    fn without_linger_a_record_leaves_at_once() {
        assert_eq!(record_counts("--linger.ms 0"), [1; 1000]);
    }

    #[test]
    fn a_batch_that_does_not_fill_leaves_after_its_linger() {
        assert_eq!(record_counts("--linger.ms 5")[..3], [51; 3]);
    }

    #[test]
    fn a_full_batch_does_not_linger() {
        let size = requests("--batch.size 2000 --linger.ms 50")[0][0]
            .template
            .size();
        assert!((1880..=2000).contains(&size), "{size}");
    }

    #[test]
    fn batch_size_counts_compressed_bytes() {
        let counts = record_counts(
            "--batch.size 2000 --linger.ms 50 --compression.type lz4 --compressibility 4",
        );
        assert!(counts[3] > 2 * counts[0], "{counts:?}");
    }

    #[test]
    fn one_ready_batch_takes_the_other_partitions_along() {
        assert_eq!(requests("--partitions 4 --linger.ms 10")[0].len(), 4);
    }

    #[test]
    fn a_request_stays_within_its_limit() {
        for request in requests("--partitions 20 --linger.ms 10 --max.request.size 3000") {
            assert!(
                request
                    .iter()
                    .map(|batch| batch.template.size())
                    .sum::<usize>()
                    <= 3000
            );
        }
    }
}

//! Requests of one fixed shape, from batches that were built beforehand.
//!
//! Each producer visits the partitions of its stripe in its own shuffled order, all equally often. Keys
//! do not choose the partition.

use std::sync::Arc;

use corelog::model::Timestamp;
use corelog::record::BatchBuilder;
use fastrand::Rng;

use super::Nanos;
use super::pace::{Pace, Schedule};
use super::payload::Payload;
use super::source::{Due, Leaders, Moment, Outgoing, Source};
use super::tally::Tally;
use super::template::Template;
use super::workload::{RECORD_OVERHEAD, Workload};

pub type Templates = Arc<[Arc<Template>]>;

/// Builds the batches that all producers share.
pub fn build(workload: &Workload, payload: &mut Payload) -> Templates {
    let record_size = workload.mean_record_size() + RECORD_OVERHEAD;
    let count = workload.prebuilt_size / (record_size * workload.batch_records as usize);
    let build_one = |_| {
        let mut builder = BatchBuilder::new(workload.codec);
        for _ in 0..workload.batch_records {
            let key = payload.next_key().map(u64::to_be_bytes);
            let key = key.as_ref().map(|key| key.as_slice());
            builder.push(Timestamp(0), key, Some(payload.next_value()));
        }
        Arc::new(Template::new(builder.finish()))
    };
    (0..count.max(1)).map(build_one).collect()
}

/// Goes round a list for ever.
struct Rotation<T> {
    items: T,
    next: usize,
}

impl<Item, T: std::ops::Deref<Target = [Item]>> Rotation<T> {
    fn new(items: T, random: &mut Rng) -> Self {
        let next = random.usize(..items.len());
        Self { items, next }
    }

    fn peek(&self) -> &Item {
        &self.items[self.next]
    }

    fn take(&mut self) -> &Item {
        let taken = self.next;
        self.next = if taken + 1 == self.items.len() {
            0
        } else {
            taken + 1
        };
        &self.items[taken]
    }
}

pub struct Prebuilt {
    pace: Pace,
    request_batches: u32,
    templates: Rotation<Templates>,
    /// Each broker appears once for each partition that it leads.
    brokers: Rotation<Vec<usize>>,
    partitions_of_broker: Vec<Rotation<Vec<usize>>>,
}

impl Prebuilt {
    /// Each broker must lead at least `workload.request_batches` partitions of each stripe.
    pub fn new(
        workload: &Workload,
        producer: u32,
        leaders: &Leaders,
        templates: Templates,
    ) -> Self {
        let mut random = Rng::with_seed(workload.seed.wrapping_add(producer.into()));
        let mut shuffled = |mut items: Vec<usize>| {
            random.shuffle(&mut items);
            Rotation::new(items, &mut random)
        };
        let records = u64::from(workload.request_batches) * u64::from(workload.batch_records);
        let led_by = |broker| leaders.led_in_stripe(broker, producer, workload.stripes);
        let brokers = (0..leaders.brokers).flat_map(|it| led_by(it).map(move |_| it));
        Self {
            pace: Pace::new(producer, workload.producers, records),
            request_batches: workload.request_batches,
            brokers: shuffled(brokers.collect()),
            partitions_of_broker: (0..leaders.brokers)
                .map(|broker| shuffled(led_by(broker).collect()))
                .collect(),
            templates: Rotation::new(templates, &mut random),
        }
    }
}

impl Source for Prebuilt {
    fn restart(&mut self) {
        self.pace.restart();
    }

    fn next_request(&mut self, moment: &Moment, batches: &mut Vec<Outgoing>) -> Option<usize> {
        let due = self.next_wake(moment).filter(|due| *due <= moment.now)?;
        self.pace.take();
        let broker = *self.brokers.take();
        batches.extend((0..self.request_batches).map(|_| Outgoing {
            partition: *self.partitions_of_broker[broker].take(),
            template: Arc::clone(self.templates.take()),
            due: Due::Together(due),
        }));
        Some(broker)
    }

    fn next_wake(&self, moment: &Moment) -> Option<Nanos> {
        let due = self.pace.next_due(moment.schedule, moment.now)?;
        moment.has_room[*self.brokers.peek()].then_some(due)
    }

    fn is_exhausted(&self, schedule: &Schedule, now: Nanos) -> bool {
        self.pace.next_due(schedule, now).is_none()
    }

    fn abandon(&mut self, schedule: &Schedule, now: Nanos, tally: &mut Tally) {
        self.pace.abandon(schedule, now, tally);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn templates(workload: &Workload) -> Templates {
        build(workload, &mut Payload::synthetic(workload))
    }

    #[test]
    fn partitions_get_equal_shares_through_their_own_leaders() {
        let workload = Workload::of("--batching prebuilt --request-batches 2 --prebuilt-size 0");
        let leaders = Leaders {
            brokers: 2,
            of_partition: vec![0, 1, 1, 0, 1],
        };
        let mut source = Prebuilt::new(&workload, 0, &leaders, templates(&workload));
        let moment = Moment {
            now: 0,
            wall_clock: Timestamp(0),
            schedule: &Schedule {
                start: 0,
                deadline: 1,
                rate: None,
                records: Some(20),
            },
            has_room: &[true, true],
        };
        let (mut batches, mut shares) = (Vec::new(), [0; 5]);
        while let Some(broker) = source.next_request(&moment, &mut batches) {
            assert_ne!(batches[0].partition, batches[1].partition);
            for batch in batches.drain(..) {
                assert_eq!(leaders.of_partition[batch.partition], broker);
                shares[batch.partition] += 1;
            }
        }
        assert_eq!(shares, [4; 5]);
    }

    #[test]
    fn a_producer_keeps_to_its_stripe() {
        let workload = Workload::of("--batching prebuilt --stripes 3 --prebuilt-size 0");
        let leaders = Leaders {
            brokers: 1,
            of_partition: vec![0; 8],
        };
        let source = Prebuilt::new(&workload, 4, &leaders, templates(&workload));
        let mut partitions = source.partitions_of_broker[0].items.clone();
        partitions.sort_unstable();
        assert_eq!(partitions, [1, 4, 7]);
    }

    #[test]
    fn values_compress_about_as_asked() {
        for ratio in [1.0, 2.4, 8.0] {
            let workload = Workload::of(&format!(
                "--batch-records 30 --prebuilt-size 0 --compression.type lz4 --compressibility {ratio}"
            ));
            let achieved = 30.0 * 1024.0 / templates(&workload)[0].size() as f64;
            assert!(
                (0.85..1.15).contains(&(achieved / ratio)),
                "{achieved} for {ratio}"
            );
        }
    }
}

//! A producer: it keeps requests in flight to each leader, and times and checks the answers.
//!
//! It never retries. A refused batch is counted as an error, and its sequence numbers are
//! used again.

use std::collections::VecDeque;
use std::sync::Arc;

use corelog::model::{ErrorCode, Offset, ProducerEpoch, ProducerId};
use corelog::record::sequence_after;
use kafka_protocol::protocol::StrBytes;

use super::link::Link;
use super::topic::{Topic, unasked_partition};
use super::worker::{Client, Context};
use crate::error::{Error, Result};
use crate::load::source::{Due, Moment, Outgoing, Source};
use crate::load::tally::time;
use crate::load::template::Stamp;
use crate::load::wire::read_produce;
use crate::load::workload::{Acks, Workload};
use crate::load::{Nanos, SECOND};

/// How long after the deadline a fixed rate may still catch up.
const GRACE: Nanos = SECOND;

/// One producer's state in one partition.
#[derive(Clone, Copy, Default)]
struct Progress {
    next_sequence: i32,
    /// The first sequence number that is not acknowledged.
    open_sequence: i32,
    acknowledged_end: Offset,
    /// Scratch: the partition's place in the request whose response is being read.
    place: u32,
}

struct Sent {
    partition: usize,
    records: u32,
    size: usize,
    first_sequence: i32,
    due: Due,
}

/// What one connection waits for.
#[derive(Default)]
struct InFlight {
    batches: VecDeque<Sent>,
    /// How many of those belong to each request.
    requests: VecDeque<usize>,
}

pub struct Producer {
    workload: Arc<Workload>,
    topic: StrBytes,
    identity: Option<(ProducerId, ProducerEpoch)>,
    source: Box<dyn Source>,
    partitions: Vec<Progress>,
    // These three have an entry for each broker.
    links: Vec<Link>,
    in_flight: Vec<InFlight>,
    has_room: Vec<bool>,
    request: Vec<Outgoing>,
}

impl Producer {
    pub fn connect(
        workload: Arc<Workload>,
        topic: &Topic,
        identity: Option<(ProducerId, ProducerEpoch)>,
        source: Box<dyn Source>,
    ) -> Result<Self> {
        Ok(Self {
            workload,
            topic: topic.name.clone(),
            identity,
            source,
            partitions: vec![Progress::default(); topic.partitions()],
            links: topic
                .brokers
                .iter()
                .copied()
                .map(Link::open)
                .collect::<Result<_>>()?,
            in_flight: topic.brokers.iter().map(|_| InFlight::default()).collect(),
            has_room: vec![true; topic.brokers.len()],
            request: Vec::new(),
        })
    }

    fn enqueue(&mut self, broker: usize, context: &mut Context) {
        let carries_times = self.workload.carries_times();
        let in_flight = &mut self.in_flight[broker];
        let first = in_flight.batches.len();
        in_flight.requests.push_back(self.request.len());
        let stamp = |batch: &Outgoing| {
            let (records, progress) = (
                batch.template.records(),
                &mut self.partitions[batch.partition],
            );
            let first_sequence = progress.next_sequence;
            progress.next_sequence = sequence_after(first_sequence, records as i32);
            in_flight.batches.push_back(Sent {
                partition: batch.partition,
                records,
                size: batch.template.size(),
                first_sequence,
                due: Due::Together(0),
            });
            // Records that were gathered one by one already have their times.
            let shared_due = match batch.due {
                Due::Together(due) => Some(due),
                Due::Each(_) => None,
            };
            Stamp {
                producer: self.identity,
                first_sequence,
                timestamp: shared_due.map(|_| context.wall_clock),
                carried_time: shared_due.filter(|_| carries_times),
            }
        };
        self.links[broker]
            .outbox
            .produce(&self.topic, &self.workload, &self.request, stamp);
        for (sent, batch) in in_flight
            .batches
            .range_mut(first..)
            .zip(self.request.drain(..))
        {
            sent.due = batch.due;
        }
        context.tally.counts.produce_requests += 1;
        self.note_room(broker);
    }

    fn note_room(&mut self, broker: usize) {
        self.has_room[broker] =
            self.in_flight[broker].requests.len() < self.workload.in_flight as usize;
    }

    /// Writes to a broker. With acks=0, what the socket has taken is done.
    fn flush(&mut self, broker: usize, context: &mut Context) -> Result<()> {
        let (link, in_flight) = (&mut self.links[broker], &mut self.in_flight[broker]);
        link.flush()?;
        if self.workload.acks != Acks::None || !link.outbox.is_empty() {
            return Ok(());
        }
        in_flight.requests.clear();
        for sent in in_flight.batches.drain(..) {
            sent.count_written(None, context);
        }
        self.note_room(broker);
        Ok(())
    }
}

impl Sent {
    fn count_written(&self, base: Option<Offset>, context: &mut Context) {
        context
            .ledger
            .note_written(self.partition, self.records, base);
        let (counts, latency) = (
            &mut context.tally.counts,
            &mut context.tally.latencies.produce,
        );
        counts.produced_batches += 1;
        counts.produced_records += u64::from(self.records);
        counts.produced_bytes += self.size as u64;
        match &self.due {
            Due::Together(due) => time(latency, *due, context.now, self.records.into()),
            Due::Each(dues) => dues
                .iter()
                .for_each(|due| time(latency, *due, context.now, 1)),
        }
    }

    fn settle(
        &self,
        outcome: Result<Offset, ErrorCode>,
        progress: &mut Progress,
        context: &mut Context,
    ) {
        match outcome {
            Ok(base) => {
                if base < progress.acknowledged_end {
                    context.tally.faults.reordered += u64::from(self.records);
                }
                progress.acknowledged_end = base.after(self.records.into());
                progress.open_sequence = sequence_after(self.first_sequence, self.records as i32);
                self.count_written(Some(base), context);
            }
            Err(code) => {
                context.tally.count_error(code);
                context.ledger.note_refused(self.partition, self.records);
                // The batches behind this one fail for the gap it leaves, and change nothing.
                if self.first_sequence == progress.open_sequence {
                    progress.next_sequence = self.first_sequence;
                }
            }
        }
    }
}

fn moment<'a>(context: &'a Context, has_room: &'a [bool]) -> Moment<'a> {
    Moment {
        now: context.now,
        wall_clock: context.wall_clock,
        schedule: &context.schedule,
        has_room,
    }
}

impl Client for Producer {
    fn links(&mut self) -> &mut [Link] {
        &mut self.links
    }

    fn begin(&mut self, _: &Context) {
        self.source.restart();
    }

    fn receive(&mut self, broker: usize, context: &mut Context) -> Result<()> {
        let in_flight = &mut self.in_flight[broker];
        while let Some(frame) = self.links[broker].inbox.next_frame()? {
            let count = (in_flight.requests.pop_front())
                .ok_or_else(|| Error::protocol("a response without a request"))?;
            // Kafka answers for a request's partitions in any order.
            for (place, sent) in in_flight.batches.range(..count).enumerate() {
                self.partitions[sent.partition].place = place as u32;
            }
            let mut answered = 0;
            read_produce(frame, |partition, outcome| {
                let progress = self
                    .partitions
                    .get_mut(partition)
                    .ok_or_else(unasked_partition)?;
                let place = std::mem::replace(&mut progress.place, u32::MAX) as usize;
                let sent = in_flight
                    .batches
                    .get(place)
                    .filter(|sent| sent.partition == partition);
                sent.ok_or_else(unasked_partition)?
                    .settle(outcome, progress, context);
                answered += 1;
                Ok(())
            })?;
            if answered != count {
                return Err(Error::protocol("a produce response leaves out partitions"));
            }
            in_flight.batches.drain(..count);
        }
        self.note_room(broker);
        Ok(())
    }

    fn send(&mut self, context: &mut Context) -> Result<Option<Nanos>> {
        let schedule = context.schedule;
        let give_up_at = schedule
            .deadline
            .saturating_add(schedule.rate.map_or(0, |_| GRACE));
        if context.now >= give_up_at {
            self.source
                .abandon(&schedule, context.now, &mut context.tally);
        }
        while let Some(broker) = self
            .source
            .next_request(&moment(context, &self.has_room), &mut self.request)
        {
            self.enqueue(broker, context);
        }
        for broker in 0..self.links.len() {
            self.flush(broker, context)?;
        }
        Ok(self.source.next_wake(&moment(context, &self.has_room)))
    }

    fn is_done(&self, context: &Context) -> bool {
        self.source.is_exhausted(&context.schedule, context.now)
            && self
                .in_flight
                .iter()
                .all(|in_flight| in_flight.requests.is_empty())
    }

    /// Requests that a dead broker never answered are errors.
    fn end(&mut self, context: &mut Context, _: bool) {
        for sent in self
            .in_flight
            .iter_mut()
            .flat_map(|in_flight| std::mem::take(in_flight).batches)
        {
            context.tally.count_error(ErrorCode::RequestTimedOut);
            context.ledger.note_refused(sent.partition, sent.records);
        }
    }
}

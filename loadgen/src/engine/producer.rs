//! A producer: it keeps requests in flight to each leader, and times and checks the answers.
//!
//! A refused batch is counted as an error, and its sequence numbers are used again. It is not
//! sent again, unless its [`Transactions`] take it back.

use std::collections::VecDeque;
use std::sync::Arc;

use corelog::model::{ErrorCode, Offset, ProducerIdentity};
use corelog::record::sequence_after;

use super::cluster::Cluster;
use super::link::Link;
use super::topic::Topic;
use super::worker::{Client, Context};
use crate::error::{Error, Result};
use crate::load::source::{Due, Moment, Outgoing, Source};
use crate::load::tally::time;
use crate::load::template::{Stamp, Template};
use crate::load::transactions::Transactions;
use crate::load::wire::Envelope;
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
    /// Kept only in a transaction, which may send it again.
    template: Option<Arc<Template>>,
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
    envelope: Envelope,
    identity: Option<ProducerIdentity>,
    source: Box<dyn Source>,
    transactions: Option<Box<Transactions>>,
    partitions: Vec<Progress>,
    // These three have an entry for each broker. The link to a coordinator follows theirs.
    links: Vec<Link>,
    in_flight: Vec<InFlight>,
    has_room: Vec<bool>,
    request: Vec<Outgoing>,
}

impl Producer {
    pub fn connect(
        cluster: &Cluster,
        workload: Arc<Workload>,
        topic: &Topic,
        identity: Option<ProducerIdentity>,
        source: Box<dyn Source>,
    ) -> Result<Self> {
        let links = topic.brokers.iter().map(|broker| cluster.link(broker));
        Ok(Self {
            envelope: Envelope::new(&topic.name, workload.acks, None),
            workload,
            identity,
            source,
            transactions: None,
            partitions: vec![Progress::default(); topic.partitions()],
            links: links.collect::<Result<_>>()?,
            in_flight: topic.brokers.iter().map(|_| InFlight::default()).collect(),
            has_room: vec![true; topic.brokers.len()],
            request: Vec::new(),
        })
    }

    /// Has it write in transactions. Its identity must be that of their id.
    pub fn transact(&mut self, topic: &Topic, transactions: Transactions, coordinator: Link) {
        self.envelope = Envelope::new(&topic.name, self.workload.acks, Some(&transactions));
        self.transactions = Some(Box::new(transactions));
        self.links.push(coordinator);
    }

    fn is_idle(&self) -> bool {
        self.in_flight.iter().all(|it| it.requests.is_empty())
    }

    /// Fills `self.request`, and returns its broker.
    fn next_request(&mut self, context: &Context) -> Option<usize> {
        let is_idle = self.transactions.is_some() && self.is_idle();
        let moment = moment(context, &self.has_room);
        match &mut self.transactions {
            None => self.source.next_request(&moment, &mut self.request),
            Some(it) => it.next_request(&mut *self.source, &moment, is_idle, &mut self.request),
        }
    }

    fn enqueue(&mut self, broker: usize, context: &mut Context) {
        let carries_times = self.workload.carries_times();
        let is_transactional = self.transactions.is_some();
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
                template: is_transactional.then(|| batch.template.clone()),
            });
            // Records that were gathered one by one already have their times.
            let shared_due = match batch.due {
                Due::Together(due) => Some(due),
                Due::Each(_) => None,
            };
            Stamp {
                producer: self.identity,
                is_transactional,
                first_sequence,
                timestamp: shared_due.map(|_| context.wall_clock),
                carried_time: shared_due.filter(|_| carries_times),
            }
        };
        let outbox = &mut self.links[broker].outbox;
        self.envelope.write(&self.request, stamp, outbox);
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
        if self.workload.acks != Acks::None || !link.is_flushed() {
            return Ok(());
        }
        in_flight.requests.clear();
        for sent in in_flight.batches.drain(..) {
            sent.count_written(None, context);
        }
        self.note_room(broker);
        Ok(())
    }

    /// Ends the open transaction if it is time, and sends what its coordinator must hear.
    /// Returns when to be called again.
    fn coordinate(&mut self, context: &Context) -> Result<Option<Nanos>> {
        let (is_idle, moment) = (self.is_idle(), moment(context, &self.has_room));
        let (Some(transactions), Some(identity)) = (&mut self.transactions, self.identity) else {
            return Ok(self.source.next_wake(&moment));
        };
        if is_idle {
            let is_last = self.source.is_exhausted(&context.schedule, context.now);
            transactions.consider_ending(context.now, is_last);
        }
        let link = &mut self.links[self.in_flight.len()];
        let retry_at = transactions.send(context.now, identity, &mut link.outbox);
        link.flush()?;
        Ok(match transactions.takes_records() {
            true => self.source.next_wake(&moment),
            false => retry_at,
        })
    }

    fn hear_coordinator(&mut self, link: usize, context: &mut Context) -> Result<()> {
        let transactions = (self.transactions.as_mut()).expect("the link is their coordinator's");
        let Some(frame) = self.links[link].inbox.next_frame()? else {
            return Ok(());
        };
        let renewal = transactions.receive(frame, context.now, context.ledger, &mut context.tally);
        if let Some(renewal) = renewal? {
            self.identity = Some(renewal.identity);
            for partition in renewal.partitions {
                let progress = &mut self.partitions[partition];
                (progress.next_sequence, progress.open_sequence) = (0, 0);
            }
        }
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

    fn accept(
        &self,
        base: Offset,
        progress: &mut Progress,
        transactions: Option<&mut Transactions>,
        context: &mut Context,
    ) {
        if base < progress.acknowledged_end {
            context.tally.faults.reordered += u64::from(self.records);
        }
        progress.acknowledged_end = base.after(self.records.into());
        progress.open_sequence = sequence_after(self.first_sequence, self.records as i32);
        self.count_written(Some(base), context);
        if let Some(transactions) = transactions {
            transactions.note_written(self.partition, base, self.records);
        }
    }

    fn refuse(
        &self,
        code: ErrorCode,
        progress: &mut Progress,
        transactions: Option<&mut Transactions>,
        context: &mut Context,
    ) {
        // The batches behind this one fail for the gap it leaves, and change nothing.
        if self.first_sequence == progress.open_sequence {
            progress.next_sequence = self.first_sequence;
        }
        let mut doubtful = self.records;
        if let Some((transactions, template)) = transactions.zip(self.template.clone()) {
            let batch = Outgoing {
                partition: self.partition,
                template,
                due: self.due.clone(),
            };
            if transactions.repeats(batch, code) {
                return;
            }
            // Its partition may have joined the transaction, and then gets a marker.
            doubtful += 1;
        }
        context.tally.count_error(code);
        context.ledger.note_refused(self.partition, doubtful);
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
        let Some(in_flight) = self.in_flight.get_mut(broker) else {
            return self.hear_coordinator(broker, context);
        };
        while let Some(frame) = self.links[broker].inbox.next_frame()? {
            let count = (in_flight.requests.pop_front()).ok_or_else(Error::unasked_response)?;
            // Kafka answers for a request's partitions in any order.
            for (place, sent) in in_flight.batches.range(..count).enumerate() {
                self.partitions[sent.partition].place = place as u32;
            }
            let mut answered = 0;
            self.envelope.read(frame, |partition, outcome| {
                let progress = self
                    .partitions
                    .get_mut(partition)
                    .ok_or_else(Error::unasked_partition)?;
                let place = std::mem::replace(&mut progress.place, u32::MAX) as usize;
                let sent = in_flight
                    .batches
                    .get(place)
                    .filter(|sent| sent.partition == partition);
                let sent = sent.ok_or_else(Error::unasked_partition)?;
                let transactions = self.transactions.as_deref_mut();
                match outcome {
                    Ok(base) => sent.accept(base, progress, transactions, context),
                    Err(code) => sent.refuse(code, progress, transactions, context),
                }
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
        while let Some(broker) = self.next_request(context) {
            self.enqueue(broker, context);
        }
        for broker in 0..self.in_flight.len() {
            self.flush(broker, context)?;
        }
        self.coordinate(context)
    }

    fn is_done(&self, context: &Context) -> bool {
        self.source.is_exhausted(&context.schedule, context.now)
            && self.is_idle()
            && self.transactions.as_ref().is_none_or(|it| !it.is_open())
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

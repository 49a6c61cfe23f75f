//! One producer's transactions, one after another: what may be sent in the open one, and the
//! requests to its coordinator.
//!
//! A transaction ends once it holds enough records and all of them are answered. One in which
//! a batch was refused is aborted. Under version 2 the first write to a partition adds it, and
//! each end brings a new epoch; before that, AddPartitionsToTxn comes first.

use std::collections::VecDeque;
use std::sync::Arc;

use corelog::model::{ErrorCode, Offset, ProducerIdentity};
use corelog::producer::TransactionVersion;
use fastrand::Rng;
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::{AddPartitionsToTxnRequest, EndTxnRequest};
use kafka_protocol::protocol::StrBytes;
use rustc_hash::FxHashMap;

use super::audit::{Digest, Ledger};
use super::source::{Leaders, Moment, Outgoing, Source};
use super::tally::{Tally, time};
use super::wire::{Outbox, Versioned, response, response_at};
use super::workload::Workload;
use super::{MILLISECOND, Nanos};
use crate::error::{Error, Result};

/// The default `transaction.timeout.ms` of Kafka's producer.
pub const TIMEOUT_MS: i32 = 60_000;

/// The EndTxn that brings a new epoch.
const BUMPING_END_VERSION: i16 = 5;

/// Kafka refuses a transaction until the last one's markers are written. Its own clients then
/// wait 20 ms, which would measure them and not the broker.
const RETRY_BACKOFF: Nanos = MILLISECOND;

enum Step {
    Writing,
    /// The request waits for its partitions to be added.
    Adding(Vec<Outgoing>),
    Ending {
        commits: bool,
        since: Nanos,
    },
}

pub struct Transactions {
    workload: Arc<Workload>,
    id: StrBytes,
    topic: StrBytes,
    leaders: Arc<Leaders>,
    version: TransactionVersion,
    random: Rng,
    step: Step,
    is_asking: bool,
    retry_at: Nanos,
    // The rest is of the open transaction.
    /// When its first record was due.
    began_at: Option<Nanos>,
    records: u64,
    /// The partitions that will get its marker, with what each has acknowledged.
    partitions: FxHashMap<usize, Digest>,
    /// Requests to send before any new one.
    waiting: VecDeque<Vec<Outgoing>>,
    is_doomed: bool,
}

/// Under version 2, what a producer goes on with after a transaction.
pub struct Renewal {
    pub identity: ProducerIdentity,
    /// Their sequence numbers start again.
    pub partitions: Vec<usize>,
}

impl Transactions {
    pub fn new(
        workload: Arc<Workload>,
        producer: u32,
        id: StrBytes,
        topic: StrBytes,
        leaders: Arc<Leaders>,
        version: TransactionVersion,
    ) -> Self {
        Self {
            random: Rng::with_seed(!workload.seed.wrapping_add(producer.into())),
            workload,
            id,
            topic,
            leaders,
            version,
            step: Step::Writing,
            is_asking: false,
            retry_at: 0,
            began_at: None,
            records: 0,
            partitions: FxHashMap::default(),
            waiting: VecDeque::new(),
            is_doomed: false,
        }
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    pub fn version(&self) -> TransactionVersion {
        self.version
    }

    pub fn is_open(&self) -> bool {
        self.began_at.is_some()
    }

    /// Whether the open transaction, or the next, takes new records now.
    pub fn takes_records(&self) -> bool {
        matches!(self.step, Step::Writing)
            && self.waiting.is_empty()
            && !self.is_doomed
            && Some(self.records) < self.workload.transaction_records
    }

    /// As [`Source::next_request`], but only what the transaction allows.
    pub fn next_request(
        &mut self,
        source: &mut dyn Source,
        moment: &Moment,
        is_idle: bool,
        batches: &mut Vec<Outgoing>,
    ) -> Option<usize> {
        // Under version 2 these were refused, and the batches behind them must come back first.
        let may_repeat = is_idle || self.version == TransactionVersion::Classic;
        if let Some(request) = self.waiting.pop_front_if(|_| may_repeat) {
            batches.extend(request);
            return Some(self.leaders.of_partition[batches[0].partition]);
        }
        if !self.takes_records() {
            return None;
        }
        let broker = source.next_request(moment, batches)?;
        let first_due = batches.iter().filter_map(|batch| batch.due.first()).min();
        self.began_at = self.began_at.or(first_due);
        let records = batches.iter().map(|batch| batch.template.records());
        self.records += records.map(u64::from).sum::<u64>();
        if self.version == TransactionVersion::Classic && self.unadded(batches).next().is_some() {
            self.step = Step::Adding(std::mem::take(batches));
            return None;
        }
        Some(broker)
    }

    fn unadded(&self, batches: &[Outgoing]) -> impl Iterator<Item = usize> {
        let partitions = batches.iter().map(|batch| batch.partition);
        partitions.filter(|partition| !self.partitions.contains_key(partition))
    }

    pub fn note_written(&mut self, partition: usize, base: Offset, records: u32) {
        let written = self.partitions.entry(partition).or_default();
        written.add(base..base.after(records.into()));
    }

    /// Takes a refused batch back, if it only came too soon after the last transaction.
    /// Otherwise it returns false, and the transaction will be aborted.
    pub fn repeats(&mut self, batch: Outgoing, code: ErrorCode) -> bool {
        let mut waiting = self.waiting.iter().flatten();
        let repeats = self.version == TransactionVersion::V2
            && (code == ErrorCode::ConcurrentTransactions
                || waiting.any(|earlier| earlier.partition == batch.partition));
        match repeats {
            true => self.waiting.push_back(vec![batch]),
            false => self.is_doomed = true,
        }
        repeats
    }

    /// With nothing in flight, ends the open transaction if it is full or `is_last`.
    pub fn consider_ending(&mut self, now: Nanos, is_last: bool) {
        let is_written = matches!(self.step, Step::Writing) && self.waiting.is_empty();
        if self.is_open() && is_written && (is_last || !self.takes_records()) {
            let aborts = self.random.u8(..100) < self.workload.abort_percent;
            self.step = Step::Ending {
                commits: !aborts && !self.is_doomed,
                since: now,
            };
        }
    }

    /// Asks the coordinator what is due; if that must wait, returns until when.
    pub fn send(
        &mut self,
        now: Nanos,
        producer: ProducerIdentity,
        outbox: &mut Outbox,
    ) -> Option<Nanos> {
        match &self.step {
            _ if self.is_asking => return None,
            Step::Writing => return None,
            _ if now < self.retry_at => return Some(self.retry_at),
            Step::Adding(request) => {
                let partitions = self.unadded(request).map(|partition| partition as i32);
                let topic = AddPartitionsToTxnTopic::default()
                    .with_name(self.topic.clone().into())
                    .with_partitions(partitions.collect());
                let request = AddPartitionsToTxnRequest::default()
                    .with_v3_and_below_transactional_id(self.id.clone().into())
                    .with_v3_and_below_producer_id(producer.id.0.into())
                    .with_v3_and_below_producer_epoch(producer.epoch.0)
                    .with_v3_and_below_topics(vec![topic]);
                outbox.request(&request);
            }
            Step::Ending { commits, .. } => {
                let request = EndTxnRequest::default()
                    .with_transactional_id(self.id.clone().into())
                    .with_producer_id(producer.id.0.into())
                    .with_producer_epoch(producer.epoch.0)
                    .with_committed(*commits);
                outbox.request_at(self.end_version(), &request);
            }
        }
        self.is_asking = true;
        None
    }

    fn end_version(&self) -> i16 {
        match self.version {
            TransactionVersion::Classic => EndTxnRequest::VERSION,
            TransactionVersion::V2 => BUMPING_END_VERSION,
        }
    }

    /// Takes the coordinator's answer.
    pub fn receive(
        &mut self,
        frame: &[u8],
        now: Nanos,
        ledger: &Ledger,
        tally: &mut Tally,
    ) -> Result<Option<Renewal>> {
        if !std::mem::take(&mut self.is_asking) {
            return Err(Error::unasked_response());
        }
        let Step::Ending { commits, since } = self.step else {
            return self.added(frame, now).map(|()| None);
        };
        let answer = response_at::<EndTxnRequest>(self.end_version(), frame)?;
        if !self.has_succeeded(answer.error_code, "end a transaction", now)? {
            return Ok(None);
        }
        tally.counts.transactions += 1;
        tally.counts.aborted_transactions += u64::from(!commits);
        if let Some(began_at) = self.began_at.take().filter(|_| commits) {
            time(&mut tally.latencies.transaction_commit, since, now, 1);
            time(&mut tally.latencies.transaction, began_at, now, 1);
        }
        for (partition, written) in &self.partitions {
            ledger.note_marker(*partition, commits.then_some(*written));
        }
        (self.step, self.records, self.is_doomed) = (Step::Writing, 0, false);
        let partitions = self.partitions.drain().map(|(partition, _)| partition);
        Ok((self.version == TransactionVersion::V2).then(|| Renewal {
            identity: ProducerIdentity::new(answer.producer_id.0, answer.producer_epoch),
            partitions: partitions.collect(),
        }))
    }

    fn added(&mut self, frame: &[u8], now: Nanos) -> Result<()> {
        let topics = response::<AddPartitionsToTxnRequest>(frame)?.results_by_topic_v3_and_below;
        let results = topics.iter().flat_map(|topic| &topic.results_by_partition);
        let mut codes = results.map(|result| result.partition_error_code);
        let is_cause = |code: &i16| ![0, ErrorCode::OperationNotAttempted.code()].contains(code);
        let code = codes.find(is_cause).unwrap_or(0);
        if self.has_succeeded(code, "add partitions to a transaction", now)?
            && let Step::Adding(request) = std::mem::replace(&mut self.step, Step::Writing)
        {
            for batch in &request {
                self.partitions.entry(batch.partition).or_default();
            }
            self.waiting.push_back(request);
        }
        Ok(())
    }

    /// False if the request is to be made again.
    fn has_succeeded(&mut self, code: i16, action: &str, now: Nanos) -> Result<bool> {
        if code == ErrorCode::ConcurrentTransactions.code() {
            self.retry_at = now + RETRY_BACKOFF;
            return Ok(false);
        }
        Error::check(code, action).map(|()| true)
    }
}

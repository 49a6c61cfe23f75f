//! A workload's clients, connected and ready for any number of runs.
//!
//! Producer ids, fetch sessions and groups last from run to run, so a first run warms up
//! the later ones. A run starts and ends with nothing in flight and nothing unread.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use corelog::model::Offset;

use super::cluster::{Cluster, KeyType};
use super::consumer::Consumer;
use super::producer::Producer;
use super::topic::Topic;
use super::worker::{Client, Run, Worker};
use super::{clock, interrupt};
use crate::error::{Error, Result};
use crate::load::Nanos;
use crate::load::accumulator::Accumulator;
use crate::load::audit::Ledger;
use crate::load::membership::{Membership, Share};
use crate::load::pace::Schedule;
use crate::load::payload::Payload;
use crate::load::prebuilt::{self, Prebuilt};
use crate::load::source::Source;
use crate::load::tally::{Faults, Tally};
use crate::load::transactions::Transactions;
use crate::load::workload::{Acks, Batching, Workload};

/// How much load one run offers.
#[derive(Clone, Copy)]
pub struct Offer {
    /// Ignored if there is a number of records.
    pub duration: Duration,
    pub rate: Option<u64>,
    pub records: Option<u64>,
}

pub struct Outcome {
    /// Until the last record was acknowledged and read.
    pub elapsed: Duration,
    /// A tally for each second; the last is of a part of one.
    pub seconds: Vec<Tally>,
    /// What ended the run early.
    pub failure: Option<Error>,
}

pub struct Session {
    workload: Arc<Workload>,
    topic: Topic,
    ledger: Ledger,
    workers: Vec<Worker>,
    timeout: Duration,
    /// What audits have found so far.
    audited: Faults,
}

impl Session {
    /// Connects the clients. Consumers will read `stored`, and then all that is produced.
    pub fn open(
        cluster: &Cluster,
        topic: &Topic,
        workload: Workload,
        payload: Payload,
        stored: Vec<Range<Offset>>,
        threads: usize,
    ) -> Result<Self> {
        let (workload, ledger) = (Arc::new(workload), Ledger::new(stored));
        let mut clients = producers(cluster, topic, &workload, payload)?;
        clients.extend(consumers(cluster, topic, &workload, &ledger)?);

        let mut hands: Vec<_> = (0..threads.min(clients.len()))
            .map(|_| Vec::new())
            .collect();
        for (client, hand) in clients.into_iter().zip((0..hands.len()).cycle()) {
            hands[hand].push(client);
        }
        let workers: std::io::Result<_> = hands.into_iter().map(Worker::new).collect();
        Ok(Self {
            workload,
            topic: topic.clone(),
            ledger,
            workers: workers.map_err(Error::system("set up an event loop"))?,
            timeout: cluster.timeout(),
            audited: Faults::default(),
        })
    }

    /// Runs the load. `on_second` sees each second's tally as soon as it is complete.
    pub fn run(&mut self, offer: Offer, mut on_second: impl FnMut(usize, &Tally)) -> Outcome {
        let start = clock::now();
        let duration = Nanos::try_from(offer.duration.as_nanos()).unwrap_or(Nanos::MAX);
        let (sender, receiver) = mpsc::channel();
        let threads = self.workers.len();
        let run = Arc::new(Run {
            schedule: Schedule {
                start,
                deadline: offer
                    .records
                    .map_or(start.saturating_add(duration), |_| Nanos::MAX),
                rate: offer.rate,
                records: offer.records,
            },
            ledger: &self.ledger,
            timeout: self.timeout,
            offering: AtomicUsize::new(threads),
            has_failed: AtomicBool::new(false),
            seconds: sender,
        });
        std::thread::scope(|scope| {
            // The channel closes when the last worker drops its share of the run.
            let shares = std::iter::repeat_n(run, threads);
            let running: Vec<_> = (self.workers.iter_mut().zip(shares))
                .map(|(worker, run)| scope.spawn(move || worker.run(&run)))
                .collect();
            let (mut seconds, mut reports) = (Vec::<Tally>::new(), Vec::new());
            for (second, tally) in receiver {
                seconds.resize_with(seconds.len().max(second + 1), Tally::default);
                reports.resize(seconds.len(), 0);
                seconds[second].add(&tally);
                reports[second] += 1;
                let is_whole = Duration::from_nanos(clock::now() - start).as_secs() > second as u64;
                if reports[second] == threads && is_whole {
                    on_second(second + 1, &seconds[second]);
                }
            }
            let mut outcomes = running
                .into_iter()
                .map(|thread| thread.join().expect("a worker panicked"));
            Outcome {
                elapsed: Duration::from_nanos(clock::now() - start),
                seconds,
                failure: outcomes.find_map(Result::err),
            }
        })
    }

    /// Holds what was acknowledged against the log's end offsets. Returns the new faults.
    pub fn audit(&mut self, cluster: &Cluster) -> Result<Faults> {
        if self.workload.producers == 0 {
            return Ok(Faults::default());
        }
        let (acks, is_transactional) = (self.workload.acks, self.workload.is_transactional());
        // Nobody is told the offset of a transaction's marker.
        let offsets_known = acks != Acks::None && !is_transactional;
        let (mut shortfall, mut progress_at) = (u64::MAX, Instant::now());
        let found = loop {
            let found = self.ledger.audit(&self.topic.ends(cluster)?, offsets_known);
            if found.lost < std::mem::replace(&mut shortfall, found.lost) {
                progress_at = Instant::now();
            }
            // Markers, and records without acks=all, may still be on their way.
            if (acks == Acks::All && !is_transactional)
                || found.lost <= self.audited.lost
                || progress_at.elapsed() > self.timeout
            {
                break found;
            }
            interrupt::pause(Duration::from_millis(10))?;
        };
        let earlier = std::mem::replace(&mut self.audited, found.clone());
        Ok(Faults {
            lost: found.lost.saturating_sub(earlier.lost),
            duplicated: found.duplicated.saturating_sub(earlier.duplicated),
            ..found
        })
    }
}

fn producers(
    cluster: &Cluster,
    topic: &Topic,
    workload: &Arc<Workload>,
    mut payload: Payload,
) -> Result<Vec<Box<dyn Client>>> {
    let leaders = &topic.leaders;
    let fewest = (0..leaders.brokers)
        .flat_map(|broker| (0..workload.stripes).map(move |stripe| (broker, stripe)))
        .map(|(broker, stripe)| {
            leaders
                .led_in_stripe(broker, stripe, workload.stripes)
                .count()
        })
        .min();
    if let Some(fewest) = fewest.filter(|fewest| *fewest < workload.request_batches as usize) {
        return Err(Error::Settings(format!(
            "--request-batches is {}, but a broker leads only {fewest} of a producer's partitions",
            workload.request_batches
        )));
    }
    let templates = (workload.batching == Batching::Prebuilt && workload.producers > 0)
        .then(|| prebuilt::build(workload, &mut payload));
    let mut transactional_ids = match workload.is_transactional() {
        true => cluster.new_keys(KeyType::Transaction, workload.producers)?,
        false => Vec::new(),
    };
    let version = cluster.transaction_version(workload.transaction_version)?;
    let connect = |index| {
        let source: Box<dyn Source> = match &templates {
            Some(templates) => Box::new(Prebuilt::new(workload, index, leaders, templates.clone())),
            None => Box::new(Accumulator::new(
                workload.clone(),
                index,
                leaders.clone(),
                payload.fork(),
            )),
        };
        let id = transactional_ids.pop();
        let identity = (workload.is_idempotent()).then(|| cluster.new_producer(id.as_ref()));
        let identity = identity.transpose()?;
        let mut producer = Producer::connect(cluster, workload.clone(), topic, identity, source)?;
        if let Some(id) = id {
            let (name, leaders) = (topic.name.clone(), leaders.clone());
            let transactions =
                Transactions::new(workload.clone(), index, id.key, name, leaders, version);
            producer.transact(topic, transactions, cluster.link(&id.coordinator)?);
        }
        Ok(Box::new(producer) as Box<dyn Client>)
    };
    (0..workload.producers).map(connect).collect()
}

fn consumers(
    cluster: &Cluster,
    topic: &Topic,
    workload: &Arc<Workload>,
    ledger: &Ledger,
) -> Result<Vec<Box<dyn Client>>> {
    let members = workload.group_members.unwrap_or(1) as usize;
    let groups = if workload.group_members.is_some() {
        let groups = cluster.new_keys(KeyType::Group, workload.consumers)?;
        groups.into_iter().map(Some).collect()
    } else {
        vec![None; workload.consumers as usize]
    };
    let mut clients: Vec<Box<dyn Client>> = Vec::new();
    for group in &groups {
        for member in 0..members {
            let share = Share {
                member,
                members,
                partitions: topic.partitions(),
            };
            let mut consumer = Consumer::connect(cluster, workload.clone(), topic, share, ledger)?;
            if let Some(group) = group {
                let stagger = clients.len() as f64 / (groups.len() * members) as f64;
                let membership = Membership::new(
                    workload.clone(),
                    group.key.clone(),
                    topic.name.clone(),
                    share,
                    stagger,
                );
                consumer.join(membership, cluster.link(&group.coordinator)?);
            }
            clients.push(Box::new(consumer));
        }
    }
    Ok(clients)
}

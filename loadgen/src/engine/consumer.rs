//! A consumer: it keeps one fetch in flight to each leader, in a fetch session, and checks
//! what comes back.
//!
//! Like Kafka's consumer, it sends the next fetch before it looks inside the batches.

use std::ops::ControlFlow;
use std::sync::Arc;

use bytes::Bytes;
use corelog::admin::{Aborts, Isolation};
use corelog::model::ErrorCode;
use corelog::record::{Batch, HEADER_SIZE, Header};
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::protocol::StrBytes;

use super::cluster::Cluster;
use super::link::Link;
use super::topic::Topic;
use super::worker::{Client, Context};
use crate::error::{Error, Result};
use crate::load::audit::{Ledger, Reading};
use crate::load::membership::{Membership, Share};
use crate::load::tally::time;
use crate::load::wire::{Fetched, read_fetch};
use crate::load::workload::{Batching, Workload};
use crate::load::{MILLISECOND, Nanos, payload, template};

const RETRY_BACKOFF: Nanos = 100 * MILLISECOND;

/// The fetches from one broker.
#[derive(Default)]
struct FetchSession {
    /// Those that go longest without records come first, so that none starves.
    partitions: Vec<usize>,
    /// Those whose position the broker has yet to be told.
    moved: Vec<usize>,
    id: i32,
    /// Zero asks for a new session.
    epoch: i32,
    is_in_flight: bool,
    retry_at: Nanos,
}

/// What a consumer has read, apart from its connections.
struct Readings {
    workload: Arc<Workload>,
    topic: StrBytes,
    share: Share,
    /// By [`Share::position_of`].
    partitions: Vec<Reading>,
}

pub struct Consumer {
    readings: Readings,
    sessions: Vec<FetchSession>,
    /// One for each session, and then the coordinator's.
    links: Vec<Link>,
    membership: Option<Membership>,
}

impl Consumer {
    pub fn connect(
        cluster: &Cluster,
        workload: Arc<Workload>,
        topic: &Topic,
        share: Share,
        ledger: &Ledger,
    ) -> Result<Self> {
        let (mut sessions, mut links) = (Vec::new(), Vec::new());
        for (broker, address) in topic.brokers.iter().enumerate().filter(|_| workload.fetch) {
            let is_led = |partition: &usize| topic.leaders.of_partition[*partition] == broker;
            let partitions: Vec<_> = share.partitions().filter(is_led).collect();
            if !partitions.is_empty() {
                links.push(cluster.link(address)?);
                sessions.push(FetchSession {
                    partitions,
                    ..FetchSession::default()
                });
            }
        }
        let start = |partition| Reading::new(ledger.expected(partition).start);
        Ok(Self {
            readings: Readings {
                workload,
                topic: topic.name.clone(),
                share,
                partitions: share.partitions().map(start).collect(),
            },
            sessions,
            links,
            membership: None,
        })
    }

    pub fn join(&mut self, membership: Membership, coordinator: Link) {
        self.membership = Some(membership);
        self.links.push(coordinator);
    }

    fn may_fetch(&self) -> bool {
        self.membership.as_ref().is_none_or(Membership::may_fetch)
    }

    fn has_read_all(&self, ledger: &Ledger) -> bool {
        let mut readings = self
            .readings
            .share
            .partitions()
            .zip(&self.readings.partitions);
        !self.readings.workload.fetch
            || readings
                .all(|(partition, reading)| reading.position() >= ledger.expected(partition).end)
    }
}

impl Readings {
    fn request(&self, session: &mut FetchSession) -> FetchRequest {
        let workload = &self.workload;
        let named = if session.epoch == 0 {
            &session.partitions
        } else {
            &session.moved
        };
        let partitions = named.iter().map(|partition| {
            FetchPartition::default()
                .with_partition(*partition as i32)
                .with_fetch_offset(self.partitions[partition / self.share.members].position().0)
                .with_partition_max_bytes(workload.partition_fetch_bytes as i32)
        });
        let topic = FetchTopic::default()
            .with_topic(self.topic.clone().into())
            .with_partitions(partitions.collect());
        let topics = if named.is_empty() {
            Vec::new()
        } else {
            vec![topic]
        };
        session.moved.clear();
        session.is_in_flight = true;
        FetchRequest::default()
            .with_max_wait_ms(workload.fetch_max_wait_ms)
            .with_min_bytes(workload.fetch_min_bytes as i32)
            .with_max_bytes(workload.fetch_max_bytes as i32)
            .with_isolation_level(workload.isolation as i8)
            .with_session_id(session.id)
            .with_session_epoch(session.epoch)
            .with_topics(topics)
    }

    /// Moves the positions past a response's batches, by their headers alone.
    fn advance(
        &mut self,
        frame: &[u8],
        session: &mut FetchSession,
        context: &mut Context,
    ) -> Result<()> {
        let outcome = read_fetch(frame, |partition, fetched| {
            let position = self
                .share
                .position_of(partition)
                .ok_or_else(Error::unasked_partition)?;
            let reading = &mut self.partitions[position];
            let before = reading.position();
            let fetched = fetched.unwrap_or_else(|code| {
                context.tally.count_error(code);
                session.retry_at = context.now + RETRY_BACKOFF;
                Fetched::default()
            });
            each_batch(fetched, |header, bytes, is_hidden| {
                reading.read(&header, is_hidden);
                if !is_hidden {
                    context.tally.counts.consumed_records += header.record_count() as u64;
                    context.tally.counts.consumed_bytes += bytes.len() as u64;
                }
                Ok(())
            })?;
            if reading.position() != before {
                session.moved.push(partition);
            }
            Ok(())
        })?;
        context.tally.counts.fetches += u64::from(!session.moved.is_empty());
        session.is_in_flight = false;
        session.follow(outcome, context);
        Ok(())
    }

    /// Checks CRCs, and takes the latency of records that carry their time.
    fn inspect(&self, frame: &[u8], context: &mut Context) -> Result<()> {
        let inspect_partition = |_, fetched: Result<_, _>| {
            each_batch(fetched.unwrap_or_default(), |header, bytes, is_hidden| {
                if self.workload.check_crcs && !header.verifies([&bytes[HEADER_SIZE..]]) {
                    context.tally.faults.corrupt += header.record_count() as u64;
                } else if self.workload.carries_times() && !is_hidden {
                    self.time_records(header, bytes, context)?;
                }
                Ok(())
            })
        };
        read_fetch(frame, inspect_partition).map(drop)
    }

    fn time_records(&self, header: Header, bytes: &[u8], context: &mut Context) -> Result<()> {
        let mut time_since = |due: Option<Nanos>, records| {
            let latency = &mut context.tally.latencies.end_to_end;
            // Compaction may have taken the record with the time, and left other bytes last.
            if let Some(due) = due.filter(|due| *due <= context.now) {
                time(latency, due, context.now, records);
            }
        };
        if self.workload.batching == Batching::Prebuilt {
            time_since(template::carried_time(bytes), header.record_count() as u64);
            return Ok(());
        }
        let body = Bytes::copy_from_slice(&bytes[HEADER_SIZE..]);
        let outcome = Batch { header, body }.for_each_record(|record| {
            time_since(record.value.and_then(payload::carried_time), 1);
            ControlFlow::Continue(())
        });
        outcome.map_err(Error::protocol)
    }
}

impl FetchSession {
    fn follow(&mut self, outcome: Result<i32, ErrorCode>, context: &mut Context) {
        (self.id, self.epoch) = match outcome {
            Ok(0) => (0, 0),
            Ok(id) => (id, self.epoch.checked_add(1).unwrap_or(1)),
            // A broker may drop a session whenever it likes.
            Err(ErrorCode::FetchSessionIdNotFound) => (0, 0),
            Err(code) => {
                context.tally.count_error(code);
                self.retry_at = context.now + RETRY_BACKOFF;
                (0, 0)
            }
        };
        if self.epoch == 0 {
            self.moved.sort_unstable();
            self.partitions
                .sort_by_key(|partition| self.moved.binary_search(partition).is_ok());
        }
    }
}

/// Calls `visit` with each whole batch, and whether it is hidden from applications. A broker may
/// cut the last one short.
fn each_batch(
    fetched: Fetched,
    mut visit: impl FnMut(Header, &[u8], bool) -> Result<()>,
) -> Result<()> {
    let (mut rest, mut aborts) = (fetched.batches, None);
    while let Some(header) = rest.get(..HEADER_SIZE) {
        let header = Header::parse(header).map_err(Error::protocol)?;
        let Some(bytes) = rest.split_off(..header.size()) else {
            break;
        };
        let is_hidden = (header.is_transactional() || header.is_control())
            && (aborts.get_or_insert_with(|| Aborts::new(fetched.aborted())))
                .hides(&header, &bytes[HEADER_SIZE..]);
        visit(header, bytes, is_hidden)?;
    }
    Ok(())
}

impl Client for Consumer {
    fn links(&mut self) -> &mut [Link] {
        &mut self.links
    }

    fn begin(&mut self, context: &Context) {
        if let Some(membership) = &mut self.membership {
            membership.begin(context.schedule.start);
        }
    }

    fn receive(&mut self, link: usize, context: &mut Context) -> Result<()> {
        let may_fetch = self.may_fetch();
        let Link {
            socket,
            inbox,
            outbox,
        } = &mut self.links[link];
        let Some(frame) = inbox.next_frame()? else {
            return Ok(());
        };
        let Some(session) = self.sessions.get_mut(link) else {
            let membership = self
                .membership
                .as_mut()
                .expect("the link is its coordinator's");
            return membership.receive(frame, context.now, &mut context.tally);
        };
        self.readings.advance(frame, session, context)?;
        if may_fetch && session.retry_at <= context.now {
            outbox.request(&self.readings.request(session));
            socket.send(outbox)?;
        }
        self.readings.inspect(frame, context)
    }

    fn send(&mut self, context: &mut Context) -> Result<Option<Nanos>> {
        let mut wake = None;
        if let Some(membership) = &mut self.membership {
            let positions = self.readings.partitions.iter().map(Reading::position);
            let outbox = &mut self.links[self.sessions.len()].outbox;
            wake = membership.send(context.now, context.is_ending, positions, outbox);
        }
        let may_fetch = self.may_fetch();
        for (session, link) in self.sessions.iter_mut().zip(&mut self.links) {
            if session.retry_at > context.now {
                wake = wake.into_iter().chain([session.retry_at]).min();
            } else if may_fetch && !session.is_in_flight {
                link.outbox.request(&self.readings.request(session));
            }
        }
        self.links.iter_mut().try_for_each(Link::flush)?;
        Ok(wake)
    }

    fn is_done(&self, context: &Context) -> bool {
        let membership = self.membership.as_ref();
        if context.is_ending {
            membership.is_none_or(Membership::is_at_rest) && self.has_read_all(context.ledger)
        } else {
            membership.is_none_or(Membership::has_settled)
        }
    }

    fn end(&mut self, context: &mut Context, was_cut_short: bool) {
        let Readings {
            workload,
            share,
            partitions,
            ..
        } = &mut self.readings;
        let has_finished = workload.fetch && !was_cut_short;
        let knows_commits =
            workload.is_transactional() && workload.isolation == Isolation::ReadCommitted;
        for (partition, reading) in share.partitions().zip(partitions) {
            let end = match has_finished {
                true => context.ledger.expected(partition).end,
                false => reading.position(),
            };
            let committed =
                (context.ledger.committed(partition)).filter(|_| has_finished && knows_commits);
            context.tally.faults += &reading.take_faults(end, committed, workload.allow_gaps);
        }
    }
}

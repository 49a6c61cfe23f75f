//! Reads partitions from their leaders, with one fetch in flight to each.
//!
//! # Promises
//! - Each partition's records come once and in order, across changes of leader.
//! - A partition that fails holds up no other, until it has failed for too long.
//! - A position that the log no longer has moves to the log's nearer end, with a warning.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::{FetchRequest, FetchResponse};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::client::Patience;
use super::error::check;
use super::layout::{by_topic, request_covering};
use super::offsets::Offsets;
use super::{Admin, AdminError, Isolation, Position, Result, Run, Selection, TopicPartition};
use crate::config::Address;
use crate::model::{ErrorCode, Offset};

const WAIT_MS: i32 = 500;
const PARTITION_BYTES_MAX: i32 = 1 << 20;

/// Fetches start small and grow, since a caller may want only a few records, and a large fetch
/// has the broker read from thousands of partitions.
const FIRST_FETCH_BYTES: i32 = 32 << 10;
const FETCH_GROWTH: i32 = 4;
const FETCH_BYTES_MAX: i32 = 8 << 20;

/// The wait before the leaders of failing partitions are looked up.
const LOOK_UP_BACKOFF: Duration = Duration::from_millis(100);

/// What to read of some partitions.
#[derive(Clone, Copy, Debug)]
pub struct Reading {
    /// For a partition without a committed offset.
    pub from: Position,
    /// Whether to stop at the ends that the partitions have when reading starts.
    pub until_end: bool,
    pub isolation: Isolation,
}

struct Cursor {
    next: Offset,
    end: Offset,
    /// `None` until it has been looked up, and again after a failure.
    leader: Option<Address>,
    /// The last response that had records of it. Those that have waited longest are asked for first.
    served: u64,
    patience: Patience,
}

struct Fetched {
    leader: Address,
    keys: Vec<TopicPartition>,
    response: Result<FetchResponse>,
}

pub struct Reader {
    admin: Admin,
    isolation: Isolation,
    /// Of the partitions that have more to read.
    cursors: BTreeMap<TopicPartition, Cursor>,
    fetches: JoinSet<Fetched>,
    /// The leaders that `fetches` wait for.
    asked: HashSet<Address>,
    /// The partitions whose position was found to be outside the log.
    strays: Vec<TopicPartition>,
    look_up_at: Option<Instant>,
    responses: u64,
    fetch_bytes: i32,
}

impl Reader {
    /// Also gives the offset at which each partition is begun.
    pub(super) async fn start(
        admin: &Admin,
        keys: &[TopicPartition],
        committed: &Offsets,
        reading: Reading,
    ) -> Result<(Self, Offsets)> {
        let extents = admin.extents(keys, reading.from, reading.isolation).await?;
        let (mut cursors, mut starts) = (BTreeMap::new(), Offsets::new());
        for (key, extent) in keys.iter().zip(extents) {
            let next = committed.get(key).copied();
            let next = (next.or(extent.locate(reading.from, None))).unwrap_or(extent.end);
            let cursor = Cursor {
                next,
                end: match reading.until_end {
                    true => extent.end,
                    false => Offset(i64::MAX),
                },
                leader: None,
                served: 0,
                patience: admin.patience(),
            };
            starts.insert(key.clone(), next);
            if cursor.next < cursor.end {
                cursors.insert(key.clone(), cursor);
            }
        }
        let reader = Self {
            admin: admin.clone(),
            isolation: reading.isolation,
            cursors,
            fetches: JoinSet::new(),
            asked: HashSet::new(),
            strays: Vec::new(),
            look_up_at: Some(Instant::now()),
            responses: 0,
            fetch_bytes: FIRST_FETCH_BYTES,
        };
        Ok((reader, starts))
    }

    /// The next records, or `None` once every partition is at its end. Dropping the future
    /// loses nothing.
    pub async fn next(&mut self) -> Result<Option<Vec<Run>>> {
        while !self.cursors.is_empty() {
            if self.look_up_at.is_some_and(|at| at <= Instant::now()) {
                self.look_up().await?;
            }
            self.fetch();
            let pause = sleep_until(self.look_up_at.unwrap_or_else(Instant::now));
            let fetched = tokio::select! {
                Some(fetched) = self.fetches.join_next() => fetched,
                () = pause, if self.look_up_at.is_some() => continue,
            };
            let runs = self.receive(fetched.expect("a fetch does not panic"))?;
            if !runs.is_empty() {
                self.fetch_bytes = FETCH_BYTES_MAX.min(self.fetch_bytes * FETCH_GROWTH);
                // The next records travel while the caller handles these.
                self.fetch();
                return Ok(Some(runs));
            }
        }
        Ok(None)
    }

    /// Reads no more of a partition.
    pub fn leave(&mut self, key: &TopicPartition) {
        self.cursors.remove(key);
    }

    /// Finds the leaders of the partitions that have none, and brings them into their logs' range.
    async fn look_up(&mut self) -> Result<()> {
        let lost = self.cursors.iter().filter(|(_, it)| it.leader.is_none());
        let lost = Vec::from_iter(lost.map(|(key, _)| key.clone()));
        let strays = self.strays.clone();
        if !strays.is_empty() {
            let extents = self
                .admin
                .extents(&strays, Position::Latest, Isolation::ReadUncommitted);
            for (key, extent) in strays.iter().zip(extents.await?) {
                self.move_to(key, |next| extent.nearest(next));
            }
            self.strays.clear();
        }
        let layout = self.admin.layout_for(request_covering(&lost)).await?;
        self.look_up_at = None;
        for key in lost {
            match (layout.leader(&key), self.cursors.get_mut(&key)) {
                (Ok(leader), Some(cursor)) => cursor.leader = Some(leader.clone()),
                (Err(error), _) => self.fail(&key, error)?,
                (Ok(_), None) => {}
            }
        }
        Ok(())
    }

    fn move_to(&mut self, key: &TopicPartition, place: impl Fn(Offset) -> Offset) {
        let Some(cursor) = self.cursors.get_mut(key) else {
            return;
        };
        let (old, new) = (cursor.next, place(cursor.next));
        if old != new {
            tracing::warn!("{key} has no offset {old}, so reading goes on from {new}");
        }
        cursor.next = new;
        if cursor.next >= cursor.end {
            self.cursors.remove(key);
        }
    }

    /// Asks each leader that is not being waited for.
    fn fetch(&mut self) {
        let mut by_leader = BTreeMap::<&Address, Vec<_>>::new();
        for (key, cursor) in &self.cursors {
            if let Some(leader) = cursor.leader.as_ref().filter(|it| !self.asked.contains(it)) {
                by_leader.entry(leader).or_default().push((key, cursor));
            }
        }
        for (leader, mut cursors) in by_leader {
            cursors.sort_by_key(|(_, cursor)| cursor.served);
            let request = fetch_request(&cursors, self.isolation).with_max_bytes(self.fetch_bytes);
            let keys = cursors.iter().map(|(key, _)| (*key).clone()).collect();
            let (admin, leader) = (self.admin.clone(), leader.clone());
            self.asked.insert(leader.clone());
            self.fetches.spawn(async move {
                let response = admin.ask(&leader, &request).await.and_then(|response| {
                    check(response.error_code, &None, || "fetch".to_owned()).map(|()| response)
                });
                Fetched {
                    leader,
                    keys,
                    response,
                }
            });
        }
    }

    fn receive(&mut self, fetched: Fetched) -> Result<Vec<Run>> {
        self.asked.remove(&fetched.leader);
        self.responses += 1;
        let mut runs = Vec::new();
        if let Err(error) = &fetched.response {
            for key in &fetched.keys {
                self.fail(key, error.clone())?;
            }
        }
        for topic in fetched.response.into_iter().flat_map(|it| it.responses) {
            let name = Arc::from(topic.topic.as_str());
            for partition in topic.partitions {
                let key = TopicPartition::new(&name, partition.partition_index);
                if let Err(error) = check(partition.error_code, &None, || format!("read {key}")) {
                    self.fail(&key, error)?;
                } else if let Some(cursor) = self.cursors.get_mut(&key) {
                    cursor.patience.restore();
                    let run = Run::new(key, cursor.next..cursor.end, partition)?;
                    if run.offsets.is_empty() {
                        continue;
                    }
                    (cursor.next, cursor.served) = (run.offsets.end, self.responses);
                    if cursor.next >= cursor.end {
                        self.cursors.remove(&run.key);
                    }
                    runs.push(run);
                }
            }
        }
        Ok(runs)
    }

    fn fail(&mut self, key: &TopicPartition, error: AdminError) -> Result<()> {
        let Some(cursor) = self.cursors.get_mut(key) else {
            return Ok(());
        };
        match error.code() {
            Some(ErrorCode::OffsetOutOfRange) => self.strays.push(key.clone()),
            _ => cursor.patience.bear(error)?,
        }
        cursor.leader = None;
        (self.look_up_at).get_or_insert_with(|| Instant::now() + LOOK_UP_BACKOFF);
        Ok(())
    }
}

fn fetch_request(cursors: &[(&TopicPartition, &Cursor)], isolation: Isolation) -> FetchRequest {
    let partitions = cursors.iter().map(|&(key, cursor)| {
        let partition = FetchPartition::default()
            .with_partition(key.partition)
            .with_fetch_offset(cursor.next.0)
            .with_partition_max_bytes(PARTITION_BYTES_MAX);
        (key, partition)
    });
    let topics = by_topic(partitions, |name, partitions| {
        (FetchTopic::default().with_topic(name)).with_partitions(partitions)
    });
    FetchRequest::default()
        .with_max_wait_ms(WAIT_MS)
        .with_min_bytes(1)
        .with_isolation_level(isolation as i8)
        .with_topics(topics)
}

impl Admin {
    /// Reads outside any group.
    pub async fn read(&self, selections: &[Selection], reading: Reading) -> Result<Reader> {
        let keys = self.select(selections).await?;
        Ok(Reader::start(self, &keys, &Offsets::new(), reading)
            .await?
            .0)
    }
}

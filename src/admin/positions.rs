//! Finds offsets in partitions: their ends, and the places that users name.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use futures::future::{join_all, join3};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{ListOffsetsRequest, ListOffsetsResponse};

use super::error::check;
use super::layout::{by_topic, request_covering};
use super::{Admin, AdminError, Layout, Result, TopicPartition};
use crate::config::Address;
use crate::model::{ErrorCode, Offset, Timestamp};

/// The times that stand for a log's ends in ListOffsets.
pub(super) const START: Timestamp = Timestamp(-2);
pub(super) const END: Timestamp = Timestamp(-1);

/// A place in a partition. One outside the log means the nearer end.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Position {
    Earliest,
    Latest,
    Offset(Offset),
    /// The first record that is no older than this, or the end if there is none.
    Time(Timestamp),
    /// So many offsets before the end.
    BeforeEnd(u64),
    /// So far from the group's committed offset.
    Shift(i64),
}

/// Whether the records of aborted and open transactions are seen. The numbers are Kafka's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Isolation {
    ReadUncommitted = 0,
    ReadCommitted = 1,
}

/// Where a partition starts and ends.
#[derive(Clone, Copy, Debug)]
pub(super) struct Extent {
    pub start: Offset,
    pub end: Offset,
    /// Where the [`Position::Time`] is that it was measured for.
    at_time: Option<Offset>,
}

impl Extent {
    /// `None` for a shift from nowhere.
    pub fn locate(&self, position: Position, committed: Option<Offset>) -> Option<Offset> {
        let offset = match position {
            Position::Earliest => self.start,
            Position::Latest => self.end,
            Position::Offset(offset) => offset,
            Position::Time(_) => self.at_time.unwrap_or(self.end),
            Position::BeforeEnd(count) => Offset(self.end.0.saturating_sub_unsigned(count)),
            Position::Shift(count) => Offset(committed?.0.saturating_add(count)),
        };
        Some(self.nearest(offset))
    }

    pub fn nearest(&self, offset: Offset) -> Offset {
        offset.min(self.end).max(self.start)
    }
}

/// The offsets that were found, and one of the reasons why others were not.
#[derive(Default)]
pub(super) struct Listed {
    pub offsets: HashMap<TopicPartition, Offset>,
    failure: Option<AdminError>,
}

impl Listed {
    fn add(&mut self, response: ListOffsetsResponse) {
        for topic in response.topics {
            let name = Arc::from(topic.name.as_str());
            for partition in topic.partitions {
                let key = TopicPartition::new(&name, partition.partition_index);
                let action = || format!("list the offsets of {key}");
                if let Err(error) = check(partition.error_code, &None, action) {
                    self.failure = Some(error);
                } else if let Some(offset) = Offset::from_wire(partition.offset) {
                    self.offsets.insert(key, offset);
                }
            }
        }
    }

    fn complete(self) -> Result<HashMap<TopicPartition, Offset>> {
        self.failure.map_or(Ok(self.offsets), Err)
    }
}

impl Admin {
    /// Asks each leader once for the offsets at `time`.
    pub(super) async fn list_offsets(
        &self,
        layout: &Layout,
        keys: &[TopicPartition],
        time: Timestamp,
        isolation: Isolation,
    ) -> Listed {
        let mut listed = Listed::default();
        let mut by_leader = BTreeMap::<&Address, Vec<_>>::new();
        for key in keys {
            let partition = ListOffsetsPartition::default()
                .with_partition_index(key.partition)
                .with_timestamp(time.0);
            match layout.leader(key) {
                Ok(leader) => by_leader.entry(leader).or_default().push((key, partition)),
                Err(error) => listed.failure = Some(error),
            }
        }
        let mut calls = Vec::new();
        for (leader, partitions) in by_leader {
            let topics = by_topic(partitions, |name, partitions| {
                (ListOffsetsTopic::default().with_name(name)).with_partitions(partitions)
            });
            let request = ListOffsetsRequest::default()
                .with_replica_id((-1).into())
                .with_isolation_level(isolation as i8)
                .with_topics(topics);
            calls.push(async move { self.ask(leader, &request).await });
        }
        for response in join_all(calls).await {
            match response {
                Ok(response) => listed.add(response),
                Err(error) => listed.failure = Some(error),
            }
        }
        listed
    }

    /// The extent of each of `keys`, in their order, with what it takes to locate `position`.
    pub(super) async fn extents(
        &self,
        keys: &[TopicPartition],
        position: Position,
        isolation: Isolation,
    ) -> Result<Vec<Extent>> {
        let request = request_covering(keys);
        let (timed, time) = match position {
            Position::Time(time) => (keys, time),
            _ => (&[][..], END),
        };
        self.persist(|| async {
            let layout = self.try_layout(&request).await?;
            let (starts, ends, times) = join3(
                self.list_offsets(&layout, keys, START, isolation),
                self.list_offsets(&layout, keys, END, isolation),
                self.list_offsets(&layout, timed, time, isolation),
            )
            .await;
            let (starts, ends, times) = (starts.complete()?, ends.complete()?, times.complete()?);
            let extent = |key: &TopicPartition| match (starts.get(key), ends.get(key)) {
                (Some(&start), Some(&end)) => Ok(Extent {
                    start,
                    end,
                    at_time: times.get(key).copied(),
                }),
                _ => Err(AdminError::refused(
                    ErrorCode::OffsetNotAvailable,
                    format!("list the offsets of {key}"),
                )),
            };
            keys.iter().map(extent).collect()
        })
        .await
    }
}

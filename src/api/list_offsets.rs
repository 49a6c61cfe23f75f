//! ListOffsets: the ends of a log, and the first record at or after a time.

use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;
use std::rc::Rc;
use std::time::Duration;

use kafka_protocol::messages::list_offsets_request::ListOffsetsPartition;
use kafka_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use kafka_protocol::messages::{ListOffsetsRequest, ListOffsetsResponse, TopicName};

use super::{Gate, Handler};
use crate::model::{ErrorCode, LeaderEpoch, Offset, Timestamp};
use crate::partition::Partition;
use crate::runtime;
use crate::security::acl::{Operation, Resource};
use crate::shard::TopicRef;
use crate::storage::Bound;

const FIRST_WITH_EPOCHS: i16 = 4;
const FIRST_WITH_OFFSET_NOT_AVAILABLE: i16 = 5;

/// How long the search for the greatest time waits for the replicas to have its record.
const COMMIT_WAIT_MAX: Duration = Duration::from_secs(5);

enum Target {
    Time(Timestamp),
    Latest,
    Earliest,
    MaxTimestamp,
    /// Asks about tiered storage, which holds nothing here.
    Tiered,
}

impl Target {
    fn from_wire(timestamp: i64, version: i16) -> Result<Self, ErrorCode> {
        match (timestamp, version) {
            (0.., _) => Ok(Self::Time(Timestamp(timestamp))),
            (-1, _) => Ok(Self::Latest),
            (-2, _) | (-4, 8..) => Ok(Self::Earliest),
            (-3, 7..) => Ok(Self::MaxTimestamp),
            (-5, 9..) | (-6, 11..) => Ok(Self::Tiered),
            _ => Err(ErrorCode::UnsupportedVersion),
        }
    }
}

struct Found {
    offset: Offset,
    timestamp: Timestamp,
    epoch: LeaderEpoch,
}

impl Handler for ListOffsetsRequest {
    const VERSIONS: RangeInclusive<i16> = 1..=11;

    async fn handle(mut self, gate: Gate<'_>) -> ListOffsetsResponse {
        let (context, rights) = gate.by_item();
        let view = &context.shard.view();
        let repeated = &drop_repeats(&mut self);
        let bound = super::fetch::consumers_bound(self.isolation_level);
        let questions = self.topics.iter().map(|topic| {
            let allowed = rights.check(Operation::Describe, Resource::topic(&topic.name));
            let (route, repeated) = (
                view.route(TopicRef::Name(&topic.name)),
                &repeated[&topic.name],
            );
            topic.partitions.iter().map(move |partition| {
                allowed?;
                if repeated.contains(&partition.partition_index) {
                    return Err(ErrorCode::InvalidRequest);
                }
                let target = Target::from_wire(partition.timestamp, context.version)?;
                let place = route?.place(partition.partition_index)?;
                Ok((place, (target, partition.current_leader_epoch, bound)))
            })
        });
        let answers = context.shard.each_partition(questions, find).await;

        let topics = self.topics.iter().zip(answers).map(|(topic, answers)| {
            let partitions = topic
                .partitions
                .iter()
                .zip(answers)
                .map(|(asked, found)| describe(asked, found, context.version));
            ListOffsetsTopicResponse::default()
                .with_name(topic.name.clone())
                .with_partitions(partitions.collect())
        });
        ListOffsetsResponse::default().with_topics(topics.collect())
    }
}

/// Leaves each partition in the request once. Returns, for every topic, those that it had more often.
fn drop_repeats(request: &mut ListOffsetsRequest) -> HashMap<TopicName, HashSet<i32>> {
    let mut seen = HashMap::<_, HashSet<_>>::new();
    let mut repeated = HashMap::<_, HashSet<_>>::new();
    for topic in &mut request.topics {
        let seen = seen.entry(topic.name.clone()).or_default();
        let again = (topic.partitions).extract_if(.., |it| !seen.insert(it.partition_index));
        let repeated = repeated.entry(topic.name.clone()).or_default();
        repeated.extend(again.map(|it| it.partition_index));
    }
    repeated
}

/// The searches are boxed, or every question about an end would carry the room for them.
async fn find(
    partition: Rc<Partition>,
    (target, known_epoch, bound): (Target, i32, Bound),
) -> Result<Option<Found>, ErrorCode> {
    partition.check_epoch(known_epoch)?;
    let log = partition.log();
    // A new leader's high watermark may be below the last one's, and the end must not move back.
    let check_end = || {
        partition
            .knows_its_end()
            .then_some(())
            .ok_or(ErrorCode::OffsetNotAvailable)
    };
    let visible = |found: Option<(Offset, Timestamp)>| found.filter(|it| it.0 < log.bound(bound));
    let found = match target {
        Target::Latest => {
            check_end()?;
            let (offset, epoch) = (log.bound(bound), partition.leader_epoch());
            return Ok(Some(Found {
                offset,
                timestamp: Timestamp::NONE,
                epoch,
            }));
        }
        Target::Earliest => Some((log.start_offset(), Timestamp::NONE)),
        Target::Time(time) => {
            let end_is_known = check_end();
            let found = visible(Box::pin(log.find_time(time)).await?);
            if found.is_none() {
                end_is_known?;
            }
            found
        }
        Target::MaxTimestamp => {
            let Some(greatest) = log.max_timestamp() else {
                return Ok(None);
            };
            let committed = runtime::until(runtime::now() + COMMIT_WAIT_MAX, partition.committed());
            (committed.await.and_then(Result::ok)).ok_or(ErrorCode::OffsetNotAvailable)?;
            visible(Box::pin(log.find_greatest_time(greatest)).await?)
        }
        Target::Tiered => None,
    };
    let epoch_at = |offset| log.epoch_at(offset).unwrap_or(partition.leader_epoch());
    Ok(found.map(|(offset, timestamp)| Found {
        offset,
        timestamp,
        epoch: epoch_at(offset),
    }))
}

fn describe(
    asked: &ListOffsetsPartition,
    found: Result<Option<Found>, ErrorCode>,
    version: i16,
) -> ListOffsetsPartitionResponse {
    let answer =
        ListOffsetsPartitionResponse::default().with_partition_index(asked.partition_index);
    match found {
        Ok(Some(Found {
            offset,
            timestamp,
            epoch,
        })) => answer
            .with_offset(offset.0)
            .with_timestamp(timestamp.0)
            .with_leader_epoch(LeaderEpoch::to_wire(
                (version >= FIRST_WITH_EPOCHS).then_some(epoch),
            )),
        Ok(None) => answer,
        Err(ErrorCode::OffsetNotAvailable) if version < FIRST_WITH_OFFSET_NOT_AVAILABLE => {
            answer.with_error_code(ErrorCode::LeaderNotAvailable.code())
        }
        Err(code) => answer.with_error_code(code.code()),
    }
}

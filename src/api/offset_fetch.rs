//! OffsetFetch: reads the committed offsets of groups.
//!
//! A request of an older version, which names one group, is served as a batch of one.
//!
//! # Limits
//! A request names at most [`ENTRIES_MAX`] topics and partitions.

use std::ops::RangeInclusive;

use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopics,
};
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponseTopic,
    OffsetFetchResponseTopics,
};
use kafka_protocol::messages::{OffsetFetchRequest, OffsetFetchResponse};

use super::groups::{for_each_id, refuse_excess};
use super::outcomes::error_code;
use super::{Gate, Handler, Rights};
use crate::coordinator::Access;
use crate::group::{Groups, refuse_fetch};
use crate::metadata::Image;
use crate::security::acl::{Operation, Resource};
use crate::state_machine::Turn;

const GROUP_ERROR_FROM: i16 = 2;
const BATCHED_FROM: i16 = 8;

/// Enough for every partition that a cluster can have, each in a topic of its own.
const ENTRIES_MAX: usize = 400_000;

impl Handler for OffsetFetchRequest {
    const VERSIONS: RangeInclusive<i16> = 1..=10;

    async fn handle(self, gate: Gate<'_>) -> OffsetFetchResponse {
        let (context, rights) = gate.by_item();
        let check = |id: &str| rights.check(Operation::Describe, Resource::group(id));
        let (version, require_stable) = (context.version, self.require_stable);
        let asked = match version {
            BATCHED_FROM.. => self.groups,
            _ => vec![as_batched(self)],
        };
        let fetch = move |groups: &mut Groups, asked: &_, turn: &mut Turn| {
            groups.fetch(asked, version, require_stable, turn.image)
        };
        let topics = asked.iter().flat_map(|group| group.topics.iter().flatten());
        let entries = topics.map(|topic| 1 + topic.partition_indexes.len());
        let outcomes = if entries.sum::<usize>() > ENTRIES_MAX {
            refuse_excess(asked.into_iter().map(first_partition_only).collect())
        } else {
            for_each_id(
                context,
                asked,
                |it| &it.group_id,
                check,
                Access::Read,
                fetch,
            )
            .await
        };
        let view = context.shard.view();
        let mut groups = outcomes.into_iter().map(|(asked, outcome)| {
            let outcome = outcome
                .flatten()
                .map(|topics| censor(topics, &asked, &rights, &view.image));
            let group = OffsetFetchResponseGroup::default()
                .with_group_id(asked.group_id)
                .with_error_code(error_code(&outcome));
            group.with_topics(outcome.unwrap_or_else(|error| {
                let topics = asked
                    .topics
                    .iter()
                    .flatten()
                    .filter(|_| version < GROUP_ERROR_FROM);
                topics.map(|topic| refuse_fetch(topic, error)).collect()
            }))
        });
        match version {
            BATCHED_FROM.. => OffsetFetchResponse::default().with_groups(groups.collect()),
            _ => as_single(groups.next().expect("one group was asked for")),
        }
    }
}

/// Refuses the topics that were asked for but may not be described, and drops the other such.
fn censor(
    mut topics: Vec<OffsetFetchResponseTopics>,
    asked: &OffsetFetchRequestGroup,
    rights: &Rights,
    image: &Image,
) -> Vec<OffsetFetchResponseTopics> {
    let Some(named) = &asked.topics else {
        topics.retain(|topic| rights.allow(Operation::Describe, Resource::topic(&topic.name)));
        return topics;
    };
    for (topic, asked) in topics.iter_mut().zip(named) {
        let key = (asked.name.as_str(), asked.topic_id);
        if let Err(error) = rights.check_name_or_id(Operation::Describe, key, image) {
            *topic = refuse_fetch(asked, error);
        }
    }
    topics
}

/// Leaves one partition to carry the error, for the version that has no other place for it.
fn first_partition_only(mut group: OffsetFetchRequestGroup) -> OffsetFetchRequestGroup {
    if let Some(topics) = &mut group.topics {
        topics.truncate(1);
        for topic in topics {
            topic.partition_indexes.truncate(1);
        }
    }
    group
}

fn as_batched(request: OffsetFetchRequest) -> OffsetFetchRequestGroup {
    let topics = request.topics.map(|topics| {
        let topics = topics.into_iter().map(|topic| {
            OffsetFetchRequestTopics::default()
                .with_name(topic.name)
                .with_partition_indexes(topic.partition_indexes)
        });
        topics.collect()
    });
    OffsetFetchRequestGroup::default()
        .with_group_id(request.group_id)
        .with_topics(topics)
}

fn as_single(group: OffsetFetchResponseGroup) -> OffsetFetchResponse {
    let topics = group.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.into_iter().map(|partition| {
            OffsetFetchResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_committed_offset(partition.committed_offset)
                .with_committed_leader_epoch(partition.committed_leader_epoch)
                .with_metadata(partition.metadata)
                .with_error_code(partition.error_code)
        });
        OffsetFetchResponseTopic::default()
            .with_name(topic.name)
            .with_partitions(partitions.collect())
    });
    OffsetFetchResponse::default()
        .with_error_code(group.error_code)
        .with_topics(topics.collect())
}

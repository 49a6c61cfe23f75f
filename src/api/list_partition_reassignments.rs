//! ListPartitionReassignments: the moves that are under way.
//!
//! It is answered from this broker's metadata, so `kafka-topics --describe`, which sends it,
//! works without a quorum.

use std::ops::RangeInclusive;
use std::sync::Arc;

use kafka_protocol::messages::list_partition_reassignments_request::ListPartitionReassignmentsTopics;
use kafka_protocol::messages::list_partition_reassignments_response::{
    OngoingPartitionReassignment, OngoingTopicReassignment,
};
use kafka_protocol::messages::{
    ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse,
};

use super::topic_lists::{broker_ids, topic_name};
use super::{Gate, Handler};
use crate::metadata::{Image, Partition, Topic};
use crate::security::acl::{Operation, Resource};

impl Handler for ListPartitionReassignmentsRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=0;

    async fn handle(self, gate: Gate<'_>) -> ListPartitionReassignmentsResponse {
        let response = ListPartitionReassignmentsResponse::default().with_error_message(None);
        let view = match gate.require(Operation::Describe, Resource::CLUSTER) {
            Ok(context) => context.shard.view(),
            Err(denied) => {
                return response
                    .with_error_code(denied.code())
                    .with_error_message(Some(denied.message().into()));
            }
        };
        let image = &view.image;
        let whole = |topic: &Arc<Topic>| ongoing(topic, topic.partitions.indexed());
        response.with_topics(match self.topics {
            Some(topics) => Vec::from_iter(topics.iter().filter_map(|it| selected(image, it))),
            None => image.topics().filter_map(whole).collect(),
        })
    }
}

fn selected(
    image: &Image,
    asked: &ListPartitionReassignmentsTopics,
) -> Option<OngoingTopicReassignment> {
    let topic = image.topic_by_name(&asked.name)?;
    let find = |&index: &i32| Some((index, topic.partition(index)?));
    ongoing(topic, asked.partition_indexes.iter().filter_map(find))
}

fn ongoing<'a>(
    topic: &Topic,
    partitions: impl Iterator<Item = (i32, &'a Arc<Partition>)>,
) -> Option<OngoingTopicReassignment> {
    let moving = partitions.filter(|(_, partition)| partition.is_being_reassigned());
    let moving = Vec::from_iter(moving.map(|(index, partition)| {
        let mut adding = partition.adding.clone();
        // Those of an earlier target are on their way out again.
        adding.retain(|replica| !partition.removing.contains(replica));
        OngoingPartitionReassignment::default()
            .with_partition_index(index)
            .with_replicas(broker_ids(&partition.replicas))
            .with_adding_replicas(broker_ids(&adding))
            .with_removing_replicas(broker_ids(&partition.removing))
    }));
    (!moving.is_empty()).then(|| {
        OngoingTopicReassignment::default()
            .with_name(topic_name(&topic.name))
            .with_partitions(moving)
    })
}

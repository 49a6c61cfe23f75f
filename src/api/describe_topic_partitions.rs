//! DescribeTopicPartitions: topics in order of name, a page of partitions at a time.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use kafka_protocol::messages::describe_topic_partitions_response::{
    Cursor, DescribeTopicPartitionsResponsePartition, DescribeTopicPartitionsResponseTopic,
};
use kafka_protocol::messages::{DescribeTopicPartitionsRequest, DescribeTopicPartitionsResponse};

use super::metadata::absence;
use super::reachable::Reachable;
use super::topic_lists::{broker_ids, topic_name};
use super::{Gate, Handler, Rights};
use crate::metadata::{Image, Partition, Topic};
use crate::model::ErrorCode;
use crate::security::acl::{Operation, Resource};

impl Handler for DescribeTopicPartitionsRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=0;

    async fn handle(self, gate: Gate<'_>) -> DescribeTopicPartitionsResponse {
        let (context, rights) = gate.by_item();
        let view = context.shard.view();
        let asked: BTreeSet<_> = self.topics.iter().map(|it| it.name.as_str()).collect();
        let (first_name, first_index) = match &self.cursor {
            Some(cursor) => (cursor.topic_name.as_str(), cursor.partition_index),
            None => (asked.first().copied().unwrap_or_default(), 0),
        };
        let cursor_fits = asked.is_empty() || asked.contains(first_name);
        if first_index < 0 || !cursor_fits {
            return malformed(&self);
        }
        let limit = self.response_partition_limit.max(1) as usize;
        let page = Page {
            image: &view.image,
            rights: &rights,
            reachable: Reachable::new(&view.image, context),
            first_name,
            first_index,
            limit: limit.min(view.config.max_request_partition_size_limit),
        };
        if asked.is_empty() {
            let names = view.image.topics_from(first_name).map(|topic| &*topic.name);
            return page.fill(
                names.filter(|name| rights.allow(Operation::Describe, Resource::topic(name))),
            );
        }
        let is_allowed = |name: &&str| {
            rights
                .check(Operation::Describe, Resource::topic(name))
                .is_ok()
        };
        let (allowed, denied): (Vec<_>, _) =
            asked.range(first_name..).copied().partition(is_allowed);
        let mut response = page.fill(allowed.into_iter());
        let code = ErrorCode::TopicAuthorizationFailed.code();
        response.topics.extend(
            denied
                .into_iter()
                .map(|name| named(name).with_error_code(code)),
        );
        response
    }
}

struct Page<'a> {
    image: &'a Image,
    rights: &'a Rights,
    reachable: Reachable,
    first_name: &'a str,
    first_index: i32,
    limit: usize,
}

impl<'a> Page<'a> {
    fn fill(&self, names: impl Iterator<Item = &'a str>) -> DescribeTopicPartitionsResponse {
        let mut response = DescribeTopicPartitionsResponse::default();
        let mut room = self.limit;
        for name in names {
            if room == 0 {
                return response.with_next_cursor(cursor(name, 0));
            }
            let entry = named(name)
                .with_is_internal(Topic::is_internal(name))
                .with_topic_authorized_operations(self.rights.to_wire(Resource::topic(name), true));
            let Some(topic) = self.image.topic_by_name(name) else {
                response
                    .topics
                    .push(entry.with_error_code(absence(name).code()));
                continue;
            };
            let start = if name == self.first_name {
                self.first_index
            } else {
                0
            };
            let partitions = topic.partitions.indexed_from(start).take(room);
            let partitions: Vec<_> = partitions
                .map(|(index, it)| self.described(index, it))
                .collect();
            let end = start + partitions.len() as i32;
            room -= partitions.len();
            response
                .topics
                .push(entry.with_topic_id(topic.id.0).with_partitions(partitions));
            if topic.partition(end).is_some() {
                return response.with_next_cursor(cursor(name, end));
            }
        }
        response
    }

    fn described(
        &self,
        index: i32,
        partition: &Partition,
    ) -> DescribeTopicPartitionsResponsePartition {
        DescribeTopicPartitionsResponsePartition::default()
            .with_partition_index(index)
            .with_leader_id(self.reachable.leader(partition))
            .with_leader_epoch(partition.leader_epoch.0)
            .with_replica_nodes(broker_ids(&partition.replicas))
            .with_isr_nodes(broker_ids(&partition.in_sync))
            .with_eligible_leader_replicas(Some(broker_ids(&partition.eligible)))
            .with_last_known_elr(Some(broker_ids(&partition.last_known)))
            .with_offline_replicas(self.reachable.offline_replicas(partition))
    }
}

fn cursor(name: &str, index: i32) -> Option<Cursor> {
    let cursor = Cursor::default().with_topic_name(topic_name(name));
    Some(cursor.with_partition_index(index))
}

fn named(name: &str) -> DescribeTopicPartitionsResponseTopic {
    DescribeTopicPartitionsResponseTopic::default().with_name(Some(topic_name(name)))
}

fn malformed(request: &DescribeTopicPartitionsRequest) -> DescribeTopicPartitionsResponse {
    let code = ErrorCode::InvalidRequest.code();
    let topics = request.topics.iter();
    let refused = topics.map(|topic| named(&topic.name).with_error_code(code));
    DescribeTopicPartitionsResponse::default().with_topics(refused.collect())
}

//! DescribeProducers: what partitions remember of their producers, open transactions included.

use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;
use std::rc::Rc;

use kafka_protocol::messages::describe_producers_response::{
    PartitionResponse, ProducerState, TopicResponse,
};
use kafka_protocol::messages::{DescribeProducersRequest, DescribeProducersResponse};
use kafka_protocol::protocol::StrBytes;

use super::outcomes::{error_code, invalid};
use super::transactions::PARTITIONS_MAX;
use super::{Gate, Handler};
use crate::metadata::check_topic_name;
use crate::model::{ErrorCode, Offset, Refusal};
use crate::partition::Partition;
use crate::producer::ProducerRow;
use crate::security::acl::{Operation, Resource};
use crate::shard::Shard;

impl Handler for DescribeProducersRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=0;

    async fn handle(mut self, gate: Gate<'_>) -> DescribeProducersResponse {
        let (context, rights) = gate.by_item();
        let indexes = self.topics.iter().map(|it| it.partition_indexes.len());
        let is_too_long = indexes.sum::<usize>() > PARTITIONS_MAX;
        if is_too_long {
            // One partition is left to carry the error.
            self.topics.retain(|it| !it.partition_indexes.is_empty());
            self.topics.truncate(1);
            self.topics[0].partition_indexes.truncate(1);
        }
        // Repeating a partition's producers would let a small request fill the memory.
        let mut seen = HashMap::<_, HashSet<_>>::new();
        for topic in &mut self.topics {
            let seen = seen.entry(topic.name.clone()).or_default();
            topic.partition_indexes.retain(|index| seen.insert(*index));
        }
        let view = &context.shard.view();
        let check = |name: &str| {
            if is_too_long {
                return Err(invalid("The request has too many partitions."));
            }
            check_topic_name(name)?;
            rights.check(Operation::Read, Resource::topic(name))?;
            let unknown = || Refusal::new(ErrorCode::UnknownTopicOrPartition, "No such topic.");
            view.route_by_name(name).ok_or_else(unknown)
        };
        let routes = Vec::from_iter(self.topics.iter().map(|topic| check(&topic.name)));
        let questions = self.topics.iter().zip(&routes).flat_map(|(topic, route)| {
            let route = route.as_ref().map_err(|refusal| refusal.code);
            let indexes = topic.partition_indexes.iter();
            indexes.map(move |index| Ok((route?.place(*index)?, ())))
        });
        let found = context.shard.fan_out(questions, Shard::replica, describe);
        let mut found = found.await.into_iter();

        let topics = self.topics.iter().zip(routes).map(|(topic, route)| {
            let message = route.err().map(|refusal| StrBytes::from(refusal.message));
            let partitions = topic.partition_indexes.iter().zip(&mut found);
            let partitions = partitions.map(|(index, producers)| {
                PartitionResponse::default()
                    .with_partition_index(*index)
                    .with_error_code(error_code(&producers))
                    .with_error_message(message.clone())
                    .with_active_producers(producers.unwrap_or_default())
            });
            TopicResponse::default()
                .with_name(topic.name.clone())
                .with_partitions(partitions.collect())
        });
        DescribeProducersResponse::default().with_topics(topics.collect())
    }
}

async fn describe(partition: Rc<Partition>, (): ()) -> Result<Vec<ProducerState>, ErrorCode> {
    let state = |row: ProducerRow| {
        ProducerState::default()
            .with_producer_id(row.id.0.into())
            .with_producer_epoch(row.epoch.0.into())
            .with_last_sequence(row.last_sequence)
            .with_last_timestamp(row.last_timestamp.0)
            .with_coordinator_epoch(row.coordinator_epoch.unwrap_or(-1))
            .with_current_txn_start_offset(Offset::to_wire(row.transaction_start))
    };
    let log = partition.log();
    let mut states = log.producers(|producers| Vec::from_iter(producers.describe().map(state)));
    states.sort_by_key(|state| state.producer_id);
    Ok(states)
}

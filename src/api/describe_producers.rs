//! DescribeProducers: what partitions remember of their producers, open transactions included.

use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::rc::Rc;

use kafka_protocol::messages::describe_producers_response::{
    PartitionResponse, ProducerState, TopicResponse,
};
use kafka_protocol::messages::{DescribeProducersRequest, DescribeProducersResponse};

use super::groups::error_code;
use super::{Gate, Handler};
use crate::metadata::check_topic_name;
use crate::model::{ErrorCode, Offset};
use crate::partition::Partition;
use crate::producer::ProducerRow;
use crate::security::acl::{Operation, Resource};
use crate::shard::Shard;

impl Handler for DescribeProducersRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=0;

    async fn handle(mut self, gate: Gate<'_>) -> DescribeProducersResponse {
        let (context, rights) = gate.by_item();
        // Repeating a partition's producers would let a small request fill the memory.
        let mut seen = HashSet::new();
        for topic in &mut self.topics {
            let name = check_topic_name(&topic.name).ok().map(|()| &topic.name);
            let is_new = |index: &i32| name.is_none_or(|name| seen.insert((name.clone(), *index)));
            topic.partition_indexes.retain(is_new);
        }
        let view = &context.shard.view();
        let questions = self.topics.iter().flat_map(|topic| {
            let allowed = check_topic_name(&topic.name)
                .map_err(|refusal| refusal.code)
                .and_then(|()| Ok(rights.check(Operation::Read, Resource::topic(&topic.name))?));
            topic.partition_indexes.iter().map(move |index| {
                allowed?;
                Ok((view.place(&topic.name, *index)?, ()))
            })
        });
        let mut found = (context
            .shard
            .fan_out(questions, Shard::replica, describe)
            .await)
            .into_iter();

        let topics = self.topics.iter().map(|topic| {
            let partitions = topic.partition_indexes.iter().zip(&mut found);
            let partitions = partitions.map(|(index, producers)| {
                PartitionResponse::default()
                    .with_partition_index(*index)
                    .with_error_code(error_code(&producers))
                    .with_error_message(producers.as_ref().err().map(|it| it.to_string().into()))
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

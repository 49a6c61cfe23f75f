//! OffsetForLeaderEpoch: where an epoch's records end, so that a client can detect truncation.

use std::ops::RangeInclusive;
use std::rc::Rc;

use kafka_protocol::messages::offset_for_leader_epoch_request::OffsetForLeaderPartition;
use kafka_protocol::messages::offset_for_leader_epoch_response::{
    EpochEndOffset, OffsetForLeaderTopicResult,
};
use kafka_protocol::messages::{OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse};

use super::{Gate, Handler};
use crate::model::{ErrorCode, LeaderEpoch, Offset};
use crate::partition::Partition;
use crate::security::acl::{Operation, Resource};
use crate::shard::TopicRef;

impl Handler for OffsetForLeaderEpochRequest {
    const VERSIONS: RangeInclusive<i16> = 2..=4;

    async fn handle(self, gate: Gate<'_>) -> OffsetForLeaderEpochResponse {
        let (context, rights) = gate.by_item();
        let is_broker = rights.allow(Operation::ClusterAction, Resource::CLUSTER);
        let view = &context.shard.view();
        let questions = self.topics.iter().map(|topic| {
            let allowed = match is_broker {
                true => Ok(()),
                false => rights.check(Operation::Describe, Resource::topic(&topic.topic)),
            };
            let route = view.route(TopicRef::Name(&topic.topic));
            topic.partitions.iter().map(move |asked| {
                allowed?;
                Ok((route?.place(asked.partition)?, asked.clone()))
            })
        });
        let answers = context.shard.each_partition(questions, find_end).await;

        let topics = self.topics.iter().zip(answers).map(|(topic, answers)| {
            let partitions = topic.partitions.iter().zip(answers).map(|(asked, end)| {
                let answer = EpochEndOffset::default().with_partition(asked.partition);
                match end {
                    Ok(Some((epoch, offset))) => {
                        answer.with_leader_epoch(epoch.0).with_end_offset(offset.0)
                    }
                    Ok(None) => answer,
                    Err(code) => answer.with_error_code(code.code()),
                }
            });
            OffsetForLeaderTopicResult::default()
                .with_topic(topic.topic.clone())
                .with_partitions(partitions.collect())
        });
        OffsetForLeaderEpochResponse::default().with_topics(topics.collect())
    }
}

async fn find_end(
    partition: Rc<Partition>,
    asked: OffsetForLeaderPartition,
) -> Result<Option<(LeaderEpoch, Offset)>, ErrorCode> {
    partition.check_epoch(asked.current_leader_epoch)?;
    let names_one = asked.leader_epoch != LeaderEpoch::to_wire(None);
    Ok(partition
        .end_of_epoch(LeaderEpoch(asked.leader_epoch))
        .filter(|_| names_one))
}

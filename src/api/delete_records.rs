//! DeleteRecords: raises the start offset of partitions, on all their replicas that are alive.

use std::ops::RangeInclusive;
use std::rc::Rc;
use std::time::{Duration, Instant};

use kafka_protocol::messages::delete_records_response::{
    DeleteRecordsPartitionResult, DeleteRecordsTopicResult,
};
use kafka_protocol::messages::{DeleteRecordsRequest, DeleteRecordsResponse};

use super::outcomes::error_code;
use super::{Gate, Handler};
use crate::metadata::Topic;
use crate::model::{ErrorCode, Offset};
use crate::partition::Partition;
use crate::runtime;
use crate::security::acl::{Operation, Resource};
use crate::shard::TopicRef;

/// The offset that asks for every committed record to go.
const HIGH_WATERMARK: i64 = -1;

impl Handler for DeleteRecordsRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=2;

    async fn handle(self, gate: Gate<'_>) -> DeleteRecordsResponse {
        let (context, rights) = gate.by_item();
        let view = &context.shard.view();
        let deadline = runtime::now() + Duration::from_millis(self.timeout_ms.max(0) as u64);
        let questions = self.topics.iter().map(|topic| {
            let allowed = rights.check(Operation::Delete, Resource::topic(&topic.name));
            let route = view.route(TopicRef::Name(&topic.name));
            topic.partitions.iter().map(move |asked| {
                allowed?;
                let place = route?.place(asked.partition_index)?;
                if Topic::is_internal(&topic.name) {
                    return Err(ErrorCode::InvalidTopicException);
                }
                Ok((place, (asked.offset, deadline)))
            })
        });
        let starts = context.shard.each_partition(questions, delete).await;

        let topics = self.topics.iter().zip(starts).map(|(topic, starts)| {
            let partitions = topic.partitions.iter().zip(starts).map(|(asked, start)| {
                DeleteRecordsPartitionResult::default()
                    .with_partition_index(asked.partition_index)
                    .with_low_watermark(Offset::to_wire(start.ok()))
                    .with_error_code(error_code(&start))
            });
            DeleteRecordsTopicResult::default()
                .with_name(topic.name.clone())
                .with_partitions(partitions.collect())
        });
        DeleteRecordsResponse::default().with_topics(topics.collect())
    }
}

async fn delete(
    partition: Rc<Partition>,
    (offset, deadline): (i64, Instant),
) -> Result<Offset, ErrorCode> {
    let offset = (offset != HIGH_WATERMARK).then_some(Offset(offset));
    partition.delete_before(offset, deadline).await
}

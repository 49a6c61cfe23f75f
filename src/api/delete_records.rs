//! DeleteRecords: raises the start offset of partitions, on all their replicas that are alive.

use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use futures::future::join_all;
use kafka_protocol::messages::delete_records_response::{
    DeleteRecordsPartitionResult, DeleteRecordsTopicResult,
};
use kafka_protocol::messages::{DeleteRecordsRequest, DeleteRecordsResponse};

use super::outcomes::error_code;
use super::{Gate, Handler};
use crate::metadata::Topic;
use crate::model::{ErrorCode, Offset};
use crate::runtime;
use crate::security::acl::{Operation, Resource};
use crate::shard::{Place, Shard, TopicRef, in_shares};

/// The offset that asks for every committed record to go.
const HIGH_WATERMARK: i64 = -1;

impl Handler for DeleteRecordsRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=2;

    async fn handle(self, gate: Gate<'_>) -> DeleteRecordsResponse {
        let (context, rights) = gate.by_item();
        let view = &context.shard.view();
        let deadline = runtime::now() + Duration::from_millis(self.timeout_ms.max(0) as u64);
        let questions = self.topics.iter().flat_map(|topic| {
            let allowed = rights.check(Operation::Delete, Resource::topic(&topic.name));
            let route = view.route(TopicRef::Name(&topic.name));
            topic.partitions.iter().map(move |asked| {
                allowed?;
                let place = route?.place(asked.partition_index)?;
                if Topic::is_internal(&topic.name) {
                    return Err(ErrorCode::InvalidTopicException);
                }
                Ok((place.shard, (place, asked.offset)))
            })
        });
        let starts = in_shares(questions, |owner, share: Vec<(Place, i64)>| {
            context.shard.call(owner, async move |shard| {
                Ok(delete_all(&shard, share, deadline).await)
            })
        });
        let mut starts = starts.await.into_iter();

        let topics = self.topics.iter().map(|topic| {
            let partitions = topic.partitions.iter().zip(&mut starts);
            let partitions = partitions.map(|(asked, start)| {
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

/// All at once, so that they share a checkpoint and one fetch of each follower.
async fn delete_all(
    shard: &Shard,
    share: Vec<(Place, i64)>,
    deadline: Instant,
) -> Vec<Result<Offset, ErrorCode>> {
    let delete = async |(place, offset): (Place, i64)| {
        runtime::yield_if_needed().await;
        let offset = (offset != HIGH_WATERMARK).then_some(Offset(offset));
        shard
            .partition(place)?
            .delete_before(offset, deadline)
            .await
    };
    join_all(share.into_iter().map(delete)).await
}

//! WriteTxnMarkers: ends transactions in partitions, for another broker's coordinator or for
//! `kafka-transactions abort`. It is answered once the markers are committed.

use std::ops::RangeInclusive;

use kafka_protocol::messages::write_txn_markers_request::WritableTxnMarker;
use kafka_protocol::messages::write_txn_markers_response::{
    WritableTxnMarkerPartitionResult, WritableTxnMarkerResult, WritableTxnMarkerTopicResult,
};
use kafka_protocol::messages::{WriteTxnMarkersRequest, WriteTxnMarkersResponse};

use super::outcomes::error_code;
use super::transactions::{PARTITIONS_MAX, partitions_meant};
use super::{Gate, Handler};
use crate::coordinator::{self, Verdict};
use crate::model::{ErrorCode, ProducerEpoch, ProducerId};
use crate::producer::TransactionVersion;
use crate::record::Marker;
use crate::security::acl::{Operation, Resource};

impl Handler for WriteTxnMarkersRequest {
    const VERSIONS: RangeInclusive<i16> = 1..=2;

    async fn handle(self, gate: Gate<'_>) -> WriteTxnMarkersResponse {
        match write(&self.markers, gate).await {
            Ok(outcomes) => answer(&self.markers, outcomes.into_iter()),
            Err(code) => answer(&self.markers, std::iter::repeat(Err(code))),
        }
    }
}

async fn write(
    markers: &[WritableTxnMarker],
    gate: Gate<'_>,
) -> Result<Vec<Result<(), ErrorCode>>, ErrorCode> {
    let (context, rights) = gate.by_item();
    if !rights.allow(Operation::Alter, Resource::CLUSTER) {
        rights.check(Operation::ClusterAction, Resource::CLUSTER)?;
    }
    let topics = markers.iter().flat_map(|marker| &marker.topics);
    if topics.map(|it| it.partition_indexes.len()).sum::<usize>() > PARTITIONS_MAX {
        return Err(ErrorCode::InvalidRequest);
    }
    let view = context.shard.view();
    let mut writes = Vec::new();
    for marker in markers {
        let verdict = verdict_of(marker);
        for topic in &marker.topics {
            let (indexes, tags) = (&topic.partition_indexes, &topic.unknown_tagged_fields);
            let partitions = partitions_meant(&view.image, &topic.name, indexes, tags);
            writes.extend(partitions.map(|partition| Ok((partition?, verdict?))));
        }
    }
    Ok(coordinator::write_markers(&context.shard, writes).await)
}

fn verdict_of(marker: &WritableTxnMarker) -> Result<Verdict, ErrorCode> {
    let producer = ProducerId::from_wire(marker.producer_id.0);
    let identity = producer.zip(ProducerEpoch::from_wire(marker.producer_epoch));
    let (producer, epoch) = identity.ok_or(ErrorCode::InvalidRequest)?;
    Ok(Verdict {
        marker: Marker {
            producer,
            epoch,
            commit: marker.transaction_result,
            coordinator_epoch: marker.coordinator_epoch,
        },
        version: TransactionVersion::at_level(marker.transaction_version.into()),
    })
}

fn answer(
    markers: &[WritableTxnMarker],
    mut outcomes: impl Iterator<Item = Result<(), ErrorCode>>,
) -> WriteTxnMarkersResponse {
    let results = markers.iter().map(|marker| {
        let topics = marker.topics.iter().map(|topic| {
            let partitions = topic.partition_indexes.iter().zip(&mut outcomes);
            let partitions = partitions.map(|(index, outcome)| {
                WritableTxnMarkerPartitionResult::default()
                    .with_partition_index(*index)
                    .with_error_code(error_code(&outcome))
            });
            WritableTxnMarkerTopicResult::default()
                .with_name(topic.name.clone())
                .with_partitions(partitions.collect())
        });
        WritableTxnMarkerResult::default()
            .with_producer_id(marker.producer_id)
            .with_topics(topics.collect())
    });
    WriteTxnMarkersResponse::default().with_markers(results.collect())
}

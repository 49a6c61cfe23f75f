//! The requests that write and read partitions.

use corelog::model::{self, ProducerEpoch};
use corelog::record::Codec;
use corelog::runtime::wall_clock;
use kafka_protocol::messages::*;

use super::{Actor, Cue, MAY_WAIT, TIMEOUT_MS, Template, message, template, text};
use crate::targets::records::sample;

pub const TEMPLATES: &[Template] = &[
    template!(ProduceRequest, produce, MAY_WAIT),
    template!(FetchRequest, fetch, MAY_WAIT),
    template!(ListOffsetsRequest, list_offsets),
    template!(OffsetForLeaderEpochRequest, offset_for_leader_epoch),
    template!(DeleteRecordsRequest, delete_records),
    template!(DescribeProducersRequest, describe_producers),
    template!(WriteTxnMarkersRequest, write_txn_markers),
];

fn produce(actor: &Actor, cue: Cue) -> ProduceRequest {
    use produce_request::*;
    let batch = |index| {
        let batch = sample(cue.pick(&Codec::ALL), wall_clock());
        let epoch = ProducerEpoch(actor.producer_epoch);
        let sequence = actor
            .sequences
            .get(&(cue.topic, index))
            .map_or(0, |next| *next);
        match model::ProducerId::from_wire(actor.producer_id.0) {
            Some(id) if actor.is_transactional => batch.transactional(id, epoch, sequence),
            Some(id) => batch.stamped(id, epoch, sequence),
            None => batch,
        }
    };
    message!(ProduceRequest {
        transactional_id: actor.is_transactional.then(|| actor.id.clone().into()),
        acks: -1,
        timeout_ms: TIMEOUT_MS,
        topic_data: cue.list(message!(TopicProduceData {
            name: cue.topic_name(),
            topic_id: actor.topic_ids[cue.topic],
            partition_data: cue.each(|index| message!(PartitionProduceData {
                index: index,
                records: Some(batch(index).to_bytes())
            }))
        }))
    })
}

fn fetch(actor: &Actor, cue: Cue) -> FetchRequest {
    use fetch_request::*;
    let forgotten = message!(ForgottenTopic {
        topic: cue.topic_name(),
        topic_id: actor.topic_ids[cue.topic],
        partitions: cue.indexes()
    });
    let follower = message!(ReplicaState {
        replica_id: BrokerId(2),
        replica_epoch: 1
    });
    let partition = |index| {
        message!(FetchPartition {
            partition: index,
            fetch_offset: actor.last_offset,
            partition_max_bytes: 1 << 20
        })
    };
    message!(FetchRequest {
        replica_state: cue
            .since(15, cue.option(1).then_some(follower))
            .unwrap_or_default(),
        max_wait_ms: cue.pick(&[0, 1, TIMEOUT_MS]),
        min_bytes: 1,
        isolation_level: cue.option(2).into(),
        session_id: actor.session_id,
        session_epoch: actor.session_epoch,
        topics: cue.list(message!(FetchTopic {
            topic: cue.topic_name(),
            topic_id: actor.topic_ids[cue.topic],
            partitions: cue.each(partition)
        })),
        forgotten_topics_data: cue.since(7, Vec::from_iter(cue.option(0).then_some(forgotten)))
    })
}

fn list_offsets(_: &Actor, cue: Cue) -> ListOffsetsRequest {
    use list_offsets_request::*;
    let time = cue.pick(&[-1, -2, -3, -4, -5, -6, 0, wall_clock().0]);
    let partition = |index| {
        message!(ListOffsetsPartition {
            partition_index: index,
            timestamp: time
        })
    };
    message!(ListOffsetsRequest {
        replica_id: BrokerId(-1),
        timeout_ms: TIMEOUT_MS,
        topics: cue.list(message!(ListOffsetsTopic {
            name: cue.topic_name(),
            partitions: cue.each(partition)
        }))
    })
}

fn offset_for_leader_epoch(_: &Actor, cue: Cue) -> OffsetForLeaderEpochRequest {
    use offset_for_leader_epoch_request::*;
    message!(OffsetForLeaderEpochRequest {
        topics: cue.list(message!(OffsetForLeaderTopic {
            topic: cue.topic_name(),
            partitions: cue.each(|index| message!(OffsetForLeaderPartition { partition: index }))
        }))
    })
}

fn delete_records(actor: &Actor, cue: Cue) -> DeleteRecordsRequest {
    use delete_records_request::*;
    let partition = |index| {
        message!(DeleteRecordsPartition {
            partition_index: index,
            offset: actor.last_offset
        })
    };
    message!(DeleteRecordsRequest {
        timeout_ms: TIMEOUT_MS,
        topics: cue.list(message!(DeleteRecordsTopic {
            name: cue.topic_name(),
            partitions: cue.each(partition)
        }))
    })
}

fn describe_producers(_: &Actor, cue: Cue) -> DescribeProducersRequest {
    message!(DescribeProducersRequest {
        topics: cue.list(message!(describe_producers_request::TopicRequest {
            name: cue.topic_name(),
            partition_indexes: cue.indexes()
        }))
    })
}

fn write_txn_markers(actor: &Actor, cue: Cue) -> WriteTxnMarkersRequest {
    use write_txn_markers_request::*;
    let name = cue.pick(&[cue.topic_name(), text(model::OFFSETS_TOPIC)]);
    message!(WriteTxnMarkersRequest {
        markers: cue.list(message!(WritableTxnMarker {
            producer_id: actor.producer_id,
            producer_epoch: actor.producer_epoch,
            topics: cue.list(message!(WritableTxnMarkerTopic {
                name: name,
                partition_indexes: cue.indexes()
            }))
        }))
    })
}

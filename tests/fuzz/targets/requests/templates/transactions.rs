//! The requests of idempotent and transactional producers.

use kafka_protocol::messages::*;

use super::{Actor, Cue, TIMEOUT_MS, Template, message, template, text};

pub const TEMPLATES: &[Template] = &[
    template!(InitProducerIdRequest, init_producer_id),
    template!(AddPartitionsToTxnRequest, add_partitions_to_txn),
    template!(AddOffsetsToTxnRequest, add_offsets_to_txn),
    template!(TxnOffsetCommitRequest, txn_offset_commit),
    template!(EndTxnRequest, end_txn),
    template!(DescribeTransactionsRequest, describe_transactions),
    template!(ListTransactionsRequest, list_transactions),
];

fn init_producer_id(actor: &Actor, cue: Cue) -> InitProducerIdRequest {
    let resumes = cue.version >= 3 && cue.option(1);
    message!(InitProducerIdRequest {
        transactional_id: (!cue.option(0)).then(|| transaction(actor)),
        transaction_timeout_ms: TIMEOUT_MS,
        producer_id: if resumes {
            actor.producer_id
        } else {
            ProducerId(-1)
        },
        producer_epoch: if resumes { actor.producer_epoch } else { -1 }
    })
}

fn add_partitions_to_txn(actor: &Actor, cue: Cue) -> AddPartitionsToTxnRequest {
    use add_partitions_to_txn_request::*;
    let topics = cue.list(message!(AddPartitionsToTxnTopic {
        name: cue.topic_name(),
        partitions: cue.indexes()
    }));
    if cue.version < 4 {
        return message!(AddPartitionsToTxnRequest {
            v3_and_below_transactional_id: transaction(actor),
            v3_and_below_producer_id: actor.producer_id,
            v3_and_below_producer_epoch: actor.producer_epoch,
            v3_and_below_topics: topics
        });
    }
    message!(AddPartitionsToTxnRequest {
        transactions: cue.list(message!(AddPartitionsToTxnTransaction {
            transactional_id: transaction(actor),
            producer_id: actor.producer_id,
            producer_epoch: actor.producer_epoch,
            topics: topics
        }))
    })
}

fn add_offsets_to_txn(actor: &Actor, _: Cue) -> AddOffsetsToTxnRequest {
    message!(AddOffsetsToTxnRequest {
        transactional_id: transaction(actor),
        producer_id: actor.producer_id,
        producer_epoch: actor.producer_epoch,
        group_id: actor.id.clone().into()
    })
}

fn txn_offset_commit(actor: &Actor, cue: Cue) -> TxnOffsetCommitRequest {
    use txn_offset_commit_request::*;
    let partition = |index| {
        message!(TxnOffsetCommitRequestPartition {
            partition_index: index,
            committed_offset: actor.last_offset
        })
    };
    message!(TxnOffsetCommitRequest {
        transactional_id: transaction(actor),
        group_id: actor.id.clone().into(),
        producer_id: actor.producer_id,
        producer_epoch: actor.producer_epoch,
        generation_id_or_member_epoch: cue.since(3, Some(actor.generation)).unwrap_or(-1),
        member_id: cue.since(3, actor.member_id.clone()),
        topics: cue.list(message!(TxnOffsetCommitRequestTopic {
            name: cue.topic_name(),
            topic_id: actor.topic_ids[cue.topic],
            partitions: cue.each(partition)
        }))
    })
}

fn end_txn(actor: &Actor, cue: Cue) -> EndTxnRequest {
    message!(EndTxnRequest {
        transactional_id: transaction(actor),
        producer_id: actor.producer_id,
        producer_epoch: actor.producer_epoch,
        committed: !cue.option(0)
    })
}

fn describe_transactions(actor: &Actor, cue: Cue) -> DescribeTransactionsRequest {
    message!(DescribeTransactionsRequest {
        transactional_ids: cue.list(transaction(actor))
    })
}

fn list_transactions(actor: &Actor, cue: Cue) -> ListTransactionsRequest {
    message!(ListTransactionsRequest {
        state_filters: cue.each(|_| text("Ongoing")),
        producer_id_filters: cue.each(|_| actor.producer_id),
        transactional_id_pattern: cue.since(2, Some(text("script-.*")))
    })
}

fn transaction(actor: &Actor) -> TransactionalId {
    actor.id.clone().into()
}

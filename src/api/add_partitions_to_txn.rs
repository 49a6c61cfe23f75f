//! AddPartitionsToTxn: puts partitions in a transaction, all of them or none.
//!
//! The older versions are for producers. In the newer ones a broker asks for many producers at
//! once, and may only want to know whether a partition has been added.

use std::ops::RangeInclusive;

use futures::StreamExt;
use kafka_protocol::messages::add_partitions_to_txn_request::{
    AddPartitionsToTxnTopic, AddPartitionsToTxnTransaction,
};
use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::{AddPartitionsToTxnRequest, AddPartitionsToTxnResponse};

use super::outcomes::error_code;
use super::transactions::{fenced_as, partitions_meant};
use super::{Context, Gate, Handler};
use crate::coordinator::{self, Asker, Claim};
use crate::metadata::Topic;
use crate::model::{ErrorCode, ProducerIdentity};
use crate::producer::TransactionVersion;
use crate::security::acl::{Operation, Resource};

const FENCED_FROM: i16 = 2;
const FOR_BROKERS_FROM: i16 = 4;

/// How many transactions of one request are worked on at once.
const PARALLEL_TRANSACTIONS: usize = 1000;

impl Handler for AddPartitionsToTxnRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=5;

    async fn handle(self, gate: Gate<'_>) -> AddPartitionsToTxnResponse {
        let response = AddPartitionsToTxnResponse::default();
        if gate.version() < FOR_BROKERS_FROM {
            return response.with_results_by_topic_v3_and_below(for_producer(self, gate).await);
        }
        let context = match gate.require(Operation::ClusterAction, Resource::CLUSTER) {
            Ok(context) => context,
            Err(denied) => return response.with_error_code(denied.code()),
        };
        let answer = async |transaction: AddPartitionsToTxnTransaction| {
            let topics = add(&transaction, context, Asker::Broker, |_| Ok(())).await;
            AddPartitionsToTxnResult::default()
                .with_transactional_id(transaction.transactional_id)
                .with_topic_results(topics)
        };
        let answers = futures::stream::iter(self.transactions).map(answer);
        response
            .with_results_by_transaction(answers.buffered(PARALLEL_TRANSACTIONS).collect().await)
    }
}

async fn for_producer(
    request: AddPartitionsToTxnRequest,
    gate: Gate<'_>,
) -> Vec<AddPartitionsToTxnTopicResult> {
    let (context, rights) = gate.by_item();
    let transaction = AddPartitionsToTxnTransaction::default()
        .with_transactional_id(request.v3_and_below_transactional_id)
        .with_producer_id(request.v3_and_below_producer_id)
        .with_producer_epoch(request.v3_and_below_producer_epoch)
        .with_topics(request.v3_and_below_topics);
    let id = Resource::transactional_id(&transaction.transactional_id);
    if let Err(denied) = rights.check(Operation::Write, id) {
        return results(&transaction.topics, std::iter::repeat(Err(denied.into())));
    }
    let check = |topic: &str| match Topic::is_internal(topic) {
        true => Err(ErrorCode::TopicAuthorizationFailed),
        false => Ok(rights.check(Operation::Write, Resource::topic(topic))?),
    };
    add(&transaction, context, Asker::Client, check).await
}

async fn add(
    transaction: &AddPartitionsToTxnTransaction,
    context: &Context,
    asker: Asker,
    check: impl Fn(&str) -> Result<(), ErrorCode>,
) -> Vec<AddPartitionsToTxnTopicResult> {
    let (view, topics) = (context.shard.view(), &transaction.topics);
    let found = Vec::from_iter(topics.iter().flat_map(|topic| {
        let (allowed, tags) = (check(&topic.name), &topic.unknown_tagged_fields);
        partitions_meant(&view.image, &topic.name, &topic.partitions, tags)
            .map(move |partition| allowed.and(partition))
    }));
    let Ok(partitions) = found.iter().copied().collect() else {
        let not_attempted = Err(ErrorCode::OperationNotAttempted);
        return results(topics, found.into_iter().map(|it| it.and(not_attempted)));
    };
    let claim = Claim {
        id: transaction.transactional_id.0.clone(),
        producer: ProducerIdentity::new(transaction.producer_id.0, transaction.producer_epoch),
        version: TransactionVersion::of(context.version, FOR_BROKERS_FROM),
    };
    let outcomes = coordinator::enrol(
        &context.shard,
        asker,
        claim,
        transaction.verify_only,
        partitions,
    );
    let known = fenced_as(context.version >= FENCED_FROM);
    results(
        topics,
        outcomes.await.into_iter().map(|it| it.map_err(known)),
    )
}

fn results(
    topics: &[AddPartitionsToTxnTopic],
    mut outcomes: impl Iterator<Item = Result<(), ErrorCode>>,
) -> Vec<AddPartitionsToTxnTopicResult> {
    let results = topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut outcomes);
        let partitions = partitions.map(|(index, outcome)| {
            AddPartitionsToTxnPartitionResult::default()
                .with_partition_index(*index)
                .with_partition_error_code(error_code(&outcome))
        });
        AddPartitionsToTxnTopicResult::default()
            .with_name(topic.name.clone())
            .with_results_by_partition(partitions.collect())
    });
    results.collect()
}

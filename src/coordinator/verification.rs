//! Lets a producer begin a transaction in a partition only if its coordinator has the
//! partition in that transaction. Otherwise no marker would ever end it.
//!
//! The partition's shard asks, and a transaction that is open there needs no question.

use std::rc::Rc;

use kafka_protocol::messages::add_partitions_to_txn_request::{
    AddPartitionsToTxnTopic, AddPartitionsToTxnTransaction,
};
use kafka_protocol::messages::add_partitions_to_txn_response::AddPartitionsToTxnResult;
use kafka_protocol::messages::{AddPartitionsToTxnRequest, AddPartitionsToTxnResponse};
use kafka_protocol::protocol::StrBytes;

use super::courier::{self, Parcel};
use super::transactions::{Asker, ask_transactions};
use super::{leader_of, place_of, visit};
use crate::group::Groups;
use crate::model::{ErrorCode, PartitionId, ProducerIdentity};
use crate::partition::Partition;
use crate::producer::{Guard, TransactionVersion};
use crate::record::NO_SEQUENCE;
use crate::runtime;
use crate::shard::{Place, Shard, in_shares};
use crate::state_machine::Turn;
use crate::storage::Need;
use crate::transaction::Transactions;

/// The producer's last transaction may end in a partition while the coordinator is being asked.
/// Once it has answered no marker is under way, so a second question settles it.
const ATTEMPTS: usize = 2;

/// The outcome for each partition, in order.
type Outcomes = Vec<Result<(), ErrorCode>>;

/// Whose transaction a write claims to be part of.
#[derive(Clone)]
pub struct Claim {
    pub id: StrBytes,
    pub producer: ProducerIdentity,
    pub version: TransactionVersion,
}

/// Readies partitions of this broker for batches that have these first sequence numbers.
pub async fn verify(
    shard: &Rc<Shard>,
    claim: &Claim,
    batches: impl IntoIterator<Item = Result<(Place, i32), ErrorCode>>,
) -> Outcomes {
    let by_owner = batches
        .into_iter()
        .map(|batch| batch.map(|it| (it.0.shard, it)));
    let outcomes = in_shares(by_owner, |owner, batches: Vec<(Place, i32)>| {
        let claim = claim.clone();
        shard.call(owner, async move |owner| {
            Ok(verify_here(&owner, &claim, &batches).await)
        })
    });
    outcomes.await
}

async fn verify_here(shard: &Rc<Shard>, claim: &Claim, batches: &[(Place, i32)]) -> Outcomes {
    let unsettled = Err(ErrorCode::ConcurrentTransactions);
    let mut outcomes = vec![unsettled; batches.len()];
    for _ in 0..ATTEMPTS {
        let (mut partitions, mut doubts) = (Vec::new(), Vec::new());
        let open = outcomes.iter_mut().zip(batches);
        for (outcome, &(place, sequence)) in open.filter(|(it, _)| **it == unsettled) {
            let guard = match begin(shard, place, claim, sequence) {
                Ok(Some(guard)) => Some(guard),
                Err(ErrorCode::ConcurrentTransactions) => None,
                settled => {
                    *outcome = settled.map(drop);
                    continue;
                }
            };
            partitions.push(place.id);
            doubts.push((outcome, guard));
        }
        if doubts.is_empty() {
            break;
        }
        let answers = ask(shard, claim, partitions).await;
        let is_held_up = answers.contains(&unsettled);
        for ((outcome, guard), answer) in doubts.into_iter().zip(answers) {
            if let Some((partition, guard)) = &guard
                && let Err(ErrorCode::InvalidProducerIdMapping | ErrorCode::ProducerFenced) = answer
            {
                partition.log().withdraw_verification(*guard);
            }
            let confirm = |(partition, guard): (Rc<Partition>, Guard)| {
                partition.log().confirm_verification(guard)
            };
            *outcome = match answer {
                Ok(()) if !guard.is_some_and(confirm) => unsettled,
                // Partitions have always had this name for it.
                Err(ErrorCode::ProducerFenced) => Err(ErrorCode::InvalidProducerEpoch),
                answer => answer,
            };
        }
        if is_held_up {
            break;
        }
    }
    outcomes
}

/// Runs a turn that writes to a group's partition as part of a transaction.
pub async fn run_in_transaction<Reply: Send + 'static>(
    shard: &Rc<Shard>,
    group: &str,
    claim: Claim,
    decide: impl FnOnce(&mut Groups, &mut Turn) -> Reply + Send + 'static,
) -> Result<Reply, ErrorCode> {
    // With verification off, nothing else would refuse a producer that cannot be stored.
    if claim.producer.id.0 < 0 || claim.producer.epoch.0 < 0 {
        return Err(ErrorCode::InvalidProducerIdMapping);
    }
    let place = place_of::<Groups>(&shard.view(), group)?;
    visit(shard, place, async move |loaded| {
        loaded.admit_writer(Need::Offsets).await?;
        // Nothing waits between the verdict and the turn, so the partition takes the batch.
        verify_here(&loaded.shard, &claim, &[(place, NO_SEQUENCE)]).await[0]?;
        loaded.turn(decide)
    })
    .await
}

/// Adds partitions to a transaction of this broker's, or only looks for them in it.
pub async fn enrol(
    shard: &Rc<Shard>,
    asker: Asker,
    claim: Claim,
    verify_only: bool,
    partitions: Vec<PartitionId>,
) -> Outcomes {
    let (key, count) = (claim.id.clone(), partitions.len());
    let found = ask_transactions(shard, &key, asker, move |transactions, turn| {
        if !verify_only {
            transactions.add(&claim.id, claim.producer, &partitions, claim.version, turn)?;
            return Ok(vec![true; count]);
        }
        transactions.verify(&claim.id, claim.producer, &partitions)
    });
    let outcome = |is_found: bool| {
        is_found
            .then_some(())
            .ok_or(ErrorCode::TransactionAbortable)
    };
    match found.await {
        Ok(found) => found.into_iter().map(outcome).collect(),
        Err(code) => vec![Err(code); count],
    }
}

fn begin(
    shard: &Shard,
    place: Place,
    Claim {
        producer, version, ..
    }: &Claim,
    sequence: i32,
) -> Result<Option<(Rc<Partition>, Guard)>, ErrorCode> {
    let (partition, now) = (shard.partition(place)?, runtime::wall_clock());
    let log = partition.log();
    if log.producers(|known| known.row(producer.id).is_none()) {
        if !shard.has_room_for_producers(false) {
            return Err(ErrorCode::CoordinatorNotAvailable);
        }
        shard.note_new_producers(1);
    }
    let guard = log.begin_verification(producer.id, producer.epoch, sequence, *version, now);
    let guard = guard.map_err(|error| error.code())?;
    Ok(guard.map(|guard| (partition, guard)))
}

async fn ask(shard: &Rc<Shard>, claim: &Claim, partitions: Vec<PartitionId>) -> Outcomes {
    let (view, count) = (shard.view(), partitions.len());
    let verify_only = claim.version == TransactionVersion::Classic;
    if verify_only && !view.config.transaction_partition_verification_enable {
        return vec![Ok(()); count];
    }
    let Some(coordinator) = leader_of::<Transactions>(&view.image, &claim.id) else {
        return vec![Err(ErrorCode::CoordinatorNotAvailable); count];
    };
    if coordinator == view.config.node_id {
        return enrol(shard, Asker::Client, claim.clone(), verify_only, partitions).await;
    }
    let topics = courier::by_topic(&view.image, &partitions, |name, indexes, tags| {
        AddPartitionsToTxnTopic::default()
            .with_name(name)
            .with_partitions(indexes)
            .with_unknown_tagged_fields(tags)
    });
    let parcel = AddPartitionsToTxnTransaction::default()
        .with_transactional_id(claim.id.clone().into())
        .with_producer_id(claim.producer.id.0.into())
        .with_producer_epoch(claim.producer.epoch.0)
        .with_verify_only(verify_only)
        .with_topics(topics);
    let answers = courier::send(shard, coordinator, parcel, count).await;
    answers.unwrap_or_else(|code| vec![Err(code); count])
}

impl Parcel for AddPartitionsToTxnTransaction {
    type Request = AddPartitionsToTxnRequest;
    const VERSION: i16 = 5;
    const PURPOSE: &'static str = "verification";

    fn pack(transactions: Vec<Self>) -> AddPartitionsToTxnRequest {
        AddPartitionsToTxnRequest::default().with_transactions(transactions)
    }

    fn unpack(response: AddPartitionsToTxnResponse) -> Vec<Vec<i16>> {
        let codes = |result: AddPartitionsToTxnResult| {
            let topics = result.topic_results.iter();
            let partitions = topics.flat_map(|topic| &topic.results_by_partition);
            partitions.map(|it| it.partition_error_code).collect()
        };
        let results = response.results_by_transaction.into_iter();
        results.map(codes).collect()
    }
}

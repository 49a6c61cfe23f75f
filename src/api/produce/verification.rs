//! Takes out of a produce the batches that claim to be part of a transaction and are not.

use kafka_protocol::messages::{ProduceResponse, TransactionalId};

use super::report;
use super::validation::Share;
use crate::api::Context;
use crate::api::transactions::unverified_as;
use crate::coordinator::{self, Claim};
use crate::model::{ErrorCode, ProducerIdentity, Refusal};
use crate::producer::TransactionVersion;
use crate::record::Batch;
use crate::shard::{AppendOutcome, Place};
use crate::transaction::check_id;

const FIRST_WITH_ABORTABLE: i16 = 11;
const FIRST_THAT_ADDS: i16 = 12;

/// The transactional batches must all be of one producer. Those that stay may be appended.
pub async fn verify(
    id: TransactionalId,
    shares: &mut [Share],
    response: &mut ProduceResponse,
    context: &Context,
) {
    let mut batches = Vec::new();
    for share in &*shares {
        for (id, batch) in &share.batches {
            let (shard, id) = (share.owner, *id);
            batches.extend(sender(batch).map(|sender| (Place { shard, id }, sender)));
        }
    }
    let Some(&(_, (producer, _))) = batches.first() else {
        return;
    };
    let claim = Claim {
        id: id.0,
        producer,
        version: TransactionVersion::of(context.version, FIRST_THAT_ADDS),
    };
    let batches = batches.into_iter().map(|(place, (sender, sequence))| {
        check_id(&claim.id)?;
        let own = (sender == producer).then_some((place, sequence));
        own.ok_or(ErrorCode::InvalidProducerIdMapping)
    });
    let verdicts = coordinator::verify(&context.shard, &claim, batches).await;

    let mut verdicts = verdicts.into_iter();
    for share in shares {
        let sent = std::mem::take(&mut share.batches).into_iter();
        for ((id, batch), slot) in sent.zip(std::mem::take(&mut share.slots)) {
            if let Some(Err(cause)) = sender(&batch).and_then(|_| verdicts.next()) {
                report(response, &slot, refused(cause, context.version));
            } else {
                share.batches.push((id, batch));
                share.slots.push(slot);
            }
        }
    }
}

/// The producer and the first sequence number of a batch, if it is transactional.
fn sender(Batch { header, .. }: &Batch) -> Option<(ProducerIdentity, i32)> {
    let stamp = header.producer().filter(|_| header.is_transactional())?;
    let (id, epoch) = (stamp.id, stamp.epoch);
    Some((ProducerIdentity { id, epoch }, stamp.first_sequence))
}

fn refused(cause: ErrorCode, version: i16) -> AppendOutcome {
    let code = unverified_as(version >= FIRST_WITH_ABORTABLE, cause).unwrap_or(match cause {
        ErrorCode::ConcurrentTransactions if version >= FIRST_THAT_ADDS => cause,
        // On this every client tries again, and none asks for metadata first.
        _ => ErrorCode::NotEnoughReplicas,
    });
    let message = format!("the partition is not known to be in the transaction: {cause}");
    AppendOutcome {
        result: Err(Refusal::new(code, message)),
        start_offset: None,
    }
}

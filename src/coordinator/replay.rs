//! Rebuilds a machine from the records of its partition.

use std::ops::ControlFlow;

use super::loaded::Failure;
use crate::partition::Partition;
use crate::record::{Batch, BatchError};
use crate::runtime;
use crate::state_machine::{StateMachine, Unreadable};

/// How much of the log is read at a time.
const READ_SIZE: usize = 1 << 20;

/// Reads up to the high watermark.
pub(super) async fn replay<M: StateMachine>(partition: &Partition) -> Result<M, Failure> {
    let mut machine = M::default();
    let mut next = partition.start_offset();
    while next < partition.high_watermark() {
        let bytes = partition.read(next, READ_SIZE).await?;
        if bytes.is_empty() {
            break;
        }
        for batch in Batch::split(bytes) {
            let batch = batch.map_err(damaged)?;
            replay_batch(&mut machine, &batch)?;
            next = batch.header.next_offset();
            runtime::yield_if_needed().await;
        }
    }
    Ok(machine)
}

pub fn replay_batch(machine: &mut impl StateMachine, batch: &Batch) -> Result<(), Failure> {
    if batch.header.is_control() {
        // Compaction may have left an empty batch of it.
        if let Some(marker) = batch.marker() {
            machine.end_transaction(marker.producer, marker.commit);
        }
        return Ok(());
    }
    let producer = batch.header.producer().map(|stamp| stamp.id);
    let mut outcome = Ok(());
    let visited = batch.for_each_record(|record| {
        let replayed = match (record.key, record.value, producer) {
            (Some(key), value, None) => machine.replay(key, value),
            (Some(key), Some(value), Some(producer)) => {
                machine.replay_pending(producer, key, value)
            }
            _ => Err(Unreadable::Invalid("null")),
        };
        outcome = replayed.map_err(|error| Failure::Unreadable(record.offset, error));
        if outcome.is_ok() {
            ControlFlow::Continue(())
        } else {
            ControlFlow::Break(())
        }
    });
    visited.map_err(damaged).and(outcome)
}

fn damaged(error: BatchError) -> Failure {
    Failure::Damaged(error.into())
}

//! Hands out producer ids from blocks that the controller gives to each shard.

use std::ops::Range;

use futures::lock::Mutex;

use crate::controller::AllocateProducerIds;
use crate::model::{ErrorCode, ProducerId};
use crate::shard::Shard;

/// What is left of the shard's block. Callers queue on the lock while the next is committed.
#[derive(Default)]
struct UnusedIds(Mutex<Range<i64>>);

/// An id that no other call, on any broker, ever got.
pub async fn new_producer_id(shard: &Shard) -> Result<ProducerId, ErrorCode> {
    let state = shard.state::<UnusedIds>();
    let mut unused = state.0.lock().await;
    loop {
        if let Some(id) = unused.next() {
            return Ok(ProducerId(id));
        }
        // Only a busy or absent controller refuses, and on this code clients try again.
        let block = shard.ask_controller(AllocateProducerIds).await;
        *unused = block.map_err(|_| ErrorCode::CoordinatorLoadInProgress)?;
    }
}

//! Hands out producer ids from blocks that the controller gives to each shard.

use std::ops::Range;

use futures::lock::Mutex;

use crate::controller::AllocateProducerIds;
use crate::model::{ErrorCode, ProducerId};
use crate::runtime;
use crate::shard::Shard;

/// What is left of the shard's block. Callers queue on the lock while the next is committed.
#[derive(Default)]
struct UnusedIds(Mutex<Range<i64>>);

/// An id that no other call, on any broker, ever got.
pub async fn new_producer_id(shard: &Shard) -> Result<ProducerId, ErrorCode> {
    // Without a quorum, each caller would otherwise wait out the requests of all before it.
    let taken = runtime::until(super::deadline(shard), take_id(shard)).await;
    // Only a busy or absent controller has none to give, and on this code clients try again.
    taken.flatten().ok_or(ErrorCode::CoordinatorLoadInProgress)
}

async fn take_id(shard: &Shard) -> Option<ProducerId> {
    let state = shard.state::<UnusedIds>();
    let mut unused = state.0.lock().await;
    loop {
        if let Some(id) = unused.next() {
            return Some(ProducerId(id));
        }
        *unused = shard.ask_controller(AllocateProducerIds).await.ok()?;
    }
}

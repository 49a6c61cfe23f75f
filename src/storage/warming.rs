//! Loads what a run of appends will touch into the processor's cache.
//!
//! With thousands of partitions, each append follows several pointers to memory that has long
//! left the cache, and waiting for them one by one is most of its cost. Following one pointer
//! of every log at a time lets those waits overlap.

use super::log::Log;
use crate::record::{Batch, Header};
use crate::runtime::prefetch;

/// The processor streams the rest of a larger batch by itself.
const BATCH_BYTES_MAX: usize = 1024;

/// How many logs to warm at a time.
pub const WARMING_RUN: usize = 32;

/// Loads each log, its active segment and that segment's last page's description.
pub(super) fn warm_logs<'a>(logs: impl Iterator<Item = &'a Log> + Clone) {
    logs.clone().for_each(prefetch);
    for log in logs.clone() {
        let state = log.state.borrow();
        prefetch(state.active());
        state.epochs.latest().into_iter().for_each(prefetch);
    }
    logs.for_each(|log| log.state.borrow().active().prefetch_ends());
}

/// Loads what the log knows of the batch's producer.
#[inline]
pub fn warm_producer(log: &Log, header: &Header) {
    let state = log.state.borrow();
    state
        .producers
        .entry_of(header)
        .into_iter()
        .for_each(prefetch);
}

/// Loads a batch that another shard may have received.
#[inline]
pub fn warm_body(batch: &Batch) {
    prefetch(&batch.body[..batch.body.len().min(BATCH_BYTES_MAX)]);
}

/// Also loads each batch's producer, and the memory that the batch will be copied to.
pub fn warm<'a>(appends: impl Iterator<Item = (&'a Log, &'a Header)> + Clone) {
    warm_logs(appends.clone().map(|(log, _)| log));
    for (log, header) in appends.clone() {
        warm_producer(log, header);
    }
    for (log, header) in appends {
        if let Some(page) = log.state.borrow().active().tail.last_page() {
            page.prefetch_room(header.size().min(BATCH_BYTES_MAX));
        }
    }
}

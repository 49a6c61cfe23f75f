//! Keeps what a shard's partitions remember of their producers within its share.
//!
//! The longest idle are forgotten first, but none that may still retry. If that leaves no room,
//! producers that a partition does not know are refused, with an error on which they try again.
//!
//! A leader's appends are counted as they come. A follower refuses nothing, so its producers
//! are found by a census, and take room from the partitions that the shard leads.

use std::rc::Rc;
use std::time::Duration;

use super::Shard;
use crate::model::{ErrorCode, Refusal, Timestamp};
use crate::producer::{self, PRODUCER_SIZE, Producers};
use crate::runtime;
use crate::security::Complaint;

const CENSUS_PERIOD: Duration = Duration::from_secs(2);

/// Percentages of the share. From the first, idle producers are forgotten down to the second.
const CROWDED_PERCENT: usize = 25;
const RELIEVED_PERCENT: usize = 20;

impl Shard {
    /// Whether partitions may take on new producers. A connection that `is_prolific` is the
    /// first to be refused, so that it cannot keep the others out.
    #[inline]
    pub fn has_room_for_producers(&self, is_prolific: bool) -> bool {
        let percent = if is_prolific { CROWDED_PERCENT } else { 100 };
        !self.budgets.producers.has_reached(percent)
    }

    #[inline]
    pub fn note_new_producers(&self, count: usize) {
        self.producers.borrow_mut().add(count * PRODUCER_SIZE);
    }

    pub(super) async fn watch_producers(self: Rc<Self>) {
        let started = runtime::wall_clock();
        let is_crowded = || !self.has_room_for_producers(true);
        loop {
            self.count_producers().await;
            if is_crowded() {
                self.evict_producers(started).await;
            }
            loop {
                runtime::sleep_until(runtime::now() + CENSUS_PERIOD).await;
                if self.tails_used() > 0 || is_crowded() {
                    break;
                }
            }
        }
    }

    /// Forgets the producers that have appended nothing since `idle_since`.
    pub(super) async fn forget_producers(&self, idle_since: Timestamp) {
        for partition in self.partitions() {
            (partition.store()).forget_producers(partition.log(), idle_since);
            runtime::yield_if_needed().await;
        }
        self.count_producers().await;
    }

    async fn count_producers(&self) {
        let (before, mut count) = (self.budgets.producers.used(), 0);
        for partition in self.partitions() {
            count += partition.log().producers(Producers::entries);
            runtime::yield_if_needed().await;
        }
        let meanwhile = self.budgets.producers.used().saturating_sub(before);
        (self.producers.borrow_mut()).set(count * PRODUCER_SIZE + meanwhile);
    }

    async fn evict_producers(&self, started: Timestamp) {
        let (now, mut times) = (runtime::wall_clock(), Vec::new());
        for partition in self.partitions() {
            (partition.log()).producers(|known| times.extend(known.evictable(started, now)));
            runtime::yield_if_needed().await;
        }
        let budget = &self.budgets.producers;
        let excess = (budget.used()).saturating_sub(budget.limit() / 100 * RELIEVED_PERCENT);
        if let Some(idle_since) = producer::cutoff(times, excess / PRODUCER_SIZE) {
            self.forget_producers(idle_since).await;
        }
    }
}

/// Every client sends its batch again on this code, and none asks for metadata first.
#[cold]
pub(super) fn refuse_new_producer() -> Refusal {
    let message = "corelog.memory.bytes has no room for another producer until others are idle";
    if Complaint::Shortage.may_be_logged(runtime::now()) {
        tracing::warn!("refusing a batch: {message}");
    }
    Refusal::new(ErrorCode::NotEnoughReplicas, message)
}

//! Which producers to forget when memory is short: the longest idle, and none that may retry.

use super::Producers;
use crate::model::Timestamp;

/// About what a partition takes for one producer: an entry in a table that is half full, its
/// copy in the last checkpoint, and another in the checkpoint that is being written.
pub const PRODUCER_SIZE: usize = 400;

/// librdkafka's default `delivery.timeout.ms`, which is longer than Java's. A retry of a forgotten
/// batch would be stored twice.
const RETRY_WINDOW_MS: i64 = 300_000;

impl Producers {
    /// How many producers and unanswered questions about them it holds.
    pub fn entries(&self) -> usize {
        let transactions = self.transactions.as_ref();
        self.len() + transactions.map_or(0, |all| all.verifications.times().len())
    }

    /// The last activity of each of those that [`Self::expire`] may safely be made to forget.
    /// Nobody counts as idle before the node `started`, since no retry could reach it.
    pub fn evictable(&self, started: Timestamp, now: Timestamp) -> impl Iterator<Item = Timestamp> {
        let producers = self.table.iter().filter(|it| !self.has_open(it.id));
        let questions = (self.transactions.iter()).flat_map(|all| all.verifications.times());
        let times = producers.map(|it| it.last_active).chain(questions);
        times.filter(move |&time| now.millis_since(time.max(started)) > RETRY_WINDOW_MS)
    }
}

/// The time before which `count` of the evictable `times` lie, or all if they are fewer.
pub fn cutoff(mut times: Vec<Timestamp>, count: usize) -> Option<Timestamp> {
    let last = count.min(times.len()).checked_sub(1)?;
    Some(Timestamp(times.select_nth_unstable(last).1.0 + 1))
}

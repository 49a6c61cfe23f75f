//! What happened during some span of a run. Tallies add up, over threads and over time.

use std::collections::BTreeMap;

use corelog::model::ErrorCode;
use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

use super::Nanos;

/// Declares a struct whose fields add up one by one.
macro_rules! sums {
    ($(#[$doc:meta])* $name:ident of $type:ty = $zero:expr; $($(#[$field_doc:meta])* $field:ident,)*) => {
        $(#[$doc])*
        pub struct $name { $($(#[$field_doc])* pub $field: $type,)* }

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: $zero,)* }
            }
        }

        impl std::ops::AddAssign<&Self> for $name {
            fn add_assign(&mut self, other: &Self) {
                $(self.$field += &other.$field;)*
            }
        }
    };
}

sums! {
    #[derive(Clone, Debug)]
    Counts of u64 = 0;
    produce_requests,
    /// Acknowledged; with acks=0, sent.
    produced_batches,
    produced_records,
    produced_bytes,
    /// Due at a fixed rate, but still waiting when the run ended.
    unsent_records,
    /// Responses that held records.
    fetches,
    consumed_records,
    consumed_bytes,
    commits,
    /// Committed or aborted.
    transactions,
    aborted_transactions,
}

sums! {
    /// Records that broke the log's promises.
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    #[serde(default)]
    Faults of u64 = 0;
    lost,
    duplicated,
    reordered,
    corrupt,
    /// Shown to a `read_committed` consumer, though no transaction committed them.
    uncommitted,
}

sums! {
    /// In microseconds, one entry for each record, commit, member or committed transaction.
    #[derive(Clone, Debug)]
    Latencies of Histogram<u64> = Histogram::new(3).expect("three digits are allowed");
    /// From when a record was due to its acknowledgement.
    produce,
    /// From when a record was due to a consumer's receipt.
    end_to_end,
    commit,
    /// From a run's start to a member's assignment in its complete group.
    join,
    /// From when its first record was due until it was committed.
    transaction,
    /// From the first EndTxn to the answer that it is committed.
    transaction_commit,
}

impl Faults {
    pub fn named(&self) -> [(&'static str, u64); 5] {
        [
            ("lost", self.lost),
            ("duplicated", self.duplicated),
            ("reordered", self.reordered),
            ("corrupt", self.corrupt),
            ("uncommitted", self.uncommitted),
        ]
    }
}

impl Latencies {
    /// The histograms that hold anything, by name.
    pub fn named(&self) -> impl Iterator<Item = (&'static str, &Histogram<u64>)> {
        let all = [
            ("produce", &self.produce),
            ("end-to-end", &self.end_to_end),
            ("commit", &self.commit),
            ("join", &self.join),
            ("transaction", &self.transaction),
            ("transaction-commit", &self.transaction_commit),
        ];
        all.into_iter().filter(|(_, values)| !values.is_empty())
    }
}

/// Notes that `count` things took from `start` to `end`.
pub fn time(histogram: &mut Histogram<u64>, start: Nanos, end: Nanos, count: u64) {
    let micros = end.saturating_sub(start).div_ceil(1000);
    (histogram.record_n(micros, count)).expect("the histogram grows as needed");
}

#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub counts: Counts,
    pub faults: Faults,
    pub latencies: Latencies,
    /// How often each error code came back.
    pub errors: BTreeMap<String, u64>,
}

impl Tally {
    pub fn count_error(&mut self, code: ErrorCode) {
        *self.errors.entry(code.to_string()).or_default() += 1;
    }

    /// The wait so far is a lower bound of these records' latency, so it is counted too.
    pub fn count_unsent(&mut self, due: Nanos, now: Nanos, records: u64) {
        self.counts.unsent_records += records;
        time(&mut self.latencies.produce, due, now, records);
    }

    /// Rises whenever the broker does something that a run waits for.
    pub fn progress(&self) -> u64 {
        let counts = &self.counts;
        let records = counts.produced_records + counts.consumed_records;
        records + counts.transactions + self.latencies.join.len()
    }

    pub fn sum(parts: &[Self]) -> Self {
        let mut sum = Self::default();
        parts.iter().for_each(|part| sum.add(part));
        sum
    }

    pub fn add(&mut self, other: &Self) {
        self.counts += &other.counts;
        self.faults += &other.faults;
        self.latencies += &other.latencies;
        for (name, count) in &other.errors {
            *self.errors.entry(name.clone()).or_default() += count;
        }
    }
}

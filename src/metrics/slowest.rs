//! Keeps the slowest requests, for whichever interval a reader will ask about.
//!
//! Snapshots cut time into periods, and every interval is a run of periods that ends with
//! the latest. So it is enough to keep each period's slowest, and to forget a request once
//! [`SLOWEST_COUNT`] slower ones have come since its period began.
//!
//! # Limits
//! At most [`HISTORY_MAX`] requests of closed periods are kept; the oldest go first.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::SystemTime;

use kafka_protocol::messages::ApiKey;
use serde::{Deserialize, Serialize};

use super::{Stage, Timeline};

/// How many requests an interval lists.
pub(super) const SLOWEST_COUNT: usize = 10;
const HISTORY_MAX: usize = 200;
/// Longer client ids are cut to this many bytes.
const CLIENT_ID_MAX: usize = 100;

/// One request, with its stages.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SlowRequest {
    /// Kafka's API key.
    pub api: i16,
    /// Chosen by the client: escape it before showing it.
    pub client_id: String,
    pub finished: SystemTime,
    pub nanos: BTreeMap<Stage, u64>,
    /// How many snapshots its shard had taken before.
    pub(super) period: u64,
}

impl SlowRequest {
    pub fn total_nanos(&self) -> u64 {
        self.nanos.get(&Stage::Total).copied().unwrap_or_default()
    }
}

/// Sorts `requests` slowest first, and drops all but [`SLOWEST_COUNT`].
pub(super) fn keep_slowest(requests: &mut Vec<SlowRequest>) {
    requests.sort_by_key(|request| Reverse(request.total_nanos()));
    requests.truncate(SLOWEST_COUNT);
}

#[derive(Default)]
pub(super) struct Slowest {
    period: u64,
    /// The open period's requests, slowest first.
    current: Vec<SlowRequest>,
    /// The total that a request must reach to join `current`.
    threshold: u64,
    /// Of closed periods: the latest period first, and in each the slowest first.
    history: Vec<SlowRequest>,
}

impl Slowest {
    #[inline]
    pub fn consider(&mut self, api: ApiKey, timeline: &Timeline, client_id: &str) {
        if timeline.total() >= self.threshold {
            self.admit(api, timeline, client_id);
        }
    }

    #[cold]
    fn admit(&mut self, api: ApiKey, timeline: &Timeline, client_id: &str) {
        self.current.push(SlowRequest {
            api: api as i16,
            client_id: client_id[..client_id.floor_char_boundary(CLIENT_ID_MAX)].into(),
            finished: SystemTime::now(),
            nanos: timeline.stages().collect(),
            period: self.period,
        });
        keep_slowest(&mut self.current);
        if let Some(fastest) = self.current.get(SLOWEST_COUNT - 1) {
            self.threshold = fastest.total_nanos() + 1;
        }
    }

    /// Starts a new period. Gives the number of the one that ends, and all that is kept.
    pub fn close_period(&mut self) -> (u64, Vec<SlowRequest>) {
        let candidates = [
            std::mem::take(&mut self.current),
            std::mem::take(&mut self.history),
        ];
        for request in candidates.into_iter().flatten() {
            let (kept, total) = (self.history.iter(), request.total_nanos());
            if kept.filter(|later| later.total_nanos() >= total).count() < SLOWEST_COUNT {
                self.history.push(request);
            }
        }
        self.history.truncate(HISTORY_MAX);
        self.threshold = 0;
        self.period += 1;
        (self.period - 1, self.history.clone())
    }
}

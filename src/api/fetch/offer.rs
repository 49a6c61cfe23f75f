//! What passes between a fetch session and the owners of its partitions.

use std::sync::Arc;

use kafka_protocol::messages::FetchRequest;

use crate::api::Context;
use crate::model::{BrokerEpoch, ErrorCode, LeaderEpoch, NodeId, Offset};
use crate::replication::{EpochEnd, MENDING_TAG};
use crate::storage::{Bound, Records};

const FIRST_FROM_FOLLOWERS: i16 = 11;

const READ_COMMITTED: i8 = 1;

/// How far a consumer with this isolation level sees.
pub fn consumers_bound(isolation_level: i8) -> Bound {
    match isolation_level {
        READ_COMMITTED => Bound::Stable,
        _ => Bound::HighWatermark,
    }
}

/// Who fetches.
#[derive(Clone)]
pub struct Reader {
    /// The follower that it claims to be.
    pub replica: Option<(NodeId, BrokerEpoch)>,
    pub bound: Bound,
    pub needs_leader: bool,
    /// Whether it is a replica that only wants batches which it has lost.
    pub is_mending: bool,
    /// A consumer's, if consumers are sent to the nearest replica.
    pub rack: Option<Arc<str>>,
    /// Whether it is a follower that consumers are sent to. Any other learns of a new high
    /// watermark only with its next records, which saves a round trip.
    pub is_eager: bool,
}

impl Reader {
    pub fn of(request: &FetchRequest, context: &Context) -> Self {
        let state = &request.replica_state;
        let replica = NodeId::from_wire(request.replica_id.0.max(state.replica_id.0));
        let selects = context.shard.node().config.replica_selector_class.is_some();
        let has_rack = selects && replica.is_none() && !request.rack_id.is_empty();
        Self {
            replica: replica.map(|id| (id, BrokerEpoch(state.replica_epoch))),
            bound: replica.map_or(consumers_bound(request.isolation_level), |_| Bound::End),
            needs_leader: replica.is_some() || context.version < FIRST_FROM_FOLLOWERS,
            is_mending: replica.is_some()
                && request.unknown_tagged_fields.contains_key(&MENDING_TAG),
            rack: has_rack.then(|| request.rack_id.as_str().into()),
            is_eager: selects && replica.is_some(),
        }
    }
}

/// What a client asks of one partition.
#[derive(Clone, Copy)]
pub struct Wish {
    pub offset: Offset,
    /// Where a follower's own log starts.
    pub start: Offset,
    pub max_bytes: usize,
    pub current_epoch: i32,
    pub last_fetched_epoch: Option<LeaderEpoch>,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Bounds {
    pub start: Offset,
    pub high_watermark: Offset,
    pub last_stable: Offset,
    /// Only for a follower of a compacted topic.
    pub cleaning: Option<Offset>,
}

/// What a client is told at once, in place of records.
#[derive(Clone, Copy)]
pub enum Advice {
    /// Where the log parts from what the client has read.
    Diverged(EpochEnd),
    /// For a follower whose log ends before this one starts.
    Restart,
    ReadFrom(NodeId),
}

pub struct Offer {
    pub key: usize,
    pub bounds: Result<Bounds, ErrorCode>,
    pub advice: Option<Advice>,
    /// What counts towards `min_bytes`.
    pub available: usize,
    /// The partition's limit.
    pub max_bytes: usize,
    /// Whether it has records that count against the leader's replication throttle.
    pub is_throttled: bool,
    /// Empty if they are on disk, or beyond what the response can hold.
    pub records: Records,
}

impl Offer {
    /// One without records.
    pub fn new(key: usize, bounds: Result<Bounds, ErrorCode>) -> Self {
        Self {
            key,
            bounds,
            advice: None,
            available: 0,
            max_bytes: 0,
            is_throttled: false,
            records: Records::default(),
        }
    }
}

#[derive(Default)]
pub struct Offers {
    pub list: Vec<Offer>,
    /// Rises with each list that an owner gives a session.
    pub serial: u64,
    pub available: usize,
    /// Whether `available` may be too high.
    pub estimated: bool,
    /// Whether there is something that the client must hear at once.
    pub urgent: bool,
}

//! Kafka's requests: a file for each, and one table from which ApiVersions is derived.

mod api_versions;
mod connection;
mod context;
mod dispatch;
mod fetch;
mod list_offsets;
mod offset_for_leader_epoch;
mod produce;

use kafka_protocol::messages::*;

pub use connection::serve;
pub use context::{Client, Context};
pub use dispatch::Handler;
use dispatch::{Api, handled};

/// Every request that is served.
static APIS: &[Api] = &[
    produce::API,
    fetch::API,
    api_versions::API,
    handled::<ListOffsetsRequest>(),
    handled::<OffsetForLeaderEpochRequest>(),
];

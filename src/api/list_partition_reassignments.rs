//! ListPartitionReassignments, which `kafka-topics --describe` sends.
//!
//! On one broker no partition has anywhere to move to, so the list is empty.

use std::ops::RangeInclusive;

use kafka_protocol::messages::{
    ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse,
};

use super::{Context, Handler};

impl Handler for ListPartitionReassignmentsRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=0;

    async fn handle(self, _: &Context) -> ListPartitionReassignmentsResponse {
        ListPartitionReassignmentsResponse::default().with_error_message(None)
    }
}

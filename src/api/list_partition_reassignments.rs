//! ListPartitionReassignments, which `kafka-topics --describe` sends.
//!
//! On one broker no partition has anywhere to move to, so the list is empty.

use std::ops::RangeInclusive;

use kafka_protocol::messages::{
    ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse,
};

use super::{Gate, Handler};
use crate::security::acl::{Operation, Resource};

impl Handler for ListPartitionReassignmentsRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=0;

    async fn handle(self, gate: Gate<'_>) -> ListPartitionReassignmentsResponse {
        if let Err(denied) = gate.require(Operation::Describe, Resource::CLUSTER) {
            return ListPartitionReassignmentsResponse::default()
                .with_error_code(denied.code())
                .with_error_message(Some(denied.message().into()));
        }
        ListPartitionReassignmentsResponse::default().with_error_message(None)
    }
}

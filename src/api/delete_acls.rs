//! DeleteAcls: removes the ACLs that match filters, and lists them.

use std::ops::RangeInclusive;

use kafka_protocol::messages::delete_acls_response::{
    DeleteAclsFilterResult, DeleteAclsMatchingAcl,
};
use kafka_protocol::messages::{DeleteAclsRequest, DeleteAclsResponse};

use super::acls::{self, wire};
use super::outcomes::each_outcome;
use super::{Gate, Handler};
use crate::controller::DeleteAcls;
use crate::security::acl::{Acl, Operation};

impl Handler for DeleteAclsRequest {
    const VERSIONS: RangeInclusive<i16> = 1..=3;

    async fn handle(self, gate: Gate<'_>) -> DeleteAclsResponse {
        let reply = async {
            let context = acls::admit(gate, Operation::Alter)?;
            let request = DeleteAcls(self.filters.iter().map(acls::filter).collect());
            context.shard.ask_controller(request).await
        };
        let outcomes = each_outcome(reply.await, self.filters.len());
        let results = outcomes.into_iter().map(|outcome| match outcome {
            Ok(acls) => DeleteAclsFilterResult::default()
                .with_error_message(None)
                .with_matching_acls(acls.iter().map(deleted).collect()),
            Err(refusal) => DeleteAclsFilterResult::default()
                .with_error_code(refusal.code.code())
                .with_error_message(Some(refusal.message.into())),
        });
        DeleteAclsResponse::default().with_filter_results(results.collect())
    }
}

fn deleted(acl: &Acl) -> DeleteAclsMatchingAcl {
    DeleteAclsMatchingAcl::default()
        .with_error_message(None)
        .with_resource_type(acl.kind as i8)
        .with_resource_name(wire(&acl.name))
        .with_pattern_type(acl.pattern as i8)
        .with_principal(wire(&acl.principal))
        .with_host(wire(&acl.host))
        .with_operation(acl.operation as i8)
        .with_permission_type(acl.permission as i8)
}

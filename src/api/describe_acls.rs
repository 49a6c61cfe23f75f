//! DescribeAcls: the ACLs that match a filter, by the resources that they are for.

use std::ops::RangeInclusive;

use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::describe_acls_response::{AclDescription, DescribeAclsResource};
use kafka_protocol::messages::{DescribeAclsRequest, DescribeAclsResponse};

use super::acls::{self, wire};
use super::{Gate, Handler};
use crate::model::Refusal;
use crate::runtime;
use crate::security::acl::{Acl, Operation};

impl Handler for DescribeAclsRequest {
    const VERSIONS: RangeInclusive<i16> = 1..=3;

    async fn handle(self, gate: Gate<'_>) -> DescribeAclsResponse {
        match describe(self, gate).await {
            Ok(resources) => DescribeAclsResponse::default().with_resources(resources),
            Err(refusal) => DescribeAclsResponse::default()
                .with_error_code(refusal.code.code())
                .with_error_message(Some(refusal.message.into())),
        }
    }
}

async fn describe(
    request: DescribeAclsRequest,
    gate: Gate<'_>,
) -> Result<Vec<DescribeAclsResource>, Refusal> {
    let view = acls::admit(gate, Operation::Describe)?.shard.view();
    let filter = acls::filter(
        &DeleteAclsFilter::default()
            .with_resource_type_filter(request.resource_type_filter)
            .with_resource_name_filter(request.resource_name_filter)
            .with_pattern_type_filter(request.pattern_type_filter)
            .with_principal_filter(request.principal_filter)
            .with_host_filter(request.host_filter)
            .with_operation(request.operation)
            .with_permission_type(request.permission_type),
    )?;
    let candidates = filter.candidates(view.image.acls());
    let matches: Vec<_> = candidates.filter(|acl| filter.matches(acl)).collect();
    let mut resources = Vec::new();
    for acls in matches.chunk_by(|first, second| first.resources() == second.resources()) {
        let resource = DescribeAclsResource::default()
            .with_resource_type(acls[0].kind as i8)
            .with_resource_name(wire(&acls[0].name))
            .with_pattern_type(acls[0].pattern as i8);
        resources.push(resource.with_acls(acls.iter().copied().map(described).collect()));
        runtime::yield_if_needed().await;
    }
    Ok(resources)
}

fn described(acl: &Acl) -> AclDescription {
    AclDescription::default()
        .with_principal(wire(&acl.principal))
        .with_host(wire(&acl.host))
        .with_operation(acl.operation as i8)
        .with_permission_type(acl.permission as i8)
}

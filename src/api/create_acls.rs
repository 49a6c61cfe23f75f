//! CreateAcls. By the answer, the ACLs hold for every request that this broker starts.

use std::ops::RangeInclusive;

use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::create_acls_response::AclCreationResult;
use kafka_protocol::messages::{CreateAclsRequest, CreateAclsResponse};

use super::outcomes::each_outcome;
use super::{Gate, Handler, acls};
use crate::controller::CreateAcls;
use crate::model::Refusal;
use crate::security::acl::{Acl, Operation, PatternType, Permission, ResourceType};

impl Handler for CreateAclsRequest {
    const VERSIONS: RangeInclusive<i16> = 1..=3;

    async fn handle(self, gate: Gate<'_>) -> CreateAclsResponse {
        let reply = async {
            let context = acls::admit(gate, Operation::Alter)?;
            let request = CreateAcls(self.creations.iter().map(acl).collect());
            context.shard.ask_controller(request).await
        };
        let outcomes = each_outcome(reply.await, self.creations.len());
        let results = outcomes.into_iter().map(|outcome| match outcome {
            Ok(()) => AclCreationResult::default(),
            Err(refusal) => AclCreationResult::default()
                .with_error_code(refusal.code.code())
                .with_error_message(Some(refusal.message.into())),
        });
        CreateAclsResponse::default().with_results(results.collect())
    }
}

fn acl(asked: &AclCreation) -> Result<Acl, Refusal> {
    Ok(Acl {
        kind: ResourceType::from_wire(asked.resource_type)?,
        pattern: PatternType::from_wire(asked.resource_pattern_type)?,
        name: asked.resource_name.as_str().into(),
        principal: asked.principal.as_str().into(),
        host: asked.host.as_str().into(),
        operation: Operation::from_wire(asked.operation)?,
        permission: Permission::from_wire(asked.permission_type)?,
    })
}

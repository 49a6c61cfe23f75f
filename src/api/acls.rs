//! What the requests that manage ACLs share.

use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::protocol::StrBytes;

use super::{Context, Gate};
use crate::model::{ErrorCode, Refusal};
use crate::security::acl::{
    Filter, Operation, PatternFilter, PatternType, Permission, Resource, ResourceType,
};

/// In a filter, the number that stands for every value of a field.
const ANY: i8 = 1;
/// Kafka's pattern type `MATCH`.
const COVERS: i8 = 2;

/// Lets in a client that may do `operation` to the cluster, if there is an authorizer.
pub fn admit(gate: Gate<'_>, operation: Operation) -> Result<&Context, Refusal> {
    let context = gate.require(operation, Resource::CLUSTER)?;
    if !context.shard.node().config.has_authorizer() {
        let message = "No Authorizer is configured on the broker";
        return Err(Refusal::new(ErrorCode::SecurityDisabled, message));
    }
    Ok(context)
}

pub fn filter(asked: &DeleteAclsFilter) -> Result<Filter, Refusal> {
    let text = |text: &Option<StrBytes>| text.as_deref().map(str::to_owned);
    let pattern = |code| match code {
        COVERS => Ok(PatternFilter::Covers),
        _ => PatternType::from_wire(code).map(PatternFilter::Is),
    };
    Ok(Filter {
        kind: unless_any(asked.resource_type_filter, ResourceType::from_wire)?,
        pattern: unless_any(asked.pattern_type_filter, pattern)?,
        name: text(&asked.resource_name_filter),
        principal: text(&asked.principal_filter),
        host: text(&asked.host_filter),
        operation: unless_any(asked.operation, Operation::from_wire)?,
        permission: unless_any(asked.permission_type, Permission::from_wire)?,
    })
}

fn unless_any<T>(code: i8, read: fn(i8) -> Result<T, Refusal>) -> Result<Option<T>, Refusal> {
    (code != ANY).then(|| read(code)).transpose()
}

pub fn wire(text: &str) -> StrBytes {
    text.to_owned().into()
}

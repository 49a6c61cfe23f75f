//! Lists, adds and removes ACLs.

use std::collections::BTreeSet;

use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::describe_acls_response::{AclDescription, DescribeAclsResource};
use kafka_protocol::messages::{CreateAclsRequest, DeleteAclsRequest, DescribeAclsRequest};

use super::connection::wire;
use super::error::check;
use super::{Admin, AdminError, Result};
use crate::model::Refusal;
use crate::security::acl::{Acl, Filter, Operation, PatternType, Permission, ResourceType};

impl Admin {
    /// The ACLs that any of `filters` matches, in order.
    pub async fn acls(&self, filters: &[Filter]) -> Result<Vec<Acl>> {
        const ANY: i8 = 1;
        let request = DescribeAclsRequest::default()
            .with_resource_type_filter(ANY)
            .with_resource_name_filter(None)
            .with_pattern_type_filter(ANY)
            .with_principal_filter(None)
            .with_host_filter(None)
            .with_operation(ANY)
            .with_permission_type(ANY);
        let response = self.persist(|| self.ask_any(&request)).await?;
        let action = || "list ACLs".to_owned();
        check(response.error_code, &response.error_message, action)?;
        let mut acls = BTreeSet::new();
        for resource in &response.resources {
            for entry in &resource.acls {
                let unknown = |cause| AdminError::Invalid(format!("cannot read an ACL: {cause}"));
                acls.insert(read(resource, entry).map_err(unknown)?);
            }
        }
        acls.retain(|acl| filters.iter().any(|filter| filter.matches(acl)));
        Ok(acls.into_iter().collect())
    }

    pub async fn add_acls(&self, acls: &[Acl]) -> Result<()> {
        let creations = acls.iter().map(|acl| {
            AclCreation::default()
                .with_resource_type(acl.kind as i8)
                .with_resource_name(wire(&acl.name))
                .with_resource_pattern_type(acl.pattern as i8)
                .with_principal(wire(&acl.principal))
                .with_host(wire(&acl.host))
                .with_operation(acl.operation as i8)
                .with_permission_type(acl.permission as i8)
        });
        let request = CreateAclsRequest::default().with_creations(creations.collect());
        for result in self.ask_change(&request).await?.results {
            let action = || "add an ACL".to_owned();
            check(result.error_code, &result.error_message, action)?;
        }
        Ok(())
    }

    /// Removes exactly these.
    pub async fn remove_acls(&self, acls: &[Acl]) -> Result<()> {
        let filters = acls.iter().map(|acl| {
            DeleteAclsFilter::default()
                .with_resource_type_filter(acl.kind as i8)
                .with_resource_name_filter(Some(wire(&acl.name)))
                .with_pattern_type_filter(acl.pattern as i8)
                .with_principal_filter(Some(wire(&acl.principal)))
                .with_host_filter(Some(wire(&acl.host)))
                .with_operation(acl.operation as i8)
                .with_permission_type(acl.permission as i8)
        });
        let request = DeleteAclsRequest::default().with_filters(filters.collect());
        let action = || "remove an ACL".to_owned();
        for result in self.ask_change(&request).await?.filter_results {
            check(result.error_code, &result.error_message, action)?;
            for acl in &result.matching_acls {
                check(acl.error_code, &acl.error_message, action)?;
            }
        }
        Ok(())
    }
}

fn read(resource: &DescribeAclsResource, entry: &AclDescription) -> Result<Acl, Refusal> {
    Ok(Acl {
        kind: ResourceType::from_wire(resource.resource_type)?,
        pattern: PatternType::from_wire(resource.pattern_type)?,
        name: resource.resource_name.as_str().into(),
        principal: entry.principal.as_str().into(),
        host: entry.host.as_str().into(),
        operation: Operation::from_wire(entry.operation)?,
        permission: Permission::from_wire(entry.permission_type)?,
    })
}

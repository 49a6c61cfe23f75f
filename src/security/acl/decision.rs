//! What a client may do.
//!
//! An operation needs an ACL that allows it and none that denies it.
//! `allow.everyone.if.no.acl.found` opens the resources that no ACL covers.
//!
//! A decision reads only the ACLs that are for both its resource and its principal.

use std::net::IpAddr;

use super::entry::WILDCARD;
use super::set::Pattern;
use super::{Acl, Acls, Operation, Operations, PatternType, Permission, Resource, ResourceType};
use crate::security::Principal;

const EVERYONE: &str = "User:*";

/// A client that ACLs bind.
#[derive(Clone, Debug, PartialEq)]
pub struct Subject {
    pub principal: Principal,
    pub address: IpAddr,
    /// What it may do to a resource that no ACL covers.
    by_default: Operations,
}

impl Subject {
    /// `is_open` is `allow.everyone.if.no.acl.found`.
    pub fn new(principal: &Principal, address: IpAddr, is_open: bool) -> Self {
        Self {
            principal: principal.clone(),
            address: address.to_canonical(),
            by_default: match is_open {
                true => Operations::ALL,
                false => Operations::NONE,
            },
        }
    }

    pub fn may(&self, operation: Operation, resource: Resource, acls: &Acls) -> bool {
        self.operations(resource, acls).contains(operation)
    }

    /// All that it may do to a resource.
    pub fn operations(&self, resource: Resource, acls: &Acls) -> Operations {
        let mut patterns = acls.covering(resource).peekable();
        match patterns.peek() {
            Some(_) => self.judge(patterns, acls),
            None => self.by_default,
        }
    }

    /// Whether there is or could be a resource of this type to which it may do `operation`.
    pub fn may_on_some(&self, operation: Operation, kind: ResourceType, acls: &Acls) -> bool {
        let is_effective = |acl: &Acl| {
            // A literal ACL cannot take away all that a prefix or the wildcard gives.
            let is_broad = acl.pattern == PatternType::Prefixed;
            let patterns = acls.covering(Resource::new(kind, &acl.name));
            let wider = patterns.filter(|&Pattern(_, pattern, name)| match pattern {
                PatternType::Literal => !is_broad || name == WILDCARD,
                PatternType::Prefixed => true,
            });
            self.judge(wider, acls).contains(operation)
        };
        let own = self.names().flat_map(|principal| acls.of(principal, kind));
        let mut grants = own.filter(|acl| {
            acl.permission == Permission::Allow && acl.operation.allows().contains(operation)
        });
        // Only the wildcard covers the empty name, so it stands for those that no ACL names.
        self.may(operation, Resource::new(kind, ""), acls) || grants.any(is_effective)
    }

    /// Whether it could have other rights if it came from another address.
    pub fn depends_on_address(&self, acls: &Acls) -> bool {
        let of_kind = |&kind| self.names().flat_map(move |name| acls.of(name, kind));
        let mut own = ResourceType::VALUES.iter().flat_map(of_kind);
        own.any(|acl| *acl.host != *WILDCARD)
    }

    fn judge<'a>(&self, patterns: impl Iterator<Item = Pattern<'a>>, acls: &Acls) -> Operations {
        let (mut allowed, mut denied) = (Operations::NONE, Operations::NONE);
        for pattern in patterns {
            let own = self.names().flat_map(|name| acls.on_for(pattern, name));
            for acl in own.filter(|acl| acl.is_for_host(self.address)) {
                match acl.permission {
                    Permission::Allow => allowed = allowed.with(acl.operation.allows()),
                    Permission::Deny => denied = denied.with(acl.operation.denies()),
                }
            }
        }
        allowed.without(denied)
    }

    /// The principals by which an ACL can mean this client.
    fn names(&self) -> impl Iterator<Item = &str> {
        [self.principal.as_str(), EVERYONE].into_iter()
    }
}

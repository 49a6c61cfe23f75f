//! Which ACLs a DescribeAcls or a DeleteAcls means.

use serde::{Deserialize, Serialize};

use super::entry::WILDCARD;
use super::set::Pattern;
use super::{Acl, Acls, Operation, PatternType, Permission, Resource, ResourceType};

/// A field that is `None` lets every ACL pass. The others are compared as they are: `*` and
/// `All` find only the ACLs that say so.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Filter {
    pub kind: Option<ResourceType>,
    pub pattern: Option<PatternFilter>,
    pub name: Option<String>,
    pub principal: Option<String>,
    pub host: Option<String>,
    pub operation: Option<Operation>,
    pub permission: Option<Permission>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum PatternFilter {
    Is(PatternType),
    /// Every pattern that takes in a resource of the filter's name.
    Covers,
}

impl Filter {
    pub fn matches(&self, acl: &Acl) -> bool {
        let is = |wanted: &Option<String>, text: &str| wanted.as_ref().is_none_or(|it| it == text);
        let has_pattern = match (self.pattern, &self.name) {
            (Some(PatternFilter::Covers), Some(name)) => match acl.pattern {
                PatternType::Literal => *acl.name == **name || *acl.name == *WILDCARD,
                PatternType::Prefixed => name.starts_with(&*acl.name),
            },
            (Some(PatternFilter::Is(pattern)), _) if pattern != acl.pattern => false,
            _ => is(&self.name, &acl.name),
        };
        has_pattern
            && is(&self.principal, &acl.principal)
            && is(&self.host, &acl.host)
            && self.kind.is_none_or(|it| it == acl.kind)
            && self.operation.is_none_or(|it| it == acl.operation)
            && self.permission.is_none_or(|it| it == acl.permission)
    }

    /// Every ACL that matches, among as few others as the name and the principal allow.
    /// Those of one pattern come together.
    pub fn candidates<'a>(&'a self, acls: &'a Acls) -> Box<dyn Iterator<Item = &'a Acl> + 'a> {
        let kinds = ResourceType::VALUES.iter().copied();
        let kinds = kinds.filter(|&kind| self.kind.is_none_or(|it| it == kind));
        let Some(name) = &self.name else {
            return match &self.principal {
                Some(principal) => Box::new(kinds.flat_map(|kind| acls.of(principal, kind))),
                None => Box::new(acls.iter()),
            };
        };
        let patterns = kinds.flat_map(move |kind| match self.pattern {
            Some(PatternFilter::Covers) => acls.covering(Resource::new(kind, name)).collect(),
            _ => Vec::from_iter(
                PatternType::VALUES
                    .iter()
                    .map(|&it| Pattern(kind, it, name)),
            ),
        });
        match &self.principal {
            Some(principal) => Box::new(patterns.flat_map(|it| acls.on_for(it, principal))),
            None => Box::new(patterns.flat_map(|it| acls.on(it))),
        }
    }
}

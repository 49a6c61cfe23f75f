//! Creating and deleting ACLs. Each ACL or filter succeeds or fails by itself.
//!
//! # Limits
//! A request has [`ITEMS_MAX`] ACLs or filters, and deletes as many ACLs at most, as in Kafka.
//! Its filters may look at [`CANDIDATES_MAX`] ACLs between them.

use serde::{Deserialize, Serialize};

use super::{Draft, Request};
use crate::metadata::Record;
use crate::model::{ErrorCode, Refusal};
use crate::security::acl::{Acl, Filter};

const ITEMS_MAX: usize = 10_000;
const CANDIDATES_MAX: usize = 10_000_000;

/// Each is an ACL, or why the request's fields make none. One that exists already is no error.
#[derive(Clone, Serialize, Deserialize)]
pub struct CreateAcls(pub Vec<Result<Acl, Refusal>>);

impl Request for CreateAcls {
    /// In the order asked.
    type Reply = Vec<Result<(), Refusal>>;

    fn decide(self, draft: &mut Draft) -> Result<Self::Reply, Refusal> {
        check_count(self.0.len(), "ACLs")?;
        let create = |acl: Result<Acl, Refusal>| {
            let acl = acl?;
            acl.check()?;
            if !draft.image.acls().contains(&acl) {
                draft.push(Record::AclCreated(acl));
            }
            Ok(())
        };
        Ok(self.0.into_iter().map(create).collect())
    }
}

/// Each is a filter, or why the request's fields make none.
#[derive(Clone, Serialize, Deserialize)]
pub struct DeleteAcls(pub Vec<Result<Filter, Refusal>>);

impl Request for DeleteAcls {
    /// What each filter matched, whether or not an earlier one did too.
    type Reply = Vec<Result<Vec<Acl>, Refusal>>;

    fn decide(self, draft: &mut Draft) -> Result<Self::Reply, Refusal> {
        check_count(self.0.len(), "filters")?;
        let before = draft.image.acls().clone();
        let (mut matches_left, mut candidates_left) = (ITEMS_MAX, CANDIDATES_MAX);
        let delete = |filter: Result<Filter, Refusal>| {
            let (filter, mut matches) = (filter?, Vec::new());
            for acl in filter.candidates(&before) {
                candidates_left = candidates_left.checked_sub(1).ok_or_else(too_broad)?;
                if filter.matches(acl) {
                    matches_left = matches_left.checked_sub(1).ok_or_else(too_broad)?;
                    matches.push(acl.clone());
                }
            }
            for acl in &matches {
                if draft.image.acls().contains(acl) {
                    draft.push(Record::AclDeleted(acl.clone()));
                }
            }
            Ok(matches)
        };
        Ok(self.0.into_iter().map(delete).collect())
    }
}

fn check_count(count: usize, items: &str) -> Result<(), Refusal> {
    if count > ITEMS_MAX {
        let message = format!("A request may have at most {ITEMS_MAX} {items}");
        return Err(Refusal::new(ErrorCode::PolicyViolation, message));
    }
    Ok(())
}

fn too_broad() -> Refusal {
    let message = format!(
        "A request may delete at most {ITEMS_MAX} ACLs, and look at {CANDIDATES_MAX}. \
         Name a resource or a principal"
    );
    Refusal::new(ErrorCode::InvalidRequest, message)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::controller::fixture::{cluster_of, codes};
    use crate::metadata::Image;
    use crate::security::acl::{Operation, PatternType, Permission, ResourceType};

    fn creation(numbers: std::ops::Range<usize>) -> CreateAcls {
        let acl = |number: usize| Acl {
            kind: ResourceType::Topic,
            pattern: PatternType::Literal,
            name: number.to_string().into(),
            principal: "User:alice".into(),
            host: "*".into(),
            operation: Operation::Read,
            permission: Permission::Allow,
        };
        CreateAcls(numbers.map(acl).map(Ok).collect())
    }

    #[test]
    fn acls_are_part_of_a_snapshot() {
        let mut cluster = cluster_of(1);
        cluster.decide(creation(0..2)).unwrap();
        let restored = Image::from_iter(&cluster.image().to_records());
        assert_eq!(restored.acls().iter().count(), 2);
    }

    #[test]
    fn a_filter_that_matches_too_many_deletes_none() {
        let mut cluster = cluster_of(1);
        assert!(cluster.decide(creation(0..ITEMS_MAX + 1)).is_err());
        cluster.decide(creation(0..ITEMS_MAX)).unwrap();
        cluster.decide(creation(ITEMS_MAX..ITEMS_MAX + 1)).unwrap();
        let outcomes = cluster.decide(DeleteAcls(vec![Ok(Filter::default())]));
        assert_eq!(codes(&outcomes.unwrap()), [Some(ErrorCode::InvalidRequest)]);
        assert_eq!(cluster.image().acls().iter().count(), ITEMS_MAX + 1);
    }
}

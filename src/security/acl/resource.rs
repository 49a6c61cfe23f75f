//! What ACLs protect, and how a denial of each kind is told.

use super::Operation::*;
use super::Operations;
use crate::model::{ErrorCode, Refusal};

coded! {
    /// ACLs for tokens and users are kept, for the tools that manage them, but nothing asks.
    ResourceType {
        Topic = 2,
        Group = 3,
        Cluster = 4,
        TransactionalId = 5,
        DelegationToken = 6,
        User = 7,
    }
}

impl ResourceType {
    /// The operations that mean something for this type.
    pub fn operations(self) -> Operations {
        Operations::of(match self {
            Self::Topic => &[
                Read,
                Write,
                Create,
                Delete,
                Alter,
                Describe,
                DescribeConfigs,
                AlterConfigs,
            ],
            Self::Group => &[Read, Delete, Describe, DescribeConfigs, AlterConfigs],
            Self::Cluster => &[
                Create,
                Alter,
                Describe,
                ClusterAction,
                DescribeConfigs,
                AlterConfigs,
                IdempotentWrite,
            ],
            Self::TransactionalId => &[Write, Describe, TwoPhaseCommit],
            Self::DelegationToken => &[Describe],
            Self::User => &[CreateTokens, DescribeTokens],
        })
    }
}

/// Something that a request names, whether or not it exists.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Resource<'a> {
    pub kind: ResourceType,
    pub name: &'a str,
}

impl<'a> Resource<'a> {
    pub const CLUSTER: Self = Self::new(ResourceType::Cluster, "kafka-cluster");

    pub const fn new(kind: ResourceType, name: &'a str) -> Self {
        Self { kind, name }
    }

    pub fn topic(name: &'a str) -> Self {
        Self::new(ResourceType::Topic, name)
    }

    pub fn group(id: &'a str) -> Self {
        Self::new(ResourceType::Group, id)
    }

    pub fn transactional_id(id: &'a str) -> Self {
        Self::new(ResourceType::TransactionalId, id)
    }
}

/// A client may not do what it asked to a resource of this type. It is told no more than that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Denied(pub ResourceType);

impl Denied {
    pub fn code(self) -> i16 {
        ErrorCode::from(self).code()
    }

    pub fn message(self) -> &'static str {
        self.in_kafkas_words().1
    }

    fn in_kafkas_words(self) -> (ErrorCode, &'static str) {
        use ErrorCode::*;
        match self.0 {
            ResourceType::Topic => (TopicAuthorizationFailed, "Topic authorization failed."),
            ResourceType::Group => (GroupAuthorizationFailed, "Group authorization failed."),
            ResourceType::TransactionalId => (
                TransactionalIdAuthorizationFailed,
                "Transactional Id authorization failed.",
            ),
            ResourceType::Cluster | ResourceType::DelegationToken | ResourceType::User => {
                (ClusterAuthorizationFailed, "Cluster authorization failed.")
            }
        }
    }
}

impl From<Denied> for ErrorCode {
    fn from(denied: Denied) -> Self {
        denied.in_kafkas_words().0
    }
}

impl From<Denied> for Refusal {
    fn from(denied: Denied) -> Self {
        Self::new(denied.into(), denied.message())
    }
}

//! What can be done to a resource, and which operations come with which.

use Operation::*;

coded! {
    /// `All` is for ACLs only: no request needs it.
    Operation {
        All = 2,
        Read = 3,
        Write = 4,
        Create = 5,
        Delete = 6,
        Alter = 7,
        Describe = 8,
        ClusterAction = 9,
        DescribeConfigs = 10,
        AlterConfigs = 11,
        IdempotentWrite = 12,
        CreateTokens = 13,
        DescribeTokens = 14,
        TwoPhaseCommit = 15,
    }
}

impl Operation {
    /// What an ACL that allows this allows.
    pub(super) fn allows(self) -> Operations {
        match self {
            Read | Write | Delete | Alter => Operations::of(&[self, Describe]),
            AlterConfigs => Operations::of(&[self, DescribeConfigs]),
            _ => self.denies(),
        }
    }

    /// What an ACL that denies this denies.
    pub(super) fn denies(self) -> Operations {
        match self {
            All => Operations::ALL,
            _ => Operations::of(&[self]),
        }
    }
}

/// A set of operations, with the bit of each at its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Operations(u16);

impl Operations {
    pub const NONE: Self = Self(0);
    pub const ALL: Self = Self(u16::MAX);

    pub fn of(operations: &[Operation]) -> Self {
        let bits = operations.iter().map(|&operation| 1 << operation as u16);
        Self(bits.fold(0, |all, bit| all | bit))
    }

    pub fn contains(self, operation: Operation) -> bool {
        self.0 & (1 << operation as u16) != 0
    }

    pub fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub fn among(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    /// As in an "authorized operations" field.
    pub fn to_wire(self) -> i32 {
        self.0.into()
    }
}

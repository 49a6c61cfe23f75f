//! The "authorized operations" of a resource. With no authorizer, that is all that apply to it.

/// Kafka's ACL operations, by their codes.
#[derive(Clone, Copy)]
enum Operation {
    Read = 3,
    Write,
    Create,
    Delete,
    Alter,
    Describe,
    ClusterAction,
    DescribeConfigs,
    AlterConfigs,
    IdempotentWrite,
}

use Operation::*;

/// The operations that apply to one kind of resource.
pub struct Operations(&'static [Operation]);

impl Operations {
    pub const TOPIC: Self = Self(&[
        Read,
        Write,
        Create,
        Delete,
        Alter,
        Describe,
        DescribeConfigs,
        AlterConfigs,
    ]);

    pub const CLUSTER: Self = Self(&[
        Create,
        Alter,
        Describe,
        ClusterAction,
        DescribeConfigs,
        AlterConfigs,
        IdempotentWrite,
    ]);

    pub const GROUP: Self = Self(&[Read, Delete, Describe, DescribeConfigs, AlterConfigs]);

    /// A bit for each operation, or the protocol's "omitted" if the client did not ask.
    pub fn to_wire(&self, asked: bool) -> i32 {
        let bits = self.0.iter().map(|&operation| 1 << operation as i32);
        if asked { bits.sum() } else { i32::MIN }
    }
}

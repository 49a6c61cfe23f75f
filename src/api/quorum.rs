//! The requests about the metadata quorum and its members. The quorum itself answers them, as
//! it does on a controller listener.

use std::ops::RangeInclusive;

use kafka_protocol::messages::{
    AddRaftVoterRequest, DescribeQuorumRequest, RemoveRaftVoterRequest, UnregisterBrokerRequest,
    UnregisterControllerRequest,
};

use super::{Gate, Handler};
use crate::quorum::Administration;
use crate::runtime;
use crate::security::acl::Resource;

macro_rules! administered {
    ($($request:ident: $versions:expr,)*) => {$(
        impl Handler for $request {
            const VERSIONS: RangeInclusive<i16> = $versions;

            async fn handle(self, gate: Gate<'_>) -> Self::Response {
                administer(self, gate).await
            }
        }
    )*};
}

administered! {
    DescribeQuorumRequest: 0..=2,
    AddRaftVoterRequest: 0..=1,
    RemoveRaftVoterRequest: 0..=0,
    UnregisterBrokerRequest: 0..=0,
    UnregisterControllerRequest: 0..=0,
}

async fn administer<R: Administration>(request: R, gate: Gate<'_>) -> R::Response {
    match gate.require(R::OPERATION, Resource::CLUSTER) {
        Ok(context) => {
            runtime::remote(context.shard.quorum().administer(request, context.version)).await
        }
        Err(denied) => R::refused(denied.into()),
    }
}

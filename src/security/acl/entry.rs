//! One ACL: what makes it valid, and which hosts it is for.

use std::net::IpAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Operation, Resource, ResourceType};
use crate::model::{ErrorCode, Refusal, excerpt};

/// As a literal name it stands for every resource of a type, and as a host for every host.
pub(super) const WILDCARD: &str = "*";

/// What the oldest version of DescribeAcls can send.
const TEXT_BYTES_MAX: usize = i16::MAX as usize;

coded! {
    /// Whether an ACL's name is a resource's whole name, or how that begins.
    PatternType {
        Literal = 3,
        Prefixed = 4,
    }
}

coded! {
    Permission {
        Deny = 2,
        Allow = 3,
    }
}

/// The order of the fields is that of [`super::Acls`], which searches by it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Acl {
    pub kind: ResourceType,
    pub pattern: PatternType,
    pub name: Arc<str>,
    /// `User:alice`, or `User:*` for everyone.
    pub principal: Arc<str>,
    /// An address, a range such as `10.0.0.0/8`, or `*`.
    pub host: Arc<str>,
    pub operation: Operation,
    pub permission: Permission,
}

impl Acl {
    /// Refuses what Kafka refuses. Like Kafka, it accepts a host that no client can have.
    pub fn check(&self) -> Result<(), Refusal> {
        let texts = [&self.name, &self.principal, &self.host];
        let cluster = Resource::CLUSTER;
        let problem = if texts.iter().any(|text| text.len() > TEXT_BYTES_MAX) {
            format!("A name, principal or host may have at most {TEXT_BYTES_MAX} bytes")
        } else if self.kind == cluster.kind && *self.name != *cluster.name {
            format!(
                "The only valid name for the CLUSTER resource is {}",
                cluster.name
            )
        } else if self.name.is_empty() {
            "Invalid empty resource name".to_owned()
        } else if !self.principal.contains(':') {
            let principal = excerpt(&self.principal);
            format!("The principal {principal:?} has no type. Write it as User:name")
        } else if self.host.is_empty() {
            "The host is empty. Write * for every host".to_owned()
        } else if self.host.contains('/') && Network::parse(&self.host).is_none() {
            format!("Invalid CIDR notation {:?}", excerpt(&self.host))
        } else {
            return Ok(());
        };
        Err(Refusal::new(ErrorCode::InvalidRequest, problem))
    }

    pub(super) fn is_for_host(&self, address: IpAddr) -> bool {
        *self.host == *WILDCARD
            || Network::parse(&self.host).is_some_and(|network| network.contains(address))
    }
}

/// The addresses that differ from one only in their last bits.
struct Network {
    address: IpAddr,
    free_bits: u32,
}

impl Network {
    fn parse(text: &str) -> Option<Self> {
        let Some((address, length)) = text.split_once('/') else {
            let address = text.parse().ok()?;
            return Some(Self {
                address,
                free_bits: 0,
            });
        };
        let address: IpAddr = address.parse().ok()?;
        let width = if address.is_ipv4() {
            u32::BITS
        } else {
            u128::BITS
        };
        let free_bits = width.checked_sub(length.parse().ok()?)?;
        Some(Self { address, free_bits })
    }

    fn contains(&self, address: IpAddr) -> bool {
        let differences = match (self.address, address) {
            (IpAddr::V4(ours), IpAddr::V4(theirs)) => (ours.to_bits() ^ theirs.to_bits()).into(),
            (IpAddr::V6(ours), IpAddr::V6(theirs)) => ours.to_bits() ^ theirs.to_bits(),
            _ => return false,
        };
        u128::unbounded_shr(differences, self.free_bits) == 0
    }
}

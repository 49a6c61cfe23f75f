//! What a peer of the controller listener may do, judged afresh for each request.
//!
//! A node that has no metadata yet knows no ACL, so it heeds only `super.users`. Otherwise
//! `allow.everyone.if.no.acl.found` would let any client talk an empty controller into anything.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use super::myself::Myself;
use crate::model::{ErrorCode, Refusal};
use crate::security::acl::{Operation, Resource, Subject};
use crate::security::{Complaint, Principal};

pub struct Clearance {
    myself: Arc<Myself>,
    /// `None` for a peer that may do anything.
    subject: Option<Subject>,
}

impl Clearance {
    pub fn new(myself: Arc<Myself>, principal: &Principal, address: IpAddr) -> Self {
        let subject = myself.config.subject(principal, address);
        Self { myself, subject }
    }

    /// Logs a denial.
    pub fn require(&self, operation: Operation) -> Result<(), Refusal> {
        let Some(subject) = &self.subject else {
            return Ok(());
        };
        let image = self.myself.applied().image;
        if !image.cluster_id.is_empty() && subject.may(operation, Resource::CLUSTER, image.acls()) {
            return Ok(());
        }
        let Subject {
            principal, address, ..
        } = subject;
        let message = format!(
            "{principal:?} at {address} is denied {operation:?} on the cluster; a node belongs in \
             super.users"
        );
        if Complaint::Denial.may_be_logged(Instant::now()) {
            tracing::warn!("{message}");
        }
        Err(Refusal::new(ErrorCode::ClusterAuthorizationFailed, message))
    }
}

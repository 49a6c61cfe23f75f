//! LeaveGroup: removes members from a classic group, on their own or an administrator's word.

use std::ops::RangeInclusive;

use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::{LeaveGroupRequest, LeaveGroupResponse};

use super::groups::ITEMS_MAX;
use super::outcomes::error_code;
use super::{Gate, Handler};
use crate::coordinator::{self, Access};
use crate::group::Groups;
use crate::model::ErrorCode;
use crate::security::acl::{Operation, Resource};
use crate::state_machine::Turn;

const BATCHED_FROM: i16 = 3;

impl Handler for LeaveGroupRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=5;

    async fn handle(self, gate: Gate<'_>) -> LeaveGroupResponse {
        let response = LeaveGroupResponse::default();
        let context = match gate.require(Operation::Read, Resource::group(&self.group_id)) {
            Ok(context) => context,
            Err(denied) => return response.with_error_code(denied.code()),
        };
        if self.members.len() > ITEMS_MAX {
            return response.with_error_code(ErrorCode::InvalidRequest.code());
        }
        let members = match context.version {
            BATCHED_FROM.. => self.members,
            _ => vec![MemberIdentity::default().with_member_id(self.member_id)],
        };
        let (group, leaving) = (self.group_id.clone(), members.clone());
        let leave =
            move |groups: &mut Groups, turn: &mut Turn| groups.leave(&group, &leaving, turn);
        let outcomes = coordinator::run(&context.shard, &self.group_id, Access::Write, leave).await;
        match outcomes.flatten() {
            Err(error) => response.with_error_code(error.code()),
            Ok(outcomes) if context.version < BATCHED_FROM => {
                response.with_error_code(error_code(&outcomes[0]))
            }
            Ok(outcomes) => {
                let members = members.into_iter().zip(outcomes).map(|(member, outcome)| {
                    MemberResponse::default()
                        .with_member_id(member.member_id)
                        .with_group_instance_id(member.group_instance_id)
                        .with_error_code(error_code(&outcome))
                });
                response.with_members(members.collect())
            }
        }
    }
}

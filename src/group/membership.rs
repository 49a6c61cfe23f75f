//! Takes each request of a member to its group, and decides which protocol a group speaks.

use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, HeartbeatRequest,
    JoinGroupRequest, JoinGroupResponse, SyncGroupRequest, SyncGroupResponse,
};

use super::classic::{self, ClassicGroup};
use super::consumer::{self, ConsumerGroup, no_room};
use super::{Caller, Groups, Members};
use crate::model::{ErrorCode, Refusal};
use crate::state_machine::{Turn, Waiter, answer};

impl Groups {
    /// JoinGroup. The answer comes when the group's next generation starts.
    pub fn join(
        &mut self,
        request: &JoinGroupRequest,
        caller: &Caller,
        waiter: Waiter<JoinGroupResponse>,
        turn: &mut Turn,
    ) {
        if let Err(error) = self.make_classic(request, caller, turn) {
            return answer(waiter, classic::refuse_join(&request.member_id, error));
        }
        self.change_classic(&request.group_id, |classic| {
            classic.join(request, caller, waiter, turn);
        });
    }

    /// SyncGroup. The answer comes when the leader has sent the assignments.
    pub fn sync(
        &mut self,
        request: &SyncGroupRequest,
        waiter: Waiter<SyncGroupResponse>,
        turn: &mut Turn,
    ) {
        if let Err(error) = self.check_classic(&request.group_id) {
            return answer(waiter, classic::refuse_sync(error));
        }
        self.change_classic(&request.group_id, |classic| {
            classic.sync(request, waiter, turn);
        });
    }

    pub fn heartbeat(&mut self, request: &HeartbeatRequest, turn: &Turn) -> Result<(), ErrorCode> {
        let id = &request.group_id;
        self.change_classic(id, |classic| classic.heartbeat(request, turn))
            .unwrap_or_else(|| self.check_classic(id))
    }

    /// LeaveGroup, with an outcome for each of `members`.
    pub fn leave(
        &mut self,
        group: &str,
        members: &[MemberIdentity],
        turn: &mut Turn,
    ) -> Result<Vec<Result<(), ErrorCode>>, ErrorCode> {
        if group.is_empty() {
            return Err(ErrorCode::InvalidGroupId);
        }
        let outcomes = self.change_classic(group, |classic| classic.leave(members, turn));
        Ok(outcomes.unwrap_or_else(|| vec![Err(ErrorCode::UnknownMemberId); members.len()]))
    }

    /// ConsumerGroupHeartbeat, by which a member also joins and leaves.
    pub fn consumer_heartbeat(
        &mut self,
        request: &ConsumerGroupHeartbeatRequest,
        caller: &Caller,
        turn: &mut Turn,
    ) -> Result<ConsumerGroupHeartbeatResponse, Refusal> {
        let heartbeat = consumer::Heartbeat::check(request, caller, turn.config)?;
        let id = request.group_id.as_str();
        if heartbeat.is_joining() {
            self.create_if_missing(id, turn).map_err(no_room)?;
        }
        let not_found = |message| Err(Refusal::new(ErrorCode::GroupIdNotFound, message));
        let image_version = self.image_version;
        let reply = self.change(id, |group| match &mut group.members {
            Members::Consumer(consumer) => consumer.heartbeat(heartbeat, image_version, turn),
            _ if !heartbeat.is_joining() => {
                not_found(format!("Group {id} is not a consumer group."))
            }
            members if !members.is_empty() => not_found(format!(
                "Cannot upgrade classic group {id} to consumer group because online upgrade is \
                 disabled."
            )),
            members => {
                members.erase(turn);
                let mut consumer = ConsumerGroup::new(group.id.clone());
                let reply = consumer.heartbeat(heartbeat, image_version, turn);
                *members = Members::Consumer(Box::new(consumer));
                reply
            }
        });
        reply.unwrap_or_else(|| not_found(format!("Consumer group {id} not found.")))
    }

    /// Sees to it that the group of a JoinGroup exists and is classic.
    fn make_classic(
        &mut self,
        request: &JoinGroupRequest,
        caller: &Caller,
        turn: &mut Turn,
    ) -> Result<(), ErrorCode> {
        classic::check_join(request, turn.config)?;
        let is_new_member = request.member_id.is_empty();
        if is_new_member {
            classic::check_newcomer(request, caller)?;
            self.create_if_missing(&request.group_id, turn)?;
        }
        let group = self.groups.get_mut(request.group_id.as_str());
        let group = group.ok_or(ErrorCode::UnknownMemberId)?;
        match &group.members {
            Members::Classic(_) => Ok(()),
            members if !members.is_empty() => Err(ErrorCode::InconsistentGroupProtocol),
            _ if !is_new_member => Err(ErrorCode::UnknownMemberId),
            _ => {
                group.members.erase(turn);
                group.members = Members::none(&group.id);
                Ok(())
            }
        }
    }

    fn check_classic(&self, id: &str) -> Result<(), ErrorCode> {
        match self.groups.get(id).map(|group| &group.members) {
            _ if id.is_empty() => Err(ErrorCode::InvalidGroupId),
            Some(Members::Classic(_)) => Ok(()),
            _ => Err(ErrorCode::UnknownMemberId),
        }
    }

    fn change_classic<Reply>(
        &mut self,
        id: &str,
        change: impl FnOnce(&mut ClassicGroup) -> Reply,
    ) -> Option<Reply> {
        self.change(id, |group| match &mut group.members {
            // A group without an id may commit offsets, but not have members.
            Members::Classic(classic) if !id.is_empty() => Some(change(classic)),
            _ => None,
        })?
    }
}

//! A rebalance: gathering the members, starting a generation, and handing out what its
//! leader assigned. A member that holds up either step for the rebalance timeout is removed.

use std::collections::BTreeMap;
use std::mem;

use bytes::Bytes;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::{JoinGroupResponse, SyncGroupRequest, SyncGroupResponse};

use super::{BYTES_MAX, ClassicGroup, InitialDelay, Phase, Timeout};
use crate::group::tally::Tally;
use crate::group::{Name, wire};
use crate::model::ErrorCode;
use crate::state_machine::{Turn, Waiter, answer};

/// Keeps a group whose members asked for no rebalance timeout from spinning.
const ABSENT_MEMBERS_WAIT_MIN_MS: i32 = 1000;

pub fn refuse_sync(error: ErrorCode) -> SyncGroupResponse {
    SyncGroupResponse::default().with_error_code(error.code())
}

impl ClassicGroup {
    /// Starts a rebalance, or carries on with the one that is gathering.
    pub(super) fn rebalance(&mut self, turn: &mut Turn) {
        match self.phase {
            Phase::Gathering(_) => {}
            Phase::Empty => {
                self.phase = Phase::Gathering(Some(InitialDelay {
                    limit: turn.after(self.rebalance_timeout_ms()),
                    has_newcomer: false,
                }));
                match turn.config.group_initial_rebalance_delay_ms {
                    0 => self.end_gathering(turn),
                    delay => self.deadlines.set(Timeout::Phase, turn.after(delay)),
                }
            }
            Phase::Assigning | Phase::Stable => {
                for (id, waiter) in mem::take(&mut self.syncing) {
                    answer(waiter, refuse_sync(ErrorCode::RebalanceInProgress));
                    self.extend_session(&id, turn);
                }
                self.unsynced.clear();
                self.phase = Phase::Gathering(None);
                self.start_phase_timeout(turn);
            }
        }
        self.start_if_gathered(turn);
    }

    pub(super) fn start_if_gathered(&mut self, turn: &mut Turn) {
        let all_joined = self.joining.len() == self.members.len() && self.promised.is_empty();
        if self.phase == Phase::Gathering(None) && all_joined {
            self.end_gathering(turn);
        }
    }

    /// The phase's time is up.
    pub(super) fn end_phase(&mut self, turn: &mut Turn) {
        match &mut self.phase {
            Phase::Gathering(Some(delay)) if delay.has_newcomer && turn.now < delay.limit => {
                delay.has_newcomer = false;
                let due = turn.after(turn.config.group_initial_rebalance_delay_ms);
                self.deadlines.set(Timeout::Phase, due.min(delay.limit));
            }
            Phase::Gathering(_) => self.end_gathering(turn),
            _ if self.unsynced.is_empty() => {}
            _ => {
                for id in mem::take(&mut self.unsynced) {
                    self.evict(&id, "it did not sync within the rebalance timeout");
                }
                self.rebalance(turn);
            }
        }
    }

    fn end_gathering(&mut self, turn: &mut Turn) {
        for id in self.member_ids() {
            // A static member keeps its place until its session ends.
            if !self.joining.contains_key(&id) && self.members[&id].instance_id.is_none() {
                self.evict(&id, "it did not rejoin within the rebalance timeout");
            }
        }
        let leader = self
            .leader
            .take()
            .filter(|id| self.joining.contains_key(id));
        self.leader = leader.or_else(|| self.joining.keys().next().cloned());
        self.deadlines.cancel(&Timeout::Phase);
        if self.leader.is_none() && !self.members.is_empty() {
            // Only absent static members are left, so wait again for one to return.
            self.phase = Phase::Gathering(None);
            let wait = self.rebalance_timeout_ms().max(ABSENT_MEMBERS_WAIT_MIN_MS);
            return self.deadlines.set(Timeout::Phase, turn.after(wait));
        }

        self.generation = self.generation.checked_add(1).unwrap_or(1);
        self.protocol = self.vote();
        if self.members.is_empty() {
            self.phase = Phase::Empty;
            return self.store(turn);
        }
        self.phase = Phase::Assigning;
        self.unsynced = self.members.keys().cloned().collect();
        self.start_phase_timeout(turn);
        for (id, waiter) in mem::take(&mut self.joining) {
            answer(waiter, self.generation_for(&id));
            self.extend_session(&id, turn);
        }
    }

    pub fn sync(
        &mut self,
        request: &SyncGroupRequest,
        waiter: Waiter<SyncGroupResponse>,
        turn: &mut Turn,
    ) {
        let id = match self.admit_sync(request, turn) {
            Ok(id) => id,
            Err(error) => return answer(waiter, refuse_sync(error)),
        };
        self.unsynced.remove(&id);
        self.deadlines.cancel(&Timeout::Session(id.clone()));
        if let Some(earlier) = self.syncing.insert(id.clone(), waiter) {
            answer(earlier, refuse_sync(ErrorCode::RebalanceInProgress));
        }
        if self.phase == Phase::Assigning && self.is_leader(&id) {
            self.assign(request, turn);
        }
        if self.phase == Phase::Stable {
            for (id, waiter) in mem::take(&mut self.syncing) {
                let response = SyncGroupResponse::default()
                    .with_protocol_type(Some(wire(&self.protocol_type)))
                    .with_protocol_name(self.protocol.as_deref().map(wire))
                    .with_assignment(self.members[&id].assignment.clone());
                answer(waiter, response);
                self.extend_session(&id, turn);
            }
        }
    }

    fn admit_sync(&self, request: &SyncGroupRequest, turn: &mut Turn) -> Result<Name, ErrorCode> {
        let id = self.identify(&request.member_id, request.group_instance_id.as_deref())?;
        self.check_generation(request.generation_id)?;
        let differs = |sent: Option<&str>, ours| sent.is_some() && sent != ours;
        if differs(request.protocol_type.as_deref(), Some(&self.protocol_type))
            || differs(request.protocol_name.as_deref(), self.protocol.as_deref())
        {
            return Err(ErrorCode::InconsistentGroupProtocol);
        }
        let sizes = request.assignments.iter().map(|it| it.assignment.len());
        let size = sizes.sum::<usize>();
        match self.phase {
            Phase::Gathering(_) => Err(ErrorCode::RebalanceInProgress),
            _ if size > BYTES_MAX => Err(ErrorCode::InvalidRequest),
            Phase::Assigning if self.is_leader(&id) => {
                turn.claim(size.saturating_sub(self.assignments_size()))?;
                Ok(id)
            }
            _ => Ok(id),
        }
    }

    /// Takes the leader's assignments. A member that it left out gets an empty one.
    fn assign(&mut self, request: &SyncGroupRequest, turn: &mut Turn) {
        let assignments = request.assignments.iter();
        let assignments: BTreeMap<_, _> = assignments
            .map(|it| (it.member_id.as_str(), &it.assignment[..]))
            .collect();
        for (id, member) in &mut self.members {
            let assignment = assignments.get(&**id).copied().unwrap_or_default();
            member.assignment = Bytes::copy_from_slice(assignment);
        }
        self.phase = Phase::Stable;
        self.store(turn);
        tracing::info!(
            "group {:?} is stable in generation {} with {} members",
            self.id,
            self.generation,
            self.members.len()
        );
    }

    /// The answer to a member's JoinGroup. Only the leader learns of the others.
    pub(super) fn generation_for(&self, id: &Name) -> JoinGroupResponse {
        let mut response = JoinGroupResponse::default()
            .with_member_id(wire(id))
            .with_generation_id(self.generation)
            .with_protocol_type(Some(wire(&self.protocol_type)))
            .with_protocol_name(self.protocol.as_deref().map(wire))
            .with_leader(wire(self.leader.as_deref().unwrap_or_default()));
        if self.is_leader(id) {
            let members = self.members.iter().map(|(id, member)| {
                JoinGroupResponseMember::default()
                    .with_member_id(wire(id))
                    .with_group_instance_id(member.instance_id.as_deref().map(wire))
                    .with_metadata(member.metadata(self.protocol.as_ref()))
            });
            response.members = members.collect();
        }
        response
    }

    /// Each member votes for its favourite among the protocols that all support. The
    /// leader's preference settles a tie.
    pub(super) fn vote(&self) -> Option<Name> {
        let mut votes = Tally::default();
        for member in self.members.values() {
            votes.add(
                member
                    .protocols
                    .keys()
                    .find(|name| self.is_supported_by_all(name)),
            );
        }
        let leader = self.members.get(self.leader.as_ref()?)?;
        let candidates = leader.protocols.keys().rev();
        candidates.max_by_key(|name| votes.count(*name)).cloned()
    }

    pub(super) fn is_supported_by_all(&self, protocol: &str) -> bool {
        self.support.count(protocol) == self.members.len()
    }

    pub(super) fn is_leader(&self, id: &Name) -> bool {
        self.leader.as_ref() == Some(id)
    }

    fn start_phase_timeout(&mut self, turn: &Turn) {
        let due = turn.after(self.rebalance_timeout_ms());
        self.deadlines.set(Timeout::Phase, due);
    }

    fn rebalance_timeout_ms(&self) -> i32 {
        let timeouts = self.members.values().map(|it| it.rebalance_timeout_ms);
        timeouts.max().unwrap_or(0)
    }
}

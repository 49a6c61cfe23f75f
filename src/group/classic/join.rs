//! JoinGroup: who is let in, under which id, and whether that takes a rebalance.

use bytes::Bytes;
use indexmap::IndexMap;
use kafka_protocol::messages::{JoinGroupRequest, JoinGroupResponse};

use super::{BYTES_MAX, ClassicGroup, ENTRY_OVERHEAD, MEMBER_OVERHEAD, Member, Phase, Timeout};
use crate::config::BrokerConfig;
use crate::group::{Caller, MEMBERSHIP_SIZE, Name, wire};
use crate::model::ErrorCode;
use crate::state_machine::{STRING_LENGTH_MAX, Turn, Waiter, answer};

/// From this version on, a new member first asks for an id, so that retries leave no ghosts.
const ID_REQUIRED_FROM: i16 = 4;
/// From this version on, a static leader that returns can be told not to assign again.
const SKIPS_ASSIGNMENT_FROM: i16 = 9;
/// How long a new member may wait for its first generation. Its client may have given up.
const NEWCOMER_TIMEOUT_MS: i32 = 5 * 60 * 1000;
/// Clients offer one for each assignor that they are configured with.
const PROTOCOLS_MAX: usize = 100;

/// The checks that need no group.
pub fn check_join(request: &JoinGroupRequest, config: &BrokerConfig) -> Result<(), ErrorCode> {
    if !(1..=STRING_LENGTH_MAX).contains(&request.group_id.len()) {
        return Err(ErrorCode::InvalidGroupId);
    }
    let allowed = config.group_min_session_timeout_ms..=config.group_max_session_timeout_ms;
    if !allowed.contains(&request.session_timeout_ms) {
        return Err(ErrorCode::InvalidSessionTimeout);
    }
    let protocols = request.protocols.iter().map(|protocol| &protocol.name);
    let mut names = protocols
        .chain([&request.protocol_type])
        .chain(&request.group_instance_id);
    if request.protocols.len() > PROTOCOLS_MAX || names.any(|name| name.len() > STRING_LENGTH_MAX) {
        return Err(ErrorCode::InvalidRequest);
    }
    Ok(())
}

/// Refuses a new member that not even an empty group would take, so that none is made for it.
pub fn check_newcomer(request: &JoinGroupRequest, caller: &Caller) -> Result<(), ErrorCode> {
    let empty = ClassicGroup::new(Name::default());
    empty.check_protocols(request)?;
    empty.check_size("", &Member::new(request, caller))
}

pub fn refuse_join(member_id: &str, error: ErrorCode) -> JoinGroupResponse {
    JoinGroupResponse::default()
        .with_member_id(wire(member_id))
        .with_protocol_name(None)
        .with_error_code(error.code())
}

/// What a request to join leads to.
enum Admission {
    /// The member with this id waits for the next generation.
    Wait(Name),
    Answer(JoinGroupResponse),
}

impl Member {
    fn new(request: &JoinGroupRequest, caller: &Caller) -> Self {
        let mut protocols = IndexMap::new();
        for protocol in &request.protocols {
            let entry = protocols.entry(protocol.name.as_str().into());
            entry.or_insert_with(|| Bytes::copy_from_slice(&protocol.metadata));
        }
        Self {
            instance_id: request.group_instance_id.as_deref().map(Name::from),
            client_id: caller.client_id.as_str().into(),
            client_host: caller.host(),
            session_timeout_ms: request.session_timeout_ms,
            rebalance_timeout_ms: match caller.version {
                0 => request.session_timeout_ms,
                _ => request.rebalance_timeout_ms,
            },
            protocols,
            assignment: Bytes::new(),
        }
    }

    /// A fresh id, which starts with as much of the member's name as can be stored.
    fn make_id(&self, turn: &mut Turn) -> Name {
        let suffix = uuid::Builder::from_random_bytes(turn.random.u128(..).to_be_bytes());
        let suffix = format!("-{}", suffix.as_uuid());
        let name = self.instance_id.as_ref().unwrap_or(&self.client_id);
        let name = &name[..name.floor_char_boundary(STRING_LENGTH_MAX - suffix.len())];
        format!("{name}{suffix}").into()
    }
}

impl ClassicGroup {
    pub fn join(
        &mut self,
        request: &JoinGroupRequest,
        caller: &Caller,
        waiter: Waiter<JoinGroupResponse>,
        turn: &mut Turn,
    ) {
        match self.admit(request, caller, turn) {
            Ok(Admission::Wait(id)) => {
                if let Some(earlier) = self.joining.insert(id.clone(), waiter) {
                    answer(earlier, refuse_join(&id, ErrorCode::RebalanceInProgress));
                }
                self.rebalance(turn);
            }
            Ok(Admission::Answer(response)) => answer(waiter, response),
            Err(error @ ErrorCode::GroupMaxSizeReached) => answer(waiter, refuse_join("", error)),
            Err(error) => answer(waiter, refuse_join(&request.member_id, error)),
        }
    }

    fn admit(
        &mut self,
        request: &JoinGroupRequest,
        caller: &Caller,
        turn: &mut Turn,
    ) -> Result<Admission, ErrorCode> {
        let id = request.member_id.as_str();
        let instance_id = request.group_instance_id.as_deref();
        let replaced = instance_id.and_then(|instance| self.static_members.get(instance));
        let replaced = replaced.filter(|_| id.is_empty()).cloned();
        let known_id = replaced.as_deref().unwrap_or(id);
        self.check_room(known_id, turn)?;
        self.check_protocols(request)?;

        let member = Member::new(request, caller);
        self.check_size(known_id, &member)?;
        let only_asks_for_id =
            id.is_empty() && instance_id.is_none() && caller.version >= ID_REQUIRED_FROM;
        let size = match only_asks_for_id {
            true => ENTRY_OVERHEAD + member.client_id.len(),
            false => member.size(),
        };
        turn.claim(self.growth(known_id, size))?;
        if let Some(old_id) = replaced {
            return Ok(self.replace(&old_id, member, caller.version, turn));
        }
        let new_id = match instance_id {
            _ if id.is_empty() => Some(member.make_id(turn)),
            None => self.take_promise(id),
            Some(_) => None,
        };
        let Some(new_id) = new_id else {
            let id = self.identify(id, instance_id)?;
            return Ok(self.rejoin(id, member, turn));
        };
        if only_asks_for_id {
            let response = refuse_join(&new_id, ErrorCode::MemberIdRequired);
            self.promise(new_id, turn.after(member.session_timeout_ms));
            return Ok(Admission::Answer(response));
        }
        if self.members.is_empty() {
            self.protocol_type = request.protocol_type.as_str().into();
            self.leader = Some(new_id.clone());
        }
        if let Phase::Gathering(Some(delay)) = &mut self.phase {
            delay.has_newcomer = true;
        }
        let session = Timeout::Session(new_id.clone());
        self.deadlines.set(session, turn.after(NEWCOMER_TIMEOUT_MS));
        self.put(new_id.clone(), member);
        Ok(Admission::Wait(new_id))
    }

    /// During a rebalance the first to come get the places, so a group that is too large
    /// for a lowered `group.max.size` shrinks.
    fn check_room(&mut self, id: &str, turn: &mut Turn) -> Result<(), ErrorCode> {
        let (has_place, taken) = match self.phase {
            Phase::Gathering(_) => (self.joining.contains_key(id), self.joining.len()),
            _ => (self.members.contains_key(id), self.members.len()),
        };
        if has_place || taken < turn.config.group_max_size {
            return Ok(());
        }
        let id = Name::from(id);
        self.remove(&id, ErrorCode::GroupMaxSizeReached);
        self.take_promise(&id);
        self.start_if_gathered(turn);
        Err(ErrorCode::GroupMaxSizeReached)
    }

    /// Whether `member` fits in place of what has this id. If it does, so does a promise to it.
    fn check_size(&self, id: &str, member: &Member) -> Result<(), ErrorCode> {
        let fits = self.size - self.size_of(id) + member.size() <= BYTES_MAX;
        fits.then_some(()).ok_or(ErrorCode::GroupMaxSizeReached)
    }

    /// What a member or a promise of this `size` adds to the memory, in place of what has its id.
    fn growth(&self, id: &str, size: usize) -> usize {
        let collections = usize::from(!self.has_had_members()) * MEMBERSHIP_SIZE;
        match self.size_of(id) {
            0 => collections + MEMBER_OVERHEAD + size,
            known => size.saturating_sub(known),
        }
    }

    fn check_protocols(&self, request: &JoinGroupRequest) -> Result<(), ErrorCode> {
        let type_fits = match self.phase {
            Phase::Empty => !request.protocol_type.is_empty(),
            _ => request.protocol_type == *self.protocol_type,
        };
        let mut protocols = request.protocols.iter();
        if type_fits && protocols.any(|protocol| self.is_supported_by_all(&protocol.name)) {
            Ok(())
        } else {
            Err(ErrorCode::InconsistentGroupProtocol)
        }
    }

    /// A member that asks again for nothing new has only missed our answer. A leader does
    /// so in a stable group to get a rebalance, as when a topic has grown.
    fn rejoin(&mut self, id: Name, mut member: Member, turn: &Turn) -> Admission {
        let known = &self.members[&id];
        let is_same = known.protocols.as_slice() == member.protocols.as_slice();
        let is_repeat = match self.phase {
            Phase::Assigning => is_same,
            Phase::Stable => is_same && !self.is_leader(&id),
            Phase::Empty | Phase::Gathering(_) => false,
        };
        if is_repeat {
            self.extend_session(&id, turn);
            return Admission::Answer(self.generation_for(&id));
        }
        member.instance_id.clone_from(&known.instance_id);
        member.assignment.clone_from(&known.assignment);
        if !self.joining.contains_key(&id) {
            self.deadlines.cancel(&Timeout::Session(id.clone()));
        }
        self.put(id.clone(), member);
        Admission::Wait(id)
    }

    /// A static member's new process takes the place of the old one, which is fenced.
    fn replace(
        &mut self,
        old_id: &Name,
        mut member: Member,
        version: i16,
        turn: &mut Turn,
    ) -> Admission {
        let id = member.make_id(turn);
        let was_leader = self.is_leader(old_id);
        if let Some(old) = self.remove(old_id, ErrorCode::FencedInstanceId) {
            member.assignment = old.assignment;
        }
        self.put(id.clone(), member);
        if was_leader {
            self.leader = Some(id.clone());
        }
        if self.phase != Phase::Stable || self.vote() != self.protocol {
            return Admission::Wait(id);
        }
        self.store(turn);
        self.extend_session(&id, turn);
        let mut response = self.generation_for(&id);
        if version >= SKIPS_ASSIGNMENT_FROM {
            response.skip_assignment = was_leader;
        } else if was_leader {
            // An older client assigns whenever it leads, and a stable group would ignore that.
            response.leader = wire(old_id);
            response.members.clear();
        }
        Admission::Answer(response)
    }
}

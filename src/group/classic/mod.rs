//! A group of the classic protocol, in which all members rejoin and their leader assigns.
//!
//! ```text
//! Empty -> Gathering -> Assigning -> Stable
//!             ^  |  ^-------'          |      a member joins, leaves or times out
//!             |  '-> Empty             |
//!             '------------------------'
//! ```
//!
//! What members subscribe to and are assigned is opaque, so the protocol also serves Connect
//! and schema registries. The group is stored whole each time it becomes stable or empty.
//! After a restart it is as it was then, and a rebalance that was under way starts again.
//!
//! # Limits
//! The members' names and metadata, with the ids promised to newcomers, may take [`BYTES_MAX`]
//! in all, and so may the assignments.

mod join;
mod rebalance;
mod stored;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use bytes::Bytes;
use indexmap::IndexMap;
pub use join::refuse_join;
pub(super) use join::{check_join, check_newcomer};
use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::{
    HeartbeatRequest, JoinGroupResponse, OffsetCommitRequest, SyncGroupResponse,
};
pub use rebalance::refuse_sync;

use super::admin::InUse;
use super::tally::Tally;
use super::{MEMBERSHIP_SIZE, Name, wire};
use crate::model::{ErrorCode, Timestamp};
use crate::state_machine::{Deadlines, Reader, Turn, Unreadable, Waiter, answer};

/// Bounds the group's record, and the answer that its leader gets.
const BYTES_MAX: usize = 16 << 20;
/// About what a protocol or a promised id takes in the collections, apart from its text.
const ENTRY_OVERHEAD: usize = 128;
/// What the collections add for each member, beyond what [`BYTES_MAX`] counts.
const MEMBER_OVERHEAD: usize = 512;

pub(super) struct ClassicGroup {
    id: Name,
    phase: Phase,
    /// When the group was last stored, if it ever was.
    stored: Option<Timestamp>,
    generation: i32,
    /// Empty if the group never had a member.
    protocol_type: Name,
    /// Chosen for each generation that has members.
    protocol: Option<Name>,
    leader: Option<Name>,
    members: BTreeMap<Name, Member>,
    /// The sum of the sizes of the members and of the promised ids.
    size: usize,
    /// Member ids by instance id.
    static_members: BTreeMap<Name, Name>,
    /// How many members support each protocol. There is always one that all do.
    support: Tally<Name>,
    /// Ids that were handed out, but not yet used to join.
    promised: BTreeSet<Name>,
    joining: BTreeMap<Name, Waiter<JoinGroupResponse>>,
    syncing: BTreeMap<Name, Waiter<SyncGroupResponse>>,
    /// Members that have not yet asked for this generation's assignment.
    unsynced: BTreeSet<Name>,
    deadlines: Deadlines<Timeout>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Phase {
    Empty,
    /// Waiting for members to join: Kafka's PreparingRebalance.
    Gathering(Option<InitialDelay>),
    /// Waiting for the leader's assignments: Kafka's CompletingRebalance.
    Assigning,
    Stable,
}

/// A group that was empty cannot know who is coming, so it waits while members keep arriving.
#[derive(Clone, Copy, Debug, PartialEq)]
struct InitialDelay {
    limit: Instant,
    has_newcomer: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Timeout {
    /// Of a member, or of a promised id. None runs while a known member waits for us.
    Session(Name),
    /// For all members to join, or then to sync.
    Phase,
}

#[derive(Clone, Debug)]
struct Member {
    instance_id: Option<Name>,
    client_id: Name,
    client_host: Name,
    session_timeout_ms: i32,
    rebalance_timeout_ms: i32,
    /// The member's metadata for each protocol, the most preferred first.
    protocols: IndexMap<Name, Bytes>,
    assignment: Bytes,
}

impl Member {
    /// About the bytes that it takes, without its assignment.
    fn size(&self) -> usize {
        let names = self.instance_id.iter().chain([&self.client_id]);
        // One of the names is repeated in the member's id.
        let names: usize = names.map(|name| 2 * name.len()).sum();
        let protocols = self
            .protocols
            .iter()
            .map(|(name, it)| ENTRY_OVERHEAD + name.len() + it.len());
        size_of::<Self>() + names + protocols.sum::<usize>()
    }

    fn metadata(&self, protocol: Option<&Name>) -> Bytes {
        let metadata = protocol.and_then(|protocol| self.protocols.get(protocol));
        metadata.cloned().unwrap_or_default()
    }
}

impl ClassicGroup {
    pub fn new(id: Name) -> Self {
        Self {
            id,
            phase: Phase::Empty,
            stored: None,
            generation: 0,
            protocol_type: Name::default(),
            protocol: None,
            leader: None,
            members: BTreeMap::new(),
            size: 0,
            static_members: BTreeMap::new(),
            support: Tally::default(),
            promised: BTreeSet::new(),
            joining: BTreeMap::new(),
            syncing: BTreeMap::new(),
            unsynced: BTreeSet::new(),
            deadlines: Deadlines::default(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.phase == Phase::Empty
    }

    /// About the memory that its members take.
    pub fn memory(&self) -> usize {
        let count = self.members.len() + self.promised.len();
        usize::from(self.has_had_members()) * MEMBERSHIP_SIZE
            + count * MEMBER_OVERHEAD
            + self.size
            + self.assignments_size()
    }

    fn has_had_members(&self) -> bool {
        self.size > 0 || !self.protocol_type.is_empty()
    }

    fn assignments_size(&self) -> usize {
        self.members.values().map(|it| it.assignment.len()).sum()
    }

    pub fn is_rebalancing(&self) -> bool {
        matches!(self.phase, Phase::Gathering(_) | Phase::Assigning)
    }

    /// When the last member left, if the group is empty and had one.
    pub fn emptied(&self) -> Option<Timestamp> {
        self.stored.filter(|_| self.is_empty())
    }

    pub fn protocol_type(&self) -> &str {
        &self.protocol_type
    }

    /// Kafka's name for the phase.
    pub fn state(&self) -> &'static str {
        match self.phase {
            Phase::Empty => "Empty",
            Phase::Gathering(_) => "PreparingRebalance",
            Phase::Assigning => "CompletingRebalance",
            Phase::Stable => "Stable",
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.deadlines.earliest()
    }

    /// Gives each loaded member a whole session in which to find us again.
    pub fn resume(&mut self, turn: &mut Turn) {
        for id in self.member_ids() {
            self.extend_session(&id, turn);
        }
        if self.members.len() > turn.config.group_max_size {
            self.rebalance(turn);
        }
    }

    pub fn wake(&mut self, turn: &mut Turn) {
        while let Some(timeout) = self.deadlines.pop_due(turn.now) {
            match timeout {
                Timeout::Phase => self.end_phase(turn),
                Timeout::Session(id) if self.take_promise(&id).is_some() => {
                    self.start_if_gathered(turn)
                }
                Timeout::Session(id) => {
                    self.evict(&id, "its session timed out");
                    self.rebalance(turn);
                }
            }
        }
    }

    pub fn heartbeat(&mut self, request: &HeartbeatRequest, turn: &Turn) -> Result<(), ErrorCode> {
        let id = self.identify(&request.member_id, request.group_instance_id.as_deref())?;
        self.check_generation(request.generation_id)?;
        self.extend_session(&id, turn);
        match self.phase {
            Phase::Gathering(_) => Err(ErrorCode::RebalanceInProgress),
            _ => Ok(()),
        }
    }

    pub fn leave(
        &mut self,
        members: &[MemberIdentity],
        turn: &mut Turn,
    ) -> Vec<Result<(), ErrorCode>> {
        let outcomes: Vec<_> = members.iter().map(|member| self.release(member)).collect();
        if outcomes.contains(&Ok(())) && !self.is_empty() {
            self.rebalance(turn);
        }
        outcomes
    }

    fn release(&mut self, member: &MemberIdentity) -> Result<(), ErrorCode> {
        if self.take_promise(&member.member_id).is_some() {
            return Ok(());
        }
        let id = match member.group_instance_id.as_deref() {
            // An administrator names a static member by its instance id alone.
            Some(instance) if member.member_id.is_empty() => {
                let id = self.static_members.get(instance).cloned();
                id.ok_or(ErrorCode::UnknownMemberId)?
            }
            instance => self.identify(&member.member_id, instance)?,
        };
        self.remove(&id, ErrorCode::UnknownMemberId);
        Ok(())
    }

    /// Whether the sender may commit offsets. A member's commit counts as a heartbeat.
    pub fn admit_commit(
        &mut self,
        request: &OffsetCommitRequest,
        turn: &Turn,
    ) -> Result<(), ErrorCode> {
        let generation = request.generation_id_or_member_epoch;
        if generation < 0 && self.is_empty() {
            return Ok(());
        }
        let id = self.identify(&request.member_id, request.group_instance_id.as_deref())?;
        self.check_generation(generation)?;
        if self.phase == Phase::Assigning {
            return Err(ErrorCode::RebalanceInProgress);
        }
        self.extend_session(&id, turn);
        Ok(())
    }

    /// A producer's commit is no heartbeat, and need not wait for the assignment.
    pub fn admit_transactional(&self, request: &OffsetCommitRequest) -> Result<(), ErrorCode> {
        let generation = request.generation_id_or_member_epoch;
        if generation < 0 && self.is_empty() {
            return Ok(());
        }
        self.identify(&request.member_id, request.group_instance_id.as_deref())?;
        self.check_generation(generation)
    }

    pub fn in_use(&self) -> InUse {
        if !self.is_empty() && self.protocol_type() != "consumer" {
            return InUse::Opaque;
        }
        let mut topics = BTreeSet::new();
        for member in self.members.values() {
            match subscribed_topics(&member.metadata(self.protocol.as_ref())) {
                Ok(subscribed) => topics.extend(subscribed),
                Err(_) => return InUse::AnyTopic,
            }
        }
        InUse::Topics(topics)
    }

    /// The protocol and the members' metadata are shown only while they are in force.
    pub fn describe(&self) -> DescribedGroup {
        let protocol = self
            .protocol
            .as_ref()
            .filter(|_| self.phase == Phase::Stable);
        let members = self.members.iter().map(|(id, member)| {
            DescribedGroupMember::default()
                .with_member_id(wire(id))
                .with_group_instance_id(member.instance_id.as_deref().map(wire))
                .with_client_id(wire(&member.client_id))
                .with_client_host(wire(&member.client_host))
                .with_member_metadata(member.metadata(protocol))
                .with_member_assignment(member.assignment.clone())
        });
        DescribedGroup::default()
            .with_group_state(self.state().into())
            .with_protocol_type(wire(&self.protocol_type))
            .with_protocol_data(protocol.map(|name| wire(name)).unwrap_or_default())
            .with_members(members.collect())
    }

    /// The id of the member that sent a request, unless it is unknown or was replaced.
    fn identify(&self, id: &str, instance_id: Option<&str>) -> Result<Name, ErrorCode> {
        let known = match instance_id {
            Some(instance) => self.static_members.get(instance),
            None => self.members.get_key_value(id).map(|(id, _)| id),
        };
        match known {
            Some(known) if **known == *id => Ok(known.clone()),
            Some(_) => Err(ErrorCode::FencedInstanceId),
            None => Err(ErrorCode::UnknownMemberId),
        }
    }

    fn check_generation(&self, generation: i32) -> Result<(), ErrorCode> {
        (generation == self.generation)
            .then_some(())
            .ok_or(ErrorCode::IllegalGeneration)
    }

    fn member_ids(&self) -> Vec<Name> {
        self.members.keys().cloned().collect()
    }

    fn extend_session(&mut self, id: &Name, turn: &Turn) {
        if !self.joining.contains_key(id) && !self.syncing.contains_key(id) {
            let due = turn.after(self.members[id].session_timeout_ms);
            self.deadlines.set(Timeout::Session(id.clone()), due);
        }
    }

    /// What the member with this id, or the promise of it, adds to the group's size.
    fn size_of(&self, id: &str) -> usize {
        let promise = self.promised.get(id).map(|id| ENTRY_OVERHEAD + id.len());
        let member = self.members.get(id).map(Member::size);
        promise.or(member).unwrap_or(0)
    }

    fn promise(&mut self, id: Name, expiry: Instant) {
        self.promised.insert(id.clone());
        self.size += self.size_of(&id);
        self.deadlines.set(Timeout::Session(id), expiry);
    }

    fn take_promise(&mut self, id: &str) -> Option<Name> {
        let id = self.promised.get(id)?.clone();
        self.size -= self.size_of(&id);
        self.promised.remove(&id);
        self.deadlines.cancel(&Timeout::Session(id.clone()));
        Some(id)
    }

    /// Adds a member, or replaces what is known of one.
    fn put(&mut self, id: Name, member: Member) {
        self.size += member.size();
        self.support.add(member.protocols.keys());
        if let Some(instance) = &member.instance_id {
            self.static_members.insert(instance.clone(), id.clone());
        }
        if let Some(old) = self.members.insert(id, member) {
            self.size -= old.size();
            self.support.subtract(old.protocols.keys());
        }
    }

    /// Removes a member, and answers with `error` whatever it waits for.
    fn remove(&mut self, id: &Name, error: ErrorCode) -> Option<Member> {
        let member = self.members.remove(id)?;
        self.size -= member.size();
        self.support.subtract(member.protocols.keys());
        if let Some(instance) = &member.instance_id {
            self.static_members.remove(instance);
        }
        if let Some(waiter) = self.joining.remove(id) {
            answer(waiter, refuse_join(id, error));
        }
        if let Some(waiter) = self.syncing.remove(id) {
            answer(waiter, refuse_sync(error));
        }
        self.unsynced.remove(id);
        self.deadlines.cancel(&Timeout::Session(id.clone()));
        Some(member)
    }

    fn evict(&mut self, id: &Name, reason: &str) {
        tracing::info!("removed member {id:?} from group {:?}: {reason}", self.id);
        self.remove(id, ErrorCode::UnknownMemberId);
    }
}

/// The topics in a consumer's metadata, which every version of it starts with.
fn subscribed_topics(metadata: &[u8]) -> Result<Vec<Name>, Unreadable> {
    let mut reader = Reader::new(metadata);
    let _version = reader.int16()?;
    reader.array(|reader| reader.string().map(Name::from))
}

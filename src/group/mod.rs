//! Consumer groups and their committed offsets: the state of one partition of
//! `__consumer_offsets`, without I/O.
//!
//! A group has offsets, and members of one of two protocols: [`classic`], in which a member
//! assigns the partitions, or [`consumer`], in which the broker does. A group that only
//! commits offsets is a classic one that never had a member. An empty group changes protocol
//! when a member of the other joins, and keeps its offsets.
//!
//! # Invariants
//! - A refused request changes no other member's state.
//! - What a request adds is claimed first, so those who add nothing are served when memory is short.
//! - No offset outlives its topic.
//! - Nothing that is kept points into a request, because that would pin its whole frame.

mod admin;
mod classic;
mod commit;
mod consumer;
mod key;
mod membership;
mod offsets;
mod pending;
mod tally;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

pub use classic::{refuse_join, refuse_sync};
pub use commit::refuse_fetch;
use kafka_protocol::protocol::StrBytes;

use self::classic::ClassicGroup;
use self::consumer::ConsumerGroup;
use self::key::{ConsumerKey, Key};
use self::offsets::{Committed, Offsets};
use self::pending::{OpenTransactions, Whereabouts};
use crate::metadata::{Image, TopicChange};
use crate::model::{ErrorCode, OFFSETS_TOPIC, ProducerId};
use crate::security::acl::Subject;
use crate::state_machine::{Deadlines, StateMachine, Turn, Unreadable, wire};

/// A kept copy of an id or a name.
type Name = Arc<str>;

/// About what a group without members or offsets takes, besides its id.
const GROUP_SIZE: usize = 640;

/// What the collections of a group take once it has had a member, however few it has.
const MEMBERSHIP_SIZE: usize = 4 << 10;

/// Who sent a request.
#[derive(Clone, Debug)]
pub struct Caller {
    /// The version of the request.
    pub version: i16,
    pub client_id: StrBytes,
    pub address: IpAddr,
    /// `None` unless ACLs bind it.
    pub subject: Option<Subject>,
}

impl Caller {
    /// As Java prints an address, which is what Kafka's tools show.
    fn host(&self) -> Name {
        format!("/{}", self.address.to_canonical()).into()
    }
}

/// The groups that hash to one partition of the offsets topic.
#[derive(Default)]
pub struct Groups {
    groups: BTreeMap<Name, Group>,
    /// For each group with a timeout running, a time no later than its earliest.
    deadlines: Deadlines<Name>,
    /// Unset while there is no group, so that an unused partition costs no timer.
    next_expiry_check: Option<Instant>,
    /// Counts changes of the metadata, which tells a group when to look at it again.
    image_version: u64,
    open_transactions: OpenTransactions,
}

struct Group {
    id: Name,
    members: Members,
    offsets: Offsets,
}

enum Members {
    Classic(Box<ClassicGroup>),
    Consumer(Box<ConsumerGroup>),
}

impl Members {
    /// Those of a group that only commits offsets.
    fn none(group: &Name) -> Self {
        Self::Classic(Box::new(ClassicGroup::new(group.clone())))
    }

    fn is_empty(&self) -> bool {
        match self {
            Self::Classic(classic) => classic.is_empty(),
            Self::Consumer(consumer) => consumer.is_empty(),
        }
    }

    fn deadline(&self) -> Option<Instant> {
        match self {
            Self::Classic(classic) => classic.deadline(),
            Self::Consumer(consumer) => consumer.deadline(),
        }
    }

    fn size(&self) -> usize {
        match self {
            Self::Classic(classic) => classic.memory(),
            Self::Consumer(consumer) => consumer.size(),
        }
    }

    /// Deletes the records of a group that is empty.
    fn erase(&mut self, turn: &mut Turn) {
        match self {
            Self::Classic(classic) => classic.erase(turn),
            Self::Consumer(consumer) => consumer.erase(turn),
        }
    }
}

impl Group {
    fn new(id: &str) -> Self {
        let id = Name::from(id);
        Self {
            members: Members::none(&id),
            offsets: Offsets::default(),
            id,
        }
    }

    /// A value of one protocol ends the other, whose tombstones may have been compacted
    /// away; and a tombstone of the other protocol is about a group that is already gone.
    fn replay(&mut self, key: Key, value: Option<&[u8]>) -> Result<(), Unreadable> {
        match (key, value, &mut self.members) {
            (Key::Offset { topic, partition }, ..) => {
                let committed = value.map(Committed::read).transpose()?;
                self.offsets.apply(topic, partition, committed);
            }
            (Key::ClassicGroup, Some(value), members) => {
                let classic = ClassicGroup::read(self.id.clone(), value)?;
                *members = Members::Classic(Box::new(classic));
            }
            (Key::ClassicGroup, None, Members::Classic(_))
            | (Key::Consumer(ConsumerKey::GroupEpoch), None, Members::Consumer(_)) => {
                self.members = Members::none(&self.id);
            }
            (Key::Consumer(key), _, Members::Consumer(consumer)) => consumer.replay(key, value)?,
            (Key::Consumer(key), Some(_), members) => {
                let mut consumer = ConsumerGroup::new(self.id.clone());
                consumer.replay(key, value)?;
                *members = Members::Consumer(Box::new(consumer));
            }
            (Key::ClassicGroup | Key::Consumer(_), None, _) => {}
        }
        Ok(())
    }

    /// Whether any record of the group is in force.
    fn is_stored(&self) -> bool {
        let has_member_records = match &self.members {
            Members::Classic(classic) => classic.is_stored(),
            Members::Consumer(_) => true,
        };
        has_member_records || !self.offsets.is_empty()
    }
}

impl Groups {
    /// Changes a group, if there is one, and keeps its timeouts running.
    fn change<Reply>(
        &mut self,
        id: &str,
        change: impl FnOnce(&mut Group) -> Reply,
    ) -> Option<Reply> {
        let group = self.groups.get_mut(id)?;
        let before = group.members.deadline();
        let reply = change(group);
        // Waking too early does no harm, so a heartbeat, which only postpones, stops here.
        let after = group.members.deadline();
        if let Some(due) = after.filter(|due| before.is_none_or(|before| *due < before)) {
            self.deadlines.set(group.id.clone(), due);
        }
        Some(reply)
    }

    fn create_if_missing(&mut self, id: &str, turn: &mut Turn) -> Result<(), ErrorCode> {
        if !self.groups.contains_key(id) {
            turn.claim_for_new_key(GROUP_SIZE + id.len())?;
            let group = Group::new(id);
            self.groups.insert(group.id.clone(), group);
            if self.next_expiry_check.is_none() {
                self.schedule_expiry_check(turn);
            }
        }
        Ok(())
    }

    /// Keeps an offset of a group that exists until its producer's transaction ends.
    fn add_pending(&mut self, producer: ProducerId, at: Whereabouts, value: Committed) {
        let group = self.groups.get_mut(&at.group).expect("the group exists");
        (group.offsets.pending).add(producer, at.topic.clone(), at.partition, value);
        let open = self.open_transactions.entry(producer);
        open.or_default().insert(at);
    }

    fn schedule_expiry_check(&mut self, turn: &Turn) {
        let interval = turn.config.offsets_retention_check_interval_ms;
        self.next_expiry_check = (!self.groups.is_empty()).then(|| turn.after(interval));
    }
}

impl StateMachine for Groups {
    const TOPIC: &'static str = OFFSETS_TOPIC;

    fn replay(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), Unreadable> {
        let Some((id, key)) = Key::read(key)? else {
            return Ok(());
        };
        let group = match self.groups.get_mut(id) {
            Some(group) => group,
            None => self.groups.entry(id.into()).or_insert(Group::new(id)),
        };
        group.replay(key, value)?;
        if !group.is_stored() {
            self.groups.remove(id);
        }
        Ok(())
    }

    fn replay_pending(
        &mut self,
        producer: ProducerId,
        key: &[u8],
        value: &[u8],
    ) -> Result<(), Unreadable> {
        let Some((id, Key::Offset { topic, partition })) = Key::read(key)? else {
            return Err(Unreadable::Invalid("key"));
        };
        let group = self
            .groups
            .entry(id.into())
            .or_insert_with(|| Group::new(id));
        let at = Whereabouts {
            group: group.id.clone(),
            topic: topic.into(),
            partition,
        };
        self.add_pending(producer, at, Committed::read(value)?);
        Ok(())
    }

    fn end_transaction(&mut self, producer: ProducerId, commit: bool) {
        for at in self.open_transactions.remove(&producer).unwrap_or_default() {
            if let Some(group) = self.groups.get_mut(&at.group) {
                group.offsets.end_transaction(producer, &at, commit);
            }
        }
    }

    fn resume(&mut self, turn: &mut Turn) {
        let image = turn.image;
        for (id, group) in &mut self.groups {
            group.offsets.identify_topics(image);
            group
                .offsets
                .delete_where(id, turn, |_| true, |it| it.is_orphaned(image));
            match &mut group.members {
                Members::Classic(classic) => classic.resume(turn),
                Members::Consumer(consumer) => consumer.resume(turn),
            }
            if let Some(due) = group.members.deadline() {
                self.deadlines.set(id.clone(), due);
            }
        }
        self.schedule_expiry_check(turn);
    }

    fn follow(&mut self, older: &Image, turn: &mut Turn) {
        self.image_version += 1;
        if self.groups.is_empty() {
            return;
        }
        let image = turn.image;
        let deleted: BTreeSet<&str> = (image.topics_changed_since(older))
            .filter_map(|change| match change {
                TopicChange::Deleted(topic) => Some(&*topic.name),
                _ => None,
            })
            .collect();
        if deleted.is_empty() {
            return;
        }
        let was_deleted = |topic: &str| deleted.contains(topic);
        for (id, group) in &mut self.groups {
            group
                .offsets
                .delete_where(id, turn, was_deleted, |it| it.is_orphaned(image));
        }
    }

    fn deadline(&self) -> Option<Instant> {
        let deadlines = [self.deadlines.earliest(), self.next_expiry_check];
        deadlines.into_iter().flatten().min()
    }

    fn wake(&mut self, turn: &mut Turn) {
        while let Some(id) = self.deadlines.pop_due(turn.now) {
            let Some(group) = self.groups.get_mut(&id) else {
                continue;
            };
            match &mut group.members {
                Members::Classic(classic) => classic.wake(turn),
                Members::Consumer(consumer) => consumer.wake(turn),
            }
            if let Some(due) = group.members.deadline() {
                self.deadlines.set(id, due);
            }
            turn.log.allow_split();
        }
        if self.next_expiry_check.is_some_and(|due| due <= turn.now) {
            self.expire(turn);
            self.schedule_expiry_check(turn);
        }
    }

    fn size(&self) -> usize {
        let size = |it: &Group| GROUP_SIZE + it.id.len() + it.members.size() + it.offsets.size();
        self.groups.values().map(size).sum()
    }
}

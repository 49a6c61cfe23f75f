//! A group of the consumer protocol (KIP-848), in which the broker assigns the partitions
//! and members move toward their targets one heartbeat at a time.
//!
//! The group's epoch rises when its members, or the topics that they subscribe to, change.
//! A target assignment is then computed for that epoch, and each member takes the epoch once
//! it has given up what it must.
//!
//! # Invariants
//! - A partition is granted only when no other member holds it or is still giving it up.
//! - What is stored changes only by applying a [`Record`], live and in replay alike.

mod assignor;
mod describe;
mod heartbeat;
mod memory;
mod progress;
mod record;
mod request;
mod subscriptions;
mod targets;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use kafka_protocol::messages::OffsetCommitRequest;
pub(super) use memory::no_room;
pub(super) use request::Heartbeat;

use self::progress::{Progress, Stage};
use self::record::{GroupEpoch, Profile, Record, TargetEpoch};
use self::subscriptions::Subscriptions;
use super::Name;
use super::key::ConsumerKey;
use super::tally::Tally;
use crate::config::GroupConfig;
use crate::metadata::{Image, Resource};
use crate::model::{ErrorCode, PartitionId, TopicId};
use crate::state_machine::{Deadlines, Turn, Unreadable};

/// From this version on, the generation in an OffsetCommit may be a member epoch.
const COMMITS_BY_EPOCH_FROM: i16 = 9;

type Partitions = BTreeSet<PartitionId>;

pub(super) struct ConsumerGroup {
    id: Name,
    epoch: GroupEpoch,
    target_epoch: TargetEpoch,
    members: BTreeMap<Name, Member>,

    // Derived from `members`.
    /// Member ids by instance id.
    static_members: BTreeMap<Name, Name>,
    /// The partitions that members hold or are giving up.
    held: Tally<PartitionId>,
    subscriptions: Subscriptions,

    /// The group's settings, and the version of the metadata that they were read from.
    config: Option<(u64, GroupConfig)>,
    deadlines: Deadlines<(Timeout, Name)>,
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Member {
    profile: Profile,
    target: Partitions,
    progress: Progress,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Timeout {
    Session,
    Revocation,
}

impl ConsumerGroup {
    pub fn new(id: Name) -> Self {
        Self {
            id,
            epoch: GroupEpoch::default(),
            target_epoch: TargetEpoch::default(),
            members: BTreeMap::new(),
            static_members: BTreeMap::new(),
            held: Tally::default(),
            subscriptions: Subscriptions::default(),
            config: None,
            deadlines: Deadlines::default(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.deadlines.earliest()
    }

    pub fn replay(&mut self, key: ConsumerKey, value: Option<&[u8]>) -> Result<(), Unreadable> {
        self.apply(Record::read(key, value)?);
        Ok(())
    }

    /// Gives each loaded member its whole time again.
    pub fn resume(&mut self, turn: &Turn) {
        let session_end = turn.after(self.read_config(turn).consumer_session_timeout_ms);
        for (id, member) in &self.members {
            self.deadlines
                .set((Timeout::Session, id.clone()), session_end);
            if member.progress.stage == Stage::Revoking {
                let due = turn.after(member.profile.rebalance_timeout_ms);
                self.deadlines.set((Timeout::Revocation, id.clone()), due);
            }
        }
    }

    pub fn wake(&mut self, turn: &mut Turn) {
        while let Some((timeout, id)) = self.deadlines.pop_due(turn.now) {
            let reason = match timeout {
                Timeout::Session => "its session timed out",
                Timeout::Revocation => "it did not give up partitions within its rebalance timeout",
            };
            tracing::info!("removed member {id:?} from group {:?}: {reason}", self.id);
            self.remove(&id, turn);
            self.raise_epoch(turn);
            turn.log.allow_split();
        }
    }

    /// Deletes the records of a group that is empty.
    pub fn erase(&mut self, turn: &mut Turn) {
        self.write(Record::TargetEpoch(None), turn);
        self.write(Record::GroupEpoch(None), turn);
    }

    /// Whether the sender may commit offsets for `partitions`. A member that has not yet
    /// heard of its new epoch may, for the partitions that it has held since its old one.
    pub fn admit_commit(
        &self,
        request: &OffsetCommitRequest,
        version: i16,
        mut partitions: impl Iterator<Item = PartitionId>,
    ) -> Result<(), ErrorCode> {
        let epoch = request.generation_id_or_member_epoch;
        if epoch < 0 && self.is_empty() {
            return Ok(());
        }
        let progress = self.progress_of(&request.member_id)?;
        if version < COMMITS_BY_EPOCH_FROM {
            return Err(ErrorCode::UnsupportedVersion);
        }
        let was_held = |partition| progress.held_since(partition).is_some_and(|it| it <= epoch);
        if epoch == progress.epoch || (epoch < progress.epoch && partitions.all(was_held)) {
            Ok(())
        } else {
            Err(ErrorCode::StaleMemberEpoch)
        }
    }

    /// Anyone may fetch offsets, but a member that names itself must be up to date.
    pub fn admit_fetch(&self, member_id: Option<&str>, epoch: i32) -> Result<(), ErrorCode> {
        if member_id.is_none() && epoch < 0 {
            return Ok(());
        }
        let progress = self.progress_of(member_id.unwrap_or_default())?;
        (epoch == progress.epoch)
            .then_some(())
            .ok_or(ErrorCode::StaleMemberEpoch)
    }

    /// The topics that members subscribe to.
    pub fn in_use(&mut self, image: &Image, image_version: u64) -> BTreeSet<Name> {
        self.subscriptions.resolve(image, image_version);
        self.subscriptions
            .topics()
            .map(|topic| topic.name.clone())
            .collect()
    }

    fn progress_of(&self, member_id: &str) -> Result<&Progress, ErrorCode> {
        let member = self
            .members
            .get(member_id)
            .ok_or(ErrorCode::UnknownMemberId)?;
        Ok(&member.progress)
    }

    fn read_config(&self, turn: &Turn) -> GroupConfig {
        let overrides = turn.image.overrides(&Resource::Group(self.id.to_string()));
        GroupConfig::stored(turn.config, overrides)
    }

    fn raise_epoch(&mut self, turn: &mut Turn) {
        let epoch = GroupEpoch {
            number: self.epoch.number.checked_add(1).unwrap_or(1),
            topics_hash: self.subscriptions.hash(),
        };
        self.write(Record::GroupEpoch(Some(epoch)), turn);
        if self.is_empty() {
            // There is nothing to compute, and no reason to make the next member wait.
            let target_epoch = TargetEpoch {
                number: epoch.number,
                ..TargetEpoch::default()
            };
            self.write(Record::TargetEpoch(Some(target_epoch)), turn);
        }
    }

    /// The profile goes last, so that no compaction can leave a part of the member behind.
    fn remove(&mut self, id: &Name, turn: &mut Turn) {
        self.write(Record::Progress(id.clone(), None), turn);
        self.write(Record::Target(id.clone(), None), turn);
        self.write(Record::Profile(id.clone(), None), turn);
        self.deadlines.cancel(&(Timeout::Session, id.clone()));
        self.deadlines.cancel(&(Timeout::Revocation, id.clone()));
    }

    fn write(&mut self, record: Record, turn: &mut Turn) {
        record.write(&self.id, turn);
        self.apply(record);
    }

    /// After compaction a member's three records may come in any order.
    fn apply(&mut self, record: Record) {
        match record {
            Record::GroupEpoch(epoch) => self.epoch = epoch.unwrap_or_default(),
            Record::TargetEpoch(epoch) => self.target_epoch = epoch.unwrap_or_default(),
            Record::Target(id, None) | Record::Progress(id, None) | Record::Profile(id, None)
                if !self.members.contains_key(&id) => {}
            Record::Target(id, target) => {
                self.members.entry(id).or_default().target = target.unwrap_or_default();
            }
            Record::Progress(id, progress) => {
                let member = self.members.entry(id).or_default();
                self.held.subtract(member.progress.held());
                member.progress = progress.unwrap_or_default();
                self.held.add(member.progress.held());
            }
            Record::Profile(id, Some(profile)) => self.set_profile(id, profile),
            Record::Profile(id, None) => {
                self.set_profile(id.clone(), Profile::default());
                self.apply(Record::Progress(id.clone(), None));
                self.members.remove(&id);
            }
        }
    }

    fn set_profile(&mut self, id: Name, profile: Profile) {
        let member = self.members.entry(id.clone()).or_default();
        self.subscriptions.replace(&member.profile, &profile);
        if let Some(instance) = &member.profile.instance_id
            && self.static_members.get(instance) == Some(&id)
        {
            self.static_members.remove(instance);
        }
        if let Some(instance) = &profile.instance_id {
            self.static_members.insert(instance.clone(), id);
        }
        member.profile = profile;
    }
}

/// Each topic of `partitions`, which are in order, with its partition indexes.
fn by_topic<'a>(partitions: impl IntoIterator<Item = &'a PartitionId>) -> Vec<(TopicId, Vec<i32>)> {
    let mut topics: Vec<(_, Vec<_>)> = Vec::new();
    for partition in partitions {
        match topics.last_mut() {
            Some((topic, indexes)) if *topic == partition.topic => indexes.push(partition.index),
            _ => topics.push((partition.topic, vec![partition.index])),
        }
    }
    topics
}

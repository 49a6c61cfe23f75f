//! About the memory that a consumer group takes, and the claims that its heartbeats make for it.

use super::record::Profile;
use super::request::Heartbeat;
use super::{ConsumerGroup, Member};
use crate::group::{MEMBERSHIP_SIZE, Name};
use crate::model::{ErrorCode, Refusal};
use crate::state_machine::Turn;

/// A member with its collections, apart from its names.
const MEMBER_SIZE: usize = 3 << 9;
/// A subscribed topic, apart from its name.
const TOPIC_SIZE: usize = 128;
/// A partition in a target, in an assignment and among those held.
const PARTITION_SIZE: usize = 160;

pub fn no_room(code: ErrorCode) -> Refusal {
    Refusal::new(
        code,
        "corelog.memory.bytes has no room for more groups or members.",
    )
}

impl Profile {
    fn size(&self) -> usize {
        let names = [&self.instance_id, &self.rack_id, &self.pattern].into_iter();
        let names = names.flatten().chain([&self.client_id]);
        let topics = self.topics.iter().map(|name| TOPIC_SIZE + name.len());
        names.map(|name| name.len()).chain(topics).sum()
    }
}

impl ConsumerGroup {
    pub fn size(&self) -> usize {
        let size = |(id, member): (&Name, &Member)| {
            let partitions = member.target.len().max(member.progress.assigned.len());
            MEMBER_SIZE + id.len() + member.profile.size() + partitions * PARTITION_SIZE
        };
        MEMBERSHIP_SIZE + self.members.iter().map(size).sum::<usize>()
    }

    /// Claims what a heartbeat adds to its member, before anything is changed.
    pub(super) fn claim_member(
        &self,
        heartbeat: &Heartbeat,
        turn: &mut Turn,
    ) -> Result<(), Refusal> {
        let id = heartbeat.request.member_id.as_str();
        let growth = match self.members.get(id) {
            Some(Member { profile, .. }) => match heartbeat.update(profile) {
                same if same == *profile => 0,
                changed => changed.size().saturating_sub(profile.size()),
            },
            None if heartbeat.is_joining() => {
                let collections = usize::from(self.is_empty()) * MEMBERSHIP_SIZE;
                collections + MEMBER_SIZE + id.len() + heartbeat.update(&Profile::default()).size()
            }
            None => 0,
        };
        turn.claim(growth).map_err(no_room)
    }

    /// Counts the partitions that members hold beyond `before`. A member that is in gets them
    /// whatever the room.
    pub(super) fn count_partitions(&self, before: usize, turn: &mut Turn) {
        let growth = self.held.distinct().saturating_sub(before) * PARTITION_SIZE;
        turn.room = turn.room.saturating_sub(growth);
    }
}

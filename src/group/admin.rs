//! Listing, describing and deleting groups and offsets, on request or when they expire.

use std::collections::BTreeSet;

use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::offset_delete_response::{
    OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};
use kafka_protocol::messages::{
    OffsetDeleteRequest, consumer_group_describe_response, describe_groups_response,
};

use super::offsets::Committed;
use super::{Group, Groups, Members, Name, wire};
use crate::metadata::Image;
use crate::model::{ErrorCode, Refusal, Timestamp};
use crate::state_machine::Turn;

/// The topics whose offsets a group's members may still want.
pub(super) enum InUse {
    Topics(BTreeSet<Name>),
    /// The members are consumers, but what they subscribe to is not known.
    AnyTopic,
    /// The members are not consumers, so their subscriptions mean nothing to us.
    Opaque,
}

impl InUse {
    fn covers(&self, topic: &str) -> bool {
        match self {
            Self::Topics(topics) => topics.contains(topic),
            Self::AnyTopic | Self::Opaque => true,
        }
    }
}

impl Members {
    fn in_use(&mut self, image: &Image, image_version: u64) -> InUse {
        match self {
            Self::Classic(classic) => classic.in_use(),
            Self::Consumer(consumer) => InUse::Topics(consumer.in_use(image, image_version)),
        }
    }
}

impl Groups {
    pub fn list(&self) -> impl Iterator<Item = ListedGroup> {
        self.groups.values().map(|group| {
            let (kind, protocol_type, state) = match &group.members {
                Members::Classic(classic) => ("classic", classic.protocol_type(), classic.state()),
                Members::Consumer(consumer) => ("consumer", "consumer", consumer.state()),
            };
            ListedGroup::default()
                .with_group_id(wire(&group.id).into())
                .with_group_type(kind.into())
                .with_protocol_type(wire(protocol_type))
                .with_group_state(state.into())
        })
    }

    /// DescribeGroups for one group, but for the group's id.
    pub fn describe_classic(
        &self,
        id: &str,
    ) -> Result<describe_groups_response::DescribedGroup, Refusal> {
        match &self.find(id)?.members {
            Members::Classic(classic) => Ok(classic.describe()),
            Members::Consumer(_) => Err(not_found(id, "is not a classic group")),
        }
    }

    /// ConsumerGroupDescribe for one group, but for the group's id.
    pub fn describe_consumer(
        &self,
        id: &str,
        turn: &Turn,
    ) -> Result<consumer_group_describe_response::DescribedGroup, Refusal> {
        match &self.find(id)?.members {
            Members::Consumer(consumer) => Ok(consumer.describe(turn)),
            Members::Classic(_) => Err(not_found(id, "is not a consumer group")),
        }
    }

    /// DeleteGroups for one group, with its offsets.
    pub fn delete(&mut self, id: &str, turn: &mut Turn) -> Result<(), ErrorCode> {
        let group = self.groups.get_mut(id).ok_or(ErrorCode::GroupIdNotFound)?;
        if !group.members.is_empty() {
            return Err(ErrorCode::NonEmptyGroup);
        }
        group.offsets.delete_where(id, turn, |_| true, |_| true);
        group.members.erase(turn);
        turn.log.allow_split();
        self.groups.remove(id);
        Ok(())
    }

    /// OffsetDelete.
    pub fn delete_offsets(
        &mut self,
        request: &OffsetDeleteRequest,
        turn: &mut Turn,
    ) -> Result<Vec<OffsetDeleteResponseTopic>, ErrorCode> {
        let id = request.group_id.as_str();
        if id.is_empty() {
            return Err(ErrorCode::InvalidGroupId);
        }
        let group = self.groups.get_mut(id).ok_or(ErrorCode::GroupIdNotFound)?;
        let image = turn.image;
        let in_use = group.members.in_use(image, self.image_version);
        if matches!(in_use, InUse::Opaque) {
            return Err(ErrorCode::NonEmptyGroup);
        }
        let mut delete = |topic: &str, index| {
            let partition = image
                .topic_by_name(topic)
                .and_then(|it| it.partition(index));
            partition.ok_or(ErrorCode::UnknownTopicOrPartition)?;
            if in_use.covers(topic) {
                return Err(ErrorCode::GroupSubscribedToTopic);
            }
            let offsets = &mut group.offsets;
            if offsets.get(topic, index).is_some() || offsets.pending.contains(topic, index) {
                offsets.write(id, topic, index, None, turn);
                turn.log.allow_split();
            }
            Ok(())
        };
        let topics = request.topics.iter().map(|topic| {
            let partitions = topic.partitions.iter().map(|partition| {
                let error = delete(&topic.name, partition.partition_index).err();
                OffsetDeleteResponsePartition::default()
                    .with_partition_index(partition.partition_index)
                    .with_error_code(error.map_or(0, |error| error.code()))
            });
            OffsetDeleteResponseTopic::default()
                .with_name(topic.name.clone())
                .with_partitions(partitions.collect())
        });
        Ok(topics.collect())
    }

    /// Deletes the offsets that nobody has used for `offsets.retention.minutes`, and the
    /// groups that are left with nothing.
    pub(super) fn expire(&mut self, turn: &mut Turn) {
        self.groups.retain(|_, group| {
            group.expire_offsets(self.image_version, turn);
            let members = &mut group.members;
            let is_unused = group.offsets.is_empty() && members.is_empty();
            // A deadline in an empty group is that of a member on its way in.
            let is_gone = is_unused && members.deadline().is_none();
            if is_gone {
                members.erase(turn);
                turn.log.allow_split();
            }
            !is_gone
        });
    }

    fn find(&self, id: &str) -> Result<&Group, Refusal> {
        self.groups
            .get(id)
            .ok_or_else(|| not_found(id, "not found"))
    }
}

impl Group {
    fn expire_offsets(&mut self, image_version: u64, turn: &mut Turn) {
        let emptied = match &self.members {
            // A deletion would take the transaction's offset with it.
            _ if !self.offsets.pending.is_empty() => return,
            Members::Classic(classic) if classic.is_rebalancing() => return,
            Members::Classic(classic) => classic.emptied(),
            Members::Consumer(_) => None,
        };
        let in_use = self.members.in_use(turn.image, image_version);
        let retention = turn.config.offsets_retention_minutes * 60_000;
        let now = turn.wall_clock;
        let is_old = |committed: &Committed| {
            let last_used = committed.time.max(emptied.unwrap_or(Timestamp::NONE));
            match committed.expiry {
                Some(expiry) => now >= expiry,
                None => now.millis_since(last_used) >= retention,
            }
        };
        let is_unused = |topic: &str| !in_use.covers(topic);
        self.offsets.delete_where(&self.id, turn, is_unused, is_old);
    }
}

fn not_found(id: &str, reason: &str) -> Refusal {
    Refusal::new(ErrorCode::GroupIdNotFound, format!("Group {id} {reason}."))
}

//! A consumer group as ListGroups and ConsumerGroupDescribe show it.

use kafka_protocol::messages::consumer_group_describe_response::{
    Assignment, DescribedGroup, Member, TopicPartitions,
};

use super::{ConsumerGroup, Partitions, by_topic};
use crate::group::wire;
use crate::metadata::Image;
use crate::state_machine::Turn;

/// The type of a member that speaks the consumer protocol, as all of ours do.
const CONSUMER_MEMBER: i8 = 1;

impl ConsumerGroup {
    pub fn state(&self) -> &'static str {
        let mut members = self.members.values();
        if self.is_empty() {
            "Empty"
        } else if self.needs_targets() {
            "Assigning"
        } else if members.all(|member| member.progress.has_reached(self.target_epoch.number)) {
            "Stable"
        } else {
            "Reconciling"
        }
    }

    pub fn describe(&self, turn: &Turn) -> DescribedGroup {
        let members = self.members.iter().map(|(id, member)| {
            let profile = &member.profile;
            let held: Partitions = member.progress.held().copied().collect();
            let topics = profile.topics.iter().map(|name| wire(name).into());
            Member::default()
                .with_member_id(wire(id))
                .with_instance_id(profile.instance_id.as_deref().map(wire))
                .with_rack_id(profile.rack_id.as_deref().map(wire))
                .with_member_epoch(member.progress.epoch)
                .with_client_id(wire(&profile.client_id))
                .with_client_host(wire(&profile.client_host))
                .with_subscribed_topic_names(topics.collect())
                .with_subscribed_topic_regex(Some(wire(
                    profile.pattern.as_deref().unwrap_or_default(),
                )))
                .with_assignment(assignment(&held, turn.image))
                .with_target_assignment(assignment(&member.target, turn.image))
                .with_member_type(CONSUMER_MEMBER)
        });
        DescribedGroup::default()
            .with_group_state(self.state().into())
            .with_group_epoch(self.epoch.number)
            .with_assignment_epoch(self.target_epoch.number)
            .with_assignor_name(wire(&self.assignor(turn.config)))
            .with_members(members.collect())
    }
}

/// Leaves out a topic that was deleted, because it no longer has a name.
fn assignment(partitions: &Partitions, image: &Image) -> Assignment {
    let topics = by_topic(partitions)
        .into_iter()
        .filter_map(|(id, indexes)| {
            let described = TopicPartitions::default()
                .with_topic_id(id.0)
                .with_topic_name(wire(&image.topic_by_id(id)?.name).into())
                .with_partitions(indexes);
            Some(described)
        });
    Assignment::default().with_topic_partitions(topics.collect())
}

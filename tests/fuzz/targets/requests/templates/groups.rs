//! The requests of groups of both protocols.

use bytes::Bytes;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;

use super::{Actor, Cue, MAY_WAIT, TIMEOUT_MS, Template, message, template, text};

/// A consumer's metadata: a version and the topics that it subscribes to.
const SUBSCRIPTION: Bytes = Bytes::from_static(b"\0\0\0\0\0\x01\0\x06events");

pub const TEMPLATES: &[Template] = &[
    template!(FindCoordinatorRequest, find_coordinator),
    template!(JoinGroupRequest, join_group, MAY_WAIT),
    template!(SyncGroupRequest, sync_group, MAY_WAIT),
    template!(HeartbeatRequest, heartbeat, MAY_WAIT),
    template!(LeaveGroupRequest, leave_group),
    template!(
        ConsumerGroupHeartbeatRequest,
        consumer_group_heartbeat,
        MAY_WAIT
    ),
    template!(OffsetCommitRequest, offset_commit),
    template!(OffsetFetchRequest, offset_fetch),
    template!(OffsetDeleteRequest, offset_delete),
    template!(ListGroupsRequest, list_groups),
    template!(DescribeGroupsRequest, describe_groups),
    template!(ConsumerGroupDescribeRequest, consumer_group_describe),
    template!(DeleteGroupsRequest, delete_groups),
];

fn find_coordinator(actor: &Actor, cue: Cue) -> FindCoordinatorRequest {
    message!(FindCoordinatorRequest {
        key: cue.before(4, actor.id.clone()),
        coordinator_keys: cue.since(4, cue.list(actor.id.clone()))
    })
}

fn join_group(actor: &Actor, cue: Cue) -> JoinGroupRequest {
    let protocol = message!(join_group_request::JoinGroupRequestProtocol {
        name: text(cue.pick(&["range", "sticky"])),
        metadata: SUBSCRIPTION
    });
    message!(JoinGroupRequest {
        group_id: group(actor),
        session_timeout_ms: TIMEOUT_MS,
        rebalance_timeout_ms: TIMEOUT_MS,
        member_id: actor.member_id.clone(),
        group_instance_id: cue.since(5, instance(actor, cue)),
        protocol_type: text("consumer"),
        protocols: cue.list(protocol)
    })
}

fn sync_group(actor: &Actor, cue: Cue) -> SyncGroupRequest {
    let share = |member: &StrBytes| {
        message!(sync_group_request::SyncGroupRequestAssignment {
            member_id: member.clone(),
            assignment: Bytes::from("share")
        })
    };
    message!(SyncGroupRequest {
        group_id: group(actor),
        generation_id: actor.generation,
        member_id: actor.member_id.clone(),
        group_instance_id: cue.since(3, instance(actor, cue)),
        protocol_type: Some(text("consumer")),
        protocol_name: Some(text("range")),
        assignments: actor.members.iter().map(share).collect()
    })
}

fn heartbeat(actor: &Actor, cue: Cue) -> HeartbeatRequest {
    message!(HeartbeatRequest {
        group_id: group(actor),
        generation_id: actor.generation,
        member_id: actor.member_id.clone(),
        group_instance_id: cue.since(3, instance(actor, cue))
    })
}

fn leave_group(actor: &Actor, cue: Cue) -> LeaveGroupRequest {
    let member = message!(leave_group_request::MemberIdentity {
        member_id: actor.member_id.clone(),
        group_instance_id: instance(actor, cue)
    });
    message!(LeaveGroupRequest {
        group_id: group(actor),
        member_id: cue.before(3, actor.member_id.clone()),
        members: cue.since(3, cue.list(member))
    })
}

fn consumer_group_heartbeat(actor: &Actor, cue: Cue) -> ConsumerGroupHeartbeatRequest {
    let owned = actor.assigned.iter().map(|topic| {
        message!(consumer_group_heartbeat_request::TopicPartitions {
            topic_id: topic.topic_id,
            partitions: topic.partitions.clone()
        })
    });
    let (stays, leaves, pauses) = (actor.generation.max(0), -1, -2);
    message!(ConsumerGroupHeartbeatRequest {
        group_id: group(actor),
        member_id: actor.name.clone(),
        member_epoch: cue.pick(&[stays, leaves, pauses, 0]),
        instance_id: instance(actor, cue),
        rebalance_timeout_ms: TIMEOUT_MS,
        subscribed_topic_names: cue.list_or_all(cue.topic_name()),
        subscribed_topic_regex: cue.since(1, cue.option(1).then(|| text("t.*"))),
        server_assignor: cue.option(2).then(|| text("range")),
        topic_partitions: (!cue.option(3)).then(|| owned.collect())
    })
}

fn offset_commit(actor: &Actor, cue: Cue) -> OffsetCommitRequest {
    use offset_commit_request::*;
    let partition = |index| {
        message!(OffsetCommitRequestPartition {
            partition_index: index,
            committed_offset: actor.last_offset
        })
    };
    message!(OffsetCommitRequest {
        group_id: group(actor),
        generation_id_or_member_epoch: actor.generation,
        member_id: actor.member_id.clone(),
        group_instance_id: cue.since(7, instance(actor, cue)),
        topics: cue.list(message!(OffsetCommitRequestTopic {
            name: cue.topic_name(),
            topic_id: actor.topic_ids[cue.topic],
            partitions: cue.each(partition)
        }))
    })
}

fn offset_fetch(actor: &Actor, cue: Cue) -> OffsetFetchRequest {
    use offset_fetch_request::*;
    if cue.version < 8 {
        let topic = message!(OffsetFetchRequestTopic {
            name: cue.topic_name(),
            partition_indexes: cue.indexes()
        });
        return message!(OffsetFetchRequest {
            group_id: group(actor),
            topics: cue.list_or_all(topic)
        });
    }
    let topic = message!(OffsetFetchRequestTopics {
        name: cue.topic_name(),
        topic_id: actor.topic_ids[cue.topic],
        partition_indexes: cue.indexes()
    });
    message!(OffsetFetchRequest {
        groups: cue.list(message!(OffsetFetchRequestGroup {
            group_id: group(actor),
            member_id: cue.option(0).then(|| actor.member_id.clone()),
            member_epoch: if cue.option(0) { actor.generation } else { -1 },
            topics: cue.list_or_all(topic)
        }))
    })
}

fn offset_delete(actor: &Actor, cue: Cue) -> OffsetDeleteRequest {
    use offset_delete_request::*;
    let partition = |index| {
        message!(OffsetDeleteRequestPartition {
            partition_index: index
        })
    };
    message!(OffsetDeleteRequest {
        group_id: group(actor),
        topics: cue.list(message!(OffsetDeleteRequestTopic {
            name: cue.topic_name(),
            partitions: cue.each(partition)
        }))
    })
}

fn list_groups(_: &Actor, cue: Cue) -> ListGroupsRequest {
    message!(ListGroupsRequest {
        states_filter: cue.since(4, cue.each(|_| text("Stable"))),
        types_filter: cue.since(5, cue.each(|_| text("classic")))
    })
}

fn describe_groups(actor: &Actor, cue: Cue) -> DescribeGroupsRequest {
    message!(DescribeGroupsRequest {
        groups: cue.list(group(actor))
    })
}

fn consumer_group_describe(actor: &Actor, cue: Cue) -> ConsumerGroupDescribeRequest {
    message!(ConsumerGroupDescribeRequest {
        group_ids: cue.list(group(actor))
    })
}

fn delete_groups(actor: &Actor, cue: Cue) -> DeleteGroupsRequest {
    message!(DeleteGroupsRequest {
        groups_names: cue.list(group(actor))
    })
}

fn group(actor: &Actor) -> GroupId {
    actor.id.clone().into()
}

/// The id of a static member.
fn instance(actor: &Actor, cue: Cue) -> Option<StrBytes> {
    cue.option(0).then(|| actor.name.clone())
}

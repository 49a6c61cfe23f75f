//! Groups of the consumer protocol (KIP-848).

use crate::Peer;
use crate::classic_groups::new_group;
use crate::fixture::configs::{GROUP, Resource};
use crate::fixture::groups::Group;
use crate::fixture::{Topic, eventually, text};
use crate::peer::Difference;

cases! {
    ConsumerGroupHeartbeat {
        a_partition_moves_once_it_is_released: ..,
        bad_heartbeats_disturb_nobody: ..,
        a_static_member_returns_to_its_partitions: ..,
        the_broker_names_a_member_without_an_id: 0..=0,
        regular_expressions_match_whole_names: 1..,
        only_an_empty_group_changes_protocol: ..,
        a_waiting_member_is_told_to_ask_again_soon: ..,
    }
    ConsumerGroupDescribe {
        a_partition_moves_once_it_is_released: ..,
        only_an_empty_group_changes_protocol: ..,
    }
    OffsetCommit {
        offsets_are_guarded_by_the_member_epoch: ..,
    }
    OffsetFetch {
        offsets_are_guarded_by_the_member_epoch: 9..,
    }
}

/// A group for which both brokers assign within the heartbeat that calls for it.
fn prompt_group(peer: &mut Peer) -> (Group, Topic) {
    peer.unordered("partitions");
    peer.unordered("members");
    let group = new_group(peer, "group");
    for setting in [
        "consumer.assignment.interval.ms=0",
        "consumer.assignor.offload.enable=false",
    ] {
        peer.set_config(&Resource::new(GROUP, &group.id), setting);
    }
    let topic = peer.topic("events", 4, &[]);
    // Kafka's coordinators learn of a topic a moment after its partitions serve.
    let probe = new_group(peer, "probe");
    eventually("the coordinators know the topic", || {
        let assignment = peer.call(&probe.enter("probe", &topic)).assignment?;
        assignment.topic_partitions.first().cloned()
    });
    (group, topic)
}

fn a_partition_moves_once_it_is_released(peer: &mut Peer) {
    let (group, topic) = prompt_group(peer);
    let enter = |id| {
        group
            .enter(id, &topic)
            .with_server_assignor(Some(text("range")))
    };
    let describe = group
        .describe_consumers()
        .with_include_authorized_operations(true);
    peer.ask(&describe);
    let first = peer.ask(&enter("first").with_rack_id(Some(text("rack"))));
    peer.ask(&group.confirm(&first));
    peer.ask(&describe);

    peer.ignore("heartbeat_interval_ms");
    let second = peer.ask(&enter("second"));
    let revoking = peer.ask(&group.confirm(&first));
    peer.ask(&group.confirm(&first));
    peer.ask(&group.confirm(&second));
    peer.ask(&describe);
    peer.ask(&group.confirm(&revoking));
    // As if that answer were lost.
    let first = peer.ask(&group.confirm(&revoking));
    let second = peer.ask(&group.confirm(&second));
    peer.ask(&describe);

    peer.ask(&group.confirm(&first).with_member_epoch(-1));
    peer.ask(&describe);
    let second = peer.ask(&group.confirm(&second));
    let unsubscribe = group
        .confirm(&second)
        .with_subscribed_topic_names(Some(Vec::new()));
    let second = peer.ask(&unsubscribe);
    peer.ask(&group.confirm(&second));
    peer.ask(&group.confirm(&second).with_member_epoch(-1));
    peer.ask(&describe);
}

fn bad_heartbeats_disturb_nobody(peer: &mut Peer) {
    let (group, topic) = prompt_group(peer);
    let enter = || group.enter("stranger", &topic);
    let bad = [
        enter().with_member_epoch(1),
        enter().with_member_epoch(-1),
        enter().with_member_epoch(-2),
        enter().with_member_epoch(-3),
        enter()
            .with_member_epoch(-2)
            .with_instance_id(Some(text("instance"))),
        enter().with_member_epoch(1).with_member_id(text("")),
        enter().with_group_id(text(" ")),
        enter().with_instance_id(Some(text(""))),
        enter().with_rack_id(Some(text(""))),
        enter().with_rebalance_timeout_ms(-1),
        enter().with_topic_partitions(None),
        enter().with_subscribed_topic_names(None),
        enter().with_server_assignor(Some(text("sticky"))),
    ];
    for request in &bad {
        peer.ask(request);
    }
    let member = peer.ask(&group.enter("member", &topic));
    let wrong_epochs = [1, 3].map(|epoch| group.confirm(&member).with_member_epoch(epoch));
    for request in bad.iter().chain(&wrong_epochs) {
        peer.ask(request);
    }
    peer.ask(&group.confirm(&member));
    // A member that was fenced starts again.
    peer.ask(&group.enter("member", &topic));
}

fn a_static_member_returns_to_its_partitions(peer: &mut Peer) {
    let (group, topic) = prompt_group(peer);
    let instance = || Some(text("instance"));
    let enter = |id| group.enter(id, &topic).with_instance_id(instance());
    let old = peer.ask(&enter("old"));
    let confirm = group.confirm(&old).with_instance_id(instance());
    peer.ask(&enter("new"));
    peer.ask(&confirm.clone().with_member_epoch(-2));
    peer.ask(&group.describe_consumers());
    let new = peer.ask(&enter("new"));
    peer.ask(&confirm);
    peer.ask(&group.describe_consumers());
    peer.ask(
        &group
            .confirm(&new)
            .with_instance_id(instance())
            .with_member_epoch(-1),
    );
    peer.ask(&group.describe_consumers());
}

fn the_broker_names_a_member_without_an_id(peer: &mut Peer) {
    let (group, topic) = prompt_group(peer);
    let member = peer.call(&group.enter("", &topic));
    let id = member.member_id.clone().unwrap();
    peer.note(&id.len());
    peer.alias(&id, "<member>");
    peer.ask(&group.confirm(&member));
}

fn regular_expressions_match_whole_names(peer: &mut Peer) {
    let (group, topic) = prompt_group(peer);
    peer.topic("events.old", 1, &[]);
    let enter = group
        .enter("member", &topic)
        .with_subscribed_topic_names(None);
    let enter = |pattern: &str| {
        enter
            .clone()
            .with_subscribed_topic_regex(Some(text(pattern)))
    };
    for pattern in ["[", "a)(b", "(?=a)", r"(a)\1"] {
        peer.ask(&enter(pattern));
    }
    // Kafka matches in the background, and takes one more epoch for it.
    let request = enter(&peer.name(r"e\w+"));
    let assignment = eventually("the expression is matched", || {
        let assignment = peer.call(&request).assignment.unwrap();
        Some(assignment).filter(|it| !it.topic_partitions.is_empty())
    });
    peer.note(&assignment);
}

fn only_an_empty_group_changes_protocol(peer: &mut Peer) {
    let (group, topic) = prompt_group(peer);
    peer.call(&group.commit(&topic, &[(0, 7)]));
    let mut join = group.join(&[]);
    join.protocol_type = text("connect");
    let classic = peer.join(&join);
    peer.ask(&group.enter("modern", &topic));
    peer.ask(&group.describe_consumers());
    peer.ask(&group.leave(peer, &classic.member_id));

    let modern = peer.ask(&group.enter("modern", &topic));
    peer.ask(&join);
    peer.ask(&group.heartbeat(&classic));
    peer.ask(&group.describe());
    peer.ask(&group.delete());
    peer.ask(&group.delete_offsets(&topic, &[0]));
    peer.ask(&group.confirm(&modern).with_member_epoch(-1));

    let classic = peer.join(&join);
    peer.note(&classic);
    peer.ask(&group.fetch(peer, None));
}

fn a_waiting_member_is_told_to_ask_again_soon(peer: &mut Peer) {
    let (group, topic) = prompt_group(peer);
    peer.call(&group.enter("first", &topic));
    let waiting = peer.call(&group.enter("second", &topic));
    let difference = Difference {
        documented_as: "member that waits for partitions",
        kafka: 5000,
        corelog: 500,
    };
    peer.differs(waiting.heartbeat_interval_ms, difference);
}

fn offsets_are_guarded_by_the_member_epoch(peer: &mut Peer) {
    let (group, topic) = prompt_group(peer);
    let enter = |id| {
        group
            .enter(id, &topic)
            .with_server_assignor(Some(text("range")))
    };
    let mut first = peer.call(&enter("first"));
    peer.call(&enter("second"));
    for _ in 0..2 {
        first = peer.call(&group.confirm(&first));
    }
    let senders = [
        ("first", 1),
        ("first", 2),
        ("first", 3),
        ("first", 4),
        ("stranger", 3),
        ("", -1),
    ];
    for (id, epoch) in senders {
        for partition in [0, 3] {
            let commit = group
                .commit(&topic, &[(partition, epoch.into())])
                .with_member_id(text(id));
            peer.ask(&commit.with_generation_id_or_member_epoch(epoch));
        }
        let mut fetch = group.fetch(peer, Some((&topic, &[0, 3])));
        fetch.groups[0].member_id = (!id.is_empty()).then(|| text(id));
        fetch.groups[0].member_epoch = epoch;
        peer.ask(&fetch);
    }
}

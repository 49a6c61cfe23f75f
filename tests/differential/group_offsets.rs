//! Committing, fetching and deleting offsets, and listing and deleting groups.

use kafka_protocol::messages::*;

use crate::Peer;
use crate::classic_groups::new_group;
use crate::fixture::{Topic, text, wait_until};
use crate::peer::Difference;

cases! {
    OffsetCommit {
        offsets_come_back_as_committed: ..,
        bad_partitions_fail_alone: ..,
        only_current_members_commit_to_a_live_group: ..,
    }
    OffsetFetch {
        offsets_come_back_as_committed: ..,
        what_was_never_committed_has_no_offset: ..,
        groups_are_fetched_in_a_batch: 8..,
    }
    OffsetDelete {
        only_offsets_of_unsubscribed_topics_are_deleted: ..,
    }
    DeleteGroups {
        only_empty_groups_are_deleted: ..,
    }
    DescribeGroups {
        only_empty_groups_are_deleted: ..,
        authorized_operations_are_told_on_request: 3..,
        a_group_named_twice_is_described_once: ..,
    }
    ListGroups {
        groups_are_listed_by_state_and_type: ..,
    }
}

fn offsets_come_back_as_committed(peer: &mut Peer) {
    peer.unordered("partitions");
    let (group, topic) = (new_group(peer, "group"), peer.topic("events", 4, &[]));
    let mut commit = group.commit(&topic, &[(0, 10), (1, i64::MAX), (2, -5), (0, 11)]);
    let partitions = &mut commit.topics[0].partitions;
    partitions[1].committed_metadata = Some(text("métadata"));
    partitions[1].committed_leader_epoch = 7;
    partitions[2].committed_metadata = None;
    partitions[2].committed_leader_epoch = -9;
    for retention in [-1, 60_000] {
        peer.ask(&commit.clone().with_retention_time_ms(retention));
        peer.ask(&group.fetch(peer, Some((&topic, &[3, 2, 1, 0]))));
    }
    if peer.version_of::<OffsetFetchRequest>() >= 2 {
        peer.ask(&group.fetch(peer, None));
    }
}

fn bad_partitions_fail_alone(peer: &mut Peer) {
    peer.unordered("topics");
    peer.unordered("partitions");
    let (group, topic) = (new_group(peer, "group"), peer.topic("events", 2, &[]));
    let unknown = group.commit(&Topic::unknown(), &[(0, 1)]);
    peer.ask(&unknown);
    peer.ask(&unknown.clone().with_topics(Vec::new()));
    peer.ask(&group.describe());

    let mut commit = group.commit(&topic, &[(0, 1), (1, 2), (2, 3), (-1, 4)]);
    for (partition, size) in commit.topics[0].partitions.iter_mut().zip([4096, 4097]) {
        partition.committed_metadata = Some(text(&"m".repeat(size)));
    }
    commit.topics.extend(unknown.topics);
    peer.ask(&commit);
    peer.ask(&group.fetch(peer, None));
}

fn only_current_members_commit_to_a_live_group(peer: &mut Peer) {
    let (group, topic) = (new_group(peer, "group"), peer.topic("events", 1, &[]));
    let mut offset = 0;
    let mut try_everyone = |peer: &mut Peer, member_id: &str| {
        for (id, generation) in [
            (member_id, 1),
            (member_id, 2),
            (member_id, -1),
            ("stranger", 1),
            ("", -1),
        ] {
            offset += 1;
            let commit = group
                .commit(&topic, &[(0, offset)])
                .with_member_id(text(id));
            peer.ask(&commit.with_generation_id_or_member_epoch(generation));
        }
        peer.ask(&group.fetch(peer, None));
    };
    try_everyone(peer, "early");
    let member = peer.join(&group.join(&[&topic]));
    try_everyone(peer, &member.member_id);
    peer.call(&group.sync(&member));
    try_everyone(peer, &member.member_id);
    peer.leave(&group, &member);
    try_everyone(peer, &member.member_id);
}

fn what_was_never_committed_has_no_offset(peer: &mut Peer) {
    let (group, topic) = (new_group(peer, "group"), peer.topic("events", 2, &[]));
    for _ in 0..2 {
        peer.ask(&group.fetch(peer, Some((&topic, &[1, 9, -1, 1]))));
        peer.ask(&group.fetch(peer, Some((&topic, &[]))));
        peer.ask(&group.fetch(peer, Some((&Topic::unknown(), &[0]))));
        peer.call(&group.commit(&topic, &[(0, 1)]));
    }
}

fn groups_are_fetched_in_a_batch(peer: &mut Peer) {
    let topic = peer.topic("events", 1, &[]);
    let mut request = OffsetFetchRequest::default().with_require_stable(true);
    peer.ask(&request);
    for (stem, offset) in [("one", 1), ("two", 2), ("three", 3)] {
        let group = new_group(peer, stem);
        peer.call(&group.commit(&topic, &[(0, offset)]));
        request.groups.extend(group.fetch(peer, None).groups);
    }
    request
        .groups
        .extend(new_group(peer, "missing").fetch(peer, None).groups);
    peer.ask(&request);
}

fn only_offsets_of_unsubscribed_topics_are_deleted(peer: &mut Peer) {
    peer.unordered("topics");
    peer.unordered("partitions");
    let [wanted, dropped] = ["wanted", "dropped"].map(|stem| peer.topic(stem, 3, &[]));
    peer.ask(&peer.find_group("").delete_offsets(&wanted, &[0]));
    for protocol_type in ["consumer", "connect"] {
        let mut group = new_group(peer, protocol_type);
        group.protocol_type = protocol_type;
        peer.ask(&group.delete_offsets(&wanted, &[0]));
        for topic in [&wanted, &dropped] {
            peer.call(&group.commit(topic, &[(0, 1), (1, 2)]));
        }
        let member = peer.settle(&group, &group.join(&[&wanted]));
        for _ in 0..2 {
            for topic in [&wanted, &dropped, &Topic::unknown()] {
                peer.ask(&group.delete_offsets(topic, &[0, 2, 3]));
            }
            peer.ask(&group.fetch(peer, None));
            peer.leave(&group, &member);
        }
    }
}

fn only_empty_groups_are_deleted(peer: &mut Peer) {
    peer.unordered("results");
    let (group, topic) = (new_group(peer, "group"), peer.topic("events", 1, &[]));
    peer.call(&group.commit(&topic, &[(0, 1)]));
    peer.ask(&group.describe());
    let member = peer.settle(&group, &group.join(&[]));
    let names = vec![
        group.id.clone(),
        new_group(peer, "missing").id,
        group.id.clone(),
    ];
    let delete = group.delete().with_groups_names(names);
    for _ in 0..3 {
        peer.ask(&delete);
        peer.ask(&group.describe());
        peer.ask(&group.fetch(peer, None));
        peer.leave(&group, &member);
    }
}

fn authorized_operations_are_told_on_request(peer: &mut Peer) {
    let group = new_group(peer, "group");
    for _ in 0..2 {
        peer.ask(&group.describe().with_include_authorized_operations(true));
        peer.call(&group.join(&[]));
        // Kafka answers the join before the new group's record is committed.
        wait_until("the group exists", || {
            peer.call(&group.describe()).groups[0].group_state.as_str() != "Dead"
        });
    }
}

fn a_group_named_twice_is_described_once(peer: &mut Peer) {
    let group = new_group(peer, "group");
    let answer = peer.call(&group.describe().with_groups(vec![group.id.clone(); 2]));
    let difference = Difference {
        documented_as: "names a group twice",
        kafka: 2,
        corelog: 1,
    };
    peer.differs(answer.groups.len(), difference);
}

fn groups_are_listed_by_state_and_type(peer: &mut Peer) {
    peer.unordered("groups");
    let topic = peer.topic("events", 1, &[]);
    let [simple, classic, modern] = ["simple", "classic", "modern"].map(|it| new_group(peer, it));
    peer.call(&simple.commit(&topic, &[(0, 1)]));
    peer.settle(&classic, &classic.join(&[]));
    let member = peer.call(&modern.enter("member", &topic));
    peer.call(&modern.confirm(&member).with_member_epoch(-1));

    let filters: [(i16, &[&str], &[&str]); 7] = [
        (0, &[], &[]),
        (4, &["Stable"], &[]),
        (4, &[" eMPTY ", "Dead"], &[]),
        (4, &["unheard of"], &[]),
        (5, &[], &["CLASSIC"]),
        (5, &["Empty"], &["consumer", "share"]),
        (5, &[], &["unheard of"]),
    ];
    let (version, prefix) = (peer.version, peer.name(""));
    for (_, states, types) in filters.into_iter().filter(|(since, ..)| version >= *since) {
        let request = ListGroupsRequest::default()
            .with_states_filter(states.iter().map(|it| text(it)).collect())
            .with_types_filter(types.iter().map(|it| text(it)).collect());
        let mut answer = peer.call(&request);
        answer
            .groups
            .retain(|group| group.group_id.starts_with(&prefix));
        peer.note(&answer);
    }
}

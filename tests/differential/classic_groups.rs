//! FindCoordinator, and the requests of a classic group's members.

use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::*;

use crate::Peer;
use crate::fixture::groups::Group;
use crate::fixture::transactions::Brokers;
use crate::fixture::{text, wait_until};

cases! {
    FindCoordinator {
        every_group_has_a_coordinator: ..,
        every_transactional_id_has_a_coordinator: 1..,
    }
    JoinGroup {
        two_members_rebalance: ..,
        bad_joins_disturb_nobody: ..,
        a_static_member_replaces_its_old_self: 5..,
    }
    SyncGroup {
        two_members_rebalance: ..,
        strangers_and_stale_members_are_refused: ..,
        a_sync_must_name_the_protocol: 5..,
        a_static_member_replaces_its_old_self: 3..,
    }
    Heartbeat {
        two_members_rebalance: ..,
        strangers_and_stale_members_are_refused: ..,
        a_static_member_replaces_its_old_self: 3..,
    }
    LeaveGroup {
        two_members_rebalance: ..,
        strangers_and_stale_members_are_refused: ..,
        members_leave_in_a_batch_by_either_id: 3..,
    }
    DescribeGroups {
        two_members_rebalance: ..,
        a_static_member_replaces_its_old_self: ..,
    }
}

pub fn new_group(peer: &mut Peer, stem: &str) -> Group {
    peer.find_group(&peer.name(stem))
}

fn find(peer: &Peer, key_type: i8, keys: &[&str]) -> FindCoordinatorRequest {
    let request = FindCoordinatorRequest::default().with_key_type(key_type);
    match peer.version {
        ..4 => request.with_key(text(keys[0])),
        _ => request.with_coordinator_keys(keys.iter().map(|key| text(key)).collect()),
    }
}

fn every_group_has_a_coordinator(peer: &mut Peer) {
    new_group(peer, "first");
    for keys in [["one", "two", "one"], ["", "ü", " "]] {
        peer.ask(&find(peer, 0, &keys));
    }
}

fn every_transactional_id_has_a_coordinator(peer: &mut Peer) {
    peer.address().coordinator_of("first");
    peer.ask(&find(peer, 1, &["one", "two", "one"]));
}

fn two_members_rebalance(peer: &mut Peer) {
    peer.unordered("members");
    let mut group = new_group(peer, "group");
    group.protocol_type = "connect";
    let join = group.join(&[]);
    let mut first = peer.ask(&join);
    if first.error_code != 0 {
        // Kafka answers the join before the new group's record is committed.
        wait_until("the group exists", || {
            peer.call(&group.describe()).groups[0].group_state.as_str() != "Dead"
        });
        peer.ask(&group.describe());
        first = peer.ask(&join.clone().with_member_id(first.member_id));
    }
    peer.ask(&group.describe());
    peer.ask(&group.heartbeat(&first));
    peer.ask(&group.sync(&first));
    peer.ask(&group.sync(&first));

    let mut other = peer.another();
    let second = std::thread::scope(|scope| {
        let joining = scope.spawn(|| other.join(&join));
        wait_until("the rebalance starts", || {
            peer.call(&group.heartbeat(&first)).error_code != 0
        });
        peer.ask(&group.heartbeat(&first));
        peer.ask(&group.sync(&first));
        peer.ask(&group.describe());
        first = peer.ask(&join.clone().with_member_id(first.member_id.clone()));
        joining.join().unwrap()
    });
    peer.note(&second);
    let syncing = other.send(&group.sync(&second));
    let mut forgetful = group.sync(&first);
    forgetful
        .assignments
        .retain(|it| it.member_id == second.member_id);
    peer.ask(&forgetful);
    peer.note(&other.receive(syncing));
    peer.ask(&group.describe());

    // A follower that asks again for the same starts no rebalance.
    peer.ask(&join.clone().with_member_id(second.member_id.clone()));
    for member in [first, second] {
        peer.ask(&group.heartbeat(&member));
        peer.ask(&group.leave(peer, &member.member_id));
    }
    peer.ask(&group.describe());
    let again = peer.join(&join);
    peer.note(&again);
}

fn bad_joins_disturb_nobody(peer: &mut Peer) {
    let group = new_group(peer, "group");
    let join = || group.join(&[]);
    let mut other_protocol = join();
    other_protocol.protocols[0].name = text("other");
    let always_bad = [
        join().with_member_id(text("stranger")),
        join().with_group_id(text("")),
        join().with_session_timeout_ms(5_999),
        join()
            .with_session_timeout_ms(1_800_001)
            .with_member_id(text("stranger")),
        join().with_protocol_type(text("")),
        join().with_protocols(Vec::new()),
    ];
    for request in &always_bad {
        peer.ask(request);
    }
    let member = peer.settle(&group, &join());
    let other_type = join().with_protocol_type(text("sr"));
    let turncoat = other_protocol
        .clone()
        .with_member_id(member.member_id.clone());
    for request in always_bad
        .iter()
        .chain([&other_type, &other_protocol, &turncoat])
    {
        peer.ask(request);
    }
    peer.ask(&group.heartbeat(&member));
}

fn strangers_and_stale_members_are_refused(peer: &mut Peer) {
    let group = new_group(peer, "group");
    let member = peer.settle(&group, &group.join(&[]));
    for stale in [0, 2, -1].map(|it| member.clone().with_generation_id(it)) {
        peer.ask(&group.heartbeat(&stale));
        peer.ask(&group.sync(&stale));
    }
    let strangers = [
        (
            group.clone(),
            member.clone().with_member_id(text("stranger")),
        ),
        (group.clone(), member.clone().with_member_id(text(""))),
        (new_group(peer, "missing"), member.clone()),
        (peer.find_group(""), member.clone()),
    ];
    for (group, member) in strangers {
        peer.ask(&group.heartbeat(&member));
        peer.ask(&group.sync(&member));
        peer.ask(&group.leave(peer, &member.member_id));
    }
    peer.ask(&group.heartbeat(&member));
}

fn a_sync_must_name_the_protocol(peer: &mut Peer) {
    let group = new_group(peer, "group");
    let member = peer.join(&group.join(&[]));
    for name in [None, Some(text("other"))] {
        peer.ask(&group.sync(&member).with_protocol_type(name.clone()));
        peer.ask(&group.sync(&member).with_protocol_name(name));
    }
}

fn a_static_member_replaces_its_old_self(peer: &mut Peer) {
    let group = new_group(peer, "group");
    let instance = |name| Some(text(name));
    let join = group.join(&[]).with_group_instance_id(instance("instance"));
    let old = peer.settle(&group, &join);
    let new = peer.ask(&join);
    peer.note(&old);
    for (member, name) in [(&old, "instance"), (&new, "other"), (&new, "instance")] {
        peer.ask(
            &group
                .heartbeat(member)
                .with_group_instance_id(instance(name)),
        );
        peer.ask(&group.sync(member).with_group_instance_id(instance(name)));
        peer.ask(&group.describe());
        let rejoin = join.clone().with_member_id(member.member_id.clone());
        peer.ask(&rejoin.with_group_instance_id(instance(name)));
    }
    // Before the leader has synced, a replacement takes a new generation.
    peer.ask(&join);
}

fn members_leave_in_a_batch_by_either_id(peer: &mut Peer) {
    let group = new_group(peer, "group");
    peer.settle(
        &group,
        &group
            .join(&[])
            .with_group_instance_id(Some(text("instance"))),
    );
    let promised = peer.call(&group.join(&[])).member_id;
    let leaving = [
        ("impostor", Some("instance")),
        ("", Some("other")),
        (&promised, None),
        ("", Some("instance")),
        ("", Some("instance")),
    ];
    let members = leaving.map(|(member, instance)| {
        MemberIdentity::default()
            .with_member_id(text(member))
            .with_group_instance_id(instance.map(text))
    });
    let request = LeaveGroupRequest::default().with_group_id(group.id.clone());
    peer.ask(&request);
    peer.ask(&request.with_members(members.to_vec()));
    peer.ask(&group.describe());
}

//! The classic protocol.

use bytes::Bytes;
use kafka_protocol::messages::HeartbeatRequest;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;

use super::*;

/// The last version at which a member can join in one request.
pub const ONE_STEP: i16 = 3;

/// Subscribes to the topic under each of `protocols`.
pub fn join(member_id: &str, protocols: &[&str]) -> JoinGroupRequest {
    let subscription = Bytes::from_static(b"\0\0\0\0\0\x01\0\x05topic");
    let protocols = protocols.iter().map(|name| {
        JoinGroupRequestProtocol::default()
            .with_name(wire(name))
            .with_metadata(subscription.clone())
    });
    JoinGroupRequest::default()
        .with_group_id(wire(GROUP).into())
        .with_member_id(wire(member_id))
        .with_session_timeout_ms(SESSION_MS)
        .with_rebalance_timeout_ms(REBALANCE_MS)
        .with_protocol_type("consumer".into())
        .with_protocols(protocols.collect())
}

/// A leader gives each member the bytes that `assign` makes of its position.
pub fn sync(joined: &JoinGroupResponse, assign: impl Fn(usize) -> Vec<u8>) -> SyncGroupRequest {
    let assignments = joined.members.iter().enumerate().map(|(position, member)| {
        SyncGroupRequestAssignment::default()
            .with_member_id(member.member_id.clone())
            .with_assignment(assign(position).into())
    });
    SyncGroupRequest::default()
        .with_group_id(wire(GROUP).into())
        .with_member_id(joined.member_id.clone())
        .with_generation_id(joined.generation_id)
        .with_assignments(assignments.collect())
}

fn newcomer() -> JoinGroupRequest {
    join("", &["range"])
}

fn static_member() -> JoinGroupRequest {
    newcomer().with_group_instance_id(Some("instance".into()))
}

fn share(position: usize) -> Vec<u8> {
    vec![position as u8]
}

impl Fixture {
    pub fn heartbeat(&mut self, joined: &JoinGroupResponse) -> Result<(), ErrorCode> {
        let request = HeartbeatRequest::default()
            .with_group_id(wire(GROUP).into())
            .with_member_id(joined.member_id.clone())
            .with_generation_id(joined.generation_id);
        self.turn(|groups, turn| groups.heartbeat(&request, turn))
    }

    pub fn leave(&mut self, member_id: &str) -> Result<(), ErrorCode> {
        let member = MemberIdentity::default().with_member_id(wire(member_id));
        self.turn(|groups, turn| groups.leave(GROUP, &[member], turn))?[0]
    }

    pub fn stable_member(&mut self) -> JoinGroupResponse {
        self.settle(&newcomer())
    }

    fn settle(&mut self, request: &JoinGroupRequest) -> JoinGroupResponse {
        let joined = answered(self.join(request, ONE_STEP));
        assert_eq!(answered(self.sync(&sync(&joined, share))).error_code, 0);
        joined
    }

    /// A leader and a follower that have joined, but not synced.
    fn joined_pair(&mut self) -> [JoinGroupResponse; 2] {
        let first = self.stable_member();
        let second = self.join(&newcomer(), ONE_STEP);
        let first = self.join(&join(&first.member_id, &["range"]), ONE_STEP);
        [answered(first), answered(second)]
    }

    /// Lets time pass while `member` keeps its session.
    fn pass_with_heartbeats(&mut self, millis: i32, member: &JoinGroupResponse) {
        for _ in 0..10 {
            self.heartbeat(member).ok();
            self.pass(millis / 10);
        }
    }
}

#[test]
fn a_new_member_of_a_newer_version_must_first_fetch_an_id() {
    let mut group = Fixture::new(&[]);
    let refused = answered(group.join(&newcomer(), 4));
    assert_eq!(
        outcome(refused.error_code),
        Err(ErrorCode::MemberIdRequired)
    );
    assert_eq!(group.state().unwrap(), "Empty");
    let joined = answered(group.join(&join(&refused.member_id, &["range"]), 4));
    assert_eq!(
        (joined.generation_id, &joined.leader),
        (1, &refused.member_id)
    );
}

#[test]
fn a_follower_waits_for_the_leaders_assignment_even_beyond_its_session() {
    let mut group = Fixture::new(&[]);
    let [leader, follower] = group.joined_pair();
    let mut synced = group.sync(&sync(&follower, share));
    group.pass_with_heartbeats(SESSION_MS + 1000, &leader);
    assert!(is_waiting(&mut synced));
    answered(group.sync(&sync(&leader, |_| b"opaque".to_vec())));
    assert_eq!(answered(synced).assignment, "opaque");
}

#[test]
fn a_member_that_never_syncs_is_removed_although_it_heartbeats() {
    let mut group = Fixture::new(&[]);
    let [leader, follower] = group.joined_pair();
    let synced = group.sync(&sync(&follower, share));
    group.pass_with_heartbeats(REBALANCE_MS, &leader);
    assert_eq!(group.heartbeat(&leader), Err(ErrorCode::UnknownMemberId));
    assert_eq!(
        outcome(answered(synced).error_code),
        Err(ErrorCode::RebalanceInProgress)
    );
}

#[test]
fn a_member_that_does_not_rejoin_is_left_out_at_the_rebalance_timeout() {
    let mut group = Fixture::new(&[]);
    let slow = group.stable_member();
    let joining = group.join(&newcomer(), ONE_STEP);
    assert_eq!(group.heartbeat(&slow), Err(ErrorCode::RebalanceInProgress));
    group.pass_with_heartbeats(REBALANCE_MS, &slow);
    assert_eq!(answered(joining).members.len(), 1);
    assert_eq!(group.heartbeat(&slow), Err(ErrorCode::UnknownMemberId));
}

#[test]
fn the_group_empties_when_its_last_member_expires_while_an_id_is_promised() {
    let mut group = Fixture::new(&[]);
    group.stable_member();
    group.pass(SESSION_MS - 1);
    answered(group.join(&newcomer(), 4));
    group.pass(1);
    assert_eq!(group.state().unwrap(), "Empty");
}

#[test]
fn the_first_rebalance_waits_for_as_long_as_members_keep_arriving() {
    let mut group = Fixture::new(&["group.initial.rebalance.delay.ms=3000"]);
    let mut first = group.join(&newcomer(), ONE_STEP);
    group.pass(2000);
    let _second = group.join(&newcomer(), ONE_STEP);
    group.pass(3999);
    assert!(is_waiting(&mut first));
    group.pass(1);
    assert_eq!(answered(first).members.len(), 2);
}

#[test]
fn members_vote_among_the_protocols_that_all_support() {
    let mut group = Fixture::new(&["group.initial.rebalance.delay.ms=1"]);
    let lists: [&[_]; 3] = [&["a", "b", "c"], &["x", "c", "b"], &["c", "b", "a"]];
    let [leader, ..] = lists.map(|protocols| group.join(&join("", protocols), ONE_STEP));
    let stranger = answered(group.join(&join("", &["a", "x"]), ONE_STEP));
    assert_eq!(
        outcome(stranger.error_code),
        Err(ErrorCode::InconsistentGroupProtocol)
    );
    group.pass(2);
    assert_eq!(answered(leader).protocol_name.as_deref(), Some("c"));
}

#[test]
fn a_full_group_refuses_a_newcomer_without_a_rebalance() {
    let mut group = Fixture::new(&["group.max.size=1"]);
    let member = group.stable_member();
    let refused = answered(group.join(&newcomer(), ONE_STEP));
    assert_eq!(
        outcome(refused.error_code),
        Err(ErrorCode::GroupMaxSizeReached)
    );
    assert_eq!(group.heartbeat(&member), Ok(()));
}

#[test]
fn metadata_or_assignments_too_large_to_store_are_refused_and_disturb_nobody() {
    let mut group = Fixture::new(&[]);
    let mut large = newcomer();
    large.protocols[0].metadata = vec![0; 9 << 20].into();
    let member = answered(group.join(&large, ONE_STEP));
    let refused = answered(group.join(&large, ONE_STEP));
    assert_eq!(
        outcome(refused.error_code),
        Err(ErrorCode::GroupMaxSizeReached)
    );
    let refused = answered(group.sync(&sync(&member, |_| vec![0; 17 << 20])));
    assert_eq!(outcome(refused.error_code), Err(ErrorCode::InvalidRequest));
    assert_eq!(answered(group.sync(&sync(&member, share))).error_code, 0);
}

#[test]
fn promised_ids_count_towards_the_size_until_they_are_used_or_expire() {
    let mut group = Fixture::new(&[]);
    let mut large = newcomer();
    large.protocols[0].metadata = vec![0; (16 << 20) - 2000].into();
    let refusal =
        |group: &mut Fixture, request| outcome(answered(group.join(request, 4)).error_code);
    let small = newcomer();
    for _ in 0..20 {
        assert_eq!(
            refusal(&mut group, &small),
            Err(ErrorCode::MemberIdRequired)
        );
    }
    assert_eq!(
        refusal(&mut group, &large),
        Err(ErrorCode::GroupMaxSizeReached)
    );
    group.pass(SESSION_MS);
    for _ in 0..20 {
        let id = answered(group.join(&small, 4)).member_id;
        answered(group.join(&join(&id, &["range"]), 4));
        group.leave(&id).unwrap();
    }
    assert_eq!(
        refusal(&mut group, &large),
        Err(ErrorCode::MemberIdRequired)
    );
}

#[test]
fn protocols_are_limited_in_number_and_count_towards_the_size_however_short() {
    let mut group = Fixture::new(&[]);
    let names = Vec::from_iter((0..=100).map(|number: i32| number.to_string()));
    let names = Vec::from_iter(names.iter().map(String::as_str));
    let mut large = join("", &names[1..]);
    large.protocols[0].metadata = vec![0; (16 << 20) - 5000].into();
    for (request, expected) in [
        (join("", &names), Err(ErrorCode::InvalidRequest)),
        (large, Err(ErrorCode::GroupMaxSizeReached)),
        (join("", &names[1..]), Ok(())),
    ] {
        let joined = answered(group.join(&request, ONE_STEP));
        assert_eq!(outcome(joined.error_code), expected);
    }
}

#[test]
fn a_refused_join_neither_makes_nor_converts_a_group() {
    let mut large = newcomer();
    large.protocols[0].metadata = vec![0; 16 << 20].into();
    let untyped = newcomer().with_protocol_type("".into());
    for request in [join("", &[]), untyped, large] {
        let mut group = Fixture::new(&[]);
        assert_ne!(answered(group.join(&request, ONE_STEP)).error_code, 0);
        assert_eq!(group.state(), None);

        let enter = ConsumerGroupHeartbeatRequest::default()
            .with_group_id(wire(GROUP).into())
            .with_member_id("member".into())
            .with_rebalance_timeout_ms(REBALANCE_MS)
            .with_subscribed_topic_names(Some(vec![wire(TOPIC).into()]))
            .with_topic_partitions(Some(Vec::new()));
        group.consumer_heartbeat(&enter).unwrap();
        group
            .consumer_heartbeat(&enter.with_member_epoch(-1))
            .unwrap();
        assert_ne!(answered(group.join(&request, ONE_STEP)).error_code, 0);
        assert_eq!(group.machine.list().next().unwrap().group_type, *"consumer");
    }
}

#[test]
fn a_static_member_returns_to_its_assignment_and_fences_its_old_self_for_good() {
    let mut group = Fixture::new(&[]);
    let old = group.settle(&static_member());
    let new = answered(group.join(&static_member(), 9));
    assert_eq!((new.generation_id, new.skip_assignment), (1, true));
    group.restart();
    assert_eq!(
        answered(group.sync(&sync(&new, |_| vec![9]))).assignment,
        share(0)
    );
    let zombie = sync(&old, share).with_group_instance_id(Some("instance".into()));
    let refused = answered(group.sync(&zombie));
    assert_eq!(
        outcome(refused.error_code),
        Err(ErrorCode::FencedInstanceId)
    );
}

#[test]
fn a_static_member_that_returns_with_a_shorter_session_gets_it() {
    let mut group = Fixture::new(&[]);
    group.settle(&static_member());
    answered(group.join(&static_member().with_session_timeout_ms(6000), 9));
    group.pass(6000);
    assert_eq!(group.state().unwrap(), "Empty");
}

#[test]
fn a_stable_group_survives_a_restart_and_its_sessions_run_on() {
    let mut group = Fixture::new(&[]);
    let [leader, follower] = group.joined_pair();
    answered(group.sync(&sync(&leader, share)));
    let before = group.machine.describe_classic(GROUP);
    group.restart();
    assert_eq!(group.machine.describe_classic(GROUP), before);
    assert_eq!(group.heartbeat(&follower), Ok(()));
    group.pass_with_heartbeats(SESSION_MS, &follower);
    assert_eq!(group.heartbeat(&leader), Err(ErrorCode::UnknownMemberId));
    assert_eq!(
        group.heartbeat(&follower),
        Err(ErrorCode::RebalanceInProgress)
    );
}

#[test]
fn names_too_long_to_store_are_refused_and_a_long_client_id_is_cut() {
    let mut group = Fixture::new(&[]);
    let long = "é".repeat(20_000);
    let refused = answered(group.join(&join("", &[&long]), ONE_STEP));
    assert_eq!(outcome(refused.error_code), Err(ErrorCode::InvalidRequest));
    let longest = newcomer().with_group_instance_id(Some(wire(&long[..32_766])));
    let member = group.settle(&longest);
    group.restart();
    assert_eq!(group.heartbeat(&member), Ok(()));
}

//! How long offsets live, and who may commit them.

use super::*;

const OUTSIDER: (&str, i32) = ("", -1);
const MINUTE_MS: i32 = 60_000;
const TEN_MINUTES: [&str; 2] = [
    "offsets.retention.minutes=10",
    "offsets.retention.check.interval.ms=60000",
];

#[test]
fn only_a_member_of_the_current_generation_commits_to_a_live_group() {
    let mut group = Fixture::new(&[]);
    let member = group.stable_member();
    assert_eq!(group.commit(&commit((&member.member_id, 1), 0, 1)), Ok(()));
    let stale = commit((&member.member_id, 0), 0, 2);
    assert_eq!(group.commit(&stale), Err(ErrorCode::IllegalGeneration));
    assert_eq!(
        group.commit(&commit(OUTSIDER, 0, 3)),
        Err(ErrorCode::UnknownMemberId)
    );
    assert_eq!(group.offsets(), [(0, 1)].into());
}

#[test]
fn a_topic_made_again_inherits_no_offsets() {
    for is_running in [true, false] {
        let mut group = Fixture::new(&[]);
        group.commit(&commit(OUTSIDER, 0, 5)).unwrap();
        let deletion = Record::TopicDeleted(group.topic_id(TOPIC));
        if is_running {
            group.change_metadata(deletion);
            assert!(group.offsets().is_empty());
        } else {
            group.image.apply(&deletion);
        }
        group.create_topic(TOPIC, 1);
        group.restart();
        assert!(group.offsets().is_empty());
    }
}

#[test]
fn an_outsiders_offsets_expire_one_by_one_and_then_the_group_and_its_timer_go() {
    let mut group = Fixture::new(&TEN_MINUTES);
    group.commit(&commit(OUTSIDER, 0, 5)).unwrap();
    group.pass(5 * MINUTE_MS);
    group.commit(&commit(OUTSIDER, 1, 6)).unwrap();
    group.restart();
    group.pass(5 * MINUTE_MS);
    assert_eq!(group.offsets(), [(1, 6)].into());
    group.pass(5 * MINUTE_MS);
    assert_eq!((group.state(), group.machine.deadline()), (None, None));
}

#[test]
fn offsets_in_use_expire_only_a_whole_retention_after_the_last_member_left() {
    let mut group = Fixture::new(&TEN_MINUTES);
    let member = group.stable_member();
    group.commit(&commit((&member.member_id, 1), 0, 5)).unwrap();
    for _ in 0..40 {
        group.pass(MINUTE_MS / 2);
        group.heartbeat(&member).unwrap();
    }
    group.leave(&member.member_id).unwrap();
    group.restart();
    group.pass(9 * MINUTE_MS);
    assert_eq!(group.offsets(), [(0, 5)].into());
    group.pass(MINUTE_MS);
    group.restart();
    assert_eq!(group.state(), None);
}

#[test]
fn an_old_client_may_choose_its_own_retention() {
    let mut group = Fixture::new(&TEN_MINUTES);
    let request = commit(OUTSIDER, 0, 5).with_retention_time_ms((20 * MINUTE_MS).into());
    group.commit(&request).unwrap();
    group.restart();
    group.pass(19 * MINUTE_MS);
    assert_eq!(group.offsets(), [(0, 5)].into());
    group.pass(MINUTE_MS);
    assert!(group.offsets().is_empty());
}

#[test]
fn a_deleted_group_stays_deleted() {
    let mut group = Fixture::new(&[]);
    let member = group.stable_member();
    group.commit(&commit((&member.member_id, 1), 0, 5)).unwrap();
    let delete = |groups: &mut Groups, turn: &mut Turn| groups.delete(GROUP, turn);
    assert_eq!(group.turn(delete), Err(ErrorCode::NonEmptyGroup));
    group.leave(&member.member_id).unwrap();
    assert_eq!(group.turn(delete), Ok(()));
    group.restart();
    assert_eq!(group.state(), None);
}

#[test]
fn a_commit_that_would_make_a_huge_batch_stores_nothing() {
    let mut group = Fixture::new(&[]);
    let mut request = commit(OUTSIDER, 0, 5).with_group_id(wire(&"g".repeat(30_000)).into());
    request.topics = vec![request.topics[0].clone(); 300];
    assert_eq!(
        group.commit(&request),
        Err(ErrorCode::InvalidCommitOffsetSize)
    );
    assert_eq!((group.state(), group.stored.len()), (None, 0));
}

#[test]
fn a_record_that_is_cut_short_is_an_error() {
    let mut group = Fixture::new(&[]);
    let member = group.stable_member();
    group.commit(&commit((&member.member_id, 1), 0, 5)).unwrap();
    group.check_truncated_values();
}

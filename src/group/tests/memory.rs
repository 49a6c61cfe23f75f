//! Without room, whatever would add to a group is refused, and those who are in it carry on.

use super::classic::join;
use super::consumer::Consumer;
use super::*;

const NO_ROOM: Result<(), ErrorCode> = Err(ErrorCode::CoordinatorNotAvailable);

#[test]
fn a_classic_member_still_rejoins_and_commits_its_partitions() {
    let mut group = Fixture::new(&[]);
    let member = group.stable_member();
    let identity = (member.member_id.as_str(), member.generation_id);
    group.commit(&commit(identity, 0, 1)).unwrap();
    let size = group.machine.size();
    group.room = 0;

    assert_eq!(group.commit(&commit(identity, 0, 2)), Ok(()));
    assert_eq!(group.commit(&commit(identity, 1, 2)), NO_ROOM);
    let mut annotated = commit(identity, 0, 3);
    annotated.topics[0].partitions[0].committed_metadata = Some("note".into());
    assert_eq!(group.commit(&annotated), NO_ROOM);
    let newcomer = answered(group.join(&join("", &["range"]), 9));
    assert_eq!(outcome(newcomer.error_code), NO_ROOM);
    assert_eq!(
        (group.offsets(), group.machine.size()),
        ([(0, 2)].into(), size)
    );

    let rejoined = answered(group.join(&join(&member.member_id, &["range"]), 9));
    assert_eq!(outcome(rejoined.error_code), Ok(()));
}

#[test]
fn a_consumer_still_sends_heartbeats_and_leaves() {
    let mut group = Fixture::new(&[]);
    let mut member = Consumer::new("first");
    member.obey(group.consumer_heartbeat(&member.request).unwrap());
    let size = group.machine.size();
    group.room = 0;

    assert_eq!(Consumer::new("second").send_epoch(&mut group, 0), NO_ROOM);
    assert_eq!(member.send_epoch(&mut group, member.identity().1), Ok(()));
    assert_eq!(group.machine.size(), size);
    assert_eq!(member.send_epoch(&mut group, -1), Ok(()));
    assert!(group.machine.size() < size);
}

#[test]
fn no_group_is_made() {
    let mut group = Fixture::new(&[]);
    group.room = 0;
    assert_eq!(group.commit(&commit(("", -1), 0, 1)), NO_ROOM);
    assert_eq!(Consumer::new("first").send_epoch(&mut group, 0), NO_ROOM);
    let joined = answered(group.join(&join("", &["range"]), 9));
    assert_eq!(outcome(joined.error_code), NO_ROOM);
    assert_eq!(group.state(), None);
}

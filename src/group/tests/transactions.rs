//! Offsets that are committed in transactions.

use super::*;
use crate::model::{ProducerId, ProducerIdentity};

const OUTSIDER: (&str, i32) = ("", -1);
const PRODUCER: ProducerId = ProducerId(7);

impl Fixture {
    fn commit_as(
        &mut self,
        id: ProducerId,
        request: &OffsetCommitRequest,
    ) -> Result<(), ErrorCode> {
        let producer = Some(ProducerIdentity::first(id));
        self.turn(|groups, turn| groups.commit(request, 9, producer, turn))[0]
    }

    fn unstable(&self) -> Vec<i32> {
        let topic = OffsetFetchRequestTopics::default()
            .with_name(wire(TOPIC).into())
            .with_partition_indexes(Vec::from_iter(0..PARTITIONS as i32));
        let request = fetch_all().with_topics(Some(vec![topic]));
        let mut topics = self.machine.fetch(&request, 9, true, &self.image).unwrap();
        let partitions = topics.remove(0).partitions.into_iter();
        let refused =
            partitions.filter(|it| it.error_code == ErrorCode::UnstableOffsetCommit.code());
        refused.map(|it| it.partition_index).collect()
    }
}

#[test]
fn an_offset_is_unstable_until_its_marker_and_counts_only_if_that_commits() {
    for (commits, expected) in [(true, 6), (false, 5)] {
        let mut group = Fixture::new(&[]);
        group.commit(&commit(OUTSIDER, 0, 5)).unwrap();
        group.commit_as(PRODUCER, &commit(OUTSIDER, 0, 6)).unwrap();
        group.restart();
        assert_eq!(
            (group.offsets(), group.unstable()),
            ([(0, 5)].into(), vec![0])
        );
        group.write_marker(PRODUCER, commits);
        assert_eq!(
            (group.offsets(), group.unstable()),
            ([(0, expected)].into(), vec![])
        );
    }
}

#[test]
fn a_producer_that_names_a_member_must_name_a_current_one() {
    let mut group = Fixture::new(&[]);
    let member = group.stable_member();
    for (sender, expected) in [
        ((member.member_id.as_str(), 1), Ok(())),
        ((&member.member_id, 0), Err(ErrorCode::IllegalGeneration)),
        (("stranger", 1), Err(ErrorCode::UnknownMemberId)),
        (OUTSIDER, Ok(())),
    ] {
        assert_eq!(group.commit_as(PRODUCER, &commit(sender, 0, 1)), expected);
    }
}

#[test]
fn a_pending_offset_goes_with_its_group_or_topic() {
    let delete_group = |group: &mut Fixture| group.turn(|it, turn| it.delete(GROUP, turn)).unwrap();
    let delete_topic = |group: &mut Fixture| {
        group.change_metadata(Record::TopicDeleted(group.topic_id(TOPIC)));
        group.create_topic(TOPIC, PARTITIONS);
    };
    for delete in [delete_group, delete_topic] {
        let mut group = Fixture::new(&[]);
        group.commit_as(PRODUCER, &commit(OUTSIDER, 0, 6)).unwrap();
        delete(&mut group);
        group.write_marker(PRODUCER, true);
        assert!(group.offsets().is_empty());
        group.restart();
        assert!(group.offsets().is_empty());
    }
}

#[test]
fn an_old_offset_does_not_expire_under_a_transaction_that_replaces_it() {
    let mut group = Fixture::new(&["offsets.retention.minutes=1"]);
    group.commit(&commit(OUTSIDER, 0, 5)).unwrap();
    group.commit_as(PRODUCER, &commit(OUTSIDER, 0, 6)).unwrap();
    group.pass(700_000);
    group.write_marker(PRODUCER, true);
    assert_eq!(group.offsets(), [(0, 6)].into());
}

#[test]
fn without_room_a_partition_has_only_one_pending_offset() {
    let mut group = Fixture::new(&[]);
    group.commit(&commit(OUTSIDER, 0, 5)).unwrap();
    group.room = 0;
    let (rival, request) = (ProducerId(8), commit(OUTSIDER, 0, 6));
    for _ in 0..2 {
        assert_eq!(group.commit_as(PRODUCER, &request), Ok(()));
    }
    let refused = group.commit_as(rival, &request);
    assert_eq!(refused, Err(ErrorCode::CoordinatorNotAvailable));
    group.write_marker(PRODUCER, true);
    assert_eq!(group.commit_as(rival, &request), Ok(()));
}

/// Each commit has a greater offset than all before it, so the greatest that counts must win.
#[test]
fn the_commit_that_is_latest_in_the_log_wins_also_after_compaction() {
    for seed in 0..100 {
        let mut group = Fixture::new(&[]);
        group.random.seed(seed);
        let mut expected = BTreeMap::new();
        let mut open = BTreeMap::<_, Vec<_>>::new();
        for offset in 0..60 {
            let (producer, partition) =
                (ProducerId(group.random.i64(0..3)), group.random.i32(0..2));
            let request = commit(OUTSIDER, partition, offset);
            match group.random.u8(..10) {
                0..2 => {
                    group.commit(&request).unwrap();
                    expected.insert(partition, offset);
                }
                2..6 => {
                    group.commit_as(producer, &request).unwrap();
                    open.entry(producer).or_default().push((partition, offset));
                }
                6..9 => {
                    let commits = group.random.bool();
                    group.write_marker(producer, commits);
                    let ended = open.remove(&producer).filter(|_| commits);
                    for (partition, offset) in ended.unwrap_or_default() {
                        let known = expected.entry(partition).or_insert(offset);
                        *known = offset.max(*known);
                    }
                }
                _ => group.restart(),
            }
            assert_eq!(group.offsets(), expected, "seed {seed}");
            let pending = BTreeSet::from_iter(open.values().flatten().map(|it| it.0));
            assert_eq!(group.unstable(), Vec::from_iter(pending), "seed {seed}");
        }
    }
}

//! What changes cost in a topic of 100,000 partitions.

use super::*;
use crate::controller::placement;
use crate::metadata::Topic;

const PARTITIONS: usize = 100_000;

#[test]
fn a_change_records_and_replaces_only_the_partitions_that_it_concerns() {
    let mut cluster = cluster_of(4);
    let partitions = placement::spread(cluster.image(), PARTITIONS, 2).unwrap();
    let id = random_id(&mut cluster.rng);
    cluster.push(Record::TopicCreated(Arc::new(Topic {
        id,
        name: TOPIC.into(),
        overrides: Arc::default(),
        partitions: partitions.into_iter().collect(),
    })));

    let mut cost = |change: fn(&mut Draft)| {
        let old = cluster.image().topic_by_id(id).unwrap().clone();
        cluster.records.clear();
        change(&mut cluster);
        let new = &cluster.image().topic_by_id(id).unwrap().partitions;
        let pairs = old.partitions.iter().zip(new.iter());
        let replaced = pairs.filter(|(old, new)| !Arc::ptr_eq(old, new)).count();
        assert_eq!(new.changed_since(&old.partitions).count(), replaced);
        (cluster.records.len(), replaced)
    };
    assert_eq!(cost(|cluster| cluster.set_in_sync(&[1])), (1, 1));
    assert_eq!(cost(|cluster| cluster.fence(&[4])), (2, PARTITIONS / 2));
}

#[test]
fn a_request_that_names_more_partitions_than_there_can_be_is_refused_whole() {
    let (mut cluster, count) = (partition_on(&[1], &[]), 2 * PARTITIONS + 1);
    let election = cluster.decide(ElectLeaders {
        election: Election::Preferred,
        topics: Some(vec![(TOPIC.into(), vec![0; count])]),
    });
    assert_eq!(election.unwrap_err().code, ErrorCode::InvalidRequest);
    let (index, target) = (0, None);
    let moves = cluster.decide(Reassign {
        topics: vec![(TOPIC.into(), vec![Move { index, target }; count])],
        may_change_replication_factor: true,
    });
    assert_eq!(moves.unwrap_err().code, ErrorCode::InvalidRequest);
}

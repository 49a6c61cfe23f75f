//! What the operator is told of offline partitions and unclean elections.

use super::*;
use crate::controller::fixture::topic;

#[test]
fn a_clean_failover_is_not_warned_of() {
    let mut cluster = partition_on(&[1, 2], &[UNCLEAN]);
    cluster.fence(&[1]);
    cluster.decide(registration(&cluster, 2)).unwrap();
    assert_eq!(cluster.leader(), Some(2));
    assert_eq!(cluster.warnings(), [""; 0]);
}

#[test]
fn the_partitions_that_go_offline_share_one_line() {
    let mut cluster = cluster_of(1);
    create(&mut cluster, [topic("wide", 1000)]);
    cluster.fence(&[1, 1]);
    let [line] = cluster.warnings().try_into().unwrap();
    assert!(line.starts_with("partitions offline"), "{line}");
    assert!(line.ends_with("wide-8, wide-9 and 990 more"), "{line}");
}

#[test]
fn an_unclean_election_is_warned_of_unless_it_is_only_rehearsed() {
    let mut cluster = partition_on(&[1, 2], &[]);
    cluster.set_in_sync(&[1]);
    cluster.fence(&[1]);
    let elect = |cluster: &mut Draft| cluster.elect(Election::Unclean).unwrap();
    cluster.rehearse_if(true, elect);
    assert_eq!(cluster.warnings().len(), 1);

    elect(&mut cluster);
    let line = &cluster.warnings()[1];
    assert!(line.starts_with("partitions elected uncleanly"), "{line}");
    assert!(line.ends_with(": topic-0"), "{line}");
}

//! How many replicas the coordinators' topics have.

use std::collections::BTreeSet;

use super::*;
use crate::model::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC};

fn first_use(cluster: &mut Draft, name: &str) -> Result<usize, ErrorCode> {
    let topic = NewTopic::automatic(name, &cluster.base_config);
    let created = create(cluster, [topic]).remove(0);
    let factor = created.map(|topic| topic.replication_factor());
    factor.map_err(|refusal| refusal.code)
}

fn targets(cluster: &Draft, name: &str) -> Vec<Vec<NodeId>> {
    let partitions = &cluster.image().topic_by_name(name).unwrap().partitions;
    partitions.iter().map(|it| it.target().to_vec()).collect()
}

#[test]
fn by_default_there_is_a_replica_for_each_voter_or_broker_up_to_three() {
    let too_early = Err(ErrorCode::InvalidReplicationFactor);
    for (voters, brokers, expected) in [
        (1, 1, Ok(1)),
        (1, 2, Ok(2)),
        (1, 5, Ok(3)),
        (5, 3, Ok(3)),
        (3, 1, too_early),
        (3, 2, too_early),
    ] {
        for name in [OFFSETS_TOPIC, TRANSACTIONS_TOPIC] {
            let created = first_use(&mut cluster_of(brokers).with_voters(voters), name);
            assert_eq!(created, expected, "{voters} voters, {brokers} brokers");
        }
    }
}

#[test]
fn a_factor_that_is_set_is_neither_lowered_nor_raised() {
    let mut cluster = cluster_of(1).with_voters(3);
    cluster.restart_controller(&[
        "offsets.topic.replication.factor=3",
        "transaction.state.log.replication.factor=1",
    ]);
    let refused = first_use(&mut cluster, OFFSETS_TOPIC);
    assert_eq!(refused, Err(ErrorCode::InvalidReplicationFactor));
    assert_eq!(first_use(&mut cluster, TRANSACTIONS_TOPIC), Ok(1));

    cluster.start(2, Loss::Nothing);
    // A node that is only a controller need not have the brokers' settings.
    cluster.restart_controller(&[]);
    cluster.decide(Rebalance).unwrap();
    assert_eq!(targets(&cluster, TRANSACTIONS_TOPIC), vec![ids(&[1]); 50]);
}

#[test]
fn a_lone_nodes_topics_grow_to_three_replicas_and_spread_their_leaders() {
    for name in [OFFSETS_TOPIC, TRANSACTIONS_TOPIC] {
        let mut cluster = cluster_of(1);
        assert_eq!(first_use(&mut cluster, name), Ok(1));
        for (id, expected) in [(2, 2), (3, 3), (4, 3)] {
            cluster.start(id, Loss::Nothing);
            let targets = targets(&cluster, name);
            assert!(targets.iter().all(|target| target.len() == expected));
            let preferred = BTreeSet::from_iter(targets.iter().map(|target| target[0]));
            assert_eq!(preferred.len(), expected);
        }
        let topic = cluster.image().topic_by_name(name).unwrap();
        let serves = |it: &Arc<Partition>| it.leader.is_some() && it.has_enough_in_sync(2);
        assert!(topic.partitions.iter().all(serves));
    }
}

//! What plans make of small clusters.

use super::*;
use crate::config::Address;

/// A broker for each rack, numbered from 0. `-` is no rack.
fn brokers(racks: &str) -> Vec<Broker> {
    let broker = |(id, rack): (i32, char)| Broker {
        id: NodeId(id),
        address: Address::parse("host:9092").unwrap(),
        rack: (rack != '-').then(|| rack.to_string()),
    };
    (0..).zip(racks.chars()).map(broker).collect()
}

fn topic(name: &str, replicas: impl IntoIterator<Item = Vec<i32>>) -> Topic {
    let partition = |(index, replicas): (i32, Vec<i32>)| {
        let replicas = Vec::from_iter(replicas.into_iter().map(NodeId));
        Partition {
            index,
            leader: Some(replicas[0]),
            sizes: replicas.iter().map(|&id| (id, 10)).collect(),
            in_sync: replicas.clone(),
            replicas,
            start: None,
            end: None,
        }
    };
    Topic {
        name: name.into(),
        id: String::new(),
        is_internal: false,
        partitions: (0..).zip(replicas).map(partition).collect(),
    }
}

fn applied(mut topic: Topic, moves: &[Move]) -> Topic {
    for step in moves {
        let partition = &mut topic.partitions[step.key.partition as usize];
        partition.replicas = step.new_replicas.clone();
        partition.in_sync = step.new_replicas.clone();
        partition.leader = step.new_leader;
    }
    topic
}

/// For each of the first four brokers, the partitions that `counts` for it.
fn tally(topic: &Topic, counts: fn(&Partition, NodeId) -> bool) -> [usize; 4] {
    let partitions = || topic.partitions.iter();
    [0, 1, 2, 3].map(|id| partitions().filter(|it| counts(it, NodeId(id))).count())
}

fn replicas(topic: &Topic) -> [usize; 4] {
    tally(topic, |partition, id| partition.replicas.contains(&id))
}

fn leaders(topic: &Topic) -> [usize; 4] {
    tally(topic, |partition, id| partition.leader == Some(id))
}

fn round_three(partitions: i32) -> Topic {
    let replicas = (0..partitions).map(|it| vec![it % 3, (it + 1) % 3]);
    topic("orders", replicas)
}

#[test]
fn a_new_broker_gets_its_share_by_the_fewest_copies() {
    let (brokers, before) = (brokers("----"), [round_three(120)]);
    let moves = plan(&brokers, &before, Goal::Balance).unwrap();
    let copied: Option<u64> = moves.iter().map(|it| it.bytes_to_copy).sum();
    assert_eq!(copied, Some(60 * 10));

    let after = applied(round_three(120), &moves);
    assert_eq!((replicas(&after), leaders(&after)), ([60; 4], [30; 4]));
    assert_eq!(plan(&brokers, &[after], Goal::Balance).unwrap(), []);
}

#[test]
fn balancing_keeps_a_partition_in_both_racks() {
    let before = || topic("orders", vec![vec![0, 1]; 30]);
    let moves = plan(&brokers("abbb"), &[before()], Goal::Balance).unwrap();
    assert_eq!(replicas(&applied(before(), &moves)), [30, 10, 10, 10]);
}

#[test]
fn balancing_gives_a_partition_back_to_its_preferred_leader_once_that_is_in_sync() {
    let mut topics = [round_three(3)];
    topics[0].partitions[0].leader = Some(NodeId(1));
    let moves = plan(&brokers("---"), &topics, Goal::Balance).unwrap();
    assert_eq!((moves.len(), moves[0].new_leader), (1, Some(NodeId(0))));

    topics[0].partitions[0].in_sync = vec![NodeId(1)];
    assert_eq!(plan(&brokers("---"), &topics, Goal::Balance).unwrap(), []);
}

#[test]
fn a_drained_broker_keeps_nothing_even_if_it_is_down() {
    let before = || topic("orders", (0..6).map(|it| vec![3, it % 3]));
    let moves = plan(&brokers("---"), &[before()], Goal::Drain(NodeId(3))).unwrap();
    let held = replicas(&applied(before(), &moves));
    assert_eq!((held.iter().sum::<usize>(), held[3]), (12, 0));
}

#[test]
fn a_drain_is_refused_if_a_replica_has_nowhere_to_go() {
    let topics = [topic("orders", [vec![0, 1, 2]])];
    let refusal = plan(&brokers("---"), &topics, Goal::Drain(NodeId(1))).unwrap_err();
    assert!(refusal.to_string().contains("nowhere to go"));
}

#[test]
fn a_partition_without_a_leader_is_not_copied() {
    let mut topics = [topic("orders", vec![vec![0]; 6])];
    (topics[0].partitions.iter_mut()).for_each(|it| it.leader = None);
    let refusal = plan(&brokers("---"), &topics, Goal::Drain(NodeId(0))).unwrap_err();
    assert!(refusal.to_string().contains("no leader to copy from"));
    let moves = plan(&brokers("---"), &topics, Goal::Balance).unwrap();
    assert!(moves.iter().all(|it| it.new_replicas == it.replicas));
}

#[test]
fn a_demoted_broker_keeps_its_replicas_and_leads_none() {
    let moves = plan(&brokers("---"), &[round_three(9)], Goal::Demote(NodeId(0))).unwrap();
    let after = applied(round_three(9), &moves);
    assert_eq!((replicas(&after), leaders(&after)[0]), ([6, 6, 6, 0], 0));

    let alone = [topic("orders", [vec![0]])];
    assert!(plan(&brokers("---"), &alone, Goal::Demote(NodeId(0))).is_err());
}

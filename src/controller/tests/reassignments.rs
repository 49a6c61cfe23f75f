//! Moves, their cancellation, and the proof that a replica may be deleted.

use super::*;

#[test]
fn the_old_replicas_go_only_once_all_new_ones_are_in_sync() {
    let mut cluster = partition_on(&[1, 2, 3], &[]);
    cluster.reassign(Some(&[4, 5, 3])).unwrap();
    cluster.set_in_sync(&[1, 2, 3, 4]);
    let moving = cluster.partition();
    assert_eq!(moving.replicas, ids(&[4, 5, 3, 1, 2]));
    assert_eq!(moving.adding, ids(&[4, 5]));
    assert_eq!(moving.removing, ids(&[1, 2]));
    assert!(!moving.was_removed(NodeId(1)));

    cluster.set_in_sync(&[1, 2, 3, 4, 5]);
    let moved = cluster.partition();
    assert_eq!(moved.replicas, ids(&[4, 5, 3]));
    assert_eq!(moved.in_sync, ids(&[3, 4, 5]));
    assert_eq!(moved.removed, ids(&[1, 2]));
    assert_eq!(cluster.leader(), Some(4));
    assert!(!moved.is_being_reassigned());
}

#[test]
fn a_broker_that_gets_its_replica_back_is_no_longer_told_to_delete_it() {
    let mut cluster = partition_on(&[1, 2], &[]);
    cluster.reassign(Some(&[1])).unwrap();
    assert!(cluster.partition().was_removed(NodeId(2)));
    assert!(!cluster.partition().was_removed(NodeId(3)));
    cluster.reassign(Some(&[1, 2])).unwrap();
    assert!(!cluster.partition().was_removed(NodeId(2)));
}

#[test]
fn removing_a_replica_takes_a_new_leader_epoch_and_adding_one_does_not() {
    let mut cluster = partition_on(&[1, 2], &[]);
    for (target, expected) in [(Some(&[1][..]), 1), (Some(&[1, 2]), 1), (None, 2)] {
        cluster.reassign(target).unwrap();
        assert_eq!(cluster.partition().leader_epoch.0, expected);
    }
}

#[test]
fn lowering_the_replication_factor_waits_until_the_remaining_replicas_are_in_sync() {
    let mut cluster = partition_on(&[1, 2, 3], &[]);
    cluster.set_in_sync(&[1, 3]);
    cluster.reassign(Some(&[1, 2])).unwrap();
    assert_eq!(cluster.partition().replicas, ids(&[1, 2, 3]));
    cluster.set_in_sync(&[1, 3, 2]);
    assert_eq!(cluster.partition().replicas, ids(&[1, 2]));
}

#[test]
fn a_dead_broker_is_replaced_even_while_another_is_down() {
    let mut cluster = partition_on(&[1, 2, 3], &[TWO_IN_SYNC]);
    cluster.fence(&[2, 3]);
    cluster.reassign(Some(&[1, 2, 4])).unwrap();
    cluster.set_in_sync(&[1, 4]);
    assert_eq!(cluster.partition().replicas, ids(&[1, 2, 4]));
}

#[test]
fn replicas_that_are_being_added_do_not_hold_up_writes() {
    let mut cluster = partition_on(&[1], &[TWO_IN_SYNC]);
    cluster.reassign(Some(&[1, 2, 3])).unwrap();
    assert!(cluster.partition().has_enough_in_sync(2));
}

#[test]
fn cancelling_leads_back_to_the_first_replicas_even_after_a_change_of_target() {
    let mut cluster = partition_on(&[1, 2], &[]);
    cluster.reassign(Some(&[3, 4])).unwrap();
    cluster.reassign(Some(&[1, 5])).unwrap();
    assert_eq!(cluster.reassign(None), Ok(()));
    assert_eq!(cluster.partition().replicas, ids(&[1, 2]));
    assert_eq!(cluster.partition().removed, ids(&[3, 4, 5]));
    let again = cluster.reassign(None);
    assert_eq!(again, Err(ErrorCode::NoReassignmentInProgress));
}

#[test]
fn cancelling_is_refused_if_only_new_replicas_have_every_record() {
    let mut cluster = partition_on(&[1], &[]);
    cluster.reassign(Some(&[2, 3])).unwrap();
    cluster.set_in_sync(&[1, 2]);
    cluster.fence(&[1]);
    let refused = cluster.reassign(None);
    assert_eq!(refused, Err(ErrorCode::InvalidReplicaAssignment));
    assert_eq!(cluster.leader(), Some(2));
}

#[test]
fn a_partition_without_a_leader_keeps_the_replica_that_it_waits_for() {
    let mut cluster = partition_on(&[1, 2], &[]);
    cluster.set_in_sync(&[1]);
    cluster.fence(&[1]);
    cluster.reassign(Some(&[2])).unwrap();
    assert_eq!(cluster.partition().removed, []);
    assert_eq!(cluster.leader(), None);
}

//! Which changes of the in-sync set count.

use super::*;

/// A proposal to take broker 3 back in, made before `meanwhile` and received after it.
fn delayed(meanwhile: impl FnOnce(&mut Draft)) -> Result<(), ErrorCode> {
    let mut cluster = partition_on(&[1, 2, 3], &[]);
    cluster.set_in_sync(&[1, 2]);
    let proposal = cluster.proposal(&[1, 2, 3]);
    meanwhile(&mut cluster);
    let outcome = cluster.propose(proposal);
    let joined = cluster.partition().in_sync.contains(&NodeId(3));
    assert_eq!(joined, outcome.is_ok());
    outcome
}

#[test]
fn a_delayed_change_counts_if_nothing_happened_meanwhile() {
    assert_eq!(delayed(|_| ()), Ok(()));
}

#[test]
fn a_change_from_an_earlier_leader_or_an_earlier_run_is_refused() {
    let deposed = delayed(|cluster| cluster.fence(&[1]));
    assert_eq!(deposed, Err(ErrorCode::FencedLeaderEpoch));
    let restarted = delayed(|cluster| cluster.start(1, Loss::Nothing));
    assert_eq!(restarted, Err(ErrorCode::StaleBrokerEpoch));
}

#[test]
fn proposing_the_present_set_withdraws_an_earlier_change() {
    let withdrawn = delayed(|cluster| cluster.set_in_sync(&[1, 2]));
    assert_eq!(withdrawn, Err(ErrorCode::InvalidUpdateVersion));
}

#[test]
fn a_broker_that_restarted_or_stopped_meanwhile_does_not_join() {
    let refused = Err(ErrorCode::IneligibleReplica);
    assert_eq!(delayed(|cluster| cluster.start(3, Loss::Tail)), refused);
    assert_eq!(delayed(|cluster| cluster.fence(&[3])), refused);
    assert_eq!(delayed(|cluster| cluster.shut_down(3)), refused);
}

#[test]
fn a_set_without_the_leader_or_with_a_stranger_or_a_repeat_is_refused() {
    let mut cluster = partition_on(&[1, 2], &[]);
    for set in [&[][..], &[2], &[1, 3], &[1, 2, 2]] {
        let outcome = cluster.propose(cluster.proposal(set));
        assert_eq!(outcome, Err(ErrorCode::InvalidRequest), "{set:?}");
    }
}

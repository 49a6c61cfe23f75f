//! Who leads after failures, and after an operator's request.

use super::*;
use crate::model::LeaderEpoch;

#[test]
fn the_first_replica_in_sync_succeeds_a_fenced_leader() {
    let mut cluster = partition_on(&[1, 2, 3, 4], &[]);
    cluster.set_in_sync(&[1, 4, 3]);
    cluster.fence(&[1]);
    assert_eq!(cluster.leader(), Some(3));
    assert_eq!(cluster.partition().leader_epoch, LeaderEpoch(1));
    assert_eq!(cluster.partition().in_sync, ids(&[4, 3]));
}

#[test]
fn a_partition_waits_for_its_last_leader_rather_than_take_a_stale_replica() {
    let mut cluster = partition_on(&[1, 2], &[]);
    cluster.fence(&[2, 1]);
    cluster.start(2, Loss::Nothing);
    assert_eq!(cluster.leader(), None);
    cluster.start(1, Loss::Nothing);
    assert_eq!(cluster.leader(), Some(1));
}

#[test]
fn only_a_replica_that_left_when_the_high_watermark_stopped_is_eligible() {
    let mut cluster = partition_on(&[1, 2, 3], &[TWO_IN_SYNC]);
    cluster.set_in_sync(&[1, 2]);
    cluster.set_in_sync(&[1]);
    assert_eq!(cluster.partition().eligible, ids(&[2]));
    cluster.fence(&[2, 1]);
    assert_eq!(cluster.leader(), None);

    cluster.start(2, Loss::Nothing);
    assert_eq!(cluster.leader(), Some(2));
    assert_eq!(cluster.partition().eligible, ids(&[1]));
    cluster.set_in_sync(&[2, 3]);
    assert_eq!(cluster.partition().eligible, []);
}

#[test]
fn a_leader_with_a_lower_minimum_than_the_controllers_still_waits_while_any_is_eligible() {
    let mut cluster = partition_on(&[1, 2], &[TWO_IN_SYNC]);
    cluster.fence(&[2]);
    assert!(!cluster.partition().has_enough_in_sync(1));

    let topic = ConfigResource::new(ConfigResource::TOPIC, TOPIC);
    cluster.configure(topic, ("min.insync.replicas", "1"));
    assert!(cluster.partition().has_enough_in_sync(1));
    cluster.fence(&[1]);
    cluster.start(2, Loss::Nothing);
    assert_eq!(cluster.leader(), None);
}

#[test]
fn a_replica_that_lost_records_does_not_lead_while_one_that_has_them_may_return() {
    for loss in [Loss::Tail, Loss::Everything] {
        let mut cluster = partition_on(&[1, 2, 3], &[TWO_IN_SYNC]);
        cluster.fence(&[3, 2, 1]);
        cluster.start(1, loss);
        assert_eq!(cluster.leader(), None, "{loss:?}");
        cluster.start(2, Loss::Nothing);
        assert_eq!(cluster.leader(), Some(2), "{loss:?}");
    }
}

#[test]
fn a_sole_replica_comes_back_whatever_it_lost() {
    for loss in [Loss::Nothing, Loss::Tail, Loss::Everything] {
        let mut cluster = partition_on(&[1], &[TWO_IN_SYNC]);
        cluster.fence(&[1]);
        cluster.start(1, loss);
        assert_eq!(cluster.leader(), Some(1), "{loss:?}");
        assert!(cluster.partition().has_enough_in_sync(2), "{loss:?}");
    }
}

#[test]
fn after_a_power_failure_nothing_depends_on_the_disk_of_the_last_broker_to_return() {
    let mut cluster = partition_on(&[1, 2, 3], &[]);
    cluster.start(2, Loss::Nothing);
    cluster.start(3, Loss::Nothing);
    cluster.fence(&[1]);
    cluster.start(1, Loss::Everything);
    assert_eq!(cluster.leader(), Some(2));
    assert_eq!(cluster.partition().in_sync, ids(&[2, 3]));
}

#[test]
fn when_every_replica_lost_its_tail_one_that_was_in_sync_leads() {
    let mut cluster = partition_on(&[1, 2, 3], &[TWO_IN_SYNC]);
    cluster.fence(&[1, 2, 3]);
    for (id, expected) in [(1, None), (2, None), (3, Some(2))] {
        cluster.start(id, Loss::Tail);
        assert_eq!(cluster.leader(), expected);
    }
}

#[test]
fn an_emptied_last_leader_does_not_lead_over_a_stale_replica_even_uncleanly() {
    let mut cluster = partition_on(&[1, 2], &[UNCLEAN]);
    cluster.fence(&[2, 1]);
    cluster.start(1, Loss::Everything);
    assert_eq!(cluster.leader(), None);
    cluster.start(2, Loss::Nothing);
    assert_eq!(cluster.leader(), Some(2));
}

#[test]
fn turning_unclean_elections_on_later_ends_the_wait() {
    let resources = [(ConfigResource::TOPIC, TOPIC), (ConfigResource::BROKER, "")];
    for resource in resources.map(Some).into_iter().chain([None]) {
        let mut cluster = partition_on(&[1, 2], &[]);
        cluster.set_in_sync(&[1]);
        cluster.fence(&[1]);
        assert_eq!(cluster.leader(), None);
        if let Some((kind, name)) = resource {
            cluster.configure(ConfigResource::new(kind, name), UNCLEAN);
        } else {
            cluster.restart_controller(&["unclean.leader.election.enable=true"]);
            cluster.decide(Rebalance).unwrap();
        }
        assert_eq!(cluster.leader(), Some(2), "{resource:?}");
        assert_eq!(cluster.partition().eligible, []);
    }
}

#[test]
fn changing_a_topics_or_a_groups_settings_looks_at_no_other_partition() {
    let mut cluster = partition_on(&[1, 2], &[]);
    create(&mut cluster, [fixture::topic("other", 1)]);
    cluster.set_in_sync(&[1]);
    cluster.fence(&[1]);
    // From here on, any look at the partition would elect broker 2.
    cluster.restart_controller(&["unclean.leader.election.enable=true"]);
    cluster.configure(ConfigResource::new(ConfigResource::TOPIC, "other"), UNCLEAN);
    let group = ConfigResource::new(ConfigResource::GROUP, "group");
    cluster.configure(group, ("consumer.session.timeout.ms", "50000"));
    assert_eq!(cluster.leader(), None);
}

#[test]
fn an_operators_unclean_election_takes_an_emptied_replica_only_if_no_other_runs() {
    for (stale_one_runs, expected) in [(true, 2), (false, 1)] {
        let mut cluster = partition_on(&[1, 2], &[]);
        let unneeded = cluster.elect(Election::Unclean);
        assert_eq!(unneeded, Err(ErrorCode::ElectionNotNeeded));
        cluster.fence(&[2, 1]);
        let hopeless = cluster.elect(Election::Unclean);
        assert_eq!(hopeless, Err(ErrorCode::EligibleLeadersNotAvailable));

        cluster.start(1, Loss::Everything);
        if stale_one_runs {
            cluster.start(2, Loss::Nothing);
        }
        assert_eq!(cluster.elect(Election::Unclean), Ok(()));
        assert_eq!(cluster.leader(), Some(expected));
    }
}

#[test]
fn the_preferred_leader_is_elected_only_once_it_is_in_sync() {
    let mut cluster = partition_on(&[1, 2], &[]);
    cluster.fence(&[1]);
    cluster.start(1, Loss::Nothing);
    let early = cluster.elect(Election::Preferred);
    assert_eq!(early, Err(ErrorCode::PreferredLeaderNotAvailable));

    cluster.set_in_sync(&[2, 1]);
    assert_eq!(cluster.elect(Election::Preferred), Ok(()));
    assert_eq!(cluster.leader(), Some(1));
    assert_eq!(cluster.partition().leader_epoch, LeaderEpoch(2));
}

#[test]
fn leadership_returns_by_itself_unless_that_is_turned_off() {
    for (enabled, expected) in [(true, 1), (false, 2)] {
        let mut cluster = partition_on(&[1, 2], &[]);
        cluster.restart_controller(&[&format!("auto.leader.rebalance.enable={enabled}")]);
        cluster.start(1, Loss::Nothing);
        assert_eq!(cluster.leader(), Some(2));
        cluster.decide(Rebalance).unwrap();
        assert_eq!(cluster.leader(), Some(expected));
    }
}

#[test]
fn the_last_leader_returns_from_giving_up_a_log_dir_only_if_it_still_has_the_replica() {
    for (has_replica, expected) in [(true, Some(1)), (false, None)] {
        let mut cluster = partition_on(&[1, 2], &[]);
        cluster.set_in_sync(&[1]);
        cluster.fence(&[1]);
        let topic = cluster.image.topic_by_name(TOPIC).unwrap().id;
        let survivor = has_replica.then_some(PartitionId { topic, index: 0 });
        let request = RegisterBroker {
            may_have_lost_records: true,
            survivors: Some(survivor.into_iter().collect()),
            ..registration(&cluster, 1)
        };
        cluster.decide(request).unwrap();
        assert_eq!(cluster.leader(), expected);
    }
}

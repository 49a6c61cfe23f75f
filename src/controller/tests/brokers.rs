//! Registrations and their epochs.

use super::*;
use crate::model::LeaderEpoch;

#[test]
fn a_broker_of_another_cluster_is_not_registered() {
    let mut cluster = cluster_of(1);
    let before = cluster.image().clone();
    let stranger = RegisterBroker {
        cluster_id: "another".into(),
        ..registration(&cluster, 2)
    };
    let refusal = cluster.decide(stranger).unwrap_err();
    assert_eq!(refusal.code, ErrorCode::InconsistentClusterId);
    assert_eq!(*cluster.image(), before);
}

#[test]
fn a_node_id_is_refused_to_another_data_folder_until_its_holder_is_fenced() {
    let mut cluster = cluster_of(2);
    let mut twin = registration(&cluster, 2);
    twin.broker.directory = Uuid::max();
    let refusal = cluster.decide(twin.clone()).unwrap_err();
    assert_eq!(refusal.code, ErrorCode::DuplicateBrokerRegistration);
    assert!(refusal.message.contains("node.id 2 is in use"), "{refusal}");

    cluster.fence(&[2]);
    assert!(cluster.decide(twin).is_ok());
}

#[test]
fn a_repeated_registration_gets_the_same_epoch_and_changes_nothing() {
    let mut cluster = partition_on(&[1], &[]);
    let request = registration(&cluster, 1);
    let epoch = cluster.decide(request.clone());
    let before = cluster.image().clone();
    assert_eq!(cluster.decide(request), epoch);
    assert_eq!(*cluster.image(), before);
}

#[test]
fn a_request_about_an_earlier_run_does_not_touch_the_present_one() {
    let mut cluster = partition_on(&[1], &[]);
    let (broker, epoch) = cluster.identity(1);
    cluster.start(1, Loss::Nothing);
    for outcome in [
        cluster.decide(FenceBroker { broker, epoch }),
        cluster.decide(ShutDownBroker { broker, epoch }),
        cluster.decide(UnfenceBroker { broker, epoch }),
    ] {
        assert_eq!(outcome.unwrap_err().code, ErrorCode::StaleBrokerEpoch);
    }
    assert_eq!(cluster.leader(), Some(1));
}

#[test]
fn each_start_of_a_leader_takes_a_new_epoch_and_that_of_a_follower_does_not() {
    let mut cluster = partition_on(&[1, 2], &[]);
    for (id, expected) in [(1, 1), (1, 2), (2, 2)] {
        cluster.decide(registration(&cluster, id)).unwrap();
        assert_eq!(cluster.leader(), Some(1));
        assert_eq!(cluster.partition().leader_epoch, LeaderEpoch(expected));
    }
}

#[test]
fn a_broker_that_shuts_down_hands_over_what_another_can_take_and_keeps_the_rest() {
    let mut cluster = partition_on(&[1, 2, 3], &[]);
    cluster.shut_down(3);
    cluster.shut_down(1);
    assert_eq!(cluster.leader(), Some(2));
    assert_eq!(cluster.partition().in_sync, ids(&[2]));

    let before = cluster.partition();
    cluster.shut_down(2);
    assert_eq!(cluster.partition(), before);
}

#[test]
fn a_late_unfencing_does_not_undo_a_shutdown() {
    let mut cluster = cluster_of(1);
    let (broker, epoch) = cluster.identity(1);
    cluster.shut_down(1);
    cluster.decide(UnfenceBroker { broker, epoch }).unwrap();
    assert!(!cluster.image().is_active(broker));
}

#[test]
fn an_unregistered_broker_leads_nothing_and_is_known_again_by_its_data_folder() {
    for (directory, expected) in [(Uuid::nil(), Some(5)), (Uuid::max(), None)] {
        let mut cluster = partition_on(&[5, 2], &[]);
        let (broker, epoch) = cluster.identity(5);
        cluster.fence(&[2]);
        assert_eq!(cluster.decide(UnregisterBroker(broker)), Ok(()));
        assert_eq!(cluster.leader(), None);
        assert_eq!(cluster.image().brokers().len(), 4);
        let again = cluster.decide(UnregisterBroker(broker)).unwrap_err();
        assert_eq!(again.code, ErrorCode::BrokerIdNotRegistered);

        let mut request = registration(&cluster, 5);
        request.broker.directory = directory;
        assert!(cluster.decide(request).unwrap() > epoch);
        assert_eq!(cluster.leader(), expected);
    }
}

//! Who may begin, join and end a transaction, and what becomes of one that nobody ends.

use super::*;
use crate::metadata::Record;
use crate::state_machine::StateMachine;

const ID: &str = "id";
const COMMIT: bool = true;
const ABORT: bool = false;
const LAST_EPOCH: i16 = i16::MAX - 1;

/// A producer at this epoch, with partition 0 in its transaction.
fn ongoing(epoch: i16, version: TransactionVersion) -> (Fixture, ProducerIdentity) {
    let mut it = Fixture::new(&[]);
    let producer = it.initialize_at(ID, epoch);
    it.add(ID, producer, 0, version).unwrap();
    (it, producer)
}

#[test]
fn the_next_transaction_is_held_until_the_markers_are_written() {
    let (mut it, producer) = ongoing(0, Classic);
    assert_eq!(it.end(ID, producer, COMMIT, Classic), Ok(producer));
    let next = [it.partition(1)];
    let held = it.turn(|machine, turn| machine.add(ID, producer, &next, Classic, turn));
    let Err(Obstacle::Ending(mut finished)) = held else {
        panic!("it was not held: {held:?}");
    };
    assert_eq!(finished.try_recv(), Ok(None));

    assert_eq!(it.finish().partitions, [it.partition(0)]);
    assert!(finished.try_recv().is_err());
    assert_eq!(it.add(ID, producer, 1, Classic), Ok(()));
    assert_eq!(it.verify(ID, producer, 0), Ok(false));
    assert_eq!(it.verify(ID, producer, 1), Ok(true));
}

#[test]
fn the_next_coordinator_finishes_a_decision_with_every_partition() {
    let (mut it, producer) = ongoing(0, V2);
    it.restart();
    it.add(ID, producer, 2, V2).unwrap();
    it.end(ID, producer, COMMIT, V2).unwrap();
    let expected = it.machine.take_endings();
    it.restart();
    let ending = it.finish();
    assert_eq!(ending.partitions, [it.partition(0), it.partition(2)]);
    assert_eq!(
        (ending.producer, ending.commit),
        (producer.bumped(), COMMIT)
    );
    assert_eq!(expected, [ending]);
}

#[test]
fn a_repeated_end_gets_the_same_answer_and_the_opposite_is_refused() {
    for (epoch, version) in [(0, Classic), (0, V2), (LAST_EPOCH, V2)] {
        let (mut it, producer) = ongoing(epoch, version);
        let next = it.end(ID, producer, COMMIT, version);
        for step in [
            Fixture::restart,
            |it: &mut Fixture| drop(it.finish()),
            Fixture::restart,
        ] {
            step(&mut it);
            assert_eq!(it.end(ID, producer, COMMIT, version), next);
            let opposite = it.end(ID, producer, ABORT, version);
            assert_eq!(opposite, Err(ErrorCode::InvalidTxnState));
        }
    }
}

#[test]
fn a_late_end_does_not_end_the_next_transaction_under_version_2() {
    let (mut it, first) = ongoing(0, V2);
    let second = it.end(ID, first, COMMIT, V2).unwrap();
    it.finish();
    it.add(ID, second, 1, V2).unwrap();
    assert_eq!(
        it.end(ID, first, COMMIT, V2),
        Err(ErrorCode::ProducerFenced)
    );
    assert_eq!(it.verify(ID, second, 1), Ok(true));
}

#[test]
fn the_last_epoch_rolls_over_to_a_new_producer_id() {
    let (mut it, old) = ongoing(LAST_EPOCH, V2);
    let new = it.end(ID, old, COMMIT, V2).unwrap();
    assert!(new.id != old.id && new.epoch.0 == 0);
    assert_eq!(it.add(ID, new, 1, V2), Err(HELD));
    assert_eq!(it.finish().producer, old.bumped());
    assert_eq!(it.add(ID, new, 1, V2), Ok(()));
    assert_eq!(
        it.add(ID, old, 1, V2),
        Err(ErrorCode::InvalidProducerIdMapping)
    );
}

#[test]
fn a_successor_aborts_its_predecessors_transaction_and_is_safe_from_it() {
    for epoch in [0, LAST_EPOCH - 1, LAST_EPOCH] {
        let (mut it, old) = ongoing(epoch, Classic);
        assert_eq!(it.initialize(ID, None), Err(HELD));
        let ending = it.finish();
        assert_eq!((ending.producer, ending.commit), (old.bumped(), ABORT));
        let new = it.initialize(ID, None).unwrap();
        assert_eq!(new.id == old.id, epoch == 0);

        it.add(ID, new, 1, Classic).unwrap();
        let written = it.stored.len();
        assert_eq!(it.initialize(ID, Some(old)), Err(ErrorCode::ProducerFenced));
        assert!(it.end(ID, old, ABORT, Classic).is_err());
        assert!(it.add(ID, old, 0, Classic).is_err());
        assert_eq!(it.stored.len(), written);
    }
}

#[test]
fn a_repeated_bump_is_recognised_by_the_next_coordinator() {
    for epoch in [0, LAST_EPOCH] {
        let mut it = Fixture::new(&[]);
        let was = Some(it.initialize_at(ID, epoch));
        let bumped = it.initialize(ID, was).unwrap();
        it.restart();
        assert_eq!(it.initialize(ID, was), Ok(bumped));
    }
}

#[test]
fn a_transaction_times_out_counting_from_its_start_and_its_producer_may_go_on() {
    for epoch in [0, LAST_EPOCH] {
        let (mut it, producer) = ongoing(epoch, V2);
        it.pass(TIMEOUT_MS - 1);
        it.add(ID, producer, 1, V2).unwrap();
        it.restart();
        it.pass(1);
        assert_eq!(it.finish().commit, ABORT);
        assert_eq!(
            it.end(ID, producer, COMMIT, Classic),
            Err(ErrorCode::ProducerFenced)
        );
        let next = it.end(ID, producer, ABORT, V2).unwrap();
        assert_eq!(it.add(ID, next, 0, V2), Ok(()));
    }
}

#[test]
fn an_idle_id_expires_with_its_timer_but_one_in_a_transaction_does_not() {
    let mut it = Fixture::new(&[
        "transactional.id.expiration.ms=1000",
        "transaction.remove.expired.transaction.cleanup.interval.ms=500",
    ]);
    let producer = it.initialize(ID, None).unwrap();
    it.add(ID, producer, 0, Classic).unwrap();
    it.pass(5000);
    it.end(ID, producer, COMMIT, Classic).unwrap();
    it.pass(5000);
    it.finish();
    it.pass(1000);
    it.restart();
    let refusal = it.add(ID, producer, 0, Classic);
    assert_eq!(refusal, Err(ErrorCode::InvalidProducerIdMapping));
    assert_eq!(it.machine.deadline(), None);
}

#[test]
fn a_topic_made_again_is_not_in_the_transaction() {
    let (mut it, producer) = ongoing(0, Classic);
    it.change_metadata(Record::TopicDeleted(it.topic_id(TOPIC)));
    it.create_topic(TOPIC, 1);
    it.restart();
    assert_eq!(it.verify(ID, producer, 0), Ok(false));
}

#[test]
fn partitions_past_the_size_of_a_record_are_refused_together() {
    let (mut it, producer) = ongoing(0, Classic);
    let many = Vec::from_iter((0..300_000).map(|index| PartitionId {
        index,
        ..it.partition(0)
    }));
    let added = it.ask(|machine, turn| machine.add(ID, producer, &many, Classic, turn));
    assert_eq!(added, Err(ErrorCode::InvalidRequest));
    assert_eq!(it.verify(ID, producer, 1), Ok(false));
}

#[test]
fn a_record_that_is_cut_short_is_an_error() {
    let (mut it, producer) = ongoing(LAST_EPOCH, V2);
    it.end(ID, producer, COMMIT, V2).unwrap();
    it.check_truncated_values();
}

#[test]
fn without_room_a_known_id_goes_on_and_a_new_one_is_refused() {
    let (mut it, producer) = ongoing(0, Classic);
    it.room = 0;
    assert_eq!(it.add(ID, producer, 1, Classic), Ok(()));
    assert_eq!(it.end(ID, producer, COMMIT, Classic), Ok(producer));
    it.finish();
    assert!(it.initialize(ID, None).is_ok());
    let refused = it.initialize("new", None);
    assert_eq!(refused, Err(ErrorCode::CoordinatorNotAvailable));
}

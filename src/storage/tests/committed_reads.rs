//! What `read_committed` consumers see across compaction, absent replicas and damage.

use super::replicas::{Replica, pair};
use super::replication::Cut;
use crate::model::{Offset, ProducerId};
use crate::runtime::{Crash, Disk};

const IDEMPOTENT: ProducerId = ProducerId(0);
const WRITER: ProducerId = ProducerId(2);
const OTHER: ProducerId = ProducerId(3);

/// The leader compacts what it can while `away` lacks the rest. Then `away` returns and leads.
fn compact_without(leader: &Replica, away: &Replica) {
    leader
        .partition()
        .set_cleaning_bound(Some(away.log().end_offset()));
    leader.write(None, "last=1");
    leader.commit();
    leader.compact();
    away.follow(leader);
    away.lead(9);
}

#[test]
fn a_tombstone_waits_for_every_replica_and_only_then_starts_its_time() {
    let (leader, away) = pair();
    leader.write(None, "a=1");
    away.follow(&leader);
    leader.write(None, "a");
    compact_without(&leader, &away);
    assert_eq!(away.committed(), ["a=1", "a", "last=1"]);
    assert_eq!(leader.batches()[0].header.delete_horizon(), None);

    for replica in [leader, away] {
        replica.partition().set_cleaning_bound(Some(Offset(3)));
        replica.compact();
        assert_eq!(replica.committed(), ["last=1"]);
    }
}

#[test]
fn a_replica_that_was_away_learns_how_a_compacted_transaction_ended() {
    for commit in [false, true] {
        let (leader, away) = pair();
        leader.write(Some(WRITER), "a=first");
        away.follow(&leader);
        leader.end(WRITER, commit);
        leader.write(None, "a=2");
        // Or the first marker would stay for being the producer's last batch.
        leader.end(WRITER, true);
        compact_without(&leader, &away);
        assert_eq!(leader.committed(), ["a=2", "last=1"]);
        assert_eq!(away.log().last_stable_offset(), away.log().end_offset());

        away.write(Some(WRITER), "b=second");
        away.end(WRITER, !commit);
        away.commit();
        let shown = |record: &str| away.committed().iter().any(|found| found == record);
        assert_eq!((shown("a=first"), shown("b=second")), (commit, !commit));
    }
}

#[test]
fn neither_an_aborted_nor_an_open_write_displaces_a_committed_value() {
    let replica = Replica::new(0);
    replica.partition().set_cleaning_bound(None);
    replica.write(Some(WRITER), "a=1");
    replica.end(WRITER, true);
    replica.write(Some(WRITER), "a=aborted");
    replica.end(WRITER, false);
    replica.commit();
    replica.compact();
    replica.write(Some(OTHER), "a=open");
    replica.commit();
    replica.compact();
    assert_eq!(replica.committed(), ["a=1"]);

    replica.end(OTHER, true);
    replica.commit();
    replica.compact();
    assert_eq!(replica.committed(), ["a=open"]);
}

#[test]
fn a_marker_goes_with_its_index_entry_once_its_transaction_has_no_batch_left() {
    let replica = Replica::new(0);
    replica.partition().set_cleaning_bound(None);
    replica.write(Some(OTHER), "a=aborted");
    replica.end(OTHER, false);
    replica.write(Some(OTHER), "b=1");
    replica.end(OTHER, true);
    replica.write(None, "last=1");
    replica.commit();
    replica.compact();
    let offsets = replica
        .batches()
        .into_iter()
        .map(|batch| batch.header.base_offset().0);
    assert!(offsets.eq([2, 3, 4]));
    assert_eq!(replica.committed(), ["b=1", "last=1"]);
    assert!(
        replica
            .0
            .files_of(replica.partition(), "txnindex")
            .is_empty()
    );
}

#[test]
fn a_new_replica_learns_each_producers_sequence_and_epoch_from_a_compacted_log() {
    let (leader, new) = pair();
    leader.partition().set_cleaning_bound(None);
    leader.write(Some(IDEMPOTENT), "a=1");
    leader.write(Some(IDEMPOTENT), "a=2");
    leader.write(Some(WRITER), "a=3");
    leader.end(WRITER, false);
    leader.write(Some(OTHER), "a=4");
    leader.end(OTHER, true);
    leader.write(None, "a=last");
    leader.commit();
    leader.compact();
    new.follow(&leader);
    for producer in [IDEMPOTENT, WRITER, OTHER] {
        assert_eq!(
            new.partition().next_stamp(producer),
            leader.partition().next_stamp(producer)
        );
    }
    assert_eq!(new.committed(), ["a=last"]);
}

#[test]
fn a_follower_behind_the_leaders_start_forgets_ended_transactions_and_learns_open_ones() {
    let (leader, mut follower) = pair();
    leader.write(Some(WRITER), "a=1");
    leader.write(Some(OTHER), "b=1");
    follower.follow(&leader);
    leader.end(WRITER, true);
    leader.write(Some(IDEMPOTENT), "c=1");
    leader.write(Some(OTHER), "b=2");
    leader.commit();
    leader
        .partition()
        .store
        .raise_start(leader.log(), Offset(3));
    follower.follow(&leader);
    follower.0.restart(Crash::PowerLoss);

    follower.lead(9);
    follower.commit();
    assert_eq!(follower.log().last_stable_offset(), Offset(4));
    assert_eq!(follower.partition().next_stamp(IDEMPOTENT).1, 1);
    follower.end(OTHER, false);
    follower.commit();
    assert_eq!(follower.log().last_stable_offset(), Offset(6));
    assert_eq!(follower.committed(), ["c=1"]);
}

#[test]
fn a_transaction_whose_marker_is_truncated_is_open_again_and_may_end_the_other_way() {
    let replica = Replica::new(0);
    replica.write(Some(WRITER), "a=1");
    replica.commit();
    replica.end(WRITER, false);
    assert_eq!(replica.log().last_stable_offset(), Offset(0));

    replica.cut(Cut::Truncate(Offset(1)));
    replica.end(WRITER, true);
    replica.commit();
    assert_eq!(replica.committed(), ["a=1"]);
}

#[test]
fn a_crash_at_any_step_of_compacting_transactions_leaves_the_same_table() {
    for steps in (0..400).step_by(5) {
        let mut replica = Replica::new(steps as u64);
        replica.partition().set_cleaning_bound(None);
        for (record, commit) in [("a=1", true), ("b=1", true), ("a=2", false), ("b=2", false)] {
            replica.write(Some(OTHER), record);
            replica.end(OTHER, commit);
        }
        replica.commit();
        replica.begin_compaction(steps);
        replica.0.restart(Crash::PowerLoss);
        replica.commit();
        assert_eq!(replica.committed(), ["a=1", "b=1"]);
    }
}

#[test]
fn a_missing_or_damaged_list_of_aborted_transactions_is_rebuilt() {
    type Injury = fn(&mut Vec<u8>);
    let injuries: [Option<Injury>; 4] = [
        None,
        Some(|index| index.fill(0)),
        Some(|index| index.truncate(40)),
        Some(|index| index[9] ^= 1),
    ];
    for (injury, crashed) in injuries
        .into_iter()
        .flat_map(|injury| [(injury, false), (injury, true)])
    {
        let mut replica = Replica::new(0);
        for (record, commit) in [("a=1", false), ("b=1", true), ("c=1", false)] {
            replica.write(Some(WRITER), record);
            replica.end(WRITER, commit);
        }
        replica.0.stop();
        let path = replica
            .0
            .files_of(replica.partition(), "txnindex")
            .remove(0);
        match injury {
            Some(injure) => replica.0.disk().with_bytes(&path, injure),
            None => replica.run(replica.0.disk().remove_file(&path)).unwrap(),
        }
        replica.0.start().unwrap();
        replica.write(Some(WRITER), "d=1");
        replica.end(WRITER, false);
        if crashed {
            replica.0.restart(Crash::Kill);
        }
        replica.commit();
        assert_eq!(replica.committed(), ["b=1"]);
    }
}

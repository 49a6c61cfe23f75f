//! Plants each kind of anomaly in a history that has none.

use super::Anomaly::*;
use super::*;

const INPUT: Partition = Partition {
    topic: "input",
    index: 0,
};
const OUTPUT: Partition = Partition {
    topic: "output",
    index: 0,
};
const TABLE: Partition = Partition {
    topic: "table",
    index: 0,
};
const READER: Consumer = Consumer {
    group: "readers",
    member: 0,
};
const COPIERS: GroupId = "copiers";

const COMMITTED: TransactionId = 0;
const ABORTED: TransactionId = 1;
const UNDECIDED: TransactionId = 2;

const fn value(number: u32) -> Value {
    Value { writer: 0, number }
}

/// The values at offsets 0 to 3 of the input.
const INPUTS: [Value; 4] = [value(0), value(1), value(2), value(3)];
const REFUSED: Value = value(4);
const UNANSWERED: Value = value(5);
/// At offsets 0 and 2 of the output, on both sides of the aborted one.
const COPIES: [Value; 2] = [value(6), value(8)];
const ABORTED_COPY: Value = value(7);
/// Its transaction's commit was never answered, and did not take effect.
const UNDECIDED_COPY: Value = value(9);
/// At offsets 0 and 1 of the table.
const REPLACED: Value = value(20);
const CURRENT: Value = value(21);

fn sends() -> BTreeMap<Value, Send> {
    let send = |partition, transaction, outcome, offset| Send {
        partition,
        change: None,
        began: 2,
        transaction,
        outcome,
        offset,
    };
    let inputs = (0..).zip(INPUTS);
    let inputs =
        inputs.map(|(offset, value)| (value, send(INPUT, None, Outcome::Ok, Some(offset))));
    let copy = |transaction, offset| send(OUTPUT, Some(transaction), Outcome::Ok, Some(offset));
    BTreeMap::from_iter(inputs.chain([
        (REFUSED, send(INPUT, None, Outcome::Failed, None)),
        (UNANSWERED, send(INPUT, None, Outcome::Unknown, None)),
        (COPIES[0], copy(COMMITTED, 0)),
        (ABORTED_COPY, copy(ABORTED, 1)),
        (COPIES[1], copy(COMMITTED, 2)),
        (UNDECIDED_COPY, copy(UNDECIDED, 5)),
    ]))
}

fn transactions() -> Vec<Transaction> {
    let transaction = |inputs: &[i64], commit, outcome| Transaction {
        group: COPIERS,
        inputs: inputs.iter().map(|&offset| INPUT.at(offset)).collect(),
        commit,
        outcome,
    };
    vec![
        transaction(&[0, 1], Some(10..11), Outcome::Ok),
        transaction(&[2], None, Outcome::Failed),
        transaction(&[2], Some(12..13), Outcome::Unknown),
    ]
}

fn reading(mark: Mark, offset: i64, start: Moment) -> Reading {
    let (place, during) = (INPUT.at(offset), start..start + 5);
    Reading {
        mark,
        place,
        during,
    }
}

/// A run in which nothing went wrong, on brokers 1 and 2.
fn sound() -> History {
    let logs = [
        (INPUT, BTreeMap::from_iter((0..).zip(INPUTS)), 4),
        (OUTPUT, BTreeMap::from([(0, COPIES[0]), (2, COPIES[1])]), 7),
    ];
    let mut history = History {
        sends: sends(),
        transactions: transactions(),
        subscribers: vec![READER.group],
        healed: 1,
        ..History::default()
    };
    for (partition, records, end) in logs {
        for (&offset, &value) in &records {
            history.poll(partition.at(offset), value);
        }
        history.served.extend([1, 2].map(|broker| Served {
            broker,
            partition,
            records: records.clone(),
            high_watermark: end,
            last_stable: end,
        }));
    }
    history.commits.push(Commit {
        group: READER.group,
        place: INPUT.at(4),
        during: 21..22,
        outcome: Outcome::Ok,
    });
    history.readings = vec![
        reading(Mark::HighWatermark, 4, 30),
        reading(Mark::LastStable, 4, 30),
        reading(Mark::Committed(READER.group), 4, 30),
        reading(Mark::Committed(COPIERS), 2, 30),
    ];
    let batch = |offset| Batch::of(["stored"]).changed(|batch| batch.base_offset = offset);
    let batches = Vec::from_iter((0..4).map(batch));
    history.stored.push(Stored {
        partition: INPUT,
        is_compacted: false,
        high_watermark: 4,
        replicas: BTreeMap::from([(1, batches.clone()), (2, batches)]),
    });
    history
}

impl History {
    fn reader(&mut self) -> &mut Vec<Poll> {
        self.polls.entry(READER).or_default()
    }

    fn poll(&mut self, place: Place, value: Value) {
        self.reader().push(Poll::Record {
            place,
            value,
            at: 20,
        });
    }

    /// Makes a record visible on every replica, and has it consumed.
    fn show(&mut self, place: Place, value: Value) {
        for served in &mut self.served {
            if served.partition == place.partition {
                served.records.insert(place.offset, value);
            }
        }
        self.reader().push(Poll::Moved(place.partition));
        self.poll(place, value);
    }

    /// Takes a record from every replica and consumer.
    fn hide(&mut self, hidden: Value) {
        for served in &mut self.served {
            served.records.retain(|_, value| *value != hidden);
        }
        let is_hidden =
            |poll: &Poll| matches!(poll, Poll::Record { value, .. } if *value == hidden);
        self.reader().retain(|poll| !is_hidden(poll));
    }

    fn send(&mut self, value: Value) -> &mut Send {
        self.sends.get_mut(&value).unwrap()
    }

    /// Notes an acknowledged change to the table's one key.
    fn change(&mut self, value: Value, offset: i64, deletes: bool) -> &mut Send {
        let send = Send {
            partition: TABLE,
            change: Some(Change { key: 0, deletes }),
            offset: Some(offset),
            ..self.sends[&INPUTS[0]]
        };
        self.sends.entry(value).or_insert(send)
    }

    fn second_replica(&mut self) -> &mut Vec<Batch> {
        self.stored[0].replicas.get_mut(&2).unwrap()
    }
}

fn after(change: impl FnOnce(&mut History)) -> Vec<Anomaly> {
    let mut history = sound();
    change(&mut history);
    history.anomalies()
}

#[test]
fn refusals_aborts_and_interleaved_transactions_are_no_anomalies() {
    assert_eq!(sound().anomalies(), []);
}

#[test]
fn what_was_never_answered_may_take_effect_late() {
    let found = after(|history| {
        history
            .sends
            .insert(value(10), history.sends[&INPUTS[0]].clone());
        history.send(value(10)).offset = None;
        history.show(INPUT.at(4), value(10));
        history.show(INPUT.at(5), UNANSWERED);

        history.show(OUTPUT.at(5), UNDECIDED_COPY);
        history
            .readings
            .push(reading(Mark::Committed(COPIERS), 3, 40));

        history.commits.push(Commit {
            group: READER.group,
            place: INPUT.at(1),
            during: 15..16,
            outcome: Outcome::Unknown,
        });
        history
            .readings
            .push(reading(Mark::Committed(READER.group), 1, 40));
    });
    assert_eq!(found, []);
}

#[test]
fn two_values_at_one_offset_are_found() {
    let found = after(|history| history.send(ABORTED_COPY).offset = Some(0));
    let expected = TwoValuesAtOneOffset(OUTPUT.at(0), [COPIES[0], ABORTED_COPY]);
    assert_eq!(found, [expected]);
}

#[test]
fn a_repeated_value_is_found() {
    let found = after(|history| history.show(INPUT.at(4), INPUTS[3]));
    let expected = OneValueAtTwoOffsets(INPUTS[3], [INPUT.at(3), INPUT.at(4)]);
    assert_eq!(found, [expected]);
}

#[test]
fn a_value_that_was_acknowledged_or_consumed_must_be_on_every_replica() {
    let found = after(|history| history.hide(INPUTS[3]));
    assert_eq!(found, [Lost(INPUTS[3], 1), Lost(INPUTS[3], 2)]);
    let found = after(|history| _ = history.served[1].records.pop_last());
    assert_eq!(found, [Lost(INPUTS[3], 2)]);
    let found = after(|history| history.poll(INPUT.at(4), UNANSWERED));
    assert_eq!(found, [Lost(UNANSWERED, 1), Lost(UNANSWERED, 2)]);
}

#[test]
fn a_visible_value_that_was_refused_or_never_sent_is_found() {
    let found = after(|history| history.show(INPUT.at(4), REFUSED));
    assert_eq!(found, [FailedButVisible(REFUSED, INPUT.at(4))]);
    let found = after(|history| history.show(INPUT.at(4), value(99)));
    assert_eq!(found, [NeverSent(value(99), INPUT.at(4))]);
}

#[test]
fn a_visible_value_of_an_aborted_transaction_is_found() {
    let found = after(|history| history.show(OUTPUT.at(1), ABORTED_COPY));
    assert!(found.contains(&AbortedButVisible(ABORTED_COPY, OUTPUT.at(1))));
}

#[test]
fn a_writer_s_values_out_of_order_are_found() {
    let found = after(|history| {
        for (offset, value) in [(2, INPUTS[3]), (3, INPUTS[2])] {
            history.hide(value);
            history.send(value).offset = Some(offset);
            history.show(INPUT.at(offset), value);
        }
    });
    assert_eq!(found, [OutOfOrder(INPUT, [INPUTS[3], INPUTS[2]])]);
}

#[test]
fn half_of_a_transaction_is_found_even_if_its_outcome_is_unknown() {
    let found = after(|history| {
        history.transactions[COMMITTED].outcome = Outcome::Unknown;
        history.hide(COPIES[1]);
    });
    assert!(found.contains(&PartlyVisible(COMMITTED)));
}

#[test]
fn a_transaction_s_records_and_offsets_must_take_effect_together() {
    let miscounted = |input, times, committed| NotProcessedOnce {
        group: COPIERS,
        input: INPUT.at(input),
        times,
        committed,
    };
    let found = after(|history| history.show(OUTPUT.at(5), UNDECIDED_COPY));
    assert_eq!(found, [miscounted(2, 1, 2)]);
    let found = after(|history| {
        history
            .readings
            .push(reading(Mark::Committed(COPIERS), 3, 40))
    });
    assert_eq!(found, [miscounted(2, 0, 3)]);
    let found = after(|history| {
        history.transactions[UNDECIDED].inputs = vec![INPUT.at(1)];
        history.show(OUTPUT.at(5), UNDECIDED_COPY);
    });
    assert_eq!(found, [miscounted(1, 2, 2)]);
}

#[test]
fn a_transaction_that_shows_before_its_commit_is_asked_for_is_found() {
    let found = after(|history| history.transactions[COMMITTED].commit = Some(25..26));
    let early = |copy: usize, offset| VisibleBeforeCommit(COPIES[copy], OUTPUT.at(offset));
    assert_eq!(found, [early(0, 0), early(1, 2)]);
    let found = after(|history| {
        history
            .readings
            .insert(0, reading(Mark::Committed(COPIERS), 2, 3))
    });
    assert_eq!(found, [NeverCommitted(COPIERS, INPUT.at(2))]);
}

#[test]
fn the_offset_of_a_refused_commit_is_found() {
    let found = after(|history| history.commits[0].outcome = Outcome::Failed);
    assert_eq!(found, [NeverCommitted(READER.group, INPUT.at(4))]);
}

#[test]
fn a_poll_may_skip_or_rewind_only_after_a_move() {
    let found = after(|history| history.poll(INPUT.at(1), INPUTS[1]));
    assert_eq!(found, [Rewound(READER, INPUT.at(1))]);
    let found = after(|history| {
        history.show(INPUT.at(1), INPUTS[1]);
        history.poll(INPUT.at(3), INPUTS[3]);
    });
    assert_eq!(found, [Skipped(READER, INPUT.at(2))]);
}

#[test]
fn a_mark_may_fall_only_between_readings_that_overlap() {
    for mark in [Mark::HighWatermark, Mark::LastStable] {
        let found = after(|history| history.readings.push(reading(mark, 3, 40)));
        let (from, to) = (4, INPUT.at(3));
        assert_eq!(found, [WentBackwards { mark, from, to }]);
        assert_eq!(
            after(|history| history.readings.push(reading(mark, 3, 32))),
            []
        );
    }
}

#[test]
fn a_lost_offset_commit_is_found() {
    for (index, group, from) in [(2, READER.group, 4), (3, COPIERS, 2)] {
        let found = after(|history| history.readings[index].place.offset = -1);
        let (mark, to) = (Mark::Committed(group), INPUT.at(-1));
        assert!(found.contains(&WentBackwards { mark, from, to }));
    }
}

#[test]
fn replicas_may_differ_only_above_the_high_watermark() {
    let found = after(|history| history.second_replica()[1].leader_epoch = 7);
    assert_eq!(found, [ReplicasDiffer(INPUT.at(1), [1, 2])]);
    let found = after(|history| history.second_replica().truncate(3));
    assert_eq!(found, [ReplicasDiffer(INPUT.at(3), [1, 2])]);
    let found = after(|history| {
        history.second_replica().truncate(3);
        history.stored[0].high_watermark = 3;
    });
    assert_eq!(found, []);
}

#[test]
fn a_cluster_that_does_not_recover_is_found() {
    let found = after(|history| history.healed = 50);
    assert_eq!(found, [NoProgress(INPUT), NoProgress(OUTPUT)]);
    let found = after(|history| _ = history.reader().pop());
    assert_eq!(found, [NeverDelivered(READER.group, OUTPUT.at(2))]);
    let found = after(|history| history.served[3].last_stable = 5);
    assert_eq!(found, [HangingTransaction(OUTPUT.at(5), 2)]);
}

/// The history with a compacted partition, in which the one key was set, set again and, in the
/// aborted transaction, deleted. Both replicas have only the second value left.
fn after_compaction(change: impl FnOnce(&mut History)) -> Vec<Anomaly> {
    after(|history| {
        history.served.extend([1, 2].map(|broker| Served {
            broker,
            partition: TABLE,
            records: BTreeMap::new(),
            high_watermark: 9,
            last_stable: 9,
        }));
        history.change(REPLACED, 0, false);
        history.change(CURRENT, 1, false);
        history.change(value(22), 2, true).transaction = Some(ABORTED);
        history.show(TABLE.at(1), CURRENT);
        change(history);
    })
}

#[test]
fn compaction_may_take_replaced_values_tombstones_and_aborted_records() {
    assert_eq!(after_compaction(|_| ()), []);
    for outcome in [Outcome::Ok, Outcome::Unknown] {
        let found = after_compaction(|history| {
            history.change(value(23), 3, true).outcome = outcome;
            history.hide(CURRENT);
        });
        assert_eq!(found, []);
    }
}

#[test]
fn a_key_that_has_lost_its_last_value_is_found() {
    let lost = [Lost(CURRENT, 1), Lost(CURRENT, 2)];
    assert_eq!(after_compaction(|history| history.hide(CURRENT)), lost);
    let found = after_compaction(|history| {
        history.hide(CURRENT);
        history.show(TABLE.at(0), REPLACED);
    });
    assert_eq!(found, lost);
}

#[test]
fn a_key_that_outlives_its_tombstone_is_found() {
    let found = after_compaction(|history| {
        history.change(value(23), 3, true);
        history.served[4].records.clear();
    });
    assert_eq!(found, [Revived(CURRENT, 2)]);
}

#[test]
fn replicas_that_disagree_about_an_unanswered_deletion_are_found() {
    let found = after_compaction(|history| {
        history.change(value(23), 3, true).outcome = Outcome::Unknown;
        history.served[4].records.clear();
    });
    assert_eq!(found, [Lost(CURRENT, 1)]);
}

#[test]
fn compacted_replicas_may_lack_batches_but_not_contradict_each_other() {
    let compacted = |change: fn(&mut Vec<Batch>)| {
        after(|history| {
            history.stored[0].is_compacted = true;
            change(history.second_replica());
        })
    };
    assert_eq!(compacted(|batches| _ = batches.remove(1)), []);
    assert_eq!(compacted(|batches| batches[1].records.clear()), []);
    let differ = [ReplicasDiffer(INPUT.at(1), [1, 2])];
    assert_eq!(compacted(|batches| batches[1].leader_epoch = 7), differ);
    assert_eq!(compacted(|it| it[1].records[0].value = None), differ);
}

//! Checks where records lie, who got them, and that the replicas agree about them.

use std::collections::{BTreeMap, BTreeSet};

use super::{Anomaly, History, Outcome, Place, Poll, Stored, Value, compaction};
use crate::fixture::Batch;

/// Every record that a consumer got, during the run or from a replica afterwards.
pub struct Visible {
    pub records: BTreeSet<(Place, Value)>,
    pub values: BTreeSet<Value>,
    /// Of those that compaction may not take, and so no consumer may miss.
    pub lasting: BTreeSet<Place>,
}

impl Visible {
    pub fn of(history: &History) -> Self {
        let polled = history.polled().map(|(_, place, value, _)| (place, value));
        let served = history.served.iter().flat_map(|served| {
            let records = served.records.iter();
            records.map(|(&offset, &value)| (served.partition.at(offset), value))
        });
        let records = BTreeSet::from_iter(polled.chain(served));
        let has_key = |value| {
            history
                .sends
                .get(value)
                .is_some_and(|it| it.change.is_some())
        };
        let plain = records.iter().filter(|(_, value)| !has_key(value)).copied();
        let tables = history
            .served
            .iter()
            .map(|it| compaction::table(history, it));
        let lasting = plain.chain(tables.flat_map(BTreeMap::into_values));
        Self {
            lasting: lasting.map(|(place, _)| place).collect(),
            values: records.iter().map(|&(_, value)| value).collect(),
            records,
        }
    }
}

pub fn anomalies(history: &History, visible: &Visible) -> Vec<Anomaly> {
    [
        conflicts(history, visible),
        losses(history, visible),
        intruders(history, visible),
        disorder(history, visible),
        jumps(history, visible),
        history.stored.iter().flat_map(divergence).collect(),
        stalls(history, visible),
    ]
    .concat()
}

/// Acknowledgements, polls and replicas all give a value one place, and a place one value.
fn conflicts(history: &History, visible: &Visible) -> Vec<Anomaly> {
    let mut claims = visible.records.clone();
    let sends = history.sends.iter();
    claims
        .extend(sends.filter_map(|(&value, send)| Some((send.partition.at(send.offset?), value))));

    let (mut values, mut places) = (BTreeMap::new(), BTreeMap::new());
    let mut found = Vec::new();
    for (place, value) in claims {
        if let Some(other) = values.insert(place, value) {
            found.push(Anomaly::TwoValuesAtOneOffset(place, [other, value]));
        }
        if let Some(other) = places.insert(value, place) {
            found.push(Anomaly::OneValueAtTwoOffsets(value, [other, place]));
        }
    }
    found
}

fn losses(history: &History, visible: &Visible) -> Vec<Anomaly> {
    let mut found = Vec::new();
    for served in &history.served {
        let kept = BTreeSet::from_iter(served.records.values());
        let sends = history.sends.iter();
        let own = sends.filter(|(_, it)| it.partition == served.partition && it.change.is_none());
        for (value, send) in own {
            let is_owed = history.fate(send) == Outcome::Ok || visible.values.contains(value);
            if is_owed && !kept.contains(value) {
                found.push(Anomaly::Lost(*value, served.broker));
            }
        }
    }
    found
}

fn intruders(history: &History, visible: &Visible) -> Vec<Anomaly> {
    let judge = |&(place, value): &(Place, Value)| {
        let send = history.sends.get(&value);
        let Some(send) = send.filter(|send| send.partition == place.partition) else {
            return Some(Anomaly::NeverSent(value, place));
        };
        match (send.outcome, history.fate(send)) {
            (Outcome::Failed, _) => Some(Anomaly::FailedButVisible(value, place)),
            (_, Outcome::Failed) => Some(Anomaly::AbortedButVisible(value, place)),
            _ => None,
        }
    };
    visible.records.iter().filter_map(judge).collect()
}

/// A send that its writer gave up on may arrive late, so only acknowledged ones count.
fn disorder(history: &History, visible: &Visible) -> Vec<Anomaly> {
    let mut latest = BTreeMap::new();
    let mut found = Vec::new();
    for &(Place { partition, .. }, value) in &visible.records {
        if (history.sends.get(&value)).is_some_and(|send| send.outcome == Outcome::Ok)
            && let Some(before) = latest.insert((partition, value.writer), value)
            && before.number > value.number
        {
            found.push(Anomaly::OutOfOrder(partition, [before, value]));
        }
    }
    found
}

/// Offsets have gaps where markers and aborted records lie, so only a visible record is skipped.
fn jumps(history: &History, visible: &Visible) -> Vec<Anomaly> {
    let mut found = Vec::new();
    for (&consumer, polls) in &history.polls {
        let mut positions = BTreeMap::new();
        for poll in polls {
            match *poll {
                Poll::Moved(partition) => drop(positions.remove(&partition)),
                Poll::Record { place, .. } => {
                    let next = place.partition.at(place.offset + 1);
                    let position = positions.insert(place.partition, next).unwrap_or(place);
                    if place < position {
                        found.push(Anomaly::Rewound(consumer, place));
                    } else if let Some(&passed) = visible.lasting.range(position..place).next() {
                        found.push(Anomaly::Skipped(consumer, passed));
                    }
                }
            }
        }
    }
    found
}

fn divergence(stored: &Stored) -> Vec<Anomaly> {
    let replicas = Vec::from_iter(stored.replicas.iter().map(|(&broker, batches)| {
        let below = batches.partition_point(|batch| batch.base_offset < stored.high_watermark);
        (broker, &batches[..below])
    }));
    let differences = replicas.array_windows().filter_map(|[one, other]| {
        let first = match stored.is_compacted {
            true => first_contradiction(one.1, other.1),
            false => first_difference(one.1, other.1),
        }?;
        let place = stored.partition.at(first.base_offset);
        Some(Anomaly::ReplicasDiffer(place, [one.0, other.0]))
    });
    differences.collect()
}

fn first_difference<'a>(one: &'a [Batch], other: &'a [Batch]) -> Option<&'a Batch> {
    let pairs = one.iter().zip(other);
    let shared = pairs.take_while(|(one, other)| one == other).count();
    one.get(shared).or(other.get(shared))
}

/// Each replica compacts by itself, so only what both have left can be compared.
fn first_contradiction<'a>(one: &'a [Batch], other: &[Batch]) -> Option<&'a Batch> {
    let other = BTreeMap::from_iter(other.iter().map(|batch| (batch.base_offset, batch)));
    let origin = |it: &Batch| (it.leader_epoch, it.producer_id, it.next_offset());
    let contradicts = |batch: &Batch, twin: &Batch| {
        let mut pairs = batch.records.iter().filter_map(|record| {
            let mut twins = twin.records.iter();
            Some((
                record,
                twins.find(|it| it.offset_delta == record.offset_delta)?,
            ))
        });
        origin(batch) != origin(twin)
            || pairs.any(|(one, other)| (&one.key, &one.value) != (&other.key, &other.value))
    };
    let mut batches = one.iter();
    batches.find(|it| {
        other
            .get(&it.base_offset)
            .is_some_and(|twin| contradicts(it, twin))
    })
}

fn stalls(history: &History, visible: &Visible) -> Vec<Anomaly> {
    let mut idle = BTreeSet::from_iter(history.served.iter().map(|served| served.partition));
    for send in history.sends.values() {
        if send.began > history.healed && history.fate(send) == Outcome::Ok {
            idle.remove(&send.partition);
        }
    }
    let mut found = Vec::from_iter(idle.into_iter().map(Anomaly::NoProgress));
    for &group in &history.subscribers {
        let polled = history.polled().filter(|poll| poll.0.group == group);
        let delivered = BTreeSet::from_iter(polled.map(|(_, place, ..)| place));
        let missed = visible.lasting.difference(&delivered);
        found.extend(missed.map(|&place| Anomaly::NeverDelivered(group, place)));
    }
    found
}

//! Checks where records lie, who got them, and that the replicas agree about them.

use std::collections::{BTreeMap, BTreeSet};

use super::{Anomaly, History, Outcome, Place, Poll, Stored, Value};

/// Every record that a consumer got, during the run or from a replica afterwards.
pub struct Visible {
    pub records: BTreeSet<(Place, Value)>,
    pub values: BTreeSet<Value>,
    pub places: BTreeSet<Place>,
}

impl Visible {
    pub fn of(history: &History) -> Self {
        let polled = history.polled().map(|(_, place, value, _)| (place, value));
        let served = history.served.iter().flat_map(|served| {
            let records = served.records.iter();
            records.map(|(&offset, &value)| (served.partition.at(offset), value))
        });
        let records = BTreeSet::from_iter(polled.chain(served));
        let (places, values) = records.iter().copied().unzip();
        Self {
            records,
            values,
            places,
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
        for (value, send) in &history.sends {
            let is_owed = history.fate(send) == Outcome::Ok || visible.values.contains(value);
            if send.partition == served.partition && is_owed && !kept.contains(value) {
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
                    } else if let Some(&passed) = visible.places.range(position..place).next() {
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
        let pairs = one.1.iter().zip(other.1);
        let shared = pairs.take_while(|(one, other)| one == other).count();
        let first = one.1.get(shared).or(other.1.get(shared))?;
        let place = stored.partition.at(first.base_offset);
        Some(Anomaly::ReplicasDiffer(place, [one.0, other.0]))
    });
    differences.collect()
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
        let missed = visible.places.difference(&delivered);
        found.extend(missed.map(|&place| Anomaly::NeverDelivered(group, place)));
    }
    found
}

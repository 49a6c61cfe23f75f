//! Checks that each transaction takes effect whole or not at all, its offsets included.

use std::collections::{BTreeMap, BTreeSet};

use super::records::Visible;
use super::{Anomaly, History, Mark, TransactionId};

pub fn anomalies(history: &History, visible: &Visible) -> Vec<Anomaly> {
    let (mut shown, mut hidden) = (BTreeSet::new(), BTreeSet::new());
    for (value, send) in &history.sends {
        match visible.values.contains(value) {
            true => shown.extend(send.transaction),
            false if send.change.is_none() => hidden.extend(send.transaction),
            false => {}
        }
    }
    let torn = shown.intersection(&hidden).copied();
    [
        torn.map(Anomaly::PartlyVisible).collect(),
        early_reads(history),
        miscounted_inputs(history, visible, &shown),
        hanging(history),
    ]
    .concat()
}

fn early_reads(history: &History) -> Vec<Anomaly> {
    let early = history.polled().filter_map(|(_, place, value, at)| {
        let transaction = &history.transactions[history.sends.get(&value)?.transaction?];
        let was_asked = (transaction.commit.as_ref()).is_some_and(|commit| commit.start < at);
        (!was_asked).then_some(Anomaly::VisibleBeforeCommit(value, place))
    });
    early.collect()
}

/// Each input below its group's last offset was read by one of the transactions whose records
/// show, and no other input by any.
fn miscounted_inputs(
    history: &History,
    visible: &Visible,
    shown: &BTreeSet<TransactionId>,
) -> Vec<Anomaly> {
    let mut sources = BTreeSet::new();
    let mut counts = BTreeMap::<_, usize>::new();
    for (id, transaction) in history.transactions.iter().enumerate() {
        for &input in &transaction.inputs {
            sources.insert((transaction.group, input.partition));
            *counts.entry((transaction.group, input)).or_default() +=
                usize::from(shown.contains(&id));
        }
    }
    let mut found = Vec::new();
    for (group, partition) in sources {
        let last = history.readings.iter().rfind(|reading| {
            reading.mark == Mark::Committed(group) && reading.place.partition == partition
        });
        let committed = last.map_or(-1, |reading| reading.place.offset);
        for &input in visible
            .lasting
            .range(partition.at(0)..partition.at(i64::MAX))
        {
            let times = counts.get(&(group, input)).copied().unwrap_or(0);
            if times != usize::from(input.offset < committed) {
                found.push(Anomaly::NotProcessedOnce {
                    group,
                    input,
                    times,
                    committed,
                });
            }
        }
    }
    found
}

fn hanging(history: &History) -> Vec<Anomaly> {
    let served = history.served.iter();
    let stuck = served.filter(|served| served.last_stable < served.high_watermark);
    Vec::from_iter(stuck.map(|served| {
        Anomaly::HangingTransaction(served.partition.at(served.last_stable), served.broker)
    }))
}

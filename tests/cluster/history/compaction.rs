//! Checks that each replica of a compacted partition ends with the last change to each key.

use std::collections::{BTreeMap, BTreeSet};

use super::records::Visible;
use super::{Anomaly, History, Outcome, Partition, Place, Served, Value};

/// What is known of the changes to one key, apart from the refused and the aborted.
#[derive(Default)]
struct Changes {
    /// The last that surely took effect, with its offset.
    last: Option<(i64, Value)>,
    /// The highest offset at which a deletion may have come and gone unseen.
    doubtful_deletion: Option<i64>,
}

/// The value that each key has for a reader of all that a replica served, and where that lies.
pub fn table(history: &History, served: &Served) -> BTreeMap<u64, (Place, Value)> {
    let mut table = BTreeMap::new();
    for (&offset, &value) in &served.records {
        match history.sends.get(&value).and_then(|send| send.change) {
            Some(change) if change.deletes => table.remove(&change.key),
            Some(change) => table.insert(change.key, (served.partition.at(offset), value)),
            None => None,
        };
    }
    table
}

pub fn anomalies(history: &History, visible: &Visible) -> Vec<Anomaly> {
    let changes = changes(history, visible);
    let mut found = Vec::new();
    for served @ &Served {
        partition, broker, ..
    } in &history.served
    {
        let table = table(history, served);
        for (&(_, key), changes) in changes.range((partition, 0)..=(partition, u64::MAX)) {
            let Some((offset, last)) = changes.last else {
                continue;
            };
            let is_deleted = history.sends[&last].change.is_some_and(|it| it.deletes);
            let may_be_deleted = changes.doubtful_deletion > Some(offset)
                && !visible.lasting.contains(&partition.at(offset));
            match table.get(&key) {
                Some(&(_, value)) if is_deleted => found.push(Anomaly::Revived(value, broker)),
                Some(&(place, _)) if place.offset >= offset => {}
                None if is_deleted || may_be_deleted => {}
                _ => found.push(Anomaly::Lost(last, broker)),
            }
        }
    }
    found
}

fn changes(history: &History, visible: &Visible) -> BTreeMap<(Partition, u64), Changes> {
    let seen = visible.records.iter();
    let seen = BTreeMap::from_iter(seen.map(|(place, value)| (value, place.offset)));
    let shown = seen
        .keys()
        .filter_map(|value| history.sends.get(value)?.transaction);
    let shown = BTreeSet::from_iter(shown);

    let mut all = BTreeMap::<_, Changes>::new();
    for (value, send) in &history.sends {
        let fate = history.fate(send);
        let Some(change) = send.change.filter(|_| fate != Outcome::Failed) else {
            continue;
        };
        let is_sure = fate == Outcome::Ok
            || seen.contains_key(value)
            || send.transaction.is_some_and(|id| shown.contains(&id));
        let changes = all.entry((send.partition, change.key)).or_default();
        match send.offset.or(seen.get(value).copied()) {
            Some(offset) if is_sure => changes.last = changes.last.max(Some((offset, *value))),
            offset if change.deletes => {
                let offset = offset.or(Some(i64::MAX));
                changes.doubtful_deletion = changes.doubtful_deletion.max(offset);
            }
            _ => {}
        }
    }
    all
}

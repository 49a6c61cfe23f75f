//! Checks that high watermarks, last stable offsets and committed offsets only rise.

use std::collections::BTreeMap;

use super::{Anomaly, Commit, History, Mark, Outcome, Reading};

pub fn anomalies(history: &History) -> Vec<Anomaly> {
    let transactional = history.transactions.iter().flat_map(|transaction| {
        transaction.offsets().filter_map(|place| {
            Some(Commit {
                group: transaction.group,
                place,
                during: transaction.commit.clone()?,
                outcome: transaction.outcome,
            })
        })
    });
    let commits = Vec::from_iter(history.commits.iter().cloned().chain(transactional));
    let mut by_offset = BTreeMap::<_, Vec<_>>::new();
    for commit in &commits {
        let mark = Mark::Committed(commit.group);
        by_offset
            .entry((mark, commit.place))
            .or_default()
            .push(commit);
    }

    let mut found = Vec::new();
    for (reading, highest) in with_highest_before(history, &commits) {
        let Reading { mark, place, .. } = *reading;
        let causes = by_offset.get(&(mark, place)).into_iter().flatten();
        let causes = causes.filter(|commit| commit.during.start < reading.during.end);
        let outcomes = Vec::from_iter(causes.map(|commit| commit.outcome));
        // A commit that was never answered may still land, on top of later ones.
        if place.offset < highest && !outcomes.contains(&Outcome::Unknown) {
            let (from, to) = (highest, place);
            found.push(Anomaly::WentBackwards { mark, from, to });
        }
        if let Mark::Committed(group) = mark
            && place.offset >= 0
            && outcomes.iter().all(|&outcome| outcome == Outcome::Failed)
        {
            found.push(Anomaly::NeverCommitted(group, place));
        }
    }
    found
}

/// Each reading, with the highest offset that its mark was known to have when it began.
fn with_highest_before<'a>(history: &'a History, commits: &[Commit]) -> Vec<(&'a Reading, i64)> {
    let acknowledged = commits
        .iter()
        .filter(|commit| commit.outcome == Outcome::Ok);
    let mut known = Vec::from_iter(acknowledged.map(|commit| Reading {
        mark: Mark::Committed(commit.group),
        place: commit.place,
        during: commit.during.clone(),
    }));
    known.extend_from_slice(&history.readings);
    known.sort_by_key(|fact| fact.during.end);
    let mut known = known.into_iter().peekable();

    let mut readings = Vec::from_iter(&history.readings);
    readings.sort_by_key(|reading| reading.during.start);
    let mut highest = BTreeMap::new();
    Vec::from_iter(readings.into_iter().map(|reading| {
        while let Some(fact) = known.next_if(|fact| fact.during.end < reading.during.start) {
            let offset = highest
                .entry((fact.mark, fact.place.partition))
                .or_insert(-1);
            *offset = fact.place.offset.max(*offset);
        }
        let offset = highest.get(&(reading.mark, reading.place.partition));
        (reading, offset.copied().unwrap_or(-1))
    }))
}

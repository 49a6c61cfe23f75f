//! What an operator must hear of a decision: partitions that go offline, and unclean elections.
//!
//! One failure can touch every partition, so each kind makes one line.

use std::sync::Arc;

/// A line names this many partitions, and counts the rest.
const NAMED_MAX: usize = 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Harm {
    /// The partition had a leader, and has none.
    Offline,
    /// Its new leader is not known to have every record.
    UncleanElection,
}

pub struct Incident {
    pub harm: Harm,
    pub topic: Arc<str>,
    pub index: i32,
}

impl Harm {
    fn heading(self) -> &'static str {
        match self {
            Self::Offline => "offline, as no running replica is known to have every record",
            Self::UncleanElection => "elected uncleanly, so acknowledged records may be lost",
        }
    }
}

pub fn summarize(incidents: &[Incident]) -> Vec<String> {
    let line = |harm: Harm| {
        let mut harmed = incidents.iter().filter(|it| it.harm == harm);
        let named = harmed.by_ref().take(NAMED_MAX);
        let named = Vec::from_iter(named.map(|it| format!("{}-{}", it.topic, it.index)));
        let rest = match harmed.count() {
            0 => String::new(),
            count => format!(" and {count} more"),
        };
        let (heading, names) = (harm.heading(), named.join(", "));
        (!named.is_empty()).then(|| format!("partitions {heading}: {names}{rest}"))
    };
    let harms = [Harm::Offline, Harm::UncleanElection];
    harms.into_iter().filter_map(line).collect()
}

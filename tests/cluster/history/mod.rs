//! What clients did and saw during a run, and what the replicas held after it.
//!
//! Every value is sent once, and every operation ends as ok, failed or unknown.
//! [`History::anomalies`] tells what no correct cluster could have done. Nothing here does I/O.

mod anomaly;
mod compaction;
mod offsets;
mod records;
mod tests;
mod transactions;

use std::collections::BTreeMap;
use std::fmt::{self, Debug, Display};
use std::ops::Range;

use crate::fixture::Batch;
use crate::fixture::cluster::NodeId;
pub use anomaly::Anomaly;

/// A tick of the history's own clock, which orders the events of all clients.
pub type Moment = u64;
pub type GroupId = &'static str;
/// An index into [`History::transactions`].
pub type TransactionId = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Partition {
    pub topic: &'static str,
    pub index: i32,
}

impl Partition {
    pub fn at(self, offset: i64) -> Place {
        let partition = self;
        Place { partition, offset }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub partition: Partition,
    pub offset: i64,
}

/// A writer's numbers rise in the order of its sends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Value {
    pub writer: u32,
    pub number: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Ok,
    /// It did not take effect and never will. For a transaction: aborted.
    Failed,
    /// It may take effect at any later time.
    Unknown,
}

/// What a record of a compacted topic does to its key.
#[derive(Clone, Copy, Debug)]
pub struct Change {
    pub key: u64,
    pub deletes: bool,
}

#[derive(Clone, Debug)]
pub struct Send {
    pub partition: Partition,
    /// Only in a compacted topic.
    pub change: Option<Change>,
    pub began: Moment,
    pub transaction: Option<TransactionId>,
    pub outcome: Outcome,
    /// If the acknowledgement told it.
    pub offset: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Consumer {
    pub group: GroupId,
    pub member: u32,
}

/// What happened to a `read_committed` consumer.
#[derive(Clone, Debug)]
pub enum Poll {
    Record {
        place: Place,
        value: Value,
        at: Moment,
    },
    /// A seek or a rebalance, after which it may go on anywhere in this partition.
    Moved(Partition),
}

/// A commit of a group's offset.
#[derive(Clone, Debug)]
pub struct Commit {
    pub group: GroupId,
    pub place: Place,
    pub during: Range<Moment>,
    pub outcome: Outcome,
}

/// It reads `inputs`, makes the sends that name it, and commits the offsets that follow `inputs`.
#[derive(Clone, Debug)]
pub struct Transaction {
    pub group: GroupId,
    pub inputs: Vec<Place>,
    /// From asking for the commit to the last answer, if it came to that.
    pub commit: Option<Range<Moment>>,
    pub outcome: Outcome,
}

/// An offset of a partition that may only rise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mark {
    HighWatermark,
    LastStable,
    /// Negative while the group has committed none.
    Committed(GroupId),
}

/// A look at a mark. Whoever records it must rule out the answer of a deposed leader.
#[derive(Clone, Debug)]
pub struct Reading {
    pub mark: Mark,
    pub place: Place,
    pub during: Range<Moment>,
}

/// What one replica served when it led its partition, after all writes and transactions had ended.
#[derive(Clone, Debug)]
pub struct Served {
    pub broker: NodeId,
    pub partition: Partition,
    /// By offset, as a `read_committed` consumer got them.
    pub records: BTreeMap<i64, Value>,
    pub high_watermark: i64,
    pub last_stable: i64,
}

/// What the replicas of a partition had in their files at the end.
#[derive(Clone, Debug)]
pub struct Stored {
    pub partition: Partition,
    pub is_compacted: bool,
    pub high_watermark: i64,
    pub replicas: BTreeMap<NodeId, Vec<Batch>>,
}

#[derive(Clone, Debug, Default)]
pub struct History {
    clock: Moment,
    pub sends: BTreeMap<Value, Send>,
    pub polls: BTreeMap<Consumer, Vec<Poll>>,
    /// Those outside transactions.
    pub commits: Vec<Commit>,
    pub transactions: Vec<Transaction>,
    /// Each group's offsets are read last of all.
    pub readings: Vec<Reading>,
    /// The groups that are to have read everything in the end.
    pub subscribers: Vec<GroupId>,
    /// When the last fault ended. The run went on for as long as progress may take.
    pub healed: Moment,
    pub served: Vec<Served>,
    pub stored: Vec<Stored>,
}

impl History {
    /// A moment after all those before.
    pub fn tick(&mut self) -> Moment {
        self.clock += 1;
        self.clock
    }

    pub fn anomalies(&self) -> Vec<Anomaly> {
        let visible = records::Visible::of(self);
        let mut found = records::anomalies(self, &visible);
        found.extend(transactions::anomalies(self, &visible));
        found.extend(compaction::anomalies(self, &visible));
        found.extend(offsets::anomalies(self));
        found
    }

    /// Every record that was polled, with its consumer and the moment.
    pub fn polled(&self) -> impl Iterator<Item = (Consumer, Place, Value, Moment)> {
        self.polls.iter().flat_map(|(&consumer, polls)| {
            polls.iter().filter_map(move |poll| match *poll {
                Poll::Record { place, value, at } => Some((consumer, place, value, at)),
                Poll::Moved(_) => None,
            })
        })
    }

    /// Whether a send is to be seen, which in a transaction is for the transaction to decide.
    pub fn fate(&self, send: &Send) -> Outcome {
        match send.transaction {
            Some(id) if send.outcome != Outcome::Failed => self.transactions[id].outcome,
            _ => send.outcome,
        }
    }
}

/// A line for each event and each record that was served. The files' contents are left out.
impl Display for History {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut line = |event: &dyn Debug| writeln!(out, "{event:?}");
        self.sends.iter().try_for_each(|it| line(&it))?;
        self.transactions
            .iter()
            .enumerate()
            .try_for_each(|it| line(&it))?;
        self.commits.iter().try_for_each(|it| line(it))?;
        self.readings.iter().try_for_each(|it| line(it))?;
        for (consumer, polls) in &self.polls {
            polls.iter().try_for_each(|poll| line(&(consumer, poll)))?;
        }
        for served in &self.served {
            for (&offset, value) in &served.records {
                line(&(
                    "served by",
                    served.broker,
                    served.partition.at(offset),
                    value,
                ))?;
            }
        }
        Ok(())
    }
}

impl Transaction {
    /// The offsets that it commits.
    pub fn offsets(&self) -> impl Iterator<Item = Place> + use<> {
        let ends = self.inputs.iter();
        let ends = BTreeMap::from_iter(ends.map(|input| (input.partition, input.offset + 1)));
        (ends.into_iter()).map(|(partition, offset)| partition.at(offset))
    }
}

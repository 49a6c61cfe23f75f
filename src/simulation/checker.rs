//! What must hold, whatever has failed.
//!
//! - Replicas are identical below their high watermarks, for all time.
//! - An acknowledged batch is below one, and no batch is there twice.
//! - Every replica that the controller could elect has all that is below any.
//! - The latest offset never falls for a client that follows the leader epoch.
//! - A replica serves every committed record that is not expired or replaced, no other, and no
//!   key whose tombstone it lacks.
//! - A transaction takes effect whole, with its offset, or not at all, as its producer was told.
//! - No producer id is issued twice.

use std::collections::{BTreeMap, BTreeSet};

use super::broker::Broker;
use super::clients::TABLE;
use super::ledger::{Entry, Ledger, entries};
use super::{EVENTS, Topic};
use crate::metadata::Image;
use crate::model::{LeaderEpoch, Offset, ProducerId};
use crate::partition::Partition;
use crate::record::Batch;

/// What a transactional client knows of one thing that it did.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Story {
    /// A transaction that was aborted or abandoned.
    Uncommitted,
    CommitAsked,
    Committed,
    /// Outside any transaction.
    OffsetCommitted,
    OffsetRead(i64),
}

#[derive(Debug, Default, PartialEq)]
pub struct Checker {
    ledgers: BTreeMap<String, Ledger>,
    acknowledged: BTreeSet<u64>,
    producer_ids: BTreeSet<ProducerId>,
    /// By transactional id, and in the order of their numbers.
    stories: BTreeMap<&'static str, BTreeMap<u64, Story>>,
}

impl Checker {
    fn ledger(&mut self, replica: &Partition) -> &mut Ledger {
        let topic = replica.log().topic();
        if !self.ledgers.contains_key(topic) {
            self.ledgers.insert(topic.to_owned(), Ledger::default());
        }
        self.ledgers.get_mut(topic).unwrap()
    }

    pub fn note_append(&mut self, leader: &Partition, offset: Offset, mut batch: Batch) {
        let epoch = leader.leader_epoch();
        batch.header.place(offset, epoch);
        let earlier = self.ledger(leader).written.insert((epoch, offset), batch);
        assert_eq!(earlier, None, "epoch {epoch} wrote twice at {offset}");
    }

    pub fn note_acknowledgement(&mut self, leader: &Partition, offset: Offset, batch: &Batch) {
        self.observe(leader);
        let committed = self.ledger(leader).batch_at(offset).map(|it| &it.body);
        assert_eq!(committed, Some(&batch.body), "acknowledged at {offset}");
        self.acknowledged.extend(entries(batch)[0].1.number());
    }

    pub fn note_producer_id(&mut self, id: ProducerId) {
        assert!(self.producer_ids.insert(id), "{id} was issued twice");
    }

    pub fn note_story(&mut self, id: &'static str, number: u64, story: Story) {
        self.stories.entry(id).or_default().insert(number, story);
    }

    pub fn observe(&mut self, replica: &Partition) {
        self.ledger(replica).observe(replica);
    }

    pub fn check(&mut self, image: &Image, brokers: &[Broker]) {
        let nodes = brokers.iter().filter_map(Broker::node);
        for replica in nodes.flat_map(|node| node.replicas()) {
            self.observe(&replica);
        }
        let intact = brokers.iter().filter(|it| !it.has_unreported_loss(image));
        for node in intact.filter_map(Broker::node) {
            for replica in node.replicas() {
                let (id, topic) = (node.id, replica.log().topic());
                let (state, ledger) = (
                    super::partition(image, topic).unwrap(),
                    &self.ledgers[topic],
                );
                let could_lead = state.in_sync.contains(&id) || state.eligible.contains(&id);
                assert!(
                    !could_lead || ledger.is_shared_by(replica.log(), ledger.end),
                    "{id} could lead {topic}, but lacks committed records"
                );
            }
        }
    }

    pub fn check_served(
        &mut self,
        replica: &Partition,
        end: Offset,
        served: &BTreeMap<Offset, Entry>,
    ) {
        self.observe(replica);
        self.ledger(replica).check_served(replica, end, served);
    }

    /// Once every transaction has ended.
    pub fn check_stories(&self) {
        let shown = [EVENTS, TABLE].map(|topic| {
            BTreeSet::from_iter(
                self.ledgers[topic]
                    .visible
                    .values()
                    .filter_map(Entry::number),
            )
        });
        for (id, stories) in &self.stories {
            let mut offset = -1;
            for (&number, &story) in stories {
                let found = shown.each_ref().map(|values| values.contains(&number));
                let is_as_told = match story {
                    Story::Uncommitted => found == [false; 2],
                    Story::CommitAsked => found[0] == found[1],
                    Story::Committed => found == [true; 2],
                    Story::OffsetCommitted => true,
                    Story::OffsetRead(read) => read == offset,
                };
                assert!(
                    is_as_told,
                    "{number} of {id} is {story:?}, but shown in {found:?} after offset {offset}"
                );
                if found[0] || story == Story::OffsetCommitted {
                    offset = number as i64;
                }
            }
        }
    }

    pub fn was_acknowledged(&self, value: u64) -> bool {
        self.acknowledged.contains(&value)
    }

    /// Where a value was appended to [`EVENTS`].
    pub fn place_of(&self, value: u64) -> (LeaderEpoch, Offset) {
        let mut written = self.ledgers[EVENTS].written.iter();
        let found = written.find(|(_, batch)| entries(batch)[0].1.number() == Some(value));
        *found.expect("it was appended").0
    }

    pub fn committed_end(&self, topic: Topic) -> Offset {
        self.ledgers.get(topic).map_or(Offset(0), |it| it.end)
    }

    pub fn tombstones_dropped(&self) -> usize {
        self.ledgers.values().map(|it| it.tombstones_dropped).sum()
    }

    /// How much there was to check.
    pub fn tally(&self) -> [(&'static str, usize); 3] {
        let stories = self.stories.values().flat_map(BTreeMap::values);
        let committed = stories.filter(|story| **story == Story::Committed);
        [
            ("acknowledged values", self.acknowledged.len()),
            ("committed transactions", committed.count()),
            ("dropped tombstones", self.tombstones_dropped()),
        ]
    }
}

//! What must hold at every moment, whatever has failed.
//!
//! - Replicas are identical below their high watermarks, for all time.
//! - An acknowledged record is below one.
//! - Every replica that the controller could elect has synced all that is below any.
//! - The latest offset never falls for a client that follows the leader epoch.

use std::collections::BTreeSet;

use super::broker::Broker;
use super::log::Entry;
use super::quorum;
use crate::metadata::Image;
use crate::model::{LeaderEpoch, Offset};

#[derive(Debug, Default, PartialEq)]
pub struct Checker {
    pub seed: u64,
    /// The longest log that has been below a high watermark.
    committed: Vec<Entry>,
    acknowledged: BTreeSet<u64>,
    latest: (LeaderEpoch, Offset),
}

impl Checker {
    pub fn new(seed: u64) -> Self {
        Self {
            seed,
            ..Self::default()
        }
    }

    pub fn was_acknowledged(&self, value: u64) -> bool {
        self.acknowledged.contains(&value)
    }

    pub fn acknowledged_count(&self) -> usize {
        self.acknowledged.len()
    }

    pub fn check(&mut self, image: &Image, brokers: &mut [Broker]) {
        for broker in brokers.iter_mut() {
            self.check_committed(broker);
            self.check_latest_offset(broker);
        }
        let Some(partition) = quorum::partition(image) else {
            return;
        };
        for broker in brokers.iter().filter(|it| !it.has_unreported_loss(image)) {
            let (seed, id) = (self.seed, broker.id);
            if partition.in_sync.contains(&id) || partition.eligible.contains(&id) {
                assert!(
                    broker.log.synced().starts_with(&self.committed),
                    "seed {seed}: {id} could lead, but lacks committed records: {partition:?}"
                );
            }
        }
    }

    fn check_committed(&mut self, broker: &mut Broker) {
        let (seed, id, own) = (self.seed, broker.id, broker.log.committed());
        let (known, new) = own.split_at(own.len().min(self.committed.len()));
        assert!(
            self.committed.starts_with(known),
            "seed {seed}: {id} differs from another replica below the high watermark"
        );
        self.committed.extend(new);
        for (offset, value) in broker.acknowledged.drain(..) {
            let stored = self.committed.get(offset.0 as usize).map(|it| it.value);
            assert_eq!(stored, Some(value), "seed {seed}: {id} at {offset}");
            self.acknowledged.insert(value);
        }
    }

    fn check_latest_offset(&mut self, broker: &Broker) {
        if let Some(latest) = broker.latest_offset().filter(|it| it.0 >= self.latest.0) {
            assert!(
                latest.1 >= self.latest.1,
                "seed {}: the latest offset fell from {:?} to {latest:?}",
                self.seed,
                self.latest
            );
            self.latest = latest;
        }
    }
}

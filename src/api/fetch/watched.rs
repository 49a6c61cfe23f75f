//! One partition in a watch: what its reader wishes, may have, and has been told.

use std::rc::Rc;
use std::time::Instant;

use super::offer::{Advice, Bounds, Offer, Offers, Reader, Wish};
use crate::metadata::Image;
use crate::model::{ErrorCode, LeaderEpoch, NodeId};
use crate::partition::Partition;
use crate::replication::{self, Report};
use crate::shard::Shard;
use crate::storage::{Bound, Changes, Location, Log, Records, Subscription};

pub struct Watched {
    partition: Rc<Partition>,
    subscription: Rc<Subscription>,
    wish: Wish,
    /// Why a follower's wish was not taken as its report.
    refusal: Option<ErrorCode>,
    /// Where the wished offset is, and the size of its batch if that is known.
    found: Option<(Location, usize)>,
    /// The bounds that were last offered, and the serial of the first offers that had them.
    offered: Option<(Bounds, u64)>,
    /// The last bounds that are known to have reached the client.
    told: Option<Bounds>,
    /// Whether the wish has had an offer with neither advice nor an error.
    is_answered: bool,
}

impl Drop for Watched {
    fn drop(&mut self) {
        self.log().unsubscribe(&self.subscription);
    }
}

impl Watched {
    pub fn new(
        key: usize,
        partition: Rc<Partition>,
        wish: Wish,
        reader: &Reader,
        changes: &Rc<Changes>,
    ) -> Self {
        let subscription = Rc::new(Subscription::new(
            key,
            changes.clone(),
            wish.offset,
            reader.bound,
        ));
        partition.log().subscribe(subscription.clone());
        subscription.notify();
        Self {
            partition,
            subscription,
            wish,
            refusal: None,
            found: None,
            offered: None,
            told: None,
            is_answered: false,
        }
    }

    pub fn log(&self) -> &Rc<Log> {
        self.partition.log()
    }

    pub fn partition(&self) -> &Rc<Partition> {
        &self.partition
    }

    pub fn wish(&self) -> Wish {
        self.wish
    }

    pub fn set(&mut self, wish: Wish) {
        if wish.current_epoch != self.wish.current_epoch {
            (self.offered, self.told) = (None, None);
        }
        (self.wish, self.found, self.is_answered) = (wish, None, false);
        self.subscription.offset.set(wish.offset);
        self.subscription.notify();
    }

    /// Takes a follower's wish as its report, if it comes from the broker's current run, is of
    /// the current leader epoch, and follows on from this log.
    pub fn report(&mut self, reader: &Reader, shard: &Shard, image: &Image, now: Instant) {
        let Some((id, broker_epoch)) = reader.replica.filter(|_| !reader.is_mending) else {
            return;
        };
        let report = || {
            let is_current = image.broker(id).is_some_and(|it| it.epoch == broker_epoch);
            if !is_current || LeaderEpoch::from_wire(self.wish.current_epoch).is_none() {
                return Err(ErrorCode::NotLeaderOrFollower);
            }
            (self.partition).check_fetch(self.wish.current_epoch, true)?;
            let report = Report {
                broker_epoch,
                start: self.wish.start,
                synced: self.wish.offset,
            };
            if self.correction(reader)?.is_none()
                && self.partition.fetched(id, report, image, now)?
            {
                shard.propose(self.partition.id());
            }
            Ok(())
        };
        self.refusal = report().err();
    }

    /// Learns that the offers with this serial were sent. Returns whether nothing is left to
    /// say, in which case the partition is listed again only when it changes.
    pub fn settle(&mut self, answered: u64, reader: &Reader) -> bool {
        if let Some((bounds, _)) = self.offered.filter(|&(_, serial)| serial <= answered) {
            self.told = Some(bounds);
        }
        let is_settled = self.is_answered
            && self.wish.offset >= self.log().bound(reader.bound)
            && self.told == Some(self.bounds(reader))
            && self.check(reader).is_ok();
        if is_settled {
            self.subscription.rearm();
        }
        is_settled
    }

    pub fn check(&self, reader: &Reader) -> Result<(), ErrorCode> {
        if reader.is_mending {
            return Ok(());
        }
        self.refusal.map_or(Ok(()), Err)?;
        (self.partition).check_fetch(self.wish.current_epoch, reader.needs_leader)
    }

    fn bounds(&self, reader: &Reader) -> Bounds {
        let (log, cleans) = (self.log(), || self.partition.is_compacted());
        Bounds {
            start: log.start_offset(),
            high_watermark: log.high_watermark(),
            last_stable: log.last_stable_offset(),
            cleaning: reader
                .replica
                .filter(|_| cleans())
                .and_then(|_| log.cleaning_bound()),
        }
    }

    /// Adds the partition's offer. A throttled one takes its size from the `allowance`.
    pub fn offer(
        &mut self,
        key: usize,
        (reader, shard): (&Reader, &Shard),
        allowance: &mut Option<usize>,
        offers: &mut Offers,
    ) -> Result<(), ErrorCode> {
        self.check(reader)?;
        let bounds = self.bounds(reader);
        let mut offer = Offer::new(key, Ok(bounds));
        offer.advice = match self.correction(reader) {
            Ok(None) => self.nearest(reader, shard).map(Advice::ReadFrom),
            correction if self.partition.is_leader() => correction?,
            // A follower may merely be behind, and must make no consumer give up its position.
            _ => return Err(ErrorCode::NotLeaderOrFollower),
        };
        if offer.advice.is_none() && self.log().has_records_at(self.wish.offset, reader.bound)? {
            let throttles = |(id, _)| self.partition.throttles(id);
            let allowance = allowance
                .as_mut()
                .filter(|_| !reader.is_mending && reader.replica.is_some_and(throttles));
            offer.is_throttled = allowance.is_some();
            offer.max_bytes =
                (self.wish.max_bytes).min(allowance.as_deref().map_or(usize::MAX, |it| *it));
            if allowance.as_deref() != Some(&0) {
                offer.available = self.available(offer.max_bytes, reader.bound);
            }
            if let Some(allowance) = allowance {
                *allowance = allowance.saturating_sub(offer.available);
            }
        }
        offers.available += offer.available;
        offers.estimated |= offer.available > 0 && self.found.is_none();
        offers.urgent |= offer.advice.is_some() || self.is_pressing(bounds, reader);
        offers.list.push(offer);
        Ok(())
    }

    fn available(&mut self, max_bytes: usize, bound: Bound) -> usize {
        let (log, offset) = (self.partition.log(), self.wish.offset);
        if self.found.is_none() {
            self.found = log.locate_cached(offset);
        }
        let (location, first_size) = self.found.unzip();
        (log.bytes_from(offset, location, max_bytes, bound)).max(first_size.unwrap_or(1))
    }

    /// Whether a follower must hear of these bounds without waiting for records.
    fn is_pressing(&self, bounds: Bounds, reader: &Reader) -> bool {
        let differs = |told: Bounds| {
            told.start != bounds.start
                || (reader.is_eager && told.high_watermark != bounds.high_watermark)
        };
        reader.replica.is_some() && self.told.is_none_or(differs)
    }

    /// What to tell a reader whose position is not in this log.
    fn correction(&self, reader: &Reader) -> Result<Option<Advice>, ErrorCode> {
        let (offset, is_follower) = (self.wish.offset, reader.replica.is_some());
        if offset < self.log().start_offset() {
            return (is_follower.then_some(Some(Advice::Restart)))
                .ok_or(ErrorCode::OffsetOutOfRange);
        }
        let last_epoch = self.wish.last_fetched_epoch;
        if is_follower {
            let parting = self.partition.divergence_from(last_epoch, offset)?;
            return Ok(parting.map(Advice::Diverged));
        }
        let Some(fetched) = last_epoch else {
            let is_in_range = offset <= self.log().end_offset();
            return is_in_range
                .then_some(None)
                .ok_or(ErrorCode::OffsetOutOfRange);
        };
        let end = self.partition.end_of_epoch(fetched);
        let end = end.ok_or(ErrorCode::OffsetOutOfRange)?;
        Ok(replication::divergence((fetched, offset), end).map(Advice::Diverged))
    }

    fn nearest(&self, reader: &Reader, shard: &Shard) -> Option<NodeId> {
        let rack = reader.rack.as_deref()?;
        self.partition
            .nearest(rack, self.wish.offset, &shard.view().image)
    }

    /// Notes that `offer` is part of the offers with this serial.
    pub fn note_offered(&mut self, offer: &Offer, serial: u64) {
        let heeded = offer.bounds.ok().filter(|_| offer.advice.is_none());
        if self.offered.map(|(bounds, _)| bounds) != heeded {
            self.offered = heeded.map(|bounds| (bounds, serial));
        }
        self.is_answered = heeded.is_some();
    }

    pub fn note_read(&mut self, records: &Records) {
        self.found = self
            .found
            .or(records.location.map(|location| (location, 1)));
    }
}

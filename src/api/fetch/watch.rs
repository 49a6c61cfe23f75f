//! The owner's side of a fetch session: its partitions there, and which of them have news.
//!
//! Only partitions that have changed, have records left or are failing are looked at, so a
//! fetch costs nothing for the quiet ones.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::rc::Rc;
use std::task::Poll;

use futures::StreamExt;
use rustc_hash::FxHashMap;

use crate::model::{ErrorCode, LeaderEpoch, Offset, ShardId};
use crate::partition::Partition;
use crate::shard::{Place, Shard};
use crate::storage::{Bound, Changes, Location, ReadError, Records, Subscription};

/// How many partitions of one fetch are read from the disk at once.
const PARALLEL_READS: usize = 16;

/// The session's shard, and its number there.
pub type WatchId = (ShardId, u64);

/// What a client asks of one partition.
#[derive(Clone, Copy)]
pub struct Wish {
    pub offset: Offset,
    pub max_bytes: usize,
    pub current_epoch: i32,
    pub last_fetched_epoch: Option<LeaderEpoch>,
}

/// Partitions go by their keys in the session.
pub enum Edit {
    Set(usize, Place, Wish),
    Remove(usize),
}

#[derive(Clone, Copy, PartialEq)]
pub struct Bounds {
    pub start: Offset,
    pub high_watermark: Offset,
}

pub struct Offer {
    pub key: usize,
    pub bounds: Result<Bounds, ErrorCode>,
    /// Where the log parts from what the client has read, if it does.
    pub diverged: Option<(LeaderEpoch, Offset)>,
    /// What counts towards `min_bytes`.
    pub available: usize,
    /// The partition's limit.
    pub max_bytes: usize,
    /// Empty if they are on disk, or beyond what the response can hold.
    pub records: Records,
}

impl Offer {
    pub fn failed(key: usize, code: ErrorCode) -> Self {
        Self {
            key,
            bounds: Err(code),
            diverged: None,
            available: 0,
            max_bytes: 0,
            records: Records::default(),
        }
    }
}

#[derive(Default)]
pub struct Offers {
    pub list: Vec<Offer>,
    pub available: usize,
    /// Whether `available` may be too high.
    pub estimated: bool,
    /// Whether there is something that the client must hear at once.
    pub urgent: bool,
}

pub struct Read {
    pub key: usize,
    pub max_bytes: usize,
    pub at_least_one: bool,
}

#[derive(Default)]
struct Watches(RefCell<FxHashMap<WatchId, Rc<Watch>>>);

#[derive(Default)]
pub struct Watch {
    entries: RefCell<FxHashMap<usize, Result<Entry, ErrorCode>>>,
    changes: Rc<Changes>,
    /// The keys to look at.
    listed: RefCell<Vec<usize>>,
    /// Counts the waits. Each ends the one before it.
    waits: Cell<u64>,
}

struct Entry {
    partition: Rc<Partition>,
    subscription: Rc<Subscription>,
    wish: Wish,
    /// Where the wished offset is, and the size of its batch if that is known.
    found: Option<(Location, usize)>,
    /// The bounds that were last offered, if there was nothing else to say.
    quiet: Option<Bounds>,
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.partition.log().unsubscribe(&self.subscription);
    }
}

impl Watch {
    pub fn find(shard: &Shard, id: WatchId) -> Rc<Self> {
        shard
            .state::<Watches>()
            .0
            .borrow_mut()
            .entry(id)
            .or_default()
            .clone()
    }

    pub fn close(shard: &Shard, id: WatchId) {
        if let Some(watch) = shard.state::<Watches>().0.borrow_mut().remove(&id) {
            watch.end_wait();
        }
    }

    fn end_wait(&self) -> u64 {
        self.waits.update(|count| count + 1);
        self.changes.signal.raise();
        self.waits.get()
    }

    /// Begins a request.
    pub fn edit(&self, shard: &Shard, edits: Vec<Edit>) {
        let (entries, listed) = (
            &mut *self.entries.borrow_mut(),
            &mut *self.listed.borrow_mut(),
        );
        let mut added = false;
        for edit in edits {
            match edit {
                Edit::Remove(key) => drop(entries.remove(&key)),
                Edit::Set(key, place, wish) => match entries.get_mut(&key) {
                    Some(Ok(entry)) => entry.set(wish),
                    _ => {
                        entries.insert(
                            key,
                            shard
                                .partition(place)
                                .map(|partition| Entry::new(key, partition, wish, &self.changes)),
                        );
                        listed.push(key);
                        added = true;
                    }
                },
            }
        }
        self.changes.drain_into(listed);
        if added {
            listed.sort_unstable();
            listed.dedup();
        }
        listed.retain(|key| match entries.get(key) {
            Some(Ok(entry))
                if entry.quiet == Some(entry.bounds()) && !entry.partition.log().is_closed() =>
            {
                entry.subscription.rearm();
                false
            }
            entry => entry.is_some(),
        });
    }

    /// The offers once they reach `at_least` bytes or are urgent. Empty if a later wait begins.
    pub async fn offers(&self, at_least: usize, max_bytes: usize) -> Offers {
        let wait = self.end_wait();
        poll_fn(|context| {
            if self.waits.get() != wait {
                return Poll::Ready(Offers::default());
            }
            while self.changes.signal.poll_take(context).is_ready() {}
            let offers = self.look();
            if offers.available >= at_least || offers.urgent {
                Poll::Ready(self.fill(offers, max_bytes))
            } else {
                Poll::Pending
            }
        })
        .await
    }

    fn look(&self) -> Offers {
        let (entries, listed) = (
            &mut *self.entries.borrow_mut(),
            &mut *self.listed.borrow_mut(),
        );
        self.changes.drain_into(listed);
        let mut offers = Offers {
            list: Vec::with_capacity(listed.len()),
            ..Offers::default()
        };
        for &key in &*listed {
            let entry = entries
                .get_mut(&key)
                .expect("a listed key has an entry")
                .as_mut();
            let offer = entry.map_err(|code| *code).and_then(|entry| {
                let offer = entry.offer(key)?;
                offers.estimated |= offer.available > 0 && entry.found.is_none();
                Ok(offer)
            });
            let offer = offers
                .list
                .push_mut(offer.unwrap_or_else(|code| Offer::failed(key, code)));
            offers.available += offer.available;
            offers.urgent |= offer.bounds.is_err() || offer.diverged.is_some();
        }
        offers
    }

    /// Adds the records that are in memory, which costs little even if they are not taken.
    fn fill(&self, mut offers: Offers, mut max_bytes: usize) -> Offers {
        let mut entries = self.entries.borrow_mut();
        for offer in &mut offers.list {
            let Some(Ok(entry)) = entries.get_mut(&offer.key) else {
                continue;
            };
            entry.quiet = offer
                .bounds
                .ok()
                .filter(|_| offer.available == 0 && offer.diverged.is_none());
            if offer.available > 0 && max_bytes > 0 {
                let cached = entry.partition.log().read_cached(
                    entry.wish.offset,
                    offer.max_bytes,
                    Bound::HighWatermark,
                );
                offer.records = cached.ok().flatten().unwrap_or_default();
                max_bytes = max_bytes.saturating_sub(offer.records.size);
            }
        }
        offers
    }

    /// Gives each read's records, and whether they came from the disk.
    pub async fn read<Tag>(
        &self,
        reads: Vec<(Tag, Read)>,
    ) -> Vec<(Tag, Result<(Records, bool), ErrorCode>)> {
        let read = async |(tag, read)| (tag, self.read_one(read).await);
        futures::stream::iter(reads)
            .map(read)
            .buffer_unordered(PARALLEL_READS)
            .collect()
            .await
    }

    async fn read_one(&self, read: Read) -> Result<(Records, bool), ErrorCode> {
        let (log, offset) = match self.entries.borrow().get(&read.key) {
            Some(Ok(entry)) => (entry.partition.log().clone(), entry.wish.offset),
            _ => return Err(ErrorCode::UnknownTopicOrPartition),
        };
        let cold = log.has_records_at(offset, Bound::HighWatermark)?
            && log.locate_cached(offset).is_none();
        let records = log
            .read(
                offset,
                read.max_bytes,
                read.at_least_one,
                Bound::HighWatermark,
            )
            .await?;
        if let Some(Ok(entry)) = self.entries.borrow_mut().get_mut(&read.key) {
            entry.found = entry
                .found
                .or(records.location.map(|location| (location, 1)));
        }
        Ok((records, cold))
    }
}

impl Entry {
    fn new(key: usize, partition: Rc<Partition>, wish: Wish, changes: &Rc<Changes>) -> Self {
        let subscription = Rc::new(Subscription::new(
            key,
            changes.clone(),
            wish.offset,
            Bound::HighWatermark,
        ));
        partition.log().subscribe(subscription.clone());
        subscription.notify();
        Self {
            partition,
            subscription,
            wish,
            found: None,
            quiet: None,
        }
    }

    fn set(&mut self, wish: Wish) {
        (self.wish, self.found, self.quiet) = (wish, None, None);
        self.subscription.offset.set(wish.offset);
        self.subscription.notify();
    }

    fn bounds(&self) -> Bounds {
        Bounds {
            start: self.partition.start_offset(),
            high_watermark: self.partition.high_watermark(),
        }
    }

    fn offer(&mut self, key: usize) -> Result<Offer, ErrorCode> {
        let Wish {
            offset,
            max_bytes,
            current_epoch,
            ..
        } = self.wish;
        self.partition.check_epoch(current_epoch)?;
        let (bounds, diverged) = (self.bounds(), self.divergence()?);
        let mut offer = Offer {
            key,
            bounds: Ok(bounds),
            diverged,
            available: 0,
            max_bytes,
            records: Records::default(),
        };
        let log = self.partition.log();
        if diverged.is_none() && log.has_records_at(offset, Bound::HighWatermark)? {
            if self.found.is_none() {
                self.found = log.locate_cached(offset);
            }
            let (location, first_size) = self
                .found
                .map_or((None, 1), |(location, size)| (Some(location), size));
            offer.available = log
                .bytes_from(offset, location, max_bytes, Bound::HighWatermark)
                .max(first_size);
        }
        Ok(offer)
    }

    fn divergence(&self) -> Result<Option<(LeaderEpoch, Offset)>, ReadError> {
        let Some(fetched) = self.wish.last_fetched_epoch else {
            return Ok(None);
        };
        let end = self
            .partition
            .end_of_epoch(fetched)
            .filter(|_| self.wish.offset >= self.partition.start_offset());
        let (epoch, end) = end.ok_or(ReadError::OutOfRange)?;
        Ok((epoch < fetched || end < self.wish.offset).then_some((epoch, end)))
    }
}

//! The owner's side of a fetch session: its partitions there, and which of them have news.
//!
//! Only partitions that have changed, have records left or are failing are looked at, so a
//! fetch costs nothing for the quiet ones.

use std::cell::{Cell, Ref, RefCell};
use std::future::poll_fn;
use std::rc::Rc;
use std::task::Poll;

use futures::StreamExt;
use rustc_hash::FxHashMap;

use super::offer::{Offer, Offers, Reader, Wish};
use super::watched::Watched;
use crate::model::{ErrorCode, ShardId};
use crate::runtime;
use crate::shard::{Place, Shard};
use crate::storage::{Changes, Records};

/// How many partitions of one fetch are read from the disk at once.
const PARALLEL_READS: usize = 16;

/// The session's shard, and its number there.
pub type WatchId = (ShardId, u64);

/// Partitions go by their keys in the session.
pub enum Edit {
    Set(usize, Place, Wish),
    Remove(usize),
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
    reader: RefCell<Option<Reader>>,
    entries: RefCell<FxHashMap<usize, Result<Watched, ErrorCode>>>,
    changes: Rc<Changes>,
    /// The keys to look at.
    listed: RefCell<Vec<usize>>,
    /// Counts the waits. Each ends the one before it, and is the serial of its offers.
    waits: Cell<u64>,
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

    fn reader(&self) -> Ref<'_, Reader> {
        let reader = self.reader.borrow();
        Ref::map(reader, |it| it.as_ref().expect("a request has begun"))
    }

    /// Begins a request. The last response was made of the offers with the serial `answered`.
    pub fn edit(&self, shard: &Shard, reader: Reader, edits: Vec<Edit>, answered: u64) {
        let (entries, listed) = (
            &mut *self.entries.borrow_mut(),
            &mut *self.listed.borrow_mut(),
        );
        let reporting = reader.replica.map(|_| (shard.view(), runtime::now()));
        let mut added = false;
        for edit in edits {
            let (key, place, wish) = match edit {
                Edit::Set(key, place, wish) => (key, place, wish),
                Edit::Remove(key) => {
                    entries.remove(&key);
                    continue;
                }
            };
            let entry = entries
                .entry(key)
                .or_insert(Err(ErrorCode::UnknownTopicOrPartition));
            if let Ok(watched) = entry {
                watched.set(wish);
            } else {
                let watch = |partition| Watched::new(key, partition, wish, &reader, &self.changes);
                *entry = shard.replica(place).map(watch);
                listed.push(key);
                added = true;
            }
            if let (Ok(watched), Some((view, now))) = (entry, &reporting) {
                watched.report(&reader, shard, &view.image, *now);
            }
        }
        self.changes.drain_into(listed);
        if added {
            listed.sort_unstable();
            listed.dedup();
        }
        listed.retain(|key| match entries.get_mut(key) {
            Some(Ok(watched)) => !watched.settle(answered, &reader),
            entry => entry.is_some(),
        });
        self.reader.replace(Some(reader));
    }

    /// The offers once they reach `at_least` bytes or are urgent. Empty if a later wait begins.
    pub async fn offers(&self, shard: &Shard, at_least: usize, max_bytes: usize) -> Offers {
        let wait = self.end_wait();
        poll_fn(|context| {
            if self.waits.get() != wait {
                return Poll::Ready(Offers::default());
            }
            while self.changes.signal.poll_take(context).is_ready() {}
            let offers = self.look(shard);
            if offers.available >= at_least || offers.urgent {
                Poll::Ready(self.fill(offers, max_bytes))
            } else {
                Poll::Pending
            }
        })
        .await
    }

    fn look(&self, shard: &Shard) -> Offers {
        let (entries, listed, reader) = (
            &mut *self.entries.borrow_mut(),
            &mut *self.listed.borrow_mut(),
            &*self.reader(),
        );
        self.changes.drain_into(listed);
        let mut offers = Offers {
            list: Vec::with_capacity(listed.len()),
            serial: self.waits.get(),
            ..Offers::default()
        };
        let mut allowance = reader.replica.and_then(|_| shard.allowance_as_leader());
        for &key in &*listed {
            let offered = match entries.get_mut(&key).expect("a listed key has an entry") {
                Ok(watched) => watched.offer(key, (reader, shard), &mut allowance, &mut offers),
                Err(code) => Err(*code),
            };
            if let Err(code) = offered {
                offers.list.push(Offer::new(key, Err(code)));
                offers.urgent = true;
            }
        }
        offers
    }

    /// Adds the records that are in memory, which costs little even if they are not taken.
    fn fill(&self, mut offers: Offers, mut max_bytes: usize) -> Offers {
        let (mut entries, bound) = (self.entries.borrow_mut(), self.reader().bound);
        for offer in &mut offers.list {
            let Some(Ok(watched)) = entries.get_mut(&offer.key) else {
                continue;
            };
            watched.note_offered(offer, offers.serial);
            if offer.available > 0 && max_bytes > 0 {
                let offset = watched.wish().offset;
                let cached = watched.log().read_cached(offset, offer.max_bytes, bound);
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

    /// The replica's role may change at any wait, so it is checked before and after the read.
    async fn read_one(&self, read: Read) -> Result<(Records, bool), ErrorCode> {
        let (partition, offset) =
            self.with_served(read.key, |it| (it.partition().clone(), it.wish().offset))?;
        let (log, bound) = (partition.log(), self.reader().bound);
        let cold = log.has_records_at(offset, bound)? && log.locate_cached(offset).is_none();
        let records = log
            .read(offset, read.max_bytes, read.at_least_one, bound)
            .await
            .map_err(|error| partition.read_failure(error))?;
        self.with_served(read.key, |watched| watched.note_read(&records))?;
        Ok((records, cold))
    }

    fn with_served<T>(
        &self,
        key: usize,
        action: impl FnOnce(&mut Watched) -> T,
    ) -> Result<T, ErrorCode> {
        match self.entries.borrow_mut().get_mut(&key) {
            Some(Ok(watched)) => watched.check(&self.reader()).map(|()| action(watched)),
            _ => Err(ErrorCode::UnknownTopicOrPartition),
        }
    }
}

//! The connection's side of a fetch session: which partitions it has, and what was last said.
//!
//! A session lives and ends with its connection. A client that reconnects is told that its
//! session is unknown, and starts another. Fetches without a session use one all the same,
//! so that owners keep their place from one to the next.
//!
//! # Limits
//! A session that grows past its shard's share does not wait, and ends with its response.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use kafka_protocol::messages::fetch_request::FetchPartition;
use kafka_protocol::messages::{FetchRequest, TopicName};
use slab::Slab;
use uuid::Uuid;

use super::offer::{Bounds, Offer, Offers, Reader, Wish};
use super::watch::{Edit, Read, Watch, WatchId};
use crate::api::{Context, Rights};
use crate::model::{ErrorCode, LeaderEpoch, Offset, ShardId, TopicId};
use crate::runtime::Charge;
use crate::security::acl::Operation;
use crate::shard::{Place, Shard, TopicRef, View};
use crate::storage::Records;

pub const FIRST_WITH_TOPIC_IDS: i16 = 13;

const NO_SESSION: i32 = 0;
const OPENING_EPOCH: i32 = 0;
const CLOSING_EPOCH: i32 = -1;

/// A session with more partitions than this that have no owner ends with its response. A client
/// can make up any number of them, and each request looks them up again.
const UNPLACED_MAX: usize = 1_000;

/// About what a session takes here and on its owners while its fetch waits, and what each place
/// for a partition adds.
const SESSION_SIZE: usize = 4 << 10;
const ENTRY_SIZE: usize = 400;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum TopicKey {
    Name(Rc<str>),
    Id(Uuid),
}

impl TopicKey {
    pub fn as_ref(&self) -> TopicRef<'_> {
        match self {
            Self::Name(name) => TopicRef::Name(name),
            Self::Id(id) => TopicRef::Id(TopicId(*id)),
        }
    }
}

pub struct Entry {
    pub topic: TopicKey,
    pub index: i32,
    wish: Wish,
    place: Result<Place, ErrorCode>,
    /// Its place in responses. One that gets records moves to the back, so that all get some.
    turn: u64,
    told: Option<Bounds>,
}

impl Entry {
    fn look_up(&self, view: &View, rights: &Rights) -> Result<Place, ErrorCode> {
        let route = rights.route(Operation::Read, self.topic.as_ref(), view)?;
        route.place(self.index)
    }
}

#[derive(Default)]
struct Owner {
    partitions: usize,
    edits: Vec<Edit>,
    /// The serial of its offers that the last response was made of.
    answered: u64,
}

#[derive(Default)]
struct WatchCount(Cell<u64>);

pub struct Session {
    shard: Rc<Shard>,
    watch: WatchId,
    pub id: i32,
    next_epoch: i32,
    uses_ids: bool,
    /// Whether the response has only what changed.
    incremental: bool,
    entries: Slab<Entry>,
    keys: HashMap<(TopicKey, i32), usize>,
    /// The entries that have no owner. Each request looks them up again.
    unplaced: BTreeSet<usize>,
    owners: BTreeMap<ShardId, Owner>,
    next_turn: u64,
    /// Those by which the entries were placed.
    rights: Rights,
    pub reader: Reader,
    charge: Charge,
    is_paid_for: bool,
}

impl Session {
    /// Applies a request to the connection's session, or to a new one.
    pub fn resume<'a>(
        kept: &'a mut Option<Box<Self>>,
        request: &FetchRequest,
        context: &Context,
        rights: Rights,
        reader: Reader,
    ) -> Result<&'a mut Self, ErrorCode> {
        let incremental = !matches!(request.session_epoch, OPENING_EPOCH | CLOSING_EPOCH);
        let uses_ids = context.version >= FIRST_WITH_TOPIC_IDS;
        kept.take_if(|it| it.reader.replica != reader.replica);
        let open = || Box::new(Self::new(&context.shard, &rights, &reader));
        let session = kept.get_or_insert_with(open);
        session.reader = reader;
        if incremental {
            session.check(request, uses_ids)?;
        } else if request.session_epoch == OPENING_EPOCH {
            session.id = fastrand::i32(1..);
        } else {
            session.id = NO_SESSION;
        }
        (session.incremental, session.uses_ids) = (incremental, uses_ids);
        session.next_epoch = request.session_epoch.checked_add(1).unwrap_or(1);
        let view = context.shard.view();
        session.adopt(rights, &view);
        session.apply(request, &view);
        session.pay(context);
        if (session.entries.is_empty() && incremental) || session.is_overgrown() {
            session.id = NO_SESSION;
        }
        Ok(session)
    }

    fn new(shard: &Rc<Shard>, rights: &Rights, reader: &Reader) -> Self {
        let count = &shard.state::<WatchCount>().0;
        Self {
            watch: (shard.id(), count.replace(count.get() + 1)),
            shard: shard.clone(),
            id: NO_SESSION,
            next_epoch: OPENING_EPOCH,
            uses_ids: false,
            incremental: false,
            entries: Slab::new(),
            keys: HashMap::new(),
            unplaced: BTreeSet::new(),
            owners: BTreeMap::new(),
            next_turn: 0,
            rights: rights.clone(),
            reader: reader.clone(),
            charge: shard.budgets.sessions.charge(0),
            is_paid_for: true,
        }
    }

    fn pay(&mut self, context: &Context) {
        let made_up_names = (self.unplaced.iter()).map(|&key| match &self.entries[key].topic {
            TopicKey::Name(name) => name.len(),
            TopicKey::Id(_) => 0,
        });
        let names =
            made_up_names.sum::<usize>() + context.client_id.as_ref().map_or(0, |id| id.len());
        let size = SESSION_SIZE + self.entries.capacity() * ENTRY_SIZE + names;
        let room = self.charge.bytes() + self.shard.budgets.sessions.room();
        self.is_paid_for = size <= room || context.client.is_follower.get();
        if self.is_paid_for {
            self.charge.set(size);
        }
    }

    /// If not, it lasts for one request, which stays charged in its place.
    pub fn is_paid_for(&self) -> bool {
        self.is_paid_for
    }

    fn check(&self, request: &FetchRequest, uses_ids: bool) -> Result<(), ErrorCode> {
        if self.id == NO_SESSION || request.session_id != self.id {
            Err(ErrorCode::FetchSessionIdNotFound)
        } else if request.session_epoch != self.next_epoch {
            Err(ErrorCode::InvalidFetchSessionEpoch)
        } else if uses_ids != self.uses_ids {
            Err(ErrorCode::FetchSessionTopicIdError)
        } else {
            Ok(())
        }
    }

    /// Takes the entries that the client may no longer read away from their owners.
    fn adopt(&mut self, rights: Rights, view: &View) {
        if rights.are_still(&self.rights) {
            return;
        }
        let lost = self
            .entries
            .iter()
            .filter(|(_, entry)| entry.place.is_ok() && entry.look_up(view, &rights).is_err());
        for key in Vec::from_iter(lost.map(|(key, _)| key)) {
            self.unplace(key);
        }
        self.rights = rights;
    }

    /// Fails the offers of records that the client lost the right to while it waited.
    pub fn withhold(&self, offers: &mut [Offer], rights: &Rights) {
        if rights.are_still(&self.rights) {
            return;
        }
        let view = self.shard.view();
        for offer in offers.iter_mut().filter(|offer| offer.records.size > 0) {
            if let Err(code) = self.entries[offer.key].look_up(&view, rights) {
                *offer = Offer::new(offer.key, Err(code));
            }
        }
    }

    fn apply(&mut self, request: &FetchRequest, view: &View) {
        let first_turn = self.next_turn;
        for topic in &request.topics {
            let name = self.topic_key(&topic.topic, topic.topic_id);
            topic
                .partitions
                .iter()
                .for_each(|partition| self.set(&name, partition, first_turn, view));
        }
        let mut dropped = Vec::new();
        if self.incremental {
            for topic in &request.forgotten_topics_data {
                let name = self.topic_key(&topic.topic, topic.topic_id);
                dropped.extend(
                    topic
                        .partitions
                        .iter()
                        .filter_map(|&index| self.keys.get(&(name.clone(), index))),
                );
            }
        } else {
            dropped.extend(
                self.entries
                    .iter()
                    .filter(|(_, entry)| entry.turn < first_turn)
                    .map(|(key, _)| key),
            );
        }
        for key in dropped {
            self.remove(key);
        }
        for key in std::mem::take(&mut self.unplaced) {
            self.place(key, view);
        }
    }

    fn topic_key(&self, name: &TopicName, id: Uuid) -> TopicKey {
        if self.uses_ids {
            TopicKey::Id(id)
        } else {
            TopicKey::Name(name.as_str().into())
        }
    }

    fn set(&mut self, topic: &TopicKey, asked: &FetchPartition, first_turn: u64, view: &View) {
        let wish = Wish {
            offset: Offset(asked.fetch_offset),
            start: Offset(asked.log_start_offset),
            max_bytes: usize::try_from(asked.partition_max_bytes).unwrap_or_default(),
            current_epoch: asked.current_leader_epoch,
            last_fetched_epoch: LeaderEpoch::from_wire(asked.last_fetched_epoch),
        };
        let turn = self.take_turn();
        let key = *self
            .keys
            .entry((topic.clone(), asked.partition))
            .or_insert_with(|| {
                let place = Err(ErrorCode::UnknownTopicOrPartition);
                self.entries.insert(Entry {
                    topic: topic.clone(),
                    index: asked.partition,
                    wish,
                    place,
                    turn,
                    told: None,
                })
            });
        let entry = &mut self.entries[key];
        if std::mem::replace(&mut entry.wish, wish).current_epoch != wish.current_epoch {
            entry.told = None;
        }
        if !self.incremental && entry.turn < first_turn {
            (entry.turn, entry.told) = (turn, None);
        }
        // The name may have passed to a new topic since the last request.
        let place = entry.place;
        match place
            .ok()
            .filter(|place| view.route_by_id(place.id.topic).is_some())
        {
            Some(place) => self.owner(place).edits.push(Edit::Set(key, place, wish)),
            None => self.unplace(key),
        }
    }

    fn take_turn(&mut self) -> u64 {
        self.next_turn += 1;
        self.next_turn - 1
    }

    fn owner(&mut self, place: Place) -> &mut Owner {
        self.owners.entry(place.shard).or_default()
    }

    fn place(&mut self, key: usize, view: &View) {
        let entry = &mut self.entries[key];
        entry.place = entry.look_up(view, &self.rights);
        let wish = entry.wish;
        let Ok(place) = entry.place else {
            self.unplaced.insert(key);
            return;
        };
        let owner = self.owner(place);
        owner.partitions += 1;
        owner.edits.push(Edit::Set(key, place, wish));
    }

    fn unplace(&mut self, key: usize) {
        self.unplaced.insert(key);
        if let Ok(place) = std::mem::replace(
            &mut self.entries[key].place,
            Err(ErrorCode::UnknownTopicOrPartition),
        ) {
            let owner = self.owner(place);
            owner.partitions -= 1;
            owner.edits.push(Edit::Remove(key));
        }
    }

    fn remove(&mut self, key: usize) {
        if self.entries.contains(key) {
            self.unplace(key);
            self.unplaced.remove(&key);
            let entry = self.entries.remove(key);
            self.keys.remove(&(entry.topic, entry.index));
        }
    }

    pub fn shard(&self) -> &Shard {
        &self.shard
    }

    pub fn entry(&self, key: usize) -> &Entry {
        &self.entries[key]
    }

    pub fn turn(&self, key: usize) -> u64 {
        self.entries[key].turn
    }

    /// As in Kafka, unknown partitions do not end the wait for known ones. A follower must hear
    /// of them at once, since they are about to become known.
    pub fn may_wait(&self) -> bool {
        self.is_paid_for
            && !self.owners.is_empty()
            && (self.reader.replica.is_none() || self.unplaced.is_empty())
    }

    pub fn is_overgrown(&self) -> bool {
        self.unplaced.len() > UNPLACED_MAX || !self.is_paid_for
    }

    pub fn is_placed(&self, key: usize) -> bool {
        self.entries[key].place.is_ok()
    }

    pub fn lookup_failures(&self) -> impl Iterator<Item = Offer> {
        self.unplaced
            .iter()
            .filter_map(|&key| Some(Offer::new(key, Err(self.entries[key].place.err()?))))
    }

    /// Tells the owners of a new request, and gets what each has now. Once for each request.
    pub async fn begin(&mut self, max_bytes: usize) -> Vec<(ShardId, Offers)> {
        let watch = self.watch;
        self.owners
            .extract_if(.., |_, owner| owner.partitions == 0)
            .for_each(|(owner, _)| close(&self.shard, owner, watch));
        let calls = self.owners.iter_mut().map(|(&id, owner)| {
            let (edits, answered) = (std::mem::take(&mut owner.edits), owner.answered);
            let reader = self.reader.clone();
            self.shard.call(id, async move |shard| {
                let watch = Watch::find(&shard, watch);
                watch.edit(&shard, reader, edits, answered);
                (id, watch.offers(&shard, 0, max_bytes).await)
            })
        });
        futures::future::join_all(calls).await
    }

    /// What each owner has now.
    pub async fn collect(&self, max_bytes: usize) -> Vec<(ShardId, Offers)> {
        let ask = async |&owner| (owner, self.ask(owner, 0, max_bytes).await);
        futures::future::join_all(self.owners.keys().map(ask)).await
    }

    /// One owner's offers, once they reach `at_least` bytes.
    pub fn ask(
        &self,
        owner: ShardId,
        at_least: usize,
        max_bytes: usize,
    ) -> impl Future<Output = Offers> + use<> {
        let watch = self.watch;
        self.shard.call(owner, async move |shard| {
            Watch::find(&shard, watch)
                .offers(&shard, at_least, max_bytes)
                .await
        })
    }

    pub async fn read(
        &self,
        reads: Vec<(usize, Read)>,
    ) -> impl Iterator<Item = (usize, Result<(Records, bool), ErrorCode>)> + use<> {
        let mut by_owner = BTreeMap::<_, Vec<_>>::new();
        for (tag, read) in reads {
            let place = self.entries[read.key].place.expect("an offer has an owner");
            by_owner.entry(place.shard).or_default().push((tag, read));
        }
        let watch = self.watch;
        let ask = |(owner, reads)| {
            self.shard.call(owner, async move |shard| {
                Watch::find(&shard, watch).read(reads).await
            })
        };
        futures::future::join_all(by_owner.into_iter().map(ask))
            .await
            .into_iter()
            .flatten()
    }

    /// Notes which of an owner's offers the response is made of.
    pub fn choose(&mut self, owner: ShardId, offers: &Offers) {
        let owner = self.owners.get_mut(&owner).expect("offers have an owner");
        owner.answered = offers.serial;
    }

    /// Notes what the client is about to be told. False if it knows that already.
    pub fn tell(&mut self, offer: &Offer) -> bool {
        if offer.records.size > 0 {
            self.entries[offer.key].turn = self.take_turn();
        }
        // A client that gets advice takes no notice of the bounds.
        let heeded = offer.bounds.ok().filter(|_| offer.advice.is_none());
        let told = std::mem::replace(&mut self.entries[offer.key].told, heeded);
        !self.incremental || told.is_none() || told != heeded || offer.records.size > 0
    }

    /// Has the next request look up a partition that may have left its owner.
    pub fn doubt(&mut self, offer: &Offer) {
        use ErrorCode::{NotLeaderOrFollower, UnknownTopicOrPartition};
        if matches!(
            offer.bounds,
            Err(UnknownTopicOrPartition | NotLeaderOrFollower)
        ) {
            self.unplace(offer.key);
        }
    }
}

fn close(shard: &Rc<Shard>, owner: ShardId, watch: WatchId) {
    drop(shard.call(owner, async move |shard| Watch::close(&shard, watch)));
}

impl Drop for Session {
    fn drop(&mut self) {
        self.owners
            .keys()
            .for_each(|&owner| close(&self.shard, owner, self.watch));
    }
}

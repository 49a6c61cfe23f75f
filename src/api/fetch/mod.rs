//! Fetch: gathers records from the shards that own them, and sends them without a copy.
//!
//! The connection keeps a [`Session`], and each owner a watch on its part of it. Owners offer
//! what they have. If that is under `min_bytes`, each is asked to speak up when it has its
//! share of what is missing, so a wait is never polled. The offers are then cut to one
//! `max_bytes`, and only then is the disk read.
//!
//! Followers fetch in the same way. They read to the log's end, and each offset that they ask
//! for tells the leader what they have.

mod offer;
mod response;
mod room;
mod session;
mod watch;
mod watched;

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::{Either, select, select_all};
use kafka_protocol::messages::{ApiKey, FetchRequest, FetchResponse};

pub use offer::consumers_bound;
pub use session::Session;

use super::dispatch::{Answer, Api, Call, Closing};
use super::{Client, Rights};
use crate::metrics::{Counter, Stage, Timeline};
use crate::model::ShardId;
use crate::runtime;
use crate::security::acl::{Operation, Resource};
use crate::security::quota::{Allowance, Direction};
use crate::storage::Bound;
use offer::{Offer, Offers, Reader};
use room::Room;
use watch::Read;

pub const API: Api = Api {
    key: ApiKey::Fetch as i16,
    versions: 4..=18,
    start: |call| answer(call).boxed_local(),
};

/// How long an answer is put off that is empty for want of memory, so that its client does not spin.
const SHORTAGE_PAUSE: Duration = Duration::from_millis(50);

/// What a batch of unknown size is taken for until it has been read.
const BATCH_SIZE_GUESS: usize = 1 << 20;

#[derive(Clone, Copy)]
struct Limits {
    min_bytes: usize,
    max_bytes: usize,
    deadline: Instant,
}

async fn answer(mut call: Call) -> Result<Answer, Closing> {
    let (request, mut rights): (FetchRequest, _) = call.decode()?;
    let mut allowance = call.context.allowance(Direction::Fetch);
    let (shard, client) = (call.context.shard.clone(), call.context.client.clone());
    let reader = Reader::of(&request, &call.context);
    if reader.replica.is_some() {
        (rights, allowance) = (rights.as_broker(), None);
        (client.is_follower).set(rights.allow(Operation::ClusterAction, Resource::CLUSTER));
    }
    let mut kept = client.fetch_session.take();
    let session = match Session::resume(&mut kept, &request, &call.context, rights, reader) {
        Ok(session) => session,
        Err(code) => {
            client.fetch_session.set(kept);
            return call.respond(&FetchResponse::default().with_error_code(code.code()));
        }
    };
    let size = |number: i32| usize::try_from(number).unwrap_or_default();
    let max_bytes = size(request.max_bytes).min(shard.node().config.fetch_max_bytes);
    let max_bytes = allowance
        .as_ref()
        .map_or(max_bytes, |it| it.burst().min(max_bytes));
    let limits = Limits {
        min_bytes: size(request.min_bytes).min(max_bytes),
        max_bytes,
        deadline: runtime::now() + Duration::from_millis(size(request.max_wait_ms) as u64),
    };
    drop(request);
    if session.is_paid_for() {
        call.memory.release();
    }

    let mut offers = gather(session, &client, limits, &mut call.timeline).await;
    if session.reader.replica.is_none() {
        session.withhold(&mut offers, &Rights::of(&call.context));
    }
    if session.reader.bound == Bound::End {
        let throttled = offers.iter().filter(|offer| offer.is_throttled);
        shard.charge_as_leader(throttled.map(|offer| offer.records.size).sum());
    }
    let is_short = !session.is_paid_for() || !Room::of(&client, &shard).at_least_one;
    let pauses = is_short && offers.iter().all(|offer| offer.records.size == 0);
    let throttle_time = allowance.map_or(0, |it| call.context.mute(ration(&mut offers, &it)));
    count(&offers, &session.reader);
    let message = response::encode(&call, session, offers, throttle_time);
    (client.fetch_session).set(kept.filter(|session| !session.is_overgrown()));
    if pauses {
        call.memory.release();
        let _unsent = shard.budgets.responses.charge(message.fields.len());
        runtime::sleep_until(limits.deadline.min(runtime::now() + SHORTAGE_PAUSE)).await;
    }
    Ok(call.finish(Some(message)))
}

fn count(offers: &[Offer], reader: &Reader) {
    let size = offers.iter().map(|offer| offer.records.size).sum();
    if reader.replica.is_some() {
        return Counter::ReplicationOutBytes.add(size);
    }
    Counter::FetchedBytes.add(size);
    Counter::FetchedRecords.add(offers.iter().map(|offer| offer.records.span).sum());
}

/// Counts the records against a quota, or drops them if they do not fit. Returns the pause due.
fn ration(offers: &mut [Offer], allowance: &Allowance) -> Duration {
    let size = offers.iter().map(|offer| offer.records.size).sum();
    allowance
        .try_spend(size, runtime::now())
        .unwrap_or_else(|pause| {
            offers
                .iter_mut()
                .for_each(|offer| offer.records = Default::default());
            pause
        })
}

/// The offers that make up the response, in its order.
async fn gather(
    session: &mut Session,
    client: &Client,
    limits: Limits,
    timeline: &mut Timeline,
) -> Vec<Offer> {
    let mut by_owner = session.begin(limits.max_bytes).await;
    let mut retried = false;
    loop {
        if session.may_wait() && !is_enough(&by_owner, limits) && runtime::now() < limits.deadline {
            timeline.end(Stage::Handle);
            wait(session, client, &mut by_owner, limits).await;
            timeline.end(Stage::Wait);
        }
        let estimated = by_owner.iter().any(|(_, offers)| offers.estimated);
        let mut offers = Vec::new();
        for (owner, offered) in by_owner {
            session.choose(owner, &offered);
            offers.extend(offered.list);
        }
        offers.extend(session.lookup_failures());
        offers.sort_unstable_by_key(|offer| session.turn(offer.key));

        let room = Room::of(client, session.shard());
        let max_bytes = limits.max_bytes.min(room.max_bytes);
        let (reads, planned) = allot(&mut offers, max_bytes, room.at_least_one);
        let _reading = room.budget.charge(planned);
        timeline.end(if read(session, &mut offers, reads).await {
            Stage::ColdRead
        } else {
            Stage::CachedRead
        });

        // What is on disk is counted generously until it has been read once.
        let size = enforce(&mut offers, max_bytes);
        let failed = offers.iter().any(|offer| offer.bounds.is_err());
        if !estimated
            || std::mem::replace(&mut retried, true)
            || failed
            || size >= limits.min_bytes.min(max_bytes)
            || runtime::now() >= limits.deadline
        {
            return offers;
        }
        by_owner = session.collect(limits.max_bytes).await;
    }
}

fn available(by_owner: &[(ShardId, Offers)]) -> usize {
    by_owner.iter().map(|(_, offers)| offers.available).sum()
}

fn is_enough(by_owner: &[(ShardId, Offers)], limits: Limits) -> bool {
    available(by_owner) >= limits.min_bytes || by_owner.iter().any(|(_, offers)| offers.urgent)
}

/// Brings the offers up to date until they are enough or the time is up. A follower can also
/// end the wait, by sending another request.
async fn wait(
    session: &Session,
    client: &Client,
    by_owner: &mut Vec<(ShardId, Offers)>,
    limits: Limits,
) {
    // The connection polls this task whenever a frame arrives.
    let recalled = poll_fn(
        |_| match client.is_follower.get() && client.has_queued.get() {
            true => Poll::Ready(()),
            false => Poll::Pending,
        },
    );
    let mut timeout = pin!(runtime::until(limits.deadline, recalled));
    while !is_enough(by_owner, limits) {
        // By the time that all have what is missing between them, one has its share of it.
        let share = (limits.min_bytes - available(by_owner)).div_ceil(by_owner.len());
        let ask = |(owner, offers): &(ShardId, Offers)| {
            session
                .ask(*owner, offers.available + share, limits.max_bytes)
                .boxed_local()
        };
        match select(select_all(by_owner.iter().map(ask)), &mut timeout).await {
            Either::Left(((offers, index, _), _)) => by_owner[index].1 = offers,
            Either::Right(_) => return *by_owner = session.collect(limits.max_bytes).await,
        }
    }
    // The others may have more than they had, though less than their share.
    if limits.min_bytes > by_owner.len() && by_owner.len() > 1 {
        *by_owner = session.collect(limits.max_bytes).await;
    }
}

/// Shares `max_bytes` out in order. Returns the reads that takes, by offer, and the size of all.
fn allot(
    offers: &mut [Offer],
    max_bytes: usize,
    at_least_one: bool,
) -> (Vec<(usize, Read)>, usize) {
    let (mut reads, mut planned) = (Vec::new(), 0);
    let (mut left, mut first) = (max_bytes, at_least_one);
    for (index, offer) in offers
        .iter_mut()
        .enumerate()
        .filter(|(_, offer)| offer.available > 0)
    {
        let limit = offer.max_bytes.min(left);
        let size = offer.records.size;
        // Beyond the partition's limit, an offer is one batch, which cannot be cut.
        let uncuttable = size > offer.max_bytes;
        if size > 0 && (size <= limit || (uncuttable && first)) {
            (left, planned) = (left.saturating_sub(size), planned + size);
        } else {
            offer.records = Default::default();
            if !uncuttable && (first || limit > 0) {
                reads.push((
                    index,
                    Read {
                        key: offer.key,
                        max_bytes: limit,
                        at_least_one: first,
                    },
                ));
                let expected = offer.available.min(limit);
                left -= expected;
                planned += match first {
                    true => offer.available.min(limit.max(BATCH_SIZE_GUESS)),
                    false => expected,
                };
            }
        }
        first = false;
    }
    (reads, planned)
}

/// Fills the offers in. Returns whether the disk was needed.
async fn read(session: &Session, offers: &mut [Offer], reads: Vec<(usize, Read)>) -> bool {
    let mut cold = false;
    for (index, outcome) in session.read(reads).await {
        match outcome {
            Ok((records, from_disk)) => {
                Counter::ColdBytes.add(if from_disk { records.size } else { 0 });
                (offers[index].records, cold) = (records, cold || from_disk)
            }
            Err(code) => offers[index].bounds = Err(code),
        }
    }
    cold
}

/// Drops what no longer fits after a first batch of unforeseen size. Returns the size left.
fn enforce(offers: &mut [Offer], max_bytes: usize) -> usize {
    let mut total = 0;
    for offer in offers {
        if total > 0 && total + offer.records.size > max_bytes {
            offer.records = Default::default();
        }
        total += offer.records.size;
    }
    total
}

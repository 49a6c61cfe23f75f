//! Drives [`StateMachine`]s: one for each partition of their topic, on that partition's shard,
//! and reached from any shard.
//!
//! # Invariants
//! - A reply leaves only after all that its turn saw or wrote is committed.
//! - A request that finds its machine loading waits for it.
//! - Requests that may write wait, in order, while storage has no room. The others go ahead.
//!
//! # Failure
//! If records cannot be appended, as on a full disk, memory is ahead of the log. The machine
//! is dropped and loaded again, and meanwhile clients are told to retry.

mod host;
mod loaded;

use std::collections::BTreeMap;
use std::rc::Rc;

use futures::channel::oneshot;
use futures::future::join_all;

use self::host::Host;
use self::loaded::Loaded;
use crate::model::ErrorCode;
use crate::runtime;
use crate::shard::{Place, Shard, View};
use crate::state_machine::{StateMachine, Turn, Waiter, partition_of};

/// What a request may do to its machine's partition.
#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    /// It leaves no records, so its turn need not wait for room.
    Read,
    Write,
}

/// Runs one turn of the machine that holds `key`.
pub async fn run<M: StateMachine, Reply: Send + 'static>(
    shard: &Rc<Shard>,
    key: &str,
    access: Access,
    decide: impl FnOnce(&mut M, &mut Turn) -> Reply + Send + 'static,
) -> Result<Reply, ErrorCode> {
    let place = place_of::<M>(&shard.view(), key)?;
    visit(shard, place, async move |loaded| {
        loaded.serve(access, decide).await
    })
    .await
}

/// Runs a turn that may leave the answer to a later one.
pub async fn run_and_wait<M: StateMachine, Reply: Send + 'static>(
    shard: &Rc<Shard>,
    key: &str,
    decide: impl FnOnce(&mut M, Waiter<Reply>, &mut Turn) + Send + 'static,
) -> Result<Reply, ErrorCode> {
    let place = place_of::<M>(&shard.view(), key)?;
    visit(shard, place, async |loaded| {
        let (waiter, answer) = oneshot::channel();
        let decide = |machine: &mut M, turn: &mut Turn| decide(machine, waiter, turn);
        loaded.serve(Access::Write, decide).await?;
        answer.await.or(Err(ErrorCode::NotCoordinator))
    })
    .await
}

/// Runs a turn for each of `items`, with one visit to each machine. Replies keep their order.
pub async fn run_each<M, Item, Reply>(
    shard: &Rc<Shard>,
    items: &[Item],
    key: impl Fn(&Item) -> &str,
    access: Access,
    decide: impl Fn(&mut M, &Item, &mut Turn) -> Reply + Copy + Send + 'static,
) -> Vec<Result<Reply, ErrorCode>>
where
    M: StateMachine,
    Item: Clone + Send + 'static,
    Reply: Send + 'static,
{
    let view = shard.view();
    let mut replies = Vec::from_iter(items.iter().map(|_| Err(ErrorCode::NotCoordinator)));
    let mut shares = BTreeMap::new();
    for (position, item) in items.iter().enumerate() {
        if let Ok(place) = place_of::<M>(&view, key(item)) {
            shares
                .entry(place.id)
                .or_insert((place, Vec::new()))
                .1
                .push(position);
        }
    }
    let visits = shares.values().map(|(place, positions)| {
        let share = Vec::from_iter(positions.iter().map(|position| items[*position].clone()));
        visit(shard, *place, async move |loaded| {
            let mut replies = Vec::new();
            for item in &share {
                let decide = |machine: &mut M, turn: &mut Turn| decide(machine, item, turn);
                replies.push(loaded.serve(access, decide).await?);
                runtime::yield_if_needed().await;
            }
            Ok(replies)
        })
    });
    for ((_, positions), outcome) in shares.values().zip(join_all(visits).await) {
        match outcome {
            Ok(share) => (positions.iter().zip(share)).for_each(|(at, it)| replies[*at] = Ok(it)),
            Err(error) => positions.iter().for_each(|at| replies[*at] = Err(error)),
        }
    }
    replies
}

/// Looks at every machine.
pub async fn read_all<M: StateMachine, Reply: Send + 'static>(
    shard: &Rc<Shard>,
    read: impl FnOnce(&M) -> Reply + Copy + Send + 'static,
) -> Result<Vec<Reply>, ErrorCode> {
    let visits = places::<M>(&shard.view()).into_iter().map(|place| {
        visit(shard, place, async move |loaded| {
            loaded.turn(|machine, _| read(machine))
        })
    });
    join_all(visits).await.into_iter().collect()
}

/// Loads this shard's machines without waiting for a request, so that their timeouts run,
/// and shows them each change of the metadata. Never returns.
pub async fn follow<M: StateMachine>(shard: Rc<Shard>) {
    let host = shard.state::<Host<M>>();
    loop {
        for place in places::<M>(&shard.view()) {
            if place.shard == shard.id() {
                host.refresh(&shard, place);
            }
        }
        shard.view_changed().await;
    }
}

/// The partition of `M`'s topic that stores `key`.
pub fn place_of<M: StateMachine>(view: &View, key: &str) -> Result<Place, ErrorCode> {
    let place = view.route_by_name(M::TOPIC).and_then(|route| {
        route
            .place(partition_of(key, route.topic.partitions.len()) as i32)
            .ok()
    });
    place.ok_or(ErrorCode::NotCoordinator)
}

fn places<M: StateMachine>(view: &View) -> Vec<Place> {
    let route = view.route_by_name(M::TOPIC);
    (0..).map_while(|index| route?.place(index).ok()).collect()
}

/// Does `work` on a machine's shard, and then waits until its partition has committed.
async fn visit<M: StateMachine, Reply: Send + 'static>(
    shard: &Rc<Shard>,
    place: Place,
    work: impl AsyncFnOnce(&Loaded<M>) -> Result<Reply, ErrorCode> + Send + 'static,
) -> Result<Reply, ErrorCode> {
    let call = shard.call(place.shard, async move |shard: Rc<Shard>| {
        let loaded = shard.state::<Host<M>>().loaded(&shard, place).await?;
        let reply = work(&loaded).await?;
        loaded.committed().await?;
        Ok(reply)
    });
    call.await
}

//! Drives [`StateMachine`]s: one for each partition of their topic that this broker leads, on
//! that partition's shard, and reached from any shard.
//!
//! # Invariants
//! - A machine is loaded only once its whole log is committed, and lasts one leader epoch.
//! - A reply leaves only after all that its turn saw or wrote is committed.
//! - A request that finds its machine loading waits for it.
//! - Requests that may write wait, in order, while storage has no room. The others go ahead.
//!
//! # Failure
//! A wait for loading or for the replicas ends after `offsets.commit.timeout.ms`, with an error
//! on which clients try again. What the request wrote may still take effect.
//!
//! A full disk keeps some space for these records. Before that runs out, requests that may write
//! are refused. If records cannot be appended even so, memory is ahead of the log. The machine
//! is dropped and loaded again, and meanwhile clients are told to retry.

mod courier;
mod host;
mod loaded;
mod markers;
mod producer_ids;
mod replay;
mod transactions;
mod verification;

use std::convert::Infallible;
use std::rc::Rc;
use std::time::{Duration, Instant};

use futures::channel::oneshot;
use futures::future::join_all;

pub use self::courier::topic_meant;
use self::host::Host;
use self::loaded::Loaded;
pub use self::markers::{Verdict, write_markers};
pub use self::producer_ids::new_producer_id;
#[cfg(test)]
pub use self::replay::replay_batch;
pub use self::transactions::{Asker, ask_transactions};
pub use self::verification::{Claim, enrol, run_in_transaction, verify};
use crate::group::Groups;
use crate::metadata::Image;
use crate::model::{ErrorCode, NodeId, PartitionId};
use crate::runtime::{self, Budget};
use crate::shard::{Place, Shard, View, in_shares};
use crate::state_machine::{StateMachine, Turn, Waiter, partition_of};

/// A machine, and what its turns leave to be done besides appending their records.
pub trait Coordinator: StateMachine {
    type Errand;

    /// The share of memory that a shard's machines of this kind have between them.
    fn budget(shard: &Shard) -> &Budget;

    fn take_errands(&mut self) -> Vec<Self::Errand>;

    fn run_errand(
        loaded: Rc<Loaded<Self>>,
        errand: Self::Errand,
    ) -> impl Future<Output = ()> + 'static;
}

impl Coordinator for Groups {
    type Errand = Infallible;

    fn budget(shard: &Shard) -> &Budget {
        &shard.budgets.groups
    }

    fn take_errands(&mut self) -> Vec<Infallible> {
        Vec::new()
    }

    async fn run_errand(_: Rc<Loaded<Self>>, errand: Infallible) {
        match errand {}
    }
}

/// What a request may do to its machine's partition.
#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    /// It leaves no records, so its turn need not wait for room.
    Read,
    Write,
    /// A write of offsets, which a full disk refuses sooner than others.
    Commit,
}

/// Runs one turn of the machine that holds `key`.
pub async fn run<M: Coordinator, Reply: Send + 'static>(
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
pub async fn run_and_wait<M: Coordinator, Reply: Send + 'static>(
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
    M: Coordinator,
    Item: Clone + Send + 'static,
    Reply: Send + 'static,
{
    let view = shard.view();
    let by_machine =
        (items.iter()).map(|item| Ok((place_of::<M>(&view, key(item))?, item.clone())));
    let replies = in_shares(by_machine, |place, share: Vec<Item>| {
        visit(shard, place, async move |loaded| {
            let mut replies = Vec::new();
            for item in &share {
                let decide = |machine: &mut M, turn: &mut Turn| decide(machine, item, turn);
                replies.push(Ok(loaded.serve(access, decide).await?));
                runtime::yield_if_needed().await;
            }
            Ok(replies)
        })
    });
    replies.await
}

/// Looks at every machine of this broker.
pub async fn read_all<M: Coordinator, Reply: Send + 'static>(
    shard: &Rc<Shard>,
    read: impl FnOnce(&M) -> Reply + Clone + Send + 'static,
) -> Result<Vec<Reply>, ErrorCode> {
    let visits = led_places::<M>(&shard.view()).into_iter().map(|place| {
        let read = read.clone();
        visit(shard, place, async move |loaded| {
            loaded.turn(|machine, _| read(machine))
        })
    });
    let replies = join_all(visits).await.into_iter();
    let has_left = |reply: &Result<_, _>| matches!(reply, Err(ErrorCode::NotCoordinator));
    replies.filter(|reply| !has_left(reply)).collect()
}

/// Loads this shard's machines without waiting for a request, so that their timeouts run,
/// and shows them each change of the metadata. Never returns.
pub async fn follow<M: Coordinator>(shard: Rc<Shard>) {
    let host = shard.state::<Host<M>>();
    runtime::spawn(Host::<M>::weigh(shard.clone()));
    loop {
        host.refresh();
        for place in led_places::<M>(&shard.view()) {
            if place.shard == shard.id() {
                host.start(&shard, place);
            }
        }
        shard.view_changed().await;
    }
}

/// The partition of `M`'s topic that stores `key`, if the topic exists.
pub fn partition_for<M: StateMachine>(image: &Image, key: &str) -> Option<PartitionId> {
    let topic = image.topic_by_name(M::TOPIC)?;
    Some(PartitionId {
        topic: topic.id,
        index: partition_of(key, topic.partitions.len()) as i32,
    })
}

/// The broker that coordinates `key`.
pub fn leader_of<M: StateMachine>(image: &Image, key: &str) -> Option<NodeId> {
    leader_of_partition(image, partition_for::<M>(image, key)?)
}

fn leader_of_partition(image: &Image, id: PartitionId) -> Option<NodeId> {
    image.topic_by_id(id.topic)?.partition(id.index)?.leader
}

fn place_of<M: StateMachine>(view: &View, key: &str) -> Result<Place, ErrorCode> {
    let id = partition_for::<M>(&view.image, key);
    let place = id.and_then(|id| place_of_partition(view, id).ok());
    place.ok_or(ErrorCode::NotCoordinator)
}

fn place_of_partition(view: &View, id: PartitionId) -> Result<Place, ErrorCode> {
    let route = view.route_by_id(id.topic);
    route
        .ok_or(ErrorCode::UnknownTopicOrPartition)?
        .place(id.index)
}

fn led_places<M: StateMachine>(view: &View) -> Vec<Place> {
    let Some(route) = view.route_by_name(M::TOPIC) else {
        return Vec::new();
    };
    let partitions = route.topic.partitions.indexed();
    let led = partitions.filter(|(_, it)| it.leader == Some(view.config.node_id));
    led.filter_map(|(index, _)| route.place(index).ok())
        .collect()
}

/// When a wait that begins now is given up.
fn deadline(shard: &Shard) -> Instant {
    runtime::now() + Duration::from_millis(shard.node().config.offsets_commit_timeout_ms)
}

/// Does `work` on a machine's shard, and then waits until its partition has committed.
async fn visit<M: Coordinator, Reply: Send + 'static>(
    shard: &Rc<Shard>,
    place: Place,
    work: impl AsyncFnOnce(&Rc<Loaded<M>>) -> Result<Reply, ErrorCode> + Send + 'static,
) -> Result<Reply, ErrorCode> {
    let serve = async move |shard: Rc<Shard>| {
        let loaded = shard.state::<Host<M>>().loaded(&shard, place).await?;
        let reply = work(&loaded).await?;
        loaded.committed().await?;
        Ok(reply)
    };
    // Turns are synchronous, so a local visit may be dropped at any wait, and needs no task.
    match place.shard == shard.id() {
        true => serve(shard.clone()).await,
        false => shard.call(place.shard, serve).await,
    }
}

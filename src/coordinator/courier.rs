//! Carries a shard's markers and verifications to other brokers.
//!
//! Each kind has a link of its own to each broker, because a verification may be held until
//! markers have arrived. One request is under way on a link, and takes all that was waiting.
//! Answers come in the order of the questions.
//!
//! Kafka's requests name topics. A tagged field adds the id, so that a broker whose metadata is
//! ahead or behind never takes one topic for another of its name.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures::channel::oneshot;
use futures::future::{Either, select};
use kafka_protocol::error::ParseResponseErrorCode;
use kafka_protocol::messages::TopicName;
use kafka_protocol::protocol::Request;
use rustc_hash::FxHashMap;

use crate::metadata::{Image, Topic};
use crate::model::{ErrorCode, NodeId, PartitionId};
use crate::net::Link;
use crate::runtime::{self, Signal};
use crate::shard::Shard;
use crate::state_machine::wire;

/// Far above any tag that Kafka will use.
const TOPIC_ID_TAG: i32 = 10_000;

/// A request takes no more parcels once it has this many, or this many partitions.
const FULL_PARCELS: usize = 1000;
const FULL_PARTITIONS: usize = 100_000;

/// For the network, beyond the time within which the other broker answers.
const GRACE: Duration = Duration::from_secs(2);

type Tags = BTreeMap<i32, Bytes>;

/// One producer's part of a request.
pub(super) trait Parcel: Sized + 'static {
    type Request: Request;
    const VERSION: i16;
    /// Names the link.
    const PURPOSE: &'static str;

    fn pack(parcels: Vec<Self>) -> Self::Request;

    /// For each parcel, the error code of each partition.
    fn unpack(response: <Self::Request as Request>::Response) -> Vec<Vec<i16>>;
}

struct Couriers<P>(RefCell<FxHashMap<NodeId, Rc<Courier<P>>>>);

struct Courier<P> {
    waiting: RefCell<VecDeque<Waiting<P>>>,
    wanted: Signal,
}

struct Waiting<P> {
    parcel: P,
    partitions: usize,
    sender: oneshot::Sender<Vec<i16>>,
}

impl<P> Default for Couriers<P> {
    fn default() -> Self {
        Self(RefCell::default())
    }
}

/// Tries once, and gives the outcome for each of the parcel's `partitions`.
pub(super) async fn send<P: Parcel>(
    shard: &Rc<Shard>,
    to: NodeId,
    parcel: P,
    partitions: usize,
) -> Result<Vec<Result<(), ErrorCode>>, ErrorCode> {
    let couriers = shard.state::<Couriers<P>>();
    let known = couriers.0.borrow().get(&to).cloned();
    let courier = known.unwrap_or_else(|| {
        let courier = Rc::new(Courier {
            waiting: RefCell::default(),
            wanted: Signal::default(),
        });
        couriers.0.borrow_mut().insert(to, courier.clone());
        runtime::spawn(courier.clone().run(shard.clone(), to));
        courier
    });
    let (sender, answer) = oneshot::channel();
    courier.waiting.borrow_mut().push_back(Waiting {
        parcel,
        partitions,
        sender,
    });
    courier.wanted.raise();
    let codes = answer.await.ok().filter(|codes| codes.len() == partitions);
    let codes = codes.ok_or(ErrorCode::NetworkException)?.into_iter();
    Ok(codes.map(|code| code.err().map_or(Ok(()), Err)).collect())
}

impl<P: Parcel> Courier<P> {
    async fn run(self: Rc<Self>, shard: Rc<Shard>, to: NodeId) {
        let mut link = None;
        loop {
            let (parcels, senders): (Vec<_>, Vec<_>) = self.take_load().into_iter().unzip();
            if parcels.is_empty() {
                self.wanted.take().await;
                continue;
            }
            let request = P::pack(parcels);
            let call = pin!(Self::call(&shard, to, link.take(), &request));
            let given_up = runtime::until(super::deadline(&shard) + GRACE, fenced(&shard, to));
            match select(call, pin!(given_up)).await {
                Either::Left((Ok((used, answers)), _)) => {
                    link = Some(used);
                    for (sender, codes) in senders.into_iter().zip(answers) {
                        sender.send(codes).ok();
                    }
                }
                Either::Left((Err(error), _)) => {
                    tracing::debug!("cannot send {} to broker {to}: {error}", P::PURPOSE);
                }
                Either::Right(_) => {}
            }
        }
    }

    fn take_load(&self) -> Vec<(P, oneshot::Sender<Vec<i16>>)> {
        let (mut load, mut partitions) = (Vec::new(), 0);
        while load.len() < FULL_PARCELS
            && partitions < FULL_PARTITIONS
            && let Some(next) = self.waiting.borrow_mut().pop_front()
        {
            partitions += next.partitions;
            load.push((next.parcel, next.sender));
        }
        load
    }

    async fn call(
        shard: &Shard,
        to: NodeId,
        link: Option<Link>,
        request: &P::Request,
    ) -> io::Result<(Link, Vec<Vec<i16>>)> {
        let mut link = match link {
            Some(link) => link,
            None => shard.connect(to, P::PURPOSE).await?,
        };
        let response = link.call(P::VERSION, request).await?;
        Ok((link, P::unpack(response)))
    }
}

/// Resolves when the controller has given a broker up, and so has moved what it led.
async fn fenced(shard: &Shard, broker: NodeId) {
    let is_fenced = |image: &Image| image.broker(broker).is_none_or(|it| it.is_fenced());
    while !is_fenced(&shard.view().image) {
        shard.view_changed().await;
    }
}

/// Has `make` describe each run of partitions of one topic.
pub(super) fn by_topic<T>(
    image: &Image,
    partitions: &[PartitionId],
    make: impl Fn(TopicName, Vec<i32>, Tags) -> T,
) -> Vec<T> {
    let runs = partitions.chunk_by(|left, right| left.topic == right.topic);
    let topics = runs.map(|run| {
        let id = run[0].topic;
        let name = wire(image.topic_by_id(id).map_or("", |topic| &topic.name));
        let tags = [(TOPIC_ID_TAG, Bytes::copy_from_slice(id.0.as_bytes()))];
        make(
            name.into(),
            run.iter().map(|it| it.index).collect(),
            tags.into(),
        )
    });
    topics.collect()
}

/// The topic that a request means, whether it comes from a courier or from a client.
pub fn topic_meant<'a>(image: &'a Image, name: &str, tags: &Tags) -> Option<&'a Topic> {
    let topic = image.topic_by_name(name)?;
    let id = tags.get(&TOPIC_ID_TAG);
    id.is_none_or(|id| **id == *topic.id.0.as_bytes())
        .then_some(topic)
}

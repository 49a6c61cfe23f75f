//! What nodes send each other, and a network that delays, reorders, loses and holds it.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use futures::channel::oneshot;
use futures::future::LocalBoxFuture;

use super::BROKERS;
use super::node::Node;
use crate::controller::{AlterInSync, RegisterBroker};
use crate::metadata::Image;
use crate::model::{BrokerEpoch, NodeId, ProducerId};

pub const CONTROLLER: NodeId = NodeId(0);
pub const CLIENTS: NodeId = NodeId(-1);

const STRAGGLER_DELAY_MAX_MS: u64 = 3000;

pub enum Message {
    Register(RegisterBroker),
    Heartbeat {
        epoch: BrokerEpoch,
        stopping: bool,
    },
    AlterInSync(AlterInSync),
    /// The image after so many commits.
    Metadata(usize, Arc<Image>),
    NewProducerId(oneshot::Sender<ProducerId>),
    /// Work for a broker, which yields the reply unless its caller has left.
    Call(Box<dyn FnOnce(Rc<Node>) -> LocalBoxFuture<'static, Option<Reply>>>),
    Reply(Reply),
}

/// Wakes the caller with the outcome.
pub type Reply = Box<dyn FnOnce()>;

pub struct Letter {
    pub from: NodeId,
    pub to: NodeId,
    pub message: Message,
    due: Instant,
}

pub struct Network {
    random: Rng,
    now: Instant,
    in_flight: Vec<Letter>,
    /// Senders with the receivers that they cannot reach.
    cuts: BTreeSet<(i32, i32)>,
    /// Letters that match stay in flight.
    pub hold: fn(&Letter) -> bool,
    /// The share of letters that are lost, and also the share that arrive seconds late.
    pub unreliability: f32,
}

impl Network {
    pub fn new(random: Rng, now: Instant) -> Self {
        Self {
            random,
            now,
            in_flight: Vec::new(),
            cuts: BTreeSet::new(),
            hold: |_| false,
            unreliability: 0.0,
        }
    }

    pub fn send(&mut self, from: NodeId, to: NodeId, message: Message) {
        if self.cuts.contains(&(from.0, to.0)) || self.random.f32() < self.unreliability {
            return;
        }
        let delay_max = match self.random.f32() < self.unreliability {
            true => STRAGGLER_DELAY_MAX_MS,
            false => 25,
        };
        let due = self.now + Duration::from_millis(self.random.u64(..delay_max));
        self.in_flight.push(Letter {
            from,
            to,
            message,
            due,
        });
    }

    /// Letters to a paused node wait for it.
    pub fn arrivals(&mut self, now: Instant, is_paused: impl Fn(NodeId) -> bool) -> Vec<Letter> {
        self.now = now;
        let arrives = |it: &mut Letter| it.due <= now && !is_paused(it.to) && !(self.hold)(it);
        self.in_flight.extract_if(.., arrives).collect()
    }

    pub fn is_holding(&self) -> bool {
        self.in_flight.iter().any(self.hold)
    }

    pub fn cut_one_way(&mut self, from: i32, to: i32) {
        self.cuts.insert((from, to));
        self.in_flight
            .retain(|it| (it.from.0, it.to.0) != (from, to));
    }

    pub fn cut(&mut self, one: i32, other: i32) {
        self.cut_one_way(one, other);
        self.cut_one_way(other, one);
    }

    /// Leaves the broker its link to the controller.
    pub fn cut_from_brokers(&mut self, id: i32) {
        for other in BROKERS {
            self.cut(id, other);
        }
    }

    pub fn mend(&mut self, one: i32, other: i32) {
        self.cuts.remove(&(one, other));
        self.cuts.remove(&(other, one));
    }

    pub fn heal(&mut self) {
        self.cuts.clear();
        self.hold = |_| false;
        self.unreliability = 0.0;
    }
}

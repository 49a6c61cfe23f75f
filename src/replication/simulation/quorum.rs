//! The real controller, behind a log that commits at once and a timer for brokers' sessions.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use fastrand::Rng;

use super::network::{CONTROLLER, Letter, Message, Network};
use super::{BROKERS, SESSION_TIMEOUT};
use crate::controller::fixture::creation;
use crate::controller::{Draft, FenceBroker, NewTopic, Request, ShutDownBroker, UnfenceBroker};
use crate::metadata::{Image, Partition};
use crate::model::{BrokerEpoch, NodeId};

pub const TOPIC: &str = "topic";

pub fn partition(image: &Image) -> Option<&Arc<Partition>> {
    image.topic_by_name(TOPIC)?.partition(0)
}

pub struct Quorum {
    draft: Draft,
    image: Arc<Image>,
    commits: usize,
    /// When each run of a broker was last heard from.
    sessions: BTreeMap<(NodeId, BrokerEpoch), Instant>,
    has_leader: bool,
}

impl Quorum {
    pub fn new(random: Rng) -> Self {
        Self {
            draft: Draft::new(Image::default(), Arc::default(), random),
            image: Arc::default(),
            commits: 0,
            sessions: BTreeMap::new(),
            has_leader: true,
        }
    }

    pub fn image(&self) -> &Image {
        &self.image
    }

    /// `None` if the request is refused. Requests come late and twice, so that is no fault.
    pub fn ask<R: Request>(&mut self, request: R) -> Option<R::Reply> {
        let reply = self.draft.decide(request).ok();
        self.image = Arc::new(self.draft.image().clone());
        self.commits += 1;
        reply
    }

    pub fn create_topic(&mut self, replicas: &[i32], in_sync_min: usize) {
        self.ask(creation([NewTopic {
            name: TOPIC.into(),
            assignments: vec![(0, replicas.iter().copied().map(NodeId).collect())],
            configs: vec![("min.insync.replicas".into(), Some(in_sync_min.to_string()))],
            ..NewTopic::default()
        }]));
    }

    pub fn lose_leader(&mut self) {
        self.has_leader = false;
    }

    /// A new active controller gives every broker a whole session.
    pub fn resume(&mut self, now: Instant) {
        self.has_leader = true;
        self.sessions.values_mut().for_each(|heard| *heard = now);
    }

    pub fn receive(&mut self, letter: Letter, now: Instant) {
        let broker = letter.from;
        match letter.message {
            _ if !self.has_leader => {}
            Message::Register(request) => {
                if let Some(epoch) = self.ask(request) {
                    self.sessions.insert((broker, epoch), now);
                }
            }
            Message::Heartbeat { epoch, stopping } => {
                self.sessions.insert((broker, epoch), now);
                match (stopping, self.image.is_active(broker)) {
                    (true, true) => self.ask(ShutDownBroker { broker, epoch }),
                    (false, false) => self.ask(UnfenceBroker { broker, epoch }),
                    _ => None,
                };
            }
            Message::AlterInSync(request) => drop(self.ask(request)),
            _ => unreachable!("only brokers get that"),
        }
    }

    pub fn tick(&mut self, network: &mut Network, now: Instant) {
        if !self.has_leader {
            return;
        }
        let is_over = |_: &_, heard: &mut Instant| now - *heard > SESSION_TIMEOUT;
        for ((broker, epoch), _) in Vec::from_iter(self.sessions.extract_if(.., is_over)) {
            self.ask(FenceBroker { broker, epoch });
        }
        for broker in BROKERS {
            let message = Message::Metadata(self.commits, self.image.clone());
            network.send(CONTROLLER, NodeId(broker), message);
        }
    }
}

//! The real controller, behind a log that commits once a tick and a timer for brokers' sessions.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use futures::channel::oneshot;

use super::network::{CONTROLLER, Message};
use super::steps::Step;
use super::surroundings::{CONFIG, Surroundings};
use super::{BROKERS, SESSION_TIMEOUT, Setup};
use crate::controller::fixture::creation;
use crate::controller::{
    AllocateProducerIds, Draft, FenceBroker, NewTopic, Reassign, Request, ShutDownBroker,
    UnfenceBroker,
};
use crate::metadata::{Image, Record};
use crate::model::{BrokerEpoch, NodeId, ProducerId};

pub struct Quorum {
    surroundings: Rc<Surroundings>,
    image: Arc<Image>,
    commits: usize,
    /// `None` while there is no active controller.
    reign: Option<Reign>,
}

/// What only the active controller knows.
struct Reign {
    /// As it will be once the records are committed.
    image: Image,
    uncommitted: Vec<Record>,
    unsent_ids: Vec<(oneshot::Sender<ProducerId>, ProducerId)>,
    /// When each run of a broker was last heard from.
    sessions: BTreeMap<(NodeId, BrokerEpoch), Instant>,
}

impl Quorum {
    pub fn new(surroundings: Rc<Surroundings>) -> Self {
        let mut quorum = Self {
            surroundings,
            image: Arc::default(),
            commits: 0,
            reign: None,
        };
        quorum.resume();
        quorum
    }

    pub fn image(&self) -> &Image {
        &self.image
    }

    /// `None` if the request is refused. Requests come late and twice, so that is no fault.
    fn ask<R: Request>(&mut self, step: Option<Step>, request: R) -> Option<R::Reply> {
        let (reign, random) = (self.reign.as_mut()?, self.surroundings.fork());
        let mut draft = Draft::new(reign.image.clone(), CONFIG.clone(), random);
        let reply = draft.decide(request).ok();
        reign.image = draft.image().clone();
        let records = draft.into_records();
        let step = step.filter(|_| !records.is_empty());
        reign.uncommitted.extend(records);
        if step.is_some_and(|step| self.surroundings.traps.borrow_mut().springs_at(step)) {
            self.lose_leader();
            self.resume();
            return None;
        }
        reply
    }

    pub fn create_topics(&mut self, setup: &Setup) {
        let in_sync_min = format!("min.insync.replicas={}", setup.in_sync_min);
        let pair = |setting: &str| {
            let (key, value) = setting.split_once('=').unwrap();
            (key.into(), Some(value.into()))
        };
        let topics = setup.topics.iter().map(|&(name, settings)| NewTopic {
            name: name.into(),
            assignments: vec![(0, setup.replicas.iter().copied().map(NodeId).collect())],
            configs: (settings.iter().copied().chain([&*in_sync_min]).map(pair)).collect(),
            ..NewTopic::default()
        });
        for created in self.ask(None, creation(Vec::from_iter(topics))).unwrap() {
            created.unwrap();
        }
    }

    pub fn reassign(&mut self, request: Reassign) {
        self.ask(Some(Step::Reassigning), request);
    }

    pub fn elect(&mut self, request: impl Request) {
        self.ask(Some(Step::Electing), request);
    }

    /// What it had not committed may yet be, and nobody is told.
    pub fn lose_leader(&mut self) {
        if let Some(reign) = self.reign.take()
            && self.surroundings.fork().bool()
        {
            self.commit(&reign.uncommitted);
        }
    }

    /// A new active controller starts from a snapshot, and gives every broker a whole session.
    pub fn resume(&mut self) {
        self.reign.get_or_insert_with(|| {
            let (mut image, now) = (Image::default(), self.surroundings.now());
            self.image
                .to_records()
                .iter()
                .for_each(|it| image.apply(it));
            let sessions = image.brokers().map(|it| ((it.id, it.epoch), now));
            Reign {
                sessions: sessions.collect(),
                image,
                uncommitted: Vec::new(),
                unsent_ids: Vec::new(),
            }
        });
    }

    pub fn receive(&mut self, broker: NodeId, message: Message) {
        match message {
            Message::Register(request) => {
                if let Some(epoch) = self.ask(Some(Step::RegisteringBroker), request) {
                    self.hear(broker, epoch);
                }
            }
            Message::Heartbeat { epoch, stopping } => {
                self.hear(broker, epoch);
                match (stopping, self.image.is_active(broker)) {
                    (true, true) => {
                        self.ask(Some(Step::HandingOver), ShutDownBroker { broker, epoch })
                    }
                    (false, false) => {
                        self.ask(Some(Step::UnfencingBroker), UnfenceBroker { broker, epoch })
                    }
                    _ => None,
                };
            }
            Message::AlterInSync(request) => drop(self.ask(Some(Step::AlteringInSync), request)),
            Message::NewProducerId(caller) => {
                let block = self.ask(Some(Step::IssuingProducerIds), AllocateProducerIds);
                if let (Some(block), Some(reign)) = (block, &mut self.reign) {
                    reign.unsent_ids.push((caller, ProducerId(block.start)));
                }
            }
            _ => unreachable!("only brokers get that"),
        }
    }

    fn hear(&mut self, broker: NodeId, epoch: BrokerEpoch) {
        if let Some(reign) = &mut self.reign {
            (reign.sessions).insert((broker, epoch), self.surroundings.now());
        }
    }

    pub fn tick(&mut self) {
        let Some(reign) = &mut self.reign else {
            return;
        };
        let (records, now) = (
            std::mem::take(&mut reign.uncommitted),
            self.surroundings.now(),
        );
        for (caller, id) in reign.unsent_ids.drain(..) {
            self.surroundings.checker.borrow_mut().note_producer_id(id);
            caller.send(id).ok();
        }
        let is_over = |_: &_, heard: &mut Instant| now - *heard > SESSION_TIMEOUT;
        let silent = Vec::from_iter(reign.sessions.extract_if(.., is_over));
        self.commit(&records);
        for ((broker, epoch), _) in silent {
            self.ask(Some(Step::FencingBroker), FenceBroker { broker, epoch });
        }
        for broker in BROKERS {
            let message = Message::Metadata(self.commits, self.image.clone());
            self.surroundings.send(CONTROLLER, NodeId(broker), message);
        }
    }

    fn commit(&mut self, records: &[Record]) {
        if !records.is_empty() {
            let image = Arc::make_mut(&mut self.image);
            records.iter().for_each(|record| image.apply(record));
            self.commits += 1;
            self.surroundings.image.replace(self.image.clone());
        }
    }
}

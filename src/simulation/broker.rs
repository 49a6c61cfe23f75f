//! A broker's machine: a disk that outlasts its processes, and the ways in which they end.

use std::rc::Rc;

use futures::executor::LocalPool;
use uuid::Uuid;

use super::network::Message;
use super::node::{Fate, Node};
use super::surroundings::{CONFIG, Surroundings};
use super::{TICK, Topic};
use crate::controller::RegisterBroker;
use crate::metadata::Image;
use crate::model::NodeId;
use crate::partition::Partition;
use crate::runtime::{Crash, Disk, Durability, Simulation};
use crate::storage::Resources;

pub struct Broker {
    pub id: NodeId,
    pub paused: bool,
    pub disk_stalled: bool,
    sync: bool,
    directory: Uuid,
    /// As of the end of its last process.
    may_have_lost_records: bool,
    process: Option<Process>,
    /// It runs the disk and the store's own task.
    machine: Rc<Simulation>,
    surroundings: Rc<Surroundings>,
}

struct Process {
    tasks: LocalPool,
    node: Rc<Node>,
}

impl Broker {
    pub fn new(id: NodeId, sync: bool, surroundings: Rc<Surroundings>) -> Self {
        let mut random = surroundings.fork();
        Self {
            id,
            paused: false,
            disk_stalled: false,
            sync,
            directory: Uuid::from_u128(random.u128(..)),
            may_have_lost_records: false,
            process: None,
            machine: Rc::new(Simulation::new(random.u64(..))),
            surroundings,
        }
    }

    /// Does nothing if it runs.
    pub fn start(&mut self) {
        if self.process.is_some() {
            return;
        }
        let incarnation = Uuid::from_u128(self.surroundings.fork().u128(..));
        let mut registration = RegisterBroker::new("cluster", &CONFIG, self.directory, incarnation);
        registration.broker.id = self.id;
        registration.may_have_lost_records = self.may_have_lost_records;

        let tasks = LocalPool::new();
        let node = Node::new(registration, tasks.spawner(), self.surroundings.clone());
        let (machine, resources) = (self.machine.clone(), self.resources());
        node.spawn(async move |node| node.run(&machine, &resources).await);
        self.process = Some(Process { tasks, node });
    }

    fn resources(&self) -> Resources {
        Resources {
            disk: self.machine.shared_disk(),
            pages: self.surroundings.pages.clone(),
            tail_bytes: 1 << 20,
            cold_bytes: 256 << 10,
            open_files: 16,
            durability: match self.sync {
                true => Durability::Synced,
                false => Durability::Written,
            },
            journal_file_size: 64 << 10,
        }
    }

    /// It stops once the controller has taken note.
    pub fn begin_shutdown(&self) {
        if let Some(node) = self.node() {
            node.stopping.set(true);
        }
    }

    pub fn is_stopping(&self) -> bool {
        self.node().is_some_and(|node| node.stopping.get())
    }

    pub fn crash(&mut self, crash: Crash) {
        if let Some(Process { node, .. }) = self.process.take() {
            let is_flushed = self.sync || node.fate.get() == Fate::Stopped;
            self.may_have_lost_records = !is_flushed || node.has_unreported_loss();
        }
        self.paused = false;
        self.machine.crash(crash);
    }

    pub fn wipe(&mut self) {
        self.crash(Crash::Kill);
        *self = Self::new(self.id, self.sync, self.surroundings.clone());
    }

    pub fn node(&self) -> Option<&Rc<Node>> {
        self.process.as_ref().map(|process| &process.node)
    }

    pub fn replica(&self, topic: Topic) -> Option<Rc<Partition>> {
        self.node()?.replica(topic).ok()
    }

    /// Whether it may have lost records of which `image` cannot know yet.
    pub fn has_unreported_loss(&self, image: &Image) -> bool {
        let registered = image.broker(self.id);
        (self.node()).map_or(self.may_have_lost_records, |it| it.has_unreported_loss())
            || registered.is_some_and(|it| it.directory != self.directory)
    }

    /// Whether its replicas have the roles that `image` gives them.
    pub fn knows(&self, image: &Image) -> bool {
        (self.node()).is_some_and(|node| std::ptr::eq(&*node.image(), image))
    }

    pub fn receive(&self, from: NodeId, message: Message) {
        match (self.node(), message) {
            (None, _) => {}
            (Some(node), Message::Metadata(commits, image)) => node.hear_of(commits, image),
            (Some(node), Message::Call(call)) => node.spawn(async move |node| {
                if let Some(reply) = call(node.clone()).await {
                    node.surroundings.send(node.id, from, Message::Reply(reply));
                }
            }),
            _ => unreachable!("only the controller gets that"),
        }
    }

    pub fn tick(&mut self) {
        let Some(Process { tasks, node }) = self.process.as_mut().filter(|_| !self.paused) else {
            return;
        };
        tasks.run_until_stalled();
        if !self.disk_stalled {
            let disk = self.machine.disk();
            let (end, _alarm) = (disk.now() + TICK, disk.pause(TICK));
            while disk.now() < end && node.survives_a_moment() {
                self.machine.step();
                tasks.run_until_stalled();
            }
        }
        match node.fate.get() {
            Fate::Running => {}
            Fate::Stopped => self.crash(Crash::Kill),
            Fate::Doomed(_) => {
                let mut random = self.surroundings.fork();
                self.crash(random.choice([Crash::Kill, Crash::PowerLoss]).unwrap());
                if random.u8(..4) > 0 {
                    self.start();
                }
            }
        }
    }
}

//! Producers, a coordinator and partitions on a network that loses, delays and reorders
//! messages, while coordinators crash, transactions time out and producers are replaced.
//!
//! In the end each transaction must be whole or absent, as its producer was told, and none open.
//! In the classic flow a late message may hit the next transaction, in Kafka too. So there a
//! retry makes the earlier attempts get lost, where under version 2 they may still arrive.

use std::collections::{BTreeMap, BTreeSet};

use super::*;

const IDS: [&str; 2] = ["one", "other"];

/// Numbers all transactions of a run. It is also the value that a transaction writes.
type Serial = usize;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    Initialize,
    Add(i32),
    Write(i32),
    End { commit: bool },
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Client {
    id: &'static str,
    version: TransactionVersion,
    identity: Option<ProducerIdentity>,
    step: Step,
    serial: Serial,
}

#[derive(Clone)]
enum Message {
    /// From the client of this number, as it was then.
    Request(usize, Client),
    Reply(usize, Client, Result<Option<ProducerIdentity>, ErrorCode>),
    /// For one partition, from the coordinator of this epoch.
    Marker(Ending, i32, u32),
}

/// What one partition knows of one producer.
#[derive(Default)]
struct Writer {
    epoch: i16,
    coordinator_epoch: u32,
    open: Option<BTreeSet<Serial>>,
}

#[derive(Default)]
struct Story {
    written: BTreeSet<i32>,
    may_commit: bool,
    must_commit: bool,
}

struct World {
    coordinator: Fixture,
    coordinator_epoch: u32,
    /// How much of the coordinator's log is committed, and the replies that wait for the rest.
    committed: usize,
    unsent: Vec<Message>,
    /// With the partitions that have yet to answer.
    endings: Vec<Ending>,
    network: Vec<Message>,
    clients: Vec<Client>,
    stories: Vec<Story>,
    writers: BTreeMap<(i32, ProducerId), Writer>,
    visible: BTreeSet<(Serial, i32)>,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut coordinator = Fixture::new(&[]);
        coordinator.random.seed(seed);
        coordinator.initialize_at(IDS[0], i16::MAX - 6);
        let mut world = Self {
            committed: coordinator.stored.len(),
            coordinator,
            coordinator_epoch: 0,
            unsent: Vec::new(),
            endings: Vec::new(),
            network: Vec::new(),
            clients: Vec::new(),
            stories: Vec::new(),
            writers: BTreeMap::new(),
            visible: BTreeSet::new(),
        };
        IDS.into_iter().for_each(|id| world.start_client(id));
        world
    }

    fn random(&mut self) -> &mut fastrand::Rng {
        &mut self.coordinator.random
    }

    fn new_story(&mut self) -> Serial {
        self.stories.push(Story::default());
        self.stories.len() - 1
    }

    /// Its predecessors run on, until they learn that they are fenced.
    fn start_client(&mut self, id: &'static str) {
        let client = Client {
            id,
            version: [Classic, V2][self.random().usize(..2)],
            identity: None,
            step: Step::Initialize,
            serial: self.new_story(),
        };
        self.clients.push(client);
    }

    fn step(&mut self) {
        match self.random().u16(..400) {
            0 => {
                let id = IDS[self.random().usize(..IDS.len())];
                self.start_client(id);
            }
            1..4 => self.crash(),
            4..8 => self.coordinator.pass(TIMEOUT_MS / 2),
            8..70 => self.commit(),
            70..100 => self.send_markers(),
            100..170 => self.send_request(),
            _ if self.network.is_empty() => {}
            fate => {
                let position = self.coordinator.random.usize(..self.network.len());
                let message = self.network.swap_remove(position);
                if fate >= 190 {
                    self.deliver(message);
                }
            }
        }
    }

    fn commit(&mut self) {
        self.committed = self.coordinator.stored.len();
        self.network.append(&mut self.unsent);
        self.endings.extend(self.coordinator.machine.take_endings());
    }

    /// What was not committed may be lost.
    fn crash(&mut self) {
        let coordinator = &mut self.coordinator;
        let kept = (coordinator.random).usize(self.committed..=coordinator.stored.len());
        coordinator.stored.truncate(kept);
        coordinator.restart();
        self.coordinator_epoch += 1;
        self.unsent.clear();
        self.endings.clear();
        self.commit();
    }

    fn send_request(&mut self) {
        let number = self.coordinator.random.usize(..self.clients.len());
        let client = self.clients[number];
        if client.version == Classic {
            self.forget_attempts(number);
        }
        if client.step == (Step::End { commit: true }) {
            self.stories[client.serial].may_commit = true;
        }
        self.network.push(Message::Request(number, client));
    }

    fn forget_attempts(&mut self, client: usize) {
        let is_attempt =
            |it: &Message| matches!(it, Message::Request(number, _) if *number == client);
        self.network.retain(|message| !is_attempt(message));
    }

    fn send_markers(&mut self) {
        for ending in std::mem::take(&mut self.endings) {
            if ending.partitions.is_empty() {
                let is_stale = |message: &Message| {
                    matches!(message, Message::Marker(it, _, epoch)
                        if it.id == ending.id && it.version == Classic && *epoch == self.coordinator_epoch)
                };
                self.network.retain(|message| !is_stale(message));
                (self.coordinator).turn(|machine, turn| machine.finish(&ending.id, turn));
                continue;
            }
            for partition in &ending.partitions {
                let marker =
                    Message::Marker(ending.clone(), partition.index, self.coordinator_epoch);
                self.network.push(marker);
            }
            self.endings.push(ending);
        }
    }

    fn deliver(&mut self, message: Message) {
        match message {
            Message::Request(number, client) => {
                let outcome = self.serve(client);
                self.unsent.push(Message::Reply(number, client, outcome));
            }
            Message::Reply(number, asker, outcome) if self.clients[number] == asker => {
                self.hear(number, outcome)
            }
            Message::Reply(..) => {}
            Message::Marker(ending, index, epoch) => {
                self.write_marker(&ending, index, epoch);
                let is_heard = epoch == self.coordinator_epoch && self.random().bool();
                let waiting = self.endings.iter_mut();
                for waiting in waiting.filter(|it| is_heard && it.producer == ending.producer) {
                    waiting.partitions.retain(|it| it.index != index);
                }
            }
        }
    }

    fn serve(&mut self, client: Client) -> Result<Option<ProducerIdentity>, ErrorCode> {
        let Client { id, version, .. } = client;
        let coordinator = &mut self.coordinator;
        match (client.step, client.identity) {
            (Step::Initialize, was) => coordinator.initialize(id, was).map(Some),
            (_, None) => unreachable!("a client initializes first"),
            (Step::Add(index), Some(me)) => coordinator.add(id, me, index, version).map(|()| None),
            (Step::Write(index), Some(me)) => self.write(client, me, index).map(|()| None),
            (Step::End { commit }, Some(me)) => coordinator.end(id, me, commit, version).map(Some),
        }
    }

    fn write(&mut self, client: Client, me: ProducerIdentity, index: i32) -> Result<(), ErrorCode> {
        let writer = self.writers.entry((index, me.id)).or_default();
        match (me.epoch.0.cmp(&writer.epoch), writer.open.is_some()) {
            (std::cmp::Ordering::Less, _) => return Err(ErrorCode::InvalidProducerEpoch),
            (std::cmp::Ordering::Greater, true) => return Err(HELD),
            (_, true) => {}
            (_, false) => {
                match client.version {
                    V2 => self.coordinator.add(client.id, me, index, V2)?,
                    Classic if self.coordinator.verify(client.id, me, index)? => {}
                    Classic => return Err(ErrorCode::TransactionAbortable),
                }
                self.commit();
            }
        }
        let writer = self.writers.entry((index, me.id)).or_default();
        writer.epoch = me.epoch.0;
        writer.open.get_or_insert_default().insert(client.serial);
        Ok(())
    }

    fn write_marker(&mut self, ending: &Ending, index: i32, coordinator_epoch: u32) {
        let ProducerIdentity { id, epoch } = ending.producer;
        let writer = self.writers.entry((index, id)).or_default();
        let is_late = ending.version == V2 && epoch.0 == writer.epoch && writer.open.is_some();
        if is_late || epoch.0 < writer.epoch || coordinator_epoch < writer.coordinator_epoch {
            return;
        }
        (writer.epoch, writer.coordinator_epoch) = (epoch.0, coordinator_epoch);
        let ended = writer.open.take().filter(|_| ending.commit).into_iter();
        self.visible
            .extend(ended.flatten().map(|serial| (serial, index)));
    }

    fn hear(&mut self, number: usize, outcome: Result<Option<ProducerIdentity>, ErrorCode>) {
        let mut client = self.clients[number];
        let story = &mut self.stories[client.serial];
        match (client.step, outcome) {
            (_, Err(HELD)) => return,
            (Step::Add(index), Ok(_)) => client.step = Step::Write(index),
            (Step::Write(index), Ok(_)) => {
                story.written.insert(index);
                client.step = self.step_after(index, client.version);
            }
            (step, Ok(identity)) => {
                story.must_commit = step == (Step::End { commit: true });
                (client.identity, client.serial) = (identity, self.new_story());
                client.step = first_step_for(0, client.version);
            }
            // It is fenced for good, and its process starts afresh if it is the newest.
            (Step::Initialize, Err(_))
                if self.clients[number + 1..]
                    .iter()
                    .any(|it| it.id == client.id) =>
            {
                return;
            }
            (Step::Initialize, Err(_)) => client.identity = None,
            (Step::End { .. }, Err(error)) => {
                story.may_commit &= error != ErrorCode::InvalidTxnState;
                client.step = Step::Initialize;
            }
            (_, Err(_)) => client.step = Step::End { commit: false },
        }
        if client.version == Classic {
            self.forget_attempts(number);
        }
        self.clients[number] = client;
    }

    fn step_after(&mut self, written: i32, version: TransactionVersion) -> Step {
        match self.random().i32(written + 1..=PARTITIONS) {
            PARTITIONS => Step::End {
                commit: self.random().u8(..4) > 0,
            },
            next => first_step_for(next, version),
        }
    }

    /// The producers fall silent, and all else heals.
    fn settle(&mut self) {
        while !self.network.is_empty() || !self.endings.is_empty() || self.has_open_writer() {
            while let Some(message) = self.network.pop() {
                self.deliver(message);
            }
            self.coordinator.pass(TIMEOUT_MS);
            self.commit();
            let is_stuck = self.endings.is_empty() && self.has_open_writer();
            assert!(!is_stuck, "a transaction hangs");
            self.send_markers();
        }
    }

    fn has_open_writer(&self) -> bool {
        self.writers.values().any(|writer| writer.open.is_some())
    }
}

fn first_step_for(partition: i32, version: TransactionVersion) -> Step {
    match version {
        Classic => Step::Add(partition),
        V2 => Step::Write(partition),
    }
}

#[test]
fn every_transaction_ends_whole_or_not_at_all_as_its_producer_was_told() {
    let mut committed = 0;
    for seed in 0..60 {
        println!("seed {seed}");
        let mut world = World::new(seed);
        (0..3000).for_each(|_| world.step());
        world.settle();
        for (serial, story) in world.stories.iter().enumerate() {
            let found = world.visible.range((serial, 0)..(serial + 1, 0));
            let found = BTreeSet::from_iter(found.map(|(_, index)| *index));
            let is_whole = story.may_commit && found == story.written;
            let is_absent = !story.must_commit && found.is_empty();
            assert!(
                is_whole || is_absent,
                "transaction {serial} is in {found:?}"
            );
            committed += usize::from(story.must_commit);
        }
    }
    assert!(committed > 300, "only {committed} transactions committed");
}

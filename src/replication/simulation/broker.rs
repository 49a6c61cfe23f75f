//! A broker with one replica. It carries messages and keeps a log, and leaves every decision
//! about them to the rules under test.

use std::ops::RangeInclusive;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use fastrand::Rng;
use uuid::Uuid;

use super::LAG_MAX;
use super::log::{Entry, Log};
use super::network::{Answer, CONTROLLER, Fetch, Letter, Message, Network};
use super::quorum::{self, TOPIC};
use crate::config::BrokerConfig;
use crate::controller::{AlterInSync, RegisterBroker};
use crate::metadata::{Image, Partition};
use crate::model::{BrokerEpoch, LeaderEpoch, NodeId, Offset, PartitionId};
use crate::replication::{Leader, Repair, Report, Rules, check_epoch, divergence};

const FETCH_TIMEOUT: Duration = Duration::from_millis(200);
const ENTRIES_PER_FETCH_MAX: usize = 8;

static DEFAULTS: LazyLock<BrokerConfig> = LazyLock::new(BrokerConfig::default);

pub struct Broker {
    pub id: NodeId,
    pub log: Log,
    pub paused: bool,
    pub disk_stalled: bool,
    /// The writes that it has acknowledged, until the checker takes them.
    pub acknowledged: Vec<(Offset, u64)>,
    sync: bool,
    directory: Uuid,
    may_have_lost_records: bool,
    process: Option<Process>,
}

struct Process {
    incarnation: Uuid,
    /// `None` until it is registered, and after an earlier run's late request has displaced it.
    epoch: Option<BrokerEpoch>,
    stopping: bool,
    commits: usize,
    image: Arc<Image>,
    role: Role,
}

enum Role {
    Idle,
    Following {
        leader: NodeId,
        epoch: LeaderEpoch,
        asked: Option<(u64, Instant)>,
    },
    Leading {
        leader: Box<Leader>,
        epoch: LeaderEpoch,
        waiting: Vec<(Offset, u64)>,
    },
}

impl Broker {
    pub fn new(id: NodeId, sync: bool) -> Self {
        Self {
            id,
            log: Log::default(),
            paused: false,
            disk_stalled: false,
            acknowledged: Vec::new(),
            sync,
            directory: Uuid::nil(),
            may_have_lost_records: false,
            process: None,
        }
    }

    pub fn start(&mut self, incarnation: Uuid) {
        self.process.get_or_insert_with(|| Process {
            incarnation,
            epoch: None,
            stopping: false,
            commits: 0,
            image: Arc::default(),
            role: Role::Idle,
        });
    }

    /// It stops once the controller has taken note.
    pub fn begin_shutdown(&mut self) {
        if let Some(process) = &mut self.process {
            process.stopping = true;
        }
    }

    pub fn cut_power(&mut self, survivors: impl FnOnce(RangeInclusive<usize>) -> usize) {
        self.may_have_lost_records |= self.process.take().is_some() && !self.sync;
        self.paused = false;
        self.log.cut_power(survivors);
    }

    pub fn wipe(&mut self, directory: Uuid) {
        *self = Self {
            directory,
            ..Self::new(self.id, self.sync)
        };
    }

    pub fn epoch(&self) -> Option<BrokerEpoch> {
        self.process.as_ref()?.epoch
    }

    /// Whether it may have lost records of which `image` cannot know yet.
    pub fn has_unreported_loss(&self, image: &Image) -> bool {
        let registered = image.broker(self.id);
        self.may_have_lost_records || registered.is_some_and(|it| it.directory != self.directory)
    }

    pub fn knows(&self, partition: &Arc<Partition>) -> bool {
        let process = self.process.as_ref();
        process.and_then(|it| quorum::partition(&it.image)) == Some(partition)
    }

    /// What it would answer to ListOffsets for the latest offset, and under which epoch.
    pub fn latest_offset(&self) -> Option<(LeaderEpoch, Offset)> {
        let Role::Leading { leader, epoch, .. } = &self.process.as_ref()?.role else {
            return None;
        };
        let high_watermark = self.log.ends().high_watermark;
        let answers = leader.has_caught_up(high_watermark);
        answers.then_some((*epoch, high_watermark))
    }

    /// Whether the value was appended.
    pub fn produce(&mut self, value: u64) -> bool {
        match self.process.as_mut().map(|process| &mut process.role) {
            Some(Role::Leading {
                leader,
                epoch,
                waiting,
            }) if leader.has_enough_in_sync() && !self.paused => {
                waiting.push((self.log.ends().end, value));
                let epoch = *epoch;
                self.log.append(&[Entry { epoch, value }]);
                true
            }
            _ => false,
        }
    }

    pub fn receive(&mut self, letter: Letter, network: &mut Network, now: Instant) {
        let Some(process) = &mut self.process else {
            return;
        };
        match letter.message {
            Message::Metadata(commits, _) if commits <= process.commits => {}
            Message::Metadata(commits, image) => {
                let registered = image.broker(self.id);
                let own = registered.filter(|it| it.incarnation == process.incarnation);
                process.epoch = own.map(|broker| broker.epoch);
                if own.is_some() || process.commits > 0 {
                    self.may_have_lost_records = false;
                    (process.commits, process.image) = (commits, image);
                    process.take_role(self.id, &mut self.log);
                }
            }
            Message::Fetch(fetch) => {
                let answer = process.answer(letter.from, fetch, &self.log, now);
                network.send(self.id, letter.from, Message::Fetched(fetch, answer));
            }
            Message::Fetched(fetch, answer) => process.follow(fetch, answer, &mut self.log),
            _ => unreachable!("only the controller gets that"),
        }
    }

    pub fn tick(&mut self, network: &mut Network, random: &mut Rng, now: Instant) {
        let Some(process) = &mut self.process else {
            return;
        };
        if !self.disk_stalled && random.bool() {
            self.log.sync(self.sync);
        }
        if random.u8(..100) == 0 {
            self.log.checkpoint();
        }
        let Some(epoch) = process.epoch else {
            let (directory, incarnation) = (self.directory, process.incarnation);
            let mut request = RegisterBroker::new("cluster", &DEFAULTS, directory, incarnation);
            request.broker.id = self.id;
            request.may_have_lost_records = self.may_have_lost_records;
            return network.send(self.id, CONTROLLER, Message::Register(request));
        };
        let stopping = process.stopping;
        network.send(self.id, CONTROLLER, Message::Heartbeat { epoch, stopping });
        if stopping && !process.image.is_active(self.id) {
            self.process = None;
            return self.log.sync(true);
        }
        if let Some((leader, fetch)) = process.next_fetch(epoch, &self.log, random, now) {
            network.send(self.id, leader, Message::Fetch(fetch));
        }
        self.lead(epoch, network, now);
    }

    fn lead(&mut self, broker_epoch: BrokerEpoch, network: &mut Network, now: Instant) {
        let Some(Process {
            role: Role::Leading {
                leader, waiting, ..
            },
            image,
            ..
        }) = &mut self.process
        else {
            return;
        };
        self.log.raise_high_watermark(leader.ceiling());
        let ends = self.log.ends();
        let committed = waiting.extract_if(.., |(offset, _)| *offset < ends.high_watermark);
        self.acknowledged.extend(committed);

        leader.review(ends, image, LAG_MAX, now);
        let topic = image.topic_by_name(TOPIC).expect("it is led").id;
        if let Some(change) = leader.proposal(PartitionId { topic, index: 0 }, image) {
            let request = AlterInSync {
                broker: self.id,
                broker_epoch,
                changes: vec![change],
            };
            network.send(self.id, CONTROLLER, Message::AlterInSync(request));
        }
    }
}

impl Process {
    fn take_role(&mut self, id: NodeId, log: &mut Log) {
        let Some(topic) = self.image.topic_by_name(TOPIC) else {
            return;
        };
        let partition = &topic.partitions[0];
        let rules = Rules {
            partition: partition.clone(),
            min_in_sync: topic.overrides["min.insync.replicas"].parse().unwrap(),
        };
        if partition.was_removed(id) {
            *log = Log::default();
        }
        let current = partition.leader_epoch;
        let leader = partition
            .leader
            .filter(|_| partition.replicas.contains(&id));
        match (&mut self.role, leader) {
            (_, None) => self.role = Role::Idle,
            (Role::Following { epoch, .. }, _) if *epoch == current => {}
            (Role::Leading { leader, epoch, .. }, _) if *epoch == current => {
                leader.update(rules, log.ends(), &self.image);
            }
            (_, Some(leader)) if leader == id => {
                self.role = Role::Leading {
                    leader: Box::new(Leader::new(rules, log.ends().end)),
                    epoch: current,
                    waiting: Vec::new(),
                };
            }
            (_, Some(leader)) => {
                self.role = Role::Following {
                    leader,
                    epoch: current,
                    asked: None,
                };
            }
        }
    }

    fn next_fetch(
        &mut self,
        broker_epoch: BrokerEpoch,
        log: &Log,
        random: &mut Rng,
        now: Instant,
    ) -> Option<(NodeId, Fetch)> {
        let Role::Following {
            leader,
            epoch,
            asked,
        } = &mut self.role
        else {
            return None;
        };
        if !log.is_synced() || asked.is_some_and(|(_, sent)| now - sent < FETCH_TIMEOUT) {
            return None;
        }
        let fetch = Fetch {
            id: asked.insert((random.u64(..), now)).0,
            leader_epoch: *epoch,
            last_epoch: log.latest_epoch(),
            report: Report {
                broker_epoch,
                start: Offset(0),
                synced: log.ends().end,
            },
        };
        Some((*leader, fetch))
    }

    fn answer(&mut self, follower: NodeId, fetch: Fetch, log: &Log, now: Instant) -> Answer {
        let Role::Leading { leader, epoch, .. } = &mut self.role else {
            return Answer::Refused;
        };
        if check_epoch(fetch.leader_epoch.0, *epoch).is_err() {
            return Answer::Refused;
        }
        let offset = fetch.report.synced;
        let parting = |last| divergence((last, offset), log.end_of_epoch(last));
        if let Some(end) = fetch.last_epoch.and_then(parting) {
            return Answer::Diverged(end);
        }
        if (leader.fetched(follower, fetch.report, log.ends(), &self.image, now)).is_err() {
            return Answer::Refused;
        }
        let entries = log.read(offset).iter().take(ENTRIES_PER_FETCH_MAX);
        Answer::Records {
            entries: entries.copied().collect(),
            high_watermark: log.ends().high_watermark,
        }
    }

    fn follow(&mut self, fetch: Fetch, answer: Answer, log: &mut Log) {
        let Role::Following { asked, .. } = &mut self.role else {
            return;
        };
        if asked.take_if(|(id, _)| *id == fetch.id).is_none() {
            return;
        }
        match answer {
            Answer::Refused => {}
            Answer::Diverged((epoch, end)) => {
                let own_end = log.end_of_epoch(epoch).1;
                match Repair::of_divergence(end, own_end, Offset(0), Offset(0)) {
                    Repair::Truncate(end) => log.truncate(end),
                    Repair::Restart(_) => unreachable!("every log starts at zero"),
                }
            }
            Answer::Records {
                entries,
                high_watermark,
            } => {
                log.append(&entries);
                log.raise_high_watermark(Some(high_watermark));
            }
        }
    }
}

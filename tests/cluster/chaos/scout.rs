//! A raw client that finds leaders and coordinators, and gives up quickly on a silent broker.
//!
//! What it reads of a mark is never the answer of a leader that it could know to be deposed.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use kafka_protocol::messages::FindCoordinatorRequest;
use kafka_protocol::protocol::Request;

use super::run::{INPUT, PARTITIONS, Run, TOPICS, all_partitions, partition};
use crate::fixture::cluster::NodeId;
use crate::fixture::groups::Group;
use crate::fixture::requests::LATEST;
use crate::fixture::topics::metadata_of;
use crate::fixture::{Client, text};
use crate::history::{GroupId, Mark, Moment, Partition, Place, Reading};

pub const TIMEOUT: Duration = Duration::from_millis(1500);

/// Another group with the same coordinator, since `Aa` and `BB` have the same hash in Java.
pub fn twin(group: GroupId) -> String {
    format!("{}BB", group.strip_suffix("Aa").unwrap())
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Leader {
    epoch: i32,
    pub broker: NodeId,
}

pub struct Scout {
    run: Arc<Run>,
    random: Rng,
    connections: BTreeMap<NodeId, Client>,
    /// Only ever replaced by later ones.
    leaders: BTreeMap<Partition, Leader>,
}

impl Scout {
    pub fn new(run: Arc<Run>, random: Rng) -> Self {
        Self {
            run,
            random,
            connections: BTreeMap::new(),
            leaders: BTreeMap::new(),
        }
    }

    fn connection(&mut self, broker: NodeId) -> Option<&mut Client> {
        Some(match self.connections.entry(broker) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let client = Client::try_connect(*self.run.brokers.get(&broker)?).ok()?;
                client.stream().set_read_timeout(Some(TIMEOUT)).unwrap();
                entry.insert(client)
            }
        })
    }

    pub fn call<R: Request>(&mut self, broker: NodeId, request: &R) -> Option<R::Response> {
        let answer = self.connection(broker)?.try_call(request);
        answer
            .inspect_err(|_| drop(self.connections.remove(&broker)))
            .ok()
    }

    fn ask_anyone<R: Request>(&mut self, request: &R) -> Option<R::Response> {
        let broker = *self.random.choice(self.run.brokers.keys()).unwrap();
        self.call(broker, request)
    }

    /// Asks one broker who leads.
    pub fn look_around(&mut self) {
        let request = metadata_of(&TOPICS.map(|it| self.run.name_of(it)))
            .with_allow_auto_topic_creation(false);
        for topic in self
            .ask_anyone(&request)
            .into_iter()
            .flat_map(|answer| answer.topics)
        {
            for found in &topic.partitions {
                let leader = Leader {
                    epoch: found.leader_epoch,
                    broker: found.leader_id.0,
                };
                let partition = partition(topic.name.as_ref().unwrap(), found.partition_index);
                let known = self.leaders.entry(partition).or_insert(leader);
                *known = leader.max(*known);
            }
        }
    }

    pub fn leader(&self, partition: Partition) -> Option<Leader> {
        self.leaders.get(&partition).copied()
    }

    /// Adds a partition's high watermark or last stable offset to the history.
    pub fn read_end(&mut self, partition: Partition, mark: Mark) -> Option<()> {
        let leader = self.leader(partition)?;
        let topic = &self.run.topics[partition.topic];
        let mut request = topic.list_offsets([(partition.index, LATEST)]);
        request.isolation_level = i8::from(mark == Mark::LastStable);
        request.topics[0].partitions[0].current_leader_epoch = leader.epoch;
        let start = self.run.now();
        let answer = self.call(leader.broker, &request)?;
        let answer = &answer.topics[0].partitions[0];
        (answer.error_code == 0).then(|| self.note(mark, partition.at(answer.offset), start))
    }

    /// Adds a group's stable offsets to the history, and returns them.
    pub fn read_offsets(&mut self, id: GroupId) -> Option<Vec<Place>> {
        let find = FindCoordinatorRequest::default().with_coordinator_keys(vec![text(id)]);
        let coordinator = self.ask_anyone(&find)?.coordinators[0].node_id.0;
        let [group, twin] = [id, &twin(id)].map(Group::named);

        // A coordinator that can still commit knows all that was committed before.
        let start = self.run.now();
        let proof = self.call(
            coordinator,
            &twin.commit(&self.run.topics[INPUT], &[(0, 0)]),
        )?;
        (proof.topics[0].partitions[0].error_code == 0).then_some(())?;

        // A request for all leaves out a partition whose first offset still awaits its marker,
        // as in Kafka. One that names it is told to wait.
        let (run, indexes) = (self.run.clone(), Vec::from_iter(0..PARTITIONS));
        let client = self.connection(coordinator)?;
        let [mut request, rest @ ..] =
            TOPICS.map(|topic| group.fetch(client, Some((&run.topics[topic], &indexes))));
        for mut other in rest {
            (request.groups[0].topics.as_mut()?).append(other.groups[0].topics.as_mut()?);
        }
        let answer = self.call(coordinator, &request.with_require_stable(true))?;
        let answer = answer
            .groups
            .into_iter()
            .find(|group| group.error_code == 0)?;
        let mut offsets = BTreeMap::from_iter(all_partitions().map(|partition| (partition, -1)));
        for topic in answer.topics {
            let (name, _) = self
                .run
                .topics
                .iter()
                .find(|(_, known)| known.id == topic.topic_id)?;
            for found in topic.partitions {
                (found.error_code == 0).then_some(())?;
                offsets.insert(
                    partition(name, found.partition_index),
                    found.committed_offset,
                );
            }
        }
        let places = Vec::from_iter(
            offsets
                .iter()
                .map(|(partition, &offset)| partition.at(offset)),
        );
        for &place in &places {
            self.note(Mark::Committed(id), place, start);
        }
        Some(places)
    }

    fn note(&self, mark: Mark, place: Place, start: Moment) {
        let during = start..self.run.now();
        self.run.history().readings.push(Reading {
            mark,
            place,
            during,
        });
    }
}

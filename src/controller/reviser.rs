//! Turns revisions of partitions into records, in time that is linear in their number.

use std::collections::HashMap;
use std::sync::Arc;

use super::incidents::{Harm, Incident};
use super::revision::{Policy, Revision};
use super::{Draft, TopicKey};
use crate::config::{BrokerConfig, Overrides, TopicConfig};
use crate::metadata::{Image, Partition, Record, Resource, Topic};
use crate::model::{PartitionId, Refusal};

const POLICY_SETTINGS: [&str; 2] = ["min.insync.replicas", "unclean.leader.election.enable"];

pub struct Reviser<'a> {
    draft: &'a mut Draft,
    config: BrokerConfig,
    /// By the overrides that they follow from. Reading settings is slow, and few topics differ.
    policies: HashMap<Overrides, Policy>,
}

impl<'a> Reviser<'a> {
    pub fn new(draft: &'a mut Draft) -> Self {
        Self {
            config: draft.config(),
            draft,
            policies: HashMap::new(),
        }
    }

    pub fn image(&self) -> &Image {
        &self.draft.image
    }

    /// Revises one partition, unless `edit` refuses, and returns its new state.
    pub fn one(
        &mut self,
        id: PartitionId,
        edit: impl FnOnce(&mut Revision) -> Result<(), Refusal>,
    ) -> Result<Arc<Partition>, Refusal> {
        let topic = TopicKey::Id(id.topic).find(self.image())?.clone();
        let old = topic.partition(id.index).ok_or_else(super::unknown_topic)?;
        let mut revision = Revision::new(id, old, self.policy(&topic), self.image());
        edit(&mut revision)?;
        let Some((new, harm)) = revision.finish() else {
            return Ok(old.clone());
        };
        self.note(harm, &topic, id.index);
        self.draft.push(Record::PartitionsChanged {
            topic: id.topic,
            partitions: vec![(id.index, new.clone())],
        });
        Ok(new)
    }

    /// Revises those partitions of a topic that `concerns` picks.
    pub fn topic(
        &mut self,
        topic: &Topic,
        concerns: impl Fn(&Partition) -> bool,
        edit: impl Fn(&mut Revision),
    ) {
        let mut policy = None;
        let concerned = topic.partitions.indexed().filter(|(_, it)| concerns(it));
        let revised = concerned.filter_map(|(index, old)| {
            let policy = *policy.get_or_insert_with(|| self.policy(topic));
            let id = PartitionId {
                topic: topic.id,
                index,
            };
            let mut revision = Revision::new(id, old, policy, self.image());
            edit(&mut revision);
            let (new, harm) = revision.finish()?;
            self.note(harm, topic, index);
            Some((index, new))
        });
        let partitions: Vec<_> = revised.collect();
        if !partitions.is_empty() {
            self.draft.push(Record::PartitionsChanged {
                topic: topic.id,
                partitions,
            });
        }
    }

    /// Revises those partitions of all topics that `concerns` picks.
    pub fn all(&mut self, concerns: impl Fn(&Partition) -> bool, edit: impl Fn(&mut Revision)) {
        for topic in self.image().clone().topics() {
            self.topic(topic, &concerns, &edit);
        }
    }

    /// Draws the consequences of changed settings, or of a broker's return.
    pub fn review(&mut self) {
        self.all(is_waiting, |_| ());
    }

    /// The same for just the partitions that follow this resource's settings.
    pub fn review_under(&mut self, resource: &Resource) {
        match resource {
            Resource::Topic(id) => {
                let topic = self.image().topic_by_id(*id).expect("it has settings");
                self.topic(&topic.clone(), is_waiting, |_| ());
            }
            Resource::Broker(_) | Resource::AllBrokers => self.review(),
            Resource::Group(_) => {}
        }
    }

    fn note(&mut self, harm: Option<Harm>, topic: &Topic, index: i32) {
        self.draft.incidents.extend(harm.map(|harm| Incident {
            harm,
            topic: topic.name.clone(),
            index,
        }));
    }

    fn policy(&mut self, topic: &Topic) -> Policy {
        let given = |name: &&str| Some((name.to_string(), topic.overrides.get(*name)?.clone()));
        let entry = (self.policies).entry(POLICY_SETTINGS.iter().filter_map(given).collect());
        *entry.or_insert_with_key(|overrides| {
            let config = TopicConfig::stored(&self.config, overrides);
            Policy {
                in_sync_min: config.min_insync_replicas,
                unclean: config.unclean_leader_election_enable,
            }
        })
    }
}

/// Whether other settings, or another active broker, could move the partition on.
fn is_waiting(partition: &Partition) -> bool {
    partition.leader.is_none()
        || !partition.eligible.is_empty()
        || !partition.last_known.is_empty()
        || partition.is_being_reassigned()
}

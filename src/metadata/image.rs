//! The cluster's metadata at one point of its log.
//!
//! Images share structure: cloning one is constant time, applying a record costs what the
//! record touches, and so does comparing an image with an earlier one. A topic that a record
//! leaves alone keeps its `Arc`.

use std::ops::Bound;
use std::sync::Arc;

use imbl::ordmap::DiffItem;
use imbl::{OrdMap, OrdSet};

use super::{Broker, Endpoint, Record, Resource, Topic};
use crate::config::Overrides;
use crate::model::{BrokerEpoch, NodeId, ProducerId, TopicId};
use crate::security::acl::Acls;
use crate::security::quota::Quotas;
use crate::security::sasl::ScramUsers;

static NO_OVERRIDES: Overrides = Overrides::new();

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Image {
    /// Empty until the cluster is founded.
    pub cluster_id: String,
    brokers: OrdMap<NodeId, Arc<Broker>>,
    /// Remembered so that one that comes back is known to have its data, or not.
    unregistered_brokers: OrdMap<NodeId, Arc<Broker>>,
    topics: OrdMap<TopicId, Arc<Topic>>,
    deleted_topics: OrdSet<TopicId>,
    /// Of every resource but topics, which hold their own. No entry is empty.
    overrides: OrdMap<Resource, Arc<Overrides>>,
    next_producer_id: ProducerId,
    acls: Arc<Acls>,
    quotas: Arc<Quotas>,
    scram_users: ScramUsers,

    // Derived from `topics`.
    topics_by_name: OrdMap<Arc<str>, Arc<Topic>>,
    names_by_metric_name: OrdMap<Arc<str>, Arc<str>>,
    partition_count: usize,
}

/// How one topic differs between two images.
#[derive(Debug, PartialEq)]
pub enum TopicChange<'a> {
    Created(&'a Arc<Topic>),
    Changed {
        old: &'a Arc<Topic>,
        new: &'a Arc<Topic>,
    },
    Deleted(&'a Arc<Topic>),
}

impl Image {
    /// In order of id, the fenced ones too.
    pub fn brokers(&self) -> impl ExactSizeIterator<Item = &Arc<Broker>> {
        self.brokers.values()
    }

    pub fn broker(&self, id: NodeId) -> Option<&Arc<Broker>> {
        self.brokers.get(&id)
    }

    pub fn is_active(&self, id: NodeId) -> bool {
        self.broker(id).is_some_and(|broker| broker.is_active())
    }

    /// The last registration of a broker that an operator has removed.
    pub fn unregistered_broker(&self, id: NodeId) -> Option<&Arc<Broker>> {
        self.unregistered_brokers.get(&id)
    }

    /// An epoch above all that were ever given.
    pub fn next_broker_epoch(&self) -> BrokerEpoch {
        let brokers = self.brokers().chain(self.unregistered_brokers.values());
        BrokerEpoch(brokers.map(|broker| broker.epoch.0).max().unwrap_or(0) + 1)
    }

    /// The unfenced brokers that a client of `listener` can reach, and where.
    pub fn endpoints(&self, listener: &str) -> impl Iterator<Item = (&Broker, &Endpoint)> {
        self.brokers()
            .filter(|broker| !broker.is_fenced())
            .filter_map(move |broker| Some((&**broker, broker.endpoint(listener)?)))
    }

    /// In order of name.
    pub fn topics(&self) -> impl ExactSizeIterator<Item = &Arc<Topic>> {
        self.topics_by_name.values()
    }

    /// In order of name, leaving out the names that come before `first`.
    pub fn topics_from<'a>(&'a self, first: &'a str) -> impl Iterator<Item = &'a Arc<Topic>> {
        let names = (Bound::Included(first), Bound::Unbounded);
        self.topics_by_name
            .range::<_, str>(names)
            .map(|(_, topic)| topic)
    }

    pub fn topic_by_name(&self, name: &str) -> Option<&Arc<Topic>> {
        self.topics_by_name.get(name)
    }

    pub fn topic_by_id(&self, id: TopicId) -> Option<&Arc<Topic>> {
        self.topics.get(&id)
    }

    /// The name of the topic that Kafka's metrics could not tell from one called `name`.
    pub fn colliding_name(&self, name: &str) -> Option<&Arc<str>> {
        self.names_by_metric_name.get(metric_name(name).as_str())
    }

    /// Whether a record deleted this topic. An id that is merely unknown was not deleted.
    pub fn was_deleted(&self, id: TopicId) -> bool {
        self.deleted_topics.contains(&id)
    }

    /// The partitions of all topics together.
    pub fn partition_count(&self) -> usize {
        self.partition_count
    }

    /// The lowest producer id that was never issued.
    pub fn next_producer_id(&self) -> ProducerId {
        self.next_producer_id
    }

    /// The same `Arc` for as long as no ACL changes.
    pub fn acls(&self) -> &Arc<Acls> {
        &self.acls
    }

    /// The same `Arc` for as long as no quota changes.
    pub fn quotas(&self) -> &Arc<Quotas> {
        &self.quotas
    }

    pub fn scram_users(&self) -> &ScramUsers {
        &self.scram_users
    }

    pub fn overrides(&self, resource: &Resource) -> &Overrides {
        let overrides = match resource {
            Resource::Topic(id) => self.topics.get(id).map(|topic| &*topic.overrides),
            _ => self.overrides.get(resource).map(Arc::as_ref),
        };
        overrides.unwrap_or(&NO_OVERRIDES)
    }

    /// The overrides of one broker, or with `None` those of all brokers.
    pub fn broker_overrides(&self, broker: Option<NodeId>) -> &Overrides {
        self.overrides(&broker.map_or(Resource::AllBrokers, Resource::Broker))
    }

    /// Every resource that has overrides, other than topics.
    pub fn overridden_resources(&self) -> impl Iterator<Item = &Resource> {
        self.overrides.keys()
    }

    /// In order of topic id, so a name's deletion may come after its creation under a new id.
    pub fn topics_changed_since<'a>(
        &'a self,
        older: &'a Self,
    ) -> impl Iterator<Item = TopicChange<'a>> {
        older.topics.diff(&self.topics).map(|item| match item {
            DiffItem::Add(_, topic) => TopicChange::Created(topic),
            DiffItem::Remove(_, topic) => TopicChange::Deleted(topic),
            DiffItem::Update { old, new } => TopicChange::Changed {
                old: old.1,
                new: new.1,
            },
        })
    }

    /// # Panics
    /// If the record changes something that is not there, which the controller never decides.
    pub fn apply(&mut self, record: &Record) {
        match record {
            Record::ClusterFounded { cluster_id } => self.cluster_id.clone_from(cluster_id),
            Record::BrokerRegistered(broker) => {
                self.brokers.insert(broker.id, broker.clone());
                self.unregistered_brokers.remove(&broker.id);
            }
            Record::StandingChanged { broker, standing } => {
                Arc::make_mut(&mut self.brokers[broker]).standing = *standing;
            }
            Record::BrokerUnregistered(id) => {
                let broker = self.brokers.remove(id).expect("it was registered");
                self.unregistered_brokers.insert(*id, broker);
            }
            Record::TopicCreated(topic) => self.put_topic(topic.clone()),
            Record::TopicDeleted(id) => self.delete_topic(*id),
            Record::PartitionsAdded { topic, partitions } => {
                self.edit_topic(*topic, |topic| {
                    topic.partitions.extend(partitions.iter().cloned());
                });
            }
            Record::PartitionsChanged { topic, partitions } => {
                self.edit_topic(*topic, |topic| {
                    for (index, partition) in partitions {
                        topic.partitions.replace(*index, partition.clone());
                    }
                });
            }
            Record::ScramUserEdited(edit) => self.scram_users.apply(edit),
            Record::ScramDecoyChosen(decoy) => self.scram_users.decoy = Some(decoy.clone()),
            Record::ProducerIdsIssued { end } => self.next_producer_id = *end,
            Record::OverridesSet {
                resource,
                overrides,
            } => self.set_overrides(resource, overrides),
            Record::AclCreated(acl) => Arc::make_mut(&mut self.acls).insert(acl),
            Record::AclDeleted(acl) => Arc::make_mut(&mut self.acls).remove(acl),
            Record::QuotasSet { entity, rates } => {
                Arc::make_mut(&mut self.quotas).set(entity, *rates)
            }
        }
    }

    /// Records that rebuild this image from an empty one: what a snapshot stores.
    pub fn to_records(&self) -> Vec<Record> {
        let mut records = vec![
            Record::ClusterFounded {
                cluster_id: self.cluster_id.clone(),
            },
            Record::ProducerIdsIssued {
                end: self.next_producer_id,
            },
        ];
        for (id, broker) in &self.unregistered_brokers {
            records.push(Record::BrokerRegistered(broker.clone()));
            records.push(Record::BrokerUnregistered(*id));
        }
        records.extend(self.brokers().cloned().map(Record::BrokerRegistered));
        records.extend(self.topics().cloned().map(Record::TopicCreated));
        records.extend(
            self.deleted_topics
                .iter()
                .copied()
                .map(Record::TopicDeleted),
        );
        records.extend(self.scram_users.to_edits().map(Record::ScramUserEdited));
        records.extend(self.scram_users.decoy.clone().map(Record::ScramDecoyChosen));
        for (resource, overrides) in &self.overrides {
            records.push(Record::OverridesSet {
                resource: resource.clone(),
                overrides: Overrides::clone(overrides),
            });
        }
        records.extend(self.acls.iter().cloned().map(Record::AclCreated));
        records.extend(
            self.quotas
                .iter()
                .map(|(entity, &rates)| Record::QuotasSet {
                    entity: entity.clone(),
                    rates,
                }),
        );
        records
    }

    fn set_overrides(&mut self, resource: &Resource, overrides: &Overrides) {
        if let Resource::Topic(id) = resource {
            self.edit_topic(*id, |topic| topic.overrides = Arc::new(overrides.clone()));
        } else if overrides.is_empty() {
            self.overrides.remove(resource);
        } else {
            self.overrides
                .insert(resource.clone(), Arc::new(overrides.clone()));
        }
    }

    fn edit_topic(&mut self, id: TopicId, edit: impl FnOnce(&mut Topic)) {
        let mut topic = Topic::clone(&self.topics[&id]);
        edit(&mut topic);
        self.put_topic(Arc::new(topic));
    }

    fn put_topic(&mut self, topic: Arc<Topic>) {
        self.partition_count += topic.partitions.len();
        if let Some(old) = self.topics.insert(topic.id, topic.clone()) {
            self.partition_count -= old.partitions.len();
        } else {
            self.names_by_metric_name
                .insert(metric_name(&topic.name).into(), topic.name.clone());
        }
        self.topics_by_name.insert(topic.name.clone(), topic);
    }

    fn delete_topic(&mut self, id: TopicId) {
        self.deleted_topics.insert(id);
        if let Some(topic) = self.topics.remove(&id) {
            self.partition_count -= topic.partitions.len();
            self.topics_by_name.remove(&topic.name);
            self.names_by_metric_name
                .remove(metric_name(&topic.name).as_str());
        }
    }
}

impl<'a> FromIterator<&'a Record> for Image {
    fn from_iter<I: IntoIterator<Item = &'a Record>>(records: I) -> Self {
        let mut image = Self::default();
        records.into_iter().for_each(|record| image.apply(record));
        image
    }
}

/// Kafka's metrics write `.` as `_`, so it allows only one topic of each such spelling.
fn metric_name(name: &str) -> String {
    name.replace('.', "_")
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::*;
    use crate::metadata::Partition;

    fn id(number: u128) -> TopicId {
        TopicId(Uuid::from_u128(number))
    }

    fn created(number: u128, name: &str, leaders: &[i32]) -> Record {
        let led_by = |leader: &i32| Partition::new(vec![NodeId(*leader)]);
        Record::TopicCreated(Arc::new(Topic {
            id: id(number),
            name: name.into(),
            overrides: Arc::default(),
            partitions: leaders.iter().map(led_by).collect(),
        }))
    }

    fn registered(node: i32) -> Record {
        Record::BrokerRegistered(Arc::new(Broker {
            id: NodeId(node),
            ..Broker::default()
        }))
    }

    fn overridden(resource: Resource) -> Record {
        Record::OverridesSet {
            resource,
            overrides: Overrides::from([("key".into(), "value".into())]),
        }
    }

    #[test]
    fn changing_one_partition_shares_the_others_and_shows_only_that_one_as_changed() {
        let older = Image::from_iter(&[created(1, "a", &[1; 1000])]);
        let moved = Arc::new(Partition::new(vec![NodeId(2)]));
        let mut newer = older.clone();
        newer.apply(&Record::PartitionsChanged {
            topic: id(1),
            partitions: vec![(700, moved.clone())],
        });

        let [old, new] = [&older, &newer].map(|image| &image.topics[&id(1)].partitions);
        assert_eq!(Vec::from_iter(new.changed_since(old)), [(700, &moved)]);
        // A copied list would hold a second reference to every partition.
        let copied = old.iter().filter(|it| Arc::strong_count(it) > 1).count();
        assert!(copied < 100, "{copied} partitions were touched");
    }

    #[test]
    fn deleting_a_topic_frees_its_name_and_remembers_its_id() {
        let image = Image::from_iter(&[created(1, "a.b", &[1, 1]), Record::TopicDeleted(id(1))]);
        assert_eq!(image.topic_by_name("a.b"), None);
        assert_eq!(image.colliding_name("a_b"), None);
        assert_eq!(image.partition_count(), 0);
        assert!(image.was_deleted(id(1)));
        assert!(!image.was_deleted(id(2)));
    }

    #[test]
    fn only_the_topics_that_records_touched_show_as_changed() {
        let older = Image::from_iter(&[
            created(1, "a", &[1]),
            created(2, "b", &[1]),
            created(3, "c", &[1]),
        ]);
        let mut newer = older.clone();
        newer.apply(&Record::TopicDeleted(id(1)));
        newer.apply(&overridden(Resource::Topic(id(2))));
        newer.apply(&created(4, "a", &[1]));

        let changes: Vec<_> = newer.topics_changed_since(&older).collect();
        let expected = [
            TopicChange::Deleted(&older.topics[&id(1)]),
            TopicChange::Changed {
                old: &older.topics[&id(2)],
                new: &newer.topics[&id(2)],
            },
            TopicChange::Created(&newer.topics[&id(4)]),
        ];
        assert_eq!(changes, expected);
        assert!(Arc::ptr_eq(&older.topics[&id(3)], &newer.topics[&id(3)]));
    }

    #[test]
    fn an_image_is_rebuilt_exactly_from_its_records() {
        let image = Image::from_iter(&[
            Record::ClusterFounded {
                cluster_id: "cluster".into(),
            },
            created(1, "a", &[1]),
            created(2, "b.c", &[1, 2]),
            registered(1),
            registered(2),
            Record::BrokerUnregistered(NodeId(2)),
            Record::TopicDeleted(id(1)),
            Record::PartitionsAdded {
                topic: id(2),
                partitions: vec![Partition::new(vec![NodeId(1)])],
            },
            Record::ProducerIdsIssued {
                end: ProducerId(1000),
            },
            overridden(Resource::Topic(id(2))),
            overridden(Resource::AllBrokers),
            overridden(Resource::Group("group".into())),
        ]);
        assert_eq!(image.partition_count(), 3);
        assert_eq!(Image::from_iter(&image.to_records()), image);
    }
}

//! What Metadata tells: the brokers, the topics, and where each partition is.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{
    MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{BrokerId, MetadataRequest, MetadataResponse, TopicName};
use serde::Serialize;

use super::connection::wire;
use super::error::check;
use super::{Admin, AdminError, Result};
use crate::config::Address;
use crate::model::{ErrorCode, NodeId, Offset, TopicId};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct TopicPartition {
    pub topic: Arc<str>,
    pub partition: i32,
}

impl TopicPartition {
    pub fn new(topic: &Arc<str>, partition: i32) -> Self {
        let topic = topic.clone();
        Self { topic, partition }
    }
}

impl fmt::Display for TopicPartition {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "partition {} of {:?}",
            self.partition, self.topic
        )
    }
}

/// Nests items as requests do: each run of one topic becomes one entry.
pub(super) fn by_topic<'a, P, T>(
    items: impl IntoIterator<Item = (&'a TopicPartition, P)>,
    entry: impl Fn(TopicName, Vec<P>) -> T,
) -> Vec<T> {
    let mut runs: Vec<(&str, Vec<P>)> = Vec::new();
    for (key, item) in items {
        match runs.last_mut() {
            Some((topic, run)) if **topic == *key.topic => run.push(item),
            _ => runs.push((&key.topic, vec![item])),
        }
    }
    let entries = runs.into_iter().map(|(topic, run)| entry(wire(topic), run));
    entries.collect()
}

/// A topic or some of its partitions, written `orders` or `orders:0,2`.
#[derive(Clone, Debug, PartialEq)]
pub struct Selection {
    pub topic: String,
    /// All of them, if this is empty.
    pub partitions: Vec<i32>,
}

impl FromStr for Selection {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (topic, partitions) = match text.split_once(':') {
            Some((topic, list)) => (topic, list.split(',').map(str::parse).collect()),
            None => (text, Ok(Vec::new())),
        };
        Ok(Self {
            topic: topic.to_owned(),
            partitions: partitions.map_err(|_| "write a topic as orders, or as orders:0,2")?,
        })
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Broker {
    pub id: NodeId,
    #[serde(flatten)]
    pub address: Address,
    pub rack: Option<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Topic {
    pub name: Arc<str>,
    pub id: String,
    pub is_internal: bool,
    /// In the order of their indexes.
    pub partitions: Vec<Partition>,
}

/// The offsets and sizes are filled in by [`Admin::topics`] and [`Admin::topic`] only.
#[derive(Clone, Debug, Serialize)]
pub struct Partition {
    pub index: i32,
    pub leader: Option<NodeId>,
    /// The first is the preferred leader.
    pub replicas: Vec<NodeId>,
    pub in_sync: Vec<NodeId>,
    pub start: Option<Offset>,
    pub end: Option<Offset>,
    /// The bytes of each replica whose broker told.
    pub sizes: BTreeMap<NodeId, u64>,
}

impl Topic {
    pub fn replication_factor(&self) -> usize {
        let counts = self.partitions.iter().map(|it| it.replicas.len());
        counts.min().unwrap_or_default()
    }

    /// How many offsets its partitions span, which counts compacted records and markers too.
    pub fn records(&self) -> Option<u64> {
        self.partitions.iter().map(Partition::records).sum()
    }

    /// The bytes of one copy.
    pub fn size(&self) -> Option<u64> {
        self.partitions.iter().map(Partition::size).sum()
    }

    pub fn under_replicated(&self) -> usize {
        let partitions = self.partitions.iter();
        partitions.filter(|it| it.is_under_replicated()).count()
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = TopicPartition> {
        (self.partitions.iter()).map(|it| TopicPartition::new(&self.name, it.index))
    }

    fn new(name: Arc<str>, topic: MetadataResponseTopic) -> Self {
        let mut partitions = Vec::from_iter(topic.partitions.into_iter().map(Partition::new));
        partitions.sort_by_key(|partition| partition.index);
        Self {
            name,
            id: TopicId(topic.topic_id).to_string(),
            is_internal: topic.is_internal,
            partitions,
        }
    }
}

impl Partition {
    pub fn records(&self) -> Option<u64> {
        Some(distance(self.start?, self.end?))
    }

    /// The bytes of its largest replica.
    pub fn size(&self) -> Option<u64> {
        self.sizes.values().copied().max()
    }

    pub fn is_under_replicated(&self) -> bool {
        self.in_sync.len() < self.replicas.len()
    }

    fn new(partition: MetadataResponsePartition) -> Self {
        let nodes = |ids: Vec<BrokerId>| ids.into_iter().map(|id| NodeId(id.0)).collect();
        Self {
            index: partition.partition_index,
            leader: NodeId::from_wire(partition.leader_id.0),
            replicas: nodes(partition.replica_nodes),
            in_sync: nodes(partition.isr_nodes),
            start: None,
            end: None,
            sizes: BTreeMap::new(),
        }
    }
}

/// How far `to` is ahead of `from`, or zero.
pub(super) fn distance(from: Offset, to: Offset) -> u64 {
    to.0.saturating_sub(from.0).try_into().unwrap_or(0)
}

pub(super) fn address(host: &str, port: i32) -> Address {
    Address {
        host: host.to_owned(),
        port: port.try_into().unwrap_or_default(),
    }
}

/// One broker's view of the cluster at one moment.
pub struct Layout {
    pub cluster_id: String,
    /// Those that are up.
    pub brokers: BTreeMap<NodeId, Broker>,
    pub topics: BTreeMap<Arc<str>, Topic>,
    /// The error code of each topic that was asked for in vain.
    refused: BTreeMap<Arc<str>, i16>,
}

impl Layout {
    pub(super) fn new(response: MetadataResponse) -> Self {
        let brokers = response.brokers.iter().map(|broker| Broker {
            id: NodeId(broker.node_id.0),
            address: address(&broker.host, broker.port),
            rack: broker.rack.as_deref().map(str::to_owned),
        });
        let mut layout = Self {
            cluster_id: response.cluster_id.unwrap_or_default().to_string(),
            brokers: brokers.map(|broker| (broker.id, broker)).collect(),
            topics: BTreeMap::new(),
            refused: BTreeMap::new(),
        };
        for topic in response.topics {
            let name = Arc::<str>::from(topic.name.as_ref().map_or("", |name| name.as_str()));
            if topic.error_code == 0 {
                layout.topics.insert(name.clone(), Topic::new(name, topic));
            } else {
                layout.refused.insert(name, topic.error_code);
            }
        }
        layout
    }

    pub fn topic(&self, name: &str) -> Result<&Topic> {
        let unknown = ErrorCode::UnknownTopicOrPartition.code();
        if let Some(&code) = self.refused.get(name).filter(|code| **code != unknown) {
            check(code, &None, || format!("look up the topic {name:?}"))?;
        }
        (self.topics.get(name)).ok_or_else(|| AdminError::Missing(format!("topic {name:?}")))
    }

    pub fn broker(&self, id: NodeId) -> Result<&Broker> {
        let missing = || AdminError::Missing(format!("running broker {id}"));
        self.brokers.get(&id).ok_or_else(missing)
    }

    pub(super) fn partition(&self, key: &TopicPartition) -> Result<&Partition> {
        let partitions = &self.topic(&key.topic)?.partitions;
        let found = partitions.binary_search_by_key(&key.partition, |it| it.index);
        let place = found.map_err(|_| AdminError::Missing(key.to_string()))?;
        Ok(&partitions[place])
    }

    /// A partition that this broker has yet to hear of has no leader so far.
    pub(super) fn leader(&self, key: &TopicPartition) -> Result<&Address> {
        self.topic(&key.topic)?;
        let leader = self.partition(key).ok().and_then(|it| it.leader);
        let broker = leader.and_then(|id| self.brokers.get(&id));
        broker.map(|broker| &broker.address).ok_or_else(|| {
            AdminError::refused(ErrorCode::LeaderNotAvailable, format!("reach {key}"))
        })
    }

    /// The partitions that `selections` name, in order and each once.
    pub(super) fn select(&self, selections: &[Selection]) -> Result<Vec<TopicPartition>> {
        let (mut keys, mut whole) = (Vec::new(), HashSet::new());
        for selection in selections {
            let topic = self.topic(&selection.topic)?;
            if selection.partitions.is_empty() && whole.insert(&topic.name) {
                keys.extend(topic.keys());
            }
            for &index in &selection.partitions {
                let key = TopicPartition::new(&topic.name, index);
                self.partition(&key)?;
                keys.push(key);
            }
        }
        keys.sort();
        keys.dedup();
        Ok(keys)
    }
}

/// Asks for these topics, and creates none.
pub(super) fn request_for<'a>(topics: impl IntoIterator<Item = &'a str>) -> MetadataRequest {
    let mut names = Vec::from_iter(topics);
    names.sort_unstable();
    names.dedup();
    let named = |name| MetadataRequestTopic::default().with_name(Some(wire(name)));
    MetadataRequest::default()
        .with_topics(Some(names.into_iter().map(named).collect()))
        .with_allow_auto_topic_creation(false)
}

/// Asks for the topics of these partitions.
pub(super) fn request_covering<'a>(
    keys: impl IntoIterator<Item = &'a TopicPartition>,
) -> MetadataRequest {
    request_for(keys.into_iter().map(|key| &*key.topic))
}

impl Admin {
    /// With every topic that the user may see.
    pub async fn layout(&self) -> Result<Layout> {
        self.layout_for(request_for([]).with_topics(None)).await
    }

    /// The brokers that are up.
    pub async fn brokers(&self) -> Result<Vec<Broker>> {
        let layout = self.layout_for(request_for([])).await?;
        Ok(layout.brokers.into_values().collect())
    }

    pub(super) async fn layout_for(&self, request: MetadataRequest) -> Result<Layout> {
        self.persist(|| self.try_layout(&request)).await
    }

    pub(super) async fn try_layout(&self, request: &MetadataRequest) -> Result<Layout> {
        let layout = Layout::new(self.ask_any(request).await?);
        let brokers = layout.brokers.values();
        self.remember(brokers.map(|broker| broker.address.clone()).collect());
        Ok(layout)
    }

    /// The partitions that `selections` name, all of which must exist.
    pub async fn select(&self, selections: &[Selection]) -> Result<Vec<TopicPartition>> {
        let request = request_for(selections.iter().map(|selection| &*selection.topic));
        self.layout_for(request).await?.select(selections)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_topic_that_is_named_again_and_again_is_listed_once() {
        let partition = |index| MetadataResponsePartition::default().with_partition_index(index);
        let topic = MetadataResponseTopic::default()
            .with_name(Some(wire("t")))
            .with_partitions((0..1000).map(partition).collect());
        let layout = Layout::new(MetadataResponse::default().with_topics(vec![topic]));
        let keys = layout.select(&vec!["t".parse().unwrap(); 1000]).unwrap();
        assert_eq!(keys.len(), 1000);
        assert!(keys.capacity() < 10_000, "it held {}", keys.capacity());
    }
}

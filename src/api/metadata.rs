//! Metadata: the brokers, and who leads each partition.
//!
//! It may create the topics that it names. As in Kafka, the answer that sets this off still
//! calls them unknown; here the next answer always has them.

use std::ops::RangeInclusive;
use std::sync::Arc;

use indexmap::IndexSet;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{BrokerId, MetadataRequest, MetadataResponse};

use super::auto_creation::create_missing;
use super::operations::Operations;
use super::topic_lists::{broker_ids, topic_name};
use super::{Context, Handler};
use crate::metadata::{Image, Partition, Topic, check_topic_name};
use crate::model::{ErrorCode, NodeId, TopicId};
use crate::runtime;

/// Versions 10 and 11 have a field for topic ids, but Kafka never served it.
const FIRST_VERSION_WITH_IDS: i16 = 12;

enum Selection<'a> {
    All,
    Names(IndexSet<&'a str>),
    Ids(IndexSet<TopicId>),
}

impl Handler for MetadataRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=13;

    async fn handle(self, context: &Context) -> MetadataResponse {
        let Some(selection) = Selection::of(&self, context.version) else {
            return malformed(self);
        };
        let view = context.shard.view();
        let image = &view.image;
        if let Selection::Names(names) = &selection
            && self.allow_auto_topic_creation
            && view.config.auto_create_topics_enable
        {
            let legal = names.iter().filter(|name| check_topic_name(name).is_ok());
            create_missing(&context.shard, legal.copied()).await;
        }

        let operations = Operations::TOPIC.to_wire(self.include_topic_authorized_operations);
        let mut topics = Vec::new();
        for mut topic in selection.describe(image) {
            if topic.name.is_some() {
                topic.topic_authorized_operations = operations;
            }
            topics.push(topic);
            runtime::yield_if_needed().await;
        }
        let operations = Operations::CLUSTER.to_wire(self.include_cluster_authorized_operations);
        MetadataResponse::default()
            .with_brokers(brokers(image, &context.client.listener.name))
            .with_cluster_id(Some(image.cluster_id.clone().into()))
            .with_controller_id(BrokerId(view.config.node_id.0))
            .with_topics(topics)
            .with_cluster_authorized_operations(operations)
    }
}

impl<'a> Selection<'a> {
    /// `None` if the request names a topic in a way that its version does not allow.
    fn of(request: &'a MetadataRequest, version: i16) -> Option<Self> {
        let topics = match &request.topics {
            Some(topics) if version > 0 || !topics.is_empty() => topics,
            _ => return Some(Self::All),
        };
        let ids = topics.iter().map(|topic| TopicId(topic.topic_id));
        let ids: IndexSet<_> = ids.filter(|id| !id.0.is_nil()).collect();
        if !ids.is_empty() {
            // Names that come along with ids are ignored.
            return (version >= FIRST_VERSION_WITH_IDS).then_some(Self::Ids(ids));
        }
        let names = topics
            .iter()
            .map(|topic| Some(topic.name.as_ref()?.as_str()));
        names.collect::<Option<_>>().map(Self::Names)
    }

    fn describe(self, image: &'a Image) -> Box<dyn Iterator<Item = MetadataResponseTopic> + 'a> {
        match self {
            Self::All => Box::new(image.topics().map(|topic| described(topic))),
            Self::Names(names) => Box::new(names.into_iter().map(|name| by_name(image, name))),
            Self::Ids(ids) => Box::new(ids.into_iter().map(|id| by_id(image, id))),
        }
    }
}

fn by_name(image: &Image, name: &str) -> MetadataResponseTopic {
    match image.topic_by_name(name) {
        Some(topic) => described(topic),
        None => MetadataResponseTopic::default()
            .with_error_code(absence(name).code())
            .with_name(Some(topic_name(name)))
            .with_is_internal(Topic::is_internal(name)),
    }
}

fn by_id(image: &Image, id: TopicId) -> MetadataResponseTopic {
    match image.topic_by_id(id) {
        Some(topic) => described(topic),
        None => MetadataResponseTopic::default()
            .with_error_code(ErrorCode::UnknownTopicId.code())
            .with_name(None)
            .with_topic_id(id.0),
    }
}

/// Why there is no topic of this name.
pub(super) fn absence(name: &str) -> ErrorCode {
    check_topic_name(name).map_or_else(|it| it.code, |()| ErrorCode::UnknownTopicOrPartition)
}

fn described(topic: &Topic) -> MetadataResponseTopic {
    let partitions = topic.partitions.indexed().map(described_partition);
    MetadataResponseTopic::default()
        .with_name(Some(topic_name(&topic.name)))
        .with_topic_id(topic.id.0)
        .with_is_internal(Topic::is_internal(&topic.name))
        .with_partitions(partitions.collect())
}

fn described_partition((index, partition): (i32, &Arc<Partition>)) -> MetadataResponsePartition {
    let leaderless = ErrorCode::LeaderNotAvailable.code();
    MetadataResponsePartition::default()
        .with_error_code(partition.leader.map_or(leaderless, |_| 0))
        .with_partition_index(index)
        .with_leader_id(BrokerId(NodeId::to_wire(partition.leader)))
        .with_leader_epoch(partition.leader_epoch.0)
        .with_replica_nodes(broker_ids(&partition.replicas))
        .with_isr_nodes(broker_ids(&partition.in_sync))
}

fn brokers(image: &Image, listener: &str) -> Vec<MetadataResponseBroker> {
    let described = image.endpoints(listener).map(|(broker, endpoint)| {
        MetadataResponseBroker::default()
            .with_node_id(BrokerId(broker.id.0))
            .with_host(endpoint.host.clone().into())
            .with_port(endpoint.port.into())
            .with_rack(broker.rack.clone().map(Into::into))
    });
    described.collect()
}

fn malformed(request: MetadataRequest) -> MetadataResponse {
    let code = ErrorCode::InvalidRequest.code();
    let refused = |topic: MetadataRequestTopic| {
        MetadataResponseTopic::default()
            .with_error_code(code)
            .with_name(Some(topic.name.unwrap_or_default()))
            .with_topic_id(topic.topic_id)
    };
    let topics = request.topics.into_iter().flatten().map(refused);
    MetadataResponse::default()
        .with_topics(topics.collect())
        .with_error_code(code)
}

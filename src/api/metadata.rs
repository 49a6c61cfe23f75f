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
use tokio::sync::Mutex;

use super::auto_creation::create_missing;
use super::create_topics::check_creation;
use super::reachable::Reachable;
use super::topic_lists::{broker_ids, topic_name};
use super::{Context, Gate, Handler, Rights};
use crate::metadata::{Image, Partition, Topic, check_topic_name};
use crate::model::{ErrorCode, NodeId, TopicId};
use crate::runtime;
use crate::security::acl::{Operation, Resource};

/// Versions 10 and 11 have a field for topic ids, but Kafka never served it.
const FIRST_VERSION_WITH_IDS: i16 = 12;

const FIRST_VERSION_WITH_LISTENER_ERROR: i16 = 6;

/// A shard builds one answer with more partitions at a time. Smaller ones do not queue behind it.
const SHARED_PARTITIONS_MAX: usize = 500;

/// Held while a large answer is built, or a crowd of new clients would each have half of one.
#[derive(Default)]
struct Building(Mutex<()>);

enum Selection<'a> {
    All,
    Names(IndexSet<&'a str>),
    Ids(IndexSet<TopicId>),
}

impl Handler for MetadataRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=13;

    async fn handle(self, gate: Gate<'_>) -> MetadataResponse {
        let (context, rights) = gate.by_item();
        let Some(selection) = Selection::of(&self, context.version) else {
            return malformed(self);
        };
        let building = context.shard.state::<Building>();
        let turn = match selection.partition_count(&context.shard.view().image) {
            ..=SHARED_PARTITIONS_MAX => None,
            _ => Some(building.0.lock().await),
        };
        let view = context.shard.view();
        let image = &view.image;
        let lookup = Lookup {
            image,
            rights: &rights,
            reachable: Reachable::new(image, context),
            version: context.version,
            creates: self.allow_auto_topic_creation && view.config.auto_create_topics_enable,
            tells_operations: self.include_topic_authorized_operations,
        };
        let (mut topics, mut missing) = (Vec::new(), Vec::new());
        for topic in selection.describe(&lookup) {
            runtime::yield_if_needed().await;
            let Some(topic) = topic else { continue };
            if lookup.creates && topic.error_code == ErrorCode::UnknownTopicOrPartition.code() {
                missing.extend(topic.name.clone());
            }
            topics.push(topic);
        }
        drop(turn);
        create_missing(&context.shard, missing.iter().map(|name| name.as_str())).await;

        let operations = rights.to_wire(
            Resource::CLUSTER,
            self.include_cluster_authorized_operations,
        );
        MetadataResponse::default()
            .with_brokers(brokers(image, context))
            .with_cluster_id(Some(image.cluster_id.clone().into()))
            .with_controller_id(lookup.reachable.controller())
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

    fn partition_count(&self, image: &Image) -> usize {
        let count = |topic: Option<&Arc<Topic>>| topic.map_or(0, |it| it.partitions.len());
        match self {
            Self::All => image.partition_count(),
            Self::Names(names) => names.iter().map(|it| count(image.topic_by_name(it))).sum(),
            Self::Ids(ids) => ids.iter().map(|&id| count(image.topic_by_id(id))).sum(),
        }
    }

    /// `None` stands for a topic that is not listed.
    fn describe(
        self,
        lookup: &'a Lookup,
    ) -> Box<dyn Iterator<Item = Option<MetadataResponseTopic>> + 'a> {
        match self {
            Self::All => Box::new(lookup.image.topics().map(|topic| lookup.listed(topic))),
            Self::Names(names) => {
                Box::new(names.into_iter().map(|name| Some(lookup.by_name(name))))
            }
            Self::Ids(ids) => Box::new(ids.into_iter().map(|id| Some(lookup.by_id(id)))),
        }
    }
}

/// Answers for single topics.
struct Lookup<'a> {
    image: &'a Image,
    rights: &'a Rights,
    reachable: Reachable,
    version: i16,
    /// Whether the request would have a missing topic created.
    creates: bool,
    tells_operations: bool,
}

impl Lookup<'_> {
    fn listed(&self, topic: &Topic) -> Option<MetadataResponseTopic> {
        let is_visible = self
            .rights
            .allow(Operation::Describe, Resource::topic(&topic.name));
        is_visible.then(|| self.with_operations(self.described(topic), &topic.name))
    }

    fn by_name(&self, name: &str) -> MetadataResponseTopic {
        let refused = |code: i16| {
            MetadataResponseTopic::default()
                .with_error_code(code)
                .with_name(Some(topic_name(name)))
        };
        if let Err(denied) = self
            .rights
            .check(Operation::Describe, Resource::topic(name))
        {
            return refused(denied.code());
        }
        if let Some(topic) = self.image.topic_by_name(name) {
            return self.with_operations(self.described(topic), name);
        }
        let absent = if self.creates
            && let Err(denied) = check_creation(self.rights, name)
        {
            refused(denied.code())
        } else {
            self.with_operations(refused(absence(name).code()), name)
        };
        absent.with_is_internal(Topic::is_internal(name))
    }

    fn by_id(&self, id: TopicId) -> MetadataResponseTopic {
        let found = self
            .image
            .topic_by_id(id)
            .ok_or(ErrorCode::UnknownTopicId)
            .and_then(|topic| {
                self.rights
                    .check(Operation::Describe, Resource::topic(&topic.name))?;
                Ok(self.with_operations(self.described(topic), &topic.name))
            });
        found.unwrap_or_else(|code| {
            MetadataResponseTopic::default()
                .with_error_code(code.code())
                .with_name(None)
                .with_topic_id(id.0)
        })
    }

    fn described(&self, topic: &Topic) -> MetadataResponseTopic {
        let partitions = topic.partitions.indexed();
        let partitions = partitions.map(|(index, it)| self.partition(index, it));
        MetadataResponseTopic::default()
            .with_name(Some(topic_name(&topic.name)))
            .with_topic_id(topic.id.0)
            .with_is_internal(Topic::is_internal(&topic.name))
            .with_partitions(partitions.collect())
    }

    fn partition(&self, index: i32, partition: &Partition) -> MetadataResponsePartition {
        let mut described = MetadataResponsePartition::default()
            .with_partition_index(index)
            .with_leader_id(self.reachable.leader(partition))
            .with_leader_epoch(partition.leader_epoch.0)
            .with_replica_nodes(broker_ids(&partition.replicas))
            .with_isr_nodes(broker_ids(&partition.in_sync))
            .with_offline_replicas(self.reachable.offline_replicas(partition));
        // Version 0 names only the brokers that it lists.
        if self.version == 0 && !described.offline_replicas.is_empty() {
            let is_listed = |id: &BrokerId| self.reachable.contains(NodeId(id.0));
            described.replica_nodes.retain(is_listed);
            described.isr_nodes.retain(is_listed);
            described.error_code = ErrorCode::ReplicaNotAvailable.code();
        }
        let error = match partition.leader {
            Some(leader) if self.reachable.contains(leader) => return described,
            Some(_) if self.version >= FIRST_VERSION_WITH_LISTENER_ERROR => {
                ErrorCode::ListenerNotFound
            }
            _ => ErrorCode::LeaderNotAvailable,
        };
        described.with_error_code(error.code())
    }

    fn with_operations(&self, topic: MetadataResponseTopic, name: &str) -> MetadataResponseTopic {
        let operations = self
            .rights
            .to_wire(Resource::topic(name), self.tells_operations);
        topic.with_topic_authorized_operations(operations)
    }
}

/// Why there is no topic of this name.
pub(super) fn absence(name: &str) -> ErrorCode {
    check_topic_name(name).map_or_else(|it| it.code, |()| ErrorCode::UnknownTopicOrPartition)
}

/// While all are fenced it lists this one, since librdkafka forgets the brokers that an answer
/// leaves out, and never dials again once it has none.
fn brokers(image: &Image, context: &Context) -> Vec<MetadataResponseBroker> {
    let listener = &context.client.listener.name;
    let mut listed = Vec::from_iter(image.endpoints(listener));
    if listed.is_empty()
        && let Some(this_one) = image.broker(context.shard.view().config.node_id)
    {
        listed.extend(
            this_one
                .endpoint(listener)
                .map(|endpoint| (&**this_one, endpoint)),
        );
    }
    let described = listed.into_iter().map(|(broker, endpoint)| {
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::group::Groups;
    use crate::state_machine::Bench;

    #[test]
    fn an_answer_is_as_large_as_the_topics_that_were_asked_for() {
        let mut bench = Bench::<Groups>::with_settings(&[]);
        bench.create_topic("wide", 1_000);
        bench.create_topic("narrow", 3);
        let count = |selection: Selection| selection.partition_count(&bench.image);
        assert_eq!(count(Selection::All), 1_003);
        assert_eq!(count(Selection::Names(["narrow", "missing"].into())), 3);
        assert_eq!(count(Selection::Ids([bench.topic_id("narrow")].into())), 3);
    }
}

//! The topic that a load runs on. Only a topic that was created here is ever deleted.

use std::net::SocketAddr;
use std::sync::Arc;

use corelog::model::{ErrorCode, Offset};
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{CreateTopicsRequest, DeleteTopicsRequest, ListOffsetsRequest};
use kafka_protocol::protocol::StrBytes;

use super::cluster::Cluster;
use crate::error::{Error, Result};
use crate::load::source::Leaders;
use crate::load::wire::text;
use crate::load::workload::Workload;

/// An end of a partition, as ListOffsets names it.
#[derive(Clone, Copy)]
pub enum Bound {
    Start = -2,
    End = -1,
}

/// A name that no other run has.
pub fn unique_name() -> String {
    format!("loadgen-{:012x}", fastrand::u64(..1 << 48))
}

/// Proof that this process created a topic, and so may delete it.
pub struct Created(StrBytes);

impl Created {
    pub fn new(cluster: &mut Cluster, workload: &Workload) -> Result<Self> {
        let name = text(&unique_name());
        let configs = workload.topic_config.iter().map(|(key, value)| {
            CreatableTopicConfig::default()
                .with_name(text(key))
                .with_value(Some(text(value)))
        });
        let topic = CreatableTopic::default()
            .with_name(name.clone().into())
            .with_num_partitions(workload.partitions as i32)
            .with_replication_factor(workload.replication_factor)
            .with_configs(configs.collect());
        let request = CreateTopicsRequest::default()
            .with_topics(vec![topic])
            .with_timeout_ms(timeout_ms(cluster));
        for result in cluster.ask(&request)?.topics {
            Error::check(
                result.error_code,
                "create the topic",
                result.error_message.as_deref(),
            )?;
        }
        Ok(Self(name))
    }

    pub fn name(&self) -> &str {
        &self.0
    }

    pub fn delete(&self, cluster: &mut Cluster) -> Result<()> {
        let request = DeleteTopicsRequest::default()
            .with_topic_names(vec![self.0.clone().into()])
            .with_timeout_ms(timeout_ms(cluster));
        (cluster.ask(&request)?.responses.iter())
            .try_for_each(|result| Error::check(result.error_code, "delete the topic", None))
    }
}

fn timeout_ms(cluster: &Cluster) -> i32 {
    cluster.timeout.as_millis().try_into().unwrap_or(i32::MAX)
}

/// A topic and where its partitions are led.
#[derive(Clone)]
pub struct Topic {
    pub name: StrBytes,
    pub leaders: Arc<Leaders>,
    /// By the numbers in `leaders`.
    pub brokers: Vec<SocketAddr>,
}

impl Topic {
    /// Looks a topic up, and waits for its leaders. A topic that `is_new` may be unknown at first.
    pub fn locate(cluster: &mut Cluster, name: &str, is_new: bool) -> Result<Self> {
        cluster.retry(|cluster| {
            let metadata = cluster.metadata(Some(name))?;
            let topic = (metadata.topics.first())
                .ok_or_else(|| Error::protocol("no topic is described"))?;
            if !is_new && topic.error_code == ErrorCode::UnknownTopicOrPartition.code() {
                return Err(Error::Settings(format!("there is no topic named {name:?}")));
            }
            Error::check(topic.error_code, "describe the topic", None)?;

            let mut partitions: Vec<_> = topic.partitions.iter().collect();
            partitions.sort_by_key(|partition| partition.partition_index);
            let (mut ids, mut brokers, mut of_partition) = (Vec::new(), Vec::new(), Vec::new());
            for leader in partitions.iter().map(|partition| partition.leader_id) {
                if !ids.contains(&leader) {
                    let broker = metadata
                        .brokers
                        .iter()
                        .find(|broker| broker.node_id == leader);
                    let broker = broker.ok_or_else(no_leader)?;
                    brokers.push(cluster.resolve(&broker.host, broker.port)?);
                    ids.push(leader);
                }
                of_partition.extend(ids.iter().position(|id| *id == leader));
            }
            if brokers.is_empty() {
                return Err(no_leader());
            }
            let leaders = Leaders {
                brokers: brokers.len(),
                of_partition,
            };
            Ok(Self {
                name: text(name),
                leaders: Arc::new(leaders),
                brokers,
            })
        })
    }

    pub fn partitions(&self) -> usize {
        self.leaders.of_partition.len()
    }

    /// Each partition's offset at `bound`. Waits until every leader serves its partitions.
    pub fn offsets(&self, cluster: &mut Cluster, bound: Bound) -> Result<Vec<Offset>> {
        let mut offsets = vec![Offset(0); self.partitions()];
        for (broker, address) in self.brokers.iter().enumerate() {
            let partitions = self.leaders.led_by(broker).map(|partition| {
                ListOffsetsPartition::default()
                    .with_partition_index(partition as i32)
                    .with_timestamp(bound as i64)
            });
            let topic = ListOffsetsTopic::default()
                .with_name(self.name.clone().into())
                .with_partitions(partitions.collect());
            let request = ListOffsetsRequest::default()
                .with_replica_id((-1).into())
                .with_topics(vec![topic]);
            cluster.retry(|cluster| {
                let topics = cluster.ask_broker(*address, &request)?.topics;
                for partition in topics.iter().flat_map(|topic| &topic.partitions) {
                    Error::check(partition.error_code, "list offsets", None)?;
                    let offset = offsets.get_mut(partition.partition_index as usize);
                    *offset.ok_or_else(unasked_partition)? = Offset(partition.offset);
                }
                Ok(())
            })?;
        }
        Ok(offsets)
    }
}

fn no_leader() -> Error {
    Error::Refused {
        action: "name a leader".to_owned(),
        code: ErrorCode::LeaderNotAvailable,
        message: None,
    }
}

pub fn unasked_partition() -> Error {
    Error::protocol("a response names a partition that its request did not")
}

//! The state of a cluster: its brokers with their load, its quorum and its partitions' health.

use std::collections::BTreeMap;

use futures::future::join4;
use kafka_protocol::messages::describe_log_dirs_response::DescribeLogDirsResult;
use kafka_protocol::messages::describe_quorum_request::{PartitionData, TopicData};
use kafka_protocol::messages::{
    DescribeClusterRequest, DescribeQuorumRequest, ListPartitionReassignmentsRequest,
};
use serde::Serialize;

use super::connection::wire;
use super::error::check;
use super::layout::{address, distance};
use super::{Admin, Broker, Partition, Result, TopicPartition};
use crate::model::{METADATA_TOPIC, NodeId, Offset};

#[derive(Clone, Debug, Serialize)]
pub struct Cluster {
    pub id: String,
    pub brokers: Vec<BrokerStatus>,
    pub quorum: Option<Quorum>,
    pub topics: usize,
    pub partitions: usize,
    pub under_replicated: usize,
    /// Partitions without a leader.
    pub offline: usize,
    /// Partitions whose replicas are being moved.
    pub moving: Option<usize>,
}

#[derive(Clone, Debug, Serialize)]
pub struct BrokerStatus {
    #[serde(flatten)]
    pub broker: Broker,
    pub is_up: bool,
    pub leaders: usize,
    pub replicas: usize,
    /// The bytes of its replicas.
    pub size: Option<u64>,
    /// Summed over its log dirs.
    pub disk_free: Option<u64>,
    pub disk_total: Option<u64>,
}

/// The controllers that keep the metadata.
#[derive(Clone, Debug, Serialize)]
pub struct Quorum {
    pub leader: NodeId,
    pub voters: Vec<Voter>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Voter {
    pub id: NodeId,
    /// How many committed records of the metadata it lacks.
    pub lag: Option<u64>,
}

impl BrokerStatus {
    fn new(broker: Broker, is_up: bool) -> Self {
        Self {
            broker,
            is_up,
            leaders: 0,
            replicas: 0,
            size: None,
            disk_free: None,
            disk_total: None,
        }
    }

    fn add(&mut self, log_dir: &DescribeLogDirsResult) {
        let add = |sum: &mut Option<u64>, bytes: i64| {
            if let Ok(bytes) = u64::try_from(bytes) {
                *sum = Some(sum.unwrap_or(0).saturating_add(bytes));
            }
        };
        add(&mut self.size, 0);
        for replica in log_dir.topics.iter().flat_map(|topic| &topic.partitions) {
            add(&mut self.size, replica.partition_size);
        }
        add(&mut self.disk_free, log_dir.usable_bytes);
        add(&mut self.disk_total, log_dir.total_bytes);
    }
}

impl Admin {
    pub async fn cluster(&self) -> Result<Cluster> {
        let layout = self.layout().await?;
        let (log_dirs, registered, quorum, moving) = join4(
            self.log_dirs(&layout),
            self.registered_brokers(),
            self.quorum(),
            self.moving(),
        )
        .await;
        let mut brokers = BTreeMap::new();
        for broker in (registered.into_iter().flatten()).chain(layout.brokers.values().cloned()) {
            let is_up = layout.brokers.contains_key(&broker.id);
            brokers.insert(broker.id, BrokerStatus::new(broker, is_up));
        }
        for (id, log_dir) in log_dirs {
            brokers.entry(id).and_modify(|broker| broker.add(&log_dir));
        }
        let partitions = || layout.topics.values().flat_map(|topic| &topic.partitions);
        for partition in partitions() {
            for &id in &partition.replicas {
                brokers.entry(id).and_modify(|broker| {
                    broker.replicas += 1;
                    broker.leaders += usize::from(partition.leader == Some(id));
                });
            }
        }
        let count = |counts: fn(&Partition) -> bool| partitions().filter(|it| counts(it)).count();
        Ok(Cluster {
            id: layout.cluster_id.clone(),
            brokers: brokers.into_values().collect(),
            quorum,
            topics: layout.topics.len(),
            partitions: partitions().count(),
            under_replicated: count(Partition::is_under_replicated),
            offline: count(|partition| partition.leader.is_none()),
            moving: moving.ok().map(|moving| moving.len()),
        })
    }

    /// Those that are down too, which Kafka tells from version 4.0.
    async fn registered_brokers(&self) -> Option<Vec<Broker>> {
        let request = DescribeClusterRequest::default().with_include_fenced_brokers(true);
        let response = self.ask_any(&request).await.ok()?;
        let brokers = response.brokers.iter().map(|broker| Broker {
            id: NodeId(broker.broker_id.0),
            address: address(&broker.host, broker.port),
            rack: broker.rack.as_deref().map(str::to_owned),
        });
        Some(brokers.collect())
    }

    /// A quorum without a leader keeps the request waiting, which a status must not do for long.
    async fn quorum(&self) -> Option<Quorum> {
        let topic = TopicData::default()
            .with_topic_name(wire(METADATA_TOPIC))
            .with_partitions(vec![PartitionData::default()]);
        let request = DescribeQuorumRequest::default().with_topics(vec![topic]);
        let response = tokio::time::timeout(self.timeouts().connect, self.ask_any(&request));
        let mut response = response.await.ok()?.ok()?;
        let log = response.topics.pop()?.partitions.pop()?;
        let voters = log.current_voters.iter().map(|voter| Voter {
            id: NodeId(voter.replica_id.0),
            lag: Offset::from_wire(voter.log_end_offset)
                .map(|end| distance(end, Offset(log.high_watermark))),
        });
        let mut voters = Vec::from_iter(voters);
        voters.sort_by_key(|voter| voter.id);
        let leader = NodeId::from_wire(log.leader_id.0).filter(|_| log.error_code == 0)?;
        Some(Quorum { leader, voters })
    }

    /// The partitions whose replicas are being moved.
    pub(super) async fn moving(&self) -> Result<Vec<TopicPartition>> {
        let request = ListPartitionReassignmentsRequest::default()
            .with_timeout_ms(self.broker_timeout_ms())
            .with_topics(None);
        let response = self.ask_any(&request).await?;
        let action = || "list the partitions that are moving".to_owned();
        check(response.error_code, &response.error_message, action)?;
        let mut keys = Vec::new();
        for topic in response.topics {
            let name = topic.name.as_str().into();
            let indexes = topic.partitions.iter().map(|it| it.partition_index);
            keys.extend(indexes.map(|index| TopicPartition::new(&name, index)));
        }
        Ok(keys)
    }
}

//! The topic that a load runs on. Only a topic that was created here is ever deleted.

use std::ops::Range;
use std::sync::Arc;

use corelog::admin::{self, Admin, AdminError, NewTopic, wire};
use corelog::config::Address;
use corelog::model::{ErrorCode, Offset};
use kafka_protocol::protocol::StrBytes;

use super::cluster::{Cluster, unique_name};
use crate::error::{Error, Result};
use crate::load::source::Leaders;
use crate::load::workload::Workload;

/// Proof that this process created a topic, and so may delete it.
pub struct Created(String);

impl Created {
    pub fn new(cluster: &Cluster, workload: &Workload) -> Result<Self> {
        let topic = NewTopic {
            name: unique_name(),
            partitions: Some(workload.partitions as i32),
            replication_factor: Some(workload.replication_factor),
            configs: workload.topic_config.clone(),
            is_dry_run: false,
        };
        cluster.call(async |admin| admin.create_topic(&topic).await)?;
        Ok(Self(topic.name))
    }

    pub fn name(&self) -> &str {
        &self.0
    }

    pub fn delete(&self, cluster: &Cluster) -> Result<()> {
        cluster.call(async |admin| admin.delete_topic(&self.0).await)
    }
}

/// A topic and where its partitions are led.
#[derive(Clone)]
pub struct Topic {
    pub name: StrBytes,
    pub leaders: Arc<Leaders>,
    /// By the numbers in `leaders`.
    pub brokers: Vec<Address>,
}

impl Topic {
    /// Looks a topic up, and waits for its leaders. A topic that `is_new` may be unknown at first.
    pub fn locate(cluster: &Cluster, name: &str, is_new: bool) -> Result<Self> {
        let no_leader = || Error::refused(ErrorCode::LeaderNotAvailable, "use a partition");
        cluster.retry(|| {
            let partitions = match describe(cluster, name) {
                Err(Error::Admin(AdminError::Missing(_))) if is_new => return Err(no_leader()),
                partitions => partitions?,
            };
            let mut brokers = cluster.call(Admin::brokers)?;
            brokers.retain(|broker| partitions.iter().any(|it| it.leader == Some(broker.id)));
            let number = |leader| brokers.iter().position(|it| Some(it.id) == leader);
            let numbers: Option<Vec<_>> = partitions.iter().map(|it| number(it.leader)).collect();
            let leaders = Leaders {
                brokers: brokers.len(),
                of_partition: numbers.filter(|it| !it.is_empty()).ok_or_else(no_leader)?,
            };
            Ok(Self {
                name: wire(name),
                leaders: Arc::new(leaders),
                brokers: brokers.into_iter().map(|broker| broker.address).collect(),
            })
        })
    }

    pub fn partitions(&self) -> usize {
        self.leaders.of_partition.len()
    }

    /// The offsets that each partition holds. Waits until every leader serves its partitions.
    pub fn extents(&self, cluster: &Cluster) -> Result<Vec<Range<Offset>>> {
        cluster.retry(|| {
            let partitions = describe(cluster, &self.name)?;
            let extents = partitions.iter().take(self.partitions());
            let extents: Option<_> = extents.map(|it| Some(it.start?..it.end?)).collect();
            extents.ok_or_else(|| Error::refused(ErrorCode::OffsetNotAvailable, "list offsets"))
        })
    }

    pub fn ends(&self, cluster: &Cluster) -> Result<Vec<Offset>> {
        Ok(self.extents(cluster)?.iter().map(|it| it.end).collect())
    }
}

fn describe(cluster: &Cluster, name: &str) -> Result<Vec<admin::Partition>> {
    let topic = cluster.call(async |admin| admin.topic(name).await)?;
    Ok(topic.partitions)
}

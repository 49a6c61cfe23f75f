//! Finds groups' coordinators, and reads and writes the offsets that they keep.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::messages::{
    FindCoordinatorRequest, GroupId, OffsetCommitRequest, OffsetFetchRequest,
};

use super::connection::wire;
use super::error::check;
use super::layout::{address, by_topic};
use super::{Admin, AdminError, Result, TopicPartition};
use crate::config::Address;
use crate::model::{NodeId, Offset};

pub(super) type Offsets = BTreeMap<TopicPartition, Offset>;

#[derive(Clone)]
pub(super) struct Coordinator {
    pub id: NodeId,
    pub address: Address,
}

/// None of these tries again: the coordinator may have moved, so its caller starts afresh.
impl Admin {
    pub(super) async fn coordinator(&self, group: &str) -> Result<Coordinator> {
        let request = FindCoordinatorRequest::default().with_coordinator_keys(vec![wire(group)]);
        let action = || format!("find the group {group:?}");
        let found = self.ask_any(&request).await?.coordinators.pop();
        let found = found.ok_or_else(|| AdminError::unanswered(action()))?;
        check(found.error_code, &found.error_message, action)?;
        Ok(Coordinator {
            id: NodeId(found.node_id.0),
            address: address(&found.host, found.port),
        })
    }

    /// All that each of one coordinator's `groups` has committed. An offset is not stable
    /// while an open transaction may yet replace it.
    pub(super) async fn committed(
        &self,
        coordinator: &Address,
        groups: &[GroupId],
        must_be_stable: bool,
    ) -> Result<HashMap<GroupId, Offsets>> {
        let asked = groups.iter().map(|id| {
            (OffsetFetchRequestGroup::default().with_group_id(id.clone())).with_topics(None)
        });
        let request = OffsetFetchRequest::default()
            .with_groups(asked.collect())
            .with_require_stable(must_be_stable);
        let mut committed = HashMap::new();
        for group in self.ask(coordinator, &request).await?.groups {
            let action = || {
                format!(
                    "read the offsets of the group {:?}",
                    group.group_id.as_str()
                )
            };
            check(group.error_code, &None, action)?;
            let mut offsets = Offsets::new();
            for topic in &group.topics {
                let name = Arc::from(topic.name.as_str());
                for partition in &topic.partitions {
                    check(partition.error_code, &None, action)?;
                    let key = TopicPartition::new(&name, partition.partition_index);
                    offsets
                        .extend(Offset::from_wire(partition.committed_offset).map(|it| (key, it)));
                }
            }
            committed.insert(group.group_id, offsets);
        }
        Ok(committed)
    }

    /// `committer` is a request that says who commits, and has no offsets yet.
    pub(super) async fn commit(
        &self,
        coordinator: &Address,
        committer: OffsetCommitRequest,
        offsets: &Offsets,
    ) -> Result<()> {
        let partitions = offsets.iter().map(|(key, offset)| {
            let partition = OffsetCommitRequestPartition::default()
                .with_partition_index(key.partition)
                .with_committed_offset(offset.0);
            (key, partition)
        });
        let request = committer.with_topics(by_topic(partitions, |name, partitions| {
            (OffsetCommitRequestTopic::default().with_name(name)).with_partitions(partitions)
        }));
        for topic in self.ask(coordinator, &request).await?.topics {
            let (group, name) = (request.group_id.as_str(), topic.name.as_str());
            let action = || format!("commit offsets of {name:?} for the group {group:?}");
            for partition in &topic.partitions {
                check(partition.error_code, &None, action)?;
            }
        }
        Ok(())
    }
}

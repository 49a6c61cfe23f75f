//! Describes consumer groups of both protocols, with their members and lag, and deletes them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::future::try_join_all;
use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, DeleteGroupsRequest, DescribeGroupsRequest, GroupId,
    ListGroupsRequest, consumer_group_describe_response, describe_groups_response,
};
use serde::Serialize;

use super::connection::wire;
use super::consumer_protocol::{CONSUMER, assigned, flatten};
use super::error::check;
use super::layout::{distance, request_covering, request_for};
use super::offsets::{Coordinator, Offsets};
use super::positions::END;
use super::{Admin, AdminError, Broker, Isolation, Result, TopicPartition};
use crate::model::{ErrorCode, NodeId, Offset};

/// What DescribeGroups calls a group that it does not know.
const DEAD: &str = "Dead";

/// Keeps each request and its answer to a moderate size.
const GROUPS_PER_REQUEST: usize = 2000;

#[derive(Clone, Debug, Serialize)]
pub struct Group {
    pub id: String,
    pub coordinator: NodeId,
    /// The group protocol: `classic` or `consumer`.
    pub protocol: &'static str,
    pub state: String,
    pub assignor: String,
    pub members: Vec<GroupMember>,
    /// Those that are assigned or have a committed offset, in order.
    pub partitions: Vec<GroupPartition>,
}

#[derive(Clone, Debug, Serialize)]
pub struct GroupMember {
    pub id: String,
    pub instance_id: Option<String>,
    pub client_id: String,
    pub host: String,
    pub assignment: Vec<TopicPartition>,
}

#[derive(Clone, Debug, Serialize)]
pub struct GroupPartition {
    #[serde(flatten)]
    pub key: TopicPartition,
    pub committed: Option<Offset>,
    pub end: Option<Offset>,
    pub lag: Option<u64>,
    /// Its owner's place in [`Group::members`].
    pub member: Option<usize>,
}

impl Group {
    /// The sum over the partitions that have a committed offset, if there are any.
    pub fn lag(&self) -> Option<u64> {
        self.lag_by_topic().into_values().reduce(add_lags)?
    }

    /// The same for each topic.
    pub fn lag_by_topic(&self) -> BTreeMap<Arc<str>, Option<u64>> {
        let mut topics = BTreeMap::new();
        for partition in self.partitions.iter().filter(|it| it.committed.is_some()) {
            let sum = topics.entry(partition.key.topic.clone()).or_insert(Some(0));
            *sum = add_lags(*sum, partition.lag);
        }
        topics
    }

    pub fn topics(&self) -> BTreeSet<&str> {
        self.partitions.iter().map(|it| &*it.key.topic).collect()
    }

    pub fn owner(&self, partition: &GroupPartition) -> Option<&GroupMember> {
        self.members.get(partition.member?)
    }

    fn classic(group: describe_groups_response::DescribedGroup, coordinator: NodeId) -> Self {
        let members = group.members.iter().map(|member| GroupMember {
            id: member.member_id.to_string(),
            instance_id: member.group_instance_id.as_deref().map(str::to_owned),
            client_id: member.client_id.to_string(),
            host: member.client_host.to_string(),
            assignment: match group.protocol_type.as_str() {
                CONSUMER => assigned(&member.member_assignment),
                _ => Vec::new(),
            },
        });
        Self {
            id: group.group_id.to_string(),
            coordinator,
            protocol: "classic",
            state: group.group_state.to_string(),
            assignor: group.protocol_data.to_string(),
            members: members.collect(),
            partitions: Vec::new(),
        }
    }

    fn consumer(
        group: consumer_group_describe_response::DescribedGroup,
        coordinator: NodeId,
    ) -> Self {
        let members = group.members.iter().map(|member| {
            let topics = member.assignment.topic_partitions.iter();
            GroupMember {
                id: member.member_id.to_string(),
                instance_id: member.instance_id.as_deref().map(str::to_owned),
                client_id: member.client_id.to_string(),
                host: member.client_host.to_string(),
                assignment: flatten(topics.map(|it| (it.topic_name.as_str(), &it.partitions[..]))),
            }
        });
        Self {
            id: group.group_id.to_string(),
            coordinator,
            protocol: "consumer",
            state: group.group_state.to_string(),
            assignor: group.assignor_name.to_string(),
            members: members.collect(),
            partitions: Vec::new(),
        }
    }

    fn add_partitions(&mut self, committed: Offsets) {
        self.members.sort_by(|one, other| one.id.cmp(&other.id));
        let mut owners = BTreeMap::from_iter(committed.keys().map(|key| (key, None)));
        for (place, member) in self.members.iter().enumerate() {
            owners.extend(member.assignment.iter().map(|key| (key, Some(place))));
        }
        let partitions = owners.into_iter().map(|(key, member)| GroupPartition {
            key: key.clone(),
            committed: committed.get(key).copied(),
            end: None,
            lag: None,
            member,
        });
        self.partitions = partitions.collect();
    }
}

impl Admin {
    /// Every group that the user may see, by id.
    pub async fn groups(&self) -> Result<Vec<Group>> {
        self.list_groups(None).await
    }

    /// Those of them that one broker coordinates.
    pub async fn groups_of(&self, coordinator: NodeId) -> Result<Vec<Group>> {
        self.list_groups(Some(coordinator)).await
    }

    async fn list_groups(&self, coordinator: Option<NodeId>) -> Result<Vec<Group>> {
        let listed = self.persist(|| async {
            let mut calls = Vec::new();
            for broker in self
                .try_layout(&request_for([]))
                .await?
                .brokers
                .into_values()
            {
                if coordinator.is_none_or(|id| id == broker.id) {
                    calls.push(self.coordinated_by(broker));
                }
            }
            try_join_all(calls).await
        });
        let mut groups = Vec::from_iter(listed.await?.into_iter().flatten());
        groups.sort_by(|one, other| one.id.cmp(&other.id));
        groups.dedup_by(|one, other| one.id == other.id);
        self.add_lag(&mut groups).await?;
        Ok(groups)
    }

    pub async fn group(&self, id: &str) -> Result<Group> {
        let mut groups = [self.find_group(id).await?.ok_or_else(|| missing(id))?];
        self.add_lag(&mut groups).await?;
        let [group] = groups;
        Ok(group)
    }

    /// Without its lag.
    pub(super) async fn find_group(&self, id: &str) -> Result<Option<Group>> {
        self.persist(|| async {
            let coordinator = self.coordinator(id).await?;
            Ok(self.describe(&coordinator, &[wire(id)]).await?.pop())
        })
        .await
    }

    /// Deletes a group that has no members, with its offsets.
    pub async fn delete_group(&self, id: &str) -> Result<()> {
        let request = DeleteGroupsRequest::default().with_groups_names(vec![wire(id)]);
        self.persist(|| async {
            let coordinator = self.coordinator(id).await?;
            for result in self.ask(&coordinator.address, &request).await?.results {
                if result.error_code == ErrorCode::GroupIdNotFound.code() {
                    return Err(missing(id));
                }
                let action = || format!("delete the group {id:?}");
                check(result.error_code, &result.error_message, action)?;
            }
            Ok(())
        })
        .await
    }

    async fn coordinated_by(&self, Broker { id, address, .. }: Broker) -> Result<Vec<Group>> {
        let listed = self.ask(&address, &ListGroupsRequest::default()).await?;
        let action = || format!("list the groups of broker {id}");
        check(listed.error_code, &None, action)?;
        let mut ids = Vec::from_iter(listed.groups.into_iter().map(|group| group.group_id));
        let coordinator = Coordinator { id, address };
        let mut groups = Vec::new();
        while !ids.is_empty() {
            let some = ids.split_off(ids.len().saturating_sub(GROUPS_PER_REQUEST));
            let described = self.memberships(&coordinator, &some).await?;
            // Who may describe the cluster is given the ids of groups that they may not describe.
            let visible = Vec::from_iter(described.into_iter().filter_map(Result::ok));
            groups.extend(self.add_offsets(&coordinator, visible).await?);
        }
        Ok(groups)
    }

    async fn describe(&self, coordinator: &Coordinator, ids: &[GroupId]) -> Result<Vec<Group>> {
        let described = self.memberships(coordinator, ids).await?;
        let groups = described.into_iter().collect::<Result<_>>()?;
        self.add_offsets(coordinator, groups).await
    }

    /// Those of `ids` that exist. An inner error is a refusal that will not pass.
    async fn memberships(
        &self,
        Coordinator { id, address }: &Coordinator,
        ids: &[GroupId],
    ) -> Result<Vec<Result<Group>>> {
        let refusal = |code, group: &GroupId| {
            check(code, &None, || {
                format!("describe the group {:?}", group.as_str())
            })
        };
        let (mut groups, mut unknown) = (Vec::new(), Vec::new());
        let request = DescribeGroupsRequest::default().with_groups(ids.to_vec());
        for group in self.ask(address, &request).await?.groups {
            match refusal(group.error_code, &group.group_id) {
                Ok(()) if group.group_state.as_str() == DEAD => unknown.push(group.group_id),
                verdict => groups.push(verdict.map(|()| Group::classic(group, *id))),
            }
        }
        if !unknown.is_empty() {
            let request = ConsumerGroupDescribeRequest::default().with_group_ids(unknown);
            let described = match self.ask(address, &request).await {
                Err(AdminError::Unsupported(_)) => Vec::new(),
                response => response?.groups,
            };
            let absent = [ErrorCode::GroupIdNotFound, ErrorCode::UnsupportedVersion];
            for group in described {
                if !absent.iter().any(|it| it.code() == group.error_code) {
                    let verdict = refusal(group.error_code, &group.group_id);
                    groups.push(verdict.map(|()| Group::consumer(group, *id)));
                }
            }
        }
        let mut refusals = groups.iter().filter_map(|group| group.as_ref().err());
        match refusals.find(|error| error.is_transient()) {
            Some(error) => Err(error.clone()),
            None => Ok(groups),
        }
    }

    async fn add_offsets(&self, from: &Coordinator, mut groups: Vec<Group>) -> Result<Vec<Group>> {
        if groups.is_empty() {
            return Ok(groups);
        }
        let ids: Vec<GroupId> = groups.iter().map(|group| wire(&group.id)).collect();
        let mut committed = self.committed(&from.address, &ids, false).await?;
        for (group, id) in groups.iter_mut().zip(&ids) {
            group.add_partitions(committed.remove(id).unwrap_or_default());
        }
        Ok(groups)
    }

    /// The ends are read after the offsets, so that no group seems to be ahead of a log.
    async fn add_lag(&self, groups: &mut [Group]) -> Result<()> {
        let keys = read_by(groups);
        let layout = self.layout_for(request_covering(&keys)).await?;
        let ends = self.list_offsets(&layout, &keys, END, Isolation::ReadUncommitted);
        let ends = ends.await.offsets;
        for partition in groups.iter_mut().flat_map(|group| &mut group.partitions) {
            partition.end = ends.get(&partition.key).copied();
            let both = partition.committed.zip(partition.end);
            partition.lag = both.map(|(committed, end)| distance(committed, end));
        }
        Ok(())
    }
}

/// A sum that lacks a partition would look like progress, so it is unknown as a whole.
fn add_lags(one: Option<u64>, other: Option<u64>) -> Option<u64> {
    Some(one?.saturating_add(other?))
}

fn read_by(groups: &[Group]) -> Vec<TopicPartition> {
    let partitions = groups.iter().flat_map(|group| &group.partitions);
    let keys = BTreeSet::from_iter(partitions.map(|partition| &partition.key));
    keys.into_iter().cloned().collect()
}

pub(super) fn missing(group: &str) -> AdminError {
    AdminError::Missing(format!("group {group:?}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lag_is_unknown_while_that_of_a_committed_partition_is() {
        let mut group = Group::classic(Default::default(), NodeId(1));
        assert_eq!(group.lag(), None);
        let committed = |topic: &str| (TopicPartition::new(&topic.into(), 0), Offset(0));
        group.add_partitions(["a", "b"].map(committed).into());
        group.partitions[0].lag = Some(5);
        assert_eq!((group.lag(), group.lag_by_topic()["a"]), (None, Some(5)));
        group.partitions[1].lag = Some(2);
        assert_eq!(group.lag(), Some(7));
    }
}

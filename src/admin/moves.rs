//! Carries out a plan of moves: reassigns, throttles, cancels and elects.

use std::collections::BTreeSet;

use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::{AlterPartitionReassignmentsRequest, BrokerId, ElectLeadersRequest};
use tokio::time::{Instant, sleep};

use super::client::BACKOFF;
use super::error::check;
use super::layout::{by_topic, request_covering};
use super::{Admin, AdminError, ConfigOwner, Goal, Move, Result, TopicPartition, balance};
use crate::model::{ErrorCode, NodeId};

const RATES: [&str; 2] = [
    "leader.replication.throttled.rate",
    "follower.replication.throttled.rate",
];
const THROTTLED_REPLICAS: [&str; 2] = [
    "leader.replication.throttled.replicas",
    "follower.replication.throttled.replicas",
];

impl Admin {
    /// Changes nothing.
    pub async fn plan_moves(&self, goal: Goal) -> Result<Vec<Move>> {
        if let count @ 1.. = self.persist(|| self.moving()).await?.len() {
            let problem = format!("earlier moves are under way ({count} left): wait for them");
            return Err(AdminError::Invalid(problem));
        }
        let (brokers, topics) = (self.brokers().await?, self.topics().await?);
        if let Goal::Drain(id) | Goal::Demote(id) = goal {
            let mut partitions = topics.iter().flat_map(|topic| &topic.partitions);
            let has_replicas = partitions.any(|partition| partition.replicas.contains(&id));
            if !has_replicas && brokers.iter().all(|broker| broker.id != id) {
                return Err(AdminError::Missing(format!("broker {id}")));
            }
        }
        balance::plan(&brokers, &topics, goal)
    }

    /// The cluster goes on with them by itself.
    pub async fn start_moves(&self, moves: &[Move]) -> Result<()> {
        let changed = moves.iter().filter(|it| it.replicas != it.new_replicas);
        let targets = Vec::from_iter(changed.map(|it| (&it.key, Some(&it.new_replicas[..]))));
        self.reassign(targets).await
    }

    /// Those that have not ended go back to their old replicas.
    pub async fn cancel_moves(&self, moves: &[Move]) -> Result<()> {
        let unfinished = self.unfinished(moves).await?;
        let targets = Vec::from_iter(unfinished.iter().map(|key| (key, None)));
        self.reassign(targets).await
    }

    /// The partitions of `moves` that are still being copied.
    pub async fn unfinished(&self, moves: &[Move]) -> Result<Vec<TopicPartition>> {
        let moving = BTreeSet::from_iter(self.persist(|| self.moving()).await?);
        let keys = moves.iter().map(|it| &it.key);
        Ok(keys.filter(|key| moving.contains(key)).cloned().collect())
    }

    /// Fails if a move that has ended did not end as planned: anyone may cancel or replace one.
    /// The broker that is asked may take a moment to hear of the end.
    pub async fn confirm_moves(&self, moves: &[Move]) -> Result<()> {
        let request = request_covering(moves.iter().map(|it| &it.key));
        let began = Instant::now();
        loop {
            let layout = self.layout_for(request.clone()).await?;
            let has_strayed = |step: &&Move| {
                (layout.partition(&step.key)).is_ok_and(|now| now.replicas != step.new_replicas)
            };
            let Some(Move { key, .. }) = moves.iter().find(has_strayed) else {
                return Ok(());
            };
            if began.elapsed() >= self.timeouts().retry {
                let problem = format!("someone else has cancelled or replaced the move of {key}");
                return Err(AdminError::Invalid(problem));
            }
            sleep(BACKOFF).await;
        }
    }

    async fn reassign(&self, targets: Vec<(&TopicPartition, Option<&[NodeId]>)>) -> Result<()> {
        let partitions = targets.into_iter().map(|(key, replicas)| {
            let replicas = replicas.map(|ids| ids.iter().map(|id| BrokerId(id.0)).collect());
            let partition = ReassignablePartition::default().with_partition_index(key.partition);
            (key, partition.with_replicas(replicas))
        });
        let topics = by_topic(partitions, |name, partitions| {
            (ReassignableTopic::default().with_name(name)).with_partitions(partitions)
        });
        let request = AlterPartitionReassignmentsRequest::default()
            .with_timeout_ms(self.broker_timeout_ms())
            .with_topics(topics);
        let response = self.persist(|| self.ask_any(&request)).await?;
        let action = || "move partitions".to_owned();
        check(response.error_code, &response.error_message, action)?;
        for topic in &response.responses {
            let has_ended = ErrorCode::NoReassignmentInProgress.code();
            for result in topic
                .partitions
                .iter()
                .filter(|it| it.error_code != has_ended)
            {
                let (index, name) = (result.partition_index, topic.name.as_str());
                let action = || format!("move partition {index} of {name:?}");
                check(result.error_code, &result.error_message, action)?;
            }
        }
        Ok(())
    }

    /// Once the moves have ended, makes their new leaders lead.
    pub async fn elect_leaders(&self, moves: &[Move]) -> Result<()> {
        let elected = moves.iter().filter(|it| it.new_leader.is_some());
        let elected = elected.map(|it| (&it.key, it.key.partition));
        let topics = by_topic(elected, |name, partitions| {
            (TopicPartitions::default().with_topic(name)).with_partitions(partitions)
        });
        let request = ElectLeadersRequest::default()
            .with_timeout_ms(self.broker_timeout_ms())
            .with_topic_partitions(Some(topics));
        self.persist(|| async {
            let response = self.ask_any(&request).await?;
            check(response.error_code, &None, || "elect leaders".to_owned())?;
            for topic in &response.replica_election_results {
                let leads = ErrorCode::ElectionNotNeeded.code();
                for result in topic
                    .partition_result
                    .iter()
                    .filter(|it| it.error_code != leads)
                {
                    let (index, name) = (result.partition_id, topic.topic.as_str());
                    let action = || format!("elect the leader of partition {index} of {name:?}");
                    check(result.error_code, &result.error_message, action)?;
                }
            }
            Ok(())
        })
        .await
    }

    /// Limits the bytes a second that each broker copies for `moves`, or lifts that limit.
    pub async fn throttle(&self, moves: &[Move], rate: Option<u64>) -> Result<()> {
        let rates = RATES.map(|name| (name.to_owned(), rate.map(|rate| rate.to_string())));
        for broker in self.brokers().await? {
            let owner = ConfigOwner::Broker(broker.id);
            self.alter_configs(&owner, &rates).await?;
        }
        // Replicas that are in sync are never slowed, so all may be named.
        let all = THROTTLED_REPLICAS.map(|name| (name.to_owned(), rate.map(|_| "*".to_owned())));
        let topics = BTreeSet::from_iter(moves.iter().map(|it| &*it.key.topic));
        self.alter_topics(topics, &all).await
    }
}

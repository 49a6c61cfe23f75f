//! Describes, creates, widens and deletes topics.

use std::time::Duration;

use futures::future::{join_all, join3};
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::describe_log_dirs_request::DescribableLogDirTopic;
use kafka_protocol::messages::describe_log_dirs_response::DescribeLogDirsResult;
use kafka_protocol::messages::{
    CreatePartitionsRequest, CreateTopicsRequest, DeleteTopicsRequest, DescribeLogDirsRequest,
};
use tokio::time::{sleep, timeout};

use super::configs::plain_value;
use super::connection::wire;
use super::error::check;
use super::layout::request_for;
use super::positions::{END, START};
use super::{Admin, AdminError, Broker, Isolation, Layout, Result, Topic, TopicPartition};
use crate::model::{ErrorCode, NodeId};

/// How long a change waits for every broker to have heard of it, and how often it looks.
const SPREAD_TIME_MAX: Duration = Duration::from_secs(2);
const SPREAD_INTERVAL: Duration = Duration::from_millis(5);

/// Counts that are `None` are left to the broker.
#[derive(Clone, Debug, Default)]
pub struct NewTopic {
    pub name: String,
    pub partitions: Option<i32>,
    pub replication_factor: Option<i16>,
    /// The values may have units.
    pub configs: Vec<(String, String)>,
    /// Whether the broker only says what it would create.
    pub is_dry_run: bool,
}

/// With the counts that the broker chose. It tells them only to who may describe the configs.
#[derive(Clone, Debug)]
pub struct CreatedTopic {
    pub name: String,
    pub partitions: Option<u32>,
    pub replication_factor: Option<u16>,
}

impl Admin {
    /// Every topic, by name, with its offsets and sizes.
    pub async fn topics(&self) -> Result<Vec<Topic>> {
        Ok(self.measure(self.layout().await?).await)
    }

    /// One topic with its offsets and sizes.
    pub async fn topic(&self, name: &str) -> Result<Topic> {
        Ok(self.topics_named(&[name.to_owned()]).await?.swap_remove(0))
    }

    /// The same of several, by name, all of which must exist.
    pub async fn topics_named(&self, names: &[String]) -> Result<Vec<Topic>> {
        let request = request_for(names.iter().map(String::as_str));
        let layout = self.layout_for(request).await?;
        for name in names {
            layout.topic(name)?;
        }
        Ok(self.measure(layout).await)
    }

    async fn measure(&self, mut layout: Layout) -> Vec<Topic> {
        let keys = Vec::from_iter(layout.topics.values().flat_map(Topic::keys));
        let (starts, ends, log_dirs) = join3(
            self.list_offsets(&layout, &keys, START, Isolation::ReadUncommitted),
            self.list_offsets(&layout, &keys, END, Isolation::ReadUncommitted),
            self.log_dirs(&layout),
        )
        .await;
        for (broker, log_dir) in log_dirs {
            add_sizes(&mut layout, broker, &log_dir);
        }
        for topic in layout.topics.values_mut() {
            for partition in &mut topic.partitions {
                let key = TopicPartition::new(&topic.name, partition.index);
                partition.start = starts.offsets.get(&key).copied();
                partition.end = ends.offsets.get(&key).copied();
            }
        }
        layout.topics.into_values().collect()
    }

    /// The log dirs of the brokers that tell, with the layout's topics in them.
    pub(super) async fn log_dirs(&self, layout: &Layout) -> Vec<(NodeId, DescribeLogDirsResult)> {
        let topics = layout.topics.values().map(|topic| {
            DescribableLogDirTopic::default()
                .with_topic(wire(&topic.name))
                .with_partitions(topic.partitions.iter().map(|it| it.index).collect())
        });
        let request = DescribeLogDirsRequest::default().with_topics(Some(topics.collect()));
        let mut calls = Vec::new();
        for broker in layout.brokers.values() {
            calls.push(self.ask(&broker.address, &request));
        }
        let responses = join_all(calls).await;
        let mut log_dirs = Vec::new();
        for (&broker, response) in layout.brokers.keys().zip(responses) {
            let told = response.into_iter().flat_map(|response| response.results);
            log_dirs.extend(told.filter(|it| it.error_code == 0).map(|it| (broker, it)));
        }
        log_dirs
    }

    pub async fn create_topic(&self, topic: &NewTopic) -> Result<CreatedTopic> {
        let name = &topic.name;
        let mut creatable = CreatableTopic::default()
            .with_name(wire(name))
            .with_num_partitions(topic.partitions.unwrap_or(-1))
            .with_replication_factor(topic.replication_factor.unwrap_or(-1));
        for (name, value) in &topic.configs {
            let config = CreatableTopicConfig::default().with_name(wire(name));
            (creatable.configs).push(config.with_value(Some(plain_value(name, value)?)));
        }
        let request = CreateTopicsRequest::default()
            .with_topics(vec![creatable])
            .with_timeout_ms(self.broker_timeout_ms())
            .with_validate_only(topic.is_dry_run);
        let action = || format!("create the topic {name:?}");
        let result = self.ask_change(&request).await?.topics.pop();
        let result = result.ok_or_else(|| AdminError::unanswered(action()))?;
        check(result.error_code, &result.error_message, action)?;
        if !topic.is_dry_run {
            self.spread(name, |topic| topic.is_some()).await;
        }
        Ok(CreatedTopic {
            name: name.clone(),
            partitions: result.num_partitions.try_into().ok(),
            replication_factor: result.replication_factor.try_into().ok(),
        })
    }

    /// Raises the number of a topic's partitions to `total`.
    pub async fn add_partitions(&self, name: &str, total: i32) -> Result<()> {
        let topic = CreatePartitionsTopic::default()
            .with_name(wire(name))
            .with_count(total)
            .with_assignments(None);
        let request = CreatePartitionsRequest::default()
            .with_topics(vec![topic])
            .with_timeout_ms(self.broker_timeout_ms());
        for result in self.ask_change(&request).await?.results {
            check_exists(result.error_code, name)?;
            let action = || format!("add partitions to {name:?}");
            check(result.error_code, &result.error_message, action)?;
        }
        let is_wide = |topic: &Topic| topic.partitions.len() >= total as usize;
        self.spread(name, |topic| topic.is_some_and(is_wide)).await;
        Ok(())
    }

    pub async fn delete_topic(&self, name: &str) -> Result<()> {
        let request = DeleteTopicsRequest::default()
            .with_topic_names(vec![wire(name)])
            .with_timeout_ms(self.broker_timeout_ms());
        for result in self.ask_change(&request).await?.responses {
            check_exists(result.error_code, name)?;
            let action = || format!("delete the topic {name:?}");
            check(result.error_code, &result.error_message, action)?;
        }
        self.spread(name, |topic| topic.is_none()).await;
        Ok(())
    }

    /// Waits a little for every broker to show a change, so that the user's next step finds it.
    /// The change is made whether or not they do.
    async fn spread(&self, name: &str, shows: impl Fn(Option<&Topic>) -> bool) {
        let request = request_for([name]);
        let everywhere = async {
            for Broker { address, .. } in self.brokers().await.unwrap_or_default() {
                while let Ok(response) = self.ask(&address, &request).await
                    && !shows(Layout::new(response).topics.get(name))
                {
                    sleep(SPREAD_INTERVAL).await;
                }
            }
        };
        let _ = timeout(SPREAD_TIME_MAX, everywhere).await;
    }
}

pub(super) fn check_exists(code: i16, topic: &str) -> Result<()> {
    match code == ErrorCode::UnknownTopicOrPartition.code() {
        true => Err(AdminError::Missing(format!("topic {topic:?}"))),
        false => Ok(()),
    }
}

fn add_sizes(layout: &mut Layout, broker: NodeId, log_dir: &DescribeLogDirsResult) {
    for held in &log_dir.topics {
        let Some(topic) = layout.topics.get_mut(held.name.as_str()) else {
            continue;
        };
        for replica in held.partitions.iter().filter(|it| !it.is_future_key) {
            let partition = topic.partitions.get_mut(replica.partition_index as usize);
            if let (Some(partition), Ok(size)) = (partition, replica.partition_size.try_into()) {
                partition.sizes.insert(broker, size);
            }
        }
    }
}

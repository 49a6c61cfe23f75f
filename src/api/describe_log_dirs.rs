//! DescribeLogDirs: each log dir's space, and the size of each partition in it.
//!
//! A size counts every record of the partition, whether or not its segment has caught up.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use kafka_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use kafka_protocol::messages::{DescribeLogDirsRequest, DescribeLogDirsResponse};

use super::topic_lists::topic_name;
use super::{Gate, Handler};
use crate::metadata::Image;
use crate::model::ErrorCode;
use crate::partition::Partition;
use crate::runtime;
use crate::security::acl::{Operation, Resource};
use crate::shard::{Shard, log_dir_status};

/// The partitions of one log dir, by topic name.
type Contents<'a> = BTreeMap<&'a str, Vec<DescribeLogDirsPartition>>;

impl Handler for DescribeLogDirsRequest {
    const VERSIONS: RangeInclusive<i16> = 1..=5;

    async fn handle(self, gate: Gate<'_>) -> DescribeLogDirsResponse {
        let context = match gate.require(Operation::Describe, Resource::CLUSTER) {
            Ok(context) => context,
            Err(denied) => {
                return DescribeLogDirsResponse::default().with_error_code(denied.code());
            }
        };
        let (shard, view) = (&context.shard, context.shard.view());
        let asked = selected(&self, &view.image);
        let places = asked
            .iter()
            .map(|&(topic, index)| Ok((view.place(topic, index)?, index)));
        let answers = shard.fan_out(places, Shard::replica, measure).await;

        // As in Kafka, a partition that is not here is left out.
        let mut contents = BTreeMap::<PathBuf, Contents>::new();
        for ((topic, _), answer) in asked.into_iter().zip(answers) {
            if let Ok((log_dir, partition)) = answer {
                let topics = contents.entry(log_dir).or_default();
                topics.entry(topic).or_default().push(partition);
            }
        }
        let mut results = Vec::new();
        for log_dir in shard.log_dirs() {
            results.push(described(log_dir, contents.remove(log_dir).unwrap_or_default()).await);
        }
        DescribeLogDirsResponse::default().with_results(results)
    }
}

fn selected<'a>(request: &'a DescribeLogDirsRequest, image: &'a Image) -> BTreeSet<(&'a str, i32)> {
    let mut selected = BTreeSet::new();
    if let Some(topics) = &request.topics {
        for topic in topics {
            selected.extend(
                topic
                    .partitions
                    .iter()
                    .map(|&index| (topic.topic.as_str(), index)),
            );
        }
    } else {
        for topic in image.topics() {
            selected.extend((0..topic.partitions.len() as i32).map(|index| (&*topic.name, index)));
        }
    }
    selected
}

async fn measure(
    partition: Rc<Partition>,
    index: i32,
) -> Result<(PathBuf, DescribeLogDirsPartition), ErrorCode> {
    let measured = DescribeLogDirsPartition::default()
        .with_partition_index(index)
        .with_partition_size(partition.log().size() as i64);
    Ok((partition.log_dir().to_owned(), measured))
}

async fn described(log_dir: &Path, contents: Contents<'_>) -> DescribeLogDirsResult {
    let result =
        DescribeLogDirsResult::default().with_log_dir(log_dir.display().to_string().into());
    let Ok(space) = runtime::remote(log_dir_status(log_dir.to_owned())).await else {
        return result.with_error_code(ErrorCode::KafkaStorageError.code());
    };
    let topics = contents.into_iter().map(|(name, partitions)| {
        DescribeLogDirsTopic::default()
            .with_name(topic_name(name))
            .with_partitions(partitions)
    });
    result
        .with_topics(topics.collect())
        .with_total_bytes(space.total_bytes as i64)
        .with_usable_bytes(space.free_bytes as i64)
}

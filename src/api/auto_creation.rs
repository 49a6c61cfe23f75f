//! Topics that are made because a client needs them, without a CreateTopics.

use super::outcomes::outcomes_by_key;
use crate::controller::{CreateTopics, NewTopic, PARTITIONS_PER_REQUEST_MAX, has_coordinator};
use crate::metadata::Topic;
use crate::model::ErrorCode;
use crate::shard::Shard;

/// Creates those of these topics that do not exist, as many as fit one request.
///
/// Afterwards every shard's view shows them. A refusal is logged, because the requests that
/// lead here can only say that the topic is not there.
pub async fn create_missing(shard: &Shard, names: impl IntoIterator<Item = &str>) {
    let view = shard.view();
    let mut topics = Vec::new();
    let mut partition_count = 0;
    for name in names {
        let has_no_coordinator = Topic::is_internal(name) && !has_coordinator(name);
        if has_no_coordinator || view.image.topic_by_name(name).is_some() {
            continue;
        }
        let topic = NewTopic::automatic(name, &view.config);
        partition_count += topic.partitions_asked(&view.config);
        if partition_count > PARTITIONS_PER_REQUEST_MAX && !topics.is_empty() {
            break;
        }
        topics.push(topic);
    }
    if topics.is_empty() {
        return;
    }
    let names = topics.iter().map(|topic| topic.name.clone()).collect();
    let request = CreateTopics {
        topics,
        validate_only: false,
    };
    let reply = shard.ask_controller(request).await;
    let mut refusals =
        outcomes_by_key(names, reply).filter_map(|(name, it)| Some((name, it.err()?)));
    if let Some((topic, refusal)) = refusals.find(|it| it.1.code != ErrorCode::TopicAlreadyExists) {
        let cause = refusal.message;
        tracing::warn!(?topic, ?cause, "could not create a topic automatically");
    }
}

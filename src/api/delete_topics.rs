//! DeleteTopics, by name or by id. Once it is answered, no shard serves the topics.

use std::collections::HashSet;
use std::ops::RangeInclusive;

use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::{DeleteTopicsRequest, DeleteTopicsResponse};

use super::outcomes::{invalid, outcomes_by_key};
use super::topic_lists::{repeated_name, split_repeats, topic_name};
use super::{Gate, Handler, Rights};
use crate::controller::{DeleteTopics, TopicKey};
use crate::metadata::{Image, Topic};
use crate::model::{ErrorCode, Refusal, TopicId};
use crate::security::acl::{Operation, Resource};

/// Older clients do not know the code for `delete.topic.enable=false`.
const FIRST_VERSION_WITH_DELETION_DISABLED: i16 = 3;

impl Handler for DeleteTopicsRequest {
    const VERSIONS: RangeInclusive<i16> = 1..=6;

    async fn handle(self, gate: Gate<'_>) -> DeleteTopicsResponse {
        let (context, rights) = gate.by_item();
        let by_name = |name| DeleteTopicState::default().with_name(Some(name));
        let asked = self.topic_names.into_iter().map(by_name).chain(self.topics);
        let mut results = Vec::new();
        let keys = well_formed(asked, &mut results);
        let image = &context.shard.view().image;
        let mut keys = named_once(keys, &mut results);
        if !rights.allow(Operation::Delete, Resource::CLUSTER) {
            keys.retain(|key| {
                let denial = denial(key, image, &rights);
                let is_allowed = denial.is_none();
                results.extend(denial);
                is_allowed
            });
        }
        let keys = named_one_way(keys, image, &mut results);

        let reply = context
            .shard
            .ask_controller_within(DeleteTopics(keys.clone()), self.timeout_ms)
            .await;
        let reply = reply.map_err(|mut refusal| {
            if refusal.code == ErrorCode::TopicDeletionDisabled
                && context.version < FIRST_VERSION_WITH_DELETION_DISABLED
            {
                refusal.code = ErrorCode::InvalidRequest;
            }
            refusal
        });
        for (key, outcome) in outcomes_by_key(keys, reply) {
            results.push(match outcome {
                Ok(topic) => {
                    tracing::info!(topic = ?topic.name, id = %topic.id, "deleted");
                    for_topic(&topic)
                }
                Err(refusal) => refused(for_key(&key), refusal),
            });
        }
        DeleteTopicsResponse::default().with_responses(results)
    }
}

/// Keeps the entries that have either a name or an id, and refuses the others.
fn well_formed(
    asked: impl Iterator<Item = DeleteTopicState>,
    results: &mut Vec<DeletableTopicResult>,
) -> Vec<TopicKey> {
    let mut keys = Vec::new();
    for DeleteTopicState { name, topic_id, .. } in asked {
        match (name, topic_id.is_nil()) {
            (Some(name), true) => keys.push(TopicKey::Name(name.to_string())),
            (None, false) => keys.push(TopicKey::Id(TopicId(topic_id))),
            (name, _) => {
                let message = match name {
                    Some(_) => "You may not specify both topic name and topic id.",
                    None => "Neither topic name nor id were specified.",
                };
                let result = DeletableTopicResult::default().with_name(name);
                results.push(refused(result.with_topic_id(topic_id), invalid(message)));
            }
        }
    }
    keys
}

/// Keeps the keys of topics that the request names once, and refuses the others.
fn named_once(keys: Vec<TopicKey>, results: &mut Vec<DeletableTopicResult>) -> Vec<TopicKey> {
    let (keys, repeated) = split_repeats(keys, TopicKey::clone);
    for key in repeated {
        let refusal = match key {
            TopicKey::Name(_) => repeated_name(),
            TopicKey::Id(_) => invalid("Duplicate topic id."),
        };
        results.push(refused(for_key(&key), refusal));
    }
    keys
}

/// The answer for a topic that may not be deleted. It tells only what Describe would.
fn denial(key: &TopicKey, image: &Image, rights: &Rights) -> Option<DeletableTopicResult> {
    let found = key.find(image);
    let name = match (key, &found) {
        (TopicKey::Name(name), _) => name.as_str(),
        (TopicKey::Id(_), Ok(topic)) => &topic.name,
        (TopicKey::Id(_), Err(unknown)) => return Some(refused(for_key(key), unknown.clone())),
    };
    let denied = rights
        .check(Operation::Delete, Resource::topic(name))
        .err()?
        .into();
    let is_visible = rights.allow(Operation::Describe, Resource::topic(name));
    Some(match (key, found) {
        (TopicKey::Id(_), Ok(topic)) if is_visible => refused(for_topic(topic), denied),
        (_, Err(unknown)) if is_visible => refused(for_key(key), unknown),
        _ => refused(for_key(key), denied),
    })
}

/// Refuses the topics that the request names both by name and by id, and keeps the other keys.
fn named_one_way(
    mut keys: Vec<TopicKey>,
    image: &Image,
    results: &mut Vec<DeletableTopicResult>,
) -> Vec<TopicKey> {
    let topics = keys.iter().filter_map(|key| key.find(image).ok());
    let (_, named_both_ways) = split_repeats(topics, |topic| topic.id);
    for topic in named_both_ways
        .iter()
        .filter_map(|id| image.topic_by_id(*id))
    {
        let message = "The provided topic name maps to an ID that was already supplied.";
        results.push(refused(for_topic(topic), invalid(message)));
    }
    let spared: HashSet<_> = named_both_ways.into_iter().collect();
    keys.retain(|key| {
        !key.find(image)
            .is_ok_and(|topic| spared.contains(&topic.id))
    });
    keys
}

fn for_key(key: &TopicKey) -> DeletableTopicResult {
    let result = DeletableTopicResult::default();
    match key {
        TopicKey::Name(name) => result.with_name(Some(topic_name(name))),
        TopicKey::Id(id) => result.with_name(None).with_topic_id(id.0),
    }
}

fn for_topic(topic: &Topic) -> DeletableTopicResult {
    DeletableTopicResult::default()
        .with_name(Some(topic_name(&topic.name)))
        .with_topic_id(topic.id.0)
}

fn refused(result: DeletableTopicResult, refusal: Refusal) -> DeletableTopicResult {
    result
        .with_error_code(refusal.code.code())
        .with_error_message(Some(refusal.message.into()))
}

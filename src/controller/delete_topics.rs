//! Deleting topics. Each succeeds or fails by itself.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Draft, Request, has_coordinator};
use crate::metadata::{Image, Record, Topic};
use crate::model::{ErrorCode, Refusal, TopicId};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeleteTopics(pub Vec<TopicKey>);

/// Either of the ways in which a client names a topic.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum TopicKey {
    Name(String),
    Id(TopicId),
}

impl TopicKey {
    pub fn find<'a>(&self, image: &'a Image) -> Result<&'a Arc<Topic>, Refusal> {
        match self {
            Self::Name(name) => image.topic_by_name(name).ok_or_else(super::unknown_topic),
            Self::Id(id) => image.topic_by_id(*id).ok_or_else(|| {
                let message = "This server does not host this topic ID.";
                Refusal::new(ErrorCode::UnknownTopicId, message)
            }),
        }
    }
}

impl Request for DeleteTopics {
    /// Each topic as it was, in the order asked.
    type Reply = Vec<Result<Arc<Topic>, Refusal>>;

    fn decide(self, draft: &mut Draft) -> Result<Self::Reply, Refusal> {
        if !draft.base_config.delete_topic_enable {
            let message = "Topic deletion is disabled.";
            return Err(Refusal::new(ErrorCode::TopicDeletionDisabled, message));
        }
        Ok(self.0.iter().map(|key| delete(draft, key)).collect())
    }
}

fn delete(draft: &mut Draft, key: &TopicKey) -> Result<Arc<Topic>, Refusal> {
    let topic = key.find(&draft.image)?.clone();
    if has_coordinator(&topic.name) {
        return Err(Refusal::new(
            ErrorCode::InvalidRequest,
            format!(
                "Deleting {} would lose the coordinators' state.",
                topic.name
            ),
        ));
    }
    draft.push(Record::TopicDeleted(topic.id));
    Ok(topic)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::controller::fixture::{cluster_of, codes, create, topic};
    use crate::model::OFFSETS_TOPIC;

    #[test]
    fn an_old_id_does_not_delete_a_new_topic_of_the_same_name() {
        let mut cluster = cluster_of(1);
        let old = create(&mut cluster, [topic("a", 1)]).remove(0).unwrap();
        let by_name = DeleteTopics(vec![TopicKey::Name("a".into())]);
        assert_eq!(cluster.decide(by_name), Ok(vec![Ok(old.clone())]));
        let new = create(&mut cluster, [topic("a", 1)]).remove(0).unwrap();

        let by_old_id = cluster.decide(DeleteTopics(vec![TopicKey::Id(old.id)]));
        assert_eq!(
            codes(&by_old_id.unwrap()),
            [Some(ErrorCode::UnknownTopicId)]
        );
        assert_eq!(cluster.image().topic_by_name("a"), Some(&new));
    }

    #[test]
    fn the_offsets_topic_cannot_be_deleted() {
        let mut cluster = cluster_of(1);
        create(&mut cluster, [topic(OFFSETS_TOPIC, 1)]);
        let refused = cluster.decide(DeleteTopics(vec![TopicKey::Name(OFFSETS_TOPIC.into())]));
        assert_eq!(codes(&refused.unwrap()), [Some(ErrorCode::InvalidRequest)]);
    }
}

//! A founded cluster for tests of decisions, and shorthand for its topics.

use std::sync::Arc;

use uuid::Uuid;

use super::{CreateTopics, Draft, NewTopic, RegisterBroker};
use crate::config::BrokerConfig;
use crate::metadata::{Image, Topic};
use crate::model::{ErrorCode, NodeId, Refusal};

/// With default settings, and brokers numbered from one.
pub fn cluster_of(broker_count: i32) -> Draft {
    let config = Arc::new(BrokerConfig::default());
    let mut draft = Draft::new(Image::default(), config, fastrand::Rng::with_seed(1));
    for id in 1..=broker_count {
        let registration = registration(&draft, id);
        draft.decide(registration).unwrap();
    }
    draft
}

/// A fresh start of a broker that is ready at once, on the data folder that it had.
pub fn registration(cluster: &Draft, id: i32) -> RegisterBroker {
    let earlier = cluster.image.broker(NodeId(id));
    let directory = earlier.map_or(Uuid::nil(), |broker| broker.directory);
    let incarnation = Uuid::from_u128(cluster.image.next_broker_epoch().0 as u128);
    let mut request = RegisterBroker::new("cluster", &cluster.base_config, directory, incarnation);
    request.broker.id = NodeId(id);
    request.ready = true;
    request
}

pub fn topic(name: &str, partition_count: i32) -> NewTopic {
    NewTopic {
        name: name.into(),
        partition_count: Some(partition_count),
        ..NewTopic::default()
    }
}

pub fn creation(topics: impl Into<Vec<NewTopic>>) -> CreateTopics {
    CreateTopics {
        topics: topics.into(),
        validate_only: false,
    }
}

pub fn create(
    cluster: &mut Draft,
    topics: impl Into<Vec<NewTopic>>,
) -> Vec<Result<Arc<Topic>, Refusal>> {
    cluster.decide(creation(topics)).unwrap()
}

pub fn codes<T>(outcomes: &[Result<T, Refusal>]) -> Vec<Option<ErrorCode>> {
    let code = |outcome: &Result<T, Refusal>| outcome.as_ref().err().map(|it| it.code);
    outcomes.iter().map(code).collect()
}

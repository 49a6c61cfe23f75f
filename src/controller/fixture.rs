//! A founded cluster for tests of decisions, and shorthand for its topics.

use std::sync::Arc;

use super::{CreateTopics, Draft, NewTopic, RegisterBroker};
use crate::config::BrokerConfig;
use crate::metadata::{Image, Topic};
use crate::model::{ErrorCode, NodeId, Refusal};

/// With default settings, and brokers numbered from one.
pub fn cluster_of(broker_count: i32) -> Draft {
    let config = Arc::new(BrokerConfig::default());
    let mut draft = Draft::new(Image::default(), config, fastrand::Rng::with_seed(1));
    for id in 1..=broker_count {
        let mut registration = RegisterBroker::new("cluster", &draft.base_config);
        registration.broker.id = NodeId(id);
        draft.decide(registration).unwrap();
    }
    draft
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

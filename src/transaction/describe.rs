//! What DescribeTransactions and ListTransactions show.

use std::collections::BTreeSet;

use kafka_protocol::messages::describe_transactions_response::{self, TopicData};
use kafka_protocol::messages::{ListTransactionsRequest, list_transactions_response};
use kafka_protocol::protocol::StrBytes;
use regex::bytes::Regex;

use super::Transactions;
use super::requests::check_id;
use super::stored::{STATES, Transaction};
use crate::model::{ErrorCode, Timestamp};
use crate::state_machine::{Turn, whole_match, wire};

/// States that a filter may name, although no transaction is ever seen in them.
const PASSING_STATES: [&str; 2] = ["Dead", "PrepareEpochFence"];

/// Which transactions to list.
pub struct Filter {
    states: BTreeSet<StrBytes>,
    producers: BTreeSet<i64>,
    begun_before: Option<Timestamp>,
    pattern: Option<Regex>,
}

impl Filter {
    pub fn new(request: &ListTransactionsRequest, now: Timestamp) -> Result<Self, ErrorCode> {
        let pattern = request.transactional_id_pattern.as_deref();
        let pattern = pattern.filter(|it| !it.is_empty()).map(whole_match);
        let duration = request.duration_filter;
        Ok(Self {
            states: request.state_filters.iter().cloned().collect(),
            producers: request.producer_id_filters.iter().map(|id| id.0).collect(),
            begun_before: (duration >= 0).then(|| Timestamp(now.0 - duration)),
            pattern: (pattern.transpose()).or(Err(ErrorCode::InvalidRegularExpression))?,
        })
    }

    pub fn unknown_states(&self) -> Vec<StrBytes> {
        let known = STATES.iter().map(|(_, name)| *name).chain(PASSING_STATES);
        let is_unknown = |state: &&StrBytes| known.clone().all(|name| name != state.as_str());
        self.states.iter().filter(is_unknown).cloned().collect()
    }

    fn admits(&self, id: &str, transaction: &Transaction) -> bool {
        let state = StrBytes::from_static_str(transaction.state.name());
        (self.states.is_empty() || self.states.contains(&state))
            && (self.producers.is_empty() || self.producers.contains(&transaction.producer.id.0))
            && self.begun_before.is_none_or(|it| transaction.started < it)
            && self
                .pattern
                .as_ref()
                .is_none_or(|it| it.is_match(id.as_bytes()))
    }
}

impl Transactions {
    pub fn list(&self, filter: &Filter) -> Vec<list_transactions_response::TransactionState> {
        let admitted = self.by_id.iter().filter(|(id, it)| filter.admits(id, it));
        let listed = admitted.map(|(id, transaction)| {
            list_transactions_response::TransactionState::default()
                .with_transactional_id(wire(id).into())
                .with_producer_id(transaction.producer.id.0.into())
                .with_transaction_state(transaction.state.name().into())
        });
        listed.collect()
    }

    /// All but the id itself.
    pub fn describe(
        &self,
        id: &str,
        turn: &Turn,
    ) -> Result<describe_transactions_response::TransactionState, ErrorCode> {
        check_id(id)?;
        let transaction = self.by_id.get(id);
        let transaction = transaction.ok_or(ErrorCode::TransactionalIdNotFound)?;
        let topics = transaction.topics.iter();
        let existing = topics.filter(|(id, _)| !turn.image.was_deleted(**id));
        let mut topics = Vec::from_iter(existing.map(|(_, topic)| {
            TopicData::default()
                .with_topic(wire(&topic.name).into())
                .with_partitions(topic.indexes.iter().copied().collect())
        }));
        topics.sort_by(|left, right| left.topic.cmp(&right.topic));
        Ok(describe_transactions_response::TransactionState::default()
            .with_transaction_state(transaction.state.name().into())
            .with_transaction_timeout_ms(transaction.timeout_ms)
            .with_transaction_start_time_ms(transaction.started.0)
            .with_producer_id(transaction.producer.id.0.into())
            .with_producer_epoch(transaction.producer.epoch.0)
            .with_topics(topics))
    }
}

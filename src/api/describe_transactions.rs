//! DescribeTransactions: the producer, state and partitions of transactional ids.

use std::ops::RangeInclusive;

use kafka_protocol::messages::describe_transactions_response::TransactionState;
use kafka_protocol::messages::{
    DescribeTransactionsRequest, DescribeTransactionsResponse, TransactionalId,
};

use super::groups::for_each_id;
use super::{Gate, Handler};
use crate::coordinator::Access;
use crate::model::ErrorCode;
use crate::security::acl::{Operation, Resource};
use crate::state_machine::Turn;
use crate::transaction::Transactions;

impl Handler for DescribeTransactionsRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=0;

    async fn handle(self, gate: Gate<'_>) -> DescribeTransactionsResponse {
        let (context, rights) = gate.by_item();
        let check = |id: &str| rights.check(Operation::Describe, Resource::transactional_id(id));
        let describe = |transactions: &mut Transactions, id: &TransactionalId, turn: &mut Turn| {
            transactions.describe(id, turn)
        };
        let ids = self.transactional_ids;
        let outcomes = for_each_id(context, ids, |id| id, check, Access::Read, describe).await;
        let states = outcomes.into_iter().map(|(id, outcome)| {
            let refused =
                |code: ErrorCode| TransactionState::default().with_error_code(code.code());
            let mut state = outcome.flatten().unwrap_or_else(refused);
            let topics = &mut state.topics;
            topics.retain(|it| rights.allow(Operation::Describe, Resource::topic(&it.topic)));
            state.with_transactional_id(id)
        });
        DescribeTransactionsResponse::default().with_transaction_states(states.collect())
    }
}

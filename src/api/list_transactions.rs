//! ListTransactions: the transactional ids that this broker coordinates, or some of them.

use std::ops::RangeInclusive;
use std::sync::Arc;

use kafka_protocol::messages::{ListTransactionsRequest, ListTransactionsResponse};

use super::groups::ITEMS_MAX;
use super::{Gate, Handler};
use crate::coordinator;
use crate::model::ErrorCode;
use crate::runtime;
use crate::security::acl::{Operation, Resource};
use crate::state_machine::STRING_LENGTH_MAX;
use crate::transaction::{Filter, Transactions};

impl Handler for ListTransactionsRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=2;

    async fn handle(self, gate: Gate<'_>) -> ListTransactionsResponse {
        let refused =
            |code: ErrorCode| ListTransactionsResponse::default().with_error_code(code.code());
        list(self, gate).await.unwrap_or_else(refused)
    }
}

async fn list(
    request: ListTransactionsRequest,
    gate: Gate<'_>,
) -> Result<ListTransactionsResponse, ErrorCode> {
    let (context, rights) = gate.by_item();
    let pattern = request.transactional_id_pattern.as_deref();
    if request.state_filters.len() + request.producer_id_filters.len() > ITEMS_MAX
        || pattern.is_some_and(|pattern| pattern.len() > STRING_LENGTH_MAX)
    {
        return Err(ErrorCode::InvalidRequest);
    }
    let filter = Arc::new(Filter::new(&request, runtime::wall_clock())?);
    let unknown_states = filter.unknown_states();
    let list = move |transactions: &Transactions| transactions.list(&filter);
    let listed = coordinator::read_all(&context.shard, list).await?;
    let visible = listed.into_iter().flatten().filter(|state| {
        let id = Resource::transactional_id(&state.transactional_id);
        rights.allow(Operation::Describe, id)
    });
    Ok(ListTransactionsResponse::default()
        .with_unknown_state_filters(unknown_states)
        .with_transaction_states(visible.collect()))
}

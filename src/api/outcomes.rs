//! From what became of a request's items to the error fields of its response.

use kafka_protocol::protocol::StrBytes;

use crate::model::{ErrorCode, Refusal};

/// The controller's reply: an outcome for each item, or a refusal of them all.
pub type Reply<T> = Result<Vec<Result<T, Refusal>>, Refusal>;

/// An outcome for each of `count` items. A refusal of the whole request goes to every one.
pub fn each_outcome<T: Clone>(reply: Reply<T>, count: usize) -> Vec<Result<T, Refusal>> {
    reply.unwrap_or_else(|refusal| vec![Err(refusal); count])
}

/// The same, each with its item's key.
pub fn outcomes_by_key<K, T: Clone>(
    keys: Vec<K>,
    reply: Reply<T>,
) -> impl Iterator<Item = (K, Result<T, Refusal>)> {
    let outcomes = each_outcome(reply, keys.len());
    keys.into_iter().zip(outcomes)
}

/// The protocol's number for an outcome.
pub fn error_code<T>(outcome: &Result<T, ErrorCode>) -> i16 {
    outcome.as_ref().err().map_or(0, ErrorCode::code)
}

/// An outcome as a response's error code and message.
pub fn code_and_message(outcome: Result<(), Refusal>) -> (i16, Option<StrBytes>) {
    match outcome {
        Ok(()) => (0, None),
        Err(refusal) => (refusal.code.code(), Some(refusal.message.into())),
    }
}

pub fn invalid(message: impl Into<String>) -> Refusal {
    Refusal::new(ErrorCode::InvalidRequest, message)
}

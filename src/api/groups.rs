//! What the handlers of the group requests share.

use std::collections::HashSet;
use std::hash::Hash;

use super::Context;
use crate::group::Caller;
use crate::model::ErrorCode;

impl Context {
    pub(super) fn caller(&self) -> Caller {
        Caller {
            version: self.version,
            client_id: self.client_id.clone().unwrap_or_default(),
            address: self.client.address.ip(),
        }
    }
}

/// The protocol's number for an outcome.
pub fn error_code<T>(outcome: &Result<T, ErrorCode>) -> i16 {
    outcome.as_ref().err().map_or(0, ErrorCode::code)
}

/// Answers a group once however often it is named, or a small request could fill the memory.
pub fn distinct<Item, Id: Eq + Hash>(mut items: Vec<Item>, id: impl Fn(&Item) -> Id) -> Vec<Item> {
    let mut seen = HashSet::new();
    items.retain(|item| seen.insert(id(item)));
    items
}

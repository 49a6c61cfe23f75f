//! What the handlers of the requests to coordinators share.
//!
//! # Limits
//! A byte can name a group whose answer takes hundreds, so a list has [`ITEMS_MAX`] at most.

use std::collections::HashSet;

use super::gate::Sieve;
use super::{Context, Rights};
use crate::coordinator::{self, Access, Coordinator};
use crate::group::Caller;
use crate::model::ErrorCode;
use crate::security::acl::Denied;
use crate::state_machine::Turn;

/// The most groups, members or filters in one request.
pub const ITEMS_MAX: usize = 100_000;

impl Context {
    pub(super) fn caller(&self) -> Caller {
        Caller {
            version: self.version,
            client_id: self.client_id.clone().unwrap_or_default(),
            address: self.client.address.ip(),
            subject: Rights::of(self).subject().cloned(),
        }
    }
}

/// Runs a turn for each group or transactional id that a request names and `check` allows, unless
/// it names too many.
///
/// An id is answered once however often it is named, or a small request could fill the memory.
pub async fn for_each_id<M: Coordinator, Item: Clone + Send + 'static, Reply: Send + 'static>(
    context: &Context,
    mut items: Vec<Item>,
    id: fn(&Item) -> &str,
    check: impl Fn(&str) -> Result<(), Denied>,
    access: Access,
    decide: impl Fn(&mut M, &Item, &mut Turn) -> Reply + Copy + Send + 'static,
) -> Vec<(Item, Result<Reply, ErrorCode>)> {
    if items.len() > ITEMS_MAX {
        return refuse_excess(items);
    }
    let mut seen = HashSet::new();
    let firsts = Vec::from_iter(items.iter().map(|item| seen.insert(id(item))));
    let mut firsts = firsts.into_iter();
    items.retain(|_| firsts.next() == Some(true));
    let mut allowed = items.clone();
    let sieve = Sieve::retain(&mut allowed, |item| check(id(item)));
    let outcomes = coordinator::run_each(&context.shard, &allowed, id, access, decide).await;
    items.into_iter().zip(sieve.merge(outcomes)).collect()
}

/// Refuses a request that is too long. An error for every item would cost what the limit saves.
pub fn refuse_excess<Item, Reply>(items: Vec<Item>) -> Vec<(Item, Result<Reply, ErrorCode>)> {
    let refuse = |item| (item, Err(ErrorCode::InvalidRequest));
    items.into_iter().take(ITEMS_MAX).map(refuse).collect()
}

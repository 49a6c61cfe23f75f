//! The way from a request to the broker, which leads past authorization.
//!
//! A handler is given a [`Gate`] and nothing else. It gets the [`Context`], and with that the
//! shard, only by saying how its request is authorized. `docs/security.md` has the table of
//! what each request needs, and a test compares each row with Kafka.

use super::outcomes::{Reply, each_outcome};
use super::{Context, Rights};
use crate::model::Refusal;
use crate::security::acl::{Denied, Operation, Resource};

pub struct Gate<'a> {
    context: &'a Context,
    rights: Rights,
}

impl<'a> Gate<'a> {
    pub(super) fn new(context: &'a Context, rights: Rights) -> Self {
        Self { context, rights }
    }

    /// The request's version, on which the form of a refusal may depend.
    pub fn version(&self) -> i16 {
        self.context.version
    }

    /// For a request that one permission decides as a whole.
    pub fn require(self, operation: Operation, resource: Resource) -> Result<&'a Context, Denied> {
        self.rights.check(operation, resource)?;
        Ok(self.context)
    }

    /// For a request that needs several permissions, or one for each item that it names or
    /// lists. Leaving the rights unused does not compile.
    pub fn by_item(self) -> (&'a Context, Rights) {
        (self.context, self.rights)
    }
}

/// Takes the denied items out of a request, and later puts their denials among the outcomes
/// of the others.
pub struct Sieve(Vec<Result<(), Denied>>);

impl Sieve {
    pub fn retain<T>(items: &mut Vec<T>, check: impl Fn(&T) -> Result<(), Denied>) -> Self {
        let mut verdicts = Vec::with_capacity(items.len());
        items.retain(|item| verdicts.push_mut(check(item)).is_ok());
        Self(verdicts)
    }

    /// An outcome for each item of the original request, in its order.
    pub fn merge<T, E: From<Denied>>(
        self,
        outcomes: Vec<Result<T, E>>,
    ) -> impl Iterator<Item = Result<T, E>> {
        let mut outcomes = outcomes.into_iter();
        self.0.into_iter().map(move |verdict| {
            verdict?;
            outcomes.next().expect("each allowed item has an outcome")
        })
    }

    /// The same, from the controller's reply. A refusal of it all goes to each allowed item.
    pub fn merge_reply<T: Clone>(
        self,
        reply: Reply<T>,
    ) -> impl Iterator<Item = Result<T, Refusal>> {
        let outcomes = each_outcome(reply, self.0.len());
        self.merge(outcomes)
    }
}

//! A flag that one task waits for and others on the same thread raise.

use std::cell::Cell;
use std::future::poll_fn;
use std::task::{Context, Poll, Waker};

#[derive(Default)]
pub struct Signal {
    raised: Cell<bool>,
    waiter: Cell<Option<Waker>>,
}

impl Signal {
    pub fn raise(&self) {
        self.raised.set(true);
        if let Some(waiter) = self.waiter.take() {
            waiter.wake();
        }
    }

    /// Lowers the flag, waiting first if it is not raised.
    pub async fn take(&self) {
        poll_fn(|context| self.poll_take(context)).await;
    }

    /// Lowers the flag, and tells whether it was raised.
    pub fn lower(&self) -> bool {
        self.raised.take()
    }

    pub fn poll_take(&self, context: &Context<'_>) -> Poll<()> {
        if self.lower() {
            return Poll::Ready(());
        }
        let known = self
            .waiter
            .take()
            .filter(|waiter| waiter.will_wake(context.waker()));
        self.waiter
            .set(known.or_else(|| Some(context.waker().clone())));
        Poll::Pending
    }
}

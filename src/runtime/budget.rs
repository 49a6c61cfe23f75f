//! One share of a shard's memory.
//!
//! A charge always succeeds, so that work under way can finish. Whoever starts new work
//! waits for room first.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

#[derive(Clone)]
pub struct Budget(Rc<Share>);

struct Share {
    limit: Cell<usize>,
    used: Cell<usize>,
    waiters: RefCell<Vec<Waker>>,
}

/// Bytes that count against a budget until this is dropped.
pub struct Charge {
    budget: Budget,
    bytes: usize,
}

impl Budget {
    pub fn new(limit: usize) -> Self {
        Self(Rc::new(Share {
            limit: Cell::new(limit),
            used: Cell::new(0),
            waiters: RefCell::default(),
        }))
    }

    pub fn limit(&self) -> usize {
        self.0.limit.get()
    }

    pub fn set_limit(&self, limit: usize) {
        self.0.limit.set(limit);
        if self.room() > 0 {
            self.wake_waiters();
        }
    }

    pub fn used(&self) -> usize {
        self.0.used.get()
    }

    pub fn room(&self) -> usize {
        self.limit().saturating_sub(self.used())
    }

    /// Whether this many percent of the limit are in use. It may be above 100.
    pub fn has_reached(&self, percent: usize) -> bool {
        self.used() >= self.limit() / 100 * percent
    }

    pub fn charge(&self, bytes: usize) -> Charge {
        self.0.used.set(self.used() + bytes);
        Charge {
            budget: self.clone(),
            bytes,
        }
    }

    pub async fn wait_for_room(&self) {
        poll_fn(|context| self.poll_room(context)).await;
    }

    pub fn poll_room(&self, context: &Context<'_>) -> Poll<()> {
        if self.room() > 0 {
            return Poll::Ready(());
        }
        let mut waiters = self.0.waiters.borrow_mut();
        if !waiters
            .last()
            .is_some_and(|last| last.will_wake(context.waker()))
        {
            waiters.push(context.waker().clone());
        }
        Poll::Pending
    }

    /// Has every waiter look again, whether or not there is room.
    pub fn wake_waiters(&self) {
        self.0.waiters.borrow_mut().drain(..).for_each(Waker::wake);
    }
}

impl Charge {
    pub fn budget(&self) -> &Budget {
        &self.budget
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn add(&mut self, bytes: usize) {
        self.set(self.bytes + bytes);
    }

    pub fn set(&mut self, bytes: usize) {
        let was_full = self.budget.room() == 0;
        self.budget
            .0
            .used
            .set(self.budget.used() - self.bytes + bytes);
        self.bytes = bytes;
        if was_full && self.budget.room() > 0 {
            self.budget.wake_waiters();
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}

//! Waits for the high watermarks of any number of logs, at the cost of one wake-up.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::{Rc, Weak};

use smallvec::SmallVec;

use super::log::Log;
use crate::model::Offset;
use crate::runtime::Signal;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitState {
    Waiting,
    Reached,
    /// The log was closed or cut, or its leader deposed. The records may be kept or lost.
    Abandoned,
}

/// One request's wait. It may be dropped at any time.
#[derive(Default)]
pub struct Wait(Rc<Tickets>);

#[derive(Default)]
struct Tickets {
    states: RefCell<SmallVec<[WaitState; 16]>>,
    waiting: Cell<usize>,
    ended: Signal,
}

/// The waits for one log, in order of offset.
#[derive(Default)]
pub(super) struct Waiters(VecDeque<Waiter>);

struct Waiter {
    offset: Offset,
    ticket: usize,
    tickets: Weak<Tickets>,
}

impl Wait {
    /// Also waits until the high watermark of `log` covers all that it holds now. Gives a ticket
    /// for [`Self::state`]. Tickets count from zero.
    pub fn add(&self, log: &Log) -> usize {
        let (state, states) = (
            &mut *log.state.borrow_mut(),
            &mut self.0.states.borrow_mut(),
        );
        let ticket = states.len();
        if !state.is_writable() {
            states.push(WaitState::Abandoned);
        } else if state.high_watermark == state.end_offset {
            states.push(WaitState::Reached);
        } else {
            states.push(WaitState::Waiting);
            self.0.waiting.update(|count| count + 1);
            state.waiters.push(Waiter {
                offset: state.end_offset,
                ticket,
                tickets: Rc::downgrade(&self.0),
            });
        }
        ticket
    }

    /// Resolves once no ticket is waiting.
    pub async fn ended(&self) {
        while self.0.waiting.get() > 0 {
            self.0.ended.take().await;
        }
    }

    pub fn state(&self, ticket: usize) -> WaitState {
        self.0.states.borrow()[ticket]
    }
}

impl Waiters {
    fn push(&mut self, waiter: Waiter) {
        // Those that timed out must not pile up while the high watermark stalls.
        let is_dropped = |waiter: &mut Waiter| waiter.tickets.strong_count() == 0;
        while self.0.pop_front_if(is_dropped).is_some() {}
        self.0.push_back(waiter);
    }

    #[inline]
    pub fn release(&mut self, high_watermark: Offset) {
        while let Some(waiter) = self.0.pop_front_if(|first| first.offset <= high_watermark) {
            waiter.end(WaitState::Reached);
        }
    }

    pub fn abandon(&mut self) {
        for waiter in std::mem::take(&mut self.0) {
            waiter.end(WaitState::Abandoned);
        }
    }
}

impl Waiter {
    fn end(self, state: WaitState) {
        let Some(tickets) = self.tickets.upgrade() else {
            return;
        };
        tickets.states.borrow_mut()[self.ticket] = state;
        tickets.waiting.update(|count| count - 1);
        if tickets.waiting.get() == 0 {
            tickets.ended.raise();
        }
    }
}

impl Log {
    /// Ends every wait for this log, as must be done when its leader is deposed.
    pub fn abandon_waits(&self) {
        self.state.borrow_mut().waiters.abandon();
    }
}

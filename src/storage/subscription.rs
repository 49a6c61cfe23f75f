//! How a reader learns which of its logs have changed, at a cost that follows the changes.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use super::bounds::Bound;
use crate::model::Offset;
use crate::runtime::Signal;

/// One reader's list of changed subscriptions, by their keys.
#[derive(Default)]
pub struct Changes {
    keys: RefCell<Vec<usize>>,
    pub signal: Signal,
}

impl Changes {
    /// Moves the keys to `list`. Each is listed once, until its subscription is rearmed.
    pub fn drain_into(&self, list: &mut Vec<usize>) {
        list.append(&mut self.keys.borrow_mut());
    }
}

/// One reader's interest in one log.
pub struct Subscription {
    key: usize,
    changes: Rc<Changes>,
    listed: Cell<bool>,
    pub(super) reads_to_end: bool,
    /// What the reader will ask for next. Cached pages from here on are kept if memory allows.
    pub offset: Cell<Offset>,
}

impl Subscription {
    pub fn new(key: usize, changes: Rc<Changes>, offset: Offset, bound: Bound) -> Self {
        Self {
            key,
            changes,
            listed: Cell::new(false),
            reads_to_end: bound == Bound::End,
            offset: Cell::new(offset),
        }
    }

    pub fn notify(&self) {
        if !self.listed.replace(true) {
            self.changes.keys.borrow_mut().push(self.key);
        }
        self.changes.signal.raise();
    }

    /// Has the next change listed again.
    pub fn rearm(&self) {
        self.listed.set(false);
    }
}

//! How far a log is synced, replicated and stable, and who is told when that moves.
//!
//! # Invariants
//! - end >= synced offset >= high watermark >= last stable offset >= start.
//! - The high watermark falls only by a cut, or back to its checkpoint by a restart.

use std::rc::Rc;

use super::log::{Log, State};
use super::store::Store;
use super::subscription::Subscription;
use crate::model::Offset;

/// How far a reader may see.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bound {
    /// All that was appended, so that a follower's sync overlaps its leader's.
    End,
    HighWatermark,
    /// The last stable offset: `read_committed`.
    Stable,
}

impl Log {
    pub fn end_offset(&self) -> Offset {
        self.bound(Bound::End)
    }

    /// The records below this are durable here.
    pub fn synced_offset(&self) -> Offset {
        self.state.borrow().synced_offset
    }

    /// The records below this are durable on every in-sync replica.
    pub fn high_watermark(&self) -> Offset {
        self.bound(Bound::HighWatermark)
    }

    /// Every transaction with a record below this is decided.
    pub fn last_stable_offset(&self) -> Offset {
        self.bound(Bound::Stable)
    }

    #[inline]
    pub fn bound(&self, bound: Bound) -> Offset {
        self.state.borrow().bound(bound)
    }

    /// Compaction removes tombstones and markers only below this. `None` is no limit.
    pub fn cleaning_bound(&self) -> Option<Offset> {
        self.state.borrow().cleaning.bound
    }

    pub fn set_cleaning_bound(&self, bound: Option<Offset>) {
        let state = &mut *self.state.borrow_mut();
        if std::mem::replace(&mut state.cleaning.bound, bound) != bound {
            state.notify_followers();
        }
    }

    /// Has `subscription` notified when the high watermark or the log's start moves, and when the
    /// log is cut or closed. One that reads to the end also hears of appends and the cleaning bound.
    pub fn subscribe(&self, subscription: Rc<Subscription>) {
        let state = &mut *self.state.borrow_mut();
        state.is_followed |= subscription.reads_to_end;
        state.subscriptions.push(subscription);
    }

    /// Has every reader look again, as it must when the replica's role changes.
    pub fn notify_readers(&self) {
        self.state.borrow().notify_all();
    }

    pub fn unsubscribe(&self, subscription: &Rc<Subscription>) {
        let state = &mut *self.state.borrow_mut();
        let subscriptions = &mut state.subscriptions;
        subscriptions.retain(|known| !Rc::ptr_eq(known, subscription));
        if subscription.reads_to_end {
            state.is_followed = subscriptions.iter().any(|known| known.reads_to_end);
        }
    }
}

impl Store {
    /// Lets the high watermark follow the synced offset up to `ceiling`, or without limit.
    pub fn set_ceiling(&self, log: &Rc<Log>, ceiling: Option<Offset>) {
        let state = &mut *log.state.borrow_mut();
        state.set_ceiling(ceiling);
        self.raise_high_watermark(log, state);
    }

    /// Raises it as far as it may go, and has the next checkpoint record that.
    #[inline]
    pub(super) fn raise_high_watermark(&self, log: &Rc<Log>, state: &mut State) {
        if state.raise_high_watermark() {
            self.note_tidying(log, state);
        }
    }
}

impl State {
    #[inline]
    pub fn bound(&self, bound: Bound) -> Offset {
        match bound {
            Bound::End => self.end_offset,
            Bound::HighWatermark => self.high_watermark,
            Bound::Stable => match self.producers.first_unstable() {
                Some(first) => first.max(self.start_offset).min(self.high_watermark),
                None => self.high_watermark,
            },
        }
    }

    fn set_ceiling(&mut self, ceiling: Option<Offset>) {
        self.ceiling = ceiling;
        self.producers
            .set_replicated(ceiling.is_some(), self.end_offset);
    }

    /// Whether it rose. It stands still while records wait to be cut off.
    fn raise_high_watermark(&mut self) -> bool {
        let synced = self.synced_offset;
        let reached = self.ceiling.map_or(synced, |ceiling| ceiling.min(synced));
        if reached <= self.high_watermark || !self.is_writable() {
            return false;
        }
        self.high_watermark = reached;
        self.producers.advance(reached, self.end_offset);
        self.notify_all();
        self.waiters.release(reached);
        true
    }

    #[inline]
    pub fn notify_followers(&self) {
        if self.is_followed {
            let followers = self.subscriptions.iter().filter(|it| it.reads_to_end);
            followers.for_each(|subscription| subscription.notify());
        }
    }

    pub fn notify_all(&self) {
        self.subscriptions.iter().for_each(|it| it.notify());
    }
}

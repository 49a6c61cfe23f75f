//! A shard's deadlines: one ordered queue behind as few kernel timers as will do.

use std::collections::BTreeMap;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use futures::future::{Either, select};

use super::driver::{with_driver, with_driver_if_running};

#[derive(Default)]
pub(super) struct Deadlines {
    waiting: BTreeMap<(Instant, u64), Waker>,
    next_serial: u64,
    /// When the kernel's timers fire, the earliest last. None is ever cancelled.
    armed: Vec<Instant>,
}

impl Deadlines {
    /// Whether any deadline had come.
    pub(super) fn wake_due(&mut self, now: Instant) -> bool {
        let waiting = self.waiting.len();
        while let Some(first) = self
            .waiting
            .first_entry()
            .filter(|first| first.key().0 <= now)
        {
            first.remove().wake();
        }
        self.waiting.len() < waiting
    }

    /// The earliest deadline, once, if no kernel timer fires by then.
    pub(super) fn next_to_arm(&mut self) -> Option<Instant> {
        let &(earliest, _) = self.waiting.keys().next()?;
        (!self.is_armed_by(earliest)).then(|| *self.armed.push_mut(earliest))
    }

    pub(super) fn disarm_earliest(&mut self) {
        self.armed.pop();
    }

    fn is_armed_by(&self, deadline: Instant) -> bool {
        self.armed.last().is_some_and(|&armed| armed <= deadline)
    }
}

/// Resolves at `deadline`. Dropping it frees its place in the queue.
pub fn sleep_until(deadline: Instant) -> Sleep {
    Sleep {
        deadline,
        serial: None,
    }
}

/// The future's output, unless `deadline` comes first. One that is ready costs no timer.
pub async fn until<T>(deadline: Instant, future: impl Future<Output = T>) -> Option<T> {
    match select(pin!(future), sleep_until(deadline)).await {
        Either::Left((output, _)) => Some(output),
        Either::Right(_) => None,
    }
}

pub struct Sleep {
    deadline: Instant,
    serial: Option<u64>,
}

impl Future for Sleep {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        with_driver(|driver| {
            let deadlines = &mut *driver.deadlines.borrow_mut();
            if let Some(serial) = self.serial {
                let Some(waker) = deadlines.waiting.get_mut(&(self.deadline, serial)) else {
                    return Poll::Ready(());
                };
                waker.clone_from(context.waker());
                return Poll::Pending;
            }
            deadlines.next_serial += 1;
            self.serial = Some(deadlines.next_serial);
            let key = (self.deadline, deadlines.next_serial);
            deadlines.waiting.insert(key, context.waker().clone());
            Poll::Pending
        })
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        if let Some(serial) = self.serial {
            let key = (self.deadline, serial);
            with_driver_if_running(|driver| {
                drop(driver.deadlines.borrow_mut().waiting.remove(&key))
            });
        }
    }
}

//! The task that drives a shard's ring, mailbox and timers.
//!
//! A busy shard runs in rounds: this task collects what has happened and wakes the tasks
//! concerned, they each run once, and this task runs again. When a round finds nothing and
//! no other task has run, none can, so this task sleeps in the ring.
//!
//! glommio's own reactor is never entered. It costs several system calls for each sleep, and
//! parks for good if it is preempted just as it wakes the only task that waits on it.

use std::cell::{Cell, OnceCell, RefCell};
use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use futures::channel::oneshot;
use slab::Slab;

use super::Page;
use super::mailbox::{Mailbox, Message};
use super::pacing::{Load, Pacer};
use super::socket::Loan;
use super::system::ring::{Completion, Descriptor, Operation, Ring};
use super::timer::Deadlines;
use super::turns::{Lane, Turns};
use crate::metrics::{self, Counter};

/// How long a task may keep the shard before [`yield_if_needed`] lets others run.
const TIME_SLICE: Duration = Duration::from_micros(200);

/// A round that takes this long is recorded as a stall.
const STALL: Duration = Duration::from_millis(1);

/// The most mailbox messages in one round, so that a flood cannot starve the sockets.
const MESSAGES_PER_ROUND: usize = 1024;

thread_local! {
    static DRIVER: OnceCell<Rc<Driver>> = const { OnceCell::new() };
}

/// Hears of each change in a descriptor's readiness.
pub(super) trait Watcher {
    /// `last` means that the kernel has ended the watch.
    fn notice(self: Rc<Self>, events: u32, last: bool);
}

type Outcome = io::Result<(usize, Option<Page>)>;

#[derive(Clone)]
pub(super) enum Token {
    Waiter(usize, Load),
    Watcher(Rc<dyn Watcher>),
    Loan(Rc<Loan>),
    Doorbell,
    Timeout,
}

pub(super) struct Driver {
    pub(super) ring: RefCell<Ring<Token>>,
    pub(super) deadlines: RefCell<Deadlines>,
    /// Whether any other task has run since the last round.
    pub(super) others_ran: Cell<bool>,
    pub(super) turns: RefCell<Turns>,
    mailbox: Arc<Mailbox>,
    /// The sleeping shards that this round has posted to.
    to_ring: RefCell<Vec<Arc<Mailbox>>>,
    waiters: RefCell<Slab<oneshot::Sender<Outcome>>>,
    pacer: RefCell<Pacer<(Descriptor, Operation, Token)>>,
    remote_wakers: RefCell<Slab<Waker>>,
    slice_began: Cell<Instant>,
}

pub(super) fn with_driver<T>(action: impl FnOnce(&Driver) -> T) -> T {
    DRIVER.with(|driver| action(driver.get().expect("called on a shard")))
}

/// Like [`with_driver`], for destructors, which may run as the thread ends.
pub(super) fn with_driver_if_running(action: impl FnOnce(&Driver)) {
    let _ = DRIVER.try_with(|driver| driver.get().map(|driver| action(driver)));
}

/// Wakes a mailbox's shard: at once, or from a shard when its round ends.
pub(super) fn ring_soon(mailbox: &Arc<Mailbox>) {
    let mut is_put_off = false;
    with_driver_if_running(|driver| {
        driver.to_ring.borrow_mut().push(mailbox.clone());
        is_put_off = true;
    });
    if !is_put_off {
        mailbox.ring();
    }
}

impl Driver {
    /// Sets up this thread's driver. The returned future must then be kept running.
    pub(super) fn install(mailbox: Arc<Mailbox>) -> io::Result<impl Future<Output = ()>> {
        let driver = Rc::new(Self {
            ring: RefCell::new(Ring::new()?),
            deadlines: RefCell::default(),
            others_ran: Cell::new(true),
            turns: RefCell::default(),
            mailbox,
            to_ring: RefCell::default(),
            waiters: RefCell::default(),
            pacer: RefCell::new(Pacer::new()),
            remote_wakers: RefCell::default(),
            slice_began: Cell::new(Instant::now()),
        });
        DRIVER.with(|slot| assert!(slot.set(driver.clone()).is_ok()));
        driver.watch_doorbell();
        Ok(poll_fn(move |context| {
            let others_ran = driver.others_ran.take();
            if !driver.run_round() && !others_ran {
                driver.sleep();
            }
            context.waker().wake_by_ref();
            Poll::Pending
        }))
    }

    /// Starts a large read in its turn, and any other operation now.
    pub(super) fn start(
        &self,
        descriptor: Descriptor,
        operation: Operation,
    ) -> impl Future<Output = Outcome> + use<> {
        let (sender, receiver) = oneshot::channel();
        let load = match &operation {
            Operation::Read { len, .. } => Load::Read(*len),
            Operation::Write { slices, synced, .. } if *synced => {
                Load::Commit(slices.iter().map(|slice| slice.len()).sum())
            }
            _ => Load::Other,
        };
        let token = Token::Waiter(self.waiters.borrow_mut().insert(sender), load);
        let (start, now) = ((descriptor, operation, token), self.slice_began.get());
        if let Some((descriptor, operation, token)) =
            self.pacer.borrow_mut().admit(load, start, now)
        {
            self.ring.borrow_mut().start(descriptor, operation, token);
        }
        async { receiver.await.expect("the driver outlives its tasks") }
    }

    fn start_reads(&self, now: Instant) {
        while let Some((descriptor, read, token)) = self.pacer.borrow_mut().next_read(now) {
            self.ring.borrow_mut().start(descriptor, read, token);
        }
    }

    /// Whether the round found anything to do.
    fn run_round(&self) -> bool {
        self.ring_others();
        let now = Instant::now();
        let last_round = now - self.slice_began.replace(now);
        Counter::BusyNanos.add(last_round.as_nanos() as usize);
        if last_round >= STALL {
            metrics::record_stall(last_round);
        }
        let mut found = self.deadlines.borrow_mut().wake_due(now);
        if let Some(deadline) = self.deadlines.borrow_mut().next_to_arm() {
            self.ring
                .borrow_mut()
                .start_timeout(deadline - now, Token::Timeout);
        }
        self.start_reads(now);
        self.ring.borrow_mut().submit();
        while let Some(completion) = self.next_completion() {
            self.complete(completion);
            found = true;
        }
        for message in self.mailbox.messages().take(MESSAGES_PER_ROUND) {
            match message {
                Message::Run(action) => action(),
                Message::Wake(key) => self.wake_remote(key),
            }
            Counter::Messages.add(1);
            found = true;
        }
        found |= self.turns.borrow_mut().give(now, last_round);
        found
    }

    fn ring_others(&self) {
        for mailbox in self.to_ring.borrow_mut().drain(..) {
            mailbox.ring();
        }
    }

    fn sleep(&self) {
        self.ring_others();
        if self.mailbox.try_to_sleep() {
            self.ring.borrow_mut().wait();
            self.slice_began.set(Instant::now());
        }
        self.mailbox.set_awake();
    }

    fn next_completion(&self) -> Option<Completion<Token>> {
        self.ring.borrow_mut().next_completion()
    }

    fn complete(&self, completion: Completion<Token>) {
        let Completion {
            token,
            result,
            page,
            last,
            copied,
        } = completion;
        match token {
            Token::Waiter(key, load) => {
                self.pacer.borrow_mut().note_end(load);
                let waiter = self.waiters.borrow_mut().remove(key);
                let _ = waiter.send(result.map(|count| (count, page)));
            }
            Token::Watcher(watcher) => watcher.notice(result.map_or(0, |bits| bits as u32), last),
            Token::Loan(loan) => match copied {
                None => loan.note_offer(result),
                Some(true) => loan.note_copy(),
                Some(false) => {}
            },
            Token::Doorbell if last => self.watch_doorbell(),
            Token::Doorbell => {}
            Token::Timeout => self.deadlines.borrow_mut().disarm_earliest(),
        }
    }

    fn watch_doorbell(&self) {
        let watch = Operation::Watch {
            events: libc::POLLIN as u32,
        };
        self.ring
            .borrow_mut()
            .start(self.mailbox.clone(), watch, Token::Doorbell);
    }

    /// A late message may name a key that has been reused, which only wakes a task in vain.
    fn wake_remote(&self, key: usize) {
        if let Some(waker) = self.remote_wakers.borrow().get(key) {
            waker.wake_by_ref();
        }
    }
}

/// Keeps file locks held until this shard's last write has ended. The kernel goes on with a
/// killed process's writes, and they must not land on what the next process has recovered.
pub fn hold_locks(locks: &[std::fs::File]) -> io::Result<()> {
    with_driver(|driver| driver.ring.borrow().hold_open(locks))
}

/// How many bytes a step of bulk work may take without delaying commits. It is at least `least`.
pub fn allowance_beside_commits(least: usize) -> usize {
    with_driver(|driver| {
        driver
            .pacer
            .borrow()
            .allowance(least, driver.slice_began.get())
    })
}

/// Awaits a future that another thread completes, with its wake-up sent by mailbox.
pub async fn remote<T>(future: impl Future<Output = T>) -> T {
    struct Relay(Arc<Mailbox>, usize);
    struct Registration(usize);

    impl Wake for Relay {
        fn wake(self: Arc<Self>) {
            self.0.post(Message::Wake(self.1));
        }
    }

    impl Drop for Registration {
        fn drop(&mut self) {
            with_driver_if_running(|driver| drop(driver.remote_wakers.borrow_mut().remove(self.0)));
        }
    }

    let (registration, relay) = with_driver(|driver| {
        let key = driver
            .remote_wakers
            .borrow_mut()
            .insert(Waker::noop().clone());
        let relay = Relay(driver.mailbox.clone(), key);
        (Registration(key), Waker::from(Arc::new(relay)))
    });
    let mut future = pin!(future);
    poll_fn(|context| {
        let poll = future.as_mut().poll(&mut Context::from_waker(&relay));
        if poll.is_pending() {
            with_driver(|driver| {
                driver.remote_wakers.borrow_mut()[registration.0].clone_from(context.waker());
            });
        }
        poll
    })
    .await
}

/// Goes on after the tasks that are already waiting for a turn.
pub async fn yield_now() {
    yield_in(Lane::Other).await;
}

pub async fn yield_in(lane: Lane) {
    let mut yielded = false;
    poll_fn(|context| {
        if std::mem::replace(&mut yielded, true) {
            return Poll::Ready(());
        }
        with_driver(|driver| {
            driver
                .turns
                .borrow_mut()
                .push(context.waker().clone(), lane);
        });
        Poll::Pending
    })
    .await;
}

/// Lets the rest of the shard run if this round has gone on for long.
pub async fn yield_if_needed() {
    if with_driver(|driver| driver.slice_began.get().elapsed() > TIME_SLICE) {
        yield_now().await;
    }
}

//! The task that drives a shard's ring, mailbox and timers.
//!
//! A busy shard runs in rounds: this task collects what has happened and wakes the tasks
//! concerned, they each run once, and this task runs again. Only when a round finds
//! nothing does the executor sleep, on the ring's descriptor.

use std::cell::{Cell, OnceCell, RefCell};
use std::future::poll_fn;
use std::io;
use std::os::fd::AsRawFd;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use futures::channel::oneshot;
use glommio::io::{PollState, PollableFd};
use slab::Slab;

use super::mailbox::{Mailbox, Message};
use super::system::ring::{Completion, Descriptor, Operation, Ring};
use super::timer::Deadlines;
use super::{Page, Signal};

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
    Waiter(usize),
    Watcher(Rc<dyn Watcher>),
    Doorbell,
    Timeout,
}

pub(super) struct Driver {
    pub(super) ring: RefCell<Ring<Token>>,
    pub(super) deadlines: RefCell<Deadlines>,
    /// Raised by a task that has given the driver something to do.
    pub(super) work: Signal,
    mailbox: Arc<Mailbox>,
    waiters: RefCell<Slab<oneshot::Sender<Outcome>>>,
    remote_wakers: RefCell<Slab<Waker>>,
    slice_began: Cell<Instant>,
    slept: Cell<bool>,
}

pub(super) fn with_driver<T>(action: impl FnOnce(&Driver) -> T) -> T {
    DRIVER.with(|driver| action(driver.get().expect("called on a shard")))
}

/// Like [`with_driver`], for destructors, which may run as the thread ends.
pub(super) fn with_driver_if_running(action: impl FnOnce(&Driver)) {
    let _ = DRIVER.try_with(|driver| driver.get().map(|driver| action(driver)));
}

impl Driver {
    /// Sets up this thread's driver. The returned future must then be kept running.
    pub(super) fn install(mailbox: Arc<Mailbox>) -> io::Result<impl Future<Output = ()>> {
        let driver = Rc::new(Self {
            ring: RefCell::new(Ring::new()?),
            deadlines: RefCell::default(),
            work: Signal::default(),
            mailbox,
            waiters: RefCell::default(),
            remote_wakers: RefCell::default(),
            slice_began: Cell::new(Instant::now()),
            slept: Cell::new(true),
        });
        DRIVER.with(|slot| assert!(slot.set(driver.clone()).is_ok()));
        driver.watch_doorbell();
        let ring = PollableFd::new(driver.ring.borrow().as_raw_fd())?;
        let mut registration = PollState::new();
        Ok(poll_fn(move |context| {
            driver.mailbox.set_awake();
            let _ = driver.work.poll_take(context);
            let idle = !driver.run_round()
                && driver.mailbox.try_to_sleep()
                && ring.poll_readable(context, &mut registration).is_pending()
                && driver.work.poll_take(context).is_pending();
            driver.slept.set(idle);
            if !idle {
                context.waker().wake_by_ref();
            }
            Poll::Pending
        }))
    }

    /// Starts a read, write or sync now.
    pub(super) fn start(
        &self,
        descriptor: Descriptor,
        operation: Operation,
    ) -> impl Future<Output = Outcome> + use<> {
        let (sender, receiver) = oneshot::channel();
        let token = Token::Waiter(self.waiters.borrow_mut().insert(sender));
        self.ring.borrow_mut().start(descriptor, operation, token);
        self.work.raise();
        async { receiver.await.expect("the driver outlives its tasks") }
    }

    /// Whether the round found anything to do.
    fn run_round(&self) -> bool {
        let now = Instant::now();
        let last_round = now - self.slice_began.replace(now);
        if !self.slept.get() && last_round >= STALL {
            crate::metrics::record_stall(last_round);
        }
        let mut found = self.deadlines.borrow_mut().wake_due(now);
        if let Some(deadline) = self.deadlines.borrow_mut().next_to_arm() {
            self.ring
                .borrow_mut()
                .start_timeout(deadline - now, Token::Timeout);
        }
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
            found = true;
        }
        found || self.ring.borrow_mut().has_unsubmitted()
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
        } = completion;
        match token {
            Token::Waiter(key) => {
                let waiter = self.waiters.borrow_mut().remove(key);
                let _ = waiter.send(result.map(|count| (count, page)));
            }
            Token::Watcher(watcher) => watcher.notice(result.map_or(0, |bits| bits as u32), last),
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

/// Goes on in the shard's next round.
pub async fn yield_now() {
    let mut yielded = false;
    poll_fn(|context| {
        if std::mem::replace(&mut yielded, true) {
            return Poll::Ready(());
        }
        with_driver(|driver| driver.work.raise());
        context.waker().wake_by_ref();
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

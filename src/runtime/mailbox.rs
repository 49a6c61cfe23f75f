//! A shard's inbox, which any thread may post to without a lock.
//!
//! Messages from one thread arrive in order. Posting never waits, so shards cannot
//! deadlock on each other. The bound is at the source: each message belongs to a request,
//! and a connection stops reading while its requests are too many or too large.
//!
//! A shard wakes another only at the end of its round. Waking costs both far more than a message
//! does, and the other then has all of the round's messages for one commit.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering, fence};

use crossbeam_queue::SegQueue;
use futures::channel::oneshot;
use nix::sys::eventfd::{EfdFlags, EventFd};

use super::driver::ring_soon;

pub(super) enum Message {
    Run(Box<dyn FnOnce() + Send>),
    Wake(usize),
}

pub struct Mailbox {
    messages: SegQueue<Message>,
    asleep: AtomicBool,
    /// Rung only for a sleeping shard. It is never read: every write is an edge.
    doorbell: EventFd,
}

impl Mailbox {
    pub(super) fn new() -> io::Result<Self> {
        Ok(Self {
            messages: SegQueue::new(),
            asleep: AtomicBool::new(false),
            doorbell: EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?,
        })
    }

    /// Starts a task on the mailbox's shard. It runs to its end even if nobody waits for it.
    pub fn run<T, Make, Task>(
        self: &Arc<Self>,
        make: Make,
    ) -> impl Future<Output = T> + Send + use<T, Make, Task>
    where
        T: Send + 'static,
        Make: FnOnce() -> Task + Send + 'static,
        Task: Future<Output = T> + 'static,
    {
        let (sender, result) = oneshot::channel();
        let start = move || super::spawn(async move { drop(sender.send(make().await)) });
        self.post(Message::Run(Box::new(start)));
        async { result.await.expect("a task runs to its end") }
    }

    pub(super) fn post(self: &Arc<Self>, message: Message) {
        self.messages.push(message);
        // With the fence in `try_to_sleep`: the shard sees the message, or we see it asleep.
        fence(Ordering::SeqCst);
        if self.asleep.load(Ordering::Relaxed) && self.asleep.swap(false, Ordering::Relaxed) {
            ring_soon(self);
        }
    }

    pub(super) fn ring(&self) {
        self.doorbell
            .write(1)
            .expect("a 64-bit counter does not fill");
    }

    pub(super) fn messages(&self) -> impl Iterator<Item = Message> {
        std::iter::from_fn(|| self.messages.pop())
    }

    pub(super) fn set_awake(&self) {
        self.asleep.store(false, Ordering::Relaxed);
    }

    /// Asks senders to ring the doorbell. False if a message is already waiting.
    pub(super) fn try_to_sleep(&self) -> bool {
        self.asleep.store(true, Ordering::Relaxed);
        fence(Ordering::SeqCst);
        self.messages.is_empty()
    }
}

impl AsFd for Mailbox {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.doorbell.as_fd()
    }
}

//! The metadata quorum: a Raft log of records on the disk, and the thread that extends it.
//!
//! A lone node is a quorum of one. `docs/metadata.md` describes the files.
//!
//! # Invariants
//! A request is answered only after its records are synced, and after every subscriber has
//! taken in an image that holds them.
//!
//! # Limits
//! While [`WAITING_REQUESTS_MAX`] requests wait, further ones get a retriable refusal.

mod driver;
mod durable;
mod error;
mod folders;
mod frames;
mod identity;
mod log;
mod machine;
mod raft;
#[cfg(test)]
mod tests;

use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use futures::future::BoxFuture;
use tokio::sync::mpsc::error::TrySendError;
use tokio::sync::{mpsc, watch};
use uuid::Uuid;

use self::driver::{Driver, Inbox, Job, Subscriber};
pub use self::error::StartError;
pub use self::folders::Folders;
use crate::config::BrokerConfig;
use crate::controller::Request;
use crate::metadata::Image;
use crate::model::{ErrorCode, Refusal};

pub const WAITING_REQUESTS_MAX: usize = 16 * 1024;

/// The handle through which any thread reads and changes the metadata.
pub struct Quorum {
    images: watch::Receiver<Arc<Image>>,
    jobs: mpsc::Sender<Job>,
    subscribers: mpsc::UnboundedSender<Subscriber>,
    stopping: watch::Sender<bool>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Quorum {
    /// Blocks until the image is recovered and this start is registered, which gives each
    /// partition that the broker leads a new epoch.
    pub fn start(config: Arc<BrokerConfig>, folders: &Folders) -> Result<Self, StartError> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .thread_name("quorum-snapshot")
            .build()
            .map_err(StartError::unusable(&folders.metadata))?;
        let driver = runtime.block_on(Driver::start(config, folders))?;
        let images = driver.images();

        let (jobs, job_queue) = mpsc::channel(WAITING_REQUESTS_MAX);
        let (subscribers, subscriber_queue) = mpsc::unbounded_channel();
        let stopping = watch::Sender::new(false);
        let inbox = Inbox {
            jobs: job_queue,
            subscribers: subscriber_queue,
            stopping: stopping.subscribe(),
        };
        let thread = thread::Builder::new()
            .name("quorum".into())
            .spawn(move || runtime.block_on(driver.run(inbox)))
            .map_err(StartError::unusable(&folders.metadata))?;
        Ok(Self {
            images,
            jobs,
            subscribers,
            stopping,
            thread: Mutex::new(Some(thread)),
        })
    }

    /// Whether the controller is sure not to have fenced this broker. A lone node is its own.
    pub fn is_in_session(&self, _now: std::time::Instant) -> bool {
        true
    }

    /// The newest committed image.
    pub fn image(&self) -> Arc<Image> {
        self.images.borrow().clone()
    }

    /// Has `subscriber` called and awaited, on the quorum's thread, for each later image.
    pub fn subscribe(
        &self,
        subscriber: impl FnMut(Arc<Image>) -> BoxFuture<'static, ()> + Send + 'static,
    ) {
        // After a stop there are no later images.
        let _ = self.subscribers.send(Box::new(subscriber));
    }

    /// Has the controller decide `request`. `reply` is called exactly once, on any thread.
    pub fn submit<R: Request>(
        &self,
        request: R,
        reply: impl FnOnce(Result<R::Reply, Refusal>) + Send + 'static,
    ) {
        let job: Job = Box::new(move |draft| {
            let outcome = draft.and_then(|draft| draft.decide(request));
            Box::new(move || reply(outcome))
        });
        let (job, refusal) = match self.jobs.try_send(job) {
            Ok(()) => return,
            Err(TrySendError::Closed(job)) => (job, driver::stopping()),
            Err(TrySendError::Full(job)) => {
                let message = "Too many requests are waiting for the controller.";
                (job, Refusal::new(ErrorCode::RequestTimedOut, message))
            }
        };
        job(Err(refusal))();
    }

    /// Finishes the commit that is under way, refuses all later requests, and ends the thread.
    pub fn stop(&self) {
        self.stopping.send_replace(true);
        let thread = self.thread.lock().expect("a panic ends the process").take();
        if let Some(thread) = thread {
            thread.join().expect("a panic ends the process");
        }
    }
}

/// A generator that the operating system seeded.
fn fresh_rng() -> fastrand::Rng {
    let (high, low) = Uuid::new_v4().as_u64_pair();
    fastrand::Rng::with_seed(high ^ low)
}

//! Starts a shard's thread, with its glommio executor and its driver.

use std::future::poll_fn;
use std::io;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use glommio::{LocalExecutorBuilder, Placement};

use super::Mailbox;
use super::driver::{Driver, with_driver};

/// glommio only schedules tasks. Its rings carry nothing, and it has nothing to preempt them for.
const GLOMMIO_RING_DEPTH: usize = 16;
const GLOMMIO_IO_MEMORY: usize = 64 << 10;
const GLOMMIO_PREEMPT_TIMER: Duration = Duration::from_secs(i32::MAX as u64);

#[derive(Debug, thiserror::Error)]
#[error(
    "cannot set up io_uring: {0}. corelog needs Linux 5.19 or later with the sysctl \
     kernel.io_uring_disabled at 0, a locked-memory limit (ulimit -l) of 1 MiB a shard, and in \
     a container a seccomp profile that allows io_uring_setup, io_uring_enter and \
     io_uring_register"
)]
pub struct StartError(#[from] io::Error);

/// Starts a thread that runs what its mailbox is sent, for as long as the process lives.
pub fn start_executor(name: String, cpu: Option<usize>) -> Result<Arc<Mailbox>, StartError> {
    // glommio panics where io_uring is blocked, so find that out first.
    drop(io_uring::IoUring::new(1)?);
    let mailbox = Arc::new(Mailbox::new()?);
    let (report, started) = mpsc::channel();
    let own_mailbox = mailbox.clone();
    std::thread::Builder::new().name(name).spawn(move || {
        let run = || -> io::Result<()> {
            let executor =
                LocalExecutorBuilder::new(cpu.map_or(Placement::Unbound, Placement::Fixed))
                    .io_memory(GLOMMIO_IO_MEMORY)
                    .ring_depth(GLOMMIO_RING_DEPTH)
                    .preempt_timer(GLOMMIO_PREEMPT_TIMER)
                    .make()?;
            executor.run(async {
                let driver = Driver::install(own_mailbox)?;
                let _ = report.send(Ok(()));
                driver.await;
                Ok(())
            })
        };
        let _ = report.send(run());
    })?;
    started.recv().map_err(io::Error::other)??;
    Ok(mailbox)
}

/// Runs `task` on this shard. It is polled at once, so hold no `RefCell` borrow.
pub fn spawn(task: impl Future<Output = ()> + 'static) {
    let mut task = Box::pin(task);
    let noted = poll_fn(move |context| {
        with_driver(|driver| driver.others_ran.set(true));
        task.as_mut().poll(context)
    });
    glommio::spawn_local(noted).detach();
}

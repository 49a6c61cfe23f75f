//! Turns SIGINT and SIGTERM into a request to stop, so that a run still reports and cleans up.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use nix::sys::signal::{SigSet, Signal};

use crate::error::{Error, Result};

static REQUESTED: AtomicBool = AtomicBool::new(false);

/// Must be called before any other thread starts, since threads inherit the signal mask.
pub fn listen() -> Result<()> {
    let signals = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM]);
    signals
        .thread_block()
        .map_err(Error::system("block signals"))?;
    std::thread::spawn(move || REQUESTED.store(signals.wait().is_ok(), Relaxed));
    Ok(())
}

pub fn is_requested() -> bool {
    REQUESTED.load(Relaxed)
}

pub fn check() -> Result<()> {
    if is_requested() {
        return Err(Error::Interrupted);
    }
    Ok(())
}

/// One short step of a longer wait.
pub fn pause(duration: Duration) -> Result<()> {
    check()?;
    std::thread::sleep(duration);
    Ok(())
}

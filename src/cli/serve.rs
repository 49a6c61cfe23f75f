//! `corelog serve`: runs the node until it is told to stop.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::{io, process, thread};

use nix::sys::signal::{SigSet, Signal};

use super::Outcome;
use super::settings::Settings;
use crate::server::Server;

static IS_STARTING: AtomicBool = AtomicBool::new(true);

pub fn run(settings: &Settings) -> Outcome {
    let signals = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP]);
    let signals = receive(signals)?;
    let server = Server::start(settings.load()?)?;
    IS_STARTING.store(false, Ordering::Relaxed);
    tracing::info!("corelog {} is ready", env!("CARGO_PKG_VERSION"));

    loop {
        match signals.recv()? {
            Signal::SIGHUP => server.reload_security(),
            signal => break tracing::info!("stopping on {signal}"),
        }
    }
    server.stop();
    tracing::info!("stopped");
    Ok(())
}

/// A start may wait for other nodes without end, and is as safe to cut short as any crash. So
/// until it is over, a signal to stop ends the process.
fn receive(signals: SigSet) -> io::Result<mpsc::Receiver<Signal>> {
    // Every later thread inherits the mask, so the signals come only to the wait below.
    signals.thread_block()?;
    let (sender, receiver) = mpsc::channel();
    let forward = move || {
        while let Ok(signal) = signals.wait() {
            if signal != Signal::SIGHUP && IS_STARTING.load(Ordering::Relaxed) {
                tracing::info!("giving up the start on {signal}");
                process::exit(0);
            }
            let _ = sender.send(signal);
        }
    };
    thread::Builder::new()
        .name("signals".into())
        .spawn(forward)?;
    Ok(receiver)
}

//! `corelog serve`: runs the broker until it is told to stop.

use std::error::Error;

use nix::sys::signal::{SigSet, Signal};

use super::settings::Settings;
use crate::server::Server;

pub fn run(settings: &Settings) -> Result<(), Box<dyn Error>> {
    // Every later thread inherits the mask, so the signals come only to the wait below.
    let signals = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP]);
    signals.thread_block()?;
    let server = Server::start(settings.load()?)?;
    tracing::info!("corelog {} is ready", env!("CARGO_PKG_VERSION"));

    loop {
        match signals.wait()? {
            Signal::SIGHUP => server.reload_security(),
            signal => break tracing::info!("stopping on {signal}"),
        }
    }
    server.stop();
    tracing::info!("stopped");
    Ok(())
}

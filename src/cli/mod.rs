//! The command line.

mod check;
pub mod latency;
mod serve;
pub mod settings;

use std::process::ExitCode;

use clap::Parser;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// A Kafka-protocol broker that syncs every acknowledged record
#[derive(Parser)]
#[command(name = "corelog", version)]
enum Command {
    /// Run the broker
    Serve(settings::Settings),
    /// Check that this machine and these settings are fit for a broker
    Check(check::Arguments),
    /// Show where a running broker's time goes
    Latency(latency::Arguments),
}

pub fn run() -> ExitCode {
    let command = Command::parse();
    let levels = Targets::new()
        .with_default(Level::ERROR)
        .with_target("corelog", Level::INFO);
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_target(false);
    tracing_subscriber::registry()
        .with(lines)
        .with(levels)
        .init();

    let outcome = match command {
        Command::Serve(settings) => serve::run(&settings),
        Command::Check(arguments) => check::run(&arguments),
        Command::Latency(arguments) => latency::run(arguments).map_err(Into::into),
    };
    outcome.map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

//! The command line.

mod acl;
mod check;
mod client;
mod cluster;
mod consume;
mod group;
mod latency;
mod log;
mod output;
mod plan;
mod produce;
mod records;
mod serve;
mod settings;
mod topic;
mod user;

use std::error::Error;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use clap_complete::Shell;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use client::Administration;
pub use client::{ClientProperties, contact};

/// The error is printed as one line, and makes the command fail.
type Outcome<T = ()> = Result<T, Box<dyn Error>>;

/// A Kafka-protocol broker that syncs every acknowledged record
#[derive(Parser)]
#[command(name = "corelog", version)]
enum Command {
    /// Run the broker
    Serve(settings::Settings),
    /// Check that this machine and these settings are fit for a broker
    Check(check::Arguments),
    /// Verify, list or repair the files of a data folder
    #[command(subcommand)]
    Log(log::Command),
    /// Show where a running broker's time goes
    Latency(latency::Arguments),
    /// Create, inspect, change and delete topics
    Topic(Administration<topic::Action>),
    /// Inspect consumer groups, and reset their offsets
    Group(Administration<group::Action>),
    /// Write lines from standard input to a topic
    Produce(produce::Arguments),
    /// Print the records of topics
    Consume(consume::Arguments),
    /// Inspect the brokers, and move partitions between them
    Cluster(Administration<cluster::Action>),
    /// Say who may do what
    Acl(Administration<acl::Action>),
    /// Manage the users that log in by SCRAM
    User(Administration<user::Action>),
    /// Print a script that completes these commands in a shell
    Completions { shell: Shell },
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
        Command::Log(command) => log::run(command),
        Command::Latency(arguments) => latency::run(arguments),
        Command::Topic(arguments) => client::run(topic::run(arguments)),
        Command::Group(arguments) => client::run(group::run(arguments)),
        Command::Produce(arguments) => client::run(produce::run(arguments)),
        Command::Consume(arguments) => client::run(consume::run(arguments)),
        Command::Cluster(arguments) => client::run(cluster::run(arguments)),
        Command::Acl(arguments) => client::run(acl::run(arguments)),
        Command::User(arguments) => client::run(user::run(arguments)),
        Command::Completions { shell } => print_completions(shell),
    };
    outcome.map_or_else(
        |error| {
            output::note(format_args!("error: {error}"));
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn print_completions(shell: Shell) -> Outcome {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "corelog", &mut script);
    output::write(&script)?;
    Ok(())
}

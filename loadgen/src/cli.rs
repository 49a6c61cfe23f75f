//! The command line. Everything that it can refuse is refused before any load is sent.

use std::time::Duration;

use clap::parser::ValueSource;
use clap::{ArgMatches, Args, CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::error::{Error, Result};
use crate::experiment::plan::Plan;
use crate::experiment::sweep::Axis;
use crate::experiment::{Experiment, Method, search, sweep};
use crate::load::presets::PRESETS;
use crate::load::workload::Workload;
use crate::report::print;

/// Measures the throughput and latency of any Kafka-protocol broker.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Runs workloads against a broker
    Run {
        #[arg(default_value = "custom")]
        workloads: Vec<String>,
        #[arg(long, default_value = "1")]
        repeats: std::num::NonZeroU16,
        #[command(flatten)]
        shared: Shared,
    },
    /// Runs workloads against brokers in alternation, and gives the first one's ratios to the others
    Compare {
        #[arg(default_value = "custom")]
        workloads: Vec<String>,
        #[arg(long, default_value = "3")]
        repeats: std::num::NonZeroU16,
        #[command(flatten)]
        shared: Shared,
    },
    /// Runs a grid of settings in shuffled order
    Sweep {
        #[arg(default_value = "tuning")]
        workload: String,
        /// An option and its values; may be repeated
        #[arg(long, value_name = "OPTION=A,B,...", default_values = sweep::DEFAULT_GRID)]
        vary: Vec<Axis>,
        #[arg(long, default_value = "3")]
        repeats: std::num::NonZeroU16,
        #[command(flatten)]
        shared: Shared,
    },
    /// Finds the highest rate at which p99 latency stays under a limit
    Search {
        #[arg(default_value = "custom")]
        workload: String,
        /// The limit, end to end if there are consumers, such as 5ms
        #[arg(long, value_parser = humantime::parse_duration)]
        p99: Duration,
        /// The most runs at a fixed rate
        #[arg(long, default_value = "8")]
        steps: u8,
        #[command(flatten)]
        shared: Shared,
    },
    /// Lists the named workloads and their options
    Workloads,
}

#[derive(Args)]
#[command(args_override_self = true)]
struct Shared {
    #[command(flatten)]
    method: Method,
    /// Parsed here for help and errors. It is parsed again on top of each named workload.
    #[command(flatten)]
    _workload: Workload,
}

/// Runs the command, and returns whether every run was free of faults and errors.
pub fn run() -> Result<bool> {
    let matches = Cli::command().get_matches();
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let (name, matches) = matches.subcommand().expect("a command is required");
    let overrides = || workload_options(matches);

    match cli.command {
        Command::Run {
            workloads,
            repeats,
            shared,
        }
        | Command::Compare {
            workloads,
            repeats,
            shared,
        } => {
            if name == "compare" && shared.method.brokers.len() < 2 {
                return Err(Error::Settings(
                    "compare needs --broker twice or more".to_owned(),
                ));
            }
            let plan = |name: &String| Plan::new(name, &overrides(), Vec::new());
            let plans: Vec<_> = workloads.iter().map(plan).collect::<Result<_>>()?;
            Experiment::conduct(shared.method, &plans, |experiment| {
                plans
                    .iter()
                    .try_for_each(|plan| experiment.alternate(plan, repeats.get()))
            })
        }
        Command::Sweep {
            workload,
            vary,
            repeats,
            shared,
        } => {
            let plans = sweep::plans(&workload, &overrides(), &vary)?;
            Experiment::conduct(shared.method, &plans, |experiment| {
                sweep::run(experiment, &plans, repeats.get())
            })
        }
        Command::Search {
            workload,
            p99,
            steps,
            shared,
        } => {
            let plan = search::plan(&workload, &overrides())?;
            Experiment::conduct(shared.method, std::slice::from_ref(&plan), |experiment| {
                search::run(experiment, &plan, p99, steps)
            })
        }
        Command::Workloads => {
            for preset in PRESETS {
                print(&format!(
                    "{:19} {}",
                    preset.name,
                    preset.options().join(" ")
                ));
            }
            Ok(true)
        }
    }
}

/// The workload options that were given, each as `--option=value`.
fn workload_options(matches: &ArgMatches) -> Vec<String> {
    let mut given = Vec::new();
    for option in Workload::command().get_arguments() {
        let (id, long) = (
            option.get_id().as_str(),
            option.get_long().unwrap_or_default(),
        );
        if matches.value_source(id) == Some(ValueSource::CommandLine) {
            let values = matches.get_raw(id).into_iter().flatten();
            given.extend(values.map(|value| format!("--{long}={}", value.display())));
        }
    }
    given
}

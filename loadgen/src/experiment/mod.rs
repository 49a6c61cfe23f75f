//! Arranges runs: which broker, which workload, in what order.
//!
//! However an experiment ends, what was measured is reported, its topics are deleted, and
//! brokers that it paused run again.

mod broker;
mod machine;
pub mod plan;
pub mod search;
pub mod sweep;
mod target;

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use corelog::admin::units::parse_size;
use corelog::cli::ClientProperties;
use humantime::parse_duration;

use crate::engine::interrupt;
use crate::error::{Error, Result};
use crate::report::files::Folder;
use crate::report::{Report, Run, print};
use broker::Broker;
use plan::Plan;
use target::Target;

/// How runs are made and measured.
#[derive(Args, Clone)]
pub struct Method {
    /// HOST:PORT, then any of ",name=", ",pid=" (to measure its CPU; once for each node),
    /// ",http=" (corelog's HTTP listener), ",version=", ",defers=" (how long it may put work off),
    /// ",topic-config=", ",keep-topics=true" and ",command-property="
    #[arg(
        short,
        long = "broker",
        value_name = "BROKER",
        default_value = "127.0.0.1:9092"
    )]
    pub brokers: Vec<Broker>,
    #[command(flatten)]
    properties: ClientProperties,
    /// Of each run
    #[arg(short, long, default_value = "5s", value_parser = parse_duration)]
    duration: Duration,
    /// Of the unmeasured run that new clients make first
    #[arg(short, long, default_value = "1s", value_parser = parse_duration)]
    warm_up: Duration,
    #[arg(long, default_value = "1", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: u16,
    /// How long to wait for a broker that makes no progress, or that does not become idle
    #[arg(long, default_value = "60s", value_parser = parse_duration)]
    timeout: Duration,
    /// Write JSON, CSV, Markdown, HTML, SVG, .hgrm and .hlog files to this folder
    #[arg(short, long, value_name = "FOLDER")]
    output: Option<PathBuf>,
    /// Add to the report in that folder; a workload that is run again replaces its figures
    #[arg(long, requires = "output")]
    append: bool,
    /// Count as the broker's CPU the whole machine's less the generator's, until a sync returns
    #[arg(long)]
    whole_machine: bool,
    /// Stop each broker with SIGSTOP while another is measured
    #[arg(long)]
    pause_others: bool,
    /// A shell command to run before each run, with LOADGEN_BROKER and LOADGEN_WORKLOAD set
    #[arg(long, value_name = "COMMAND")]
    before_run: Option<String>,
    /// What the disk can write in a second, to tell when it was the limit
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    disk_limit: Option<u64>,
}

impl Method {
    fn check(&self) -> Result<()> {
        let brokers = &self.brokers;
        let is_repeated = |(index, broker): (usize, &Broker)| {
            brokers[..index]
                .iter()
                .any(|earlier| earlier.name == broker.name)
        };
        let message = if self.duration.is_zero() || self.timeout.is_zero() {
            "--duration and --timeout must be above zero"
        } else if (self.pause_others || self.whole_machine)
            && brokers.iter().any(|broker| broker.pids.is_empty())
        {
            "--pause-others and --whole-machine need each --broker's pid="
        } else if brokers.iter().enumerate().any(is_repeated) {
            "two brokers have one name; tell them apart with name="
        } else {
            return Ok(());
        };
        Err(Error::Settings(message.to_owned()))
    }
}

pub struct Experiment {
    method: Method,
    targets: Vec<Target>,
    report: Report,
    folder: Option<Folder>,
    is_clean: bool,
}

impl Experiment {
    /// Checks that all `plans` can run, lets `arrange` run them, and reports. Returns whether
    /// every run was free of faults and errors.
    pub fn conduct(
        method: Method,
        plans: &[Plan],
        arrange: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<bool> {
        interrupt::listen()?;
        let mut experiment = Self::prepare(method, plans)?;
        let outcome = arrange(&mut experiment);
        print(experiment.report.text().trim_end());
        let saved = experiment.save();
        let cleaned = experiment.clean_up();
        let resumed = experiment.resume_all();
        outcome.and(saved).and(cleaned).and(resumed)?;
        Ok(experiment.is_clean)
    }

    fn prepare(method: Method, plans: &[Plan]) -> Result<Self> {
        method.check()?;
        let mut report = Report::new(machine::describe(), method.whole_machine);
        let properties = method.properties.read().map_err(Error::settings)?;
        let mut targets = Vec::new();
        for broker in &method.brokers {
            let target = Target::connect(broker, &method, &properties)?;
            for plan in plans {
                target.check_room(plan, true)?;
            }
            report.brokers.push(target.describe(&plans[0])?);
            targets.push(target);
        }
        let clients = plans.iter().map(Plan::clients).max().unwrap_or(0);
        machine::allow_sockets(clients * targets.len() as u64)?;
        let folder = method.output.clone().map(Folder::open).transpose()?;
        if let Some(folder) = folder.as_ref().filter(|_| method.append) {
            let is_run_again = |name: &str| plans.iter().any(|plan| plan.name == name);
            report.continue_from(folder.earlier_report()?, is_run_again);
        }
        Ok(Self {
            method,
            targets,
            report,
            folder,
            is_clean: true,
        })
    }

    /// Runs `plan` against each broker in turn, `repeats` times over.
    pub fn alternate(&mut self, plan: &Plan, repeats: u16) -> Result<()> {
        for _ in 0..repeats {
            for target in 0..self.targets.len() {
                self.measure(target, plan)?;
            }
        }
        self.save()?;
        self.clean_up()
    }

    /// Makes one run and adds it to the report.
    fn measure(&mut self, target: usize, plan: &Plan) -> Result<Run> {
        self.give_machine_to(target)?;
        if self.targets[target].check_room(plan, false).is_err() {
            self.each_target(Target::delete_topic)?;
            self.give_machine_to(target)?;
            self.targets[target].check_room(plan, true)?;
        }
        let (observation, failure) = self.targets[target].measure(plan)?;
        let run = Run::of(&observation);
        self.is_clean &= run.is_clean();
        let broker = &self.targets[target].broker.name;
        let cell = self
            .report
            .add(&plan.name, &plan.settings, broker, run.clone());
        eprintln!("{}: {}", cell.title(), run.headline());
        if let Some(folder) = &self.folder {
            folder.write_histograms(cell, &observation)?;
        }
        failure.map_or_else(interrupt::check, Err).map(|()| run)
    }

    fn give_machine_to(&self, chosen: usize) -> Result<()> {
        if !self.method.pause_others {
            return Ok(());
        }
        let chosen = &self.targets[chosen].broker;
        let mut others = self
            .targets
            .iter()
            .filter(|other| other.broker.pids != chosen.pids);
        others.try_for_each(|other| other.broker.pause())?;
        chosen.resume()
    }

    fn resume_all(&self) -> Result<()> {
        let paused = self.targets.iter().filter(|_| self.method.pause_others);
        paused
            .map(|target| target.broker.resume())
            .fold(Ok(()), Result::and)
    }

    fn clean_up(&mut self) -> Result<()> {
        self.each_target(Target::clean_up)
    }

    /// Does something with every broker, even if it fails with one.
    fn each_target(&mut self, action: fn(&mut Target) -> Result<()>) -> Result<()> {
        let mut outcome = Ok(());
        for target in 0..self.targets.len() {
            let done = self
                .give_machine_to(target)
                .and_then(|()| action(&mut self.targets[target]));
            outcome = outcome.and(done);
        }
        outcome
    }

    fn save(&self) -> Result<()> {
        let folder = self
            .folder
            .as_ref()
            .filter(|_| !self.report.cells.is_empty());
        folder.map_or(Ok(()), |folder| folder.write_report(&self.report))
    }
}

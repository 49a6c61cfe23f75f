//! `corelog log`: verifies, lists and repairs the files of a data folder, without a broker.

mod dump;

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use nix::unistd::geteuid;
use serde::Serialize;

use super::Outcome;
use super::output::{DRY_RUN, Output, Planned, counted};
use crate::admin::units;
use crate::quorum::{Folders, Inspection, StartError};
use crate::runtime;
use crate::storage::offline::{
    Examination, Finding, Losses, Remedy, Report, Scope, Survey, Target,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Check every batch, index, checkpoint and journal. Damage makes it fail
    Verify {
        /// A log dir, a partition's folder or a segment
        path: PathBuf,
        #[command(flatten)]
        output: Output,
    },
    /// Print the records, those that only the journal has too. Damage makes it fail
    Dump(dump::Arguments),
    /// Show what must be dropped to make a stopped broker's log dir sound, and with --execute do it
    Repair(Repair),
}

#[derive(clap::Args)]
pub struct Repair {
    log_dir: PathBuf,
    /// Carry the repair out. The damaged bytes are kept in corelog/damaged
    #[arg(long)]
    execute: bool,
    /// Also drop what the broker could fetch from another replica, if any still had it
    #[arg(long)]
    replicated: bool,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct Repaired<'a> {
    #[serde(flatten)]
    report: &'a Report,
    /// Where the damaged bytes are.
    kept_in: Option<&'a Path>,
}

pub fn run(command: Command) -> Outcome {
    match command {
        Command::Verify { path, output } => verify(&path, output),
        Command::Dump(arguments) => dump::run(&arguments),
        Command::Repair(arguments) => repair(&arguments),
    }
}

fn verify(path: &Path, output: Output) -> Outcome {
    let target = Target::of(path)?;
    let report = || -> Outcome<Report> {
        let metadata = metadata_of(&target)?;
        Ok(examine(&target, &metadata, Scope::Sparing)?.report)
    };
    let is_in_use = target.log_dir.as_deref().is_some_and(Folders::is_claimed);
    let report = match report() {
        // A running broker changes files meanwhile, so only what is found twice counts.
        first if is_in_use && !first.as_ref().is_ok_and(|it| it.findings.is_empty()) => {
            let first = first.map(|it| HashSet::<_>::from_iter(it.findings));
            let mut second = report()?;
            (second.findings).retain(|it| first.as_ref().map_or(true, |first| first.contains(it)));
            second
        }
        first => first?,
    };
    output.show(&report, || describe(&report))?;
    match report.findings.iter().filter(|it| it.is_damage()).count() {
        0 => Ok(()),
        count => Err(format!("found damage in {}", counted(count, "place")).into()),
    }
}

fn repair(arguments: &Repair) -> Outcome {
    let (path, target) = (&arguments.log_dir, Target::of(&arguments.log_dir)?);
    let log_dir = target.whole_log_dir();
    let log_dir = log_dir.ok_or(format!("{path:?} is no log dir: give a folder of log.dirs"))?;
    let _lock = Folders::lock(log_dir).map_err(|error| match error {
        StartError::Locked { .. } => format!("a running broker holds {path:?}: stop it first"),
        other => other.to_string(),
    })?;
    let owner = log_dir.join("corelog").metadata()?.uid();
    if arguments.execute && owner != geteuid().as_raw() {
        let cure = "or the broker could not write the new files";
        return Err(format!("run this as user {owner}, who owns {path:?}, {cure}").into());
    }

    let metadata = metadata_of(&target)?;
    let scope = if arguments.replicated {
        Scope::Total
    } else {
        Scope::Sparing
    };
    let examination = examine(&target, &metadata, scope)?;
    let report = &examination.report;
    let has = |is_meant: fn(Remedy) -> bool| report.findings.iter().any(|it| is_meant(it.remedy));
    let executes = arguments.execute && has(Remedy::is_by_repair);
    let mut kept = None;
    if executes {
        if !matches!(examination.losses(), Losses::Known(none) if none.is_empty()) {
            metadata.admit_loss()?;
        }
        kept = examination.repair(runtime::wall_clock())?;
    }
    let kept_in = kept.as_deref();
    let planned = Planned::new(Repaired { report, kept_in }, executes);
    arguments.output.show(&planned, || {
        let mut lines = vec![describe(report)];
        if has(|remedy| remedy == Remedy::Mend) {
            lines.push(
                "What the broker can mend is left to it, unless you add --replicated.".into(),
            );
        }
        lines.push(match (executes, kept_in) {
            (true, Some(kept)) => format!("Repaired. The damaged bytes are in {kept:?}."),
            (true, None) => "Repaired.".into(),
            (false, _) if has(Remedy::is_by_repair) => DRY_RUN.into(),
            (false, _) => "There is nothing for a repair to do.".into(),
        });
        lines.join("\n")
    })?;
    metadata
        .fault
        .as_ref()
        .map_or(Ok(()), |fault| Err(fault.to_string().into()))
}

/// Files of another version are not damaged, and must not be taken for it.
fn metadata_of(target: &Target) -> Outcome<Inspection> {
    let mut metadata = (target.log_dir.as_deref()).map_or_else(Default::default, Inspection::of);
    let is_newer = |fault: &mut _| matches!(fault, StartError::UnknownVersion { .. });
    match metadata.fault.take_if(is_newer) {
        Some(fault) => Err(fault.into()),
        None => Ok(metadata),
    }
}

fn examine<'a>(
    target: &Target,
    metadata: &'a Inspection,
    scope: Scope,
) -> Outcome<Examination<'a>> {
    let survey = Survey::of(target, metadata.image.as_ref())?;
    let bar = progress_bar(&survey)?;
    let mut examination = survey.examine(scope, &|bytes| bar.inc(bytes))?;
    if let Some(log_dir) = target.whole_log_dir() {
        let copy = metadata.spoiled_copy.iter();
        let copy = copy.map(|path| Finding::new(path, "it is missing or damaged", Remedy::Start));
        let fault = metadata.fault.iter();
        let fault = fault.map(|fault| Finding::new(log_dir, fault.to_string(), Remedy::Restore));
        examination.report.findings.extend(copy.chain(fault));
    }
    Ok(examination)
}

/// It is drawn only if standard error is a terminal.
fn progress_bar(survey: &Survey) -> Outcome<ProgressBar> {
    let template = "{wide_bar} {bytes} of {total_bytes}, {bytes_per_sec}, {eta} left";
    let bar = ProgressBar::new(survey.size()?).with_style(ProgressStyle::with_template(template)?);
    Ok(bar.with_finish(ProgressFinish::AndClear))
}

fn describe(report: &Report) -> String {
    let mut lines = Vec::from_iter(report.findings.iter().map(Finding::to_string));
    lines.push(format!(
        "{} sound: {} in {} of {}.",
        units::size(report.bytes),
        counted(report.records, "record"),
        counted(report.segments, "segment"),
        counted(report.partitions, "partition"),
    ));
    lines.join("\n")
}

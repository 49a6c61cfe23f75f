//! `corelog check`: says whether this machine and these settings are fit for a broker.

use std::error::Error;
use std::io::{self, Write};

use serde::Serialize;

use super::settings::Settings;
use crate::server::{self, Finding, Outcome};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    settings: Settings,

    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report {
    /// Whether no check failed.
    fit: bool,
    findings: Vec<Finding>,
}

pub fn run(arguments: &Arguments) -> Result<(), Box<dyn Error>> {
    let findings = server::check(arguments.settings.read());
    let failed = findings.iter().filter(|it| it.outcome == Outcome::Failed);
    let failed = Vec::from_iter(failed.map(|finding| finding.check));
    let report = Report {
        fit: failed.is_empty(),
        findings,
    };
    let mut out = io::stdout().lock();
    match arguments.json {
        true => writeln!(out, "{}", serde_json::to_string_pretty(&report)?)?,
        false => print(&report.findings, &mut out)?,
    }
    match report.fit {
        true => Ok(()),
        false => Err(format!("these checks failed: {}", failed.join(", ")).into()),
    }
}

fn print(findings: &[Finding], out: &mut impl Write) -> io::Result<()> {
    for finding in findings {
        let outcome = match finding.outcome {
            Outcome::Ok => "ok",
            Outcome::Warning => "warning",
            Outcome::Failed => "FAILED",
        };
        let mut heading = format!("{outcome:9}{}", finding.check);
        for line in finding.message.lines() {
            writeln!(out, "{:23}{line}", std::mem::take(&mut heading))?;
        }
    }
    Ok(())
}

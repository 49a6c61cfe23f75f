//! `corelog check`: says whether this machine and these settings are fit for a broker.

use serde::Serialize;

use super::output::Output;
use super::settings::Settings;
use crate::server::{self, Finding, Outcome};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    settings: Settings,

    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct Report {
    /// Whether no check failed.
    fit: bool,
    findings: Vec<Finding>,
}

pub fn run(arguments: &Arguments) -> super::Outcome {
    let findings = server::check(arguments.settings.read());
    let failed = findings.iter().filter(|it| it.outcome == Outcome::Failed);
    let failed = Vec::from_iter(failed.map(|finding| finding.check));
    let report = Report {
        fit: failed.is_empty(),
        findings,
    };
    arguments.output.show(&report, || text(&report.findings))?;
    match report.fit {
        true => Ok(()),
        false => Err(format!("these checks failed: {}", failed.join(", ")).into()),
    }
}

fn text(findings: &[Finding]) -> String {
    let mut lines = Vec::new();
    for finding in findings {
        let outcome = match finding.outcome {
            Outcome::Ok => "ok",
            Outcome::Warning => "warning",
            Outcome::Failed => "FAILED",
        };
        let mut heading = format!("{outcome:9}{}", finding.check);
        for line in finding.message.lines() {
            lines.push(format!("{:23}{line}", std::mem::take(&mut heading)));
        }
    }
    lines.join("\n")
}

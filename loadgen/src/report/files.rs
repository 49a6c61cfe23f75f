//! The output folder. Its files are brought up to date as the experiment goes.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use hdrhistogram::serialization::V2DeflateSerializer;
use hdrhistogram::serialization::interval_log::{IntervalLogWriterBuilder, Tag};

use super::metrics::METRICS;
use super::observation::Observation;
use super::{Cell, FORMAT, Report, html, plot};
use crate::error::{Error, Result};

const JSON: &str = "report.json";
const HISTOGRAMS: &str = "histograms";

/// Histograms hold microseconds; their text forms show milliseconds.
const MICROS_PER_MILLI: f64 = 1e3;

pub struct Folder(PathBuf);

impl Folder {
    /// Creates the folder, and proves that it can be written to.
    pub fn open(path: PathBuf) -> Result<Self> {
        let histograms = path.join(HISTOGRAMS);
        std::fs::create_dir_all(&histograms)
            .and_then(|()| Ok(nix::unistd::access(&path, nix::unistd::AccessFlags::W_OK)?))
            .map_err(Error::file(&path))?;
        Ok(Self(path))
    }

    pub fn earlier_report(&self) -> Result<Option<Report>> {
        let path = self.0.join(JSON);
        let parse = |json: Vec<u8>| match serde_json::from_slice::<Report>(&json)? {
            report if report.format == FORMAT => Ok(Some(report)),
            _ => Err(io::Error::other(
                "another version of the generator wrote it",
            )),
        };
        match std::fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            json => json.and_then(parse).map_err(Error::file(path)),
        }
    }

    fn write(&self, name: &str, fill: impl FnOnce(&mut Vec<u8>) -> io::Result<()>) -> Result<()> {
        let (path, mut contents) = (self.0.join(name), Vec::new());
        (fill(&mut contents).and_then(|()| std::fs::write(&path, contents)))
            .map_err(Error::file(path))
    }

    pub fn write_report(&self, report: &Report) -> Result<()> {
        self.write(JSON, |out| Ok(serde_json::to_writer(out, report)?))?;
        self.write("runs.csv", |out| write_csv(report, out))?;
        let pages = [
            ("report.md", Some(report.markdown())),
            ("report.html", Some(html::page(report))),
            ("ratios.svg", plot::ratios(report)),
        ];
        for (name, text) in pages
            .into_iter()
            .filter_map(|(name, text)| Some((name, text?)))
        {
            self.write(name, |out| io::Write::write_all(out, text.as_bytes()))?;
        }
        Ok(())
    }

    /// Writes the histograms of a cell's latest run.
    pub fn write_histograms(&self, cell: &Cell, run: &Observation) -> Result<()> {
        let name = cell.title().replace(
            |letter: char| !letter.is_ascii_alphanumeric() && !"-.=".contains(letter),
            "_",
        );
        let stem = format!("{HISTOGRAMS}/{name:.200}-{}", cell.runs.len());
        for (kind, histogram) in run.total.latencies.named() {
            let write =
                |out: &mut Vec<u8>| corelog::metrics::write_hgrm(histogram, MICROS_PER_MILLI, out);
            self.write(&format!("{stem}-{kind}.hgrm"), write)?;
        }
        self.write(&format!("{stem}.hlog"), |out| write_hlog(run, out))
    }
}

/// An interval for each second, tagged with its kind of latency.
fn write_hlog(run: &Observation, out: &mut Vec<u8>) -> io::Result<()> {
    let mut serializer = V2DeflateSerializer::new();
    let mut log = IntervalLogWriterBuilder::new()
        .add_comment("Values are in microseconds; each interval's maximum is in milliseconds.")
        .with_start_time(run.started)
        .with_base_time(run.started)
        .with_max_value_divisor(MICROS_PER_MILLI)
        .begin_log_with(out, &mut serializer)?;
    for (start, second) in (0..).map(Duration::from_secs).zip(&run.seconds) {
        let length = run
            .elapsed
            .saturating_sub(start)
            .min(Duration::from_secs(1));
        for (kind, histogram) in second.latencies.named() {
            log.write_histogram(histogram, start, length, Tag::new(kind))
                .map_err(io::Error::other)?;
        }
    }
    Ok(())
}

fn write_csv(report: &Report, out: &mut Vec<u8>) -> io::Result<()> {
    let (mut csv, options) = (csv::Writer::from_writer(out), report.varied());
    let labels = ["workload", "broker"]
        .into_iter()
        .chain(options.iter().copied())
        .map(inert);
    let keys = ["run", "limit", "problems"]
        .into_iter()
        .chain(METRICS.iter().map(|metric| metric.key));
    csv.write_record(labels.chain(keys.map(str::to_owned)))?;
    for cell in &report.cells {
        for (number, run) in (1..).zip(&cell.runs) {
            let (number, problems) = (format!("{number}"), run.problems().unwrap_or_default());
            let settings = options.iter().map(|option| cell.setting(option));
            let texts = [&*cell.workload, &*cell.broker]
                .into_iter()
                .chain(settings)
                .chain([&*number, &*run.limit, &*problems]);
            let figures = METRICS.iter().map(|metric| {
                run.figure(metric)
                    .map_or_else(String::new, |figure| figure.to_string())
            });
            csv.write_record(texts.map(inert).chain(figures))?;
        }
    }
    csv.flush()
}

/// Keeps a spreadsheet from taking text for a formula.
fn inert(text: &str) -> String {
    let guard = if text.starts_with(['=', '+', '-', '@', '\t', '\r']) {
        "'"
    } else {
        ""
    };
    format!("{guard}{text}")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::tests::report;

    #[test]
    fn each_run_is_a_row_in_which_names_are_not_formulas() {
        let mut csv = Vec::new();
        write_csv(&report(&[("bulk", "=1+1", &[5.0, 6.0])]), &mut csv).unwrap();
        let rows: Vec<_> = str::from_utf8(&csv).unwrap().lines().collect();
        assert!(rows[0].starts_with("workload,broker,run,limit,problems,records_per_second,"));
        assert!(rows[2].starts_with("bulk,'=1+1,2,,,6,"), "{}", rows[2]);
    }
}

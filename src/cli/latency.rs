//! `corelog latency`: prints and exports what a running broker measures over an interval.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use comfy_table::{CellAlignment, Table, presets};
use serde::Serialize;

use super::Outcome;
use super::output::{self, note};
use super::settings::read_file;
use crate::metrics::write_hgrm;
use crate::metrics::{Interval, Measurements, Series, SlowRequest, Stage, Summary, Unit};
use crate::security::sasl::Account;
use crate::web::Client;

const LABELS: [&str; 4] = ["shard", "subject", "measure", "unit"];
const FIGURES: [&str; 7] = ["count", "mean", "p50", "p90", "p99", "p99.9", "max"];
/// Raised when a field of the JSON export changes its meaning or goes.
const JSON_VERSION: u32 = 1;

#[derive(clap::Args)]
pub struct Arguments {
    /// The broker's corelog.http.listener
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:10092")]
    address: String,
    /// A Kafka client's properties file, whose SASL user a secured broker shows client ids to
    #[arg(long, value_name = "FILE")]
    command_config: Option<PathBuf>,
    /// How long to measure, such as 500ms, 10s or 5m
    #[arg(long, default_value = "10s", value_parser = humantime::parse_duration)]
    duration: Duration,
    /// Show each shard apart
    #[arg(long)]
    per_shard: bool,
    /// Also write the figures and the slowest requests as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Also write the figures as CSV
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,
    /// Also write each histogram as an .hgrm file
    #[arg(long, value_name = "FOLDER")]
    hgrm: Option<PathBuf>,
}

/// Measures, prints and exports. A failed export does not cost the printed report.
pub fn run(arguments: Arguments) -> Outcome {
    let mut client = Client::new(&arguments.address);
    if let Some(path) = &arguments.command_config {
        let properties = read_file(path)?.properties()?;
        client.log_in_as(&Account::new(&properties, &|path| fs::read(path))?);
    }
    let before = client.snapshot()?;
    let duration = humantime::format_duration(arguments.duration);
    note(format_args!("Measuring for {duration}..."));
    std::thread::sleep(arguments.duration);
    let report = Report::new(client.interval_since(&before)?, arguments.per_shard);

    let mut tables = Vec::new();
    report.write_tables(&mut tables)?;
    let printed = output::write(&tables);
    if let Some(path) = &arguments.json {
        export(path, |file| report.write_json(file))?;
    }
    if let Some(path) = &arguments.csv {
        export(path, |file| report.write_csv(file))?;
    }
    if let Some(folder) = &arguments.hgrm {
        report.export_histograms(folder)?;
    }
    printed?;
    Ok(())
}

fn export(path: &Path, write: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>) -> Outcome {
    let attempt = || {
        path.parent().map(fs::create_dir_all).transpose()?;
        let mut file = BufWriter::new(File::create(path)?);
        write(&mut file)?;
        file.flush()
    };
    Ok(attempt().map_err(|cause| format!("cannot write {path:?}: {cause}"))?)
}

struct Report {
    duration: Duration,
    /// Each shard's measurements under its number, or all together under `all`.
    shards: Vec<(String, Measurements)>,
}

/// One line of figures.
#[derive(Serialize)]
struct Row<'a> {
    shard: &'a str,
    subject: String,
    measure: String,
    unit: String,
    #[serde(flatten)]
    summary: Summary,
    #[serde(skip)]
    series: &'a Series,
}

/// One of the slowest requests.
#[derive(Serialize)]
struct SlowRow<'a> {
    shard: &'a str,
    finished: String,
    request: String,
    client_id: &'a str,
    microseconds: BTreeMap<Stage, f64>,
}

impl Report {
    fn new(interval: Interval, per_shard: bool) -> Self {
        let duration = interval.duration;
        let shards = if per_shard {
            let numbers = (0..).map(|number: usize| number.to_string());
            numbers.zip(interval.shards).collect()
        } else {
            vec![("all".into(), interval.merged())]
        };
        Self { duration, shards }
    }

    fn rows(&self) -> impl Iterator<Item = Row<'_>> {
        self.shards.iter().flat_map(|(shard, measurements)| {
            let series = measurements.series.iter();
            series.map(|series| Row::new(shard, series))
        })
    }

    fn slow_rows(&self) -> impl Iterator<Item = SlowRow<'_>> {
        self.shards.iter().flat_map(|(shard, measurements)| {
            let slowest = measurements.slowest.iter();
            slowest.map(|request| SlowRow::new(shard, request))
        })
    }

    fn write_tables(&self, out: &mut impl Write) -> io::Result<()> {
        let seconds = self.duration.as_secs_f64();
        if self.rows().next().is_none() {
            return writeln!(out, "The broker finished no request in {seconds:.1} s.");
        }
        let mut figures = table(LABELS.iter().chain(&FIGURES));
        figures.add_rows(self.rows().map(|row| row.cells(1)));
        for column in figures.column_iter_mut().skip(LABELS.len()) {
            column.set_cell_alignment(CellAlignment::Right);
        }
        writeln!(out, "Over {seconds:.1} s:\n{}", figures.trim_fmt())?;

        let mut slowest = table(["shard", "finished", "request", "client", "stages (us)"]);
        slowest.add_rows(self.slow_rows().map(SlowRow::cells));
        if !slowest.is_empty() {
            writeln!(out, "\nThe slowest requests:\n{}", slowest.trim_fmt())?;
        }
        Ok(())
    }

    fn write_json(&self, out: &mut impl Write) -> io::Result<()> {
        let document = serde_json::json!({
            "version": JSON_VERSION,
            "seconds": self.duration.as_secs_f64(),
            "figures": Vec::from_iter(self.rows()),
            "slowest": Vec::from_iter(self.slow_rows()),
        });
        writeln!(out, "{document:#}")
    }

    /// No cell holds a client's text, so none needs quoting.
    fn write_csv(&self, out: &mut impl Write) -> io::Result<()> {
        writeln!(out, "{},{}", LABELS.join(","), FIGURES.join(","))?;
        let mut rows = self.rows();
        rows.try_for_each(|row| writeln!(out, "{}", row.cells(3).join(",")))
    }

    fn export_histograms(&self, folder: &Path) -> Outcome {
        self.rows().try_for_each(|row| {
            let name = format!("{}-{}-{}.hgrm", row.shard, row.subject, row.measure);
            let (histogram, unit) = (row.series.values.histogram(), row.series.metric.unit());
            export(&folder.join(name), |file| {
                write_hgrm(&histogram, unit.scale(), file)
            })
        })
    }
}

fn table(header: impl IntoIterator<Item = impl ToString>) -> Table {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header);
    table
}

impl<'a> Row<'a> {
    fn new(shard: &'a str, series: &'a Series) -> Self {
        Self {
            shard,
            subject: series.metric.subject(),
            measure: series.metric.measure(),
            unit: series.metric.unit().to_string(),
            summary: series.summary(),
            series,
        }
    }

    /// A cell for each of [`LABELS`] and [`FIGURES`].
    fn cells(self, decimals: usize) -> Vec<String> {
        let summary = self.summary;
        let mut cells = vec![self.shard.into(), self.subject, self.measure, self.unit];
        cells.push(summary.count.to_string());
        let Summary { mean, max, .. } = summary;
        let values = [
            mean,
            summary.p50,
            summary.p90,
            summary.p99,
            summary.p99_9,
            max,
        ];
        cells.extend(values.map(|value| format!("{value:.decimals$}")));
        cells
    }
}

impl<'a> SlowRow<'a> {
    fn new(shard: &'a str, request: &'a SlowRequest) -> Self {
        let (stages, scale) = (request.nanos.iter(), Unit::Microseconds.scale());
        let stages = stages.map(|(&stage, &nanos)| (stage, nanos as f64 / scale));
        Self {
            shard,
            finished: humantime::format_rfc3339_millis(request.finished).to_string(),
            request: request.api_name(),
            client_id: &request.client_id,
            microseconds: stages.collect(),
        }
    }

    fn cells(self) -> Vec<String> {
        let stages = self.microseconds.iter();
        let stages = stages.map(|(stage, micros)| format!("{stage} {micros:.0}"));
        let stages = Vec::from_iter(stages).join(", ");
        let client = format!("{:?}", self.client_id);
        vec![
            self.shard.into(),
            self.finished,
            self.request,
            client,
            stages,
        ]
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::ApiKey;

    use super::*;
    use crate::metrics::{self, Moment, Timeline};

    /// Two shards, each of which made one commit and answered one request.
    fn report(per_shard: bool) -> Report {
        let before = metrics::snapshot();
        metrics::record_commit(200, 3, Duration::from_nanos(250));
        Timeline::start(Moment::now()).finish(ApiKey::Produce, "\x1b[2J\nclient");
        let interval = Interval {
            duration: Duration::from_secs(2),
            shards: vec![metrics::snapshot().since(&before); 2],
        };
        Report::new(interval, per_shard)
    }

    fn text(write: impl FnOnce(&mut Vec<u8>) -> io::Result<()>) -> String {
        let mut out = Vec::new();
        write(&mut out).unwrap();
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn csv_has_a_line_for_each_histogram_in_its_unit() {
        let expected = "\
            shard,subject,measure,unit,count,mean,p50,p90,p99,p99.9,max\n\
            all,Produce,total,us,2,0.000,0.000,0.000,0.000,0.000,0.000\n\
            all,commit,disk,us,2,0.250,0.250,0.250,0.250,0.250,0.250\n\
            all,commit,size,bytes,2,200.000,200.000,200.000,200.000,200.000,200.000\n\
            all,commit,width,partitions,2,3.000,3.000,3.000,3.000,3.000,3.000\n";
        assert_eq!(text(|out| report(false).write_csv(out)), expected);
    }

    #[test]
    fn json_names_each_shards_figures_and_slowest_requests() {
        let json = text(|out| report(true).write_json(out));
        let json: serde_json::Value = serde_json::from_str(&json).unwrap();
        assert_eq!(json["figures"][7]["shard"], "1");
        assert_eq!(json["figures"][7]["p99"], 3.0);
        assert_eq!(json["slowest"][1]["request"], "Produce");
        assert_eq!(json["slowest"][1]["microseconds"]["total"], 0.0);
    }

    #[test]
    fn a_client_id_cannot_control_the_terminal() {
        let tables = text(|out| report(false).write_tables(out));
        assert!(tables.contains(r#""\u{1b}[2J\nclient""#), "{tables}");
    }

    #[test]
    fn each_histogram_gets_a_file_in_a_folder_made_for_them() {
        let parent = tempfile::tempdir().unwrap();
        let folder = parent.path().join("new");
        report(true).export_histograms(&folder).unwrap();
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 8);
        let file = fs::read_to_string(folder.join("1-commit-size.hgrm")).unwrap();
        assert!(file.contains("200.000 1.000000000000"), "{file}");
    }
}

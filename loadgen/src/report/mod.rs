//! The results of an experiment, and the forms in which they are shown.
//!
//! A [`Report`] is what `report.json` holds. A cell's figure is the median of its runs.

pub mod files;
mod html;
pub mod metrics;
pub mod observation;
mod plot;
mod table;
mod words;

use std::collections::BTreeMap;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::load::tally::Faults;
use metrics::{METRICS, Metric, millis};
use observation::{Observation, StageTimes};
pub use words::{amount, print, problems, progress};

/// Rises when `report.json` changes so that an older one cannot be added to.
const FORMAT: u32 = 1;

/// Latency curves have this many points for each nine of the percentile.
const POINTS_PER_NINE: u32 = 8;

#[derive(Serialize, Deserialize)]
pub struct Report {
    pub format: u32,
    pub generator: String,
    pub date: String,
    pub machine: String,
    pub counts_whole_machine: bool,
    pub brokers: Vec<BrokerFacts>,
    pub cells: Vec<Cell>,
    pub findings: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct BrokerFacts {
    pub name: String,
    pub version: Option<String>,
    /// Whether it syncs before it acknowledges, if it says.
    pub syncs: Option<bool>,
    pub cpus: Option<usize>,
}

/// The runs of one workload, with one choice of settings, on one broker.
#[derive(Serialize, Deserialize)]
pub struct Cell {
    pub workload: String,
    pub settings: Vec<(String, String)>,
    pub broker: String,
    pub runs: Vec<Run>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Run {
    /// By [`Metric::key`].
    pub figures: BTreeMap<String, f64>,
    pub has_fixed_rate: bool,
    pub limit: String,
    pub faults: Faults,
    pub errors: BTreeMap<String, u64>,
    pub failure: Option<String>,
    /// For each kind of latency, pairs of a quantile and milliseconds.
    pub percentiles: BTreeMap<String, Vec<(f64, f64)>>,
    pub broker_view: Vec<StageTimes>,
}

impl Report {
    pub fn new(machine: String, counts_whole_machine: bool) -> Self {
        Self {
            format: FORMAT,
            generator: concat!("corelog-loadgen ", env!("CARGO_PKG_VERSION")).to_owned(),
            date: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
            machine,
            counts_whole_machine,
            brokers: Vec::new(),
            cells: Vec::new(),
            findings: Vec::new(),
        }
    }

    /// Takes over an earlier report's cells, except those that are about to be measured again.
    pub fn continue_from(&mut self, earlier: Option<Self>, is_run_again: impl Fn(&str) -> bool) {
        let Some(mut earlier) = earlier else {
            return;
        };
        let is_present = |name: &str| self.brokers.iter().any(|broker| broker.name == name);
        earlier
            .cells
            .retain(|cell| !(is_run_again(&cell.workload) && is_present(&cell.broker)));
        // Earlier brokers keep their places, since the first is the subject of the ratios.
        for broker in self.brokers.drain(..) {
            match earlier
                .brokers
                .iter_mut()
                .find(|known| known.name == broker.name)
            {
                Some(known) => *known = broker,
                None => earlier.brokers.push(broker),
            }
        }
        (self.cells, self.brokers) = (earlier.cells, earlier.brokers);
    }

    /// The number of a cell, which is added if it is new.
    pub fn cell(&mut self, workload: &str, settings: &[(String, String)], broker: &str) -> usize {
        let is_it = |cell: &Cell| {
            cell.workload == workload && cell.settings == settings && cell.broker == broker
        };
        self.cells.iter().position(is_it).unwrap_or_else(|| {
            self.cells.push(Cell {
                workload: workload.to_owned(),
                settings: settings.to_vec(),
                broker: broker.to_owned(),
                runs: Vec::new(),
            });
            self.cells.len() - 1
        })
    }

    /// Returns the run's cell.
    pub fn add(
        &mut self,
        workload: &str,
        settings: &[(String, String)],
        broker: &str,
        run: Run,
    ) -> &Cell {
        let cell = self.cell(workload, settings, broker);
        self.cells[cell].runs.push(run);
        &self.cells[cell]
    }

    fn measured(&self) -> impl Iterator<Item = &Cell> + Clone {
        self.cells.iter().filter(|cell| !cell.runs.is_empty())
    }

    /// Each cell of the first broker, with the same cell of each other broker.
    fn pairs(&self) -> impl Iterator<Item = (&Cell, &Cell)> {
        let subjects = self
            .measured()
            .filter(|cell| cell.broker == self.brokers[0].name);
        subjects.flat_map(|subject| {
            let is_peer = |cell: &&Cell| {
                cell.broker != subject.broker
                    && cell.workload == subject.workload
                    && cell.settings == subject.settings
            };
            self.measured()
                .filter(is_peer)
                .map(move |peer| (subject, peer))
        })
    }

    /// Where and on what the figures were measured, and what was found, a line each.
    fn notes(&self) -> Vec<String> {
        let mut lines = vec![format!(
            "{}, {}, on {}.",
            self.generator, self.date, self.machine
        )];
        lines.extend(self.brokers.iter().map(BrokerFacts::describe));
        if self.brokers.iter().any(|broker| broker.cpus.is_some()) {
            lines.push(match self.counts_whole_machine {
                true => "CPU is the whole machine's less the generator's, until a sync has returned and the broker is idle.".to_owned(),
                false => "CPU is that of the broker's process, until it is idle.".to_owned(),
            });
        }
        if let Some(runs @ 2..) = self.measured().map(|cell| cell.runs.len()).max() {
            lines.push(format!(
                "Figures are medians of up to {runs} runs; ± is half their range."
            ));
        }
        lines.extend(self.findings.iter().cloned());
        lines
    }
}

impl BrokerFacts {
    fn describe(&self) -> String {
        let syncs = match self.syncs {
            Some(true) => "syncs before it acknowledges",
            Some(false) => "does not sync before it acknowledges",
            None => "does not say whether it syncs",
        };
        let cpus = self
            .cpus
            .map(|cpus| format!("on {cpus} CPU{}", if cpus == 1 { "" } else { "s" }));
        let facts: Vec<_> = [self.version.as_deref(), cpus.as_deref(), Some(syncs)]
            .into_iter()
            .flatten()
            .collect();
        format!("{}: {}.", self.name, facts.join(", "))
    }
}

impl Cell {
    /// The workload and settings.
    pub fn subject(&self) -> String {
        let settings = self
            .settings
            .iter()
            .map(|(option, value)| format!(" {option}={value}"));
        self.workload.clone() + &settings.collect::<String>()
    }

    pub fn title(&self) -> String {
        format!("{} on {}", self.subject(), self.broker)
    }

    fn sorted(&self, metric: &Metric) -> Vec<f64> {
        let mut values: Vec<_> = self
            .runs
            .iter()
            .filter_map(|run| run.figure(metric))
            .collect();
        values.sort_by(f64::total_cmp);
        values
    }

    fn median(&self, metric: &Metric) -> Option<f64> {
        let values = self.sorted(metric);
        Some(
            values
                .get(values.len() / 2)?
                .midpoint(values[(values.len() - 1) / 2]),
        )
    }

    /// Half the range of the runs, as a fraction of their median.
    fn spread(&self, metric: &Metric) -> Option<f64> {
        let median = self.median(metric).filter(|median| *median > 0.0)?;
        match self.sorted(metric)[..] {
            [least, .., most] => Some((most - least) / 2.0 / median),
            _ => None,
        }
    }

    /// The run that stands for the cell where runs cannot be merged: the one of median p99.
    fn typical_run(&self) -> &Run {
        let p99 = |run: &Run| run.figure(&metrics::PRODUCE_P99).unwrap_or(0.0);
        let mut runs: Vec<_> = self.runs.iter().collect();
        runs.sort_by(|left, right| p99(left).total_cmp(&p99(right)));
        runs[runs.len() / 2]
    }
}

impl Run {
    pub fn of(observation: &Observation) -> Self {
        let figure =
            |metric: &Metric| Some((metric.key.to_owned(), (metric.compute)(observation)?));
        let curve = |(name, histogram): (&str, &hdrhistogram::Histogram<u64>)| {
            let nines = histogram.len().ilog10().clamp(1, 6);
            let points = (1..=nines * POINTS_PER_NINE)
                .map(|point| 1.0 - 0.1_f64.powf(f64::from(point) / f64::from(POINTS_PER_NINE)))
                .filter_map(|quantile| Some((quantile, millis(histogram, quantile)?)));
            (name.to_owned(), points.collect())
        };
        let total = &observation.total;
        Self {
            figures: METRICS.iter().filter_map(figure).collect(),
            has_fixed_rate: observation.offered_rate.is_some(),
            limit: observation.limit(),
            faults: total.faults.clone(),
            errors: total.errors.clone(),
            failure: observation.failure.clone(),
            percentiles: total.latencies.named().map(curve).collect(),
            broker_view: observation.broker_view.clone(),
        }
    }

    pub fn figure(&self, metric: &Metric) -> Option<f64> {
        self.figures.get(metric.key).copied()
    }

    fn problems(&self) -> Option<String> {
        let all: Vec<_> = problems(&self.faults, &self.errors)
            .into_iter()
            .chain(self.failure.clone())
            .collect();
        (!all.is_empty()).then(|| all.join("; "))
    }

    pub fn is_clean(&self) -> bool {
        self.problems().is_none()
    }

    /// The main figures in one line.
    pub fn headline(&self) -> String {
        let show =
            |metric: &Metric| Some(format!("{} {}", metric.title, amount(self.figure(metric)?)));
        let parts: Vec<_> = metrics::MAIN
            .iter()
            .filter_map(show)
            .chain(self.problems())
            .collect();
        parts.join(", ")
    }
}

/// Each item once, in the order in which they first come.
fn distinct<T: PartialEq>(items: impl Iterator<Item = T>) -> Vec<T> {
    items.fold(Vec::new(), |mut seen, item| {
        if !seen.contains(&item) {
            seen.push(item);
        }
        seen
    })
}

#[cfg(test)]
mod tests {
    use super::metrics::RATE;
    use super::*;
    use crate::load::tally::Tally;

    /// A report with a run of each rate, for each workload and broker.
    pub fn report(cells: &[(&str, &str, &[f64])]) -> Report {
        let mut report = Report::new("a machine".to_owned(), false);
        for (workload, broker, rates) in cells {
            if report.brokers.iter().all(|known| known.name != *broker) {
                report.brokers.push(BrokerFacts {
                    name: (*broker).to_owned(),
                    version: None,
                    syncs: None,
                    cpus: None,
                });
            }
            for rate in *rates {
                let mut second = Tally::default();
                second.counts.produced_records = *rate as u64;
                second.latencies.produce.record_n(250, 100).unwrap();
                let observation = Observation::new(
                    SystemTime::now(),
                    std::time::Duration::from_secs(1),
                    vec![second],
                    None,
                );
                report.add(workload, &[], broker, Run::of(&observation));
            }
        }
        report
    }

    #[test]
    fn a_cell_shows_the_median_and_spread_of_its_runs() {
        let report = report(&[("a", "x", &[130.0, 90.0, 100.0]), ("b", "x", &[10.0, 20.0])]);
        assert_eq!(
            (report.cells[0].median(&RATE), report.cells[0].spread(&RATE)),
            (Some(100.0), Some(0.2))
        );
        assert_eq!(report.cells[1].median(&RATE), Some(15.0));
    }

    #[test]
    fn appending_replaces_only_what_is_run_again() {
        let earlier = report(&[("a", "x", &[1.0]), ("a", "y", &[1.0]), ("b", "y", &[1.0])]);
        let mut later = report(&[("a", "y", &[])]);
        later.continue_from(Some(earlier), |name| name == "a");
        assert!(later.cells.iter().map(Cell::title).eq(["a on x", "b on y"]));
        assert_eq!(later.brokers[0].name, "x");
    }
}

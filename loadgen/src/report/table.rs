//! A report's tables, and their plain forms: for a terminal and as Markdown.

use comfy_table::{CellAlignment, presets};
use corelog::admin::text::shown;

use super::metrics::*;
use super::words::amount;
use super::{Cell, Report, Run, distinct};

pub const BOTH_VIEWS: &str = "The client's view and the broker's";

/// A figure that brokers are compared by.
pub struct Ratio {
    pub title: &'static str,
    metric: Metric,
    /// The ratio is of the figure's reciprocal.
    inverted: bool,
}

pub const RATE_RATIO: Ratio = Ratio::of("rate", RATE, false);
pub const EFFICIENCY_RATIO: Ratio = Ratio::of("records per CPU second", CPU_PER_RECORD, true);

const RATIOS: [Ratio; 12] = [
    RATE_RATIO,
    EFFICIENCY_RATIO,
    Ratio::of("produce p50", PRODUCE_P50, false),
    Ratio::of("produce p99", PRODUCE_P99, false),
    Ratio::of("end-to-end p50", END_TO_END_P50, false),
    Ratio::of("end-to-end p99", END_TO_END_P99, false),
    Ratio::of("commits/s", COMMIT_RATE, false),
    Ratio::of("commits per CPU second", CPU_PER_COMMIT, true),
    Ratio::of("settling time", SETTLING, false),
    Ratio::of("transactions/s", TRANSACTION_RATE, false),
    Ratio::of("transactions per CPU second", CPU_PER_TRANSACTION, true),
    Ratio::of("transaction p99", TRANSACTION_P99, false),
];

impl Ratio {
    const fn of(title: &'static str, metric: Metric, inverted: bool) -> Self {
        Self {
            title,
            metric,
            inverted,
        }
    }

    pub fn between(&self, subject: &Cell, peer: &Cell) -> Option<f64> {
        let ratio = subject.median(&self.metric)? / peer.median(&self.metric)?;
        Some(if self.inverted { ratio.recip() } else { ratio }).filter(|ratio| ratio.is_finite())
    }
}

pub struct Table {
    pub title: String,
    /// So many columns name the row; the rest are figures.
    pub labels: usize,
    pub header: Vec<String>,
    pub rows: Vec<Vec<String>>,
}

impl Table {
    /// Leaves out the rows and columns that have no figure.
    fn pruned(mut self) -> Option<Self> {
        self.rows
            .retain(|row| row[self.labels..].iter().any(|text| !text.is_empty()));
        for column in (self.labels..self.header.len()).rev() {
            if self.rows.iter().all(|row| row[column].is_empty()) {
                for row in self.rows.iter_mut().chain([&mut self.header]) {
                    row.remove(column);
                }
            }
        }
        (!self.rows.is_empty()).then_some(self)
    }

    fn draw(&self, escape: fn(&str) -> String) -> String {
        let mut table = comfy_table::Table::new();
        table.load_style(presets::ASCII_MARKDOWN);
        table.set_header(self.header.iter().map(|text| escape(text)));
        table.add_rows(
            self.rows
                .iter()
                .map(|row| row.iter().map(|text| escape(text))),
        );
        for column in table.column_iter_mut().skip(self.labels) {
            column.set_cell_alignment(CellAlignment::Right);
        }
        table.to_string()
    }
}

/// A cell's median, with its spread if the metric is a main one.
pub fn figure(cell: &Cell, metric: &Metric) -> String {
    let spread = cell
        .spread(metric)
        .filter(|_| MAIN.iter().any(|main| main.key == metric.key));
    let spread = spread.map_or_else(String::new, |spread| format!(" ±{:.0}%", spread * 100.0));
    cell.median(metric)
        .map_or_else(String::new, |median| amount(median) + &spread)
}

impl Report {
    pub(super) fn tables(&self) -> Vec<Table> {
        let mut throughput = self.section("Throughput", Section::Throughput);
        throughput
            .header
            .extend(["limit", "check"].map(str::to_owned));
        for (row, cell) in throughput.rows.iter_mut().zip(self.measured()) {
            let problems = distinct(cell.runs.iter().filter_map(Run::problems)).join("; ");
            row.push(distinct(cell.runs.iter().map(|run| run.limit.as_str())).join(" / "));
            row.push(if problems.is_empty() {
                "ok".to_owned()
            } else {
                problems
            });
        }
        let tables = [
            throughput,
            self.section("Latency in ms", Section::Latency),
            self.section("Groups", Section::Groups),
            self.section("Transactions", Section::Transactions),
            self.section("Sizes achieved", Section::Sizes),
            self.ratios(),
        ];
        tables.into_iter().filter_map(Table::pruned).collect()
    }

    /// The options that tell cells apart.
    pub(super) fn varied(&self) -> Vec<&str> {
        let settings = self.cells.iter().flat_map(|cell| &cell.settings);
        distinct(settings.map(|(option, _)| option.as_str()))
    }

    /// An empty table, and a function that names a cell's row in it.
    fn labelled<'a>(
        &'a self,
        title: &str,
        broker_title: &str,
    ) -> (Table, impl Fn(&Cell) -> Vec<String> + use<'a>) {
        let (options, names_broker) = (self.varied(), self.brokers.len() > 1);
        let header = ["workload"]
            .into_iter()
            .chain(options.clone())
            .chain(names_broker.then_some(broker_title));
        let header: Vec<_> = header.map(str::to_owned).collect();
        let table = Table {
            title: title.to_owned(),
            labels: header.len(),
            header,
            rows: Vec::new(),
        };
        let label = move |cell: &Cell| {
            let values = options.iter().map(|option| cell.setting(option));
            let labels = [cell.workload.as_str()].into_iter().chain(values);
            labels
                .chain(names_broker.then_some(cell.broker.as_str()))
                .map(str::to_owned)
                .collect()
        };
        (table, label)
    }

    fn section(&self, title: &str, section: Section) -> Table {
        let metrics = || METRICS.iter().filter(|metric| metric.section == section);
        let (mut table, label) = self.labelled(title, "broker");
        table
            .header
            .extend(metrics().map(|metric| metric.title.to_owned()));
        let row = |cell| {
            [
                label(cell),
                metrics().map(|metric| figure(cell, metric)).collect(),
            ]
            .concat()
        };
        table.rows = self.measured().map(row).collect();
        table
    }

    fn ratios(&self) -> Table {
        let (mut table, label) =
            self.labelled(&format!("Ratios of {}", self.brokers[0].name), "to");
        table
            .header
            .extend(RATIOS.map(|ratio| ratio.title.to_owned()));
        for (subject, peer) in self.pairs() {
            let ratios = RATIOS.map(|ratio| {
                ratio
                    .between(subject, peer)
                    .map_or_else(String::new, |ratio| amount(ratio) + "x")
            });
            table.rows.push([&label(peer)[..], &ratios].concat());
        }
        table
    }

    pub fn text(&self) -> String {
        let mut tables = self.tables();
        if let [only] = &self.measured().collect::<Vec<_>>()[..] {
            tables.extend(only.both_views());
        }
        let tables = tables
            .iter()
            .map(|table| format!("{}\n{}\n\n", table.title, table.draw(printable)));
        tables
            .chain(
                self.findings
                    .iter()
                    .map(|finding| printable(finding) + "\n"),
            )
            .collect()
    }

    pub(super) fn markdown(&self) -> String {
        let notes = self.notes().into_iter();
        let notes = notes.map(|line| format!("- {}\n", markdown_text(&line)));
        let draw = |table: Table| {
            format!(
                "\n### {}\n\n{}\n",
                markdown_text(&table.title),
                table.draw(markdown_text)
            )
        };
        notes.chain(self.tables().into_iter().map(draw)).collect()
    }
}

impl Cell {
    pub(super) fn setting(&self, option: &str) -> &str {
        let setting = self.settings.iter().find(|(name, _)| name == option);
        setting.map_or("", |(_, value)| value)
    }

    /// The broker's own histograms of one run, below the client's produce latency.
    pub(super) fn both_views(&self) -> Option<Table> {
        let run = self.typical_run();
        let row = |labels: [&str; 3], figures: [Option<f64>; 5]| {
            let figures = figures.map(|figure| figure.map_or_else(String::new, amount));
            [&labels.map(str::to_owned)[..], &figures].concat()
        };
        let client = [
            PRODUCED,
            PRODUCE_P50,
            PRODUCE_P99,
            PRODUCE_P999,
            PRODUCE_MAX,
        ]
        .map(|metric| run.figure(&metric));
        let mut rows = vec![row(["client", "a record's produce", "ms"], client)];
        for stage in &run.broker_view {
            let [p50, p99, p999, max] = stage.percentiles;
            let figures = [stage.count as f64, p50, p99, p999, max].map(Some);
            rows.push(row([&stage.subject, &stage.measure, &stage.unit], figures));
        }
        let header = [
            "subject", "stage", "unit", "count", "p50", "p99", "p99.9", "max",
        ];
        let table = Table {
            title: BOTH_VIEWS.to_owned(),
            labels: 3,
            header: header.map(str::to_owned).into(),
            rows,
        };
        table.pruned().filter(|_| !run.broker_view.is_empty())
    }
}

fn printable(text: &str) -> String {
    shown(text).into_owned()
}

fn markdown_text(text: &str) -> String {
    let escape = |letter| match letter {
        '\\' | '|' | '<' | '[' | '*' | '`' | '&' => format!("\\{letter}"),
        _ => letter.to_string(),
    };
    printable(text).chars().map(escape).collect()
}

#[cfg(test)]
mod tests {
    use crate::report::tests::report;

    #[test]
    fn ratios_are_the_first_brokers_to_each_other() {
        let report = report(&[("bulk", "ours", &[300.0]), ("bulk", "theirs", &[100.0])]);
        let ratios = report.tables().pop().unwrap();
        assert_eq!(ratios.header[..3], ["workload", "to", "rate"]);
        assert_eq!(ratios.rows[0][..3], ["bulk", "theirs", "3.00x"]);
    }

    #[test]
    fn a_name_cannot_break_out_of_a_markdown_table() {
        let markdown = report(&[("bulk", "a|<b>\nc", &[1.0]), ("bulk", "d", &[1.0])]).markdown();
        assert!(markdown.contains(r"| a\|\<b>\\nc |"), "{markdown}");
    }
}

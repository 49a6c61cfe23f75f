//! The report as one HTML page with no script and nothing to fetch.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::metrics::*;
use super::table::{BOTH_VIEWS, Table, figure};
use super::{Cell, Report, distinct, plot};

const TITLE: &str = "Load report";

const HEAT_MAPS: [Metric; 6] = [
    RATE,
    CPU_PER_RECORD,
    PRODUCE_P99,
    END_TO_END_P99,
    BATCH_BYTES,
    FETCH_BYTES,
];

pub fn page(report: &Report) -> String {
    let views = report.measured();
    let views = views.filter_map(|cell| Some(draw(&cell.both_views()?, &cell.title())));
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            meta charset="utf-8";
            title { (TITLE) }
            style { (PreEscaped(include_str!("report.css"))) }
            body {
                h1 { (TITLE) }
                ul { @for note in report.notes() { li { (note) } } }
                (PreEscaped(plot::ratios(report).unwrap_or_default()))
                (tiles("Heat maps: darker is more", heat_maps(report)))
                @for table in report.tables() {
                    h2 { (table.title) }
                    section { (draw(&table, "")) }
                }
                (tiles("Latency by percentile, in the run of median p99", percentile_plots(report)))
                (tiles(BOTH_VIEWS, views.collect()))
            }
        }
    };
    page.into_string()
}

fn tiles(title: &str, tiles: Vec<Markup>) -> Markup {
    html! {
        @if !tiles.is_empty() {
            h2 { (title) }
            section.tiles { @for tile in tiles { (tile) } }
        }
    }
}

fn draw(table: &Table, caption: &str) -> Markup {
    let (labels, figures) = table.header.split_at(table.labels);
    html! {
        table {
            caption { (caption) }
            thead { tr {
                @for text in labels { th { (text) } }
                @for text in figures { th.figure { (text) } }
            } }
            @for row in &table.rows {
                @let (labels, figures) = row.split_at(table.labels);
                tr {
                    @for text in labels { th { (text) } }
                    @for text in figures { td { (text) } }
                }
            }
        }
    }
}

fn percentile_plots(report: &Report) -> Vec<Markup> {
    let plot = |subject: String| {
        let cells = Vec::from_iter(report.measured().filter(|cell| cell.subject() == subject));
        plot::percentiles(&subject, &cells).map(PreEscaped)
    };
    let subjects = distinct(report.measured().map(Cell::subject));
    subjects.into_iter().filter_map(plot).collect()
}

/// What tells cells apart along one side of a heat map.
struct Side<'a> {
    names: Vec<&'a str>,
}

impl Side<'_> {
    fn values<'a>(&self, cell: &'a Cell) -> Vec<&'a str> {
        let value = |name: &&str| match *name {
            "workload" => cell.workload.as_str(),
            "broker" => cell.broker.as_str(),
            option => cell.setting(option),
        };
        self.names.iter().map(value).collect()
    }
}

/// Fetch settings and brokers go across; workloads and all other settings go down.
fn heat_maps(report: &Report) -> Vec<Markup> {
    if report.measured().count() < 2 {
        return Vec::new();
    }
    let (mut across, mut down): (Vec<_>, Vec<_>) = report
        .varied()
        .into_iter()
        .partition(|option| option.contains("fetch"));
    if down.is_empty() || distinct(report.measured().map(|cell| &cell.workload)).len() > 1 {
        down.insert(0, "workload");
    }
    if across.is_empty() || report.brokers.len() > 1 {
        across.insert(0, "broker");
    }
    let (down, across) = (Side { names: down }, Side { names: across });
    HEAT_MAPS
        .iter()
        .filter_map(|metric| heat_map(report, metric, &down, &across))
        .collect()
}

fn heat_map(report: &Report, metric: &Metric, down: &Side, across: &Side) -> Option<Markup> {
    let logarithm = |cell: &Cell| Some(cell.median(metric)?.max(1e-6).ln());
    let logarithms = || report.measured().filter_map(logarithm);
    let least = logarithms().reduce(f64::min)?;
    // Differences within the noise must not take up the whole scale.
    let range = (logarithms().reduce(f64::max)? - least).max(1.0);
    let tile = |row: &[&str], column: &[&str]| {
        let is_there = |cell: &&Cell| down.values(cell) == row && across.values(cell) == column;
        let cell = report.measured().find(is_there)?;
        let heat = (logarithm(cell)? - least) / range;
        let ink = if heat > 0.7 { "#fff" } else { "inherit" };
        let lightness = 96.0 - 66.0 * heat;
        let style = format!("background:hsl(205 70% {lightness:.0}%);color:{ink}");
        Some(html! { td style=(style) { (figure(cell, metric)) } })
    };
    let rows = distinct(report.measured().map(|cell| down.values(cell)));
    let columns = distinct(report.cells.iter().map(|cell| across.values(cell)));
    Some(html! {
        table.heat {
            caption { (metric.title) @if metric.section == Section::Latency { " in ms" } }
            thead {
                @for (level, name) in across.names.iter().enumerate() {
                    tr {
                        th.corner colspan=(down.names.len()) { (name) }
                        @for column in &columns { th { (column[level]) } }
                    }
                }
                tr { @for name in &down.names { th { (name) } } }
            }
            @for row in &rows {
                tr {
                    @for value in row { th { (value) } }
                    @for column in &columns {
                        (tile(row, column).unwrap_or_else(|| html! { td {} }))
                    }
                }
            }
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::tests::report;

    #[test]
    fn a_name_stays_text_in_tables_and_plots() {
        let page = page(&report(&[
            ("bulk", "<script>", &[1.0]),
            ("bulk", "other", &[2.0]),
        ]));
        assert!(page.contains("class=\"heat\"") && page.contains("<svg"));
        assert!(page.contains("&lt;script&gt;") && !page.contains("<script"));
    }
}

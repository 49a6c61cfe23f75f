//! The report as one HTML page with no script and nothing to fetch.

use super::metrics::*;
use super::table::{Table, figure};
use super::{Cell, Report, plot};

const HEAT_MAPS: [Metric; 6] = [
    RATE,
    CPU_PER_RECORD,
    PRODUCE_P99,
    END_TO_END_P99,
    BATCH_BYTES,
    FETCH_BYTES,
];

fn escape(text: &str) -> String {
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
}

/// An element with text in it. `tag` may have attributes, which must not come from the user.
fn element(tag: &str, text: &str) -> String {
    wrap(tag, [escape(text)])
}

fn wrap(tag: &str, contents: impl IntoIterator<Item = String>) -> String {
    let name = tag.split(' ').next().unwrap_or(tag);
    format!("<{tag}>{}</{name}>\n", String::from_iter(contents))
}

pub fn page(report: &Report) -> String {
    let notes = report
        .circumstances()
        .into_iter()
        .chain(report.findings.iter().cloned());
    let mut body = vec![
        element("h1", "Load report"),
        wrap("ul", notes.map(|note| element("li", &note))),
    ];
    body.extend(plot::ratios(report));
    body.extend(tiles("Heat maps: darker is more", heat_maps(report)));
    let tables = report.tables().into_iter();
    body.extend(
        tables.map(|table| element("h2", &table.title) + &wrap("section", [draw(&table, "")])),
    );
    body.extend(tiles(
        "Latency by percentile, in the run of median p99",
        percentile_plots(report),
    ));
    let views = report
        .measured()
        .filter_map(|cell| Some(draw(&cell.both_views()?, &cell.title())));
    body.extend(tiles("The client's view and the broker's", views.collect()));
    format!(
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n<title>Load report</title>\n{}{}</html>\n",
        wrap("style", [include_str!("report.css").to_owned()]),
        wrap("body", body)
    )
}

fn tiles(title: &str, tiles: Vec<String>) -> Option<String> {
    (!tiles.is_empty()).then(|| element("h2", title) + &wrap("section class=tiles", tiles))
}

fn draw(table: &Table, caption: &str) -> String {
    let row = |texts: &[String], figure_tag| {
        let tag = |column| {
            if column < table.labels {
                "th"
            } else {
                figure_tag
            }
        };
        wrap(
            "tr",
            texts
                .iter()
                .enumerate()
                .map(|(column, text)| element(tag(column), text)),
        )
    };
    let head = [
        element("caption", caption),
        wrap("thead", [row(&table.header, "th class=figure")]),
    ];
    wrap(
        "table",
        head.into_iter()
            .chain(table.rows.iter().map(|texts| row(texts, "td"))),
    )
}

fn distinct<T: PartialEq>(items: impl Iterator<Item = T>) -> Vec<T> {
    items.fold(Vec::new(), |mut seen, item| {
        if !seen.contains(&item) {
            seen.push(item);
        }
        seen
    })
}

fn percentile_plots(report: &Report) -> Vec<String> {
    let plot = |subject: String| {
        let cells: Vec<_> = report
            .measured()
            .filter(|cell| cell.subject() == subject)
            .collect();
        plot::percentiles(&subject, &cells)
    };
    distinct(report.measured().map(Cell::subject))
        .into_iter()
        .filter_map(plot)
        .collect()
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
fn heat_maps(report: &Report) -> Vec<String> {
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

fn heat_map(report: &Report, metric: &Metric, down: &Side, across: &Side) -> Option<String> {
    let logarithms = || {
        report
            .measured()
            .filter_map(|cell| Some(cell.median(metric)?.max(1e-6).ln()))
    };
    let least = logarithms().reduce(f64::min)?;
    // Differences within the noise must not take up the whole scale.
    let range = (logarithms().reduce(f64::max)? - least).max(1.0);
    let columns = distinct(report.cells.iter().map(|cell| across.values(cell)));

    let corner = format!("th class=corner colspan={}", down.names.len());
    let mut head: Vec<_> = (across.names.iter().enumerate())
        .map(|(level, name)| {
            let values = columns.iter().map(|column| element("th", column[level]));
            wrap("tr", [element(&corner, name)].into_iter().chain(values))
        })
        .collect();
    head.push(wrap(
        "tr",
        down.names.iter().map(|name| element("th", name)),
    ));

    let tile = |row: &[&str], column: &[&str]| {
        let cell = report
            .measured()
            .find(|cell| down.values(cell) == row && across.values(cell) == column)?;
        let heat = (cell.median(metric)?.max(1e-6).ln() - least) / range;
        let ink = if heat > 0.7 { "#fff" } else { "inherit" };
        let style = format!(
            "background:hsl(205 70% {:.0}%);color:{ink}",
            96.0 - 66.0 * heat
        );
        Some(element(
            &format!("td style=\"{style}\""),
            &figure(cell, metric),
        ))
    };
    let rows = distinct(report.measured().map(|cell| down.values(cell)))
        .into_iter()
        .map(|row| {
            let tiles = columns
                .iter()
                .map(|column| tile(&row, column).unwrap_or_else(|| element("td", "")));
            wrap(
                "tr",
                row.iter().map(|value| element("th", value)).chain(tiles),
            )
        });
    let unit = if metric.section == Section::Latency {
        " in ms"
    } else {
        ""
    };
    let head = [
        element("caption", &format!("{}{unit}", metric.title)),
        wrap("thead", head),
    ];
    Some(wrap("table class=heat", head.into_iter().chain(rows)))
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
        assert!(page.contains("class=heat") && page.contains("<svg"));
        assert!(page.contains("&lt;script&gt;") && !page.contains("<script"));
    }
}

//! Draws lines over time.
//!
//! The lines are an SVG that stretches to any width, and the words around it are HTML, so both
//! take their colours and sizes from the style sheet.

use std::time::Duration;

use maud::{Markup, Render, html};

use super::history::{READING_INTERVAL_MAX, SPAN_MAX};
use super::text;
use crate::admin::units;

/// Of the SVG's own coordinates, both ways.
const SIDE: f64 = 1000.0;

const MINUTE: u64 = 60;

#[derive(Clone, Copy)]
pub enum Unit {
    BytesPerSecond,
    PerSecond,
    Microseconds,
}

pub struct Plot {
    pub title: &'static str,
    pub unit: Unit,
    pub lines: Vec<Line>,
}

pub struct Line {
    pub label: &'static str,
    /// Oldest first. Nothing is drawn where there is no value.
    pub points: Vec<Point>,
}

pub struct Point {
    pub age: Duration,
    pub value: Option<f64>,
}

impl Unit {
    pub fn show(self, value: f64) -> String {
        match self {
            Self::BytesPerSecond => format!("{}/s", units::size(value.round() as u64)),
            Self::PerSecond => format!("{}/s", text::count(value.round())),
            Self::Microseconds if value < 1e3 => format!("{value:.0} µs"),
            Self::Microseconds if value < 1e5 => format!("{:.1} ms", value / 1e3),
            Self::Microseconds if value < 1e6 => format!("{:.0} ms", value / 1e3),
            Self::Microseconds => format!("{:.1} s", value / 1e6),
        }
    }

    /// A round number that is no less than `value`, and whose half is round too.
    fn round_up(self, value: f64) -> f64 {
        match self {
            Self::BytesPerSecond => value.max(1024.0).log2().ceil().exp2(),
            Self::PerSecond | Self::Microseconds => {
                let decade = 10_f64.powf(value.max(10.0).log10().floor());
                let mut steps = [1.0, 2.0, 4.0, 6.0].into_iter().map(|it| it * decade);
                steps.find(|step| *step >= value).unwrap_or(10.0 * decade)
            }
        }
    }
}

impl Line {
    fn path(&self, span: Duration, top: f64) -> String {
        let (mut path, mut previous) = (String::new(), None);
        for &Point { age, value } in &self.points {
            if let Some(value) = value {
                let x = SIDE * (1.0 - age.div_duration_f64(span));
                let y = SIDE * (1.0 - value / top);
                // A stroke of no length shows as a dot.
                path += &match previous.is_some_and(|it| it - age <= READING_INTERVAL_MAX) {
                    true => format!("L{x:.0} {y:.0}"),
                    false => format!("M{x:.0} {y:.0}h0"),
                };
            }
            previous = value.map(|_| age);
        }
        path
    }

    fn latest(&self) -> Option<f64> {
        self.points.last().filter(|it| it.age.is_zero())?.value
    }
}

impl Render for Plot {
    fn render(&self) -> Markup {
        let points = || self.lines.iter().flat_map(|line| &line.points);
        let highest = points().filter_map(|it| it.value).fold(0.0, f64::max);
        let oldest = points().map(|it| it.age.as_secs()).max().unwrap_or(0);
        let span = Duration::from_secs((oldest + 1).next_multiple_of(MINUTE)).min(SPAN_MAX);
        let (top, show) = (self.unit.round_up(highest), |it| self.unit.show(it));
        html! {
            figure.card.plot {
                figcaption {
                    h3 { (self.title) }
                    ul.legend {
                        @for line in &self.lines {
                            li { (line.label) " " b { (text::known(line.latest(), show)) } }
                        }
                    }
                }
                div.values { span { (show(top)) } span { (show(top / 2.0)) } span { "0" } }
                svg viewBox={ "0 0 " (SIDE) " " (SIDE) } preserveAspectRatio="none" role="img"
                    aria-label={ (self.title) ", at most " (show(highest)) } {
                    @for line in &self.lines { path d=(line.path(span, top)) {} }
                }
                div.times { span { (units::duration(span)) " ago" } span { "now" } }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_breaks_where_nobody_looked_or_nothing_was_measured() {
        let point = |(age, value)| Point {
            age: Duration::from_secs(age),
            value,
        };
        let [low, high] = [Some(0.0), Some(10.0)];
        let points = [(100, low), (98, high), (4, high), (2, None), (0, low)];
        let line = Line {
            label: "",
            points: points.map(point).into(),
        };
        let path = line.path(Duration::from_secs(100), 10.0);
        assert_eq!(path, "M0 1000h0L20 0M960 0h0M1000 1000h0");
    }

    #[test]
    fn the_top_of_a_plot_is_round_and_above_its_values() {
        let top = |value| Unit::PerSecond.round_up(value);
        assert_eq!(
            [0.0, 11.0, 400.0, 601.0].map(top),
            [10.0, 20.0, 400.0, 1000.0]
        );
        assert_eq!(Unit::BytesPerSecond.round_up(3000.0), 4096.0);
    }
}

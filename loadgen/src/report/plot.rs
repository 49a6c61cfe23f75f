//! Plots, as SVG on a white ground.

use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::table::{EFFICIENCY_RATIO, RATE_RATIO};
use super::{Cell, Report, amount};

const FONT: (&str, u32) = ("sans-serif", 15);
const WIDTH: u32 = 720;

/// Told apart with any kind of colour vision.
const COLOURS: [RGBColor; 6] = [
    RGBColor(0, 114, 178),
    RGBColor(230, 159, 0),
    RGBColor(0, 158, 115),
    RGBColor(213, 94, 0),
    RGBColor(204, 121, 167),
    RGBColor(86, 180, 233),
];

type Drawn = Result<(), DrawingAreaErrorKind<std::io::Error>>;

fn svg(
    height: u32,
    draw: impl FnOnce(&DrawingArea<SVGBackend, plotters::coord::Shift>) -> Drawn,
) -> String {
    let mut text = String::new();
    {
        let area = SVGBackend::with_string(&mut text, (WIDTH, height)).into_drawing_area();
        let drawn = area
            .fill(&WHITE)
            .and_then(|()| draw(&area))
            .and_then(|()| area.present());
        drawn.expect("drawing into a string cannot fail");
    }
    text
}

/// A curve of latency by percentile for each cell and kind of latency.
pub fn percentiles(title: &str, cells: &[&Cell]) -> Option<String> {
    let nines = |quantile: f64| -(1.0 - quantile).log10();
    let mut curves = Vec::new();
    for cell in cells {
        for (kind, points) in &cell.typical_run().percentiles {
            let points: Vec<_> = points
                .iter()
                .map(|(quantile, millis)| (nines(*quantile), millis.max(0.001)))
                .collect();
            curves.push((format!("{}, {kind}", cell.broker), points));
        }
    }
    let points = || curves.iter().flat_map(|(_, points)| points);
    let most_nines = points().map(|point| point.0).reduce(f64::max)?.round();
    let least = points().map(|point| point.1).reduce(f64::min)?;
    let most = points().map(|point| point.1).reduce(f64::max)?;

    Some(svg(340, |area| {
        let decades = least.log10().floor()..most.log10().floor() + 1.0;
        let mut chart = ChartBuilder::on(area)
            .caption(title, FONT)
            .margin(12)
            .margin_right(36)
            .x_label_area_size(26)
            .y_label_area_size(70)
            .build_cartesian_2d(0.0..most_nines, decades.clone())?;
        let whole = |value: f64, label: String| {
            if value.fract() == 0.0 {
                label
            } else {
                String::new()
            }
        };
        (chart.configure_mesh().label_style(FONT).max_light_lines(0))
            .x_labels(most_nines as usize + 1)
            .y_labels((decades.end - decades.start) as usize + 1)
            .x_label_formatter(&|nines| {
                let decimals = (*nines as usize).saturating_sub(2);
                whole(
                    *nines,
                    format!("p{:.decimals$}", 100.0 - 100.0 * 0.1_f64.powf(*nines)),
                )
            })
            .y_label_formatter(&|decade| {
                whole(*decade, format!("{} ms", 10_f64.powi(*decade as i32)))
            })
            .draw()?;
        for ((name, points), colour) in curves.iter().zip(COLOURS.into_iter().cycle()) {
            let line = points
                .iter()
                .map(|(nines, millis)| (*nines, millis.log10()));
            (chart.draw_series(LineSeries::new(line, colour.stroke_width(2)))?)
                .label(name)
                .legend(move |(x, y)| {
                    PathElement::new([(x, y), (x + 16, y)], colour.stroke_width(2))
                });
        }
        (chart.configure_series_labels().label_font(FONT))
            .position(SeriesLabelPosition::UpperLeft)
            .background_style(WHITE.mix(0.85))
            .draw()
    }))
}

/// Bars of the first broker's ratios to the second, for the workloads that run flat out.
pub fn ratios(report: &Report) -> Option<String> {
    const KINDS: [super::table::Ratio; 2] = [EFFICIENCY_RATIO, RATE_RATIO];
    const ROW: i32 = 40;
    const BAR: i32 = 15;
    const LEFT: i32 = 120;
    const TOP: i32 = 62;

    let [subject, peer, ..] = &report.brokers[..] else {
        return None;
    };
    let rows: Vec<_> = (report.pairs())
        .filter(|(ours, theirs)| theirs.broker == peer.name && !ours.runs[0].has_fixed_rate)
        .map(|(ours, theirs)| (ours.subject(), KINDS.map(|kind| kind.between(ours, theirs))))
        .filter(|(_, ratios)| ratios.iter().any(Option::is_some))
        .collect();
    let longest = rows
        .iter()
        .flat_map(|(_, ratios)| ratios.iter().flatten().copied())
        .reduce(f64::max)?;
    let x_of =
        |ratio: f64| LEFT + (ratio / longest.max(1.0) * f64::from(WIDTH as i32 - LEFT - 60)) as i32;
    let bottom = TOP + ROW * rows.len() as i32;

    Some(svg(bottom as u32 + 28, |area| {
        let write = |text: &str, at, side| {
            area.draw_text(
                text,
                &TextStyle::from(FONT).pos(Pos::new(side, VPos::Center)),
                at,
            )
        };
        let bar = |left, right, top, colour: RGBColor| {
            area.draw(&Rectangle::new(
                [(left, top), (right, top + BAR)],
                colour.filled(),
            ))
        };
        write(
            &format!("{} as a multiple of {}", subject.name, peer.name),
            (LEFT, 16),
            HPos::Left,
        )?;
        for ((kind, colour), left) in KINDS.iter().zip(COLOURS).zip([LEFT, LEFT + 220]) {
            bar(left, left + BAR, 32, colour)?;
            write(kind.title, (left + BAR + 6, 40), HPos::Left)?;
        }
        area.draw(&PathElement::new(
            [(x_of(1.0), TOP - 4), (x_of(1.0), bottom)],
            BLACK.mix(0.5),
        ))?;
        write(
            &format!("{} = 1x", peer.name),
            (x_of(1.0), bottom + 12),
            HPos::Center,
        )?;
        for ((name, ratios), top) in rows.iter().zip((TOP..).step_by(ROW as usize)) {
            write(name, (LEFT - 8, top + BAR), HPos::Right)?;
            for ((ratio, colour), top) in ratios.iter().zip(COLOURS).zip([top, top + BAR + 1]) {
                if let Some(ratio) = ratio {
                    bar(LEFT, x_of(*ratio), top, colour)?;
                    write(
                        &(amount(*ratio) + "x"),
                        (x_of(ratio.max(1.0)) + 6, top + BAR / 2 + 1),
                        HPos::Left,
                    )?;
                }
            }
        }
        Ok(())
    }))
}

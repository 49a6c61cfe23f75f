//! This node's plots and shards: the lower half of the first page, which the script keeps fetching.

use std::sync::Arc;

use axum::Extension;
use axum::response::Html;
use maud::{Markup, html};

use super::history::{History, Recent, Sample, ShardSample};
use super::page::Failure;
use super::plot::{Line, Plot, Point, Unit};
use super::text::{count, known};
use crate::admin::units;
use crate::metrics::{Counter, ShardStatus, Summary};
use crate::web::access::Visitor;

const NANOS_PER_SECOND: f64 = 1e9;

pub async fn show(
    Extension(visitor): Extension<Visitor>,
    Extension(history): Extension<Arc<History>>,
) -> Result<Html<String>, Failure> {
    Ok(Html(render(&visitor, &history).await?.into_string()))
}

pub async fn render(visitor: &Visitor, history: &History) -> Result<Markup, Failure> {
    let recent = history.refresh(visitor.node()?).await;
    Ok(html! {
        div.plots { @for plot in plots(&recent) { (plot) } }
        div.card.table {
            table #shards {
                thead { tr {
                    th { "Shard" } th { "Busy" }
                    @for heading in ["In", "Out", "Longest stall", "Connections", "Leaders", "Replicas", "Size", "Memory"] {
                        th.number { (heading) }
                    }
                } }
                tbody {
                    @for (index, status) in recent.latest().status.shards.iter().enumerate() {
                        (shard_row(index, status, recent.shards.get(index)))
                    }
                }
            }
        }
    })
}

fn plots(recent: &Recent) -> [Plot; 4] {
    let line = |label, value: &dyn Fn(&Sample) -> Option<f64>| {
        let point = |sample: &Sample| Point {
            age: recent.latest().taken - sample.ended,
            value: value(sample),
        };
        let points = recent.samples.iter().map(point).collect();
        Line { label, points }
    };
    let traffic = |title, unit, produced: Counter, fetched: Counter| Plot {
        title,
        unit,
        lines: vec![
            line("in", &|it| Some(it.rates.per_second(produced))),
            line("out", &|it| Some(it.rates.per_second(fetched))),
        ],
    };
    let latency = |title, summary: fn(&Sample) -> Option<Summary>| Plot {
        title,
        unit: Unit::Microseconds,
        lines: vec![
            line("p50", &|it| Some(summary(it)?.p50)),
            line("p99", &|it| Some(summary(it)?.p99)),
            line("p99.9", &|it| Some(summary(it)?.p99_9)),
        ],
    };
    use Counter::*;
    [
        traffic("Bytes", Unit::BytesPerSecond, ProducedBytes, FetchedBytes),
        traffic("Records", Unit::PerSecond, ProducedRecords, FetchedRecords),
        latency("Produce latency", |sample| sample.produce),
        latency("Fetch latency", |sample| sample.fetch),
    ]
}

fn shard_row(index: usize, status: &ShardStatus, sample: Option<&ShardSample>) -> Markup {
    let rate = |counter| sample.map(|it| it.rates.per_second(counter));
    let bytes = |counter| known(rate(counter), |it| Unit::BytesPerSecond.show(it));
    let busy = rate(Counter::BusyNanos).map(|it| (100.0 * it / NANOS_PER_SECOND).min(100.0));
    let stall = sample.and_then(|it| it.stalls);
    let memory: usize = status.memory.iter().map(|share| share.used).sum();
    html! {
        tr {
            td { (index) }
            td.gauge {
                progress max="100" value=(busy.unwrap_or_default().round()) aria-label="Busy" {}
                (known(busy, |it| format!("{it:.0}%")))
            }
            td.number { (bytes(Counter::ProducedBytes)) }
            td.number { (bytes(Counter::FetchedBytes)) }
            td.number { (known(stall, |it| Unit::Microseconds.show(it.max))) }
            td.number { (count(status.connections())) }
            td.number { (count(status.replicas.led)) }
            td.number { (count(status.replicas.all)) }
            td.number { (units::size(status.replicas.bytes)) }
            td.number { (units::size(memory as u64)) }
        }
    }
}

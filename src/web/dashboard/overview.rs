//! The first page: the cluster's health and brokers, and this node's load.
//!
//! Either half is shown even if the other is refused or cannot be had.

use std::sync::Arc;

use axum::Extension;
use axum::extract::State;
use maud::{Markup, html};

use super::history::History;
use super::page::{Failure, Page, Section, figure};
use super::text::{self, count, known};
use super::{address, live};
use crate::admin::{BrokerStatus, Cluster, units};
use crate::web::access::{Access, Visitor};

pub async fn show(
    State(access): State<Arc<Access>>,
    Extension(visitor): Extension<Visitor>,
    Extension(history): Extension<Arc<History>>,
) -> Page {
    let (cluster, live) = tokio::join!(describe(&visitor), live::render(&visitor, &history));
    let body = html! {
        div.heading {
            h1 { "Cluster" }
            @if let Ok(cluster) = &cluster { span.muted { (text::name(&cluster.id)) } }
        }
        @match &cluster {
            Ok(cluster) => { (health(cluster)) (brokers(cluster)) }
            Err(failure) => { (failure) }
        }
        div.heading {
            h2 { "Load on node " (access.node.config.node_id.0) }
            span.bad #live-status role="status" {}
        }
        @match live {
            Ok(live) => { div #live { (live) } }
            Err(failure) => { (failure) }
        }
    };
    Page::new(Section::Cluster, "Cluster", body)
}

async fn describe(visitor: &Visitor) -> Result<Cluster, Failure> {
    Ok(visitor.admin().await?.cluster().await?)
}

fn health(cluster: &Cluster) -> Markup {
    let all = cluster.brokers.len();
    let up = cluster.brokers.iter().filter(|it| it.is_up).count();
    html! {
        dl.figures {
            (figure("Brokers up", html! { span.bad[up < all] { (up) " of " (all) } }))
            (figure("Topics", count(cluster.topics)))
            (figure("Partitions", count(cluster.partitions)))
            (figure("Under-replicated", text::trouble(cluster.under_replicated)))
            (figure("Without a leader", text::trouble(cluster.offline)))
            (figure("Moving", known(cluster.moving, count)))
        }
    }
}

fn brokers(cluster: &Cluster) -> Markup {
    let controller = cluster.quorum.as_ref().map(|quorum| quorum.leader);
    html! {
        div.card.table {
            table #brokers {
                thead { tr {
                    th { "Broker" } th { "Address" } th { "State" }
                    th.number { "Leaders" } th.number { "Replicas" } th.number { "Size" }
                    th { "Disk" } td {}
                } }
                tbody {
                    @for status in &cluster.brokers {
                        (broker_row(status, controller == Some(status.broker.id)))
                    }
                }
            }
        }
    }
}

fn broker_row(status: &BrokerStatus, is_controller: bool) -> Markup {
    let broker = &status.broker;
    html! {
        tr {
            td { (broker.id.0) }
            td {
                (text::name(&broker.address.to_string()))
                @if let Some(rack) = &broker.rack { span.muted { " in " (text::name(rack)) } }
            }
            td {
                @if status.is_up { span.badge.good { "up" } } @else { span.badge.bad { "down" } }
                @if is_controller { " " span.badge { "controller" } }
            }
            td.number { (count(status.leaders)) }
            td.number { (count(status.replicas)) }
            td.number { (known(status.size, units::size)) }
            td.gauge {
                @if let Some((free, total)) = status.disk_free.zip(status.disk_total) {
                    progress max=(total) value=(total.saturating_sub(free)) aria-label="Disk used" {}
                    (units::size(free)) " free"
                } @else { "–" }
            }
            td.number {
                @if status.is_up {
                    a href=(address::with("/configs", [("broker", broker.id.0)])) { "Configs" }
                }
            }
        }
    }
}

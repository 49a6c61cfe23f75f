//! The first page: the cluster's health and brokers, and this node's load.
//!
//! Either half is shown even if the other is refused or cannot be had.

use std::sync::Arc;

use axum::Extension;
use axum::extract::State;
use axum::response::Html;
use maud::{Markup, html};

use super::history::History;
use super::page::{Failure, Page, Section, figure};
use super::text::{self, count, known};
use super::{address, live};
use crate::admin::{BrokerStatus, Cluster, units};
use crate::web::access::{Access, Visitor};

/// How often the script fetches each half. The cluster's costs a look at every partition.
const CLUSTER_PAUSE_MS: u32 = 15_000;
const LOAD_PAUSE_MS: u32 = 2000;

pub async fn show(
    State(access): State<Arc<Access>>,
    Extension(visitor): Extension<Visitor>,
    Extension(history): Extension<Arc<History>>,
) -> Page {
    let (cluster, live) = tokio::join!(describe(&visitor), live::render(&visitor, &history));
    let body = html! {
        p.notice.bad #outage role="status" hidden {
            "The broker does not answer. These figures are old."
        }
        div data-live="/live/cluster" data-pause=(CLUSTER_PAUSE_MS) { (cluster) }
        h2 { "Load on node " (access.node.config.node_id.0) }
        @match live {
            Ok(live) => { div data-live="/live" data-pause=(LOAD_PAUSE_MS) { (live) } }
            Err(failure) => { (failure) }
        }
    };
    Page::new(Section::Cluster, "Cluster", body)
}

/// The upper half alone, for the script.
pub async fn show_cluster(Extension(visitor): Extension<Visitor>) -> Html<String> {
    Html(describe(&visitor).await.into_string())
}

async fn describe(visitor: &Visitor) -> Markup {
    let cluster = async { Ok::<_, Failure>(visitor.admin().await?.cluster().await?) };
    match cluster.await {
        Ok(cluster) => html! {
            div.heading { h1 { "Cluster" } span.muted { (text::name(&cluster.id)) } }
            (health(&cluster))
            (brokers(&cluster))
        },
        Err(failure) => html! { h1 { "Cluster" } (failure) },
    }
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

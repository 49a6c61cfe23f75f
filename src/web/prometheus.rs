//! `/metrics`: gathers what this node has to tell Prometheus.
//!
//! Lag is read as a client would read it, with the scraper's rights. It depends on other nodes,
//! so where it cannot be had in time it is left out, and the node's own figures still arrive.

use std::time::Duration;

use axum::http::header;
use axum::response::IntoResponse;
use tokio::time::timeout;

use super::access::{Refusal, Scraper, Visitor};
use crate::admin::{Group, Timeouts};
use crate::metadata::Image;
use crate::metrics::exposition::{CONTENT_TYPE, GroupLag, Scrape};
use crate::metrics::{self, Snapshot};
use crate::model::NodeId;

/// By default, Prometheus gives up on a scrape after 10 seconds.
const LAG_PATIENCE: Duration = Duration::from_secs(6);

/// Well within that, so that a silent leader costs only the lag of its own partitions.
const TIMEOUTS: Timeouts = Timeouts {
    connect: Duration::from_secs(2),
    request: Duration::from_secs(3),
    retry: Duration::from_secs(1),
};

pub async fn metrics(Scraper(visitor): Scraper) -> Result<impl IntoResponse, Refusal> {
    let node = visitor.node()?;
    let id = node.config.node_id;
    let snapshots = node.run_on_all(async |_| metrics::snapshot()).await;
    let scrape = Scrape {
        node: id,
        status: node.status().await,
        measurements: snapshots.iter().map(Snapshot::since_start).sum(),
        topic_sizes: node.topic_sizes().await,
        offline_partitions: offline_partitions(&node.quorum.image(), id),
        groups: timeout(LAG_PATIENCE, lags(&visitor, id))
            .await
            .ok()
            .flatten(),
    };
    Ok(([(header::CONTENT_TYPE, CONTENT_TYPE)], scrape.into_text()))
}

/// They have no leader to count them, so the active broker with the lowest id does.
fn offline_partitions(image: &Image, node: NodeId) -> usize {
    if image.brokers().any(|it| it.is_active() && it.id < node) {
        return 0;
    }
    let partitions = image.topics().flat_map(|topic| topic.partitions.iter());
    partitions.filter(|it| it.leader.is_none()).count()
}

async fn lags(visitor: &Visitor, node: NodeId) -> Option<Vec<GroupLag>> {
    let admin = visitor.admin().await.ok()?.with_timeouts(TIMEOUTS);
    let groups = admin.groups_of(node).await.ok()?;
    Some(groups.into_iter().map(by_topic).collect())
}

fn by_topic(group: Group) -> GroupLag {
    GroupLag {
        topics: group.lag_by_topic().into_iter().collect(),
        members: group.members.len(),
        id: group.id,
    }
}

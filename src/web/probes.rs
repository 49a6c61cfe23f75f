//! `/healthz` and `/readyz`: whether to restart this node, and whether to rely on it.
//!
//! Anyone may ask, by any host name, so an answer names no topic, group or client.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use tokio::time::timeout;

use crate::metadata::{Image, Partition};
use crate::model::NodeId;
use crate::shard::Node;

pub const STARTING: &str = "starting: recovering its logs, or waiting for the quorum\n";

/// A shard answers within milliseconds however busy it is.
const SHARD_PATIENCE: Duration = Duration::from_secs(5);

type Verdict = Result<&'static str, (StatusCode, String)>;

#[derive(Default)]
pub struct Probes {
    /// Unset while the node starts, and `None` if it is only a controller.
    broker: OnceLock<Option<Arc<Node>>>,
    /// It stays set. A follower that falls behind later is no reason to turn clients away.
    has_caught_up: AtomicBool,
}

impl Probes {
    pub fn router(self: Arc<Self>) -> Router {
        Router::new()
            .route("/healthz", get(health))
            .route("/readyz", get(readiness))
            .with_state(self)
    }

    pub fn note_start(&self, broker: Option<Arc<Node>>) {
        self.broker.get_or_init(|| broker);
    }
}

/// Fails only for what a restart may cure, which a slow disk or a lost quorum is not.
async fn health(State(probes): State<Arc<Probes>>) -> Verdict {
    if let Some(Some(node)) = probes.broker.get() {
        let answers = timeout(SHARD_PATIENCE, node.run_on_all(async |_| ())).await;
        answers.map_err(|_| unavailable("a shard does not answer\n"))?;
    }
    Ok("alive\n")
}

/// A rolling restart that waits for this never takes down a partition's second replica.
async fn readiness(State(probes): State<Arc<Probes>>) -> Verdict {
    let started = probes.broker.get().ok_or_else(|| unavailable(STARTING))?;
    if let Some(node) = started {
        if !node.quorum.is_serving(Instant::now()) {
            let cause = "not serving: stopping, fenced, or out of touch with the controller\n";
            return Err(unavailable(cause));
        }
        if !probes.has_caught_up.load(Ordering::Relaxed) {
            let behind = replicas_behind(&node.quorum.image(), node.config.node_id);
            if behind > 0 {
                let cause = format!("catching up: {behind} of its replicas are not in sync\n");
                return Err(unavailable(cause));
            }
            probes.has_caught_up.store(true, Ordering::Relaxed);
        }
    }
    Ok("ready\n")
}

fn unavailable(cause: impl Into<String>) -> (StatusCode, String) {
    (StatusCode::SERVICE_UNAVAILABLE, cause.into())
}

fn replicas_behind(image: &Image, node: NodeId) -> usize {
    let partitions = image.topics().flat_map(|topic| topic.partitions.iter());
    partitions.filter(|it| is_awaited(it, node)).count()
}

/// Without a leader a replica cannot catch up, and nothing relies yet on one that is being added.
fn is_awaited(partition: &Partition, node: NodeId) -> bool {
    partition.replicas.contains(&node)
        && !partition.in_sync.contains(&node)
        && !partition.adding.contains(&node)
        && partition.leader.is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn readiness_waits_only_for_replicas_that_are_missed_and_can_catch_up() {
        let [leader, behind, added, stranger] = [1, 2, 3, 4].map(NodeId);
        let mut partition = Partition {
            in_sync: vec![leader],
            adding: vec![added],
            ..Partition::new(vec![leader, behind, added])
        };
        let awaited = [leader, behind, added, stranger].map(|it| is_awaited(&partition, it));
        assert_eq!(awaited, [false, true, false, false]);

        partition.leader = None;
        assert!(!is_awaited(&partition, behind));
    }
}

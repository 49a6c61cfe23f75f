//! Serves the latency histograms, to anyone.
//!
//! Only the slowest requests name anything. Their client ids are left empty for a caller who may
//! not describe the cluster.

use std::sync::Arc;
use std::time::Instant;

use axum::extract::State;
use axum::routing::get;
use axum::{Json, Router};
use uuid::Uuid;

use super::access::{Access, Refusal, Scraper};
use crate::metrics::{self, BrokerSnapshot, Snapshot};

/// Serves a [`BrokerSnapshot`] as JSON. The version is that of the format.
pub const PATH: &str = "/api/v1/latency";

pub fn routes() -> Router<Arc<Access>> {
    let (run, started) = (Uuid::new_v4(), Instant::now());
    let serve = move |State(access): State<Arc<Access>>, scraper: Result<Scraper, Refusal>| async move {
        let mut shards = access.node.run_on_all(async |_| metrics::snapshot()).await;
        match scraper {
            Ok(_) => {}
            Err(Refusal::NoLogin | Refusal::MayNotDescribeCluster) => {
                shards.iter_mut().for_each(Snapshot::forget_clients);
            }
            Err(refusal) => return Err(refusal),
        }
        Ok(Json(BrokerSnapshot {
            run,
            uptime: started.elapsed(),
            shards,
        }))
    };
    Router::new().route(PATH, get(serve))
}

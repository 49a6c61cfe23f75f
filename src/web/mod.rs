//! The HTTP listener, which serves the dashboard, metrics and probes, and a client for it.
//!
//! It has a thread of its own, so no shard ever waits for an HTTP client. All but the probes pass
//! [`origins`], and [`access`] decides what their senders may see.

mod access;
mod client;
mod dashboard;
mod latency;
mod listener;
mod origins;
mod probes;
mod prometheus;
mod server;

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::routing::get;
use axum::{Router, middleware};

use crate::config::BrokerConfig;
use crate::shard::Node;
use access::Access;
pub use client::{Client, ClientError};
pub use server::Http;

/// For any form but that of a reset, which lists its offsets.
const BODY_SIZE_MAX: usize = 64 << 10;

/// All but the probes, for a listener that is bound to the address `bound`.
fn router(node: Arc<Node>, bound: IpAddr) -> Router {
    let guard = middleware::from_fn_with_state(host_names(&node.config), origins::refuse_foreign);
    let access = Arc::new(Access::new(node, bound));
    (dashboard::routes(&access).merge(latency::routes()))
        .route("/metrics", get(prometheus::metrics))
        .layer(DefaultBodyLimit::max(BODY_SIZE_MAX))
        .layer(guard)
        .with_state(access)
}

fn host_names(config: &BrokerConfig) -> Arc<[String]> {
    let advertised = config.listeners.iter().map(|it| &it.advertised_host);
    let bound = config.http_listener.iter().map(|it| &it.host);
    let names = advertised.chain(bound).chain(&config.http_host_names);
    names.cloned().collect()
}

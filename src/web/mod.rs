//! The HTTP listener, which serves the latency histograms, and a client for it.
//!
//! It has a thread of its own, so no shard ever waits for an HTTP client.

mod client;
mod hosts;
mod probes;
mod server;

use std::sync::Arc;
use std::time::Instant;

use axum::routing::get;
use axum::{Json, Router, middleware};
use uuid::Uuid;

use crate::metrics::{self, BrokerSnapshot, Snapshot};
use crate::shard::Node;
pub use client::{Client, ClientError};
pub use server::Http;

/// Serves a [`BrokerSnapshot`] as JSON. The version is that of the format.
const LATENCY_PATH: &str = "/api/v1/latency";

fn router(node: Arc<Node>) -> Router {
    let config = &node.config;
    let advertised = config.listeners.iter().map(|it| it.advertised_host.clone());
    let names = advertised.chain(config.http_listener.iter().map(|it| it.host.clone()));
    latency_router(names.collect(), move || {
        node.run_on_all(async |_| metrics::snapshot())
    })
}

/// `collect` gathers a snapshot of each shard, in order. Requests must name the broker by
/// an IP address, as `localhost` or by one of `host_names`.
fn latency_router<Collecting>(
    host_names: Vec<String>,
    collect: impl Fn() -> Collecting + Send + Sync + 'static,
) -> Router
where
    Collecting: Future<Output = Vec<Snapshot>> + Send + 'static,
{
    let (run, started, collect) = (Uuid::new_v4(), Instant::now(), Arc::new(collect));
    let latency = move || async move {
        let shards = collect().await;
        Json(BrokerSnapshot {
            run,
            uptime: started.elapsed(),
            shards,
        })
    };
    let guard = middleware::from_fn_with_state(Arc::from(host_names), hosts::refuse_foreign);
    Router::new().route(LATENCY_PATH, get(latency)).layer(guard)
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::{TcpListener, TcpStream};
    use std::time::Duration;

    use kafka_protocol::messages::ApiKey;

    use super::*;
    use crate::metrics::{self, Metric, Moment, Timeline};

    /// Serves one shard that records a stall and a request before each snapshot.
    fn serve() -> String {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let collect = || async {
            metrics::record_stall(Duration::from_millis(3));
            Timeline::start(Moment::now()).finish(ApiKey::Fetch, "reader");
            vec![metrics::snapshot()]
        };
        let router = latency_router(vec!["broker.example".into()], collect);
        Http::start(listener).unwrap().show(router);
        address
    }

    #[test]
    fn the_client_gets_what_happened_between_two_snapshots() {
        let client = Client::new(&serve());
        let before = client.snapshot().unwrap();
        client.snapshot().unwrap();
        let measured = client.interval_since(&before).unwrap().merged();
        assert_eq!(measured.get(Metric::Stall).unwrap().summary().count, 2);
        assert_eq!(measured.slowest[0].client_id, "reader");
    }

    #[test]
    fn only_requests_that_name_this_broker_are_answered() {
        let address = serve();
        for (header, status) in [
            ("Host: 127.0.0.1:1", 200),
            ("Host: [::1]:1", 200),
            ("Host: LOCALHOST", 200),
            ("Host: broker.example:80", 200),
            ("Host: other.example", 403),
            ("Host: localhost.other.example", 403),
            ("Host: 127.0.0.1.other.example", 403),
            ("Accept: */*", 403),
        ] {
            let mut socket = TcpStream::connect(&address).unwrap();
            write!(socket, "GET {LATENCY_PATH} HTTP/1.0\r\n{header}\r\n\r\n").unwrap();
            let mut response = String::new();
            socket.read_to_string(&mut response).unwrap();
            assert!(
                response.starts_with(&format!("HTTP/1.0 {status}")),
                "{header}"
            );
        }
    }

    #[test]
    fn a_listener_that_is_not_corelogs_is_named_in_the_error() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        std::thread::spawn(move || drop(listener.accept()));
        let message = Client::new(&address).snapshot().unwrap_err().to_string();
        assert!(message.contains(&address) && message.contains("corelog.http.listener"));
    }
}
